"""This module imports CC2017 as MindVideo and NeuroClips package it: chosen vertices, and six frames a 2 s scan."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fmri_decode.errors import UserError, located
from fmri_decode.importers.datasets.cc2017.segments import TR, Segment, splits_of
from fmri_decode.importers.datasets.downloads import chosen_subjects, require
from fmri_decode.importers.stimuli.films import DETECTION_SIZE, detect_cuts, regular_edges
from fmri_decode.importers.stimuli.motion import add_shots, encode_shots
from fmri_decode.io.media import array_picture
from fmri_decode.io.pickles import load_numpy, load_torch
from fmri_decode.io.progress import progress
from fmri_decode.preprocessing.cleaning import clean_run, signal_keys
from fmri_decode.store import Split, Stimulus, StoreWriter, VoxelLayout, content_key
from fmri_decode.store.work import Arrays

PARTS = {"train": ("seg", 18), "test": ("test", 5)}
SCANS_PER_SEGMENT = 240


@dataclass(frozen=True)
class Packaging:
    """A packaging gives its files' names, with {part} for train or test and {subject} for a number."""

    name: str
    origin: str
    scans: str
    frames: str
    captions: str

    def is_in(self, folder: Path) -> bool:
        """Say whether a folder holds any scans or frames of this packaging."""
        return any(any(folder.glob(name.format(part="*", subject="*"))) for name in (self.scans, self.frames))


PACKAGINGS = (
    Packaging(
        "mindvideo",
        "the link in the README of github.com/jqin4749/MindVideo",
        "fmri_{part}_subject{subject}.npy",
        "video_{part}_256_3hz.npy",
        "text_{part}_256_3hz.npy",
    ),
    Packaging(
        "neuroclips",
        "the Hugging Face data set gongzx/cc2017_dataset",
        "subj0{subject}_{part}_fmri.pt",
        "GT_{part}_3fps.pt",
        "GT_{part}_caption.pt",
    ),
)


def import_packaged(
    writer: StoreWriter,
    root: Path,
    packaging: Packaging,
    subjects: Sequence[int] | None,
    every: float | None,
    seed: int,
) -> None:
    """Add a packaging's films and viewings to a store.

    Shots last ``every`` seconds or, if that is None, are detected.
    """

    def file(name: str, part: str, subject: int = 0) -> Path:
        return root / name.format(part=part, subject=subject)

    present = [(part, n) for part in PARTS for n in (1, 2, 3) if file(packaging.scans, part, n).exists()]
    numbers = chosen_subjects(subjects, (number for _, number in present), 3)
    parts_present = {part for part, _ in present}
    parts = [part for part in PARTS if part in parts_present] or list(PARTS)
    needed = [file(name, part, n) for part in parts for n in numbers for name in (packaging.scans, packaging.frames)]
    require(root, {packaging.origin: needed})
    writer.notes += [f"the download has no {part} part" for part in PARTS if part not in parts]
    for part in parts:
        frames_file, captions_file = file(packaging.frames, part), file(packaging.captions, part)
        frames = _by_segment(frames_file, part, n_axes=6, is_flat=packaging.name == "neuroclips")
        captions = _captions(writer, captions_file, frames.shape[:2])
        names = [f"{PARTS[part][0]}{number + 1}" for number in range(len(frames))]
        splits, white = splits_of(names, seed), 255 if frames[0].max() > 2 else 1
        segments = []
        for index, name in enumerate(progress(names, f"Finding {part} shots", "film")):
            with located(frames_file):
                compute = functools.partial(_find_shots, frames[index], white, every)
                encoded = writer.work.once([frames_file], [index, every], compute)
            segments.append(_segment(writer, name, splits[name], encoded, captions[index]))
        for number in numbers:
            _add_subject(writer, f"subject{number}", file(packaging.scans, part, number), part, packaging, segments)


def _load(path: Path) -> Any:
    return load_numpy(path) if path.suffix == ".npy" else np.asarray(load_torch(path))


def _by_segment(path: Path, part: str, n_axes: int, is_flat: bool) -> np.ndarray:
    """Read (n_segments, n_scans, ...) values from a file that has these two axes or, if ``is_flat``, one for both."""
    values = _load(path)
    if is_flat and values.ndim:
        n_segments = len(values) // SCANS_PER_SEGMENT if len(values) % SCANS_PER_SEGMENT == 0 else PARTS[part][1]
        if n_segments and len(values) % n_segments == 0:
            values = values.reshape(n_segments, -1, *values.shape[1:])
    if values.ndim != n_axes or values.dtype.kind not in "uif":
        raise UserError(
            f"{path} holds {values.dtype} values of shape {values.shape}, not as published. Download it again."
        )
    return values


def _captions(writer: StoreWriter, path: Path, shape: tuple[int, ...]) -> np.ndarray:
    """Read (n_segments, n_scans, n_captions) captions. Those of a scan are spread evenly over its 2 s."""
    if not path.exists():
        writer.notes.append(f"{path.name} is not in the download: run `decode-cli annotate --method keyframe`")
        return np.full((*shape, 1), "")
    writer.work.add_sources(path)
    captions = _load(path)
    if captions.dtype.kind not in "UO" or captions.size not in (np.prod(shape), 6 * np.prod(shape)):
        raise UserError(f"{path} does not hold captions for {np.prod(shape)} clips. Download it again.")
    return captions.reshape(*shape, -1)


def _find_shots(clips: np.ndarray, white: float, every: float | None) -> Arrays:
    """Divide (n_scans, frames_per_scan, ...) frames into shots, and encode them."""
    frames, seconds = clips.reshape(-1, *clips.shape[2:]), len(clips) * TR
    rate = len(frames) / seconds
    small = ((i / rate, np.asarray(array_picture(f, white).resize(DETECTION_SIZE))) for i, f in enumerate(frames))
    edges = regular_edges(seconds, every) if every else [0.0, *detect_cuts(small), seconds]

    def frames_at(times: Sequence[float]) -> Iterator[Image.Image]:
        return (array_picture(frames[int(time * rate + 1e-6)], white) for time in times)

    return {"key": np.array(content_key(clips)), **encode_shots(frames_at, list(itertools.pairwise(edges)))}


def _segment(writer: StoreWriter, name: str, split: Split, encoded: Arrays, captions: np.ndarray) -> Segment:
    spans = []
    for shot in add_shots(writer, encoded):
        middle = (shot.onset + shot.end) / 2
        caption = " ".join(str(captions.ravel()[int(middle / TR * captions.shape[1] + 1e-6)]).split())
        spans.append((shot.onset, shot.end, len(writer.stimuli)))
        writer.stimuli.append(
            Stimulus(f"{name}@{shot.onset:g}", (caption,) if caption else (), shot.picture, (), shot.motion)
        )
    return Segment(name, split, spans, int(encoded["key"]))


def _add_subject(
    writer: StoreWriter, subject: str, path: Path, part: str, packaging: Packaging, segments: list[Segment]
) -> None:
    writer.work.add_sources(path)
    has_repeats = packaging.name == "neuroclips"
    scans = _by_segment(path, part, n_axes=3 + has_repeats, is_flat=has_repeats)
    scans = scans if has_repeats else scans[:, :, None]
    with located(path):
        if len(scans) != len(segments):
            raise UserError(f"it has {len(scans)} segments, and the frames have {len(segments)}. Download both again.")
        writer.add_subject(subject, VoxelLayout(scans.shape[3:], np.arange(scans.shape[3])))
        for segment, viewings in zip(segments, progress(scans, f"Importing {subject}", "segment"), strict=True):
            for viewing in np.asarray(viewings, np.float32).swapaxes(0, 1):
                segment.add_viewing(writer, subject, clean_run(viewing, TR, 0)[0], signal_keys(viewing))
