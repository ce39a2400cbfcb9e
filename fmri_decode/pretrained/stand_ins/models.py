"""Write tiny models of the real library classes, with random weights, which load as the published ones do.

Each function saves one into a ``folder``, and returns that as a model's name. Rehearsals and the tests use them.
"""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import diffusers
import open_clip
import torch
import transformers
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

CORPUS = [
    "a red green blue yellow white circle square triangle cross on the left right at the top bottom",
    "face house cat a blank screen system user assistant Describe this image",
]
CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
THINKING_CHAT = CHAT + "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}"
SIZES = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}


def tokenizer(special: Iterable[str] = (), **options: Any) -> Any:
    """Train a tokenizer of bytes on a few words."""
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420,
        special_tokens=["<pad>", "<|im_start|>", "<|im_end|>", *special],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    core.train_from_iterator(CORPUS, trainer)
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, pad_token="<pad>", eos_token="<|im_end|>", **options
    )


def save(folder: Path, *parts: Any) -> str:
    """Save a model's parts into one folder."""
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def chat_model(folder: Path, family: str = "Llama") -> str:
    """Stand in for SmolLM2 or, with the ``family`` Qwen3, for that."""
    torch.manual_seed(0)
    words = tokenizer(chat_template=THINKING_CHAT if family == "Qwen3" else CHAT)
    # Wide initial weights let soft tokens steer a model that has learned nothing.
    sizes = SIZES | {"hidden_size": 64, "num_key_value_heads": 1, "head_dim": 32}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(words), initializer_range=0.15, **sizes)
    # Saved in bf16, as the published chat models are.
    return save(folder, words, getattr(transformers, f"{family}ForCausalLM")(config).bfloat16())


def text_encoder(folder: Path) -> str:
    """Stand in for a sentence model."""
    torch.manual_seed(0)
    words = tokenizer(model_max_length=128)
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.2, **SIZES)
    return save(folder, words, transformers.BertModel(config))


def image_encoder(folder: Path) -> str:
    """Stand in for DINOv2."""
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=28, patch_size=7, initializer_range=0.2, **SIZES)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28})
    return save(folder, processor, transformers.Dinov2Model(config))


def classifier(folder: Path, of_clips: bool = False) -> str:
    """Stand in for a ViT or a VideoMAE, with 60 classes."""
    torch.manual_seed(0)
    sizes = SIZES | {"image_size": 32, "patch_size": 8, "num_labels": 60, "initializer_range": 0.2}
    if of_clips:
        processor = transformers.VideoMAEImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        return save(
            folder, processor, transformers.VideoMAEForVideoClassification(transformers.VideoMAEConfig(**sizes))
        )
    processor = transformers.ViTImageProcessor(size=32)
    return save(folder, processor, transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)))


def clip_tokenizer(n_tokens: int = 77) -> Any:
    """Make a CLIP tokenizer of single letters."""
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer({token: i for i, token in enumerate(tokens)}, [], model_max_length=n_tokens)


def clip_text_sizes(words: Any) -> dict[str, Any]:
    """Give the config of a CLIP text encoder for this tokenizer."""
    ids = {"bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id, "pad_token_id": words.pad_token_id}
    return {"vocab_size": len(words), **ids, **SIZES}


def open_clip_model(folder: Path, convnext: bool = False) -> str:
    """Stand in for an OpenCLIP model, whose vision tower is a ViT or a ConvNeXt."""
    torch.manual_seed(0)
    vit = {"image_size": 28, "patch_size": 7, "width": 24, "head_width": 12, "layers": 2}
    vision = {"image_size": 64, "timm_model_name": "test_convnext", "timm_pool": "", "timm_proj": "linear"}
    config = {
        "embed_dim": 12,
        "vision_cfg": vision if convnext else vit,
        "text_cfg": {"width": 8, "heads": 2, "layers": 1},
    }
    folder.mkdir()
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))
    save_file(open_clip.CLIP(**config).state_dict(), folder / "open_clip_model.safetensors")
    return str(folder)


VAE_SIZES = {
    "block_out_channels": (8, 8),
    "down_block_types": ("DownEncoderBlock2D",) * 2,
    "up_block_types": ("UpDecoderBlock2D",) * 2,
    "layers_per_block": 1,
    "norm_num_groups": 4,
}


def _pipeline_parts(n_tokens: int) -> tuple[Any, Any, Any]:
    """Give a pipeline's VAE, text encoder and tokenizer."""
    torch.manual_seed(0)
    words = clip_tokenizer(n_tokens)
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**clip_text_sizes(words)))
    return diffusers.AutoencoderKL(**VAE_SIZES), text, words


def text_to_video(folder: Path) -> str:
    """Stand in for ModelScope or zeroscope, with prompts of 12 tokens of 32 values."""
    parts = _pipeline_parts(12)
    unet = diffusers.UNet3DConditionModel(
        block_out_channels=(8, 8),
        down_block_types=("DownBlock3D", "CrossAttnDownBlock3D"),
        up_block_types=("CrossAttnUpBlock3D", "UpBlock3D"),
        layers_per_block=1,
        attention_head_dim=4,
        cross_attention_dim=32,
        norm_num_groups=4,
    )
    for name, parameter in unet.named_parameters():
        if "temp_convs" in name and not parameter.any():  # they start at 0, which would hide the layers before them
            torch.nn.init.normal_(parameter, std=0.05)
    scheduler = diffusers.DDIMScheduler(1000, 0.00085, 0.012, "scaled_linear", None, False, False, steps_offset=1)
    return save(folder, diffusers.TextToVideoSDPipeline(*parts, unet, scheduler))


def stable_diffusion(folder: Path, n_tokens: int = 30) -> str:
    """Stand in for Stable Diffusion 1.4."""
    parts = _pipeline_parts(n_tokens)
    unet = diffusers.UNet2DConditionModel(
        sample_size=8,
        block_out_channels=(8, 16),
        down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
        up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
        layers_per_block=1,
        attention_head_dim=2,
        cross_attention_dim=32,
        norm_num_groups=4,
    )
    pipeline = diffusers.StableDiffusionPipeline(
        *parts,
        unet,
        diffusers.PNDMScheduler(1000, 0.00085, 0.012, "scaled_linear", skip_prk_steps=True, steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    return save(folder, pipeline)
