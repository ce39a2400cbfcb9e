"""Fit and score this project's own recipe: ridge regression through a shared space, read as evidence.

`models.linear.decoder` explains the method.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fmri_decode.batch import Batch, Features, Labels, SubjectSize, covering_shots
from fmri_decode.datamodules.content import fit_content
from fmri_decode.datamodules.examples import MAX_STIMULI, Describer, examples_of, unlabelled_stretches
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.errors import UserError
from fmri_decode.inference.decoding import predicted_lengths
from fmri_decode.inference.evidence import EvidenceDecoder
from fmri_decode.io.progress import stage
from fmri_decode.lightning_modules.boundary import cut_counts, cut_metrics, splice_columns
from fmri_decode.lightning_modules.caption import caption_metrics
from fmri_decode.lightning_modules.closed_form import ClosedFormTask
from fmri_decode.lightning_modules.task import Columns
from fmri_decode.models.linear.decoder import LinearDecoder, values_held
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.readout import Content
from fmri_decode.models.linear.shared_space import MIN_MOMENTS
from fmri_decode.models.linear.subject import Settings
from fmri_decode.predictions import DecodedShot

log = logging.getLogger(__name__)

MIN_SHOTS = 4
MAX_MEANING_WIDTH, COPIES_OF_TARGETS = 1024, 3
MAX_UNKNOWN_SHARE = 0.1


class EvidenceTask(EvidenceDecoder, ClosedFormTask):
    """This finds shots, captions and pictures by cross-validated ridge, and says how far to trust each.

    This class fits and scores it. `EvidenceDecoder` has its options, its state and its decoding.
    """

    scores_cuts = True

    @property
    def _describe(self) -> Describer:
        return Describer(list(self.shapes), self.meaning, self.meaning_width)

    @classmethod
    def memory_needed(cls, options: Mapping[str, Any], sizes: Sequence[SubjectSize], widths: Mapping[str, int]) -> int:
        # A meaning that is made of tokens is decoded as their mean.
        n_outputs = options["dimensions"] + min(widths.get(options["meaning"], 0), MAX_MEANING_WIDTH)
        n_stimuli = min(MAX_STIMULI, sum(size.n_training for size in sizes))
        for_stimuli = COPIES_OF_TARGETS * n_stimuli * sum(widths.get(name, 0) for name in options["targets"])
        return 4 * max(for_stimuli, values_held(sizes, n_outputs))

    def fit(self, data: StoreDataModule) -> None:
        """Learn what was shown, and then fit the `LinearDecoder`, with one subject's scans in memory at a time."""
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
        """Fit new subjects on their own labels or, if they have none, on what the model's viewers saw at the time."""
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

    def observe(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        """Score captions and targets on the predicted shots, and captions also on the true ones, as other tasks do."""
        columns: Columns = {}
        on_true_shots = self._decoded(features, batch, labels.shot_lengths)
        on_predicted_shots = on_true_shots
        if segmented := self.segment(features, batch):
            columns["counts"] = cut_counts(segmented, batch, labels)
            lengths = torch.tensor(predicted_lengths([cuts for cuts, _ in segmented], batch))
            predicted = self._decoded(features, batch, lengths)
            on_predicted_shots = [predicted[shot] for shot in covering_shots(lengths, labels.shot_lengths.tolist())]
        known = [
            shot
            for shot, caption in enumerate(labels.captions)
            if None not in (caption, on_true_shots[shot].caption, on_predicted_shots[shot].caption)
        ]
        if known:
            columns["true"] = [labels.captions[shot] for shot in known]
            columns["decoded"] = [on_predicted_shots[shot].caption for shot in known]
            columns["given_cuts"] = [on_true_shots[shot].caption for shot in known]
        for name, basis in self.decoder.content.space.bases.items():
            if (target := labels.targets.get(name)) and (has_target := target.ids.cpu() >= 0).any():
                decoded = torch.stack(
                    [torch.from_numpy(shot.embeddings[name]).flatten() for shot in on_predicted_shots]
                )
                cosines = torch.cosine_similarity(decoded - basis.mean, target.values.flatten(1).cpu() - basis.mean)
                columns[f"{name}_cosine"] = cosines[has_target]
        return columns | {"supported": torch.tensor([shot.notes["supported"] for shot in on_predicted_shots])}

    def observe_splices(self, features: Features, batch: Batch, labels: Labels) -> Columns:
        return splice_columns([changes for _, changes in self.segment(features, batch) or ()], batch, labels)  # type: ignore[misc]

    def summarise(self, columns: Columns) -> dict[str, float]:
        metrics = cut_metrics(columns, 0.5) if self._is_run else {}
        scores = [metrics.pop("score")] if "score" in metrics else []
        if any(columns.get("true", ())):  # of pictures without captions, only the blanks have one
            metrics |= caption_metrics(columns)
            scores.append(metrics.pop("score"))
            if self._is_run:
                on_true_shots = caption_metrics(columns | {"decoded": columns["given_cuts"]})
                metrics["word_f1_on_true_shots"] = on_true_shots["score"]
        for name in filter(lambda name: name.endswith("_cosine"), columns):
            metrics[name] = columns[name].mean().item()
            scores.append((1 + metrics[name]) / 2)
        metrics["supported"] = columns["supported"].float().mean().item()
        return metrics | ({"score": sum(scores) / len(scores)} if scores else {})

    def _decoded(self, features: Features, batch: Batch, lengths: Tensor) -> list[DecodedShot]:
        shots = [DecodedShot(n_scans) for n_scans in lengths.tolist()]
        self.decode(features, batch, lengths, shots)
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
