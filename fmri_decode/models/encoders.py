"""Define the fMRI encoders, which give tokens and a pooled vector for each scan."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Annotated, cast

import torch
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt
from torch import Tensor, nn

from fmri_decode.batch import Batch, DataInfo, Features
from fmri_decode.io.files import safe_name
from fmri_decode.models.mappers import Residual

Probability = Annotated[float, Field(ge=0, lt=1)]


class Encoder(nn.Module):
    """An encoder turns scans into the `Features` that the tasks read. It is never told where in a run a scan lies.

    A subclass is a plug-in of the kind `encoder`. It is constructed with a `DataInfo` and then its options as keywords.
    It sets the two attributes, and implements `forward`.

    Attributes:
        width: The size of each token, and of the pooled vector.
        n_tokens: The number of tokens for each scan.
    """

    width: int
    n_tokens: int
    _shot_shape: tuple[int, int] | None = None

    @property
    def shot_shape(self) -> tuple[int, int]:
        """Give the (n_tokens, width) of a shot in `Features.shots`, which by default averages its scans' tokens."""
        return self._shot_shape or (self.n_tokens, self.width)

    def load_pretrained(self) -> None:
        """Load any published weights. This is called before a new fit, and never when a checkpoint is restored."""

    def voxel_weights(self, subject: str) -> Tensor | None:
        """Give the first layer's (n_voxels,) mean absolute weights, or None unless it has some for each voxel."""
        first = next((module for module in self.modules() if isinstance(module, SubjectLinear)), None)
        return first.of(subject).weight.detach().abs().mean(dim=0) if first else None

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        """Encode the scans of a batch.

        Args:
            scans: An (n_scans, n_voxels) tensor of normalised scans for each sample. Both sizes may differ by sample.
            subjects: The subject of each sample.

        Returns:
            The `Features` of all the scans, sample after sample.
        """
        raise NotImplementedError

    def read_batch(self, batch: Batch) -> Features:
        """Encode a batch's scans. An encoder that needs more of the batch than `forward` is given overrides this."""
        return self(batch.scans, batch.subjects)


class NoEncoder(Encoder):
    """Give no features, for tasks that read the voxels themselves."""

    width = n_tokens = 0

    def __init__(self, info: DataInfo) -> None:
        super().__init__()

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        pooled = torch.cat([sample[:, :0] for sample in scans])
        return Features(pooled[:, :, None], pooled)


class SubjectLinear(nn.Module):
    """This holds one linear map per subject, from that subject's number of voxels to a shared width."""

    def __init__(self, n_voxels: dict[str, int], width: int) -> None:
        super().__init__()
        # Keyed by name, so that weights stay with their subject under --init_from.
        self.layers = nn.ModuleDict({self._key(name): nn.Linear(n, width) for name, n in n_voxels.items()})

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Tensor:
        """Map all the samples' scans to (n_scans, width), in their order, with one product per subject."""
        samples = defaultdict(list)
        for index, subject in enumerate(subjects):
            samples[subject].append(index)
        mapped: dict[int, Tensor] = {}
        for subject, indices in samples.items():
            joined = self.of(subject)(torch.cat([scans[i] for i in indices]))
            mapped.update(zip(indices, joined.split([len(scans[i]) for i in indices]), strict=True))
        return torch.cat([mapped[index] for index in range(len(scans))])

    def of(self, subject: str) -> nn.Linear:
        """Give the subject's layer."""
        return cast(nn.Linear, self.layers[self._key(subject)])

    @staticmethod
    def _key(subject: str) -> str:
        return f"subject-{safe_name(subject)}"


class MlpEncoder(Encoder, Residual):
    """Encode each scan by a linear layer per subject and then shared residual blocks.

    Its one token is the pooled vector.

    Args:
        width: Size of the shared space.
        depth: Residual blocks; 0 leaves the encoder linear.
        dropout: Inside the blocks.
        voxel_dropout: Share of voxels silenced in training, the same ones throughout a sample.
        scan_noise: Training noise drawn anew for each scan, in voxel standard deviations.
        sample_noise: Training noise shared by a sample's scans, which averaging over a shot cannot remove.
    """

    n_tokens = 1

    def __init__(
        self,
        info: DataInfo,
        *,
        width: PositiveInt = 256,
        depth: NonNegativeInt = 0,
        dropout: Probability = 0.15,
        voxel_dropout: Probability = 0.0,
        scan_noise: NonNegativeFloat = 0.0,
        sample_noise: NonNegativeFloat = 0.0,
    ) -> None:
        super().__init__()
        self.width = width
        self.voxel_dropout, self.scan_noise, self.sample_noise = voxel_dropout, scan_noise, sample_noise
        self.subjects = SubjectLinear(info.n_voxels, width)
        # With fewer scans than voxels, training never corrects most of the random start. Keep it small.
        with torch.no_grad():
            for parameter in self.subjects.parameters():
                parameter.mul_(0.1)
        self.blocks = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width), nn.Linear(width, width), nn.GELU(), nn.Dropout(dropout), nn.Linear(width, width)
            )
            for _ in range(depth)
        )

    def forward(self, scans: Sequence[Tensor], subjects: Sequence[str]) -> Features:
        pooled = self.subjects([self._augment(sample) for sample in scans] if self.training else scans, subjects)
        for block in self.blocks:
            pooled = pooled + block(pooled)
        return Features(pooled[:, None], pooled)

    def last_layers(self) -> list[nn.Module]:
        return [block.get_submodule("4") for block in self.blocks]

    def _augment(self, scans: Tensor) -> Tensor:
        if self.voxel_dropout:
            scans = scans * nn.functional.dropout(torch.ones_like(scans[0]), self.voxel_dropout)
        if self.scan_noise:
            scans = scans + self.scan_noise * torch.randn_like(scans)
        if self.sample_noise:
            scans = scans + self.sample_noise * torch.randn_like(scans[0])
        return scans
