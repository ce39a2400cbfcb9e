"""The `decode-cli` command. Each command imports only what it needs, so the light ones start at once."""

import argparse
import json
import logging
import os
import sys
import traceback
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, NoReturn

from fmri_decode.commands.evaluation import LIGHT_METRICS, METRICS_HELP, TEST_METRICS, add_commands, metric_specs
from fmri_decode.commands.prepare import CAPTIONS_HELP, add_bids_options, add_prepare, add_run_options
from fmri_decode.distributed import failures
from fmri_decode.distributed.launch import is_first, launch
from fmri_decode.errors import UserError
from fmri_decode.io.progress import never_silent

TRAINING_COMMANDS = {
    "fit": "train a model: --config PRESET_OR_FILE --data.store STORE --trainer.default_root_dir RUN",
    "adapt": "add new subjects to a model: --ckpt_path CKPT --data.store STORE --trainer.default_root_dir RUN",
    "validate": "score a checkpoint's tasks on the validation split",
    "test": "score a checkpoint on the test split, writing nothing",
    "predict": "decode the test split: --ckpt_path CKPT --data.store STORE --out DIR",
}
EXPECTED_ENDS = (UserError, OSError, SystemExit, KeyboardInterrupt)


def main(argv: Sequence[str] | None = None) -> int:
    # Huge pages for torch's large tensors: faulting in a gradient of a gigabyte costs more than computing it.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    arguments = list(sys.argv[1:] if argv is None else argv)
    failures.exit_on_stop_signals()
    try:
        with never_silent(" ".join(arguments[:1])) if is_first() else nullcontext():
            logger = logging.getLogger("fmri_decode")
            logger.setLevel(logging.INFO)
            logger.handlers, logger.propagate = [logging.StreamHandler()], False
            dispatch(arguments)
    except BaseException as error:
        failures.announce(error)
        if not (isinstance(error, EXPECTED_ENDS) or failures.is_one_of_several()):
            raise
        return failures.leave(_report(error))
    return failures.leave(0)


def _report(error: BaseException) -> int:
    """Print what ended the command, and give its exit status."""
    if isinstance(error, SystemExit):
        return error.code if isinstance(error.code, int) else int(error.code is not None)
    if isinstance(error, KeyboardInterrupt):
        return 130
    if isinstance(error, UserError):
        # A loader worker's error arrives wrapped in its traceback.
        print(f"decode-cli: {str(error).rpartition('UserError: ')[2].strip()}", file=sys.stderr)
    elif isinstance(error, OSError):
        print(f"decode-cli: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
    else:
        traceback.print_exception(error)
    return 1


def dispatch(argv: list[str]) -> None:
    if launch().rank and argv and argv[0] not in (*TRAINING_COMMANDS, "render", "annotate", "run", "doctor"):
        return  # the other commands are the first process's alone
    if argv and argv[0] in TRAINING_COMMANDS:
        from fmri_decode.commands.training import lightning_cli

        lightning_cli.run(argv[0], argv[1:])
    else:
        known, others = _parser().parse_known_args(argv)
        takes_config = argv[0] in ("render", "fetch", "run", "doctor")
        options: dict[str, Any] = (
            vars(known) | {"options": others} if takes_config else vars(_parser().parse_args(argv))
        )
        options.pop("handler")(**options)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message} (see `{self.prog} --help`)")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="decode-cli", description="Decode what a person saw from fMRI.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    demo = commands.add_parser("demo", help="simulate subjects, train, decode and score, in minutes")
    demo.add_argument("--out", type=Path, help="an empty folder (default: demo, or demo-2 if that exists...)")
    demo.add_argument("fit_options", nargs="*", help="after --, further options for the fit")
    demo.set_defaults(handler=_demo)

    summary = "import, fit, decode and score in one go: SOURCE --out DIR [--config PRESET] [--folds K]"
    _add_run(commands.add_parser("run", help=summary, description=summary, allow_abbrev=False))

    add_prepare(commands.add_parser("prepare", help="import data into a store"))

    inspect = commands.add_parser("inspect", help="show what a store holds")
    inspect.add_argument("store", type=Path)
    inspect.add_argument("--json", dest="as_json", action="store_true")
    inspect.add_argument("--report", nargs="?", const=True, type=Path, metavar="FILE", help="write a page (STORE.html)")
    inspect.set_defaults(handler=_inspect)

    _add_annotate(commands.add_parser("annotate", help="caption a store's pictures with a vision-language model"))

    for name, summary in TRAINING_COMMANDS.items():
        commands.add_parser(name, help=summary)

    summary = "draw predictions again without decoding; takes --config and --model.renderer as `predict` does"
    render = commands.add_parser("render", help=summary, description=summary, allow_abbrev=False)
    render.add_argument("folder", type=Path, metavar="DIR", help="what `predict` wrote")
    render.add_argument("--ckpt_path", type=Path, required=True, help="the checkpoint that it was given")
    render.add_argument("--out", type=Path, required=True)
    render.add_argument("--gallery", type=Path, help="the store to retrieve training pictures from")
    render.add_argument("--overwrite", action="store_true", help="replace the predictions in --out")
    render.set_defaults(handler=_render)

    add_commands(commands)

    export = commands.add_parser("export", help="write a model as safetensors, with a model card")
    export.add_argument("--ckpt_path", type=Path, required=True)
    export.add_argument("--out", type=Path, required=True, metavar="DIR")
    export.add_argument("--scores", type=Path, metavar="DIR", help="its evaluated predictions, for the card")
    export.set_defaults(handler=_export)

    summary = "download the models that a --config needs, for nodes with no internet"
    fetch = commands.add_parser("fetch", help=summary, description=summary, allow_abbrev=False)
    fetch.add_argument("--ckpt_path", type=Path, help="those of this checkpoint, at its revisions")
    fetch.add_argument("--metrics", nargs="+", default=TEST_METRICS, help="and of these metrics (default: of `test`)")
    fetch.add_argument("--annotate", choices=["keyframe", "mimevis"], help="and this method's captioner")
    fetch.set_defaults(handler=_fetch)

    summary = "check that a fit will run on this machine or in this job: --config PRESET_OR_FILE [--data.store STORE]"
    doctor = commands.add_parser("doctor", help=summary, description=summary, allow_abbrev=False)
    doctor.epilog = "It takes all the options of `fit`. With no store, its one step is on simulated data."
    doctor.set_defaults(handler=_doctor)

    commands.add_parser("modules", help="list the plug-ins and the presets").set_defaults(handler=_modules)
    return parser


def _add_run(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "--config and the other options of `fit` apply too. By default the recipe is chosen from the data."
    parser.add_argument(
        "source", type=Path, metavar="SOURCE", help="a BIDS folder, a manifest of runs or trials, or a store"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="empty, or one to go on with")
    parser.add_argument("--folds", type=int, metavar="K", help="cross-validate, in place of the data's own split")
    parser.add_argument("--rois", nargs="+", default=[], metavar="[SUBJECT=]ATLAS", help="also decode from each region")
    parser.add_argument("--metrics", nargs="+", default=LIGHT_METRICS, help=METRICS_HELP)
    parser.add_argument("--captions", type=Path, metavar="FILE", help=CAPTIONS_HELP)
    parser.add_argument("--seed", type=int, default=0, help="for the splits and the fit (default 0)")
    parser.set_defaults(handler=_run, for_runs=add_run_options(parser), for_bids=add_bids_options(parser))


def _run(
    source: Path, captions: Path | None, for_runs: dict[str, str], for_bids: dict[str, str], **options: Any
) -> None:
    from fmri_decode.commands.run import run
    from fmri_decode.commands.sources import Source

    given = {name: options.pop(name) for name in for_runs | for_bids if name in options}
    run(Source(source, captions, given, for_runs, for_bids), **options)


def _add_annotate(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("store", type=Path)
    parser.add_argument("--method", required=True, choices=["keyframe", "mimevis"])
    parser.add_argument("--model", help="a hub name or folder (default: BLIP-2 for keyframe, Qwen2-VL-2B for mimevis)")
    parser.add_argument("--revision", help="its hub commit")
    parser.add_argument("--words", type=int, nargs="+", help="word limits (default: 30 45 60 75)")
    parser.add_argument("--batch_size", type=int, default=8)
    parser.add_argument("--import", dest="source", metavar="DATASET", help="take captions that were exported before")
    parser.add_argument("--export", type=Path, metavar="DIR", help="also save them as a Hugging Face data set")
    parser.add_argument("--overwrite", action="store_true", help="replace the captions that are there")
    parser.set_defaults(handler=_annotate)


def _annotate(store: Path, **options: Any) -> None:
    from fmri_decode.annotation.annotate import annotate

    annotate(store, **options)


def _render(**options: Any) -> None:
    from fmri_decode.commands.render import render

    render(**options)


def _fetch(metrics: list[str], **options: Any) -> None:
    from fmri_decode.commands.fetch import fetch
    from fmri_decode.evaluation.scoring import complete_metrics

    fetch(metrics=complete_metrics(metric_specs(metrics)), **options)


def _doctor(options: list[str]) -> None:
    from fmri_decode.commands.doctor import doctor

    doctor(options)


def _export(**options: Any) -> None:
    from fmri_decode.checkpoints.export import export

    export(**options)
    print(f"Wrote {options['out']}. Read its README.md before you share it.")


def _inspect(store: Path, as_json: bool, report: Path | bool | None) -> None:
    from fmri_decode.store import OWN_CAPTIONS, Store, summary

    opened = Store(store, OWN_CAPTIONS)
    print(json.dumps(summary.summarise(opened), indent=2) if as_json else summary.describe(opened))
    if report:
        from fmri_decode.evaluation.import_report import write_import_report

        page = write_import_report(opened, report if isinstance(report, Path) else None)
        print(f"Open {page.resolve().as_uri()}", file=sys.stderr if as_json else sys.stdout)


def _demo(out: Path | None, fit_options: list[str]) -> None:
    from fmri_decode.commands.demo import demo

    demo(out, fit_options, dispatch)


def _modules() -> None:
    from fmri_decode import configs, registry

    for kind in registry.BUILT_IN:
        print(f"{kind}s")
        for name, entry in registry.entries(kind).items():
            summary = (entry.load().__doc__ or entry.value).strip().splitlines()[0]
            print(f"  {name:<26}{summary}")
    print("presets")
    for name, path in configs.presets().items():
        print(f"  {name:<26}{path.read_text(encoding='utf-8').splitlines()[0].lstrip('# ')}")
    print(f"Slurm script\n  {configs.PRESETS / 'cluster' / 'job.sbatch'}")
