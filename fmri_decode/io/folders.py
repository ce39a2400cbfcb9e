"""This module makes output folders that appear whole and are never overwritten."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fmri_decode.errors import UserError
from fmri_decode.io.files import exclusive

SCRATCH = ".partial"


def require_empty(out: Path) -> None:
    """Refuse an output path that exists, unless it is an empty folder."""
    if out.exists() and not (out.is_dir() and all(path.name == SCRATCH for path in out.iterdir())):
        raise UserError(f"{out} is not an empty folder. Choose another --out.")


@contextmanager
def whole_folder(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose content moves into the empty ``out`` only if the block succeeds."""
    is_new, scratch = not out.exists(), out / SCRATCH / "new"
    try:
        with exclusive(out / SCRATCH / "lock", f"another command is writing to {out}. Choose another --out."):
            try:
                require_empty(out)
                shutil.rmtree(scratch, ignore_errors=True)
                scratch.mkdir()
                yield scratch
                for path in sorted(scratch.iterdir(), reverse=True):
                    path.replace(out / path.name)
            finally:
                shutil.rmtree(out / SCRATCH)
    finally:
        if is_new and out.is_dir() and not any(out.iterdir()):
            out.rmdir()
