"""Look up what was on the screen during a run, a clip or a trial."""

import bisect
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from fmri_decode.store import BLANK, MAX_FRAMES, MOTION_FPS, Recording, Store, StoredShot


@dataclass(frozen=True)
class TrueShot:
    """A true shot is a stretch of consecutive scans during which one stimulus was shown.

    ``unit`` is the same wherever, and to whomever, its picture or its part of a run was shown.
    """

    n_scans: int
    stimulus: int
    unit: str


@dataclass(frozen=True)
class Truth:
    """This says what was shown during the scans that one prediction covers.

    ``parts`` are (recording, first scan, n_scans), end to end on a clock of ``tr`` seconds a scan.
    """

    store: Store
    parts: Sequence[tuple[Recording, int, int]]
    tr: float | None

    @property
    def n_scans(self) -> int:
        """Count the scans of all parts."""
        return sum(n_scans for _, _, n_scans in self.parts)

    @functools.cached_property
    def shots(self) -> list[TrueShot]:
        """List the shots as the scans show them. A splice within one content is no cut."""
        shots: list[TrueShot] = []
        for run, first, n_scans in self.parts:
            for shot in run.scanned_shots:
                length = min(shot.first_scan + shot.n_scans, first + n_scans) - max(shot.first_scan, first)
                if length <= 0:
                    continue
                if shots and shot.first_scan <= first and self._same(shots[-1].stimulus, shot.stimulus):
                    last = shots.pop()
                    shots.append(TrueShot(last.n_scans + length, last.stimulus, last.unit))
                else:
                    picture = self.picture_of(shot.stimulus)
                    unit = f"{run.name}@{shot.first_scan}" if picture is None else picture_unit(self.store, picture)
                    shots.append(TrueShot(length, shot.stimulus, unit))
        return shots

    def picture_of(self, stimulus: int) -> int | None:
        """Give the index of a stimulus's picture in the store, or None if it is a blank or has none."""
        return None if stimulus == BLANK else self.store.stimuli[stimulus].picture

    def on_screen(self, time: float) -> tuple[StoredShot, float]:
        """Give the shot at ``time`` seconds of this clock, and the stimulus's seconds since that shot's middle."""
        starts = [0, *itertools.accumulate(n_scans for _, _, n_scans in self.parts[:-1])]
        scan = time / (self.tr or 1)
        index = bisect.bisect(starts, scan) - 1
        run, first, _ = self.parts[index]
        time = (first + scan - starts[index]) * (run.tr or 0)
        shot = run.shots[max(0, bisect.bisect(run.shots, time, key=lambda shot: shot.onset) - 1)]
        return shot, time - shot.onset - shot.duration / 2

    def has_frame(self, time: float) -> bool:
        """Tell whether the store has a frame for ``time`` seconds.

        It has none for a blank, a shot with no picture, or the ends of a film shot too long for it to keep.
        """
        shot, offset = self.on_screen(time)
        if self.picture_of(shot.stimulus) is None:
            return False
        return self.store.stimuli[shot.stimulus].motion is None or abs(offset) <= MAX_FRAMES / MOTION_FPS / 2

    def frame(self, time: float, moving: bool = True) -> Image.Image | None:
        """Give the store's frame nearest to ``time`` seconds or, without ``moving``, the shot's keyframe."""
        shot, offset = self.on_screen(time)
        if self.picture_of(shot.stimulus) is None:
            return None
        frames = _frames(self.store, shot.stimulus, moving)
        index = int(len(frames) / 2 + offset * MOTION_FPS)
        return frames[min(max(0, index), len(frames) - 1)]

    def _same(self, a: int, b: int) -> bool:
        return (self.store.caption(a) or a) == (self.store.caption(b) or b)


def picture_unit(store: Store, picture: int) -> str:
    """Name the unit that all showings of one picture belong to."""
    return f"picture {store.picture_keys[picture]}"


@functools.lru_cache(2)
def _frames(store: Store, index: int, moving: bool) -> list[Image.Image]:
    stimulus = store.stimuli[index]
    return (
        store.motion(stimulus.motion)
        if moving and stimulus.motion is not None
        else [store.picture(stimulus.picture or 0)]
    )
