"""What a converted data set, and each model trained on it, records about its input."""

import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

from liver_mri_core.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "liver_mri"  # in nnU-Net's `dataset.json`, a COCO file's `info` and a detector checkpoint's `meta`
MASK_CHANNEL = "liver_mask"  # listed in `extra_channels`; it is the last channel


class FeatureStatistics(BaseModel):
    """The distribution of one image feature over the training studies that have it. The field names are stored."""

    mean: float
    standard_deviation: float
    study_count: int


class DatasetMetadata(BaseModel):
    """The section stored under `METADATA_KEY`. Each alias is the stored key, and must never change.

    `model_validate` reads the stored section and `model_dump` writes it.
    """

    model_config = ConfigDict(validate_by_name=True, validate_by_alias=True, serialize_by_alias=True)

    format_version: Annotated[int, Field(alias="format_version")] = FORMAT_VERSION
    channels: Annotated[list[str], Field(alias="channels")]
    extra_channels: Annotated[list[str], Field(alias="extra_channels")] = []
    reference_channel: Annotated[str, Field(alias="reference")]
    is_aligned: Annotated[bool, Field(alias="aligned")] = False
    is_liver_masked: Annotated[bool, Field(alias="liver_first")] = False  # the detector's slices show only the liver
    lesion_labels: Annotated[list[str], Field(alias="lesion_labels")] = []
    patient_by_case: Annotated[dict[str, str], Field(alias="patients")] = {}
    fold_by_patient: Annotated[dict[str, int], Field(alias="folds")] = {}  # the fold that holds the patient out
    appearance: Annotated[dict[str, FeatureStatistics], Field(alias="appearance")] = {}  # by feature name

    def get_patient(self, case: str) -> str:
        """Return the case's patient id. A case that is not listed is a patient of its own."""
        return self.patient_by_case.get(case, case)


EMPTY_METADATA = DatasetMetadata(channels=[], reference_channel="")  # of 2D images that were not cut from volumes


def check_format_version(path: Path, format_version: int) -> None:
    """Raise `InputError` if the file at `path` has a `format_version` above `FORMAT_VERSION`."""
    if format_version > FORMAT_VERSION:
        raise InputError(
            f"{path}: has format {format_version}, and this release reads up to {FORMAT_VERSION}; upgrade liver-mri"
        )


def normalize_name(name: str) -> str:
    """Return a column, channel, label or class name in NFKC and lower case, with `_` between words and no final dot."""
    stripped = unicodedata.normalize("NFKC", name).strip().rstrip(". ")
    return re.sub(r"[\s_-]+", "_", stripped.casefold())


def find_overlapping_patients(patients: Iterable[str | None], other_patients: Iterable[str | None]) -> list[str]:
    """Return the ids of `patients` that are also in `other_patients`, sorted and distinct.

    Ids are compared without regard to letter case. None and the empty string are unknown patients, and match nothing.
    """
    other_ids = {patient.casefold() for patient in other_patients if patient}
    return sorted({patient for patient in patients if patient and patient.casefold() in other_ids})
