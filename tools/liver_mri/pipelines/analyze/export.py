"""The output files of each study: masks, the report and, on request, DICOM."""

import logging
from collections.abc import Callable, Collection, Sequence
from enum import StrEnum
from functools import lru_cache, partial
from pathlib import Path
from types import NoneType

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.cache.output_directory import OutputDirectory, get_case_job_name
from liver_mri.data.study import ImageLocation
from liver_mri.io.dicom.index import list_source_instances
from liver_mri.io.image import list_image_files, write_image
from liver_mri.io.slicer import write_slicer_segmentation
from liver_mri.measurement.results import LabelMaps, MaskSource, StudyResult, ViabilityMethod
from liver_mri.pipelines.analyze.context import AnalysisContext
from liver_mri.pipelines.analyze.settings import Settings
from liver_mri.pipelines.analyze.study_cache import StudyCache
from liver_mri.preprocessing.reference_channel import select_reference_channel
from liver_mri.reporter import Reporter
from liver_mri.reporting.html import get_report_path
from liver_mri.reporting.study_report import MAX_ILLUSTRATED_FOLLOW_UPS, StudyReport
from liver_mri.reporting.svg import StudyView
from liver_mri.response.criteria import create_criteria
from liver_mri.response.results import Visit
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.errors import InputError
from liver_mri_core.warning_filter import suppress_warnings

logger = logging.getLogger(__name__)

MASKS_DIRECTORY_NAME = "masks"


class CaseJob(StrEnum):
    """The suffixes that make a case into the names of its jobs. A case id contains no slash."""

    MEASUREMENT = ""
    TRACKING = "/lesions"
    MASKS = "/masks"
    REPORT = "/report"
    DICOM = "/dicom"


class AnalysisWriter:
    """Writes each output as a separate cached job, so that one edited file does not block the others."""

    def __init__(
        self, output: OutputDirectory, context: AnalysisContext, settings: Settings, reporter: Reporter
    ) -> None:
        self._output = output
        self._context = context
        self._settings = settings
        self._reporter = reporter
        self._cache = StudyCache(output.path)
        self._criteria = create_criteria(settings.qeasl)

    def write_visits(self, visits: Sequence[Visit], input_fingerprint: str) -> None:
        """Write the files of one patient's visits. `input_fingerprint` covers the cached maps and images of all."""
        spec = self._context.spec
        report_fingerprint = compute_fingerprint([], input_fingerprint, visits, self._settings.qeasl)
        visit_by_case = {visit.case: visit for visit in visits}

        @lru_cache(MAX_ILLUSTRATED_FOLLOW_UPS + 2)  # successive reports share the baseline and the recent visits
        def load_view(case: str) -> StudyView:
            return self._load_view(visit_by_case[case])

        for visit in visits:
            if (result := visit.study_result) is None:
                continue
            cached_paths = self._cache.get_paths(visit.case)
            finding_indices = sorted(lesion.finding_index for lesion in visit.lesions)
            masks_fingerprint = compute_fingerprint(cached_paths, finding_indices, result, self._context.tissues)
            self._run_case_job(visit, CaseJob.MASKS, masks_fingerprint, partial(self._write_masks, visit, result))
            self._run_case_job(
                visit, CaseJob.REPORT, report_fingerprint, partial(self._write_report, visit, result, visits, load_view)
            )
            if self._settings.dicom_out:
                study = spec.source.studies[visit.case]
                location = study.get_channel(select_reference_channel(study, spec))
                dicom_fingerprint = compute_fingerprint(
                    [*cached_paths, *list_image_files(location)], visit, self._context.cache_key
                )
                self._run_case_job(
                    visit, CaseJob.DICOM, dicom_fingerprint, partial(self._write_dicom, visit, result, location)
                )

    def remove_stale_files(self, current_cases: Collection[str]) -> None:
        """With `overwrite`, delete the files of all other cases. Log the outdated files that remain."""
        directory = self._output.path
        current_reports = {directory / get_report_path(case) for case in current_cases}
        if self._settings.overwrite:
            self._output.remove_stale_cases([case + job for case in current_cases for job in CaseJob])
        elif stale_reports := set(directory.glob(get_report_path("*"))) - current_reports:
            logger.info(
                f"{len(stale_reports)} earlier case(s) are refused or no longer listed; "
                "--overwrite deletes their files."
            )
        if not self._settings.dicom_out and any(directory.glob("dicom/*.dcm")):
            logger.info(f"{directory / 'dicom'} is from an earlier run; it names patients, and may be out of date.")

    def _run_case_job(self, visit: Visit, job: CaseJob, fingerprint: str, write: Callable[[Path], None]) -> None:
        try:
            self._output.run_cached_job(
                get_case_job_name(visit.case + job), fingerprint, write, NoneType, count_if_skipped=False
            )
        except InputError as error:
            self._reporter.report_error(f"{visit.case}: {error}")

    def _write_masks(self, visit: Visit, result: StudyResult, staging_directory: Path) -> None:
        """Write NIfTI and 3D Slicer files on the reference channel's grid, unless nothing was segmented."""
        image = create_label_image(visit, self._cache.load_maps(visit.case))
        if result.mask_source is None and not sitk.GetArrayViewFromImage(image).any():
            return
        tissues = self._context.tissues
        directory = staging_directory / MASKS_DIRECTORY_NAME
        write_image(directory / f"{visit.case}.nii.gz", image)
        write_slicer_segmentation(
            directory / f"{visit.case}.seg.nrrd", image, tissues.labels.value_by_name, tissues.get_colors()
        )

    def _write_report(
        self,
        visit: Visit,
        result: StudyResult,
        visits: Sequence[Visit],
        load_view: Callable[[str], StudyView],
        staging_directory: Path,
    ) -> None:
        report = StudyReport(
            visit=visit,
            result=result,
            visits=visits,
            criteria=self._criteria,
            model_names=self._context.models.display_names,
        )
        report.write(staging_directory / get_report_path(visit.case), load_view)

    def _load_view(self, visit: Visit) -> StudyView:
        assert visit.study_result, "a rejected study has no lesion to draw"
        maps = self._cache.load_maps(visit.case)
        return StudyView(
            grid=visit.study_result.axial_grid,
            images=self._cache.load_images(visit.case),
            label_map=_create_final_label_map(visit, maps),
            instance_map=maps.instance_map,
            tissues=self._context.tissues,
        )

    def _write_dicom(self, visit: Visit, result: StudyResult, location: ImageLocation, staging_directory: Path) -> None:
        from liver_mri.io.dicom.seg_writer import create_dicom_segmentation, list_segments, read_source_headers
        from liver_mri.reporting.dicom_sr import create_measurement_report

        if not location.is_dicom:
            raise InputError(f"{location}: is not DICOM, so --dicom-out has no source images to refer to")
        maps = self._cache.load_maps(visit.case)
        label_map = _create_final_label_map(visit, maps)
        if not label_map.any():  # DICOM has no empty segmentation
            logger.info(f"{visit.case}: nothing is outlined, so no DICOM file is written.")
            return
        source_headers = read_source_headers(list_source_instances(location))
        tissues = self._context.tissues
        benign_ids = [lesion.finding_index + 1 for lesion in visit.lesions if lesion.is_benign_or_cyst_like]
        liver_mask = tissues.get_liver_mask(maps.postprocessed)
        segments = list_segments(
            label_map, tissues, liver_mask=liver_mask, benign_mask=np.isin(maps.instance_map, benign_ids)
        )
        try:
            with suppress_warnings():  # highdicom's warnings about the source would print names
                segmentation = create_dicom_segmentation(
                    source_headers, segments, result.axial_grid, result.grid, _get_algorithm_type(result)
                )
                report = create_measurement_report(source_headers, segmentation, visit)
        except (ValueError, AttributeError) as error:  # highdicom raises these for missing source attributes
            raise InputError(f"{location}: no DICOM segmentation can refer to this series ({error})") from error
        (staging_directory / "dicom").mkdir()
        segmentation.dataset.save_as(staging_directory / f"dicom/{visit.case}.seg.dcm")
        report.save_as(staging_directory / f"dicom/{visit.case}.sr.dcm")


def _get_algorithm_type(result: StudyResult) -> str:
    if result.mask_source is not MaskSource.LABEL:
        return "AUTOMATIC"
    return "SEMIAUTOMATIC" if result.viability is ViabilityMethod.THRESHOLD else "MANUAL"


def _create_final_label_map(visit: Visit, maps: LabelMaps) -> np.ndarray:
    """Return the post-processed label map, plus the small lesions that tracking or the detector has confirmed."""
    is_reported = np.isin(maps.instance_map, [lesion.finding_index + 1 for lesion in visit.lesions])
    return np.where(is_reported, maps.with_small_lesions, maps.postprocessed)


def create_label_image(visit: Visit, maps: LabelMaps) -> sitk.Image:
    """Return the label map that is exported for a measured visit, on the grid of its reference channel."""
    result = visit.study_result
    assert result, "a rejected study has no label map"
    axial_image = result.axial_grid.create_image(_create_final_label_map(visit, maps))
    return resample_to_grid(axial_image, result.grid, sitk.sitkNearestNeighbor)
