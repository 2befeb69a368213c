import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from liver_mri.registration.similarity import compute_central_differences


@given(st.tuples(*[st.integers(2, 6)] * 3), st.sampled_from([(), (3,)]))
def test_central_differences_are_twice_the_gradient(shape, leading_shape):
    voxels = np.random.default_rng(0).random((*leading_shape, *shape))
    expected = 2 * np.stack(np.gradient(voxels, axis=(-3, -2, -1)))
    np.testing.assert_allclose(compute_central_differences(voxels), expected)
