"""The default network for a liver with lesions: the first unit finds the liver, and the later ones its lesions."""

import torch
from torch import Tensor

from liver_mri_core.nn.lesion_pasting import FIRST_LESION_CLASS, PARENCHYMA_CLASS
from nnunet_ext.networks.auto_context import AutoContextNet
from nnunet_ext.networks.cascade import TaskSpec, mask_logits
from nnunet_ext.networks.lesion_filter import suppress_lesions
from nnunet_ext.planning import NetworkPlan

ZSCORE_GAIN = 4  # a typical lesion differs from the parenchyma by 0.25 or more
LESION_PRIOR = 0.1  # the fraction of the liver's probability that the second unit's context gives to lesions
# Training sees lesions far more often than they occur, which enlarges the predicted ones. Lesion logits are lowered by
# this fraction of `min_peak_margin`, so a network that is never confident is corrected less.
PRIOR_CORRECTION = 0.15


class LiverContextNet(AutoContextNet):
    """Later units receive intensities relative to the parenchyma that the first unit found.

    The second unit's context says only where the liver is. The first unit memorizes its few training lesions, so a unit
    that saw them in its context would learn to copy them instead of looking at the image.
    """

    min_peak_margin: Tensor  # see `lesion_filter`; training sets it last

    def __init__(self, task: TaskSpec, plan: NetworkPlan) -> None:
        super().__init__(task, plan)
        self.register_buffer("min_peak_margin", torch.zeros(()))

    def compute_class_logits(self, data: Tensor, *, all_units: bool) -> list[Tensor]:
        unit_logits = super().compute_class_logits(data, all_units=all_units)
        _, liver_mask = self.task.split_input(data)
        if liver_mask is not None:  # outside it, the logits are untrained
            unit_logits[-1] = mask_logits(unit_logits[-1], liver_mask)
        self.filter_lesions(unit_logits[-1][0])
        return unit_logits

    def filter_lesions(self, logits: Tensor) -> None:
        """In place, suppress the implausible lesions in (classes, D, H, W) logits, and correct the lesions' prior."""
        suppress_lesions(logits, min_peak_margin=float(self.min_peak_margin))
        logits[FIRST_LESION_CLASS:] -= PRIOR_CORRECTION * self.min_peak_margin

    def prepare_later_input(self, image: Tensor, first_input: Tensor, first_logits: Tensor) -> Tensor:
        image, liver_mask = image.tensor_split([self.task.image_channel_count], 1)
        relative_image = image - self.estimate_parenchyma_intensity(first_input, first_logits)
        return torch.cat([compress_contrast(relative_image), liver_mask], 1)

    def estimate_parenchyma_intensity(self, first_input: Tensor, first_logits: Tensor) -> Tensor:
        """Return the (C, 1, 1, 1) intensity of the parenchyma, from the first unit's input and output."""
        first_image, liver_mask = self.task.split_input(first_input)
        parenchyma = first_logits.softmax(1)[0, PARENCHYMA_CLASS]
        if liver_mask is not None:
            parenchyma = parenchyma * liver_mask[0, 0]
        return compute_parenchyma_intensity(first_image[0], parenchyma)

    def compute_context(self, previous_logits: Tensor, unit_index: int) -> Tensor:
        context = previous_logits.softmax(1)
        if unit_index > 1:
            return context
        return build_liver_context(1 - context[:, :1], self.task.class_count)


def compute_parenchyma_intensity(image: Tensor, parenchyma: Tensor) -> Tensor:
    """Return the (C, 1, 1, 1) medians of a (C, D, H, W) image where the (D, H, W) parenchyma probability is high.

    Unlike the mode of the liver's histogram, it does not jump to a large tumor or a saturated value.
    """
    return image[:, parenchyma >= 0.5 * parenchyma.max()].median(1).values.view(-1, 1, 1, 1)


def compress_contrast(relative_image: Tensor) -> Tensor:
    """Amplify small differences from the parenchyma linearly, and large ones (air, fat, vessels) logarithmically."""
    magnitude = relative_image.abs().mul_(ZSCORE_GAIN)
    # This is `torch.asinh`, which has no vectorized CPU kernel.
    return magnitude.square().add_(1).sqrt_().add_(magnitude).log_().copysign_(relative_image)


def build_liver_context(liver: Tensor, class_count: int) -> Tensor:
    """Map (N, 1, D, H, W) liver probabilities to (N, classes, D, H, W) ones that say nothing about lesions."""
    lesion_class_count = class_count - FIRST_LESION_CLASS
    lesions = [liver * (LESION_PRIOR / lesion_class_count)] * lesion_class_count
    return torch.cat([1 - liver, liver * (1 - LESION_PRIOR), *lesions], 1)
