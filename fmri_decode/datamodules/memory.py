"""Keep what a model remembers of its training and validation data, to recognise it in another store."""

import functools
from typing import Any

import numpy as np
import torch

from fmri_decode.importers.copies import (
    N_PROJECTIONS,
    copies_in,
    first_copies,
    pattern_sketches,
    runs_to_compare,
    sketch_of,
)
from fmri_decode.importers.viewings import TimeRange, Viewing, seen_in_test, training_viewings
from fmri_decode.store import Kind, Recording, Store

TRIALS_PER_READ = 256

Memory = dict[str, list[dict[str, Any]]]
"""`viewings` are the films shown. `runs` and `trials` each have a `subject` and sketches of their noise."""


def memory_of(store: Store, kind: Kind) -> Memory:
    """Describe a store's training and validation data. A published data set's own split is trusted."""
    if store.settings.get("importer") not in ("runs", "bids", "trials"):
        return {}
    recordings = [*store.recordings("train", kind), *store.recordings("val", kind)]
    if kind == "trials":
        return {"trials": [{"sketch": torch.from_numpy(_trial_sketches(store, recordings))}]}
    return {
        "viewings": [{name: torch.from_numpy(a) for name, a in vars(v).items()} for v in training_viewings(store)],
        "runs": [{"subject": r.subject, "sketch": torch.from_numpy(_run_sketch(store, r)).half()} for r in recordings],
    }


def seen_seconds(memory: Memory, store: Store) -> dict[tuple[str, str], list[TimeRange]]:
    """Give, by subject and name, the seconds in which the store's test runs show film that the model has met."""
    known = [Viewing(**{name: part.numpy() for name, part in parts.items()}) for parts in memory.get("viewings", [])]
    return seen_in_test(known, store)


def copied_recordings(memory: Memory, store: Store, kind: Kind) -> set[tuple[str, str]]:
    """Give the subject and name of each test recording that is a processed copy of one that the model has met."""
    if not memory.get(kind) or store.settings.get("true_repeats"):
        return set()
    tested, sketches = list(store.recordings("test", kind)), [entry["sketch"].numpy() for entry in memory[kind]]
    if kind == "trials":
        known = np.concatenate(sketches)
        firsts = first_copies(np.concatenate([known, _trial_sketches(store, tested)]))[len(known) :]
        return {(trial.subject, trial.name) for trial, first in zip(tested, firsts, strict=True) if first < len(known)}

    @functools.cache
    def originals(subject: str) -> list[np.ndarray]:
        comparable = runs_to_compare([entry["subject"] for entry in memory[kind]], sketches, subject)
        return [sketches[index].astype(np.float32) for index in comparable]

    return {(r.subject, r.name) for r in tested if any(copies_in(_run_sketch(store, r), originals(r.subject)))}


def _run_sketch(store: Store, run: Recording) -> np.ndarray:
    return sketch_of(store.scans(run.subject, run.start, run.n_scans))


def _trial_sketches(store: Store, trials: list[Recording]) -> np.ndarray:
    """Give the `pattern_sketches` of the ``trials``, in their order."""
    sketches = np.full((len(trials), N_PROJECTIONS), np.nan)
    for subject in {trial.subject for trial in trials}:
        subject_trials = [index for index, trial in enumerate(trials) if trial.subject == subject]
        for start in range(0, len(subject_trials), TRIALS_PER_READ):
            block = subject_trials[start : start + TRIALS_PER_READ]
            sketches[block] = pattern_sketches(
                store.gather(subject, np.array([trials[index].start for index in block]))
            )
    return sketches
