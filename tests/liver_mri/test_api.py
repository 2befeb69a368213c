import re
import shutil
import subprocess
import sys
from importlib.metadata import version

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk

import liver_mri
from support import REGRESSION_DIRECTORY, ROOT, create_image, run_cli


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = shutil.copytree(REGRESSION_DIRECTORY / "studies", tmp_path_factory.mktemp("notebook") / "work")
    pd.read_csv(directory / "cases.csv").head(2).to_csv(directory / "cases.csv", index=False)
    for name in ("segmenter", "detector"):
        (directory / name).symlink_to(REGRESSION_DIRECTORY / name)
    return directory


@pytest.fixture(scope="module")
def notebook(directory):
    """The variables after running the cells of the manual's page."""
    variables = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.chdir(directory)
        for cell in re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL):
            exec(cell, variables)
    return variables


def create_cube_study():
    """Return images and a label map with a 20 mm cube, which has 1.5 times the liver's arterial signal."""
    tissues = np.zeros((24, 60, 60), np.uint8)  # air, liver, lesion, muscle
    tissues[:, 4:56, 4:56] = 3
    tissues[4:20, 14:46, 14:46] = 1
    tissues[10:15, 25:35, 25:35] = 2
    levels = {"Pre": [0, 100, 90, 60], "arterial": [0, 140, 210, 62], "venous": [0, 200, 150, 66]}
    images = {name: create_image(np.take(values, tissues), (2, 2, 4)) for name, values in levels.items()}
    return images, create_image(tissues % 3, (2, 2, 4))


def test_notebook_tables_equal_the_csv_files(notebook, directory):
    result = notebook["result"]
    assert result.refusals == []
    for name in ("lesions", "studies", "response", "patients"):
        expected = pd.read_csv(directory / f"report/{name}.csv", dtype={"targets": str})
        pd.testing.assert_frame_equal(getattr(result, name), expected, check_dtype=False, atol=1e-5)
    assert set(result.response.category) == {"PD"}


def test_functions_in_memory_give_the_results_of_the_commands(notebook, directory):
    table_path = directory / "one.csv"
    notebook["cases"].head(1).drop(columns=["label", "diagnosis"]).assign(case="a", patient="a").to_csv(
        table_path, index=False
    )
    run_cli("segment", "-m", directory / "segmenter", "-i", table_path, "-o", directory / "masks")
    assert sitk.Hash(notebook["segmentation"].label_map) == sitk.Hash(sitk.ReadImage(directory / "masks/a.nii.gz"))

    run_cli("detect", "-m", directory / "detector", "-i", table_path, "-o", directory / "boxes")
    boxes = notebook["boxes"]
    assert len(boxes)
    pd.testing.assert_frame_equal(boxes, pd.read_csv(directory / "boxes/lesions.csv")[boxes.columns], atol=1e-5)

    settings = liver_mri.Settings(segmenter=notebook["segmenter"], detector=notebook["detector"])
    actual = liver_mri.measure(notebook["images"], settings=settings)
    expected = liver_mri.analyze(str(table_path), str(directory / "one"), settings)
    columns = actual.lesions.columns.drop("target_of")
    pd.testing.assert_frame_equal(actual.lesions[columns], expected.lesions[columns])
    assert sitk.Hash(actual.label_map) == sitk.Hash(sitk.ReadImage(directory / "one/masks/a.nii.gz"))


def test_measure_matches_hand_calculation_and_changes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images, label_map = create_cube_study()
    hashes = [sitk.Hash(image) for image in (*images.values(), label_map)]
    measurement = liver_mri.measure(images, label_map, liver_mri.Settings(choices=liver_mri.Choices(align=False)))
    expected = {
        "volume_ml": 8,
        "signal_pre": 0.9,
        "signal_arterial": 1.5,
        "signal_venous": 0.75,
        "arterial_enhancement_percent": 133.3,
        "washout_percent": 50,
        "arterial_hyperenhancement": "yes",
        "washout": "yes",
    }
    assert measurement.lesions[list(expected)].to_dict("records") == [pytest.approx(expected)]
    assert measurement.study["liver_ml"] == pytest.approx(64**3 / 1000)
    assert [sitk.Hash(image) for image in (*images.values(), label_map)] == hashes
    assert not any(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda images, labels: liver_mri.measure(images["arterial"], labels), "must map channel names"),
        (lambda images, labels: liver_mri.measure({"t2": np.ones((2, 2, 2))}, labels), r"images\['t2'\]: .* ndarray"),
        (lambda images, labels: liver_mri.measure(images | {"pre": labels}, labels), "mean the same channel"),
        (lambda images, labels: liver_mri.measure(images), "give a label_map"),
        (lambda images, labels: liver_mri.measure(images, labels * 7), "label_map: has the value"),
        (lambda images, labels: liver_mri.Settings(viability="labels"), "not one of auto, masks, threshold"),
        (lambda images, labels: liver_mri.Settings(ignore_labels=True), "requires a segmenter"),
    ],
)
def test_invalid_arguments_raise_input_error(call, message):
    with pytest.raises(liver_mri.InputError, match=message):
        call(*create_cube_study())


def test_settings_accept_strings(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    settings = liver_mri.Settings(segmenter="~/model", benign="scar, fat", viability="masks")
    assert (settings.segmenter, settings.benign) == (tmp_path / "model", ("scar", "fat"))
    assert settings.viability.name == "MASKS"


def test_public_names_are_documented_and_import_no_framework():
    page = (ROOT / "docs/python.md").read_text()
    assert [name for name in liver_mri.__all__ if name not in page] == []
    assert liver_mri.__version__ == version("liver-mri")
    script = "import sys; from liver_mri import *; print({'torch', 'pandas', 'statsmodels'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
