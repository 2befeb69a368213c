"""The default trainer."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from torch import Tensor, nn

from liver_mri_core.errors import InputError
from liver_mri_core.metadata import find_overlapping_patients
from liver_mri_core.nn.lesion_pasting import FIRST_LESION_CLASS
from liver_mri_core.nn.optim import Muon
from nnunet_ext.networks.auto_context import AutoContextNet
from nnunet_ext.networks.factory import ARCHITECTURE_KEY, migrate_architecture
from nnunet_ext.networks.functional import build_gaussian_weights
from nnunet_ext.networks.liver_context import LiverContextNet
from nnunet_ext.planning import NetworkPlan, UnitPlan, plan_prompt_unit, plan_units
from nnunet_ext.trainers.errors import exit_on_user_error
from nnunet_ext.trainers.phased import PhasedTrainer
from nnunet_ext.training.calibration import calibrate_peak_margin
from nnunet_ext.training.dataset import Case
from nnunet_ext.training.fine_tuning import SourceModel, route_pretrained_weights, transfer_weights
from nnunet_ext.training.losses import (
    build_class_groups,
    compute_lesion_dice_loss,
    compute_soft_dice_loss,
    compute_weighted_cross_entropy,
    compute_weighted_dice,
)
from nnunet_ext.training.model_directory import FINE_TUNED_KEY, read_retained_plans
from nnunet_ext.training.sampling.base import Batch, Sampler
from nnunet_ext.training.sampling.liver import LiverSampler
from nnunet_ext.training.sampling.prompt import PromptSampler
from nnunet_ext.training.sampling.stratified import StratifiedSampler
from nnunet_ext.training.schedule import Phase
from nnunet_ext.training.statistics import DatasetStatistics

SIGMA_FRACTION = 0.5  # the standard deviation of the Gaussian loss weights, as a fraction of the patch side
DEFAULT_PHASES = (Phase([0], 0.3), Phase([1], 0.45), Phase([2], 0.25))
LIVER_PHASES = (Phase([0], 0.22), Phase([1], 0.3), Phase([2], 0.48))  # most lesions are too small for the coarse units
PROMPT_PHASE = Phase([3], 0.125)  # in addition to the default number of steps
SMALL_STUDY_PHASES = (Phase([0], 0.1), Phase([1], 0.6), Phase([2], 0.3))  # the first unit's grid is tiny
SMALL_STUDY_VOXELS = 200_000
GENERIC_STEP_FACTOR = 2  # without pasted lesions, accuracy rises more slowly
FINE_TUNING_STEP_FACTOR = 0.5
FINE_TUNING_RATE_FACTOR = 0.4
MIN_LABELED_FRACTION = 0.05
PATCH_DICE_WEIGHT = 0.5
PATCH_DICE_SMOOTHING_MM3 = 300


class AutoContextTrainer(PhasedTrainer):
    """Trains the units from coarse to fine, one in each phase. The network has as many units as there are phases."""

    network: AutoContextNet
    phases: Sequence[Phase] = DEFAULT_PHASES
    image_to_later_units = True
    size_factor = 1  # see `plan_units`
    learning_rate = 8e-3
    kernel_weight_decay = 0.1
    _is_loading = False

    def plan_network(self) -> NetworkPlan:
        """Keep the plan of checkpoints that stay in use, so that a model is resumed and extended as it was begun."""
        is_resuming = self.logger.resume or self._is_loading
        if stored_plans := read_retained_plans(Path(self.output_folder), is_resuming=is_resuming):
            stored = stored_plans["configurations"][self.configuration_name]
            if stored.get(FINE_TUNED_KEY):
                self.adopt_grid(stored_plans["transpose_forward"], stored["spacing"])
            return NetworkPlan.from_dict(migrate_architecture(stored[ARCHITECTURE_KEY])["layout"])
        configuration = self.configuration_manager
        is_liver_relative = self._has_parenchyma_and_lesions() and self.image_to_later_units
        units = plan_units(
            configuration.spacing,
            configuration.median_image_size_in_voxels,
            len(type(self).phases),
            is_liver_relative=is_liver_relative,
            size_factor=self.size_factor,
        )
        return self._complete_plan(units, is_liver_relative=is_liver_relative)

    def _complete_plan(self, units: list[UnitPlan], *, is_liver_relative: bool) -> NetworkPlan:
        return NetworkPlan(
            units=units,
            image_to_later_units=self.image_to_later_units,
            is_liver_relative=is_liver_relative,
            prompt_unit=plan_prompt_unit() if is_liver_relative and type(self).phases is DEFAULT_PHASES else None,
            accepts_missing_channels=self.task.image_channel_count > 1,
        )

    @exit_on_user_error()
    def load_pretrained_weights(self, checkpoint_path: Path) -> None:
        """Continue from another model: take its grid, units and weights, and adapt them to this data set."""
        source = SourceModel.from_checkpoint(checkpoint_path)
        source_plan = source.network.plan
        if len(source_plan.units) != len(self.network.plan.units):
            raise InputError(
                f"{checkpoint_path}: has {len(source_plan.units)} units, "
                f"and {type(self).__name__} trains {len(self.network.plan.units)}"
            )
        # A source that finds lesions in the generic design would lose that ability in the liver design.
        keeps_generic_design = bool(source.names.lesion_classes) and not source_plan.is_liver_relative
        is_liver_relative = self._has_parenchyma_and_lesions() and not keeps_generic_design
        self.adopt_grid(source.transpose_forward, source_plan.spacing_mm)
        plan = self._complete_plan(source_plan.units, is_liver_relative=is_liver_relative)
        self.extend_plans(replace(plan, prompt_unit=plan.prompt_unit and (source_plan.prompt_unit or plan.prompt_unit)))
        self.initialize_training()
        transfer_weights(source, self.network, self.task_names)
        self.checkpoint_state.training_cases = source.training_patients
        self.print_to_log_file(
            f"Fine-tuning {checkpoint_path}, at its voxel size of {np.round(source_plan.spacing_mm, 2)} mm."
        )
        if self.fold != "all":
            validation_patients = map(self.metadata.get_patient, self.do_split()[1])
            if overlapping_patients := find_overlapping_patients(validation_patients, source.training_patients):
                raise InputError(
                    f"{checkpoint_path}: was trained on {', '.join(overlapping_patients)}, whom fold {self.fold} "
                    "validates on. Start from a model that has not seen them, or train fold `all`."
                )

    @property
    def _is_fine_tuned(self) -> bool:
        return FINE_TUNED_KEY in self.configuration_manager.configuration

    @property
    def _is_prompt_phase(self) -> bool:
        return self.schedule.phase_index >= len(self.network.plan.units)

    def load_checkpoint(self, filename_or_checkpoint: str) -> None:
        self._is_loading = True  # nnUNetv2_train --val loads a checkpoint without resuming
        self.extend_plans()
        super().load_checkpoint(filename_or_checkpoint)

    def _has_parenchyma_and_lesions(self) -> bool:
        """Return whether the first foreground label is an organ that the masks contain, and all others are lesions."""
        lesion_classes = self.task_names.lesion_classes
        if not lesion_classes or lesion_classes != list(range(FIRST_LESION_CLASS, self.task.class_count)):
            return False
        dataset = infer_dataset_class(self.preprocessed_dataset_folder)(self.preprocessed_dataset_folder)
        label_maps = (dataset.load_case(name)[1][:] for name in dataset.identifiers)
        return any((label_map == self.task.labels[1]).any() for label_map in label_maps)

    def _select_phases(self) -> Sequence[Phase]:
        plan = self.network.plan
        if plan.is_liver_relative:
            return (*LIVER_PHASES, PROMPT_PHASE) if plan.prompt_unit else LIVER_PHASES
        is_small_study = math.prod(self.configuration_manager.median_image_size_in_voxels) <= SMALL_STUDY_VOXELS
        return SMALL_STUDY_PHASES if is_small_study else DEFAULT_PHASES

    def compute_default_steps(self) -> int:
        steps = super().compute_default_steps()
        plan = NetworkPlan.from_dict(self.configuration_manager.configuration[ARCHITECTURE_KEY]["layout"])
        factor = 1.0 if plan.is_liver_relative else GENERIC_STEP_FACTOR
        if plan.prompt_unit:
            factor *= 1 + PROMPT_PHASE.relative_length
        if self._is_fine_tuned:
            factor *= FINE_TUNING_STEP_FACTOR
        return round(factor * steps)

    def initialize_training(self) -> None:
        super().initialize_training()
        route_pretrained_weights(self.network, self.load_pretrained_weights)
        if self._is_fine_tuned:
            self.learning_rate = FINE_TUNING_RATE_FACTOR * type(self).learning_rate
        if type(self).phases is DEFAULT_PHASES:
            self.phases = self._select_phases()
        self.class_groups = build_class_groups(self.task.class_count, self.task.region_classes).to(self.device)
        self.unit_spatial_weights = []
        for unit in self.network.plan.trained_units:
            sigma_voxels = [SIGMA_FRACTION * side for side in unit.patch_size]
            self.unit_spatial_weights.append(build_gaussian_weights(unit.patch_size, sigma_voxels).to(self.device))

    @cached_property
    def statistics(self) -> DatasetStatistics:
        """The statistics of this fold's training cases: from the checkpoint if resuming, otherwise computed."""
        state = self.checkpoint_state
        if state.statistics is None:
            cases = self.iter_cases(self.do_split()[0])
            state.statistics = DatasetStatistics.from_cases(cases, self.task.class_count)
            self.print_to_log_file(f"From the training labels: {state.statistics}")
        return state.statistics

    @cached_property
    def class_weights(self) -> Tensor:
        """The (classes,) cross-entropy weights, on the training device."""
        weights = torch.tensor(self.statistics.class_weights, device=self.device)
        # LiverSampler already makes lesions far more frequent than they are.
        return torch.ones_like(weights) if self.network.plan.is_liver_relative else weights

    def build_sampler(self, cases: Iterable[Case]) -> Sampler:
        if isinstance(self.network, LiverContextNet):
            if self._is_prompt_phase:
                return PromptSampler(self.network, cases, axis_order=self.plans_manager.transpose_backward)
            has_sparse_labels = self.label_manager.has_ignore_label
            return LiverSampler(
                self.network, cases, unit_index=self.schedule.phase_index, has_sparse_labels=has_sparse_labels
            )
        return StratifiedSampler(
            self.network, cases, unit_index=self.schedule.phase_index, mirror_axes=self.statistics.mirror_axes
        )

    def calibrate_network(self, training_cases: Iterable[Case]) -> None:
        if isinstance(self.network, LiverContextNet):
            calibrate_peak_margin(self.network, training_cases)
            self.print_to_log_file(f"A lesion needs peak odds of {self.network.min_peak_margin.exp():.1f} to 1.")

    def build_optimizer(self, parameters: list[nn.Parameter]) -> torch.optim.Optimizer:
        return Muon(parameters, lr=self.learning_rate, weight_decay=self.kernel_weight_decay)

    def compute_logits(self, batch: Batch) -> list[Tensor]:
        return [self.network.units[self.schedule.phase_index](*batch.inputs)]

    def compute_loss(self, unit_logits: list[Tensor], batch: Batch) -> Tensor:
        (logits,) = unit_logits
        (target,) = batch.targets
        spatial_weights = self.unit_spatial_weights[self.schedule.phase_index]
        weighted_target = target * (1 + batch.voxel_weights)
        cross_entropy = compute_weighted_cross_entropy(logits, weighted_target, spatial_weights, self.class_weights)
        if self.label_manager.has_ignore_label:  # or the Dice terms would outweigh it
            cross_entropy = cross_entropy / target.sum(1).mean().clamp(min=MIN_LABELED_FRACTION)
        loss = cross_entropy + compute_soft_dice_loss(logits, target, spatial_weights, self.class_groups)
        if self.network.plan.is_liver_relative and self.schedule.phase_index > 0:
            voxel_mm3 = math.prod(self.network.plan.trained_units[self.schedule.phase_index].spacing_mm)
            loss += PATCH_DICE_WEIGHT * compute_lesion_dice_loss(
                logits, target, smoothing_voxels=PATCH_DICE_SMOOTHING_MM3 / voxel_mm3
            )
        return loss

    def compute_dice(self, unit_logits: list[Tensor], batch: Batch) -> Tensor:
        spatial_weights = self.unit_spatial_weights[self.schedule.phase_index]
        return compute_weighted_dice(unit_logits[0], batch.targets[0], spatial_weights)[1:]
