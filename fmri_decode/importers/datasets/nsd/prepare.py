"""This module chooses NSD's trials and splits, and writes them to a store."""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, located, some_of
from fmri_decode.importers.datasets.downloads import hdf5_dataset
from fmri_decode.importers.datasets.nsd.download import Download, Session, TestSet
from fmri_decode.importers.datasets.nsd.mindeye2 import is_mindeye2, open_mindeye2
from fmri_decode.importers.datasets.nsd.native import STIMULI, open_native
from fmri_decode.io.media import array_picture
from fmri_decode.io.progress import progress
from fmri_decode.store import (
    Recording,
    Split,
    Stimulus,
    StoredShot,
    StoreWriter,
    content_key,
    create_store,
    encode_pictures,
)
from fmri_decode.store.work import Arrays

VAL_SHARE = 0.05
PICTURES_PER_STEP = 250


def prepare_nsd(
    root: Path,
    out: Path,
    *,
    subjects: Sequence[int] | None = None,
    sessions: int | None = None,
    test: TestSet | None = None,
    betas: str | None = None,
    roi: str | None = None,
    roi_labels: Sequence[int] | None = None,
    coco: Path | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Import the subjects and scan sessions that ``root`` has. ``sessions`` limits training to the first few."""
    if sessions is not None and sessions < 1:
        raise UserError("--sessions must be at least 1.")
    with create_store(out, {"importer": "nsd"}, overwrite=overwrite, keep_work=True) as writer:
        if (root / "nsddata_betas").is_dir() or not is_mindeye2(root):
            choices = (betas or "betas_fithrf_GLMdenoise_RR", roi or "nsdgeneral", roi_labels)
            coco = coco or root / STIMULI / "annotations"
            download = open_native(root, writer.work, subjects, test or "shared982", coco, *choices)
        elif betas or roi or roi_labels:
            raise UserError(f"{root} is MindEye2's packaging, which has only nsdgeneral. Leave out --betas and --roi.")
        else:
            download = open_mindeye2(root, writer.work, subjects, test, coco)
        writer.settings |= download.settings | {"sessions": sessions, "split_seed": seed}
        used = [(session, _used_trials(session, download, sessions)) for session in download.sessions]
        images = sorted({int(image) for session, rows in used for image in session.images[rows]})
        stimuli = _add_stimuli(writer, download, images)
        splits = _splits(writer, stimuli, download.test, used, seed)
        for session, rows in progress(used, "Importing betas", "session"):
            if rows := [row for row in rows if session.images[row] in splits]:
                _add_session(writer, session, rows, stimuli, splits, download.shared if sessions else None)
        writer.notes += _notes(writer, download)


def _used_trials(session: Session, download: Download, n_sessions: int | None) -> list[int]:
    """List a session's trials to import.

    A shared image outside the test set is not trained on either, as in the papers that use the 982.
    """
    trains = n_sessions is None or session.number <= n_sessions
    images = enumerate(session.images.tolist())
    return [row for row, image in images if image in download.test or (trains and image not in download.shared)]


def _add_stimuli(writer: StoreWriter, download: Download, images: list[int]) -> dict[int, int]:
    """Add the images with their captions and labels, and return the store's index of each."""
    descriptions = download.describe(images)
    writer.classes = descriptions.classes
    path, key, white = download.pictures
    for start in progress(range(0, len(images), PICTURES_PER_STEP), "Importing pictures", "batch"):
        batch = images[start : start + PICTURES_PER_STEP]

        def encode(batch: list[int] = batch) -> Arrays:
            with hdf5_dataset(path, key, 4) as pictures:
                return encode_pictures(array_picture(pictures[image], white) for image in batch)

        for image, picture in zip(batch, writer.add_pictures(writer.work.once([path], batch, encode)), strict=True):
            captions, labels = (tuple(table.get(image, ())) for table in (descriptions.captions, descriptions.labels))
            writer.stimuli.append(Stimulus(f"nsd-{image:05d}", captions, picture, labels))
    return {image: index for index, image in enumerate(images)}


def _splits(
    writer: StoreWriter, stimuli: dict[int, int], test: set[int], used: list[tuple[Session, list[int]]], seed: int
) -> dict[int, Split]:
    """Give each image its split.

    Val is decided by an image's id alone, so it is the same whichever subjects and sessions are present.
    """

    def draw(image: int) -> float:
        return int.from_bytes(hashlib.sha256(f"{seed}:{image}".encode()).digest()[:6]) / 2**48

    splits: dict[int, Split] = {i: "test" if i in test else "val" if draw(i) < VAL_SHARE else "train" for i in stimuli}
    seen: dict[str, set[int]] = defaultdict(set)
    for session, rows in used:
        seen[session.subject] |= set(session.images[rows].tolist()) - test
    for subject_images in seen.values():
        if len(subject_images) > 1:  # changes nothing unless a subject has only a few images
            splits[min(subject_images, key=draw)], splits[max(subject_images, key=draw)] = "val", "train"
    # COCO holds some pictures twice. Of such a pair in two splits, the one nearer to test stays.
    split_of_picture: dict[int | None, Split] = {}
    kept: dict[int, Split] = {}
    for image in sorted(splits, key=lambda image: ("test", "val", "train").index(splits[image])):
        if split_of_picture.setdefault(writer.stimuli[stimuli[image]].picture, splits[image]) == splits[image]:
            kept[image] = splits[image]
    if len(kept) < len(splits):
        writer.notes.append(f"images left out as copies of one in another split: {len(splits) - len(kept)}")
    return kept


def _add_session(
    writer: StoreWriter,
    session: Session,
    rows: list[int],
    stimuli: dict[int, int],
    splits: dict[int, Split],
    shared: set[int] | None,
) -> None:
    """Write some ``rows`` of a session. With ``shared``, it is first z-scored on its trials of all other images."""
    others = [] if shared is None else [row for row, image in enumerate(session.images.tolist()) if image not in shared]

    def read() -> Arrays:
        betas = session.read()
        # A session that does not train has no statistics of its own later, and would keep its offset.
        if len(others) > 1:
            spread = betas[others].std(axis=0)
            betas = (betas - betas[others].mean(axis=0)) / np.where(spread > 0, spread, np.inf)
        return {"betas": betas[rows]}

    step = [session.number, session.images.tolist(), session.voxels.key, rows, others]
    betas = writer.work.once(session.files, step, read)["betas"]
    with located(session.files[0]):
        writer.add_subject(session.subject, session.voxels)
        if not np.nan_to_num(betas).any(axis=1).all():
            raise UserError("a trial is 0 or NaN in every voxel. Check the ROI, or download the file again.")
    start = writer.add_scans(session.subject, np.where(np.isfinite(betas), betas, np.nan))
    for offset, image in enumerate(session.images[rows].tolist()):
        stimulus = writer.stimuli[stimuli[image]]
        keys = (content_key(betas[offset]), writer.picture_keys[stimulus.picture or 0])
        place = (session.subject, stimulus.name, splits[image], start + offset)
        writer.recordings.append(
            Recording(*place, 1, None, (StoredShot(0, 0, 0, 1, stimuli[image]),), keys, str(session.number))
        )


def _notes(writer: StoreWriter, download: Download) -> list[str]:
    notes = []
    for subject in dict.fromkeys(session.subject for session in download.sessions):
        recordings = [r for r in writer.recordings if r.subject == subject]
        numbers = {session.number for session in download.sessions if session.subject == subject}
        gaps = sorted(set(range(1, max(numbers))) - numbers)
        n_sessions = len({r.session for r in recordings if r.split != "test"})
        n_tested = len({r.name for r in recordings if r.split == "test"})
        note = f"{subject} trains on {n_sessions} scan sessions and is tested on {n_tested} images"
        if gaps:
            note += f"; the download lacks the scan sessions {some_of(gaps)}"
        notes.append(note)
    if not any(stimulus.captions for stimulus in writer.stimuli):
        notes.append("no captions were found: pass --coco, or run `decode-cli annotate --method keyframe`")
    return notes
