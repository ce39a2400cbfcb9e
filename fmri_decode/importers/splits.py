"""Assigning recordings to train, val and test so that nothing is in two of them."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from scipy.cluster.hierarchy import DisjointSet

from fmri_decode.errors import UserError
from fmri_decode.store import Split

HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Candidate:
    """A recording to place.

    Those with one ``name`` (run or stimulus) are drawn together, alike for all subjects. ``exclusive``
    maps each thing that may be in one split only to the words that name it; ``place`` is for messages.
    """

    subject: str
    name: str
    declared: Split | None
    exclusive: Mapping[Hashable, str]
    place: str


def assign_splits(candidates: Sequence[Candidate], seed: int) -> list[Split]:
    """Keep declared splits, draw the others, and draw val from train where none is declared."""
    splits: list[Split] = [candidate.declared or "train" for candidate in candidates]
    _check_disjoint(candidates, splits)
    groups = _training_groups(candidates, splits, seed)
    n_held_out = max(1, round(HELD_OUT_SHARE * len(groups)))
    wanted: list[Split] = [] if "val" in splits else ["val"]
    if any(candidate.declared is None for candidate in candidates):
        wanted.append("test")
    groups_left = Counter(subject for group in groups for subject in {candidates[i].subject for i in group})
    for split in wanted:
        served: set[str] = set()
        kept = []
        n_taken = 0
        for group in groups:
            subjects = {candidates[i].subject for i in group}
            # Every subject gets a share where it can spare one, and none loses its last training group.
            if (n_taken < n_held_out or subjects - served) and all(groups_left[s] > 1 for s in subjects):
                for index in group:
                    splits[index] = split
                groups_left.subtract(subjects)
                served |= subjects
                n_taken += 1
            else:
                kept.append(group)
        groups = kept
    return splits


def _training_groups(candidates: Sequence[Candidate], splits: list[Split], seed: int) -> list[list[int]]:
    """Training recordings joined by name or content, in a seeded order that ignores the order of rows."""
    training = [index for index, split in enumerate(splits) if split == "train"]
    joined = DisjointSet(training)
    owners: dict[Hashable, int] = {}
    for index in training:
        for key in (("name", candidates[index].name), *candidates[index].exclusive):
            joined.merge(index, owners.setdefault(key, index))
    groups = defaultdict(list)
    for index in training:
        groups[joined[index]].append(index)

    def rank(group: list[int]) -> bytes:
        return hashlib.sha256(f"{seed}:{min(candidates[i].name for i in group)}".encode()).digest()

    return sorted(groups.values(), key=rank)


def _check_disjoint(candidates: Sequence[Candidate], splits: list[Split]) -> None:
    owners: dict[Hashable, int] = {}
    for index, candidate in enumerate(candidates):
        for key, what in candidate.exclusive.items():
            other = owners.setdefault(key, index)
            if splits[other] != splits[index]:
                raise UserError(
                    f"{candidate.place}: {what} is in two splits, {splits[index]} here and {splits[other]} "
                    f"at {candidates[other].place}, which would inflate the scores. "
                    "Put both in one split, or remove one."
                )
