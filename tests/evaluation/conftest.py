import itertools
import os
from pathlib import Path

import browsers
import pytest


@pytest.fixture(scope="module", params=list(itertools.product(browsers.PROGRAMS, browsers.SCREENS)), ids="-".join)
def running_browser(request, tmp_path_factory):
    started = browsers.start(*request.param, tmp_path_factory.mktemp("downloads"))
    yield started
    started.driver.quit()


@pytest.fixture
def browser(running_browser, request):
    """Each browser on each screen in turn. Screenshots go to FMRI_DECODE_SCREENSHOTS, if it is set."""
    yield running_browser
    if folder := os.environ.get("FMRI_DECODE_SCREENSHOTS"):
        running_browser.screenshot(Path(folder, f"{request.node.name}.png"))
