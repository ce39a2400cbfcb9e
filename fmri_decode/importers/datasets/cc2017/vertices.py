"""This module chooses the vertices that respond alike to two viewings of a film."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from fmri_decode.errors import UserError

ALPHA = 0.05


def reliable_vertices(correlations: Sequence[np.ndarray]) -> np.ndarray:
    """Return the indices of the vertices whose correlation between viewings is reliably above 0.

    ``correlations`` has (n_vertices,) values r for each training segment. With Fisher's z = arctanh(r), t = mean(z) /
    sem(z) over segments. A vertex is kept if the one-sided p of t is below `ALPHA` / n_vertices (Bonferroni's
    correction).
    """
    chosen = np.zeros(0, int)
    if len(correlations) > 1:
        z = np.arctanh(np.clip(np.array(correlations, float), -0.999999, 0.999999))
        t = z.mean(axis=0) / np.maximum(stats.sem(z), 1e-12)
        chosen = np.flatnonzero(stats.t.sf(t, len(z) - 1) < ALPHA / len(t))
    if not len(chosen):
        raise UserError(
            f"no vertex responds reliably over {len(correlations)} training segments. "
            "Download more segments, or pass --vertices cortex or flat_map."
        )
    return chosen
