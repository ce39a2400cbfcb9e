"""Read samples from a store into batches."""

import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset

from fmri_decode.batch import Batch, Labels
from fmri_decode.datamodules.normalise import Statistics, is_known, z_score
from fmri_decode.datamodules.samples import PROBE, Piece, Sample
from fmri_decode.datamodules.streams import Samples
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.errors import STOP_SIGNALS
from fmri_decode.store import BLANK, Split, Store, content_key

CaptionUse = Literal["drawn", "first", "mean"]
"""This says which of a stimulus's captions is a shot's label and text target. With `mean`, the label is the first."""


class SampleDataset(Dataset[Batch]):
    """This reads a whole batch at a time. If ``targets`` is None, batches carry no labels at all.

    With ``as_stored``, large targets stay in half precision.
    """

    def __init__(
        self,
        store: Store,
        samples: Samples,
        statistics: Mapping[Split, Statistics],
        targets: Mapping[str, TargetTable] | None,
        seed: int,
        caption_use: CaptionUse,
        as_stored: bool = False,
    ) -> None:
        self._store, self._samples, self._statistics, self._targets = store, samples, statistics, targets
        self._seed, self._caption_use, self._as_stored = seed, caption_use, as_stored

    def __getitem__(self, indices: Sequence[int]) -> Batch:
        """Read the samples at these ``indices``. No indices give a filler: the first sample, with nothing shown."""
        samples = [self._samples[index] for index in indices or [0]]
        batch = Batch(
            subjects=[sample.subject for sample in samples],
            names=[sample.name for sample in samples],
            trs=[sample.tr for sample in samples],
            scans=[self._scans(sample) for sample in samples],
            seeds=[content_key(f"{self._seed}:{index}".encode()) % 2**62 for index in indices or [0]],
            is_filler=not indices,
            repeats=[len(sample.pieces[0].take.repeats) for sample in samples],
            next_scans=list(map(self._next_scan, samples)),
            is_synthetic=[sample.is_synthetic for sample in samples],
        )
        batch.lacks_baseline = [any(map(self._lacks_baseline, sample.viewers or [sample])) for sample in samples]
        if samples[0].viewers:
            batch.viewers = [{viewer.subject: self._scans(viewer) for viewer in sample.viewers} for sample in samples]
        if self._targets is not None:
            lengths, stimuli = zip(*(shot for sample in samples for shot in sample.shots), strict=True)
            shown = stimuli if indices else (None,) * len(stimuli)
            draws = self._draws(samples, indices or [0])
            target_draws = None if self._caption_use == "mean" else draws
            batch.labels = Labels(
                shot_lengths=torch.tensor(lengths),
                captions=list(map(self._caption, shown, draws)),
                targets={
                    name: table.gather(shown, target_draws, self._as_stored) for name, table in self._targets.items()
                },
                objects=[() if s in (BLANK, None) else self._store.stimuli[s].labels for s in shown],
                pairing=[sample.pairing for sample in samples],
                splices=[sample.splice if sample.name == PROBE else 0 for sample in samples],
            )
        return batch

    def completed(self, batch: Batch) -> Batch:
        """Fill in the batch's targets that are not cached, which needs the main process's device."""
        if batch.labels and self._targets:
            for name, target in batch.labels.targets.items():
                self._targets[name].complete(target)
        return batch

    def _draws(self, samples: Sequence[Sample], indices: Sequence[int]) -> list[int]:
        """Give each shot its `Target.draws`, from the seed and the sample's index alone, so that any process agrees."""
        return [
            content_key(f"{self._seed}:{index}:{shot}".encode()) if self._caption_use == "drawn" else 0
            for sample, index in zip(samples, indices, strict=True)
            for shot in range(len(sample.shots))
        ]

    def _caption(self, stimulus: int | None, draw: int) -> str | None:
        if stimulus is None:
            return None
        captions = ("",) if stimulus == BLANK else self._store.stimuli[stimulus].captions
        return captions[draw % len(captions)] if captions else None

    def _lacks_baseline(self, sample: Sample) -> bool:
        trials = [repeat for repeat in sample.pieces[0].take.repeats if not repeat.tr]
        return not all(is_known(self._statistics[trial.split][trial.subject], trial.session) for trial in trials)

    def _next_scan(self, sample: Sample) -> torch.Tensor | None:
        """Read the scan after a sample. A recording lies in one split, so that scan does too."""
        last = sample.pieces[-1]
        end = last.first_scan + last.n_scans
        if sample.is_synthetic or end == last.take.first.n_scans:
            return None
        return self._piece(Piece(last.take, end, 1))[0]

    def _scans(self, sample: Sample) -> torch.Tensor:
        pieces = list(map(self._piece, sample.pieces))
        return pieces[0] if len(pieces) == 1 else torch.cat(pieces)

    def _piece(self, piece: Piece) -> torch.Tensor:
        """Read a piece's (n_scans, n_voxels) scans, averaged over its repeats. Trials are z-scored first."""
        repeats = piece.take.repeats
        rows = np.add.outer([r.start + piece.first_scan for r in repeats], np.arange(piece.n_scans))
        scans = torch.from_numpy(self._store.gather(repeats[0].subject, rows.ravel())).view(*rows.shape, -1)
        if not repeats[0].tr:
            scans = torch.stack(
                [
                    z_score(x, self._statistics[r.split][r.subject], r.session)
                    for x, r in zip(scans, repeats, strict=True)
                ]
            )
        return scans[0] if len(repeats) == 1 else scans.mean(dim=0)


def shield_worker(_: int) -> None:
    """Make a loader's worker ignore the signals that schedulers and terminals send to every process.

    A worker must live until the fit has saved and dismisses it.
    """
    for number in (*STOP_SIGNALS, signal.SIGINT):
        if number != signal.SIGTERM:
            signal.signal(number, signal.SIG_IGN)

    def obey_parent() -> None:
        while signal.sigwaitinfo([signal.SIGTERM]).si_pid != os.getppid():
            pass
        os._exit(0)

    if hasattr(signal, "sigwaitinfo"):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=obey_parent, daemon=True).start()


class BatchLoader(DataLoader):
    """This loads the batches of a `SampleDataset`, and completes their targets in the main process."""

    dataset: SampleDataset

    def __iter__(self) -> Iterator[Batch]:  # type: ignore[override]
        return map(self.dataset.completed, super().__iter__())
