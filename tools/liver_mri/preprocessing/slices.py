"""A study as the axial slices that the detector sees, in training and in prediction."""

import hashlib
import math
from collections.abc import Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.data.volumes import Volumes
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_oriented_view, reorient_grid
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.morphology import find_bounding_slices
from liver_mri_core.slice_context import SliceStack
from liver_mri_core.slice_io import encode_slices

LIVER_MARGIN_MM = 10.0
IMAGE_IDS_PER_CASE = 10_000


def extract_slices(
    volumes: Volumes, channels: Sequence[str], liver_mask: sitk.Image | None = None
) -> tuple[Grid, SliceStack]:
    """Return the axial grid and the encoded slices.

    Pixels outside the dilated `liver_mask`, which may be on any grid, are 0.
    """
    grid = reorient_grid(volumes.grid)
    slices = encode_slices([get_oriented_view(volumes.channels[name]) for name in channels])
    column_mm, row_mm, slice_mm = grid.spacing
    spacing_mm = slice_mm, row_mm, column_mm
    if liver_mask is None:
        return grid, SliceStack(slices=slices, spacing_mm=spacing_mm)
    mask = sitk.GetArrayViewFromImage(resample_to_grid(liver_mask, grid, sitk.sitkNearestNeighbor)) > 0
    slices *= dilate_liver_mask(mask, spacing_mm)[:, None]
    return grid, SliceStack(slices=slices, spacing_mm=spacing_mm, liver_mask=fill_slice_holes(mask))


def dilate_liver_mask(mask: np.ndarray, spacing_mm: Sequence[float]) -> np.ndarray:
    """Dilate a boolean (y, x) or (z, y, x) mask by `LIVER_MARGIN_MM`, and fill the holes in each slice.

    The margin keeps lesions on the capsule. A mask of the parenchyma alone has a hole at every lesion.
    """
    kernel_size = [2 * math.ceil(LIVER_MARGIN_MM / spacing) + 1 for spacing in spacing_mm]
    bounds = find_bounding_slices(mask, margin=max(kernel_size) // 2)
    dilated_mask = np.zeros_like(mask)
    dilated_mask[bounds] = ndimage.maximum_filter(mask[bounds], kernel_size)
    return fill_slice_holes(dilated_mask)


def fill_slice_holes(mask: np.ndarray) -> np.ndarray:
    """Fill the holes in each slice of a boolean (y, x) or (z, y, x) mask."""
    filled_mask = mask.copy()
    for plane in filter(np.any, filled_mask.reshape(-1, *mask.shape[-2:])):
        bounds = find_bounding_slices(plane)
        # `binary_fill_holes` iterates a dilation, which is several times slower than labelling the background once.
        background_map, _ = ndimage.label(np.pad(plane[bounds], 1) == 0)
        plane[bounds] = background_map[1:-1, 1:-1] != background_map[0, 0]
    return filled_mask


def compute_slice_image_id(case: str, slice_index: int) -> int:
    """Return a COCO image id that depends only on the arguments, so that `convert` and `detect` agree on it.

    Its last four digits are `slice_index`. It is below 2^53, so any JSON reader preserves it.
    """
    case_hash = int.from_bytes(hashlib.sha256(case.encode()).digest()[:5]) >> 1
    return case_hash * IMAGE_IDS_PER_CASE + slice_index
