"""Copying a model's files without what identifies patients or the machine.

Checkpoints and `dataset.json` are rebuilt from lists of allowed keys, so a key that a framework adds is left out.
"""

import io
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from liver_mri_core.json_file import read_json
from liver_mri_core.metadata import METADATA_KEY, DatasetMetadata
from liver_mri_core.nn.checkpoint import read_checkpoint
from liver_mri_core.warning_filter import suppress_warnings

EXPORTED_DATASET_NAME = "Dataset001_Exported"  # the user's own name may be a hospital's or a study's
DATASET_JSON_KEYS = (
    *("channel_names", "modality", "labels", "regions_class_order", "numTraining", "file_ending"),
    "overwrite_image_reader_writer",
)
SEGMENTER_CHECKPOINT_KEYS = ("network_weights", "trainer_name", "inference_allowed_mirroring_axes")
DETECTOR_PATH_KEYS = ("init_cfg", "checkpoint", "checkpoint_path", "ann_file", "image_directory")


@dataclass(frozen=True, kw_only=True)
class ExportedModel:
    """`files` maps a path in the model's directory to its content. `summary` goes into the model card."""

    files: dict[str, bytes]
    summary: dict[str, Any]


def export_segmenter(trainer_directory: Path) -> ExportedModel:
    """Return the files of the folds that prediction uses."""
    from liver_mri.inference.segmenter import Segmenter
    from nnunet_ext.checkpoints import find_final_checkpoints, read_model_checkpoint
    from nnunet_ext.training.checkpoint_state import CHECKPOINT_STATE_KEY

    segmenter = Segmenter(trainer_directory, "cpu")  # rejects a model that the recipient could not load
    plans = read_json(trainer_directory / "plans.json", dict[str, Any]) | {"dataset_name": EXPORTED_DATASET_NAME}
    dataset_json = _anonymize_dataset_json(read_json(trainer_directory / "dataset.json", dict[str, Any]))
    files = {
        "plans.json": json.dumps(plans, indent=1).encode(),
        "dataset.json": json.dumps(dataset_json, indent=1).encode(),
    }
    step_counts = {}
    checkpoint_paths = find_final_checkpoints(trainer_directory)
    for path in checkpoint_paths:
        checkpoint = read_model_checkpoint(path)
        exported = _select_keys(checkpoint, SEGMENTER_CHECKPOINT_KEYS)
        exported["init_args"] = _select_keys(checkpoint["init_args"], ("configuration", "fold"))
        exported["init_args"] |= {"plans": plans, "dataset_json": dataset_json}
        if state := checkpoint.get(CHECKPOINT_STATE_KEY):
            exported[CHECKPOINT_STATE_KEY] = _select_keys(state, ("schedule", "survey")) | {"training_cases": []}
            step_counts[path.parent.name] = state["schedule"]["steps"]
        files[f"{path.parent.name}/checkpoint_final.pth"] = _serialize_checkpoint(exported)
    metadata = segmenter.metadata
    summary = {
        "trainer": exported["trainer_name"],
        "channels": metadata.channels + metadata.extra_channels,
        "reference_channel": metadata.reference_channel,
        "labels": segmenter.labels.value_by_name,
        "lesion_labels": segmenter.labels.lesion_names,
        "training_studies": dataset_json.get("numTraining"),
        "training_patients": _count_training_patients(metadata),
        "median_spacing_zyx_mm": plans.get("original_median_spacing_after_transp"),
        "median_size_zyx": plans.get("original_median_shape_after_transp"),
        "folds": [path.parent.name.removeprefix("fold_") for path in checkpoint_paths],
        "training_steps": step_counts,
        "warning": segmenter.quality_warning,
    }
    return ExportedModel(files=files, summary=summary)


def export_detector(model_path: Path) -> ExportedModel:
    """Return the latest checkpoint of a work directory, or the given checkpoint."""
    with suppress_warnings():  # the frameworks warn about their own deprecated calls
        from mmdet_ext.engine.checkpoint import ModelSpec, find_latest_checkpoint

    path = find_latest_checkpoint(model_path)
    checkpoint = read_checkpoint(path)
    spec = ModelSpec.from_checkpoint(checkpoint, path)
    training = spec.metadata
    dataset_metadata = training.dataset_metadata and _anonymize_metadata(training.dataset_metadata)
    anonymous_spec = replace(spec, metadata=replace(training, patients=[], dataset_metadata=dataset_metadata))
    step_count = checkpoint["meta"]["iter"]
    meta = {"iter": step_count, METADATA_KEY: _remove_keys(anonymous_spec.to_dict(), DETECTOR_PATH_KEYS)}
    content = _serialize_checkpoint({"state_dict": checkpoint["state_dict"], "meta": meta})
    summary = {
        "channels": dataset_metadata.channels if dataset_metadata else f"{training.channel_count}, of 2D images",
        "reference_channel": dataset_metadata.reference_channel if dataset_metadata else None,
        "classes": training.class_names,
        "needs_liver_mask": training.is_liver_masked,
        "training_patients": len(training.patients) or None,
        "training_boxes": training.box_count or None,
        "training_steps": step_count,
        "planned_steps": training.max_iters,
        "unlearned_classes": training.unlearned_classes,
    }
    return ExportedModel(files={f"iter_{step_count}.pth": content}, summary=summary)


def _count_training_patients(metadata: DatasetMetadata) -> int | None:
    """`patient_by_case` may include test cases, and `fold_by_patient` patients who were removed."""
    return len(metadata.fold_by_patient.keys() & metadata.patient_by_case.values()) or None


def _anonymize_dataset_json(dataset_json: Mapping[str, Any]) -> dict[str, Any]:
    exported = _select_keys(dataset_json, DATASET_JSON_KEYS)
    if METADATA_KEY in dataset_json:
        exported[METADATA_KEY] = _anonymize_metadata(
            DatasetMetadata.model_validate(dataset_json[METADATA_KEY])
        ).model_dump()
    return exported


def _anonymize_metadata(metadata: DatasetMetadata) -> DatasetMetadata:
    return metadata.model_copy(update={"patient_by_case": {}, "fold_by_patient": {}})


def _select_keys(mapping: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key in keys}


def _remove_keys(value: Any, keys: Collection[str]) -> Any:
    """Return a copy of nested dictionaries and lists without `keys`."""
    if isinstance(value, dict):
        return {key: _remove_keys(item, keys) for key, item in value.items() if key not in keys}
    return [_remove_keys(item, keys) for item in value] if isinstance(value, list) else value


def _serialize_checkpoint(checkpoint: Mapping[str, Any]) -> bytes:
    """Saving to a file would store that file's name."""
    buffer = io.BytesIO()
    torch.save(checkpoint, buffer)
    return buffer.getvalue()
