"""What `decode-cli inspect` prints."""

from collections import Counter
from typing import Any

from fmri_decode.store import layout
from fmri_decode.store.annotations import METHODS, read_annotations
from fmri_decode.store.reader import Store
from fmri_decode.store.records import BLANK, SPLITS


def summarise(store: Store) -> dict[str, Any]:
    return {
        "format_version": layout.VERSION,
        "fingerprint": store.fingerprint,
        "simulated": store.simulated,
        "settings": store.settings,
        "subjects": {name: _subject(store, name) for name in store.subjects},
        "n_stimuli": len(store.stimuli),
        "n_captions": len({caption for stimulus in store.stimuli for caption in stimulus.captions}),
        "n_pictures": len(store.picture_keys),
        "model_labelled": _caption_sets(store),
        "notes": store.notes,
    }


def _caption_sets(store: Store) -> dict[str, Any]:
    """Each set that `annotate` has written: its model, and how many of this store's pictures it covers."""
    wanted, sets = store.to_annotate(), {}
    for method in METHODS:
        own = [a for key, a in read_annotations(store.path, method).items() if key in wanted]
        for name in own[0].captions if own else ():
            sets[name] = {"model": own[0].model, "revision": own[0].revision, "n_pictures": len(own)}
    return sets


def _subject(store: Store, name: str) -> dict[str, Any]:
    splits: dict[str, Any] = {}
    for split in SPLITS:
        counts: Counter[str] = Counter()
        runs = []
        for recording in store.recordings(split, subject=name):
            counts["unlabelled"] += not recording.shots
            if recording.tr is None:
                counts["trials"] += 1
                continue
            runs.append(recording.name)
            counts["scans"] += recording.n_scans
            counts["shots"] += len(recording.scanned_shots)
            counts["shots_without_scan"] += sum(not shot.n_scans and shot.stimulus != BLANK for shot in recording.shots)
        keys = ("scans", "shots", "shots_without_scan", "trials", "unlabelled")
        splits[split] = {"runs": runs, **{f"n_{key}": counts[key] for key in keys}}
    return {"n_voxels": store.subjects[name].n_voxels, "splits": splits}


def describe(store: Store) -> str:
    """The summary as lines for a person."""
    summary = summarise(store)
    lines = [
        f"{store.path}{' (SIMULATED data)' if store.simulated else ''}: {summary['n_stimuli']} stimuli, "
        f"{summary['n_captions']} distinct captions, {summary['n_pictures']} pictures",
        ", ".join(f"{key}: {value}" for key, value in store.settings.items()),
    ]
    for name, subject in summary["subjects"].items():
        lines.append(f"subject {name}: {subject['n_voxels']} voxels")
        for split, counts in subject["splits"].items():
            parts = [f"runs {', '.join(counts['runs'])}"] if counts["runs"] else []
            parts += [f"{n} {key[2:].replace('_', ' ')}" for key, n in counts.items() if n and key != "runs"]
            lines.append(f"  {split:<5} {'; '.join(parts) or 'none'}")
    for name, found in summary["model_labelled"].items():
        lines.append(f"captions {name}: {found['n_pictures']} pictures, model-labelled by {found['model']}")
    return "\n".join(lines + [f"note: {note}" for note in store.notes])
