from unittest.mock import Mock, create_autospec

import numpy as np
import pytest
import SimpleITK as sitk

from liver_mri.data.labels import LIVER_LABELS, LabelSet
from liver_mri.data.study import ImageLocation, Study
from liver_mri.io.source import read_source
from liver_mri.preprocessing import loading
from liver_mri_core.errors import InputError
from support import create_image, save_image, write_small_table

VOXELS = np.random.default_rng(0).integers(1, 999, (6, 20, 24)).astype(np.int16)
LABEL_MAP = (VOXELS % 4).astype(np.uint8)


def load_study(directory, channels, **images):
    """Save `images`, which may include `label`, and load `channels` onto the grid of the first."""
    locations = {name: ImageLocation(save_image(directory / f"{name}.nii.gz", image)) for name, image in images.items()}
    label_location = locations.pop("label", None)
    loader = loading.StudyLoader(Study("c", "p", locations, label_location), align=False)
    return loader.load(channels, channels[0], labels=LabelSet.from_values(LIVER_LABELS))


def test_load_reads_and_registers_each_channel_once(tmp_path, monkeypatch):
    monkeypatch.setattr(loading, "read_image", Mock(wraps=loading.read_image))
    register = loading.FixedImage.register
    monkeypatch.setattr(loading.FixedImage, "register", create_autospec(register, side_effect=register))
    loader = loading.StudyLoader(read_source(write_small_table(tmp_path, "a")).studies["c0"])
    for channels in (["t2", "arterial"], ["arterial"], ["arterial", "t2"]):
        assert list(loader.load(channels, "arterial").channels) == channels
    assert (loading.read_image.call_count, loading.FixedImage.register.call_count) == (2, 1)


def test_load_resamples_channel_through_world_coordinates(tmp_path):
    x_positions_mm = np.broadcast_to(np.arange(-2, 28, 2, dtype=np.float32), (6, 20, 15))
    ramp = create_image(x_positions_mm, spacing=(2, 1, 1), origin=(-2, 0, 0))
    volumes = load_study(tmp_path, ["a", "b"], a=VOXELS, b=ramp)
    assert sitk.GetArrayFromImage(volumes.channels["b"])[2, 3] == pytest.approx(np.arange(24))


def test_load_positions_cropped_reoriented_float_label_map(tmp_path):
    label_map = sitk.DICOMOrient(create_image(LABEL_MAP.astype(np.float32))[4:12, 3:9, 1:4], "SAR")
    expected = np.zeros_like(LABEL_MAP)
    expected[1:4, 3:9, 4:12] = LABEL_MAP[1:4, 3:9, 4:12]
    volumes = load_study(tmp_path, ["a"], a=VOXELS, label=label_map)
    assert np.array_equal(sitk.GetArrayFromImage(volumes.label_map), expected)


@pytest.mark.parametrize(
    ("images", "message"),
    [
        ({"label": create_image(LABEL_MAP[1:], origin=(300, 0, 0)), "b": VOXELS}, "label.nii.gz: does not overlap"),
        ({"b": create_image(VOXELS, origin=(300, 0, 0))}, "b.nii.gz: does not overlap"),
        ({"label": LABEL_MAP * 3, "b": VOXELS}, "has the value 9"),
        ({"label": LABEL_MAP / 2, "b": VOXELS}, "between labels"),
        ({"b": VOXELS * 0}, "same value"),
        ({"b": create_image(VOXELS, spacing=(700, 700, 5000))}, "field of view, more than the limit"),
        ({}, "channel 'b'"),
    ],
)
def test_load_rejects_invalid_study(tmp_path, images, message):
    with pytest.raises(InputError, match=message):
        load_study(tmp_path, ["a", "b"], a=VOXELS, **images)
