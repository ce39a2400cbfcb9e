"""Map the first layer's voxel weights back onto the brain, and sum them by region (SynMind's Fig. 5)."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure

from fmri_decode.errors import UserError, located
from fmri_decode.evaluation.regions import atlases_by_subject, read_named_atlas
from fmri_decode.importers import flat_map
from fmri_decode.predictions import ModelSummary
from fmri_decode.store import Store, VoxelLayout

# HCP's standard grayordinates, and their cortex alone, which comes first in both.
STANDARD_GRIDS = {(91_282,), (59_412,)}
COLOURS = "autumn"
VIEWS = ("from the side", "from behind", "from above")


@dataclass
class ImportanceMap:
    """A map holds the share of the first layer's weight that each voxel of one subject has.

    ``values`` are per stored voxel and sum to 1. ``image`` is a NIfTI or CIFTI, where the voxels' places are known.
    """

    subject: str
    values: np.ndarray
    figure: Figure
    image: Any = None
    regions: list[dict[str, Any]] = field(default_factory=list)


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
    importance = ImportanceMap(subject, values, Figure((9, 2.8), layout="constrained"))
    on_grid = np.full(layout.grid, np.nan, np.float32)
    on_grid.flat[layout.indices] = values
    if layout.affine is not None:
        importance.image = nib.Nifti1Image(np.nan_to_num(on_grid), layout.affine)
        _draw_volume(importance.figure, nib.as_closest_canonical(nib.Nifti1Image(on_grid, layout.affine)))
    elif len(layout.grid) == 2:
        _colour_bar(importance.figure, _bare(importance.figure.subplots()).imshow(on_grid, cmap=COLOURS))
        if (vertices := flat_map.to_vertices(layout, values)) is not None:
            _on_standard_cortex(importance, np.where(vertices > 0, vertices, np.nan)[flat_map.standard_vertices()])
    elif layout.grid in STANDARD_GRIDS:
        points = flat_map.flat_points()[flat_map.standard_vertices()]
        axes, cortex = _bare(importance.figure.subplots()), on_grid[: len(points)]
        axes.scatter(*points.T, s=0.5, c="0.9", linewidths=0)
        _colour_bar(importance.figure, axes.scatter(*points.T, s=1.5, c=cortex, cmap=COLOURS, linewidths=0))
        _on_standard_cortex(importance, cortex)
    else:
        axes = importance.figure.subplots()
        axes.plot(layout.indices, values, ".", markersize=2, color="firebrick")
        axes.set(xlabel="column (the data gives no places)", ylabel="share of the weight")
    if atlas:
        labels, names, axis = read_named_atlas(atlas, layout)
        importance.regions = _regions(on_grid, labels, names)
        importance.image = importance.image if axis is None else _cifti(on_grid, axis)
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
        name = names.get(label, str(label)) if label else "(no region)"
        relative = weights.mean() / values.mean()
        rows.append({"region": name, "voxels": len(weights), "share": weights.sum(), "relative": relative})
    return sorted(rows, key=lambda row: -row["share"])


def _draw_volume(figure: Figure, image: Any) -> None:
    """Draw the largest value along each axis, with the subject's right on the right."""
    volume, sizes = image.get_fdata(), image.header.get_zooms()
    volume = volume[tuple(slice(inside.min(), inside.max() + 1) for inside in np.isfinite(volume).nonzero())]
    for axis, (axes, view) in enumerate(zip(figure.subplots(1, 3), VIEWS, strict=True)):
        across, up = np.delete(sizes, axis)
        limits = {"vmin": np.nanmin(volume), "vmax": np.nanmax(volume)}
        projection = np.fmax.reduce(volume, axis).T
        drawn = _bare(axes).imshow(projection, origin="lower", cmap=COLOURS, aspect=up / across, **limits)
        axes.set_title(view, fontsize=9)
    _colour_bar(figure, drawn)


def _bare(axes: Any) -> Any:
    axes.set_axis_off()
    axes.set_aspect("equal")
    return axes


def _colour_bar(figure: Figure, drawn: Any) -> None:
    figure.colorbar(drawn, ax=figure.axes, label="share of the weight", shrink=0.8)


def _cifti(values: np.ndarray, axis: Any) -> nib.Cifti2Image:
    image = nib.Cifti2Image(np.nan_to_num(values)[None].astype(np.float32), (nib.cifti2.ScalarAxis(["weight"]), axis))
    image.nifti_header.set_intent("ConnDenseScalar")
    return image
