"""Record in a model's checkpoint what it was trained on, so that other data can be checked against it."""

import itertools
from dataclasses import dataclass, field, replace
from statistics import multimode
from typing import Any

import numpy as np
import torch

from fmri_decode.datamodules.normalise import Statistics, trial_statistics, with_new_sessions, z_score
from fmri_decode.errors import UserError, located
from fmri_decode.splitting.overlap import Memory, Overlap, memory_of, overlap_of
from fmri_decode.store import Kind, Split, Store
from fmri_decode.store.content import has_classes

N_SIZE_PICTURES = 20
N_SCALE_TRIALS = 100
MAX_TYPICAL_Z = 5
NO_NEWCOMERS = (
    "Only the recipes can decode such a person, and only if their subjects have the same voxels and could be decoded "
    "by each other's maps. `test` never does."
)


class UnknownSubject(UserError):
    """The model has no training data of a subject, and cannot decode them without."""


@dataclass
class Provenance:
    """This describes a model's training data, in plain values and tensors only.

    ``picture_size`` is the commonest in training, if it had pictures.

    ``trained_on`` and ``validated_on`` hold the keys of those recordings. ``voxels`` has each subject's `grid`,
    `indices` and `vertices`.
    ``gallery`` is the path and fingerprint of the store with the training pictures, if that is another.
    ``confounds`` is the strategy by which the runs were cleaned, if they were imported from a manifest or from BIDS.
    ``start_time`` is their commonest `StartTime`, in seconds. ``memory`` recognises what the keys cannot.
    ``fitted_validation`` says that the model was fitted on the validation split too. ``has_classes`` says that its
    content was a few classes and not open-ended, and is None where an earlier format did not record that.
    """

    store: str
    fingerprint: str
    kind: Kind
    simulated: bool
    picture_size: tuple[int, int] | None
    lag: float | None
    trs: list[float]
    n_voxels: dict[str, int]
    layouts: dict[str, int | None]
    affines: dict[str, list[list[float]] | None]
    statistics: Statistics
    trained_on: torch.Tensor
    validated_on: torch.Tensor
    voxels: dict[str, dict[str, Any]] = field(default_factory=dict)
    gallery: tuple[str, str] | None = None
    importer: str | None = None
    confounds: str | None = None
    start_time: float = 0.0
    memory: Memory = field(default_factory=dict)
    fitted_validation: bool = False
    has_classes: bool | None = None

    @classmethod
    def of(cls, store: Store, kind: Kind) -> "Provenance":
        """Describe the store's training and validation data of this ``kind``."""
        subjects = [subject for name, subject in store.subjects.items() if store.select("train", kind, name)]
        pictures = store.pictures_in("train", kind)
        sizes = [store.picture(index).size for index in pictures[:: 1 + len(pictures) // N_SIZE_PICTURES]]
        layouts = {subject.name: store.voxels(subject.name) for subject in subjects}
        return cls(
            store=str(store.path.resolve()),
            fingerprint=store.fingerprint,
            kind=kind,
            simulated=store.simulated,
            picture_size=multimode(sizes)[0] if sizes else None,
            lag=store.settings.get("lag"),
            trs=sorted({run.tr for run in store.recordings("train", kind) if run.tr}),
            n_voxels={subject.name: subject.n_voxels for subject in subjects},
            layouts={subject.name: subject.layout_key for subject in subjects},
            affines={subject.name: subject.affine for subject in subjects},
            statistics=trial_statistics(store) if kind == "trials" else {},
            trained_on=_keys(store, "train", kind),
            validated_on=_keys(store, "val", kind),
            importer=store.settings.get("importer"),
            has_classes=has_classes(store, kind),
            confounds=store.settings.get("confounds"),
            start_time=store.settings.get("start_time", 0.0),
            memory={part: list(map(_as_tensors, entries)) for part, entries in memory_of(store, kind).items()},
            voxels={
                name: {"grid": layout.grid, "indices": torch.tensor(layout.indices), "vertices": layout.vertices}
                for name, layout in layouts.items()
            },
        )

    def check(self, store: Store, split: Split) -> None:
        """Refuse a split that the model cannot read as it read its training data."""
        for name, subject in store.subjects.items():
            if not store.select(split, self.kind, name):
                continue
            if name not in self.n_voxels:
                raise UnknownSubject(
                    f"{store.path}: the {split} split has a subject {name!r}, but the model's training data "
                    f"has only {', '.join(map(repr, self.n_voxels))}. Use the same names, or train with this "
                    f"subject. {NO_NEWCOMERS if split == 'test' else ''}"
                )
            if subject.n_voxels != self.n_voxels[name]:
                raise UserError(
                    f"{store.path}: subject {name!r} has {subject.n_voxels} voxels, but the model was trained "
                    f"on {self.n_voxels[name]}. Prepare the store with the mask used in training."
                )
            if len({subject.layout_key, self.layouts[name]} - {None}) > 1:
                raise UserError(
                    f"{store.path}: subject {name!r} has as many voxels as in training, but at other places. "
                    "Prepare the store with the mask and grid used in training."
                )
            affine, trained_affine = subject.affine, self.affines[name]
            if affine and trained_affine and not np.allclose(affine, trained_affine, atol=0.01):
                raise UserError(
                    f"{store.path}: subject {name!r} lies on another grid than in training (the affines differ). "
                    "Resample the scans to the training grid."
                )
            with located(store.path):
                self.check_vertices(name, store.voxels(name).vertices)
            if self.kind == "trials" and store.fingerprint != self.fingerprint:
                self._check_scale(store, split, name)
        self._check_confounds(store.path, store.settings.get("confounds"))
        self._check_timing(store, split)

    def was_trained_at(self, tr: float) -> bool:
        """Say whether some training run had this TR, in seconds, to within 1%."""
        return bool(np.isclose(tr, self.trs, rtol=0.01).any())

    def _check_timing(self, store: Store, split: Split) -> None:
        trs, lag = {run.tr for run in store.recordings(split, self.kind) if run.tr}, store.settings.get("lag")
        if trs and (lag or 0) != (self.lag or 0):
            raise UserError(
                f"{store.path} was prepared with a lag of {lag or 0:g} s, and the model's training data with "
                f"{self.lag or 0:g} s, so every shot would be late or early. Prepare it with --lag {self.lag or 0:g}."
            )
        if other := sorted(tr for tr in trs if not self.was_trained_at(tr)):
            raise UserError(
                f"{store.path} has {split} runs at a TR of {other[0]:g} s, and the model was trained at {self.trs} s. "
                "Correct the TR or resample those runs, or train on some at that TR too."
            )

    def check_vertices(self, subject: str, vertices: str | None) -> None:
        """Refuse a surface file whose columns are other places than in training."""
        trained = self.voxels.get(subject, {}).get("vertices")
        if trained and vertices and trained != vertices:
            raise UserError(
                f"subject {subject!r} is on other vertices ({vertices}) than in training ({trained}). Resample the "
                "scans to that surface."
            )

    def _check_confounds(self, store: object, strategy: str | None) -> None:
        if (strategy or "none") != (self.confounds or "none"):
            raise UserError(
                f"{store} was cleaned with the confounds {strategy or 'none'!r}, and the model's training data with "
                f"{self.confounds or 'none'!r}. Prepare it with --confounds {self.confounds or 'none'}."
            )

    def overlap(self, store: Store, split: Split) -> Overlap:
        """Find the recordings of a split whose scans, stimuli or film the model met too early."""
        is_own = store.fingerprint == self.fingerprint
        # A fitted validation split of the model's own store is not scored, so it need not be refused.
        is_test = split == "test" and not store.tests_validation
        counts_validation = is_test or (self.fitted_validation and not is_own)
        keys = {*self.trained_on.tolist(), *(self.validated_on.tolist() if counts_validation else ())}
        return overlap_of(store, split, self.kind, keys, self.memory if is_test else {}, is_own)

    def is_fitted_on(self, store: Store, split: Split) -> bool:
        """Say whether this split of this very store was fitted."""
        return store.fingerprint == self.fingerprint and split in self.fitted_splits

    @property
    def fitted_splits(self) -> list[Split]:
        """List the splits that the model learnt from."""
        return ["train", "val"] if self.fitted_validation else ["train"]

    @property
    def has_common_voxels(self) -> bool:
        """Say whether there are several subjects, and nothing in their files sets their voxels apart."""
        first, *others = self.n_voxels
        return bool(others) and all(self._voxels_of(other) == self._voxels_of(first) for other in others)

    def _voxels_of(self, subject: str) -> tuple[object, ...]:
        affine = np.round(self.affines[subject] or [], 2).tolist()
        return self.n_voxels[subject], self.layouts[subject], affine, self.voxels.get(subject, {}).get("vertices")

    def with_newcomers(self, statistics: Statistics) -> "Provenance":
        """Copy it with further subjects on the first one's voxels, who are those that ``statistics`` names."""
        first, added = next(iter(self.n_voxels)), {"statistics": self.statistics | statistics}
        for name in ("n_voxels", "layouts", "affines", "voxels"):
            added[name] = getattr(self, name) | dict.fromkeys(statistics, getattr(self, name)[first])
        return replace(self, **added)  # type: ignore[arg-type]

    def inherit(self, parent: "Provenance") -> None:
        """Add what a ``parent`` model was trained and validated on, which is no test data for this one either."""
        self.trained_on = torch.cat([self.trained_on, parent.trained_on]).unique()
        self.validated_on = torch.cat([self.validated_on, parent.validated_on]).unique()
        self.memory = {
            part: [*self.memory.get(part, ()), *parent.memory.get(part, ())] for part in self.memory | parent.memory
        }

    def extend(self, parent: "Provenance") -> None:
        """Turn this into the provenance of the ``parent`` model with these subjects added."""
        self.inherit(parent)
        parent._check_confounds(self.store, self.confounds)
        for name in ("n_voxels", "layouts", "affines", "statistics", "voxels"):
            setattr(self, name, getattr(parent, name) | getattr(self, name))
        if self.kind == "runs" and not (self.lag == parent.lag and all(map(parent.was_trained_at, self.trs))):
            raise UserError(
                f"{self.store} has a lag of {self.lag} s and TRs of {self.trs} s, but the model's timing is that of "
                f"{parent.lag} and {parent.trs}. Prepare it with the same --lag, at the same TR."
            )
        self.trs, self.has_classes = parent.trs, parent.has_classes
        self.gallery, self.picture_size = parent.pictures_from, parent.picture_size
        self.simulated |= parent.simulated
        self.fitted_validation |= parent.fitted_validation

    @property
    def pictures_from(self) -> tuple[str, str]:
        """Give the path and fingerprint of the store whose training pictures the model knows."""
        return self.gallery or (self.store, self.fingerprint)

    def check_scale(self, scores: torch.Tensor, subject: str) -> None:
        """Refuse z-scored trials that were evidently in other units."""
        if (typical := scores[scores != 0].abs().median()) > MAX_TYPICAL_Z:
            raise UserError(
                f"the trials of {subject!r} lie {typical:.0f} standard deviations from those in training. "
                "Give them in the same units, with the same preprocessing."
            )

    def _check_scale(self, store: Store, split: Split, subject: str) -> None:
        trials = itertools.islice(store.recordings(split, "trials", subject), N_SCALE_TRIALS)
        statistics = with_new_sessions(self.statistics, store, split)[subject]
        scores = torch.cat(
            [z_score(torch.from_numpy(store.scans(subject, t.start, 1)), statistics, t.session) for t in trials]
        )
        with located(store.path):
            self.check_scale(scores, subject)


def _as_tensors(entry: dict[str, Any]) -> dict[str, Any]:
    return {name: torch.from_numpy(value) if isinstance(value, np.ndarray) else value for name, value in entry.items()}


def _keys(store: Store, split: Split, kind: Kind) -> torch.Tensor:
    return torch.tensor(sorted({key for r in store.recordings(split, kind) for key in r.keys}), dtype=torch.int64)
