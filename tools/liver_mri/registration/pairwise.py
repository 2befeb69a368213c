"""Registering one image to another: rigid, then deformable, and applied only if the similarity improves."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from liver_mri.registration.deformable import DisplacementField, FieldOptimizer, create_node_grid
from liver_mri.registration.rigid import compute_body_center, propose_rigid_transforms, sample_body_points
from liver_mri.registration.similarity import EdgeImage, bin_image, compute_similarity, downsample_image
from liver_mri.spatial.grid import Grid, create_isotropic_grid

COARSE_SPACING_MM = 7.0
FINE_SPACING_MM = 3.5
MAX_COARSE_ITERATIONS = 10
MAX_FINE_ITERATIONS = 6
# An image with fewer voxels along any axis is not registered.
MIN_FINE_GRID_SIZE = 8
MIN_IMAGE_SIZE = 4
MIN_SHIFT_MM = 1.0  # a smaller shift is within the method's error
MIN_SIMILARITY_GAIN = 0.02
MIN_SIMILARITY = 0.2
MIN_OVERLAP_FRACTION = 0.2  # of the smaller image


@dataclass(frozen=True, kw_only=True)
class Registration:
    """The result of `register_images`.

    Attributes:
        transform: Maps world points of the fixed image to the moving image. The identity unless `is_applied`.
        is_applied: Whether the transform is large enough, and improves the similarity enough, to be used.
        has_failed: Whether no transform is applied although the images are not similar.
        shift_mm: The mean displacement inside the body.
        shift_voxels: The same, in voxels of the fixed image.
    """

    transform: sitk.Transform
    is_applied: bool = False
    has_failed: bool = False
    shift_mm: float = 0.0
    shift_voxels: float = 0.0


class _PyramidLevel:
    """The fixed image at one resolution. `edges` is on the isotropic grid on which images are compared."""

    def __init__(self, binned_image: sitk.Image, grid: Grid, node_grid: Grid) -> None:
        self.image = downsample_image(binned_image, grid.spacing[0])
        self.edges = EdgeImage.from_image(self.image, grid, sitk.Transform())
        self.optimizer = FieldOptimizer(self.edges, node_grid)

    def score_transform(self, moving: sitk.Image, transform: sitk.Transform) -> float:
        """Return the similarity under `transform`; 0 if the images then overlap by less than `MIN_OVERLAP_FRACTION`."""
        fixed = self.edges
        warped = EdgeImage.from_image(moving, fixed.grid, transform)
        overlap_mask = fixed.mask & warped.mask
        moving_volume_mm3 = moving.GetNumberOfPixels() * Grid.from_image(moving).voxel_mm3
        smaller_voxel_count = min(np.count_nonzero(fixed.mask), moving_volume_mm3 / fixed.grid.voxel_mm3)
        if np.count_nonzero(overlap_mask) < MIN_OVERLAP_FRACTION * smaller_voxel_count:
            return 0.0
        return compute_similarity(fixed.features, warped.features, overlap_mask)


class FixedImage:
    """An image that others are registered to. What depends on it alone is computed once. `register` is thread-safe."""

    def __init__(self, image: sitk.Image) -> None:
        self._grid = Grid.from_image(image)
        grids = [create_isotropic_grid(image, spacing_mm) for spacing_mm in (COARSE_SPACING_MM, FINE_SPACING_MM)]
        self._node_grid = create_node_grid(grids[-1])
        self._levels = []
        if min(grids[-1].size) >= MIN_FINE_GRID_SIZE and min(image.GetSize()) >= MIN_IMAGE_SIZE:
            binned_image = bin_image(image, FINE_SPACING_MM)
            self._levels = [_PyramidLevel(binned_image, grid, self._node_grid) for grid in grids]

    def register(self, moving: sitk.Image, *, align_centers: bool = False) -> Registration:
        """See `register_images`."""
        identity = sitk.Transform()
        if not self._levels or min(moving.GetSize()) < MIN_IMAGE_SIZE:
            return Registration(transform=identity)
        coarse, fine = self._levels
        binned_moving = bin_image(moving, FINE_SPACING_MM)
        coarse_moving = downsample_image(binned_moving, COARSE_SPACING_MM)
        fine_moving = downsample_image(binned_moving, FINE_SPACING_MM)

        rigid = _register_rigid(coarse, coarse_moving, align_centers=align_centers)
        field = DisplacementField(self._node_grid)
        coarse.optimizer.refine(field, coarse_moving, rigid, MAX_COARSE_ITERATIONS)
        fine.optimizer.refine(field, fine_moving, rigid, MAX_FINE_ITERATIONS)
        transform = field.compose_with(rigid)

        points_mm = sample_body_points(coarse.image)
        moved_points_mm = np.array([transform.TransformPoint(point) for point in points_mm.tolist()])
        shift_mm = _compute_mean_distance(moved_points_mm, points_mm)
        initial_similarity = fine.score_transform(fine_moving, identity)
        min_similarity = max(initial_similarity + MIN_SIMILARITY_GAIN, MIN_SIMILARITY)
        if shift_mm < MIN_SHIFT_MM or fine.score_transform(fine_moving, transform) < min_similarity:
            return Registration(transform=identity, has_failed=initial_similarity < MIN_SIMILARITY)
        shift_voxels = _compute_mean_distance(*map(self._grid.world_to_index, (moved_points_mm, points_mm)))
        return Registration(transform=transform, is_applied=True, shift_mm=shift_mm, shift_voxels=shift_voxels)


def register_images(fixed: sitk.Image, moving: sitk.Image, *, align_centers: bool = False) -> Registration:
    """Register two images of any contrasts and grids, without labels.

    `align_centers` also tries a start at which the body centers coincide, for visits with different table positions.
    """
    return FixedImage(fixed).register(moving, align_centers=align_centers)


def _register_rigid(level: _PyramidLevel, moving: sitk.Image, *, align_centers: bool) -> sitk.Transform:
    initial_shifts_mm = [np.zeros(3)]
    if align_centers:
        initial_shifts_mm.append(compute_body_center(moving) - compute_body_center(level.image))
    candidates = []
    for shift_mm in initial_shifts_mm:
        candidates += propose_rigid_transforms(level.image, moving, shift_mm)
    return max(candidates, key=lambda transform: level.score_transform(moving, transform))


def _compute_mean_distance(first_points: np.ndarray, second_points: np.ndarray) -> float:
    return float(np.linalg.norm(first_points - second_points, axis=1).mean())
