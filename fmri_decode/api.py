"""`Decoder` applies a trained model to an array or a NIfTI image, from Python."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch.utils.data import BatchSampler

from fmri_decode import registry
from fmri_decode.batch import Batch
from fmri_decode.checkpoints import export_format
from fmri_decode.checkpoints.checkpoint import Checkpoint
from fmri_decode.datamodules.provenance import NO_NEWCOMERS
from fmri_decode.errors import UserError
from fmri_decode.inference.candidates import as_candidates
from fmri_decode.inference.decoding import scan_embeddings
from fmri_decode.inference.identification import CandidateScorer, span_means
from fmri_decode.inference.model import DecodingModel, decodes_without_lightning
from fmri_decode.inference.scans import Viewer, read_run, read_trials
from fmri_decode.predictions import DecodedShot
from fmri_decode.pretrained import hub
from fmri_decode.renderers.renderer import Renderer, build_renderer

TRIALS_PER_BATCH = 32
NEW_SUBJECT = "(new subject)"

Confounds = str | Path | Mapping[str, str | Path] | None


@dataclass
class Shot:
    """A shot holds what was decoded for one stretch of a run, or for one trial.

    Whatever the model does not give is None.

    Attributes:
        onset: When the shot was shown, in seconds from the first scan given, with no lag to add. None for a trial.
        duration: Its length in seconds. None for a trial.
        caption: The decoded caption, which is empty for a blank.
        confidence: How far to trust the output, from 0 to 1. Of the built-in methods, only the recipe gives it.
        supported: Whether the scans give enough evidence for the output. Otherwise it is a guess.
        picture: A PIL picture of the shot. None for a blank, and with `pictures=False`.
        embeddings: The decoded embedding of each target by its name, as an array.
        caption_origin: How the caption came about, as `written`, `retrieved`, `recombined` or `typical`.
        word_support: A number from 0 to 1 for each content word of the caption. From 0.2 on, it counts as supported.
        picture_origin: `drawn`, `generated`, or `retrieved` for a known picture that the decoded features found. It is
            `card` where the renderer had no picture to give.
        picture_confidence: How far to trust the picture, from 0 to 1.
        picture_supported: Whether `picture_confidence` is 0.15 or more.
    """

    onset: float | None
    duration: float | None
    caption: str | None
    confidence: float | None
    supported: bool | None
    picture: Image.Image | None
    embeddings: dict[str, np.ndarray]
    caption_origin: str | None = None
    word_support: dict[str, float] | None = None
    picture_origin: str | None = None
    picture_confidence: float | None = None
    picture_supported: bool | None = None


class Decoder:
    """A decoder applies a trained model to new scans, which need not be imported first.

    Get one from `Decoder.load`, or as the `decoder` of what `run` or `fit` returns. A mistake in what it is given
    raises `UserError`.
    """

    def __init__(
        self, checkpoint: Checkpoint, renderer: registry.Spec | None, gallery: Path | None, device: str
    ) -> None:
        overlay: dict[str, Any] = {"compile_blocks": False}  # which needs a compiler, and pays only in long work
        if renderer:
            overlay["renderer"] = renderer
        self._device = torch.device(device)
        self._model = _model_class(checkpoint).trained(checkpoint, overlay).to(self._device).eval()
        self._known, self._gallery = checkpoint.provenance, gallery
        self._cache_dir = checkpoint.cache_dir
        self._renderer: Renderer | None = None
        self._scorer: CandidateScorer | None = None
        self.subjects: dict[str, int] = dict(checkpoint.info.n_voxels)
        """The number of voxels of each subject whom the model knows, by name."""

    @classmethod
    def load(
        cls,
        source: str | Path,
        *,
        revision: str | None = None,
        renderer: registry.Spec | None = None,
        gallery: str | Path | None = None,
        device: str = "cpu",
    ) -> "Decoder":
        """Load a trained model.

        Args:
            source: A checkpoint, a run's folder, an exported folder, or the Hugging Face name of an exported model.
            revision: The hub commit, if `source` is a hub name.
            renderer: What makes the pictures, as a name or a dict of a `name` and options. By default, the model's own.
            gallery: A store, a folder or a list file of pictures to retrieve from, as `--gallery` of `predict`.
            device: The torch device to decode on, such as `cuda`.

        Returns:
            A `Decoder`.
        """
        path = Path(source).expanduser()
        if not path.exists() and isinstance(source, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+(?<!\.ckpt)", source):
            path = hub.snapshot(source, revision, [export_format.SETTINGS, export_format.TENSORS])
        return cls(Checkpoint.read(path), renderer, Path(gallery) if gallery else None, device)

    @torch.no_grad()
    def decode(
        self,
        scans: Any,
        subject: str | None = None,
        *,
        tr: float | None = None,
        session: str = "",
        average: bool = False,
        confounds: Confounds = None,
        pictures: bool = True,
        new_subject: bool = False,
    ) -> list[Shot]:
        """Decode the shots of one run, or one shot for each trial, according to what the model was trained on.

        Args:
            scans: A NIfTI, CIFTI or GIFTI image or file on the training grid, or an (n_scans, n_voxels) array with a
                row for each scan or trial. Give them as you would to `prepare`: they are cleaned, normalised and
                shifted by the training lag here. A mapping from subjects to their scans of one showing pools them.
            subject: Whose scans they are. It is needed if the model knows several subjects.
            tr: Seconds between a run's scans. By default its sidecar's, its header's, or else that of training.
            session: The trials' scan session. One that training did not have is centred on these trials.
            average: Whether the trials are repeats of one stimulus, to be averaged and decoded as one.
            confounds: The run's table of confounds, if training removed them and fMRIPrep's is not beside the file.
                For pooled subjects it is a mapping from subjects to tables.
            pictures: Whether to render a picture for each shot.
            new_subject: Whether the scans are of a person with no training data, on the voxels of the model's subjects.
                Trials must then be ten or more of one scan session. In a mapping, the unknown names are the new ones.

        Returns:
            A `Shot` for each shot of the run in order of time, or for each trial in the order given.
        """
        batches, tr, _ = self._batches(scans, subject, tr, session, average, confounds, new_subject)
        shots = [shot for batch in batches for sample in self._model.decode(batch) for shot in sample.shots]
        onsets = np.cumsum([0] + [shot.n_scans for shot in shots]).tolist()
        shown = [self._picture(shot) if pictures else None for shot in shots]
        return [
            Shot(
                tr and onset * tr,
                tr and shot.n_scans * tr,
                shot.caption,
                shot.notes.get("confidence"),
                shot.notes.get("supported"),
                picture,
                shot.embeddings,
                shot.notes.get("caption_origin"),
                shot.notes.get("word_support"),
                shot.notes.get("origin"),
                shot.notes.get("picture_confidence"),
                shot.notes.get("picture_supported"),
            )
            for onset, shot, picture in zip(onsets, shots, shown, strict=False)
        ]

    @torch.no_grad()
    def identify(
        self,
        scans: Any,
        candidates: Sequence[str | Sequence[str] | Path | Image.Image],
        spans: Sequence[tuple[float, float]] | None = None,
        subject: str | None = None,
        *,
        tr: float | None = None,
        session: str = "",
        average: bool = False,
        confounds: Confounds = None,
        new_subject: bool = False,
    ) -> np.ndarray:
        """Score how well each candidate matches what was seen.

        Args:
            scans: As for `decode`, and so are `subject` and all the arguments after it.
            candidates: Captions, lists of several captions of one stimulus, or pictures as PIL images or files.
                Training need not have shown them.
            spans: Of a run, the (onset, duration) of each row, in seconds on the stimulus clock. Without them, there is
                a row for each shot or trial that `decode` gives.

        Returns:
            An (n_rows, n_candidates) array of cosines between the decoded and the candidates' embeddings. Higher is
            likelier.
        """
        model = self._model
        batches, tr, n_recorded = self._batches(scans, subject, tr, session, average, confounds, new_subject)
        if spans is not None and not tr:
            raise UserError("this model reads trials, which have no times. Leave out `spans`.")
        checked = as_candidates(candidates)
        # A program usually asks about the same captions for subject after subject. A picture's file may have changed.
        if not (self._scorer and isinstance(checked[0], tuple) and self._scorer.candidates == checked):
            self._scorer = CandidateScorer(model, checked, self._device)
        scorer, scores = self._scorer, []
        for batch in batches:
            if tr and spans is not None:
                tasks, space = list(model.named_tasks().values()), scorer.space
                per_scan = space.join(
                    scan_embeddings(tasks, model.encode(batch), batch, list(space.scales)).__getitem__
                )
                scores.append(scorer.scores(span_means(per_scan, spans, tr, n_recorded * tr), batch.subjects[0]))
            else:
                shots = [shot for sample in model.decode(batch) for shot in sample.shots]
                scores.append(scorer.of_shots(shots, batch.subjects[0]))
        return np.concatenate(scores)

    def _batches(
        self,
        scans: Any,
        subject: str | None,
        tr: float | None,
        session: str,
        average: bool,
        confounds: Confounds,
        new_subject: bool,
    ) -> tuple[Iterator[Batch], float | None, int]:
        """Clean and normalise the scans as in training. Also gives the TR, and the number of scans that were given."""
        if registry.trait("importer", self._known.importer, "has_own_cleaning"):
            raise UserError(
                f"`prepare {self._known.importer}` cleans scans in its own way. Use `predict` on its store."
            )
        given = self._by_subject(scans, subject, new_subject)
        if len(given) > 1 and confounds and not isinstance(confounds, Mapping):
            raise UserError("pooled subjects each have their own confounds. Give a mapping from subjects to tables.")
        viewers = {name: self._viewer(own, name, tr, session, average, confounds) for name, own in given.items()}
        first_subject, first = next(iter(viewers.items()))
        if any((viewer.n_rows, viewer.tr) != (first.n_rows, first.tr) for viewer in viewers.values()):
            counts = {subject: viewer.n_rows for subject, viewer in viewers.items()}
            raise UserError(f"pooled subjects need equally many scans at one TR, and have {counts}. Cut them alike.")

        def batch(numbers: list[int]) -> Batch:
            device, count = self._device, len(numbers)
            showings = [{s: viewer.samples[number].to(device) for s, viewer in viewers.items()} for number in numbers]
            samples = Batch(
                subjects=[first_subject] * count,
                names=list(map(str, numbers)),
                trs=[first.tr] * count,
                scans=[showing[first_subject] for showing in showings],
                repeats=[first.n_rows if average and not first.tr else 1] * count,
                lacks_baseline=[any(viewer.lacks_baseline for viewer in viewers.values())] * count,
                viewers=showings if len(viewers) > 1 else [],
            )
            self._model.select_adapters(samples)
            return samples

        sample_numbers = BatchSampler(range(len(first.samples)), TRIALS_PER_BATCH, drop_last=False)
        return map(batch, sample_numbers), first.tr, first.n_rows

    def _by_subject(self, scans: Any, subject: str | None, new_subject: bool) -> dict[str, Any]:
        """Name whose each of the ``scans`` are, with the model's own subjects first and in its order."""
        if isinstance(scans, Mapping) and (subject is not None or not scans):
            raise UserError("a mapping of scans must name one subject or more, and `subject` must then be left out.")
        if new_subject and subject is not None:
            raise UserError("`new_subject` is for a person whom the model has no name for. Leave out `subject`.")
        if new_subject and not self._model.decodes_new_subjects:
            raise UserError(f"this model cannot decode a new subject. {NO_NEWCOMERS} Use `decode-cli adapt`.")
        if subject is None and (new_subject or len(self.subjects) == 1):
            subject = NEW_SUBJECT if new_subject else next(iter(self.subjects))
        given = scans if isinstance(scans, Mapping) else {subject: scans}
        if not (new_subject or given.keys() <= self.subjects.keys()):
            raise UserError(f"the model knows the subjects {list(self.subjects)}. Give one of them as `subject`.")
        return {name: given[name] for name in self.subjects if name in given} | {str(n): x for n, x in given.items()}

    def _viewer(
        self, scans: Any, subject: str, tr: float | None, session: str, average: bool, confounds: Confounds
    ) -> Viewer:
        known = self._known if subject in self.subjects else self._known.with_newcomers({subject: {}})
        table = confounds.get(subject) if isinstance(confounds, Mapping) else confounds
        if known.kind == "runs":
            if session:
                raise UserError("this model reads runs, which are each normalised alone. Leave out `session`.")
            return read_run(known, scans, subject, tr, table)
        if table:
            raise UserError("this model reads trials, which have no confounds. Leave out `confounds`.")
        return read_trials(known, scans, subject, session, average)

    def _picture(self, shot: DecodedShot) -> Image.Image | None:
        if self._renderer is None:
            known, cache = self._known, self._cache_dir
            self._renderer = build_renderer(self._model, known, self._device, self._gallery, known.simulated, cache)
        return None if shot.caption == "" else self._renderer.picture(shot)


def _model_class(checkpoint: Checkpoint) -> type[DecodingModel]:
    """Choose the class to load a checkpoint into. Lightning takes seconds to import, and is avoided if it can be."""
    if decodes_without_lightning(checkpoint):
        return DecodingModel
    from fmri_decode.lightning_modules.multitask import MultiTask

    return MultiTask
