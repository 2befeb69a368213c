import itertools

import numpy as np
import pytest
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_oriented_view, reorient_grid
from support import create_image


@pytest.mark.parametrize("orientation", ["LPS", "RAS"])
def test_reorientation_equals_itk_for_random_directions(orientation):
    rng = np.random.default_rng(0)
    for _, handedness in itertools.product(range(100), (1, -1)):
        image = create_image(rng.random((2, 3, 4), np.float32), (2, 3, 5), (7, -8, 9))
        image.SetDirection((handedness * Rotation.random(rng=rng).as_matrix()).ravel())
        expected = sitk.DICOMOrient(image, orientation)
        assert not reorient_grid(Grid.from_image(image), orientation).describe_difference(Grid.from_image(expected))
        np.testing.assert_array_equal(get_oriented_view(image, orientation), sitk.GetArrayFromImage(expected))


def test_oriented_view_outlives_its_image():
    view = get_oriented_view(create_image(np.ones((40, 200, 200), np.float32)))
    create_image(np.zeros((40, 200, 200), np.float32))
    assert view.all()
