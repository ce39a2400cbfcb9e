"""Read each subject's scans with the other subjects' maps, where all of them have the same voxels.

The same voxels need not be the same places in the brain, so this only offers a route. Whether it decodes anything is
for cross-validation to show. Where it does, the mean of all the maps also decodes a person with no training data.
"""

from collections import Counter, defaultdict
from functools import partial
from statistics import median_low

import torch
from torch import Tensor

from fmri_decode.io.progress import steps
from fmri_decode.models.gram import BLOCK
from fmri_decode.models.linear.examples import Examples
from fmri_decode.models.linear.regression import LinearMap
from fmri_decode.models.linear.voxel_ridge import DualRidge, PrimalRidge, ShiftedScans

# Per voxel.
PENALTY = 1


class CommonVoxels:
    """This sums the subjects' plain ridge maps: those of all their examples, and those without each fold.

    They have no voxel gains and a fixed penalty. What is chosen to suit one brain follows its finest patterns, which
    another brain lacks.
    """

    def __init__(self) -> None:
        self._sums: dict[int | None, LinearMap] = {}
        self._counts: Counter[int | None] = Counter()
        self._shifts: list[float] = []
        self._fold_of: dict[int, int] = {}

    def add(self, examples: Examples, shift: float, device: torch.device) -> Tensor:
        """Add a subject, whose scans are read at this ``shift``. Returns their own maps' held-out regressands."""
        scans, (n_rows, n_voxels) = ShiftedScans(examples.scans, examples.sample_lengths, shift), examples.scans.shape
        regressands, folds = examples.per_row(examples.regressands), self._folds(examples)
        if n_rows > n_voxels:
            solve = partial(PrimalRidge(scans, regressands, device).solve, gains=torch.ones(n_voxels))
        else:
            solve = partial(DualRidge(scans, regressands, torch.ones(n_voxels), device).solve)
        held_out = torch.zeros_like(regressands)
        for fold in steps([*folds.unique().tolist(), None], "map for other subjects"):
            if not (is_known := folds >= 0 if fold is None else folds != fold).any():
                continue
            weight, bias = solve(is_known, penalty=PENALTY * n_voxels)
            # About one mean for all folds, as in `CrossValidation.held_out`.
            own = LinearMap(weight, bias - regressands[is_known].mean(dim=0) + regressands.mean(dim=0))
            _apply(own, scans, ~is_known, held_out)
            total = self._sums.get(fold)
            self._sums[fold] = LinearMap(own.weight + total.weight, own.bias + total.bias) if total else own
            self._counts[fold] += 1
        self._shifts.append(shift)
        return held_out

    def mean_map(self) -> LinearMap:
        """Average the maps of all the subjects' examples, at their median shift."""
        total, count = self._sums[None], self._counts[None]
        return LinearMap(total.weight / count, total.bias / count, median_low(self._shifts))

    def held_out(self, examples: Examples, own: Tensor, shift: float) -> tuple[Tensor, Tensor]:
        """Decode a subject's rows without each one's fold: by the mean of all maps, and by that of the others' alone.

        ``own`` is what `add` returned for them at this ``shift``. All three are (n_rows, n_regressands).
        """
        folds, sums = self._folds(examples), torch.zeros_like(own)
        for fold in filter(self._sums.__contains__, folds.unique().tolist()):
            _apply(self._sums[fold], ShiftedScans(examples.scans, examples.sample_lengths, shift), folds == fold, sums)
        counts = torch.tensor([self._counts[fold] for fold in folds.tolist()])[:, None]
        return sums / counts.clamp(min=1), (sums - own) / (counts - 1).clamp(min=1) * (counts > 1)

    def _folds(self, examples: Examples) -> Tensor:
        """Give (n_rows,) folds in which a stimulus has the fold that it had for the first subject who saw it.

        Otherwise another subject's map would have been fitted on the very stimulus that it is to predict. One that
        recurs in several of the subject's folds keeps those, since a test will show it again too.
        """
        shots, folds_of = list(zip(examples.stimuli.tolist(), examples.folds().tolist(), strict=True)), defaultdict(set)
        for stimulus, fold in shots:
            folds_of[stimulus].add(fold)
        folds = [self._fold_of.setdefault(s, fold) if len(folds_of[s]) == 1 else fold for s, fold in shots]
        return examples.per_row(torch.tensor(folds))


def _apply(linear_map: LinearMap, scans: ShiftedScans, is_chosen: Tensor, out: Tensor) -> None:
    """Write what a map gives for the chosen rows into those rows of ``out``, with no copy of all their scans."""
    for rows in is_chosen.nonzero()[:, 0].split(BLOCK):
        if len(rows):
            out[rows] = scans.rows(rows) @ linear_map.weight + linear_map.bias
