"""Train the 2D liver segmenter, and score its masks on single JPEG slices of other patients.

python benchmarks/liver_pictures.py train.csv test.csv runs/liver_2d --minutes 5     (one channel; labels 0 and 1)
"""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from liver_mri.cli.console import open_console
from liver_mri.inference.segmenter import Segmenter
from liver_mri.io.case_table import read_case_table
from liver_mri.io.image import read_image
from liver_mri.pipelines.subprocess_runner import (
    Command,
    SubprocessRunner,
    create_preprocessing_command,
    get_model_directory,
)
from liver_mri.spatial.orientation import get_axial_array
from liver_mri_core.intensity import normalize_intensity
from liver_mri_core.slice_io import read_slice

DATASET_NAME = "Liver"
TRAINER = "LightSliceTrainer"
MODEL_DIRECTORY = get_model_directory(DATASET_NAME, TRAINER, "2d")


def train_segmenter(runner: SubprocessRunner, train_table: Path, minutes: float) -> None:
    """Convert, preprocess and train into `MODEL_DIRECTORY`."""
    dataset_options = "--dataset-id", 1, "--name", DATASET_NAME, "--labels", "liver=1"
    runner.run(Command("liver-mri", "convert", "nnunet", train_table, *dataset_options))
    runner.run(create_preprocessing_command(configuration="2d"))
    budget = {"AUTOCONTEXT_MINUTES": str(minutes)}
    runner.run(Command("nnUNetv2_train", 1, "2d", "all", "-tr", TRAINER, environment=budget))


def score_jpeg_masks(segmenter: Segmenter, test_table: Path, jpeg_path: Path) -> None:
    """Print the fractions of the liver and of the background that the masks cover. `jpeg_path` is a scratch file."""
    liver_count = covered_liver_count = 0
    background_count = covered_background_count = 0
    for study in read_case_table(test_table).studies.values():
        if not study.label:
            raise SystemExit(f"{test_table}: {study.case} has no label map")
        (channel,) = study.channels.values()
        volume = normalize_intensity(get_axial_array(read_image(channel)))
        for pixels, liver_mask in zip(volume, get_axial_array(read_image(study.label)) > 0):
            Image.fromarray((255 * pixels.clip(0, 1)).astype(np.uint8)).save(jpeg_path)
            predicted_mask = segmenter.predict_liver_mask_2d(read_slice(jpeg_path))
            liver_count += liver_mask.sum()
            covered_liver_count += predicted_mask[liver_mask].sum()
            background_count += (~liver_mask).sum()
            covered_background_count += predicted_mask[~liver_mask].sum()
    print(
        f"The masks cover {covered_liver_count / liver_count:.1%} of the liver, "
        f"and {covered_background_count / background_count:.1%} of the background."
    )


def main() -> None:
    """Print the Dice on the test volumes, and then the coverage on their JPEG slices."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_table", type=Path)
    parser.add_argument("test_table", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--minutes", type=float, default=5, help="the training time")
    args = parser.parse_args()
    test_table = args.test_table.absolute()
    with open_console():
        runner = SubprocessRunner(args.output_directory)
        train_segmenter(runner, args.train_table.absolute(), args.minutes)
        runner.run(Command("liver-mri", "segment", "-m", MODEL_DIRECTORY, "-i", test_table, "-o", "masks"))
        evaluation_options = "--pred", "masks", "--cases", test_table, "-o", "scores"
        runner.run(Command("liver-mri", "evaluate", "segmentation", *evaluation_options))
        score_jpeg_masks(Segmenter(runner.directory / MODEL_DIRECTORY), test_table, runner.directory / "slice.jpg")


if __name__ == "__main__":
    main()
