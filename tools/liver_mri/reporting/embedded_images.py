"""A study's images as data URIs, so that its report is a single file."""

import base64
import io
from dataclasses import dataclass

import numpy as np
from PIL import Image

from liver_mri.data.phases import MriPhase
from liver_mri.preprocessing.loading import AlignedVolumes
from liver_mri.spatial.orientation import get_oriented_view
from liver_mri.visualization.registration_qc import render_registration_figure
from liver_mri_core.intensity import compute_display_window, convert_to_uint8
from liver_mri_core.morphology import find_bounding_slices

JPEG_QUALITY = 88  # WebP would be a tenth smaller, and take many times as long
SUBTRACTION_IMAGE = "arterial minus pre"  # no channel's name contains a space


@dataclass(frozen=True, kw_only=True)
class EmbeddedImages:
    """The images of one study's report."""

    reference_channel: str
    first_slice_index: int
    slice_uris: dict[str, list[str]]  # by channel or `SUBTRACTION_IMAGE`, from the slice `first_slice_index` on
    registration_uri: str  # empty if no channel was registered
    shifts_mm: dict[str, float | None]  # by channel; None if its registration failed

    @property
    def slice_indices(self) -> range:
        """The axial slices that are embedded."""
        return range(self.first_slice_index, self.first_slice_index + len(self.slice_uris[self.reference_channel]))


def embed_study_images(
    case: str, volumes: AlignedVolumes, reference_channel: str, is_slice_shown: np.ndarray
) -> EmbeddedImages:
    """Encode the axial slices that span the (slices,) mask `is_slice_shown`, plus one at each end.

    All slices of a channel have the same intensity window. Given both phases, arterial minus pre-contrast is added.
    """
    (slice_range,) = find_bounding_slices(is_slice_shown, margin=1)
    slice_uris = {}
    for name, image in volumes.channels.items():
        voxels = get_oriented_view(image)[slice_range]
        slice_uris[name] = _encode_slices(voxels, compute_display_window(voxels[:, ::2, ::2]))
    if volumes.channels.keys() >= {MriPhase.PRE_CONTRAST, MriPhase.ARTERIAL}:
        phases = MriPhase.ARTERIAL, MriPhase.PRE_CONTRAST
        voxels = np.subtract(*(get_oriented_view(volumes.channels[name])[slice_range] for name in phases))
        _, high = compute_display_window(voxels[:, ::2, ::2])
        slice_uris[SUBTRACTION_IMAGE] = _encode_slices(voxels, (0, high))  # no enhancement is black
    registration_uri = ""
    if volumes.registrations:
        registration_uri = _encode_data_uri(render_registration_figure(case, volumes, reference_channel))
    shifts_mm = {
        name: None if registration.has_failed else registration.shift_mm
        for name, registration in volumes.registrations.items()
    }
    return EmbeddedImages(
        reference_channel=reference_channel,
        first_slice_index=slice_range.start,
        slice_uris=slice_uris,
        registration_uri=registration_uri,
        shifts_mm=shifts_mm,
    )


def _encode_slices(voxels: np.ndarray, window: tuple[float, float]) -> list[str]:
    return [_encode_data_uri(Image.fromarray(convert_to_uint8(plane, window))) for plane in voxels]


def _encode_data_uri(image: Image.Image) -> str:
    stream = io.BytesIO()
    image.save(stream, "JPEG", quality=JPEG_QUALITY, subsampling=0, optimize=True)
    return f"data:image/jpeg;base64,{base64.b64encode(stream.getvalue()).decode()}"
