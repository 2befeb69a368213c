"""Sampling images for registration, and a similarity measure that does not depend on their contrast."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.spatial.grid import Grid
from liver_mri.spatial.warping import warp_voxels

OUTSIDE_VALUE = -1e30
BORDER_VOXELS = 2  # gradients this close to the image's border are not valid
GRADIENT_SAMPLING_STRIDE = 7
EPSILON = 1e-20
LATTICE_SPACING_MM = 12.0  # see `warp_voxels`; half of the displacement field's node spacing


@dataclass(frozen=True)
class EdgeImage:
    """An image's (6, z, y, x) `compute_ngf_features` on a grid, and the (z, y, x) mask of those that are valid."""

    grid: Grid
    features: np.ndarray
    mask: np.ndarray

    @classmethod
    def from_image(cls, image: sitk.Image, grid: Grid, transform: sitk.Transform) -> Self:
        """`transform` maps world points of `grid` to those of `image`."""
        voxels, mask = sample_image(image, grid, transform)
        return cls(grid, compute_ngf_features(voxels, mask), mask)


def bin_image(image: sitk.Image, spacing_mm: float) -> sitk.Image:
    """Return the float32 means of the largest blocks of voxels that are at most `spacing_mm` long."""
    if image.GetPixelID() != sitk.sitkFloat32:  # a cast copies the image even if it has that type
        image = sitk.Cast(image, sitk.sitkFloat32)
    factors = [
        max(min(int(spacing_mm / spacing), length), 1) for spacing, length in zip(image.GetSpacing(), image.GetSize())
    ]
    return sitk.BinShrink(image, factors)


def downsample_image(image: sitk.Image, spacing_mm: float) -> sitk.Image:
    """Bin and smooth `image`, so that it can be sampled every `spacing_mm` without aliasing."""
    binned = bin_image(image, spacing_mm)
    sigmas_zyx = [0.5 * spacing_mm / spacing for spacing in binned.GetSpacing()[::-1]]
    voxels = ndimage.gaussian_filter(sitk.GetArrayViewFromImage(binned), sigmas_zyx, truncate=3)
    return Grid.from_image(binned).create_image(voxels)


def sample_image(image: sitk.Image, grid: Grid, transform: sitk.Transform) -> tuple[np.ndarray, np.ndarray]:
    """Return the (z, y, x) voxels on `grid`, and a mask of those more than `BORDER_VOXELS` inside `image`."""
    voxels = warp_voxels(image, grid, transform, outside_value=OUTSIDE_VALUE, lattice_spacing_mm=LATTICE_SPACING_MM)
    is_invalid = voxels < OUTSIDE_VALUE / 2
    voxels[is_invalid] = 0
    for _ in range(BORDER_VOXELS):
        _dilate_in_place(is_invalid)
    return voxels, ~is_invalid


def _dilate_in_place(mask: np.ndarray) -> None:
    """Dilate by a 3 x 3 x 3 cube. `ndimage.maximum_filter` takes two to four times as long."""
    for axis in range(3):
        original = np.moveaxis(mask.copy(), axis, 0)
        view = np.moveaxis(mask, axis, 0)
        view[1:] |= original[:-1]
        view[:-1] |= original[1:]


def compute_central_differences(voxels: np.ndarray) -> np.ndarray:
    """Map (..., z, y, x) to (3, ..., z, y, x): twice `np.gradient` along the last three axes, but faster."""
    differences = np.empty((3, *voxels.shape), voxels.dtype)
    flat_voxels = voxels.ravel()
    for axis, difference in zip((-3, -2, -1), differences):
        stride = math.prod(voxels.shape[axis:][1:])
        np.subtract(flat_voxels[2 * stride :], flat_voxels[: -2 * stride], out=difference.ravel()[stride:-stride])
        source, target = np.moveaxis(voxels, axis, 0), np.moveaxis(difference, axis, 0)
        target[0], target[-1] = 2 * (source[1] - source[0]), 2 * (source[-1] - source[-2])
    return differences


def compute_ngf_features(voxels: np.ndarray, valid_mask: np.ndarray) -> np.ndarray:
    """Return the outer product of the normalized gradient field (NGF; Haber and Modersitzki, 2006).

    It encodes the position and orientation of edges, but neither their sign nor their magnitude.

    Args:
        voxels: (z, y, x) intensities.
        valid_mask: (z, y, x) boolean; the voxels whose mean gradient magnitude is the noise level.

    Returns:
        (6, z, y, x): the distinct elements of the symmetric matrix, scaled to preserve its Frobenius norm.
    """
    gradient = compute_central_differences(voxels)
    squared_magnitude = np.einsum("i...,i...->...", gradient, gradient)
    noise_level = 0.0
    if valid_mask.any():
        noise_level = float(np.sqrt(squared_magnitude[valid_mask][::GRADIENT_SAMPLING_STRIDE]).mean())
    squared_magnitude += noise_level**2 + EPSILON
    gradient /= np.sqrt(squared_magnitude, out=squared_magnitude)
    z, y, x = gradient
    features = np.empty((6, *voxels.shape), gradient.dtype)
    for feature, factors in zip(features, ((z, z), (y, y), (x, x), (z, y), (z, x), (y, x))):
        np.multiply(*factors, out=feature)
    features[3:] *= 2**0.5
    return features


def compute_similarity(first_features: np.ndarray, second_features: np.ndarray, mask: np.ndarray) -> float:
    """Return the correlation of two (6, z, y, x) NGF arrays in the (z, y, x) `mask`; 0 for fewer than two voxels."""
    first, second = (
        features.reshape(len(features), -1).compress(mask.ravel(), 1) for features in (first_features, second_features)
    )
    if first.shape[1] < 2:
        return 0.0
    first -= first.mean(1, keepdims=True)
    second -= second.mean(1, keepdims=True)
    return float(np.vdot(first, second) / max(np.linalg.norm(first) * np.linalg.norm(second), EPSILON))
