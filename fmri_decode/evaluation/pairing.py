"""Putting each prediction beside the truth that it answers to."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fmri_decode.datamodules.samples import takes
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.metric import Pair
from fmri_decode.predictions import RECONSTRUCTIONS, Prediction
from fmri_decode.store import Kind, Recording, Shot, Store
from fmri_decode.timeline import cuts_of, scans_per_shot

TILING_TOLERANCE_SECONDS = 0.01


@dataclass(frozen=True)
class Match:
    prediction: Prediction
    truth: Recording
    pair: Pair
    media: Path | None


def match(
    predictions: Sequence[Prediction], folder: Path, store: Store, kind: Kind
) -> tuple[list[Match], dict[str, list[str]]]:
    """The predictions that may be scored, and the names of the others by the reason that they may not."""
    truths = {(take.first.subject, take.first.name): take.first for take in takes(store.recordings(kind=kind))}
    signals = {truth.signal: truth for truth in truths.values() if truth.signal}
    matches: list[Match] = []
    left_out = defaultdict(list)
    done, covered = set(), set()
    for prediction in predictions:
        key = (prediction.subject, prediction.name)
        with located(f"{kind[:-1]} {key[1]!r} of subject {key[0]!r}"):
            keys = [(prediction.subject, part.run) for part in prediction.parts] or [key]
            if not truths.keys() >= set(keys):
                raise UserError(f"it is not in {store.path}. Evaluate against the store that was decoded.")
            if key in done:
                raise UserError("it is predicted twice. Delete one line.")
            done.add(key)
            covered.update(keys)
            sources = [truths[own] for own in keys]
            if prediction.signal != sources[0].signal and (other := signals.get(prediction.signal or "")):
                raise UserError(
                    f"it was decoded from the scans that {store.path} calls {other.name!r} of {other.subject!r}. "
                    "Evaluate against the store that was decoded."
                )
            if prediction.seen_in_training or any(source.split != "test" for source in sources):
                left_out["used in training or validation"].append("/".join(key))
            elif not all(source.shots for source in sources):
                left_out["unlabelled"].append("/".join(key))
            else:
                truth = _joined(prediction, sources) if prediction.parts else sources[0]
                pair, media = _pair(prediction, truth, store), prediction.media_in(folder)
                # Cards and retrieved pictures are framed with text, and are no reconstructions.
                if kind == "trials" and prediction.origin in (None, *RECONSTRUCTIONS):
                    pair = replace(pair, picture=media, true_picture=store.stimuli[truth.shots[0].stimulus].picture)
                matches.append(Match(prediction, truth, pair, media))
    for key, truth in truths.items():
        if truth.split == "test" and truth.shots and key not in covered:
            left_out["in the test split but not predicted"].append("/".join(key))
    return matches, dict(left_out)


def _joined(prediction: Prediction, sources: Sequence[Recording]) -> Recording:
    """The truth of a clip: its parts of the stored runs, end to end on the clip's own clock."""
    tr = prediction.tr or sources[0].tr or 0
    shots, n_scans = [], 0
    for part, run in zip(prediction.parts, sources, strict=True):
        if part.first_scan + part.n_scans > run.n_scans:
            raise UserError(f"it passes the end of run {run.name!r}. Evaluate against the store that was decoded.")
        for shot in run.shots_within(part.first_scan, part.n_scans):
            shots.append(Shot(n_scans * tr, shot.n_scans * tr, n_scans, shot.n_scans, shot.stimulus))
            n_scans += shot.n_scans
    return replace(sources[0], name=prediction.name, n_scans=n_scans, tr=tr, shots=tuple(shots))


def _pair(prediction: Prediction, truth: Recording, store: Store) -> Pair:
    true = [(shot.n_scans, store.caption(shot.stimulus)) for shot in truth.scanned_shots]
    decoded = _on_scans(prediction, truth.n_scans, truth.tr) if truth.tr else [(1, prediction.text)]
    return Pair(
        subject=truth.subject,
        name=truth.name,
        is_run=truth.tr is not None,
        true_cuts=cuts_of([n for n, _ in true]),
        cuts=cuts_of([n for n, _ in decoded]),
        true_captions=[caption for n, caption in true for _ in range(n)],
        captions=[caption for n, caption in decoded for _ in range(n)],
    )


def _on_scans(prediction: Prediction, n_scans: int, tr: float) -> list[tuple[int, str | None]]:
    """(n_scans, caption) of each predicted shot that owns a scan, by the rule that placed the true shots."""
    shots = prediction.shots
    edges = np.array([shot.onset for shot in shots] + [n_scans * tr])
    ends = np.array([0] + [shot.onset + shot.duration for shot in shots])
    if np.abs(edges - ends).max() > TILING_TOLERANCE_SECONDS:
        raise UserError(
            f"its shots do not tile the {n_scans * tr:g} s of the run (the last ends at {ends[-1]:g} s). "
            "Evaluate against a store prepared from the same scans, with the same --lag."
        )
    counts = scans_per_shot(edges, np.array([shot.text == "" for shot in shots]), n_scans, tr)
    return [(int(count), shot.text) for count, shot in zip(counts, shots, strict=True) if count]
