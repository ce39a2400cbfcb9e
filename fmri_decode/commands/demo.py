"""`decode-cli demo`: the whole job on the phantom, through the commands that a user would type."""

import itertools
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path

from fmri_decode.commands.evaluation import LIGHT_METRICS
from fmri_decode.errors import UserError
from fmri_decode.io.folders import require_empty

PRESETS = {"video": "video-small", "pictures": "image-small"}


def demo(out: Path | None, fit_options: Sequence[str], run: Callable[[list[str]], None]) -> None:
    """With no ``out``, writes into the first of demo, demo-2, demo-3... that does not exist."""
    if any(option.startswith("--trainer.devices") for option in fit_options):
        raise UserError("the demo runs on one device. Leave out --trainer.devices.")
    if out is None:
        names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
        out = next(path for path in map(Path, names) if not path.exists())
    require_empty(out)

    def show(*arguments: object) -> None:
        command = list(map(str, arguments))
        print(f"\n$ decode-cli {shlex.join(command)}", flush=True)
        run(command)

    store = out / "phantom.h5"
    show("prepare", "phantom", "--out", store)
    for name, preset in PRESETS.items():
        fit = out / f"{name}-run"
        show("fit", "--config", preset, "--data.store", store, "--trainer.default_root_dir", fit, *fit_options)
        show("predict", "--ckpt_path", fit / "checkpoints" / "best.ckpt", "--data.store", store, "--out", out / name)
        show("evaluate", out / name, "--store", store, "--metrics", *LIGHT_METRICS)
    print("\nOpen these in a browser, for the scores and true beside decoded, on SIMULATED fMRI:")
    print(*(f"  {(out / name / 'report.html').resolve().as_uri()}" for name in PRESETS), sep="\n")
