import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.preprocessing.resampling.default_resampling import resample_data_or_seg_to_shape

from nnunet_ext.inference.resampling import resample_labels_to_shape, resample_to_shape

SHAPES = st.tuples(*[st.integers(2, 14)] * 3)
SPACINGS_MM = st.sampled_from([(1, 1, 1), (7, 1, 1), (1, 5, 1.2), (1, 1, 4), (0.2, 1, 1)])


@given(SHAPES, SHAPES, SPACINGS_MM, st.sampled_from([1, 3]))
def test_resample_to_shape_matches_nnunet(source_shape, target_shape, spacing_mm, order):
    data = np.random.default_rng(0).normal(size=(2, *source_shape)).astype(np.float32)
    arguments = data, target_shape, spacing_mm, (1, 1, 1)
    options = {"order": order, "order_z": 0, "force_separate_z": None}
    expected = resample_data_or_seg_to_shape(*arguments, **options)
    np.testing.assert_allclose(resample_to_shape(*arguments, **options), expected, atol=1e-4)


def test_resample_to_shape_matches_nnunet_across_bands():
    data = np.random.default_rng(0).normal(size=(1, 3, 150, 90)).astype(np.float32)
    arguments = data, (4, 140, 200), (1, 1, 1), (1, 1, 1)
    options = {"order": 3, "order_z": 0, "force_separate_z": None}
    expected = resample_data_or_seg_to_shape(*arguments, **options)
    np.testing.assert_allclose(resample_to_shape(*arguments, **options), expected, atol=1e-4)


@given(SHAPES, SHAPES, SPACINGS_MM)
def test_resample_labels_to_shape_matches_nnunet(source_shape, target_shape, spacing_mm):
    """Only rounding separates the two where labels tie, which noise provokes far more often than anatomy does."""
    label_map = np.random.default_rng(0).integers(-1, 3, (1, *source_shape), np.int8)
    arguments = label_map, target_shape, spacing_mm, (1, 1, 1)
    options = {"is_seg": True, "order": 1, "order_z": 0, "force_separate_z": None}
    actual = resample_labels_to_shape(*arguments, **options)
    assert actual.dtype == label_map.dtype
    assert (actual == resample_data_or_seg_to_shape(*arguments, **options)).mean() > 0.97
