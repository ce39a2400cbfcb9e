"""The stand-ins that only the tests need, beside those of `fmri_decode.pretrained.stand_ins`."""

import torch
import transformers

from fmri_decode.pretrained.stand_ins.models import SIZES, clip_text_sizes, clip_tokenizer, save, tokenizer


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
