"""`prepare runs` through the command line: right results from awkward files, one message from bad ones."""

import gzip
import json

import lab
import nibabel as nib
import numpy as np
import pytest
from commands import cli, refused
from PIL import Image

from fmri_decode.renderers.video import stills, write_video
from fmri_decode.store import Store


def prepare(manifest, *options, name="store.h5"):
    cli("prepare", "runs", manifest, "--out", manifest.parent / name, *options)
    return Store(manifest.parent / name)


def refusal(manifest, *options):
    """The message, having checked that nothing at all was left behind."""
    before = set(manifest.parent.iterdir())
    message = refused("prepare", "runs", manifest, "--out", manifest.parent / "store.h5", *options)
    assert set(manifest.parent.iterdir()) == before
    return message


def first_bold(manifest):
    return nib.load(manifest.parent / "s0-1.nii.gz").get_fdata()


def scans_of(store, index=0):
    run = store.recording(index)
    return store.scans(run.subject, run.start, run.n_scans)


@pytest.mark.parametrize("lag", [0, 4, 5])
def test_scans_are_shifted_detrended_and_z_scored(manifest, lag):
    masked = first_bold(manifest).reshape(-1, lab.N_SCANS)[2:]
    times = np.arange(lab.N_SCANS) * lab.TR
    wanted = times[times + lag <= times[-1]] + lag
    shifted = np.stack([np.interp(wanted, times, voxel) for voxel in masked], axis=1)
    expected = lab.cleaned(shifted)
    np.testing.assert_allclose(scans_of(prepare(manifest, "--lag", lag)), expected, atol=1e-4)


def test_names_stay_text_and_subjects_differ_in_voxels(runs):
    summary = json.loads(cli("inspect", runs, "--json"))
    assert {name: s["n_voxels"] for name, s in summary["subjects"].items()} == {"01": 22, "2": 20}
    assert summary["subjects"]["01"]["splits"]["test"]["runs"] == ["05"]


def test_uncovered_time_is_blank_and_short_shots_are_counted(manifest):
    events = [(4, 6, "face"), (10, 0.5, "flash"), (10.5, 5.5, "house"), (118, 10, "cat")]
    rows = [dict(zip(("onset", "duration", "trial_type"), e, strict=True)) for e in events]
    lab.write_table(manifest.parent / "s0-1.tsv", rows)
    store = prepare(manifest)
    shots = [(store.caption(s.stimulus), s.n_scans) for s in store.recording(0).scanned_shots]
    assert shots == [("", 2), ("face", 3), ("house", 3), ("", 51), ("cat", 1)]
    assert "shots too short to own a scan: 1" in store.notes
    assert "events cut short at the end of their run: 1" in store.notes


def test_dead_voxels_become_zero_and_keep_their_place(manifest):
    clean = scans_of(prepare(manifest, name="clean.h5"))
    bold = first_bold(manifest)
    bold[3, 2, 1], bold[3, 2, 0], bold[3, 1, 1, 7] = np.nan, 1234.5, np.inf
    lab.write_nifti(manifest.parent / "s0-1.nii.gz", bold)
    scans = scans_of(prepare(manifest))
    assert not scans[:, -3:].any()
    np.testing.assert_array_equal(scans[:, :-3], clean[:, :-3])


def test_a_header_in_milliseconds_is_converted(manifest):
    lab.write_nifti(manifest.parent / "s0-1.nii.gz", first_bold(manifest), tr=2000, unit="msec")
    assert prepare(manifest).recording(0).tr == 2


def test_arrays_and_cifti_give_the_same_scans_as_nifti(manifest):
    expected = scans_of(prepare(manifest, name="nifti.h5"))
    values = first_bold(manifest).reshape(-1, lab.N_SCANS)[2:].T.astype(np.float32)
    np.save(manifest.parent / "run.npy", values)
    surface = nib.cifti2.BrainModelAxis.from_mask(np.ones(22), "cortex_left")
    axes = (nib.cifti2.SeriesAxis(0, lab.TR, lab.N_SCANS), surface)
    nib.Cifti2Image(values, axes).to_filename(manifest.parent / "run.dtseries.nii")
    for name, tr in (("run.npy", 2), ("run.dtseries.nii", "")):
        lab.write_table(manifest, [{"subject": "a", "run": 1, "bold": name, "tr": tr}])
        np.testing.assert_array_equal(scans_of(prepare(manifest, "--overwrite")), expected)


def test_keyframes_are_the_middle_of_each_event(manifest):
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250)]
    frames = stills([Image.new("RGB", (32, 32), colour) for colour in colours], [4, 4, 4])
    write_video(manifest.parent / "film.mp4", frames)
    events = [{"onset": 0, "duration": 5}, {"onset": 7, "duration": 5}]
    lab.write_table(manifest.parent / "s0-1.tsv", events)
    store = prepare(lab.edit_table(manifest, 0, video="film.mp4"))
    seen = [store.picture(index).getpixel((9, 9)) for index in range(2)]
    np.testing.assert_allclose(seen, [colours[0], colours[2]], atol=8)


MESSY = {
    "bom": lambda text: "\ufeff" + text,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "commas": lambda text: text.replace("\t", ","),
    "semicolons and decimal commas": lambda text: text.replace("\t", ";").replace(".0;", ",0;"),
    "capitals": lambda text: text.split("\n", 1)[0].upper() + "\n" + text.split("\n", 1)[1],
    "blank rows": lambda text: text.replace("\n", "\n\t\t\n\n"),
    "title": lambda text: "My study, second try\n\n" + text,
    "padding": lambda text: text.replace("\t", " \t "),
}


@pytest.mark.parametrize("spoil", MESSY.values(), ids=MESSY)
def test_messy_tables_read_like_clean_ones(manifest, spoil):
    clean = prepare(manifest, name="clean.h5")
    for path in manifest.parent.glob("*.tsv"):
        path.write_bytes(spoil(path.read_text()).encode())
    assert prepare(manifest).fingerprint == clean.fingerprint


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"bold": "gone.nii.gz"}, "gone.nii.gz does not exist"),
        ({"bold": "mask0.nii.gz"}, "is 3-D"),
        ({"bold": "s0-1.tsv"}, "cannot be read"),
        ({"tr": "2000"}, "milliseconds"),
        ({"tr": "2 s"}, "not a number"),
        ({"split": "tset"}, "split is 'tset'"),
        ({"run": "02"}, "already has a run"),
        ({"bold": "s0-5.nii.gz"}, "is in two splits"),
        ({"events": ""}, "nothing says what was shown"),
        ({"mask": ""}, "voxels"),
        ({"vidoe": "film.mp4"}, "'video'"),
        ({"video_path": "film.mp4"}, "'video'"),
    ],
)
def test_a_bad_row_is_named(manifest, cells, cause):
    message = refusal(lab.edit_table(manifest, 0, **cells))
    assert cause in message
    assert "runs.tsv" in message


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ({"duration": 60}, "overlaps"),
        ({"onset": 5000}, "passes the run's end"),
        ({"duration": -1}, "negative"),
        ({"onset": "1,500"}, "decimal comma"),
    ],
)
def test_a_bad_event_is_named(manifest, cells, cause):
    lab.edit_table(manifest.parent / "s0-2.tsv", 0, **cells)
    message = refusal(manifest)
    assert cause in message
    assert "s0-2.tsv, line" in message


def test_a_truncated_run(manifest):
    path = manifest.parent / "s0-4.nii.gz"
    path.write_bytes(path.read_bytes()[:2500])
    assert "s0-4.nii.gz cannot be read" in refusal(manifest)


@pytest.mark.parametrize(("shape", "affine"), [((4, 3, 3), lab.AFFINE), (lab.GRID, np.diag([-3, 3, 3, 1]))])
def test_a_mask_on_another_grid(manifest, shape, affine):
    lab.write_nifti(manifest.parent / "mask0.nii.gz", np.ones(shape), affine=affine)
    assert "Resample the mask" in refusal(manifest)


@pytest.mark.parametrize(("tr", "cause"), [(1, "does not record its TR"), (2000, "milliseconds")])
def test_a_header_without_a_usable_tr(manifest, tr, cause):
    lab.write_nifti(manifest.parent / "s0-1.nii.gz", first_bold(manifest), tr=tr, unit="unknown")
    assert cause in refusal(manifest)


def test_a_flipped_bit_in_a_compressed_run(manifest):
    path = manifest.parent / "s0-4.nii.gz"
    content = bytearray(gzip.compress(gzip.decompress(path.read_bytes()), compresslevel=0))
    content[3000] ^= 1
    path.write_bytes(content)
    assert "CRC" in refusal(manifest)


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        ("", "no event"),
        ('0\t9\t"a face\n10\t9\ta cat\n20\t9\ta ruler of 12"\n', "swallows"),
    ],
)
def test_events_that_would_leave_a_run_blank_or_merge(manifest, events, cause):
    (manifest.parent / "s0-1.tsv").write_text(f"onset\tduration\tcaption\n{events}")
    assert cause in refusal(manifest)


def test_splits_under_another_name_are_refused_and_other_columns_listed(manifest):
    assert "ignored columns: age" in prepare(lab.edit_table(manifest, 0, age=30), name="noted.h5").notes
    manifest.write_text(manifest.read_text().replace("split", "set"))
    assert "looks like the split" in refusal(manifest)


def test_overwrite_replaces_nothing_but_a_store(manifest):
    assert "is not a store" in refused("prepare", "runs", manifest, "--out", manifest, "--overwrite")
    assert len(lab.read_table(manifest)) == 5


@pytest.mark.parametrize("filler", [np.nan, 0])
def test_censored_scans(manifest, filler):
    bold = first_bold(manifest)
    bold[..., 9] = filler
    lab.write_nifti(manifest.parent / "s0-1.nii.gz", bold)
    assert "scan 9" in refusal(manifest)


@pytest.mark.parametrize("n_dropped", [0, 3])
def test_a_copy_of_a_recording_cannot_be_in_another_split(manifest, n_dropped):
    lab.write_nifti(manifest.parent / "s0-5.nii.gz", first_bold(manifest)[..., n_dropped:])
    assert "is in two splits" in refusal(manifest)


def test_a_store_is_overwritten_only_when_asked_and_only_by_a_whole_one(manifest):
    first = prepare(manifest)
    assert "--overwrite" in refusal(manifest, "--lag", 0)
    assert prepare(manifest, "--lag", 0, "--overwrite").fingerprint != first.fingerprint
    kept = first.path.read_bytes()
    refusal(lab.edit_table(manifest, 4, tr="2000"), "--overwrite")
    assert first.path.read_bytes() == kept


def test_splits_are_drawn_alike_for_all_subjects_whatever_the_order_of_rows(tmp_path):
    manifest = lab.write_runs(tmp_path, subjects=("a", "b"))
    rows = [{k: v for k, v in row.items() if k != "split"} for row in lab.read_table(manifest)]
    drawn = [
        {(r.name, r.split) for r in prepare(lab.write_table(manifest, order), "--overwrite").recordings()}
        for order in (rows, rows[::-1])
    ]
    assert drawn[0] == drawn[1]
    assert sorted(split for _, split in drawn[0]) == ["test", "train", "train", "train", "val"]


def test_val_is_drawn_from_train_and_never_from_test(manifest):
    store = prepare(lab.edit_table(manifest, 3, split="Test"))
    assert [run.name for run in store.recordings("test")] == ["04", "05"]
    assert len(store.select("val")) == 1
