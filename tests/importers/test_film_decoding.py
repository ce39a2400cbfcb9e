"""A film is decoded once on import, and its shots are those that reading each frame by its time gives."""

import itertools
from types import SimpleNamespace

import av
import numpy as np
import pytest

from fmri_decode.importers.stimuli import films, recent_frames
from fmri_decode.importers.stimuli.motion import MAX_FRAMES
from fmri_decode.io import media
from fmri_decode.store import MOTION_FPS, encode_motions, encode_pictures

FPS = 10
SHOT_SECONDS = [2.0, 0.7, 3.3, 45.0, 1.4, 30.0, 2.6, 16.0]
EDGES = [0.0, *itertools.accumulate(SHOT_SECONDS)]
N_FRAMES = round(EDGES[-1] * FPS)


@pytest.fixture(scope="module", params=["mp4", "mkv"])
def film(request, tmp_path_factory):
    """Dark shots alternate with bright ones. Noise makes each frame unlike its neighbours."""
    path, rng = tmp_path_factory.mktemp("film") / f"film.{request.param}", np.random.default_rng(0)
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, options={"crf": "10", "g": "20"})
        stream.width, stream.height = 32, 18
        for number, seconds in enumerate(SHOT_SECONDS):
            for _ in range(round(seconds * FPS)):
                greys = rng.integers(0, 12, (18, 32, 1), np.uint8) + 30 + 170 * (number % 2)
                container.mux(stream.encode(av.VideoFrame.from_ndarray(greys.repeat(3, axis=2))))
        container.mux(stream.encode())
    return path


@pytest.fixture
def decodings(monkeypatch):
    """This lists the number of frames that each decoder has given."""
    counts, timed_frames = [], media.timed_frames

    def counted(*arguments):
        decoder = len(counts)
        counts.append(0)
        for frame in timed_frames(*arguments):
            counts[decoder] += 1
            yield frame

    monkeypatch.setattr(media, "timed_frames", counted)
    return counts


# In place of their indices in a store, shots get the hashes of their frames.
WRITER = SimpleNamespace(
    work=SimpleNamespace(once=lambda files, settings, compute: compute()),
    add_pictures=lambda encoded: encoded["keys"].tolist(),
    add_motions=lambda encoded: encoded["keys"].tolist(),
)


def assert_frames_are_right(film, shots):
    for shot in shots:
        middle, n = (shot.onset + shot.end) / 2, min(max(1, round((shot.end - shot.onset) * MOTION_FPS)), MAX_FRAMES)
        times = [middle + (i - (n - 1) / 2) / MOTION_FPS for i in range(n)]
        assert [shot.picture] == encode_pictures(media.keyframes(film, [middle]))["keys"].tolist()
        assert [shot.motion] == encode_motions([media.keyframes(film, times)])["keys"].tolist()


def test_cuts_motion_and_keyframes_come_from_one_decoding(film, decodings):
    shots = films.film_shots(WRITER, film)
    assert decodings == [N_FRAMES]
    assert [shot.onset for shot in shots] == pytest.approx(EDGES[:-1])
    assert_frames_are_right(film, shots)


def test_shots_of_a_fixed_length_come_from_one_decoding(film, decodings):
    shots = films.film_shots(WRITER, film, every=20.0)
    assert len(decodings) == 1 and len(shots) == 5
    assert_frames_are_right(film, shots)


def test_listed_shots_come_from_one_decoding(film, decodings):
    shots = films.listed_shots(WRITER, film, [(0.0, 0.1), (0.1, 2.0), (9.0, 9.3)])
    assert len(decodings) == 1 and len(shots) == 3
    assert_frames_are_right(film, shots)


def test_only_shots_that_outgrow_the_memory_are_decoded_again(film, decodings, monkeypatch):
    with av.open(str(film)) as container:
        frame_bytes = sum(plane.buffer_size for plane in next(container.decode(video=0)).planes)
    monkeypatch.setattr(recent_frames, "MAX_KEPT_BYTES", 20 * FPS * frame_bytes)
    shots = films.film_shots(WRITER, film)
    first, *again = decodings
    # The shots of 45 and 30 s lose their first 25 and 10. An MP4 skips the 25 s between them, less a margin.
    assert first == N_FRAMES and len(again) == (2 if film.suffix == ".mp4" else 1)
    assert sum(again) < (EDGES[6] - 19) * FPS
    assert [shot.onset for shot in shots] == pytest.approx(EDGES[:-1])
    assert_frames_are_right(film, shots)
