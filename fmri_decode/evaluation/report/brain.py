"""Draw a subject's voxel weights where they lie: in a volume, or on the flattened cortex."""

import io
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.figure import Figure

from fmri_decode.evaluation.importance import STANDARD_GRIDS, ImportanceMap
from fmri_decode.evaluation.pages import data_url
from fmri_decode.importers import flat_map
from fmri_decode.store import Store, VoxelLayout

COLOURS = "inferno"
LABEL = "weight, against the mean"


def draw_weights(importance: ImportanceMap, store: Store) -> str | None:
    """Give an inline address of the picture, or None if the data does not say where its voxels lie."""
    layout, figure = store.voxels(importance.subject), Figure((9, 3.2))
    relative = np.full(layout.grid, np.nan, np.float32)
    relative.flat[layout.indices] = importance.values / importance.values.mean()
    if layout.affine is not None:
        _draw_volume(figure, relative, layout, store.background(importance.subject))
    elif len(layout.grid) == 2:
        axes = _bare_axes(figure)
        figure.colorbar(axes.imshow(relative, cmap=COLOURS), label=LABEL, shrink=0.8)
    elif layout.grid in STANDARD_GRIDS:
        axes, points = _bare_axes(figure), flat_map.flat_points()[flat_map.standard_vertices()]
        axes.scatter(*points.T, s=0.5, c="0.9", linewidths=0)
        drawn = axes.scatter(*points.T, s=1.5, c=relative[: len(points)], cmap=COLOURS, linewidths=0)
        figure.colorbar(drawn, label=LABEL, shrink=0.8)
    else:
        return None
    figure.savefig(file := io.BytesIO(), format="png", dpi=110, facecolor=figure.get_facecolor())
    return data_url("png", file)


def _draw_volume(figure: Figure, relative: np.ndarray, layout: VoxelLayout, scan: np.ndarray | None) -> None:
    """Cut through the strongest voxel, and colour those above the mean on the subject's own ``scan`` or mask.

    A template would mislead wherever the scans are not in its space, and nothing in a NIfTI file proves that they are.
    """
    from nilearn.plotting import plot_stat_map

    in_mask = np.isfinite(relative)
    background = nib.Nifti1Image(0.5 * in_mask.astype(np.float32) if scan is None else scan, layout.affine)
    peak = nib.affines.apply_affine(layout.affine, np.unravel_index(np.nanargmax(relative), layout.grid))
    places = nib.affines.apply_affine(layout.affine, np.argwhere(in_mask))
    flat_axes = np.flatnonzero(np.ptp(places, axis=0) < 1e-3)
    # Of a single slice, the other two cuts would be lines.
    view, cuts = ("xyz"[flat_axes[0]], [peak[flat_axes[0]]]) if len(flat_axes) else ("ortho", peak.tolist())
    figure.set_facecolor("black")
    plot_stat_map(
        nib.Nifti1Image(np.nan_to_num(relative), layout.affine),
        background,
        cut_coords=cuts,
        display_mode=view,
        figure=figure,
        axes=figure.add_axes((0, 0, 1, 1)),
        threshold=0.999,  # just under the mean, so that equal weights still show
        cmap="autumn",
        symmetric_cbar=False,
        black_bg=True,
        dim=0,
        draw_cross=False,
        resampling_interpolation="nearest",
    )


def _bare_axes(figure: Figure) -> Any:
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    axes.set_aspect("equal")
    return axes
