"""Let the processes of one job work together, in plain torch. With one process, nothing is sent.

All processes must call these functions in the same order.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any, TypeVar

from torch import Tensor
from torch import distributed as dist

from fmri_decode.distributed.launch import is_working_alone

T = TypeVar("T")


def world_size() -> int:
    """Count the processes that work together."""
    is_connected = dist.is_available() and dist.is_initialized()
    return dist.get_world_size() if is_connected and not is_working_alone() else 1


def rank() -> int:
    """Give this process's number, from 0."""
    return dist.get_rank() if world_size() > 1 else 0


def share(n_items: int) -> slice:
    """Give this process's contiguous slice of ``n_items``. The processes' lengths differ by at most one."""
    start, stop = (-(-n_items * number // world_size()) for number in (rank(), rank() + 1))
    return slice(start, stop)


def dealt(items: Sequence[T]) -> Sequence[T]:
    """Give this process's ``items`` when they are dealt to all in turn."""
    return items[rank() :: world_size()]


def all_gather_object(value: T) -> list[T]:
    """List each process's ``value``. Tensors in it must be on the CPU."""
    values = [value] * world_size()
    if world_size() > 1:
        dist.all_gather_object(values, value)
    return values


def all_reduce(values: Tensor) -> Tensor:
    """Sum ``values`` over the processes, in place."""
    if world_size() > 1:
        dist.all_reduce(values)
    return values


def barrier() -> None:
    """Wait for all the processes."""
    all_gather_object(None)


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
    """Let the first process enter ``manager``, and leave it when all are done. All get its value."""
    with ExitStack() as stack:
        yield on_first(lambda: stack.enter_context(manager))
        barrier()
        on_first(stack.close)
