"""Compute SynMind's six scores from the features of pretrained networks, as MindEye2 does."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from fmri_decode.evaluation.identification import Vectors, rivals
from fmri_decode.evaluation.metric import Definition, Measure, Metric, obtaining
from fmri_decode.evaluation.pair import Pair, Picture, Reference, partners, pictured
from fmri_decode.io.progress import progress
from fmri_decode.pretrained import feature_networks
from fmri_decode.pretrained.declarations import Options, PretrainedModel

BATCH_SIZE = 8
TWO_WAY = (
    "share of the subject's other true pictures that correlate less with a reconstruction than its own does, in {}; "
    "ties lose"
)
DISTANCE = "1 minus Pearson's r with the true picture, in {}"


class _NetworkMetric(Metric):
    """This compares reconstructions with the true pictures in the features of one network.

    ``layers`` describes, by score, each output of the network that ``load`` gives.
    """

    reads_media = True

    layers: ClassVar[dict[str, str]]
    is_distance: ClassVar[bool] = False
    load: ClassVar[Callable[[str | None], feature_networks.FeatureNetwork]]
    default_weights: ClassVar[str]

    def __init__(self, *, weights: str | None = None) -> None:
        protocol = (DISTANCE if self.is_distance else TWO_WAY) + "; resized as in MindEye2, mean over pictures"
        title = "Distance in {}" if self.is_distance else "Two-way identification in {}"
        options: dict[str, Any] = {"lower_is_better": True} if self.is_distance else {"baseline": "chance"}
        super().__init__(
            {
                name: Definition(
                    protocol.format(layer), is_rate=not self.is_distance, title=title.format(layer), **options
                )
                for name, layer in self.layers.items()
            }
        )
        self._weights = weights

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return [] if options["weights"] else [PretrainedModel(cls.default_weights)]

    def measure(self, pairs: Sequence[Pair], reference: Reference) -> Iterator[Measure]:
        cases = pictured(pairs)
        items = [item for item, _, _ in cases]
        _, firsts, truths = np.unique([item.truth or 0 for item in items], return_index=True, return_inverse=True)
        if len(firsts) < (1 if self.is_distance else 2):
            return
        with obtaining():
            network = type(self).load(self._weights)
        self.model = network.source
        decoded = self._features(network, [picture for _, picture, _ in cases])
        true = self._features(network, [cases[first][2] for first in firsts])
        answers = np.vstack([truths, truths[partners(len(items))]])
        for name, queries, candidates in zip(self.layers, decoded, true, strict=True):
            correlations, counts = rivals(queries, candidates, answers, np.arange(len(firsts)))
            values, *shuffled = 1 - (correlations if self.is_distance else counts / (len(firsts) - 1))
            yield Measure(name, items, values, shuffled, None if self.is_distance else [0.5] * len(items))

    @torch.no_grad()
    def _features(
        self, network: Callable[[list, torch.device], list[Tensor]], pictures: list[Picture]
    ) -> list[Vectors]:
        by_layer = [Vectors(centred=True) for _ in self.layers]
        for start in progress(range(0, len(pictures), BATCH_SIZE), " and ".join(self.layers), "batch"):
            outputs = network([picture() for picture in pictures[start : start + BATCH_SIZE]], self.device)
            for vectors, output in zip(by_layer, outputs, strict=True):
                vectors.add(output)
        return by_layer


class AlexNetMetrics(_NetworkMetric):
    """Score two-way identification in AlexNet's layers 2 and 5.

    Args:
        weights: A file of weights to use in place of the download.
    """

    layers = {"alexnet2": "AlexNet's features.4", "alexnet5": "AlexNet's features.11"}  # noqa: RUF012
    load = feature_networks.alexnet
    default_weights = feature_networks.ALEXNET


class InceptionMetric(_NetworkMetric):
    """Score two-way identification in Inception v3.

    Args:
        weights: A file of weights to use in place of the download.
    """

    layers = {"inception": "Inception v3's avgpool"}  # noqa: RUF012
    load = feature_networks.inception
    default_weights = feature_networks.INCEPTION


class ClipMetric(_NetworkMetric):
    """Score two-way identification in OpenAI's CLIP ViT-L/14.

    Args:
        weights: An open_clip model to use instead, by hub name or folder.
    """

    layers = {"clip": "CLIP's projected image embedding"}  # noqa: RUF012
    load = feature_networks.clip
    default_weights = feature_networks.CLIP

    @classmethod
    def needed_models(cls, options: Options, config: Options) -> list[PretrainedModel]:
        return [PretrainedModel(options["weights"] or cls.default_weights, open_clip=True)]


class EffNetMetric(_NetworkMetric):
    """Score correlation distance in EfficientNet-B1. Lower is better.

    Args:
        weights: A file of weights to use in place of the download.
    """

    layers = {"effnet_b": "EfficientNet-B1's avgpool"}  # noqa: RUF012
    is_distance = True
    load = feature_networks.effnet
    default_weights = feature_networks.EFFNET


class SwavMetric(_NetworkMetric):
    """Score correlation distance in SwAV's ResNet-50. Lower is better.

    Args:
        weights: A file of weights to use in place of the download.
    """

    layers = {"swav": "the avgpool of SwAV's ResNet-50"}  # noqa: RUF012
    is_distance = True
    load = feature_networks.swav
    default_weights = feature_networks.SWAV
