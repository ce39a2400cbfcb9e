"""This module builds the summary that `decode-cli inspect` prints."""

from collections import Counter
from typing import Any

from fmri_decode.store import quality
from fmri_decode.store.annotations import METHODS, read_annotations
from fmri_decode.store.reader import Store
from fmri_decode.store.records import BLANK, SPLITS, Kind


def summarise(store: Store) -> dict[str, Any]:
    """Gather a store's settings, sizes and measures of quality as values that JSON can hold."""
    return {
        "format_version": store.version,
        "fingerprint": store.fingerprint,
        "simulated": store.simulated,
        "settings": store.settings,
        "subjects": {name: _subject(store, name) for name in store.subjects},
        "shot_seconds": quality.shot_seconds(store),
        "split_overlap": quality.split_overlap(store),
        "n_stimuli": len(store.stimuli),
        "n_captions": len({caption for stimulus in store.stimuli for caption in stimulus.captions}),
        "n_pictures": len(store.picture_keys),
        "model_labelled": _caption_sets(store),
        "notes": store.notes,
        "sources": store.sources(),
    }


def _caption_sets(store: Store) -> dict[str, Any]:
    """Describe each caption set that `annotate` has written: its model, and how many pictures here it covers."""
    pictures, sets = set(store.picture_keys.tolist()), {}
    for method in METHODS:
        annotations = [a for key, a in read_annotations(store.origin, method).items() if key[0] in pictures]
        for name in annotations[0].captions if annotations else ():
            sets[name] = {
                "model": annotations[0].model,
                "revision": annotations[0].revision,
                "n_pictures": len(annotations),
            }
    return sets


def _subject(store: Store, name: str) -> dict[str, Any]:
    splits: dict[str, Any] = {}
    for split in SPLITS:
        counts = Counter(trials=len(store.select(split, "trials", name)), unlabelled=store.n_unlabelled(split, name))
        runs = []
        for recording in store.recordings(split, "runs", name):
            runs.append(recording.name)
            counts["scans"] += recording.n_scans
            counts["shots"] += sum(shot.stimulus != BLANK for shot in recording.scanned_shots)
            counts["shots_without_scan"] += sum(not shot.n_scans and shot.stimulus != BLANK for shot in recording.shots)
        keys = ("scans", "shots", "shots_without_scan", "trials", "unlabelled")
        splits[split] = {
            "runs": list(dict.fromkeys(runs)),
            "n_repeated_runs": len(runs) - len(set(runs)),
            **{f"n_{key}": counts[key] for key in keys},
        }
    kinds: tuple[Kind, ...] = ("runs", "trials")
    by_kind = {kind: quality.repeat_reliability(store, name, kind) for kind in kinds}
    reliability = {kind: correlations for kind, correlations in by_kind.items() if correlations}
    return {"n_voxels": store.subjects[name].n_voxels, "splits": splits, "repeat_reliability": reliability}


def describe(store: Store) -> str:
    """Write the store's summary as lines for a person to read."""
    summary = summarise(store)
    lines = [
        f"{store.path}{' (SIMULATED data)' if store.simulated else ''}: {summary['n_stimuli']} stimuli, "
        f"{summary['n_captions']} distinct captions, {summary['n_pictures']} pictures",
        ", ".join(f"{key}: {value}" for key, value in store.settings.items() if value is not None),
    ]
    for name, subject in summary["subjects"].items():
        lines.append(f"subject {name}: {subject['n_voxels']} voxels")
        for split, counts in subject["splits"].items():
            parts = [f"runs {', '.join(counts['runs'])}"] if counts["runs"] else []
            parts += [f"{n} {key[2:].replace('_', ' ')}" for key, n in counts.items() if n and key != "runs"]
            lines.append(f"  {split:<5} {'; '.join(parts) or 'none'}")
        for kind, reliability in subject["repeat_reliability"].items():
            mean_r, best_tenth_r = reliability["mean_r"], reliability["best_tenth_r"]
            lines.append(f"  repeated {kind}: mean voxel r {mean_r:.2f}, a tenth above {best_tenth_r:.2f}")
    if seconds := summary["shot_seconds"]:
        lines.append("shots last {min:g} to {max:g} s, with a median of {median:g} s".format(**seconds))
    shared = (f"{pair} {n['pictures']} and {n['captions']}" for pair, n in summary["split_overlap"].items())
    lines.append(f"pictures and captions in two splits: {', '.join(shared)}")
    for name, caption_set in summary["model_labelled"].items():
        lines.append(f"captions {name}: {caption_set['n_pictures']} pictures, model-labelled by {caption_set['model']}")
    return "\n".join(lines + [f"note: {note}" for note in store.notes])
