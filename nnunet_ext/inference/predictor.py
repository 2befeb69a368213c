"""Running a trained nnU-Net model on arrays. The model may come from this plugin's trainers or from nnU-Net's."""

import functools
import json
import threading
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager
from torch import Tensor, nn

from liver_mri_core.errors import InputError
from nnunet_ext.checkpoints import find_final_checkpoints, read_model_checkpoint
from nnunet_ext.inference.confidence import estimate_lesion_dice, record_agreement
from nnunet_ext.inference.geometry import PreprocessingGeometry
from nnunet_ext.inference.preprocessing import preprocess_channels
from nnunet_ext.inference.prompting import Outline, outline_boxes
from nnunet_ext.inference.resampling import FastResamplingConfiguration
from nnunet_ext.networks.auto_context import AutoContextNet
from nnunet_ext.networks.cascade import UNLEARNED_LABELS_KEY, CascadeNetwork
from nnunet_ext.networks.factory import ARCHITECTURE_KEY, build_network
from nnunet_ext.networks.liver_context import LiverContextNet
from nnunet_ext.networks.prompt import PromptBox
from nnunet_ext.networks.unet import fuse_conv_bn
from nnunet_ext.planning import NetworkPlan
from nnunet_ext.training.checkpoint_state import CHECKPOINT_STATE_KEY, CheckpointState

MAX_CAUSE_LENGTH = 300  # in characters; a state-dict mismatch lists every key
MIN_LESION_PROBABILITY = 0.01  # outside the bounding box of higher ones, the restored probability is 0


@dataclass(frozen=True, kw_only=True)
class Fold:
    """The trained network of one cross-validation fold."""

    name: str  # "0", "1", ... or "all"
    checkpoint_path: Path
    network: nn.Module
    training_cases: list[str] | None  # None if the trainer does not record them
    has_single_component: bool  # the foreground of every training case was one connected component
    unlearned_labels: list[str]  # the network fails on these in its own training cases


@dataclass(frozen=True, kw_only=True)
class Prediction:
    """The (z, y, x) results for one image. The last two are None for a model without lesion labels."""

    unit_label_maps: list[np.ndarray]  # the last is the model's result
    lesion_probability: np.ndarray | None  # float16
    confidence: float | None  # the expected lesion Dice


class Predictor:
    """Preprocesses with nnU-Net's code, as in training. A `CascadeNetwork` then runs on the whole volume at once."""

    def __init__(self, model_directory: Path, device: torch.device) -> None:
        self.device = device
        self._network_lock = threading.Lock()  # `record_agreement` adds a hook, and activations dominate the memory
        checkpoints = {path: read_model_checkpoint(path) for path in find_final_checkpoints(model_directory)}
        first_checkpoint = next(iter(checkpoints.values()))
        try:
            self.plans = PlansManager(json.loads((model_directory / "plans.json").read_bytes()))
            self.dataset_json = json.loads((model_directory / "dataset.json").read_bytes())
            self.label_manager = self.plans.get_label_manager(self.dataset_json)
            self._trainer_name = first_checkpoint["trainer_name"]
            self._mirror_axes = first_checkpoint.get("inference_allowed_mirroring_axes")
            configuration_name = first_checkpoint["init_args"]["configuration"]
            self.configuration = FastResamplingConfiguration(
                self.plans.get_configuration(configuration_name).configuration
            )
            if previous_stage := self.configuration.previous_stage_name:
                raise InputError(
                    f"{model_directory}: {configuration_name} is an nnU-Net cascade's second stage, after "
                    f"{previous_stage}; predict with nnUNetv2_predict"
                )
            self.folds = [self._load_fold(path, checkpoint) for path, checkpoint in checkpoints.items()]
        except (json.JSONDecodeError, KeyError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:MAX_CAUSE_LENGTH]
            message = f"{model_directory}: its plans and checkpoints are damaged or do not match ({cause})"
            raise InputError(message) from error

    @property
    def network_plan(self) -> NetworkPlan | None:
        """The plan of the default network; None for any other network."""
        network = self.folds[0].network
        return network.plan if isinstance(network, AutoContextNet) else None

    @torch.inference_mode()
    def predict(
        self,
        channels: Sequence[np.ndarray],
        spacing_zyx_mm: Sequence[float],
        folds: Sequence[Fold],
        *,
        lesion_values: Sequence[int] = (),
        all_units: bool = False,
    ) -> Prediction:
        """Segment (z, y, x) `channels`, oriented as the model's image reader would return them. This is thread-safe.

        The result is from the mean logits of `folds`, and has the last unit's label map or, if `all_units`, each
        unit's. A network that is not a `CascadeNetwork` counts as one unit.
        """
        data, geometry = self._preprocess(channels, spacing_zyx_mm)
        agreements: list[float] = []

        def predict_fold(fold: Fold) -> Tensor:
            with self._network_lock, record_agreement(fold.network, agreements):
                return self._predict_logits(fold.network, data, all_units=all_units)

        mean_logits = functools.reduce(Tensor.add_, map(predict_fold, folds)).div_(len(folds))
        label_maps = [self._restore_label_map(unit_logits, geometry) for unit_logits in mean_logits]
        probability = self._compute_lesion_probability(mean_logits[-1], lesion_values)
        if probability is None:
            return Prediction(unit_label_maps=label_maps, lesion_probability=None, confidence=None)
        restored_probability = np.zeros(geometry.image_shape, np.float16)
        for bounds, slab in geometry.iter_restored_slabs(probability[None], probability > MIN_LESION_PROBABILITY):
            restored_probability[bounds] = slab[0].half().numpy()
        return Prediction(
            unit_label_maps=label_maps,
            lesion_probability=restored_probability,
            confidence=estimate_lesion_dice(probability, agreements),
        )

    @torch.inference_mode()
    def outline(
        self,
        channels: Sequence[np.ndarray],
        spacing_zyx_mm: Sequence[float],
        folds: Sequence[Fold],
        boxes: Sequence[PromptBox],
    ) -> list[Outline]:
        """Outline the lesion in each box of `channels`, as `predict` takes them. The plan must have a prompt unit."""
        networks = [fold.network for fold in folds if isinstance(fold.network, LiverContextNet)]
        data, geometry = self._preprocess(channels, spacing_zyx_mm)
        with self._network_lock:
            return outline_boxes(networks, data, geometry, boxes, spacing_zyx_mm)

    def _preprocess(
        self, channels: Sequence[np.ndarray], spacing_zyx_mm: Sequence[float]
    ) -> tuple[Tensor, PreprocessingGeometry]:
        data, geometry = preprocess_channels(
            channels, spacing_zyx_mm, self.plans, self.configuration, self.dataset_json
        )
        return torch.from_numpy(data).to(self.device), geometry

    def _restore_label_map(self, logits: Tensor, geometry: PreprocessingGeometry) -> np.ndarray:
        """Map (heads, D, H, W) logits to (z, y, x) label values on the image's grid, as nnU-Net's export does."""
        is_foreground = logits.amax(0) > (0 if self.label_manager.has_regions else logits[0])
        label_map = np.zeros(geometry.image_shape, np.min_scalar_type(max(self.label_manager.all_labels)))
        for bounds, slab in geometry.iter_restored_slabs(logits, is_foreground):
            label_map[bounds] = np.asarray(self.label_manager.convert_logits_to_segmentation(slab))
        return label_map

    def _compute_lesion_probability(self, logits: Tensor, lesion_values: Sequence[int]) -> Tensor | None:
        """Map (heads, D, H, W) logits to the (D, H, W) probability of any of `lesion_values`, if some head gives it."""
        if not self.label_manager.has_regions:
            return logits.softmax(0)[list(lesion_values)].sum(0) if lesion_values else None
        regions = self.label_manager.foreground_regions
        heads = [index for index, region in enumerate(regions) if np.isin(region, lesion_values).all()]
        return logits[heads].amax(0).sigmoid() if heads else None

    def _load_fold(self, checkpoint_path: Path, checkpoint: dict[str, Any]) -> Fold:
        architecture = self.configuration.configuration.get(ARCHITECTURE_KEY)
        network = build_network(architecture) if architecture else self._build_nnunet_network()
        unlearned_labels = checkpoint["network_weights"].pop(UNLEARNED_LABELS_KEY, [])  # the caller reports them
        network.load_state_dict(checkpoint["network_weights"])
        fuse_conv_bn(network.eval())
        training_cases = None
        has_single_component = False
        if CHECKPOINT_STATE_KEY in checkpoint:
            state = CheckpointState.from_dict(checkpoint[CHECKPOINT_STATE_KEY])
            training_cases = state.training_cases
            has_single_component = state.statistics is not None and state.statistics.has_single_component
        return Fold(
            name=checkpoint_path.parent.name.removeprefix("fold_"),
            checkpoint_path=checkpoint_path,
            network=network.to(self.device),
            training_cases=training_cases,
            has_single_component=has_single_component,
            unlearned_labels=unlearned_labels,
        )

    def _build_nnunet_network(self) -> nn.Module:
        from nnunetv2.inference.predict_from_raw_data import nnUNetPredictor
        from nnunetv2.utilities.find_objects import recursive_find_trainer_class_by_name

        with redirect_stdout(None):  # on a CPU, the constructor prints a note about an option that was not set
            self._sliding_window = nnUNetPredictor(device=self.device, allow_tqdm=False)
        trainer_class = recursive_find_trainer_class_by_name(self._trainer_name)
        channel_count = len(self.configuration.normalization_schemes)
        head_count = self.label_manager.num_segmentation_heads
        return trainer_class.build_network_architecture(
            self.plans, self.configuration, channel_count, head_count, enable_deep_supervision=False
        )

    def _predict_logits(self, network: nn.Module, data: Tensor, *, all_units: bool) -> Tensor:
        """Map (C, D, H, W) data to (units, heads, D, H, W) logits."""
        if isinstance(network, CascadeNetwork):
            unit_logits = network.predict_logits(data[None], all_units=all_units)
            return torch.cat(unit_logits) if all_units else unit_logits[0]
        self._sliding_window.manual_initialization(
            network, self.plans, self.configuration, None, self.dataset_json, self._trainer_name, self._mirror_axes
        )
        return self._sliding_window.predict_sliding_window_return_logits(data).float()[None]
