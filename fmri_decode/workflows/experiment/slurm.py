"""Submit an experiment's steps to Slurm with submitit, as job arrays that wait for each other."""

import contextlib
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from fmri_decode.distributed import failures
from fmri_decode.errors import UserError, first_line
from fmri_decode.io.files import write_json
from fmri_decode.io.progress import SAVED_WORK
from fmri_decode.workflows.experiment.local import attempt
from fmri_decode.workflows.experiment.plan import Plan
from fmri_decode.workflows.experiment.steps import Step

log = logging.getLogger(__name__)

FOLDER = "slurm"
JOBS_FILE = "jobs.json"
DEFAULTS = {"job_name": "fmri-decode", "time": 24 * 60, "signal_delay_s": 600, "stderr_to_stdout": True}
# After the warning of its time limit, a job that has saved some work but not finished is requeued, and goes on.
SETUP = f'export {SAVED_WORK}="$(mktemp -d)/saved"'
REQUEUE = f"""\
status=$?
if [[ -e ${SAVED_WORK}.warned && -e ${SAVED_WORK} ]] && ((status)); then
    scontrol requeue "${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}"
fi
rm -r "${{{SAVED_WORK}%/saved}}"
exit $status"""


def submit(plan: Plan, waves: Sequence[Sequence[Step]], finish: Callable[[], Any]) -> None:
    """Submit each wave as one array for each set of resources, and last a job that calls ``finish``."""
    for program in ("sbatch", "srun"):
        if not shutil.which(program):
            raise UserError(
                f"there is no `{program}` on the PATH. Run this on a Slurm cluster's login node, or leave out --slurm."
            )
    folder, jobs = plan.out / FOLDER, dict[str, str]()
    folder.mkdir(exist_ok=True)
    before: list[str] = []
    for wave in waves:
        by_resources = defaultdict(list)
        for step in wave:
            by_resources[json.dumps(step.slurm, sort_keys=True)].append(step)
        arrays = []
        for steps in by_resources.values():
            tasks = [partial(_task, step, plan.home, plan.plug_ins) for step in steps]
            ids = _submit(folder, steps[0].slurm, tasks, before)
            jobs |= dict(zip(ids, (step.name for step in steps), strict=True))
            write_json(folder / JOBS_FILE, jobs)
            arrays.append(ids[0].partition("_")[0])
            more = f", and {len(ids) - 1} more" if len(ids) > 1 else ""
            log.info("Submitted job %s: %s%s", arrays[-1], steps[0].name, more)
        before = arrays
    one_cpu = {key: value for key, value in plan.experiment.slurm.items() if "gpu" not in key and key != "gres"}
    (last,) = _submit(folder, one_cpu | {"nodes": 1, "ntasks_per_node": 1}, [finish], before)
    write_json(folder / JOBS_FILE, jobs | {last: "write the tables and figures"})
    log.info("Submitted job %s, which writes the tables and figures. The same command shows the status.", last)


def queued(out: Path) -> list[str]:
    """Describe each job of this experiment that Slurm still has."""
    if not (path := out / FOLDER / JOBS_FILE).exists():
        return []
    jobs = json.loads(path.read_bytes())
    try:
        listed = subprocess.run(
            ["squeue", "-h", "-r", "-o", "%i %T"], capture_output=True, text=True, check=True
        ).stdout
    except FileNotFoundError:  # the folder has been copied from the cluster
        return []
    except subprocess.CalledProcessError as error:
        raise UserError(f"squeue cannot say which of the jobs in {path} are left ({error.stderr.strip()}).") from error
    states = dict(line.split() for line in listed.splitlines())
    return [f"job {job} is {states[job].lower()}: {name}" for job, name in jobs.items() if job in states]


def _submit(folder: Path, resources: dict[str, Any], tasks: Sequence[Callable[[], Any]], after: list[str]) -> list[str]:
    import submitit

    parameters: dict[str, Any] = DEFAULTS | resources
    parameters |= {"setup": [*resources.get("setup", ()), SETUP], "teardown": [REQUEUE]}
    parameters["srun_args"] = ["--kill-on-bad-exit=1", *resources.get("srun_args", ())]
    parameters["additional_parameters"] = {"requeue": True} | resources.get("additional_parameters", {})
    # Not `afterok`: a step that fails stops only those that need it, and they see that for themselves.
    parameters["dependency"] = ":".join(["afterany", *after]) if after else resources.get("dependency")
    if not isinstance(minutes := parameters["time"], int):
        raise UserError(f"slurm.time is {minutes!r}. Give the minutes as a whole number.")
    parameters["signal_delay_s"] = min(parameters["signal_delay_s"], 15 * minutes)
    try:
        executor = submitit.SlurmExecutor(folder)
        executor.update_parameters(**parameters)
        return [job.job_id for job in executor.submit_array(list(tasks))]
    except (RuntimeError, ValueError) as error:
        raise UserError(f"Slurm took no job ({first_line(error)}). Check the experiment's `slurm` options.") from error


def _task(step: Step, home: Path, plug_ins: Sequence[Any]) -> None:
    """Run in every process of a job. submitit's own answer to the warning would requeue without a checkpoint."""

    def warn(*_: object) -> None:
        with contextlib.suppress(OSError):  # the folder is on the first node alone
            Path(f"{os.environ[SAVED_WORK]}.warned").touch()
        signal.raise_signal(signal.SIGUSR1)

    signal.signal(signal.SIGUSR2, warn)
    try:
        attempt(step, home, plug_ins)
    except BaseException as error:
        failures.announce(error)
        sys.exit(failures.leave(error.code if isinstance(error, SystemExit) and isinstance(error.code, int) else 1))
    failures.leave(0)
