"""These are the hashes by which content is recognised under any name."""

import hashlib

import numpy as np


def content_key(content: bytes | np.ndarray) -> int:
    """Compute the signed 64-bit hash by which a recording, picture or clip is recognised under any name."""
    data = np.ascontiguousarray(content).data if isinstance(content, np.ndarray) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little", signed=True)


def part_key(key: int, *part: int | str) -> int:
    """Derive the key of a part of whatever ``key`` identifies."""
    return content_key(":".join(map(str, (key, *part))).encode())
