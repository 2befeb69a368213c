"""Score `segment --prompts` from one LabelImg box on the largest slice of each lesion of 10 mm or more.

python benchmarks/prompts.py test.csv runs/prompts --labels parenchyma=1,viable=2 [--model MODEL]

Each lesion is compared with the outline in `outlines/<case>.nii.gz` that overlaps it most.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import SimpleITK as sitk

from liver_mri.cli.console import open_console
from liver_mri.conversion.annotation_slices import SlicesManifest
from liver_mri.data.labels import LabelSet, parse_labels
from liver_mri.data.study import ImageLocation
from liver_mri.io.image import read_image
from liver_mri.io.image_dataset import SLICES_MANIFEST
from liver_mri.io.label_map import read_label_map
from liver_mri.io.source import read_source
from liver_mri.measurement.diameter import MIN_MEASURABLE_MM, compute_axial_diameter_mm
from liver_mri.pipelines.subprocess_runner import Command, SubprocessRunner
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.json_file import read_json, write_json
from liver_mri_core.morphology import (
    find_bounding_slices,
    iter_components,
    label_connected_components,
    select_labels,
)


@dataclass(frozen=True, kw_only=True)
class MarkedLesion:
    """`box_xyxy` is in pixels of the lesion's largest slice."""

    lesion_id: int
    diameter_mm: float
    slice_index: int
    box_xyxy: tuple[int, int, int, int]


def read_instance_map(location: ImageLocation, labels: LabelSet, grid: Grid) -> np.ndarray:
    """Return the (z, y, x) ids of the label map's lesions on `grid`."""
    image = resample_to_grid(read_label_map(location, labels), grid, sitk.sitkNearestNeighbor)
    return label_connected_components(select_labels(sitk.GetArrayFromImage(image), labels.lesion_values))[0]


def iter_marked_lesions(instance_map: np.ndarray, grid: Grid) -> Iterator[MarkedLesion]:
    """Yield the lesions that are long enough to be measured."""
    for lesion_id, bounds, mask in iter_components(instance_map):
        diameter_mm = compute_axial_diameter_mm(mask, grid.spacing[1::-1])
        if diameter_mm >= MIN_MEASURABLE_MM:
            slice_index = bounds[0].start + int(mask.sum((1, 2)).argmax())
            rows, columns = find_bounding_slices(instance_map[slice_index] == lesion_id)
            box_xyxy = columns.start, rows.start, columns.stop, rows.stop
            yield MarkedLesion(lesion_id=lesion_id, diameter_mm=diameter_mm, slice_index=slice_index, box_xyxy=box_xyxy)


def write_boxes(directory: Path, case: str, lesions: list[MarkedLesion]) -> None:
    """Write a LabelImg file for each slice that has a box."""
    annotations = {lesion.slice_index: ElementTree.Element("annotation") for lesion in lesions}
    for lesion in lesions:
        element = ElementTree.SubElement(annotations[lesion.slice_index], "object")
        ElementTree.SubElement(element, "name").text = "lesion"
        box = ElementTree.SubElement(element, "bndbox")
        for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), lesion.box_xyxy):
            ElementTree.SubElement(box, tag).text = str(value)
    for slice_index, annotation in annotations.items():
        ElementTree.ElementTree(annotation).write(directory / case / f"{case}_{slice_index:04d}.xml")


def compute_lesion_dice(lesion_mask: np.ndarray, outline_map: np.ndarray) -> float:
    """Return the Dice of the boolean `lesion_mask` and the instance of `outline_map` that overlaps it most."""
    overlap_counts = np.bincount(outline_map[lesion_mask], minlength=2)
    outline_id = overlap_counts[1:].argmax() + 1
    return float(2 * overlap_counts[outline_id] / (lesion_mask.sum() + (outline_map == outline_id).sum()))


def main() -> None:
    """Run the benchmark, and write each lesion's Dice to `scores.json`."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--labels", default="parenchyma=1,viable=2,necrosis=3", help="as for liver-mri convert")
    parser.add_argument("--model", type=Path, help="a segmenter; default: outline without a model")
    parser.add_argument("--device", help="as for liver-mri segment")
    parser.add_argument("--no-align", action="store_true", help="as for liver-mri segment")
    args = parser.parse_args()
    table, directory = args.table.absolute(), args.output_directory
    labels = LabelSet.from_values(parse_labels(args.labels))
    options = [
        *(["-m", args.model.absolute()] if args.model else []),
        *(["--device", args.device] if args.device else []),
        *(["--no-align"] if args.no_align else []),
    ]
    with open_console():
        runner = SubprocessRunner(directory)
        runner.run(Command("liver-mri", "slices", table, "-o", "slices"))
        manifest = read_json(directory / "slices" / SLICES_MANIFEST, SlicesManifest)
        label_by_case = {case: study.label for case, study in read_source(table).studies.items() if study.label}
        lesions_by_case = {}
        for case, location in label_by_case.items():
            grid = manifest.grids[case].to_grid()
            if lesions := list(iter_marked_lesions(read_instance_map(location, labels, grid), grid)):
                lesions_by_case[case] = lesions
                write_boxes(directory / "slices", case, lesions)
        runner.run(Command("liver-mri", "segment", "-i", table, "-o", "masks", "--prompts", "slices", *options))
        rows = []
        all_scores = []
        for case, lesions in lesions_by_case.items():
            grid = manifest.grids[case].to_grid()
            reference = read_instance_map(label_by_case[case], labels, grid)
            outline_map = get_axial_array(read_image(ImageLocation(directory / f"masks/outlines/{case}.nii.gz")))
            scores = [compute_lesion_dice(reference == lesion.lesion_id, outline_map) for lesion in lesions]
            rows += [
                {"case": case, "diameter_mm": item.diameter_mm, "dice": dice} for item, dice in zip(lesions, scores)
            ]
            all_scores += scores
        summary = {"lesions": len(rows), "mean_dice": np.mean(all_scores), "median_dice": np.median(all_scores)}
        write_json(directory / "scores.json", summary | {"per_lesion": rows})
        print(json.dumps(summary))


if __name__ == "__main__":
    main()
