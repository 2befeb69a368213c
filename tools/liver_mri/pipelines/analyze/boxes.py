"""A detector's boxes in one study: outlining those that have no mask, and attaching each to its lesion."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.data.labels import TissueLabels
from liver_mri.data.prompts import LesionPrompt
from liver_mri.data.volumes import Volumes
from liver_mri.labelling.outline import outline_lesions
from liver_mri.measurement.results import Finding
from liver_mri.measurement.stray_voxels import remove_stray_voxels
from liver_mri.pipelines.analyze.context import AnalysisContext
from liver_mri.pipelines.analyze.label_map import StudyLabelMap
from liver_mri.spatial.boxes import convert_box_to_slices, find_lesion_in_box, map_box_to_grid
from liver_mri.spatial.grid import Grid
from liver_mri_core.morphology import find_bounding_slices, label_connected_components, select_labels

if TYPE_CHECKING:
    from liver_mri.inference.detector import LesionDetector


def detect_lesions(
    detector: LesionDetector, volumes: Volumes, liver_mask: sitk.Image | None, grid: Grid
) -> list[Finding]:
    """Return the detector's lesions by descending score, with their boxes on `grid`."""
    detections = detector.predict(volumes, liver_mask)
    findings = []
    for lesion in detections.lesions:
        box_xyzxyz = map_box_to_grid(lesion.box_xyzxyz, detections.grid, grid)
        center_mm = grid.index_to_world(np.reshape(box_xyzxyz, (2, 3)).mean(0) - 0.5).round(2).tolist()
        class_name = detector.class_names[lesion.label]
        findings.append(Finding(center_mm, box_xyzxyz=box_xyzxyz, detector_class=class_name, score=lesion.score))
    return findings


def outline_boxes(
    boxes: Sequence[Finding],
    label_map: StudyLabelMap,
    volumes: Volumes,
    channels: Mapping[str, np.ndarray],
    context: AnalysisContext,
    tissues: TissueLabels,
) -> np.ndarray | None:
    """Add to `label_map` an outline for each box that marks none of its lesions. Return their (z, y, x) mask, if any.

    An outline stays inside the liver, and never touches another lesion, whose measurements it would change.
    `channels` are those of `volumes`, on the axial grid.
    """
    grid = label_map.grid
    instance_map, _ = label_connected_components(tissues.get_lesion_mask(label_map.with_small_lesions))
    unmatched_boxes = [box for box, match in zip(boxes, _match_boxes(boxes, instance_map, grid)) if not match]
    if not unmatched_boxes:
        return None
    prompts = [LesionPrompt.from_box(box.box_xyzxyz or (), grid) for box in unmatched_boxes]
    liver_mask = tissues.get_liver_mask(label_map.postprocessed)
    segmenter = context.models.segmenter
    if segmenter and context.has_model_labels and segmenter.supports_prompts:
        values = segmenter.outline_lesions(volumes, prompts).label_map
    else:
        prompt_map = outline_lesions(list(channels.values()), grid, prompts, liver_mask=liver_mask)
        values = (prompt_map > 0) * np.uint8(context.viable_value)
    outline_mask = tissues.get_lesion_mask(values)
    if liver_mask is not None:
        outline_mask &= liver_mask
    if not outline_mask.any():
        return None
    bounds = find_bounding_slices(outline_mask, margin=1)
    outline_mask[bounds] &= ~ndimage.maximum_filter(tissues.get_lesion_mask(label_map.postprocessed[bounds]), 3)
    outline_mask[bounds] = remove_stray_voxels(outline_mask[bounds], grid.voxel_mm3)
    # These steps can split an outline. A box gives at most one lesion, so the parts that it does not mark are dropped.
    part_map, _ = label_connected_components(outline_mask)
    outline_mask &= select_labels(part_map, _match_boxes(unmatched_boxes, part_map, grid))
    label_map.assign(outline_mask, values[outline_mask])
    return outline_mask


def merge_boxes(
    segmented: Sequence[Finding],
    boxes: Sequence[Finding],
    instance_map: np.ndarray,
    grid: Grid,
    outline_mask: np.ndarray | None,
) -> list[Finding]:
    """Give each segmented lesion its top-scoring box, which exempts it from the size limit. Append unmatched boxes.

    `outline_mask` is the result of `outline_boxes`.
    """
    findings = list(segmented)
    for instance_id in np.unique(instance_map[outline_mask]) if outline_mask is not None else ():
        findings[instance_id - 1] = replace(findings[instance_id - 1], is_outlined_from_box=True)
    for box, instance_id in zip(boxes, _match_boxes(boxes, instance_map, grid)):
        if not instance_id or findings[instance_id - 1].is_stray:
            findings.append(box)
        elif not (lesion := findings[instance_id - 1]).box_xyzxyz:
            findings[instance_id - 1] = replace(
                lesion,
                box_xyzxyz=box.box_xyzxyz,
                detector_class=box.detector_class,
                score=box.score,
                is_below_min_size=False,
            )
    return findings


def _match_boxes(boxes: Sequence[Finding], instance_map: np.ndarray, grid: Grid) -> list[int]:
    """Return the instance id that each box marks, or 0."""
    lesion_bounds = ndimage.find_objects(instance_map) if boxes else []
    return [
        find_lesion_in_box(convert_box_to_slices(box.box_xyzxyz or (), grid), instance_map, lesion_bounds)
        for box in boxes
    ]
