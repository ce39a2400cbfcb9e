"""Open-ended content through the command line and the API: identifying, pooling, adapting and trusting."""

import itertools
import json
from collections import Counter

import cinema
import lab
import numpy as np
import pytest
from commands import cli, fit, fit_command, predict, predict_command, refused
from PIL import Image
from scipy.ndimage import gaussian_filter

from fmri_decode import Decoder, registry
from fmri_decode.errors import UserError
from fmri_decode.store import Store


@pytest.fixture(scope="module")
def film(tiny, tmp_path_factory):
    """Five viewers' files, and a `run` of the first four."""
    folder = tmp_path_factory.mktemp("film")
    cinema.write_film(folder, tiny.text, viewers="abcde")
    run(cinema.write_manifest(folder / "runs.tsv", "abcd"), folder / "run", tiny)
    return folder


def run(manifest, out, tiny, *options):
    cli(
        "run", manifest, "--lag", 0, "--out", out, "--config", tiny.mindshot[1], "--metrics", "identification", *options
    )
    return out


def results(folder):
    return json.loads((folder / "metrics.json").read_text())


def rank(folder, subject=None):
    found = results(folder)
    return (found["subjects"][subject] if subject else found["overall"])["rank_accuracy"]["value"]


def shots_in(folder):
    return [shot for line in lab.read_lines(folder) for shot in line["shots"]]


def test_unseen_shots_are_identified_and_pooling_helps(film):
    scores = results(film / "run")["overall"]
    assert rank(film / "run/pooled") > rank(film / "run") + 0.04 > 0.7
    assert scores["rank_accuracy"]["floors"]["circular time shifts"] == pytest.approx(0.5, abs=0.03)
    assert scores["rank_accuracy"]["p"] == 1 / 200
    assert "p-value came from 199 circular time shifts" in (film / "run/report.html").read_text()
    assert scores["rank_accuracy"]["n_units"] in (12, 13)
    assert scores["caption_rank_accuracy"]["value"] > 0.6
    assert scores["stretch_rank_accuracy"]["value"] > 0.65
    assert 'href="pooled/report.html"' in (film / "run/report.html").read_text()


@pytest.mark.slow
def test_other_viewers_help_one_viewer_alone(film, tiny, tmp_path):
    alone = [rank(run(cinema.write_manifest(film / f"{v}.tsv", v), tmp_path / v, tiny)) for v in "ab"]
    assert np.mean([rank(film / "run", viewer) for viewer in "ab"]) > np.mean(alone)


def test_no_caption_takes_over_and_rank_rises_with_confidence(film):
    shots = shots_in(film / "run")
    assert Counter(shot["caption"] for shot in shots).most_common(1)[0][1] < 0.1 * len(shots)
    low, _, high, supported = results(film / "run")["by_confidence"][:4]
    assert high["rank_accuracy"] > low["rank_accuracy"]
    assert supported["rank_accuracy"] == pytest.approx((1 + supported["confidence"]) / 2, abs=0.06)
    assert np.mean([shot["supported"] for shot in shots]) > 0.8


def test_the_api_gives_the_rank_that_evaluate_reports(film):
    decoder, (spans, captions) = Decoder.load(film / "run"), cinema.tested_shots(film)
    scans = {viewer: cinema.tested_scans(film, viewer) for viewer in "dcba"}
    alone = decoder.identify(scans["b"], captions, spans, "b")
    assert cinema.rank_accuracy(alone) == pytest.approx(rank(film / "run", "b"), abs=1e-3)
    assert cinema.rank_accuracy(decoder.identify(scans, captions, spans)) == pytest.approx(
        rank(film / "run/pooled"), abs=1e-3
    )
    assert [shot.caption for shot in decoder.decode(scans)] == [
        shot["caption"] for shot in shots_in(film / "run/pooled")
    ]
    np.testing.assert_allclose(
        decoder.identify({"b": scans["b"]}, captions[::-1], spans[:3]), alone[:3, ::-1], atol=1e-5
    )


def test_the_saved_embeddings_give_the_apis_scores(film, tiny):
    line, (spans, captions) = lab.read_lines(film / "run")[0], cinema.tested_shots(film)
    saved = film / "run" / line["embeddings"]
    centre, (onset, duration) = np.load(saved.with_name("centres.npz"))["text"], spans[3]
    decoded = np.load(saved)["scans/text"][round(onset / cinema.TR) : round((onset + duration) / cinema.TR)].mean(
        axis=0
    )
    true = registry.build("embedder", {"name": "text", "model": tiny.text}).embed(captions) - centre
    cosines = true @ (decoded - centre) / np.linalg.norm(true, axis=1) / np.linalg.norm(decoded - centre)
    scores = Decoder.load(film / "run").identify(cinema.tested_scans(film, "a"), captions, [spans[3]], "a")
    np.testing.assert_allclose(scores[0], cosines, atol=1e-4)
    assert line["start"] == cinema.SPLITS["test"][0] * cinema.TR


def test_identify_refuses_what_it_would_misread(film):
    decoder, scans = Decoder.load(film / "run"), cinema.tested_scans(film, "a")
    mistakes = {
        "not inside": (scans, ["a"], [(840, 4)], "a"),
        "covers all the scans": (scans, ["a"], [(0, 360)], "a"),
        "is not inside": (scans, ["a"], [(300, 350)], "a"),
        "give a list": (scans, {"name": "a man"}, None, "a"),
        "list of 1": (scans, "a man", None, "a"),
        "no embedding of pictures": (scans, [Image.new("RGB", (4, 4))], None, "a"),
        "mix captions and pictures": (scans, ["a", Image.new("RGB", (4, 4))], None, "a"),
        "does not exist": (scans, ["absent.png"], None, "a"),
        "equally many scans": ({"a": scans, "b": scans[1:]}, ["a"]),
        "knows the subjects": ({"a": scans, "z": scans}, ["a"]),
    }
    for cause, arguments in mistakes.items():
        with pytest.raises(UserError, match=cause):
            decoder.identify(*arguments)


@pytest.mark.parametrize("name", ["c.txt", "c.json", "c.csv"])
def test_predict_lists_the_likeliest_candidates(film, tmp_path, name):
    captions = [f"{caption}, perhaps" for caption in cinema.tested_shots(film)[1]]
    (tmp_path / "c.txt").write_text("\n\n".join(captions))
    (tmp_path / "c.json").write_text(json.dumps(captions))
    lab.write_table(tmp_path / "c.csv", [{"id": n, "Caption": caption} for n, caption in enumerate(captions)], ";")
    out = predict(film / "run", film / "run/store.h5", tmp_path / "out", "--candidates", tmp_path / name, "--pool")
    (line,) = lab.read_lines(out)
    expected = Decoder.load(film / "run").identify({v: cinema.tested_scans(film, v) for v in "abcd"}, captions)
    np.testing.assert_allclose(np.load(out / line["embeddings"])["candidates"], expected, atol=1e-4)
    assert [shot["candidates"][0]["candidate"] for shot in line["shots"]] == [captions[i] for i in expected.argmax(1)]
    assert (line["subject"], line["viewers"]) == ("pooled", dict.fromkeys("abcd", "film@840s"))


@pytest.mark.parametrize("smoothing", [0, (3, 0), (0, 2), (2, 4)])
def test_noise_is_unsupported_and_gets_the_typical_caption(film, smoothing):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=(400, cinema.N_VOXELS)), smoothing)
    shots = Decoder.load(film / "run").decode(noise, "a")
    assert np.mean([shot.supported for shot in shots]) <= 0.05
    assert max(shot.confidence for shot in shots) < 0.3
    assert {shot.caption_origin for shot in shots if not shot.supported} == {"typical"}


@pytest.mark.slow
def test_a_model_of_time_shifted_labels_supports_nothing(film, tiny, tmp_path):
    events = lab.read_table(film / "events.tsv")
    moved = [event | {"caption": events[index - 60]["caption"]} for index, event in enumerate(events)]
    lab.write_table(film / "moved.tsv", moved)
    out = run(cinema.write_manifest(film / "moved-runs.tsv", "abcd", events="moved.tsv"), tmp_path, tiny)
    shots = shots_in(out) + shots_in(out / "pooled")
    assert {(shot["supported"], shot["confidence"], shot["caption_origin"]) for shot in shots} == {
        (False, 0, "typical")
    }
    assert results(out)["overall"]["rank_accuracy"]["p"] > 0.05


def unlabelled_store(film, out, first=100, stop=300, **cells):
    manifest = cinema.write_manifest(film / "new.tsv", "e", {"train": (first, stop)}, **{"events": ""} | cells)
    cli("prepare", "runs", manifest, "--lag", 0, "--out", out)
    return out


def test_a_new_viewer_is_added_without_labels(film, tmp_path):
    store = unlabelled_store(film, tmp_path / "new.h5")
    cli("adapt", "--ckpt_path", film / "run", "--data.store", store, "--trainer.default_root_dir", tmp_path)
    parent, child, (spans, captions) = Decoder.load(film / "run"), Decoder.load(tmp_path), cinema.tested_shots(film)
    scans = {viewer: cinema.tested_scans(film, viewer) for viewer in "ae"}
    gain = cinema.rank_accuracy(child.identify(scans["e"], captions, spans, "e")) - 0.5
    assert gain > 0.6 * (rank(film / "run") - 0.5)
    assert np.mean([shot.supported for shot in child.decode(scans["e"], "e")]) > 0.5
    before, after = (decoder.identify(scans["a"], captions, spans, "a") for decoder in (parent, child))
    np.testing.assert_array_equal(before, after)
    assert "nothing to resume" in refused("fit", "--ckpt_path", tmp_path / "checkpoints/best.ckpt")


def test_a_new_viewer_of_something_else_is_refused(film, tiny, tmp_path):
    np.save(film / "other.npy", np.roll(np.load(film / "e.npy"), 150, axis=0))
    mistakes = {
        "do not follow": {"bold": "other.npy"},
        "Name each run": {"run": "x"},
        "shares under": {"first": 420, "stop": 600},
    }
    for number, (cause, cells) in enumerate(mistakes.items()):
        store = unlabelled_store(film, tmp_path / f"{number}.h5", **cells)
        assert cause in refused(
            "adapt", "--ckpt_path", film / "run", "--data.store", store, "--trainer.default_root_dir", tmp_path
        )
    assert "no labelled" in refused(*fit_command(["video-small", tiny.mindshot[1]], store, tmp_path))


@pytest.mark.slow
def test_nothing_of_the_test_time_reaches_the_model(film, tiny, tmp_path):
    for viewer in "abcd":
        scans = np.load(film / f"{viewer}.npy")
        scans[cinema.SPLITS["test"][0] :] = np.random.default_rng(ord(viewer)).normal(100, 9, (180, cinema.N_VOXELS))
        np.save(tmp_path / f"{viewer}.npy", scans)
    events = lab.read_table(film / "events.tsv")
    lab.write_table(
        tmp_path / "events.tsv",
        [e | {"caption": f"no {e['caption']}"} if float(e["onset"]) > 840 else e for e in events],
    )
    other = run(cinema.write_manifest(tmp_path / "runs.tsv", "abcd"), tmp_path / "run", tiny)
    scans, (spans, captions) = {v: cinema.tested_scans(film, v) for v in "abcd"}, cinema.tested_shots(film)
    np.testing.assert_array_equal(*(Decoder.load(m).identify(scans, captions, spans) for m in (film / "run", other)))


@pytest.mark.parametrize("preset", ["ridge", "mindshot-small"])
def test_other_presets_identify_and_pool(tiny, film, tmp_path, preset):
    store, neural = film / "run/store.h5", ["--model.tasks.caption", "null", "--data.samples_per_epoch", 2400]
    best = fit(
        [preset, tiny.mindshot[1]],
        store,
        tmp_path,
        *([*neural, "--trainer.max_epochs", 1] if preset != "ridge" else []),
    )
    decoder, (spans, captions) = Decoder.load(best), cinema.tested_shots(film)
    scans = {viewer: cinema.tested_scans(film, viewer) for viewer in "abcd"}
    alone = np.mean([cinema.rank_accuracy(decoder.identify(scans[v], captions, spans, v)) for v in scans])
    pooled = cinema.rank_accuracy(decoder.identify(scans, captions, spans))
    assert pooled > alone > 0.58
    out = predict(best, store, tmp_path / "out", "--pool", "--model.renderer", "none")
    cli("evaluate", out, "--store", store, "--metrics", "identification")
    assert rank(out) == pytest.approx(pooled, abs=2e-3)


def test_subjects_who_saw_other_runs_are_not_pooled(runs, trained, tmp_path):
    assert "nothing to pool" in refused(*predict_command(trained, runs, tmp_path / "out", "--pool"))


def test_unseen_pictures_are_identified(tiny, tmp_path):
    cli(
        "run",
        lab.write_trials(tmp_path),
        "--out",
        tmp_path / "run",
        "--config",
        tiny.mindshot[1],
        "--metrics",
        "identification",
    )
    pictures = [tmp_path / f"{index}.png" for index in range(6)]
    scores = Decoder.load(tmp_path / "run").identify(np.load(tmp_path / "betas.npy")[:12:2], pictures)
    assert cinema.rank_accuracy(scores) > 0.95
    (tmp_path / "c.txt").write_text("\n".join(picture.name for picture in pictures))
    out = predict(tmp_path / "run", tmp_path / "run/store.h5", tmp_path / "out", "--candidates", tmp_path / "c.txt")
    assert sum(line["candidates"][0]["candidate"] == line["stimulus"] for line in lab.read_lines(out)) >= 5
    assert str(tmp_path) not in (out / "predictions.jsonl").read_text()


@pytest.mark.slow
def test_viewers_run_names_change_neither_the_intervals_nor_the_pool(film, tiny, tmp_path):
    rows = [row | {"run": f"{row['subject']}-film"} for row in lab.read_table(film / "runs.tsv")]
    out = run(lab.write_table(film / "renamed.tsv", rows), tmp_path, tiny)
    for folder in ("", "pooled"):
        before, after = (results(root / folder) for root in (film / "run", out))
        assert after["overall"]["rank_accuracy"] == before["overall"]["rank_accuracy"]
        assert after["left_out"] == {}


def test_only_the_same_film_time_is_pooled(film, tmp_path):
    def pooled(stretches, **cells):
        rows = [
            lab.read_table(cinema.write_manifest(film / "part.tsv", viewer, {"test": times}, **cells))[0]
            for viewer, times in stretches.items()
        ]
        manifest = lab.write_table(film / "part.tsv", rows)
        cli("prepare", "runs", manifest, "--lag", 0, "--out", tmp_path / "s.h5", "--overwrite")
        return lab.read_lines(predict(film / "run", tmp_path / "s.h5", tmp_path / "out", "--pool", "--overwrite"))

    (line,) = pooled({"a": (420, 500), "b": (500, 580), "c": (500, 580)}, events="")
    assert list(line["viewers"]) == ["b", "c"]
    lines = pooled({"a": (420, 600), "b": (420, 599), "c": (420, 600), "d": (420, 599)})
    assert [(line["run"], *line["viewers"]) for line in lines] == [("film", "a", "c"), ("film (2)", "b", "d")]
    cli("evaluate", tmp_path / "out", "--store", tmp_path / "s.h5", "--metrics", "identification")
    assert (results(tmp_path / "out")["unit"], results(tmp_path / "out")["left_out"]) == ("runs", {})
    assert rank(tmp_path / "out") > rank(film / "run")


@pytest.mark.parametrize("counterbalanced", [False, True])
def test_a_drawn_split_never_tests_on_a_film_that_training_showed(tmp_path, counterbalanced):
    rng, rows = np.random.default_rng(0), []
    for film in range(3):
        events = [{"onset": 8 * shot, "duration": 8, "caption": f"{film} {shot}"} for shot in range(30)]
        lab.write_table(tmp_path / f"{film}.tsv", events)
    for viewer, number in itertools.product(range(3), range(3 if counterbalanced else 6)):
        np.save(tmp_path / (bold := f"{viewer}-{number}.npy"), rng.normal(size=(120, 5)))
        events = f"{(number + viewer * counterbalanced) % 3}.tsv"
        rows.append({"subject": viewer, "run": number, "bold": bold, "events": events, "tr": 2})
    cli("prepare", "runs", lab.write_table(tmp_path / "runs.tsv", rows), "--lag", 0, "--out", tmp_path / "s.h5")
    train, val, test = (set(Store(tmp_path / "s.h5").shown(split)) for split in ("train", "val", "test"))
    assert all((train, val, test))
    assert not (train & test or train & val or val & test)
