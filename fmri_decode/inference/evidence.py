"""Decode shots, captions, embeddings and confidences with this project's own recipe."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Annotated, Any

import pydantic
import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features
from fmri_decode.inference.task_decoder import MissingData, TaskDecoder
from fmri_decode.models.encoders import Encoder
from fmri_decode.models.linear.decoder import LinearDecoder, Viewers
from fmri_decode.models.linear.readout import ShotReadings
from fmri_decode.models.precision import full_precision
from fmri_decode.predictions import DecodedShot
from fmri_decode.registry import TargetName

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class EvidenceDecoder(TaskDecoder):
    """This decodes with the task `evidence`, whose options and fitted state it holds.

    `EvidenceTask` fits it, in closed form but for the caption writer. docs/recipes.md describes the method.

    Args:
        targets: Names under `model.targets` to decode for the renderer. Those that the data lacks are left out.
        meaning: The target that embeds captions. With null, captions are compared by their words alone.
        dimensions: Size of the code that is predicted from the voxels.
        penalties: Multiples of the number of voxels, chosen among by cross-validation on the training data.
        write: Whether a caption writer is trained, where the captions are many sentences that do not recur.
        further_text: A .txt file of more captions for the writer, one on each line. They need no brain data.
        recombine: Whether, without a writer, captions are also made by exchanging words of training captions.
        max_shift: By how many scans, either way, the store's lag may be corrected.
    """

    reads_viewers = True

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
        self.meaning, self.meaning_width = meaning, width
        # An embedding of tokens is compared by their mean, which is no value of that target.
        is_vector = bool(meaning and width and len(info.targets[meaning]) == 1)
        self._decoded_meaning = meaning if is_vector and meaning not in targets else None
        self._subjects, self._is_run = list(info.n_voxels), info.kind == "runs"
        self.dimensions, self.penalties, self.recombine = dimensions, penalties, recombine
        self.write, self.further_text, self.max_shift = write, further_text, max_shift
        self._fitted: LinearDecoder | None = None

    @property
    def decoder(self) -> LinearDecoder:
        """Give the fitted `LinearDecoder`, which exists after a fit or once a checkpoint is loaded."""
        assert self._fitted is not None
        return self._fitted

    def get_extra_state(self) -> dict[str, Any]:
        return asdict(self._fitted) if self._fitted else {}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        reader = pydantic.TypeAdapter(LinearDecoder | None, config={"arbitrary_types_allowed": True})  # type: ignore[var-annotated]
        self._fitted = reader.validate_python(state or None)

    def voxel_weights(self, subject: str) -> Tensor:
        return self.decoder.subjects[subject].projection.voxel_weights(self.decoder.shared)

    def centres(self, subject: str) -> dict[str, Tensor]:
        space = self.decoder.content.space
        centres = {name: basis.mean for name, basis in space.bases.items()}
        return centres | ({self._decoded_meaning: space.index.centre} if space.index and self._decoded_meaning else {})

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

    def _read(
        self, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]
    ) -> dict[tuple[str, ...], tuple[ShotReadings, list[DecodedShot]]]:
        """Give the ``shots`` their embeddings, and return them with their readings, grouped by their viewers."""
        index, remaining = self.decoder.content.space.index, iter(shots)
        readings, shots_of = defaultdict(list), defaultdict(list)
        for (viewers, repeats), lengths in zip(_samples(batch), _by_sample(shot_lengths, batch), strict=True):
            with full_precision(torch.zeros(0)):
                decoded, targets = self.decoder.decode(viewers, lengths, repeats)
            embeddings = {name: values.view(-1, *self.shapes[name]) for name, values in targets.items()}
            if index and self._decoded_meaning:
                embeddings[self._decoded_meaning] = index.centre + decoded.meanings
            for row, shot in enumerate(itertools.islice(remaining, len(lengths))):
                shot.embeddings |= {name: values[row].numpy() for name, values in embeddings.items()}
                shots_of[tuple(viewers)].append(shot)
            readings[tuple(viewers)].append(decoded)
        return {subjects: (ShotReadings.joined(parts), shots_of[subjects]) for subjects, parts in readings.items()}


def _samples(batch: Batch) -> Iterator[tuple[Viewers, int]]:
    """Yield each sample's scans by subject, on the CPU, and the number of recordings that they are the mean of."""
    for viewers, repeats in zip(batch.showings, batch.repeats or [1] * len(batch.scans), strict=True):
        yield {subject: scans.cpu().float() for subject, scans in viewers.items()}, repeats


def _by_sample(shot_lengths: Tensor, batch: Batch) -> Sequence[Tensor]:
    """Divide the batch's ``shot_lengths`` among its samples."""
    n_shots = torch.bincount(torch.tensor(batch.samples_of(shot_lengths)))
    return shot_lengths.cpu().split(n_shots.tolist())
