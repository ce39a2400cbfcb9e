"""This module assigns recordings to train, val and test so that nothing is in two of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from fmri_decode.errors import UserError
from fmri_decode.store import Split

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Candidate:
    """A candidate is a recording that is to be put in a split.

    Those with one ``name`` (run or stimulus) are drawn together, alike for all subjects. ``exclusive``
    maps each thing that may be in one split only to the words that name it; ``place`` is for messages.
    One that is not ``labelled`` stays where it is declared.
    """

    subject: str
    name: str
    declared: Split | None
    exclusive: Mapping[Hashable, str]
    place: str
    labelled: bool = True


def assign_splits(
    candidates: Sequence[Candidate], seed: int, *, draw_val: bool = True, share: float = HELD_OUT_SHARE
) -> list[Split]:
    """Keep declared splits, draw the others and, with ``draw_val``, draw val from train where none is declared."""
    splits: list[Split] = [candidate.declared or "train" for candidate in candidates]
    _check_disjoint(candidates, splits)
    groups = _training_groups(candidates, splits, seed)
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
        kept = []
        n_taken = 0
        for group in groups:
            subjects = {candidates[i].subject for i in group}
            # Every subject gets a share where it can spare one, and none loses its last training group.
            if (n_taken < n_held_out or subjects - subjects_held_out) and all(groups_left[s] > 1 for s in subjects):
                for index in group:
                    splits[index] = split
                groups_left.subtract(subjects)
                subjects_held_out |= subjects
                n_taken += 1
            else:
                kept.append(group)
        groups = kept
    return splits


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


def _training_groups(candidates: Sequence[Candidate], splits: list[Split], seed: int) -> list[list[int]]:
    """Join the labelled training recordings by name or content, and shuffle the groups."""
    training = [index for index, split in enumerate(splits) if split == "train" and candidates[index].labelled]
    groups = linked_groups([(("name", candidates[i].name), *candidates[i].exclusive) for i in training])
    names = [candidate.name for candidate in candidates]
    return shuffled([[training[member] for member in group] for group in groups], names, seed)


def _check_disjoint(candidates: Sequence[Candidate], splits: list[Split]) -> None:
    first_with_key: dict[Hashable, int] = {}
    for index, candidate in enumerate(candidates):
        for key, what in candidate.exclusive.items():
            other = first_with_key.setdefault(key, index)
            if splits[other] != splits[index]:
                raise UserError(
                    f"{candidate.place}: {what} is in two splits, {splits[index]} here and {splits[other]} "
                    f"at {candidates[other].place}, which would inflate the scores. "
                    "Put both in one split, or remove one."
                )
