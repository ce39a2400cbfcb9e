"""This module copies stimuli and their annotations from one store into another."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np

from fmri_decode.io.files import atomic
from fmri_decode.store.annotations import METHODS, annotation_file
from fmri_decode.store.reader import OWN_CAPTIONS, Store
from fmri_decode.store.work import Arrays
from fmri_decode.store.writer import StoreWriter


def copy_stimuli(store: Store, writer: StoreWriter) -> None:
    """Give a writer that has none yet the stimuli, classes, pictures and motions of ``store``, index for index."""
    # Model-labelled captions stay beside a store, where they are known for what they are.
    writer.stimuli, writer.classes = Store(store.path, OWN_CAPTIONS).stimuli, list(store.classes)
    for index, key in enumerate(store.picture_keys.tolist()):
        writer.add_pictures(_as_encoded(store.encoded_picture(index), key))
    for index, key in enumerate(store.motion_keys.tolist()):
        writer.add_motions(_as_encoded(store.encoded_motion(index), key))


def copy_stimulus(store: Store, index: int, writer: StoreWriter) -> int:
    """Add one stimulus to a writer, with its picture and motion, and return its index there."""
    stimulus = store.stimuli[index]
    picture, motion = stimulus.picture, stimulus.motion
    if picture is not None:
        (picture,) = writer.add_pictures(_as_encoded(store.encoded_picture(picture), store.picture_keys[picture]))
    if motion is not None:
        (motion,) = writer.add_motions(_as_encoded(store.encoded_motion(motion), store.motion_keys[motion]))
    writer.stimuli.append(replace(stimulus, picture=picture, motion=motion))
    return len(writer.stimuli) - 1


def copy_annotations(store: Store, out: Path) -> None:
    """Make the model-labelled captions beside the store ``out`` those that are beside ``store``."""
    for method in METHODS:
        source, target = annotation_file(store.path, method), annotation_file(out, method)
        if source.exists():
            with atomic(target) as scratch:
                shutil.copyfile(source, scratch)
        else:
            target.unlink(missing_ok=True)


def _as_encoded(content: bytes, key: int) -> Arrays:
    return {"files": np.frombuffer(content, np.uint8), "ends": np.array([len(content)]), "keys": np.array([key])}
