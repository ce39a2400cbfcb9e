"""`prepare trials` imports one response pattern for each trial."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events.reading import described
from fmri_decode.importers.manifest import plausible
from fmri_decode.importers.manifest.hold_out import add_hold_out
from fmri_decode.importers.manifest.orientation import array_file, transposed_trials, transposition_notes
from fmri_decode.importers.manifest.rows import declarations, declared_split, ignored_column_notes, read_manifest
from fmri_decode.importers.stimuli.caption_file import read_caption_file
from fmri_decode.importers.stimuli.captions import Naming, add_captions
from fmri_decode.importers.stimuli.files import StimulusFiles
from fmri_decode.io.media import is_clip
from fmri_decode.io.progress import progress
from fmri_decode.io.scans.masks import Mask
from fmri_decode.io.scans.matrices import array_in
from fmri_decode.io.scans.surfaces import hemisphere_files
from fmri_decode.io.scans.volumes import Series
from fmri_decode.io.table import Row
from fmri_decode.splitting.audit.copies import first_copies, pattern_sketches
from fmri_decode.splitting.audit.neighbours import with_runs
from fmri_decode.store import Recording, Stimulus, StoredShot, StoreWriter, content_key, create_store
from fmri_decode.store.work import Arrays

VALUES_PER_STEP = 1 << 25
AFNI_STATISTIC = re.compile(r"_(Fstat|Tstat|R\^2)$")


def prepare_trials(
    manifest: Path,
    out: Path | None,
    *,
    captions: Path | None = None,
    flat_map: bool = False,
    true_repeats: bool = False,
    cross_decode: bool = False,
    seed: int = 0,
    overwrite: bool = False,
    for_folds: bool = False,
) -> list[str]:
    """Import a manifest of trials with their values as they are, if ``out`` is named, and say how it was read.

    ``seed`` draws the splits. ``captions`` is a file of further captions for the stimuli.
    A store that is only ``for_folds`` gets no hold-out.
    """
    rows = read_manifest(manifest, ["betas", "row"], ["image", "caption", "labels", "stimulus", "run", "session"])
    caption_file = read_caption_file(captions) if captions else None
    reading = _reading(rows)
    if out is None:
        return [*reading, *ignored_column_notes(rows)]
    settings = {"importer": "trials", "manifest": manifest.name, "flat_map": flat_map, "split_seed": seed}
    settings |= {
        name: True for name, is_set in (("true_repeats", true_repeats), ("cross_decode", cross_decode)) if is_set
    }
    with create_store(out, settings, overwrite=overwrite) as writer:
        writer.notes += ignored_column_notes(rows)
        if n_unnamed := sum(not (row["image"] or row["stimulus"]) for row in rows):
            writer.notes.append(f"trials with no image or stimulus column to group their repeats: {n_unnamed}")
        stimuli = _add_stimuli(writer, rows)
        if caption_file:
            writer.notes += add_captions(writer, caption_file, _namings(rows, stimuli))
        stored = list(_add_betas(writer, rows, flat_map))
        _check_trial_sizes(stored)
        placed = _with_keys_of_originals(stored)
        trials = []
        for row in rows:
            name, (start, signal) = _stimulus_name(row), placed[row.line]
            stimulus = writer.stimuli[stimuli[name]]
            labelled = bool(stimulus.captions or stimulus.labels) or stimulus.picture is not None
            with located(row):
                fields = declarations(row, declared_split(row, labelled), cross_decode)
            # Runs are often numbered anew in each scan session.
            run = row["run"] and "/".join(filter(None, (row["session"], row["run"].casefold())))
            fields |= {"session": row["session"], "run": run, "signal": signal}
            shots = (StoredShot(0, 0, 0, 1, stimuli[name]),) if labelled else ()
            trials.append(Recording(row["subject"], name, start=start, n_scans=1, tr=None, shots=shots, **fields))
        trials = with_runs(trials, writer.stimuli, writer.gather)
        if trials[0].order is not None and not rows[0]["run"]:
            writer.notes.append("neighbouring trials are alike, so they are held out together (see the column `run`)")
        writer.notes[:0] = reading + add_hold_out(writer, trials, seed, cross_decode, for_folds)
    return reading


def _reading(rows: list[Row]) -> list[str]:
    """Say which column names what the trials show. The first that a row fills does."""
    names: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        if column := next((column for column in ("stimulus", "image", "caption", "labels") if row[column]), None):
            names[column][row[column]] += 1
    return [described(column, own, are_single=column in ("stimulus", "image")) for column, own in names.items()]


def _check_trial_sizes(trials: list["_Trial"]) -> None:
    sessions = defaultdict(list)
    for trial in trials:
        sessions[trial.row["subject"], trial.row["session"]].append(trial)
    for own in sessions.values():
        plausible.check_trial_sizes(
            [trial.row for trial in own], np.array([trial.sample for trial in own]), [trial.spread for trial in own]
        )


def _stimulus_name(row: Row) -> str:
    if row["stimulus"]:
        return row["stimulus"]
    if row["image"]:
        return posixpath.normpath(row["image"].replace("\\", "/"))
    return f"{row['betas']}#{row['row']}"


def _namings(rows: list[Row], indices: dict[str, int]) -> dict[str, Naming]:
    """List what each column calls the stimuli, whose ``indices`` are by name."""
    names = {
        "stimulus": [_stimulus_name(row) if row["stimulus"] or not row["image"] else "" for row in rows],
        "image": [row["image"] for row in rows],
        "caption": [row.caption("caption") for row in rows],
    }
    shown = [indices[_stimulus_name(row)] for row in rows]
    return {column: dict.fromkeys(zip(shown, cells, strict=True)) for column, cells in names.items()}


def _read_pictures(writer: StoreWriter, rows: list[Row]) -> tuple[StimulusFiles, dict[str, Path]]:
    """Read the rows' images, and give them with the path of each cell."""
    named: dict[Path, Row] = {}
    paths = {}
    for row in rows:
        if row["image"] and row["image"] not in paths:
            with located(row):
                paths[row["image"]] = row.path("image")
            named.setdefault(paths[row["image"]], row)
    return StimulusFiles(writer, named), paths


def _add_stimuli(writer: StoreWriter, rows: list[Row]) -> dict[str, int]:
    """Gather what the rows say of each stimulus, and return its index by name."""
    files, paths = _read_pictures(writer, rows)
    indices: dict[str, int] = {}
    for row in rows:
        name = _stimulus_name(row)
        if name not in indices:
            indices[name] = len(writer.stimuli)
            writer.stimuli.append(Stimulus(name))
        known = writer.stimuli[indices[name]]
        with located(row):
            picture, key = known.picture, known.key
            if row["image"]:
                picture, file_key = files[paths[row["image"]]]
                key = file_key if is_clip(paths[row["image"]]) else None
            if known.picture not in (None, picture):
                raise UserError(
                    f"stimulus {name!r} has another image in an earlier row. Rows with one stimulus are "
                    "averaged as repeats: give each picture its own."
                )
            captions = dict.fromkeys(filter(None, (*known.captions, row.caption("caption"))))
        labels = {*known.labels, *(label.strip() for label in re.split(r"[;,|]", row["labels"]))} - {""}
        writer.stimuli[indices[name]] = Stimulus(name, tuple(captions), picture, tuple(sorted(labels)), key=key)
    return indices


class _Trial(NamedTuple):
    """A row's pattern is stored at ``start``.

    Copies are found by its hash, ``key``, and its `pattern_sketches` ``sketch``. A wild trial is found by a ``sample``
    of its voxels, and by their standard deviation, ``spread``.
    """

    row: Row
    start: int
    key: int
    sketch: np.ndarray
    sample: np.ndarray
    spread: float


def _with_keys_of_originals(trials: list[_Trial]) -> dict[int, tuple[int, int]]:
    """Give each line's place and key. A rescaled copy of an earlier trial has that trial's key."""
    originals = first_copies(np.array([trial.sketch for trial in trials]))
    return {
        trial.row.line: (trial.start, trials[original].key) for trial, original in zip(trials, originals, strict=True)
    }


def _add_betas(writer: StoreWriter, rows: list[Row], flat_map: bool) -> Iterator[_Trial]:
    """Read each file once, front to back, and write its trials."""
    by_file = defaultdict(list)
    for row in rows:
        by_file[row["subject"], row["betas"], row["mask"]].append(row)
    transposed = transposed_trials(rows)
    writer.notes += transposition_notes(transposed, "trials")
    n_missing, masks = 0, dict[str, Mask]()
    for group in progress(by_file.values(), "Importing", "file"):
        first = group[0]
        with located(first):
            path, array = array_in(first, "betas")
            if first["mask"] and first["mask"] not in masks:
                masks = {first["mask"]: Mask.read(first.path("mask"))}
            is_transposed = array_file(first, "betas") in transposed
            series = Series(
                path,
                masks.get(first["mask"]),
                flat_map=flat_map,
                array=array,
                transposed=is_transposed,
                allow_single=True,
            )
            writer.work.add_sources(first.file, series.path)
            with located(series.path):
                writer.add_subject(first["subject"], series.voxels)
        wanted = _rows_by_index(group, series)
        for indices, betas in _parts(writer, series, sorted(wanted), [array, is_transposed]):
            betas[~np.isfinite(betas)] = np.nan
            n_missing += int(np.isnan(betas).sum())
            if series.is_plain_array:
                plausible.check_columns(betas, series.path)
            samples = plausible.sample_of(betas)
            start, sketches = writer.add_scans(first["subject"], betas), pattern_sketches(betas)
            for position, (index, pattern) in enumerate(zip(indices, betas, strict=True)):
                if not np.nan_to_num(pattern).any():
                    raise UserError(
                        f"{wanted[index]}: row {index} of {series.path} is all NaN or 0. Delete this trial."
                    )
                yield _Trial(
                    wanted[index],
                    start + position,
                    content_key(pattern),
                    sketches[position],
                    samples[position],
                    float(np.nanstd(pattern, dtype=float)),
                )
    if n_missing:
        writer.notes.append(f"NaN or infinite values, which are read as the voxel's training mean: {n_missing}")


def _parts(
    writer: StoreWriter, series: Series, indices: list[int], settings: list[Any]
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield some of a file's rising row ``indices`` with their values, in steps that an interrupted import keeps."""
    n_rows = max(1, VALUES_PER_STEP // len(series.voxels.indices))
    for start in range(0, len(indices), n_rows):
        part, is_last = indices[start : start + n_rows], start + n_rows >= len(indices)

        def read(part: list[int] = part, is_last: bool = is_last) -> Arrays:
            return {"betas": series.read(part, verify=is_last)}

        step = ["betas", series.voxels.key, *settings, part]
        yield part, writer.work.once(hemisphere_files(series.path), step, read)["betas"]


def _rows_by_index(rows: list[Row], series: Series) -> dict[int, Row]:
    wanted: dict[int, Row] = {}
    labels = series.file.afni_labels
    for row in rows:
        with located(row):
            index = row.number("row")
            if not index.is_integer() or not 0 <= index < series.n_rows:
                raise UserError(
                    f"row is {row['row']}, but {series.path} has trials 0 to {series.n_rows - 1}. "
                    "Count from 0. For an array of voxels x trials, give its number of voxels in a column named voxels."
                )
            if index < len(labels) and AFNI_STATISTIC.search(labels[int(index)]):
                raise UserError(
                    f"row {row['row']} of {series.path} is {labels[int(index)]}, a statistic and no response. Count "
                    "all of its volumes from 0, or give the file that `3dDeconvolve -cbucket` writes."
                )
            if (first := wanted.setdefault(int(index), row)) is not row:
                raise UserError(
                    f"row {row['row']} of {series.path} is also on line {first.line}. One recording cannot "
                    "count twice or be in two splits: delete one line."
                )
    return wanted
