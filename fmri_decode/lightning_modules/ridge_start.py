"""Start a network from ridge regression, so that it decodes as ridge does before its first step.

The encoder's width is divided among the targets that a task decodes through one linear head. A target's *code* is its
scores on as many principal axes as it has units. Each subject's layer becomes ridge's map from the voxels to the codes,
and each head the axes, which turn a code back into its target. The residual blocks between them start at zero.
"""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor, nn

from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.datamodules.targets import MAX_ROWS_FOR_MEAN, TargetTable
from fmri_decode.errors import UserError
from fmri_decode.io.progress import steps
from fmri_decode.lightning_modules.ridge import PENALTIES, NoTarget, validated_ridge
from fmri_decode.models.encoders import SubjectLinear
from fmri_decode.models.linear.codes import principal_axes
from fmri_decode.models.mappers import Residual
from fmri_decode.models.onednn import linear

log = logging.getLogger(__name__)

MAX_VALUES = 1 << 28
"""The axes are found from as many stimuli as have this many values, and from no fewer than there are axes."""
STIMULI_FOR_HALF_RATE = 1000
MAX_STIMULI_FOR_COVARIANCE = 1000

Heads = Sequence[tuple[str, nn.Linear]]
"""This pairs each linear head with the name of its target."""


class RidgeStart(nn.Module):
    """This keeps each target's code, by which later subjects get their layers too. It has no weights to train."""

    def __init__(self) -> None:
        super().__init__()
        self.codes: dict[str, dict[str, Any]] = {}
        """By target: its `mean` (n_values,), its `axes` (k, n_values), the scores' `scale`, and their `first` unit."""
        self.covariance = torch.zeros(0, 0)
        """The (width, width) covariance of the codes, over stimuli that have every target."""

    def get_extra_state(self) -> dict[str, Any]:
        return {"codes": self.codes, "covariance": self.covariance}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.codes, self.covariance = state["codes"], state["covariance"]

    @torch.no_grad()
    def set_heads(self, data: StoreDataModule, heads: Heads, width: int) -> None:
        """Find the codes of the targets that have ``heads``, and let those decode them."""
        names = list(dict.fromkeys(name for name, _ in heads))
        if not (share := width // len(names)):
            raise UserError(f"model.encoder.width is {width}, too few to start {len(names)} targets from ridge.")
        tables = {name: data.training_targets(name) for name in names}
        self.codes = {name: _code_of(tables[name], share) | {"first": n * share} for n, name in enumerate(names)}
        for name, head in heads:
            code = self.codes[name]
            head.weight.zero_()[:, _units(code)] = code["scale"] * code["axes"].T
            head.bias.zero_()
        in_all = sorted(set.intersection(*(set(table.rows) for table in tables.values()))) if len(names) > 1 else []
        stimuli = in_all[:: 1 + len(in_all) // MAX_STIMULI_FOR_COVARIANCE]
        joined = torch.zeros(len(stimuli), width)
        for name, table in tables.items() if stimuli else ():
            values = table.read([table.rows[stimulus] for stimulus in stimuli]).flatten(1)
            joined[:, _units(self.codes[name])] = _encoded(self.codes[name], values)
        self.covariance = joined.T @ joined / max(1, len(stimuli))

    @torch.no_grad()
    def set_subjects(self, data: StoreDataModule, layers: SubjectLinear, subjects: Sequence[str]) -> None:
        """Make each subject's layer the ridge regression of the codes.

        A code whose target the subject lacks is regressed on the others. Units that no code fills start at zero, so
        that the shared layers get the same from every subject.
        """
        for subject in steps(subjects, "ridge to start from, subject") if self.codes else ():
            layer = layers.of(subject)
            maps = torch.zeros(layer.out_features, layer.in_features + 1)
            is_solved = torch.zeros(len(maps), dtype=torch.bool)
            for name, code in self.codes.items():
                if (solved := _solved(data, name, subject, code, layer.in_features)) is not None:
                    maps[_units(code)], is_solved[_units(code)] = solved, True
            known = self.covariance[is_solved][:, is_solved] + torch.eye(int(is_solved.sum()))
            maps[~is_solved] = self.covariance[~is_solved][:, is_solved] @ torch.linalg.solve(known, maps[is_solved])
            for name, code in self.codes.items():
                if len(code["axes"]) and not (is_solved[_units(code)].any() or maps[_units(code)].any()):
                    raise UserError(
                        f"subject {subject!r} has no {name} target in training, and none from which it follows. Give "
                        "their stimuli captions and pictures, or fit with --model.ridge_start false."
                    )
            layer.weight.copy_(maps[:, :-1])
            layer.bias.copy_(maps[:, -1])

    def relative_rates(
        self, model: nn.Module, layers: SubjectLinear, heads: Heads, n_stimuli: int, ridge_rate: float
    ) -> dict[str, float]:
        """Give, by name, the rate of each trained layer that started as ridge or at zero, as a multiple of the model's.

        Adam moves every weight by about the rate, so that of ridge's layers follows their size. With few stimuli, any
        further training only learns them by heart, so all these rates shrink with their number.
        """
        started: list[Any] = [*layers.layers.values(), *(head for name, head in heads if name in self.codes)]
        sizes = {layer: ridge_rate * float(layer.weight.detach().square().mean().sqrt()) for layer in started}
        sizes |= {layer: 1.0 for module in residuals(model) for layer in module.last_layers()}
        share = n_stimuli / (n_stimuli + STIMULI_FOR_HALF_RATE)
        # A frozen layer's adapters are within it, and are new.
        trained = ((name, layer) for name, layer in model.named_modules() if layer in sizes)
        return {name: share * sizes[layer] for name, layer in trained if cast(Any, layer).weight.requires_grad}


def residuals(model: nn.Module) -> list[Residual]:
    """List the modules whose blocks start at zero."""
    return [module for module in model.modules() if isinstance(module, Residual)]


def _solved(data: StoreDataModule, name: str, subject: str, code: Mapping[str, Any], n_voxels: int) -> Tensor | None:
    """Give the (k, n_voxels + 1) weights and bias of a code, or None if the subject's training lacks its target."""
    # With one penalty, no validation data is needed.
    for penalties in (PENALTIES, (1.0,)) if name in data.targets_of("train") else ():
        with suppress(NoTarget):
            path, multiple = validated_ridge(data, name, subject, penalties, partial(_encoded, code))
            log.info("Started %s from ridge to %s, with a penalty of %g per voxel.", subject, name, multiple)
            weight, bias = path.solve(multiple * n_voxels)
            return torch.column_stack([weight.T, bias]).float().cpu()
    return None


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
