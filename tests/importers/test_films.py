"""Finding shots in stimulus video."""

import itertools

import lab
import numpy as np
import pytest
from commands import cli, refused
from mini_films import flat

from fmri_decode.io.media import keyframes
from fmri_decode.renderers.video import FPS, stills, write_video
from fmri_decode.store import Store

EXCERPTS = [
    ("bigbuckbunny.mp4", 0.5, 3.2),
    ("bottle-detection.mp4", 2, 7.0),
    ("people-detection.gif", 0, 2.5),
    ("classroom.gif", 0, 2.1),
    ("bottle-detection.mp4", 20, 4.0),
]


def prepare_with_film(manifest, frames):
    write_video(manifest.parent / "film.mp4", frames)
    cli(
        "prepare",
        "runs",
        lab.edit_table(manifest, 0, events="", video="film.mp4"),
        "--out",
        manifest.with_suffix(".h5"),
    )
    return Store(manifest.with_suffix(".h5"))


def test_the_joins_of_real_clips_are_found_and_nothing_else(real_data, manifest):
    excerpts = (
        keyframes(real_data / "videos" / name, start + np.arange(round(n * FPS)) / FPS) for name, start, n in EXCERPTS
    )
    store = prepare_with_film(manifest, (frame.resize((320, 180)) for frame in itertools.chain(*excerpts)))
    shots = store.recording(0).shots
    assert [shot.duration for shot in shots[:-1]] == pytest.approx([n for _, _, n in EXCERPTS], abs=0.01)
    assert store.caption(shots[-1].stimulus) == ""


def test_a_run_with_a_video_needs_no_events(manifest):
    colours = [(200, 20, 20), (20, 20, 60), (220, 220, 90), (0, 70, 0)]
    store = prepare_with_film(manifest, stills(map(flat, colours), [30, 51, 60, 9]))
    shots = store.recording(0).shots
    assert [(shot.onset, shot.n_scans) for shot in shots] == [(0, 15), (30, 26), (81, 19)]
    seen = [store.picture(store.stimuli[shot.stimulus].picture).getpixel((4, 4)) for shot in shots]
    np.testing.assert_allclose(seen, colours[:3], atol=8)


def test_a_file_that_is_no_video(manifest):
    lab.edit_table(manifest, 0, events="", video="mask0.nii.gz")
    assert "cannot be read as a video" in refused("prepare", "runs", manifest, "--out", manifest.with_suffix(".h5"))
