"""`decode-cli demo` does the whole job on the phantom, through the commands that a user would type."""

import importlib
import itertools
import shlex
from pathlib import Path

from fmri_decode.commands.common.parser import Parser
from fmri_decode.configs.metrics import LIGHT_METRICS
from fmri_decode.errors import UserError
from fmri_decode.io.folders import require_empty

PRESETS = {"video": "video-small", "pictures": "image-small"}


def main(arguments: list[str]) -> None:
    """Simulate subjects, train, decode and score, in minutes."""
    options = _parser().parse_args(arguments)
    fit_options = options.fit_options
    if any(option.startswith("--trainer.devices") for option in fit_options):
        raise UserError("the demo runs on one device. Leave out --trainer.devices.")
    out = options.out or _unused_folder()
    require_empty(out)

    store = out / "phantom.h5"
    _show("prepare", "phantom", "--out", store)
    for name, preset in PRESETS.items():
        fit = out / f"{name}-run"
        _show("fit", "--config", preset, "--data.store", store, "--trainer.default_root_dir", fit, *fit_options)
        _show("predict", "--ckpt_path", fit / "checkpoints" / "best.ckpt", "--data.store", store, "--out", out / name)
        _show("evaluate", out / name, "--store", store, "--metrics", *LIGHT_METRICS)
    print("\nOpen these in a browser, for the scores and true beside decoded, on SIMULATED fMRI:")
    print(*(f"  {(out / name / 'report.html').resolve().as_uri()}" for name in PRESETS), sep="\n")


def _unused_folder() -> Path:
    """Give the first of demo, demo-2, demo-3... that does not exist."""
    names = itertools.chain(["demo"], (f"demo-{number}" for number in itertools.count(2)))
    return next(path for path in map(Path, names) if not path.exists())


def _show(name: str, *values: object) -> None:
    """Print a command as a user would type it, and run it."""
    arguments = [str(value) for value in values]
    print(f"\n$ decode-cli {name} {shlex.join(arguments)}", flush=True)
    importlib.import_module(f"fmri_decode.commands.{name}").main(arguments)


def _parser() -> Parser:
    parser = Parser(prog="decode-cli demo", description=main.__doc__)
    parser.add_argument("--out", type=Path, help="an empty folder (default: demo, or demo-2 if that exists...)")
    parser.add_argument("fit_options", nargs="*", help="after --, further options for the fit")
    return parser
