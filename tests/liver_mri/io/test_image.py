import gzip
import itertools
from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from liver_mri.data.study import ImageLocation
from liver_mri.io.image import read_image, write_image
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import reorient_to_lps
from liver_mri_core.errors import InputError
from support import create_image, save_image

VOXELS = np.random.default_rng(0).integers(1, 999, (6, 20, 24)).astype(np.int16)
ORIENTATIONS = ["".join(code) for axes in itertools.product("LR", "AP", "SI") for code in itertools.permutations(axes)]


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz", ".nrrd", ".mha"])
def test_read_image_reads_each_format_and_rejects_truncation(tmp_path, suffix):
    path = save_image(tmp_path / f"a{suffix}", VOXELS, spacing=(1, 2, 3), origin=(4, 5, 6))
    image = read_image(ImageLocation(path))
    assert np.array_equal(sitk.GetArrayFromImage(image), VOXELS)
    assert (image.GetSpacing(), image.GetOrigin()) == ((1, 2, 3), (4, 5, 6))
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(InputError, match="truncated"):
        read_image(ImageLocation(path))


@given(
    suffix=st.sampled_from([".nii.gz", ".nrrd", ".mha"]),
    orientation=st.sampled_from(ORIENTATIONS),
    seed=st.integers(0, 1000),
    spacing=st.tuples(*[st.floats(0.3, 9)] * 3),
    origin=st.tuples(*[st.floats(-900, 900)] * 3),
)
def test_read_image_preserves_world_positions(tmp_path_factory, suffix, orientation, seed, spacing, origin):
    original = create_image(VOXELS, spacing, origin)
    original.SetDirection(Rotation.random(rng=seed).as_matrix().ravel().tolist())
    path = save_image(tmp_path_factory.getbasetemp() / f"reoriented{suffix}", sitk.DICOMOrient(original, orientation))
    image = reorient_to_lps(read_image(ImageLocation(path)))
    original_indices = [(0, 0, 0), (23, 19, 5), (7, 3, 2)]
    points_mm = np.array([original.TransformIndexToPhysicalPoint(index) for index in original_indices])
    indices = Grid.from_image(image).world_to_index(points_mm).round().astype(int)
    assert Grid.from_image(image).index_to_world(indices) == pytest.approx(points_mm, abs=0.01)
    assert [image[index] for index in indices.tolist()] == [original[index] for index in original_indices]


def test_read_image_accepts_trailing_axis_scaling_and_rounded_directions(tmp_path):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.from_euler("xyz", (0.2, 0.1, 0.3)).as_matrix().round(3)
    nifti = nibabel.Nifti1Image(VOXELS.T[..., None], affine)
    nifti.header.set_slope_inter(2, 1)
    nibabel.save(nifti, tmp_path / "a.nii.gz")
    image = read_image(ImageLocation(tmp_path / "a.nii.gz"))
    assert np.array_equal(sitk.GetArrayFromImage(image), 2 * VOXELS + 1)
    expected_point_mm = affine[:3, :3] @ (9, 9, 3) * (-1, -1, 1)
    assert image.TransformIndexToPhysicalPoint((9, 9, 3)) == pytest.approx(expected_point_mm, abs=0.02)


def test_read_image_requires_volume_number_for_4d_file(tmp_path):
    nibabel.save(nibabel.Nifti1Image(np.stack([VOXELS, -VOXELS]).T, np.eye(4)), tmp_path / "a.nii")
    assert np.array_equal(sitk.GetArrayFromImage(read_image(ImageLocation(tmp_path / "a.nii", "2"))), -VOXELS)
    with pytest.raises(InputError, match="has 2 volume"):
        read_image(ImageLocation(tmp_path / "a.nii"))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_read_image_rejects_nan(tmp_path, suffix):
    voxels = VOXELS.astype(float)
    voxels[1, 2, 3] = np.nan
    with pytest.raises(InputError, match="NaN"):
        read_image(ImageLocation(save_image(tmp_path / f"a{suffix}", voxels)))


def test_read_image_rejects_voxel_count_above_limit(tmp_path):
    path = tmp_path / "a.mha"
    path.write_text("NDims = 3\nDimSize = 9000 9000 9000\nElementType = MET_SHORT\nElementDataFile = LOCAL\n")
    with pytest.raises(InputError, match="more than the limit"):
        read_image(ImageLocation(path))


def test_read_image_rejects_file_too_small_for_its_header(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((790, 790, 790))
    header.set_data_dtype(np.float64)
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4000)))
    with pytest.raises(InputError, match="too small for the 493,039,000 voxels"):
        read_image(ImageLocation(tmp_path / "a.nii.gz"))


def test_read_image_reports_memory_error_as_input_error(tmp_path, monkeypatch):
    monkeypatch.setattr(nibabel.Nifti1Image, "from_stream", Mock(side_effect=MemoryError))
    with pytest.raises(InputError, match="fit into memory"):
        read_image(ImageLocation(save_image(tmp_path / "a.nii.gz", VOXELS)))


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_read_image_replaces_nan_outside_field_of_view(tmp_path, suffix):
    voxels = VOXELS.astype(np.float32)
    voxels[0] = voxels[:, :3, :3] = np.nan
    image = read_image(ImageLocation(save_image(tmp_path / f"a{suffix}", voxels)))
    assert np.array_equal(sitk.GetArrayFromImage(image), np.nan_to_num(voxels))
    voxels[3] = np.nan
    with pytest.raises(InputError, match="NaN inside"):
        read_image(ImageLocation(save_image(tmp_path / f"a{suffix}", voxels)))


@pytest.mark.parametrize("image_class", [nibabel.Nifti1Image, nibabel.Nifti2Image])
@pytest.mark.parametrize("byte_order", "<>")
def test_read_image_reads_each_nifti_version(tmp_path, image_class, byte_order):
    header = image_class.header_class(endianness=byte_order)
    nibabel.save(image_class(VOXELS.T, np.diag([-2, -3, 4, 1]), header), tmp_path / "a.nii.gz")
    image = read_image(ImageLocation(tmp_path / "a.nii.gz"))
    assert np.array_equal(sitk.GetArrayFromImage(image), VOXELS)
    assert image.TransformIndexToPhysicalPoint((1, 1, 1)) == (2, 3, 4)


@pytest.mark.parametrize(("form_code", "unit"), [(0, "mm"), (1, "mm"), (1, "meter"), (1, "micron")])
def test_read_image_agrees_with_itk_without_sform(tmp_path, form_code, unit):
    nifti = nibabel.Nifti1Image(VOXELS.T, None)
    nifti.set_qform(nibabel.affines.from_matvec(np.diag([2, -3, 4]), (5, 6, 7)), form_code)
    nifti.header.set_xyzt_units(unit)
    nifti.set_sform(None, 0)
    (tmp_path / "a.nii").write_bytes(nibabel.Nifti1Image(VOXELS.T, None, nifti.header).to_bytes())
    grid = Grid.from_image(read_image(ImageLocation(tmp_path / "a.nii")))
    assert not grid.describe_difference(Grid.from_image(sitk.ReadImage(tmp_path / "a.nii")))


@pytest.mark.parametrize("part", ["1", "2"])
def test_read_image_rejects_wrong_checksum(tmp_path, part):
    path = tmp_path / "a.nii.gz"
    nibabel.save(nibabel.Nifti1Image(np.stack([VOXELS, -VOXELS]).T, np.eye(4)), path)
    path.write_bytes(path.read_bytes()[:-8] + bytes(4) + path.read_bytes()[-4:])
    with pytest.raises(InputError, match="corrupt"):
        read_image(ImageLocation(path, part))


def test_write_image_writes_reproducible_nifti_that_itk_reads(tmp_path):
    image = create_image(VOXELS, spacing=(1, 2, 3), origin=(4, 5, 6))
    for name in ("a", "b"):
        write_image(tmp_path / f"{name}.nii.gz", image)
    first_content, second_content = (path.read_bytes() for path in tmp_path.iterdir())
    assert first_content == second_content
    assert gzip.decompress(first_content) == save_image(tmp_path / "c.nii", image).read_bytes()


def test_read_image_checks_image_in_memory():
    image = create_image(VOXELS, spacing=(1, 2, 3))
    location = ImageLocation.from_image(image, "t2")
    assert Grid.from_image(read_image(location)) == Grid.from_image(image)
    assert location != ImageLocation.from_image(image + 1, "t2")
    with pytest.raises(InputError, match="t2: is a single 2D image"):
        read_image(ImageLocation.from_image(image[:, :, 0], "t2"))


@pytest.mark.filterwarnings("ignore")
@settings(max_examples=150)
@given(st.integers(40, 347), st.sampled_from([b"\0\0", b"\xff\xff", b"\xff\x7f", b"\x07", b"\x80"]))
def test_read_image_reads_or_rejects_corrupt_nifti_header(tmp_path_factory, offset, replacement):
    nifti = nibabel.Nifti1Image(VOXELS.T, np.eye(4))
    nifti.set_qform(np.eye(4), code=1)
    content = nifti.to_bytes()
    path = tmp_path_factory.getbasetemp() / "corrupt.nii"
    path.write_bytes(content[:offset] + replacement + content[offset + len(replacement) :])
    try:
        assert np.isfinite(sitk.GetArrayFromImage(read_image(ImageLocation(path)))).all()
    except InputError as error:
        assert str(error).startswith(str(path))
