"""This project's own recipe: ridge regression through a shared space, read as evidence."""

import itertools
import logging
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import pydantic
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels, SubjectSize, covering_shots
from fmri_decode.datamodules.content import fit_content
from fmri_decode.datamodules.examples import MAX_STIMULI, Describer, examples_of, unlabelled_stretches
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.io.progress import stage
from fmri_decode.lightning_modules.boundary import cut_counts, cut_metrics, splice_columns
from fmri_decode.lightning_modules.caption import caption_metrics
from fmri_decode.lightning_modules.decoding import predicted_lengths
from fmri_decode.lightning_modules.task import Columns, MissingData, Task
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.linear.decoder import LinearDecoder, Viewers, values_held
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.readout import Content, Shots
from fmri_decode.models.linear.shared_space import MIN_MOMENTS
from fmri_decode.models.linear.subject import Settings
from fmri_decode.models.precision import full_precision
from fmri_decode.predictions import DecodedShot
from fmri_decode.registry import TargetName

log = logging.getLogger(__name__)

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)
MIN_SHOTS = 4
MAX_MEANING_WIDTH, COPIES_OF_TARGETS = 1024, 3
MAX_UNKNOWN_SHARE = 0.1


class EvidenceTask(Task):
    """Finds shots, captions and pictures from a cross-validated ridge, and says how far to trust each.

    It is fitted in closed form, but for the caption writer. docs/recipes.md describes the method.

    Args:
        targets: Names under `model.targets` to decode for the renderer. Those that the data lacks are left out.
        meaning: The target that embeds captions. With null, captions are compared by their words alone.
        dimensions: Of the code that the voxels are regressed on.
        penalties: Multiples of the number of voxels, chosen among by cross-validation on the training data.
        write: Whether a caption writer is trained, where the captions are many sentences that do not recur.
        further_text: A .txt file of more captions for the writer, one on each line. They need no brain data.
        recombine: Whether, without a writer, captions are also made by exchanging words of training captions.
        max_shift: By how many scans, either way, the store's lag may be corrected.
    """

    scores_cuts = reads_viewers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Annotated[Sequence[str], TargetName()] = ("pixels",),
        meaning: Annotated[str | None, TargetName()] = "text",
        dimensions: PositiveInt = 64,
        penalties: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = PENALTIES,
        write: bool = True,
        further_text: str | None = None,
        recombine: bool = True,
        max_shift: NonNegativeInt = 2,
    ) -> None:
        super().__init__()
        self.shapes = {name: info.targets[name] for name in targets if name in info.targets}
        if not self.shapes and info.longest_caption is None:
            raise MissingData("the training data has neither captions nor pictures")
        width = info.targets[meaning][-1] if meaning and meaning in info.targets else 0
        self._describe = Describer(list(self.shapes), meaning, width)
        # An embedding of tokens is compared by their mean, which is no value of that target.
        self._meaning = meaning if width and len(info.targets[meaning or ""]) == 1 and meaning not in targets else None
        self._subjects, self._is_run = list(info.n_voxels), info.kind == "runs"
        self.dimensions, self.penalties, self.recombine = dimensions, penalties, recombine
        self.write, self.further_text, self.max_shift = write, further_text, max_shift
        self._fitted: LinearDecoder | None = None

    @property
    def decoder(self) -> LinearDecoder:
        assert self._fitted is not None
        return self._fitted

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self._fitted) if self._fitted else {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        reader = pydantic.TypeAdapter(LinearDecoder | None, config={"arbitrary_types_allowed": True})  # type: ignore[var-annotated]
        self._fitted = reader.validate_python(state or None)

    @classmethod
    def memory_needed(cls, options: Mapping[str, Any], sizes: Sequence[SubjectSize], widths: Mapping[str, int]) -> int:
        # A meaning that is made of tokens is decoded as their mean.
        n_outputs = options["dimensions"] + min(widths.get(options["meaning"], 0), MAX_MEANING_WIDTH)
        n_stimuli = min(MAX_STIMULI, sum(size.n_training for size in sizes))
        for_stimuli = COPIES_OF_TARGETS * n_stimuli * sum(widths.get(name, 0) for name in options["targets"])
        return 4 * max(for_stimuli, values_held(sizes, n_outputs))

    def prepare(self, data: StoreDataModule) -> None:
        with stage("learning what was shown"):
            content = fit_content(data, self._describe, self.dimensions, self.recombine, self.write, self.further_text)
        latest: dict[str, tuple[Examples, Examples | None]] = {}

        def load(subject: str) -> tuple[Examples, Examples | None]:
            if subject not in latest:
                latest.clear()
                with stage("reading the scans"):
                    latest[subject] = self._examples(data, content, subject)
            return latest[subject]

        had_writer = content.writer is not None
        self._fitted = LinearDecoder.fit(content, self._subjects, load, self._settings(data))
        if had_writer and not content.writer:
            log.info("Captions will be chosen and not written, as written ones were clearly worse in validation.")
        self._report(self._subjects)

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        decoder, settings = self.decoder, self._settings(data)
        for subject in subjects:
            if data.labelled("train", subject):
                decoder.add_subject(subject, *self._examples(data, decoder.content, subject), settings)
            elif not decoder.add_subject(subject, self._labelled_by_others(data, subject), None, settings):
                raise UserError(
                    f"the scans of {subject!r} do not follow those of the model's viewers at the same times of the "
                    "run. Check that it is the same film, the run's name, `start` and --lag; or give a longer stretch."
                )
        self._report(subjects)

    def voxel_weights(self, subject: str) -> Tensor:
        return self.decoder.subjects[subject].projection.voxel_weights(self.decoder.shared)

    def centres(self, subject: str) -> dict[str, Tensor]:
        space = self.decoder.content.space
        centres = {name: basis.mean for name, basis in space.bases.items()}
        return centres | ({self._meaning: space.index.centre} if space.index and self._meaning else {})

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]] | None:
        if not self._is_run:
            return None
        with full_precision(torch.zeros(0)):
            return [self.decoder.segment(viewers, repeats) for viewers, repeats in _samples(batch)]

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        for subjects, (decoded, their_shots) in self._read(batch, shot_lengths, shots).items():
            with full_precision(torch.zeros(0)):
                captions = self.decoder.captions(subjects, decoded)
            for index, (shot, caption) in enumerate(zip(their_shots, captions, strict=True)):
                shot.notes["confidence"] = round(float(decoded.confidences[index]), 4)
                shot.notes["supported"] = bool(decoded.is_supported[index])
                if caption.text is not None:
                    shot.caption = caption.text
                if caption.text:
                    shot.notes["caption_origin"] = caption.origin
                    shot.notes["word_support"] = {word: round(value, 3) for word, value in caption.support.items()}

    def decode_embeddings(
        self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]
    ) -> None:
        self._read(batch, shot_lengths, shots)

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        """Captions and targets are scored on the true shots, as other tasks' are in validation, and on its own."""
        columns: Columns = {}
        true = self._decoded(features, batch, labels.shot_lengths)
        own = true
        if segmented := self.segment(features, batch):
            columns["counts"] = cut_counts(segmented, batch, labels)
            lengths = torch.tensor(predicted_lengths([cuts for cuts, _ in segmented], batch))
            found = self._decoded(features, batch, lengths)
            own = [found[shot] for shot in covering_shots(lengths, labels.shot_lengths.tolist())]
        if known := [shot for shot, caption in enumerate(labels.captions) if None not in (caption, true[shot].caption)]:
            columns["true"] = [labels.captions[shot] for shot in known]
            columns["decoded"], columns["given_cuts"] = ([some[shot].caption for shot in known] for some in (own, true))
        for name, basis in self.decoder.content.space.bases.items():
            if (target := labels.targets.get(name)) and (has := target.ids.cpu() >= 0).any():
                decoded = torch.stack([torch.from_numpy(shot.embeddings[name]).flatten() for shot in own])
                cosines = torch.cosine_similarity(decoded - basis.mean, target.values.flatten(1).cpu() - basis.mean)
                columns[f"{name}_cosine"] = cosines[has]
        return columns | {"supported": torch.tensor([shot.notes["supported"] for shot in own])}

    def observe_splices(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        return splice_columns([changes for _, changes in self.segment(features, batch) or ()], batch, labels)  # type: ignore[misc]

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics = cut_metrics(columns, 0.5) if self._is_run else {}
        scores = [metrics.pop("score")] if "score" in metrics else []
        if "true" in columns:
            metrics |= caption_metrics(columns)
            scores.append(metrics.pop("score"))
            if self._is_run:
                metrics["word_f1_on_true_shots"] = caption_metrics(columns | {"decoded": columns["given_cuts"]})[
                    "score"
                ]
        for name in filter(lambda name: name.endswith("_cosine"), columns):
            metrics[name] = columns[name].mean().item()
            scores.append((1 + metrics[name]) / 2)
        metrics["supported"] = columns["supported"].float().mean().item()
        return metrics | ({"score": sum(scores) / len(scores)} if scores else {})

    def _read(
        self, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]
    ) -> dict[tuple[str, ...], tuple[Shots, list[DecodedShot]]]:
        """Give the ``shots`` their embeddings, and return them with their readings, grouped by their viewers."""
        index, remaining = self.decoder.content.space.index, iter(shots)
        readings, shots_of = defaultdict(list), defaultdict(list)
        for (viewers, repeats), lengths in zip(_samples(batch), _by_sample(shot_lengths, batch), strict=True):
            with full_precision(torch.zeros(0)):
                decoded, targets = self.decoder.decode(viewers, lengths, repeats)
            embeddings = {name: values.view(-1, *self.shapes[name]) for name, values in targets.items()}
            if index and self._meaning:
                embeddings[self._meaning] = index.centre + decoded.meanings
            for row, shot in enumerate(itertools.islice(remaining, len(lengths))):
                shot.embeddings |= {name: values[row].numpy() for name, values in embeddings.items()}
                shots_of[tuple(viewers)].append(shot)
            readings[tuple(viewers)].append(decoded)
        return {subjects: (Shots.joined(parts), shots_of[subjects]) for subjects, parts in readings.items()}

    def _decoded(self, features: Features, batch: Batch, lengths: Tensor) -> list[DecodedShot]:
        self.decode(features, batch, lengths, shots := list(map(DecodedShot, lengths.tolist())))
        return shots

    def _report(self, subjects: Sequence[str]) -> None:
        content = "open-ended" if self.decoder.content.is_open_ended else "recurring"
        log.info("The content is %s. Cross-validation within the training split gave:", content)
        for subject in subjects:
            log.info("  %s: %s.", subject, self.decoder.subjects[subject].describe())

    def _settings(self, data: StoreDataModule) -> Settings:
        is_continuous = self._is_run and not data.synthesis.n_test
        pictures = [name for name, shape in self.shapes.items() if len(shape) == 3 and not self._is_run]
        return Settings(self.penalties, self.max_shift if is_continuous else 0, is_continuous, pictures, data.device)

    def _examples(self, data: StoreDataModule, content: Content, subject: str) -> tuple[Examples, Examples | None]:
        """Read a subject's training and validation examples, and refuse those that cannot be fitted."""
        training = examples_of(data, "train", subject, content.space, self._describe)
        if training is None:
            raise UserError(
                f"subject {subject!r} has no labelled training data. Give their events, or fit on the others with "
                "--data.subjects and add them with `decode-cli adapt`."
            )
        if len(training.lengths) < MIN_SHOTS:
            raise UserError(f"subject {subject!r} has under {MIN_SHOTS} training shots or stimuli. Add more.")
        shown = Counter(caption for caption in training.captions if caption)
        lacking = [caption for caption in shown.keys() - set(content.space.texts) if shown[caption] > 2]
        if not content.is_open_ended and sum(map(shown.__getitem__, lacking)) > MAX_UNKNOWN_SHARE * shown.total():
            raise UserError(
                f"subject {subject!r} saw captions that the model can never give, such as {min(lacking)!r}. "
                "Fit a new model on this subject, or on all subjects together."
            )
        return training, examples_of(data, "val", subject, content.space, self._describe)

    def _labelled_by_others(self, data: StoreDataModule, subject: str) -> Examples:
        """Label a new viewer's training scans with what the model's viewers saw at the same times of the same run."""
        shared, width = self.decoder.shared, len(self.decoder.content.space.joint.axes)
        if not (shared and self._is_run):
            raise UserError(
                f"the model holds no shared response to a film, so {subject!r} needs labels. Give their events, or "
                "fit the model again on runs that its subjects saw in common."
            )
        examples = shared.labelled(unlabelled_stretches(data, subject), width)
        if examples is None or len(examples.lengths) < MIN_SHOTS:
            raise UserError(
                f"subject {subject!r} shares under {MIN_MOMENTS} scans or {MIN_SHOTS} shots with the model's training "
                "time. Name each run as in the model's manifest, and give a stretch that was in train there."
            )
        return examples


def _samples(batch: Batch) -> Iterator[tuple[Viewers, int]]:
    """Yield each sample's scans by subject, on the CPU, and the number of recordings that they are the mean of."""
    for viewers, repeats in zip(batch.showings, batch.repeats or [1] * len(batch.scans), strict=True):
        yield {subject: scans.cpu().float() for subject, scans in viewers.items()}, repeats


def _by_sample(shot_lengths: Tensor, batch: Batch) -> Sequence[Tensor]:
    return shot_lengths.cpu().split(torch.bincount(torch.tensor(batch.samples_of(shot_lengths))).tolist())
