"""Say what an experiment has done, what is left, and what that needs."""

import contextlib
import io
import itertools
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import joblib

from fmri_decode import configs
from fmri_decode.errors import UserError
from fmri_decode.io.memory import ram_limit, size
from fmri_decode.workflows.experiment.plan import Cell, Plan, waves
from fmri_decode.workflows.experiment.steps import LOG_FILE, Fit, Step

# What the frozen models, the activations and the scoring of a small preset take.
BYTES_PER_JOB = 4 * 10**9


@dataclass
class Needs:
    """These are the least bytes of ``memory`` and of ``disk`` that a fit takes, or the ``fault`` that will stop it."""

    memory: int = 0
    disk: int = 0
    download: int = 0
    fault: str | None = None


class Overview:
    """This estimates each row's needs from its fits' sizes, and reads no scans. A row is a method on a data set."""

    def __init__(self, plan: Plan, cells: Sequence[Cell]) -> None:
        self._plan = plan
        self._rows = {row: list(own) for row, own in itertools.groupby(cells, lambda cell: (cell.data, cell.method))}
        self._fits = {row: _fits_left(own) for row, own in self._rows.items()}
        self._needs = {row: _needs_of(fits[-1]) for row, fits in self._fits.items() if fits}

    def lines(self) -> Iterator[str]:
        """Give a table of the rows, and then the totals and the faults."""
        table = [["Data", "Method", "Done", "Fits to go", "Memory", "Disk"]]
        disk: dict[str, int] = {}
        for row, cells in self._rows.items():
            fits, needs = self._fits[row], self._needs.get(row)
            done = f"{sum(bool(cell.step.record) for cell in cells)} of {len(cells)}"
            if needs and not needs.fault:
                each = max([needs.disk, *(_bytes_in(fit.folder) for fit in _fits_of(cells) if fit.record)])
                disk |= {fit.key: each for fit in fits}
                table.append([*row, done, str(len(fits)), size(needs.memory), size(each * len(fits))])
            else:
                table.append([*row, done, str(len(fits)), "", ""])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        yield from ("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)
        if disk:
            download, free = (
                max(needs.download for needs in self._needs.values()),
                shutil.disk_usage(self._plan.out).free,
            )
            to_fetch = f", and {size(download)} or more of models must be downloaded" if download else ""
            yield (
                f"{len(disk)} distinct fits need {size(sum(disk.values()))} or more, of the {size(free)} free"
                f"{to_fetch}. "
                "Memory and disk leave out a network's task layers, the frozen models and the cached targets; "
                "`decode-cli doctor` measures those."
            )
        for (data, method), needs in self._needs.items():
            if needs.fault:
                yield f"{method} on {data} will fail: {needs.fault}"

    def n_jobs(self, gpus: Sequence[str]) -> int:
        """Choose how many steps run at a time: one on each GPU, or as many as the cores and the memory allow."""
        each = BYTES_PER_JOB + max((needs.memory for needs in self._needs.values()), default=0)
        return max(1, min(len(gpus) or joblib.cpu_count(only_physical_cores=True), ram_limit() // each))


def check_names(plan: Plan, cells: Sequence[Cell]) -> None:
    """Refuse metrics, scores and options of `predict` that would fail, or do nothing, only after the fits."""
    from fmri_decode import registry
    from fmri_decode.evaluation.pair import RETRIEVED
    from fmri_decode.evaluation.scoring import complete_metrics
    from fmri_decode.inference.model import TRAINING_OPTIONS

    given = plan.experiment
    known = [name for spec in complete_metrics(given.metrics) for name in registry.build("metric", spec).definitions]
    named = {f"tables.{name}.scores": table.scores or () for name, table in given.tables.items()}
    named |= {f"methods.{name}.choose_by": [m.choose_by] for name, m in given.methods.items() if m.choose_by}
    for key, scores in named.items():
        if unknown := [score for score in scores if score.removeprefix(RETRIEVED) not in known]:
            raise UserError(
                f"{key} names {unknown[0]!r}, which none of the metrics gives. They give {', '.join(known)}."
            )
    for cell in cells:
        if cell.scoring and (idle := cell.scoring.parts[0].decoding["model"].keys() & TRAINING_OPTIONS):
            raise UserError(f"methods.{cell.method}.predict sets model.{min(idle)}, which only a fit reads. Move it.")


def visible_gpus() -> list[str]:
    """Name the CUDA devices as CUDA_VISIBLE_DEVICES would."""
    import torch

    named = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return [named[number] if any(named) else str(number) for number in range(torch.cuda.device_count())]


def failures_of(cells: Sequence[Cell]) -> list[str]:
    """Describe each failed step that the ``cells`` need, with its log."""
    failed = (step for wave in waves(cells) for step in wave if step.failure)
    return [f"{step.name}: {step.failure} See {step.folder / LOG_FILE}" for step in failed]


def _fits_left(cells: Sequence[Cell]) -> list[Fit]:
    return [step for wave in waves(cells) for step in wave if isinstance(step, Fit)]


def _fits_of(cells: Sequence[Cell]) -> Iterator[Fit]:
    def below(step: Step) -> Iterator[Step]:
        return itertools.chain([step], *map(below, step.needs))

    return (step for step in below(cells[0].step) if isinstance(step, Fit))


def _bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def _needs_of(fit: Fit) -> Needs:
    import torch

    from fmri_decode import registry
    from fmri_decode.batch import DataInfo
    from fmri_decode.datamodules.store_data import StoreDataModule
    from fmri_decode.inference.model_config import complete_plug_ins
    from fmri_decode.lightning_modules.memory import BYTES_PER_WEIGHT, START_UP_BYTES, closed_form_bytes
    from fmri_decode.pretrained.survey import ModelSurvey
    from fmri_decode.workflows.fit import FitCommand
    from fmri_decode.workflows.training import lightning_cli

    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):  # which checks every option
            lightning_cli.run(FitCommand, replace(configs.arguments_of((), fit.config), others=["--print_config"]))
        model, options = complete_plug_ins(fit.config["model"]), fit.config["data"]
        (models := ModelSurvey(model)).check()
        data = StoreDataModule(str(fit.store), options.get("subjects"), options.get("prefer", "runs"))
        store, kind = data.store, data.store.kind_to_train(data.prefer) or "runs"
        layouts = {subject: store.voxels(subject) for subject in store.subjects if store.select("train", kind, subject)}
        maps: dict = {subject: (v.grid, torch.tensor(v.indices)) for subject, v in layouts.items() if len(v.grid) == 2}
        info = DataInfo(
            kind, {subject: len(v.indices) for subject, v in layouts.items()}, data.window, {}, None, [], maps
        )
        with torch.device("meta"):
            encoder = registry.build("encoder", model["encoder"], info)
        trained = BYTES_PER_WEIGHT * sum(math.prod(weight.shape) for weight in encoder.parameters())
        held = closed_form_bytes(model["tasks"], data, {})
    except UserError as error:
        return Needs(fault=str(error))
    except Exception:  # a plug-in may need more than sizes to be built, and its fit will show any fault
        return Needs(START_UP_BYTES)
    # A checkpoint has the weights and Adam's two moments. A closed form keeps a part of what it held.
    return Needs(START_UP_BYTES + trained + held, trained * 3 // 4 + held // 10, models.downloads.total())
