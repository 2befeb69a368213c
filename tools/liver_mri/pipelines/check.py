"""`liver-mri check`: read a source as the converters would, and write nothing."""

import logging
from pathlib import Path
from tempfile import TemporaryDirectory

import SimpleITK as sitk

from liver_mri.conversion.image_dataset import check_split
from liver_mri.conversion.screening import describe_flagged_studies, screen_study
from liver_mri.data.study import Source, Study
from liver_mri.io.dicom.inventory import write_inventory
from liver_mri.io.image_dataset import ImageDataset, clip_annotations, read_dataset_image, read_image_dataset
from liver_mri.io.source import SourceFormat, detect_source_format, read_source
from liver_mri.preprocessing.input_spec import Choices, resolve_input_spec
from liver_mri.quality import StudyQuality
from liver_mri.reporter import Reporter
from liver_mri_core.coco import CocoImage
from liver_mri_core.errors import InputError
from liver_mri_core.morphology import select_labels

logger = logging.getLogger(__name__)


def check_source(source_path: Path, choices: Choices, reporter: Reporter) -> None:
    """Report every problem of the source to `reporter`."""
    match detect_source_format(source_path):
        case SourceFormat.IMAGE_DATASET:
            _check_image_dataset(source_path, choices, reporter)
        case SourceFormat.DICOM_EXPORT:
            with TemporaryDirectory() as temporary_directory:
                table_path = Path(temporary_directory, "cases.csv")
                dicom_index = write_inventory(source_path, table_path, reporter, log_summary=False)
                _check_studies(read_source(table_path, dicom_index=dicom_index), choices, reporter)
        case _:
            _check_studies(read_source(source_path), choices, reporter)
    logger.info(f"{len(reporter.errors)} problem(s)." if reporter.errors else "No problems.")


def _check_studies(source: Source, choices: Choices, reporter: Reporter) -> None:
    spec = resolve_input_spec(source, choices)
    with_liver_mask = any(study.liver_mask for study in source.studies.values())
    has_diagnoses = any(study.diagnosis for study in source.studies.values())
    for study in source.studies.values():
        for date_error in filter(None, (study.date_error, study.treatment_date_error)):
            reporter.report_error(f"{study.case}: {date_error}")

    def check_study(study: Study) -> StudyQuality:
        volumes = spec.load_volumes(
            spec.create_loader(study), allow_missing_channels=True, with_liver_mask=with_liver_mask
        )
        shifts = [
            f"{name} {registration.shift_mm:.1f} mm"
            for name, registration in volumes.registrations.items()
            if registration.is_applied
        ]
        if shifts:
            logger.info(f"{study.case}: alignment would move {', '.join(shifts)}.")
        if has_diagnoses and not study.diagnosis and volumes.label_map is not None:
            lesion_mask = select_labels(sitk.GetArrayViewFromImage(volumes.label_map), spec.labels.lesion_values)
            if lesion_mask.any():
                logger.info(f"{study.case}: has a lesion and no diagnosis, which `convert mmdet` needs.")
        return screen_study(study, volumes, spec).quality

    quality_by_case = reporter.map_concurrently(source.studies, "Checking", check_study)
    for case, description in describe_flagged_studies(quality_by_case, source.studies).items():
        reporter.report_error(f"{case}: {description}")


def _check_image_dataset(directory: Path, choices: Choices, reporter: Reporter) -> None:
    dataset = read_image_dataset(directory, reporter, choices.classes, choices.patient_pattern)
    for path in dataset.unannotated_paths.values():
        logger.info(f"{path}: has no XML file, so it would be left out.")
    for split in dataset.coco_by_split:
        _check_images(dataset, split, reporter)
    try:
        check_split(directory, dataset)
    except InputError as error:
        reporter.report_error(str(error))


def _check_images(dataset: ImageDataset, split: str, reporter: Reporter) -> None:
    coco = dataset.coco_by_split[split]
    annotations_by_image = coco.group_annotations_by_image()

    def check_image(image: CocoImage) -> None:
        path = dataset.image_paths[split, image.id]
        image.height, image.width = read_dataset_image(path, image).shape[:2]
        list(clip_annotations(annotations_by_image[image.id], image, path))  # logs the boxes that have no area

    reporter.map_collecting_errors(
        {f"image {image.id}": image for image in coco.images}, f"Checking {split}", check_image
    )
