"""This module recognises two viewings of one film by their sequence of shots, told apart by captions or frames."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import scipy
from PIL import Image

from fmri_decode.io.text import words
from fmri_decode.store import BLANK, Recording, Stimulus, Store, content_key

MAX_CLASSES = 12
"""So few stimuli are a localiser's classes, even in a fixed order, if they recur in the run or in most runs."""
THUMBNAIL_SIDE = 4
# Encoding a frame again moves its standardised thumbnail by less than this, as a root mean square.
SAME_FRAME_DISTANCE = 0.2
BLACK_LEVEL = 24
MIN_CONTRAST = 8
LEAD_TOLERANCE_SECONDS = 3.0
# Runs are compared by triples of consecutive shots. They share film time if this many agree, or half of either's do.
# Where a run's stimuli recur, more agree by chance.
MIN_TRIPLES = 2
MANY_TRIPLES = 4
MANY_RECURRING_TRIPLES = 8

MAX_PLACES_OF_TRIPLE = 32

TimeRange = tuple[float, float]


@dataclass(frozen=True)
class Viewing:
    """A viewing describes a run's shots without the blanks: their (n, 2) ``spans`` in seconds, and what each showed.

    ``names`` are (n,) keys of a picture or a caption, and ``thumbnails`` (n, 48) values of a film's frame. Either is
    -1 where there is none.
    """

    spans: np.ndarray
    names: np.ndarray
    thumbnails: np.ndarray


@dataclass(frozen=True)
class SharedFilm:
    """The ``spans`` of viewing ``later`` show what viewing ``earlier`` does at their time plus ``lead`` seconds."""

    earlier: int
    later: int
    lead: float
    spans: list[TimeRange]


@dataclass(frozen=True)
class Triple:
    """A triple is three stimuli in a row: their identities, and the ``span`` of all three.

    The second starts at ``time``, and the third ``pace`` seconds later. ``look`` is their (3, 48) thumbnails,
    standardised together, since an encoder changes all frames alike.
    """

    key: tuple[int, ...]
    time: float
    pace: float
    span: TimeRange
    look: np.ndarray


class ShotDescriber:
    """This describes runs of the ``stimuli``, whose ``picture`` it reads by index. ``keys`` are the pictures' own."""

    def __init__(self, stimuli: Sequence[Stimulus], picture: Callable[[int], Image.Image], keys: Sequence[int]) -> None:
        self._stimuli, self._picture, self._keys = stimuli, picture, keys
        self._thumbnail = cache(self._read_thumbnail)

    @classmethod
    def of(cls, store: Store) -> "ShotDescriber":
        """Make a describer of a store's stimuli."""
        return cls(store.stimuli, store.picture, store.picture_keys.tolist())

    def viewing(self, shots: Iterable[tuple[float, float, int]]) -> Viewing:
        """Describe the shots with these onsets, ends and stimuli."""
        shown = sorted({shot for shot in shots if shot[2] != BLANK})
        spans = np.array([shot[:2] for shot in shown], float).reshape(-1, 2)
        names = np.array([self._name(self._stimuli[stimulus]) for *_, stimulus in shown], np.int64)
        thumbnails = np.array([self._thumbnail(stimulus) for *_, stimulus in shown], np.int16)
        return Viewing(spans, names, thumbnails.reshape(-1, 3 * THUMBNAIL_SIDE**2))

    def of_run(self, run: Recording) -> Viewing:
        """Describe the shots of a stored run."""
        return self.viewing((shot.onset, shot.onset + shot.duration, shot.stimulus) for shot in run.shots)

    def _name(self, stimulus: Stimulus) -> int:
        if stimulus.picture is not None and stimulus.motion is None:
            return self._keys[stimulus.picture]
        return content_key(" ".join(words(stimulus.caption)).encode()) if stimulus.caption else stimulus.key or -1

    def _read_thumbnail(self, index: int) -> np.ndarray:
        stimulus = self._stimuli[index]
        if stimulus.picture is None or stimulus.motion is None:
            return np.full(3 * THUMBNAIL_SIDE**2, -1)
        frame = self._picture(stimulus.picture)
        without_bars = frame.convert("L").point(lambda level: level > BLACK_LEVEL).getbbox()
        return np.asarray(frame.resize((THUMBNAIL_SIDE,) * 2, Image.Resampling.BOX, without_bars)).ravel()


def shared_films(viewings: Sequence[Viewing], n_known: int | None = None) -> Iterator[SharedFilm]:
    """Match each viewing with those before it or, given ``n_known``, each of the others with the first so many."""
    if not viewings:
        return
    yield from _matches(viewings, _names_of_films(viewings), n_known)
    frames = _frame_numbers(np.concatenate([viewing.thumbnails for viewing in viewings]))
    yield from _matches(viewings, frames, n_known, by_frames=True)


def seen_spans(known: Sequence[Viewing], others: Sequence[Viewing]) -> list[list[TimeRange]]:
    """Give for each of the ``others`` the seconds in which it shows film that one of the ``known`` shows."""
    spans: list[list[TimeRange]] = [[] for _ in others]
    for shared in shared_films([*known, *others], len(known)):
        spans[shared.later - len(known)] += shared.spans
    # The very same frame for the very same time needs no sequence about it.
    known_lengths: dict[bytes, set[float | None]] = defaultdict(set)
    for viewing in known:
        for frame, length, _ in _film_shots(viewing):
            known_lengths[frame].add(length)
    for seen, viewing in zip(spans, others, strict=True):
        for frame, length, span in _film_shots(viewing):
            if frame in known_lengths and (length is None or known_lengths[frame] & {length, None}):
                seen.append(span)
    return list(map(_merged, spans))


def _names_of_films(viewings: Sequence[Viewing]) -> np.ndarray:
    """Give all the viewings' names end to end, with -1 throughout a localiser's."""
    name_sets = [frozenset(viewing.names.tolist()) - {-1} for viewing in viewings]
    n_runs, n_labelled, names = Counter(name_sets), sum(map(bool, name_sets)), []
    are_all_few = len(frozenset().union(*name_sets)) <= MAX_CLASSES
    for viewing, name_set in zip(viewings, name_sets, strict=True):
        is_in_most = n_runs[name_set] == n_labelled or n_runs[name_set] > max(2, n_labelled / 2)
        # With one thing to a run, few things in all are classes too.
        is_class_by_run = len(name_set) == 1 and are_all_few
        is_localiser = len(name_set) <= MAX_CLASSES and (_recur(viewing.names) or is_in_most or is_class_by_run)
        names.append(np.full_like(viewing.names, -1) if is_localiser else viewing.names)
    return np.concatenate(names)


def _recur(identities: np.ndarray) -> bool:
    """Say whether a run comes back to the things that it shows, a third of the time or more."""
    in_turn = identities[np.diff(identities, prepend=-2) != 0]
    return 3 * len(set(in_turn.tolist())) <= 2 * len(in_turn)


def _matches(
    viewings: Sequence[Viewing], identities: np.ndarray, n_known: int | None, by_frames: bool = False
) -> Iterator[SharedFilm]:
    """Compare by the ``identities`` of all the viewings' shots, end to end.

    A chain of alike frames can give two unlike ones the same identity, so ``by_frames`` compares those that match.
    """
    places: dict[Hashable, list[tuple[int, Triple]]] = defaultdict(list)
    n_triples = []
    parts = np.split(identities, np.cumsum([len(viewing.names) for viewing in viewings])[:-1])
    for number, (viewing, shot_identities) in enumerate(zip(viewings, parts, strict=True)):
        triples, hits = _triples(viewing, shot_identities), defaultdict(list)
        n_triples.append(len(triples))
        max_needed = MANY_RECURRING_TRIPLES if _recur(shot_identities) else MANY_TRIPLES
        for triple in triples if n_known is None or number >= n_known else ():
            for earlier, other in places.get(triple.key, ()):
                is_alike = not by_frames or np.mean(np.square(triple.look - other.look)) <= SAME_FRAME_DISTANCE**2
                if is_alike and abs(triple.pace - other.pace) <= LEAD_TOLERANCE_SECONDS:
                    hits[earlier].append((other.time - triple.time, triple.span))
        for earlier, earlier_hits in hits.items():
            n_fewer = min(n_triples[earlier], len(triples))
            is_whole_short_film = max(n_triples[earlier], len(triples)) == 1
            n_needed = 1 if is_whole_short_film else min(max_needed, max(MIN_TRIPLES, n_fewer / 2))
            yield from (
                SharedFilm(earlier, number, *lead_and_spans) for lead_and_spans in _common_leads(earlier_hits, n_needed)
            )
        for triple in triples if n_known is None or number < n_known else ():
            if len(places[triple.key]) < MAX_PLACES_OF_TRIPLE:
                places[triple.key].append((number, triple))


def _triples(viewing: Viewing, identities: np.ndarray) -> list[Triple]:
    """List each three different things in a row. A run of fewer things counts as one such triple."""
    firsts = np.flatnonzero(np.diff(identities, prepend=-2)).tolist()
    lasts, keys = [*(first - 1 for first in firsts[1:]), len(identities) - 1], identities[firsts].tolist()
    length, triples = min(3, len(keys)), []
    for start in range(len(keys) - length + 1) if keys else ():
        if -1 in (key := tuple(keys[start : start + length])):
            continue
        shots = firsts[start : start + length]
        frames = viewing.thumbnails[shots].astype(np.float32)
        look = (frames - frames.mean()) / max(frames.std(), MIN_CONTRAST)
        span = (viewing.spans[shots[0], 0], viewing.spans[lasts[start + length - 1], 1])
        time, next_time = viewing.spans[shots[1:] if length == 3 else [shots[0]] * 2, 0]
        triples.append(Triple(key, time, next_time - time, span, look))
    return triples


def _common_leads(hits: list[tuple[float, TimeRange]], n_needed: float) -> Iterator[tuple[float, list[TimeRange]]]:
    """Yield each lead that enough of the ``hits`` share, the commonest first, with their spans."""
    while len(hits) >= n_needed:
        hits = sorted(hits)
        leads = np.array([lead for lead, _ in hits])
        stops = np.searchsorted(leads, leads + LEAD_TOLERANCE_SECONDS, "right")
        first = int((stops - np.arange(len(leads))).argmax())
        if stops[first] - first < n_needed:
            return
        yield float(np.median(leads[first : stops[first]])), [span for _, span in hits[first : stops[first]]]
        hits = hits[:first] + hits[stops[first] :]


def _frame_numbers(thumbnails: np.ndarray) -> np.ndarray:
    """Give alike thumbnails one number, and -1 to a shot that has none."""
    if not (has_frame := thumbnails[:, 0] >= 0).any():
        return np.full(len(thumbnails), -1)
    # Another encoder may change the brightness and the contrast. Frames with next to none are all alike.
    spreads = thumbnails.std(axis=1, keepdims=True)
    standardised = (thumbnails - thumbnails.mean(axis=1, keepdims=True)) * (spreads > MIN_CONTRAST) / (spreads + 1e-6)
    distinct, index = np.unique(standardised.round(1), axis=0, return_inverse=True)
    pairs = scipy.spatial.KDTree(distinct).query_pairs(
        SAME_FRAME_DISTANCE * thumbnails.shape[1] ** 0.5, output_type="ndarray"
    )
    links = scipy.sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(len(distinct),) * 2)
    _, components = scipy.sparse.csgraph.connected_components(links, directed=False)
    return np.where(has_frame, components[index], -1)


def _film_shots(viewing: Viewing) -> Iterator[tuple[bytes, float | None, TimeRange]]:
    """Yield each shot's frame, length and span. The first and last have no length, since a stretch may cut them."""
    edges = (0, len(viewing.spans) - 1)
    for number, ((onset, end), thumbnail) in enumerate(zip(viewing.spans.tolist(), viewing.thumbnails, strict=True)):
        if thumbnail.std() > MIN_CONTRAST:
            yield thumbnail.tobytes(), None if number in edges else round(end - onset, 1), (onset, end)


def _merged(spans: list[TimeRange]) -> list[TimeRange]:
    merged: list[TimeRange] = []
    for onset, end in sorted(spans):
        if merged and onset <= merged[-1][1]:
            onset, end = merged[-1][0], max(end, merged.pop()[1])
        merged.append((float(onset), float(end)))
    return merged
