"""What `Decoder` costs a new process: its start, and the memory in which it reads a run."""

import compileall
import re
import resource
import subprocess
import sys
from pathlib import Path
from statistics import median

import nibabel as nib
import numpy as np
from common import cli

import fmri_decode

START_TARGET, N_STARTS = 1.5, 3
GRID, N_SCANS, N_VOXELS, TR = (97, 115, 97), 300, 5000, 2.0
"""The grid is MNI152NLin2009cAsym's at 2 mm."""
RELEASED = Path(__file__).parents[1] / "tests" / "released"
STARTED = {
    "video-small": RELEASED / "1/recipes/video-small.ckpt",
    "image-small": RELEASED / "1/recipes/image-small",
    "video-small, open-ended": RELEASED / "2/film.ckpt",
}
DECODE_ARRAY = """
import sys
import numpy as np
from fmri_decode import Decoder

decoder = Decoder.load(sys.argv[1])
subject, n_voxels = next(iter(decoder.subjects.items()))
assert decoder.decode(np.random.default_rng(0).normal(size=(60, n_voxels)), subject)
"""
DECODE_FILE = "import sys; from fmri_decode import Decoder; assert Decoder.load(sys.argv[1]).decode(sys.argv[2])"
COMMAND_LINE = "import runpy; runpy.run_module('fmri_decode', run_name='__main__')"


def start_up(_: Path) -> None:
    """Time `Decoder.load` and one decoding of 60 scans or trials in a new process, against `import torch`."""
    compileall.compile_dir(Path(fmri_decode.__file__).parent, quiet=1)  # as pip does on installing, and did for torch
    programs = {"torch": ["import torch"]} | {name: [DECODE_ARRAY, source] for name, source in STARTED.items()}
    rounds = [{name: cpu_seconds(*program) for name, program in programs.items()} for _ in range(N_STARTS)]
    seconds = {name: median(timings[name] for timings in rounds) for name in programs}
    for name in STARTED:
        ratio = seconds[name] / seconds["torch"]
        print(
            f"load and decode, {name}: {seconds[name]:.2f} s of CPU, `import torch` {seconds['torch']:.2f} s, "
            f"{ratio:.2f}x (target at most {START_TARGET:g}x: {'met' if ratio <= START_TARGET else 'MISSED'})",
            flush=True,
        )


def run_memory(folder: Path) -> None:
    """Compare the peak memory of `Decoder.decode` on a whole-brain file with that of `prepare` on the same file."""
    folder = folder / "decoding"
    folder.mkdir()
    run, log = write_study(folder), folder / "log.txt"
    prepare_gb = peak_gb(COMMAND_LINE, "prepare", "runs", folder / "runs.tsv", "--out", folder / "study.h5")
    options = ["--data.store", folder / "study.h5", "--trainer.default_root_dir", folder / "fit"]
    cli("fit", "--config", "video-small", *options, log=log)
    decode_gb = peak_gb(DECODE_FILE, folder / "fit", run)
    torch_gb = peak_gb("import torch")
    print(
        f"{N_SCANS} scans on the 2 mm grid, {run.stat().st_size / 1e9:.1f} GB on the disk: `decode` peaks at "
        f"{decode_gb:.2f} GB, of which `import torch` is {torch_gb:.2f}; `prepare` at {prepare_gb:.2f} GB",
        flush=True,
    )


def write_study(folder: Path) -> Path:
    """Write one simulated run as scaled 16-bit integers, with its mask, events and manifest. Returns the run's path."""
    rng, affine, scans_per_shot = np.random.default_rng(0), np.diag([2.0, 2, 2, 1]), 5
    mask = np.zeros(GRID, np.uint8)
    mask.flat[rng.choice(mask.size, N_VOXELS, replace=False)] = 1
    nib.save(nib.Nifti1Image(mask, affine), folder / "mask.nii")

    captions = ["a face", "a house", "a cat", "a chair"]
    shown = rng.integers(len(captions), size=N_SCANS // scans_per_shot)
    seconds = scans_per_shot * TR
    events = [f"{shot * seconds}\t{seconds}\t{captions[index]}\n" for shot, index in enumerate(shown)]
    (folder / "events.tsv").write_text("onset\tduration\tcaption\n" + "".join(events))

    header = nib.Nifti1Image(np.zeros((1, 1, 1, 1), np.int16), affine).header
    header.set_data_shape((*GRID, N_SCANS))
    header.set_slope_inter(0.1, 1000)
    responses = np.roll(rng.normal(0, 50, (len(captions), N_VOXELS))[shown.repeat(scans_per_shot)], 2, axis=0)
    volume, inside = np.zeros(GRID, np.int16), mask.nonzero()
    # A volume at a time, so that the whole run is never in memory.
    with (folder / "run.nii").open("wb") as file:
        header.write_to(file)
        for response in responses:
            volume[inside] = response + rng.normal(0, 100, N_VOXELS)
            file.write(volume.tobytes(order="F"))

    stretches = {"train": (0, 400), "val": (400, 500), "test": (500, 590)}
    rows = [f"01\t1\trun.nii\tevents.tsv\tmask.nii\t{TR}\t{split}\t{a}\t{b}\n" for split, (a, b) in stretches.items()]
    (folder / "runs.tsv").write_text("subject\trun\tbold\tevents\tmask\ttr\tsplit\tstart\tstop\n" + "".join(rows))
    return folder / "run.nii"


def cpu_seconds(code: str, *arguments: object) -> float:
    """Run Python code in a new process, and give the CPU time that it took."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    _run(code, *arguments)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def peak_gb(code: str, *arguments: object) -> float:
    """Run Python code in a new process, and give its peak resident memory (on Linux)."""
    # The process reports its own, since `ru_maxrss` would start from the peak of this one.
    status = _run(
        f"import atexit; atexit.register(lambda: print(open('/proc/self/status').read())); {code}", *arguments
    )
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[-1]) * 1024 / 1e9


def _run(code: str, *arguments: object) -> str:
    done = subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    return done.stdout
