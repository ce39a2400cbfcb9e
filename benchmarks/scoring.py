"""Peak memory of `score images` on many pictures: python benchmarks/scoring.py OUT [N_PICTURES]

AlexNet, whose features are by far the largest, has random weights here. That changes no cost.
"""

import json
import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from common import cli
from PIL import Image

# The networks' own memory does not depend on the number of pictures.
N_FOR_LARGE_NETWORKS = 16


def write_pictures(folder: Path, count: int) -> None:
    rng = np.random.default_rng(0)
    for side in ("true", "decoded"):
        (folder / side).mkdir(parents=True, exist_ok=True)
    for index in range(count):
        true = rng.integers(0, 256, (12, 12, 3))
        for side, values in (("true", true), ("decoded", true + rng.normal(0, 60, true.shape))):
            picture = Image.fromarray(values.clip(0, 255).astype(np.uint8)).resize((425, 425))
            picture.save(folder / side / f"{index}.jpg")


def main(out: Path, count: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    torch.save(torchvision.models.alexnet().state_dict(), out / "alexnet.pth")
    alexnet = json.dumps({"name": "alexnet", "weights": str(out / "alexnet.pth")})
    for n, metrics in ((N_FOR_LARGE_NETWORKS, ["inception", "clip", "objects"]), (count, ["pixels", alexnet])):
        write_pictures(folder := out / str(n), n)
        arguments = ["images", folder / "decoded", folder / "true", "--metrics", *metrics]
        seconds, peak = cli("score", *arguments, log=out / "log.txt")
        print(f"{n} pictures, {metrics}: {seconds:.0f} s, peak {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 10_000)
