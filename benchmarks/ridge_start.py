"""A network that starts from ridge, beside neuraltrain's: python benchmarks/ridge_start.py DATA OUT

Both are 256 wide, and learn MiniLM's embedding of a caption from the same trials of coco-sim. The score is top-1 among
the validation pictures. CPU seconds count the closed form and the training, and not the embedding or the scoring. The
peer is installed apart, and has the best of several settings:

    pip install --target peer --no-deps neuraltrain==0.0.2 exca orjson
    OMP_NUM_THREADS=1 PYTHONPATH=peer python benchmarks/ridge_start.py DATA OUT
"""

import argparse
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coco_sim
import numpy as np
import torch
from lightning import Callback, Trainer, seed_everything
from neuraltrain.losses.losses import ClipLoss
from neuraltrain.models.fmri_mlp import FmriMlp
from torch import Tensor

from fmri_decode.configs import gather
from fmri_decode.datamodules.store_data import StoreDataModule
from fmri_decode.lightning_modules.multitask import MultiTask

PEER_EPOCHS, PEER_BATCH = 40, 128
PEER_SETTINGS = list(itertools.product((1, 4), (3e-4, 1e-3, 3e-3)))
STEPS_BETWEEN_SCORES = 10


class Curve:
    """This keeps (CPU seconds, top-1) pairs, and stops its clock while it scores."""

    def __init__(self, true: Tensor) -> None:
        self.true, self.points = true, []
        self.start()

    def start(self) -> None:
        self._started = time.process_time()

    @torch.no_grad()
    def score(self, model: torch.nn.Module, decode: Callable[[], Tensor]) -> None:
        paused = time.process_time()
        model.eval()
        nearest = (decode() @ torch.nn.functional.normalize(self.true).T).argmax(dim=1)
        model.train()
        self.points.append((paused - self._started, (nearest == torch.arange(len(nearest))).float().mean().item()))
        self._started += time.process_time() - paused

    @property
    def best(self) -> float:
        return max(score for _, score in self.points)

    def seconds_to(self, level: float) -> float:
        return next((seconds for seconds, score in self.points if score >= level), float("inf"))

    def __str__(self) -> str:
        seconds, last = self.points[-1]
        return f"best {self.best:.3f} after {self.seconds_to(self.best):.1f} s, last {last:.3f} after {seconds:.1f} s"


def peers_curve(training: list[Tensor], validation: list[Tensor], width: int, n_blocks: int, rate: float) -> Curve:
    (scans, targets), curve = training, Curve(validation[1])
    model, loss = FmriMlp(hidden=width, n_blocks=n_blocks).build(scans.shape[1], targets.shape[1]), ClipLoss("xy")
    model(scans[:2, :, None])  # builds its lazy layer
    optimizer = torch.optim.AdamW([*model.parameters(), *loss.parameters()], rate, weight_decay=0.1, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, rate, PEER_EPOCHS * -(-len(scans) // PEER_BATCH))
    for _ in range(PEER_EPOCHS):
        for rows in torch.randperm(len(scans)).split(PEER_BATCH):
            optimizer.zero_grad()
            loss(model(scans[rows, :, None]), targets[rows]).backward()
            optimizer.step()
            schedule.step()
        curve.score(model, lambda: model(validation[0][..., None]))
    return curve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--subject", default="sim-2", help="the presets were tuned on sim-1")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    subject, source = options.subject, options.data / "coco-sim"
    store = coco_sim.prepared(coco_sim.trials(source, subject), options.out / f"{subject}.h5")
    config = gather(["--config", "mindshot-small", "--model.tasks", "{caption: null, boundary: null}"])[0]

    def fresh() -> tuple[MultiTask, StoreDataModule]:
        seed_everything(options.seed, verbose=False)
        return MultiTask(**config["model"]), StoreDataModule(str(store), **config["data"], seed=options.seed)

    model, data = fresh()
    data.setup("fit")
    data.load_targets({"text": model.embedders(torch.device("cpu"))["text"]}, "fit")
    batches = {split: list(data.whole(split, subject)) for split in ("train", "val")}
    mean = data.training_targets("text").mean()
    training, validation = (
        [
            torch.cat([scans for batch in own for scans in batch.scans]),
            torch.cat([batch.labels.targets["text"].values for batch in own]) - mean,
        ]
        for own in batches.values()
    )
    peers = {}
    for n_blocks, rate in PEER_SETTINGS:
        peers[n_blocks, rate] = peers_curve(training, validation, config["model"]["encoder"]["width"], n_blocks, rate)
        print(f"neuraltrain, {n_blocks} blocks at a rate of {rate:g}: {peers[n_blocks, rate]}", flush=True)

    def decoded() -> Tensor:
        samples = [sample for batch in batches["val"] for sample in model.predict_step(batch)]
        return torch.from_numpy(np.stack([sample.shots[0].embeddings["text"] for sample in samples])) - mean

    class Scoring(Callback):
        def on_train_batch_end(self, trainer: Trainer, *_: object) -> None:
            if trainer.global_step % STEPS_BETWEEN_SCORES == 0:
                ours.score(model, decoded)

    model, data = fresh()
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(**config["trainer"], **quiet, accelerator="cpu", limit_val_batches=0, callbacks=[Scoring()])
    ours, start_from_ridge = Curve(validation[1]), model.start_from_ridge

    def timed_start(*arguments: Any, **options: Any) -> None:
        ours.start()  # the peer too was given an open store and its targets
        start_from_ridge(*arguments, **options)

    model.start_from_ridge = timed_start
    trainer.fit(model, data)
    peer = max(peers.values(), key=lambda curve: curve.best)
    ratio = ours.seconds_to(peer.best) / peer.seconds_to(peer.best)
    print(f"ours: {ours}, first {ours.points[0][1]:.3f} after {ours.points[0][0]:.1f} s")
    print(f"We reach the peer's best in {ours.seconds_to(peer.best):.1f} s, {ratio:.2f} of its time (target: 0.2).")


if __name__ == "__main__":
    main()
