"""The device that the networks run on."""

import torch

from liver_mri_core.errors import InputError
from liver_mri_core.nn.precision import has_fast_bfloat16


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`; by default CUDA if it is available, else the CPU."""
    device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    if device.type == "cuda" and (device.index or 0) >= (device_count := torch.cuda.device_count()):
        raise InputError(f"--device {name}: this machine has no such CUDA device; it has {device_count}")
    has_fast_bfloat16(device.type)  # times the CPU now, before studies run concurrently, and caches the result
    return device
