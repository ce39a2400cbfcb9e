"""Which voxels the first layer weighs (SynMind's Fig. 5), back on the brain and summed by region."""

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
    """``values`` are per stored voxel and sum to 1. ``image`` is a NIfTI or CIFTI, where their places are known."""

    subject: str
    values: np.ndarray
    figure: Figure
    image: Any = None
    regions: list[dict[str, Any]] = field(default_factory=list)


def export_importance(model: ModelSummary, store: Store, rois: Sequence[str]) -> list[ImportanceMap]:
    """``rois`` are atlases, each `FILE` for all subjects or `SUBJECT=FILE`. Nothing is written yet."""
    atlases: dict[str | None, Path] = {}
    for subject, paths in atlases_by_subject(rois, store).items():
        if len(paths) > 1:
            raise UserError(f"--rois gives two atlases for {subject or 'all subjects'}. Write each as SUBJECT=FILE.")
        atlases[subject] = paths[0]
    maps = []
    for subject, weights in model.voxel_weights.items():
        own = store.subjects.get(subject)
        if own and (own.n_voxels, own.layout_key) == (len(weights), model.layouts.get(subject)) and any(weights):
            with located(f"subject {subject!r}"):
                values = np.array(weights) / np.sum(weights)
                maps.append(_map(subject, values, store.voxels(subject), atlases.get(subject, atlases.get(None))))
    if rois and not maps:
        raise UserError("--rois needs voxel weights, and the predictions have none for this store's voxels. Omit it.")
    return maps


def _map(subject: str, values: np.ndarray, layout: VoxelLayout, atlas: Path | None) -> ImportanceMap:
    found = ImportanceMap(subject, values, Figure((9, 2.8), layout="constrained"))
    whole = np.full(layout.grid, np.nan, np.float32)
    whole.flat[layout.indices] = values
    if layout.affine is not None:
        found.image = nib.Nifti1Image(np.nan_to_num(whole), layout.affine)
        _draw_volume(found.figure, nib.as_closest_canonical(nib.Nifti1Image(whole, layout.affine)))
    elif len(layout.grid) == 2:
        _colour_bar(found.figure, _bare(found.figure.subplots()).imshow(whole, cmap=COLOURS))
        if (vertices := flat_map.to_vertices(layout, values)) is not None:
            _on_standard_cortex(found, np.where(vertices > 0, vertices, np.nan)[flat_map.standard_vertices()])
    elif layout.grid in STANDARD_GRIDS:
        points = flat_map.flat_points()[flat_map.standard_vertices()]
        axes, cortex = _bare(found.figure.subplots()), whole[: len(points)]
        axes.scatter(*points.T, s=0.5, c="0.9", linewidths=0)
        _colour_bar(found.figure, axes.scatter(*points.T, s=1.5, c=cortex, cmap=COLOURS, linewidths=0))
        _on_standard_cortex(found, cortex)
    else:
        axes = found.figure.subplots()
        axes.plot(layout.indices, values, ".", markersize=2, color="firebrick")
        axes.set(xlabel="column (the data gives no places)", ylabel="share of the weight")
    if atlas:
        labels, names, axis = read_named_atlas(atlas, layout)
        found.regions = _regions(whole, labels, names)
        found.image = found.image if axis is None else _cifti(whole, axis)
    return found


def _on_standard_cortex(found: ImportanceMap, cortex: np.ndarray) -> None:
    found.image, found.regions = _cifti(cortex, flat_map.standard_axis()), _regions(cortex, *flat_map.standard_areas())


def _regions(values: np.ndarray, labels: np.ndarray, names: dict[int, str]) -> list[dict[str, Any]]:
    """Largest share first. ``values`` is NaN where there is no voxel. ``relative`` compares the mean weights."""
    values, labels = values[used := np.isfinite(values)].astype(float), labels[used]
    rows = []
    for label in np.unique(labels).tolist():
        own, name = values[labels == label], names.get(label, str(label)) if label else "(no region)"
        rows.append({"region": name, "voxels": len(own), "share": own.sum(), "relative": own.mean() / values.mean()})
    return sorted(rows, key=lambda row: -row["share"])


def _draw_volume(figure: Figure, image: Any) -> None:
    """The largest value along each axis, with the subject's right on the right."""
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
