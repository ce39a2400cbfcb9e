"""Map the first layer's voxel weights back onto the brain, and sum them by region (SynMind's Fig. 5)."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np

from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.regions import atlases_by_subject, read_named_atlas
from fmri_decode.io.files import safe_name, write_json
from fmri_decode.io.scans import flat_map
from fmri_decode.predictions import ModelSummary
from fmri_decode.store import Store, VoxelLayout

# HCP's standard grayordinates, and their cortex alone, which comes first in both.
STANDARD_GRIDS = {(91_282,), (59_412,)}
N_STRONGEST = 10


@dataclass
class ImportanceMap:
    """A map holds the share of the first layer's weight that each voxel of one subject has.

    ``values`` are per stored voxel and sum to 1. ``image`` is a NIfTI or CIFTI, where the voxels' places are known.
    ``regions`` and ``strongest`` are tables of regions and of single voxels, the largest weight first.
    """

    subject: str
    values: np.ndarray
    image: Any = None
    regions: list[dict[str, Any]] = field(default_factory=list)
    strongest: list[dict[str, Any]] = field(default_factory=list)

    @property
    def files(self) -> dict[str, str]:
        """Name the files that `save` writes, by the attribute that each holds."""
        stem = f"importance-{safe_name(self.subject)}"
        names = {"values": f"{stem}.npy"}
        if self.image:
            names["image"] = f"{stem}.nii.gz" if hasattr(self.image, "affine") else f"{stem}.dscalar.nii"
        if self.regions:
            names["regions"] = f"{stem}.json"
        return names

    def save(self, folder: Path) -> None:
        """Write the weights into ``folder``, as an array and, if they are known, as an image and by region."""
        np.save(folder / self.files["values"], self.values.astype(np.float32))
        if self.image:
            self.image.to_filename(folder / self.files["image"])
        if self.regions:
            write_json(folder / self.files["regions"], self.regions)


def export_importance(model: ModelSummary, store: Store, rois: Sequence[str]) -> list[ImportanceMap]:
    """Build a map for each subject whose voxels in the store are those that the model weighed.

    ``rois`` are atlases, each `FILE` for all subjects or `SUBJECT=FILE`. Nothing is written yet.
    """
    atlases: dict[str | None, Path] = {}
    for subject, paths in atlases_by_subject(rois, store).items():
        if len(paths) > 1:
            raise UserError(f"--rois gives two atlases for {subject or 'all subjects'}. Write each as SUBJECT=FILE.")
        atlases[subject] = paths[0]
    maps = []
    for subject, weights in model.voxel_weights.items():
        stored = store.subjects.get(subject)
        if (
            stored
            and (stored.n_voxels, stored.layout_key) == (len(weights), model.layouts.get(subject))
            and any(weights)
        ):
            with located(f"subject {subject!r}"):
                values = np.array(weights) / np.sum(weights)
                maps.append(_map(subject, values, store.voxels(subject), atlases.get(subject, atlases.get(None))))
    if rois and not maps:
        raise UserError("--rois needs voxel weights, and the predictions have none for this store's voxels. Omit it.")
    return maps


def _map(subject: str, values: np.ndarray, layout: VoxelLayout, atlas: Path | None) -> ImportanceMap:
    importance, labels, names = ImportanceMap(subject, values), np.zeros(0, int), dict[int, str]()
    on_grid = np.full(layout.grid, np.nan, np.float32)
    on_grid.flat[layout.indices] = values
    if layout.affine is not None:
        importance.image = nib.Nifti1Image(np.nan_to_num(on_grid), layout.affine)
    elif len(layout.grid) == 2:
        if (vertices := flat_map.to_vertices(layout, values)) is not None:
            _on_standard_cortex(importance, np.where(vertices > 0, vertices, np.nan)[flat_map.standard_vertices()])
    elif layout.grid in STANDARD_GRIDS:
        labels, names = flat_map.standard_areas()
        _on_standard_cortex(importance, on_grid[: len(labels)])
    if atlas:
        labels, names, axis = read_named_atlas(atlas, layout)
        importance.regions = _regions(on_grid, labels, names)
        importance.image = importance.image if axis is None else _cifti(on_grid, axis)
    importance.strongest = _strongest(values, layout, labels, names)
    return importance


def _on_standard_cortex(importance: ImportanceMap, cortex: np.ndarray) -> None:
    importance.image = _cifti(cortex, flat_map.standard_axis())
    importance.regions = _regions(cortex, *flat_map.standard_areas())


def _regions(values: np.ndarray, labels: np.ndarray, names: dict[int, str]) -> list[dict[str, Any]]:
    """Sum the weights by region, and list the largest share first.

    ``values`` is NaN where there is no voxel. `relative` is a region's mean weight over that of all voxels.
    """
    has_voxel = np.isfinite(values)
    values, labels = values[has_voxel].astype(float), labels[has_voxel]
    rows = []
    for label in np.unique(labels).tolist():
        weights = values[labels == label]
        name = _region_name(label, names)
        relative = weights.mean() / values.mean()
        rows.append({"region": name, "voxels": len(weights), "share": weights.sum(), "relative": relative})
    return sorted(rows, key=lambda row: -row["share"])


def _strongest(
    values: np.ndarray, layout: VoxelLayout, labels: np.ndarray, names: Mapping[int, str]
) -> list[dict[str, Any]]:
    """List the voxels with the largest weights. ``labels`` has the regions of the grid, as far as they are known."""
    rows = []
    for voxel in np.argsort(-values, kind="stable")[:N_STRONGEST].tolist():
        place = int(layout.indices[voxel])
        index = np.unravel_index(place, layout.grid)
        rows.append(
            {
                "index": list(map(int, index)),
                "mm": None if layout.affine is None else nib.affines.apply_affine(layout.affine, index).tolist(),
                "region": _region_name(int(labels.flat[place]), names) if place < labels.size else None,
                "relative": values[voxel] / values.mean(),
            }
        )
    return rows


def _region_name(label: int, names: Mapping[int, str]) -> str:
    return names.get(label, str(label)) if label else "(no region)"


def _cifti(values: np.ndarray, axis: Any) -> nib.Cifti2Image:
    image = nib.Cifti2Image(np.nan_to_num(values)[None].astype(np.float32), (nib.cifti2.ScalarAxis(["weight"]), axis))
    image.nifti_header.set_intent("ConnDenseScalar")
    return image
