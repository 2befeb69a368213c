"""The smoothness and incompressibility penalties on a displacement field, and solving linear systems with them.

A field is (3, z, y, x), with its components in (z, y, x) order, and is flattened for the matrices.
"""

from collections.abc import Sequence
from functools import lru_cache, partial, reduce

import numpy as np
from scipy import fft, sparse
from scipy.sparse.linalg import LinearOperator

# Relative to the mean diagonal of the data term's Hessian.
BENDING_WEIGHT = 2.5
STRETCHING_WEIGHT = 0.05
DIVERGENCE_WEIGHT = 15.0  # tissue is nearly incompressible, and users measure lesion volumes
PRECONDITIONER_SHIFT = 0.5  # approximates the data term, whose diagonal is 0 in air and 1 on average


@lru_cache(4)
def build_regularizer(shape_zyx: tuple[int, ...]) -> sparse.csr_array:
    """Return the quadratic form of the bending, stretching and divergence penalties. It must not be modified."""
    first_orders = [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    second_orders = [tuple(np.add(first, second)) for first in first_orders for second in first_orders]
    bending = sparse.vstack([_build_difference_operator(shape_zyx, orders) for orders in second_orders])
    stretching = sparse.vstack([_build_difference_operator(shape_zyx, orders) for orders in first_orders])
    divergence = sparse.hstack(
        [_build_difference_operator(shape_zyx, orders, at_cell_centers=True) for orders in first_orders]
    )
    smoothness = BENDING_WEIGHT * bending.T @ bending + STRETCHING_WEIGHT * stretching.T @ stretching
    return (sparse.block_diag([smoothness] * 3) + DIVERGENCE_WEIGHT * divergence.T @ divergence).tocsr()


def build_preconditioner(shape_zyx: Sequence[int]) -> LinearOperator:
    """Return an approximate float32 inverse of the regularizer plus a data term.

    Apart from its border and the coupling of the components, the regularizer is diagonal in the cosine basis.
    """
    half_angles = np.meshgrid(*(np.arange(length) * np.pi / (2 * length) for length in shape_zyx), indexing="ij")
    differences, means = 4 * np.sin(half_angles) ** 2, np.cos(half_angles) ** 2
    laplacian = differences.sum(0)
    divergence = differences * np.roll(means, 1, 0) * np.roll(means, 2, 0)
    eigenvalues = BENDING_WEIGHT * laplacian**2 + STRETCHING_WEIGHT * laplacian + DIVERGENCE_WEIGHT * divergence
    gains = (1 / (eigenvalues + PRECONDITIONER_SHIFT)).astype(np.float32)
    z_basis, y_basis, x_basis = (
        fft.dct(np.eye(length, dtype=np.float32), axis=0, norm="ortho") for length in shape_zyx
    )

    def apply_basis(field: np.ndarray, z_matrix: np.ndarray, y_matrix: np.ndarray, x_matrix: np.ndarray) -> np.ndarray:
        field = y_matrix @ (field.reshape(-1, len(x_matrix)) @ x_matrix.T).reshape(gains.shape)
        return (z_matrix @ field.reshape(3, len(z_matrix), -1)).reshape(gains.shape)

    def apply_inverse(field: np.ndarray) -> np.ndarray:
        return apply_basis(
            gains * apply_basis(field, z_basis, y_basis, x_basis), z_basis.T, y_basis.T, x_basis.T
        ).ravel()

    return LinearOperator((gains.size, gains.size), apply_inverse, dtype=np.float32)


def _build_difference_operator(
    shape: Sequence[int], orders: Sequence[int], *, at_cell_centers: bool = False
) -> sparse.csr_array:
    """Return the finite difference of `orders[axis]` along each axis, as a matrix on a flattened array.

    With `at_cell_centers`, neighbors are averaged along the axes of order 0.
    """
    factors = []
    for length, order in zip(shape, orders):
        identity = np.eye(length)
        if at_cell_centers and order == 0:
            factors.append(sparse.csr_array((identity[1:] + identity[:-1]) / 2))
        else:
            factors.append(sparse.csr_array(np.diff(identity, order, axis=0)))
    return reduce(partial(sparse.kron, format="csr"), factors)
