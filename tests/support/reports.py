"""Evaluated folders whose reports the tests read."""

import json

import lab
import numpy as np
from browsers import HOSTILE
from commands import cli, evaluate

N_SHOTS, SHOT_SECONDS = 250, 4
WRONG = (7, 100, 249)
FILLER = "walks slowly along the long grey corridor, past the windows, while the rain keeps falling outside"


def true_caption(shot):
    return f"Person{shot} {FILLER}, and {FILLER}, until ending{shot}."


def decoded_caption(shot):
    return f"{HOSTILE} {'unbroken' * 20} nonsense{shot}" if shot in WRONG else true_caption(shot)


def long_film(folder, text_model):
    """Evaluate another decoder's predictions of 250 shots with long captions, all right but those in `WRONG`."""
    rows, rng = [], np.random.default_rng(0)
    for split, first in (("train", 1000), ("val", 2000), ("test", 0)):
        times = [{"onset": shot * SHOT_SECONDS, "duration": SHOT_SECONDS} for shot in range(N_SHOTS)]
        events = [time | {"caption": true_caption(first + shot)} for shot, time in enumerate(times)]
        lab.write_table(folder / f"{split}.tsv", events)
        np.save(folder / f"{split}.npy", rng.normal(100, 1, (2 * N_SHOTS, 20)))
        files = {"bold": f"{split}.npy", "events": f"{split}.tsv"}
        rows.append({"subject": "<i>01", "run": split, "split": split, "tr": 2, **files})
    cli("prepare", "runs", lab.write_table(folder / "runs.tsv", rows), "--lag", 0, "--out", folder / "film.h5")
    shots = [time | {"caption": decoded_caption(n), "confidence": n / N_SHOTS} for n, time in enumerate(times)]
    (folder / "predictions.jsonl").write_text(json.dumps({"subject": "<i>01", "run": "test", "shots": shots}))
    evaluate(folder, folder / "film.h5", text_model, "ngrams")
    return folder


def named_trials(
    folder, text_model, decoded, classes=("face", "house", "cat"), subjects=("a", "b"), n_test=30, untrained=()
):
    """Evaluate the captions ``decoded(number, true)`` for trials whose classes come in turn. Gives the scores."""
    rows, lines, n_trials = [], [], n_test + 2 * len(classes)
    for seed, subject in enumerate(subjects):
        np.save(folder / f"{subject}.npy", np.random.default_rng(seed).normal(size=(n_trials, 20)))
        for number in range(n_trials):
            split = "test" if number < n_test else "val" if number == n_test else "train"
            shown = {"subject": subject, "stimulus": f"s{number}", "caption": classes[number % len(classes)]}
            if split != "test" and shown["caption"] in untrained:
                shown["caption"] = "other"
            rows.append(shown | {"betas": f"{subject}.npy", "row": number, "split": split})
            lines += [shown | {"caption": decoded(number, shown["caption"])}] * (split == "test")
    cli("prepare", "trials", lab.write_table(folder / "trials.tsv", rows), "--out", folder / "s.h5")
    (folder / "predictions.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return evaluate(folder, folder / "s.h5", text_model, "ngrams")
