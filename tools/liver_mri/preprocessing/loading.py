"""Loading a study onto the grid of its reference channel. Training and prediction both use this module."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import numpy as np
import SimpleITK as sitk

from liver_mri.data.labels import LabelSet
from liver_mri.data.study import Study, check_case_id
from liver_mri.data.volumes import Volumes
from liver_mri.io.image import read_image
from liver_mri.io.label_map import read_label_map, read_liver_mask
from liver_mri.io.limits import MAX_FIELD_LITRES, check_count
from liver_mri.preprocessing.mask_geometry import resample_mask
from liver_mri.registration.pairwise import FixedImage, Registration
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri.spatial.warping import warp_voxels
from liver_mri_core.errors import InputError
from liver_mri_core.thread_pool import open_thread_pool

logger = logging.getLogger(__name__)

MIN_CHANNEL_OVERLAP = 0.25  # fraction of the smaller of two channels


@dataclass(frozen=True)
class AlignedVolumes(Volumes):
    """Both dictionaries are keyed by channel, without the reference channel, and are empty without alignment.

    `missing_channels` were requested, but the study lacks them, so they are absent from `channels`.
    `source_label_map` is the label map on its file's grid.
    """

    registrations: dict[str, Registration] = field(default_factory=dict)
    unregistered_channels: dict[str, sitk.Image] = field(default_factory=dict)
    missing_channels: list[str] = field(default_factory=list)
    source_label_map: sitk.Image | None = None

    def get_failed_channels(self) -> list[str]:
        """Return the channels whose registration failed. They are resampled without a transform."""
        return [name for name, registration in self.registrations.items() if registration.has_failed]


class StudyLoader:
    """Loads one study for any number of models. Each channel is read once, and registered once per reference."""

    def __init__(self, study: Study, *, align: bool = True) -> None:
        check_case_id(study.case)
        self.study = study
        self._align = align
        self._images: dict[str, sitk.Image] = {}
        self._registrations: dict[tuple[str, str], Registration] = {}  # keyed by fixed and moving channel

    def load(
        self,
        channels: Sequence[str],
        reference_channel: str,
        *,
        labels: LabelSet | None = None,
        with_liver_mask: bool = False,
        allow_missing_channels: bool = False,
    ) -> AlignedVolumes:
        """Return `channels` on the grid of `reference_channel`. Masks never move, and take no part in registration.

        Args:
            channels: Channel names, including `reference_channel`.
            reference_channel: The channel that defines the grid, and is the fixed image of each registration.
            labels: If given, the study's label map is read too, if it has one.
            with_liver_mask: Whether to read the study's liver mask, which must then exist.
            allow_missing_channels: Whether to omit the channels that the study lacks, apart from the reference channel.
        """
        study = self.study
        missing_channels = [name for name in channels if name not in (*study.channels, reference_channel)]
        if allow_missing_channels:
            channels = [name for name in channels if name not in missing_channels]
        with open_thread_pool(len(channels)) as pool:
            images = dict(zip(channels, pool.map(self._read_channel, channels)))
        grid = Grid.from_image(images[reference_channel])
        for name, image in images.items():
            image_grid = Grid.from_image(image)
            overlap = max(grid.compute_overlap_fraction(image_grid), image_grid.compute_overlap_fraction(grid))
            if overlap < MIN_CHANNEL_OVERLAP:
                raise InputError(
                    f"{study.channels[name]}: does not overlap the {reference_channel} image in space "
                    f"(the overlap is {overlap:.0%}, and {MIN_CHANNEL_OVERLAP:.0%} is required)"
                )
            if _has_lost_header(image_grid, grid):
                raise InputError(
                    f"{study.channels[name]}: has the array shape of the {reference_channel} image but other geometry "
                    f"({image_grid.describe_difference(grid)}); the file with the spacing 1 has lost its header"
                )
        label_map = source_label_map = None
        if labels and study.label:
            source_label_map = read_label_map(study.label, labels)
            label_map = resample_mask(study.label, source_label_map, study, reference_channel)
        liver_mask = self._read_liver_mask(reference_channel) if with_liver_mask else None
        unregistered = {name: resample_to_grid(image, grid) for name, image in images.items()}

        def register_channel(name: str) -> sitk.Image:
            key = reference_channel, name
            if key not in self._registrations:
                self._registrations[key] = fixed_image.register(images[name])
            registration = self._registrations[key]
            if not registration.is_applied:
                return unregistered[name]
            # Resampling the image on its original grid interpolates it only once.
            return grid.create_image(warp_voxels(images[name], grid, registration.transform))

        moving_channels = [name for name in channels if name != reference_channel] if self._align else []
        if any((reference_channel, name) not in self._registrations for name in moving_channels):
            fixed_image = FixedImage(images[reference_channel])
        with ThreadPoolExecutor() as pool:
            registered = dict(zip(moving_channels, pool.map(register_channel, moving_channels)))
        return AlignedVolumes(
            grid=grid,
            channels=unregistered | registered,
            label_map=label_map,
            liver_mask=liver_mask,
            registrations={name: self._registrations[reference_channel, name] for name in moving_channels},
            unregistered_channels={name: unregistered[name] for name in moving_channels},
            missing_channels=missing_channels,
            source_label_map=source_label_map,
        )

    def _read_channel(self, name: str) -> sitk.Image:
        if name not in self._images:
            location = self.study.get_channel(name)
            image = read_image(location)
            extent_mm = np.ptp(Grid.from_image(image).compute_bounds_mm(), axis=0).clip(100)
            check_count(location, extent_mm.prod() / 1e6, "litres as its field of view", MAX_FIELD_LITRES)
            voxels = sitk.GetArrayViewFromImage(image)
            if voxels.min() == voxels.max():
                raise InputError(f"{location}: every voxel has the same value, {image[0, 0, 0]:g}")
            self._images[name] = image if voxels.dtype == np.float32 else sitk.Cast(image, sitk.sitkFloat32)
        return self._images[name]

    def _read_liver_mask(self, reference_channel: str) -> sitk.Image:
        if not (location := self.study.liver_mask):
            raise InputError("no liver_mask is given, and this data set or model uses one")
        mask = resample_mask(location, read_liver_mask(location), self.study, reference_channel)
        if not sitk.GetArrayViewFromImage(mask).any():
            raise InputError(f"{location}: the liver mask is empty")
        return mask


def _has_lost_header(grid: Grid, other_grid: Grid) -> bool:
    """Return whether, of two grids with one array shape, only one has the default origin and spacing."""
    has_defaults = [not any(item.origin) and set(item.spacing) == {1} for item in (grid, other_grid)]
    return sorted(grid.size) == sorted(other_grid.size) and any(has_defaults) and grid.spacing != other_grid.spacing


def log_failed_registrations(case: str, volumes: AlignedVolumes, reference_channel: str) -> None:
    """Log the channels that could not be registered to `reference_channel`."""
    if failed_channels := ", ".join(volumes.get_failed_channels()):
        logger.info(f"{case}: {failed_channels} could not be aligned to {reference_channel}; check its figure.")
