"""nnU-Net's preprocessing of one image for prediction."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from nnunetv2.preprocessing.cropping.cropping import get_nonzero_bbox
from nnunetv2.preprocessing.preprocessors.default_preprocessor import DefaultPreprocessor, skip_seg_kwargs
from nnunetv2.preprocessing.resampling.default_resampling import compute_new_shape
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager

from nnunet_ext.inference.geometry import PreprocessingGeometry


def preprocess_channels(
    channels: Sequence[np.ndarray],
    spacing_zyx_mm: Sequence[float],
    plans: PlansManager,
    configuration: ConfigurationManager,
    dataset_json: dict[str, Any],
) -> tuple[np.ndarray, PreprocessingGeometry]:
    """Map (z, y, x) `channels` to the float32 (C, D, H, W) result of nnU-Net's `run_case_npy`.

    That function holds two copies of all channels. Where they are independent, its steps run on one at a time instead.
    """
    preprocessor = configuration.preprocessor_class(verbose=False)
    properties: dict[str, Any] = {"spacing": list(spacing_zyx_mm)}
    if type(preprocessor) is not DefaultPreprocessor or preprocessor._normalization_needs_nonzero_mask(configuration):
        arguments = np.stack(channels), None, properties, plans, configuration, dataset_json
        data, _, properties = preprocessor.run_case_npy(*arguments, **skip_seg_kwargs(preprocessor.run_case_npy))
        return data, PreprocessingGeometry.from_properties(properties, data.shape[1:], plans, configuration)

    channels = [channel.transpose(plans.transpose_forward) for channel in channels]
    bounds = get_nonzero_bbox(functools.reduce(np.logical_or, (channel != 0 for channel in channels))[None])
    crop_shape = [stop - start for start, stop in bounds]
    properties |= {
        "shape_before_cropping": channels[0].shape,
        "bbox_used_for_cropping": bounds,
        "shape_after_cropping_and_before_resampling": crop_shape,
    }
    source_spacing_mm = [spacing_zyx_mm[axis] for axis in plans.transpose_forward]
    planned_spacing_mm = [None] * (3 - len(configuration.spacing)) + configuration.spacing
    target_spacing_mm = [planned or source for planned, source in zip(planned_spacing_mm, source_spacing_mm)]
    plan_shape = compute_new_shape(crop_shape, source_spacing_mm, target_spacing_mm)
    data = np.empty((len(channels), *plan_shape), np.float32)
    for index, (channel, scheme) in enumerate(zip(channels, configuration.normalization_schemes, strict=True)):
        normalizer = preprocessor._get_normalizer_class(scheme)(
            use_mask_for_norm=False, intensityproperties=plans.foreground_intensity_properties_per_channel[str(index)]
        )
        normalized = normalizer.run(channel[*(slice(*side) for side in bounds)].astype(np.float32, order="C"))
        data[index] = configuration.resampling_fn_data(
            normalized[None], plan_shape, source_spacing_mm, target_spacing_mm
        )
    return data, PreprocessingGeometry.from_properties(properties, data.shape[1:], plans, configuration)
