"""This module looks back in a video as it is decoded, so that a shot's frames can be chosen once its end is known."""

from collections import deque
from collections.abc import Iterator, Sequence
from pathlib import Path

import av
from PIL import Image

from fmri_decode.io import media
from fmri_decode.io.media import Playhead, TimedFrame

# At 24 frames a second, this is 7 s of 1920 x 1080 and 48 s of 640 x 480.
MAX_KEPT_BYTES = 1 << 29
# A seek lands on a keyframe before its margin, so over a shorter gap it is quicker to decode on.
MIN_SEEK_SECONDS = 2 * media.SEEK_MARGIN_SECONDS


class RecentFrames:
    """This decodes a video once, and keeps its latest frames up to `MAX_KEPT_BYTES`.

    Only the start of a shot that is longer than that is decoded again, by a second decoder that never goes back.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._pixel_aspect, self._can_seek = path, media.pixel_aspect_of(path), media.can_seek(path)
        self._kept: deque[TimedFrame] = deque()
        self._kept_bytes = 0
        self._second_decoder: Playhead | None = None
        self._second_decoder_time = 0.0

    def play(self) -> Iterator[TimedFrame]:
        """Yield every frame of the video."""
        for time, frame in media.timed_frames(self._path):
            self._kept.append((time, frame))
            self._kept_bytes += _bytes_of(frame)
            while self._kept_bytes > MAX_KEPT_BYTES and len(self._kept) > 1:
                self._drop_oldest()
            yield time, frame

    def keyframes(self, times: Sequence[float]) -> Iterator[Image.Image]:
        """Do as `media.keyframes` does, for seconds that `play` has passed. They must rise from call to call too."""
        for time in times:
            yield media.as_stimulus(media.as_displayed(self._frame_at(time), self._pixel_aspect))

    def _frame_at(self, time: float) -> av.VideoFrame:
        if not self._kept or time < self._kept[0][0]:
            return self._decode_again(time)
        while len(self._kept) > 1 and self._kept[1][0] <= time:
            self._drop_oldest()
        return self._kept[0][1]

    def _decode_again(self, time: float) -> av.VideoFrame:
        is_far_ahead = time - self._second_decoder_time > MIN_SEEK_SECONDS
        if self._second_decoder is None or (is_far_ahead and self._can_seek):
            self._second_decoder = Playhead(self._path, media.timed_frames(self._path, time))
        self._second_decoder_time = time
        return self._second_decoder.frame_at(time)

    def _drop_oldest(self) -> None:
        self._kept_bytes -= _bytes_of(self._kept.popleft()[1])


def _bytes_of(frame: av.VideoFrame) -> int:
    return sum(plane.buffer_size for plane in frame.planes)
