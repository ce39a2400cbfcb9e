"""This module tells a file that DataLad has not yet fetched from one that is missing or damaged."""

from collections.abc import Iterable
from pathlib import Path

from fmri_decode.errors import UserError

# Where there are no links, git-annex and Git LFS leave a short text in a file's place.
POINTER_STARTS = (b"/annex/objects/", b"version https://git-lfs")
MAX_POINTER_BYTES = 1024
MAX_NAMED = 3


def is_placeholder(path: Path) -> bool:
    """Say whether the path is a link to nothing, or a pointer to content that is kept elsewhere."""
    if not path.is_file():
        return path.is_symlink() and not path.exists()
    if path.stat().st_size > MAX_POINTER_BYTES:
        return False
    content = path.read_bytes()
    return content.startswith(POINTER_STARTS) or b".git/annex/objects/" in content


def require_content(paths: Iterable[Path]) -> None:
    """Refuse files that stand in the folder by name only."""
    if absent := [str(path) for path in dict.fromkeys(paths) if is_placeholder(path)]:
        more = f" and {len(absent) - MAX_NAMED} more" if len(absent) > MAX_NAMED else ""
        raise UserError(
            f"the content of {', '.join(absent[:MAX_NAMED])}{more} is not on this disk: only a link or a pointer is. "
            "In a DataLad data set, fetch it with `datalad get`."
        )
