"""One study's label map, from a segmenter, from prompts, or from both. `segment` and `label` share it."""

import logging
from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
import SimpleITK as sitk

from liver_mri.data.labels import LabelSet, TissueLabels
from liver_mri.data.prompts import LesionPrompt
from liver_mri.data.study import Source, Study
from liver_mri.io.path_input import PathInput
from liver_mri.labelling.outline import outline_lesions
from liver_mri.labelling.prompts import merge_outlines, move_prompt, resolve_prompts
from liver_mri.pipelines.models import load_segmenter
from liver_mri.pipelines.prompt_sources import PromptSource
from liver_mri.preprocessing.loading import AlignedVolumes, StudyLoader, log_failed_registrations
from liver_mri.quality import check_images, join_flag_codes
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array, reorient_grid
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.errors import InputError

if TYPE_CHECKING:
    from liver_mri.inference.segmenter import Segmentation, Segmenter

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class StudySegmentation:
    """`label_image` is on the reference channel's grid. `prediction` is the model's, before any prompt."""

    label_image: sitk.Image
    outline_image: sitk.Image | None  # each prompt's number from 1, on the same grid; None without prompts
    prediction: Segmentation | None
    confidence: float | None
    prompt_count: int
    quality_flags: str  # the codes, as a table's cell

    @property
    def is_empty(self) -> bool:
        """Whether every voxel is background."""
        return not sitk.GetArrayViewFromImage(self.label_image).any()


@dataclass(frozen=True, kw_only=True)
class StudySegmenter:
    """With a `segmenter`, `channels`, `reference_channel` and `labels` are its own."""

    channels: list[str]
    reference_channel: str
    labels: LabelSet
    segmenter: Segmenter | None = None
    prompt_source: PromptSource | None = None
    min_volume_mm3: float | None = None
    all_units: bool = False

    @classmethod
    def from_model(cls, model: PathInput | Segmenter, device: str | None, prompt_source: PromptSource | None) -> Self:
        """Load the segmenter, unless `model` is a loaded one."""
        segmenter = load_segmenter(model, device=device)
        return cls(
            channels=segmenter.metadata.channels,
            reference_channel=segmenter.metadata.reference_channel,
            labels=segmenter.labels,
            segmenter=segmenter,
            prompt_source=prompt_source,
        )

    def __post_init__(self) -> None:
        if not self.prompt_source:
            return
        if not self.labels.lesion_names:
            raise InputError(f"--prompts: none of the labels {self.labels} is a lesion")
        if self.prompt_source.channel not in (None, *self.channels):
            raise InputError(
                f"--prompts: the boxes were drawn on {self.prompt_source.channel}, "
                f"which is not among the channels in use ({', '.join(self.channels)})"
            )

    def select_channels(self, source: Source) -> Source:
        """Return `source` with the channels to load. Raise `InputError` if the model needs one that it lacks."""
        available_channels = [name for name in self.channels if name in source.channels]
        can_omit_channels = self.segmenter and self.segmenter.accepts_missing_channels and available_channels
        return source.select_channels(available_channels if can_omit_channels else self.channels)

    def select_reference_channel(self, channels: Collection[str]) -> str:
        """Return `reference_channel`, or its substitute if `channels` lacks it."""
        return self.segmenter.select_reference_channel(channels) if self.segmenter else self.reference_channel

    def get_cache_key(self, study: Study) -> object:
        """Return what the study's result depends on, besides its files and their alignment."""
        model_fingerprint = self.segmenter and self.segmenter.fingerprint
        prompt_key = self.prompt_source.get_cache_key(study.case) if self.prompt_source else None
        return model_fingerprint, prompt_key, self.reference_channel, self.labels, self.min_volume_mm3, self.all_units

    def load_volumes(self, study: Study, *, align: bool) -> AlignedVolumes:
        """Load what `segment_volumes` needs."""
        loader = StudyLoader(study, align=align)
        if self.segmenter:
            return self.segmenter.load_volumes(loader)
        return loader.load(
            self.channels, self.reference_channel, with_liver_mask=bool(study.liver_mask), allow_missing_channels=True
        )

    def segment_volumes(self, study: Study, volumes: AlignedVolumes) -> StudySegmentation:
        """Predict, outline the study's prompts, and log the failed quality checks."""
        reference_channel = self.select_reference_channel(volumes.channels)
        log_failed_registrations(study.case, volumes, reference_channel)
        tissues = TissueLabels.from_label_set(self.labels)
        axial_grid = reorient_grid(volumes.grid)
        prompts = self._create_prompts(study, volumes, axial_grid)
        prediction = None
        if self.segmenter:
            prediction = self.segmenter.predict(
                volumes, study, min_volume_mm3=self.min_volume_mm3, all_units=self.all_units
            )
            label_map = prediction.postprocessed.label_map
        else:
            label_map = np.zeros(axial_grid.size[::-1], np.uint8)
            if volumes.liver_mask is not None and tissues.parenchyma_value in self.labels.value_by_name.values():
                label_map[get_axial_array(volumes.liver_mask) > 0] = tissues.parenchyma_value
        outline_image = None
        if prompts:
            instance_map, outline_labels = self._outline_prompts(volumes, axial_grid, prompts, label_map)
            label_map = merge_outlines(label_map, outline_labels, tissues)
            outline_image = resample_to_grid(axial_grid.create_image(instance_map.astype(np.uint16)), volumes.grid)
        label_image = resample_to_grid(axial_grid.create_image(label_map), volumes.grid)
        quality = check_images(
            volumes,
            label_map=label_image if self.segmenter else None,
            labels=self.labels,
            expected_channels=self.channels,
            model=self.segmenter.metadata if self.segmenter else None,
        )
        for flag in quality.flags:
            logger.info(f"{study.case}: {flag}.")
        return StudySegmentation(
            label_image=label_image,
            outline_image=outline_image,
            prediction=prediction,
            confidence=prediction.confidence if prediction else None,
            prompt_count=len(prompts),
            quality_flags=join_flag_codes(quality.flags),
        )

    def _outline_prompts(
        self, volumes: AlignedVolumes, axial_grid: Grid, prompts: list[LesionPrompt], label_map: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return (z, y, x) maps of the prompts' numbers and of their labels. `label_map` is the prediction, if any."""
        instance_map, outline_labels = np.zeros(label_map.shape, np.int32), np.zeros_like(label_map)
        if self.segmenter and self.segmenter.supports_prompts:
            outlined = self.segmenter.outline_lesions(volumes, prompts)
            instance_map, outline_labels = outlined.instance_map, outlined.label_map
        # The user says that there is a lesion, so a prompt that the network leaves empty is outlined without it.
        remaining_numbers = np.setdiff1d(np.arange(1, len(prompts) + 1), instance_map[instance_map > 0])
        if len(remaining_numbers):
            tissues = TissueLabels.from_label_set(self.labels)
            remaining_map = outline_lesions(
                list(map(get_axial_array, volumes.channels.values())),
                axial_grid,
                [prompts[number - 1] for number in remaining_numbers],
                liver_mask=tissues.get_liver_mask(label_map),
            )
            mask = (remaining_map > 0) & (instance_map == 0)
            instance_map[mask] = remaining_numbers[remaining_map[mask] - 1]
            predicted = label_map[mask]  # predicted necrosis stays necrosis
            outline_labels[mask] = np.where(tissues.get_lesion_mask(predicted), predicted, self.labels.lesion_values[0])
        return instance_map, outline_labels

    def _create_prompts(self, study: Study, volumes: AlignedVolumes, axial_grid: Grid) -> list[LesionPrompt]:
        if not self.prompt_source or study.case not in self.prompt_source.cases:
            return []
        prompts = self.prompt_source.create_prompts(study, axial_grid)
        registration = volumes.registrations.get(self.prompt_source.channel or self.reference_channel)
        if registration and registration.is_applied:
            prompts = [move_prompt(prompt, registration.transform) for prompt in prompts]
        return resolve_prompts(prompts, axial_grid)
