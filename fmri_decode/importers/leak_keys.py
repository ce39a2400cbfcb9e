"""This module makes the hashes by which a stretch's scans and film time are recognised in another split or store.

A stretch's keys begin as a whole run's do: its signal, then each raw scan from its first to the last that the lag
brings in.
"""

import math
from collections import Counter
from collections.abc import Sequence

from fmri_decode.store import content_key


def part_key(key: int, *part: int | str) -> int:
    """Derive the key of a part of whatever ``key`` identifies."""
    return content_key(":".join(map(str, (key, *part))).encode())


def distinct_scan_keys(signal: int, scan_hashes: Sequence[int]) -> list[int]:
    """Give each scan of a run a key of its own: its hash or, where that repeats, its place in the ``signal``."""
    counts = Counter(scan_hashes)
    # Where most scans repeat, the run is a noise-free simulation, and even the others may recur in another run.
    is_noisy = 2 * len(counts) > len(scan_hashes)
    return [key if is_noisy and counts[key] == 1 else part_key(signal, scan) for scan, key in enumerate(scan_hashes)]


def film_keys(video: int, start: float, stop: float) -> list[int]:
    """Return a key for each whole second of a video between two times."""
    return [part_key(video, second) for second in range(math.ceil(start), math.floor(stop))]
