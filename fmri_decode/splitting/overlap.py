"""This is the one test of whether held-out data overlaps what a model has met, in its own store or in any other."""

import functools
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fmri_decode import registry
from fmri_decode.splitting.audit import copies
from fmri_decode.splitting.audit.pictures import ROWS_PER_PASS, are_alike, stored_looks
from fmri_decode.splitting.audit.viewings import ShotDescriber, TimeRange, Viewing, seen_spans
from fmri_decode.store import BLANK, Kind, Recording, Split, Store

TRIALS_PER_READ = 256
MET: Sequence[Split] = ("train", "val")

Memory = dict[str, list[dict[str, Any]]]
"""This recognises what keys cannot. It holds arrays or tensors: the `viewings` of films, the `looks` of `pictures`,
and a `sketch` of the noise of `trials`, or of each of the `runs` with its `subject`."""
Name = tuple[str, str]


@dataclass(frozen=True)
class Overlap:
    """The ``recordings``, by subject and name, hold what was met. Others show film that was, in some ``seconds``."""

    recordings: set[Name]
    seconds: dict[Name, list[TimeRange]]


def is_trusted(store: Store) -> bool:
    """Say whether the store's importer vouches for its split, as that of a published data set does."""
    return registry.trait("importer", store.settings.get("importer"), "has_trusted_split")


def memory_of(store: Store, kind: Kind, splits: Sequence[Split] = MET) -> Memory:
    """Describe what a model meets of a store."""
    if is_trusted(store):
        return {}
    met = _recordings_in(store, kind, splits)
    looks = stored_looks(store)[sorted({picture for split in splits for picture in store.pictures_in(split, kind)})]
    memory: Memory = {"pictures": [{"looks": looks[np.isfinite(looks[:, 0, 0])]}]}
    if kind == "trials":
        return memory | {"trials": [{"sketch": _trial_sketches(store, met)}]}
    runs = [{"subject": run.subject, "sketch": _run_sketch(store, run).astype(np.float16)} for run in met]
    return memory | {"viewings": _viewings(store, met), "runs": runs}


def overlap_of(store: Store, split: Split, kind: Kind, keys: Collection[int], memory: Memory, is_own: bool) -> Overlap:
    """Compare a split with what a model met, by its ``keys`` and its ``memory``.

    ``is_own`` says that the model was trained on this very store.
    """
    recordings = list(store.recordings(split, kind))
    names = {(r.subject, r.name) for r in recordings if any(key in keys for key in r.keys)}
    showing = [recording for recording in recordings if not recording.retests]
    if not (store.settings.get("true_repeats") or (is_own and store.is_planned)):
        names |= _copies(memory, store, recordings, kind) | _showing_alike(memory, store, split, showing)
    known = [Viewing(**{k: np.asarray(part) for k, part in parts.items()}) for parts in memory.get("viewings", [])]
    runs = showing if known and kind == "runs" else []
    spans = seen_spans(known, list(map(ShotDescriber.of(store).of_run, runs)))
    return Overlap(names, {(run.subject, run.name): seen for run, seen in zip(runs, spans, strict=True) if seen})


def own_overlap(store: Store, kind: Kind) -> Overlap:
    """Compare a store's test with its own training and validation, whichever model decoded it."""
    if store.is_planned and not is_trusted(store):  # only films are left to be found, so no scans are read
        memory = {"viewings": _viewings(store, _recordings_in(store, "runs"))}
    else:
        memory = memory_of(store, kind)
    return overlap_of(store, "test", kind, (), memory, is_own=True)


def copied_validation(store: Store, kind: Kind) -> set[Name]:
    """Name the validation recordings that are copies of training's, as only a plug-in or an old store may have."""
    if store.is_planned or is_trusted(store):
        return set()
    return overlap_of(store, "val", kind, (), memory_of(store, kind, ["train"]), is_own=True).recordings


def _recordings_in(store: Store, kind: Kind, splits: Sequence[Split] = MET) -> list[Recording]:
    return [recording for split in splits for recording in store.recordings(split, kind)]


def _viewings(store: Store, runs: Sequence[Recording]) -> list[dict[str, Any]]:
    return [vars(viewing) for viewing in map(ShotDescriber.of(store).of_run, runs)]


def _copies(memory: Memory, store: Store, tested: Sequence[Recording], kind: Kind) -> set[Name]:
    """Name the recordings that are processed copies of one that was met."""
    if not (sketches := [np.asarray(entry["sketch"]) for entry in memory.get(kind, [])]):
        return set()
    if kind == "trials":
        known = np.concatenate(sketches)
        firsts = copies.first_copies(np.concatenate([known, _trial_sketches(store, tested)]))[len(known) :]
        return {(trial.subject, trial.name) for trial, first in zip(tested, firsts, strict=True) if first < len(known)}

    @functools.cache
    def originals(subject: str) -> list[np.ndarray]:
        comparable = copies.runs_to_compare([entry["subject"] for entry in memory[kind]], sketches, subject)
        return [sketches[index].astype(np.float32) for index in comparable]

    return {(r.subject, r.name) for r in tested if any(copies.copies_in(_run_sketch(store, r), originals(r.subject)))}


def _showing_alike(memory: Memory, store: Store, split: Split, tested: Sequence[Recording]) -> set[Name]:
    """Name the recordings that show a copy of a picture that was met."""
    known = [np.asarray(entry["looks"]) for entry in memory.get("pictures", []) if len(entry["looks"])]
    if not (known and (pictures := store.pictures_in(split))):
        return set()
    blocks = np.split(stored_looks(store)[pictures], range(ROWS_PER_PASS, len(pictures), ROWS_PER_PASS))
    is_met = np.concatenate([are_alike(block, np.concatenate(known)).any(axis=1) for block in blocks])
    met = set(np.array(pictures)[is_met].tolist())
    shown = ((r, store.stimuli[shot.stimulus]) for r in tested for shot in r.shots if shot.stimulus != BLANK)
    return {(recording.subject, recording.name) for recording, stimulus in shown if stimulus.picture in met}


def _run_sketch(store: Store, run: Recording) -> np.ndarray:
    return copies.sketch_of(store.scans(run.subject, run.start, run.n_scans))


def _trial_sketches(store: Store, trials: Sequence[Recording]) -> np.ndarray:
    """Give the `pattern_sketches` of the ``trials``, in their order."""
    sketches = np.full((len(trials), copies.N_PROJECTIONS), np.nan)
    for subject in {trial.subject for trial in trials}:
        own = [index for index, trial in enumerate(trials) if trial.subject == subject]
        for block in (own[start : start + TRIALS_PER_READ] for start in range(0, len(own), TRIALS_PER_READ)):
            rows = np.array([trials[index].start for index in block])
            sketches[block] = copies.pattern_sketches(store.gather(subject, rows))
    return sketches
