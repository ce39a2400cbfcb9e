"""The study's page in real browsers, opened from `file://`. Its timers run on a clock that the tests move."""

import contextlib
import json
import os
from pathlib import Path
from urllib.parse import urlsplit

import browsers
import pytest
from commands import cli, refused
from PIL import Image
from selenium.common import TimeoutException
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

pytestmark = pytest.mark.browser

# Only delays as long as the page's are held back, since axe-core and the drivers set timers too.
CLOCK = """() => {
  const realTimeout = setTimeout, timers = new Set();
  window.setTimeout = (action, delay, ...rest) =>
    (delay >= 500 && delay <= 5000) || delay === 20000
      ? void timers.add({action, delay}) : realTimeout(action, delay, ...rest);
  window.advance = milliseconds => {
    for (const timer of [...timers]) if ((timer.delay -= milliseconds) <= 0) timers.delete(timer), timer.action();
  };
}"""
FILL_STORAGE = """
for (let size = 1 << 22, count = 0; size >= 1; )
  try { localStorage.setItem(`f${count++}`, "x".repeat(size)); } catch { size >>= 1; }
"""
BLOCK_STORAGE = """
Object.defineProperty(window, "localStorage", {get() { throw new DOMException("Denied", "SecurityError"); }});
"""
PICTURES = "return ['#true-picture', '#left img', '#right img'].map(place => document.querySelector(place).src)"
ARROWS = {"left": Keys.ARROW_LEFT, "right": Keys.ARROW_RIGHT}


class Study:
    """A study made by the command, with its key."""

    def __init__(self, folder, n_items, n_trials, copies_truth=False):
        for number, method in enumerate(("true", "ours", "theirs")):
            (folder / method).mkdir()
            for index in range(n_items):
                Image.new("RGB", (24, 20), (5 * index, 90 * (number - (copies_truth and number == 1)), 140)).save(
                    folder / method / f"{index}.png"
                )
        self.folder, self.page = folder / "study", folder / "study/page/index.html"
        sources = folder / "ours", folder / "theirs", "--true", folder / "true"
        cli("study", "make", *sources, "--trials", n_trials, "--out", self.folder)
        items = json.loads((self.folder / "key.json").read_text())["items"]
        self.role = {item[role]: role for item in items for role in ("true", "first", "second")}

    def score(self, *files):
        return json.loads(cli("study", "score", self.folder, *files))


class Visit:
    """Someone at the page. `seen` lists the true pictures that they were shown."""

    def __init__(self, browser, study):
        self.browser, self.study, self.seen = browser, study, []
        self.open()

    def open(self):
        self.browser.open(self.study.page)
        self.expect("welcome")

    def reload(self):
        self.browser.driver.refresh()
        self.expect("welcome")

    def open_tab(self):
        self.browser.driver.switch_to.new_window("tab")
        self.open()

    def close_and_reopen(self):
        driver = self.browser.driver
        old = driver.current_window_handle
        driver.switch_to.new_window("tab")
        new = driver.current_window_handle
        driver.switch_to.window(old)
        driver.close()
        driver.switch_to.window(new)
        self.open()

    @property
    def screen(self):
        return self.browser.run("return document.querySelector('section:not([hidden])')?.id")

    def expect(self, screen):
        try:
            self.browser.wait_for(lambda: self.screen == screen)
        except TimeoutException:
            pytest.fail(f"The page shows {self.screen}, and not {screen}.")

    def click(self, label):
        """Click the one button on the screen with this label."""
        (button,) = self.browser.driver.find_elements(By.XPATH, f"//section[not(@hidden)]//button[.='{label}']")
        button.click()

    def press(self, key):
        ActionChains(self.browser.driver).send_keys(key).perform()

    def advance(self, milliseconds):
        self.browser.run("advance(arguments[0])", milliseconds)

    def until_exposure(self):
        """Go on to the true picture, and give the side that each option will have, by its role."""
        self.advance(500)
        self.expect("exposure")
        true, left, right = (Path(urlsplit(address).path).name for address in self.browser.run(PICTURES))
        self.seen.append(true)
        return {self.study.role[left]: "left", self.study.role[right]: "right"}

    def until_choice(self):
        sides = self.until_exposure()
        self.advance(3000)
        return sides

    def choose(self, side):
        self.press(ARROWS[side])
        self.browser.wait_for(lambda: self.screen != "choice")

    def answer(self, prefer="first"):
        """Answer one round as an attentive participant, and give its sides."""
        sides = self.until_choice()
        self.choose(sides.get("true") or sides[prefer])
        return sides

    def finish(self, prefer="first"):
        rounds = []
        while self.screen != "done":
            rounds.append(self.answer(prefer))
        return rounds

    def save(self, label="Save my answers"):
        """Give the file that the browser downloads."""
        earlier = set(self.browser.downloads.glob("*.json"))
        self.click(label)
        # Firefox makes an empty file first.
        (file,) = self.browser.wait_for(
            lambda: [path for path in set(self.browser.downloads.glob("*.json")) - earlier if path.stat().st_size]
        )
        return file

    def check(self, screen, name=None):
        """Check a screen's layout and accessibility. Its screenshot goes to FMRI_DECODE_SCREENSHOTS, if that is set."""
        self.expect(screen)
        self.browser.check_page()
        if folder := os.environ.get("FMRI_DECODE_SCREENSHOTS"):
            self.browser.screenshot(
                Path(folder, f"study-{name or screen}-{self.browser.name}-{self.browser.screen}.png")
            )


@pytest.fixture(scope="module")
def running_browser(running_browser):
    running_browser.driver.script.pin(CLOCK)
    return running_browser


@pytest.fixture(scope="module")
def short_study(tmp_path_factory):
    """Three trials and then a catch trial, from six items."""
    return Study(tmp_path_factory.mktemp("short"), n_items=6, n_trials=3)


@pytest.fixture
def visit(browser, short_study):
    yield (visit := Visit(browser, short_study))
    driver = browser.driver
    first, *others = driver.window_handles
    for tab in others:
        driver.switch_to.window(tab)
        driver.close()
    driver.switch_to.window(first)
    visit.open()
    browser.run("localStorage.clear()")


@contextlib.contextmanager
def own_browser(name, folder, settings=None):
    """Start a browser whose profile is in ``folder``, and so outlasts it."""
    (profile := folder / "profile").mkdir(exist_ok=True)
    browser = browsers.start(name, "desktop", folder, profile, settings)
    try:
        browser.driver.script.pin(CLOCK)
        yield browser
    finally:
        browser.driver.quit()


def test_each_screen_of_a_round_is_accessible_and_fair(visit, browser):
    visit.check("welcome")
    visit.click("Start")
    visit.check("fixation")
    visit.until_exposure()
    visit.check("exposure")
    true = browser.find("#true-picture").rect
    visit.advance(2999)
    assert visit.screen == "exposure"
    visit.advance(1)
    visit.check("choice")
    left, right = (browser.find(f"#{side} img").rect for side in ARROWS)
    assert left["x"] + left["width"] < right["x"]
    for measure in ("y", "width", "height"):
        assert left[measure] == right[measure] == pytest.approx(true[measure], abs=1)
    assert left["width"] == {"desktop": 425, "phone": 177}[browser.screen]
    # The phone is in dark mode, and has the same surround.
    assert (
        browser.find("html").value_of_css_property("background-color").replace("a", "").startswith("rgb(128, 128, 128")
    )

    # The pointer stays on the option that it clicked, and the next pair must not show it.
    browser.find("#left").click()
    visit.until_choice()
    assert browser.find("#progress").text == "2 of 4"
    paint = """const style = getComputedStyle(arguments[0]);
      return [...style].filter(name => /border|outline|shadow|filter|opacity|background|^scale/.test(name))
        .map(name => style.getPropertyValue(name));"""
    assert browser.run(paint, browser.find("#left")) == browser.run(paint, browser.find("#right"))


def test_only_a_plain_new_key_press_is_a_choice(visit, browser):
    visit.click("Start")
    visit.until_exposure()
    visit.press(Keys.ARROW_LEFT)
    visit.advance(3000)
    # These are dispatched by script, since a driver cannot hold a key until it repeats, and Alt+Left leaves the page.
    for flag in ("altKey", "ctrlKey", "metaKey", "shiftKey", "repeat"):
        browser.run(f"dispatchEvent(new KeyboardEvent('keydown', {{key: 'ArrowLeft', {flag}: true}}))")
    ActionChains(browser.driver).key_down(Keys.SHIFT).send_keys(Keys.ARROW_RIGHT).key_up(Keys.SHIFT).perform()
    assert visit.screen == "choice"
    visit.press(Keys.TAB + Keys.ENTER)
    assert visit.screen == "fixation"
    # An Enter that is still held finds no option in focus.
    visit.until_choice()
    visit.press(Keys.ENTER)
    assert visit.screen == "choice"


def test_a_whole_study_is_scored_as_it_was_answered(browser, tmp_path):
    visit = Visit(browser, Study(tmp_path, n_items=50, n_trials=41))
    visit.click("Start")
    rounds = [visit.answer() for _ in range(30)] + visit.finish("second")
    assert [number for number, sides in enumerate(rounds) if "true" in sides] == [20, 41]
    assert len(set(visit.seen)) == 43
    assert 5 < sum(sides.get("first") == "left" for sides in rounds) < 38
    result = visit.study.score(visit.save())
    assert (result["first_preferred"], result["n_trials"], result["interval"]) == (pytest.approx(29 / 41), 41, None)


def test_a_closed_tab_and_a_second_participant_lose_no_answers(visit, browser):
    visit.click("Start")
    visit.finish("first")
    visit.check("done")
    visit.close_and_reopen()
    assert "Finished, not saved yet" in browser.find("#unsaved-participants").text
    visit.click("Start as a new participant")
    assert len(visit.finish("second")) == 4
    second = visit.save()
    visit.click("Start as a new participant")
    browser.find("summary").click()
    visit.check("welcome", "welcome-back")
    assert [state.text for state in browser.find_all(".state")] == ["Finished, not saved yet", "Finished and saved"]
    first = visit.save("Save")
    assert [visit.study.score(file)["first_preferred"] for file in (first, second)] == [1, 0]
    assert visit.study.score(first, second)["n_participants"] == 2


def test_an_interrupted_trial_is_skipped_and_not_shown_again(visit, browser):
    visit.click("Start")
    visit.answer()
    visit.open()  # during the cross, which costs nothing
    visit.click("Continue")
    visit.until_exposure()
    visit.reload()
    assert "Stopped after 2 of 4 rounds" in browser.find("#unsaved-participants").text
    visit.click("Continue")
    visit.finish("second")
    assert len(visit.seen) == len(set(visit.seen)) == 4
    result = visit.study.score(visit.save())
    assert (result["first_preferred"], result["n_trials"], result["n_interrupted"]) == (0.5, 2, 1)


def test_every_load_of_the_page_finds_the_stored_answers(visit, browser):
    visit.click("Start")
    visit.answer()
    for _ in range(20):
        visit.reload()
        assert "Stopped after 1 of 4 rounds" in browser.find("#unsaved-participants").text


def test_reloading_does_not_dodge_a_catch_trial(visit, browser):
    visit.click("Start")
    for _ in range(3):
        visit.answer()
    assert "true" in visit.until_choice()
    visit.reload()
    visit.click("Continue")
    sides = visit.until_choice()
    assert len(set(visit.seen)) == 5
    visit.choose("left" if sides["true"] == "right" else "right")
    assert "failed a sentinel" in refused("study", "score", visit.study.folder, visit.save())


def test_a_catch_trial_never_reuses_an_interrupted_picture(browser, tmp_path):
    visit = Visit(browser, Study(tmp_path, n_items=3, n_trials=3))
    visit.click("Start")
    for _ in range(2):
        visit.until_choice()
        visit.open()
        visit.click("Continue")
    visit.finish()
    assert visit.seen[3] == visit.seen[2]
    assert visit.study.score(visit.save())["n_trials"] == 1


def test_a_second_tab_takes_a_session_over(visit, browser):
    driver = browser.driver
    first_tab = driver.current_window_handle
    visit.click("Start")
    visit.answer()
    visit.until_choice()
    visit.open_tab()
    second_tab = driver.current_window_handle
    visit.click("Continue")
    sides = visit.until_choice()
    driver.switch_to.window(first_tab)
    visit.press(Keys.ARROW_LEFT)
    visit.check("other-tab")
    # Another participant in the first tab does not disturb the one in the second.
    visit.click("Back to the start")
    visit.click("Start as a new participant")
    visit.finish("second")
    assert visit.study.score(visit.save())["first_preferred"] == 0
    driver.switch_to.window(second_tab)
    visit.choose(sides["first"])
    visit.finish()
    result = visit.study.score(visit.save())
    assert (result["first_preferred"], result["n_trials"], result["n_interrupted"]) == (1, 2, 1)


def test_a_picture_in_a_hidden_tab_is_not_asked_about(visit, browser):
    visit.click("Start")
    visit.until_exposure()
    first_tab = browser.driver.current_window_handle
    browser.driver.switch_to.new_window("tab")
    browser.driver.switch_to.window(first_tab)
    visit.check("paused")
    visit.advance(3000)
    visit.click("Continue")
    visit.finish()
    assert len(visit.seen) == len(set(visit.seen)) == 4
    assert visit.study.score(visit.save())["n_interrupted"] == 1


def test_full_storage_is_named_and_costs_no_answer(visit, browser):
    visit.click("Start")
    sides = visit.until_choice()
    browser.run(FILL_STORAGE)
    visit.choose(sides["second"])
    visit.check("storage-full")
    visit.click("Try again")
    assert visit.screen == "storage-full"
    visit.click("Go on without storage")
    visit.finish()
    visit.click("Start as a new participant")
    result = visit.study.score(visit.save("Save"))
    assert (result["first_preferred"], result["n_interrupted"]) == (pytest.approx(2 / 3), 0)
    # The stored copy fell behind, and must not be offered.
    visit.open()
    assert not browser.find_all("#welcome li")


def test_a_missing_picture_costs_no_round(visit, browser):
    pictures = visit.study.page.with_name("pictures")
    # Another name, so that the browser has none of its pictures in memory.
    (folder := pictures.parent.with_name(f"{browser.name}-{browser.screen}")).mkdir()
    (folder / "index.html").write_bytes(visit.study.page.read_bytes())
    browser.open(folder / "index.html")
    visit.expect("welcome")
    visit.click("Start")
    visit.check("missing-picture")
    (folder / "pictures").symlink_to(pictures)
    visit.click("Try again")
    assert len(visit.finish()) == 4


def test_a_picture_that_never_arrives_is_named_as_missing(visit, browser):
    # With no address a picture reports neither success nor failure, as on a stalled connection.
    browser.run("Object.defineProperty(document.querySelector('#true-picture'), 'src', {set() {}, configurable: true})")
    visit.click("Start")
    visit.expect("fixation")
    visit.advance(20_000)
    visit.expect("missing-picture")
    browser.run("delete document.querySelector('#true-picture').src")
    visit.click("Try again")
    assert len(visit.finish()) == 4


def test_blocked_storage_is_named_and_can_be_done_without(visit, browser):
    browser.run(BLOCK_STORAGE)
    visit.click("Start")
    visit.check("storage-blocked")
    visit.click("Go on without storage")
    visit.finish()
    asks_before_closing = "return !dispatchEvent(new Event('beforeunload', {cancelable: true}))"
    assert browser.run(asks_before_closing)
    assert visit.study.score(visit.save())["n_trials"] == 3
    assert not browser.run(asks_before_closing)


@pytest.mark.parametrize("name", browsers.PROGRAMS)
def test_a_browser_whose_settings_block_storage(name, short_study, tmp_path):
    no_site_data = {
        "chromium": {"profile.default_content_setting_values.cookies": 2},
        "firefox": {"dom.storage.enabled": False},
    }
    with own_browser(name, tmp_path, no_site_data[name]) as browser:
        visit = Visit(browser, short_study)
        visit.click("Start")
        visit.expect("storage-blocked")
        visit.click("Go on without storage")
        visit.finish()
        assert short_study.score(visit.save())["n_trials"] == 3


@pytest.mark.parametrize("name", browsers.PROGRAMS)
def test_answers_outlast_the_browser(name, short_study, tmp_path):
    with own_browser(name, tmp_path) as before:
        visit = Visit(before, short_study)
        visit.click("Start")
        visit.answer("second")
        visit.until_choice()
    with own_browser(name, tmp_path) as after:
        visit.browser = after
        visit.open()
        visit.click("Continue")
        visit.finish()
        assert len(visit.seen) == len(set(visit.seen)) == 4
        result = short_study.score(visit.save())
    assert (result["first_preferred"], result["n_trials"], result["n_interrupted"]) == (0.5, 2, 1)


def test_a_catch_trial_never_offers_the_true_picture_twice(browser, tmp_path):
    study = Study(tmp_path, 3, 1, copies_truth=True)
    visit = Visit(browser, study)
    assert "If more than 2 rounds are skipped" in browser.find("#welcome").text
    for _ in range(4):
        browser.run("document.querySelector('#start').dispatchEvent(new MouseEvent('click', {detail: 2}))")
        assert visit.screen == "welcome", "half of a double click starts nothing"
        browser.run("document.querySelector('#start').click()")
        assert [set(sides) for sides in visit.finish()] == [{"first", "second"}, {"true", "second"}]
        visit.reload()
