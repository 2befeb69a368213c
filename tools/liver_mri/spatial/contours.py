"""The outlines of a 2D mask."""

import numpy as np
import shapely
from skimage.measure import find_contours

MAX_UNSIMPLIFIED_VERTEX_COUNT = 20  # a smaller contour loses only its collinear vertices


def trace_contours(mask: np.ndarray, *, tolerance_pixels: float = 0) -> list[np.ndarray]:
    """Return the (n, 2) vertices of each closed contour of a boolean (rows, columns) mask, as x and y from its corner.

    A contour passes between the pixel centers. It is simplified, and stays within `tolerance_pixels` of the original.
    """
    contours = []
    for padded_yx in find_contours(np.pad(mask, 1), 0.5, fully_connected="high"):
        line = shapely.linestrings(padded_yx[:, ::-1] - 0.5)
        tolerance = tolerance_pixels if len(padded_yx) > MAX_UNSIMPLIFIED_VERTEX_COUNT else 0
        contours.append(shapely.get_coordinates(shapely.simplify(line, tolerance, preserve_topology=False))[:-1])
    return contours
