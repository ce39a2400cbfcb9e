"""Tiny models under the names that the presets use, laid out as those repositories are, spare files included."""

import json
import shutil

import torch
from safetensors.torch import load_file

SPARE = b"This file is no model, so loading it would fail."


def write(folder, tiny, painters):
    """Give the folders by hub name."""
    layouts = {
        "sentence-transformers/all-MiniLM-L6-v2": (tiny.text, sentence_model),
        "sentence-transformers/all-mpnet-base-v2": (tiny.text, sentence_model),
        "facebook/dinov2-small": (tiny.image, lambda root: add_spare(root, "pytorch_model.bin")),
        "HuggingFaceTB/SmolLM2-135M-Instruct": (tiny.llm, smol_lm),
        "Qwen/Qwen3-0.6B": (tiny.qwen, lambda root: add_spare(root, "LICENSE")),
        "CompVis/stable-diffusion-v1-4": (painters.sd, stable_diffusion),
        "ali-vilab/text-to-video-ms-1.7b": (painters.video, pipeline),
        "cerspense/zeroscope_v2_576w": (painters.video, zeroscope),
        "laion/CLIP-ViT-H-14-laion2B-s32B-b79K": (painters.vit, laion_vit),
        "laion/CLIP-ViT-bigG-14-laion2B-39B-b160k": (painters.vit, laion_vit),
        "laion/CLIP-convnext_xxlarge-laion2B-s34B-b82K-augreg": (painters.convnext, laion_convnext),
        "timm/vit_base_patch32_clip_224.openai": (painters.vit, timm_clip),
        "timm/vit_large_patch14_clip_224.openai": (painters.vit, timm_clip),
    }
    for name, (source, lay_out) in layouts.items():
        lay_out(root := shutil.copytree(source, folder / name))
        add_spare(root, "README.md", ".gitattributes")
    data_set = "datasets/pscotti/mindeyev2"
    add_spare(folder / data_set, "betas_all_subj01_fp32_renorm.hdf5")
    shutil.copy(painters.unclip.path, folder / data_set / "unclip6_epoch0_step110000.ckpt")
    return {name: folder / name for name in [*layouts, data_set]}


def add_spare(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(SPARE)


def pickle_weights(path, name):
    """Replace a safetensors file by a pickle of this ``name``."""
    torch.save(load_file(path), path.with_name(name))
    path.unlink()


def sentence_model(root):
    add_spare(root, "pytorch_model.bin", "rust_model.ot", "tf_model.h5", "onnx/model.onnx")
    add_spare(root, "openvino/openvino_model.bin", "1_Pooling/config.json", "train_script.py")
    (root / "modules.json").write_text("[]")


def smol_lm(root):
    add_spare(root, "training_args.bin", "onnx/model.onnx", "runs/events.out.tfevents")


def pipeline(root):
    """Each network comes in two formats and two precisions, and the tokenizer in its files from before the fast one."""
    for path in list(root.glob("*/*.safetensors")):
        pickled = "pytorch_model" if path.stem == "model" else path.stem
        add_spare(path.parent, f"{path.stem}.fp16.safetensors", f"{pickled}.bin", f"{pickled}.fp16.bin")
    slow_tokenizer(root / "tokenizer")


def slow_tokenizer(folder):
    (folder / "vocab.json").write_text(
        json.dumps(json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"])
    )
    (folder / "merges.txt").write_text("#version: 0.2\n")
    (folder / "tokenizer.json").unlink()


def stable_diffusion(root):
    pipeline(root)
    index = json.loads((root / "model_index.json").read_text())
    index["safety_checker"] = ["stable_diffusion", "StableDiffusionSafetyChecker"]
    index["feature_extractor"] = ["transformers", "CLIPImageProcessor"]
    (root / "model_index.json").write_text(json.dumps(index))
    add_spare(root, "safety_checker/config.json", "safety_checker/model.safetensors", "v1-variants-scores.jpg")
    add_spare(root, "unet/diffusion_pytorch_model.non_ema.safetensors", "unet/diffusion_pytorch_model.non_ema.bin")
    for name in ("feature_extractor/preprocessor_config", "scheduler/.ipynb_checkpoints/scheduler_config-checkpoint"):
        (root / name).parent.mkdir()
        (root / f"{name}.json").write_text("{}")


def zeroscope(root):
    for path in list(root.glob("*/*.safetensors")):
        pickle_weights(path, "pytorch_model.bin" if path.stem == "model" else f"{path.stem}.bin")
    slow_tokenizer(root / "tokenizer")
    add_spare(root, "zs2_576w/text2video_pytorch_model.pth", "zs2_576w/open_clip_pytorch_model.bin")


def timm_clip(root):
    (root / "config.json").write_text("{}")
    add_spare(root, "open_clip_pytorch_model.bin", "pytorch_model.bin")


def laion_vit(root):
    timm_clip(root)
    add_spare(root, "model.safetensors", "pytorch_model-00001-of-00002.bin", "pytorch_model-00002-of-00002.bin")


def laion_convnext(root):
    pickle_weights(root / "open_clip_model.safetensors", "open_clip_pytorch_model.bin")
