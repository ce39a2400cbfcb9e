"""This module decodes a store's test split into a folder, plainly or as a control."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lightning import Callback, LightningModule, Trainer

from fmri_decode.batch import Batch
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.datamodules.controls import with_shuffled_scans
from fmri_decode.datamodules.normalise import of_newcomer
from fmri_decode.datamodules.pooling import pooled_samples
from fmri_decode.datamodules.samples import Sample
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError
from fmri_decode.inference.candidates import Candidate
from fmri_decode.inference.identification import CandidateScorer
from fmri_decode.lightning_modules.multitask import MultiTask
from fmri_decode.lightning_modules.true_shots import from_labels
from fmri_decode.predictions import MARKS, SYNTHETIC, Control, Decoded
from fmri_decode.renderers.renderer import Renderer, build_renderer
from fmri_decode.renderers.writer import FolderWriter
from fmri_decode.splitting.overlap import Overlap

log = logging.getLogger(__name__)


@dataclass
class Predictor:
    """This decodes the test split of ``data`` with ``model``. Both have been restored from ``checkpoint``."""

    trainer: Trainer
    model: MultiTask
    data: StoreDataModule
    checkpoint: Checkpoint

    def write(
        self,
        folder: Path,
        gallery: Path | None,
        control: Control | None = None,
        *,
        render: bool = True,
        pool: bool = False,
        candidates: Sequence[Candidate] = (),
    ) -> None:
        """Decode into ``folder``, after what it already holds. With ``pool``, viewers of one showing go together."""
        data, store = self.data, self.data.store
        newcomers = self._admit_newcomers()
        data.setup("predict")
        if control and (pool or candidates):
            raise UserError("--control cannot be combined with --pool or --candidates. Leave one out.")
        samples, overlap = self._samples(control), data.provenance.overlap(store, "test")
        samples = pooled_samples(samples) if pool else samples
        common = {"model": self.checkpoint.identity, "simulated": store.simulated, "control": control}
        common["split"] = store.tests_validation and "val"
        marks = {sample.key: _marks(sample, overlap, newcomers, common) for sample in samples}
        device = self.trainer.strategy.root_device
        scorer = CandidateScorer(self.model, candidates, device) if candidates else None
        writer = FolderWriter(folder, self._renderer(gallery) if render else None, marks)
        if control == "ceiling":
            for decoded in self._true(samples):
                writer.write(decoded)
        elif marks.keys() - writer.done:
            loader = data.in_order(with_shuffled_scans(samples) if control == "shuffled" else samples, done=writer.done)
            self.trainer.callbacks.append(_Write(writer, scorer))  # type: ignore[attr-defined]
            self.trainer.predict(self.model, loader, return_predictions=False)
        collectives.on_first(lambda: self.model.summary(data.provenance).write(folder))
        collectives.on_first(lambda: writer.write_centres(self.model.centres))
        writer.finish()

    def _admit_newcomers(self) -> set[str]:
        """Let the data serve the test subjects who had no training data, if the model decodes such, and name them."""
        store, known = self.data.store, self.data.provenance
        tested = {subject for subject in store.subjects if store.select("test", known.kind, subject)}
        if not (self.model.decodes_new_subjects and (newcomers := tested - known.n_voxels.keys())):
            return set()
        log.info("These have no training data, and are decoded by the others' maps: %s.", ", ".join(sorted(newcomers)))
        statistics = {subject: of_newcomer(store, subject) if known.kind == "trials" else {} for subject in newcomers}
        self.data.adopt(known.with_newcomers(statistics), "predict")
        return newcomers

    def _samples(self, control: Control | None) -> list[Sample]:
        path = self.data.store.path
        if control == "decoys":
            probes = self.data.probes("test")
            if all(len(probe.shots) > 1 for probe in probes):
                raise UserError(f"{path} allows no decoy splice. They need test runs with repeated or long shots.")
            return [replace(probe, name=f"{SYNTHETIC}{number:04d}") for number, probe in enumerate(probes)]
        if not (samples := self.data.held_out("test", labelled_only=control == "ceiling")):
            raise UserError(f"{path} has no labelled test data to render. Give a store that has.")
        return samples

    def _true(self, samples: Sequence[Sample]) -> Iterator[list[Decoded]]:
        self.data.load_targets(self.model.embedders(self.trainer.strategy.root_device), "test")
        batches = self.data.in_order(samples, "test")
        return (from_labels(batch, self.model.decoding_seed) for batch in batches if not batch.is_filler)

    def _renderer(self, gallery: Path | None) -> Renderer:
        model, store, provenance = self.model, self.data.store, self.data.provenance
        if not gallery and provenance.picture_size and store.fingerprint == provenance.pictures_from[1]:
            gallery = store.path  # the training store, wherever it now lies
        device = self.trainer.strategy.root_device
        return build_renderer(model, provenance, device, gallery, store.simulated, self.data.cache_dir)


class _Write(Callback):
    def __init__(self, writer: FolderWriter, scorer: CandidateScorer | None) -> None:
        self._writer, self._scorer = writer, scorer

    def on_predict_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Sequence[Decoded], batch: Batch, *_: Any, **__: Any
    ) -> None:
        if self._scorer:
            for decoded, subject in zip(outputs, batch.subjects, strict=False):  # a filler batch has no outputs
                self._scorer.add_to(decoded, subject)
        self._writer.write(outputs)


def _marks(
    sample: Sample,
    overlap: Overlap,
    newcomers: set[str],
    common: dict[str, Any],
) -> dict[str, Any]:
    """Say where a sample's scans are from, for its line of the predictions."""
    seen, films = overlap.recordings, overlap.seconds
    runs = [piece.take.first for piece in sample.pieces]
    parts = [{"run": p.take.first.name, "first_scan": p.first_scan, "n_scans": p.n_scans} for p in sample.pieces]
    marks = {
        "parts": not sample.is_whole and parts,
        "viewers": {viewer.subject: viewer.pieces[0].take.first.name for viewer in sample.viewers},
        "start": sample.tr and round(sample.pieces[0].take.first.source_offset * sample.tr, 6),
        "signal": sample.tr and sample.pieces[0].take.first.signal_name,
        **common,
        "new_subject": any(viewer.subject in newcomers for viewer in sample.viewers or [sample]),
        "seen_seconds": {run.name: films[run.subject, run.name] for run in runs if (run.subject, run.name) in films},
        "seen_in_training": any(
            (viewer.subject, piece.take.first.name) in seen
            for viewer in sample.viewers or [sample]
            for piece in viewer.pieces
        ),
    }
    assert marks.keys() == MARKS
    return {key: value for key, value in marks.items() if value}
