"""Starting from a trained model that has other channels or labels, without losing what it has learned."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from nnunetv2.run import load_pretrained_weights as stock_loading
from torch import Tensor, nn

from liver_mri_core.errors import InputError
from liver_mri_core.metadata import EMPTY_METADATA, METADATA_KEY, DatasetMetadata, normalize_name
from nnunet_ext.checkpoints import read_model_checkpoint
from nnunet_ext.networks.auto_context import AutoContextNet, AutoContextUnit
from nnunet_ext.networks.cascade import UNLEARNED_LABELS_KEY, TaskSpec
from nnunet_ext.networks.factory import ARCHITECTURE_KEY, NetworkKind, build_network
from nnunet_ext.networks.unet import HEAD_GAIN
from nnunet_ext.training.checkpoint_state import CHECKPOINT_STATE_KEY, CheckpointState

NEW_CLASS_LOGIT = -2.0  # relative to the class that a new one is split from


@dataclass(frozen=True, kw_only=True)
class TaskNames:
    """The names of a data set's image channels and of its classes, background first."""

    channels: list[str]
    reference_channel: str
    classes: list[str]
    lesion_classes: list[int]

    @classmethod
    def from_dataset_json(cls, dataset_json: dict[str, Any], task: TaskSpec) -> Self:
        """A class that `dataset.json` does not name alone is named by its label's value."""
        metadata = read_metadata(dataset_json)
        channels = [normalize_name(name) for name in dataset_json["channel_names"].values()]
        name_by_values = {tuple(np.ravel(values).tolist()): name for name, values in dataset_json["labels"].items()}
        classes = [name_by_values.get((label,), f"label {label}") for label in task.labels]
        return cls(
            channels=metadata.channels or channels[: task.image_channel_count],
            reference_channel=metadata.reference_channel,
            classes=classes,
            lesion_classes=[index for index, name in enumerate(classes) if name in metadata.lesion_labels],
        )


@dataclass(frozen=True, kw_only=True)
class SourceModel:
    """The checkpoint that fine-tuning starts from."""

    network: AutoContextNet
    names: TaskNames
    transpose_forward: list[int]
    training_patients: list[str]

    @classmethod
    def from_checkpoint(cls, path: Path) -> Self:
        """Raise `InputError` unless `path` is a checkpoint of the default network."""
        checkpoint = read_model_checkpoint(path)
        arguments = checkpoint.get("init_args", {})
        configuration = arguments.get("plans", {}).get("configurations", {}).get(arguments.get("configuration"), {})
        architecture = configuration.get(ARCHITECTURE_KEY)
        if not architecture or architecture["kind"] != NetworkKind.DEFAULT:
            raise InputError(
                f"{path}: fine-tuning needs a checkpoint of AutoContextTrainer, "
                f"and this one is from {checkpoint.get('trainer_name', 'another program')}"
            )
        network = build_network(architecture)
        assert isinstance(network, AutoContextNet)
        checkpoint["network_weights"].pop(UNLEARNED_LABELS_KEY, None)
        network.load_state_dict(checkpoint["network_weights"])
        metadata = read_metadata(arguments["dataset_json"])
        training_cases = CheckpointState.from_dict(checkpoint[CHECKPOINT_STATE_KEY]).training_cases
        return cls(
            network=network,
            names=TaskNames.from_dataset_json(arguments["dataset_json"], network.task),
            transpose_forward=arguments["plans"]["transpose_forward"],
            training_patients=sorted(set(map(metadata.get_patient, training_cases))),
        )


def read_metadata(dataset_json: dict[str, Any]) -> DatasetMetadata:
    """Return the metadata of a `dataset.json`. It is empty unless `liver-mri convert` wrote the data set."""
    return DatasetMetadata.model_validate(EMPTY_METADATA.model_dump() | dataset_json.get(METADATA_KEY, {}))


def route_pretrained_weights(network: nn.Module, load: Callable[[Path], None]) -> None:
    """Make `nnUNetv2_train -pretrained_weights FILE` call `load(FILE)` if it is about to fill `network`.

    nnU-Net has no hook for this. Its own function drops the output layers, and requires equal shapes elsewhere.
    """
    from nnunetv2.run import run_training  # it imports the trainers

    def load_pretrained_weights(target: nn.Module, filename: str, verbose: bool = False) -> None:
        if target is network:
            load(Path(filename))
        else:
            stock_loading.load_pretrained_weights(target, filename, verbose)

    run_training.load_pretrained_weights = load_pretrained_weights


def match_channels(source: TaskNames, target: TaskNames) -> dict[int, int]:
    """Map target channel indices to source indices by name. If no name is shared, match the reference channels."""
    matches = {i: source.channels.index(name) for i, name in enumerate(target.channels) if name in source.channels}
    return matches or {_find_reference_index(target): _find_reference_index(source)}


def match_classes(source: TaskNames, target: TaskNames) -> list[tuple[int, int]]:
    """Return (target index, source index) pairs in which every class of both occurs.

    Classes match by name, or else by their order among the lesion classes or the others. A remaining lesion class
    joins the other side's first lesion class or, without one, its organ. Any other joins the background.
    """
    pairs = [(i, source.classes.index(name)) for i, name in enumerate(target.classes) if name in source.classes]
    for is_lesion in (False, True):
        free_targets = _find_free_classes(target, [i for i, _ in pairs], is_lesion=is_lesion)
        pairs += zip(free_targets, _find_free_classes(source, [j for _, j in pairs], is_lesion=is_lesion))
    new_classes = set(range(len(target.classes))) - {i for i, _ in pairs}
    dropped_classes = set(range(len(source.classes))) - {j for _, j in pairs}
    pairs += [(i, _find_parent_class(source, is_lesion=i in target.lesion_classes)) for i in sorted(new_classes)]
    pairs += [(_find_parent_class(target, is_lesion=j in source.lesion_classes), j) for j in sorted(dropped_classes)]
    return pairs


@torch.no_grad()
def transfer_weights(source: SourceModel, network: AutoContextNet, names: TaskNames) -> None:
    """Copy the source's weights into `network`, whose units must have the same plans.

    If only one of the two has the liver design, the later units have different inputs, and only the first is copied.
    """
    channel_matches = match_channels(source.names, names)
    if source.network.task.has_liver_mask and network.task.has_liver_mask:
        channel_matches[network.task.image_channel_count] = source.network.task.image_channel_count
    class_pairs = match_classes(source.names, names)
    has_same_design = source.network.plan.is_liver_relative == network.plan.is_liver_relative
    for source_unit, unit in zip(source.network.units if has_same_design else source.network.units[:1], network.units):
        assert isinstance(source_unit, AutoContextUnit) and isinstance(unit, AutoContextUnit)
        weights = source_unit.state_dict()
        input_key = "unet.down.0.0.weight"
        source_kernel = weights[input_key]
        kernel = torch.zeros_like(unit.state_dict()[input_key], device="cpu")
        for index, source_index in channel_matches.items():
            if index < unit.image_channel_count and source_index < source_unit.image_channel_count:
                kernel[:, index] = source_kernel[:, source_index]
        if kernel.shape[1] > unit.image_channel_count:
            context_kernel = source_kernel[:, source_unit.image_channel_count :].movedim(1, 0)
            kernel[:, unit.image_channel_count :] = _map_classes(context_kernel, class_pairs).movedim(0, 1)
        weights[input_key] = kernel
        # The features are not negative, so a merged class's logit is then at least that of each of its parts.
        weights["unet.seg_layers.weight"] = _map_classes(weights["unet.seg_layers.weight"], class_pairs, torch.amax)
        bias = _map_classes(weights["unet.seg_layers.bias"], class_pairs)
        weights["unet.seg_layers.bias"] = bias + _compute_logit_offsets(class_pairs) / HEAD_GAIN
        unit.load_state_dict(weights)


def _find_reference_index(names: TaskNames) -> int:
    return names.channels.index(names.reference_channel) if names.reference_channel in names.channels else 0


def _find_free_classes(names: TaskNames, matched: Sequence[int], *, is_lesion: bool) -> list[int]:
    return [i for i in range(len(names.classes)) if i not in matched and (i in names.lesion_classes) == is_lesion]


def _find_parent_class(names: TaskNames, *, is_lesion: bool) -> int:
    return min(names.lesion_classes, default=1) if is_lesion else 0


def _map_classes(
    values: Tensor, class_pairs: Sequence[tuple[int, int]], merge: Callable[[Tensor, int], Tensor] = torch.mean
) -> Tensor:
    """Map (source classes, ...) to (target classes, ...), with `merge` along the source classes of each."""
    class_count = max(i for i, _ in class_pairs) + 1
    return torch.stack([merge(values[[j for i, j in class_pairs if i == index]], 0) for index in range(class_count)])


def _compute_logit_offsets(class_pairs: Sequence[tuple[int, int]]) -> Tensor:
    """Return (target classes,) offsets that raise a merged class, and lower one that is split from another."""
    offsets = torch.zeros(max(i for i, _ in class_pairs) + 1)
    for position, (index, source_index) in enumerate(class_pairs):
        if source_index in [j for _, j in class_pairs[:position]]:
            offsets[index] = NEW_CLASS_LOGIT
        else:
            offsets[index] = math.log(sum(i == index for i, _ in class_pairs))
    return offsets
