import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from nnunet_ext.inference.geometry import PreprocessingGeometry
from nnunet_ext.inference.preprocessing import preprocess_channels
from support import REGRESSION_DIRECTORY, load_json


@given(
    st.permutations([0, 1, 2]),
    st.sampled_from([(5, 2, 2), (2, 3, 2.5), (9, 1.5, 1.5)]),
    st.sampled_from([[4, 2, 2], [2.5, 2.5]]),
    st.booleans(),
)
def test_preprocess_channels_matches_nnunet(axis_order, spacing_mm, planned_spacing_mm, uses_nonzero_mask):
    stored = load_json(REGRESSION_DIRECTORY / "segmenter/plans.json")
    stored |= {"transpose_forward": axis_order, "transpose_backward": np.argsort(axis_order).tolist()}
    stored["configurations"]["3d_fullres"] |= {
        "spacing": planned_spacing_mm,
        "use_mask_for_norm": [uses_nonzero_mask] * 4,
    }
    plans = PlansManager(stored)
    configuration = plans.get_configuration("3d_fullres")
    image = np.zeros((4, 8, 12, 14), np.float32)
    image[:3, 1:6, 2:9, :11] = np.random.default_rng(0).normal(100, 20, (3, 5, 7, 11))
    image[1, 6, 10, 3] = 7  # extends the crop, in one channel only
    original = image.copy()
    expected, _, properties = configuration.preprocessor_class(verbose=False).run_case_npy(
        image, None, {"spacing": list(spacing_mm)}, plans, configuration, {}
    )
    actual, geometry = preprocess_channels(list(image), spacing_mm, plans, configuration, {})
    np.testing.assert_allclose(actual, expected, atol=1e-5)
    expected_geometry = PreprocessingGeometry.from_properties(properties, expected.shape[1:], plans, configuration)
    np.testing.assert_equal(vars(geometry), vars(expected_geometry))
    np.testing.assert_array_equal(image, original)
