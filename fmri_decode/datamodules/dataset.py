"""Reading samples from a store into batches."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch.utils.data import DataLoader, Dataset

from fmri_decode.batch import Batch, Labels
from fmri_decode.datamodules.normalise import Statistics, z_score
from fmri_decode.datamodules.samples import PROBE, Piece, Sample
from fmri_decode.datamodules.streams import Samples
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.store import BLANK, Store, content_key


class SampleDataset(Dataset[Batch]):
    """Reads a whole batch at a time. With ``targets`` None, batches carry no labels at all."""

    def __init__(
        self,
        store: Store,
        samples: Samples,
        statistics: Statistics,
        targets: Mapping[str, TargetTable] | None,
        seed: int,
    ) -> None:
        self._store, self._samples, self._statistics, self._targets = store, samples, statistics, targets
        self._seed = seed

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        samples = [self._samples[index] for index in indices or [0]]
        batch = Batch(
            subjects=[sample.subject for sample in samples],
            names=[sample.name for sample in samples],
            trs=[sample.tr for sample in samples],
            scans=[self._scans(sample) for sample in samples],
            seeds=[content_key(f"{self._seed}:{index}".encode()) % 2**62 for index in indices or [0]],
            is_filler=not indices,
        )
        if self._targets is not None:
            lengths, stimuli = zip(*(shot for sample in samples for shot in sample.shots), strict=True)
            shown = stimuli if indices else (None,) * len(stimuli)
            batch.labels = Labels(
                shot_lengths=torch.tensor(lengths),
                captions=[None if s is None else self._store.caption(s) for s in shown],
                targets={name: table.gather(shown) for name, table in self._targets.items()},
                objects=[() if s in (BLANK, None) else self._store.stimuli[s].labels for s in shown],
                pairing=[sample.pairing for sample in samples],
                splices=[sample.splice if sample.name == PROBE else 0 for sample in samples],
            )
        return batch

    def completed(self, batch: Batch) -> Batch:
        """With the targets that are computed as they are needed. That takes the main process's device."""
        for name, target in batch.labels.targets.items() if batch.labels and self._targets else ():
            self._targets[name].complete(target)  # type: ignore[index]
        return batch

    def _scans(self, sample: Sample) -> torch.Tensor:
        return torch.cat(
            [sum(self._repeats(piece), torch.zeros(())) / len(piece.take.repeats) for piece in sample.pieces]
        )

    def _repeats(self, piece: Piece) -> Iterator[torch.Tensor]:
        for r in piece.take.repeats:
            scans = torch.from_numpy(self._store.scans(r.subject, r.start + piece.first_scan, piece.n_scans))
            yield scans if r.tr else z_score(scans, self._statistics[r.subject], r.session)


class BatchLoader(DataLoader):
    """Of a `SampleDataset`."""

    dataset: SampleDataset

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return map(self.dataset.completed, super().__iter__())
