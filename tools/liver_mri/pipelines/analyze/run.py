"""`liver-mri analyze`: every study of a source, then every patient."""

import logging
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from liver_mri.cache.jobs import run_study_jobs
from liver_mri.cache.output_directory import OutputDirectory
from liver_mri.cohort.covariates import assign_groups, resolve_covariate_name
from liver_mri.cohort.patient import Patient
from liver_mri.cohort.reader_table import apply_reader_decisions, read_reader_table, reassess_without_excluded_visits
from liver_mri.data.study import Study
from liver_mri.io.lesion_table import read_lesion_table
from liver_mri.io.path_input import PathInput, convert_to_path
from liver_mri.io.source import open_source
from liver_mri.measurement.results import StudyResult
from liver_mri.pipelines.analyze.cohort_export import write_cohort_files
from liver_mri.pipelines.analyze.context import create_context
from liver_mri.pipelines.analyze.export import MASKS_DIRECTORY_NAME, AnalysisWriter
from liver_mri.pipelines.analyze.patient import assess_visits, track_visits
from liver_mri.pipelines.analyze.settings import Settings
from liver_mri.pipelines.analyze.study import analyze_study
from liver_mri.pipelines.analyze.study_cache import StudyCache
from liver_mri.reporter import Reporter
from liver_mri.reporting.html import INDEX_FILE_NAME
from liver_mri.reporting.tables import ResultTable, TableName, create_result_tables
from liver_mri.response.criteria import create_criteria
from liver_mri.response.results import Visit
from liver_mri.response.schedule import order_visits
from liver_mri_core.errors import InputError
from liver_mri_core.thread_pool import CONCURRENT_STUDY_COUNT, open_thread_pool

if TYPE_CHECKING:
    import pandas as pd

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Analysis:
    """`index` is the cohort page. `visits` is keyed by case. `refusals` has a message for each rejected input."""

    index: Path
    visits: dict[str, Visit] = field(repr=False)
    refusals: list[str]
    _tables: dict[TableName, ResultTable] = field(repr=False)

    @cached_property
    def lesions(self) -> pd.DataFrame:
        """`lesions.csv`: a row for each lesion of each study."""
        return self._tables[TableName.LESIONS].create_dataframe()

    @cached_property
    def studies(self) -> pd.DataFrame:
        """`studies.csv`: a row for each study."""
        return self._tables[TableName.STUDIES].create_dataframe()

    @cached_property
    def response(self) -> pd.DataFrame:
        """`response.csv`: a row for each follow-up and criterion."""
        return self._tables[TableName.RESPONSE].create_dataframe()

    @cached_property
    def patients(self) -> pd.DataFrame:
        """`patients.csv`: a row for each patient and criterion."""
        return self._tables[TableName.PATIENTS].create_dataframe()


class _LoggingReporter(Reporter):
    def report_error(self, message: str) -> None:
        super().report_error(message)
        logger.warning(message)


def analyze(
    source: PathInput | pd.DataFrame,
    output: PathInput,
    settings: Settings | None = None,
    *,
    reporter: Reporter | None = None,
) -> Analysis:
    """Measure and report on a case table, data set or DICOM export, as `liver-mri analyze` does.

    The input images of at most two studies are in memory at a time.

    Args:
        source: A case table, a Decathlon or nnU-Net raw directory, or a DICOM export. The paths in a DataFrame are
            relative to the working directory.
        output: The output directory. It is created if it does not exist, and up-to-date studies in it are skipped.
        settings: By default, the case table's label maps are measured, and no model is loaded.
        reporter: Receives the progress and each error. By default, errors are collected, and logged as warnings.

    Raises:
        InputError: No study can be analyzed. Errors in single studies are listed in the result's `refusals`.
    """
    source_input, output_path = convert_to_path(source), convert_to_path(output)
    settings = settings or Settings()
    reporter = reporter or _LoggingReporter()
    if settings.dicom_out and not find_spec("highdicom"):
        raise InputError("--dicom-out needs highdicom: pip install --no-deps highdicom")
    _check_tables_are_not_outputs([source_input, settings.lesion_table, settings.reader_table], output_path)
    opened_source = open_source(source_input, output_path, reporter, keep_names=settings.keep_names)
    group_by = _resolve_group_by(settings.group_by, opened_source.studies)
    context = create_context(opened_source, settings)
    studies = context.spec.source.studies
    _check_masks_are_not_outputs(studies.values(), output_path)
    lesion_rows = (
        {} if settings.lesion_table is None else read_lesion_table(convert_to_path(settings.lesion_table), studies)
    )
    decisions = (
        {} if settings.reader_table is None else read_reader_table(convert_to_path(settings.reader_table), studies)
    )
    studies_by_patient: dict[str, list[Study]] = {}
    for study in studies.values():
        studies_by_patient.setdefault(study.patient, []).append(study)

    criteria = create_criteria(settings.qeasl)

    def write_study(study: Study, staging_directory: Path) -> StudyResult:
        return analyze_study(study, context, StudyCache(staging_directory))

    with (
        OutputDirectory(output_path, overwrite=settings.overwrite) as directory,
        open_thread_pool(CONCURRENT_STUDY_COUNT) as pool,
    ):
        results = run_study_jobs(
            directory,
            context.spec.source,
            write_study,
            StudyResult,
            reporter,
            description="Measuring",
            get_settings=context.get_study_cache_key,
        )
        writer = AnalysisWriter(directory, context, settings, reporter)
        patients = []
        schedules = [order_visits(patient_studies, results) for patient_studies in studies_by_patient.values()]
        tracked = pool.map(partial(track_visits, context=context, output=directory), schedules)
        for patient_studies, (timeline, input_fingerprint) in zip(
            reporter.track(studies_by_patient.values(), "Reporting"), tracked
        ):
            timeline = assess_visits(timeline, studies, lesion_rows, settings, StudyCache(output_path), reporter)
            reassessed_timeline = reassess_without_excluded_visits(timeline, decisions, criteria)
            patient = Patient(
                visits=apply_reader_decisions(reassessed_timeline, decisions, reporter),
                computed_visits=timeline,
                studies={study.case: study for study in patient_studies},
            )
            writer.write_visits(patient.visits, input_fingerprint)
            patients.append(patient)
        tables = create_result_tables(patients, criteria)
        write_cohort_files(
            directory, patients, tables, context=context, criteria=criteria, group_by=group_by, reporter=reporter
        )
        writer.remove_stale_files(results)
    visits = {visit.case: visit for patient in patients for visit in patient.visits}
    lesion_count = sum(len(visit.lesions) for visit in visits.values())
    index_path = output_path / INDEX_FILE_NAME
    logger.info(f"{lesion_count} lesion(s) in {len(results)} of {len(visits)} studies. Open {index_path}")
    return Analysis(index_path, visits, reporter.errors, tables)


def _resolve_group_by(name: str | None, studies: Mapping[str, Study]) -> str | None:
    """Return the covariate's normalized name. Raise `InputError` now, before any measuring, if it makes no groups."""
    if not name:
        return None
    name = resolve_covariate_name(name, studies.values())
    assign_groups(name, {case: study.covariates.get(name, "") for case, study in studies.items()})
    return name


def _check_tables_are_not_outputs(inputs: Iterable[object], output_path: Path) -> None:
    table_paths = [(output_path / name).resolve() for name in TableName]
    for path in inputs:
        if isinstance(path, Path) and path.resolve() in table_paths:
            raise InputError(f"{path}: is an input, and this run would write over it; move it or rename it")


def _check_masks_are_not_outputs(studies: Iterable[Study], output_path: Path) -> None:
    masks_directory = (output_path / MASKS_DIRECTORY_NAME).resolve()
    for study in studies:
        for location in (study.label, study.liver_mask):
            if location and location.path.resolve().parent == masks_directory:
                raise InputError(
                    f"{location}: is an input, and this run would write over it; move it or change --output"
                )
