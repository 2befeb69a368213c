"""nnU-Net's default resampling as one matrix product per axis, which gives the same result in far less time."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from nnunetv2.preprocessing.resampling.default_resampling import determine_do_sep_z_and_axis
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager
from scipy import ndimage
from torch import Tensor

DEFAULT_RESAMPLING_FUNCTION = "resample_data_or_seg_to_shape"
TIE_TOLERANCE = 1e-5  # above float32's rounding error
BAND_ROW_COUNT = 64


@functools.lru_cache(32)
def compute_spline_weights(source_size: int, target_size: int, order: int) -> Tensor:
    """Return (target_size, source_size) weights. Interpolation is linear, so they are the interpolated identity."""
    target_positions = (np.arange(target_size) + 0.5) * (source_size / target_size) - 0.5
    coordinates = np.meshgrid(target_positions, np.arange(source_size), indexing="ij")
    weights = ndimage.map_coordinates(np.eye(source_size), coordinates, order=order, mode="nearest")
    weights[abs(weights) < 1e-9] = 0  # denormals are slow
    return torch.tensor(weights, dtype=torch.float32)


def apply_axis_weights(volume: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Multiply `axis` of `volume` by the (target size, source size) `weights`, skipping their outer zero columns."""
    first, last = weights.any(0).nonzero()[[0, -1], 0].tolist()
    volume, weights = volume.narrow(axis, first, last + 1 - first), weights[:, first : last + 1].to(volume.device)
    if axis == volume.ndim - 1:
        return volume @ weights.T
    return (weights @ volume.movedim(axis, -2)).movedim(-2, axis)


def _resample_axis(volume: Tensor, axis: int, size: int, order: int) -> Tensor:
    if volume.shape[axis] == size:
        return volume
    bands = compute_spline_weights(volume.shape[axis], size, order).split(BAND_ROW_COUNT)
    return torch.cat([apply_axis_weights(volume, weights, axis) for weights in bands], axis)


def resample_to_shape(
    data: np.ndarray | Tensor,
    target_shape: Sequence[int],
    source_spacing_mm: Sequence[float],
    target_spacing_mm: Sequence[float],
    *,
    order: int,
    order_z: int,
    force_separate_z: bool | None,
    is_seg: bool = False,
) -> np.ndarray:
    """Resample (C, D, H, W) images to (C, *target_shape). The keywords are those in nnU-Net's plans.

    `order` is the spline order. An anisotropic axis is resampled last, with `order_z`. `is_seg` is ignored.
    """
    data = torch.as_tensor(data)
    if list(data.shape[1:]) == list(target_shape):
        return data.numpy()
    _, anisotropic_axis = determine_do_sep_z_and_axis(force_separate_z, source_spacing_mm, target_spacing_mm)
    spline_axes = [axis for axis in range(3) if axis != anisotropic_axis]
    resampled = torch.empty(len(data), *target_shape)
    for channel, volume in enumerate(data.float()):
        source = volume
        for axis in spline_axes:
            volume = _resample_axis(volume, axis, target_shape[axis], order)
        if order > 1:  # scikit-image, which nnU-Net calls, clips spline overshoot
            volume = volume.clamp(source.amin(spline_axes, keepdim=True), source.amax(spline_axes, keepdim=True))
        if anisotropic_axis is not None:
            volume = _resample_axis(volume, int(anisotropic_axis), target_shape[anisotropic_axis], order_z)
        resampled[channel] = volume
    return resampled.numpy()


def resample_labels_to_shape(
    label_map: np.ndarray,
    target_shape: Sequence[int],
    source_spacing_mm: Sequence[float],
    target_spacing_mm: Sequence[float],
    **options: Any,
) -> np.ndarray:
    """Like `resample_to_shape`, for a (1, D, H, W) label map.

    A voxel gets the label with the highest interpolated indicator. In a tie, the nearest voxel's label wins.
    """
    if list(label_map.shape[1:]) == list(target_shape):
        return label_map
    geometry = target_shape, source_spacing_mm, target_spacing_mm
    labels = torch.from_numpy(label_map.astype(np.float32))
    nearest_options: dict[str, Any] = options | {"order": 0, "order_z": 0}
    nearest = torch.from_numpy(resample_to_shape(labels, *geometry, **nearest_options))
    result, best_scores = nearest.clone(), torch.zeros_like(nearest)
    for label in np.unique(label_map).tolist():
        scores = torch.from_numpy(resample_to_shape(labels == label, *geometry, **options))
        scores.add_(nearest == label, alpha=TIE_TOLERANCE)
        result.masked_fill_(scores > best_scores, label)
        torch.maximum(best_scores, scores, out=best_scores)
    return result.numpy().astype(label_map.dtype)


class FastResamplingConfiguration(ConfigurationManager):
    """Substitutes this module's functions in nnU-Net's preprocessing if the plans name the default function."""

    @property
    def resampling_fn_data(self) -> Callable[..., Any]:
        if self.configuration["resampling_fn_data"] != DEFAULT_RESAMPLING_FUNCTION:
            return super().resampling_fn_data
        return functools.partial(resample_to_shape, **self.configuration["resampling_fn_data_kwargs"])

    @property
    def resampling_fn_seg(self) -> Callable[..., Any]:
        options = self.configuration["resampling_fn_seg_kwargs"]
        if self.configuration["resampling_fn_seg"] != DEFAULT_RESAMPLING_FUNCTION or "seg_tiebreak" in options:
            return super().resampling_fn_seg
        return functools.partial(resample_labels_to_shape, **options)
