"""Ridge regression from a subject's voxels to the codes, with every choice made by cross-validation."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from fmri_decode.batch import shot_means
from fmri_decode.models.onednn import linear
from fmri_decode.models.ridge import BLOCK, MAX_DOUBLE, RidgePath

N_FOLDS = 6
SHOTS_PER_AXIS = 3
# Where each penalty is costly, one fold of this many shots chooses it.
AMPLE_SHOTS = 100


@dataclass
class Examples:
    """(n_rows, n_voxels) ``scans`` in consecutive shots, or groups of repeats, of these ``lengths``.

    ``codes`` and ``captions`` are per shot. Per run, clip or stimulus, ``samples`` has its number of shots,
    ``repeats`` that of the recordings averaged, and ``names`` a rising number that its other showings share.
    """

    scans: Tensor
    lengths: Tensor
    codes: Tensor
    captions: list[str | None]
    samples: list[int]
    repeats: list[int]
    names: list[int]

    @property
    def sample_lengths(self) -> list[int]:
        return [int(own.sum()) for own in self.lengths.split(self.samples)]

    def folds(self) -> Tensor:
        """(n_shots,): consecutive names together or, with fewer than three, the same stretch of each run."""
        if (n_names := self.names[-1] + 1) < 3:
            return torch.cat([torch.arange(n) * min(n, N_FOLDS) // n for n in self.samples])
        n_folds = n_names if n_names < 2 * N_FOLDS else N_FOLDS
        return (torch.tensor(self.names) * n_folds // n_names).repeat_interleave(torch.tensor(self.samples))


@dataclass
class Linear:
    """Scans to noisy codes. Each scan's code is read ``shift`` scans later, which mends a lag that is off."""

    weight: Tensor
    bias: Tensor
    shift: float

    def __call__(self, scans: Tensor) -> Tensor:
        """(n_scans, width), of one run, clip or trial."""
        return _shifted(linear(scans, self.weight.T, self.bias), [len(scans)], self.shift)

    @classmethod
    def fit(cls, examples: Examples, penalties: Sequence[float], reach: int) -> tuple["Linear", Tensor]:
        """Also returns each row's code from a fit without its fold. ``penalties`` are per voxel.

        The shift may be up to ``reach`` scans either way.
        """
        penalties, sizes = [penalty * examples.scans.shape[1] for penalty in penalties], examples.sample_lengths
        true, shift = examples.codes.repeat_interleave(examples.lengths, 0), 0.0
        penalty, held_out = _cross_validated(examples, penalties)
        if reach and (shift := round(2 * _best_shift(held_out, true, sizes, reach)) / 2):
            examples = replace(examples, scans=_shifted(examples.scans, sizes, shift))
            penalty, held_out = _cross_validated(examples, [penalty])
        gains = _gains(shot_means(examples.scans, examples.lengths), examples.codes)
        weight, bias = _path(examples.scans, true, gains, torch.ones(len(true), dtype=torch.bool)).solve(penalty)
        return cls(weight * gains[:, None], bias, shift), held_out


def response(codes: Tensor, noisy: Tensor, folds: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The (width, width) map and the offset that give a shot's ``noisy`` code, and what each gets without its fold.

    Few shots cannot fix a whole matrix, so it is drawn towards a simpler one: a gain for each axis or, with very few,
    the projection on the codes that the ridge was trained on.
    """
    spread, offset = float(codes.var(dim=0).sum()) + 1e-6, codes.mean(dim=0)
    codes, are_few = codes - offset, len(codes) < SHOTS_PER_AXIS * codes.shape[1]

    def simple(kept: Tensor) -> Tensor:
        a, b = codes[kept] - codes[kept].mean(dim=0), noisy[kept] - noisy[kept].mean(dim=0)
        if are_few:
            return torch.linalg.solve(a.T @ a + 3 * spread * torch.eye(a.shape[1]), a.T @ a)
        return ((a * b).sum(dim=0) / (a.square().sum(dim=0) + 1e-9)).clamp(min=0).diag()

    base = torch.zeros_like(noisy)
    for fold in folds.unique():
        base[folds == fold] = codes[folds == fold] @ simple(folds != fold)
    gain = ((base * (noisy - noisy.mean(dim=0))).sum() / (base.square().sum() + 1e-12)).clamp(min=0) if are_few else 1
    rest, penalties = noisy - gain * base, [spread * 10**power for power in (-1, -0.5, 0, 0.5, 1, 2, 6)]
    held_out = torch.zeros(len(penalties), *noisy.shape)
    for own in (folds == fold for fold in folds.unique()):
        held_out[:, own] = torch.stack(list(RidgePath([(codes[~own], rest[~own])]).predict(codes[own], penalties)))
    best = int(((held_out - rest).square() / (noisy.var(dim=0) + 1e-12)).sum(dim=(1, 2)).argmin())
    weight, bias = RidgePath([(codes, rest)]).solve(penalties[best])
    weight += gain * simple(folds >= 0)
    return weight, bias - offset @ weight, gain * base + held_out[best]


def _cross_validated(examples: Examples, penalties: Sequence[float]) -> tuple[float, Tensor]:
    """The best penalty, and under it each row's code from a fit without its fold."""
    x, lengths, folds = examples.scans, examples.lengths, examples.folds()
    y, means = examples.codes.repeat_interleave(lengths, 0), shot_means(x, lengths)

    def without(fold: Tensor, tried: Sequence[float]) -> Tensor:
        """(len(tried), the fold's rows, width)."""
        rows, gains = (
            (folds == fold).repeat_interleave(lengths),
            _gains(means[folds != fold], examples.codes[folds != fold]),
        )
        path = _path(x, y, gains, ~rows)
        # About one mean for all folds: the mean of the others leans away from each fold's own stimuli.
        return torch.stack(list(path.predict(x[rows] * gains, tried))) + (y.mean(dim=0) - path.y_mean.float())

    def best_of(found: Tensor, shots: Tensor) -> int:
        return int(
            torch.stack([_explained(shot_means(own, lengths[shots]), examples.codes[shots]) for own in found]).argmax()
        )

    if len(penalties) > 1 and min(x.shape) > MAX_DOUBLE and (folds == 0).sum() >= AMPLE_SHOTS:
        penalties = [penalties[best_of(without(folds[0], penalties), folds == 0)]]
    held_out = torch.zeros(len(penalties), *y.shape)
    for fold in folds.unique():
        held_out[:, (folds == fold).repeat_interleave(lengths)] = without(fold, penalties)
    best = best_of(held_out, folds >= 0)
    return penalties[best], held_out[best]


def _path(x: Tensor, y: Tensor, gains: Tensor, rows: Tensor) -> RidgePath:
    return RidgePath((x[block].mul_(gains), y[block]) for block in rows.nonzero()[:, 0].split(BLOCK))


def _best_shift(held_out: Tensor, true: Tensor, sizes: Sequence[int], reach: int) -> float:
    """Scored by products alone: blending two scans also lowers the noise, which says nothing of the timing."""
    held_out, true = held_out - held_out.mean(dim=0), true - true.mean(dim=0)
    whole = range(-reach, reach + 1)
    fits = [float((_shifted(held_out, sizes, shift) * true).sum()) for shift in whole]
    best = max(range(len(fits)), key=lambda index: (fits[index], -abs(whole[index])))
    if not 0 < best < len(fits) - 1:
        return whole[best]
    # The top of the parabola through the best three.
    before, at, after = fits[best - 1 : best + 2]
    return whole[best] + (after - before) / (2 * (2 * at - before - after) + 1e-12)


def _shifted(rows: Tensor, sizes: Sequence[int], shift: float) -> Tensor:
    """Each row from ``shift`` rows later in its own sample, interpolated. Beyond an end, that end stands in."""
    if not shift:
        return rows
    starts = torch.tensor([0, *sizes]).cumsum(dim=0)
    first, last = (edge.repeat_interleave(torch.tensor(sizes)) for edge in (starts[:-1], starts[1:] - 1))
    earlier, later = (
        (torch.arange(len(rows)) + whole).clamp(first, last) for whole in (math.floor(shift), math.ceil(shift))
    )
    return rows[earlier].lerp_(rows[later], shift % 1)


def _explained(found: Tensor, true: Tensor) -> Tensor:
    """The variance of ``true`` that ``found`` explains, given the best gain for each axis."""
    found, true = found - found.mean(dim=0), true - true.mean(dim=0)
    products = (found * true).sum(dim=0)
    return (products * products.abs() / (found.square().sum(dim=0) + 1e-12)).sum()


def _gains(means: Tensor, codes: Tensor) -> Tensor:
    """(n_voxels,) of mean square 1, larger for voxels whose shot ``means`` vary with the ``codes``."""
    gains = linear((means - means.mean(dim=0)).T, (codes - codes.mean(dim=0)).T).norm(dim=1).sqrt()
    return gains / gains.square().mean().sqrt().clamp(min=1e-12)
