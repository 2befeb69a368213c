"""Axial slices with contours or boxes, in radiological orientation."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from liver_mri.data.labels import BLUE, GREEN, OTHER_COLORS, RED, LabelSet, TissueLabels
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array, reorient_to_lps
from liver_mri.visualization.style import apply_style, create_panel_grid, save_figure
from liver_mri_core.intensity import compute_display_window
from liver_mri_core.morphology import find_bounding_slices, select_labels

BOX_COLOR = "#F0E442"
DISPLAY_PERCENTILES = (0.5, 99.7)
PANEL_INCHES = 2.8
MAX_PANEL_COUNT = 12
MAX_COLUMN_COUNT = 4


def get_contour_colors(labels: LabelSet) -> dict[str, str]:
    """Return label name -> hexadecimal color, as in exported masks. Labels that would share one get unused colors."""
    mask_colors = TissueLabels.from_label_set(labels).get_colors()
    colors = {name: mask_colors[name] for name in labels.tissue_values}
    palette = (*OTHER_COLORS, BLUE, GREEN, RED)
    unused_colors = itertools.cycle([color for color in palette if color not in colors.values()] or palette)
    assigned_colors: dict[str, tuple[int, int, int]] = {}
    for name, color in colors.items():
        assigned_colors[name] = next(unused_colors) if color in assigned_colors.values() else color
    return {name: f"#{bytes(color).hex()}" for name, color in assigned_colors.items()}


def draw_slice(axes: Axes, plane: np.ndarray | None, pixel_mm_xy: Sequence[float], title: str) -> None:
    """Draw the (y, x) image `plane`, or a black panel if it is None."""
    if plane is not None:
        low, high = compute_display_window(plane, DISPLAY_PERCENTILES)
        axes.imshow(plane, "gray", vmin=low, vmax=max(high, low + 1e-6))
    axes.set(title=title, aspect=pixel_mm_xy[1] / pixel_mm_xy[0], facecolor="black", xticks=[], yticks=[])
    axes.spines[:].set_visible(False)


def draw_contours(axes: Axes, plane: np.ndarray, labels: LabelSet) -> None:
    """Draw the contour of each label in the (y, x) label map `plane`."""
    for name, color in get_contour_colors(labels).items():
        mask = plane == labels.value_by_name[name]
        if mask.any():
            bounds = find_bounding_slices(mask)
            rows, columns = (np.arange(bound.start - 1, bound.stop + 1) for bound in bounds)
            axes.contour(columns, rows, np.pad(mask[bounds], 1), [0.5], colors=color, linewidths=0.9)
    axes.set(xlim=(-0.5, plane.shape[1] - 0.5), ylim=(plane.shape[0] - 0.5, -0.5))


def add_label_legend(figure: Figure, labels: LabelSet) -> None:
    """Add a legend of the contour colors below the panels."""
    handles = [Line2D([], [], color=color, label=name) for name, color in get_contour_colors(labels).items()]
    figure.legend(handles=handles, loc="outside lower center", ncols=min(len(handles), 6))


@apply_style
def plot_label_maps(
    path: Path, case: str, image: sitk.Image, label_map_by_title: Mapping[str, sitk.Image], labels: LabelSet
) -> None:
    """Write a panel for each label map, on the slice with the most lesion voxels, or else the most foreground."""
    image = reorient_to_lps(image)
    label_maps = [get_axial_array(label_map) for label_map in label_map_by_title.values()]
    voxel_counts = sum(select_labels(label_map, labels.lesion_values).sum((1, 2)) for label_map in label_maps)
    if not np.any(voxel_counts):
        voxel_counts = sum((label_map > 0).sum((1, 2)) for label_map in label_maps)
    slice_index = int(np.argmax(voxel_counts))
    plane = sitk.GetArrayViewFromImage(image)[slice_index]
    figure = Figure((PANEL_INCHES * len(label_maps), PANEL_INCHES + 0.4))
    panels = figure.subplots(1, len(label_maps), squeeze=False)[0]
    for axes, title, label_map in zip(panels, label_map_by_title, label_maps):
        draw_slice(axes, plane, image.GetSpacing(), title)
        draw_contours(axes, label_map[slice_index], labels)
    figure.suptitle(f"{case}, slice {slice_index}")
    add_label_legend(figure, labels)
    save_figure(figure, path)


@apply_style
def plot_boxes(
    path: Path, case: str, slices: np.ndarray, grid: Grid, boxes: Sequence[tuple[int, np.ndarray, str]]
) -> None:
    """Write a panel for each of the first `MAX_PANEL_COUNT` boxes, or the middle slice if there are none.

    `slices` is (z, y, x) on `grid`. Each of `boxes`, by descending score, is a slice index, xyxy pixels and a caption.
    """
    shown_boxes = boxes[:MAX_PANEL_COUNT] or [(len(slices) // 2, np.zeros(4), "no lesion found")]
    figure, panels = create_panel_grid(len(shown_boxes), max_column_count=MAX_COLUMN_COUNT, panel_inches=PANEL_INCHES)
    for axes, (slice_index, (x0, y0, x1, y1), caption) in zip(panels, shown_boxes):
        draw_slice(axes, slices[slice_index], grid.spacing, f"{caption} (slice {slice_index})")
        if boxes:
            axes.add_patch(Rectangle((x0 - 0.5, y0 - 0.5), x1 - x0, y1 - y0, fill=False, color=BOX_COLOR))
    is_truncated = len(boxes) > MAX_PANEL_COUNT
    figure.suptitle(f"{case}: the {MAX_PANEL_COUNT} highest scores of {len(boxes)}" if is_truncated else case)
    save_figure(figure, path)
