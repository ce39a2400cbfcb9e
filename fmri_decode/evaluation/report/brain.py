"""Draw a subject's voxel weights where they lie: in a volume, or on the flattened cortex."""

import io
from typing import Any

import nibabel as nib
import numpy as np
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from fmri_decode.evaluation.importance import STANDARD_GRIDS, ImportanceMap
from fmri_decode.evaluation.pages import data_url
from fmri_decode.io.scans import flat_map
from fmri_decode.store import Store

COLOURS = "inferno"
# A stored scan has 256 greys. White lies beyond them, so that the brightest tissue does not outshine the weights.
MASK_GREY = 110
WHITE = 340

LABEL = "weight, against the mean"


def draw_weights(importance: ImportanceMap, store: Store) -> Figure | None:
    """Draw them, or give None if the data does not say where its voxels lie."""
    layout, figure = store.voxels(importance.subject), Figure((9, 3.2))
    relative = np.full(layout.grid, np.nan, np.float32)
    relative.flat[layout.indices] = importance.values / importance.values.mean()
    if layout.affine is not None:
        if len(_flat_axes(relative)) > 1:
            return None  # columns that were saved as an N x 1 x 1 volume
        _draw_volume(figure, relative, layout.affine, store.background(importance.subject))
    elif len(layout.grid) == 2:
        axes = _bare_axes(figure)
        figure.colorbar(axes.imshow(relative, cmap=COLOURS), label=LABEL, shrink=0.8)
    elif layout.grid in STANDARD_GRIDS:
        axes, points = _bare_axes(figure), flat_map.flat_points()[flat_map.standard_vertices()]
        axes.scatter(*points.T, s=0.5, c="0.9", linewidths=0, rasterized=True)
        drawn = axes.scatter(*points.T, s=1.5, c=relative[: len(points)], cmap=COLOURS, linewidths=0, rasterized=True)
        figure.colorbar(drawn, label=LABEL, shrink=0.8)
    else:
        return None
    return figure


def inline(figure: Figure) -> str:
    """Give an address that holds the figure as a picture."""
    figure.savefig(file := io.BytesIO(), format="png", dpi=110, facecolor=figure.get_facecolor())
    return data_url("png", file)


def _draw_volume(figure: Figure, relative: np.ndarray, affine: np.ndarray, scan: np.ndarray | None) -> None:
    """Cut through the strongest voxel, and colour those above the mean on the subject's own ``scan`` or mask.

    A template would mislead wherever the scans are not in its space, and nothing in a NIfTI file proves that they are.
    """
    from nilearn.plotting import plot_anat

    background = MASK_GREY * np.isfinite(relative) if scan is None else scan
    upright = [nib.as_closest_canonical(nib.Nifti1Image(v.astype(np.float32), affine)) for v in (relative, background)]
    weights, background = (np.asarray(image.dataobj) for image in upright)
    peak_voxel = np.unravel_index(np.nanargmax(weights), weights.shape)
    peak = nib.affines.apply_affine(upright[0].affine, peak_voxel)
    # The cuts follow the scan's own slices, of which a tilted slab would lose most. The peak keeps its coordinates.
    sizes = nib.affines.voxel_sizes(upright[0].affine)
    untilted = nib.affines.from_matvec(np.diag(sizes), peak - sizes * peak_voxel)
    flat = _flat_axes(weights)
    # Of a single slice, the other two cuts would be lines.
    view, cuts = ("xyz"[flat[0]], [peak[flat[0]]]) if flat else ("ortho", peak.tolist())
    figure.set_facecolor("black")
    where = {"cut_coords": cuts, "display_mode": view, "figure": figure, "axes": figure.add_axes((0, 0, 0.88, 1))}
    style = {"vmin": 0, "vmax": WHITE, "black_bg": True, "draw_cross": False, "colorbar": False}
    display = plot_anat(nib.Nifti1Image(background, untilted), **where, **style)
    colours = ScalarMappable(Normalize(1, max(1.1, np.nanmax(weights))), "autumn")
    overlay = nib.Nifti1Image(np.nan_to_num(weights), untilted)
    # The threshold is just under the mean, so that equal weights still show.
    display.add_overlay(overlay, threshold=0.999, cmap=colours.cmap, vmin=colours.norm.vmin, vmax=colours.norm.vmax)
    bar = figure.colorbar(colours, figure.add_axes((0.9, 0.08, 0.02, 0.84)))
    bar.set_label(LABEL, color="white")
    bar.ax.tick_params(colors="white")


def _flat_axes(volume: np.ndarray) -> list[int]:
    """List the axes along which the voxels that are not NaN are one voxel thick."""
    return np.flatnonzero(np.ptp(np.argwhere(np.isfinite(volume)), axis=0) == 0).tolist()


def _bare_axes(figure: Figure) -> Any:
    figure.set_layout_engine("constrained")
    axes = figure.subplots()
    axes.set_axis_off()
    axes.set_aspect("equal")
    return axes
