"""Separate the shots of a film that training showed from those that a headline score may rest on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from fmri_decode.evaluation.pair import Pair
from fmri_decode.evaluation.pairing import Match
from fmri_decode.splitting.audit.viewings import TimeRange
from fmri_decode.store import BLANK
from fmri_decode.store.timeline import cuts_of


def parted(match: Match, seen: Mapping[tuple[str, str], Sequence[TimeRange]]) -> tuple[Pair | None, Pair | None]:
    """Give a prediction's new shots and its seen ones. ``seen`` has the seconds of each run that training showed."""
    truth, is_seen = match.truth, []
    for run, first, n_scans in truth.parts:
        spans = [*seen.get((run.subject, run.name), ()), *match.prediction.seen_seconds.get(run.name, ())]
        middles = (first + np.arange(n_scans) + 0.5) * (run.tr or 0)
        in_any_span = np.zeros(n_scans, bool)
        for start, stop in spans:
            in_any_span |= (middles >= start) & (middles < stop)
        is_seen.append(in_any_span)
    by_shot = np.split(np.concatenate(is_seen), cuts_of([shot.n_scans for shot in truth.shots]))
    is_new = np.array([not scans.any() for scans in by_shot])
    if is_new.all():
        return match.pair, None
    # A clip is scored whole, and blanks alone are no test.
    if match.prediction.parts or all(s.stimulus == BLANK for s, new in zip(truth.shots, is_new, strict=True) if new):
        return None, match.pair
    return _of_shots(match.pair, is_new), _of_shots(match.pair, ~is_new)


def _of_shots(pair: Pair, is_kept: np.ndarray) -> Pair:
    """Join some of a run's true shots end to end, with what was decoded for their scans."""
    shots = [shot for shot, kept in zip(pair.shots, is_kept, strict=True) if kept]
    scans = np.flatnonzero(np.repeat(is_kept, [shot.n_scans for shot in pair.shots]))
    cuts = np.flatnonzero(np.isin(scans, [] if pair.cuts is None else pair.cuts))
    units, read = {shot.unit for shot in shots}, pair.scan_embeddings
    return replace(
        pair,
        shots=shots,
        captions=[pair.captions[scan] for scan in scans.tolist()],
        cuts=cuts[cuts > 0],
        clips=[clip for clip in pair.clips if clip.unit in units],
        scan_embeddings=(lambda target: read(target)[scans]) if read else None,
    )
