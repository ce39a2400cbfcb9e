"""Decode the test from its confounds alone. Head motion that follows the stimuli also leaves a trace in the voxels.

The decoder is a ridge regression from each true shot's confounds to the training stimuli. It is told where the shots
are, so that no decoder of that trace gains on it by smoothing.
"""

import functools
import math
from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from fmri_decode import registry
from fmri_decode.datamodules.samples import Take, takes
from fmri_decode.evaluation.metric import obtaining
from fmri_decode.evaluation.pair import Reference
from fmri_decode.evaluation.pairing import Match
from fmri_decode.models.linear.regression import contiguous_folds, held_out_predictions
from fmri_decode.models.ridge import RidgePath
from fmri_decode.pretrained.embedders import Remembering
from fmri_decode.store import BLANK, Kind, Recording, Store

MAX_STIMULI = 500
MIN_SHOTS = 10
RESPONSE_SECONDS = 4.0
PENALTIES = (0.01, 0.1, 1, 10)


class ConfoundDecoder:
    """This fits each subject of a ``store`` when first asked, if the store ``has_confounds``."""

    def __init__(self, store: Store, kind: Kind, reference: Reference) -> None:
        self._store, self._kind, self._reference = store, kind, reference
        self._logs = {(log.subject, log.run): log for log in store.run_logs() if log.movement and log.movement[0]}
        self._lag = store.settings.get("lag") or RESPONSE_SECONDS
        training = store.recordings("train", kind) if self._logs else ()
        counts = Counter(shot.stimulus for recording in training for shot in recording.shots)
        self._stimuli = [stimulus for stimulus, _ in counts.most_common(MAX_STIMULI)]
        self.has_confounds = len(set(self._stimuli) - {BLANK}) > 1
        tested = takes(store.recordings("test", kind)) if self.has_confounds else []
        self._tested = {(take.first.subject, take.first.name): take for take in tested}
        self._map_of, self._embedded = functools.cache(self._fit), functools.cache(self._embed)
        self._series_of = functools.cache(self._expand)

    def decoded(self, match: Match) -> Match:
        """Put what the confounds give in the place of a whole run's or a trial's prediction."""
        pair, viewers = match.pair, match.prediction.viewers.items() or match.prediction.recordings
        weights, usual = np.mean([self._weights(self._tested[viewer]) for viewer in viewers], axis=0)
        lengths = [shot.n_scans for shot in pair.shots]
        captions = [self._store.caption(stimulus) for stimulus in self._stimuli]
        # Blanks are the commonest, and would otherwise be the answer wherever the evidence is weak.
        by_caption = (weights - usual) @ np.equal.outer(*[np.array(captions, object)] * 2).astype(float)
        answers = [captions[best] for best in by_caption.argmax(axis=1)]
        shots = [replace(s, caption=answer, retrieved=None) for s, answer in zip(pair.shots, answers, strict=True)]

        def scan_embeddings(target: str) -> np.ndarray:
            return np.repeat(weights.astype(np.float32) @ self._embedded(target), lengths, axis=0)

        by_scan = [answer for answer, length in zip(answers, lengths, strict=True) for _ in range(length)]
        return replace(match, pair=replace(pair, shots=shots, captions=by_scan, scan_embeddings=scan_embeddings))

    def _weights(self, take: Take) -> np.ndarray:
        """Give (2, n_shots, n_stimuli): each shot's weights on the training stimuli, and their shares in training."""
        features, fitted = self._features(take), self._map_of(take.first.subject)
        if features is None or fitted is None or features.shape[1] != len(fitted[0]):
            return np.full((2, len(take.first.scanned_shots), len(self._stimuli)), 1 / len(self._stimuli))
        weight, bias, shares = fitted
        return np.stack(np.broadcast_arrays(features @ weight + bias, shares))

    def _fit(self, subject: str) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        rows: list[np.ndarray] = []
        columns, column_of = [], {stimulus: column for column, stimulus in enumerate(self._stimuli)}
        # A person with no training data is decoded by everyone's, as their scans are.
        own = subject if self._store.select("train", self._kind, subject) else None
        for take in takes(self._store.recordings("train", self._kind, own)):
            features = self._features(take)
            for shot, row in zip(take.first.scanned_shots, () if features is None else features, strict=False):
                if shot.stimulus in column_of and (not rows or len(row) == len(rows[0])):
                    rows.append(row)
                    columns.append(column_of[shot.stimulus])
        if len(rows) < MIN_SHOTS:
            return None
        scale = 1 / np.maximum(np.std(rows, axis=0), 1e-12)
        x, y = torch.tensor(np.array(rows) * scale).float(), torch.eye(len(self._stimuli))[columns]
        penalties = [penalty * len(x) for penalty in PENALTIES]
        errors = (held_out_predictions(x, y, contiguous_folds(len(x)), penalties) - y).square().sum(dim=(1, 2))
        weight, bias = RidgePath([(x, y)]).solve(penalties[int(errors.argmin())])
        return weight.numpy() * scale[:, None], bias.numpy(), y.mean(dim=0).numpy()

    def _features(self, take: Take) -> np.ndarray | None:
        by_repeat = [features for features in map(self._features_of_repeat, take.repeats) if features is not None]
        return np.mean([f for f in by_repeat if f.shape == by_repeat[0].shape], axis=0) if by_repeat else None

    def _features_of_repeat(self, recording: Recording) -> np.ndarray | None:
        """Give each shot's mean expanded confounds: while it is shown, and in the response."""
        shown = recording.presentation
        if not (log := self._logs.get((recording.subject, shown.run if shown else recording.source_run))):
            return None
        series = self._series_of(log.subject, log.run)

        def mean(onset: float, end: float) -> np.ndarray:
            first = min(max(0, round((onset - log.start_time) / log.tr)), len(series) - 1)
            return series[first : max(first + 1, math.ceil((end - log.start_time) / log.tr))].mean(axis=0)

        start = recording.source_offset * log.tr
        spans = [(start + shot.onset, start + shot.onset + shot.duration) for shot in recording.scanned_shots]
        spans = [(shown.onset, shown.end)] if shown else spans
        return np.array([[*mean(onset, end), *mean(onset + self._lag, end + self._lag)] for onset, end in spans])

    def _expand(self, subject: str, run: str) -> np.ndarray:
        """Give a run's (n_scans, 3 * n_confounds) centred confounds, their squares and their speeds."""
        movement = np.array(self._logs[subject, run].movement)
        values = movement - movement.mean(axis=0)
        return np.hstack([values, values**2, np.abs(np.diff(values, axis=0, prepend=values[:1]))])

    def _embed(self, target: str) -> np.ndarray:
        """Give the training stimuli's (n_stimuli, n_values) embeddings. One that has none gets the others' mean."""
        embedder, stimuli = registry.build("embedder", self._reference.targets[target]), self._store.stimuli
        is_text = embedder.modality == "text"
        contents = {
            s: None if s == BLANK else stimuli[s].caption if is_text else stimuli[s].picture for s in self._stimuli
        }
        known = [content for content in dict.fromkeys(contents.values()) if content is not None]
        with obtaining():
            embedded = Remembering(embedder)(known, str if is_text else self._store.picture)
        vectors: dict[object, np.ndarray] = dict(zip(known, embedded, strict=True))
        typical: np.ndarray = embedded.mean(axis=0)
        return np.stack([vectors.get(content, typical) for content in contents.values()])
