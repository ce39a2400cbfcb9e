"""Chromium and Firefox, headless, on a desktop's screen and on a phone's. Pages are opened from `file://`."""

import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import WebDriverWait

PROGRAMS = {
    "chromium": (("chromium", "google-chrome"), ("chromedriver",)),
    "firefox": (("firefox-esr", "firefox"), ("geckodriver",)),
}
# The phone is also set to dark colours, so that each test sees both schemes.
SCREENS = {"desktop": {"width": 1280, "height": 800}, "phone": {"width": 390, "height": 844}}
AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")
HOSTILE = '"><img src=x onerror="document.title=1"></script>{{ 7 * 7 }}'
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
]
WATCH_ERRORS = """() => {
  window.pageErrors = [];
  addEventListener("error", event => pageErrors.push(event.message));
  addEventListener("unhandledrejection", event => pageErrors.push(String(event.reason)));
}"""
CUT_OFF = """
const inScroller = element => {
  for (let outer = element.parentElement; outer; outer = outer.parentElement)
    if (outer.matches("[data-scrolls]")) return true;
};
return [...document.body.querySelectorAll("*")]
  .filter(element => element.checkVisibility() && !element.closest(".unseen") && !inScroller(element))
  .filter(element => element.getBoundingClientRect().right > document.documentElement.clientWidth + 1)
  .map(element => element.outerHTML.slice(0, 80));
"""


def need(found, what):
    """Skip the test without a tool, or fail it in CI."""
    if not found:
        assert not os.environ.get("CI"), f"CI must have {what}"
        pytest.skip(f"needs {what} (see docs/development.md)")
    return found


def start(name, screen, downloads, profile=None, settings=None):
    """A ``profile`` is a folder that outlasts the browser. ``settings`` are preferences, in this browser's names."""
    program, driver_program = (
        need(next(filter(None, map(shutil.which, names)), None), names[0]) for names in PROGRAMS[name]
    )
    is_dark = screen == "phone"
    options = webdriver.ChromeOptions() if name == "chromium" else webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = program, True
    options.add_argument("--headless")
    if name == "chromium":
        is_root = hasattr(os, "geteuid") and os.geteuid() == 0
        scheme = f"--blink-settings=preferredColorScheme={int(not is_dark)}"
        for argument in [*QUIET_CHROMIUM, scheme, *["--no-sandbox"] * is_root]:
            options.add_argument(argument)
        if profile:
            options.add_argument(f"--user-data-dir={profile}")
        options.add_experimental_option("prefs", {"download.default_directory": str(downloads), **(settings or {})})
        driver = webdriver.Chrome(options, webdriver.ChromeService(driver_program))
    else:
        options.set_preference("network.dns.disabled", True)
        options.set_preference("layout.css.prefers-color-scheme.content-override", int(not is_dark))
        options.set_preference("browser.download.folderList", 2)
        options.set_preference("browser.download.dir", str(downloads))
        for setting in (settings or {}).items():
            options.set_preference(*setting)
        for argument in ["--profile", str(profile)] if profile else []:
            options.add_argument(argument)
        driver = webdriver.Firefox(options, webdriver.FirefoxService(driver_program))
    driver.script.pin(WATCH_ERRORS)
    return Browser(driver, name, screen, downloads)


@dataclass
class Browser:
    driver: webdriver.Remote
    name: str
    screen: str
    downloads: Path

    def open(self, path):
        self._resize(**SCREENS[self.screen])
        self.driver.get(Path(path).as_uri())

    def run(self, script, *arguments):
        return self.driver.execute_script(script, *arguments)

    def find(self, selector):
        return self.driver.find_element(By.CSS_SELECTOR, selector)

    def find_all(self, selector):
        return self.driver.find_elements(By.CSS_SELECTOR, selector)

    def wait_for(self, condition):
        """Wait until a function's result or a JavaScript expression is true, and give it."""
        holds = condition if callable(condition) else lambda: self.run(f"return {condition}")
        return WebDriverWait(self.driver, 30, poll_frequency=0.02).until(lambda _: holds(), str(condition))

    def check_page(self):
        """Nothing is cut off or fetched, no script has failed, and axe-core finds nothing serious."""
        assert self.run("return pageErrors") == []
        assert self.run(CUT_OFF) == []
        assert self.run("return document.documentElement.scrollWidth") <= SCREENS[self.screen]["width"]
        addresses = self.run("return [...document.querySelectorAll('[src], link')].map(e => e.src || e.href)")
        assert all(address.startswith(("file:", "data:", "blob:")) for address in addresses)
        self.run(need(AXE.exists() and AXE, "axe-core").read_text())
        violations = self.run("return axe.run({resultTypes: ['violations']}).then(result => result.violations)")
        serious = [found for found in violations if found["impact"] in ("serious", "critical")]
        assert [(found["id"], found["nodes"][0]["html"][:150]) for found in serious] == []

    def screenshot(self, path):
        height = self.run("return document.documentElement.scrollHeight")
        self._resize(SCREENS[self.screen]["width"], min(height, 10_000))
        self.driver.save_screenshot(path)
        self._resize(**SCREENS[self.screen])

    def _resize(self, width, height):
        # A window cannot be made as narrow as a phone, but its viewport can.
        self.driver.browsing_context.set_viewport(self.driver.current_window_handle, {"width": width, "height": height})
