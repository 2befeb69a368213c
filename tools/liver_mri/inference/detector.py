"""Running a trained detector on a study or on 2D images."""

import logging
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.data.study import Study
from liver_mri.data.volumes import Volumes
from liver_mri.inference.device import resolve_device
from liver_mri.io.model_location import ModelKind, resolve_model_path
from liver_mri.preprocessing.slices import extract_slices
from liver_mri.spatial.grid import Grid
from liver_mri_core.box_linking import LinkedLesion, link_boxes
from liver_mri_core.boxes import Boxes, convert_xyxy_to_xywh
from liver_mri_core.coco import CocoImage, CocoResult
from liver_mri_core.defaults import DEFAULT_MIN_SCORE
from liver_mri_core.errors import InputError
from liver_mri_core.intensity import normalize_intensity
from liver_mri_core.metadata import EMPTY_METADATA, find_overlapping_patients, normalize_name
from liver_mri_core.model_quality import format_unlearned_warning
from liver_mri_core.slice_io import decode_slice
from liver_mri_core.warning_filter import suppress_warnings

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Detections:
    """All `boxes` on the `slices` of `extract_slices`, and the linked `lesions` that reach the minimum score."""

    grid: Grid
    slices: np.ndarray
    boxes: Boxes
    lesions: list[LinkedLesion]


class LesionDetector:
    """A loaded detector.

    Args:
        model_path: A directory of `liver-mri train`, an exported zip, or MMDetection's work directory or checkpoint.
        device: The torch device; by default CUDA if it is available.
        channel: The channel of a study to read, for a model that was trained on 2D images.
        min_score: Lesions with a lower score are dropped; boxes are not.
    """

    def __init__(
        self,
        model_path: Path,
        *,
        device: str | None = None,
        channel: str | None = None,
        min_score: float = DEFAULT_MIN_SCORE,
    ) -> None:
        self.model_path = model_path
        checkpoint_location = resolve_model_path(model_path, ModelKind.DETECTOR)
        with suppress_warnings():  # the frameworks warn about their own deprecated calls
            from mmdet_ext.apis.inference import BoxPredictor

            self._model = BoxPredictor(checkpoint_location, resolve_device(device))
        training = self._model.metadata
        self.checkpoint_path = self._model.checkpoint_path
        self.category_ids = dict(training.category_ids)
        self.channel_count = training.channel_count
        self.metadata = training.dataset_metadata or EMPTY_METADATA
        self._training_patients = training.patients
        completed_iters = self._model.completed_iters
        if completed_iters < training.max_iters:
            logger.info(f"Training has not finished: this is step {completed_iters} of {training.max_iters}.")
        self.needs_neighbor_slices = training.uses_liver
        self.quality_warning = None
        if training.unlearned_classes:
            self.quality_warning = format_unlearned_warning("detector", training.unlearned_classes)
            logger.warning(self.quality_warning)
        self.class_names = list(self.category_ids)
        self.needs_liver_mask = self.metadata.is_liver_masked
        self.fingerprint = compute_fingerprint([self.checkpoint_path])
        self.min_score = min_score
        self._requested_channel = channel

    @property
    def channels(self) -> list[str]:
        """The channels to read from a study. Raises `InputError` if `channel` is missing or does not apply."""
        if model_channels := self.metadata.channels:
            if self._requested_channel:
                raise InputError(
                    f"--channel {self._requested_channel}: "
                    f"this model takes its own channels, {', '.join(model_channels)}"
                )
            return model_channels
        if not self._requested_channel:
            raise InputError(f"{self.model_path}: was trained on 2D images; name one channel with --channel")
        return [normalize_name(self._requested_channel)]

    @property
    def reference_channel(self) -> str:
        """The channel that defines the grid of the slices."""
        return self.metadata.reference_channel or self.channels[0]

    def was_trained_on(self, study: Study) -> bool:
        """Return whether the study's patient was in the training set."""
        patient_ids = [study.training_patient, self.metadata.patient_by_case.get(study.file_id or study.case)]
        return bool(find_overlapping_patients(patient_ids, self._training_patients))

    def check_channels(self, available_channels: Container[str]) -> None:
        """Raise `InputError` if one of the model's channels is not available: it was trained with all of them."""
        if missing_channels := [name for name in self.channels if name not in available_channels]:
            raise InputError(
                f"has no {', '.join(missing_channels)}, and the detector needs every one of its channels "
                f"({', '.join(self.channels)})"
            )

    def check_liver_mask(self, *, is_available: bool) -> None:
        """Raise `InputError` if the model was trained on slices masked to the liver, and no mask is available."""
        if self.needs_liver_mask and not is_available:
            raise InputError(
                "this detector was trained on slices masked to the liver; give a liver_mask or --segmenter"
            )

    def predict(self, volumes: Volumes, liver_mask: sitk.Image | None = None) -> Detections:
        """Detect lesions on every axial slice. `liver_mask` is ignored by a model that was trained without one."""
        self.check_channels(volumes.channels)
        self.check_liver_mask(is_available=liver_mask is not None)
        grid, stack = extract_slices(volumes, self.channels, liver_mask if self.needs_liver_mask else None)
        if self.metadata.channels:
            boxes = self._model.predict_stack(stack)
        else:  # each training image was normalized separately
            slices = map(normalize_intensity, map(decode_slice, stack.slices))
            boxes = self.predict_boxes(pixels.repeat(self.channel_count, 2) for pixels in slices)
        lesions = [lesion for lesion in link_boxes(boxes) if lesion.score >= self.min_score]
        return Detections(grid=grid, slices=stack.slices, boxes=boxes, lesions=lesions)

    def predict_boxes(self, slices: Iterable[np.ndarray]) -> Boxes:
        """Return the boxes on float32 (rows, columns, channels) slices. Image indices count the slices from 0."""
        return self._model.predict_boxes(slices)

    def predict_converted_study(self, images: Sequence[CocoImage], path_by_id: Mapping[int, Path]) -> Boxes:
        """Return the boxes on one study's `images` in a converted data set. Image indices are slice indices."""
        return self._model.predict_converted_study(images, path_by_id)

    def create_coco_results(
        self, boxes: Boxes, image_ids: Sequence[int] | Mapping[int, int], category_ids: Mapping[str, int]
    ) -> list[CocoResult]:
        """Convert `boxes`, whose image indices index `image_ids`. `category_ids` is keyed by class name."""
        results = []
        for image_index, xyxy, label, score in zip(boxes.image_indices, boxes.xyxy, boxes.labels, boxes.scores):
            class_name = self.class_names[label]
            result = CocoResult(
                image_id=image_ids[image_index],
                category_id=category_ids[class_name],
                category=class_name,
                bbox=np.round(convert_xyxy_to_xywh(xyxy), 3).tolist(),
                score=round(float(score), 6),
            )
            results.append(result)
        return results
