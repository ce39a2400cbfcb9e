"""Read each subject's scans with the other subjects' maps, where all of them have the same voxels.

The same voxels need not be the same places in the brain, so this only offers a route. Whether it decodes anything is
for cross-validation to show. Where it does, the mean of all the maps also decodes a person with no training data.
"""

from collections import Counter
from dataclasses import replace

import torch
from torch import Tensor

from fmri_decode.models.gram import BLOCK
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.regression import LinearMap
from fmri_decode.models.linear.voxel_ridge import ShiftedScans


class CommonFolds:
    """This gives a shot the fold that its moment had for the first subject who saw it.

    Otherwise another subject's map would have been fitted on the very stimulus that it is to predict.
    """

    def __init__(self) -> None:
        self._fold_of: dict[int, int] = {}

    def __call__(self, examples: Examples) -> Examples:
        """Give the ``examples`` with these folds."""
        moments = examples.moments[examples.lengths.cumsum(dim=0) - examples.lengths].tolist()
        own_folds = examples.folds().tolist()
        folds = torch.tensor([self._fold_of.setdefault(*pair) for pair in zip(moments, own_folds, strict=True)])
        # A few stimuli may all have fallen into one fold, which would leave nothing to fit on.
        return replace(examples, given_folds=folds) if len(folds.unique()) > 1 else examples


class CommonVoxels:
    """This sums the subjects' maps: those of all their examples, and those without each fold."""

    def __init__(self) -> None:
        self._whole: list[LinearMap] = []
        self._sums: dict[int, tuple[Tensor, Tensor]] = {}
        self._counts: Counter[int] = Counter()

    def add_fold(self, fold: int, weight: Tensor, bias: Tensor) -> None:
        """Add a subject's (n_voxels, n_regressands) ``weight`` and ``bias`` from a fit without this ``fold``."""
        if fold in self._sums:
            weight, bias = weight + self._sums[fold][0], bias + self._sums[fold][1]
        self._sums[fold] = weight, bias
        self._counts[fold] += 1

    def add_whole(self, direct: LinearMap) -> None:
        """Add a subject's map from all their examples."""
        self._whole.append(direct)

    def mean_map(self, without: LinearMap | None = None) -> LinearMap:
        """Average the subjects' maps or, with one's own map as ``without``, the others' at that one's shift."""
        maps = [direct for direct in self._whole if direct is not without]
        shift = without.shift if without else float(torch.tensor([direct.shift for direct in maps]).median())
        weight, bias = torch.zeros_like(maps[0].weight), torch.zeros_like(maps[0].bias)
        for direct in maps:
            weight += direct.weight
            bias += direct.bias
        return LinearMap(weight / len(maps), bias / len(maps), shift)

    def held_out(self, examples: Examples, own: Tensor, shift: float) -> Tensor:
        """Decode a subject's rows by the mean of the others' maps without each row's fold, as (n_rows, n_regressands).

        The sums hold the subject's own maps too, which gave ``own`` at this ``shift``.
        """
        folds, by_others = examples.per_row(examples.folds()), torch.zeros_like(own)
        scans = ShiftedScans(examples.scans, examples.sample_lengths, shift)
        for fold in folds.unique().tolist():
            if n_others := self._counts[fold] - 1:
                weight, bias = self._sums[fold]
                for rows in (folds == fold).nonzero()[:, 0].split(BLOCK):
                    by_others[rows] = (scans.rows(rows) @ weight + bias - own[rows]) / n_others
        return by_others
