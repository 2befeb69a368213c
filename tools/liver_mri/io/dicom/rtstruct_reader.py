"""Reading a DICOM RT Structure Set (RTSTRUCT), whose contours are rasterized on the image that they were drawn on."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydicom.dataset import Dataset

from liver_mri.data.study import ImageLocation
from liver_mri.io.dicom.header import read_dicom_file
from liver_mri.io.dicom.index import find_series
from liver_mri.io.image import read_grid
from liver_mri.io.limits import check_count
from liver_mri.io.segments import Segment, Segmentation, check_segmentation_size
from liver_mri.spatial.grid import Grid
from liver_mri_core.errors import InputError
from liver_mri_core.warning_filter import suppress_warnings

CLOSED_CONTOUR_TYPES = ("CLOSED_PLANAR", "CLOSEDPLANAR_XOR")
MAX_FILE_BYTES = 200 * 2**20
MAX_ROW_CROSSINGS = 10_000_000  # of the contours of one structure on one slice
PLANE_TOLERANCE_VOXELS = 0.1
BOUNDARY_TOLERANCE_VOXELS = 0.01  # a voxel center this near to a contour is inside it


class _Structure(NamedTuple):
    name: str
    contours_mm: list[np.ndarray]  # each has (n, 3) LPS vertices


def read_rt_structure_set(path: Path, images: Iterable[ImageLocation]) -> Segmentation | None:
    """Return each structure that has closed contours as a segment; None if the file is not an RTSTRUCT.

    The file has no voxel grid. The result is on that of one of the study's `images`: the series that the file refers
    to, else the first image whose slices contain all contours.
    """
    try:
        with suppress_warnings():
            file = read_dicom_file(path, with_pixels=False)
            if file is None or file.dataset.get("Modality") != "RTSTRUCT":
                return None
            check_count(path, path.stat().st_size, "bytes", MAX_FILE_BYTES)
            structures = _parse_structures(file.dataset)
            frame_uids = {item.get("ReferencedFrameOfReferenceUID") for item in file.dataset.StructureSetROISequence}
            series_uids = _get_referenced_series_uids(file.dataset)
    except InputError:
        raise
    except Exception as error:  # pydicom raises nearly any type on corrupt data
        raise InputError(f"{path}: is a truncated or corrupt DICOM RTSTRUCT ({type(error).__name__})") from error
    contours_mm = [contour for structure in structures for contour in structure.contours_mm]
    for image in _select_images(path, list(images), series_uids, frame_uids - {None, ""}):
        grid = read_grid(image)
        if (axis := _find_slice_axis(grid, contours_mm)) is not None:
            check_segmentation_size(path, grid.size, len(structures))
            segments = [Segment(name, _rasterize(path, contours, grid, axis)) for name, contours in structures]
            return Segmentation(grid, segments)
    raise InputError(f"{path}: its contours do not lie on the slices of any image of this study")


def _parse_structures(dataset: Dataset) -> list[_Structure]:
    name_by_number = {item.ROINumber: str(item.get("ROIName", "")) for item in dataset.StructureSetROISequence}
    if "RTROIObservationsSequence" not in dataset:  # required, and stored after the contours
        raise EOFError
    structures = []
    for item in dataset.ROIContourSequence:
        contours_mm = [
            np.asarray_chkfinite(contour.ContourData, float).reshape(-1, 3)
            for contour in item.get("ContourSequence", ())
            if contour.ContourGeometricType in CLOSED_CONTOUR_TYPES
        ]
        if contours_mm:
            structures.append(_Structure(name_by_number[item.ReferencedROINumber], contours_mm))
    return structures


def _get_referenced_series_uids(dataset: Dataset) -> set[str]:
    return {
        series.get("SeriesInstanceUID")
        for frame_of_reference in dataset.get("ReferencedFrameOfReferenceSequence", ())
        for study in frame_of_reference.get("RTReferencedStudySequence", ())
        for series in study.get("RTReferencedSeriesSequence", ())
    }


def _select_images(
    path: Path, images: list[ImageLocation], series_uids: set[str], frame_uids: set[str]
) -> list[ImageLocation]:
    """Return the images of a referenced series, else those that are not in another frame of reference."""
    if not images:
        raise InputError(f"{path}: an RTSTRUCT has no voxel grid, so it needs a case table that names its image")
    tags_by_image = {image: find_series(image).tags for image in images if image.is_dicom}
    if referenced_images := [image for image, tags in tags_by_image.items() if tags.uid in series_uids]:
        return referenced_images
    unrelated_images = {
        image
        for image, tags in tags_by_image.items()
        if frame_uids and tags.frame_of_reference_uid not in {"", *frame_uids}
    }
    if unrelated_images.issuperset(images):
        raise InputError(f"{path}: was drawn on another study: no image of this one has its FrameOfReferenceUID")
    return [image for image in images if image not in unrelated_images]


def _find_slice_axis(grid: Grid, contours_mm: Sequence[np.ndarray]) -> int | None:
    """Return the (x, y, z) axis along which each contour has one whole index inside the grid, if there is one."""
    is_slice_axis = np.ones(3, bool)
    for contour_mm in contours_mm:
        indices = grid.world_to_index(contour_mm)
        nearest_index = indices[0].round()
        is_slice_axis &= abs(indices - nearest_index).max(0) < PLANE_TOLERANCE_VOXELS
        is_slice_axis &= (nearest_index >= 0) & (nearest_index < grid.size)
    return int(np.flatnonzero(is_slice_axis)[-1]) if is_slice_axis.any() else None


def _rasterize(path: Path, contours_mm: Sequence[np.ndarray], grid: Grid, axis: int) -> np.ndarray:
    """Return the (z, y, x) mask of the voxel centers that are on a contour, or inside an odd number of them."""
    polygons_by_slice: dict[int, list[np.ndarray]] = {}
    for contour_mm in contours_mm:
        indices = grid.world_to_index(contour_mm)
        polygons_by_slice.setdefault(round(indices[0, axis]), []).append(np.delete(indices, axis, 1))
    mask = np.zeros(grid.size[::-1], bool)
    planes = np.moveaxis(mask.T, axis, 0)
    for slice_index, polygons in polygons_by_slice.items():
        plane = planes[slice_index]
        starts = np.concatenate(polygons)
        ends = np.concatenate([np.roll(polygon, -1, 0) for polygon in polygons])
        # Some programs trace the centers of the boundary voxels, of holes too. The shifts include those voxels.
        for shift in itertools.product((-BOUNDARY_TOLERANCE_VOXELS, BOUNDARY_TOLERANCE_VOXELS), repeat=2):
            plane |= _fill_even_odd(path, starts + shift, ends + shift, plane.shape)
        centers = starts[abs(starts - starts.round()).max(1) < BOUNDARY_TOLERANCE_VOXELS].round()
        centers = centers[((centers >= 0) & (centers < plane.shape)).all(1)]
        plane[*centers.astype(int).T] = True
    return mask


def _fill_even_odd(path: Path, starts: np.ndarray, ends: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Scan-convert (n, 2) edges, given as (row, column). scikit-image would test each pixel against each edge."""
    first_rows, stop_rows = np.ceil(np.sort([starts[:, 0], ends[:, 0]], 0)).clip(0, shape[0]).astype(int)
    row_counts = stop_rows - first_rows
    check_count(path, row_counts.sum(), "crossings of contours and voxel rows on one slice", MAX_ROW_CROSSINGS)
    edges = np.repeat(np.arange(len(starts)), row_counts)
    rows = stop_rows[edges] - row_counts.cumsum()[edges] + np.arange(len(edges))
    steps = (ends - starts)[edges]
    columns = starts[edges, 1] + (rows - starts[edges, 0]) * steps[:, 1] / steps[:, 0]
    crossings = np.zeros((shape[0], shape[1] + 1), bool)
    np.logical_xor.at(crossings, (rows, np.ceil(columns).clip(0, shape[1]).astype(int)), True)
    return np.logical_xor.accumulate(crossings, 1)[:, :-1]
