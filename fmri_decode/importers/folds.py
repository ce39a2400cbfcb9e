"""This module writes one fold of a store, or a region of its voxels, as an ordinary store."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.bold import clean_run, scans_lost_to_lag
from fmri_decode.importers.fold_plan import FoldPlan, lag_of, plan_folds, stimulus_keys
from fmri_decode.importers.leak_keys import part_key
from fmri_decode.importers.stretches import Identities, Stretch, stretch_names, timed_name
from fmri_decode.store import Store, create_store
from fmri_decode.store.copying import copy_annotations, copy_stimuli

__all__ = ["FoldPlan", "holds_fold", "plan_folds", "write_fold"]


def write_fold(
    store: Store, plan: FoldPlan | None, fold: int, out: Path, voxels: Mapping[str, np.ndarray] | None = None
) -> None:
    """Write fold number ``fold``, from 0, as the store ``out``, replacing any store that is there.

    With no ``plan``, the store's own splits are kept. ``voxels`` has the column indices to keep of each subject;
    one who is not in it keeps all.
    """
    if out.resolve() == store.path.resolve():
        raise UserError(f"{out} is the store that the folds are made from. Choose another --out.")
    if plan is None:
        recordings = zip(store.select(), store.recordings(), strict=True)
        stretches = [Stretch(index, r, 0, r.n_scans, r.split) for index, r in recordings]
        names = [stretch.source.name for stretch in stretches]
    else:
        stretches, names = list(plan.folds[fold]), _names(plan, fold)
    subjects = {stretch.subject for stretch in stretches}
    columns = {name: _columns(store, name, voxels or {}) for name in store.subjects if name in subjects}
    with create_store(out, store.settings, overwrite=True, simulated=store.simulated) as writer:
        writer.work.add_sources(store.path)
        copy_stimuli(store, writer)
        for subject, kept in columns.items():
            layout = store.voxels(subject)
            writer.add_subject(subject, replace(layout, indices=layout.indices[kept]))
        keys = _fold_keys(store, stretches)
        for stretch, name, scans in zip(stretches, names, _scans(store, stretches, columns), strict=True):
            start = writer.add_scans(stretch.subject, scans)
            writer.recordings.append(stretch.as_recording(name, start, next(keys)))
        writer.notes = list(store.notes) if plan is None else [f"fold {fold + 1} of {len(plan)}, by {plan.scheme}"]
        copy_annotations(store, out)


def holds_fold(path: Path, plan: FoldPlan, fold: int) -> bool:
    """Say whether the store at ``path`` divides the scans into splits as this fold of the ``plan`` does."""
    planned = (stretch.as_recording(stretch.source.name, 0, ()) for stretch in plan.folds[fold])
    in_plan, in_store = (
        sorted((r.subject, r.source_run, r.source_offset, r.n_scans, r.split) for r in recordings)
        for recordings in (planned, Store(path).recordings())
    )
    return in_plan == in_store


def _columns(store: Store, subject: str, voxels: Mapping[str, np.ndarray]) -> np.ndarray:
    n_voxels = store.subjects[subject].n_voxels
    columns = np.unique(voxels[subject]) if subject in voxels else np.arange(n_voxels)
    if not len(columns) or columns.dtype.kind not in "iu" or columns[0] < 0 or columns[-1] >= n_voxels:
        raise UserError(
            f"the region has no voxels of subject {subject!r}, or some that are not among their {n_voxels}. "
            "Choose a region that overlaps the mask."
        )
    return columns


def _names(plan: FoldPlan, fold: int) -> list[str]:
    """Name a fold's recordings. Those in its test split are named alike for all viewers, and unlike other folds'."""
    stretches = plan.folds[fold]
    names = stretch_names(stretches)
    if plan.scheme == "stimulus":
        return names
    runs = defaultdict(set)
    for stretch in itertools.chain(*plan.folds):
        runs[stretch.film, stretch.subject].add(stretch.source.source_run)
    # One name would make a subject's two runs repeats, which must have the very same shots.
    keep_run_names = {film for (film, _), run_names in runs.items() if len(run_names) > 1}
    for index, stretch in enumerate(stretches):
        if stretch.split != "test":
            # On another clock than the test stretches', a name could be the same as one of theirs.
            if stretch.film_shift and names[index] != stretch.source.name:
                names[index] = timed_name(stretch.source.source_run, stretch.film_time(stretch.first))
            continue
        run = stretch.source.source_run if stretch.film in keep_run_names else stretch.film
        if plan.scheme == "time" or stretch.source.name != stretch.source.source_run:
            names[index] = timed_name(run, stretch.film_time(stretch.first))
        else:
            names[index] = run
    return names


def _scans(store: Store, stretches: Sequence[Stretch], columns: Mapping[str, np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each stretch's (n_scans, n_voxels) values, cleaned again if it is cut from a longer recording."""
    for stretch in stretches:
        scans = store.scans(stretch.subject, stretch.source.start + stretch.first, stretch.n_scans)
        if not stretch.is_whole:
            # A trend and a scale that were fitted to the whole run are removed with the stretch's own.
            with located(f"run {stretch.source.name!r} of {stretch.subject!r}, from scan {stretch.first}"):
                scans, _ = clean_run(scans, stretch.tr, lag=0)
        yield scans[:, columns[stretch.subject]]


def _fold_keys(store: Store, stretches: Sequence[Stretch]) -> Iterator[Sequence[int]]:
    """Yield each stretch's keys. A film that is divided between splits can no longer be known by its video."""
    splits = defaultdict(set)
    for stretch in stretches:
        splits[stretch.film].add(stretch.split)
    by_stimulus = stimulus_keys(store)
    all_stimuli = {*store.picture_keys.tolist(), *by_stimulus}
    for stretch in stretches:
        is_plain = stretch.is_whole and not (stretch.film and len(splits[stretch.film]) > 1)
        yield stretch.source.keys if is_plain else _stretch_keys(store, stretch, by_stimulus, all_stimuli)


def _stretch_keys(store: Store, stretch: Stretch, by_stimulus: Identities, all_stimuli: set[int | None]) -> list[int]:
    """Key a stretch by its signal, its raw scans and the stimuli that it shows."""
    source, n_lost = stretch.source, scans_lost_to_lag(stretch.tr, lag_of(store))
    signal = source.keys[0] if source.keys else part_key(stretch.index, store.fingerprint)
    n_raw_scans = source.n_scans + n_lost
    scan_keys = list(source.keys[1 : 1 + n_raw_scans])
    has_scan_keys = store.is_from_user_runs and all_stimuli.isdisjoint(scan_keys)
    if not has_scan_keys or len(scan_keys) < n_raw_scans:
        scan_keys = [part_key(signal, scan) for scan in range(n_raw_scans)]
    keys = [signal if stretch.is_whole else part_key(signal, stretch.first, stretch.stop)]
    keys += scan_keys[stretch.first : stretch.stop + n_lost]
    keys += sorted(stretch.identities(by_stimulus))
    # A model that was trained on the whole recording has met this stretch too.
    return [*keys, signal] if stretch.split == "test" and not stretch.is_whole else keys
