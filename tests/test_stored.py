"""Files of earlier releases must load, and give the same results. Never rewrite a directory of `stored`; add one.

The models in `format*` and `architecture*` are barely trained, and test the file formats. Those in `regression1`
find lesions, and test every label, box, class and score.
"""

import json
import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from liver_mri_core.slice_io import read_slice
from mmdet_ext.datasets.annotations import read_annotations
from support import (
    REGRESSION_DIRECTORY,
    ROOT,
    compute_dice,
    get_top_scores,
    load_json,
    read_csv_rows,
    read_voxels,
    run_cli,
    run_script,
)

FORMATS = sorted((ROOT / "tests/stored").glob("format*"))
EXPECTED_DIRECTORY = REGRESSION_DIRECTORY / "expected"
CASES = ["s0p001_a", "s0p001_b", "s0p002_a", "s0p006_a"]
SCORE_TOLERANCE = 1e-4  # float32 kernels differ between instruction sets
BOX_TOLERANCE_PIXELS = 0.005
# These columns can derive from box corners and are rounded to at most 0.1 mm, so their last digit can differ by one.
BOX_COLUMNS = ("x_mm", "y_mm", "z_mm", "width_mm", "height_mm", "depth_mm", "box_mm")
COLUMN_TOLERANCES = {"score": SCORE_TOLERANCE} | dict.fromkeys(BOX_COLUMNS, 0.11)


@pytest.fixture(params=FORMATS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored")


def test_segment_reproduces_stored_label_maps(stored, tmp_path):
    run_cli("segment", "-m", stored / "segmenter", "-i", stored / "volumes", "-o", tmp_path / "out", "--no-align")
    assert_label_maps_match(tmp_path / "out", stored / "masks")


def test_segment_reproduces_label_map_of_exported_liver_design(tmp_path):
    directory = ROOT / "tests/stored/architecture2"
    table = REGRESSION_DIRECTORY / "studies/cases.csv"
    run_cli("segment", "-m", directory / "segmenter.zip", "-i", table, "-o", tmp_path, "--no-align")
    assert_label_maps_match(tmp_path, directory / "masks", min_dice=0.8)  # allows for bfloat16


def assert_label_maps_match(actual_directory, expected_directory, min_dice=0.97):
    expected_paths = list(expected_directory.glob("*.nii.gz"))
    assert expected_paths
    for expected_path in expected_paths:
        actual = read_voxels(actual_directory / expected_path.name)
        expected = read_voxels(expected_path)
        assert np.array_equal(np.unique(actual), np.unique(expected))
        for value in np.unique(expected):
            assert compute_dice(actual == value, expected == value) > min_dice


def test_detect_reproduces_stored_top_scores(stored, tmp_path):
    run_cli("detect", "-m", stored / "detector", "-i", stored / "slices", "-o", tmp_path / "out")
    expected_scores = get_top_scores(load_json(stored / "boxes.json"))
    assert get_top_scores(load_json(tmp_path / "out/boxes.json")) == pytest.approx(expected_scores, abs=0.05)


def test_read_annotations_opens_stored_data_set(stored):
    training = read_annotations(stored / "slices/annotations/train.json", stored / "slices/images")
    assert any(image["instances"] for image in training.items)
    assert read_slice(stored / training.items[0]["img_path"]).shape == (20, 24, 4)


@pytest.mark.parametrize(
    "name", ["volumes/dataset.json", "segmenter/dataset.json", "segmenter/plans.json", "slices/annotations/val.json"]
)
def test_commands_reject_newer_format_version(stored, tmp_path, name):
    (stored / name).write_text(re.sub(r'"format_version": \d+', '"format_version": 99', (stored / name).read_text()))
    command, model, data = ("detect", "detector", "slices") if "slices" in name else ("segment", "segmenter", "volumes")
    output = run_cli(command, "-m", stored / model, "-i", stored / data, "-o", tmp_path / "out", status=1)
    assert "upgrade liver-mri" in output


def test_detect_rejects_newer_checkpoint_version(stored, tmp_path):
    (path,) = stored.glob("detector/*.pth")
    checkpoint = torch.load(path)
    checkpoint["meta"]["liver_mri"]["format_version"] = 99
    torch.save(checkpoint, path)
    assert "upgrade liver-mri" in run_cli("detect", "-m", path, "-i", stored / "slices", "-o", tmp_path / "o", status=1)


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    """The float32 outputs of the models in `REGRESSION_DIRECTORY`, in the layout of `EXPECTED_DIRECTORY`."""
    directory = tmp_path_factory.mktemp("regression")
    commands = {
        "segment": ["segment", "-m", "segmenter"],
        "detect": ["detect", "-m", "detector"],
        "analyze_models": ["analyze", "--segmenter", "segmenter", "--detector", "detector", "--ignore-labels"],
        "analyze_labels": ["analyze"],
    }
    options = ["-i", "studies/cases.csv", "--no-align", "--device", "cpu"]
    arguments = [json.dumps([*command, *options, "-o", name]) for name, command in commands.items()]
    shutil.copytree(REGRESSION_DIRECTORY, directory, ignore=shutil.ignore_patterns("expected"), dirs_exist_ok=True)
    run_script("python", ROOT / "tests/stored/run_float32.py", *arguments, cwd=directory)
    return directory


def parse_cell(text):
    try:
        return float(text)
    except ValueError:
        return text


def get_box_sort_key(box):
    return box["image_id"], box["category_id"], box["bbox"]


def test_expected_outputs_cover_every_label_and_class():
    assert np.unique(read_voxels(EXPECTED_DIRECTORY / "segment/s0p001_b.nii.gz")).tolist() == [0, 1, 2, 3]
    boxes = load_json(EXPECTED_DIRECTORY / "detect/boxes.json")
    assert {box["category"] for box in boxes if box["score"] > 0.9} == {"benign", "malignant"}


@pytest.mark.parametrize("case", CASES)
def test_segment_reproduces_every_voxel_and_the_geometry(output_directory, case):
    actual = sitk.ReadImage(output_directory / f"segment/{case}.nii.gz")
    expected = sitk.ReadImage(EXPECTED_DIRECTORY / f"segment/{case}.nii.gz")
    np.testing.assert_array_equal(sitk.GetArrayFromImage(actual), sitk.GetArrayFromImage(expected), strict=True)
    assert actual.GetSpacing() == pytest.approx(expected.GetSpacing())
    assert actual.GetOrigin() == pytest.approx(expected.GetOrigin())
    assert actual.GetDirection() == pytest.approx(expected.GetDirection())


def test_detect_reproduces_every_box_class_and_score(output_directory):
    actual_boxes = sorted(load_json(output_directory / "detect/boxes.json"), key=get_box_sort_key)
    expected_boxes = sorted(load_json(EXPECTED_DIRECTORY / "detect/boxes.json"), key=get_box_sort_key)
    for actual, expected in zip(actual_boxes, expected_boxes, strict=True):
        assert actual == expected | {
            "bbox": pytest.approx(expected["bbox"], abs=BOX_TOLERANCE_PIXELS),
            "score": pytest.approx(expected["score"], abs=SCORE_TOLERANCE),
        }


@pytest.mark.parametrize(
    "table",
    [
        "segment/segmentation.csv",
        "detect/lesions.csv",
        "analyze_models/lesions.csv",
        "analyze_models/studies.csv",
        "analyze_models/response.csv",
        "analyze_labels/lesions.csv",
        "analyze_labels/studies.csv",
        "analyze_labels/response.csv",
    ],
)
def test_tables_reproduce_every_cell(output_directory, table):
    """A later release may add columns, but every stored column keeps its name and values."""
    expected_rows = read_csv_rows(EXPECTED_DIRECTORY / table)
    assert expected_rows
    for actual, expected in zip(read_csv_rows(output_directory / table), expected_rows, strict=True):
        for column, text in expected.items():
            expected_value = pytest.approx(parse_cell(text), abs=COLUMN_TOLERANCES.get(column, 1e-6))
            assert parse_cell(actual[column]) == expected_value, f"column {column} of row {expected}"
