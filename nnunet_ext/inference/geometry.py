"""Mapping results from the plans' grid back to the image that nnU-Net preprocessed."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from nnunetv2.preprocessing.resampling.default_resampling import determine_do_sep_z_and_axis
from nnunetv2.utilities.plans_handling.plans_handler import ConfigurationManager, PlansManager
from torch import Tensor

from liver_mri_core.morphology import BoundingSlices
from nnunet_ext.inference.resampling import apply_axis_weights, compute_spline_weights
from nnunet_ext.networks.functional import find_bounding_slices

SLAB_VOXELS = 2_000_000  # bounds the memory of restoring one channel


@dataclass(frozen=True, kw_only=True)
class PreprocessingGeometry:
    """How nnU-Net transposed, cropped and resampled a (z, y, x) image. Each triple is in (z, y, x) order."""

    axis_order: list[int]  # permutes the plans' axes into (z, y, x)
    image_shape: np.ndarray
    crop_start: np.ndarray
    crop_shape: np.ndarray
    plan_shape: np.ndarray
    spline_orders: np.ndarray  # with which nnU-Net resamples logits

    @classmethod
    def from_properties(
        cls,
        properties: dict[str, Any],
        plan_shape: tuple[int, ...],
        plans: PlansManager,
        configuration: ConfigurationManager,
    ) -> Self:
        """`properties` and the (D, H, W) `plan_shape` are results of nnU-Net's preprocessor."""
        image_spacing_mm = [properties["spacing"][axis] for axis in plans.transpose_forward]
        plan_spacing_mm = [*image_spacing_mm[: 3 - len(configuration.spacing)], *configuration.spacing]
        options = configuration.configuration["resampling_fn_probabilities_kwargs"]
        _, thick_axis = determine_do_sep_z_and_axis(options.get("force_separate_z"), plan_spacing_mm, image_spacing_mm)
        orders = [options.get("order_z", 0) if axis == thick_axis else options.get("order", 1) for axis in range(3)]
        axis_order = plans.transpose_backward
        return cls(
            axis_order=axis_order,
            image_shape=np.array(properties["shape_before_cropping"])[axis_order],
            crop_start=np.array(properties["bbox_used_for_cropping"])[axis_order, 0],
            crop_shape=np.array(properties["shape_after_cropping_and_before_resampling"])[axis_order],
            plan_shape=np.array(plan_shape)[axis_order],
            spline_orders=np.array(orders)[axis_order],
        )

    @property
    def zoom(self) -> np.ndarray:
        """The (3,) number of the plans' voxels in one of the image's."""
        return self.plan_shape / self.crop_shape

    def transpose_to_image(self, volume: Tensor) -> Tensor:
        """Return a view of (C, D, H, W) on the plans' grid as (C, z, y, x)."""
        return volume.permute(0, *(axis + 1 for axis in self.axis_order))

    def iter_restored_slabs(self, volume: Tensor, is_foreground: Tensor) -> Iterator[tuple[BoundingSlices, Tensor]]:
        """Resample the (C, D, H, W) `volume` to the image's grid, only around the (D, H, W) mask `is_foreground`.

        Yields (z, y, x) index ranges of the image, each with its (C, z, y, x) values on the CPU.
        """
        roi = find_bounding_slices(is_foreground.permute(self.axis_order), margin_voxels=1)
        if roi is None:
            return
        starts = np.floor([side.start for side in roi] / self.zoom).astype(int)
        stops = np.minimum(np.ceil([side.stop for side in roi] / self.zoom).astype(int), self.crop_shape)
        slab_depth = max(SLAB_VOXELS // int((stops - starts)[1:].prod()), 1)
        for z in range(starts[0], stops[0], slab_depth):
            bounds = [slice(z, min(z + slab_depth, stops[0])), *map(slice, starts[1:], stops[1:])]
            image_bounds = tuple(slice(s.start + offset, s.stop + offset) for s, offset in zip(bounds, self.crop_start))
            yield image_bounds, self._resample_region(self.transpose_to_image(volume), bounds).cpu()

    def _resample_region(self, volume: Tensor, bounds: list[slice]) -> Tensor:
        axis_weights = []
        for axis, target_range in enumerate(bounds):
            sizes = int(self.plan_shape[axis]), int(self.crop_shape[axis])
            weights = compute_spline_weights(*sizes, int(self.spline_orders[axis]))[target_range]
            first, last = weights.any(0).nonzero()[[0, -1], 0].tolist()
            volume = volume.narrow(axis + 1, first, last + 1 - first)
            if sizes[0] != sizes[1]:
                axis_weights.append((axis + 1, weights[:, first : last + 1]))
        for axis, weights in axis_weights:
            volume = apply_axis_weights(volume, weights, axis)
        return volume
