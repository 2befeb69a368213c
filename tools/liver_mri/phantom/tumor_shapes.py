"""Tumor shapes from the user's label maps, for use in place of ellipsoids."""

import itertools
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from liver_mri.data.study import IMAGE_SUFFIX_PATTERN, ImageLocation
from liver_mri.io.image import read_image
from liver_mri.phantom.tissues import PARENCHYMA_VALUE
from liver_mri.spatial.orientation import reorient_to_lps
from liver_mri_core.errors import InputError
from liver_mri_core.morphology import iter_components, label_connected_components

MAX_SHAPE_COUNT = 3
MAX_SAMPLES_PER_AXIS = 96


@dataclass(frozen=True, kw_only=True)
class TumorShape:
    """One connected tumor.

    Attributes:
        relative_radius: (z, y, x) values that are 0 at the deepest voxel, 1 on the surface and above 1 outside.
        spacing_zyx: The voxel size of `relative_radius`, in millimeters.
        diameter_mm: The longest side of the tumor's bounding box.
    """

    relative_radius: np.ndarray
    spacing_zyx: np.ndarray
    diameter_mm: float

    def interpolate_radius(self, relative_axes: list[np.ndarray]) -> np.ndarray:
        """Sample `relative_radius` at (z, y, x) offsets from the center, given in units of half the diameter."""
        indices = [
            offsets * self.diameter_mm / 2 / spacing_mm + (length - 1) / 2
            for offsets, spacing_mm, length in zip(relative_axes, self.spacing_zyx, self.relative_radius.shape)
        ]
        return ndimage.map_coordinates(self.relative_radius, np.meshgrid(*indices, indexing="ij"), order=1, cval=9)


def list_label_maps(directory: Path) -> list[Path]:
    """Return the image files in `directory`, sorted by name. Raise `InputError` if there is none."""
    paths = sorted(path for path in directory.glob("[!.]*") if IMAGE_SUFFIX_PATTERN.search(path.name))
    if not paths:
        raise InputError(f"{directory}: is not a directory with label maps in NIfTI, NRRD or MetaImage format")
    return paths


def read_tumor_shapes(path: Path) -> list[TumorShape]:
    """Return the largest tumors of a label map, largest first. Every value above 1, the liver, is tumor."""
    image = reorient_to_lps(read_image(ImageLocation(path)))
    instance_map, voxel_counts = label_connected_components(sitk.GetArrayViewFromImage(image) > PARENCHYMA_VALUE + 0.5)
    if not len(voxel_counts):
        raise InputError(f"{path}: has no tumour; in a label map for --shapes, 1 is liver and higher values are tumour")
    components = itertools.islice(iter_components(instance_map), MAX_SHAPE_COUNT)
    return [create_tumor_shape(mask, np.array(image.GetSpacing()[::-1])) for _, _, mask in components]


def create_tumor_shape(mask: np.ndarray, spacing_zyx: np.ndarray) -> TumorShape:
    """Return the shape of a (z, y, x) mask that is cropped to its bounding box."""
    diameter_mm = float(max(mask.shape * spacing_zyx))
    strides = -(-np.array(mask.shape) // MAX_SAMPLES_PER_AXIS)
    mask = np.pad(mask[:: strides[0], :: strides[1], :: strides[2]], 2)
    spacing_zyx = spacing_zyx * strides
    depth_mm = ndimage.distance_transform_edt(mask, spacing_zyx) - ndimage.distance_transform_edt(~mask, spacing_zyx)
    relative_radius = (1 - depth_mm / depth_mm.max()).astype(np.float32)
    return TumorShape(relative_radius=relative_radius, spacing_zyx=spacing_zyx, diameter_mm=diameter_mm)
