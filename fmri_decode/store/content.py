"""This is the one rule for whether content is a few classes, as in a localiser, or open-ended, as in a film."""

from collections import Counter

from fmri_decode.store.reader import Store
from fmri_decode.store.records import BLANK, Kind, Split


def has_classes(store: Store, kind: Kind) -> bool:
    """Say whether a new shot will mostly have a caption that training had.

    That is so if most training shots share theirs with another shot of the subject, and most validation shots theirs
    with a training shot. Only a store with nothing to train on is judged by its test.
    """
    counts = Counter(shown_captions(store, "train", kind) or shown_captions(store, "test", kind))
    known, validation = {caption for _, caption in counts}, shown_captions(store, "val", kind)
    recurs_in_training = 2 * sum(count for count in counts.values() if count > 1) >= counts.total()
    return recurs_in_training and 2 * sum(caption in known for _, caption in validation) >= len(validation)


def shown_captions(store: Store, split: Split, kind: Kind) -> list[tuple[str, str | int]]:
    """List the subject and the caption of each shot but blanks and repeats. Without a caption, it is the stimulus."""
    recordings = {(r.subject, r.name): r for r in store.recordings(split, kind)}.values()
    shown = ((r.subject, shot.stimulus) for r in recordings for shot in r.scanned_shots if shot.stimulus != BLANK)
    return [(subject, store.caption(stimulus) or stimulus) for subject, stimulus in shown]
