"""This module makes the checks of `decode-cli doctor`, in the order that they are printed."""

import io
import logging
import shutil
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout, suppress
from pathlib import Path
from typing import Any

import yaml
from lightning import Trainer

from fmri_decode.commands.doctor import devices
from fmri_decode.commands.doctor.disk import Disks
from fmri_decode.commands.doctor.memory import check_memory
from fmri_decode.commands.doctor.report import Finding, Report, abandon, attempt, deadline
from fmri_decode.commands.doctor.step import Measurements, TrialFit
from fmri_decode.distributed import collectives
from fmri_decode.distributed.strategies import NETWORK_REMEDY, connect
from fmri_decode.errors import UserError, first_line
from fmri_decode.pretrained.survey import ModelSurvey
from fmri_decode.workflows.fit import FitCommand
from fmri_decode.workflows.training import lightning_cli
from fmri_decode.workflows.training.trainer import default_precision

CONNECT_SECONDS = 120
"""Nodes that read Python from a cold shared disk can start a minute apart."""


def check_all(options: Sequence[str]) -> None:
    """Make every check for a `fit` with these ``options``, and fail at the end if any did."""
    config, report, disks = _resolved(options), Report(), Disks()
    with _quiet():
        trainer = _check_devices(config["trainer"], report)

        models = ModelSurvey(config["model"])
        if not report.check("models", models.check):
            config["model"]["renderer"] = {"name": "none"}  # or the step would stop at the same fault
        report.check("model cache", lambda: disks.check_model_cache(models.downloads))

        step = None
        if all(collectives.all_gather_object(models.can_train)):
            step = _check_step(config, trainer, report)
        else:
            report.skip("step", "it needs the models above")
        report.check("memory", lambda: check_memory(trainer.strategy.root_device, step is not None))
        report.check("run folder", lambda: disks.check_run_folder(config, step))
        report.check("target cache", lambda: disks.check_target_cache(config, step))
    # A launcher ends the job when any process fails, which must not be before the first has printed all.
    if report.failed and not collectives.rank():
        raise UserError(f"these checks failed: {', '.join(report.failed)}. Each line above names its remedy.")


def _resolved(options: Sequence[str]) -> dict[str, Any]:
    """Give the whole config, defaults included, as `fit` itself parses and checks it."""
    with redirect_stdout(io.StringIO()) as printed, suppress(SystemExit):
        lightning_cli.run(FitCommand, [*options, "--print_config"])
    config = yaml.safe_load(printed.getvalue())
    if not config["model"]["tasks"]:
        raise UserError("`doctor` needs a model to check. Pass --config, as to `fit`.")
    return config


def _check_devices(options: dict[str, Any], report: Report) -> Trainer:
    """Connect the processes and try their devices. If those asked for are lacking, ``options`` move to the CPU."""
    refusal = None
    try:
        trainer = devices.trainer_on(options)
    except UserError as error:
        refusal = Finding(False, f"{error} The other checks use the CPU.")
        options.update(devices.ON_CPU)
        trainer = devices.trainer_on(options)
    device = trainer.strategy.root_device
    finding = refusal or attempt(lambda: devices.check_devices(trainer, options["accelerator"]))

    # A node without its GPUs joins with another backend than the others, so its own fault is the one to name.
    remedy = NETWORK_REMEDY if finding.passed else finding.text
    with deadline(CONNECT_SECONDS, "collective", f"the processes did not meet in {CONNECT_SECONDS} s. {remedy}"):
        try:
            connect(trainer)
            report.add("devices", finding)
        except RuntimeError as error:
            abandon("collective", f"the processes could not meet ({first_line(error)}). {remedy}")
        precision = options["precision"] or default_precision(options["accelerator"])
        report.check("bf16", lambda: devices.check_bf16(device, str(precision)))
        report.check("collective", lambda: devices.check_collective(device))
    return trainer


def _check_step(config: dict[str, Any], trainer: Trainer, report: Report) -> Measurements | None:
    # Several nodes share the working folder, and not the system's temporary one.
    inside = "." if trainer.num_nodes > 1 else None
    scratch = collectives.on_first(lambda: Path(tempfile.mkdtemp(prefix=".decode-cli-", dir=inside)).resolve())
    try:
        fit = TrialFit(config, scratch)
        finding = attempt(fit.check)
        if not (finding.passed or fit.has_ended_everywhere()):
            shutil.rmtree(scratch, ignore_errors=True)
            abandon("step", f"in process {collectives.rank()}: {finding.text}")
        return fit.measurements if report.add("step", finding) else None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def _quiet() -> Iterator[None]:
    """Keep the trial fit's progress from coming between the report's lines. Warnings still show."""
    logging.disable(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Checkpoint directory .* is not empty")  # it holds the fit's lock
            yield
    finally:
        logging.disable(logging.NOTSET)
