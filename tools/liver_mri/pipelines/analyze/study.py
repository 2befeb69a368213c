"""Analyzing one study: load, register, segment, detect, check and measure."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from liver_mri.data.labels import TissueLabels
from liver_mri.data.notes import Note, NoteKind, create_note
from liver_mri.data.study import Study
from liver_mri.measurement.coverage import is_liver_truncated
from liver_mri.measurement.findings import measure_findings
from liver_mri.measurement.lesion import MAX_TILT_DEGREES, compute_volume_ml
from liver_mri.measurement.results import Finding, LabelMaps, MaskSource, StudyResult, ViabilityMethod
from liver_mri.pipelines.analyze.boxes import detect_lesions, merge_boxes, outline_boxes
from liver_mri.pipelines.analyze.context import AnalysisContext
from liver_mri.pipelines.analyze.label_map import StudyLabelMap, create_label_map
from liver_mri.pipelines.analyze.study_cache import StudyCache
from liver_mri.pipelines.analyze.viability import ENHANCEMENT_PHASES, assess_viability
from liver_mri.preprocessing.liver_mask import resolve_liver_mask
from liver_mri.preprocessing.loading import AlignedVolumes, StudyLoader, log_failed_registrations
from liver_mri.preprocessing.reference_channel import select_reference_channel
from liver_mri.quality import Impact, StudyQuality, check_images
from liver_mri.reporting.embedded_images import embed_study_images
from liver_mri.response.appearance import StudyAppearance
from liver_mri.spatial.boxes import convert_box_to_slices
from liver_mri.spatial.grid import compute_tilt_degrees
from liver_mri.spatial.orientation import get_oriented_view, reorient_grid
from liver_mri_core.errors import InputError
from liver_mri_core.morphology import label_connected_components

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class MeasuredStudy:
    """A study's result, and the arrays behind it. `channels` and `lesion_probability` are on the axial grid."""

    result: StudyResult
    maps: LabelMaps
    volumes: AlignedVolumes
    quality: StudyQuality
    channels: dict[str, np.ndarray]
    lesion_probability: np.ndarray | None


def analyze_study(study: Study, context: AnalysisContext, cache: StudyCache) -> StudyResult:
    """Measure the study, and save the arrays and report images that later steps need to `cache`."""
    measured = measure_study(study, context)
    result, maps = measured.result, measured.maps
    reference_channel = select_reference_channel(study, context.spec)
    liver_mask = context.tissues.get_liver_mask(maps.postprocessed)
    is_slice_shown = maps.with_small_lesions.any((1, 2)) | (liver_mask is None)
    for finding in result.findings:
        if finding.box_xyzxyz:
            is_slice_shown[convert_box_to_slices(finding.box_xyzxyz, result.axial_grid)[0]] = True
    images = embed_study_images(study.case, measured.volumes, reference_channel, is_slice_shown)
    appearance = StudyAppearance.from_arrays(
        measured.channels,
        reference_channel,
        result.axial_grid,
        liver_mask=liver_mask,
        lesion_probability=measured.lesion_probability,
    )
    cache.save(study.case, maps, images, appearance, measured.quality)
    return result


def measure_study(study: Study, context: AnalysisContext) -> MeasuredStudy:
    """Return the study's measurements, without writing a file."""
    has_necrosis_masks = context.has_necrosis_masks(study)
    tissues = TissueLabels.from_label_set(context.spec.labels, has_necrosis_masks=has_necrosis_masks)
    loader = context.spec.create_loader(study)
    volumes = _load_volumes(loader, context)
    grid = reorient_grid(volumes.grid)
    channels = {name: get_oriented_view(image) for name, image in volumes.channels.items()}
    label_map = create_label_map(study, volumes, grid, context)
    quality = _check_quality(volumes, label_map, tissues, context)
    boxes = _run_detector(loader, volumes, label_map, context)
    outline_mask = None
    if boxes and label_map.mask_source is not MaskSource.LABEL and tissues.labels.lesion_names:
        outline_mask = outline_boxes(boxes, label_map, volumes, channels, context, tissues)

    viability = assess_viability(study, volumes, channels, label_map, quality, context)
    instance_map, _ = label_connected_components(tissues.get_lesion_mask(label_map.with_small_lesions))
    maps = LabelMaps(
        with_small_lesions=label_map.with_small_lesions,
        postprocessed=label_map.postprocessed,
        instance_map=instance_map,
    )
    findings = measure_findings(
        maps,
        grid,
        tissues,
        is_viability_known=viability.method is not ViabilityMethod.UNKNOWN,
        is_necrosis_predicted=(label_map.mask_source, viability.method)
        == (MaskSource.SEGMENTER, ViabilityMethod.MASKS),
        channels=_select_aligned_channels(channels, volumes),
        lesion_probability=label_map.lesion_probability,
    )
    if any(flag.impact >= Impact.SUBTRACTION for flag in quality.flags):
        findings = [replace(finding, arterial_enhancement_percent=None) for finding in findings]
    liver_mask = tissues.get_liver_mask(maps.postprocessed)
    warnings = [
        *context.models.quality_warnings,
        *label_map.warnings,
        *_list_mask_warnings(label_map, liver_mask, findings),
    ]
    reason_kinds = {reason.kind for reason in (*label_map.not_evaluable_reasons, *viability.not_evaluable_reasons)}
    if volumes.get_failed_channels() and NoteKind.CHANNELS_NOT_ALIGNED not in reason_kinds:
        warnings.append(create_note(NoteKind.CHANNELS_NOT_ALIGNED, ", ".join(volumes.get_failed_channels())))
    result = StudyResult(
        volumes.grid,
        grid,
        merge_boxes(findings, boxes, instance_map, grid, outline_mask),
        liver_ml=None if liver_mask is None else compute_volume_ml(liver_mask, grid),
        mask_source=label_map.mask_source,
        confidence=label_map.confidence,
        viability=viability.method,
        viability_note=viability.description,
        not_evaluable_reasons=label_map.not_evaluable_reasons,
        viability_not_evaluable_reasons=viability.not_evaluable_reasons,
        warnings=warnings,
    )
    return MeasuredStudy(
        result=result,
        maps=maps,
        volumes=volumes,
        quality=quality,
        channels=channels,
        lesion_probability=label_map.lesion_probability,
    )


def _load_volumes(loader: StudyLoader, context: AnalysisContext) -> AlignedVolumes:
    """Load every channel that the study has. The models raise `InputError` if they need another."""
    study = loader.study
    segmenter = context.models.segmenter
    reference_channel = select_reference_channel(study, context.spec)
    needs_liver_mask = segmenter and segmenter.needs_liver_mask and not (study.label and context.table_labels)
    volumes = loader.load(
        context.spec.source.channels,
        reference_channel,
        labels=context.table_labels,
        with_liver_mask=bool(study.liver_mask or needs_liver_mask),
        allow_missing_channels=True,
    )
    _check_reference_channel(study, volumes, context)
    log_failed_registrations(study.case, volumes, reference_channel)
    return volumes


def _check_reference_channel(study: Study, volumes: AlignedVolumes, context: AnalysisContext) -> None:
    """Reject an ambiguous reference channel if a result combines the label map with the images; otherwise log it."""
    if volumes.label_map is None or not (ambiguity := context.spec.find_reference_ambiguity(study, volumes)):
        return
    uses_threshold = not context.has_necrosis_masks(study) and volumes.channels.keys() >= set(ENHANCEMENT_PHASES)
    has_lesions = context.tissues.get_lesion_mask(sitk.GetArrayViewFromImage(volumes.label_map)).any()
    if has_lesions and (uses_threshold or context.models.detector):
        raise InputError(ambiguity)
    logger.info(f"{ambiguity}. The sizes use only the label map, but its contours may be offset in the report.")


def _check_quality(
    volumes: AlignedVolumes, label_map: StudyLabelMap, tissues: TissueLabels, context: AnalysisContext
) -> StudyQuality:
    segmenter = context.models.segmenter if label_map.mask_source is MaskSource.SEGMENTER else None
    has_labels = label_map.mask_source or label_map.postprocessed.any()
    return check_images(
        volumes,
        label_map=label_map.grid.create_image(label_map.postprocessed) if has_labels else None,
        labels=tissues.labels,
        model=segmenter.metadata if segmenter else None,
    )


def _run_detector(
    loader: StudyLoader, volumes: AlignedVolumes, label_map: StudyLabelMap, context: AnalysisContext
) -> list[Finding]:
    """Return the detector's boxes. If the study lacks one of its channels but has a mask, add a warning instead."""
    if not (detector := context.models.detector):
        return []
    if missing_channels := [name for name in detector.channels if name not in volumes.channels]:
        if not label_map.mask_source:
            raise InputError(f"no file is given for the channel '{missing_channels[0]}', which the detector needs")
        label_map.warnings.append(create_note(NoteKind.DETECTOR_SKIPPED, ", ".join(missing_channels)))
        return []
    if detector.was_trained_on(loader.study):
        label_map.warnings.append(Note(NoteKind.DETECTOR_TRAINING_PATIENT))
    label_image = None
    shows_liver = context.models.segmenter or context.tissues.parenchyma_value in label_map.postprocessed
    if shows_liver and detector.needs_liver_mask:
        label_image = label_map.grid.create_image(label_map.with_small_lesions)
    liver_mask = resolve_liver_mask(loader, volumes, label_map=label_image)
    if detector.reference_channel != context.spec.reference_channel:
        volumes = loader.load(detector.channels, detector.reference_channel)
    return detect_lesions(detector, volumes, liver_mask, label_map.grid)


def _select_aligned_channels(channels: Mapping[str, np.ndarray], volumes: AlignedVolumes) -> dict[str, np.ndarray]:
    return {name: voxels for name, voxels in channels.items() if name not in volumes.get_failed_channels()}


def _list_mask_warnings(label_map: StudyLabelMap, liver_mask: np.ndarray | None, findings: list[Finding]) -> list[Note]:
    warnings = []
    if liver_mask is None and findings:
        warnings.append(Note(NoteKind.NO_LIVER_MASK))
    if liver_mask is not None and is_liver_truncated(liver_mask, label_map.grid):
        warnings.append(Note(NoteKind.LIVER_TRUNCATED))
    if any(finding.is_truncated and not finding.is_below_min_size for finding in findings):
        warnings.append(Note(NoteKind.LESION_TRUNCATED))
    stray_count = sum(finding.is_stray for finding in findings)
    if stray_count and label_map.mask_source is MaskSource.LABEL:
        warnings.append(create_note(NoteKind.STRAY_VOXELS, stray_count))
    if (tilt_degrees := compute_tilt_degrees(label_map.grid)) > MAX_TILT_DEGREES:
        warnings.append(create_note(NoteKind.SLICES_TILTED, f"{tilt_degrees:.0f}"))
    return warnings
