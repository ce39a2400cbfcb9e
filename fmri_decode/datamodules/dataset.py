"""Reading samples from a store into batches."""

from collections.abc import Mapping, Sequence
from typing import Protocol

import torch
from torch.utils.data import Dataset

from fmri_decode.batch import Batch, Labels
from fmri_decode.datamodules.normalise import Statistics, z_score
from fmri_decode.datamodules.samples import Sample
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.store import BLANK, Store


class Samples(Protocol):
    def __getitem__(self, index: int, /) -> Sample: ...


class SampleDataset(Dataset[Batch]):
    """Reads a whole batch at a time. With ``targets`` None, batches carry no labels at all."""

    def __init__(
        self, store: Store, samples: Samples, statistics: Statistics, targets: Mapping[str, TargetTable] | None
    ) -> None:
        self._store, self._samples, self._statistics, self._targets = store, samples, statistics, targets

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        samples = [self._samples[index] for index in indices]
        batch = Batch(
            subjects=[sample.subject for sample in samples],
            names=[sample.name for sample in samples],
            trs=[sample.tr for sample in samples],
            scans=[self._scans(sample) for sample in samples],
        )
        if self._targets is not None:
            lengths, stimuli = zip(*(shot for sample in samples for shot in sample.shots), strict=True)
            batch.labels = Labels(
                shot_lengths=torch.tensor(lengths),
                captions=[self._store.caption(stimulus) for stimulus in stimuli],
                targets={name: table.gather(stimuli) for name, table in self._targets.items()},
                objects=[() if s == BLANK else self._store.stimuli[s].labels for s in stimuli],
                splices=[sample.splice for sample in samples],
            )
        return batch

    def _scans(self, sample: Sample) -> torch.Tensor:
        parts = [torch.from_numpy(self._store.scans(sample.subject, p.start, p.n_scans)) for p in sample.pieces]
        if sample.tr:
            return torch.cat(parts)
        sessions = self._statistics[sample.subject]
        repeats = [z_score(part, sessions, p.session) for part, p in zip(parts, sample.pieces, strict=True)]
        return torch.stack(repeats).mean(dim=0)
