"""Pair outputs with truths as chance would, keeping whatever the design already ties together.

Trials of one run share an offset, and neighbours share slow noise. Where the stimuli also come in runs or in blocks, a
free permutation breaks an agreement that needs no signal, and so makes noise look significant.
"""

import functools
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence

import numpy as np
from scipy.stats import binom

from fmri_decode.datamodules.samples import Take, takes
from fmri_decode.evaluation.pair import Place, Shown
from fmri_decode.store import Store, content_key

N_NULL_DRAWS = 199
MIN_TRIALS_IN_STRATUM = 4
NEIGHBOURS = (-3, -2, -1, 1, 2, 3)
# It is small, since a design that is wrongly taken for blocks cannot beat chance.
BLOCKS_P = 0.001


def places_of_trials(store: Store) -> dict[tuple[str, str], Place]:
    """Place each test trial, whose repeats are averaged, by its subject and name.

    Trials are in one stratum if their noise tells a decoder the same: they share their scan sessions, any runs that it
    was trained on, and the label of the training trials beside them. Where that leaves too few, the label of most of
    their runs' training trials stands for the runs.

    If the split cuts through blocks, so that the trials beside tell a trial's label, noise may tell it too, even at a
    block's edge. Such a trial is then in the stratum of its own label, and is no evidence.
    """
    labels_of_run: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    label_at, names_of_label = {}, defaultdict(set)
    for trial in (*store.recordings("train", "trials"), *store.recordings("val", "trials")):
        label = store.caption(trial.shots[0].stimulus) or ""
        labels_of_run[trial.subject, trial.run][label] += 1
        label_at[trial.subject, trial.run, trial.order] = label
        names_of_label[label].add(trial.name)

    def commonest(labels: Counter[str]) -> str:
        """Choose among the labels that several stimuli share, since no other can be a test trial's."""
        return next((label for label, _ in labels.most_common() if label and len(names_of_label[label]) > 1), "")

    def label_beside(take: Take) -> str:
        beside: Counter[str] = Counter()
        # Estimated trials have their times in the place of an order, and the planner has left out their neighbours.
        for repeat in (r for r in take.repeats if r.order is not None and not r.presentation):
            for step in NEIGHBOURS:
                label = label_at.get((repeat.subject, repeat.run, (repeat.order or 0) + step), "")
                beside[label] += NEIGHBOURS[-1] + 1 - abs(step)
        return commonest(beside)

    @functools.cache
    def labels_in(subject: str, runs: tuple[str, ...]) -> Counter[str]:
        return sum((labels_of_run.get((subject, run), Counter()) for run in runs), Counter[str]())

    @functools.cache
    def commonest_in(subject: str, runs: tuple[str, ...]) -> str:
        return commonest(labels_in(subject, runs))

    def place_of(take: Take, beside: str) -> tuple[Place, Place]:
        first, runs = take.first, _runs_of(take)
        known = [run for run in runs if run and (first.subject, run) in labels_of_run]
        own_runs = [run for run in runs if run not in known] if runs[1:] else runs
        run, order = "+".join(own_runs) or first.group, None if runs[1:] else first.order
        sessions = sorted({repeat.session for repeat in take.repeats})
        fine = Place((*sessions, *known, beside), run, order)
        if not known:
            return fine, Place((beside,), run, order)
        return fine, Place((beside or commonest_in(first.subject, runs),))

    by_subject = defaultdict(list)
    for take in takes(store.recordings("test", "trials")):
        by_subject[take.first.subject].append(take)
    places: dict[tuple[str, str], tuple[Place, Place]] = {}
    for subject, tested in by_subject.items():
        own = np.array([store.caption(take.first.shots[0].stimulus) or "" for take in tested], object)
        beside = np.array([label_beside(take) for take in tested], object)
        (among_training,) = beside.nonzero()
        in_runs = [labels_in(subject, _runs_of(tested[index])) for index in among_training]
        shares = [labels[label] / labels.total() for labels, label in zip(in_runs, beside[among_training], strict=True)]
        if _is_more_often(own[among_training] == beside[among_training], shares):
            beside[among_training] = own[among_training]
        places |= {(subject, take.first.name): place_of(take, b) for take, b in zip(tested, beside, strict=True)}
    sizes = Counter((subject, fine.stratum) for (subject, _), (fine, _) in places.items())
    return {
        key: fine if sizes[key[0], fine.stratum] >= MIN_TRIALS_IN_STRATUM else coarse
        for key, (fine, coarse) in places.items()
    }


def _runs_of(take: Take) -> tuple[str, ...]:
    return tuple(sorted({repeat.run for repeat in take.repeats}))


def _is_more_often(happened: np.ndarray, chances: Sequence[float]) -> bool:
    """Tell whether these events clearly ``happened`` more often than their ``chances`` would have it."""
    return bool(len(happened) and binom.sf(happened.sum() - 1, len(happened), np.mean(chances)) < BLOCKS_P)


def exchanges(shots: Sequence[Shown], truths: np.ndarray, vectors: np.ndarray | None = None) -> np.ndarray:
    """Give (N_NULL_DRAWS, n_shots) indices: in each draw, the shot whose output meets each shot's truth.

    ``truths`` are (n_shots,) numbers that are equal for equal truths, and ``vectors`` their (n_shots, width) meanings.
    Whole runs change places within their stratum, and blocks of alike neighbours within their run. The draws depend
    only on what the runs show, so subjects who saw the same get the same ones.
    """
    strata: dict[Hashable, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index in sorted(range(len(shots)), key=lambda i: (shots[i].place.order or 0, shots[i].unit)):
        strata[shots[index].place.stratum][shots[index].place.run].append(index)
    partners = np.empty((N_NULL_DRAWS, len(shots)), int)
    for runs in strata.values():
        sort_keys = []
        for run, members in sorted(runs.items()):
            seed = content_key(repr([run, sorted(shots[index].unit for index in members)]).encode())
            rng, is_ordered = np.random.default_rng(seed % 2**63), shots[members[0]].place.order is not None
            own = None if vectors is None else vectors[members]
            places = _places(rng, truths[members], own) if is_ordered else rng.random((N_NULL_DRAWS, len(members)))
            sort_keys.append(rng.integers(2**20, size=(N_NULL_DRAWS, 1)) + places)
        in_time = np.concatenate([members for _, members in sorted(runs.items())])
        np.put_along_axis(partners, in_time[np.hstack(sort_keys).argsort(axis=1)], in_time[None], axis=1)
    return partners


def _places(rng: np.random.Generator, truths: np.ndarray, vectors: np.ndarray | None) -> np.ndarray:
    """Give each of a run's shots its (N_NULL_DRAWS, n) new place, from 0 to 1.

    Blocks are shuffled whole. The run is then turned to start at a change of truth, which is all that can be done with
    one whose content only drifts.
    """
    is_changed = np.append(True, truths[1:] != truths[:-1])
    starts_block = is_changed.copy()
    if vectors is not None:
        centred = vectors - vectors.mean(axis=0)
        starts_block[1:] &= np.einsum("ij,ij->i", centred[1:], centred[:-1]) <= 0
    blocks = starts_block.cumsum() - 1
    places = rng.random((N_NULL_DRAWS, blocks[-1] + 1))[:, blocks].argsort(axis=1, kind="stable").argsort(axis=1)
    firsts = rng.choice(np.flatnonzero(is_changed), size=(N_NULL_DRAWS, 1))
    return (places - np.take_along_axis(places, firsts, axis=1)) % len(truths) / len(truths)
