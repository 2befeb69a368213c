"""Inference with a trained detector."""

import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import batched, groupby
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmdet.registry import MODELS
from mmdet.structures import DetDataSample
from mmengine.config import ConfigDict
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope

import mmdet_ext.register  # noqa: F401
from liver_mri_core.box_linking import rescore_boxes
from liver_mri_core.boxes import Boxes, BoxRecord
from liver_mri_core.coco import CocoImage
from liver_mri_core.nn.checkpoint import read_checkpoint
from liver_mri_core.slice_context import SliceStack, compute_neighbor_offset, find_neighbor_indices
from liver_mri_core.slice_io import decode_slice, read_slice
from mmdet_ext.datasets.annotations import build_volume_fields
from mmdet_ext.datasets.transforms import Results
from mmdet_ext.datasets.transforms.context import CropToLiver
from mmdet_ext.engine.checkpoint import ModelSpec, find_latest_checkpoint, load_state_dict_strict
from mmdet_ext.models.backbones.condensenet import CondenseNet
from mmdet_ext.models.backbones.condensenet_fusion import fuse_condensenet

BATCH_SIZE = 8
MAX_RESCORING_SPACING_MM = 6  # on thicker slices, a measurable lesion may well appear on only one


class BoxPredictor:
    """A detector rebuilt from its checkpoint alone. `model_path` is a checkpoint file or a work directory."""

    def __init__(self, model_path: Path, device: torch.device) -> None:
        self.checkpoint_path = find_latest_checkpoint(model_path)
        checkpoint = read_checkpoint(self.checkpoint_path)
        spec = ModelSpec.from_checkpoint(checkpoint, self.checkpoint_path)
        self.metadata = spec.metadata
        self.completed_iters: int = checkpoint["meta"]["iter"]
        init_default_scope("mmdet")
        transforms: list[Any] = list(spec.test_pipeline)
        if "CenterOnLiver" in (transform_types := [transform["type"] for transform in transforms]):
            transforms.insert(transform_types.index("CenterOnLiver"), CropToLiver())
        self._model_lock = threading.Lock()  # a batch already uses every core, or the GPU's memory
        self.pipeline = Compose(transforms)
        self.model = MODELS.build(ConfigDict(spec.model_config))
        load_state_dict_strict(self.model, checkpoint["state_dict"], self.checkpoint_path)
        self.model.to(device).eval()
        if isinstance(self.model.backbone, CondenseNet) and self.model.backbone.is_fully_pruned:
            fuse_condensenet(self.model.backbone)

    def predict_boxes(self, slices: Iterable[np.ndarray]) -> Boxes:
        """Detect lesions in float32 (rows, columns, channels) slices, as `liver_mri_core.slice_io` returns them.

        The boxes are in each slice's own pixels, and their `image_indices` count the slices from 0.
        """
        return self._predict({"img": image, "img_id": slice_index} for slice_index, image in enumerate(slices))

    def predict_stack(self, stack: SliceStack) -> Boxes:
        """Detect lesions in the slices of one study. The boxes' `image_indices` are slice indices."""
        if not self.metadata.uses_liver:
            return self.predict_boxes(map(decode_slice, stack.slices))
        liver_intensity = stack.compute_liver_intensity()
        masks = [None] * len(stack.slices) if stack.liver_mask is None else stack.liver_mask
        fields_by_slice = {
            index: {"liver_mask": mask, "liver_intensity": liver_intensity} for index, mask in enumerate(masks)
        }
        return self._predict_study(
            fields_by_slice, lambda index: decode_slice(stack.slices[index]), slice_spacing_mm=stack.spacing_mm[0]
        )

    def predict_converted_study(self, images: Sequence[CocoImage], path_by_id: Mapping[int, Path]) -> Boxes:
        """Like `predict_stack`, for the `images` of one study in a converted data set. They must have `spacing_mm`."""
        fields_by_id = build_volume_fields(images, path_by_id)
        path_by_slice = {fields["slice_index"]: path_by_id[image_id] for image_id, fields in fields_by_id.items()}
        slice_spacing_mm, _, _ = fields_by_id[images[0].id]["spacing_mm"]
        return self._predict_study(
            {fields["slice_index"]: fields for fields in fields_by_id.values()},
            lambda index: read_slice(path_by_slice[index], self.metadata.channel_count),
            slice_spacing_mm=slice_spacing_mm,
        )

    def _predict_study(
        self,
        fields_by_slice: Mapping[int, Results],
        load_slice: Callable[[int], np.ndarray],
        *,
        slice_spacing_mm: float,
    ) -> Boxes:
        """`fields_by_slice` has the pipeline's keys for the liver of every slice, by slice index."""
        neighbor_offset = compute_neighbor_offset(slice_spacing_mm)
        # Fewer slices than this are requested between two uses of one, so each is loaded once.
        load_cached_slice = lru_cache(maxsize=6 * neighbor_offset)(load_slice)

        def iter_inputs() -> Iterator[Results]:
            for index, fields in sorted(fields_by_slice.items()):
                has_liver = fields.get("liver_polygons") or np.any(fields.get("liver_mask"))
                if has_liver or not self.metadata.is_liver_masked:
                    neighbors = map(load_cached_slice, find_neighbor_indices(index, fields_by_slice, slice_spacing_mm))
                    yield fields | {"img": load_cached_slice(index), "img_id": index, "neighbors": list(neighbors)}

        boxes = self._predict(iter_inputs())
        if slice_spacing_mm <= MAX_RESCORING_SPACING_MM:
            boxes = rescore_boxes(boxes, neighbor_offset=neighbor_offset)
        return boxes[boxes.scores >= self.model.test_cfg.rcnn.score_thr]

    def _predict(self, inputs: Iterable[Results]) -> Boxes:
        records = []
        for sample in self._predict_samples(inputs):
            prediction = sample.pred_instances.cpu()
            boxes_xyxy = prediction.bboxes.double().numpy() + np.tile(sample.get("crop_origin_xy", (0, 0)), 2)
            fields = zip(boxes_xyxy.tolist(), prediction.labels.tolist(), prediction.scores.tolist())
            records += [BoxRecord(sample.img_id, box_xyxy, label, score) for box_xyxy, label, score in fields]
        return Boxes.from_records(records)

    def _predict_samples(self, inputs: Iterable[Results]) -> Iterator[DetDataSample]:
        items = map(self.pipeline, inputs)
        # Padding to the largest slice of a batch would make one slice's result depend on the others.
        for _, same_shape_items in groupby(items, lambda item: item["inputs"].shape):
            for batch in batched(same_shape_items, BATCH_SIZE, strict=False):
                with self._model_lock, torch.inference_mode():
                    samples = self.model.test_step(pseudo_collate(batch))
                yield from samples
