"""A layout says which places in the brain the columns of some scans are."""

from dataclasses import dataclass

import numpy as np

from fmri_decode.io.hashing import content_key


@dataclass(frozen=True, eq=False)
class VoxelLayout:
    """A layout says where a subject's voxels lie, as C-order ``indices`` into a ``grid``.

    A volume also has its 4 x 4 ``affine``.

    For a surface file, ``vertices`` has words that are equal only where the grid's columns mean the same places.
    """

    grid: tuple[int, ...]
    indices: np.ndarray
    affine: np.ndarray | None = None
    vertices: str | None = None

    def is_on_other_vertices(self, other: "VoxelLayout") -> bool:
        """Say whether both layouts name their surface vertices, and name different ones."""
        return len({self.vertices, other.vertices} - {None}) > 1

    @property
    def key(self) -> int | None:
        """Hash the selection of voxels, or return None for bare columns, whose places are unknown."""
        if self.affine is None and len(self.indices) == self.grid[0]:
            return None
        return content_key(np.concatenate([self.grid, self.indices]).astype("<i8"))
