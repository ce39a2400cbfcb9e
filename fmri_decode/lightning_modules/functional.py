"""Define the losses of GLFA's functional alignment."""

import itertools

import torch
from torch import Tensor

from fmri_decode.batch import Batch, DataInfo, Features, Labels
from fmri_decode.distributed.whole_batch import gather
from fmri_decode.errors import UserError
from fmri_decode.lightning_modules.task import Task
from fmri_decode.models.encoders import Encoder


class FunctionalTask(Task):
    """Keep aligned flat maps near their inputs, and bring together subjects who saw the same clip.

    It needs the encoder `glfa` with an `alignment_kernel`, and `data.same_clips` for the second loss.
    """

    loss_names = ("drift", "subjects")
    gathers = True

    def __init__(self, info: DataInfo, encoder: Encoder) -> None:
        super().__init__()
        if getattr(encoder, "alignment", None) is None:
            raise UserError("it needs the encoder `glfa` with an alignment_kernel. Set one, or set this task to null.")

    def losses(self, features: Features, batch: Batch, labels: Labels) -> dict[str, Tensor]:
        local = [] if batch.is_filler else list(zip(labels.pairing, batch.subjects, batch.lengths, strict=True))
        clips, subjects, lengths = zip(*gather(local), strict=True)
        n_scans = sum(length for _, _, length in local)
        maps, aligned = (gather(features.extras[name][:n_scans].float()) for name in ("maps", "aligned_maps"))
        inside = (maps != 0).any(dim=0)
        terms = {"drift": (aligned - maps)[:, inside].square().mean()}
        samples = zip(clips, subjects, aligned[:, inside].split(lengths), strict=True)
        gaps = [
            (a - b).square().mean()
            for (clip, subject, a), (other_clip, other_subject, b) in itertools.combinations(samples, 2)
            if clip is not None and clip == other_clip and subject != other_subject
        ]
        return terms | ({"subjects": torch.stack(gaps).mean()} if gaps else {})
