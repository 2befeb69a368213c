"""Score lesion Dice against the number of slices drawn, through `train`, `segment` and `evaluate`.

python benchmarks/sparse_labels.py train.csv test.csv runs/sparse --labels parenchyma=1,viable=2 --every 1 5 10

With `--every N`, each training mask keeps every Nth axial slice from a random offset, and is 0 on the others, as a user
would leave them. Each N has its own subdirectory, so it can be run alone; the table lists all that have finished.
"""

import argparse
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cli.console import open_console
from liver_mri.io.csv_table import write_csv
from liver_mri.io.image import read_image, write_image
from liver_mri.io.source import read_source
from liver_mri.pipelines.subprocess_runner import Command, SubprocessRunner
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import reorient_to_lps
from liver_mri_core.json_file import read_json, write_json

RESULT_FILE_NAME = "result.json"


def write_sparse_table(source_path: Path, directory: Path, stride: int, seed: int) -> int:
    """Write `train.csv` and its masks into `directory`. Return the number of slices that have any label."""
    source = read_source(source_path)
    rng = np.random.default_rng(seed)
    rows = []
    drawn_count = 0
    for case, study in source.studies.items():
        if not study.label:
            continue
        image = reorient_to_lps(read_image(study.label))
        voxels = sitk.GetArrayFromImage(image)
        voxels[np.arange(len(voxels)) % stride != rng.integers(stride)] = 0
        drawn_count += int(voxels.any((1, 2)).sum())
        label_path = f"labels/{case}.nii.gz"
        write_image(directory / label_path, Grid.from_image(image).create_image(voxels))
        rows.append({"case": case, "patient": study.patient, "label": label_path, **study.channels})
    write_csv(directory / "train.csv", ["case", "patient", *source.channels, "label"], rows)
    return drawn_count


def score_stride(args: argparse.Namespace, stride: int) -> None:
    """Train on every `stride`-th slice, score the test table, and write `RESULT_FILE_NAME`."""
    directory = args.output_directory / f"every_{stride}"
    runner = SubprocessRunner(directory)
    drawn_count = write_sparse_table(args.train_table.absolute(), directory, stride, args.seed)
    test_table = args.test_table.absolute()
    options = [*(["--device", args.device] if args.device else []), *(["--no-align"] if args.no_align else [])]
    budget = ["--minutes", args.minutes] if args.minutes else ["--steps", args.steps] if args.steps else []
    arguments = "train.csv", "-o", "model", "--labels", args.labels, *budget, *options
    runner.run(Command("liver-mri", "train", *arguments, environment={"AUTOCONTEXT_SEED": str(args.seed)}))
    runner.run(Command("liver-mri", "segment", "-m", "model", "-i", test_table, "-o", "masks", *options))
    runner.run(
        Command("liver-mri", "evaluate", "segmentation", "--pred", "masks", "--cases", test_table, "-o", "scores")
    )
    metrics = read_json(directory / "scores/metrics.json", dict)
    result = {name: metrics[name]["lesion"] for name in ("mean_dice", "pooled_dice")}
    write_json(directory / RESULT_FILE_NAME, {"every": stride, "slices_drawn": drawn_count, **result})


def main() -> None:
    """Run the benchmark. A rerun into the same directory skips the finished trainings."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("train_table", type=Path)
    parser.add_argument("test_table", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--every", type=int, nargs="+", default=[1, 2, 5, 10], metavar="N", help="the slice strides")
    parser.add_argument("--labels", default="parenchyma=1,viable=2,necrosis=3", help="as for liver-mri train")
    parser.add_argument("--minutes", type=float, help="as for liver-mri train")
    parser.add_argument("--steps", type=int, help="as for liver-mri train")
    parser.add_argument("--seed", type=int, default=0, help="of the offsets and of the training")
    parser.add_argument("--device", help="as for liver-mri train")
    parser.add_argument("--no-align", action="store_true", help="as for liver-mri train")
    args = parser.parse_args()
    with open_console():
        for stride in args.every:
            score_stride(args, stride)
    results = [read_json(path, dict) for path in args.output_directory.glob(f"every_*/{RESULT_FILE_NAME}")]
    print("| every Nth slice | slices drawn | lesion Dice by case | pooled |\n|---|---|---|---|")
    for result in sorted(results, key=lambda result: result["every"]):
        print("| {every} | {slices_drawn} | {mean_dice:.3f} | {pooled_dice:.3f} |".format(**result))


if __name__ == "__main__":
    main()
