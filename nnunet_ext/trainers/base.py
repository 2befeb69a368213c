"""The base trainers, which adapt nnU-Net's device selection, splits, plans, model files and final validation."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from nnunetv2.training.dataloading.nnunet_dataset import infer_dataset_class
from nnunetv2.training.nnUNetTrainer.nnUNetTrainer import nnUNetTrainer
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from liver_mri_core.errors import InputError
from liver_mri_core.filesystem import lock_directory
from liver_mri_core.metadata import MASK_CHANNEL, find_overlapping_patients
from nnunet_ext.inference.validation import evaluate_predictions, export_predictions
from nnunet_ext.networks.cascade import CascadeNetwork, TaskSpec
from nnunet_ext.networks.factory import ARCHITECTURE_KEY, build_network, serialize_architecture
from nnunet_ext.networks.paper import PaperNetworkPlan
from nnunet_ext.planning import NetworkPlan
from nnunet_ext.trainers.errors import exit_on_user_error
from nnunet_ext.training.dataset import Case
from nnunet_ext.training.fine_tuning import TaskNames, read_metadata
from nnunet_ext.training.model_directory import FINE_TUNED_KEY, archive_fold, check_plans_unchanged, write_model_files
from nnunet_ext.training.regridding import Regridding

CUDA = torch.device("cuda")
TILE_SCALE = 1.25  # nnUNetv2_predict's tile size relative to the median study, so that most studies need one tile
TILE_MULTIPLE = 8


class CpuAwareTrainer(nnUNetTrainer):
    """Falls back to the CPU without CUDA, and rejects a fold that could share a patient between its two sets."""

    def __init__(
        self, plans: dict, configuration: str, fold: int, dataset_json: dict, device: torch.device = CUDA
    ) -> None:
        if device.type == "cuda" and not torch.cuda.is_available():
            device = torch.device("cpu")
            print("CUDA is not available: training on all CPU cores.")
        with exit_on_user_error():
            super().__init__(plans, configuration, fold, dataset_json, device)
        self.metadata = read_metadata(dataset_json)

    @exit_on_user_error()
    def initialize(self) -> None:
        if self.device.type == "cpu":
            torch.set_num_threads(os.process_cpu_count() or 1)  # nnUNetv2_train sets 1 unless given -device cpu
        self.initialize_training()

    def initialize_training(self) -> None:
        """Build the network and set `was_initialized`. The default is nnU-Net's `initialize`."""
        super().initialize()

    @exit_on_user_error()
    def run_training(self) -> None:
        with lock_directory(Path(self.output_folder), self.local_rank):
            self.train_fold()

    def train_fold(self) -> None:
        """Train the fold. The caller holds the lock on the fold's directory."""
        raise NotImplementedError

    @exit_on_user_error()
    def perform_actual_validation(self, save_probabilities: bool = False) -> None:
        self.validate_fold(save_probabilities=save_probabilities)

    def validate_fold(self, *, save_probabilities: bool) -> None:
        """Predict and score the validation cases. The default is nnU-Net's `perform_actual_validation`."""
        super().perform_actual_validation(save_probabilities)

    def do_split(self) -> tuple[list[str], list[str]]:
        if self.fold == "all":
            return super().do_split()
        splits_path = Path(self.preprocessed_dataset_folder_base, "splits_final.json")
        splits = json.loads(splits_path.read_text()) if splits_path.exists() else []
        if not 0 <= self.fold < len(splits):
            raise InputError(
                f"{splits_path} has no fold {self.fold} (it defines {len(splits)}), and nnU-Net would split by case, "
                "not by patient. Train fold `all`, or write that file; `liver-mri convert nnunet` does."
            )
        training_cases, validation_cases = super().do_split()
        training_patients = set(map(self.metadata.get_patient, training_cases))
        validation_patients = set(map(self.metadata.get_patient, validation_cases))
        if overlapping_patients := find_overlapping_patients(training_patients, validation_patients):
            raise InputError(
                f"{splits_path}: fold {self.fold} has {', '.join(overlapping_patients)} in both the training "
                "and the validation set"
            )
        return training_cases, validation_cases


class CascadeTrainer(CpuAwareTrainer):
    """Trains a `CascadeNetwork`, whose architecture it adds to the plans that are saved with the model."""

    network: CascadeNetwork

    def __init__(
        self, plans: dict, configuration: str, fold: int, dataset_json: dict, device: torch.device = CUDA
    ) -> None:
        super().__init__(plans, configuration, fold, dataset_json, device)
        self.enable_deep_supervision = False
        self.dataset_plans = PlansManager(
            copy.deepcopy(self.plans_manager.plans)
        )  # `adopt_grid` leaves these as they are
        self.regridding = Regridding()
        with exit_on_user_error():
            if len(self.configuration_manager.patch_size) != 3 or self.is_cascaded:
                raise InputError(f"{type(self).__name__} cannot train {configuration}; use 3d_fullres")
            self.task = self._build_task_spec()
            self.task_names = TaskNames.from_dataset_json(dataset_json, self.task)
            self.extend_plans()

    def plan_network(self) -> NetworkPlan | PaperNetworkPlan:
        """Return the network's plan. It may depend on nnU-Net's plans and on `self.task`, but not on the fold."""
        raise NotImplementedError

    @staticmethod
    @exit_on_user_error()
    def build_network_architecture(
        plans_manager: PlansManager,
        configuration_manager: ConfigurationManager,
        num_input_channels: int,
        num_output_channels: int,
        enable_deep_supervision: bool = True,
    ) -> CascadeNetwork:
        return build_network(configuration_manager.configuration[ARCHITECTURE_KEY])

    def initialize_training(self) -> None:
        """Build only the network: each phase creates its own optimizer and DDP wrapper."""
        self.network = build_network(self.configuration_manager.configuration[ARCHITECTURE_KEY]).to(self.device)
        self.dataset_class = infer_dataset_class(self.preprocessed_dataset_folder)
        self.was_initialized = True

    def iter_cases(self, case_names: Sequence[str]) -> Iterator[Case]:
        """Load preprocessed cases one at a time."""
        dataset = self.dataset_class(self.preprocessed_dataset_folder, list(case_names))
        patients = list(map(self.metadata.get_patient, case_names))
        for case_name, patient in zip(case_names, patients):
            data, seg, _ = dataset.load_case(case_name)
            yield Case.from_nnunet(
                self.regridding.convert_to_model(np.array(data[:])),
                self.regridding.convert_to_model(seg[:], is_label_map=True),
                self.task,
                ignore_label=self.label_manager.ignore_label,
                weight=1 / patients.count(patient),
            )

    def adopt_grid(self, transpose_forward: list[int], spacing_mm: list[float]) -> None:
        """Give the plans another model's axis order and voxel size, and resample the cases as they are loaded."""
        configuration = self.dataset_plans.get_configuration(self.configuration_name)
        axis_order = [self.dataset_plans.transpose_forward.index(axis) for axis in transpose_forward]
        zoom = [configuration.spacing[axis] / axis_mm for axis, axis_mm in zip(axis_order, spacing_mm)]
        self.regridding = Regridding(axis_order=axis_order, zoom=zoom)
        self.plans_manager.plans["transpose_forward"] = transpose_forward
        self.plans_manager.plans["transpose_backward"] = np.argsort(transpose_forward).tolist()
        median_shape = self.regridding.compute_model_shape(configuration.median_image_size_in_voxels)
        self._update_configuration(
            {"spacing": spacing_mm, "median_image_size_in_voxels": median_shape, FINE_TUNED_KEY: True}
        )

    def prepare_model_directory(self) -> None:
        """Check the stored plans, archive this fold's previous run unless resuming, and write the shared files."""
        fold_directory = Path(self.output_folder)
        plans = self.plans_manager.plans
        check_plans_unchanged(fold_directory, plans, self.configuration_name, is_resuming=self.logger.resume)
        if not self.logger.resume and (archive_directory := archive_fold(fold_directory)):
            self.print_to_log_file(
                f"The previous run of this fold is now in {archive_directory.name}; --c would have resumed it."
            )
        write_model_files(
            fold_directory.parent,
            plans=plans,
            dataset_json=self.dataset_json,
            fingerprint_path=Path(self.preprocessed_dataset_folder_base, "dataset_fingerprint.json"),
        )
        self._save_debug_information()

    def validate_fold(self, *, save_probabilities: bool) -> None:
        if self.fold == "all" and os.environ.get("AUTOCONTEXT_SKIP_VALIDATION") == "1":
            return
        torch.backends.cudnn.benchmark = False  # it would tune again for each case's shape
        output_directory = Path(self.output_folder, "validation")
        output_directory.mkdir(exist_ok=True)
        _, validation_cases = self.do_split()
        world_size = dist.get_world_size() if self.is_ddp else 1
        shard = validation_cases[self.local_rank :: world_size]
        export_predictions(
            self,
            shard,
            output_directory,
            dataset_plans=self.dataset_plans,
            regridding=self.regridding,
            save_probabilities=save_probabilities,
        )
        if self.is_ddp:
            dist.barrier()
        if self.local_rank == 0:
            mean_dice = evaluate_predictions(self, output_directory)
            split_name = "training" if self.fold == "all" else "validation"
            self.print_to_log_file(f"Mean Dice on the {split_name} cases: {mean_dice:.4f}")

    def _build_task_spec(self) -> TaskSpec:
        has_liver_mask = MASK_CHANNEL in self.metadata.extra_channels
        regions = None
        if self.label_manager.has_regions:
            regions = [np.atleast_1d(region).tolist() for region in self.label_manager.foreground_regions]
        return TaskSpec(
            image_channel_count=len(self.configuration_manager.normalization_schemes) - int(has_liver_mask),
            labels=[int(label) for label in self.label_manager.all_labels],
            regions=regions,
            has_liver_mask=has_liver_mask,
        )

    def extend_plans(self, network_plan: NetworkPlan | None = None) -> None:
        """Add the architecture to the plans, and set their patch size to the tile size for `nnUNetv2_predict`."""
        architecture = serialize_architecture(self.task, network_plan or self.plan_network())
        median_shape = np.array(self.configuration_manager.median_image_size_in_voxels)
        tile_size = TILE_MULTIPLE * np.ceil(median_shape * (TILE_SCALE / TILE_MULTIPLE))
        self._update_configuration({ARCHITECTURE_KEY: architecture, "patch_size": tile_size.astype(int).tolist()})

    def _update_configuration(self, entries: dict[str, Any]) -> None:
        self.plans_manager.plans["configurations"][self.configuration_name].update(entries)
        self.configuration_manager.configuration.update(entries)
