"""Converting studies to slices and COCO files for the detector."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.jobs import run_study_jobs
from liver_mri.cache.output_directory import OutputDirectory
from liver_mri.conversion.annotation_slices import SliceAnnotations
from liver_mri.conversion.lesion_classes import LesionClassifier
from liver_mri.conversion.screening import SCREENING_VERSION, screen_study, select_training_cases
from liver_mri.conversion.slice_boxes import SliceBox, iter_lesion_boxes, trace_polygons
from liver_mri.conversion.splits import SPLITS_FILE_NAME, assign_study_folds, create_splits
from liver_mri.data.labels import IGNORE_LABEL, LabelSet
from liver_mri.data.study import Study
from liver_mri.data.volumes import Volumes
from liver_mri.io.lesion_table import read_lesion_table
from liver_mri.io.source import read_source
from liver_mri.preprocessing.input_spec import Choices, resolve_input_spec
from liver_mri.preprocessing.liver_mask import LiverSegmenter, resolve_liver_mask
from liver_mri.preprocessing.slices import compute_slice_image_id, extract_slices, fill_slice_holes
from liver_mri.quality import StudyQuality
from liver_mri.quality.sparse_labels import DrawnSlices
from liver_mri.reporter import Reporter
from liver_mri.spatial.orientation import get_axial_array
from liver_mri.visualization.registration_qc import write_registration_figure
from liver_mri_core.boxes import convert_xywh_to_xyxy
from liver_mri_core.coco import CocoAnnotation, CocoCategory, CocoFile, CocoImage, CocoInfo, read_coco
from liver_mri_core.errors import InputError
from liver_mri_core.json_file import write_json
from liver_mri_core.metadata import DatasetMetadata
from liver_mri_core.morphology import label_connected_components, select_labels
from liver_mri_core.slice_io import SLICE_SUFFIX, write_slice

logger = logging.getLogger(__name__)

LIVER_TOLERANCE_PIXELS = 0.5


@dataclass(frozen=True, kw_only=True)
class CocoExportOptions:
    """The options of `liver-mri convert mmdet` that are not input `Choices`."""

    validation_fold: int | None = 0  # None trains on all patients
    lesion_table: Path | None = None
    annotation_directory: Path | None = None  # `liver-mri slices` output with LabelImg files, in place of label maps
    unannotated_are_empty: bool = False
    liver_segmenter: LiverSegmenter | None = None
    include_flagged: bool = False  # train on studies that fail a quality check
    overwrite: bool = False


@dataclass(frozen=True, kw_only=True)
class _ConvertedCase:
    quality: StudyQuality
    width: int
    height: int
    slice_indices: list[int]
    boxes: list[SliceBox]
    spacing_mm: tuple[float, float, float] | None  # None if slices are left out, since some then lack neighbors
    liver_polygons: list[list[list[float]]] | None  # for each slice of the study, if its liver is known
    liver_intensity: list[float] | None


def convert_to_coco(
    source_path: Path, output_directory: Path, choices: Choices, options: CocoExportOptions, reporter: Reporter
) -> None:
    """Write every slice of each study, with a box for each lesion on it, and a COCO file for each split."""
    annotations = None
    if options.annotation_directory:
        annotations = SliceAnnotations(
            options.annotation_directory, choices.classes, reporter, unannotated_are_empty=options.unannotated_are_empty
        )
        choices = replace(choices, reference=annotations.manifest.channel)
    spec = resolve_input_spec(read_source(source_path), choices)
    studies = spec.source.studies
    if annotations:
        labeled_cases = set(annotations.by_case)
        if unlisted_cases := ", ".join(sorted(labeled_cases - studies.keys())):
            raise InputError(f"{source_path}: has no row for {unlisted_cases}, on whose slices boxes were drawn")
    else:
        labeled_cases = {case for case, study in studies.items() if study.label}
        if not spec.labels.lesion_names:
            raise InputError(
                f"{source_path}: the labels {spec.labels} have no lesion to draw boxes around; see --lesion-labels"
            )
    lesion_rows = read_lesion_table(options.lesion_table, studies) if options.lesion_table else {}
    classifier = None if annotations else LesionClassifier(spec, lesion_rows, choices.classes)
    segmenter = options.liver_segmenter
    is_liver_masked = bool(segmenter) or any(study.liver_mask for study in studies.values())

    def write_case(study: Study, staging_directory: Path) -> _ConvertedCase:
        case = study.case
        loader = spec.create_loader(study)
        volumes = spec.load_volumes(loader, with_liver_mask=is_liver_masked and bool(study.liver_mask or not segmenter))
        liver_mask = resolve_liver_mask(loader, volumes, segmenter=segmenter)
        grid, stack = extract_slices(volumes, spec.source.channels, liver_mask)
        screening = screen_study(study, volumes, spec)
        is_slice_labeled = _find_labeled_slices(volumes, spec.labels, screening.drawn_slices)
        if stack.liver_mask is None and volumes.label_map is not None and is_slice_labeled.all():
            stack = replace(stack, liver_mask=_select_labeled_liver(volumes.label_map, spec.labels))
        slices = stack.slices
        slice_indices = list(range(len(slices)))
        boxes: list[SliceBox] = []
        if annotations and case in labeled_cases:
            slice_indices, boxes = annotations.create_boxes(case, grid)
            if omitted_count := len(slices) - len(slice_indices):
                logger.info(
                    f"{case}: {omitted_count} slices have no XML file and are left out; see --unmarked-are-empty."
                )
        elif classifier and volumes.label_map is not None:
            slice_indices = np.flatnonzero(is_slice_labeled).tolist()
            if not slice_indices:
                raise InputError(f"{study.label}: is not drawn on the whole of any axial slice")
            boxes = _create_label_boxes(study, volumes.label_map, spec.labels, classifier)
            boxes = [box for box in boxes if is_slice_labeled[box.slice_index]]
        visible_ids = {box.lesion_id for box in boxes if _has_nonzero_pixels(box, slices)}
        if hidden_count := len({box.lesion_id for box in boxes} - visible_ids):
            logger.info(f"{case}: {hidden_count} lesion(s) lie outside the liver mask, and will count as missed.")
        (staging_directory / "images").mkdir()
        for slice_index in slice_indices:
            write_slice(staging_directory / "images" / _get_slice_file_name(case, slice_index), slices[slice_index])
        write_registration_figure(staging_directory / f"alignment/{case}.png", case, volumes, spec.reference_channel)
        liver_polygons = None
        if stack.liver_mask is not None:
            liver_polygons = [
                trace_polygons(plane, tolerance_pixels=LIVER_TOLERANCE_PIXELS) for plane in stack.liver_mask
            ]
        return _ConvertedCase(
            quality=screening.quality,
            width=grid.size[0],
            height=grid.size[1],
            slice_indices=slice_indices,
            boxes=boxes,
            spacing_mm=stack.spacing_mm if len(slice_indices) == len(slices) else None,
            liver_polygons=liver_polygons,
            liver_intensity=stack.compute_liver_intensity(),
        )

    def get_settings(study: Study) -> object:
        liver_key = is_liver_masked, segmenter and segmenter.fingerprint
        annotation_key = annotations and annotations.get_cache_key(study.case)
        class_key = classifier.get_cache_key(study) if classifier else choices.classes
        return spec.cache_key, class_key, liver_key, annotation_key, SCREENING_VERSION

    with OutputDirectory(output_directory, overwrite=options.overwrite) as output:
        index_path = output_directory / "annotations/all.json"
        previous_metadata = read_coco(index_path).info.metadata if index_path.exists() else None
        fold_by_patient = assign_study_folds([studies[case] for case in labeled_cases], previous_metadata)
        converted = run_study_jobs(
            output,
            spec.source,
            write_case,
            _ConvertedCase,
            reporter,
            description="Converting",
            get_settings=get_settings,
        )
        quality_by_case = {case: content.quality for case, content in converted.items() if case in labeled_cases}
        fit_cases = select_training_cases(quality_by_case, studies, reporter, include_flagged=options.include_flagged)
        flagged_cases = quality_by_case.keys() - fit_cases
        if not converted.keys() - flagged_cases:
            raise InputError(f"{source_path}: no case could be converted")
        output.remove_stale_cases(converted)
        converted = {case: content for case, content in converted.items() if case not in flagged_cases}
        metadata = spec.create_metadata(converted, fold_by_patient)
        metadata.is_liver_masked = is_liver_masked
        if segmenter:
            validation_studies = [
                studies[case]
                for case in labeled_cases
                if fold_by_patient[studies[case].patient] == options.validation_fold
            ]
            if seen_count := sum(
                not study.liver_mask and segmenter.was_trained_on(study) for study in validation_studies
            ):
                logger.warning(
                    f"The segmenter was trained on the patients of {seen_count} validation studies, so scores on "
                    "val.json will be too high. Use a segmenter that holds out the same fold."
                )
        output.run_job(
            "index",
            partial(
                _write_annotation_files, converted, labeled_cases & converted.keys(), metadata, options.validation_fold
            ),
        )
    logger.info(f"The data set is in {output_directory}.")


def _get_slice_file_name(case: str, slice_index: int) -> str:
    return f"{case}_{slice_index:04d}{SLICE_SUFFIX}"


def _has_nonzero_pixels(box: SliceBox, slices: np.ndarray) -> bool:
    left, top, right, bottom = map(int, convert_xywh_to_xyxy(box.box_xywh))
    return bool(slices[box.slice_index, :, top : bottom + 1, left : right + 1].any())


def _find_labeled_slices(volumes: Volumes, labels: LabelSet, drawn_slices: DrawnSlices | None) -> np.ndarray:
    """Return whether each axial slice is free of undrawn voxels, and of voxels with the ignore label."""
    grid = volumes.grid
    is_unknown = drawn_slices.create_undrawn_mask(grid) if drawn_slices else np.zeros(grid.size[::-1], bool)
    if volumes.label_map is not None and IGNORE_LABEL in labels.value_by_name:
        is_unknown |= sitk.GetArrayViewFromImage(volumes.label_map) == labels.value_by_name[IGNORE_LABEL]
    return ~get_axial_array(grid.create_image(is_unknown.view(np.uint8))).any((1, 2))


def _select_labeled_liver(label_map: sitk.Image, labels: LabelSet) -> np.ndarray | None:
    """Return the axial (z, y, x) foreground, if the label map has one organ and its lesions."""
    organ_values = [value for value in labels.tissue_values.values() if value not in labels.lesion_values]
    voxels = get_axial_array(label_map)
    if len(organ_values) != 1 or not (voxels == organ_values[0]).any():
        return None
    return fill_slice_holes(select_labels(voxels, list(labels.tissue_values.values())))


def _create_label_boxes(
    study: Study, label_map: sitk.Image, labels: LabelSet, classifier: LesionClassifier
) -> list[SliceBox]:
    lesion_mask = select_labels(get_axial_array(label_map), labels.lesion_values)
    instance_map, voxel_counts = label_connected_components(lesion_mask)
    instance_ids = range(1, len(voxel_counts) + 1)
    class_names = {instance_id: classifier.get_class_name(study, instance_id) for instance_id in instance_ids}
    boxes = iter_lesion_boxes(instance_map, class_names)
    return [replace(box, lesion_id=classifier.get_lesion_number(study, box.lesion_id)) for box in boxes]


def _write_annotation_files(
    converted: Mapping[str, _ConvertedCase],
    labeled_cases: set[str],
    metadata: DatasetMetadata,
    validation_fold: int | None,
    directory: Path,
) -> None:
    coco = _create_coco(converted, metadata)
    validation_cases = {
        case for case in labeled_cases if metadata.fold_by_patient[metadata.patient_by_case[case]] == validation_fold
    }
    if validation_fold is not None and validation_cases in (set(), labeled_cases):
        logger.info(f"Fold {validation_fold} would leave no validation or no training patient, so val.json is empty.")
        validation_cases = set()
    training_cases = labeled_cases - validation_cases
    test_cases = converted.keys() - labeled_cases
    cases_by_split = {"train": training_cases, "val": validation_cases, "all": labeled_cases, "test": test_cases}
    for split, cases in cases_by_split.items():
        split_coco = coco.select_images([image for image in coco.images if image.case in cases])
        write_json(directory / f"annotations/{split}.json", split_coco.to_json(), indent=None)
    write_json(directory / SPLITS_FILE_NAME, create_splits(labeled_cases, metadata))
    logger.info(
        f"{len(training_cases)} training, {len(validation_cases)} validation and {len(test_cases)} test studies, "
        f"with {len(coco.annotations)} boxes ({', '.join(coco.get_class_names().values())})."
    )


def _create_coco(converted: Mapping[str, _ConvertedCase], metadata: DatasetMetadata) -> CocoFile:
    class_names = sorted({box.class_name for content in converted.values() for box in content.boxes})
    category_ids = {name: category_id for category_id, name in enumerate(class_names, 1)}
    categories = [CocoCategory(id=category_id, name=name) for name, category_id in category_ids.items()]
    coco = CocoFile(info=CocoInfo(metadata=metadata), images=[], categories=categories)
    for case, content in sorted(converted.items()):
        coco.images += [
            CocoImage(
                id=compute_slice_image_id(case, slice_index),
                file_name=_get_slice_file_name(case, slice_index),
                width=content.width,
                height=content.height,
                patient=metadata.patient_by_case[case],
                case=case,
                slice=slice_index,
                spacing_mm=content.spacing_mm,
                liver=content.liver_polygons[slice_index] if content.liver_polygons else None,
                liver_intensity=content.liver_intensity,
            )
            for slice_index in content.slice_indices
        ]
        coco.annotations += [
            CocoAnnotation(
                image_id=compute_slice_image_id(case, box.slice_index),
                category_id=category_ids[box.class_name],
                bbox=box.box_xywh,
                iscrowd=int(box.is_ignored),
                segmentation=box.polygons,
                lesion=box.lesion_id,
            )
            for box in content.boxes
        ]
    return coco
