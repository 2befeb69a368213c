"""`python peers.py FUNCTION ARGUMENT...`: the benchmark's steps that have no command of their own.

Import time is part of a measurement, so each function imports only what it needs.
"""

import itertools
import json
import os
import shutil
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

BACKBONE_INPUT_SHAPE = (3, 512, 512)
DETECTOR_INPUT_PIXELS = 256  # as in the default config
DETECTOR_BATCH_SIZE = 8
WARMUP_COUNT = 2


def _measure_median_seconds(function: Callable[[], object], device: str, *, repeat_count: int) -> float:
    import torch

    durations = []
    for _ in range(WARMUP_COUNT + repeat_count):
        start_time = time.perf_counter()
        function()
        torch.get_device_module(device).synchronize()
        durations.append(time.perf_counter() - start_time)
    return statistics.median(durations[WARMUP_COUNT:])


def time_forward_pass(backbone_name: str, device: str) -> None:
    """Time one image through `condensenet`, optimized as in `detect`, or through torchvision's `resnet50`."""
    import torch
    import torchvision

    from liver_mri_core.nn.precision import autocast_bfloat16
    from mmdet_ext.models.backbones.condensenet import CondenseNet
    from mmdet_ext.models.backbones.condensenet_fusion import fuse_condensenet

    images = torch.randn(1, *BACKBONE_INPUT_SHAPE, device=device)
    is_condensenet = backbone_name == "condensenet"
    network = CondenseNet(compact=True) if is_condensenet else torchvision.models.resnet50()
    network.to(device).eval()
    if is_condensenet:
        fuse_condensenet(network.to(memory_format=torch.channels_last))
    precision = autocast_bfloat16(images.device) if is_condensenet else nullcontext()
    with torch.inference_mode(), precision:
        print(f"seconds={_measure_median_seconds(lambda: network(images), device, repeat_count=10)}")


def time_training_step(backbone_name: str, device: str) -> None:
    """Time an SGD step on two images. For `condensenet`, it is the mean of the times before and after pruning."""
    import torch
    import torchvision

    from liver_mri_core.nn.precision import autocast_bfloat16
    from mmdet_ext.models.backbones.condensenet import GROUP_LASSO_WEIGHT, CondenseNet

    images = torch.randn(2, *BACKBONE_INPUT_SHAPE, device=device)
    is_condensenet = backbone_name == "condensenet"
    network = CondenseNet().to(memory_format=torch.channels_last) if is_condensenet else torchvision.models.resnet50()
    network.to(device)
    optimizer = torch.optim.SGD(network.parameters(), lr=1e-4, momentum=0.9)

    def run_step() -> None:
        with autocast_bfloat16(images.device) if is_condensenet else nullcontext():
            output = network(images)[-1] if is_condensenet else network(images)
            loss = output.float().square().mean()
        if is_condensenet and not network.is_fully_pruned:
            loss = loss + GROUP_LASSO_WEIGHT * network.compute_group_lasso()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    durations = [_measure_median_seconds(run_step, device, repeat_count=3)]
    if is_condensenet:
        network.condense_to(1)
        durations.append(_measure_median_seconds(run_step, device, repeat_count=3))
    print(f"seconds={statistics.mean(durations)}")


def time_unet_step(precision: str, device: str) -> None:
    """Time a unit's forward and backward pass in the `selected` precision, or in the `fastest` of the two."""
    import torch

    from liver_mri_core.nn.precision import autocast_fastest
    from nnunet_ext.networks.unet import LightUNet
    from nnunet_ext.planning import LAST_LIVER_UNIT

    network = LightUNet(8, 4, LAST_LIVER_UNIT.widths, (3, 1.5, 1.5), planar_level_count=1)
    network.to(device).to(memory_format=torch.channels_last_3d)
    patches = torch.randn(4, 8, 16, 40, 40, device=device)
    contexts = [autocast_fastest(patches.device)]
    if precision == "fastest":
        has_bfloat16 = device == "cuda" or torch.cpu.get_capabilities().get("avx512_bf16")  # emulation takes minutes
        contexts = [torch.autocast(device, torch.bfloat16, enabled=enabled) for enabled in {False, bool(has_bfloat16)}]

    def run_step(context: torch.autocast) -> None:
        with context:
            logits = network(patches)
        logits.float().square().mean().backward()

    durations = [_measure_median_seconds(partial(run_step, context), device, repeat_count=15) for context in contexts]
    print(f"seconds={min(durations)}")


def _create_training_step(dataset_id: str, device: str) -> Callable[[], object]:
    """Set up the default trainer as `nnUNetv2_train` does, and return a step of its first phase."""
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(dataset_id, "3d_fullres", "all", "AutoContextTrainer", device=torch.device(device))
    trainer.initialize()
    trainer.network.set_trainable_units([0])
    trainer.optimizer = trainer.build_optimizer(list(trainer.network.units[0].parameters()))
    sampler = trainer.build_sampler(trainer.iter_cases(trainer.do_split()[0]))
    return partial(trainer._run_step, trainer.compute_logits, sampler, trainer.learning_rate)


def run_first_step(dataset_id: str, device: str) -> None:
    """Start the default trainer, and stop after one step."""
    _create_training_step(dataset_id, device)()


def time_segmenter_step(dataset_id: str, device: str) -> None:
    """Time 30 of the default trainer's steps together, since a busy neighbor delays only some of them."""
    run_step = _create_training_step(dataset_id, device)
    _measure_median_seconds(run_step, device, repeat_count=1)
    start_time = time.perf_counter()
    _measure_median_seconds(run_step, device, repeat_count=30 - WARMUP_COUNT)
    print(f"seconds={(time.perf_counter() - start_time) / 30}")


def convert_again(case_table: str, dataset_id: str, *options: str) -> None:
    """Run `convert nnunet` without the files of an earlier run."""
    from liver_mri.cli.app import main

    for variable in ("nnUNet_raw", "nnUNet_preprocessed", "nnUNet_results"):
        shutil.rmtree(Path(os.environ[variable], f"Dataset{int(dataset_id):03d}_Timed"), ignore_errors=True)
    sys.argv[1:] = "convert", "nnunet", case_table, "--dataset-id", dataset_id, "--name", "Timed", *options
    main()


def write_enlarged_study(source_directory: str, output_directory: str) -> None:
    """Write the phantom study in `source_directory` with ten times as many voxels."""
    import SimpleITK as sitk

    from liver_mri.io.image import write_image

    for path in Path(source_directory).glob("s*/*.nii.gz"):
        image = sitk.ReadImage(path)
        size = [round(length * 10 ** (1 / 3)) for length in image.GetSize()]
        spacing = [
            mm * length / new_length for mm, length, new_length in zip(image.GetSpacing(), image.GetSize(), size)
        ]
        enlarged = sitk.Resample(
            image, size, sitk.Transform(), sitk.sitkNearestNeighbor, image.GetOrigin(), spacing, image.GetDirection()
        )
        write_image(output_directory / path.relative_to(source_directory), enlarged)
    Path(source_directory, "cases.csv").copy_into(output_directory)


def run_baseline_detector(coco_directory: str, output_directory: str, device: str) -> None:
    """Run MMDetection's Faster R-CNN R50-FPN on the validation images, at liver-mri's input size and batch size."""
    import mmdet
    from mmengine.config import Config

    from mmdet_ext.compat import install_compat_shims

    install_compat_shims()
    from mmdet.apis import DetInferencer

    cfg = Config.fromfile(Path(mmdet.__file__).parent / ".mim/configs/faster_rcnn/faster-rcnn_r50_fpn_1x_coco.py")
    cfg.model.roi_head.bbox_roi_extractor.roi_layer.use_torchvision = True
    cfg.test_dataloader.dataset.pipeline[1].scale = (DETECTOR_INPUT_PIXELS, DETECTOR_INPUT_PIXELS)
    images = json.loads(Path(coco_directory, "annotations/val.json").read_bytes())["images"]
    image_paths = [f"{coco_directory}/images/{image['file_name']}" for image in images]
    inferencer = DetInferencer(cfg, device=device, show_progress=False)
    results = inferencer(image_paths, batch_size=DETECTOR_BATCH_SIZE)
    Path(output_directory, "boxes.json").write_text(json.dumps(results["predictions"]))


def read_table_images(case_table: str) -> None:
    """Read every channel of every study with liver-mri's reader."""
    from liver_mri.io.image import read_image
    from liver_mri.io.source import read_source

    for study in read_source(Path(case_table)).studies.values():
        for location in study.channels.values():
            read_image(location)


def read_series_with_simpleitk(export_directory: str) -> None:
    """Read every DICOM series in every subdirectory."""
    import SimpleITK as sitk

    for directory, _, file_names in Path(export_directory).walk():
        if not file_names:
            continue
        for series_id in sitk.ImageSeriesReader.GetGDCMSeriesIDs(str(directory)):
            sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(directory), series_id))


def run_picai_eval(prediction_directory: str, reference_directory: str, output_directory: str) -> None:
    """Match lesions with picai_eval, which computes no distances, intervals or plots."""
    from picai_eval import evaluate

    def select_lesions(label_map: Any) -> Any:
        return (label_map >= 2).astype("float32")

    def list_label_maps(directory: str) -> list[str]:
        return sorted(map(str, Path(directory).glob("*.nii.gz")))

    metrics = evaluate(
        list_label_maps(prediction_directory),
        list_label_maps(reference_directory),
        y_det_postprocess_func=select_lesions,
        y_true_postprocess_func=select_lesions,
    )
    metrics.save(Path(output_directory, "metrics.json"))


def write_untrained_model(dataset_id: str) -> None:
    """Write the model directory of nnU-Net's default trainer, with its initial weights."""
    import torch
    from nnunetv2.run.run_training import get_trainer_from_args

    trainer = get_trainer_from_args(dataset_id, "3d_fullres", "all", device=torch.device("cpu"))
    trainer.initialize()
    trainer.configure_rotation_dummyDA_mirroring_and_inital_patch_size()
    trainer.save_checkpoint(f"{trainer.output_folder}/checkpoint_final.pth")
    Path(trainer.output_folder_base, "plans.json").write_text(json.dumps(trainer.plans_manager.plans))
    Path(trainer.output_folder_base, "dataset.json").write_text(json.dumps(trainer.dataset_json))


def write_label_map_pairs(phantom_directory: str, output_directory: str, count: str) -> None:
    """Write the phantom's label maps at twice the resolution to `reference`, and shifted copies to `predicted`."""
    import SimpleITK as sitk

    from liver_mri.io.image import write_image

    paths = sorted(Path(phantom_directory).glob("*/label.nii.gz"))
    for index, path in zip(range(int(count)), itertools.cycle(paths)):
        label_map = sitk.Expand(sitk.ReadImage(path), (2, 2, 2), sitk.sitkNearestNeighbor)
        file_name = f"c{index}.nii.gz"
        write_image(Path(output_directory, "reference", file_name), label_map)
        write_image(Path(output_directory, "predicted", file_name), sitk.CyclicShift(label_map, (2, 1, 0)))


if __name__ == "__main__":
    _, function_name, *arguments = sys.argv
    globals()[function_name](*arguments)
