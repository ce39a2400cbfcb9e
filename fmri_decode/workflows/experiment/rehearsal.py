"""Put simulated data, tiny random models and two steps of training in the place of an experiment's own."""

from pathlib import Path
from typing import Any

import torch
import torchvision
import yaml

from fmri_decode import configs, registry
from fmri_decode.evaluation.scoring import complete_metrics
from fmri_decode.importers.datasets.phantom import prepare_phantom
from fmri_decode.inference.model_config import complete_plug_ins
from fmri_decode.io.folders import whole_folder
from fmri_decode.pretrained.stand_ins import models, unclip
from fmri_decode.store import Store
from fmri_decode.workflows.experiment.file import Data, Experiment
from fmri_decode.workflows.experiment.steps import Config

N_SEEDS = 2
N_FOLDS = 2
CLIP_SCANS = 3
FOLDERS = ("qwen", "bert", "dino", "clip", "sd", "video", "frames", "clips")
NETWORKS = ("alexnet", "inception_v3", "efficientnet_b1", "resnet50")
SHORT = {
    "data": {"subjects": None, "captions": None, "batch_size": 4, "samples_per_epoch": 8, "num_workers": 0},
    "trainer": {"max_steps": 2, "max_epochs": 1, "limit_val_batches": 1, "accelerator": "cpu", "log_every_n_steps": 1},
    "init_from": None,
}


def shortened(experiment: Experiment) -> Experiment:
    """Keep two seeds and two folds, and draw the figures' items at random, since those named are not simulated."""
    short = experiment.model_copy(deep=True)
    short.seeds = short.seeds[:N_SEEDS]
    for data in short.data.values():
        data.folds = data.folds and N_FOLDS
        if Path(data.store).expanduser().is_file():  # the phantom has runs and trials, and the store may have only one
            store = Store(Path(data.store).expanduser())
            kinds = {store.kind_to_train("runs"), store.kind_to_train("trials")}
            data.options |= {"data.prefer": kinds.pop()} if len(kinds) == 1 else {}
    for figure in (short.figures or {}).values():
        figure.subject, figure.items = None, len(figure.items) if isinstance(figure.items, list) else figure.items
    return short


class Rehearsal:
    """This is the `Setting` of a rehearsal. It writes its store and its models into ``folder``."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        if not (folder / "rehearsal.h5").exists():
            _write_stand_ins(folder / "models")
            sizes: dict[str, Any] = {"runs": 14, "scans_per_run": 27, "pictures": 40, "voxels": 64, "flat_map_side": 32}
            prepare_phantom(folder / "rehearsal.h5", **sizes)
        self._changes = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_bytes())
        paths = {name: str(folder / "models" / name) for name in (*FOLDERS, *NETWORKS, "unclip")}
        self._stand_ins = paths | {"unclip_unet": unclip.UNET_SIZES, "unclip_vae": models.VAE_SIZES}

    def store(self, data: Data) -> Path:
        return self._folder / "rehearsal.h5"

    def config(self, config: Config) -> Config:
        model = complete_plug_ins(config["model"])
        for key, kind in (("tasks", "task"), ("targets", "embedder")):
            model[key] = {label: self._shrunk(kind, spec) for label, spec in model[key].items()}
        for kind in ("encoder", "renderer"):
            model[kind] = self._shrunk(kind, model[kind])
        if any(registry.trait("task", task["name"], "has_video_generator") for task in model["tasks"].values()):
            model["renderer"] |= {key: None for key in ("model",) if key in model["renderer"]}  # it uses the task's
        data = config["data"]
        counts = {name: n for name, n in (("n_train", 8), ("n_test", 6)) if data.get("synthesis", {}).get(name)}
        views = min(1, data.get("augmentation", {}).get("views", 0))
        own: dict[str, Any] = {"synthesis": counts, "augmentation": {"views": views}}
        own |= {"clip": CLIP_SCANS} if data.get("clip") == "store" else {}
        return configs.merge(configs.merge(config | {"model": model}, SHORT), {"data": own})

    def metrics(self, metrics: list[Any]) -> list[Any]:
        kept = (spec for spec in complete_metrics(metrics) if self._changes["metric"].get(spec["name"], {}) is not None)
        return [self._shrunk("metric", spec) for spec in kept]

    def _shrunk(self, kind: str, spec: dict[str, Any]) -> dict[str, Any]:
        """Change a completed spec, and those nested in it. A plug-in that the table lacks stays as it is."""
        changes = self._changes[kind].get(spec["name"], {})
        changes = {key: self._stand_ins[v[1:]] if str(v).startswith("$") else v for key, v in changes.items()}
        nested = {key: self._shrunk(own, spec[key]) for key, own in registry.nested_kinds(kind, spec).items()}
        return spec | changes | nested | ({"revision": None} if "model" in changes else {})


def _write_stand_ins(out: Path) -> None:
    if out.exists():
        return
    with whole_folder(out) as folder:
        models.chat_model(folder / "qwen", "Qwen3")
        models.text_encoder(folder / "bert")
        models.image_encoder(folder / "dino")
        models.open_clip_model(folder / "clip")
        models.stable_diffusion(folder / "sd", n_tokens=12)  # so that its prompts also fit the video generator
        models.text_to_video(folder / "video")
        models.classifier(folder / "frames")
        models.classifier(folder / "clips", of_clips=True)
        unclip.write(folder / "unclip")
        for name in NETWORKS:
            network = torchvision.models.get_model(name, **({"init_weights": False} if "inception" in name else {}))
            weights = {key: value for key, value in network.state_dict().items() if not key.startswith("classifier")}
            torch.save(weights, folder / name)
