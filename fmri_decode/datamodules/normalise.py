"""Z-scoring trials with statistics of training trials alone."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch

from fmri_decode.store import Recording, Store

ALL_SESSIONS = ""
# A spread estimated from fewer trials than this can be near 0 by chance.
MIN_TRIALS_FOR_SPREAD = 5

Statistics = dict[str, dict[str, torch.Tensor]]
"""Subject to session to (2, n_voxels): the mean, and 1 over the standard deviation (0 for a dead voxel)."""


def trial_statistics(store: Store) -> Statistics:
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
        for session in sorted(sessions.keys() - {ALL_SESSIONS}):
            own = statistics[subject][session] = _measure(store, sessions[session])
            if len(sessions[session]) < MIN_TRIALS_FOR_SPREAD:
                own[1] = overall[1]
    return statistics


def z_score(betas: torch.Tensor, sessions: dict[str, torch.Tensor], session: str) -> torch.Tensor:
    """Normalise (n, n_voxels) of one subject. A missing value becomes 0, the training mean."""
    mean, gain = sessions.get(session, sessions[ALL_SESSIONS])
    return (betas - mean).mul_(gain).nan_to_num_(0)


def _measure(store: Store, trials: Sequence[Recording]) -> torch.Tensor:
    """Welford's method, skipping NaNs, one trial in memory at a time."""
    count, mean, squares = np.zeros((3, store.subjects[trials[0].subject].n_voxels))
    for trial in trials:
        betas = store.scans(trial.subject, trial.start, 1)[0]
        count += ~np.isnan(betas)
        step = np.nan_to_num(betas - mean)
        mean += step / np.maximum(count, 1)
        squares += step * np.nan_to_num(betas - mean)
    spread = np.sqrt(squares / np.maximum(count, 1))
    gain = np.divide(1, spread, out=np.zeros_like(spread), where=spread > 1e-7 * np.abs(mean))
    return torch.tensor(np.stack([np.where(count > 0, mean, np.nan), gain]), dtype=torch.float32)
