"""An experiment runs methods on data sets with several seeds, and makes a paper's tables and figures of them.

`file` reads it, `plan` turns it into `steps`, `local` or `slurm` runs those, and `outputs` writes what they gave.
"""

import contextlib
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.io.files import exclusive
from fmri_decode.registry.files import PlugInFile, forgetting_files, registered_files
from fmri_decode.workflows.experiment import local, overview
from fmri_decode.workflows.experiment import slurm as cluster
from fmri_decode.workflows.experiment.file import Experiment, read_experiment
from fmri_decode.workflows.experiment.outputs import REHEARSAL, RESULTS_FILE, write_outputs
from fmri_decode.workflows.experiment.plan import AsGiven, Plan, Planner, Setting, waves

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)

LOCK = ".experiment"
REHEARSAL_FILE = "REHEARSAL.txt"


@dataclass
class ExperimentResults:
    """An experiment's results say where its tables and figures are, and what failed.

    Attributes:
        folder: The experiment's folder.
        failures: A description of each step or figure that failed.
    """

    folder: Path
    failures: list[str]

    @cached_property
    def scores(self) -> "pd.DataFrame":
        """Read results.csv, which has a row for each data set, method, seed, subject and score."""
        import pandas as pd

        names = dict.fromkeys(("data", "method", "subject"), str)
        return pd.read_csv(self.folder / RESULTS_FILE, dtype=names, keep_default_na=False)


def experiment(
    file: str | Path,
    out: str | Path,
    *,
    rehearse: bool = False,
    slurm: bool = False,
    only: Sequence[str] = (),
    seeds: Sequence[int] = (),
    jobs: int | None = None,
    status: bool = False,
) -> ExperimentResults:
    """Run what an experiment still lacks, as `decode-cli experiment` does, and write its tables and figures.

    Args:
        file: A YAML file, or the name of a shipped experiment.
        out: The folder to write into. It must be new or empty, or one that `experiment` began.
        rehearse: Run on simulated data with tiny random models, to try the file and the plug-ins.
        slurm: Submit the steps as Slurm jobs, and return at once.
        only: Run only the data sets and the methods with these names. The tables show all that is done.
        seeds: The seeds to run, in place of the file's.
        jobs: The steps to run at a time on this machine. By default, as many as its GPUs or cores and memory allow.
        status: Show the plan, and run nothing.

    Returns:
        An object with the `folder`, a list of the `failures`, and the `scores`. Those are `results.csv` as a DataFrame,
        with a row for each data set, method, seed, subject and score. With `slurm`, the last job writes that file.
    """
    given, home = read_experiment(file)
    out = Path(out).expanduser().resolve()
    if (jobs is not None and jobs < 1) or any(seed < 0 for seed in seeds):
        raise UserError("--jobs must be 1 or more, and --seeds 0 or more.")
    only = [only] if isinstance(only, str) else only
    if unknown := [name for name in only if name not in given.data | given.methods]:
        raise UserError(
            f"--only {unknown[0]} is no data set or method. Choose from {some_of([*given.data, *given.methods])}."
        )
    given.seeds = list(dict.fromkeys(seeds or given.seeds))
    chosen_data, chosen_methods = (set(only) & named.keys() or named.keys() for named in (given.data, given.methods))

    with _claimed(out, rehearse, to_run=not status), contextlib.chdir(home), forgetting_files():
        with located(file):
            plan = _plan(given, home, out, rehearse, set(chosen_data))
        cells = [cell for cell in plan.cells if cell.data in chosen_data and cell.method in chosen_methods]
        if left := waves(cells):
            with located(file):
                overview.check_names(plan, cells)
        in_queue, survey = cluster.queued(out), overview.Overview(plan, cells)
        notice = [REHEARSAL] if rehearse else []
        log.info("%s", "\n".join([*notice, *survey.lines(), *in_queue]))
        if status or in_queue:
            return ExperimentResults(out, overview.failures_of(cells))
        if left and slurm:
            cluster.submit(plan, left, partial(_finish, plan))
            return ExperimentResults(out, [])
        if left:
            gpus = [] if rehearse else overview.visible_gpus()
            local.run_waves(left, home, plan.plug_ins, min(jobs or survey.n_jobs(gpus), max(map(len, left))), gpus)
        return ExperimentResults(out, overview.failures_of(cells) + write_outputs(plan))


def _plan(given: Experiment, home: Path, out: Path, rehearse: bool, needed_data: set[str]) -> Plan:
    for path in given.plugins:
        PlugInFile.read(path).register()
    setting: Setting = AsGiven()
    if rehearse:
        from fmri_decode.workflows.experiment.rehearsal import Rehearsal, shortened

        given, setting = shortened(given), Rehearsal(out / "rehearsal")
    plan, planner = Plan(given, home, out, registered_files(), rehearse), Planner(given, out, setting)
    for name, data in given.data.items():
        if (store := setting.store(data)).is_file():
            plan.cells += planner.cells(name)
        elif name in needed_data:
            raise UserError(
                f"data.{name} needs the store {store}. Make it with `decode-cli prepare`, leave it out with --only, or "
                "try the file with --rehearse."
            )
    return plan


def _finish(plan: Plan) -> None:
    """Write the outputs in a job of their own."""
    with contextlib.chdir(plan.home):
        for file in plan.plug_ins:
            file.register()
        print(*overview.failures_of(plan.cells), *write_outputs(plan), sep="\n")


@contextlib.contextmanager
def _claimed(out: Path, rehearse: bool, to_run: bool) -> Iterator[None]:
    """Hold a folder that is empty or an experiment's. A rehearsal never shares one with results."""
    is_begun = (out / LOCK).is_dir()
    if out.is_file() or (any(out.glob("*")) and not is_begun):
        raise UserError(f"{out} is not an empty folder, nor one that `experiment` began. Choose another --out.")
    has_work = any((out / name).exists() for name in ("fits", "rehearsal", RESULTS_FILE))
    if has_work and rehearse != (out / REHEARSAL_FILE).exists():
        raise UserError(f"{out} holds {'real results' if rehearse else 'a rehearsal'}. Choose another --out.")
    (out / LOCK).mkdir(parents=True, exist_ok=True)
    if rehearse:
        (out / REHEARSAL_FILE).write_text(f"{REHEARSAL}\n")
    else:
        (out / REHEARSAL_FILE).unlink(missing_ok=True)
    taken = f"another `experiment` is running in {out}. Pass --status to see how far it is."
    with exclusive(out / LOCK / "lock", taken) if to_run else contextlib.nullcontext():
        yield
