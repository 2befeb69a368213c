"""Running an nnU-Net model on a study."""

import logging
import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.data.labels import LabelSet
from liver_mri.data.prompts import LesionPrompt, PromptKind
from liver_mri.data.study import Study
from liver_mri.data.volumes import Volumes
from liver_mri.inference.device import resolve_device
from liver_mri.io.model_location import ModelKind, resolve_model_path
from liver_mri.io.nnunet_dataset import read_dataset_json
from liver_mri.postprocessing import PostprocessingResult, postprocess_label_map
from liver_mri.preprocessing.input_spec import PREFERRED_REFERENCE_CHANNEL
from liver_mri.preprocessing.loading import AlignedVolumes, StudyLoader
from liver_mri.preprocessing.slices import dilate_liver_mask
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import (
    get_oriented_view,
    reorient_array,
    reorient_grid,
)
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.errors import InputError
from liver_mri_core.metadata import DatasetMetadata, find_overlapping_patients
from liver_mri_core.model_quality import format_unlearned_warning
from nnunet_ext.inference.predictor import Fold, Predictor
from nnunet_ext.networks.prompt import BoxKind, PromptBox

logger = logging.getLogger(__name__)

# The orientation in which each of nnU-Net's readers returns a volume; None is the file's own.
ORIENTATION_BY_READER = {
    "SimpleITKIOWithReorient": "RAS",
    "NibabelIOWithReorient": "RAS",
    "SimpleITKIO": None,
    "NibabelIO": None,
}
BOX_KIND_BY_PROMPT = {
    PromptKind.VOLUME_BOX: BoxKind.VOLUME,
    PromptKind.SLICE_BOX: BoxKind.SLICE,
    PromptKind.LINE: BoxKind.ESTIMATE,
    PromptKind.POINT: BoxKind.ESTIMATE,
}


@dataclass(frozen=True, kw_only=True)
class Segmentation:
    """A segmenter's result. The arrays of `postprocessed` are on `axial_grid`, and the images on `source_grid`."""

    postprocessed: PostprocessingResult
    axial_grid: Grid
    source_grid: Grid
    unit_label_maps: list[sitk.Image]  # each cascade unit's prediction before post-processing, if requested
    fold_names: list[str]
    is_training_patient: bool  # every fold that was used was trained on this patient
    lesion_probability: np.ndarray | None  # float16, on `axial_grid`; None for a model without lesion labels
    confidence: float | None  # the expected lesion Dice, from 0 to 1; None for a model without lesion labels
    missing_channels: list[str]  # the model's channels that the study lacks

    def create_label_image(self) -> sitk.Image:
        """Return the post-processed label map on the grid of the reference channel."""
        return resample_to_grid(self.axial_grid.create_image(self.postprocessed.label_map), self.source_grid)


@dataclass(frozen=True, kw_only=True)
class OutlinedLesions:
    """(z, y, x) arrays on the axial grid, 0 outside the outlines: each prompt's number from 1, and label values."""

    instance_map: np.ndarray
    label_map: np.ndarray


class Segmenter:
    """An nnU-Net model, with all of its folds loaded."""

    def __init__(self, model_path: str | os.PathLike[str], device: str | None = None) -> None:
        """`model_path` is a trainer's directory, a directory of `liver-mri train`, or an exported zip."""
        self.model_directory = Path(model_path)
        model_directory = resolve_model_path(self.model_directory, ModelKind.SEGMENTER)
        self._predictor = Predictor(model_directory, resolve_device(device))
        dataset_json = read_dataset_json(model_directory / "dataset.json")
        channels = dataset_json.get_channel_names()
        default_reference = PREFERRED_REFERENCE_CHANNEL if PREFERRED_REFERENCE_CHANNEL in channels else channels[0]
        self.metadata = dataset_json.metadata or DatasetMetadata(channels=channels, reference_channel=default_reference)
        self.labels = LabelSet.from_values(dataset_json.get_label_values(), self.metadata.lesion_labels)
        self.needs_liver_mask = bool(self.metadata.extra_channels)
        plan = self._predictor.network_plan
        self.supports_prompts = bool(plan and plan.prompt_unit)
        self.accepts_missing_channels = bool(plan and plan.accepts_missing_channels)
        reader_name = self._predictor.plans.plans["image_reader_writer"]
        if reader_name not in ORIENTATION_BY_READER:
            raise InputError(f"{model_directory}: was trained on {reader_name} files, not on volumes")
        self._orientation = ORIENTATION_BY_READER[reader_name]
        folds = self._predictor.folds
        self.quality_warning = None
        if unlearned_labels := list(dict.fromkeys(label for fold in folds for label in fold.unlearned_labels)):
            self.quality_warning = format_unlearned_warning("segmenter", unlearned_labels)
            logger.warning(self.quality_warning)
        checkpoint_paths = [fold.checkpoint_path for fold in folds]
        self.fingerprint = compute_fingerprint(
            [model_directory / "plans.json", model_directory / "dataset.json", *checkpoint_paths]
        )

    def load_volumes(self, loader: StudyLoader) -> AlignedVolumes:
        """Load the model's channels, and the liver mask if the model takes one. See `find_missing_channels`."""
        self.find_missing_channels(loader.study.channels)
        return loader.load(
            self.metadata.channels,
            self.select_reference_channel(loader.study.channels),
            with_liver_mask=self.needs_liver_mask,
            allow_missing_channels=True,
        )

    def select_reference_channel(self, channels: Collection[str]) -> str:
        """Return the model's reference channel or, if `channels` lacks it, the last of the model's that it has."""
        if self.metadata.reference_channel in channels:
            return self.metadata.reference_channel
        return next(name for name in reversed(self.metadata.channels) if name in channels)

    def find_missing_channels(self, channels: Collection[str]) -> list[str]:
        """Return the model's channels that are not in `channels`. Raise `InputError` if it cannot do without them.

        A model that was trained with dropped channels needs half of them, and any other model needs all.
        """
        missing_channels = [name for name in self.metadata.channels if name not in channels]
        max_missing_count = len(self.metadata.channels) // 2 if self.accepts_missing_channels else 0
        if len(missing_channels) > max_missing_count:
            names = ", ".join(f"'{name}'" for name in missing_channels)
            raise InputError(
                f"no file is given for the channel {names}, and the segmenter needs "
                f"{len(self.metadata.channels) - max_missing_count} of {', '.join(self.metadata.channels)}"
            )
        return missing_channels

    def predict(
        self,
        volumes: Volumes,
        study: Study | None = None,
        *,
        min_volume_mm3: float | None = None,
        all_units: bool = False,
    ) -> Segmentation:
        """Segment `volumes`, and post-process the result.

        Args:
            volumes: The model's channels (see `find_missing_channels`), and the liver mask if the model takes one.
            study: If some folds were not trained on its patient, only those are used.
            min_volume_mm3: The lesion size limit of `postprocess_label_map`.
            all_units: Whether to return each cascade unit's prediction too.
        """
        missing_channels = self.find_missing_channels(volumes.channels)
        held_out_folds = [fold for fold in self._predictor.folds if not (study and self._was_trained_on(fold, study))]
        folds = held_out_folds or self._predictor.folds
        liver_mask = volumes.liver_mask if self.needs_liver_mask else None
        model_grid, model_input = self._orient_channels(volumes)
        prediction = self._predictor.predict(
            model_input, model_grid.spacing[::-1], folds, lesion_values=self.labels.lesion_values, all_units=all_units
        )
        axial_grid = reorient_grid(model_grid)
        predicted = reorient_array(prediction.unit_label_maps[-1], model_grid)
        lesion_probability = prediction.lesion_probability
        if lesion_probability is not None:
            lesion_probability = reorient_array(lesion_probability, model_grid)
        if liver_mask is not None:  # nnU-Net's resampling blurs the mask's edge
            predicted = predicted * (get_oriented_view(liver_mask) > 0)
        postprocessed = postprocess_label_map(
            predicted,
            self.labels.lesion_values,
            axial_grid.spacing[::-1],
            min_volume_mm3=min_volume_mm3,
            keep_disconnected=not all(fold.has_single_component for fold in folds),
        )
        unit_images = map(model_grid.create_image, prediction.unit_label_maps)
        confidence = prediction.confidence
        if confidence and all(set(self.labels.lesion_names) <= set(fold.unlearned_labels) for fold in folds):
            confidence = 0.0  # such a model finds nothing, and all of its passes agree
        return Segmentation(
            postprocessed=postprocessed,
            axial_grid=axial_grid,
            source_grid=volumes.grid,
            unit_label_maps=[resample_to_grid(image, volumes.grid) for image in unit_images] if all_units else [],
            fold_names=[fold.name for fold in folds],
            is_training_patient=not held_out_folds,
            lesion_probability=lesion_probability,
            confidence=confidence,
            missing_channels=missing_channels,
        )

    def outline_lesions(self, volumes: Volumes, prompts: Sequence[LesionPrompt]) -> OutlinedLesions:
        """Outline each prompt's lesion, if the model `supports_prompts`. Smaller lesions win overlaps."""
        model_grid, model_input = self._orient_channels(volumes)
        boxes = [_create_prompt_box(prompt, model_grid) for prompt in prompts]
        outlines = self._predictor.outline(model_input, model_grid.spacing[::-1], self._predictor.folds, boxes)
        instance_map = np.zeros(model_grid.size[::-1], np.int32)
        label_map = np.zeros(instance_map.shape, np.uint8)
        for number, outline in sorted(enumerate(outlines, 1), key=lambda item: -np.count_nonzero(item[1].class_map)):
            mask = outline.class_map > 0
            instance_map[outline.bounds][mask] = number
            label_map[outline.bounds][mask] = outline.class_map[mask]  # nnU-Net's label values are consecutive
        return OutlinedLesions(
            instance_map=reorient_array(instance_map, model_grid),
            label_map=reorient_array(label_map, model_grid),
        )

    def was_trained_on(self, study: Study) -> bool:
        """Return whether every fold was trained on the study's patient."""
        return all(self._was_trained_on(fold, study) for fold in self._predictor.folds)

    def predict_liver_mask(self, loader: StudyLoader) -> sitk.Image:
        """Return the predicted foreground as a uint8 mask on the axial grid. Raise `InputError` if it is empty."""
        segmentation = self.predict(self.load_volumes(loader), loader.study)
        mask = segmentation.postprocessed.with_small_lesions > 0
        if not mask.any():
            raise InputError("the segmenter found no liver")
        return segmentation.axial_grid.create_image(mask.astype(np.uint8))

    def predict_liver_mask_2d(self, pixels: np.ndarray) -> np.ndarray:
        """Return the dilated (rows, columns) liver mask of an axial (rows, columns, channels) image.

        The model must be a one-channel `2d` one. An image has no pixel size, so its longer side is assumed to span the
        same distance as the median training slice's.
        """
        configuration = self._predictor.configuration
        dimension_count, channel_count = len(configuration.patch_size), len(configuration.normalization_schemes)
        if (dimension_count, channel_count) != (2, 1):
            raise InputError(
                "--segmenter: 2D images need a one-channel model in nnU-Net's 2d configuration; "
                f"this one is {dimension_count}D with {channel_count} channel(s)"
            )
        height, width = pixels.shape[:2]
        field_of_view_mm = max(np.multiply(configuration.median_image_size_in_voxels, configuration.spacing))
        pixel_mm = field_of_view_mm / max(height, width)
        grid = Grid((width, height, 1), (pixel_mm, pixel_mm, 10 * pixel_mm), (0, 0, 0), tuple(np.eye(3).flat))
        volumes = Volumes(grid, {self.metadata.channels[0]: grid.create_image(pixels.mean(2)[None])})
        label_map = self.predict(volumes, min_volume_mm3=0).postprocessed.label_map
        return dilate_liver_mask(label_map[0] > 0, (pixel_mm, pixel_mm))

    def _orient_channels(self, volumes: Volumes) -> tuple[Grid, list[np.ndarray]]:
        """Return the grid and the network's (z, y, x) inputs, in the orientation that the model was trained on."""
        images = [volumes.channels.get(name) for name in self.metadata.channels]
        if self.needs_liver_mask and volumes.liver_mask is not None:
            images.append(volumes.liver_mask)
        grid = volumes.grid
        missing_channel = np.broadcast_to(np.float32(0), grid.size[::-1])
        arrays = [missing_channel if image is None else sitk.GetArrayViewFromImage(image) for image in images]
        if not (orientation := self._orientation):
            return grid, arrays
        return reorient_grid(grid, orientation), [reorient_array(array, grid, orientation) for array in arrays]

    def _was_trained_on(self, fold: Fold, study: Study) -> bool:
        patient_by_case = self.metadata.patient_by_case
        if fold.training_cases is not None:
            training_patients = list(map(self.metadata.get_patient, fold.training_cases))
        else:
            fold_by_patient = self.metadata.fold_by_patient
            training_patients = [patient for patient, index in fold_by_patient.items() if str(index) != fold.name]
        return bool(
            find_overlapping_patients(
                [study.training_patient, patient_by_case.get(study.file_id or study.case)], training_patients
            )
        )


def _create_prompt_box(prompt: LesionPrompt, grid: Grid) -> PromptBox:
    low, high = np.reshape(prompt.compute_box(grid), (2, 3))
    size_mm = np.maximum(high - low, 1) * grid.spacing
    return PromptBox(kind=BOX_KIND_BY_PROMPT[prompt.kind], center=((low + high) / 2)[::-1], size_mm=size_mm[::-1])
