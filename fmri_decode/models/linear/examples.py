"""Hold one subject's labelled scans, the signals that are decoded from scans, and the shots read from those."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from fmri_decode.models.gram import BLOCK

N_FOLDS = 6


@dataclass
class Examples:
    """These are labelled (n_rows, n_voxels) ``scans`` in consecutive shots, or groups of repeats, of these ``lengths``.

    Attributes:
        codes: (n_shots, width), in the `StimulusSpace`.
        features: (n_shots, n_features), in the `FeatureSpaces`.
        captions: One for each shot. A blank's is empty.
        samples: The number of shots in each run, clip or stimulus.
        repeats: For each sample, the number of recordings that were averaged.
        names: For each sample, a rising number that its other showings share.
        moments: (n_rows,) hashes that are equal wherever any subject saw the same thing at the same time of a run.
        places: (n_rows,) hashes of the run's name and the time in it, which need no labels.
        stimuli: (n_shots,) hashes that are equal wherever any subject saw the same thing, under whatever name.
        given_folds: (n_shots,), to be used in place of the contiguous `folds`.
    """

    scans: Tensor
    lengths: Tensor
    codes: Tensor
    features: Tensor
    captions: list[str | None]
    samples: list[int]
    repeats: list[int]
    names: list[int]
    moments: Tensor
    places: Tensor
    stimuli: Tensor = field(default_factory=lambda: torch.zeros(0))
    given_folds: Tensor | None = None

    @property
    def sample_lengths(self) -> list[int]:
        """Count the rows in each sample."""
        ends = self.lengths.cumsum(dim=0)[torch.tensor(self.samples).cumsum(dim=0) - 1]
        return ends.diff(prepend=ends.new_zeros(1)).tolist()

    @property
    def regressands(self) -> Tensor:
        """Join the codes and features, which are predicted from the voxels, as (n_shots, width + n_features)."""
        return torch.cat([self.codes, self.features], dim=1)

    @property
    def signals(self) -> "Signals":
        """Give each shot's true signals."""
        return Signals(self.codes, self.features, self.codes[:, :0])

    @property
    def is_shown(self) -> Tensor:
        """Mark the shots that are no blanks, as (n_shots,) bools."""
        return torch.tensor([caption != "" for caption in self.captions])

    def per_row(self, per_shot: Tensor) -> Tensor:
        """Repeat (n_shots, ...) values for each row of their shot."""
        return per_shot.repeat_interleave(self.lengths, 0)

    def without_scans(self) -> "Examples":
        """Give the labels alone, which take little memory."""
        return replace(self, scans=torch.zeros(0))

    def with_twins_together(self) -> "Examples":
        """Put two shots into one fold if each has the other's nearest features.

        Training often has near twins, such as two takes of one scene, where a test need not. Across folds, each would
        give the other away.
        """
        folds, directions = self.folds().clone(), normalize(self.features)
        shots = torch.arange(len(folds))
        nearest = torch.cat(
            [
                (directions[block] @ directions.T).scatter_(1, block[:, None], -2).argmax(dim=1)
                for block in shots.split(BLOCK)
            ]
        )
        is_later_twin = (nearest[nearest] == shots) & (nearest < shots) & directions.any(dim=1)
        folds[is_later_twin] = folds[nearest[is_later_twin]]
        # A few stimuli must still leave folds to fit on.
        return replace(self, given_folds=folds) if len(folds.unique()) > 2 else self

    def folds(self) -> Tensor:
        """Assign each shot a fold for cross-validation, as (n_shots,) numbers.

        Consecutive names stay together. With fewer than three names, or one that has most of the shots, the names are
        laid end to end and cut into contiguous parts.
        """
        if self.given_folds is not None:
            return self.given_folds
        sizes, n_names = torch.tensor(self.samples), self.names[-1] + 1
        names = torch.tensor(self.names).repeat_interleave(sizes)
        if n_names >= 3 and 2 * names.bincount().max() <= len(names):
            n_folds = n_names if n_names < 2 * N_FOLDS else N_FOLDS
            return names * n_folds // n_names
        size_of_name = torch.zeros(n_names, dtype=torch.long).scatter(0, torch.tensor(self.names), sizes)
        first_of_name, n_places = size_of_name.cumsum(dim=0) - size_of_name, int(size_of_name.sum())
        places = first_of_name[names] + torch.cat([torch.arange(size) for size in self.samples])
        return places * min(n_places, N_FOLDS) // n_places


@dataclass
class Signals:
    """These are the noisy estimates that linear maps give for each row of scans. They are alike for all subjects.

    ``codes`` and ``features`` are as in `Examples`. ``shared`` is (n_rows, n_components) in the `SharedSpace`. The
    last two may have no columns.
    """

    codes: Tensor
    features: Tensor
    shared: Tensor

    @classmethod
    def of(cls, regressands: Tensor, width: int, shared: Tensor | None = None) -> "Signals":
        """Divide estimates of `Examples.regressands` into their two parts."""
        return cls(regressands[:, :width], regressands[:, width:], regressands[:, :0] if shared is None else shared)

    @classmethod
    def combined(cls, parts: Sequence["Signals"], combine: Callable[[list[Tensor]], Tensor]) -> "Signals":
        """Apply ``combine``, such as `torch.cat`, to each kind of signal in turn."""
        return cls(*(combine(list(same)) for same in zip(*(vars(part).values() for part in parts), strict=True)))

    @property
    def embeddings(self) -> Tensor:
        """Give the vectors by which stimuli are told apart: the features or, without those, the codes."""
        return self.features if self.features.shape[1] else self.codes

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Tensor | slice) -> "Signals":
        return Signals(self.codes[rows], self.features[rows], self.shared[rows])

    def split(self, sizes: Sequence[int]) -> list["Signals"]:
        """Divide the rows into consecutive samples of these ``sizes``."""
        return [self[rows] for rows in torch.arange(len(self)).split(list(sizes))]


@dataclass
class ShotReadings:
    """These are decoded shots. ``choices`` (n_shots,) index `StimulusSpace.choices`.

    ``codes`` and ``features`` are as in `Examples`. ``is_typical`` marks the shots that were given the typical caption
    for want of evidence. ``posteriors`` is (n_shots, n_choices). ``picture_confidences`` are by the picture's origin.
    """

    codes: Tensor
    features: Tensor
    choices: Tensor
    confidences: Tensor
    is_supported: Tensor
    is_typical: Tensor
    posteriors: Tensor
    picture_confidences: dict[str, Tensor]

    @classmethod
    def joined(cls, parts: Sequence["ShotReadings"]) -> "ShotReadings":
        """Concatenate the shots of several samples."""
        *tensors, pictures = zip(*(vars(part).values() for part in parts), strict=True)
        confidences = {origin: torch.cat([part[origin] for part in pictures]) for origin in pictures[0]}
        return cls(*map(torch.cat, tensors), confidences)  # type: ignore[arg-type, call-arg]
