"""Sorting the frames of one series into volumes. The error messages are also cells of the series table."""

import functools
import math
import threading
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import SimpleITK as sitk

from liver_mri.io.dicom.archive import ExportFile
from liver_mri.io.dicom.header import Frame
from liver_mri.io.dicom.pixels import read_planes
from liver_mri.io.dicom.stacking import compute_stack_grid, split_into_stacks
from liver_mri.spatial.grid import Grid
from liver_mri_core.errors import InputError

GEOMETRY_TOLERANCE = 1e-3  # of direction cosines, and of the pixel spacing in mm
RELATIVE_ECHO_TIME_TOLERANCE = 0.025  # the echo time may differ between breath-holds; echoes are further apart

_ARCHIVE_LOCK = threading.Lock()  # interleaved readers would evict each other's open archives


@dataclass(frozen=True)
class DicomVolume:
    """One volume. `frames` are sorted along the slice normal."""

    frames: list[Frame]
    grid: Grid

    @functools.cached_property
    def first_frame(self) -> Frame:
        """The source of the attributes that all frames share: the first that has an echo time, if any has."""
        return next((frame for frame in self.frames if frame.echo_time_ms), self.frames[0])

    @property
    def start_time_s(self) -> float | None:
        """The earliest acquisition time, from midnight; None if no frame has one."""
        times_s = [frame.acquisition_time_s for frame in self.frames if frame.acquisition_time_s is not None]
        return min(times_s, default=None)

    def read_image(self) -> sitk.Image:
        """Return the rescaled signal as float32."""
        with _ARCHIVE_LOCK if self.frames[0].file.members else nullcontext():
            signal = read_signal(self.frames)
        return self.grid.create_image(signal)


def read_signal(frames: Sequence[Frame]) -> np.ndarray:
    """Return the rescaled signal of frames of one shape, as a float32 (frames, rows, columns) array."""
    indices_by_file: dict[ExportFile, list[int]] = {}
    for index, frame in enumerate(frames):
        indices_by_file.setdefault(frame.file, []).append(index)
    voxels = np.empty((len(frames), *frames[0].shape), np.float32)
    for indices in indices_by_file.values():
        file_frames = [frames[index] for index in indices]
        for index, frame, plane in zip(indices, file_frames, read_planes(file_frames)):
            voxels[index] = plane * float(frame.slope) + frame.intercept
    if not np.isfinite(voxels).all():
        raise InputError(f"{frames[0].file}: its series has NaN or infinite voxels")
    return voxels


def group_frames_into_volumes(series_name: str, frames: Iterable[Frame]) -> list[DicomVolume]:
    """Split a series by image type, echo time, geometry and time point.

    Single slices, such as a localizer's or the reference image of a reformatted series, are omitted.

    Raises:
        InputError: A volume lacks a slice or is not on a regular grid, or the series is a mosaic.
    """
    groups: list[list[Frame]] = []
    for frame in sorted(frames, key=lambda frame: not frame.echo_time_ms):
        if "MOSAIC" in frame.image_type:
            raise InputError(
                f"{series_name}: is a mosaic, with many slices tiled in each image; convert it with dcm2niix"
            )
        group = next((group for group in groups if _is_same_sequence(group[0], frame)), None)
        if group is None:
            groups.append(group := [])
        group.append(frame)
    groups.sort(key=lambda group: _get_sort_key(group[0]))
    volumes = [volume for group in groups for volume in _split_time_points(series_name, group)]
    for first, second in pairwise(volume.grid for volume in volumes):
        # The echoes and Dixon images of a series cover the same slices, so a shorter volume lacks an end slice.
        if first.size[:2] == second.size[:2] and first.size != second.size and first.is_aligned_with(second):
            raise InputError(
                f"{series_name}: a slice is missing: its volumes have {first.size[2]} and {second.size[2]} slices"
            )
    return volumes


def _get_geometry(frame: Frame) -> tuple[float, ...]:
    return *frame.pixel_spacing_mm, *frame.orientation


def _get_sort_key(frame: Frame) -> tuple[object, ...]:
    geometry = tuple(round(value, 3) for value in _get_geometry(frame))
    return frame.image_type, round(frame.echo_time_ms or 0, 2), frame.shape, geometry


def _is_same_sequence(first: Frame, frame: Frame) -> bool:
    """A `frame` whose echo time is absent or malformed matches any."""
    echo_time_ms = first.echo_time_ms or 0
    return (
        (first.image_type, first.shape) == (frame.image_type, frame.shape)
        and math.isclose(echo_time_ms, frame.echo_time_ms or echo_time_ms, rel_tol=RELATIVE_ECHO_TIME_TOLERANCE)
        and math.dist(_get_geometry(first), _get_geometry(frame)) < GEOMETRY_TOLERANCE
    )


def _split_time_points(series_name: str, frames: list[Frame]) -> list[DicomVolume]:
    volumes = [
        DicomVolume(stack, compute_stack_grid(series_name, stack)) for stack in split_into_stacks(series_name, frames)
    ]
    if len(volumes) < 2:
        return volumes
    if any(len({frame.temporal_position for frame in volume.frames}) > 1 for volume in volumes):
        raise InputError(f"{series_name}: slices are missing from some of its time points")
    if len({volume.start_time_s for volume in volumes}) == 1:
        return _apply_trigger_times(volumes)
    return volumes


def _apply_trigger_times(volumes: list[DicomVolume]) -> list[DicomVolume]:
    """GE gives all phases of a dynamic series one acquisition time: add the trigger times, or else discard it."""
    trigger_times_ms = {volume.first_frame.trigger_time_ms for volume in volumes} - {None}
    timed_volumes = []
    for volume in volumes:
        time_s = None
        if len(trigger_times_ms) == len(volumes):
            time_s = (volume.start_time_s or 0) + (volume.first_frame.trigger_time_ms or 0) / 1000
        frames = [replace(frame, acquisition_time_s=time_s) for frame in volume.frames]
        timed_volumes.append(replace(volume, frames=frames))
    return timed_volumes
