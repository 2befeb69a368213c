"""Bounding boxes and connected components of masks."""

from collections.abc import Iterator, Sequence

import cc3d
import numpy as np
from scipy import ndimage

type BoundingSlices = tuple[slice, ...]  # one slice for each array axis


def find_bounding_slices(mask: np.ndarray, *, margin: int = 0) -> BoundingSlices:
    """Return the bounding box of the true voxels, plus `margin` voxels on each side; empty slices if there is none.

    A stop may exceed the shape of `mask`, which may have any number of axes.
    """
    bounds = []
    projection = mask
    for _ in range(mask.ndim):
        indices = np.flatnonzero(projection.any(tuple(range(1, projection.ndim))))
        if not len(indices):
            return (slice(0, 0),) * mask.ndim
        bounds.append(slice(int(indices[0]), int(indices[-1]) + 1))
        projection = projection[bounds[-1]].any(0)
    return expand_slices(tuple(bounds), margin)


def expand_slices(bounds: BoundingSlices, margin: int) -> BoundingSlices:
    """Add `margin` voxels on each side. Starts are clipped at 0; indexing clips the stops."""
    return tuple(slice(max(side.start - margin, 0), side.stop + margin) for side in bounds)


def select_labels(label_map: np.ndarray, values: Sequence[int]) -> np.ndarray:
    """Return the mask of the voxels that have one of `values`. For a few values it is faster than `np.isin`."""
    mask = np.zeros(label_map.shape, bool)
    for value in values:
        mask |= label_map == value
    return mask


def label_connected_components(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Label the fully connected components of a boolean 2D or 3D `mask` from 1, largest first.

    Returns:
        The int32 instance map, shaped as `mask` and 0 outside it, and the (components,) voxel counts.
    """
    instance_map = np.zeros(mask.shape, np.int32)
    bounds = find_bounding_slices(mask)
    cropped_mask = mask[bounds]
    if not cropped_mask.size:
        return instance_map, np.zeros(0, int)
    # Six times as fast as `ndimage.label`. Given booleans instead of integers, it fails on some small arrays.
    unsorted_map = cc3d.connected_components(np.ascontiguousarray(cropped_mask, np.uint8), connectivity=26)
    voxel_counts = np.bincount(unsorted_map[cropped_mask])[1:]
    order = np.argsort(-voxel_counts, kind="stable")
    sorted_ids = np.r_[0, order.argsort() + 1].astype(np.int32)
    instance_map[bounds] = sorted_ids.take(unsorted_map)
    return instance_map, voxel_counts[order]


def iter_components(instance_map: np.ndarray) -> Iterator[tuple[int, BoundingSlices, np.ndarray]]:
    """Yield each component's id, its bounding box, and its mask within that box. Ids must be consecutive from 1."""
    if not instance_map.size:
        return
    for instance_id, bounds in enumerate(ndimage.find_objects(instance_map), 1):
        yield instance_id, bounds, instance_map[bounds] == instance_id
