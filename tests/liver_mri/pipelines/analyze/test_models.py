"""Fake models give known predictions; the trained ones test the real interfaces."""

import csv
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import SimpleITK as sitk
import torch

from liver_mri.data.labels import LIVER_LABELS, LabelSet
from liver_mri.data.study import ImageLocation
from liver_mri.io.image import read_image
from liver_mri.postprocessing import postprocess_label_map
from liver_mri.spatial.orientation import get_axial_array
from liver_mri_core.box_linking import LinkedLesion
from liver_mri_core.metadata import DatasetMetadata
from support import ROOT, read_csv_rows, read_voxels, run_cli, save_image


class FakeSegmenter:
    """Predicts the label map in the directory of the study's images."""

    needs_liver_mask = supports_prompts = accepts_missing_channels = False
    model_directory = Path("model")
    quality_warning = None
    metadata = DatasetMetadata(channels=["arterial"], reference_channel="arterial")
    labels, fingerprint = LabelSet.from_values(LIVER_LABELS), "0123456789abcdef"

    def __init__(self, *arguments, **options):
        pass

    def predict(self, volumes, study, min_volume_mm3=None):
        label_map = get_axial_array(
            read_image(ImageLocation(study.channels["arterial"].path.with_name("label.nii.gz")))
        )
        postprocessed = postprocess_label_map(
            label_map, [2, 3], volumes.grid.spacing[::-1], min_volume_mm3=min_volume_mm3
        )
        return SimpleNamespace(
            postprocessed=postprocessed,
            is_training_patient=False,
            lesion_probability=np.float16(label_map > 1),
            confidence=0.8,
        )


class FakeDetector:
    """Predicts a benign 30 mm box at x = -25, and a malignant one at x = 30."""

    channels, reference_channel, min_score = ["arterial"], "arterial", 0.3
    needs_liver_mask = False
    quality_warning = None
    model_path = Path("work")
    class_names, fingerprint = ("benign", "malignant"), "fedcba9876543210"

    def __init__(self, *arguments, **options):
        pass

    def was_trained_on(self, study):
        return False

    def predict(self, volumes, liver_mask):
        boxes = [LinkedLesion([x, 27, 12, x + 15, 42, 22], n, 0.9 - n / 10, []) for n, x in enumerate((20, 48))]
        return SimpleNamespace(grid=volumes.grid, lesions=boxes)


@pytest.fixture
def fake_models(monkeypatch):
    monkeypatch.setattr("liver_mri.inference.segmenter.Segmenter", FakeSegmenter)
    monkeypatch.setattr("liver_mri.inference.detector.LesionDetector", FakeDetector)


def test_analyze_removes_small_lesions_unless_tracked(cohort, fake_models):
    cohort.add_visit("a", (-25, 0, 30), (30, 0, 4))
    cohort.add_visit("b", (-22, 0, 4), (0, -30, 4))
    cohort.run_analyze("--segmenter", "model", "--ignore-labels")
    assert [(row["case"], row["lesion"]) for row in cohort.read_table("lesions")] == [("a", "1"), ("b", "1")]
    assert cohort.read_responses("b") == ["PR"] * 4
    assert [row["small_lesions_removed"] for row in cohort.read_table("studies")] == ["1", "1"]
    assert (sitk.GetArrayFromImage(cohort.read_mask("b")) == 2).sum() == 5  # a voxel and its four neighbours
    assert "Segmenter: model (0123456789ab)" in cohort.read_report("b")


def test_detector_class_is_no_diagnosis_and_box_does_not_change_a_label(cohort, fake_models):
    for case in "ab":
        cohort.add_visit(case, (-25, 0, 30), (0, -28, 14))
    cohort.run_analyze("--detector", "work")
    lesions = cohort.read_table("lesions")
    assert [(row["found_by"], row["detector_class"], row["diagnosis"], row["counted"]) for row in lesions] == 2 * [
        ("label and detector", "benign", "", "yes"),
        ("label", "", "", "yes"),
        ("detector", "malignant", "", "no"),
    ]
    flags = "lesion 3: a box with no outline, not counted; lesion 1: counted, though the detector says benign"
    assert cohort.read_responses("b", "flags") == [flags] * 4
    assert "found by the detector only" in cohort.read_report("b")
    assert "not found by the detector" in cohort.read_report("b")

    edited = [{column: row[column] for column in ("case", "lesion", "diagnosis")} for row in lesions]
    for diagnosis, targets in (("", "1 2"), ("benign", "2")):
        edited[0]["diagnosis"] = diagnosis
        cohort.run_analyze("--detector", "work", "--lesion-table", cohort.write_table("edited.csv", edited))
        assert cohort.read_responses("b", "targets") == [targets] * 4


def omit_right_lesion(name, image):
    if name == "label":
        image[46:, :, :] = sitk.Minimum(image[46:, :, :], 1)
    return image


def test_box_without_mask_is_outlined_and_is_no_default_target(cohort, fake_models):
    for case in "ab":
        cohort.add_visit(case, (-25, 0, 30), (30, 0, 28), transform=omit_right_lesion, label="")
    cohort.run_analyze("--segmenter", "model", "--detector", "work")
    assert float(cohort.read_table("lesions")[1]["diameter_mm"]) == pytest.approx(28, abs=3)
    assert (cohort.read_responses("b"), cohort.read_responses("b", "targets")[0]) == (["SD"] * 4, "1")


def test_split_outline_of_a_box_gives_one_lesion(cohort, fake_models, monkeypatch):
    def outline_two_parts(channels, *_, **__):
        instance_map = np.zeros(channels[0].shape, np.int32)
        instance_map[13:21, 28:41, 49:58] = instance_map[16:18, 33:37, 60:63] = 1
        return instance_map

    monkeypatch.setattr("liver_mri.pipelines.analyze.boxes.outline_lesions", outline_two_parts)
    cohort.add_visit("a", (-25, 0, 30), label="")
    cohort.run_analyze("--segmenter", "model", "--detector", "work")
    assert sorted(row["found_by"] for row in cohort.read_table("lesions")) == ["detector", "segmenter and detector"]


def test_analyze_with_only_detector_outlines_boxes_and_gives_ne(cohort, fake_models):
    for case in "ab":
        cohort.add_visit(case, (-25, 0, 30), (30, 0, 28), label="")
    cohort.run_analyze("--detector", "work")
    rows = cohort.read_table("lesions")
    assert [(row["lesion"], row["box_mm"]) for row in rows] == 2 * [("1", "30.0"), ("2", "30.0")]
    assert [float(row["diameter_mm"]) for row in rows] == pytest.approx([30, 28] * 2, abs=3)
    assert cohort.read_responses("b") == ["NE"] * 4


def test_own_label_is_measured_and_segmenter_fills_in_other_rows(cohort, fake_models):
    cohort.add_visit("a", (-25, 0, 40), label="")
    cohort.add_visit("b", (-25, 0, 40))
    cohort.rows[1]["label"] = save_image(cohort.directory / "b.nii.gz", cohort.create_images([(-25, 0, 20)])["label"])
    cohort.run_analyze("--segmenter", "model")
    assert [row["found_by"] for row in cohort.read_table("lesions")] == ["segmenter", "label"]
    assert [row["confidence"] for row in cohort.read_table("studies")] == ["0.8", ""]
    assert cohort.read_responses("b") == ["PR"] * 4
    cohort.run_analyze("--segmenter", "model", "--ignore-labels")
    assert cohort.read_responses("b") == ["SD"] * 4


def test_lesion_that_segmenter_loses_is_not_gone(cohort, fake_models):
    cohort.add_visit("a", (30, 0, 20), label="")
    cohort.add_visit("b", (30, 0, 20), label="", transform=omit_right_lesion, table_offset_mm=30)
    cohort.add_visit("c", (30, 0, 20), label="")
    cohort.run_analyze("--segmenter", "model")
    assert cohort.read_responses("b") == cohort.read_responses("c") == ["SD"] * 4
    assert "its last measurements are used" in cohort.read_responses("b", "flags")[0]


def test_analyze_matches_segment_with_trained_models(phantom, segmenter, detector, cohort):
    with phantom.open() as stream:
        row = next(csv.DictReader(stream))
    cohort.rows = [{"case": "a"} | {name: phantom.parent / row[name] for name in ("t2", "pre", "arterial", "venous")}]
    cohort.run_analyze(
        "--segmenter", segmenter, "--detector", detector, "--min-score", 1, align=True
    )  # outlines no box
    run_cli("segment", "-m", segmenter, "-i", cohort.directory / "cases.csv", "-o", cohort.directory / "masks")
    expected = read_voxels(cohort.directory / "masks/a.nii.gz")
    assert np.array_equal(sitk.GetArrayFromImage(cohort.read_mask("a")), expected)
    assert f"Detector: {detector.name}" in cohort.read_report("a")


def test_small_lesion_does_not_preserve_disconnected_component(cohort, fake_models):
    def add_component(name, image):
        if name == "label":
            image[2:7, 2:7, 2:5] = 1
            image[4, 4, 3] = 2
        return image

    cohort.add_visit("a", (-25, 0, 30), transform=add_component, label="")
    cohort.run_analyze("--segmenter", "model")
    assert not sitk.GetArrayFromImage(cohort.read_mask("a"))[2:5, 2:7, 2:7].any()
    assert [row["small_lesions_removed"] for row in cohort.read_table("studies")] == ["1"]


def test_model_quality_warnings_are_in_every_study_row_and_report(tmp_path):
    stored = shutil.copytree(ROOT / "tests/stored/format1", tmp_path / "stored")
    segmenter_path = stored / "segmenter/fold_all/checkpoint_final.pth"
    checkpoint = torch.load(segmenter_path, weights_only=False)
    checkpoint["network_weights"]["unlearned_labels"] = ["necrosis"]
    torch.save(checkpoint, segmenter_path)
    detector_path = stored / "detector/iter_150.pth"
    checkpoint = torch.load(detector_path)
    checkpoint["meta"]["liver_mri"]["facts"]["unlearned_classes"] = ["benign"]
    torch.save(checkpoint, detector_path)

    output_directory = tmp_path / "out"
    model_options = "--segmenter", stored / "segmenter", "--detector", stored / "detector"
    run_cli(
        "analyze", "-i", stored / "volumes", "-o", output_directory, "--no-align", "--ignore-labels", *model_options
    )
    rows = read_csv_rows(output_directory / "studies.csv")
    assert len(rows) == 3
    for row in rows:
        report = (output_directory / f"reports/{row['case']}.html").read_text()
        for warning in ("The segmenter has not learned necrosis", "The detector has not learned benign"):
            assert warning in row["notes"]
            assert f"<li>{warning}" in report
        assert "..</li>" not in report
