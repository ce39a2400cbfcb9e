"""This module joins recordings that must stay together into groups, and draws or deals whole groups."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fmri_decode.errors import UserError
from fmri_decode.store import Split

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Candidate:
    """A candidate is a recording that is to be put in a split.

    Those with one ``name`` (run or stimulus) are drawn together, alike for all subjects. ``exclusive``
    maps each thing that may be in one split only to the words that name it; ``place`` is for messages.
    One that is not ``labelled`` stays where it is declared. A trial's ``label`` is its caption.
    """

    subject: str
    name: str
    declared: Split | None
    exclusive: Mapping[Hashable, str]
    place: str
    labelled: bool = True
    label: str | None = None


def assign_splits(
    candidates: Sequence[Candidate], seed: int, *, draw_val: bool = True, share: float = HELD_OUT_SHARE
) -> list[Split]:
    """Keep declared splits, draw the others and, with ``draw_val``, draw val from train where none is declared."""
    splits: list[Split] = [candidate.declared or "train" for candidate in candidates]
    _check_disjoint(candidates, splits)
    training = [index for index, split in enumerate(splits) if split == "train" and candidates[index].labelled]
    groups = [[training[member] for member in group] for group in groups_of([candidates[i] for i in training])]
    groups = _by_turns(shuffled(groups, [candidate.name for candidate in candidates], seed), candidates)
    # Repeats can chain most of the data into one group, which is then the last to be held out.
    n_training = sum(map(len, groups))
    groups.sort(key=lambda group: 2 * len(group) > n_training and len(groups) > 2)
    n_held_out = max(1, round(share * len(groups)))
    wanted: list[Split] = ["val"] if draw_val and "val" not in splits else []
    if any(candidate.declared is None for candidate in candidates):
        wanted.append("test")
    groups_left = Counter(subject for group in groups for subject in {candidates[i].subject for i in group})
    for split in wanted:
        subjects_held_out: set[str] = set()
        labels_held_out: set[str | None] = set()
        kept = []
        n_taken = 0
        for group in groups:
            subjects = {candidates[i].subject for i in group}
            labels = {candidates[i].label for i in group}
            # A test needs two things to tell apart. Every subject gets a share, and none loses its last training group.
            lacks_a_label = split == "test" and len(labels_held_out) < 2 and labels - labels_held_out
            is_wanted = n_taken < n_held_out or subjects - subjects_held_out or lacks_a_label
            if is_wanted and all(groups_left[s] > 1 for s in subjects):
                for index in group:
                    splits[index] = split
                groups_left.subtract(subjects)
                subjects_held_out |= subjects
                labels_held_out |= labels
                n_taken += 1
            else:
                kept.append(group)
        groups = kept
    return splits


def deal(candidates: Sequence[Candidate], groups: Sequence[list[int]], n_folds: int) -> list[set[int]]:
    """Give each group to the fold that so far has least of its label, then of its subjects, and then least of all."""
    loads: dict[Hashable, np.ndarray] = defaultdict(lambda: np.zeros(n_folds, int))
    folds: list[set[int]] = [set() for _ in range(n_folds)]
    for group in groups:
        subjects = {("subject", candidates[index].subject) for index in group}
        label = _label_of(group, candidates)
        labels = {("label", label, subject) for subject in subjects if label is not None}
        by_priority = [sum((loads[key] for key in keys), 0 * loads[None]) for keys in ([None], subjects, labels)]
        fold = int(np.lexsort(by_priority)[0])
        for key in (None, *subjects, *labels):
            loads[key][fold] += 1
        folds[fold].update(group)
    return folds


def groups_of(candidates: Sequence[Candidate]) -> list[list[int]]:
    """Group the indices of the ``candidates`` that share a name or anything exclusive."""
    return linked_groups([(("drawn as", c.name), *c.exclusive) for c in candidates])


def linked_groups(links: Sequence[Iterable[Hashable]]) -> list[list[int]]:
    """Group the indices of ``links`` whose entries share a value, directly or through others."""
    joined = DisjointSet(range(len(links)))
    first_with_key: dict[Hashable, int] = {}
    for index, keys in enumerate(links):
        for earlier in {first_with_key.setdefault(key, index) for key in keys}:
            joined.merge(index, earlier)
    groups = defaultdict(list)
    for index in range(len(links)):
        groups[joined[index]].append(index)
    return list(groups.values())


def shuffled(groups: Sequence[list[int]], names: Sequence[str], seed: int) -> list[list[int]]:
    """Put groups of indices into ``names`` in a seeded order that ignores the order of rows."""
    return sorted(groups, key=lambda group: hashlib.sha256(f"{seed}:{min(names[i] for i in group)}".encode()).digest())


def _label_of(group: list[int], candidates: Sequence[Candidate]) -> str | None:
    labels = {candidates[index].label for index in group}
    return labels.pop() if len(labels) == 1 else None


def _by_turns(groups: list[list[int]], candidates: Sequence[Candidate]) -> list[list[int]]:
    """Spread each label's groups evenly over the order, so that its first part has every class in proportion."""
    members = defaultdict(list)
    for position, group in enumerate(groups):
        members[_label_of(group, candidates) or position].append(position)
    turns = {p: (rank + own[0] / len(groups)) / len(own) for own in members.values() for rank, p in enumerate(own)}
    return [groups[position] for position in sorted(turns, key=turns.__getitem__)]


def _check_disjoint(candidates: Sequence[Candidate], splits: list[Split]) -> None:
    first_with_key: dict[Hashable, int] = {}
    for index, candidate in enumerate(candidates):
        for key, what in candidate.exclusive.items():
            other = first_with_key.setdefault(key, index)
            if splits[other] != splits[index]:
                alternative = " If they only look alike, pass --true_repeats." if isinstance(key, int) else ""
                raise UserError(
                    f"{candidate.place}: {what} is in two splits, {splits[index]} here and {splits[other]} "
                    f"at {candidates[other].place}, which would inflate the scores. "
                    f"Put both in one split, or remove one.{alternative}"
                )
