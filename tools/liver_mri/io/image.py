"""Reading a volume from NIfTI, NRRD, MetaImage or DICOM files, and writing one."""

import logging
import math
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.data.study import (
    IMAGE_SUFFIX_PATTERN,
    ImageLocation,
    MemoryLocation,
    StructureFiles,
    parse_volume_number,
)
from liver_mri.io.itk_lock import ITK_IO_LOCK
from liver_mri.io.limits import MAX_VOXELS, check_count
from liver_mri.io.nifti import is_nifti, read_nifti_grids, read_nifti_volume, write_compressed_nifti
from liver_mri.spatial.grid import Grid
from liver_mri_core.errors import InputError

if TYPE_CHECKING:
    from liver_mri.io.dicom.volume import DicomVolume

logger = logging.getLogger(__name__)

MAX_GZIP_RATIO = 1032  # the highest compression ratio of the deflate algorithm


def get_image_stem(path: Path) -> str:
    """Return the file's name without its image suffix."""
    return IMAGE_SUFFIX_PATTERN.sub("", path.name)


def read_grid(location: ImageLocation) -> Grid:
    """Return the volume's grid, reading only headers."""
    return read_grids(location)[0]


def read_grids(location: ImageLocation) -> list[Grid]:
    """Return the volume's grid and, for a NIfTI file whose qform contradicts its sform, also that of the qform."""
    if location.is_dicom:
        return [_find_dicom_volume(location).grid]
    if isinstance(location, MemoryLocation):
        grid, volume_count = _get_itk_geometry(location.path, location.image)
        if volume_count > 1:
            raise InputError(f"{location}: has {volume_count} volumes or components; pass one scalar 3D image")
        check_count(location, math.prod(grid.size), "voxels", MAX_VOXELS)
        return [grid]
    grids, volume_count = _read_header(location.path)
    if not parse_volume_number(location.part, volume_count):
        raise InputError(f"{location}: the file has {volume_count} volume(s); select one as {location.path.name}#1")
    return grids


def read_image(location: ImageLocation) -> sitk.Image:
    """Return the volume, in its stored pixel type or, from DICOM, as float32. NaN outside the field of view is 0.

    Raises:
        InputError: The file is missing, corrupt or too large, or has other voxels that are not finite scalars.
    """
    try:
        return _find_dicom_volume(location).read_image() if location.is_dicom else _read_volume(location)
    except MemoryError:
        raise InputError(f"{location}: declares more voxels than fit into memory") from None


def _find_dicom_volume(location: ImageLocation) -> DicomVolume:
    from liver_mri.io.dicom.index import find_dicom_volume  # importing pydicom takes 0.2 s

    return find_dicom_volume(location)


def _read_volume(location: ImageLocation) -> sitk.Image:
    grid = read_grid(location)
    if isinstance(location, MemoryLocation):
        return _create_image(location, grid, sitk.GetArrayViewFromImage(location.image))
    volume_index = int(location.part or 1) - 1
    if is_nifti(location.path):
        return _create_image(location, grid, read_nifti_volume(location.path, volume_index))
    try:
        with ITK_IO_LOCK:
            image = sitk.ReadImage(location.path)
    except RuntimeError as error:
        raise InputError(f"{location.path}: the file is truncated or corrupt") from error
    volumes = sitk.GetArrayViewFromImage(image)
    if image.GetNumberOfComponentsPerPixel() > 1:
        volumes = np.moveaxis(volumes, -1, 0)
    return _create_image(location, grid, volumes.reshape(-1, *grid.size[::-1])[volume_index])


def _create_image(location: ImageLocation, grid: Grid, voxels: np.ndarray) -> sitk.Image:
    if voxels.dtype.kind not in "iuf":
        raise InputError(f"{location}: has color or complex voxels ({voxels.dtype})")
    voxels = voxels.reshape(grid.size[::-1])
    if voxels.dtype.kind == "f" and not np.isfinite([voxels.min(), voxels.max()]).all():
        voxels = _fill_outside_field_of_view(location, voxels)
    return grid.create_image(voxels.astype(voxels.dtype.newbyteorder("="), copy=False))


def _fill_outside_field_of_view(location: ImageLocation, voxels: np.ndarray) -> np.ndarray:
    """Replace NaN by 0. Resampling tools write it around the data; a hole or a gap in the data is an error."""
    is_valid = np.isfinite(voxels)
    has_gap = any(ndimage.label(is_valid.any(axes))[1] > 1 for axes in ((0, 1), (0, 2), (1, 2)))
    if has_gap or np.isinf(voxels).any() or not np.array_equal(ndimage.binary_fill_holes(is_valid), is_valid):
        raise InputError(f"{location}: has infinite voxels, or NaN inside its field of view")
    logger.info(f"{location}: {1 - is_valid.mean():.1%} of the voxels are NaN outside the field of view; read as 0.")
    return np.where(is_valid, voxels, 0)


def _read_header(path: Path) -> tuple[list[Grid], int]:
    """Return the grids and the number of volumes."""
    if not path.is_file() or not IMAGE_SUFFIX_PATTERN.search(path.name):
        raise InputError(f"{path}: no such file")
    if is_nifti(path):
        grids, volume_count = read_nifti_grids(path)
    else:
        reader = sitk.ImageFileReader()
        reader.SetFileName(str(path))
        try:
            with ITK_IO_LOCK:
                reader.ReadImageInformation()
        except RuntimeError as error:
            raise InputError(f"{path}: its header cannot be read") from error
        grid, volume_count = _get_itk_geometry(path, reader)
        grids = [grid]
    voxel_count = math.prod(grids[0].size) * volume_count
    check_count(path, voxel_count, "voxels", MAX_VOXELS)
    has_detached_data = path.suffix.lower() == ".mhd"
    if not has_detached_data and voxel_count > MAX_GZIP_RATIO * path.stat().st_size:
        raise InputError(f"{path}: the file is truncated: it is too small for the {voxel_count:,} voxels it declares")
    return grids, volume_count


def _get_itk_geometry(path: Path, header: sitk.Image | sitk.ImageFileReader) -> tuple[Grid, int]:
    """Return the grid and the number of volumes."""
    dimension = header.GetDimension()
    if dimension < 3:
        raise InputError(f"{path}: is a single 2D image, not a volume")
    size = header.GetSize()
    direction = np.reshape(header.GetDirection(), (dimension, dimension))
    grid = Grid.from_header(path, size[:3], header.GetSpacing()[:3], header.GetOrigin()[:3], direction[:3, :3])
    if isinstance(header, sitk.Image):
        return grid, math.prod(size[3:]) * header.GetNumberOfComponentsPerPixel()
    return grid, math.prod(size[3:]) * header.GetNumberOfComponents()


def write_image(path: Path, image: sitk.Image) -> None:
    """Write `image` compressed, in the format of the suffix of `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        if path.name.endswith(".nii.gz"):
            write_compressed_nifti(path, image)
        else:
            with ITK_IO_LOCK:
                sitk.WriteImage(image, path, useCompression=True)
    except RuntimeError as error:
        raise OSError(f"{path.name} could not be written; is the disk full?") from error


def list_image_files(location: ImageLocation) -> list[Path]:
    """Return the files that contain the volume's voxels, as far as they can be found."""
    if isinstance(location, MemoryLocation):
        return []
    if isinstance(location, StructureFiles):
        return [path for member in location.paths for path in list_image_files(ImageLocation(member))]
    if location.path.is_dir():
        from liver_mri.io.dicom.index import find_series

        with suppress(InputError):
            return [header.path for header in find_series(location).headers]
    if location.path.suffix == ".mhd":
        return [location.path, location.path.with_suffix(".raw"), location.path.with_suffix(".zraw")]
    return [location.path]
