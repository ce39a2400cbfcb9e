"""Timing from sidecars, confounds and unusable scans, in `prepare runs` and in the Python API alike."""

import json

import lab
import nibabel as nib
import numpy as np
import pytest
import studies
from commands import cli, fit, predict_command, refused
from hypothesis import given
from hypothesis import strategies as st
from nilearn import signal as nilearn_signal
from scipy import signal, stats

from fmri_decode import Decoder
from fmri_decode.errors import UserError
from fmri_decode.inference.scans import read_run
from fmri_decode.preprocessing.nuisance import faulty_scans
from fmri_decode.store import Store

N_SCANS, NAME = 120, "sub-01_task-view_run-1"


def noise(seed=0):
    return np.float32(100 + np.random.default_rng(seed).normal(size=(N_SCANS, studies.N_VOXELS)))


def command(folder, bold, *options, header_tr=2, **cells):
    studies.write_volumes(folder / "sub-01/func" / f"{NAME}_bold.nii.gz", bold, header_tr)
    lab.write_table(
        folder / "events.tsv", [{"onset": 6 + 24 * i, "duration": 12, "trial_type": "cat"} for i in range(7)]
    )
    row = {
        "subject": "01",
        "run": 1,
        "split": "test",
        "bold": f"sub-01/func/{NAME}_bold.nii.gz",
        "events": "events.tsv",
    }
    manifest = lab.write_table(folder / "runs.tsv", [row | cells])
    return "prepare", "runs", manifest, "--out", folder / "store.h5", "--overwrite", *options


def prepare(folder, *arguments, **cells):
    cli(*command(folder, *arguments, **cells))
    store = Store(folder / "store.h5")
    return store, store.scans("01", 0, store.recording(0).n_scans)


def test_the_column_outranks_the_nearest_sidecar_which_outranks_the_header(tmp_path):
    assert prepare(tmp_path, noise())[0].recording(0).tr == 2
    sidecars = {
        "task-view_bold.json": 1.5,
        "sub-01/sub-01_task-view_run-01_bold.json": 1.6,
        f"sub-01/func/{NAME}_bold.json": 1.7,
    }
    (tmp_path / "task-other_bold.json").write_text('{"RepetitionTime": 9}')
    for name, tr in sidecars.items():
        (tmp_path / name).write_text(json.dumps({"RepetitionTime": tr}))
        store, _ = prepare(tmp_path, noise())
        assert (store.recording(0).tr, store.recording(0).shots[1].first_scan) == (tr, 4)
    assert prepare(tmp_path, noise(), header_tr=0, tr=1.8)[0].recording(0).tr == 1.8
    (tmp_path / name).write_text('{"RepetitionTime": 1500}')
    assert "milliseconds" in refused(*command(tmp_path, noise()))


@pytest.mark.parametrize("lag", [0, 4, 5])
def test_scans_are_timed_from_the_start_time(tmp_path, lag):
    (tmp_path / "task-view_bold.json").write_text('{"StartTime": 0.96}')
    _, scans = prepare(tmp_path, noise(), "--lag", lag)
    taken, wanted = 0.96 + 2 * np.arange(N_SCANS), lag + 2 * np.arange(len(scans))
    expected = np.stack([np.interp(wanted, taken, voxel) for voxel in noise().T], axis=1)
    np.testing.assert_allclose(scans, lab.cleaned(expected), atol=1e-4)


@pytest.mark.parametrize("layout", ["present", "older", "bare", "decimal commas", "titled", "pandas"])
def test_motion_and_drift_are_removed_as_nilearn_removes_them(tmp_path, layout):
    motion = studies.Scanner().motion(N_SCANS)
    bold = noise() + (motion / motion.std(axis=0)) @ np.random.default_rng(1).normal(size=(6, studies.N_VOXELS))
    studies.write_confounds(tmp_path / "c.tsv", motion, studies.MOTION if layout == "present" else studies.OLD_MOTION)
    table = studies.pd.DataFrame(motion)
    others = {
        "bare": table.to_csv(sep=" ", index=False, header=False),
        "decimal commas": table.to_csv(sep="\t", decimal=",", index=False, header=False),
        "titled": "Motion of run 1\n\n" + table.to_csv(sep=";", index=False, header=["x", "y", "z", "a", "b", "c"]),
        "pandas": table.to_csv(),
    }
    if layout in others:
        (tmp_path / "c.tsv").write_text(others[layout])
    store, scans = prepare(tmp_path, bold, "--lag", 0, confounds="c.tsv")
    options = {"filter": "cosine", "high_pass": 1 / 128, "t_r": 2, "standardize": None}
    np.testing.assert_allclose(scans, stats.zscore(nilearn_signal.clean(bold, confounds=motion, **options)), atol=1e-3)
    assert store.settings["confounds"] == "motion"
    assert "no column" in refused(*command(tmp_path, bold, "--confounds", "simple", confounds="c.tsv"))
    assert "120 rows for 118 scans" in refused(*command(tmp_path, bold[2:], confounds="c.tsv"))


@pytest.mark.parametrize("gains", [(1.6, 1.3, 1.15, 1.06), (1.2, 1.25, 1.1, 1.04)])
def test_bright_first_scans_take_no_part_in_the_trend_or_the_spread(tmp_path, gains):
    bold = noise()
    bold[:4] *= np.array(gains, np.float32)[:, None]
    store, scans = prepare(tmp_path, bold, "--lag", 0)
    assert "scans left out as not in a steady state: 4" in store.notes
    np.testing.assert_allclose(scans[:4], 0, atol=1e-3)
    np.testing.assert_allclose(stats.zscore(scans[4:]), lab.cleaned(noise()[4:]), atol=1e-3)


@pytest.mark.parametrize("filler", ["last", 0, np.nan])
def test_a_long_frozen_stretch_is_cut_out(tmp_path, filler):
    bold = noise()
    bold[50:70] = bold[50] if filler == "last" else filler
    store, scans = prepare(tmp_path, bold, "--lag", 0)
    assert [(run.source_offset, run.n_scans) for run in store.recordings()] == [(0, 50), (70, 50)]
    np.testing.assert_allclose(scans, lab.cleaned(noise()[:50]), atol=1e-3)


@given(st.integers(0, 10_000), st.integers(1, 40), st.integers(0, 6), st.sampled_from([0, 0.01, 1]))
def test_sound_runs_lose_no_scans(seed, n_voxels, first_onset, noise_level):
    rng = np.random.default_rng(seed)
    blocks = (np.arange(100) - first_onset) % 20 < 8
    response = signal.lfilter([0.4], [1, -0.6], blocks) if noise_level else blocks
    bold = 100 + 3 * np.outer(response, rng.random(n_voxels)) + noise_level * rng.normal(size=(100, n_voxels))
    assert not any(marks.any() for marks in faulty_scans(np.float32(bold)).values())


def test_the_api_cleans_as_prepare_did_or_refuses(tiny, tmp_path):
    root = studies.small_study(tmp_path / "study", start_time=0.7)
    options = ["prepare", "bids", root, "--as", "runs", "--caption_column", "trial_type", "--keep", "trial_type=exp"]
    cli(*options, "--out", tmp_path / "store.h5")
    store = Store(tmp_path / "store.h5")
    model = fit(tiny.ridge, store.path, tmp_path / "run")
    decoder, (run,) = Decoder.load(model), store.recordings("test")
    (file,), (table,) = (list(root.rglob(f"*{run.name}_*{ending}")) for ending in ("bold.nii.gz", "timeseries.tsv"))
    array = nib.load(file).get_fdata()
    # The header's TR is wrong, and only the raw study's sidecar is right.
    for scans, confounds in ((file, None), (array, table)):
        (cleaned,) = read_run(decoder._known, scans, "01", None, confounds).samples
        np.testing.assert_allclose(cleaned, store.scans("01", run.start, run.n_scans), atol=1e-4)
    assert (
        decoder.decode(file, pictures=False)[-1].onset
        == decoder.decode(array, confounds=table, pictures=False)[-1].onset
    )
    with pytest.raises(UserError, match="confounds"):
        decoder.decode(array)
    cli(*options, "--confounds", "none", "--out", tmp_path / "other.h5")
    assert "--confounds motion" in refused(*predict_command(model, tmp_path / "other.h5", tmp_path / "out"))
