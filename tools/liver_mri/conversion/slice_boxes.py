"""The reference boxes on the axial slices of a volume."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from liver_mri.spatial.contours import trace_contours
from liver_mri_core.boxes import convert_xyxy_to_xywh
from liver_mri_core.morphology import iter_components, label_connected_components

MIN_SECONDARY_PART_PIXELS = 9  # a smaller part of a lesion, beside a larger one, is neither a target nor background


@dataclass(frozen=True, kw_only=True)
class SliceBox:
    """One lesion on one slice. Coordinates are in pixels from the slice's corner; a polygon is x1, y1, x2, y2, ..."""

    slice_index: int
    lesion_id: int
    class_name: str
    box_xywh: tuple[float, float, float, float]
    polygons: list[list[float]] | None = None
    is_ignored: bool = False


def iter_lesion_boxes(instance_map: np.ndarray, class_names: Mapping[int, str]) -> Iterator[SliceBox]:
    """Yield a box for each connected part of each lesion on each slice of a (z, y, x) `instance_map`.

    Nodules that touch only on another slice get separate boxes with one `lesion_id`. `class_names` is keyed by that id.
    """
    for lesion_id, (slices, rows, columns), mask in iter_components(instance_map):
        for slice_index, plane in enumerate(mask, slices.start):
            part_map, pixel_counts = label_connected_components(plane)
            for part_id, pixel_count in enumerate(pixel_counts.tolist(), 1):
                polygons = trace_polygons(part_map == part_id, offset_xy=(columns.start, rows.start))
                vertices_xy = np.concatenate(polygons).reshape(-1, 2)
                yield SliceBox(
                    slice_index=slice_index,
                    lesion_id=lesion_id,
                    class_name=class_names[lesion_id],
                    box_xywh=convert_xyxy_to_xywh([*vertices_xy.min(0), *vertices_xy.max(0)]),
                    polygons=polygons,
                    is_ignored=part_id > 1 and pixel_count < MIN_SECONDARY_PART_PIXELS,
                )


def trace_polygons(
    mask: np.ndarray, *, offset_xy: tuple[int, int] = (0, 0), tolerance_pixels: float = 0
) -> list[list[float]]:
    """Return the contours of a boolean (rows, columns) mask, whose corner is at `offset_xy`, as COCO polygons."""
    contours = trace_contours(mask, tolerance_pixels=tolerance_pixels)
    return [(contour + offset_xy).ravel().tolist() for contour in contours if len(contour) >= 3]
