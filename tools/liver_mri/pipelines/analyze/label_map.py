"""A study's label map, from the case table or the segmenter."""

from dataclasses import dataclass, field

import numpy as np

from liver_mri.data.labels import LabelSet, Tissue, TissueLabels, find_tissue
from liver_mri.data.notes import Note, NoteKind, create_note
from liver_mri.data.study import Study
from liver_mri.measurement.results import MaskSource
from liver_mri.pipelines.analyze.context import AnalysisContext
from liver_mri.preprocessing.loading import AlignedVolumes
from liver_mri.quality.sparse_labels import describe_incomplete_labels
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array
from liver_mri_core.errors import InputError


@dataclass(kw_only=True)
class StudyLabelMap:
    """(z, y, x) arrays on the axial `grid`; the two label maps may be one array. Other fields are `StudyResult`'s."""

    grid: Grid
    with_small_lesions: np.ndarray
    postprocessed: np.ndarray
    mask_source: MaskSource | None = None
    lesion_probability: np.ndarray | None = None
    confidence: float | None = None
    not_evaluable_reasons: list[Note] = field(default_factory=list)
    warnings: list[Note] = field(default_factory=list)

    def assign(self, mask: np.ndarray, values: int | np.ndarray) -> None:
        """Set the voxels of `mask` in both label maps."""
        self.with_small_lesions[mask] = values
        self.postprocessed[mask] = values


def create_label_map(study: Study, volumes: AlignedVolumes, grid: Grid, context: AnalysisContext) -> StudyLabelMap:
    """Return the row's own label map, else the segmenter's, on the axial `grid`.

    If it has no parenchyma, the liver mask or else the segmenter supplies that.
    """
    tissues = context.tissues
    segmenter = context.models.segmenter
    empty_map = np.zeros(grid.size[::-1], np.uint8)
    result = StudyLabelMap(grid=grid, with_small_lesions=empty_map, postprocessed=empty_map)
    if volumes.source_label_map is not None and volumes.label_map is not None and context.table_labels:
        if not (
            clause := describe_incomplete_labels(
                volumes.source_label_map,
                context.table_labels,
                image_grid=volumes.grid,
                images=volumes.channels.values(),
                is_complete=study.is_label_complete,
            )
        ):
            voxels = _convert_labels(get_axial_array(volumes.label_map), context.table_labels, context)
            result.with_small_lesions = result.postprocessed = voxels
            result.mask_source = MaskSource.LABEL
        elif context.has_model_labels:
            result.warnings.append(create_note(NoteKind.SPARSE_LABEL, clause))
        else:
            raise InputError(
                f"{study.label}: cannot be measured, because {clause}; complete it, or give --segmenter. "
                "If its empty slices are right, write yes in a column label_complete"
            )
    elif not (segmenter or context.models.detector):
        raise InputError("no label is given, and no model")

    liver_mask = None if volumes.liver_mask is None else get_axial_array(volumes.liver_mask) > 0
    lacks_liver = tissues.parenchyma_value not in result.postprocessed
    has_parenchyma_label = tissues.parenchyma_value in context.spec.labels.value_by_name.values()
    is_segmented = context.has_model_labels and not result.mask_source
    if segmenter and (is_segmented or (lacks_liver and liver_mask is None)):
        segmentation = segmenter.predict(volumes, study)
        if segmentation.is_training_patient:
            result.warnings.append(Note(NoteKind.SEGMENTER_TRAINING_PATIENT))
        if is_segmented:
            result.mask_source = MaskSource.SEGMENTER
            result.with_small_lesions = segmentation.postprocessed.with_small_lesions
            result.postprocessed = segmentation.postprocessed.label_map
            result.lesion_probability = segmentation.lesion_probability
            result.confidence = segmentation.confidence
            lacks_liver = tissues.parenchyma_value not in result.with_small_lesions
            if has_parenchyma_label and lacks_liver:
                result.not_evaluable_reasons.append(Note(NoteKind.NO_LIVER))
            if failed_channels := [
                name for name in volumes.get_failed_channels() if name in segmenter.metadata.channels
            ]:
                result.not_evaluable_reasons.append(
                    create_note(NoteKind.CHANNELS_NOT_ALIGNED, ", ".join(failed_channels))
                )
        else:
            model_tissues = TissueLabels.from_label_set(segmenter.labels)
            liver_mask = model_tissues.get_liver_mask(segmentation.postprocessed.label_map)

    if liver_mask is not None and lacks_liver:
        for label_map in (result.with_small_lesions, result.postprocessed):
            label_map[liver_mask & (label_map == 0)] = tissues.parenchyma_value
    if result.mask_source and has_parenchyma_label and not result.with_small_lesions.any():
        result.warnings.append(Note(NoteKind.NO_LIVER))
    if not (result.mask_source and context.spec.labels.lesion_names):
        result.mask_source = None
        result.not_evaluable_reasons.append(Note(NoteKind.LESIONS_NOT_SEGMENTED))
    return result


def _convert_labels(voxels: np.ndarray, labels: LabelSet, context: AnalysisContext) -> np.ndarray:
    """Map the values of the table's `labels` to the segmenter's, so that all output masks have the same labels."""
    if not context.has_model_labels:
        return voxels
    tissues = context.tissues
    value_by_tissue = {Tissue.PARENCHYMA: tissues.parenchyma_value, Tissue.NECROSIS: tissues.necrosis_value}
    lookup_table = np.zeros(256, np.uint8)
    for name, value in labels.tissue_values.items():
        tissue = find_tissue(name)
        default_value = context.viable_value if name in labels.lesion_names else 0
        tissue_value = value_by_tissue.get(tissue) if tissue else None
        lookup_table[value] = tissues.labels.value_by_name.get(name) or tissue_value or default_value
    return lookup_table[voxels]
