"""The report and the page of an import, from `file://`, in each browser on each screen."""

import base64
import csv
import functools
import http.server
import json
import re
import shutil
import subprocess
import threading

import cinema
import lab
import nibabel as nib
import numpy as np
import pytest
import reports
from browsers import HOSTILE, need
from commands import cli, evaluate, fit, predict
from PIL import Image
from reports import N_SHOTS, WRONG, decoded_caption, true_caption
from selenium.webdriver import ActionChains, Keys

pytestmark = pytest.mark.browser

TABLE = "return [...document.querySelectorAll(arguments[0])].map(row => [...row.cells].map(c => c.innerText.trim()))"


@pytest.fixture(scope="module")
def long_film(tiny, tmp_path_factory):
    return reports.long_film(tmp_path_factory.mktemp("long"), tiny.text)


@pytest.fixture(scope="module")
def classes(tiny, runs, tmp_path_factory):
    """Two subjects' runs of three classes, with a video of caption cards."""
    folder = tmp_path_factory.mktemp("classes")
    out = predict(fit(tiny.ridge, runs, folder / "run"), runs, folder / "out", "--model.renderer", "cards")
    evaluate(out, runs, tiny.text, "identification", "ngrams")
    return out


@pytest.fixture(scope="module")
def late_edges(tiny, tmp_path_factory):
    """Known classes whose every change is decoded one scan late. One `cat` is taken for a `face`."""
    folder, names, rows = tmp_path_factory.mktemp("late"), ["cat", "face", "house"] * 3, []
    lab.write_table(folder / "e.tsv", [{"onset": 10 * n, "duration": 10, "trial_type": c} for n, c in enumerate(names)])
    for seed, split in enumerate(("train", "val", "test")):
        np.save(folder / f"{split}.npy", np.random.default_rng(seed).normal(100, 1, (90, 20)))
        rows.append({"subject": "a", "run": split, "split": split, "tr": 1, "bold": f"{split}.npy", "events": "e.tsv"})
    cli("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--lag", 0, "--out", folder / "s.h5")
    edges, names[3] = [0, *range(11, 90, 10), 90], "face"
    shots = [{"onset": a, "duration": b - a, "caption": c} for a, b, c in zip(edges, edges[1:], names, strict=False)]
    (folder / "predictions.jsonl").write_text(json.dumps({"subject": "a", "run": "test", "shots": shots}))
    evaluate(folder, folder / "s.h5", tiny.text)
    return folder


@pytest.fixture(scope="module")
def film(tiny, tmp_path_factory):
    """Two viewers of new content, in two folds and one region."""
    folder = tmp_path_factory.mktemp("film")
    cinema.write_film(folder, tiny.text, viewers="ab", noise=1)
    manifest = cinema.write_manifest(folder / "runs.tsv", "ab", {"train": (0, 300)})
    np.save(folder / "half.npy", np.arange(cinema.N_VOXELS) < 30)
    options = ["--lag", 0, "--folds", 2, "--rois", folder / "half.npy", "--metrics", "identification", "shots"]
    cli("run", manifest, "--out", folder / "out", "--config", tiny.mindshot[1], *options)
    return folder / "out"


@pytest.fixture(scope="module")
def pictures(tiny, trials, tmp_path_factory):
    folder = tmp_path_factory.mktemp("pictures")
    out = predict(fit(tiny.ridge, trials, folder / "run"), trials, folder / "out")
    # With a confidence, the widest table has all its columns.
    lines = [line | {"confidence": 0.5, "supported": number > 1} for number, line in enumerate(lab.read_lines(out))]
    (out / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    metrics = ["{name: identification, target: pixels}", "{name: swav, weights: absent.pth}"]
    evaluate(out, trials, tiny.text, *metrics)
    return out


def results(folder):
    return json.loads((folder / "metrics.json").read_text())


def unfold(browser):
    browser.run("document.querySelectorAll('details').forEach(details => details.open = true)")


def readout(browser):
    """The true and the decoded caption under the first timeline's playhead."""
    return [browser.find(f".readout [data-from={side}][data-part=caption]").text for side in ("true", "decoded")]


def press(browser, action):
    browser.find(f"[data-action={action}]").click()


def click_on(browser, selector, share):
    """Click at this share of an element's width, as a pointer does."""
    element = browser.find(selector)
    browser.run("arguments[0].scrollIntoView({block: 'center'})", element)
    ActionChains(browser.driver).move_to_element_with_offset(
        element, round((share - 0.5) * element.rect["width"]), 0
    ).click().perform()


def test_the_answer_comes_first_and_no_score_is_seen_without_its_floor(browser, classes):
    browser.open(classes / "report.html")
    accuracy = results(classes)["overall"]["stimulus_accuracy"]
    assert browser.find("h1").text == "The decoder beats chance"
    assert f"{accuracy['value']:.3f}" in browser.find("#answer").text
    shown = [row for row in browser.find_all("[data-score]") if row.is_displayed()]
    assert [row.get_attribute("data-score") for row in shown] == ["stimulus_accuracy", "boundary_f1"]
    assert shown[0].text.startswith("Classification accuracy")
    assert f"{accuracy['floor']:.3f}" in shown[0].text
    assert "_" not in browser.find("main").text.replace("\n", " ")
    background = browser.find("body").value_of_css_property("background-color")
    assert ("255, 255, 255" in background) == (browser.screen == "desktop")
    unfold(browser)
    assert "BLEU" not in browser.find("main").text
    browser.check_page()


def test_classes_get_a_confusion_matrix_and_the_weights_a_brain(browser, classes):
    browser.open(classes / "report.html")
    header, *rows = browser.run(TABLE, ".matrix tr")
    assert header[1:] == [row[0] for row in rows] == ["cat", "face", "house", "(blank)"]
    counts = np.array([[int(cell) for cell in row[1:]] for row in rows])
    assert counts.trace() / counts.sum() == pytest.approx(results(classes)["overall"]["caption_accuracy"]["value"])
    assert browser.run("return document.querySelector('.brain').naturalWidth") > 500
    weights = nib.load(classes / "importance-01.nii.gz").get_fdata()
    peak = np.array(np.unravel_index(weights.argmax(), weights.shape))
    expected = [", ".join(map(str, peak)), ", ".join(map(str, 3 * peak)), f"{22 * weights.max():.2f}"]
    assert browser.run(TABLE, ".strongest tr")[1] == expected


def test_the_video_and_the_timeline_follow_each_other(browser, classes):
    browser.open(classes / "report.html")
    browser.wait_for("document.querySelector('video').readyState > 0")
    video = browser.find("video")
    assert video.get_property("duration") == pytest.approx(120, abs=0.2)
    click_on(browser, ".overview", 0.5)
    assert video.get_property("currentTime") == pytest.approx(60, abs=1)
    shot = browser.find(".when").text
    browser.run("arguments[0].playbackRate = 8; return arguments[0].play()", video)
    browser.wait_for(lambda: browser.find(".when").text != shot)
    assert video.get_property("currentTime") > 60
    assert not browser.find(".video-missing").is_displayed()


def test_a_plain_servers_video_follows_the_timeline_too(browser, classes):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=classes)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        browser.open(classes / "report.html")
        browser.driver.get(f"http://127.0.0.1:{server.server_port}/report.html")
        browser.wait_for("(video => video.seekable.length && video.seekable.end(0))(document.querySelector('video'))")
        click_on(browser, ".overview", 0.5)
        browser.wait_for("!document.querySelector('video').seeking")
        assert browser.find("video").get_property("currentTime") == pytest.approx(60, abs=1)
        assert "Shot 1 of" not in browser.find(".when").text
        server.shutdown()


@pytest.mark.parametrize("kind", ["classes", "film", "pictures"])
def test_a_printed_report_has_its_text_its_folded_scores_and_its_bars(browser, kind, request, tmp_path):
    if browser.screen == "phone":
        pytest.skip("paper has one size")
    browser.open((folder := request.getfixturevalue(kind)) / "report.html")
    (pdf := tmp_path / "report.pdf").write_bytes(base64.b64decode(browser.driver.print_page()))
    text = subprocess.check_output([need(shutil.which("pdftotext"), "poppler-utils"), pdf, "-"], text=True)
    assert all(page.strip() for page in text.split("\f")[:-1])
    assert browser.find("h1").text in text
    assert "imported from" in " ".join(text.split())
    assert f"{results(folder)['overall']['top5_accuracy']['value']:.3f}" in text
    subprocess.run(["pdftoppm", "-r", "40", "-png", pdf, tmp_path / "page"], check=True)
    pixels = np.concatenate([np.array(Image.open(page)).reshape(-1, 3) for page in tmp_path.glob("page*.png")])
    red, green, blue = pixels.astype(int).T
    assert ((blue > red + 40) & (green > red + 15)).sum() > 1000, "bars and shading are in tints of the accent"


def test_tables_are_copied_with_their_rows_and_columns(browser, classes):
    browser.open(classes / "report.html")
    copy = "getSelection().selectAllChildren(document.querySelector(arguments[0])); return getSelection().toString()"
    rows = [line.split() for line in browser.run(copy, ".matrix tbody").strip().splitlines()]
    assert [len(row) for row in rows] == [5] * 4
    accuracy = results(classes)["overall"]["stimulus_accuracy"]
    for table, first in ((".scores", accuracy["title"]), (".parts", "01")):
        lines = filter(str.strip, browser.run(copy, table).splitlines())
        header, *rows = ([cell.strip() for cell in line.split("\t")] for line in lines)
        assert [len(row) for row in (header, *rows)] == [4] * 3
        assert rows[0][0] == first
        assert re.fullmatch(r"[\d.]+( \([\d.]+ to [\d.]+\))?", rows[0][1])
    with (classes / "scores.csv").open() as file:
        row = next(row for row in csv.DictReader(file) if row["score"] == "stimulus_accuracy")
    assert [float(row[name]) for name in ("value", "low", "high")] == [accuracy["value"], *accuracy["interval"]]


@pytest.mark.parametrize(
    ("kind", "charts"),
    [
        ("classes", {"scores", "confusion", "by-subject", "weights-01", "weights-2"}),
        ("film", {"scores", "ranks", "by-subject", "by-fold", "by-region-and-pooling"}),
    ],
)
def test_each_chart_links_to_a_pdf_with_its_figures(browser, kind, charts, request):
    browser.open((folder := request.getfixturevalue(kind)) / "report.html")
    links = {link.get_dom_attribute("href") for link in browser.find_all(".download a")}
    assert links == {f"chart-{name}.pdf" for name in charts}

    def rows_of(chart):
        program = need(shutil.which("pdftotext"), "poppler-utils")
        text = subprocess.check_output([program, "-layout", folder / f"chart-{chart}.pdf", "-"], text=True)
        return [line.split() for line in text.splitlines()]

    main = browser.find("[data-score]").get_attribute("data-score")
    assert f"{results(folder)['overall'][main]['value']:.3f}" in sum(rows_of("scores"), [])  # noqa: RUF017
    assert rows_of("scores")[-2][-1] == "floor.", "its caption says what the marks are"
    for subject, scores in results(folder)["subjects"].items():
        assert [subject, f"{scores[main]['value']:.3f}"] in rows_of("by-subject")
    for row in browser.run(TABLE, ".matrix tbody tr"):
        assert row in [line[-len(row) :] for line in rows_of("confusion")]


def test_next_wrong_passes_over_an_edge_that_is_one_scan_off(browser, late_edges):
    browser.open(late_edges / "report.html")
    assert len(browser.find_all("[data-lane=outcome] .near")) >= 3
    stops = set()
    for _ in range(3):
        press(browser, "wrong")
        stops.add(tuple(readout(browser)))
    assert stops == {("cat", "face")}


def test_the_captions_are_on_the_screen_with_the_video(browser, classes):
    browser.open(classes / "report.html")
    browser.wait_for("document.querySelector('video').readyState > 0")
    browser.run("document.querySelector('video').scrollIntoView()")
    bottom = browser.run("return document.querySelector('.readout [data-from=decoded]').getBoundingClientRect().bottom")
    assert 0 < bottom < browser.run("return innerHeight")


def test_the_timeline_can_be_scrolled_while_the_video_plays(browser, classes):
    browser.open(classes / "report.html")
    browser.wait_for("document.querySelector('video').readyState > 0")
    for _ in range(3):
        press(browser, "zoom-in")
    video, viewport = browser.find("video"), browser.find(".viewport")
    browser.run("return arguments[0].play()", video)
    browser.run("arguments[0].scrollLeft = arguments[0].scrollWidth", viewport)
    place, time = viewport.get_property("scrollLeft"), video.get_property("currentTime")
    browser.wait_for(lambda: video.get_property("currentTime") > time + 0.8)
    assert viewport.get_property("scrollLeft") == place > viewport.rect["width"]


def test_a_missing_video_is_explained_and_the_timeline_still_works(browser, classes, tmp_path):
    browser.open(shutil.copy(classes / "report.html", tmp_path))
    browser.wait_for(browser.find(".video-missing").is_displayed)
    assert "side-by-side-1.mp4 is missing" in browser.find(".video-missing").text
    shot = browser.find(".when").text
    press(browser, "next")
    assert browser.find(".when").text != shot
    assert browser.run("return pageErrors") == []


def test_a_click_shows_both_captions_in_full_among_250_shots(browser, long_film):
    browser.open(long_film / "report.html")
    click_on(browser, ".overview", 0.4)
    near = int(browser.find(".viewport").get_attribute("aria-valuenow")) - 1
    assert near == pytest.approx(100, abs=1)
    assert readout(browser) == [true_caption(near), decoded_caption(near)]
    click_on(browser, f"[data-lane=true] .bar:nth-child({WRONG[1] + 1})", 0.5)
    assert readout(browser) == [true_caption(100), decoded_caption(100)]
    assert "Wrong: the captions share no content word. Confidence 0.40." in browser.find(".readout").text
    assert browser.find(".when").text == f"Shot 101 of {N_SHOTS}, from 6:40 to 6:44"
    assert HOSTILE in browser.find(".readout").text
    assert browser.driver.title == "fmri-decode: film.h5"
    assert "subject <i>01" in browser.find("#answer").text
    browser.check_page()


def test_wrong_shots_are_marked_by_more_than_a_hue_and_reached_by_the_keys(browser, long_film):
    browser.open(long_film / "report.html")
    wrong = browser.find_all("[data-lane=outcome] .wrong")
    assert [float(bar.get_attribute("data-onset")) / reports.SHOT_SECONDS for bar in wrong] == list(WRONG)
    assert browser.run("return getComputedStyle(arguments[0], '::before').content", wrong[0]) == '"✗"'
    assert "Wrong" in browser.find(".legend").text
    browser.find("[data-action=whole]").send_keys(Keys.TAB)
    visited = []
    for key in (Keys.RIGHT, Keys.RIGHT, Keys.LEFT, "w", "w", "w", "w", Keys.END, Keys.RIGHT, Keys.HOME):
        browser.driver.switch_to.active_element.send_keys(key)
        visited.append(readout(browser)[0])
        playhead, viewport = (browser.find(name).rect for name in (".playhead", ".viewport"))
        assert viewport["x"] - 1 <= playhead["x"] <= viewport["x"] + viewport["width"]
    assert visited == [true_caption(shot) for shot in (1, 2, 1, *WRONG, WRONG[0], 249, 249, 0)]


def test_the_timeline_zooms_about_its_playhead(browser, long_film):
    browser.open(long_film / "report.html")
    press(browser, "wrong")
    bar, viewport = browser.find("[data-lane=true] .current"), browser.find(".viewport").rect
    width = bar.rect["width"]
    assert width > 100
    press(browser, "zoom-in")
    assert bar.rect["width"] == pytest.approx(2 * width, rel=0.02)
    assert browser.find(".playhead").rect["x"] == pytest.approx(viewport["x"] + viewport["width"] / 2, abs=3)
    press(browser, "whole")
    assert browser.find(".lanes").rect["width"] == pytest.approx(viewport["width"], abs=3)
    assert readout(browser)[0] == true_caption(WRONG[0])


def test_new_content_gets_its_ranks_and_candidates_and_its_parts_side_by_side(browser, film):
    browser.open(film / "report.html")
    scores = results(film)
    shares = [row[1] for row in browser.run(TABLE, ".ranks tbody tr")]
    assert shares == [f"{share:.1%}" for share in scores["rank_distribution"]]
    assert scores["rank_distribution"][0] > 0.2
    assert not browser.find_all(".matrix")
    assert (
        f"pooled, the score is {results(film / 'pooled')['overall']['rank_accuracy']['value']:.3f}"
        in browser.find("#answer").text
    )
    parts = {row[0]: row[1].split()[0] for row in browser.run(TABLE, ".comparison > table tbody tr")}
    expected = {"Region half": results(film / "regions/half")["overall"], "Fold 2": scores["folds"]["scores"][1]}
    for label, of_part in (expected | scores["subjects"]).items():
        assert parts[label] == f"{of_part['rank_accuracy']['value']:.3f}"
    for _ in range(6):
        press(browser, "next")
        rank = int(browser.find(".readout [data-part=candidates] b").text.split()[0])
        candidates = [item.text for item in browser.find(".readout .candidates").find_elements("tag name", "li")]
        assert [text == f"{readout(browser)[0]} (true)" for text in candidates] == [n == rank for n in range(1, 6)]
    header = [cell.replace("\N{SOFT HYPHEN}", "") for cell in browser.run(TABLE, ".many-columns tr")[0]]
    assert header == ["Outputs", "Count", "Mean confidence", "Rank accuracy"]
    unfold(browser)
    browser.check_page()
    browser.find(".comparison a").click()
    browser.wait_for(lambda: "2 subjects, pooled" in browser.find("#answer").text)


def test_pictures_stand_beside_their_likeliest_candidates(browser, pictures):
    browser.open(pictures / "report.html")
    assert browser.run("return [...document.images].map(image => image.naturalWidth > 0)") == [True] * 6 * (2 + 5)
    assert "Not computed: swav" in browser.find("#answer").text
    assert "For 33% of the stimuli" in browser.find("#answer").text
    assert len(browser.run(TABLE, ".many-columns tr")[0]) == 6
    unfold(browser)
    assert "absent.pth" in browser.find("#not-shown").text
    browser.check_page()


@pytest.fixture(scope="module")
def import_page(tmp_path_factory):
    folder = tmp_path_factory.mktemp("import")
    cli("prepare", "runs", lab.write_runs(folder), "--out", folder / "runs.h5")
    cli("inspect", folder / "runs.h5", "--report")
    return folder / "runs.h5.html"


def test_the_page_of_an_import_fits_too(browser, import_page):
    browser.open(import_page)
    assert browser.find("h1").text == "Import of runs.h5"
    browser.check_page()


@pytest.mark.parametrize(("lag", "says"), [(4, "With the lag of 4 s"), (15, "The lag of 15 s looks wrong")])
def test_the_page_of_an_import_shows_a_wrong_lag(browser, tmp_path, lag, says):
    onsets, rows = np.arange(10, 200, 31), []
    lab.write_table(tmp_path / "events.tsv", [{"onset": t, "duration": 12, "trial_type": "face"} for t in onsets])
    is_shown = ((np.arange(220)[:, None] - 4 - onsets) // 12 == 0).any(axis=1)
    for run in range(3):
        np.save(tmp_path / f"{run}.npy", is_shown[:, None] + np.random.default_rng(run).normal(100, size=(220, 9)))
        rows.append({"subject": "a", "run": run, "bold": f"{run}.npy", "events": "events.tsv", "tr": 1})
    cli("prepare", "runs", lab.write_table(tmp_path / "runs.tsv", rows), "--lag", lag, "--out", tmp_path / "s.h5")
    cli("inspect", tmp_path / "s.h5", "--report")
    browser.open(tmp_path / "s.h5.html")
    assert says in (said := browser.find("#lag-1").text)
    assert ("--lag 4" in said) == (lag == 15)
    assert f"scans lost to the lag: {3 * lag}" in browser.find("ul").text
    browser.check_page()
