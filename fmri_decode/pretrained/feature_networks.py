"""Load the five networks that reconstructions are scored in, with the weights and sizes that MindEye2 uses."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import open_clip
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.v2 import functional

from fmri_decode.errors import UserError
from fmri_decode.io.files import file_digest
from fmri_decode.io.pickles import load_torch
from fmri_decode.models.onednn import use_onednn
from fmri_decode.pretrained import hub
from fmri_decode.pretrained.embedders import as_in_mindeye2

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# Torchvision's Inception weights and OpenAI's CLIP, as timm publishes them on Hugging Face.
INCEPTION = "timm/inception_v3.tv_in1k"
CLIP = "timm/vit_large_patch14_clip_224.openai"

ALEXNET = models.AlexNet_Weights.IMAGENET1K_V1.url
EFFNET = models.EfficientNet_B1_Weights.IMAGENET1K_V2.url
SWAV = "https://dl.fbaipublicfiles.com/deepcluster/swav_800ep_pretrain.pth.tar"


@dataclass
class FeatureNetwork:
    """This runs a frozen network on pictures resized to ``side`` pixels. ``source`` names its weights."""

    network: nn.Module
    side: int
    source: str
    normalisation: tuple[Sequence[float], Sequence[float]] = IMAGENET

    def __call__(self, pictures: Sequence[Image.Image], device: torch.device) -> list[Tensor]:
        """Give each of the network's outputs, as (len(pictures), ...)."""
        pixels = as_in_mindeye2(pictures, self.side).to(device)
        output = self.network.eval().to(device)(functional.normalize(pixels, *map(list, self.normalisation)))
        return list(output.values()) if isinstance(output, dict) else [output]


def alexnet(weights: str | None) -> FeatureNetwork:
    """Load AlexNet, to give the outputs of its layers 2 and 5."""
    return _torchvision(models.alexnet(), ["features.4", "features.11"], 256, weights, ALEXNET)


def effnet(weights: str | None) -> FeatureNetwork:
    """Load EfficientNet-B1, to give its pooled features."""
    return _torchvision(models.efficientnet_b1(), ["avgpool"], 255, weights, EFFNET)


def swav(weights: str | None) -> FeatureNetwork:
    """Load SwAV's ResNet-50, to give its pooled features."""
    return _torchvision(models.resnet50(), ["avgpool"], 224, weights, SWAV)


def inception(weights: str | None) -> FeatureNetwork:
    """Load Inception v3, to give its pooled features."""
    network = models.inception_v3(aux_logits=False, transform_input=True, init_weights=False)
    return _torchvision(network, ["avgpool"], 342, weights, INCEPTION)


def clip(weights: str | None) -> FeatureNetwork:
    """Load CLIP, to give its projected image embedding. Only the vision tower is ever in memory."""
    model = weights or CLIP
    folder = hub.snapshot(model, None, ["open_clip_config.json", "open_clip_model.safetensors"])
    with hub.loading(model, "open_clip"), safe_open(folder / "open_clip_model.safetensors", "pt") as file:
        with torch.device("meta"):
            tower = open_clip.CLIP(**json.loads((folder / "open_clip_config.json").read_bytes())["model_cfg"]).visual
        state = {key: file.get_tensor(f"visual.{key}").float() for key in tower.state_dict()}
        tower.load_state_dict(state, assign=True)
    use_onednn(tower)
    normalisation = open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD
    return FeatureNetwork(tower, tower.image_size[0], hub.source(model, None), normalisation)


def _torchvision(network: nn.Module, nodes: list[str], side: int, weights: str | None, default: str) -> FeatureNetwork:
    if weights:
        if not (path := Path(weights).expanduser()).is_file():
            raise UserError(f"{path}: no such file of weights. Check the path.")
        source = f"{path.name}@sha256-{file_digest(path).hex()[:32]}"
    elif default.startswith("https:"):
        path, source = hub.download(default), default
    else:
        path, source = hub.snapshot(default, None, ["*.safetensors"]) / "model.safetensors", hub.source(default, None)
    extractor = create_feature_extractor(network.eval(), nodes)
    with hub.loading(str(path), "torchvision"):
        state = load_file(path) if path.suffix == ".safetensors" else load_torch(path)
        # SwAV was saved from a wrapped model. Heads are not used, and all else must be there.
        state = {key.removeprefix("module."): value for key, value in state.items()}
        extractor.load_state_dict({key: state[key] for key in extractor.state_dict() if key in state})
    return FeatureNetwork(extractor, side, source)
