"""This module imports CC2017 as Purdue publishes it, in CIFTI runs and MP4 films."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.importers.datasets.cc2017.segments import N_REPEATS, SEGMENTS, TR, Segment, splits_of
from fmri_decode.importers.datasets.cc2017.vertices import reliable_vertices
from fmri_decode.importers.datasets.downloads import chosen_subjects, require
from fmri_decode.importers.stimuli.films import film_shots
from fmri_decode.io.files import file_digest
from fmri_decode.io.progress import progress
from fmri_decode.io.scans.volumes import Series
from fmri_decode.preprocessing.cleaning import clean_run, signal_keys
from fmri_decode.store import Split, Stimulus, StoreWriter, VoxelLayout, content_key
from fmri_decode.store.work import Arrays

Vertices = Literal["reliable", "cortex", "flat_map"]
ORIGIN = "PURR publication 2809 (purr.purdue.edu)"
DETREND_ORDER = 4
TRAILING_SCANS = 4


def import_raw(
    writer: StoreWriter,
    root: Path,
    subjects: Sequence[int] | None,
    every: float | None,
    vertices: Vertices,
    lag: float,
    seed: int,
) -> None:
    """Add the films and viewings under ``root`` to a store, keeping the chosen ``vertices`` of each subject.

    Shots last ``every`` seconds or, if that is None, are detected. ``lag`` is in seconds, beyond the authors' own.
    """
    numbers = chosen_subjects(subjects, (n for n in (1, 2, 3) if (root / f"subject{n}").is_dir()), 3)
    subject_names = [f"subject{number}" for number in numbers]
    films = {name: root / "stimuli" / f"{name}.mp4" for name in SEGMENTS}
    planned = {(subject, name): _run_files(root, subject, name) for subject in subject_names for name in SEGMENTS}
    runs = {key: [path for path in paths if path.is_file()] for key, paths in planned.items()}
    names = [name for name in SEGMENTS if films[name].exists() or any(runs[p, name] for p in subject_names)] or SEGMENTS
    # A training segment needs both its viewings; a test segment, any one of its ten.
    needed = [
        path
        for (subject, name), paths in planned.items()
        for path in (paths if name.startswith("seg") else runs[subject, name] or paths[:1])
        if name in names
    ]
    require(root, {ORIGIN: [*(films[name] for name in names), *needed]})
    if absent := [
        path.name for (_, name), paths in planned.items() for path in paths if name in names and path not in needed
    ]:
        writer.notes.append(f"test repeats that are not in the download: {some_of(absent)}")
    if absent := [name for name in SEGMENTS if name not in names]:
        writer.notes.append(f"segments that are not in the download, so scores are not the papers': {some_of(absent)}")

    splits = splits_of(names, seed)
    segments = [_segment(writer, films[name], splits[name], every) for name in progress(names, "Finding shots", "film")]
    for subject in subject_names:
        training = [(name, runs[subject, name]) for name in names if splits[name] == "train"]
        first_run = Series(runs[subject, names[0]][0], None, flat_map=vertices == "flat_map")
        columns = _choose_columns(writer, first_run, vertices, training)
        writer.add_subject(subject, VoxelLayout(first_run.voxels.grid, first_run.voxels.indices[columns]))
        viewings = [(segment, path) for segment in segments for path in runs[subject, segment.name]]
        for segment, path in progress(viewings, f"Importing {subject}", "run"):
            clean = functools.partial(_clean, path, segment.name, first_run, columns, lag)
            cleaned = writer.work.once([path], [vertices, content_key(columns), lag], clean)
            with located(path):
                segment.add_viewing(
                    writer, subject, cleaned["scans"], cleaned["signal"].tolist(), TR * np.ceil(lag / TR)
                )


def _run_files(root: Path, subject: str, name: str) -> list[Path]:
    repeats = range(1, N_REPEATS[name.rstrip("0123456789")] + 1)
    return [root / subject / "fmri" / name / "cifti" / f"{name}_{repeat}_Atlas.dtseries.nii" for repeat in repeats]


def _segment(writer: StoreWriter, film: Path, split: Split, every: float | None) -> Segment:
    spans = []
    for shot in film_shots(writer, film, every):
        spans.append((shot.onset, shot.end, len(writer.stimuli)))
        writer.stimuli.append(Stimulus(f"{film.stem}@{shot.onset:g}", picture=shot.picture, motion=shot.motion))
    return Segment(film.stem, split, spans, content_key(file_digest(film)))


def _choose_columns(
    writer: StoreWriter, first: Series, vertices: Vertices, training: list[tuple[str, list[Path]]]
) -> np.ndarray:
    if vertices == "flat_map":
        return np.arange(len(first.voxels.indices))
    cortex = first.cortex()
    if vertices == "cortex":
        return cortex

    def correlate(name: str, paths: list[Path]) -> Arrays:
        a, b = (_clean(path, name, first, cortex, 0)["scans"] for path in paths)
        if a.shape != b.shape:
            raise UserError(f"{paths[0]} and {paths[1]} differ in length. Download them again.")
        return {"r": (a * b).mean(axis=0)}

    steps = progress(training, "Choosing vertices", "segment")
    correlations = [
        writer.work.once(paths, ["r"], functools.partial(correlate, name, paths))["r"] for name, paths in steps
    ]
    return cortex[reliable_vertices(correlations)]


def _clean(path: Path, name: str, first: Series, columns: np.ndarray, lag: float) -> Arrays:
    series = Series(path, None, flat_map=first.flat_map is not None)
    if series.voxels.grid != first.voxels.grid:
        raise UserError(f"{path} has other grayordinates than {first.path}. Download it again.")
    # Of 245 scans, 1 to 240 are kept; test2 to test5 have one more at the start. The authors' lag is in this trim.
    first_scan = 2 if name in ("test2", "test3", "test4", "test5") else 1
    raw = series.read()[first_scan:-TRAILING_SCANS, columns]
    with located(path):
        return {"scans": clean_run(raw, TR, lag, DETREND_ORDER)[0], "signal": np.array(signal_keys(raw))}
