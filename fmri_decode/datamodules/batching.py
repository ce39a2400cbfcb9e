"""Choose the samples that each process gets in each batch. An empty list is a filler, which keeps it in step."""

import math
from collections.abc import Iterable, Iterator

from torch.utils.data import DistributedSampler

from fmri_decode.distributed import collectives

# Both are `DistributedSampler`s only so that Lightning does not divide them a second time.


class EpochBatches(DistributedSampler):
    """This gives each epoch the next ``length`` indices of a stream, and each process its share of every batch.

    The first ``n_done`` batches of the first ``epoch`` are left out, as a resumed fit has had them. A batch is
    divided only between groups of ``group_size`` neighbouring samples.
    """

    def __init__(self, length: int, batch_size: int, epoch: int, n_done: int, group_size: int) -> None:
        self._length, self._size, self._resumed = length, batch_size, {epoch: n_done}
        self.epoch, self._group_size = epoch, group_size

    def __len__(self) -> int:
        return math.ceil(self._length / self._size)

    def __iter__(self) -> Iterator[list[int]]:
        indices = range(self.epoch * self._length, (self.epoch + 1) * self._length)
        for number in range(self._resumed.get(self.epoch, 0), len(self)):
            batch = indices[number * self._size : (number + 1) * self._size]
            groups = collectives.share(math.ceil(len(batch) / self._group_size))
            yield list(batch[groups.start * self._group_size : groups.stop * self._group_size])


class DealtBatches(DistributedSampler):
    """This deals whole ``batches`` to the processes in turn, so each is computed once, as one process would."""

    def __init__(self, batches: Iterable[list[int]]) -> None:
        padded = [*batches, *[[]] * (collectives.world_size() - 1)]  # type: ignore[list-item]
        self._batches = collectives.dealt(padded)[: len(padded) // collectives.world_size()]

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[int]]:
        return iter(self._batches)
