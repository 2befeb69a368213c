"""A seeded cohort of phantom studies and its case table."""

import datetime
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.cache.output_directory import OutputDirectory, get_case_job_name
from liver_mri.phantom.acquisition import simulate_acquisition
from liver_mri.phantom.anatomy import sample_anatomy
from liver_mri.phantom.lesions import LesionType, paint_lesion, sample_lesions, simulate_follow_up
from liver_mri.phantom.respiratory_motion import move_channels
from liver_mri.phantom.study_files import TABLE_COLUMNS, write_case_table, write_study_files
from liver_mri.phantom.tissues import PARENCHYMA_VALUE
from liver_mri.reporter import Reporter

DEFAULT_SIZE = (192, 156, 40)
LESION_TYPE_CYCLE = (  # indexed by patient
    LesionType.CARCINOMA,
    LesionType.CYST,
    LesionType.METASTASIS,
    LesionType.HAEMANGIOMA,
    LesionType.CARCINOMA,
    LesionType.HYPERPLASIA,
)
LESION_COUNT_PROBABILITIES = (0.1, 0.3, 0.3, 0.3)  # of 0, 1, 2 and 3 lesions
FOLLOW_UP_STRIDE = 5  # every fifth patient has a follow-up visit
FIRST_VISIT_DATE = datetime.date(2024, 1, 15)
FOLLOW_UP_INTERVAL = datetime.timedelta(weeks=13)


@dataclass(frozen=True)
class PhantomVisit:
    """Identifies one study. Its images depend only on these fields, so a larger cohort begins with the smaller one."""

    seed: int
    patient_index: int
    is_follow_up: bool

    @property
    def patient(self) -> str:
        """The patient id. It contains the seed, so that cohorts with different seeds share no patient."""
        return f"s{self.seed}p{self.patient_index + 1:03d}"

    @property
    def case(self) -> str:
        """The case id."""
        return f"{self.patient}_b" if self.is_follow_up else f"{self.patient}_a"

    @property
    def lesion_type(self) -> LesionType:
        """The type of all of the patient's lesions."""
        return LESION_TYPE_CYCLE[self.patient_index % len(LESION_TYPE_CYCLE)]

    @property
    def date(self) -> datetime.date:
        """The study date."""
        baseline_date = FIRST_VISIT_DATE + datetime.timedelta(weeks=self.patient_index)
        return baseline_date + FOLLOW_UP_INTERVAL if self.is_follow_up else baseline_date


def iter_visits(seed: int) -> Iterator[PhantomVisit]:
    """Yield an infinite sequence of visits. The first patient has a follow-up."""
    for patient_index in itertools.count():
        yield PhantomVisit(seed, patient_index, is_follow_up=False)
        if patient_index % FOLLOW_UP_STRIDE == 0:
            yield PhantomVisit(seed, patient_index, is_follow_up=True)


def simulate_study(visit: PhantomVisit, size_xyz: Sequence[int] = DEFAULT_SIZE) -> dict[str, sitk.Image]:
    """Return the four channels and `label`. The field of view is fixed, so `size_xyz` sets the voxel spacing."""
    patient_rng = np.random.default_rng([visit.seed, visit.patient_index])
    visit_rng = np.random.default_rng([visit.seed, visit.patient_index, 2 if visit.is_follow_up else 1])
    canvas = sample_anatomy(patient_rng, size_xyz[::-1])
    lesion_count = int(patient_rng.choice(len(LESION_COUNT_PROBABILITIES), p=LESION_COUNT_PROBABILITIES))
    if visit.patient_index == 0:
        lesion_count = max(lesion_count, 1)  # so that even the smallest cohort has a lesion
    lesions = sample_lesions(patient_rng, canvas, visit.lesion_type, lesion_count)
    if visit.is_follow_up:
        lesions = simulate_follow_up(visit_rng, lesions)
    for lesion in lesions:
        paint_lesion(canvas, lesion)
    tissues = canvas.translate_tissues(visit_rng.normal(0, 4, 3))
    return simulate_acquisition(visit_rng, tissues)


def _write_study(visit: PhantomVisit, directory: Path, *, size_xyz: Sequence[int], dicom: bool) -> dict[str, str]:
    """Write the study's files below `directory`, and return its row of the case table."""
    images = simulate_study(visit, size_xyz)
    if dicom:
        motion_rng = np.random.default_rng([visit.seed, visit.patient_index, 4 if visit.is_follow_up else 3])
        images = move_channels(motion_rng, images)
    row = write_study_files(directory, images, case=visit.case, patient=visit.patient, date=visit.date, dicom=dicom)
    has_lesion = sitk.GetArrayViewFromImage(images["label"]).max() > PARENCHYMA_VALUE
    row["diagnosis"] = "malignant" if has_lesion and visit.lesion_type.is_malignant else "benign"
    return row


def write_phantom(
    output_directory: Path,
    case_count: int,
    seed: int,
    size_xyz: Sequence[int],
    reporter: Reporter,
    *,
    dicom: bool = False,
    overwrite: bool = False,
) -> Path:
    """Write a cohort, and return the path of its case table. With `dicom`, the channels have respiratory motion."""
    visits = {visit.case: visit for visit in itertools.islice(iter_visits(seed), case_count)}
    fingerprint = compute_fingerprint([], tuple(size_xyz), dicom)
    with OutputDirectory(output_directory, overwrite=overwrite) as output:

        def run_study_job(visit: PhantomVisit) -> dict[str, str]:
            job = partial(_write_study, visit, size_xyz=size_xyz, dicom=dicom)
            return output.run_cached_job(get_case_job_name(visit.case), fingerprint, job, dict[str, str])

        rows = reporter.map_concurrently(visits, "Simulating", run_study_job).values()
        return write_case_table(output, TABLE_COLUMNS, rows)
