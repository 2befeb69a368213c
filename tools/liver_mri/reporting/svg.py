"""Contours, calipers and boxes as SVG geometry, in millimeters from the top left corner of an axial slice."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from scipy import ndimage

from liver_mri.data.labels import TissueLabels
from liver_mri.measurement.diameter import Caliper
from liver_mri.reporting.embedded_images import EmbeddedImages
from liver_mri.response.results import Lesion
from liver_mri.spatial.boxes import convert_box_to_slices
from liver_mri.spatial.contours import trace_contours
from liver_mri.spatial.grid import Grid
from liver_mri_core.morphology import BoundingSlices, find_bounding_slices

MIN_VIEW_MM = 60.0
VIEW_TO_LESION_RATIO = 1.7
SIMPLIFICATION_TOLERANCE_PIXELS = 0.2


class CaliperKind(StrEnum):
    """Each value is a CSS class."""

    LONGEST_DIAMETER = "whole"
    VIABLE_DIAMETER = "viable"
    VIABLE_WIDTH = "width"


@dataclass(frozen=True)
class CaliperLine:
    """A caliper, projected onto a slice."""

    kind: CaliperKind
    ends_mm_xy: list[list[float]]
    length_mm: float


@dataclass(frozen=True, kw_only=True)
class CloseUp:
    """A square region of one slice."""

    slice_index: int
    left_mm: float
    top_mm: float
    side_mm: float
    calipers: list[CaliperLine] = field(default_factory=list)

    def resize(self, side_mm: float) -> CloseUp:
        """Return a copy with the same center and another side length."""
        offset_mm = (self.side_mm - side_mm) / 2
        return replace(self, left_mm=self.left_mm + offset_mm, top_mm=self.top_mm + offset_mm, side_mm=side_mm)


@dataclass(frozen=True)
class Overlay:
    """The annotations of one slice."""

    paths: dict[str, str]  # CSS class -> SVG path data
    tags: list[tuple[int, float, float]]  # a lesion's number, and the x and y of its text


@dataclass(frozen=True, kw_only=True)
class StudyView:
    """The data needed to draw one study. The maps are (z, y, x) on the axial `grid`; instance ids start at 1."""

    grid: Grid
    images: EmbeddedImages
    label_map: np.ndarray
    instance_map: np.ndarray
    tissues: TissueLabels

    @cached_property
    def _instance_bounds(self) -> list[BoundingSlices]:
        return ndimage.find_objects(self.instance_map)

    @property
    def extent_mm(self) -> list[float]:
        """The width and height of a slice."""
        return np.multiply(self.grid.size, self.grid.spacing)[:2].round(2).tolist()

    def get_slice_uri(self, slice_index: int) -> str:
        """Return the data URI of a slice of the reference channel."""
        return self.images.slice_uris[self.images.reference_channel][slice_index - self.images.first_slice_index]

    def get_lesion_bounds(self, lesion: Lesion) -> BoundingSlices:
        """Return the (z, y, x) bounds of the lesion's mask, or of its box if it is not segmented."""
        if lesion.finding.measurements:
            return self._instance_bounds[lesion.finding_index]
        return convert_box_to_slices(lesion.finding.box_xyzxyz or (), self.grid)


def create_overlay(view: StudyView, slice_index: int, lesions: list[Lesion]) -> Overlay:
    """Return every tissue contour of the slice, and the numbers and boxes of `lesions`."""
    tissues = view.tissues
    plane = view.label_map[slice_index]
    lesion_mask = tissues.get_lesion_mask(plane)
    paths = {
        "liver": _create_path((plane == tissues.parenchyma_value) | lesion_mask, view.grid),
        "lesion": _create_path(lesion_mask, view.grid),
        "necrosis": _create_path(plane == tissues.necrosis_value, view.grid),
        "box": "",
    }
    tags = []
    for lesion in lesions:
        slice_range, rows, columns = view.get_lesion_bounds(lesion)
        if not slice_range.start <= slice_index < slice_range.stop:
            continue
        if lesion.finding.measurements:
            rows, columns = find_bounding_slices(view.instance_map[slice_index] == lesion.finding_index + 1)
        (left, top), (right, bottom) = _compute_corners_mm(rows, columns, view.grid).tolist()
        if not lesion.finding.measurements:
            paths["box"] += f"M{left:.1f} {top:.1f}H{right:.1f}V{bottom:.1f}H{left:.1f}Z"
        tags.append((lesion.number, right, top))
    return Overlay({css_class: path for css_class, path in paths.items() if path}, tags)


def create_close_ups(view: StudyView, lesion: Lesion) -> list[CloseUp]:
    """Return the slice of the longest diameter, then that of the viable diameter if it differs; a box's middle one."""
    slice_range, rows, columns = view.get_lesion_bounds(lesion)
    low_mm, high_mm = _compute_corners_mm(rows, columns, view.grid)
    side_mm = max(MIN_VIEW_MM, VIEW_TO_LESION_RATIO * float(max(high_mm - low_mm)))
    left_mm, top_mm = ((low_mm + high_mm - side_mm) / 2).tolist()
    middle_index = (slice_range.start + slice_range.stop - 1) // 2
    close_up = CloseUp(slice_index=middle_index, left_mm=left_mm, top_mm=top_mm, side_mm=side_mm)
    if not (measurements := lesion.finding.measurements):
        return [close_up]
    calipers: dict[CaliperKind, Caliper | None] = {CaliperKind.LONGEST_DIAMETER: measurements.diameter}
    if measurements.necrosis_ml:
        calipers[CaliperKind.VIABLE_DIAMETER] = measurements.viable_diameter
        calipers[CaliperKind.VIABLE_WIDTH] = measurements.viable_width
    lines_by_slice: dict[int, list[CaliperLine]] = {}
    for kind, caliper in calipers.items():
        if caliper is None:
            continue
        ends_xyz = view.grid.world_to_index(np.array(caliper.ends_mm))
        if kind is not CaliperKind.VIABLE_WIDTH:  # it stays on the viable diameter's slice, also in a tilted series
            slice_index = int(np.clip(round(ends_xyz[:, 2].mean()), slice_range.start, slice_range.stop - 1))
        ends_mm_xy = ((ends_xyz[:, :2] + 0.5) * view.grid.spacing[:2]).round(2).tolist()
        lines_by_slice.setdefault(slice_index, []).append(CaliperLine(kind, ends_mm_xy, caliper.length_mm))
    return [replace(close_up, slice_index=index, calipers=lines) for index, lines in lines_by_slice.items()]


def _compute_corners_mm(rows: slice, columns: slice, grid: Grid) -> np.ndarray:
    """Return [[left, top], [right, bottom]]."""
    return np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) * grid.spacing[:2]


def _create_path(mask: np.ndarray, grid: Grid) -> str:
    """Return the SVG path data of the contours of a (y, x) mask."""
    if not mask.any():
        return ""
    contours = trace_contours(mask, tolerance_pixels=SIMPLIFICATION_TOLERANCE_PIXELS)
    subpaths = (" ".join(f"{x:.1f} {y:.1f}" for x, y in (contour * grid.spacing[:2]).tolist()) for contour in contours)
    return "".join(f"M{subpath}Z" for subpath in subpaths)
