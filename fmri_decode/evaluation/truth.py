"""What was on the screen during a run, a clip or a trial."""

import bisect
import functools
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from PIL import Image

from fmri_decode.importers.motion import MAX_FRAMES
from fmri_decode.store import BLANK, MOTION_FPS, Recording, Store, StoredShot


@dataclass(frozen=True)
class TrueShot:
    """``unit`` is the same wherever, and to whomever, its picture or its part of a run was shown."""

    n_scans: int
    stimulus: int
    unit: str


@dataclass(frozen=True)
class Truth:
    """``parts`` are (recording, first scan, n_scans), end to end on a clock of ``tr`` seconds a scan."""

    store: Store
    parts: Sequence[tuple[Recording, int, int]]
    tr: float | None

    @property
    def n_scans(self) -> int:
        return sum(n_scans for _, _, n_scans in self.parts)

    @functools.cached_property
    def shots(self) -> list[TrueShot]:
        """As the scans show them. A splice within one content is no cut."""
        found: list[TrueShot] = []
        for run, first, n_scans in self.parts:
            for shot in run.scanned_shots:
                length = min(shot.first_scan + shot.n_scans, first + n_scans) - max(shot.first_scan, first)
                if length <= 0:
                    continue
                if found and shot.first_scan <= first and self._same(found[-1].stimulus, shot.stimulus):
                    last = found.pop()
                    found.append(TrueShot(last.n_scans + length, last.stimulus, last.unit))
                else:
                    picture = self.picture_of(shot.stimulus)
                    unit = f"{run.name}@{shot.first_scan}" if picture is None else picture_unit(self.store, picture)
                    found.append(TrueShot(length, shot.stimulus, unit))
        return found

    def picture_of(self, stimulus: int) -> int | None:
        return None if stimulus == BLANK else self.store.stimuli[stimulus].picture

    def on_screen(self, time: float) -> tuple[StoredShot, float]:
        """The shot at ``time`` seconds of this clock, and the stimulus's seconds since that shot's middle."""
        starts = [0, *itertools.accumulate(n_scans for _, _, n_scans in self.parts[:-1])]
        scan = time / (self.tr or 1)
        index = bisect.bisect(starts, scan) - 1
        run, first, _ = self.parts[index]
        time = (first + scan - starts[index]) * (run.tr or 0)
        shot = run.shots[max(0, bisect.bisect(run.shots, time, key=lambda shot: shot.onset) - 1)]
        return shot, time - shot.onset - shot.duration / 2

    def has_frame(self, time: float) -> bool:
        """False for a blank, a shot with no picture, and the ends of a film shot too long for the store to keep."""
        shot, offset = self.on_screen(time)
        if self.picture_of(shot.stimulus) is None:
            return False
        return self.store.stimuli[shot.stimulus].motion is None or abs(offset) <= MAX_FRAMES / MOTION_FPS / 2

    def frame(self, time: float, moving: bool = True) -> Image.Image | None:
        """The nearest frame that the store has. Without ``moving``, the shot's keyframe."""
        shot, offset = self.on_screen(time)
        if self.picture_of(shot.stimulus) is None:
            return None
        frames = _frames(self.store, shot.stimulus, moving)
        return frames[min(max(0, int(len(frames) / 2 + offset * MOTION_FPS)), len(frames) - 1)]

    def _same(self, a: int, b: int) -> bool:
        return (self.store.caption(a) or a) == (self.store.caption(b) or b)


def picture_unit(store: Store, picture: int) -> str:
    return f"picture {store.picture_keys[picture]}"


@functools.lru_cache(2)
def _frames(store: Store, index: int, moving: bool) -> list[Image.Image]:
    stimulus = store.stimuli[index]
    return (
        store.motion(stimulus.motion)
        if moving and stimulus.motion is not None
        else [store.picture(stimulus.picture or 0)]
    )
