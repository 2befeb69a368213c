"""The studies and models that the speed benchmark uses.

liver-mri's segmenters are trained, because their run time depends on the foreground that the first unit predicts. The
run time of the other models does not depend on their weights.
"""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from pathlib import Path

from liver_mri.io.csv_table import write_csv
from liver_mri.io.table_reader import read_table
from liver_mri.pipelines.subprocess_runner import (
    NNUNET_DIRECTORIES,
    Command,
    SubprocessRunner,
    get_detector_training_argv,
)

PEERS_ARGV = ("python", str(Path(__file__).absolute().with_name("peers.py")))
LIVER_SIZE_OPTION = ("--size", 320, 260, 72)
MIXED_SIZES = ((256, 208, 52), (240, 196, 60), (272, 220, 44), (224, 184, 64), (288, 232, 48))
CHANNELS = ("t2", "pre", "arterial", "venous")
# The suffixes of the model and test directories; for segmenters, also nnU-Net's data set ids.
LIVER_ID = 1
HIPPOCAMPUS_ID = 2
SMALL_LIVER_ID = 3
SLICES_ID = 2
SEGMENTER_STEP_COUNT = 450
DETECTOR_STEP_COUNT = 60
HIPPOCAMPUS_CASE_COUNT = 20
SLICE_COUNT = 200
LABEL_MAP_COUNTS = (20, 200)
PREPROCESSED_STUDY_COUNT = 22
REPEATED_STUDY_COUNT = 7
TEST_SEED = 100  # no model is trained on it
MOTION_OPTIONS = ("--single-visit", "--seed", TEST_SEED)


class InputSet(StrEnum):
    """The files that some comparisons need. `LIVER_DETECTOR` and `HUGE` are built from `LIVER`."""

    LIVER = auto()
    LIVER_DETECTOR = auto()
    HIPPOCAMPUS = auto()
    SLICES = auto()
    DICOM_EXPORT = auto()
    LABEL_MAPS = auto()
    FULL_SIZE = auto()
    HUGE = auto()
    MIXED_SIZES = auto()
    VISITS = auto()
    SMALL = auto()
    SMALL_LIVER = auto()
    COHORT = auto()


@dataclass(frozen=True)
class StudySet:
    """A column of the table of commands. `name` is its directory, and its value for `--only`."""

    name: str
    title: str
    input_sets: tuple[InputSet, ...]
    segmenter_id: int


STUDY_SETS = (
    StudySet("small", "one 192x156x40 study", (InputSet.SMALL_LIVER, InputSet.SMALL), SMALL_LIVER_ID),
    StudySet("full", "one 512x512x96 study", (InputSet.FULL_SIZE,), LIVER_ID),
    StudySet(
        "cohort", "60 patients, one 192x156x40 study each", (InputSet.SMALL_LIVER, InputSet.COHORT), SMALL_LIVER_ID
    ),
)


class InputBuilder:
    """Builds input sets in the runner's directory. `HIPPOCAMPUS` and `SLICES` need the respective public data."""

    def __init__(
        self, runner: SubprocessRunner, *, hippocampus_directory: Path | None, coco_directory: Path | None
    ) -> None:
        self._runner = runner
        self._directory = runner.directory
        self._build_functions: dict[InputSet, Callable[[], None]] = {
            InputSet.LIVER: self._build_liver,
            InputSet.LIVER_DETECTOR: self._build_liver_detector,
            InputSet.DICOM_EXPORT: self._build_dicom_export,
            InputSet.LABEL_MAPS: self._build_label_maps,
            InputSet.SMALL_LIVER: self._build_small_liver,
            InputSet.FULL_SIZE: self._build_full_size,
            InputSet.HUGE: partial(self._run_peer, "write_enlarged_study", "study", "huge"),
            InputSet.MIXED_SIZES: self._build_mixed_sizes,
            InputSet.VISITS: self._build_visits,
            InputSet.SMALL: partial(self._run_cli, "phantom", "-o", "small", "--patients", 1, *MOTION_OPTIONS),
            InputSet.COHORT: partial(self._run_cli, "phantom", "-o", "cohort", "--patients", 60, *MOTION_OPTIONS),
        }
        if hippocampus_directory:
            build_hippocampus = partial(self._build_hippocampus, hippocampus_directory.absolute())
            self._build_functions[InputSet.HIPPOCAMPUS] = build_hippocampus
        if coco_directory:
            self._build_functions[InputSet.SLICES] = partial(self._build_slices, coco_directory.absolute())

    def can_build(self, input_set: InputSet) -> bool:
        """Return whether the data for `input_set` are available."""
        return input_set in self._build_functions

    def build_missing(self, input_sets: Iterable[InputSet]) -> None:
        """Build, in order, the `input_sets` that no earlier run has completed."""
        for input_set in input_sets:
            marker_path = self._directory / f".{input_set}.done"
            if not marker_path.exists():
                self._build_functions[input_set]()
                marker_path.touch()

    def _run_cli(self, *arguments: str | int | Path) -> None:
        self._runner.run(Command("liver-mri", *arguments))

    def _run_peer(self, function_name: str, *arguments: str | int) -> None:
        self._runner.run(Command(*PEERS_ARGV, function_name, *arguments, quiet=True))

    def _build_liver(self) -> None:
        """Build both segmenters on five synthetic studies, and a test study of another patient."""
        self._run_cli("phantom", "-o", "train1", "--cases", 5, "--seed", 0, *LIVER_SIZE_OPTION)
        self._build_segmenters(LIVER_ID, Path("train1/cases.csv"))
        self._build_test_study("study", LIVER_SIZE_OPTION)

    def _build_small_liver(self) -> None:
        """Build the segmenters for studies of the phantom's default size."""
        self._run_cli("phantom", "-o", "train3", "--cases", 5, "--seed", 0)
        self._build_segmenters(SMALL_LIVER_ID, Path("train3/cases.csv"))

    def _build_test_study(self, name: str, size_option: tuple[str | int, ...]) -> None:
        """Write a study with respiratory motion, and link its channels into `<name>/images` for nnU-Net."""
        self._run_cli("phantom", "-o", name, "--patients", 1, *MOTION_OPTIONS, *size_option)
        (row,) = self._read_rows(name)
        image_directory = self._directory / name / "images"
        image_directory.mkdir()
        for index, channel in enumerate(CHANNELS):
            (image_directory / f"study_{index:04d}.nii.gz").symlink_to(Path("..", row[channel]))

    def _build_full_size(self) -> None:
        """Write a study, and a table that lists it as `REPEATED_STUDY_COUNT` patients."""
        self._build_test_study("full", ("--size", 512, 512, 96))
        (row,) = self._read_rows("full")
        rows = [row | {"case": f"c{index}", "patient": f"p{index}"} for index in range(REPEATED_STUDY_COUNT)]
        write_csv(self._directory / "full/repeated.csv", list(row), rows)

    def _build_mixed_sizes(self) -> None:
        """Write one-channel studies with several voxel sizes, so that nnU-Net resamples most of them."""
        rows = []
        for index, size in enumerate(MIXED_SIZES):
            self._run_cli("phantom", "-o", f"mixed/{index}", "--cases", 1, "--seed", index, "--size", *size)
            rows += [
                {name: f"{index}/{row[name]}" for name in ("venous", "label")}
                for row in self._read_rows(f"mixed/{index}")
            ]
        rows = [{"case": f"c{index}"} | rows[index % len(rows)] for index in range(PREPROCESSED_STUDY_COUNT)]
        write_csv(self._directory / "mixed/cases.csv", list(rows[0]), rows)

    def _build_visits(self) -> None:
        """Write tables in which one patient's three studies recur as 3 and as 30 yearly visits."""
        self._run_cli("phantom", "-o", "visits", "--patients", 1, "--seed", TEST_SEED, "--no-motion")
        studies = self._read_rows("visits")
        for count in (3, 30):
            rows = [
                studies[index % len(studies)]
                | {"case": f"c{index}", "date": f"{1990 + index}-01-01", "treatment_date": ""}
                for index in range(count)
            ]
            write_csv(self._directory / f"visits/{count}.csv", list(rows[0]), rows)

    def _read_rows(self, subdirectory: str) -> list[dict[str, str]]:
        return [row.cells for row in read_table(self._directory / subdirectory / "cases.csv", "case").rows]

    def _build_hippocampus(self, decathlon_directory: Path) -> None:
        """Build both segmenters, and a test set from some of their training volumes."""
        self._build_segmenters(HIPPOCAMPUS_ID, decathlon_directory)
        self._copy_test_images(HIPPOCAMPUS_ID, f"Dataset{HIPPOCAMPUS_ID:03d}_Timed", case_count=HIPPOCAMPUS_CASE_COUNT)

    def _build_segmenters(self, dataset_id: int, source_path: Path) -> None:
        """Train liver-mri's segmenter as `model<id>`, and write an untrained model of nnU-Net's default trainer."""
        self._run_cli("convert", "nnunet", source_path, "--dataset-id", dataset_id, "--name", "Timed", "--no-align")
        self._runner.run(Command("python", "-m", "nnunet_ext.preprocess", dataset_id, quiet=True))
        training_argv = "python", "-m", "nnunet_ext.train_folds", dataset_id, "AutoContextTrainer", "all"
        budget = {"AUTOCONTEXT_STEPS": str(SEGMENTER_STEP_COUNT)}
        self._runner.run(Command(*training_argv, environment=budget, quiet=True))
        self._run_peer("write_untrained_model", dataset_id)
        results_directory = self._directory / NNUNET_DIRECTORIES["nnUNet_results"]
        (model_directory,) = results_directory.glob(f"Dataset{dataset_id:03d}_*/AutoContextTrainer__*")
        (self._directory / f"model{dataset_id}").symlink_to(model_directory)

    def _copy_test_images(self, dataset_id: int, dataset_name: str, *, case_count: int) -> None:
        """Write the data set `test<id>`, whose `imagesTs` both segmenters read."""
        dataset_directory = self._directory / NNUNET_DIRECTORIES["nnUNet_raw"] / dataset_name
        test_directory = self._directory / f"test{dataset_id}"
        image_directory = test_directory / "imagesTs"
        image_directory.mkdir(parents=True)
        dataset_json = json.loads((dataset_directory / "dataset.json").read_bytes())
        dataset_json["dataset"] = {}  # lists no training case
        (test_directory / "dataset.json").write_text(json.dumps(dataset_json))
        for label_path in sorted(dataset_directory.glob("labelsTr/*"))[:case_count]:
            case = label_path.name.removesuffix(".nii.gz")
            for image_path in dataset_directory.glob(f"imagesTr/{case}_????.nii.gz"):
                image_path.copy_into(image_directory)

    def _build_liver_detector(self) -> None:
        """Build the default detector on the synthetic studies, and the test study as a DICOM export."""
        self._run_cli("phantom", "-o", "dicom1", "--cases", 1, "--seed", TEST_SEED, *LIVER_SIZE_OPTION, "--dicom")
        self._run_cli("convert", "mmdet", "train1/cases.csv", "-o", f"boxes{LIVER_ID}", "--no-align")
        self._train_detector(LIVER_ID)

    def _build_slices(self, coco_directory: Path) -> None:
        """Build the default detector on `coco_directory`, and a COCO directory of `SLICE_COUNT` validation slices."""
        self._run_cli("convert", "mmdet", coco_directory, "-o", f"boxes{SLICES_ID}")
        self._train_detector(SLICES_ID)
        coco = json.loads((coco_directory / "annotations/val.json").read_bytes())
        coco |= {"images": coco["images"][:SLICE_COUNT], "annotations": []}
        (self._directory / "slices/annotations").mkdir(parents=True)
        (self._directory / "slices/images").symlink_to(coco_directory / "images")
        (self._directory / "slices/annotations/val.json").write_text(json.dumps(coco))

    def _train_detector(self, dataset_id: int) -> None:
        training_argv = get_detector_training_argv("faster_rcnn_condense.py")
        paths = "--data-root", f"boxes{dataset_id}", "--work-dir", f"detector{dataset_id}"
        overrides = f"train_cfg.max_iters={DETECTOR_STEP_COUNT}", "val_dataloader.dataset.indices=1"
        self._runner.run(Command(*training_argv, *paths, "--cfg-options", *overrides, quiet=True))

    def _build_dicom_export(self) -> None:
        """Write about 10,000 DICOM files."""
        self._run_cli("phantom", "-o", "dicom2", "--cases", 35, "--size", 96, 80, 72, "--dicom")

    def _build_label_maps(self) -> None:
        """Write pairs of liver-sized label maps into `masks<count>`. They repeat after the 20th."""
        self._run_cli("phantom", "-o", "labels", "--cases", 20, "--seed", TEST_SEED, "--size", 160, 130, 36)
        for count in LABEL_MAP_COUNTS:
            self._run_peer("write_label_map_pairs", "labels", f"masks{count}", count)
