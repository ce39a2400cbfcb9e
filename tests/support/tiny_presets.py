"""Overlays that replace every model that a paper's preset names by a tiny one."""

import json

import yaml

from fmri_decode.configs import gather
from fmri_decode.pretrained.stand_ins import models as stand_ins
from fmri_decode.pretrained.stand_ins import unclip as tiny_unclip

SIZE = {"width": 16, "height": 8}
NARROW = {"width": 16, "depth": 1, "heads": 2, "out_tokens": 12, "out_width": 32}
NARROW_PRIOR = {"depth": 1, "heads": 2, "head_width": 4, "sampling_steps": 2}
SYNTHETIC = ["--data.synthesis.n_train", 8, "--data.synthesis.n_test", 3]


def feature_spaces(tiny):
    """Targets for the recipes' feature spaces. Other presets use only `text` and `image` of them."""
    image = {"name": "image", "model": tiny.image}
    return {
        "text": {"model": tiny.text},
        "meaning": {"name": "text", "model": tiny.text},
        "clip_text": {"name": "text", "model": tiny.text},
        "image": {"model": tiny.image},
        "layout": image | {"layer": 1, "size": 28},
        "clip_image": image,
    }


def video_options(names, tiny, painters):
    """For a fit of two steps of these presets and then `webvid-syn`."""
    model = gather([part for name in names for part in ("--config", name)])[0]["model"]
    is_glfa = model["encoder"]["name"] == "glfa"
    own = (
        {"patch": 64, "alignment_kernel": model["encoder"].get("alignment_kernel") and 3}
        if is_glfa
        else {"patch": 1024}
    )
    if model["encoder"].get("weights") == "required":
        own["weights"] = "random"
    tasks = {
        "caption": {"model": tiny.qwen},
        "noise": {"model": painters.video},
        "masked": {"width": 8, "depth": 1, "heads": 2},
    }
    overlay = {
        "encoder": NARROW | own,
        "tasks": {name: tasks[name] for name in tasks if model["tasks"].get(name) is not None},
        "targets": {
            name: {"model": painters.vit if "open_clip" in spec.get("name", "") else painters.video}
            | (SIZE | {"n_frames": 2} if name == "video_latent" else {})
            for name, spec in model["targets"].items()
        },
    }
    if isinstance(model["renderer"], dict):
        overlay["renderer"] = SIZE | {"steps": 2, "model": None if "noise" in overlay["tasks"] else painters.video}
    subjects = [] if is_glfa else ["--data.subjects", "[sub-0002]"]
    short = ["--data.batch_size", 4, "--trainer.max_steps", 2, "--trainer.limit_val_batches", 1, *SYNTHETIC]
    return ["--model", json.dumps(overlay), *subjects, *short]


def synmind(folder, tiny, painters):
    """By name, each preset with its overlays."""
    semantic = {
        "encoder": {"width": 16},
        "targets": {"prompt": {"model": painters.sd}},
        "tasks": {"semantic": {"prior": NARROW_PRIOR}},
        "renderer": {"steps": 2},
    }
    visual = {
        "targets": {
            "vae": {"model": painters.sd, "size": 16},
            "bigg": {"model": painters.vit},
            "convnext": {"model": painters.convnext},
        },
        "tasks": {"visual": {"prior": NARROW_PRIOR, "channels": [4, 4], "projector_width": 8}},
        "renderer": {
            "unclip": painters.unclip.path,
            "unclip_unet": tiny_unclip.UNET_SIZES,
            "unclip_vae": stand_ins.VAE_SIZES,
        },
    }
    short = {"data": {"captions": None}, "trainer": {"max_epochs": 1}}
    for name, model in {"semantic": semantic, "visual": visual}.items():
        (folder / name).write_text(yaml.safe_dump(json.loads(json.dumps({"model": model, **short}))))
    return {
        "synmind-semantic": ["synmind-semantic", folder / "semantic"],
        "synmind": ["synmind", folder / "semantic", folder / "visual"],
        "synmind-small": ["synmind-small", tiny.mindshot[1]],
    }
