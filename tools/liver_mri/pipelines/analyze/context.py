"""What is resolved once for the whole cohort: the models, the inputs and the meaning of the labels."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import SimpleITK as sitk

from liver_mri.data.labels import LabelSet, Tissue, TissueLabels
from liver_mri.data.notes import Note, NoteKind, create_note
from liver_mri.data.study import ImageLocation, Source, Study
from liver_mri.io.label_map import read_label_map, resolve_labels
from liver_mri.measurement.stray_voxels import is_stray
from liver_mri.pipelines.analyze.settings import Settings
from liver_mri.pipelines.analyze.viability_mode import ViabilityMode
from liver_mri.pipelines.models import get_model_name, load_detector, load_segmenter
from liver_mri.preprocessing.input_spec import Choices, InputSpec, resolve_input_spec
from liver_mri.reporting.html import ModelRole
from liver_mri.spatial.grid import Grid
from liver_mri_core.errors import InputError
from liver_mri_core.metadata import normalize_name
from liver_mri_core.morphology import find_bounding_slices

if TYPE_CHECKING:
    from liver_mri.inference.detector import LesionDetector
    from liver_mri.inference.segmenter import Segmenter

logger = logging.getLogger(__name__)

RULES_VERSION = 2  # increase it when the same inputs give other measurements, tracks or cached arrays


@dataclass(frozen=True, kw_only=True)
class AnalysisModels:
    """The loaded models. `display_names` are shown in reports."""

    segmenter: Segmenter | None
    detector: LesionDetector | None
    display_names: dict[ModelRole, str]

    @property
    def quality_warnings(self) -> list[Note]:
        """A note for each model that failed to learn a label. Like every note, it has no final period."""
        return [
            create_note(NoteKind.MODEL_QUALITY, model.quality_warning.removesuffix("."))
            for model in (self.segmenter, self.detector)
            if model and model.quality_warning
        ]

    @property
    def cache_key(self) -> object:
        """The weights and options that a prediction depends on."""
        return self.display_names, self.detector and (self.detector.channels, self.detector.min_score)


@dataclass(frozen=True, kw_only=True)
class AnalysisContext:
    """The inputs and the models.

    Attributes:
        spec: Its labels are the segmenter's if `has_model_labels`, and otherwise `table_labels`.
        table_labels: The labels of the table's label maps; None if these are ignored.
        has_model_labels: Whether the segmenter outlines the lesions of the studies that have no label map.
    """

    spec: InputSpec
    models: AnalysisModels
    table_labels: LabelSet | None
    has_model_labels: bool
    viability_mode: ViabilityMode
    _has_necrosis_by_patient: dict[str, bool] = field(default_factory=dict, repr=False)

    @property
    def tissues(self) -> TissueLabels:
        """The labels of the output masks, which include necrosis."""
        return TissueLabels.from_label_set(self.spec.labels, has_necrosis_masks=False)

    @property
    def viable_value(self) -> int:
        """The label value for tumor whose kind is not known."""
        tissues = self.tissues
        return min(tissues.labels.lesion_values, key=lambda value: value == tissues.necrosis_value, default=0)

    @property
    def cache_key(self) -> object:
        """The settings that every result depends on."""
        return self.spec.cache_key, self.models.cache_key, self.table_labels, self.has_model_labels, RULES_VERSION

    def get_study_cache_key(self, study: Study) -> object:
        """Return the settings that the study's measurements depend on."""
        return self.cache_key, self.has_necrosis_masks(study)

    def has_necrosis_masks(self, study: Study) -> bool:
        """Return whether necrosis is taken from the masks of the study's patient, and not found by a threshold."""
        if self.viability_mode is not ViabilityMode.AUTO:
            return self.viability_mode is ViabilityMode.MASKS
        if study.patient not in self._has_necrosis_by_patient:
            studies = [other for other in self.spec.source.studies.values() if other.patient == study.patient]
            self._has_necrosis_by_patient[study.patient] = self._shows_necrosis(studies)
        return self._has_necrosis_by_patient[study.patient]

    def _shows_necrosis(self, studies: Sequence[Study]) -> bool:
        """Necrosis in one of a patient's masks shows that it was outlined wherever it occurs."""
        table_labels = self.table_labels
        locations = [study.label for study in studies if study.label and table_labels]
        if locations and not (table_labels and table_labels.find_name(Tissue.NECROSIS)):
            return False
        if self.has_model_labels and len(locations) < len(studies):
            return self.spec.labels.find_name(Tissue.NECROSIS) is not None
        return any(_contains_necrosis(location, table_labels) for location in locations if table_labels)


def create_context(source: Source, settings: Settings) -> AnalysisContext:
    """Load the models, and resolve the source's inputs for them."""
    has_label_maps = not settings.ignore_labels and any(study.label for study in source.studies.values())
    if not (has_label_maps or settings.segmenter or settings.detector):
        raise InputError(
            f"{source.path}: has no label to measure; give --segmenter or --detector, or add a label column"
        )
    models = _load_models(settings)
    choices = settings.choices
    model_labels = None
    if segmenter := models.segmenter:
        model_reference = segmenter.metadata.reference_channel
        if choices.reference and normalize_name(choices.reference) != model_reference:
            raise InputError(f"--reference {choices.reference}: the segmenter works on {model_reference}")
        choices = replace(choices, reference=model_reference)
        if segmenter.accepts_missing_channels and model_reference not in source.channels:
            # Label maps imply their own reference channel. Otherwise it is the one that `segment` uses.
            is_substituted = not has_label_maps and set(source.channels) & set(segmenter.metadata.channels)
            substitute = segmenter.select_reference_channel(source.channels) if is_substituted else None
            choices = replace(choices, reference=substitute)
        # A segmenter without lesion labels only supplies the liver around the lesions of the table's label maps.
        if segmenter.labels.lesion_names or not has_label_maps:
            model_labels = segmenter.labels
    elif models.detector and not has_label_maps:
        choices = replace(choices, reference=choices.reference or models.detector.reference_channel)
    spec = resolve_input_spec(source, choices, model_labels=model_labels)
    if models.detector:
        spec.source.select_channels(models.detector.channels)  # raises InputError if one is missing
    if segmenter and not segmenter.accepts_missing_channels:
        spec.source.select_channels(segmenter.metadata.channels)
    if not spec.labels.lesion_names:
        logger.info(f"None of the labels {spec.labels} makes a lesion, so none is measured; see --lesion-labels.")
    table_labels = None
    if has_label_maps:
        table_labels = _resolve_table_labels(source, choices, model_labels) if model_labels else spec.labels
        if model_labels:
            logger.info("A study's own label is measured; to segment every study, give --ignore-labels.")
    return AnalysisContext(
        spec=spec,
        models=models,
        table_labels=table_labels,
        has_model_labels=model_labels is not None,
        viability_mode=settings.viability,
    )


def _load_models(settings: Settings) -> AnalysisModels:
    """torch is imported only if a model is given."""
    segmenter = detector = None
    if settings.segmenter is not None:
        segmenter = load_segmenter(settings.segmenter, device=settings.device)
    if settings.detector is not None:
        detector = load_detector(
            settings.detector, device=settings.device, channel=settings.channel, min_score=settings.min_score
        )
    models = {ModelRole.SEGMENTER: segmenter, ModelRole.DETECTOR: detector}
    display_names = {role: get_model_name(model) for role, model in models.items() if model}
    return AnalysisModels(segmenter=segmenter, detector=detector, display_names=display_names)


def _resolve_table_labels(source: Source, choices: Choices, model_labels: LabelSet) -> LabelSet:
    """Undeclared labels are those of the masks that `analyze` writes with this segmenter, which a user corrects."""
    locations = [study.label for study in source.studies.values() if study.label]
    lesion_names = choices.lesion_labels or (() if choices.labels else source.lesion_labels)
    if declared_labels := choices.labels or source.labels:
        return resolve_labels(declared_labels, lesion_names, locations)
    output_labels = TissueLabels.from_label_set(model_labels, has_necrosis_masks=False).labels
    if 1 not in output_labels.lesion_values:
        resolve_labels({}, (), locations)  # raises InputError if 1 may be a lesion
    return resolve_labels(output_labels.value_by_name, lesion_names or output_labels.lesion_names, locations)


def _contains_necrosis(location: ImageLocation, labels: LabelSet) -> bool:
    with suppress(InputError):  # the error is reported when the study is loaded
        image = read_label_map(location, labels)
        mask = sitk.GetArrayViewFromImage(image) == TissueLabels.from_label_set(labels).necrosis_value
        return bool(mask.any()) and not is_stray(mask[find_bounding_slices(mask)], Grid.from_image(image).voxel_mm3)
    return False
