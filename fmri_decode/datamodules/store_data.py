"""Define the DataModule that serves any store."""

import copy
import hashlib
import json
import logging
import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Literal

import joblib
import torch
from lightning import LightningDataModule
from torch.utils.data import BatchSampler, DataLoader

from fmri_decode.batch import Batch, DataInfo, SubjectSize
from fmri_decode.datamodules.augmentation import Augmentation, AugmentedContents
from fmri_decode.datamodules.batching import DealtBatches, EpochBatches
from fmri_decode.datamodules.dataset import BatchLoader, CaptionUse, SampleDataset, shield_worker
from fmri_decode.datamodules.further_text import Lines
from fmri_decode.datamodules.normalise import Statistics, with_new_sessions
from fmri_decode.datamodules.provenance import Provenance
from fmri_decode.datamodules.samples import ClipRule, Sample, Take, samples_of, takes
from fmri_decode.datamodules.streams import (
    MixedStream,
    PairedStream,
    Samples,
    ShuffledStream,
    Stream,
    WindowStream,
    held_out_clips,
    limit_shots,
    splice_probes,
)
from fmri_decode.datamodules.synthesis import Splicer, Synthesis
from fmri_decode.datamodules.targets import TargetTable
from fmri_decode.distributed import collectives
from fmri_decode.errors import UserError, located
from fmri_decode.io import progress
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.splitting.overlap import copied_validation
from fmri_decode.store import BLANK, Kind, Split, Store

log = logging.getLogger(__name__)

MAX_WORKERS = 4
SPLITS_OF_STAGE: dict[str, tuple[Split, ...]] = {
    "fit": ("train", "val"),
    "validate": ("val",),
    "test": ("test",),
    "predict": ("test",),
}


class StoreDataModule(LightningDataModule):
    """Serve a store's runs or trials in batches.

    Training gets windows, clips or trials. All else gets whole runs, clips or trials, with repeats averaged.

    Args:
        store: The file that `decode-cli prepare` wrote.
        subjects: Use only these subjects.
        prefer: What to use of a store that has both runs and trials.
        captions: Train on a set that `decode-cli annotate` wrote, such as mimevis-45, in place of the store's own.
        clip: Cuts runs into fixed clips: of this many scans, or one for each of the `shots`. With `runs` they stay
            whole, and `store` follows the protocol that the store was prepared for, if any.
        window: Without clips: scans in a training window, and in each that a whole run is decoded through.
        synthesis: Synthetic multi-shot clips among the training windows.
        average_repeats: Whether training averages the repeats of a trial or run. Evaluation always does.
        same_clips: Whether each training clip comes for every subject in turn. A batch holds whole groups, so
            batch_size is rounded down to a multiple of their number.
        batch_size: Samples in a step, over all devices together.
        samples_per_epoch: Training samples between validations. By default, about one pass.
        max_val_shots: Validate on at most this many shots during a fit. `validate` always uses all.
        num_workers: Loader processes. By default, training on a CUDA GPU has up to four, and all else none.
        cache_dir: Where targets are cached. By default STORE.cache, beside the store.
        seed: Draws the training samples. By default, `seed_everything`.
        cache_targets: With false, the frozen models run at every step, and nothing is written.
        augmentation: Altered pictures and captions as the targets of training batches.
        content: Whether what was shown is a few classes or open-ended. By default, the training captions decide.
    """

    def __init__(
        self,
        store: str | None = None,
        subjects: list[str] | None = None,
        prefer: Literal["runs", "trials"] = "runs",
        captions: str | None = None,
        clip: int | Literal["store", "shots", "runs"] = "store",
        window: int = 16,
        synthesis: Synthesis = Synthesis(),  # noqa: B008 - jsonargparse reads the nested defaults from it
        average_repeats: bool = True,
        same_clips: bool = False,
        batch_size: int = 32,
        samples_per_epoch: int | None = None,
        max_val_shots: int | None = None,
        num_workers: int | None = None,
        cache_dir: str | None = None,
        seed: int | None = None,
        cache_targets: bool = True,
        augmentation: Augmentation = Augmentation(),  # noqa: B008
        content: Literal["auto", "classes", "open-ended"] = "auto",
    ) -> None:
        super().__init__()
        if store is None:
            raise UserError("no store is named. Pass --data.store, a file made by `decode-cli prepare`.")
        for name, value, minimum in [
            ("window", window, 2),
            ("clip", clip if isinstance(clip, int) else None, 1),
            ("batch_size", batch_size, 1),
            ("samples_per_epoch", samples_per_epoch, 1),
            ("max_val_shots", max_val_shots, 1),
            ("num_workers", num_workers, 0),
            ("seed", seed, 0),
        ]:
            if value is not None and value < minimum:
                raise UserError(f"data.{name} is {value}. It must be at least {minimum}.")
        self.store = Store(store, captions, subjects)
        self.same_clips, self.cache_targets = same_clips, cache_targets
        self.clip: ClipRule | None
        if clip == "store":
            self.clip = self.store.settings.get("clip")
        else:
            self.clip = None if clip == "runs" else clip
        self.prefer, self.window, self.synthesis = prefer, window, synthesis
        self.average_repeats, self.max_val_shots = average_repeats, max_val_shots
        self.batch_size, self.samples_per_epoch = batch_size, samples_per_epoch
        self.num_workers, self.seed = num_workers, seed or 0
        self.cache_dir = Path(cache_dir) if cache_dir else None
        self._targets: dict[Split, dict[str, TargetTable]] = {}
        self._text_embedders: dict[str, Embedder] = {}
        self.augmentation, self.content = augmentation, content
        self._augmented_targets: dict[str, TargetTable] = {}
        self._stage = ""
        self.separate_subjects = False
        """Whether a held-out batch has one subject only, as a model with adapters for some needs."""
        self.keeps_neighbours = False
        """Whether a training batch is divided among the processes in pairs of samples, as MixCo needs."""
        self._resumed_at = 0, 0

    def resume_at(self, epoch: int, n_batches_done: int) -> None:
        """Start the training batches where an interrupted fit stopped."""
        self._resumed_at = epoch, n_batches_done

    @cached_property
    def provenance(self) -> Provenance:
        """Describe the training data. It is measured on this store, unless a checkpoint's has been adopted."""
        if kind := self.store.kind_to_train(self.prefer):
            with progress.stage("measuring the training scans"):
                measured = Provenance.of(self.store, kind)
            return measured if self.content == "auto" else replace(measured, has_classes=self.content == "classes")
        raise UserError(f"{self.store.path} has no training data. Prepare it with labelled rows in train.")

    @cached_property
    def _statistics(self) -> dict[Split, Statistics]:
        """Give what normalises each split's trials. No split's own reach an earlier one."""
        training = self.provenance.statistics
        validation = with_new_sessions(training, self.store, "val")
        known = {subject: validation[subject] | sessions for subject, sessions in training.items()}
        return {"train": training, "val": validation, "test": with_new_sessions(known, self.store, "test")}

    @property
    def kind(self) -> Kind:
        """Say whether the model's data are "runs" or "trials"."""
        return self.provenance.kind

    @property
    def training_batch_size(self) -> int:
        """Give ``batch_size``, rounded down so that no batch splits a group of ``same_clips``."""
        return self.batch_size - self.batch_size % self._group_size

    @property
    def _group_size(self) -> int:
        if not self.same_clips:
            return 1
        n_subjects = sum(bool(self.store.select("train", self.kind, subject)) for subject in self.store.subjects)
        return min(n_subjects, self.batch_size)

    def setup(self, stage: str) -> None:
        """Refuse a stage whose splits are empty, do not fit the model, or hold what it was trained on."""
        if stage == self._stage:
            return
        self._stage = stage
        for split in SPLITS_OF_STAGE[stage]:
            if not any(stage == "predict" or r.shots for r in self.store.recordings(split, self.kind)):
                raise UserError(self._why_empty(stage, split))
            self.provenance.check(self.store, split)
        if stage in ("validate", "test") and (seen := self._seen_in(split)):
            subject, name = min(seen)
            raise UserError(
                f"{self.store.path}: {len(seen)} of the {split} {self.kind}, such as {name!r} of {subject!r}, "
                f"hold recordings or stimuli that this model was trained or validated on. Take them out of {split}."
            )

    def adopt(self, provenance: Provenance, stage: str) -> None:
        """Take a trained model's ``provenance`` in place of this store's own, and check the ``stage`` against it."""
        if stage == "fit" and provenance.fingerprint != self.store.fingerprint:
            raise UserError(
                f"{self.store.path} is not the store that this model was trained on. Use `decode-cli fit --init_from`."
            )
        self.provenance, self._stage = provenance, ""
        self.__dict__.pop("_statistics", None)
        self.setup(stage)

    def _seen_in(self, split: Split) -> set[tuple[str, str]]:
        overlap = self.provenance.overlap(self.store, split)
        return overlap.recordings | overlap.seconds.keys()

    def load_targets(self, embedders: Mapping[str, Embedder], stage: str) -> None:
        """Find in the cache, or compute, the targets of a stage's splits. Those that the data lacks are left out.

        Args:
            embedders: The embedder of each target, by the target's name.
            stage: `fit`, `validate`, `test` or `predict`.
        """
        # Copied before they load their networks, which must not stay in memory through the fit.
        self._text_embedders = {name: copy.copy(e) for name, e in embedders.items() if e.modality == "text"}
        for split in SPLITS_OF_STAGE[stage]:
            stimuli = self.store.shown(split, self.kind)
            is_test = split == "test"  # which nothing is fitted on, so its other captions would only fill the cache
            tables = {
                name: TargetTable(self.store, stimuli, embedder, self.cache_dir, self.cache_targets, is_test)
                for name, embedder in embedders.items()
            }
            self._targets[split] = {name: table for name, table in tables.items() if table.rows}
        if stage == "fit" and self.augmentation.views:
            self._load_augmented_targets(embedders)

    def _load_augmented_targets(self, embedders: Mapping[str, Embedder]) -> None:
        if not (names := [name for name in self.augmentation.targets if name in self._targets["train"]]):
            raise UserError(
                f"data.augmentation.targets is {self.augmentation.targets}, but training has the targets "
                f"{list(self._targets['train'])}. Name some of those, or set data.augmentation.views to 0."
            )
        contents, stimuli = AugmentedContents(self.store, self.augmentation), self.store.shown("train", self.kind)
        self._augmented_targets = {
            name: TargetTable(
                self.store, stimuli, embedders[name], self.cache_dir, self.cache_targets, contents=contents
            )
            for name in names
        }

    def subject_sizes(self) -> list[SubjectSize]:
        """Count what a fit would read of each subject who has training data, without reading it."""
        kind = self.store.kind_to_train(self.prefer)

        def n_scans(split: Split, subject: str) -> int:
            recordings = (recording for recording in self.store.recordings(split, kind, subject) if recording.shots)
            return sum(take.first.n_scans for take in takes(recordings, self.average_repeats or split != "train"))

        return [
            SubjectSize(subject.n_voxels, n_training, n_scans("val", name))
            for name, subject in self.store.subjects.items()
            if (n_training := n_scans("train", name))
        ]

    @property
    def device(self) -> torch.device:
        """Give the trainer's device, for a task that prepares before it has been moved there."""
        return self.trainer.strategy.root_device if self.trainer else torch.device("cpu")

    def info(self) -> DataInfo:
        """Give the `DataInfo` from which a model is built. It has targets once `load_targets` has run for `fit`."""
        shown = [self.store.stimuli[s] for s in self.store.shown("train", self.kind) if s != BLANK]
        layouts = {subject: self.store.voxels(subject) for subject in self.provenance.n_voxels}
        return DataInfo(
            kind=self.kind,
            n_voxels=self.provenance.n_voxels,
            window=self._longest_sample(),
            targets={name: table.shape for name, table in self._targets.get("train", {}).items()},
            longest_caption=max(
                (caption for stimulus in shown for caption in stimulus.captions), key=len, default=None
            ),
            flat_maps={s: (v.grid, torch.tensor(v.indices)) for s, v in layouts.items() if len(v.grid) == 2},
            classes=self.store.classes or sorted({label for stimulus in shown for label in stimulus.labels}),
        )

    @cached_property
    def captions_digest(self) -> str:
        """Hash the captions of training and validation, as model-labelled ones lie outside the store's fingerprint."""
        shown = [*self.store.shown("train", self.kind), *self.store.shown("val", self.kind)]
        return hashlib.sha256(json.dumps(list(map(self.store.caption, shown))).encode()).hexdigest()[:32]

    def training_targets(self, name: str) -> TargetTable:
        """Give the training split's table of the target ``name``, once `load_targets` has run.

        The table's `of_captions(captions)` gives the (len(captions), ...) embeddings of single training captions.
        """
        return self._targets["train"][name]

    def targets_of(self, split: Split) -> Mapping[str, TargetTable]:
        """Give the tables of the targets that a split has, once `load_targets` has run."""
        return self._targets.get(split, {})

    def embed_texts(self, name: str, texts: Sequence[str]) -> TargetTable:
        """Embed ``texts`` that no stimulus has, as the target ``name``. The table's stimuli number the texts."""
        embedder, contents = copy.copy(self._text_embedders[name]), Lines(self.store, texts)
        return TargetTable(
            self.store, range(len(texts)), embedder, self.cache_dir, self.cache_targets, contents=contents
        )

    def labelled(self, split: Split, subject: str | None = None) -> list[Sample]:
        """List each labelled run, clip or trial of a split, in the order of `whole`."""
        return self._samples(split, subject)

    def recorded(self, split: Split, subject: str) -> list[Sample]:
        """List each run, clip or trial of a subject in a split, labelled or not."""
        return self._samples(split, subject, labelled_only=False)

    def unlabelled(self, samples: Sequence[Sample]) -> Iterator[Batch]:
        """Yield the scans of the ``samples`` once in every process, with no labels."""
        yield from self._loader(samples, self._in_batches(samples), None)

    def whole(self, split: Split, subject: str) -> Iterator[Batch]:
        """Yield each labelled run, clip or trial of a subject once in every process, for closed-form methods.

        Args:
            split: `train`, `val` or `test`.
            subject: The subject's name.

        Yields:
            Each `Batch`, with its labels. A text target is the mean over the stimulus's captions.
        """
        yield from self.to_fit(self._samples(split, subject), split)

    def as_training(self, split: Split, subject: str | None = None) -> list[Sample]:
        """Do as `labelled`, but keep repeats apart wherever training does. This is for fitting on validation data."""
        return self._samples(split, subject, as_training=True)

    def to_fit(self, samples: Sequence[Sample], split: Split) -> Iterator[Batch]:
        """Do as `whole` for these ``samples`` of a split."""
        yield from self._loader(samples, self._in_batches(samples), split, "mean")

    def in_order(
        self, samples: Sequence[Sample], targets_of: Split | None = None, done: Container[tuple[str, str]] = ()
    ) -> DataLoader:
        """Load this process's batches of the ``samples``, with no labels unless their targets' split is named.

        Batches are left out whose every (subject, name) is ``done``.
        """
        batches = [batch for batch in self._in_batches(samples) if any(samples[i].key not in done for i in batch)]
        return self._loader(samples, DealtBatches(batches), targets_of)

    def training_stream(self) -> Stream:
        """Build the endless stream of training samples: windows, clips or trials, and any synthetic clips."""
        stream: Stream
        if self.kind == "runs" and self.clip is None:
            stream = WindowStream(self._takes("train"), self.window, self.seed)
        else:
            samples = self._samples("train")
            stream = ShuffledStream(samples, len(samples), self.seed)
        if self.kind == "runs" and self.synthesis.share:
            with located(self.store.path):
                stream = MixedStream(stream, self._splicer("train"), self.synthesis, self.seed)
            if self.synthesis.n_train:
                stream = ShuffledStream(stream, self.synthesis.n_train, self.seed)
        return PairedStream(stream, self._takes("train"), self._group_size) if self.same_clips else stream

    def held_out(self, split: Split, labelled_only: bool = True) -> list[Sample]:
        """List the samples of a split that are validated, tested or predicted."""
        if self.kind == "runs" and self.synthesis.n_test:
            # A subject's test clips do not depend on who else is decoded, so that any two models can be compared.
            store = self.store.with_subjects(None) if split == "test" else None
            with located(self.store.path):
                clips = held_out_clips(self._splicer(split, store), self.synthesis.n_test)
            chosen = {subject for subject in self.store.subjects if self.store.select(split, "runs", subject)}
            return [clip for clip in clips if clip.subject in chosen]
        return self._samples(split, labelled_only=labelled_only)

    def probes(self, split: Split) -> list[Sample]:
        """List splices with and without a change of content, which show whether a model finds cuts or splices."""
        return splice_probes(self._splicer(split)) if self.kind == "runs" else []

    def train_dataloader(self) -> DataLoader:
        stream = self.training_stream()
        epoch, n_done = max(self._resumed_at, (self.trainer.current_epoch if self.trainer else 0, 0))
        # An epoch that ended within a group would shift every later batch against the groups.
        length = self._group_size * math.ceil((self.samples_per_epoch or stream.one_pass) / self._group_size)
        batches = EpochBatches(length, self.training_batch_size, epoch, n_done, 2 if self.keeps_neighbours else 1)
        return self._loader(stream, batches, "train", "drawn")

    def val_dataloader(self) -> DataLoader:
        return self._scoring_loader("val", self.max_val_shots if self._stage == "fit" else None)

    def test_dataloader(self) -> DataLoader:
        return self._scoring_loader("test", None)

    def predict_dataloader(self) -> DataLoader:
        return self.in_order(self.held_out("test", labelled_only=False))

    def _scoring_loader(self, split: Split, max_shots: int | None) -> DataLoader:
        samples = self.held_out(split)
        if max_shots:
            samples = limit_shots(samples, max_shots)
        batches = self._in_batches(samples)
        first_probe = len(samples)
        samples += self.probes(split)
        batches += self._in_batches(samples, first_probe)
        limit = getattr(self.trainer, f"limit_{split}_batches", 1.0)  # which Lightning applies to each process
        if isinstance(limit, float) and limit < 1 and collectives.world_size() > 1:
            raise UserError(f"on several devices, --trainer.limit_{split}_batches must be a whole number.")
        return self._loader(samples, DealtBatches(batches[:limit] if isinstance(limit, int) else batches), split)

    def _takes(self, split: Split, subject: str | None = None, as_training: bool = False) -> list[Take]:
        is_averaged = self.average_repeats or not (as_training or split == "train")
        left_out = self._copied_validation if split == "val" else ()
        recordings = self.store.recordings(split, self.kind, subject)
        return takes((r for r in recordings if (r.subject, r.name) not in left_out), is_averaged)

    @cached_property
    def _copied_validation(self) -> set[tuple[str, str]]:
        """Name what cannot validate, as a model that had learnt training by heart would be chosen by it."""
        copies = copied_validation(self.store, self.kind)
        if copies and copies >= {(r.subject, r.name) for r in self.store.recordings("val", self.kind)}:
            raise UserError(f"{self.store.path}: all the val {self.kind} are copies of training's. Split it anew.")
        if copies:
            log.warning("%d of the val %s are copies of training's, and are left out.", len(copies), self.kind)
        return copies

    def _samples(
        self, split: Split, subject: str | None = None, labelled_only: bool = True, as_training: bool = False
    ) -> list[Sample]:
        chosen = [take for take in self._takes(split, subject, as_training) if take.first.shots or not labelled_only]
        samples = [sample for take in chosen for sample in samples_of(take, self.clip)]
        if chosen and not samples:
            raise UserError(f"{self.store.path}: the {split} runs give no clip of {self.clip}. Change --data.clip.")
        return samples

    def _splicer(self, split: Split, store: Store | None = None) -> Splicer:
        runs = takes(store.recordings(split, "runs")) if store else self._takes(split)
        return Splicer(self.store, runs, self.synthesis, blanks=self.clip != "shots")

    def _longest_sample(self) -> int:
        """Give the window in scans through which a whole run is seen, which is no longer than training's clips."""
        if self.kind != "runs" or self.clip is None:
            return self.window
        spliced = map(sum, self.synthesis.ratios) if self.synthesis.share else ()
        return max(2, *spliced, *(sample.pieces[0].n_scans for sample in self._samples("train")))

    def _in_batches(self, samples: Sequence[Sample], first: int = 0) -> list[list[int]]:
        size = 1 if any(sample.tr and sample.is_whole for sample in samples[first:]) else self.batch_size
        groups = defaultdict(list)
        for index in range(first, len(samples)):
            groups[self.separate_subjects and samples[index].subject].append(index)
        return [batch for group in groups.values() for batch in BatchSampler(group, size, drop_last=False)]

    def _loader(
        self,
        samples: Samples,
        batches: Iterable[list[int]],
        targets_of: Split | None,
        caption_use: CaptionUse = "first",
    ) -> DataLoader:
        targets = self._targets.get(targets_of, {}) if targets_of else None
        if targets and caption_use == "drawn":
            targets = targets | self._augmented_targets
        feeds_gpu = caption_use == "drawn" and self.device.type == "cuda"
        n_workers = self.num_workers
        if n_workers is None:
            n_workers = min(MAX_WORKERS, joblib.cpu_count() // torch.cuda.device_count() - 1) if feeds_gpu else 0
        dataset = SampleDataset(self.store, samples, self._statistics, targets, self.seed, caption_use, feeds_gpu)
        options = {"num_workers": max(0, n_workers), "worker_init_fn": shield_worker, "pin_memory": feeds_gpu}
        return BatchLoader(dataset, batch_size=None, sampler=batches, **options)  # type: ignore[arg-type]

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        """Widen the targets only on the device, since a large one is cached and loaded in half precision."""
        batch = super().transfer_batch_to_device(batch, device, dataloader_idx)
        for target in batch.labels.targets.values() if batch.labels else ():
            target.values = target.values.float()
        return batch

    def _why_empty(self, stage: str, split: Split) -> str:
        labelled = "" if stage == "predict" else "labelled "
        problem = f"{self.store.path} has no {labelled}{self.kind} in its {split} split, which `{stage}` needs."
        if split == "val":
            return (
                f"{problem} `prepare` draws or cuts them from train, unless that is too short or shows the same "
                "pictures throughout. Add more, and prepare the store again."
            )
        return f"{problem} Prepare a store of {self.kind} whose manifest has such rows."
