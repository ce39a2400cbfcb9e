"""Write the page of `inspect --report`, on which a wrong import can be seen before a fit."""

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmri_decode.errors import UserError
from fmri_decode.evaluation.import_timing import compare_with_events
from fmri_decode.evaluation.pages import data_url, render_page
from fmri_decode.preprocessing.confounds import MAX_DISPLACEMENT_MM
from fmri_decode.store import BLANK, RunLog, Store, summary

N_STIMULI_SHOWN = 24
THUMBNAIL_SIDE = 128
N_RUNS_OPEN = 12
N_SLICES = 6
SPLIT_NAMES = {"train": "training", "val": "validation", "test": "test"}
MARK = "<!-- fmri-decode import report -->"


def write_import_report(store: Store, path: Path | None) -> Path:
    """Write the page to ``path``, which by default is the store's with `.html` added, and return that."""
    path = path or store.path.with_name(f"{store.path.name}.html")
    if path.is_dir() or (path.exists() and MARK.encode() not in _head(path)):
        raise UserError(f"{path} exists, and is no such page. Give another name after --report.")
    facts, logs = summary.summarise(store), defaultdict(list)
    for log in store.run_logs() or _logs_of_recordings(store):
        logs[log.subject].append(log)
    subjects = [
        {"name": name, **subject, "mask": _mask_picture(store, name), **_runs(store, name, logs[name])}
        for name, subject in facts["subjects"].items()
    ]
    values = {"name": store.path.name, "facts": facts, "subjects": subjects, "stimuli": _stimuli(store)}
    render_page("import.html.jinja", path, **values, n_open=N_RUNS_OPEN, max_displacement=MAX_DISPLACEMENT_MM)
    return path


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(200)


def _logs_of_recordings(store: Store) -> list[RunLog]:
    """Describe the runs of a store that kept no logs, from their shots alone."""
    logs = []
    for run in store.recordings(kind="runs"):
        shots = [shot for shot in run.shots if shot.stimulus != BLANK]
        log = RunLog(run.subject, run.name, "", run.tr or 0, 0, [0.0] * run.n_scans, [], {}, [])
        log.events = [(s.onset, s.onset + s.duration, store.stimuli[s.stimulus].name, run.split) for s in shots]
        logs.append(log)
    return logs


def _runs(store: Store, subject: str, logs: list[RunLog]) -> dict[str, Any]:
    """Lay out a subject's runs with their stored signal, and the mean response with the lag."""
    runs, stored = list(store.recordings(kind="runs", subject=subject)), defaultdict(list)
    signals = [store.scans(subject, run.start, run.n_scans).mean(axis=1) for run in runs]
    reach = max((np.abs(signal).max() for signal in signals), default=0) or 1
    for run, signal in zip(runs, signals, strict=True):
        times = (np.arange(run.n_scans) + 0.5) * (run.tr or 0)
        line = 0.5 - signal / (2 * reach)
        stored[run.source_run or run.name].append(_points(times + run.source_offset * (run.tr or 0), line))
    check = compare_with_events(runs, signals, store.settings.get("lag") or 0)
    response = check and _points(check.seconds - check.seconds[0], _from_top(check.response))
    return {"runs": [_run(log) | {"stored": stored[log.run]} for log in logs], "lag": check, "response": response}


def _run(log: RunLog) -> dict[str, Any]:
    """Lay a run out for drawing. Places along it are seconds, and heights go from 0 at the top to 1."""
    times = log.start_time + log.tr * (np.arange(len(log.mean_signal)) + 0.5)
    signal, displacement = np.array(log.mean_signal), np.array(log.displacement)
    highest_displacement = max(2 * MAX_DISPLACEMENT_MM, displacement.max(initial=0))
    return {
        "log": log,
        "seconds": len(times) * log.tr,
        "signal": _points(times, _from_top(signal)) if np.ptp(signal) else "",
        "motion": _points(times, 1 - displacement / highest_displacement) if len(displacement) else "",
        "motion_limit": 1 - MAX_DISPLACEMENT_MM / highest_displacement,
        "mean_displacement": displacement.mean() if len(displacement) else None,
        "n_moved": int((displacement > MAX_DISPLACEMENT_MM).sum()),
        "splits": [name for split, name in SPLIT_NAMES.items() if any(event[3] == split for event in log.events)],
        "n_stored": sum(split is not None for *_, split in log.events),
    }


def _from_top(values: np.ndarray) -> np.ndarray:
    return (values.max() - values) / (np.ptp(values) or 1)


def _points(times: np.ndarray, heights: np.ndarray) -> str:
    return " ".join(f"{time:.1f},{height:.2f}" for time, height in zip(times, heights, strict=True))


def _mask_picture(store: Store, subject: str) -> str | None:
    """Draw a volume's mask on one of its own scans, or on itself where the store has none."""
    layout, background = store.voxels(subject), store.background(subject)
    if layout.affine is None or len(layout.grid) != 3:
        return None
    from matplotlib.figure import Figure

    mask = np.zeros(layout.grid, np.uint8)
    mask.flat[layout.indices] = 1
    volumes = (mask, mask if background is None else np.nan_to_num(background))
    upright = [nib.as_closest_canonical(nib.Nifti1Image(volume, layout.affine)) for volume in volumes]
    (mask, scan), sizes = (np.asarray(image.dataobj) for image in upright), nib.affines.voxel_sizes(upright[0].affine)
    # A slice is seen only from its face.
    axes = [axis for axis in (2, 0, 1) if min(np.delete(mask.shape, axis)) > 1][:2] or [2]
    n_panels = min(N_SLICES, max(mask.shape[axis] for axis in axes))
    figure = Figure(figsize=(max(4, 1.8 * n_panels), 2.2 * len(axes)), facecolor="black", layout="constrained")
    for axis, panels in zip(axes, figure.subplots(len(axes), n_panels, squeeze=False), strict=True):
        cuts = np.quantile(np.nonzero(mask)[axis], np.linspace(0.05, 0.95, n_panels), method="nearest")
        width, height = np.delete(sizes, axis)
        style = {"origin": "lower", "aspect": height / width, "interpolation": "nearest"}
        for panel, cut in zip(panels, np.unique(cuts), strict=False):
            panel.imshow(scan.take(cut, axis).T, "gray", vmin=scan.min(), vmax=scan.max(), **style)
            panel.imshow(np.ma.masked_equal(mask.take(cut, axis).T, 0), "autumn", vmin=1, vmax=2, alpha=0.45, **style)
        for panel in panels:
            panel.set_axis_off()
    figure.savefig(file := io.BytesIO(), format="png", dpi=90)
    return data_url("png", file)


def _stimuli(store: Store) -> list[dict[str, Any]]:
    """Describe some of the stimuli, evenly spread through the store."""
    cards = []
    step = 1 + (len(store.stimuli) - 1) // N_STIMULI_SHOWN or 1
    for stimulus in store.stimuli[::step]:
        url = None
        if stimulus.picture is not None:
            picture = store.picture(stimulus.picture)
            picture.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
            picture.save(file := io.BytesIO(), "JPEG")
            url = data_url("jpeg", file)
        cards.append({"name": stimulus.name, "caption": stimulus.caption, "picture": url})
    return cards
