"""Decode shots, captions, embeddings and confidences with this project's own recipe."""

import itertools
import math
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
from fmri_decode.models.linear.examples import ShotReadings
from fmri_decode.models.linear.feature_spaces import FeatureSpace
from fmri_decode.models.precision import full_precision
from fmri_decode.predictions import DecodedShot, SpaceWeight
from fmri_decode.registry import TargetName

PENALTIES = (0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30)


class EvidenceDecoder(TaskDecoder):
    """Decode with the task `evidence`, whose options and fitted state this class holds.

    `EvidenceTask` fits it, in closed form but for the caption writer. docs/recipes.md describes the method.

    Args:
        targets: Names under `model.targets` to decode for the renderer. Those that the data lacks are left out.
        meaning: The target that embeds captions. With null, captions are compared by their words alone.
        spaces: Further targets of captions or pictures to identify by. Cross-validation weighs them and the `meaning`.
            A pretrained one is left out, and not fetched, where training has too few captions or pictures to use it.
        dimensions: Size of the code that is predicted from the voxels.
        penalties: Multiples of the number of voxels, chosen among by cross-validation on the training data.
        write: Whether a caption writer is trained, where the captions are many sentences that do not recur.
        further_text: A .txt file of more captions for the writer, one on each line. They need no brain data.
        recombine: Whether, where captions recur, new ones are also made by exchanging words of training captions.
        max_shift: By how many scans, either way, the store's lag may be corrected.
        fits_validation: Whether the validation split is fitted too. Its scores are then the cross-validated ones.
    """

    reads_viewers = True

    def __init__(
        self,
        info: DataInfo,
        encoder: Encoder,
        *,
        targets: Annotated[Sequence[str], TargetName()] = ("pixels",),
        meaning: Annotated[str | None, TargetName()] = "text",
        spaces: Annotated[Sequence[str], TargetName()] = (),
        dimensions: PositiveInt = 64,
        penalties: Annotated[tuple[PositiveFloat, ...], Field(min_length=1)] = PENALTIES,
        write: bool = True,
        further_text: str | None = None,
        recombine: bool = True,
        max_shift: NonNegativeInt = 2,
        fits_validation: bool = True,
    ) -> None:
        super().__init__()
        self.shapes = {name: info.targets[name] for name in targets if name in info.targets}
        if not self.shapes and info.longest_caption is None:
            raise MissingData("the training data has neither captions nor pictures")
        width = info.targets[meaning][-1] if meaning and meaning in info.targets else 0
        self.meaning, self.meaning_width = meaning, width
        self.spaces = {name: info.targets[name] for name in (meaning, *spaces) if name and name in info.targets}
        self._subjects, self._is_run = list(info.n_voxels), info.kind == "runs"
        self.dimensions, self.penalties, self.recombine = dimensions, penalties, recombine
        self.write, self.further_text, self.max_shift = write, further_text, max_shift
        self.fits_validation = fits_validation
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
        bases = {name: space.basis for name, space in self._decoded_spaces.items()} | self.decoder.content.space.bases
        return {name: basis.mean for name, basis in bases.items()}

    def space_weights(self) -> dict[str, SpaceWeight]:
        return {
            name: SpaceWeight(space.modality, space.share, space.share**0.5 / space.basis.scale, space.rank)
            for name, space in self._decoded_spaces.items()
        }

    @property
    def retrieves_pictures(self) -> bool:  # type: ignore[override]
        return self.decoder.content.retrieves

    @property
    def decodes_new_subjects(self) -> bool:  # type: ignore[override]
        return self.decoder.newcomer is not None

    @property
    def _decoded_spaces(self) -> dict[str, FeatureSpace]:
        """Give the feature spaces but for a `meaning` of tokens, whose mean is no value of that target."""
        spaces = self.decoder.content.features.spaces
        return {name: space for name, space in spaces.items() if len(space.basis.mean) == math.prod(self.spaces[name])}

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
                shot.picture_confidences = {
                    origin: round(float(values[index]), 4) for origin, values in decoded.picture_confidences.items()
                }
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
        spaces, remaining = self.decoder.content.features, iter(shots)
        readings, shots_of = defaultdict(list), defaultdict(list)
        for (viewers, repeats), lengths in zip(_samples(batch), _by_sample(shot_lengths, batch), strict=True):
            with full_precision(torch.zeros(0)):
                decoded, targets = self.decoder.decode(viewers, lengths, repeats)
                features = spaces.decode(decoded.features)
            # Where a target is drawn, the drawing stands for it.
            values = {name: features[name] for name in self._decoded_spaces} | targets
            embeddings = {name: rows.view(-1, *(self.spaces | self.shapes)[name]) for name, rows in values.items()}
            for row, shot in enumerate(itertools.islice(remaining, len(lengths))):
                shot.embeddings |= {name: rows[row].numpy() for name, rows in embeddings.items()}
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
