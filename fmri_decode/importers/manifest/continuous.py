"""This module records runs as continuous scans: it labels them, and cleans and writes each row's stretch."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events.stimuli import EventStimuli
from fmri_decode.importers.events.timeline import Event
from fmri_decode.importers.manifest.bold_runs import BoldRun, BoldRuns
from fmri_decode.importers.manifest.rows import declarations
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.importers.manifest.run_rows import is_labelled, seconds_of
from fmri_decode.importers.manifest.run_shots import RunLabels, RunShots
from fmri_decode.io.progress import progress
from fmri_decode.preprocessing.cleaning import MIN_SCANS, clean_stretch, long_gaps, n_scans_after_lag
from fmri_decode.splitting.groups import linked_groups
from fmri_decode.splitting.stretches import Stretch, stretch_names, without_scans
from fmri_decode.store import BLANK, Recording, Split, content_key


@dataclass(frozen=True)
class _LabelledRun(BoldRun):
    """``recording`` has the whole file's shots. ``is_cut`` marks the (n_scans,) scans that are not to be stored."""

    recording: Recording
    is_cut: np.ndarray


def add_continuous_runs(
    bolds: BoldRuns,
    stimuli: EventStimuli,
    runs: Sequence[BoldRun],
    events: Sequence[Sequence[Event]],
    declared: Sequence[Split | None],
    options: RunOptions,
) -> list[Recording]:
    """Write the runs' scans, and return their whole recordings. Only scans that cannot be used divide a row."""
    shots, labels, labelled, stretches = RunShots(stimuli, bolds.counts), dict[Hashable, RunLabels](), [], []
    # A file under another mask, and a copy under another name, were scanned in the same go.
    files = linked_groups([(run.file, run.bold.signal) for run in runs])
    acquisitions = {index: runs[group[0]].bold.signal for group in files for index in group}
    for index, run in enumerate(progress(runs, "Finding shots", "run")):
        row, tr = run.row, run.timing.tr
        with located(row):
            with located(run.bold.files[0]):
                n_scans = n_scans_after_lag(run.n_scans, tr, options.lag)
            if (key := (row["subject"], run.file, tr, row["events"], row["video"], row["video_onset"])) not in labels:
                labels[key] = shots.read(run, events[index], n_scans)
                bolds.counts["scans lost to the lag"] += run.n_scans - n_scans
            fields = declarations(row, declared[index], options.cross_decode) | {"acquisition": acquisitions[index]}
            labelled.append(_labelled(run, labels[key], n_scans, options.lag, fields))
            stretches += without_scans(_stretch_of(index, labelled[-1]), labelled[-1].is_cut)
        bolds.counts["scans cut out, in long gaps or in film that no event labels"] += int(labelled[-1].is_cut.sum())
        shown = [shot for shot in labels[key].shots if shot.stimulus != BLANK]
        run.log.events = run.log.events or [
            (shot.onset, shot.onset + shot.duration, bolds.writer.stimuli[shot.stimulus].name, None) for shot in shown
        ]
    recordings: dict[tuple[str, str], Recording] = {}
    for stretch, name in zip(progress(stretches, "Cleaning", "run"), stretch_names(stretches), strict=True):
        with located(labelled[stretch.index].row):
            if (stretch.subject, name) in recordings:
                raise UserError(f"a stretch and another run would both be named {name!r}. Rename that run.")
            recordings[stretch.subject, name] = _add(bolds, labelled[stretch.index], stretch, name, options.lag)
    return list(recordings.values())


def _labelled(run: BoldRun, labels: RunLabels, n_scans: int, lag: float, fields: dict) -> _LabelledRun:
    is_cut = long_gaps(run.nuisance, run.timing, lag, n_scans)
    middles = (np.arange(n_scans) + 0.5) * run.timing.tr
    for start, stop in labels.unlabelled:
        is_cut |= (middles >= start) & (middles < stop)
    recording = Recording(
        run.row["subject"],
        run.row["run"],
        start=0,
        n_scans=n_scans,
        tr=run.timing.tr,
        shots=labels.shots,
        video_onset=labels.screenings[0].onset if labels.screenings else 0.0,
        screenings=tuple(labels.screenings),
        **fields,
    )
    return _LabelledRun(**vars(run), recording=recording, is_cut=is_cut)


def _stretch_of(index: int, run: _LabelledRun) -> Stretch:
    """Take the scans of the row's file that lie mostly between its start and its stop."""
    start, stop = seconds_of(run.row)
    tr, n_scans = run.recording.tr or 0, run.recording.n_scans
    file_seconds = run.seconds
    if start >= file_seconds or file_seconds + tr < stop < math.inf:
        column = "start" if start >= file_seconds else "stop"
        raise UserError(
            f"{column} is {run.row[column]} s, but {run.row['bold']} ends at {file_seconds:g} s. Check the TR and "
            "that times are in seconds; an empty stop means the end of the file."
        )
    first, last = (min(math.floor(round(min(time, file_seconds) / tr, 6) + 0.5), n_scans) for time in (start, stop))
    usable = first + np.flatnonzero(~run.is_cut[first:last])
    if len(usable) < MIN_SCANS:
        raise UserError(f"the stretch has fewer than {MIN_SCANS} scans after the lag. Widen it, or delete the row.")
    first, last = int(usable[0]), int(usable[-1]) + 1
    stretch = Stretch(index, run.recording, first, last, run.recording.split)
    if is_labelled(run.row) and not stretch.n_shown:
        raise UserError(
            f"nothing in {run.row['events'] or run.row['video']} is shown from {first * tr:g} s to {last * tr:g} s. "
            "Count times from the file's first scan, not from the start of the stretch."
        )
    return stretch


def _add(bolds: BoldRuns, run: _LabelledRun, stretch: Stretch, name: str, lag: float) -> Recording:
    """Clean a stretch alone, and write its scans."""
    bold = bolds.values(run)
    with located(run.bold.files[0]):
        scans, n_dead = clean_stretch(bold, run.timing, lag, range(stretch.first, stretch.stop), run.nuisance)
    bolds.counts["voxels set to 0 because they were constant or NaN, summed over runs"] += n_dead
    raw = slice(stretch.first, stretch.stop + len(bold) - run.recording.n_scans)
    signal = run.bold.signal if stretch.is_whole else content_key(bold[raw])
    start = bolds.writer.add_scans(stretch.subject, scans)
    return stretch.as_recording(
        name, start=start, signal=signal, scan_keys=tuple(run.bold.scan_keys[raw]), is_cut=False
    )
