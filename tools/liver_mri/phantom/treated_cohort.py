"""A seeded cohort of patients under treatment, and its case table."""

import string
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.cache.output_directory import OutputDirectory, get_case_job_name
from liver_mri.phantom.scenarios import Scenario
from liver_mri.phantom.study_files import TABLE_COLUMNS, write_case_table, write_study_files
from liver_mri.phantom.treated_patient import sample_treated_patient, simulate_visit
from liver_mri.phantom.tumor_shapes import list_label_maps, read_tumor_shapes
from liver_mri.reporter import Reporter

TREATED_TABLE_COLUMNS = (*TABLE_COLUMNS, "treatment_date", "age", "tumour_type", "scenario")


@dataclass(frozen=True, kw_only=True)
class TreatedCohortOptions:
    """The options of `liver-mri phantom --patients` that decide a patient's files."""

    seed: int
    size_xyz: Sequence[int]
    dicom: bool = False
    has_motion: bool = True
    is_single_visit: bool = False


def write_treated_cohort(
    output_directory: Path,
    patient_count: int,
    options: TreatedCohortOptions,
    reporter: Reporter,
    *,
    shapes_directory: Path | None = None,
    overwrite: bool = False,
) -> Path:
    """Write the cohort, and return the path of its case table. A larger cohort begins with the smaller one."""
    shape_paths = list_label_maps(shapes_directory) if shapes_directory else []
    patient_indices = {_get_patient_id(options.seed, index): index for index in range(patient_count)}
    with OutputDirectory(output_directory, overwrite=overwrite) as output:

        def run_patient_job(patient_index: int) -> list[dict[str, str]]:
            shape_path = shape_paths[patient_index % len(shape_paths)] if shape_paths else None
            return output.run_cached_job(
                get_case_job_name(_get_patient_id(options.seed, patient_index)),
                compute_fingerprint(filter(None, [shape_path]), options),
                partial(_write_patient, patient_index, shape_path, options),
                list[dict[str, str]],
            )

        rows_by_patient = reporter.map_concurrently(patient_indices, "Simulating", run_patient_job)
        return write_case_table(
            output, TREATED_TABLE_COLUMNS, [row for rows in rows_by_patient.values() for row in rows]
        )


def _get_patient_id(seed: int, patient_index: int) -> str:
    return f"s{seed}t{patient_index + 1:03d}"


def _write_patient(
    patient_index: int, shape_path: Path | None, options: TreatedCohortOptions, directory: Path
) -> list[dict[str, str]]:
    """Write the patient's files below `directory`, and return their rows of the case table."""
    shapes = read_tumor_shapes(shape_path) if shape_path else []
    patient = sample_treated_patient(options.seed, patient_index, options.size_xyz, shapes)
    patient_id = _get_patient_id(options.seed, patient_index)
    visits = list(zip(string.ascii_lowercase, patient.visits))
    if options.is_single_visit:
        # The last visits of one cycle show every outcome; the next cycle supplies untreated tumors.
        is_baseline_cycle = patient_index // len(Scenario) % 2
        visits = [visits[0 if is_baseline_cycle else -1]]
    patient_cells = {
        "diagnosis": "malignant",
        "treatment_date": str(patient.treatment_date),
        "age": str(patient.age_years),
        "tumour_type": patient.tumor_type.name.lower(),
        "scenario": patient.scenario.value,
    }
    rows = []
    for suffix, visit in visits:
        images = simulate_visit(patient.anatomy, visit, has_motion=options.has_motion)
        row = write_study_files(
            directory, images, case=f"{patient_id}_{suffix}", patient=patient_id, date=visit.date, dicom=options.dicom
        )
        rows.append(row | patient_cells)
    return rows
