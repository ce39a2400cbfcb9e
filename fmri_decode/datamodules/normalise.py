"""Z-score trials with the statistics of training trials or, where a scan session's baseline differs, with its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
import torch

from fmri_decode.errors import UserError
from fmri_decode.store import Recording, Split, Store

ALL_SESSIONS = ""
# A session with fewer training trials than this counts as one that training never saw.
MIN_TRAINING_TRIALS = 5
# The mean of fewer stimuli than this is too much their response, and too little the session's baseline.
MIN_STIMULI_TO_CENTRE = 10
# A mean's shift is its squared z-score, over the voxels. Chance gives 1 / n, and half a standard deviation 0.25.
SHIFT_BEYOND_CHANCE = 4
MIN_OFFSET = 0.25
LOSS_TOLERANCE = 2.5

TRIALS_PER_READ = 32
UNNAMED = "(none)"
"""This session is there if some training trials named none."""
NEW_SESSION = "(new)"
"""Trials that name no session are in this one, unless training had `UNNAMED`."""

Statistics = dict[str, dict[str, torch.Tensor]]
"""By subject and session, this holds (2, n_voxels): the mean, and 1 / standard deviation (0 for a dead voxel)."""


def trial_statistics(store: Store) -> Statistics:
    """Measure each subject's training trials, all together and in each scan session that has enough of them."""
    statistics: Statistics = {}
    for subject in store.subjects:
        trials = list(store.recordings("train", "trials", subject))
        if not trials:
            continue
        sessions = defaultdict(list)
        for trial in trials:
            sessions[trial.session].append(trial)
        overall = _measure(store, trials)
        statistics[subject] = {ALL_SESSIONS: overall}
        if ALL_SESSIONS in sessions:
            statistics[subject][UNNAMED] = overall
        for session in sorted(sessions.keys() - {ALL_SESSIONS}):
            if len(sessions[session]) >= MIN_TRAINING_TRIALS:
                statistics[subject][session] = _measure(store, sessions[session])
    return statistics


def with_new_sessions(statistics: Statistics, store: Store, split: Split) -> Statistics:
    """Give each scan session of a split the baseline that its own trials show, without their labels."""
    extended = {subject: dict(sessions) for subject, sessions in statistics.items()}
    for subject in statistics.keys() & store.subjects.keys():
        by_session = defaultdict(list)
        for trial in store.recordings(split, "trials", subject):
            by_session[_key(statistics[subject], trial.session)].append(trial)
        for key, trials in by_session.items():
            if (n_stimuli := len({trial.name for trial in trials})) >= MIN_STIMULI_TO_CENTRE:
                extended[subject][key] = _baseline(statistics[subject], key, _measure(store, trials), n_stimuli)
    return extended


def of_newcomer(store: Store, subject: str) -> dict[str, torch.Tensor]:
    """Measure all the test trials of a person with no training data. `with_new_sessions` adds their sessions."""
    trials = list(store.recordings("test", "trials", subject))
    _check_enough_to_centre(len({trial.name for trial in trials}), f"{store.path}: the new subject {subject!r}")
    return {ALL_SESSIONS: _measure(store, trials)}


def of_new_trials(betas: torch.Tensor) -> dict[str, torch.Tensor]:
    """Do as `of_newcomer` for (n, n_voxels) ``betas`` of different stimuli."""
    _check_enough_to_centre(len(betas), "a new subject")
    return {ALL_SESSIONS: _moments([betas.numpy()])}


def _check_enough_to_centre(n_stimuli: int, who: str) -> None:
    if n_stimuli < MIN_STIMULI_TO_CENTRE:
        raise UserError(
            f"{who} is centred on their own trials, which must show {MIN_STIMULI_TO_CENTRE} or more different stimuli, "
            f"and these show {n_stimuli}. Give more at once."
        )


def with_own_session(sessions: dict[str, torch.Tensor], session: str, betas: torch.Tensor) -> dict[str, torch.Tensor]:
    """Do as `with_new_sessions` for the (n, n_voxels) ``betas`` of different stimuli in one ``session``."""
    if len(betas) < MIN_STIMULI_TO_CENTRE:
        return sessions
    key = _key(sessions, session)
    return sessions | {key: _baseline(sessions, key, _moments([betas.numpy()]), len(betas))}


def _baseline(sessions: dict[str, torch.Tensor], key: str, own: torch.Tensor, n_stimuli: int) -> torch.Tensor:
    """Choose between training's statistics and the ``own`` of some trials, by why their mean differs.

    Trials of one kind of stimulus move the mean, and lose as much variance as they move it by. An offset
    moves the mean and leaves the variance.
    """
    trained = sessions.get(key, sessions[ALL_SESSIONS])
    is_alive = (trained[1] > 0) & (own[1] > 0)
    shift = float(((own[0] - trained[0]) * trained[1])[is_alive].square().mean())
    loss = 1 - float((trained[1] / own[1])[is_alive].square().mean())
    has_moved = shift > SHIFT_BEYOND_CHANCE / n_stimuli
    if key in sessions:
        is_offset = has_moved and shift > max(MIN_OFFSET, LOSS_TOLERANCE * loss)
        return torch.stack([own[0], trained[1]]) if is_offset else trained
    return trained if has_moved and loss / LOSS_TOLERANCE < shift < loss * LOSS_TOLERANCE else own


def is_known(sessions: dict[str, torch.Tensor], session: str) -> bool:
    """Say whether a session's baseline is known. Without it, nothing decoded from its trials can be trusted."""
    return _key(sessions, session) in sessions


def z_score(betas: torch.Tensor, sessions: dict[str, torch.Tensor], session: str) -> torch.Tensor:
    """Normalise (n, n_voxels) of one subject. A missing value becomes 0, the training mean."""
    mean, gain = sessions.get(_key(sessions, session), sessions[ALL_SESSIONS])
    # A voxel that was dead in training stays silent.
    return (betas - mean).mul_(gain * (sessions[ALL_SESSIONS][1] > 0)).nan_to_num_(0)


def _key(sessions: dict[str, torch.Tensor], session: str) -> str:
    return NEW_SESSION if not session and len(sessions) > 1 and UNNAMED not in sessions else session


def _measure(store: Store, trials: Sequence[Recording]) -> torch.Tensor:
    rows = np.array([trial.start for trial in trials])
    blocks = (rows[start : start + TRIALS_PER_READ] for start in range(0, len(rows), TRIALS_PER_READ))
    return _moments(store.gather(trials[0].subject, block) for block in blocks)


def _moments(blocks: Iterable[np.ndarray]) -> torch.Tensor:
    """Pool the means and variances of (n, n_voxels) ``blocks`` by Chan's method, skipping NaNs."""
    count = mean = squares = np.zeros(1)
    for betas in blocks:
        is_missing = np.isnan(betas)
        deviations, n_new = np.where(is_missing, 0, betas).astype(np.float64), len(betas) - is_missing.sum(axis=0)
        new_mean = deviations.sum(axis=0) / np.maximum(n_new, 1)
        deviations -= new_mean
        deviations[is_missing] = 0
        step, new_share = new_mean - mean, n_new / np.maximum(count + n_new, 1)
        squares = squares + np.einsum("ij,ij->j", deviations, deviations) + step**2 * count * new_share
        count, mean = count + n_new, mean + step * new_share
    spread = np.sqrt(squares / np.maximum(count, 1))
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-7 * np.abs(mean))
    return torch.tensor(np.stack([np.where(count > 0, mean, np.nan), gain]), dtype=torch.float32)
