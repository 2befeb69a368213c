import json
import pickle
import re
import shutil

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from liver_mri.inference.detector import LesionDetector
from liver_mri.io.model_location import ModelIndex, ModelKind, write_model_index
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array
from liver_mri_core.boxes import Boxes, convert_xyxy_to_xywh
from liver_mri_core.intensity import normalize_intensity
from support import (
    REGRESSION_DIRECTORY,
    ROOT,
    get_top_scores,
    load_json,
    read_csv_rows,
    run_cli,
    run_preloaded_script,
    save_image,
)

STORED_CHECKPOINT = REGRESSION_DIRECTORY / "detector/iter_600.pth"
STUDY_DIRECTORY = REGRESSION_DIRECTORY / "studies/s0p002_a"  # has three benign lesions
CHANNELS = ("t2", "pre", "arterial", "venous")


def write_study_table(path, **extra_columns):
    """Write a case table of `STUDY_DIRECTORY`. `extra_columns` add to or replace its channels."""
    row = {"case": "new"} | {channel: STUDY_DIRECTORY / f"{channel}.nii.gz" for channel in CHANNELS} | extra_columns
    path.write_text(f"{','.join(row)}\n{','.join(map(str, row.values()))}\n")
    return path


def copy_checkpoint(path, edit_description):
    """Save the stored checkpoint with `edit_description` applied to its data set's metadata."""
    checkpoint = torch.load(STORED_CHECKPOINT)
    edit_description(checkpoint["meta"]["liver_mri"]["facts"]["description"])
    torch.save(checkpoint, path)
    return path


@pytest.fixture
def liver_masked_checkpoint(tmp_path):
    return copy_checkpoint(tmp_path / "masked.pth", lambda description: description.update(liver_first=True))


@pytest.fixture
def image_checkpoint(tmp_path):
    """A detector that was trained on 2D images records no data set metadata."""
    return copy_checkpoint(tmp_path / "images.pth", dict.clear)


def run_detect(checkpoint_path, case_table, *options, status=0):
    """Write to the directory with the name of `case_table` without its suffix."""
    paths = "-m", checkpoint_path, "-i", case_table, "-o", case_table.with_suffix("")
    return run_cli("detect", *paths, "--no-align", *options, status=status)


def read_dumped_results(path):
    """Convert the output of `tools/test.py --out` to COCO results."""
    results = []
    for sample in pickle.loads(path.read_bytes()):
        instances = sample["pred_instances"]
        for xyxy, label, score in zip(*(instances[key].tolist() for key in ("bboxes", "labels", "scores"))):
            bbox = convert_xyxy_to_xywh(xyxy)
            results.append({"image_id": sample["img_id"], "category_id": label + 1, "score": score, "bbox": bbox})
    return results


def test_detect_is_invariant_to_axis_order_and_checkpoint_location(write_reoriented_table, tmp_path):
    (tmp_path / "moved").mkdir()
    STORED_CHECKPOINT.copy_into(tmp_path / "moved")
    run_cli(
        "detect", "-m", tmp_path / "moved", "-i", write_reoriented_table(), "-o", tmp_path / "out", "--min-score", 0
    )
    rows_by_case = {"original": [], "reoriented": []}
    for row in read_csv_rows(tmp_path / "out/lesions.csv"):
        rows_by_case[row.pop("case")].append(row)
    assert [row["diagnosis"] for row in rows_by_case["original"] if float(row["score"]) > 0.9] == ["malignant"] * 3
    assert rows_by_case["reoriented"] == rows_by_case["original"]
    assert (tmp_path / "out/pictures/original.png").exists()


def test_detect_with_liver_masked_model_finds_only_lesions_inside_mask(liver_masked_checkpoint, tmp_path):
    grid = Grid.from_image(sitk.ReadImage(STUDY_DIRECTORY / "arterial.nii.gz"))
    whole_mask = np.ones(grid.size[::-1], np.uint8)
    upper_mask = whole_mask.copy()
    upper_mask[:9] = 0  # the lesions are on slices 4 to 5, 7 and 9
    slices_by_mask = {}
    for name, mask in (("whole", whole_mask), ("upper", upper_mask)):
        mask_path = save_image(tmp_path / f"{name}.nii.gz", grid.create_image(mask))
        case_table = write_study_table(tmp_path / f"{name}.csv", liver_mask=mask_path)
        run_detect(liver_masked_checkpoint, case_table, "--min-score", 0.5)
        slices_by_mask[name] = {int(row["first_slice"]) for row in read_csv_rows(tmp_path / name / "lesions.csv")}
    assert slices_by_mask["whole"] == {4, 7, 9}
    assert slices_by_mask["upper"] == {9}


def test_detect_with_liver_masked_model_requires_mask(liver_masked_checkpoint, tmp_path):
    output = run_detect(liver_masked_checkpoint, write_study_table(tmp_path / "cases.csv"), status=1)
    assert "give a liver_mask or --segmenter" in output


def test_detect_rejects_only_study_that_lacks_a_channel(tmp_path):
    case_table = write_study_table(tmp_path / "cases.csv")
    incomplete_row = write_study_table(tmp_path / "other.csv", case="incomplete", t2="").read_text().splitlines()[1]
    case_table.write_text(case_table.read_text() + incomplete_row)
    output = run_detect(STORED_CHECKPOINT, case_table, status=1)
    assert "incomplete: has no t2, and the detector needs every one of its channels" in output
    assert {row["case"] for row in read_csv_rows(tmp_path / "cases/lesions.csv")} == {"new"}


def test_detect_gives_same_output_for_checkpoint_model_directory_and_zip(tmp_path):
    shutil.copytree(STORED_CHECKPOINT.parent, tmp_path / "model/weights")
    write_model_index(tmp_path / "model", ModelIndex(models={ModelKind.DETECTOR: "weights"}))
    archive_path = shutil.make_archive(tmp_path / "model", "zip", tmp_path / "model")
    outputs = []
    for index, model_path in enumerate([STORED_CHECKPOINT, tmp_path / "model", archive_path]):
        run_detect(model_path, write_study_table(tmp_path / f"{index}.csv"))
        outputs.append([load_json(tmp_path / f"{index}/{name}.json") for name in ("boxes", "provenance")])
    boxes, provenance = outputs[0]
    assert boxes
    assert list(provenance["models"]) == ["detector"]
    assert outputs == [[boxes, provenance]] * 3


def test_analyze_takes_only_edited_diagnoses_from_detect_and_matches_them_by_position(tmp_path):
    case_table = write_study_table(tmp_path / "cases.csv", label=STUDY_DIRECTORY / "label.nii.gz")
    run_detect(STORED_CHECKPOINT, case_table, "--min-score", 0.9)
    lesion_table = tmp_path / "cases/lesions.csv"
    rows = read_csv_rows(lesion_table)
    assert [(row["diagnosis"], row["diagnosis_from"]) for row in rows] == [("benign", "detector")] * 3
    lines = lesion_table.read_text().splitlines()
    lines[-1] = lines[-1].replace("benign", "malignant", 1)
    lesion_table.write_text("\n".join(lines))
    run_cli("analyze", "-i", case_table, "-o", tmp_path / "out", "--no-align", "--lesion-table", lesion_table)
    (diagnosed,) = (row for row in read_csv_rows(tmp_path / "out/lesions.csv") if row["diagnosis"])
    assert diagnosed["diagnosis"] == "malignant"
    for column in ("x_mm", "y_mm", "z_mm"):
        assert float(diagnosed[column]) == pytest.approx(float(rows[-1][column]), abs=10)


def test_detect_with_whole_slice_model_rejects_segmenter(tmp_path):
    options = "--segmenter", REGRESSION_DIRECTORY / "segmenter"
    output = run_detect(STORED_CHECKPOINT, write_study_table(tmp_path / "cases.csv"), *options, status=1)
    assert "was trained on whole slices" in output


def test_detect_with_image_model_repeats_selected_channel(image_checkpoint, tmp_path, monkeypatch):
    model_inputs = []

    def record_slices(detector, slices):
        model_inputs.extend(slices)
        return Boxes.from_records([])

    monkeypatch.setattr(LesionDetector, "predict_boxes", record_slices)
    run_detect(image_checkpoint, write_study_table(tmp_path / "cases.csv"), "--channel", "T2")
    expected_slices = get_axial_array(sitk.ReadImage(STUDY_DIRECTORY / "t2.nii.gz"))
    for pixels, expected in zip(model_inputs, expected_slices, strict=True):
        np.testing.assert_allclose(pixels, np.dstack([normalize_intensity(expected)] * len(CHANNELS)), atol=1e-3)


def test_detect_requires_channel_only_for_image_model(image_checkpoint, tmp_path):
    case_table = write_study_table(tmp_path / "cases.csv")
    assert "name one channel with --channel" in run_detect(image_checkpoint, case_table, status=1)
    assert "takes its own channels" in run_detect(STORED_CHECKPOINT, case_table, "--channel", "t2", status=1)


def test_test_script_matches_evaluate_and_detect(tmp_path):
    data_root = tmp_path / "data"
    run_cli("convert", "mmdet", REGRESSION_DIRECTORY / "studies/cases.csv", "-o", data_root, "--no-align")
    reference_path = (data_root / "annotations/all.json").copy(data_root / "annotations/val.json")
    config_path = tmp_path / "config.py"
    config_path.write_text(torch.load(STORED_CHECKPOINT)["meta"]["cfg"])
    options = "--data-root", data_root, "--work-dir", tmp_path / "test", "--out", tmp_path / "dump.pkl"
    output = run_preloaded_script("python", ROOT / "tools/test.py", config_path, STORED_CHECKPOINT, *options)
    dumped_results = read_dumped_results(tmp_path / "dump.pkl")
    (tmp_path / "dump.json").write_text(json.dumps(dumped_results))

    run_cli(
        "evaluate", "detection", "--pred", tmp_path / "dump.json", "--ref", reference_path, "-o", tmp_path / "scores"
    )
    metrics = load_json(tmp_path / "scores/metrics.json")
    assert metrics["map50"] > 0.5
    assert metrics["map50"] == pytest.approx(float(re.search(r"map50: (\S+)", output)[1]), abs=1e-4)
    assert metrics["froc"]["auc"] == pytest.approx(float(re.search(r"froc_auc: (\S+)", output)[1]), abs=1e-4)

    run_cli("detect", "-m", STORED_CHECKPOINT, "-i", data_root, "-o", tmp_path / "detections")
    actual_scores = get_top_scores(load_json(tmp_path / "detections/boxes.json"))
    expected_scores = get_top_scores(dumped_results)
    errors = [abs(actual_scores.get(image_id, 0) - score) for image_id, score in expected_scores.items()]
    assert np.median(errors) < 0.01
    assert max(errors) < 0.1
