"""What the processes of one job do together, in plain torch. With one process, nothing is sent.

All processes must call these functions in the same order.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch import distributed as dist

T = TypeVar("T")
R = TypeVar("R")
SMALL = 1 << 16


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def share(n_items: int, of_rank: int | None = None) -> slice:
    """A process's run of ``n_items``. Lengths differ by at most one."""
    rank_ = rank() if of_rank is None else of_rank
    return slice(-(-n_items * rank_ // world_size()), -(-n_items * (rank_ + 1) // world_size()))


def all_gather_object(value: T) -> list[T]:
    """Each process's ``value``. Tensors in it must be on the CPU."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def on_first(action: Callable[[], T]) -> T:
    """Run ``action`` in the first process alone. All get its result, or its error."""
    if world_size() == 1:
        return action()
    result: Any = None
    try:
        result = None if rank() else action()
    except Exception as error:
        all_gather_object(error)
        raise
    if isinstance(result := all_gather_object(result)[0], Exception):
        raise result
    return result


@contextmanager
def held_by_first(manager: AbstractContextManager[T]) -> Iterator[T]:
    """The first process enters ``manager``, and leaves it when all are done. All get its value."""
    with ExitStack() as stack:
        yield on_first(lambda: stack.enter_context(manager))
        barrier()
        on_first(stack.close)


def shared_map(function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``function`` of each of the ``items``, which all processes have, with the work shared among them."""
    return list(itertools.chain.from_iterable(all_gather_object(list(map(function, items[share(len(items))])))))


def all_reduce(values: Tensor) -> Tensor:
    """In place, over the processes."""
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def gather(rows: Tensor, lengths: Sequence[int]) -> Tensor:
    """All processes' ``rows``, of these ``lengths``, end to end. Gradients flow back to the process of each."""
    return _Gather.apply(rows, lengths) if world_size() > 1 else rows


@dataclass(frozen=True)
class Split:
    """``total`` rows that all processes have, divided so that each computes some. Too few are computed by all."""

    total: int

    @property
    def own(self) -> slice:
        return share(self.total) if self.total >= world_size() else slice(self.total)

    @property
    def weight(self) -> float:
        """Times a mean over the own rows, this gives a value whose mean over the processes is that over all rows."""
        return world_size() * len(range(self.total)[self.own]) / self.total if self.total >= world_size() else 1

    def joined(self, rows: Tensor) -> Tensor:
        """What was computed of all the rows, from what was of the own."""
        lengths = [len(range(self.total)[share(self.total, rank)]) for rank in range(world_size())]
        return gather(rows, lengths) if self.total >= world_size() else rows


def sum_gradients(parameters: Iterable[nn.Parameter]) -> None:
    """A parameter that no process used keeps no gradient, so that the optimiser leaves it alone, as with one."""
    if world_size() == 1 or not (parameters := list(parameters)):
        return
    is_used = all_reduce(torch.tensor([p.grad is not None for p in parameters], device=parameters[0].device).int())
    gradients = []
    for parameter in itertools.compress(parameters, is_used.tolist()):
        parameter.grad = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad.contiguous()
        gradients.append(parameter.grad)
    sent = [dist.all_reduce(gradient, async_op=True) for gradient in gradients if gradient.numel() >= SMALL]
    if small := [gradient.view(-1) for gradient in gradients if gradient.numel() < SMALL]:
        for gradient, total in zip(small, all_reduce(torch.cat(small)).split(list(map(len, small))), strict=True):
            gradient.copy_(total)
    for work in sent:
        work.wait()


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, rows: Tensor, lengths: Sequence[int]) -> Tensor:
        context.own = slice(sum(lengths[: rank()]), sum(lengths[: rank() + 1]))
        padded = rows.new_zeros(max(lengths), *rows.shape[1:])
        padded[: len(rows)] = rows
        parts = [torch.empty_like(padded) for _ in lengths]
        dist.all_gather(parts, padded)
        return torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return all_reduce(gradients[0].clone(memory_format=torch.contiguous_format))[context.own], None


def barrier() -> None:
    all_gather_object(None)
