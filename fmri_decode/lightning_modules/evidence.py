"""Fit and score this project's own recipe: ridge regression through a shared space, read as evidence.

`models.linear.decoder` explains the method.
"""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import torch
from torch import Tensor

from fmri_decode.batch import Batch, Features, Labels, SubjectSize, covering_shots
from fmri_decode.datamodules.content import fit_content, varied_modalities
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
from fmri_decode.models.linear.content import Content
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.feature_spaces import MAX_AXES, MAX_DRAWN_AXES
from fmri_decode.models.linear.fitting import Settings, add_subject, fit_decoder, values_held
from fmri_decode.models.linear.shared_space import MIN_MOMENTS
from fmri_decode.predictions import DecodedShot
from fmri_decode.pretrained.embedders import Embedder
from fmri_decode.store import Split

log = logging.getLogger(__name__)

MIN_SHOTS = 4
COPIES_OF_TARGETS = 3
MAX_UNKNOWN_SHARE = 0.1


class EvidenceTask(EvidenceDecoder, ClosedFormTask):
    """Find shots, captions and pictures by cross-validated ridge, and say how far to trust each.

    This class fits and scores. Its options are described under the task decoder `evidence`, which is `EvidenceDecoder`
    and also holds its state and its decoding.
    """

    in_words = (
        "fmri-decode's linear recipe: ridge regression on weighted voxels with a model of its own errors, "
        "whose settings were chosen by cross-validation within the training data"
    )
    scores_cuts = True

    @property
    def _describe(self) -> Describer:
        splits: list[Split] = ["train", "val"] if self.fits_validation else ["train"]
        return Describer(list(self.shapes), list(self.spaces), self.meaning, self.meaning_width, splits)

    @classmethod
    def needed_targets(
        cls, options: Mapping[str, Any], embedders: Mapping[str, Embedder], data: StoreDataModule
    ) -> list[str]:
        varied = varied_modalities(data)
        spaces = (name for name in options["spaces"] if name in embedders and embedders[name].modality in varied)
        return [*options["targets"], options["meaning"], *spaces, *set(options["spaces"]) & set(options["targets"])]

    @classmethod
    def memory_needed(cls, options: Mapping[str, Any], sizes: Sequence[SubjectSize], widths: Mapping[str, int]) -> int:
        spaces = {options["meaning"], *options["spaces"]}
        max_axes = {name: MAX_DRAWN_AXES if name in options["targets"] else MAX_AXES for name in spaces}
        n_outputs = options["dimensions"] + sum(min(widths.get(name, 0), max_axes[name]) for name in spaces)
        n_stimuli = min(MAX_STIMULI, sum(size.n_training for size in sizes))
        for_stimuli = (
            COPIES_OF_TARGETS * n_stimuli * sum(widths.get(name, 0) for name in {*options["targets"], *spaces})
        )
        return 4 * max(for_stimuli, values_held(sizes, n_outputs))

    def fit(self, data: StoreDataModule) -> None:
        """Learn what was shown, and then fit the `LinearDecoder`, with one subject's scans in memory at a time."""
        options = self.dimensions, self.recombine, self.write, self.further_text
        with stage("learning what was shown"):
            content, text = fit_content(data, self._describe, *options)
        latest: dict[str, Examples] = {}

        def load(subject: str) -> Examples:
            if subject not in latest:
                latest.clear()
                with stage("reading the scans"):
                    latest[subject] = self._examples(data, content, subject)
            return latest[subject]

        self._fitted = fit_decoder(content, text, self._subjects, load, self._settings(data))
        data.provenance.fitted_validation |= self.fits_validation
        self._report(self._subjects)
        self._report_choices(could_write=bool(text and text.train_writer))

    def add_subjects(self, data: StoreDataModule, subjects: Sequence[str]) -> None:
        """Fit new subjects on their own labels or, if they have none, on what the model's viewers saw at the time."""
        decoder, settings = self.decoder, self._settings(data)
        for subject in subjects:
            if data.labelled("train", subject):
                add_subject(decoder, subject, self._examples(data, decoder.content, subject), settings)
            elif not add_subject(decoder, subject, self._labelled_by_others(data, subject), settings):
                raise UserError(
                    f"the scans of {subject!r} do not follow those of the model's viewers at the same times of the "
                    "run. Check that it is the same film, the run's name, `start` and --lag; or give a longer stretch."
                )
        data.provenance.fitted_validation |= self.fits_validation
        self._report(subjects)

    def cross_validated(self, subjects: Sequence[str]) -> dict[str, float]:
        """Average the ``subjects``' held-out scores, which stand in for those of a fitted validation split."""
        readouts = [self.decoder.subjects[subject].readout for subject in subjects]
        columns = {
            "cross_validated_rank_accuracy": [readout.reliability.rank for readout in readouts],
            "cross_validated_f1": [readout.boundary_f1 for readout in readouts],
        }
        known = {name: [value for value in values if value is not None] for name, values in columns.items()}
        metrics = {name: fmean(values) for name, values in known.items() if values}
        return metrics | {"score": fmean(metrics.values() or [0])}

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
        log.info("The content is %s. Cross-validation gave:", content)
        for subject in subjects:
            log.info("  %s: %s.", subject, self.decoder.subjects[subject].describe())

    def _report_choices(self, could_write: bool) -> None:
        content, newcomer = self.decoder.content, self.decoder.newcomer
        for modality, what in (("text", "Captions"), ("image", "Pictures")):
            if len(spaces := content.features.of(modality)) > 1:
                listed = (f"{name} {space.share:.0%} ({space.rank or 0.5:.2f})" for name, space in spaces.items())
                log.info("%s are identified by, with each space's own rank accuracy: %s.", what, ", ".join(listed))
        if content.features.of("image"):
            log.info("Pictures will be %s, which did best.", "retrieved" if content.retrieves else "drawn")
        if could_write and not content.writer:
            log.info("Captions will be chosen and not written, as the signal tells their topic and not their words.")
        if newcomer:
            rank = newcomer.readout.best.rank
            log.info("A person with no training data can be decoded, at a rank accuracy of about %.2f.", rank)

    def _settings(self, data: StoreDataModule) -> Settings:
        is_continuous = self._is_run and not data.synthesis.n_test
        return Settings(
            penalties=self.penalties,
            reach=self.max_shift if is_continuous else 0,
            is_continuous=is_continuous,
            has_common_voxels=data.provenance.has_common_voxels,
            device=data.device,
        )

    def _examples(self, data: StoreDataModule, content: Content, subject: str) -> Examples:
        """Read a subject's examples, and refuse those that cannot be fitted."""
        if not data.labelled("train", subject):
            raise UserError(
                f"subject {subject!r} has no labelled training data. Give their events, or fit on the others with "
                "--data.subjects and add them with `decode-cli adapt`."
            )
        training = examples_of(data, subject, content, self._describe)
        if len(training.lengths) < MIN_SHOTS:
            raise UserError(f"subject {subject!r} has under {MIN_SHOTS} training shots or stimuli. Add more.")
        shown = Counter(caption for caption in training.captions if caption)
        lacking = [caption for caption in shown.keys() - set(content.space.texts) if shown[caption] > 2]
        if not content.is_open_ended and sum(map(shown.__getitem__, lacking)) > MAX_UNKNOWN_SHARE * shown.total():
            raise UserError(
                f"subject {subject!r} saw captions that the model can never give, such as {min(lacking)!r}. "
                "Fit a new model on this subject, or on all subjects together."
            )
        return training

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
