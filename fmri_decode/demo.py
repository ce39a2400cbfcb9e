"""`decode-cli demo`: the whole job on the phantom, through the commands that a user would type."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from fmri_decode.errors import UserError


def demo(out: Path | None, fit_options: Sequence[str], run: Callable[[list[str]], None]) -> None:
    """With no ``out``, writes into the first of demo, demo-2, demo-3... that does not exist."""
    if out is None:
        names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
        out = next(path for path in map(Path, names) if not path.exists())
    if out.is_file() or (out.is_dir() and any(out.iterdir())):
        raise UserError(f"{out} is not an empty folder. Choose another --out.")
    store, fit, decoded = (str(out / name) for name in ("phantom.h5", "run", "predictions"))
    best = str(out / "run" / "checkpoints" / "best.ckpt")
    for command in (
        ["prepare", "phantom", "--out", store],
        ["fit", "--config", "mindshot-small", "--data.store", store, "--trainer.default_root_dir", fit, *fit_options],
        ["predict", "--ckpt_path", best, "--data.store", store, "--out", decoded],
        ["evaluate", decoded, "--store", store],
    ):
        print(f"\n$ decode-cli {shlex.join(command)}", flush=True)
        run(command)
    print(f"\nTrue beside decoded, on SIMULATED fMRI: {Path(decoded, 'side-by-side-1.mp4')}")
