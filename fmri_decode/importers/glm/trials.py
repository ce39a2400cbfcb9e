"""This module stores runs as one estimated response for each event, in splits that keep stimuli and responses apart."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.importers import events as timeline
from fmri_decode.importers.bold import check_scans
from fmri_decode.importers.bold_runs import BoldRun, BoldRuns
from fmri_decode.importers.event_stimuli import EventStimuli
from fmri_decode.importers.events import Event
from fmri_decode.importers.glm.hrf import CANONICAL, LIBRARY
from fmri_decode.importers.glm.model import RunModel, TrialDesign, VoxelChoices
from fmri_decode.importers.leak_keys import part_key
from fmri_decode.importers.run_options import RunOptions
from fmri_decode.importers.run_rows import seconds_of
from fmri_decode.importers.trial_splits import place_trials
from fmri_decode.io.progress import progress
from fmri_decode.store import Presentation, Recording, Split, StoredShot, content_key
from fmri_decode.store.work import Arrays

MAX_TUNING_RUNS = 20
MAX_TRIALS_PER_RUN = 3000
# A trial is kept if some usable scan has this share of its canonical response's peak.
MIN_MEASURED_SHARE = 0.5


@dataclass
class _TrialRun:
    """This is a run with its ``design``, and the ``events``, ``trials`` and ``splits`` of its wanted trials.

    ``unstored`` has the name and the time of each other event.
    """

    bold: BoldRun
    design: TrialDesign
    events: list[Event]
    trials: list[Recording]
    splits: list[Split | None]
    unstored: list[tuple[str, Presentation]]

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
) -> list[str]:
    """Split the runs' trials, estimate their responses and write them. Return the notes for the user."""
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
    if not options.whole:
        trials = [trial for trial_run in trial_runs for trial in trial_run.trials]
        splits = [split for trial_run in trial_runs for split in trial_run.splits]
        if options.test and "test" not in splits:
            raise UserError(f"{options.events.test} matches no trial. Check the values.")
        unstored = [showing for run in trial_runs for showing in run.unstored]
        placed = iter(place_trials(trials, splits, options.seed, bolds.counts, unstored))
        for trial_run in trial_runs:
            trial_run.splits = [next(placed) for _ in trial_run.trials]
    notes = []
    for subject, subject_runs in by_subject.items():
        voxels = _fit_voxels(bolds, subject_runs)
        for trial_run in progress(subject_runs, f"Estimating the trials of {subject}", "run"):
            _add_trials(bolds, trial_run, voxels)
        notes.append(_hrf_note(subject, voxels))
    return notes


def _trial_run(
    bolds: BoldRuns,
    stimuli: EventStimuli,
    run: BoldRun,
    events: Sequence[Event],
    split: Split | None,
    options: RunOptions,
) -> _TrialRun:
    events = [event for event in timeline.within_run(events, run.seconds, bolds.counts) if not event.is_rest]
    kept = timeline.without_repeated_rows([event for event in events if event.is_kept])
    timeline.check_apart(kept, allow_same_onset=False)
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
    others = [event for event, is_in in zip(events, is_wanted, strict=True) if not is_in]
    run.log.events += [(event.onset, event.end, event.name, None) for event in others]
    bolds.counts["runs with no trial"] += not wanted
    test = options.events.test
    splits: list[Split | None] = [split] * len(wanted)
    if test and not options.whole:
        splits = ["test" if test.matches(event.row.all_cells) else split or "train" for event in wanted]
    trials = [_trial(stimuli, run, event) for event in wanted]
    unstored = [(event.name, _presentation(run, event)) for event in others]
    filtered = replace(run, nuisance=replace(run.nuisance, high_pass=True))
    return _TrialRun(filtered, TrialDesign(times, starts, durations, is_wanted), wanted, trials, splits, unstored)


def _trial(stimuli: EventStimuli, run: BoldRun, event: Event) -> Recording:
    """Make a trial's record, as yet with no split or scan. One of a class is named apart, so that it is no repeat."""
    row, stimulus = run.row, stimuli.of_trial(event)
    name, keys = stimuli.writer.stimuli[stimulus].name, [part_key(run.bold.signal, f"{event.onset:.3f}")]
    if stimulus in stimuli.keys:
        keys.append(stimuli.keys[stimulus])
    else:
        name = f"{name}, {row['run']}@{event.onset:.10g}s"
    shown = _presentation(run, event)
    shots = (StoredShot(0, 0, 0, 1, stimulus),)
    return Recording(row["subject"], name, "test", 0, 1, None, shots, tuple(keys), row["session"], presentation=shown)


def _presentation(run: BoldRun, event: Event) -> Presentation:
    return Presentation(run.row["run"], run.bold.signal, event.onset, event.end)


def _fit_voxels(bolds: BoldRuns, runs: Sequence[_TrialRun]) -> Arrays:
    """Fit each voxel's HRF, penalty and mean response to training runs, and to ones with no test trial if any."""
    runs = [run for run in runs if run.trials]
    training = [run for run in runs if "train" in run.splits] or runs
    tested = {run.bold.bold.signal for run in runs if "test" in run.splits}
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


def _add_trials(bolds: BoldRuns, run: _TrialRun, voxels: Arrays) -> None:
    writer = bolds.writer
    run.bold.log.events += [(e.onset, e.end, e.name, split) for e, split in zip(run.events, run.splits, strict=True)]
    if not (kept := [index for index, split in enumerate(run.splits) if split]):
        return
    step = ["trials", run.key, *map(content_key, voxels.values())]
    betas = writer.work.once([], step, partial(_estimates, bolds, run, voxels))["betas"]
    if np.isnan(betas).all():
        raise UserError(f"{run.bold.row}: every voxel is constant or NaN. Check the file and its mask.")
    n_dead = int(np.isnan(betas[0]).sum())
    bolds.counts["voxels with no estimate because they were constant or NaN, summed over runs"] += n_dead
    start = writer.add_scans(run.bold.row["subject"], betas[kept])
    for row, index in enumerate(kept, start):
        writer.recordings.append(replace(run.trials[index], split=run.splits[index] or "test", start=row))


def _estimates(bolds: BoldRuns, run: _TrialRun, voxels: Arrays) -> Arrays:
    return {"betas": _model(bolds, run).estimates(VoxelChoices(voxels["hrfs"], voxels["ratios"]), voxels["means"])}


def _hrf_note(subject: str, voxels: Arrays) -> str:
    """Say when the most responsive voxels peak. Far from 5 s, the events' timing is likely to be wrong."""
    strongest = np.argsort(-np.abs(voxels["means"]))[: 1 + len(voxels["means"]) // 10]
    seconds = float(np.median([LIBRARY[hrf].time_to_peak for hrf in voxels["hrfs"][strongest]]))
    is_extreme = not LIBRARY[0].time_to_peak < seconds < LIBRARY[-1].time_to_peak
    warning = ", which is the limit of what is modelled: check the TR and the onsets" * is_extreme
    return f"the HRFs of subject {subject}'s most responsive voxels peak at {seconds:g} s{warning}"
