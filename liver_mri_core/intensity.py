"""Intensity windows, for the detector's input and for display."""

import numpy as np

NORMALIZATION_PERCENTILE = 99.0
MAX_UNSAMPLED_VOXELS = 50_000  # the percentile of a larger array is estimated from every `SAMPLING_STRIDE`-th voxel
SAMPLING_STRIDE = 7
DISPLAY_PERCENTILES = (0.5, 99.8)


def normalize_intensity(voxels: np.ndarray) -> np.ndarray:
    """Map the minimum of `voxels` (any shape) to 0 and the 99th percentile to 1, as float32, without clipping."""
    stride = SAMPLING_STRIDE if voxels.size > MAX_UNSAMPLED_VOXELS else 1
    voxels = voxels.astype(np.float32, order="C")
    low = float(voxels.min())
    high = float(np.percentile(voxels.ravel()[::stride], NORMALIZATION_PERCENTILE))
    width = high - low or float(voxels.max()) - low or 1
    voxels -= low
    voxels /= width
    return voxels


def compute_display_window(
    sample: np.ndarray, percentiles: tuple[float, float] = DISPLAY_PERCENTILES
) -> tuple[float, float]:
    """Return the intensities to show as black and as white: those `percentiles` of `sample` (any shape)."""
    low, high = np.percentile(sample, percentiles)
    return low, high


def apply_window(voxels: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Map the `window`'s low intensity to 0 and its high intensity to 1, without clipping."""
    low, high = window
    return (voxels - low) / max(high - low, 1e-9)


def convert_to_uint8(voxels: np.ndarray, window: tuple[float, float]) -> np.ndarray:
    """Map the `window` to the gray values 0 to 255, and clip the intensities outside it."""
    return (255 * apply_window(voxels, window).clip(0, 1)).round().astype(np.uint8)
