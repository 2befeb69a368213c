"""Permuting and flipping an image's axes, as `sitk.DICOMOrient` does, but without copying its voxels."""

import numpy as np
import SimpleITK as sitk

from liver_mri.spatial.grid import Grid

AXIAL_ORIENTATION = "LPS"  # arrays are then axial slices from inferior to superior, in radiological convention
OPPOSITE_LETTERS = str.maketrans("LRPASI", "RLAPIS")


def find_axis_order(grid: Grid, orientation: str = AXIAL_ORIENTATION) -> tuple[list[int], list[int]]:
    """Return, for each letter of `orientation`, the (x, y, z) axis of `grid` that is nearest to it, and its sign."""
    letters = sitk.DICOMOrientImageFilter.GetOrientationFromDirectionCosines(grid.direction)
    axes = [max(letters.find(letter), letters.find(letter.translate(OPPOSITE_LETTERS))) for letter in orientation]
    return axes, [1 if letter in letters else -1 for letter in orientation]


def reorient_grid(grid: Grid, orientation: str = AXIAL_ORIENTATION) -> Grid:
    """Return the grid of the same voxels, with its axes in the nearest match of `orientation`."""
    axes, signs = find_axis_order(grid, orientation)
    first_index = np.zeros(3)
    first_index[axes] = [0 if sign > 0 else grid.size[axis] - 1 for axis, sign in zip(axes, signs)]
    return Grid(
        size=tuple(grid.size[axis] for axis in axes),
        spacing=tuple(grid.spacing[axis] for axis in axes),
        origin=tuple(grid.index_to_world(first_index).tolist()),
        direction=tuple((np.reshape(grid.direction, (3, 3))[:, axes] * signs + 0.0).ravel().tolist()),
    )


def reorient_array(voxels: np.ndarray, grid: Grid, orientation: str = AXIAL_ORIENTATION) -> np.ndarray:
    """Return a view of the (z, y, x) `voxels` on `grid`, as they are on `reorient_grid(grid, orientation)`."""
    axes, signs = find_axis_order(grid, orientation)
    return voxels.T.transpose(axes)[tuple(slice(None, None, sign) for sign in signs)].T


def get_oriented_view(image: sitk.Image, orientation: str = AXIAL_ORIENTATION) -> np.ndarray:
    """Return a read-only (z, y, x) view of `image` in `orientation`. It keeps `image` alive."""
    return reorient_array(sitk.GetArrayViewFromImage(image), Grid.from_image(image), orientation)


def get_axial_array(image: sitk.Image) -> np.ndarray:
    """Return a copy of the (z, y, x) voxels in `AXIAL_ORIENTATION`."""
    return get_oriented_view(image).copy()


def reorient_to_lps(image: sitk.Image) -> sitk.Image:
    """Return `image` in `AXIAL_ORIENTATION`; the same object if it is in that already."""
    grid = Grid.from_image(image)
    axial_grid = reorient_grid(grid)
    return image if axial_grid == grid else axial_grid.create_image(get_oriented_view(image))
