"""The quality-control figure of a study's registration."""

from pathlib import Path

import numpy as np
import SimpleITK as sitk
from PIL import Image, ImageDraw, ImageFont
from skimage.feature import canny

from liver_mri.preprocessing.loading import AlignedVolumes
from liver_mri.registration.pairwise import Registration
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_oriented_view, reorient_grid
from liver_mri_core.intensity import apply_window, compute_display_window

PANEL_PIXELS = 260
CAPTION_PIXELS = 22
EDGE_COLOR = (240, 228, 66)
DISPLAY_PERCENTILES = (1, 99.5)
WINDOW_SAMPLE_COUNT = 100_000


def write_registration_figure(path: Path, case: str, volumes: AlignedVolumes, reference_channel: str) -> None:
    """Save the image of `render_registration_figure`, unless no channel was registered."""
    if volumes.registrations:
        path.parent.mkdir(parents=True, exist_ok=True)
        render_registration_figure(case, volumes, reference_channel).save(path, compress_level=3)


def render_registration_figure(case: str, volumes: AlignedVolumes, reference_channel: str) -> Image.Image:
    """Draw a row for each registered channel: axial and coronal, before and after, under the reference's edges."""
    fixed = volumes.channels[reference_channel]
    edge_masks = [
        canny(plane, sigma=2, low_threshold=0.7, high_threshold=0.88, use_quantiles=True)
        for plane in _extract_middle_planes(fixed, window_image=fixed)
    ]
    row_height = max(len(edge_mask) for edge_mask in edge_masks) + CAPTION_PIXELS
    figure = Image.new("RGB", (4 * PANEL_PIXELS, CAPTION_PIXELS + row_height * len(volumes.registrations)))
    draw = ImageDraw.Draw(figure)
    font = ImageFont.load_default(14)
    draw.text((4, 3), f"{case}: the edges of {reference_channel} in yellow", font=font)
    for row_index, (name, registration) in enumerate(volumes.registrations.items()):
        top = CAPTION_PIXELS + row_index * row_height
        unregistered = volumes.unregistered_channels[name]
        stages = [(unregistered, "as acquired"), (volumes.channels[name], _describe_registration(registration))]
        left = 0
        for image, caption in stages:
            draw.text((left + 4, top + 3), f"{name}, {caption}", font=font)
            for plane, edge_mask in zip(_extract_middle_planes(image, window_image=unregistered), edge_masks):
                pixels = np.where(edge_mask[..., None], EDGE_COLOR, 255 * plane[..., None]).astype(np.uint8)
                panel_top = top + (CAPTION_PIXELS + row_height - len(edge_mask)) // 2
                figure.paste(Image.fromarray(pixels), (left, panel_top))
                left += PANEL_PIXELS
    return figure


def _describe_registration(registration: Registration) -> str:
    if registration.is_applied:
        return f"moved by {registration.shift_mm:.1f} mm on average"
    return "NOT ALIGNED: the images do not agree" if registration.has_failed else "left as it was"


def _extract_middle_planes(image: sitk.Image, *, window_image: sitk.Image) -> list[np.ndarray]:
    """Return the middle axial and coronal planes with square pixels, scaled to 0..1 by the window of `window_image`."""
    window_samples = sitk.GetArrayViewFromImage(window_image).ravel()[
        :: image.GetNumberOfPixels() // WINDOW_SAMPLE_COUNT | 1
    ]
    window = compute_display_window(window_samples, DISPLAY_PERCENTILES)
    grid = reorient_grid(Grid.from_image(image))
    x_mm, y_mm, z_mm = np.multiply(grid.size, grid.spacing)
    pixels_per_mm = PANEL_PIXELS / max(x_mm, y_mm, z_mm)
    voxels = get_oriented_view(image)
    axial_plane, coronal_plane = voxels[len(voxels) // 2], voxels[::-1, voxels.shape[1] // 2]
    planes = []
    for plane, height_mm in ((axial_plane, y_mm), (coronal_plane, z_mm)):
        size = max(round(x_mm * pixels_per_mm), 2), max(round(height_mm * pixels_per_mm), 2)
        gray_image = Image.fromarray(apply_window(plane, window).astype(np.float32))
        planes.append(np.asarray(gray_image.resize(size, Image.Resampling.BILINEAR)).clip(0, 1))
    return planes
