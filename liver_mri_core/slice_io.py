"""Slices as the detector takes them: float32 (rows, columns, channels), with bright tissue near 1."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image, ImageOps

from liver_mri_core.errors import InputError
from liver_mri_core.intensity import normalize_intensity

UINT16_SCALE = 8192  # the stored value of normalized intensity 1, so intensities up to 8 are representable
SLICE_SUFFIX = ".slice.tif"


def encode_slices(channels: Sequence[np.ndarray]) -> np.ndarray:
    """Normalize each (slices, rows, columns) volume, and stack them as uint16 (slices, channels, rows, columns)."""
    slice_count, *slice_shape = channels[0].shape
    encoded = np.empty((slice_count, len(channels), *slice_shape), np.uint16)
    for index, channel in enumerate(channels):
        scaled = normalize_intensity(channel)
        scaled *= UINT16_SCALE
        np.rint(scaled.clip(0, 2**16 - 1, out=scaled), out=encoded[:, index], casting="unsafe")
    return encoded


def decode_slice(encoded_slice: np.ndarray) -> np.ndarray:
    """Convert a uint16 (channels, rows, columns) slice from `encode_slices` to float32 (rows, columns, channels)."""
    return np.ascontiguousarray(np.moveaxis(encoded_slice, 0, -1), np.float32) / UINT16_SCALE


def write_slice(path: Path, encoded_slice: np.ndarray) -> None:
    """Write a uint16 (channels, rows, columns) slice from `encode_slices` as a TIFF with one page per channel."""
    tifffile.imwrite(path, encoded_slice, photometric="minisblack")


def read_slice(path: Path, channel_count: int | None = None) -> np.ndarray:
    """Read a `SLICE_SUFFIX` file or an ordinary image as float32 (rows, columns, channels).

    An ordinary image is normalized, and converted to gray or RGB if `channel_count` is 1 or 3.

    Raises:
        InputError: The file is unreadable, or cannot be given `channel_count` channels.
    """
    try:
        if path.name.endswith(SLICE_SUFFIX):
            pixels = decode_slice(tifffile.imread(path))
        else:
            pixels = normalize_intensity(_read_ordinary_image(path, channel_count))
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path}: {'cannot be read as an image' if path.exists() else 'no such file'}") from error
    if channel_count not in (None, pixels.shape[-1]):
        raise InputError(f"{path}: has {pixels.shape[-1]} channel(s), and the model takes {channel_count}")
    return pixels


def _read_ordinary_image(path: Path, channel_count: int | None) -> np.ndarray:
    with Image.open(path) as stored_image:
        image = ImageOps.exif_transpose(stored_image)  # as LabelImg shows it
        is_high_bit_depth = image.mode.startswith(("I", "F"))
        if not is_high_bit_depth:
            image = image.convert("L" if channel_count == 1 else "RGB")
        pixels = np.atleast_3d(np.asarray(image))
    if channel_count is None and (pixels == pixels[..., :1]).all():
        return pixels[..., :1]
    return pixels.repeat(3, -1) if is_high_bit_depth and channel_count == 3 else pixels
