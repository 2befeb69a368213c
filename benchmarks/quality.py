"""How many corrupted and how many good studies the quality checks flag.

    python benchmarks/quality.py DATA_DIRECTORY [--tuning]

DATA_DIRECTORY holds `lits_liver_tumour`, `chaos_liver`, `atlas_liver_mri`, `brain_tumour_volumes` and `hippocampus`.
The thresholds were set on the seed and the cases that `--tuning` selects. Reference masks stand in for a segmenter's.
"""

import argparse
import csv
import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from quality_studies import DynamicStudy, add_motion, iter_chaos_studies, iter_phantom_studies, iter_varied_studies

from liver_mri.data.labels import LIVER_LABELS, LabelSet
from liver_mri.data.volumes import Volumes
from liver_mri.phantom.respiratory_motion import sample_respiratory_motion
from liver_mri.quality import StudyQuality, check_images, check_visits
from liver_mri.quality.appearance import summarize_appearance
from liver_mri.quality.sparse_labels import find_drawn_slices
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import reorient_to_lps
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.metadata import DatasetMetadata

LABELS = LabelSet.from_values(LIVER_LABELS)
RESIDUAL_MOTION_MM = 5.0  # more than registration leaves
SPARSE_STRIDE = 5

type Channels = Mapping[str, sitk.Image]
type Case = tuple[Channels, sitk.Image]


@dataclass
class Tally:
    """Whether each study was flagged, by (is corrupted, description)."""

    results: dict[tuple[bool, str], list[bool]] = field(default_factory=lambda: defaultdict(list))

    def add(self, description: str, finding: object, *, is_corrupted: bool = True) -> None:
        """Count one study, and print the `finding` of a good one."""
        self.results[is_corrupted, description].append(bool(finding))
        if finding and not is_corrupted:
            print(f"false flag, {description}: {finding}")

    def print_table(self) -> None:
        """Print each row, and the totals."""
        for is_corrupted, title in ((False, "good"), (True, "corrupted")):
            rows = {name: values for (kind, name), values in self.results.items() if kind == is_corrupted}
            rows["all"] = list(itertools.chain(*rows.values()))
            for name, values in rows.items():
                print(f"| {title} | {name} | {sum(values)} of {len(values)} | {np.mean(values):.1%} |")


def check(channels: Channels, label_map: sitk.Image | None, model: DatasetMetadata | None = None) -> StudyQuality:
    volumes = Volumes(Grid.from_image(next(iter(channels.values()))), dict(channels))
    return check_images(volumes, label_map=label_map, labels=LABELS, model=model)


def create_model_metadata(cases: list[Case]) -> DatasetMetadata:
    channels = list(cases[0][0])
    appearance = summarize_appearance([check(*case).appearance for case in cases])
    return DatasetMetadata(channels=channels, reference_channel=channels[0], appearance=appearance)


def read_cases(table_path: Path, channels: list[str]) -> list[Case]:
    directory = table_path.parent
    return [
        (
            {name: sitk.ReadImage(directory / row[name], sitk.sitkFloat32) for name in channels},
            sitk.ReadImage(directory / row["label"], sitk.sitkUInt8),
        )
        for row in csv.DictReader(table_path.read_text().splitlines())
    ]


def iter_phase_faults(
    rng: np.random.Generator, channels: Channels, unenhanced: sitk.Image
) -> Iterator[tuple[str, Channels]]:
    """Yield each fault's description, and the channels that it replaces."""
    pre, arterial, venous = (channels[name] for name in ("pre", "arterial", "venous"))
    yield "arterial and venous swapped", {"arterial": venous, "venous": arterial}
    phase = str(rng.choice(["arterial", "venous"]))
    yield "pre and a later phase swapped", {"pre": channels[phase], phase: pre}
    yield "no contrast in the arterial phase", {"arterial": unenhanced, "venous": arterial}
    first, second = rng.choice(list(channels), 2, replace=False).tolist()
    yield "one image in two channels", {second: sitk.Round(channels[first] * 1000)}
    phase = str(rng.choice(["pre", "arterial", "venous"]))
    yield "one phase rescaled by 1.5 to 4", {phase: channels[phase] * float(rng.uniform(1.5, 4) ** rng.choice([-1, 1]))}


def score_dynamic_studies(tally: Tally, rng: np.random.Generator, name: str, studies: list[DynamicStudy]) -> None:
    """Check every second study without its mask."""
    for index, study in enumerate(studies):
        channels = {
            channel: image if channel == "arterial" else add_motion(rng, image, RESIDUAL_MOTION_MM)
            for channel, image in study.channels.items()
        }
        label_map = study.label_map if index % 2 else None
        tally.add(name, check(channels, label_map).flags, is_corrupted=False)
        for description, replacements in iter_phase_faults(rng, channels, study.unenhanced):
            tally.add(description, check({**channels, **replacements}, label_map).flags)
        shifted = {"pre": channels["arterial"], "arterial": channels["venous"]}
        tally.add("arterial as pre and venous as arterial", check(shifted, label_map).flags)


def score_models(tally: Tally, training: Mapping[str, list[Case]], test: Mapping[str, list[Case]]) -> None:
    """Check each data set against its own training cases, and its wrong inputs too."""
    models = {name: create_model_metadata(cases) for name, cases in training.items()}
    for name, cases in test.items():
        for case in cases:
            tally.add(f"{name}, against its training data", check(*case, models[name]).flags, is_corrupted=False)
    for channels, label_map in (*test["LiTS CT"], *test["CHAOS T2"]):
        mirrored = Grid.from_image(label_map).create_image(sitk.GetArrayFromImage(label_map)[..., ::-1])
        tally.add("a real liver mask, mirrored left to right", check(channels, mirrored).flags)
    for channels, label_map in test["CHAOS T2"]:
        repeated = dict.fromkeys(models["phantom"].channels, channels["t2"])
        tally.add("a real T2 in all four channels, no statistics", check(repeated, None).flags)
        tally.add("a real T2 for a CT model", check({"venous": channels["t2"]}, label_map, models["LiTS CT"]).flags)
    for channels, label_map in test["LiTS CT"]:
        tally.add("a real CT for a T2 model", check({"t2": channels["venous"]}, label_map, models["CHAOS T2"]).flags)
    for channels, label_map in test["phantom"]:
        swapped = {**channels, "t2": channels["pre"], "pre": channels["t2"]}
        tally.add("t2 and pre swapped, with statistics", check(swapped, label_map, models["phantom"]).flags)


def score_livers(tally: Tally, rng: np.random.Generator, name: str, label_maps: Iterator[sitk.Image]) -> None:
    """Check real masks, on a constant ramp in place of the image. A follow-up is the mask after another breath."""
    for source_label_map in label_maps:
        tally.add(f"{name} masks, taken as sparse", find_drawn_slices(source_label_map, LABELS), is_corrupted=False)
        sparse = sitk.GetArrayFromImage(source_label_map)
        sparse[np.arange(len(sparse)) % SPARSE_STRIDE != rng.integers(SPARSE_STRIDE)] = 0
        sparse_image = Grid.from_image(source_label_map).create_image(sparse)
        tally.add("every fifth slice drawn", find_drawn_slices(sparse_image, LABELS))

        label_map = reorient_to_lps(source_label_map)[::2, ::2]
        grid, voxels = Grid.from_image(label_map), sitk.GetArrayFromImage(label_map)
        image = np.ones(voxels.shape, np.float32)
        image[:, : len(image[0]) // 10] = 0
        channels = {"image": grid.create_image(np.maximum(image, voxels > 0))}
        baseline = check(channels, label_map)
        moved = resample_to_grid(
            label_map, grid, sitk.sitkNearestNeighbor, transform=sample_respiratory_motion(rng, grid)
        )
        flags = check_visits({"first": baseline, "second": check(channels, moved)})
        tally.add(f"{name} masks, in two visits", flags["first"] + flags["second"], is_corrupted=False)
        # Keep the voxels nearest to the centroid, as if the segmenter had found only those.
        indices = np.argwhere(voxels)
        distances_mm = np.linalg.norm((indices - indices.mean(0)) * grid.spacing[::-1], axis=1)
        order = np.argsort(distances_mm)
        for description, kept_count in (
            ("a liver of 50 to 300 ml", int(rng.uniform(50, 300) * 1000 / grid.voxel_mm3)),
            ("40 to 60 % of the liver lost at follow-up", int(rng.uniform(0.4, 0.6) * len(indices))),
        ):
            partial = voxels.copy()
            partial[*indices[order[kept_count:]].T] = 0
            visits = {"first": baseline} if "follow-up" in description else {}
            tally.add(description, check_visits(visits | {"last": check(channels, grid.create_image(partial))})["last"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--tuning", action="store_true")
    arguments = parser.parse_args()
    directory = arguments.data_directory
    seed, split = (101, "train") if arguments.tuning else (303, "test")
    rng = np.random.default_rng(seed)
    tally = Tally()

    datasets = {
        "LiTS CT": ("lits_liver_tumour", ["venous"]),
        "CHAOS T2": ("chaos_liver", ["t2"]),
        "hippocampus": ("hippocampus", ["mri"]),
    }
    training = {name: read_cases(directory / path / "train.csv", names) for name, (path, names) in datasets.items()}
    test = {name: read_cases(directory / path / f"{split}.csv", names) for name, (path, names) in datasets.items()}
    phantoms = list(iter_phantom_studies(seed, 10 if arguments.tuning else 30))
    training["phantom"] = [(study.channels, study.label_map) for study in iter_phantom_studies(0, 10)]
    test["phantom"] = [(study.channels, study.label_map) for study in phantoms]
    score_models(tally, training, test)

    if not arguments.tuning:
        score_dynamic_studies(tally, rng, "phantom", phantoms)
        score_dynamic_studies(tally, rng, "phantom with varied enhancement", list(iter_varied_studies(seed, 40)))
        rows = csv.DictReader((directory / f"chaos_liver/{split}.csv").read_text().splitlines())
        chaos_studies = iter_chaos_studies(seed, directory / "chaos_liver", [row["case"] for row in rows])
        score_dynamic_studies(tally, rng, "CHAOS with simulated enhancement", list(chaos_studies))

    for name, path, channels in (
        ("ATLAS T1", "atlas_liver_mri", ["arterial"]),
        ("brain", "brain_tumour_volumes", ["flair", "t1c"]),
    ):
        for case in read_cases(directory / path / "cases.csv", channels):
            tally.add(name, check(*case).flags, is_corrupted=False)
    atlas_paths = [directory / f"atlas_liver_mri/labels/lb{index}.nii.gz" for index in range(60)]
    atlas_paths = atlas_paths[::4] if arguments.tuning else sorted(set(atlas_paths) - set(atlas_paths[::4]))
    score_livers(tally, rng, "ATLAS", (sitk.ReadImage(path, sitk.sitkUInt8) for path in atlas_paths))
    for name in ("LiTS CT", "CHAOS T2"):
        score_livers(tally, rng, name, (label_map for _, label_map in test[name]))
    tally.print_table()


if __name__ == "__main__":
    main()
