"""Resampling images."""

import SimpleITK as sitk

from liver_mri.spatial.grid import Grid


def resample_to_grid(
    image: sitk.Image, grid: Grid, interpolator: int = sitk.sitkLinear, *, transform: sitk.Transform | None = None
) -> sitk.Image:
    """Resample `image` onto `grid` through world coordinates, with 0 outside it.

    `transform` maps world points of `grid` to those of `image`. Without one, an aligned grid is not interpolated.
    """
    if transform is None:
        source_grid = Grid.from_image(image)
        if source_grid == grid:
            return image
        if source_grid.is_aligned_with(grid):
            interpolator = sitk.sitkNearestNeighbor
        transform = sitk.Transform()
    return sitk.Resample(image, grid.size, transform, interpolator, grid.origin, grid.spacing, grid.direction)
