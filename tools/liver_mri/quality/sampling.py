"""A study at a resolution of about 6 mm, at which every check is cheap and noise is averaged out."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.data.volumes import Volumes
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array, reorient_grid

CELL_MM = 6.0
MIN_CELL_COUNT = 20  # along an axis; a smaller field of view gets smaller cells
MAX_SAMPLES_PER_CELL = 3  # along an axis
MAX_VOXEL_SAMPLE_COUNT = 200_000
MIN_BASELINE = -100.0  # the fat of a CT image, in Hounsfield units
BACKGROUND_PERCENTILE = 3
PEAK_PERCENTILE = 98
AIR_PERCENTILE = 12
MAX_AIR_LEVEL = 0.25  # of the peak, as is the next
MAX_AIR_RANGE = 0.05
BODY_THRESHOLD = 0.1  # from the background level to the peak


@dataclass(frozen=True, kw_only=True)
class ChannelSample:
    """One channel.

    Attributes:
        signal: The (z, y, x) mean of each axial cell. It is not negative, and proportional to an MR image's signal.
        contrast: The same, scaled so that the background is 0 and the brightest tissues are 1.
        voxels: (n,) original voxels, at the same positions in each channel.
    """

    signal: np.ndarray
    contrast: np.ndarray
    voxels: np.ndarray

    @property
    def body_mask(self) -> np.ndarray:
        """The cells that are brighter than the background."""
        return self.contrast > BODY_THRESHOLD


@dataclass(frozen=True, kw_only=True)
class StudySample:
    """The channels that are present and not constant, on the axial `grid` of cells."""

    grid: Grid
    channels: dict[str, ChannelSample]

    @property
    def body_mask(self) -> np.ndarray:
        """The cells that are brighter than the background in any channel."""
        return np.logical_or.reduce([channel.body_mask for channel in self.channels.values()])


def sample_study(volumes: Volumes) -> StudySample:
    """Average each channel over cells of about `CELL_MM`, reading only some voxels of each."""
    grid = volumes.grid
    size = np.array(grid.size)
    cell_size = np.minimum(np.round(CELL_MM / np.array(grid.spacing)), size // MIN_CELL_COUNT).clip(1).astype(int)
    strides = -(-cell_size // MAX_SAMPLES_PER_CELL)
    sample_counts = cell_size // strides
    cell_size = strides * sample_counts
    cell_counts = size // cell_size
    cell_grid = replace(
        grid,
        size=tuple(cell_counts.tolist()),
        spacing=tuple((cell_size * grid.spacing).tolist()),
        origin=tuple(grid.index_to_world((sample_counts - 1) * strides / 2).tolist()),
    )
    selection = tuple(slice(0, stop, stride) for stop, stride in zip(cell_counts * cell_size, strides))[::-1]
    channels = {}
    for name, image in volumes.channels.items():
        voxels = sitk.GetArrayViewFromImage(image)[selection].astype(np.float32)
        if np.ptp(voxels) > 0:
            cells = get_axial_array(cell_grid.create_image(_average_blocks(voxels, sample_counts[::-1])))
            voxel_stride = (voxels.size // MAX_VOXEL_SAMPLE_COUNT) | 1
            channels[name] = _create_channel_sample(cells, voxels.ravel()[::voxel_stride])
    axial_grid = reorient_grid(cell_grid)
    return StudySample(grid=axial_grid, channels=channels)


def _average_blocks(voxels: np.ndarray, block_shape: np.ndarray) -> np.ndarray:
    for axis, length in enumerate(block_shape.tolist()):
        moved = np.moveaxis(voxels, axis, 0)
        voxels = np.moveaxis(np.add.reduce([moved[offset::length] for offset in range(length)]) / length, 0, axis)
    return voxels


def _create_channel_sample(cells: np.ndarray, voxels: np.ndarray) -> ChannelSample:
    # A negative background means CT or a normalized image. Zero may be the padding outside a channel's field of view.
    baseline = np.clip(np.percentile(cells, BACKGROUND_PERCENTILE), MIN_BASELINE, 0)
    signal = (cells - baseline).clip(0).astype(np.float32)
    smoothed = ndimage.uniform_filter(signal, (1, 3, 3))  # so that the noise in air stays below `BODY_THRESHOLD`
    background, peak = np.percentile(smoothed, (BACKGROUND_PERCENTILE, PEAK_PERCENTILE))
    if (is_covered := ndimage.minimum_filter(signal, 3) > 0).any():
        # Zeros are padding, not air, if the other cells have a dark and flat floor of noise.
        low, high = np.percentile(smoothed[is_covered], (BACKGROUND_PERCENTILE, AIR_PERCENTILE))
        if low < MAX_AIR_LEVEL * peak and high - low < MAX_AIR_RANGE * peak:
            background = low
    contrast = (np.minimum(signal, smoothed) - background) / ((peak - background) or np.ptp(signal) or 1)
    return ChannelSample(signal=signal, contrast=contrast * (signal > 0), voxels=voxels)
