"""Compute the whole batch's loss on every process, with no collective in the backward pass.

Each process backpropagates that loss through its own rows only. DDP and FSDP then average the processes' gradients,
so what flows into those rows is multiplied by the world size. A parameter that acts on the gathered rows, such as a
learned temperature, gets its whole gradient on every process and needs no factor.
"""

import itertools
from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

from fmri_decode.distributed.collectives import all_gather_object, rank, world_size

Rows = TypeVar("Rows", Tensor, list[Any])


def gather(rows: Rows) -> Rows:
    """Join all processes' ``rows`` end to end, in the batch's order. A process may have any number, or none.

    All must call it in the same order, and must compute the same loss from what it returns.
    """
    if isinstance(rows, list):
        return list(itertools.chain(*all_gather_object(rows)))
    if world_size() == 1:
        return rows
    lengths = all_gather_object(len(rows))
    padded = rows.new_zeros(max(lengths), *rows.shape[1:])
    padded[: len(rows)] = rows.detach()
    received = [torch.empty_like(padded) for _ in lengths]
    dist.all_gather(received, padded)
    parts = [part[:length] for part, length in zip(received, lengths, strict=True)]
    parts[rank()] = _with_gradient_times(rows, world_size())
    return torch.cat(parts)


def gather_means(means: Mapping[str, Tensor], n_items: int) -> dict[str, Tensor]:
    """Turn scalar ``means`` over this process's ``n_items`` into means over the whole batch.

    The result has every name for which any process has items.
    """
    if world_size() == 1:
        return dict(means) if n_items else {}
    gathered = gather([(name, n_items, mean.item()) for name, mean in means.items() if n_items])
    whole = {}
    for name in dict.fromkeys(name for name, _, _ in gathered):
        terms = [(count, value) for other, count, value in gathered if other == name]
        total = sum(count for count, _ in terms)
        whole[name] = torch.tensor(sum(count * value for count, value in terms) / total)
        if name in means:
            whole[name] = whole[name] + (means[name] - means[name].detach()) * (world_size() * n_items / total)
    return whole


def ready_for_backward(loss: Tensor, model: nn.Module) -> Tensor:
    """Let a process backpropagate ``loss`` even if its samples reached none of the ``model``'s parameters.

    DDP starts to reduce when the backward pass meets a parameter. The others would wait for ever for one that met none.
    """
    trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
    return _Visit.apply(loss, next(trained, torch.zeros((), requires_grad=True)))


def _with_gradient_times(values: Tensor, factor: float) -> Tensor:
    return values.detach() + factor * (values - values.detach()) if values.requires_grad else values


class _Visit(torch.autograd.Function):
    """This leads the backward pass to a parameter without giving it a gradient, so it still counts as unused."""

    @staticmethod
    def forward(context: Any, loss: Tensor, parameter: Tensor) -> Tensor:
        return loss.clone()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return gradients[0], None
