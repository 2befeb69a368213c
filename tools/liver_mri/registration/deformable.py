"""Deformable registration: a smooth, nearly volume-preserving displacement field that aligns two images' edges."""

import itertools
import math

import numpy as np
import SimpleITK as sitk
from scipy import sparse
from scipy.sparse.linalg import cg

from liver_mri.registration.regularizer import build_preconditioner, build_regularizer
from liver_mri.registration.similarity import EPSILON, EdgeImage, compute_central_differences
from liver_mri.spatial.grid import Grid

NODE_SPACING_MM = 24.0
# Different contrasts share only some edges, so the gradient is about half of what the Hessian assumes.
GRADIENT_GAIN = 2
CONVERGENCE_TOLERANCE_MM = 0.05
SOLVER_TOLERANCE = 0.04  # relative; the next Gauss-Newton step corrects the rest
MAX_SOLVER_ITERATIONS = 30


def create_node_grid(image_grid: Grid) -> Grid:
    """Return the lattice of a displacement field that covers the world-aligned `image_grid`."""
    size = [
        math.ceil((length + 1) * spacing / NODE_SPACING_MM) + 1
        for length, spacing in zip(image_grid.size, image_grid.spacing)
    ]
    center_mm = image_grid.index_to_world((np.array(image_grid.size) - 1) / 2)
    origin = center_mm - (np.array(size) - 1) * NODE_SPACING_MM / 2
    return Grid(tuple(size), (NODE_SPACING_MM,) * 3, tuple(origin.tolist()), image_grid.direction)


class DisplacementField:
    """`displacements_mm` is (3, z, y, x) on `node_grid`, with the components in (z, y, x) order."""

    def __init__(self, node_grid: Grid) -> None:
        self.node_grid = node_grid
        self.displacements_mm = np.zeros((3, *node_grid.size[::-1]))

    def compose_with(self, rigid: sitk.Transform) -> sitk.Transform:
        """Return the transform that applies the displacement, then `rigid`."""
        vectors_xyz = np.ascontiguousarray(np.moveaxis(self.displacements_mm[::-1], 0, -1))
        field = sitk.GetImageFromArray(vectors_xyz, isVector=True)
        field.SetOrigin(self.node_grid.origin)
        field.SetSpacing(self.node_grid.spacing)
        return sitk.CompositeTransform([rigid, sitk.DisplacementFieldTransform(field)])


class FieldOptimizer:
    """Minimizes the squared difference of the NGF features on the isotropic grid of `fixed`, by Gauss-Newton steps.

    The Jacobian is the fixed image's, so the linear system serves every step and every moving image.
    """

    def __init__(self, fixed: EdgeImage, node_grid: Grid) -> None:
        self._fixed = fixed
        self._node_grid = node_grid
        self._jacobian = compute_central_differences(fixed.features)
        self._jacobian *= fixed.mask / np.float32(2 * fixed.grid.spacing[0])
        self._regularizer = build_regularizer(node_grid.size[::-1])
        self._preconditioner = build_preconditioner(node_grid.size[::-1])
        hessian, self._scale = self._build_hessian()
        self._system = (hessian / self._scale + self._regularizer).astype(np.float32).tocsr()

    def refine(self, field: DisplacementField, moving: sitk.Image, rigid: sitk.Transform, max_iterations: int) -> None:
        """Update `field` in place."""
        for _ in range(max_iterations):
            warped = EdgeImage.from_image(moving, self._fixed.grid, field.compose_with(rigid))
            residual = np.subtract(self._fixed.features, warped.features, out=warped.features)
            voxel_gradient = np.einsum("ic...,c...->i...", self._jacobian, residual)
            voxel_gradient *= warped.mask
            gradient = GRADIENT_GAIN * self._accumulate_at_nodes(voxel_gradient).ravel() / self._scale
            right_side = gradient - self._regularizer @ field.displacements_mm.ravel()
            step_mm, _ = cg(
                self._system,
                right_side.astype(np.float32),
                rtol=SOLVER_TOLERANCE,
                maxiter=MAX_SOLVER_ITERATIONS,
                M=self._preconditioner,
            )
            field.displacements_mm += step_mm.reshape(field.displacements_mm.shape)
            if abs(step_mm).mean() < CONVERGENCE_TOLERANCE_MM:
                return

    def _build_hessian(self) -> tuple[sparse.coo_array, float]:
        """Return the lumped Gauss-Newton Hessian, and its mean diagonal."""
        jacobian = self._jacobian
        axis_pairs = list(itertools.combinations_with_replacement(range(3), 2))
        products = np.stack([np.einsum("c...,c...->...", jacobian[i], jacobian[j]) for i, j in axis_pairs])
        diagonals = dict(zip(axis_pairs, self._accumulate_at_nodes(products)))
        blocks = [[sparse.diags_array(diagonals[min(i, j), max(i, j)]) for j in range(3)] for i in range(3)]
        mean_diagonal = sum(diagonals[axis, axis].mean() for axis in range(3)) / 3
        return sparse.block_array(blocks), max(mean_diagonal, EPSILON)

    def _accumulate_at_nodes(self, values: np.ndarray) -> np.ndarray:
        """Map (n, z, y, x) values to (n, nodes): the transpose of linear interpolation."""
        grid = self._fixed.grid
        for axis in (2, 1, 0):
            positions_mm = grid.origin[axis] + np.arange(grid.size[axis]) * grid.spacing[axis]
            node_coordinates = (positions_mm - self._node_grid.origin[axis]) / NODE_SPACING_MM
            weights = (1 - abs(node_coordinates[:, None] - np.arange(self._node_grid.size[axis]))).clip(0)
            values = np.tensordot(values, weights.astype(values.dtype), (1, 0))
        return values.reshape(len(values), -1).astype(float)
