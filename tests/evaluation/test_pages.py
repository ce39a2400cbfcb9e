"""The report and the study page, in headless Chromium. Screenshots go to FMRI_DECODE_SCREENSHOTS, if it is set."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from commands import cli, evaluate, fit, predict, refused
from lab import read_lines
from PIL import Image
from playwright.sync_api import expect, sync_playwright

HOSTILE = '"><img src=x onerror="document.title=1"></script>{{ 7 * 7 }}'


@pytest.fixture
def page(request):
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        assert not os.environ.get("CI"), "CI must have Chromium"
        pytest.skip("needs chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, problems = browser.new_context(offline=True).new_page(), []
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda r: r.url.startswith(("file:", "data:", "blob:")) or problems.append(r.url))
        yield page
        if folder := os.environ.get("FMRI_DECODE_SCREENSHOTS"):
            page.screenshot(path=Path(folder, f"{request.node.name}.png"), full_page=True)
        assert not problems


def test_the_report_of_runs_plays_and_keeps_captions_as_text(page, trained, runs, tiny, tmp_path):
    lines = read_lines(out := predict(trained, runs, tmp_path / "out"))
    for line in lines:
        line["shots"][1]["caption"] = HOSTILE
    (out / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    results = evaluate(out, runs, tiny.text)
    page.goto((out / "report.html").as_uri())
    assert page.title() == "fmri-decode: runs.h5"
    titles = ["Scores", "at random", "The best", "The worst", "Loss weights", "Voxel importance"]
    expect(page.locator("h2")).to_contain_text(titles)
    expect(page.locator("tr", has_text="caption_accuracy").first).to_contain_text(
        f"{results['overall']['caption_accuracy']['floor']:.3f}"
    )
    expect(page.locator(".timeline span", has_text="onerror").first).to_have_text(HOSTILE)
    expect(page.locator(".probabilities").first).to_be_visible()
    video = page.locator("video").first
    page.wait_for_function("document.querySelector('video').readyState > 0")
    assert video.evaluate("video => video.duration") == pytest.approx(120, abs=0.2)
    page.locator(".tracks").first.click()
    assert video.evaluate("video => video.currentTime") == pytest.approx(60, abs=1)
    video.evaluate("video => video.play()")
    page.wait_for_function("document.querySelector('video').currentTime > 60.3")


def test_the_report_of_pictures_and_a_study_from_its_folder(page, trials, tiny, tmp_path):
    best = fit(tiny.ridge, trials, tmp_path / "run")
    evaluate(out := predict(best, trials, tmp_path / "out"), trials, tiny.text, "{name: swav, weights: absent.pth}")
    page.goto((out / "report.html").as_uri())
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * (2 * 12 + 1)
    expect(page.locator("tr", has_text="swav")).to_contain_text("Not computed")
    mixed = predict(best, trials, tmp_path / "mixed", "--control", "shuffled")
    cli("study", "make", out, mixed, "--true", trials, "--out", tmp_path / "study")
    assert len(list((tmp_path / "study/page/pictures").iterdir())) == 3 * 6


@pytest.fixture
def study(tmp_path):
    for number, folder in enumerate(("true", "ours", "theirs")):
        (tmp_path / folder).mkdir()
        for index in range(50):
            Image.new("RGB", (20, 20), (5 * index, 90 * number, 0)).save(tmp_path / folder / f"{index}.png")
    arguments = [tmp_path / "ours", tmp_path / "theirs", "--true", tmp_path / "true", "--trials", 41]
    cli("study", "make", *arguments, "--out", tmp_path / "study")
    return tmp_path / "study"


def test_a_participant_goes_through_the_study(page, study, tmp_path):
    items = json.loads((study / "key.json").read_text())["items"]
    role = {item[role]: role for item in items for role in ("true", "first", "second")}
    assert "ours" not in (study / "page/index.html").read_text()
    page.clock.install(time=0)
    page.clock.pause_at(1)
    page.goto((study / "page/index.html").as_uri())
    page.click("#start")
    rounds = []
    for number in range(43):
        if number == 5:
            page.reload()
            page.click("#start")
        page.clock.run_for(500)
        expect(page.locator("#exposure")).to_be_visible()
        page.keyboard.press("ArrowLeft")  # too early to count
        page.clock.run_for(2990)
        assert page.locator("#choice").is_hidden()
        page.clock.run_for(20)
        expect(page.locator("#exposure")).to_be_hidden()
        shown = [
            role[page.get_attribute(f"#{side} img", "src").removeprefix("pictures/")] for side in ("left", "right")
        ]
        rounds.append(shown)
        wanted = "true" if "true" in shown else "first" if number < 30 else "second"
        page.keyboard.press(["ArrowLeft", "ArrowRight"][shown.index(wanted)])
    assert [number for number, shown in enumerate(rounds) if "true" in shown] == [20, 41]
    assert 8 < sum(shown[0] == "first" for shown in rounds) < 35
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(tmp_path / "answers.json")
    found = json.loads(cli("study", "score", study, tmp_path / "answers.json"))
    assert (found["first_preferred"], found["n_trials"], found["interval"]) == (pytest.approx(29 / 41), 41, None)


def test_careless_and_repeated_responses(study, tmp_path):
    key, rng = json.loads((study / "key.json").read_text()), np.random.default_rng(0)
    (tmp_path / "sent").mkdir()
    for person in range(12):
        pairs = [("first", "second")] * 41 + [("true", "first")] * 2
        answers = [
            {"item": i, "left": key["items"][i][a], "right": key["items"][i][b], "chosen": "left"}
            for i, (a, b) in enumerate(pairs)
        ]
        for answer in answers[:41] if person else answers[-1:]:
            answer["chosen"] = "left" if person and rng.random() < 0.7 else "right"
        response = {"study": key["study"], "participant": str(person), "answers": answers[person == 1 :]}
        (tmp_path / "sent" / f"{person}.json").write_text(json.dumps(response))
    found = json.loads(cli("study", "score", study, tmp_path / "sent"))
    assert list(found["excluded"].values()) == ["failed a sentinel", "incomplete"]
    assert found["n_participants"] == 10
    assert 0.5 < found["interval"][0] < 0.7 < found["interval"][1]
    assert "one participant" in refused("study", "score", study, tmp_path / "sent", tmp_path / "sent/3.json")
    assert "not a response" in refused("study", "score", study, shutil.copy(study / "key.json", tmp_path))
