"""The number and the detector's class of each lesion in a label map, from the case table and the lesion table."""

import logging
import threading
from collections.abc import Mapping, Sequence

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.data.diagnoses import Malignancy, find_malignancy, normalize_diagnosis
from liver_mri.data.study import Study
from liver_mri.io.image import list_image_files
from liver_mri.io.lesion_table import LesionRow
from liver_mri.preprocessing.input_spec import InputSpec
from liver_mri.response.label_lesions import track_label_lesions
from liver_mri.response.results import Lesion
from liver_mri_core.errors import InputError
from liver_mri_core.metadata import normalize_name

logger = logging.getLogger(__name__)

UNDIAGNOSED_CLASS = "lesion"


class LesionClassifier:
    """Gives each lesion its diagnosis as a class. Lesion numbers in `rows_by_case` are those of `analyze`.

    Where `benign` or `malignant` is a class, more specific diagnoses of that kind join it, unless `allowed_classes`
    lists them.
    """

    def __init__(
        self, spec: InputSpec, rows_by_case: Mapping[str, Sequence[LesionRow]], allowed_classes: Sequence[str]
    ) -> None:
        self._spec = spec
        self._rows_by_case = rows_by_case
        self._allowed_classes = [normalize_name(name) for name in allowed_classes]
        self._lesions_by_patient: dict[str, dict[str, dict[int, Lesion]]] = {}
        self._lock_by_patient: dict[str, threading.Lock] = {}
        rows = [row for rows in rows_by_case.values() for row in rows if not row.is_detector_diagnosis]
        texts = [study.diagnosis for study in spec.source.studies.values()] + [row.diagnosis for row in rows]
        class_names = set(self._allowed_classes or filter(None, map(normalize_diagnosis, texts)))
        self._has_diagnoses = bool(class_names)
        self._general_classes = [malignancy.value for malignancy in Malignancy if malignancy in class_names]
        if not class_names:
            logger.info(f"No study has a diagnosis, so every lesion gets the class '{UNDIAGNOSED_CLASS}'.")

    def get_cache_key(self, study: Study) -> object:
        """Return what the numbers and classes of the study's lesions depend on, besides its own row and files."""
        visits = self._list_tracked_visits(study.patient)
        locations = [(visit.label, visit.channels.get(self._spec.reference_channel)) for visit in visits]
        files = [path for pair in locations for location in pair if location for path in list_image_files(location)]
        rows = [(visit.date, visit.diagnosis, self._rows_by_case.get(visit.case)) for visit in visits]
        return self._allowed_classes, self._has_diagnoses, self._general_classes, compute_fingerprint(files, rows)

    def get_class_name(self, study: Study, instance_id: int) -> str:
        """Return the class of a lesion. `instance_id` is from `label_connected_components` of the axial mask."""
        if not self._has_diagnoses:
            return UNDIAGNOSED_CLASS
        lesion = self._track_lesions(study.patient).get(study.case, {}).get(instance_id)
        if not (name := normalize_diagnosis((lesion and lesion.diagnosis) or study.diagnosis)):
            raise InputError(f"{study.label}: has a lesion, and the table gives no diagnosis as its class")
        return self._resolve_class(name)

    def get_lesion_number(self, study: Study, instance_id: int) -> int:
        """Return the number that `analyze` gives a lesion. Stray voxels get one above all of the patient's."""
        lesions_by_case = self._track_lesions(study.patient)
        if lesion := lesions_by_case.get(study.case, {}).get(instance_id):
            return lesion.number
        numbers = (other.number for lesions in lesions_by_case.values() for other in lesions.values())
        return max(numbers, default=0) + instance_id

    def _track_lesions(self, patient: str) -> dict[str, dict[int, Lesion]]:
        with self._lock_by_patient.setdefault(patient, threading.Lock()):  # adjacent rows are often one patient's
            if patient not in self._lesions_by_patient:
                visits = self._list_tracked_visits(patient)
                lesions = track_label_lesions(visits, self._spec, self._rows_by_case) if visits else {}
                self._lesions_by_patient[patient] = lesions
        return self._lesions_by_patient[patient]

    def _resolve_class(self, diagnosis: str) -> str:
        if diagnosis in self._allowed_classes:
            return diagnosis
        malignancy = find_malignancy(diagnosis)
        if malignancy and malignancy in self._general_classes:
            return malignancy.value
        if self._allowed_classes:
            raise InputError(f"the diagnosis '{diagnosis}' is not among --classes {','.join(self._allowed_classes)}")
        if malignancy is None and self._general_classes:
            raise InputError(f"the diagnosis '{diagnosis}' is unknown; correct it, or list it in --classes")
        return diagnosis

    def _list_tracked_visits(self, patient: str) -> list[Study]:
        """Return the patient's studies, unless one label map's order of size gives the numbers and no row applies."""
        visits = [study for study in self._spec.source.studies.values() if study.patient == patient]
        has_rows = any(self._rows_by_case.get(visit.case) for visit in visits)
        return visits if has_rows or sum(bool(visit.label) for visit in visits) > 1 else []
