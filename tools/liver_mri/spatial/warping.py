"""Linear resampling through a smooth transform.

ITK evaluates a non-linear transform at every voxel, which takes most of its time. Here the transform is evaluated on a
lattice, and the source positions are interpolated between its nodes.
"""

import itertools
import math

import numpy as np
import SimpleITK as sitk

from liver_mri.spatial.grid import Grid

DEFAULT_LATTICE_SPACING_MM = 8.0  # a third of the registration's node spacing
CHUNK_VOXEL_COUNT = 65_536  # the temporary arrays of one chunk fit in the CPU's cache


def warp_voxels(
    image: sitk.Image,
    grid: Grid,
    transform: sitk.Transform,
    *,
    outside_value: float = 0,
    lattice_spacing_mm: float = DEFAULT_LATTICE_SPACING_MM,
) -> np.ndarray:
    """Return the float32 (z, y, x) voxels of `image` on `grid`, as `sitk.Resample` does with `sitk.sitkLinear`.

    `transform` maps world points of `grid` to those of `image`.
    """
    source = sitk.GetArrayViewFromImage(image).astype(np.float32, copy=False)
    node_indices = _map_lattice(grid, transform, Grid.from_image(image), lattice_spacing_mm)
    y_weights, x_weights = map(_create_interpolation_matrix, grid.size[1::-1], node_indices.shape[2:])
    planes = (y_weights @ node_indices @ x_weights.T).reshape(3, node_indices.shape[1], -1)  # (3, z nodes, y * x)
    slopes = np.diff(planes, axis=1, append=planes[:, -1:])
    z_fractions, z_nodes = np.modf(np.linspace(0, planes.shape[1] - 1, grid.size[2], dtype=np.float32))
    voxels = np.empty((grid.size[2], planes.shape[2]), np.float32)
    chunk_depth = max(CHUNK_VOXEL_COUNT // planes.shape[2], 1)
    for z, start in itertools.product(range(0, len(voxels), chunk_depth), range(0, planes.shape[2], CHUNK_VOXEL_COUNT)):
        slices, pixels = slice(z, z + chunk_depth), slice(start, start + CHUNK_VOXEL_COUNT)
        nodes = z_nodes[slices].astype(int)
        indices = slopes[:, nodes, pixels]
        indices *= z_fractions[slices, None]
        indices += planes[:, nodes, pixels]
        voxels[slices, pixels] = _interpolate(source, indices, outside_value)
    return voxels.reshape(grid.size[::-1])


def _map_lattice(grid: Grid, transform: sitk.Transform, source_grid: Grid, spacing_mm: float) -> np.ndarray:
    """Return the (3, z, y, x) source indices, in (z, y, x) order, of nodes that span the voxel centers of `grid`."""
    extents_mm = [max(length - 1, 1) * spacing for length, spacing in zip(grid.size, grid.spacing)]
    size = [min(math.ceil(extent_mm / spacing_mm) + 1, length) for extent_mm, length in zip(extents_mm, grid.size)]
    spacing = [extent_mm / max(node_count - 1, 1) for extent_mm, node_count in zip(extents_mm, size)]
    lattice = Grid(tuple(size), tuple(spacing), grid.origin, grid.direction)
    field = sitk.TransformToDisplacementField(
        transform, sitk.sitkVectorFloat64, size, lattice.origin, spacing, lattice.direction
    )
    points_mm = lattice.index_to_world(np.indices(size).T) + sitk.GetArrayViewFromImage(field)
    return np.moveaxis(source_grid.world_to_index(points_mm), -1, 0)[::-1].astype(np.float32)


def _create_interpolation_matrix(length: int, node_count: int) -> np.ndarray:
    """Return the (length, node_count) weights of linear interpolation between evenly spaced nodes."""
    positions = np.linspace(0, node_count - 1, length)
    return (1 - abs(positions[:, None] - np.arange(node_count))).clip(0).astype(np.float32)


def _interpolate(source: np.ndarray, indices_zyx: np.ndarray, outside_value: float) -> np.ndarray:
    """Sample `source` trilinearly at the (3, ...) continuous `indices_zyx`, which are overwritten.

    Its edge extends by half a voxel.
    """
    is_outside = np.zeros(indices_zyx.shape[1:], bool)
    flat_indices = np.zeros(indices_zyx.shape[1:], np.intp)
    for indices, length in zip(indices_zyx, source.shape):
        if indices.min() < 0 or indices.max() > length - 1:
            is_outside |= (indices < -0.5) | (indices >= length - 0.5)
            indices.clip(0, length - 1, out=indices)
        lower = np.floor(indices)
        indices -= lower
        flat_indices *= length
        flat_indices += lower.astype(np.intp)
    strides = source[0].size, source.shape[2], 1
    result = _blend_neighbors(source.ravel(), flat_indices, list(zip(strides, indices_zyx)))
    result[is_outside] = outside_value
    return result


def _blend_neighbors(values: np.ndarray, flat_indices: np.ndarray, axes: list[tuple[int, np.ndarray]]) -> np.ndarray:
    """Interpolate the flat `values` along `axes`, each given by its stride and the fractions of its upper neighbors."""
    if not axes:
        return values.take(flat_indices, mode="clip")
    (stride, fractions), *inner_axes = axes
    lower = _blend_neighbors(values, flat_indices, inner_axes)
    # A neighbor beyond the last voxel has the weight 0, so any value serves.
    upper = _blend_neighbors(values[min(stride, values.size - 1) :], flat_indices, inner_axes)
    upper -= lower
    upper *= fractions
    upper += lower
    return upper
