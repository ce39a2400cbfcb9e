"""Define the part of a task that decodes, which needs no Lightning."""

from typing import ClassVar, Protocol, runtime_checkable

from torch import Tensor, nn

from fmri_decode.batch import Batch, Features
from fmri_decode.errors import UserError
from fmri_decode.predictions import DecodedShot, SpaceWeight


class MissingData(UserError):
    """A task's constructor raises this when the training data has nothing for it to learn from."""


@runtime_checkable
class FindsCuts(Protocol):
    """This is a task that divides a run into shots."""

    def segment(self, features: Features, batch: Batch) -> list[tuple[Tensor, Tensor | None]] | None:
        """Give for each sample the first scan of each shot after the first, and (n_scans - 1,) cut probabilities."""


class TaskDecoder(nn.Module):
    """A task decoder holds the hooks by which a trained task decodes. Every `Task` is one.

    A subclass may also be a plug-in of the kind `task_decoder`. It is then a base class of the task of the same name,
    with that task's constructor and state. `Decoder` builds it in the task's place, and so spares the seconds that
    Lightning takes to import.
    """

    reads_viewers: ClassVar[bool] = False
    """Whether it reads the voxels from `Batch.showings`, and so can pool viewers without an encoder."""
    decodes_new_subjects: bool = False
    """Whether it decodes a subject whom it has no name for, on the voxels that all its own subjects have."""
    retrieves_pictures: bool = False
    """Whether the nearest known picture shows what it decodes better than a drawn one."""

    def decode(self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]) -> None:
        """Write this task's predictions into ``shots``, in place.

        Args:
            features: The encoder's output for the batch.
            batch: The scans to decode.
            shot_lengths: The (n_shots,) number of scans in each shot, through the whole batch.
            shots: A `DecodedShot` for each, whose `caption`, `embeddings` by target, and `notes` the task may set.
        """

    def decode_embeddings(
        self, features: Features, batch: Batch, shot_lengths: Tensor, shots: list[DecodedShot]
    ) -> None:
        """Do as `decode` where only the embeddings are wanted. A task whose captions are costly leaves those out."""
        self.decode(features, batch, shot_lengths, shots)

    def voxel_weights(self, subject: str) -> Tensor | None:
        """Give the (n_voxels,) mean absolute weights of a task that reads the voxels itself, or None."""
        return None

    def centres(self, subject: str) -> dict[str, Tensor]:
        """Name the targets that `decode` embeds shots in, each with the point about which cosines are to be taken.

        That is the training mean for a regression, and 0 for a contrastive head. Identification uses these targets.
        """
        return {}

    def space_weights(self) -> dict[str, SpaceWeight]:
        """Weigh some targets of `centres`, which then identify captions or pictures together, in place of the first."""
        return {}
