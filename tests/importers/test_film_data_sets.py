"""CC2017 and fMRI-WebVid: importing, the papers' clips, and the way from there to scores."""

import json
import shutil
from collections import Counter

import av
import cv2
import h5py
import mini_films as mini
import numpy as np
import pytest
import torch
from commands import cli, evaluate, fit, predict, refused
from lab import read_lines
from pickled import Payload
from planted import colour_correlation
from scipy import stats

from fmri_decode.datamodules import published
from fmri_decode.importers.datasets.cc2017.vertices import reliable_vertices
from fmri_decode.store import Store


def command(name, root, *options):
    return "prepare", name, root, "--out", root.with_suffix(".h5"), "--overwrite", *options


def prepare(name, root, *options):
    cli(*command(name, root, *options))
    return Store(root.with_suffix(".h5"))


@pytest.fixture(scope="module")
def cc2017(tmp_path_factory):
    return prepare("cc2017", mini.write_cc2017(tmp_path_factory.mktemp("cc2017") / "raw"))


@pytest.fixture(scope="module")
def webvid(tmp_path_factory):
    return prepare("webvid", mini.write_webvid(tmp_path_factory.mktemp("webvid") / "raw"))


def copy_of(store, tmp_path):
    return shutil.copytree(store.path.with_suffix(""), tmp_path / "raw")


def viewings(store, name, subject="subject1"):
    return [run for run in store.recordings(subject=subject) if run.name == name]


def true_cuts(name):
    return (np.flatnonzero(np.diff(mini.film(name), axis=0).any(axis=1)) + 1).tolist()


@pytest.mark.parametrize("name", ["seg3", "test1", "test2"])
def test_runs_are_trimmed_and_detrended_and_repeats_kept(cc2017, name):
    runs = viewings(cc2017, name)
    assert len(runs) == (2 if name == "seg3" else 3)
    raw, time = mini.viewing(name, 2)[:, : mini.N_RESPONSIVE], np.arange(mini.N_SCANS)
    expected = stats.zscore(raw - np.vander(time, 5) @ np.polyfit(time, raw, 4))
    np.testing.assert_allclose(cc2017.scans("subject1", runs[1].start, mini.N_SCANS), expected, atol=0.01)
    assert [shot.first_scan for shot in runs[1].shots[1:]] == true_cuts(name)


def test_cc2017_decodes(cc2017):
    assert colour_correlation(cc2017.path, "subject1") > 0.85
    summary = json.loads(cli("inspect", cc2017.path, "--json"))
    assert summary["subjects"]["subject1"]["repeat_reliability"]["runs"]["mean_r"] > 0.9
    assert summary["shot_seconds"]["max"] == 10
    assert any("seg11" in note for note in summary["notes"])


@pytest.mark.slow
def test_vertices_are_chosen_on_training_runs_alone(cc2017, tmp_path):
    root, held_out = copy_of(cc2017, tmp_path), {run.name for s in ("val", "test") for run in cc2017.recordings(s)}
    for name in set(mini.SEGMENTS) - held_out:  # an unrelated second viewing, in the training runs only
        image = mini.nib.load(path := mini.run_file(root, name, 2))
        noise = np.random.default_rng(list(name.encode())).normal(size=image.shape).astype(np.float32)
        mini.nib.Cifti2Image(noise, image.header).to_filename(path)
    assert "over 9 training segments" in refused(*command("cc2017", root))
    assert prepare("cc2017", root, "--vertices", "cortex").subjects["subject1"].n_voxels == mini.N_CORTEX


@pytest.mark.slow
def test_cc2017_as_flat_maps(cc2017, tmp_path):
    store = prepare("cc2017", copy_of(cc2017, tmp_path), "--vertices", "flat_map")
    assert (store.voxels("subject1").grid, store.subjects["subject1"].n_voxels) == ((256, 256), 31_198)
    assert colour_correlation(store.path, "subject1") > 0.85


def test_the_vertex_test_is_scipys():
    r = np.tanh(np.random.default_rng(0).normal(np.linspace(-0.3, 0.3, 500), 0.2, (16, 500)))
    p = stats.ttest_1samp(np.arctanh(r), 0, alternative="greater").pvalue
    assert reliable_vertices(list(r)).tolist() == np.flatnonzero(p < 0.05 / 500).tolist()


def test_an_incomplete_cc2017(cc2017, tmp_path):
    root = copy_of(cc2017, tmp_path)
    mini.run_file(root, "seg4", 2).unlink()
    (root / "video_fmri_dataset/stimuli/test2.mp4").unlink()
    message = refused(*command("cc2017", root))
    assert all(part in message for part in ("seg4_2_Atlas", "test2.mp4", "PURR"))


@pytest.mark.parametrize("write", [mini.write_mindvideo, mini.write_neuroclips])
@pytest.mark.slow
def test_packagings_and_both_protocols(write, tmp_path):
    root = write(tmp_path / "packaged")
    store = prepare("cc2017", root, "--clip", 2)
    captions = [store.caption(shot.stimulus) for shot in viewings(store, "test5")[0].shots]
    assert captions == [f"test5 scan {scan} frame 3" for scan in range(mini.N_SCANS)]
    assert len(published.Cc2017DataModule(str(store.path)).held_out("test")) == 5 * mini.N_SCANS
    assert colour_correlation(store.path, "subject1") > 0.85
    store = prepare("cc2017", root)
    assert [shot.first_scan for shot in viewings(store, "seg18")[0].shots[1:]] == true_cuts("seg18")
    assert len(viewings(store, "seg18")) == (1 if write is mini.write_mindvideo else 2)
    assert len(published.Cc2017DataModule(str(store.path)).held_out("test")) == 5 * mini.N_SCANS // 3


def test_pickles_run_no_code(webvid, tmp_path):
    root = mini.write_neuroclips(tmp_path / "packaged")
    torch.save(Payload(tmp_path / "ran"), root / "GT_test_caption.pt")
    assert "GT_test_caption.pt" in refused(*command("cc2017", root))
    root = copy_of(webvid, tmp_path)
    np.save(next(root.rglob("vid2name.npy")), {100: Payload(tmp_path / "ran")})
    assert "vid2name.npy cannot be read as plain data" in refused(*command("webvid", root))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(("subject", "run", "videos", "first"), [(1, 5, mini.LISTS[5], 52), (2, 19, [504, 505], 0)])
def test_webvid_is_preprocessed_as_its_authors_do(webvid, subject, run, videos, first):
    raw = mini.webvid_run(videos, [subject, run])[8:].astype(float)
    z = (raw - raw.mean(axis=0)) / np.maximum(raw.std(axis=0, ddof=1), 1e-9)
    box = np.s_[4:34, 19:33]
    inside = cv2.resize(1.0 * (mini.REGION[box] == 1), (256, 256), interpolation=cv2.INTER_NEAREST) > 0
    expected = [cv2.resize(scan[box], (256, 256))[inside] for scan in z[first : first + 26]]
    (block,) = viewings(webvid, "run5-3", f"sub-000{subject}")
    np.testing.assert_allclose(webvid.scans(block.subject, block.start, 26), expected, atol=2e-3)
    shots = [(shot.n_scans, webvid.caption(shot.stimulus)) for shot in block.shots]
    assert shots == [(5, "video 504"), (5, "video 504"), (3, ""), (5, "video 505"), (5, "video 505"), (3, "")]


def test_a_shots_frames_are_kept_at_three_a_second(webvid):
    stimulus = next(stimulus for stimulus in webvid.stimuli if stimulus.name == "504b")
    seen = [frame.getpixel((4, 4)) for frame in webvid.motion(stimulus.motion)]
    np.testing.assert_allclose(seen, [mini.halves(504)[1]] * 12, atol=8)


def test_a_batch_can_hold_the_same_clips_for_every_subject(webvid):
    stream = published.WebVidSynDataModule(str(webvid.path), same_clips=True).training_stream()
    for a, b in ((stream[index], stream[index + 1]) for index in range(0, 20, 2)):
        assert (a.subject, b.subject, a.shots, a.pairing) == ("sub-0001", "sub-0002", b.shots, b.pairing)
        assert {piece.take.first.subject for piece in b.pieces} == {"sub-0002"}


def test_webvid_decodes_under_both_schemes_with_stimuli_stored_once(webvid):
    assert len(webvid.stimuli) == 2 * 6 * mini.VIDEOS_PER_LIST
    assert colour_correlation(webvid.path, "sub-0001") > 0.95
    assert colour_correlation(webvid.path, "sub-0002") > 0.7  # z-scored over two videos at a time
    clips = published.WebVidDataModule(str(webvid.path)).held_out("test")
    assert Counter((c.subject, c.pieces[0].n_scans, len(c.pieces[0].take.repeats)) for c in clips) == {
        ("sub-0001", 5, 2): 16,
        ("sub-0002", 5, 2): 16,
    }


def test_a_short_webvid_run_is_padded_and_worse_damage_named(webvid, tmp_path):
    root = copy_of(webvid, tmp_path)
    with h5py.File(mini.webvid_file(root, 2, 5), "w") as file:
        file["images"] = mini.webvid_run([200, 201], 0)[:-4]
    assert prepare("webvid", root, "--subjects", 2).notes[-1].endswith(": 2")
    with h5py.File(mini.webvid_file(root, 2, 5), "w") as file:
        file["images"] = mini.webvid_run([200], 0)[:-2]
    assert "run-5_space" in refused(*command("webvid", root, "--subjects", 2))
    (short := next(root.rglob("run2.txt"))).write_text("200\n201\n202\n203\n")
    assert "run2.txt lists fewer" in refused(*command("webvid", root))
    short.unlink()
    next(root.rglob("703.mp4")).unlink()
    assert "stimuli/703.mp4" in refused(*command("webvid", root))


@pytest.mark.parametrize(
    ("name", "module", "seconds", "ratios"),
    [
        ("cc2017", published.Cc2017SynDataModule, 6, [(4,), (1, 3), (2, 2), (3, 1)]),
        ("webvid", published.WebVidSynDataModule, 4, [(5,), (2, 3), (3, 2)]),
    ],
)
def test_the_synthetic_sets_are_the_papers(request, name, module, seconds, ratios):
    data = module(str(request.getfixturevalue(name).path), synthesis={"decoys": 0})
    stream, test = data.training_stream(), data.held_out("test")
    training = [stream[index] for index in range(stream.one_pass)]
    for samples, split, size in ((training, "train", 20_000), (test, "test", 1000)):
        counts = Counter(tuple(n_scans for n_scans, _ in sample.shots) for sample in samples)
        assert (counts.total(), set(counts)) == (size, set(ratios))
        assert max(counts.values()) - min(counts.values()) <= 1
        assert {piece.take.first.split for sample in samples for piece in sample.pieces} == {split}
        assert {sample.tr * sum(ratios[0]) for sample in samples} == {seconds}
        assert min(stimulus for sample in samples for _, stimulus in sample.shots) >= 0
    assert stream[20_000] in training
    assert module(str(data.store.path), seed=1).held_out("test") == test


@pytest.mark.slow
def test_synthetic_clips_are_decoded_and_scored_against_their_parts(webvid, tiny, tmp_path):
    sizes = ["--data.synthesis.n_train", 16, "--data.synthesis.n_test", 9]
    best = fit([*tiny.mindshot, "webvid-syn"], webvid.path, tmp_path / "run", *sizes)
    lines = read_lines(out := predict(best, webvid.path, tmp_path / "out"))
    assert [sum(shot["duration"] for shot in line["shots"]) for line in lines] == pytest.approx([4] * 9)
    real = predict(best, webvid.path, tmp_path / "real", "--config", "webvid", "--data.subjects", "[sub-0002]")
    assert [line["run"] for line in read_lines(real)][:2] == ["run1-1-000", "run1-1-001"]
    for line in lines:  # the truth, worked out from the parts alone
        line["shots"], onset = [], 0
        for part in line["parts"]:
            video = mini.LISTS[1][2 * (int(part["run"][-1]) - 1) + part["first_scan"] // 13]
            line["shots"].append({"onset": onset, "duration": 0.8 * part["n_scans"], "caption": f"video {video}"})
            onset += 0.8 * part["n_scans"]
    (out / "predictions.jsonl").write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    results = evaluate(out, webvid.path, tiny.text)
    assert (results["unit"], results["n_scored"]) == ("clips", 9)
    assert [score["value"] for score in results["overall"].values()] == pytest.approx([1] * 10)


@pytest.mark.parametrize("clip", [2, 6])
@pytest.mark.slow
def test_from_raw_cc2017_through_keyframe_captions_to_scores(cc2017, tiny, painters, tmp_path, clip):
    store = prepare("cc2017", copy_of(cc2017, tmp_path), "--clip", clip).path
    cli("annotate", store, "--method", "keyframe", "--model", painters.blip, "--batch_size", 200)
    best = fit([*tiny.mindshot, "cc2017"], store, tmp_path / "run", "--trainer.max_steps", 2)
    lines = read_lines(out := predict(best, store, tmp_path / "out", "--model.renderer", "cards"))
    assert len(lines) == 2 * 60 // clip
    with av.open(out / lines[1]["video"]) as video:
        assert video.duration / av.time_base == clip
    results = evaluate(out, store, tiny.text)
    assert (results["captions_model_labelled_by"], results["left_out"]) == (painters.blip, {})
    whole = predict(best, store, tmp_path / "whole", "--data.clip", "runs", "--model.renderer", "cards")
    assert [line["run"] for line in read_lines(whole)] == ["test1", "test2"]
