"""`predict`, and the whole job from scans to scores."""

import shutil

import av
import lab
import nibabel as nib
import numpy as np
import pytest
from commands import cli, evaluate, fit, predict, predict_command, refused
from lab import read_lines
from PIL import Image

from fmri_decode.store import Store


@pytest.fixture(scope="module")
def decoded(trained, runs, tmp_path_factory):
    return predict(trained, runs, tmp_path_factory.mktemp("decoded"))


def new_store(manifest, rows):
    lab.write_table(manifest, rows)
    cli("prepare", "runs", manifest, "--out", manifest.with_suffix(".h5"))
    return manifest.with_suffix(".h5")


def test_the_planted_signal_is_decoded_far_above_the_floor(decoded, runs, tiny):
    scores = evaluate(decoded, runs, tiny.text)["overall"]
    for name in ("caption_accuracy", "boundary_f1"):
        assert scores[name]["value"] > 0.85 > 0.7 > scores[name]["floor"]


def test_shots_tile_the_run_and_the_video_shows_each_for_its_duration(decoded):
    line = read_lines(decoded)[0]
    assert (line["subject"], line["run"], line["video"]) == ("01", "05", "01/run-05.mp4")
    ends = np.cumsum([shot["duration"] for shot in line["shots"]])
    assert [shot["onset"] for shot in line["shots"]] == [0, *ends[:-1]]
    assert ends[-1] == 120
    assert None in [shot["caption"] for shot in line["shots"]]
    with av.open(decoded / line["video"]) as video:
        codec = video.streams.video[0].codec_context
        assert (codec.name, codec.pix_fmt, video.duration / av.time_base) == ("h264", "yuv420p", 120)
        frames = [(f.time, f.to_ndarray(format="gray")[::3, ::3].astype(int)) for f in video.decode(video=0)]
    changes = [time for (time, a), (_, b) in zip(frames[1:], frames, strict=False) if abs(a - b).max() > 60]
    assert changes == ends[:-1].tolist()


def test_a_store_without_events_decodes_alike_but_cannot_be_scored(trained, decoded, manifest, tmp_path):
    row = lab.read_table(manifest)[4]
    store = new_store(manifest, [{key: row[key] for key in ("subject", "run", "bold", "mask")}])
    assert read_lines(predict(trained, store, tmp_path / "out")) == read_lines(decoded)[:1]
    assert "unlabelled" in refused("evaluate", tmp_path / "out", "--store", store)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [({"subject": "1"}, "a subject '1'"), ({"mask": ""}, "24 voxels"), ({"mask": "moved.nii"}, "other places")],
)
def test_scans_that_the_model_cannot_read(trained, manifest, tmp_path, cells, cause):
    lab.write_nifti(manifest.parent / "moved.nii", np.arange(24).reshape(lab.GRID) < 22)
    store = new_store(manifest, [lab.read_table(manifest)[4] | cells])
    assert cause in refused(*predict_command(trained, store, tmp_path / "out"))
    assert not list(tmp_path.glob("*out*"))


def test_the_same_voxels_on_another_grid_are_refused(trained, manifest, tmp_path):
    for name in ("s0-5.nii.gz", "mask0.nii.gz"):
        lab.write_nifti(
            manifest.parent / name, nib.load(manifest.parent / name).get_fdata(), affine=np.diag([-3, 3, 3, 1])
        )
    store = new_store(manifest, lab.read_table(manifest)[4:])
    assert "another grid" in refused(*predict_command(trained, store, tmp_path / "out"))


def test_trials_in_other_units_are_refused(tiny, trials, tmp_path):
    manifest = lab.write_trials(tmp_path)
    np.save(tmp_path / "betas.npy", 300 * np.load(tmp_path / "betas.npy"))
    cli("prepare", "trials", manifest, "--out", store := tmp_path / "scaled.h5")
    assert "same units" in refused(*predict_command(fit(tiny.ridge, trials, tmp_path / "run"), store, tmp_path / "out"))


def test_evaluating_against_other_scans(decoded, tiny, tmp_path):
    out = shutil.copytree(decoded, tmp_path / "out")
    rows = lab.read_table(manifest := lab.write_runs(tmp_path / "a", subjects=("01", "2")))
    rows[3]["bold"], rows[4]["bold"] = rows[4]["bold"], rows[3]["bold"]
    assert "calls '04'" in refused("evaluate", out, "--store", new_store(manifest, rows))
    manifest = lab.write_runs(tmp_path / "b", subjects=("01", "2"), seed=1)
    results = evaluate(out, new_store(manifest, lab.read_table(manifest)), tiny.text)
    assert results["decoded_from_other_scans"] == ["01/05", "2/05"]


def test_a_training_run_passed_off_as_test_is_not_scored(trained, manifest, tiny, tmp_path):
    rows = lab.read_table(manifest)
    store = new_store(manifest, [rows[0] | {"split": "test", "run": "new"}, rows[1] | {"split": "val"}, rows[4]])
    results = evaluate(predict(trained, store, tmp_path / "out"), store, tiny.text)
    assert (results["n_scored"], results["left_out"]) == (1, {"used in training or validation": ["01/new"]})
    for command in ("test", "validate"):
        assert "trained or validated on" in refused(command, "--ckpt_path", trained, "--data.store", store)


def test_names_never_leave_the_output_folder(tiny, manifest, tmp_path):
    rows = [row | {"subject": "../../up", "run": f"/../{row['run']}"} for row in lab.read_table(manifest)]
    store = new_store(manifest, rows)
    out = predict(fit(tiny.ridge, store, tmp_path / "run", "--model.renderer", "cards"), store, tmp_path / "a" / "out")
    (line,) = read_lines(out)
    assert (line["subject"], line["run"]) == ("../../up", "/../05")
    assert list(tmp_path.rglob("*.mp4")) == [out / line["video"]]


def test_overwriting_is_asked_for_and_spares_other_files(tiny, trained, runs, decoded, tmp_path):
    out = shutil.copytree(decoded, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    evaluate(out, runs, tiny.text)
    assert "--overwrite" in refused(*predict_command(trained, runs, out))
    predict(trained, runs, out, "--overwrite")
    assert (out / "notes.txt").exists()
    assert not (out / "metrics.json").exists()
    assert read_lines(out) == read_lines(decoded)


def test_ridge_decodes_runs(tiny, runs, tmp_path):
    out = predict(fit(tiny.ridge, runs, tmp_path / "run"), runs, tmp_path / "out")
    assert evaluate(out, runs, tiny.text)["overall"]["caption_accuracy"]["value"] > 0.9


@pytest.mark.parametrize("preset", ["ridge", "mindshot"])
def test_trials_give_one_line_and_picture_per_stimulus(tiny, trials, tmp_path, preset):
    longer = ["--data.samples_per_epoch", 1200] * (preset == "mindshot")
    out = predict(fit(getattr(tiny, preset), trials, tmp_path / "run", *longer), trials, tmp_path / "out")
    lines = read_lines(out)
    assert [line["stimulus"] for line in lines] == [f"{index}.png" for index in range(6)]
    for index, line in enumerate(lines):
        with Image.open(out / line["image"]) as picture:
            assert np.argmax(picture.getpixel((picture.width // 2, picture.height // 2))) == index % 3
    assert evaluate(out, trials, tiny.text)["overall"]["caption_accuracy"]["value"] == pytest.approx(1)


def test_the_gallery_shows_training_pictures_and_never_falls_back_silently(tiny, phantom, tmp_path):
    trained_on = shutil.copy(phantom, tmp_path / "first.h5")
    best = fit(tiny.ridge, trained_on, tmp_path / "run", "--model.renderer", "gallery")
    other = tmp_path / "other.h5"
    cli("prepare", "phantom", "--out", other, "--runs", 3, "--pictures", 3, "--voxels", 40, "--seed", 1)
    trained_on.unlink()
    assert "--gallery" in refused(*predict_command(best, other, tmp_path / "out"))
    line = read_lines(predict(best, other, tmp_path / "out", "--gallery", phantom))[0]
    store = Store(phantom)
    retrieved = {shot["retrieved"] for shot in line["shots"] if shot["caption"]}
    assert retrieved
    assert retrieved <= {store.stimuli[index].name for index in store.shown("train") if index >= 0}
    assert line["simulated"]
