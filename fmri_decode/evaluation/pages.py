"""Writing HTML pages, in which users' text stays text."""

from pathlib import Path
from typing import Any

import jinja2

from fmri_decode.io.files import atomic


def render_page(template: str, path: Path, /, **values: Any) -> None:
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True, trim_blocks=True)
    with atomic(path) as scratch:
        scratch.write_text(pages.get_template(template).render(values), encoding="utf-8")
