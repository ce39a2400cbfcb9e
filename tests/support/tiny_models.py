"""Random-weight models of the real library classes, saved to disk so that the product's own code loads them."""

import json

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


def tokenizer(special=(), **options):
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


def save(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def chat_model(folder, family="Llama"):
    torch.manual_seed(0)
    words = tokenizer(chat_template=THINKING_CHAT if family == "Qwen3" else CHAT)
    # Wide initial weights let soft tokens steer a model that has learned nothing.
    sizes = SIZES | {"hidden_size": 64, "num_key_value_heads": 1, "head_dim": 32}
    config = getattr(transformers, f"{family}Config")(vocab_size=len(words), initializer_range=0.15, **sizes)
    # Saved in bf16, as the published chat models are.
    return save(folder, words, getattr(transformers, f"{family}ForCausalLM")(config).bfloat16())


def text_encoder(folder):
    torch.manual_seed(0)
    words = tokenizer(model_max_length=128)
    config = transformers.BertConfig(vocab_size=len(words), initializer_range=0.2, **SIZES)
    return save(folder, words, transformers.BertModel(config))


def image_encoder(folder):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(image_size=28, patch_size=7, initializer_range=0.2, **SIZES)
    processor = transformers.BitImageProcessor(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28})
    return save(folder, processor, transformers.Dinov2Model(config))


def classifier(folder, of_clips=False):
    """A ViT or a VideoMAE of 60 classes."""
    torch.manual_seed(0)
    sizes = SIZES | {"image_size": 32, "patch_size": 8, "num_labels": 60, "initializer_range": 0.2}
    if of_clips:
        processor = transformers.VideoMAEImageProcessor(size={"shortest_edge": 32}, crop_size=32)
        return save(
            folder, processor, transformers.VideoMAEForVideoClassification(transformers.VideoMAEConfig(**sizes))
        )
    processor = transformers.ViTImageProcessor(size=32)
    return save(folder, processor, transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)))


def clip_tokenizer(n_tokens=77):
    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    return transformers.CLIPTokenizer({token: i for i, token in enumerate(tokens)}, [], model_max_length=n_tokens)


def clip_text_sizes(words):
    ids = {"bos_token_id": words.bos_token_id, "eos_token_id": words.eos_token_id, "pad_token_id": words.pad_token_id}
    return {"vocab_size": len(words), **ids, **SIZES}


def clip(folder):
    torch.manual_seed(0)
    words = clip_tokenizer()
    config = transformers.CLIPConfig(
        text_config=clip_text_sizes(words),
        vision_config={"image_size": 28, "patch_size": 7, **SIZES},
        projection_dim=12,
    )
    processor = transformers.CLIPImageProcessor(size={"shortest_edge": 28}, crop_size={"height": 28, "width": 28})
    return save(folder, words, processor, transformers.CLIPModel(config))


def open_clip_model(folder, convnext=False):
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


def pipeline_parts(n_tokens):
    """The VAE, text encoder and tokenizer."""
    torch.manual_seed(0)
    words = clip_tokenizer(n_tokens)
    text = transformers.CLIPTextModel(transformers.CLIPTextConfig(**clip_text_sizes(words)))
    return diffusers.AutoencoderKL(**VAE_SIZES), text, words


def text_to_video(folder):
    parts = pipeline_parts(12)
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


def stable_diffusion(folder):
    parts = pipeline_parts(30)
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


VISION_CHAT = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% for part in m.content %}"
    "{% if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)


def qwen2_vl(folder, seed=0):
    torch.manual_seed(seed)
    special = {
        "image": "<|image_pad|>",
        "video": "<|video_pad|>",
        "vision_start": "<|vision_start|>",
        "vision_end": "<|vision_end|>",
    }
    words = tokenizer(special.values())
    rope = {"rope_type": "default", "rope_theta": 10000.0, "mrope_section": [2, 3, 3]}
    text = {"vocab_size": len(words), "num_key_value_heads": 1, "rope_parameters": rope, "initializer_range": 0.3}
    ends = {"bos_token_id": None, "eos_token_id": words.eos_token_id, "pad_token_id": words.pad_token_id}
    config = transformers.Qwen2VLConfig(
        text_config=text | ends | SIZES,
        vision_config={"depth": 1, "embed_dim": 16, "hidden_size": 32, "num_heads": 2, "initializer_range": 0.3},
        **{f"{name}_token_id": words.convert_tokens_to_ids(token) for name, token in special.items()},
    )
    processor = transformers.Qwen2VLProcessor(
        transformers.Qwen2VLImageProcessor(), words, transformers.Qwen2VLVideoProcessor(), chat_template=VISION_CHAT
    )
    return save(folder, processor, transformers.Qwen2VLForConditionalGeneration(config))


def blip2(folder):
    torch.manual_seed(0)
    words = tokenizer(["<image>"])
    ids = {"bos_token_id": 1, "eos_token_id": words.eos_token_id, "pad_token_id": words.pad_token_id}
    text = {"model_type": "opt", "vocab_size": len(words), "ffn_dim": 32, "word_embed_proj_dim": 32, "init_std": 0.3}
    config = transformers.Blip2Config(
        vision_config={"image_size": 28, "patch_size": 7, "initializer_range": 0.3, **SIZES},
        qformer_config={"encoder_hidden_size": 32, "initializer_range": 0.3, **SIZES},
        text_config=text | ids | SIZES,
        num_query_tokens=4,
        initializer_range=0.3,
        image_token_index=words.convert_tokens_to_ids("<image>"),
    )
    processor = transformers.Blip2Processor(transformers.BlipImageProcessor(size={"height": 28, "width": 28}), words, 4)
    return save(folder, processor, transformers.Blip2ForConditionalGeneration(config))
