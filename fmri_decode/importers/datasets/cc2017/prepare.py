"""This module recognises a packaging of CC2017 from its files, and imports it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from fmri_decode.errors import UserError
from fmri_decode.importers.datasets.cc2017.packaged import PACKAGINGS, import_packaged
from fmri_decode.importers.datasets.cc2017.raw import Vertices, import_raw
from fmri_decode.importers.datasets.cc2017.segments import TR
from fmri_decode.preprocessing.cleaning import check_lag
from fmri_decode.store import create_store


def prepare_cc2017(
    root: Path,
    out: Path,
    *,
    subjects: Sequence[int] | None = None,
    clip: Literal[2, 6] = 6,
    vertices: Vertices | None = None,
    lag: float = 0.0,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Import whole runs. With a ``clip`` of 2 s each clip is a shot; with 6 s the film's own shots are detected."""
    check_lag(lag)
    root = next((root / name for name in ("video_fmri_dataset", "preprocessed") if (root / name).is_dir()), root)
    packaging = next((packaging for packaging in PACKAGINGS if packaging.is_in(root)), None)
    if packaging and (vertices or lag):
        raise UserError(
            f"{root} is the {packaging.name} packaging, with its own vertices. Leave out --vertices and --lag."
        )
    settings = {"importer": "cc2017", "clip": round(clip / TR), "lag": lag, "split_seed": seed}
    every = TR if clip == 2 else None
    with create_store(out, settings, overwrite=overwrite, keep_work=True) as writer:
        if packaging:
            writer.settings["packaging"] = packaging.name
            import_packaged(writer, root, packaging, subjects, every, seed)
        else:
            writer.settings |= {"packaging": "raw", "vertices": vertices or "reliable"}
            import_raw(writer, root, subjects, every, vertices or "reliable", lag, seed)
