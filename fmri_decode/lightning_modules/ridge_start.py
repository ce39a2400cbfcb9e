"""Start a network from ridge regression, so that it decodes as ridge does before its first step.

The encoder's width is divided among the targets that a task decodes through one linear head. A target's *code* is its
scores on as many principal axes as it has units. Each subject's layer becomes ridge's map from the voxels to the codes,
and each head the axes, which turn a code back into its target. The residual blocks between them start at zero.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.targets import MAX_ROWS_FOR_MEAN, TargetTable
from fmri_decode.io.progress import steps
from fmri_decode.lightning_modules.ridge import PENALTIES, NoTarget, validated_ridge
from fmri_decode.models.encoders import SubjectLinear
from fmri_decode.models.linear.codes import principal_axes
from fmri_decode.models.onednn import linear

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 28
"""The axes are found from as many stimuli as have this many values, and from no fewer than there are axes."""


class RidgeStart(nn.Module):
    """This keeps each target's code, by which later subjects get their layers too. It has no weights to train."""

    def __init__(self) -> None:
        super().__init__()
        self.codes: dict[str, dict[str, Any]] = {}
        """By target: its `mean` (n_values,), its `axes` (k, n_values), the scores' `scale`, and their `first` unit."""

    def get_extra_state(self) -> dict[str, Any]:
        return self.codes

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.codes = state

    @torch.no_grad()
    def set_heads(self, data: StoreDataModule, heads: Mapping[str, Sequence[nn.Linear]], width: int) -> None:
        """Find the codes of the targets that have ``heads``, and let those decode them."""
        share = width // len(heads)
        for number, (name, own) in enumerate(heads.items()):
            code = self.codes[name] = _code_of(data.training_targets(name), share) | {"first": number * share}
            for head in own:
                head.weight.zero_()[:, _units(code)] = code["scale"] * code["axes"].T
                head.bias.zero_()

    @torch.no_grad()
    def set_subjects(self, data: StoreDataModule, layers: SubjectLinear, subjects: Sequence[str]) -> None:
        """Make each subject's layer the ridge regression of the codes.

        Units that no code fills start at zero, so that the shared layers get the same from every subject.
        """
        for subject in steps(subjects, "ridge to start from, subject") if self.codes else ():
            layer = layers.of(subject)
            layer.weight.zero_(), layer.bias.zero_()
            for name in (name for name in self.codes if name in data.targets_of("train")):
                code = self.codes[name]
                with suppress(NoTarget):
                    path, multiple = validated_ridge(data, name, subject, PENALTIES, partial(_encoded, code))
                    weight, bias = path.solve(multiple * layer.in_features)
                    layer.weight[_units(code)], layer.bias[_units(code)] = (
                        weight.T.to(layer.weight),
                        bias.to(layer.bias),
                    )
                    log.info("Started %s from ridge to %s, with a penalty of %g per voxel.", subject, name, multiple)


def _code_of(table: TargetTable, max_axes: int) -> dict[str, Any]:
    mean = table.mean().flatten()
    n_rows = max(max_axes, min(MAX_ROWS_FOR_MEAN, MAX_VALUES // len(mean)))
    rows = table.read(range(len(table))[:: max(1, len(table) // n_rows)]).flatten(1).sub_(mean)
    axes, variances = principal_axes(rows, max_axes)
    return {"mean": mean, "axes": axes.contiguous(), "scale": float(variances.mean().sqrt()) if len(axes) else 1.0}


def _encoded(code: Mapping[str, Any], values: Tensor) -> Tensor:
    """Turn (n, n_values) into (n, k) codes, whose mean square is 1 in training."""
    return linear(values - code["mean"], code["axes"]) / code["scale"]


def _units(code: Mapping[str, Any]) -> slice:
    return slice(code["first"], code["first"] + len(code["axes"]))
