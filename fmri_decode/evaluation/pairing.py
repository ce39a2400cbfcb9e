"""Put each prediction beside the truth that it is scored against."""

import functools
import itertools
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from fmri_decode.datamodules.samples import takes
from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.chance import places_of_trials
from fmri_decode.evaluation.metric import NotComputed
from fmri_decode.evaluation.pair import MAX_CLIP_FRAMES, Clip, Pair, Place, Reference, Shown, as_frame, evenly
from fmri_decode.evaluation.truth import Truth
from fmri_decode.io.media import frames_at, read_picture, video_seconds
from fmri_decode.predictions import CENTRES_FILE, RECONSTRUCTIONS, Decoded, ModelSummary, PredictedShot, Prediction
from fmri_decode.store import BLANK, MOTION_FPS, SPLITS, Kind, Recording, Store
from fmri_decode.store.content import has_classes
from fmri_decode.store.timeline import cuts_of, scans_per_shot

TILING_TOLERANCE_SECONDS = 0.01
MAX_BLOCK_SECONDS = 60
MIN_BLOCKS = 12
MET_IN_TRAINING = "used in training or validation"


@dataclass(frozen=True)
class Match:
    """A match holds a prediction, its truth, the `Pair` that metrics are given, and its video or picture."""

    prediction: Prediction
    truth: Truth
    pair: Pair
    media: Path | None


@dataclass(frozen=True)
class _Given:
    """This says what any prediction of a folder has. All must then have it, or the hard ones could be left out."""

    captions: bool
    media: bool


def match(
    predictions: Sequence[Prediction], folder: Path, store: Store, kind: Kind
) -> tuple[list[Match], dict[str, list[str]]]:
    """Find the truth of each prediction that may be scored.

    The result is the matches in order of name, and the names of all that is left out, by the reason for it.
    """
    # Under --cross_decode one name is in training and in the test, which comes last.
    by_name = {(t.first.subject, t.first.name): t for split in SPLITS for t in takes(store.recordings(split, kind))}
    truths = {key: take.first for key, take in by_name.items()}
    places = places_of_trials(store) if kind == "trials" else {}
    signals = {truth.signal_name: truth for truth in truths.values() if truth.signal_name}
    matches: list[Match] = []
    left_out = defaultdict(list)
    predicted, covered = set[tuple[str, str]](), set[tuple[str, str]]()
    given = _Given(
        captions=any(part.text is not None for p in predictions for part in (p, *p.shots)),
        media=any(map(_is_reconstruction, predictions)),
    )
    for prediction in sorted(predictions, key=lambda prediction: (prediction.subject, prediction.name)):
        key = (prediction.subject, prediction.name)
        with located(f"{kind[:-1]} {key[1]!r} of subject {key[0]!r}"):
            keys = prediction.recordings
            if not truths.keys() >= set(keys):
                raise UserError(f"it is not in {store.path}. Evaluate against the store that was decoded.")
            if key in predicted:
                raise UserError("it is predicted twice. Delete one line.")
            predicted.add(key)
            covered.update(keys, prediction.viewers.items())
            sources = [truths[recording_key] for recording_key in keys]
            if prediction.signal != sources[0].signal_name and (other := signals.get(prediction.signal or "")):
                raise UserError(
                    f"it was decoded from the scans that {store.path} calls {other.name!r} of {other.subject!r}. "
                    "Evaluate against the store that was decoded."
                )
            if prediction.seen_in_training or any(source.split != "test" for source in sources):
                left_out[MET_IN_TRAINING].append("/".join(key))
            elif not all(source.shots for source in sources):
                left_out["unlabelled"].append("/".join(key))
            else:
                truth, media = _truth(prediction, sources, store), prediction.media_in(folder)
                pair = _pair(prediction, truth, folder, given, places.get(keys[0]))
                matches.append(Match(prediction, truth, pair, media))
    for key, recording in truths.items():
        if recording.split == "test" and recording.shots and key not in covered:
            left_out["in the test split but not predicted"].append("/".join(key))
    return matches, dict(left_out)


def reference_of(store: Store, kind: Kind, model: ModelSummary, of_clips: bool) -> Reference:
    """Collect what training showed, from which metrics make answers that need no brain data and no test labels."""
    training = [recording.scanned_shots for recording in store.recordings("train", kind) if recording.shots]
    n_shots, n_scans = Counter[str](), Counter[str]()
    for shot in itertools.chain(*training):
        if (caption := store.caption(shot.stimulus)) is not None:
            n_shots[caption] += 1
            n_scans[caption] += shot.n_scans
    return Reference(
        training_captions=[caption for caption, _ in n_shots.most_common() if caption],
        training_pictures=[partial(store.picture, index) for index in store.pictures_in("train", kind)],
        targets=model.targets,
        spaces=model.spaces,
        training_scans=n_scans,
        training_runs=[] if of_clips or kind == "trials" else [tuple(s.n_scans for s in run) for run in training],
        has_classes=has_classes(store, kind) if model.has_classes is None else model.has_classes,
    )


def _truth(prediction: Prediction, sources: Sequence[Recording], store: Store) -> Truth:
    if not prediction.parts:
        return Truth(store, [(sources[0], 0, sources[0].n_scans)], sources[0].tr)
    parts = [(run, part.first_scan, part.n_scans) for part, run in zip(prediction.parts, sources, strict=True)]
    for run, first, n_scans in parts:
        if first + n_scans > run.n_scans:
            raise UserError(f"it passes the end of run {run.name!r}. Evaluate against the store that was decoded.")
    return Truth(store, parts, prediction.tr or sources[0].tr)


def in_blocks(matches: list[Match]) -> list[Match]:
    """Give shots that are not independent one block: some of a run's time, a group, or neighbours of one caption.

    The time lasts `MAX_BLOCK_SECONDS`, or less where the test time is too short for `MIN_BLOCKS` of those. All folds'
    matches must be given together, so that the blocks of two folds get different names.
    """
    trials = [(m.pair.subject, m.pair.shots[0]) for m in matches if not m.truth.tr]
    trials = sorted(
        (t for t in trials if t[1].place.order is not None), key=lambda t: (t[0], t[1].place.run, t[1].place.order)
    )
    block_of_trial: dict[str, str] = {}
    for _, group in itertools.groupby(trials, lambda t: (t[0], t[1].place.run, t[1].references or t[1].unit)):
        neighbours = [shot for _, shot in group]
        block_of_trial |= {shot.owner: neighbours[0].unit for shot in neighbours}
    runs = [match for match in matches if match.truth.tr and not match.prediction.parts]
    seconds: dict[str, float] = defaultdict(float)
    for run in runs:
        seconds[run.pair.subject] += run.truth.n_scans * (run.truth.tr or 0)
    block_seconds = min(MAX_BLOCK_SECONDS, max(seconds.values(), default=0) / MIN_BLOCKS)

    occurrences: Counter[tuple[str, int, int]] = Counter()

    def blocked(match: Match) -> Match:
        pair, truth = match.pair, match.truth
        if not truth.tr and (block := truth.parts[0][0].group or block_of_trial.get(pair.key)):
            return replace(match, pair=replace(pair, shots=[replace(pair.shots[0], block=block)]))
        if not truth.tr or match.prediction.parts:
            return match
        # A block is known by its time and its first stimulus, since its viewers' runs may have other names.
        firsts = truth.parts[0][0].source_offset + np.cumsum([0] + [shot.n_scans for shot in truth.shots[:-1]])
        numbers = (firsts * truth.tr / block_seconds).astype(int).tolist()
        names: dict[int, str] = {}
        for number, shot in zip(numbers, truth.shots, strict=True):
            if number not in names:
                key = pair.subject, number, shot.stimulus
                occurrences[key] += 1
                names[number] = f"block {number}, {shot.stimulus}, {occurrences[key]}"
        blocks = [names[number] for number in numbers]
        shots = [replace(shot, block=block) for shot, block in zip(pair.shots, blocks, strict=True)]
        block_of = {shot.unit: shot.block for shot in shots}
        clips = [replace(clip, block=block_of[clip.unit]) for clip in pair.clips]
        return replace(match, pair=replace(pair, shots=shots, clips=clips))

    return list(map(blocked, matches))


def _pair(prediction: Prediction, truth: Truth, folder: Path, given: _Given, of_trial: Place | None) -> Pair:
    media, saved = prediction.media_in(folder), prediction.embeddings_in(folder)
    store, owner = truth.store, f"{prediction.subject}/{prediction.name}"
    counts = _scans_per_shot(prediction, truth.n_scans, truth.tr) if truth.tr else np.ones(1, int)
    decoded: Sequence[Prediction | PredictedShot] = prediction.shots if truth.tr else [prediction]
    texts = [shot.text for shot in decoded]
    texts = [text or "" for text in texts] if given.captions else texts
    decoded_at = np.repeat(np.arange(len(counts)), counts)
    shots: list[Shown] = []
    true_cuts = cuts_of([shot.n_scans for shot in truth.shots])
    run, first_scan, _ = truth.parts[0]
    for shot, decoded_indices in zip(truth.shots, np.split(decoded_at, true_cuts), strict=True):
        covering = int(np.bincount(decoded_indices).argmax())
        picture = truth.picture_of(shot.stimulus)
        stimulus = None if shot.stimulus == BLANK else store.stimuli[shot.stimulus]
        shown = Shown(
            owner,
            shot.unit,
            shot.n_scans,
            references=stimulus.captions if stimulus else ("",),
            objects=stimulus.labels if stimulus else (),
            caption=texts[covering],
            picture=partial(_picture, prediction, media) if given.media and not truth.tr else None,
            true_picture=None if picture is None else partial(store.picture, picture),
            truth=None if picture is None else int(store.picture_keys[picture]),
            confidence=decoded[covering].confidence,
            supported=decoded[covering].supported,
            word_support=decoded[covering].word_support,
            embeddings=partial(_embeddings, saved, covering) if saved else None,
            retrieved=prediction.retrieved_in(folder, decoded[covering]),
            picture_supported=decoded[covering].picture_supported,
            place=of_trial or Place((), run.name, first_scan + len(shots)),
        )
        shots.append(shown)
    return Pair(
        prediction.subject,
        prediction.name,
        shots,
        captions=[texts[index] for index in decoded_at],
        cuts=cuts_of(counts[counts > 0]) if truth.tr else None,
        splice=prediction.parts[0].n_scans if len(prediction.parts) == 2 else 0,
        clips=_clips(prediction, truth, media, owner) if given.media and truth.tr else (),
        tr=truth.tr,
        scan_embeddings=partial(_scan_embeddings, saved) if saved else None,
        centres=partial(_centres, saved.with_name(CENTRES_FILE)) if saved else None,
    )


def _scans_per_shot(prediction: Prediction, n_scans: int, tr: float) -> np.ndarray:
    """Count the scans of each predicted shot, by the rule that placed the true shots."""
    shots = prediction.shots
    edges = np.array([shot.onset for shot in shots] + [n_scans * tr])
    ends = np.array([0] + [shot.onset + shot.duration for shot in shots])
    if np.abs(edges - ends).max() > TILING_TOLERANCE_SECONDS:
        raise UserError(
            f"its shots do not tile the {n_scans * tr:g} s of the run (the last ends at {ends[-1]:g} s). "
            "Evaluate against a store prepared from the same scans, with the same --lag."
        )
    if prediction.cut_probabilities and len(prediction.cut_probabilities) != n_scans - 1:
        raise UserError(f"it needs {n_scans - 1} cut_probabilities, one between each two scans. Correct or drop them.")
    return scans_per_shot(edges, np.array([shot.text == "" for shot in shots]), n_scans, tr)


def _clips(prediction: Prediction, truth: Truth, video: Path | None, owner: str) -> list[Clip]:
    """Divide a video into the clips to score: a fixed clip whole, as in the papers, and a run by its true shots."""
    fps, tr = prediction.fps or MOTION_FPS, truth.tr or 0
    times = (np.arange(max(1, round(truth.n_scans * tr * fps))) + 0.5) / fps
    cuts = [] if prediction.parts else cuts_of([shot.n_scans for shot in truth.shots]) * tr
    clips = []
    for shot, shot_times in zip(truth.shots, np.split(times, np.searchsorted(times, cuts)), strict=False):
        is_blank = shot.stimulus == BLANK and not prediction.parts
        if not is_blank and (times_with_frames := list(filter(truth.has_frame, shot_times.tolist()))):
            n_frames = len(times_with_frames)
            chosen = [times_with_frames[index] for index in evenly(n_frames, min(n_frames, MAX_CLIP_FRAMES))]
            frames = partial(_decoded_frames, prediction, video, chosen, truth.n_scans * tr, fps)
            clips.append(Clip(owner, shot.unit, frames, partial(_true_frames, truth, chosen)))
    return clips


def _is_reconstruction(prediction: Prediction) -> bool:
    """Tell whether the media is bare. Cards, retrieved pictures and stills in a video are framed with text."""
    if prediction.run is None:
        return bool(prediction.image) and prediction.origin in (None, *RECONSTRUCTIONS)
    shown = [shot for shot in prediction.shots if shot.text != ""] or prediction.shots
    return bool(prediction.video) and all(shot.origin in (None, "generated") for shot in shown)


def _reconstruction(prediction: Prediction, media: Path | None) -> Path:
    if not (media and _is_reconstruction(prediction)):
        raise NotComputed(f"{prediction.subject}/{prediction.name} has no reconstruction, while others have. Add it.")
    return media


def _picture(prediction: Prediction, media: Path | None) -> Image.Image:
    if prediction.origin == "card" and prediction.text == "":  # decoded as a blank
        return Image.new("RGB", (1, 1), "gray")
    return read_picture(_reconstruction(prediction, media))


def _decoded_frames(
    prediction: Prediction, media: Path | None, times: list[float], seconds: float, fps: int
) -> list[Image.Image]:
    video = _reconstruction(prediction, media)
    duration = video_seconds(video)
    if abs(duration - seconds) > max(1 / fps, 0.02 * min(seconds, 50)):
        raise NotComputed(f"{video.name} lasts {duration:g} s, and its shots {seconds:g} s. Save it at the right rate.")
    return list(map(as_frame, frames_at(video, times)))


def _true_frames(truth: Truth, times: list[float]) -> list[Image.Image]:
    return [as_frame(frame) for time in times if (frame := truth.frame(time))]


def _embeddings(path: Path, shot: int) -> dict[str, np.ndarray]:
    return _decoded(path).shots[shot].embeddings


def _scan_embeddings(path: Path, target: str) -> np.ndarray:
    return _decoded(path).embeddings_by_scan(target)


def _centres(path: Path) -> dict[str, np.ndarray]:
    try:
        with np.load(path) as saved:
            return dict(saved)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise NotComputed(f"{path} is missing or damaged. Run `predict` again.") from error


def _decoded(path: Path) -> Decoded:
    try:
        return _saved(path, path.exists() and path.stat().st_mtime_ns)
    except UserError as error:
        raise NotComputed(f"the decoded embeddings cannot be read: {error}") from error


@functools.lru_cache(1)  # a run's shots are asked for in turn
def _saved(path: Path, version: int) -> Decoded:
    return Decoded.load(path)
