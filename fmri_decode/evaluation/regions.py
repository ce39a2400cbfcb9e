"""Read the regions of interest that `--rois` names."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.io.scans.masks import read_atlas
from fmri_decode.io.table import read_table
from fmri_decode.store import Store, VoxelLayout

MAX_REGIONS = 1000


def atlases_by_subject(rois: Sequence[str], store: Store) -> dict[str | None, list[Path]]:
    """Sort the entries, each `FILE` or `SUBJECT=FILE`, by subject. None stands for all who have none of their own."""
    atlases: dict[str | None, list[Path]] = defaultdict(list)
    for entry in dict.fromkeys(rois):
        subject, _, path = ("", "", entry) if Path(entry).is_file() else entry.rpartition("=")
        if subject and subject not in store.subjects:
            raise UserError(f"--rois {entry}: {store.path} has no subject {subject!r}. It has {list(store.subjects)}.")
        atlases[subject or None].append(Path(path))
    return dict(atlases)


def read_named_atlas(atlas: Path, layout: VoxelLayout) -> tuple[np.ndarray, dict[int, str], Any]:
    """Read an atlas as `read_atlas` does, with the regions' names from a .tsv beside it if it has none itself."""
    labels, names, axis = read_atlas(atlas, layout)
    if not names and (table := _stem(atlas).with_suffix(".tsv")).is_file():
        names = {round(row.number("index")): row["name"] for row in read_table(table, ["index", "name"], [])}
    return labels, names, axis


def region_voxels(rois: Sequence[str], store: Store) -> dict[str, dict[str, np.ndarray]]:
    """Give, by region and then by subject, the columns of the stored scans that lie in it.

    A mask for all subjects is named after its file. Only regions in which every subject has voxels are given, since
    the others could not be compared on the same people.
    """
    atlases, regions = atlases_by_subject(rois, store), defaultdict[str, dict[str, np.ndarray]](dict)
    for subject in store.subjects:
        layout, paths = store.voxels(subject), atlases.get(subject, atlases.get(None, []))
        if not paths:
            raise UserError(f"--rois has no atlas for subject {subject!r}. Add one as {subject}=FILE.")
        for path in paths:
            with located(f"subject {subject!r}"):
                labels, names, _ = read_named_atlas(path, layout)
            is_mask = len(np.unique(labels[labels > 0])) == 1
            labels = labels.ravel()[layout.indices]
            for label in np.unique(labels[labels > 0]).tolist():
                by_file = is_mask and (subject not in atlases or len(paths) > 1)
                name = names.get(label, _stem(path).stem if by_file else str(label))
                if subject in regions[name]:
                    raise UserError(f"--rois has two regions named {name!r}. Name them in a .tsv beside each atlas.")
                regions[name][subject] = np.flatnonzero(labels == label)
    common = {name: voxels for name, voxels in regions.items() if len(voxels) == len(store.subjects)}
    if rois and not 0 < len(common) <= MAX_REGIONS:
        raise UserError(
            f"--rois gives {len(common)} regions in which every subject has stored voxels. Give 1 to {MAX_REGIONS}, "
            "under the same labels or names for all subjects."
        )
    return common


def _stem(atlas: Path) -> Path:
    return atlas.with_name(atlas.name.removesuffix(".gz"))


def listed_atlases(rois: str | Path | Sequence[str | Path]) -> list[str]:
    """Turn the `rois` of a Python call, which may be one atlas or several, into a list of texts."""
    return list(map(str, [rois] if isinstance(rois, str | Path) else rois))
