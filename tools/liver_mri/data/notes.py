"""Reasons, flags and warnings about a study or a response. Code branches on the kind; text is only for output."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, unique

MAX_LISTED_LESIONS = 12


@unique
class NoteKind(Enum):
    """Each value is the format string of the message."""

    # One study
    NO_LIVER = "no liver was found"
    NO_LIVER_MASK = "there is no liver outline, so it is not known whether the images cover the liver"
    LESIONS_NOT_SEGMENTED = "neither a label nor a segmenter outlined the lesions"
    CHANNELS_NOT_ALIGNED = "{} could not be aligned"
    LIVER_TRUNCATED = "the liver is cut off by the field of view"
    LESION_TRUNCATED = "a lesion is cut off by the field of view"
    SLICES_TILTED = "the slices are tilted by {}°; diameters are taken in true axial planes"
    SEGMENTER_TRAINING_PATIENT = "the segmenter was trained on this patient"
    DETECTOR_TRAINING_PATIENT = "the detector was trained on this patient"
    DETECTOR_SKIPPED = "the detector was not run, because there is no {} image"
    MODEL_QUALITY = "{}"  # a model's `quality_warning`
    SPARSE_LABEL = "the label was not measured, because {}"
    STRAY_VOXELS = "{} group(s) of isolated voxels in the label are too small to be lesions"
    STUDY_REJECTED = "the study was refused"
    QUALITY = "a quality check failed: {}"  # the message of a quality flag
    # Viability
    ENHANCEMENT_CHANNELS_MISSING = "the masks outline no necrosis, and the channels '{}' and '{}' are not both given"
    CHANNEL_MISSING = "there is no {} image"
    LESION_NOT_COVERED = "the {} image does not cover every lesion"
    NO_ENHANCEMENT = "the {} and {} images are the same"
    NO_REFERENCE_REGION = "there is no room for a reference region"
    # Between visits
    DATE_MISSING = "a visit has no date, so their order is unknown"
    OWN_DATE_MISSING = "it has no valid date"
    TREATMENT_DATE_INVALID = "the treatment date cannot be read, so the baseline is unknown"
    NO_BASELINE = "no visit precedes the treatment"
    SAME_DATE = "{} has the same date"
    VISIT_NOT_ALIGNED = "it could not be aligned to {}"
    LESION_OUT_OF_VIEW = "the place of lesion {} is out of view"
    LESION_TABLE_MISMATCH = "the lesion table does not fit {}"
    READER_NOT_EVALUABLE = "the reader could not evaluate it"
    BENIGN_DIAGNOSIS = "the diagnosis is benign"
    DIAGNOSIS_UNKNOWN = "the diagnosis '{}' is not known to be malignant or benign"
    DIAGNOSIS_CHANGED = "lesion {} is benign in one visit and malignant in another"
    # Reasons for a response category
    NOTHING_MEASURABLE = "no measurable {}"
    BASELINE_NOT_EVALUABLE = "at baseline ({}), {}"
    NADIR_UNKNOWN = "{} was refused, so the smallest sum so far is unknown"
    NO_RESIDUAL_TUMOR = "no {} is left"
    RECURRENCE = "back after a complete response"
    NEW_LESION = "new and measurable"
    NEW_LESION_GROWN = "new, and has grown by 10 mm or more"
    LESION_ABOVE_NADIR = "more than {} % above its smallest size so far"
    RESPONSE_PERSISTS = "a partial response persists until progression"
    NO_TARGET = "no lesion was measurable at baseline, and tumour is left"
    SUMMED_LESION_TRUNCATED = "cut off by the field of view"
    ABOVE_NADIR = "{} above the smallest sum so far"
    BELOW_BASELINE = "{} % or more below baseline"
    ONLY_NON_TARGETS_REMAIN = "the targets are gone, but other tumour is left"
    STABLE = "neither response nor progression"
    # Flags beside a response category
    NOT_SEEN_BEFORE = "not seen before"
    EQUIVOCAL = "new but too small to measure, so equivocal"
    NEW_NOT_ENHANCING = "new but not enhancing, so equivocal until it has grown by 10 mm"
    VISIBLE_BEFORE = "not outlined at baseline, but visible before, so equivocal"
    OUT_OF_VIEW_BEFORE = "its position was out of view before, so equivocal"
    LOW_PROBABILITY = "the segmenter is uncertain of it, so equivocal"
    FOUND_BY_DETECTOR_ONLY = "only the detector found it, so equivocal"
    BOX_ONLY_AT_BASELINE = "had a box but no outline at baseline, so equivocal"
    CARRIED_FORWARD = "not outlined, but unchanged in the images, so its last measurements are used"
    TRACE_REMAINS = "not outlined, but the segmenter sees a trace of it"
    OMITTED_BUT_VISIBLE = "not in the label, though the images look unchanged there"
    GROWTH_WITHOUT_VOLUME = "the outlined diameters have grown but the volume has not, so equivocal"
    SLIGHT_LESION_GROWTH = "has grown by less than a segmenter's error, so equivocal"
    MEASURED_WHOLE = "did not enhance at baseline, so it is measured whole"
    CYST_LIKE = "looks like a cyst and never enhances, so it is not assessed"
    VISIT_SKIPPED = "{} was not evaluable and has no part in the smallest sum"
    INELIGIBLE_TARGET = "chosen as target, but not eligible"
    TOO_MANY_TARGETS = "more than {} targets were chosen"
    NON_TARGET_GROWTH = "not a target, and has grown"
    TARGET_MERGED = "a target merged with a non-target"
    TARGET_SPLIT = "split from a target, and added to the sum"
    BOX_ONLY = "a box with no outline, not counted"
    PREDICTED_BENIGN = "counted, though the detector says benign"
    EXCLUDED_AS_BENIGN = "left out as benign"


@dataclass(frozen=True)
class Note:
    """`arguments` fill the kind's format string. `lesion_numbers`, if any, are the lesions that the note is about."""

    kind: NoteKind
    arguments: tuple[str, ...] = ()
    lesion_numbers: tuple[int, ...] = ()

    def __str__(self) -> str:
        message = self.kind.value.format(*self.arguments)
        if not self.lesion_numbers:
            return message
        noun = "lesion" if len(self.lesion_numbers) == 1 else "lesions"
        return f"{noun} {format_lesion_numbers(self.lesion_numbers)}: {message}"


def create_note(kind: NoteKind, *arguments: object) -> Note:
    """Return a note with the text of each argument."""
    return Note(kind, tuple(map(str, arguments)))


def join_notes(notes: Iterable[Note]) -> str:
    """Return the messages as one table cell."""
    return "; ".join(map(str, notes))


def format_lesion_numbers(numbers: Sequence[int]) -> str:
    """List the first `MAX_LISTED_LESIONS` numbers, and count the others."""
    listing = ", ".join(map(str, numbers[:MAX_LISTED_LESIONS]))
    omitted_count = len(numbers) - MAX_LISTED_LESIONS
    return f"{listing} and {omitted_count} more" if omitted_count > 0 else listing
