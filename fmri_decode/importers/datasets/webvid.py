"""`prepare webvid` imports fMRI-WebVid (Li et al. 2024), whose runs are published as whole-cortex flat maps.

The unit here is a block: a quarter of a list of videos. It is one run of subjects 2 to 5, and a quarter of a run
of subject 1.
"""

import functools
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from fmri_decode.errors import UserError, some_of
from fmri_decode.importers.datasets.downloads import chosen_subjects, draw_val, hdf5_dataset, not_as_published, require
from fmri_decode.importers.events.timeline import Span, tile_run
from fmri_decode.importers.stimuli.films import listed_shots
from fmri_decode.io.files import file_digest
from fmri_decode.io.pickles import load_numpy
from fmri_decode.io.progress import progress
from fmri_decode.io.scans.flat_map import FlatMap, region_map
from fmri_decode.preprocessing.cleaning import signal_keys
from fmri_decode.store import Recording, Stimulus, StoreWriter, content_key, create_store
from fmri_decode.store.work import Arrays

ORIGIN = "the Hugging Face data set Fudan-fMRI/fMRI-Video"
TR = 0.8
DROPPED_SCANS = 3
LAG_SCANS = 5
SCANS_PER_VIDEO = 13
SCANS_PER_HALF = 5
LISTS = range(1, 8)
TEST_LISTS = (1, 4)
BLOCKS_PER_LIST = 4
SCANS_PER_READ = 16


@dataclass(frozen=True)
class _Video:
    """This holds the store's indices of a video's two halves, and the hash of its file."""

    halves: tuple[int, ...]
    key: int


@dataclass(frozen=True)
class _Run:
    """This is a run's file, with the list of videos that it follows and the blocks of that list which it holds."""

    subject: str
    path: Path
    list_number: int
    blocks: Sequence[int]


def prepare_webvid(
    root: Path, out: Path, *, subjects: Sequence[int] | None = None, seed: int = 0, overwrite: bool = False
) -> None:
    """Import the subjects and runs that ``root`` has. Each 4 s half of a video is a shot, and a clip."""
    root = root / "fd-fmri-video-WebVid" if (root / "fd-fmri-video-WebVid").is_dir() else root
    numbers = chosen_subjects(subjects, (n for n in range(1, 6) if (root / f"processed-fmri/sub-000{n}").is_dir()), 5)
    planned = [run for number in numbers for run in _planned_runs(root, number)]
    with_files = {run.subject for run in planned if run.path.is_file()}
    runs = [run for run in planned if run.path.is_file() or run.subject not in with_files]
    list_files = {run.list_number: root / f"stimuli/condition/run{run.list_number}.txt" for run in runs}
    lists = {number: _read_list(path) for number, path in list_files.items() if path.is_file()}
    if len({len(blocks[0]) for blocks in lists.values()}) > 1:
        shortest = min(lists, key=lambda number: len(lists[number][0]))
        raise UserError(f"{list_files[shortest]} lists fewer videos than the others. Download it again.")
    shown = [v for run in runs if run.list_number in lists for b in run.blocks for v in lists[run.list_number][b]]
    video_files = {video: root / f"stimuli/{video}.mp4" for video in sorted(shown)}
    region_file, captions_file = root / "vc_roi.npz", root / "stimuli/vid2name.npy"
    tables = [region_file, captions_file, *list_files.values()]
    require(root, {ORIGIN: [*tables, *(run.path for run in runs), *video_files.values()]})

    settings = {"importer": "webvid", "clip": "shots", "lag": LAG_SCANS * TR, "split_seed": seed}
    with create_store(out, settings, overwrite=overwrite, keep_work=True) as writer:
        writer.work.add_sources(*tables)
        if absent := [run.path.name for run in planned if run not in runs]:
            writer.notes.append(f"runs that are not in the download, so scores are not the papers': {some_of(absent)}")
        videos = _add_videos(writer, video_files, captions_file)
        region = _read_region(region_file)
        box, flat_map = region_map(region)
        names = _block_names(lists)
        if len({str(lists[n]) for n in TEST_LISTS if n in lists}) > 1:
            writer.notes.append("the two test lists differ, so their runs are scored apart and not averaged")
        training = {names[run.list_number, b] for run in runs for b in run.blocks if run.list_number not in TEST_LISTS}
        splits, n_padded = draw_val(sorted(training), seed), 0
        for run in progress(runs, "Importing", "run"):
            writer.add_subject(run.subject, flat_map.layout)
            blocks = lists[run.list_number]
            n_scans = SCANS_PER_VIDEO * len(blocks[0])
            read = functools.partial(_read_run, run.path, region.shape, box, flat_map, n_scans * len(run.blocks))
            cleaned = writer.work.once([run.path, region_file], [n_scans], read)
            n_padded += int(cleaned["n_padded"])
            for block, scans in zip(run.blocks, np.split(cleaned["scans"], len(run.blocks)), strict=True):
                name, block_videos = names[run.list_number, block], [videos[video] for video in blocks[block]]
                keys = (*signal_keys(scans), *(video.key for video in block_videos))
                place = (run.subject, name, splits.get(name, "test"), writer.add_scans(run.subject, scans))
                writer.recordings.append(
                    Recording(
                        *place,
                        n_scans,
                        TR,
                        tile_run(_spans(block_videos), n_scans, TR),
                        keys,
                        signal=content_key(scans),
                    )
                )
        if n_padded:
            writer.notes.append(f"scans set to 0 at the end of short runs, as the authors do: {n_padded}")


def _planned_runs(root: Path, number: int) -> list[_Run]:
    subject = f"sub-000{number}"

    def path(run: int) -> Path:
        return (
            root / f"processed-fmri/{subject}/hdf5/{subject}_task-video_run-{run}_space-fsLR_den-91k_bold.dtseries.h5"
        )

    blocks = range(BLOCKS_PER_LIST)
    if number == 1:
        return [_Run(subject, path(n), n, blocks) for n in LISTS]
    return [_Run(subject, path((n - 1) * BLOCKS_PER_LIST + block + 1), n, [block]) for n in LISTS for block in blocks]


def _block_names(lists: dict[int, list[list[int]]]) -> dict[tuple[int, int], str]:
    """Name each block, by its list and its number.

    A second showing in the same order takes the first one's name, and so is its repeat.
    """
    first, second = TEST_LISTS
    is_repeat = lists.get(first) == lists.get(second)
    return {
        (n, b): f"run{first if n == second and is_repeat else n}-{b + 1}" for n in lists for b in range(BLOCKS_PER_LIST)
    }


def _read_list(path: Path) -> list[list[int]]:
    """Read the ids of the videos in each block of a list."""
    try:
        return np.array(path.read_text(encoding="utf-8-sig").split(), np.int64).reshape(BLOCKS_PER_LIST, -1).tolist()
    except ValueError as error:
        raise UserError(f"{path} is not a list of ids in four equal blocks. Download it again.") from error


def _read_region(path: Path) -> np.ndarray:
    try:
        with np.load(path) as content:
            region = content["images"][0] == 1
        if region.ndim != 2 or not region.any():
            raise ValueError("it marks no visual cortex")
    except (ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise not_as_published(path, error) from error
    return region


def _add_videos(writer: StoreWriter, files: dict[int, Path], captions_file: Path) -> dict[int, _Video]:
    captions = load_numpy(captions_file)[()]
    if missing := [video for video in files if not isinstance(captions, dict) or video not in captions]:
        raise UserError(f"{captions_file} has no caption for the videos {some_of(missing)}. Download it again.")

    videos, seconds = {}, SCANS_PER_HALF * TR
    for video, path in progress(files.items(), "Reading videos", "video"):
        caption, first = " ".join(str(captions[video]).split()), len(writer.stimuli)
        for half, shot in zip("ab", listed_shots(writer, path, [(0, seconds), (seconds, 2 * seconds)]), strict=True):
            writer.stimuli.append(
                Stimulus(f"{video}{half}", (caption,) if caption else (), shot.picture, (), shot.motion)
            )
        videos[video] = _Video((first, first + 1), content_key(file_digest(path)))
    return videos


def _spans(videos: list[_Video]) -> list[Span]:
    first_scans = (
        (SCANS_PER_VIDEO * position + SCANS_PER_HALF * half, stimulus)
        for position, video in enumerate(videos)
        for half, stimulus in enumerate(video.halves)
    )
    return [(first * TR, (first + SCANS_PER_HALF) * TR, stimulus) for first, stimulus in first_scans]


def _read_run(path: Path, shape: tuple[int, ...], box: tuple[slice, ...], flat_map: FlatMap, n_scans: int) -> Arrays:
    """Read (n_scans, n_pixels) values as the authors have them: z-scored at full size, not detrended, then resized."""
    with hdf5_dataset(path, "images", 3) as images:
        first = DROPPED_SCANS + LAG_SCANS
        n_kept = len(images) - first
        if images.shape[1:] != shape or n_kept > 2 * n_scans:
            raise ValueError(f"it has shape {images.shape}, where about {(n_scans + first, *shape)} is expected")
        if n_kept <= n_scans - SCANS_PER_VIDEO:
            raise UserError(
                f"{path} ends {n_scans - n_kept} scans early, so whole videos have no data. Download it again, or "
                "remove it to import the other runs."
            )
        used = np.unique(flat_map.operator.indices)
        values = np.empty((n_kept, len(used)), np.float32)
        for start in range(0, n_kept, SCANS_PER_READ):
            chunk = images[first + start : first + start + SCANS_PER_READ, *box]
            values[start : start + len(chunk)] = chunk.reshape(len(chunk), -1)[:, used]
    values -= values.mean(axis=0, dtype=np.float64).astype(np.float32)
    spread = np.sqrt(np.einsum("ij,ij->j", values, values) / (n_kept - 1))
    values[:, ~(spread > 0)] = 0
    values /= np.where(spread > 0, spread, 1)
    resize = FlatMap(flat_map.operator[:, used], flat_map.layout)
    scans = np.zeros((n_scans, len(flat_map.layout.indices)), np.float32)
    for start in range(0, min(n_kept, n_scans), SCANS_PER_READ):
        chunk = resize(values[start : min(start + SCANS_PER_READ, n_scans)])
        scans[start : start + len(chunk)] = chunk
    return {"scans": scans, "n_padded": np.array(max(0, n_scans - n_kept))}
