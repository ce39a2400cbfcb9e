"""Events as people write them, through `prepare runs`."""

import lab
import numpy as np
import pytest
import studies
from commands import cli, refused
from PIL import Image

from fmri_decode.renderers.video import stills, write_video
from fmri_decode.splitting.overlap import own_overlap
from fmri_decode.store import BLANK, Store

TYPES = "onset duration trial_type"
TWO = [("kettle", 2, 4), ("otter", 10, 4)]


def command(folder, *tables, n_scans=40, tr=2, **cells):
    """Each table is a run's events, with `|` between rows and spaces between cells. `_` stands for a space."""
    rows = []
    for run, table in enumerate(tables):
        header, *lines = (line.replace(" ", "\t") for line in table.split("|"))
        (folder / f"{run}.tsv").write_text("\n".join([header, *(line.replace("_", " ") for line in lines)]))
        np.save(folder / f"{run}.npy", 100 + np.random.default_rng(run).normal(size=(n_scans, 5)))
        own = {
            name: value[run] if isinstance(value, list) else value
            for name, value in ({"split": "test"} | cells).items()
        }
        rows.append(
            {"subject": "a", "run": run, "bold": f"{run}.npy", "events": f"{run}.tsv", "tr": tr, "voxels": 5}
            | {k: v for k, v in own.items() if v is not None}
        )
    return "prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--out", folder / "store.h5", "--overwrite"


def prepare(*arguments):
    cli(*arguments)
    return Store(arguments[4])


def shots_of(store, index=0):
    run = store.recording(index)
    shown = (shot for shot in run.shots if shot.stimulus != BLANK)
    return [
        (store.caption(s.stimulus) or store.stimuli[s.stimulus].name, run.source_offset + s.first_scan, s.n_scans)
        for s in shown
    ]


def write_pictures(folder, count):
    for number in range(count):
        studies.write_stimulus(folder / f"p{number}.png", str(number))


def write_film(path, n_shots=4, seconds=4):
    colours = [(250 * (shot % 2), 60 * shot % 256, 250 - 250 * (shot % 2)) for shot in range(n_shots)]
    write_video(path, stills([Image.new("RGB", (16, 16), colour) for colour in colours], [seconds] * n_shots))
    return colours


@pytest.mark.parametrize(
    ("table", "shots"),
    [
        (f"{TYPES}|4 8 kettle|5.2 0 button|20 8 otter|30 0 button", TWO),
        (f"{TYPES}|4 8 kettle|5.2 0.1 left_press|20 8 otter|21 n/a 2|n/a n/a response", TWO),
        (f"{TYPES}|4 8 kettle|20 8 otter|80.004 3 goodbye", TWO),
        (f"{TYPES}|-9 4 welcome|4 8 kettle|20 8 otter|90 3 goodbye", TWO),
        (f"{TYPES} location trial_time|4 8 kettle left 1|20 8 otter right 2", TWO),
        (f"{TYPES}|4 8 kettle|4 1 kettle|6 1 kettle|20 8 otter", TWO),
        (f"{TYPES} weight|4 8 task 1|20 8 rest 1", [("task", 2, 4)]),
        (f"{TYPES}|4 0.3 key|8 0.3 cypress|12 0.3 cat", [("key", 2, 1), ("cypress", 4, 1), ("cat", 6, 1)]),
        (f"{TYPES}|4 1.5 cat|6 1.5 cat|8 1.5 cat|10 1.5 cat", [("cat", 2, 4)]),
        (f"{TYPES}|4 0 kettle|21.9 n/a otter|22.5 0 button", [("kettle", 2, 1), ("otter", 10, 1)]),
        (f"{TYPES}|4 0.985 kettle|15.7 0.5 otter|25.9 0.5 barn", [("kettle", 2, 1), ("otter", 7, 1), ("barn", 13, 1)]),
        (
            "|".join([TYPES, *(f"{t + s} 0.5 {n}" for s, n in ((4, "kettle"), (20, "otter")) for t in range(0, 8, 2))]),
            TWO,
        ),
        (
            'onset duration caption|4 8 "Open"_is_on_a_door|20 8 "a_""cat"""',
            [('"Open" is on a door', 2, 4), ('a "cat"', 10, 4)],
        ),
    ],
)
def test_each_shown_thing_gets_its_scans(tmp_path, table, shots):
    assert shots_of(prepare(*command(tmp_path, table))) == shots


def test_columns_and_rows_are_chosen(tmp_path):
    arguments = command(
        tmp_path, "onset duration Kind Seen level|0 4 rest n/a 1|4 8 stim kettle 1|20 8 stim otter 2.0|22 1 cue dot 1"
    )
    assert "seen: 3 different, such as kettle" in refused(*arguments)
    assert "--keep" in refused(*arguments, "--caption_column", "seen")
    assert "the columns are" in refused(*arguments, "--stimulus_column", "shown")
    for option in ("--caption_column", "--stimulus_column"):
        assert shots_of(prepare(*arguments, option, "SEEN", "--keep", "kind=St*")) == TWO
    assert (
        shots_of(prepare(*arguments, "--caption_column", "seen", "--keep", "kind=stim", "kind=cue", "level=2"))
        == TWO[1:]
    )


def test_roles_are_no_captions_of_pictures(tmp_path):
    write_pictures(tmp_path, 2)
    arguments = command(tmp_path, f"{TYPES} stim_file|4 8 study p0.png|14 2 catch n/a|20 8 17.0 p1.png")
    store = prepare(*arguments)
    assert shots_of(store) == [("p0.png", 2, 4), ("p1.png", 10, 4)]
    assert any("--caption_column trial_type" in note for note in store.notes)
    assert [name for name, *_ in shots_of(prepare(*arguments, "--caption_column", "trial_type"))] == [
        "study",
        "catch",
        "17.0",
    ]


def test_a_stimulus_is_found_below_its_folder_unless_that_is_ambiguous(tmp_path):
    write_pictures(tmp_path / "all" / "a", 2)
    arguments = *command(tmp_path, "onset duration stim_file|4 8 P0|20 8 /a/p1.png"), "--stimuli", tmp_path / "all"
    assert [stimulus.name for stimulus in prepare(*arguments).stimuli] == ["P0", "/a/p1.png"]
    assert "2 are missing" in refused(*arguments[:-2])
    twins = command(tmp_path / "all", "onset duration stim_file|4 8 a/p0.png|20 8 b/p0.png")
    assert "would both be" in refused(*twins, "--stimuli", tmp_path / "all" / "a")
    studies.write_stimulus(tmp_path / "all" / "b" / "p0.jpg", "another")
    assert "could be" in refused(*arguments)


def test_a_test_picture_is_cut_out_of_training(tmp_path):
    write_pictures(tmp_path, 8)
    tables = [
        f"onset duration stim_file|4 4 p{a}.png|14 4 p{b}.png|24 4 p{c}.png"
        for a, b, c in ((0, 1, 2), (3, 4, 5), (6, 7, 0))
    ]
    store = prepare(*command(tmp_path, *tables, n_scans=20, split=["train", "val", "test"]))
    assert shots_of(store) == [("p1.png", 7, 2), ("p2.png", 12, 2)]
    assert [name for name, *_ in shots_of(store, 2)] == ["p6.png", "p7.png", "p0.png"]
    assert any(note.startswith("showings left out") and note.endswith(": 1") for note in store.notes)
    assert "nothing to train on" in refused(
        *command(tmp_path, tables[0], tables[0], n_scans=20, split=["train", "test"])
    )


@pytest.mark.parametrize("seed", range(3))
def test_runs_that_repeats_chain_together_are_still_split(tmp_path, seed):
    write_pictures(tmp_path, 5)
    tables = [f"onset duration stim_file|4 8 p{run}.png|20 8 p{run + 1}.png" for run in range(4)]
    store = prepare(*command(tmp_path, *tables, n_scans=20, split=None), "--seed", seed)
    train, val, test = (set(store.pictures_in(split)) for split in ("train", "val", "test"))
    assert all((train, val, test))
    assert len(train | val | test) == len(train) + len(val) + len(test)


def test_no_store_claims_splits_that_it_lacks(tmp_path):
    write_pictures(tmp_path, 2)
    table = "onset duration stim_file|4 8 p0.png|20 8 p1.png"
    assert "--as trials" in refused(*command(tmp_path, *[table] * 4, n_scans=20, split=None))
    notes = " ".join(prepare(*command(tmp_path, table, n_scans=20, split=None)).notes)
    assert "`fit` will refuse" in notes
    assert "drawn" not in notes


@pytest.mark.parametrize(
    ("table", "cells"),
    [
        (f"{TYPES}|4 16 movie", {"video": "film.mp4"}),
        (f"{TYPES}|0 4 fixation|4 16 movie", {"video": "film.mp4", "video_onset": 4}),
        (TYPES, {"video": "film.mp4", "video_onset": 4, "events": ""}),
        ("onset duration stim_file|4 16 film.mp4", {}),
        ("onset duration|4 4|8 4|12 4|16 4", {"video": "film.mp4", "video_onset": 4}),
    ],
)
def test_a_film_that_starts_after_a_lead_in(tmp_path, table, cells):
    colours = write_film(tmp_path / "film.mp4")
    store = prepare(*command(tmp_path, table, n_scans=14, **cells))
    assert shots_of(store) == [(f"film.mp4@{4 * shot}", 2 + 2 * shot, 2) for shot in range(4)]
    np.testing.assert_allclose([store.picture(s.picture).getpixel((8, 8)) for s in store.stimuli], colours, atol=8)


def test_runs_may_show_different_parts_of_one_film_in_different_splits(tmp_path):
    write_film(tmp_path / "film.mp4", 8, 10)
    options = {"n_scans": 20, "events": "", "video": "film.mp4", "split": ["train", "test"]}
    store = prepare(*command(tmp_path, TYPES, TYPES, video_onset=[0, -40], **options))
    assert [name for name, *_ in shots_of(store, 1)] == [f"film.mp4@{second}" for second in (40, 50, 60, 70)]
    assert not own_overlap(store, "runs").seconds
    store = prepare(*command(tmp_path, TYPES, TYPES, video_onset=[0, -20], **options))
    assert own_overlap(store, "runs").seconds["a", "1"][0][0] == 0


def test_fixations_and_presses_that_name_a_file_are_no_stimuli(tmp_path):
    write_pictures(tmp_path, 3)
    table = (
        f"{TYPES} stim_file|4 8 key p0.png|12 8 fixation p2.png|20 8 cat p1.png|29 0 ButtonPress p1.png|30 4 x fix.png"
    )
    assert shots_of(prepare(*command(tmp_path, table))) == [("p0.png", 2, 4), ("p1.png", 10, 4)]


@pytest.mark.parametrize("types", [("1", "2"), ("old", "new")])
def test_codes_are_refused_where_another_column_has_the_pictures(tmp_path, types):
    table = "{} filename|4 8 {} p0.png|20 8 {} p1.png".format(TYPES, *types)
    assert "--stimulus_column filename" in refused(*command(tmp_path, table))


def test_one_id_written_in_two_ways_is_one_stimulus(tmp_path):
    tables = (f"onset duration id|4 8 {name}" for name in ("137", "137.0"))
    assert len(prepare(*command(tmp_path, *tables), "--stimulus_column", "id").stimuli) == 1


def test_pictures_under_another_column_in_one_run_are_refused(tmp_path):
    write_pictures(tmp_path, 1)
    tables = (f"onset duration caption {column}|4 8 a_cat p0.png" for column in ("stim_file", "picture"))
    assert "1.tsv has them in picture" in refused(*command(tmp_path, *tables))
