"""Ridge with a hidden Markov model, written apart from the product, and a subject with a tenth of the data."""

import itertools
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge

from fmri_decode import registry
from fmri_decode.datamodules.targets import BLANK_TEXT
from fmri_decode.store import Store, create_store
from fmri_decode.store.timeline import matched_cuts


def scans_and_captions(store: Store, split: str, subject: str) -> list[tuple]:
    return [
        (
            run,
            store.scans(subject, run.start, run.n_scans),
            [store.caption(s.stimulus) for s in run.shots for _ in range(s.n_scans)],
        )
        for run in store.recordings(split, "runs", subject)
    ]


def viterbi(emissions: np.ndarray, transitions: np.ndarray) -> list[int]:
    best, came_from = emissions[0], []
    for row in emissions[1:]:
        came_from.append((best[:, None] + transitions).argmax(axis=0))
        best = (best[:, None] + transitions).max(axis=0) + row
    return list(itertools.accumulate(reversed(came_from), lambda state, step: step[state], initial=best.argmax()))[::-1]


def changes(captions: list[str]) -> np.ndarray:
    return np.flatnonzero([a != b for a, b in itertools.pairwise(captions)])


def ridge_hmm(training: Store, test: Store, out: Path) -> Path:
    """States are the training captions, emissions their cosines with the decoded MiniLM embedding, and transitions
    are counted by type: stay, to a blank, to another caption. The penalty and the emissions' weight are validated."""
    lines = []
    for subject in training.subjects:
        runs = scans_and_captions(training, "train", subject)
        states = sorted({caption for *_, captions in runs for caption in captions})
        paths = [np.searchsorted(states, captions) for *_, captions in runs]
        vectors = registry.build("embedder", "text").embed([state or BLANK_TEXT for state in states])
        vectors -= vectors[np.concatenate(paths)].mean(axis=0)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        is_blank = np.array(states) == ""
        types = 4 * np.eye(len(states), dtype=int) + 2 * is_blank[:, None] + is_blank
        seen = np.bincount(np.concatenate([types[path[:-1], path[1:]] for path in paths]), minlength=8) + 0.5
        transitions = (seen / np.bincount(types.ravel(), minlength=8).clip(min=1))[types]
        transitions = np.log(transitions / transitions.sum(axis=1, keepdims=True))
        x, y = np.concatenate([scans for _, scans, _ in runs]), vectors[np.concatenate(paths)]

        def decode(scans, model, weight, states=states, vectors=vectors, transitions=transitions):
            decoded = model.predict(scans)
            cosines = decoded / np.linalg.norm(decoded, axis=1, keepdims=True) @ vectors.T
            return [states[state] for state in viterbi(weight * cosines, transitions)]

        def quality(option, subject=subject, decode=decode):
            total = 0
            for _, scans, true in scans_and_captions(training, "val", subject):
                found = decode(scans, *option)
                a, b = changes(found), changes(true)
                total += np.mean(np.array(found) == true) + 2 * matched_cuts(a, b, 1) / (len(a) + len(b))
            return total

        models = [Ridge(penalty * x.shape[1]).fit(x, y) for penalty in (0.03, 0.1, 0.3, 1, 3, 10)]
        best = max(itertools.product(models, (1, 2, 3, 5, 8, 12, 20)), key=quality)
        for run, scans, _ in scans_and_captions(test, "test", subject):
            shots, onset = [], 0.0
            for caption, group in itertools.groupby(decode(scans, *best)):
                shots.append({"onset": onset, "duration": len(list(group)) * run.tr, "caption": caption or None})
                onset += shots[-1]["duration"]
            lines.append(json.dumps({"subject": subject, "run": run.name, "shots": shots}))
    out.mkdir(parents=True, exist_ok=True)
    (out / "predictions.jsonl").write_text("\n".join(lines))
    return out


def a_tenth(source: Store, subject: str, out: Path) -> Path:
    """One subject, with the first tenth of the training and validation runs and stimuli, and all of the test."""
    with create_store(out, source.settings, simulated=True, overwrite=True) as writer:
        writer.add_subject(subject, source.voxels(subject))
        writer.stimuli = source.stimuli
        for index in range(len(source.picture_keys)):
            writer.add_picture(source.picture(index))
        for split, kind in itertools.product(("train", "val", "test"), ("runs", "trials")):
            own = list(source.recordings(split, kind, subject))
            names = list(dict.fromkeys(recording.name for recording in own))
            kept = names if split == "test" else names[: max(1, len(names) // 10)]
            for r in (recording for recording in own if recording.name in kept):
                writer.recordings.append(
                    replace(r, start=writer.add_scans(subject, source.scans(subject, r.start, r.n_scans)))
                )
    return out
