"""NIfTI-1 and NIfTI-2 files. nibabel reads them, because ITK converts NaN to 0 and ignores truncation."""

import math
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nibabel
import numpy as np
import SimpleITK as sitk
from isal import igzip, igzip_lib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from liver_mri.data.study import IMAGE_SUFFIX_PATTERN
from liver_mri.io.itk_lock import ITK_IO_LOCK
from liver_mri.spatial.grid import Grid
from liver_mri_core.errors import InputError

RAS_TO_LPS = np.diag([-1, -1, 1, 1])
SPACE_UNIT_BITS = 0b111
MM_BY_UNIT_CODE = {1: 1000, 3: 0.001}  # meters and micrometers; the others are millimeters or unknown
SPACING_RELATIVE_TOLERANCE = 1e-5
FORM_TOLERANCE_VOXELS = 0.25
ISAL_ERROR: Any = igzip_lib.IsalError  # its stub declares an instance
CHUNK_BYTES = 2**20


def is_nifti(path: Path) -> bool:
    """Return whether the file's suffix is NIfTI's."""
    suffix_match = IMAGE_SUFFIX_PATTERN.search(path.name)
    return bool(suffix_match and suffix_match["nifti"])


def read_nifti_grids(path: Path) -> tuple[list[Grid], int]:
    """Return the distinct valid grids of the sform and the qform, in that order, and the number of volumes.

    The first grid is the file's. ITK instead selects a form by its code, which an image and its mask need not share.
    A file with neither form has its voxel size, and lies at the origin.
    """
    with _open_nifti(path) as nifti:
        header = nifti.header
    if nifti.ndim < 3:
        raise InputError(f"{path}: is a single 2D image, not a volume")
    affines = [header.get_sform()] if header["sform_code"] else []
    if header["qform_code"]:
        try:
            affines.append(header.get_qform())
        except ValueError, HeaderDataError:
            affines.append(np.full((4, 4), np.nan))  # an invalid quaternion matters only without a valid sform
    grids: list[Grid] = []
    errors = []
    for affine in affines or [RAS_TO_LPS @ np.diag([*header["pixdim"][1:4], 1])]:
        try:
            grids.append(_create_grid(path, header, affine))
        except InputError as error:
            errors.append(error)
    if not grids:
        raise errors[0]
    corner_indices = np.vstack([np.zeros(3), np.diag(grids[0].size)])
    offsets = grids[0].world_to_index(grids[-1].index_to_world(corner_indices)) - corner_indices
    return grids if abs(offsets).max() > FORM_TOLERANCE_VOXELS else grids[:1], math.prod(nifti.shape[3:])


def _create_grid(path: Path, header: Any, affine_ras: np.ndarray) -> Grid:
    affine = RAS_TO_LPS @ affine_ras
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    direction = affine[:3, :3] / np.maximum(spacing, 1e-30)
    # The lengths of an oblique matrix's float32 columns have rounding errors, which the stated voxel size has not.
    if np.allclose(spacing, header["pixdim"][1:4], rtol=SPACING_RELATIVE_TOLERANCE):
        spacing = header["pixdim"][1:4].astype(float)
    unit_mm = MM_BY_UNIT_CODE.get(int(header["xyzt_units"]) & SPACE_UNIT_BITS, 1)
    size = header.get_data_shape()[:3]
    if min(size) < 1:
        raise InputError(f"{path}: its header gives the invalid size {size}")
    return Grid.from_header(path, size, (spacing * unit_mm).tolist(), (affine[:3, 3] * unit_mm).tolist(), direction)


def read_nifti_volume(path: Path, volume_index: int) -> np.ndarray:
    """Return the scaled (z, y, x) voxels of one volume. The others are checked for damage, but not kept."""
    with _open_nifti(path) as nifti:
        volumes = nifti.dataobj.reshape((*nifti.shape[:3], -1))
        voxels = np.asarray(volumes)[..., 0] if volumes.shape[3] == 1 else volumes[..., volume_index]
        stream = nifti.file_map["image"].fileobj
        while stream.read(CHUNK_BYTES):  # gzip verifies its checksum at the end of the stream
            pass
    return voxels.T


@contextmanager
def _open_nifti(path: Path) -> Iterator[Any]:
    try:
        with igzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as stream:
            is_version_2 = nibabel.Nifti2Header.may_contain_header(stream.read(nibabel.Nifti2Header.sizeof_hdr))
            stream.seek(0)
            yield (nibabel.Nifti2Image if is_version_2 else nibabel.Nifti1Image).from_stream(stream)
    except (
        OSError,
        EOFError,
        ValueError,
        OverflowError,
        ISAL_ERROR,
        HeaderDataError,
        WrapStructError,
    ) as error:
        raise InputError(f"{path}: the file is truncated or corrupt") from error


def write_compressed_nifti(path: Path, image: sitk.Image) -> None:
    """Write a `.nii.gz` file. ITK writes the content, and ISA-L compresses it several times faster than ITK would."""
    with TemporaryDirectory(dir=path.parent, prefix=".partial") as temporary_directory:
        uncompressed_path = Path(temporary_directory, "image.nii")
        with ITK_IO_LOCK:
            sitk.WriteImage(image, uncompressed_path)
        with (
            uncompressed_path.open("rb") as uncompressed_stream,
            path.open("wb") as stream,
            igzip.IGzipFile(filename="", mode="wb", fileobj=stream, mtime=0) as gzip_stream,
        ):
            shutil.copyfileobj(uncompressed_stream, gzip_stream, CHUNK_BYTES)
