"""What a model was trained on, kept in its checkpoint so that other data can be checked against it."""

import logging
from dataclasses import dataclass

import torch

from fmri_decode.datamodules.normalise import Statistics, trial_statistics
from fmri_decode.errors import UserError
from fmri_decode.store import BLANK, Kind, Split, Store

log = logging.getLogger(__name__)


@dataclass
class Provenance:
    """Plain values and tensors only. ``seen`` holds the keys of all that trained or chose the weights."""

    store: str
    fingerprint: str
    kind: Kind
    simulated: bool
    has_pictures: bool
    lag: float | None
    trs: list[float]
    n_voxels: dict[str, int]
    layouts: dict[str, int | None]
    statistics: Statistics
    seen: torch.Tensor

    @classmethod
    def of(cls, store: Store, kind: Kind) -> "Provenance":
        subjects = [subject for name, subject in store.subjects.items() if store.select("train", kind, name)]
        splits: tuple[Split, ...] = ("train", "val")
        keys = {key for split in splits for recording in store.recordings(split, kind) for key in recording.keys}
        return cls(
            store=str(store.path.resolve()),
            fingerprint=store.fingerprint,
            kind=kind,
            simulated=store.simulated,
            has_pictures=any(s != BLANK and store.stimuli[s].picture is not None for s in store.shown("train", kind)),
            lag=store.settings.get("lag"),
            trs=sorted({run.tr for run in store.recordings("train", kind) if run.tr}),
            n_voxels={subject.name: subject.n_voxels for subject in subjects},
            layouts={subject.name: subject.layout_key for subject in subjects},
            statistics=trial_statistics(store) if kind == "trials" else {},
            seen=torch.tensor(sorted(keys), dtype=torch.int64),
        )

    def check(self, store: Store, split: Split) -> None:
        """Refuse a split that the model cannot read as it read its training data."""
        for name, subject in store.subjects.items():
            if not store.select(split, self.kind, name):
                continue
            if name not in self.n_voxels:
                raise UserError(
                    f"{store.path}: the {split} split has a subject {name!r}, but the model's training data "
                    f"has only {', '.join(map(repr, self.n_voxels))}. Use the same names, or train with this "
                    "subject."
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
        trs = sorted({run.tr for run in store.recordings(split, self.kind) if run.tr})
        lag = store.settings.get("lag")
        if trs and (lag != self.lag or not set(trs) <= set(self.trs)):
            timings = (store.path, lag, trs, self.lag, self.trs)
            log.warning("%s has a lag of %s s and TRs of %s s; training had %s and %s.", *timings)

    def seen_in(self, store: Store, split: Split) -> set[tuple[str, str]]:
        """(subject, name) of a split's recordings whose signal, pictures or clips the model has met."""
        seen = set(self.seen.tolist())
        return {(r.subject, r.name) for r in store.recordings(split, self.kind) if not seen.isdisjoint(r.keys)}
