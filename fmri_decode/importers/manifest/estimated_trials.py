"""This module stores runs as one estimated response for each event."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers.events import timeline
from fmri_decode.importers.events.stimuli import EventStimuli
from fmri_decode.importers.events.timeline import Event
from fmri_decode.importers.manifest.bold_runs import BoldRun, BoldRuns
from fmri_decode.importers.manifest.rows import declarations
from fmri_decode.importers.manifest.run_options import RunOptions
from fmri_decode.importers.manifest.run_rows import seconds_of
from fmri_decode.io.hashing import part_key
from fmri_decode.io.progress import progress
from fmri_decode.preprocessing.cleaning import check_scans
from fmri_decode.preprocessing.glm.hrf import CANONICAL, LIBRARY
from fmri_decode.preprocessing.glm.model import RunModel, TrialDesign, VoxelChoices
from fmri_decode.store import Presentation, Recording, Split, StoredShot, content_key
from fmri_decode.store.work import Arrays

MAX_TUNING_RUNS = 20
MAX_TRIALS_PER_RUN = 3000
# A trial is kept if some usable scan has this share of its canonical response's peak.
MIN_MEASURED_SHARE = 0.5


@dataclass
class _TrialRun:
    """This is a run with its ``design``, and the ``trials`` that are wanted of it."""

    bold: BoldRun
    design: TrialDesign
    trials: list[Recording]

    @cached_property
    def key(self) -> int:
        """Hash all that the run's estimates depend on, but for the voxels' choices."""
        nuisance = self.bold.nuisance
        arrays = [*vars(self.design).values(), nuisance.usable, nuisance.regressors()]
        return part_key(self.bold.bold.signal, *map(content_key, arrays))


def add_estimated_trials(
    bolds: BoldRuns,
    stimuli: EventStimuli,
    runs: Sequence[BoldRun],
    events: Sequence[Sequence[Event]],
    declared: Sequence[Split | None],
    options: RunOptions,
) -> tuple[list[Recording], list[str]]:
    """Estimate the responses of the runs' trials and write them. Return the trials, and the notes for the user."""
    if bolds.copies:
        copy, original = bolds.copies[0]
        raise UserError(
            f"{copy} holds scans of {original}, whose trials cannot count twice. Remove one, or pass --true_repeats."
        )
    trial_runs, by_subject = [], defaultdict(list)
    for run, run_events, split in zip(runs, events, declared, strict=True):
        with located(run.row):
            trial_runs.append(_trial_run(bolds, stimuli, run, run_events, split, options))
        by_subject[run.row["subject"]].append(trial_runs[-1])
    if options.test and not any(trial.split == "test" for run in trial_runs for trial in run.trials):
        raise UserError(f"{options.events.test} matches no trial. Check the values.")
    trials, notes = [], []
    for subject, subject_runs in by_subject.items():
        voxels = _fit_voxels(bolds, subject_runs)
        for trial_run in progress(subject_runs, f"Estimating the trials of {subject}", "run"):
            trials += _add_trials(bolds, trial_run, voxels) if trial_run.trials else []
        notes.append(_hrf_note(subject, voxels))
    return trials, notes


def _trial_run(
    bolds: BoldRuns,
    stimuli: EventStimuli,
    run: BoldRun,
    events: Sequence[Event],
    split: Split | None,
    options: RunOptions,
) -> _TrialRun:
    events = timeline.within_run(events, run.seconds, bolds.counts)
    kept = timeline.without_repeated_rows([event for event in events if event.is_kept])
    kept = timeline.one_at_a_time(kept, bolds.counts, allow_same_onset=False)
    # Another row at a trial's own onset could not be told from that trial.
    onsets = {event.onset for event in kept}
    events = kept + [event for event in events if not event.is_kept and event.onset not in onsets]
    if len(events) > MAX_TRIALS_PER_RUN:
        raise UserError(f"it has {len(events):,} events, and a run may have {MAX_TRIALS_PER_RUN:,} trials. Split it.")
    times = run.timing.start_time + run.timing.tr * np.arange(run.n_scans)
    starts, durations = np.array([[event.onset for event in events], [event.duration for event in events]])
    start, stop = seconds_of(run.row)
    is_kept = np.arange(len(events)) < len(kept)
    is_in_stretch = ((starts >= start) | (start == 0)) & (starts < stop)
    is_listed = is_kept & is_in_stretch
    responses = CANONICAL.regressors(times[run.nuisance.usable], starts, durations)
    is_wanted = is_listed & (responses.max(axis=0) >= MIN_MEASURED_SHARE)
    bolds.counts["trials whose response no usable scan measured, left out"] += int((is_listed & ~is_wanted).sum())
    wanted = [event for event, is_in in zip(events, is_wanted, strict=True) if is_in]
    run.log.events = run.log.events or [(event.onset, event.end, event.name, None) for event in events]
    bolds.counts["runs with no trial"] += not wanted
    trials, test = [], options.events.test
    for event in wanted:
        own_split = ("test" if test.matches(event.row.all_cells) else split or "train") if test else split
        trials.append(_trial(stimuli, run, event, declarations(run.row, own_split, options.cross_decode)))
    filtered = replace(run, nuisance=replace(run.nuisance, high_pass=True))
    return _TrialRun(filtered, TrialDesign(times, starts, durations, is_wanted), trials)


def _trial(stimuli: EventStimuli, run: BoldRun, event: Event, fields: dict) -> Recording:
    """Make a trial's record, as yet with no scan. One of a class is named apart, so that it is no repeat."""
    row, index = run.row, stimuli.of_trial(event)
    stimulus = stimuli.writer.stimuli[index]
    is_class = stimulus.key is None and stimulus.picture is None
    return Recording(
        row["subject"],
        f"{stimulus.name}, {row['run']}@{event.onset:.10g}s" if is_class else stimulus.name,
        start=0,
        n_scans=1,
        tr=None,
        shots=(StoredShot(0, 0, 0, 1, index),),
        session=row["session"],
        presentation=Presentation(row["run"], run.bold.signal, event.onset, event.end),
        signal=part_key(run.bold.signal, f"{event.onset:.3f}"),
        run=row["run"],
        order=event.onset,
        **fields,
    )


def _fit_voxels(bolds: BoldRuns, runs: Sequence[_TrialRun]) -> Arrays:
    """Fit each voxel's HRF, penalty and mean response to training runs, with no declared test trial if any."""
    runs = [run for run in runs if run.trials]
    training = [run for run in runs if any(trial.split == "train" for trial in run.trials)] or runs
    tested = {run.bold.bold.signal for run in runs if any(trial.split == "test" for trial in run.trials)}
    tuning = [run for run in training if run.bold.bold.signal not in tested] or training
    tuning = tuning[:: math.ceil(len(tuning) / MAX_TUNING_RUNS)] if tuning else []
    if not tuning:
        raise UserError("a subject has no trial. Check the events and any --keep.")

    def fit() -> Arrays:
        models = (_model(bolds, run) for run in progress(tuning, "Choosing HRFs", "run"))
        evidence = next(models).evidence()
        for model in models:
            evidence += model.evidence()
        choices = VoxelChoices.of(evidence)
        means = sum(_model(bolds, run).mean_responses(choices) for run in progress(tuning, "Mean responses", "run"))
        return {"hrfs": choices.hrfs, "ratios": choices.ratios, "means": np.asarray(means) / len(tuning)}

    return bolds.writer.work.once([], ["voxels", [run.key for run in tuning]], fit)


def _model(bolds: BoldRuns, run: _TrialRun) -> RunModel:
    """Model a run in percent of its grand mean, so that runs of another gain agree. Centred values keep their units."""
    bold, usable = bolds.values(run.bold), run.bold.nuisance.usable
    with located(run.bold.bold.files[0]):
        check_scans(bold, usable)
    means = np.array(run.bold.bold.mean_signal)[usable]
    has_baseline = means.mean() > 5 * means.std() and np.mean(bold[np.argmax(usable)] < 0) < 0.25
    return RunModel(bold * np.float32(100 / means.mean()) if has_baseline else bold, run.design, run.bold.nuisance)


def _add_trials(bolds: BoldRuns, run: _TrialRun, voxels: Arrays) -> list[Recording]:
    writer = bolds.writer
    step = ["trials", run.key, *map(content_key, voxels.values())]
    betas = writer.work.once([], step, partial(_estimates, bolds, run, voxels))["betas"]
    if np.isnan(betas).all():
        raise UserError(f"{run.bold.row}: every voxel is constant or NaN. Check the file and its mask.")
    n_dead = int(np.isnan(betas[0]).sum())
    bolds.counts["voxels with no estimate because they were constant or NaN, summed over runs"] += n_dead
    start = writer.add_scans(run.bold.row["subject"], betas)
    return [replace(trial, start=row) for row, trial in enumerate(run.trials, start)]


def _estimates(bolds: BoldRuns, run: _TrialRun, voxels: Arrays) -> Arrays:
    return {"betas": _model(bolds, run).estimates(VoxelChoices(voxels["hrfs"], voxels["ratios"]), voxels["means"])}


def _hrf_note(subject: str, voxels: Arrays) -> str:
    """Say when the most responsive voxels peak. Far from 5 s, the events' timing is likely to be wrong."""
    strongest = np.argsort(-np.abs(voxels["means"]))[: 1 + len(voxels["means"]) // 10]
    seconds = float(np.median([LIBRARY[hrf].time_to_peak for hrf in voxels["hrfs"][strongest]]))
    is_extreme = not LIBRARY[0].time_to_peak < seconds < LIBRARY[-1].time_to_peak
    warning = ", which is the limit of what is modelled: check the TR and the onsets" if is_extreme else ""
    return f"the HRFs of subject {subject}'s most responsive voxels peak at {seconds:g} s{warning}"
