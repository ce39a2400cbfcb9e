"""A closed-form method is solved from all its training data at once, with no gradient steps."""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from lightning import Trainer

from fmri_decode.batch import SubjectSize
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.task import Task


class ClosedFormTask(Task):
    """A closed-form task learns everything in `fit`, with no gradient steps.

    A subclass is a plug-in of the kind `task`. It keeps what it learns in buffers or in its extra state, and decodes
    and is scored by the same hooks as any other task. It needs no options of the trainer.
    """

    in_words: ClassVar[str | None] = None
    """This completes "The decoder was ..." in the report's paragraph of methods. By default the task is named."""

    @classmethod
    def memory_needed(cls, options: Mapping[str, Any], sizes: Sequence[SubjectSize], widths: Mapping[str, int]) -> int:
        """Estimate the bytes that `fit` holds, to be checked before the scans are read, or give 0.

        Args:
            options: The task's options.
            sizes: Each subject's `n_voxels`, and their scans or trials as `n_training` and `n_validation`.
            widths: The number of values in each target whose size is known, by name.
        """
        return 0

    def fit(self, data: StoreDataModule) -> None:
        """Solve for all the subjects. ``data.whole("train", subject)`` yields a subject's labelled batches."""
        raise NotImplementedError

    def prepare(self, data: StoreDataModule) -> None:
        self.fit(data)


def one_empty_step(trainer: Trainer, data: StoreDataModule) -> None:
    """Shorten a fit to the one step after which Lightning validates and saves."""
    data.samples_per_epoch, data.num_workers, trainer.fit_loop.max_epochs = 1, 0, 1
