"""One case's reference and predictions on a common grid, and their metrics."""

from dataclasses import dataclass, replace

import numpy as np
import SimpleITK as sitk

from liver_mri.data.labels import LabelSet
from liver_mri.data.study import ImageLocation
from liver_mri.evaluation.inputs import ReferenceCase, read_predicted_label_map
from liver_mri.io.image import read_grid, read_image
from liver_mri.io.label_map import read_label_map, read_mask_grid
from liver_mri.metrics.segmentation import CaseMetrics, compute_case_metrics
from liver_mri.preprocessing.mask_geometry import resample_mask
from liver_mri.quality.sparse_labels import find_drawn_slices
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import reorient_to_lps


@dataclass(frozen=True, kw_only=True)
class CaseLabelMaps:
    """(z, y, x) label maps on the axial `grid`. `predictions` has one for each method.

    If the reference is sparse, `undrawn_mask` marks its other slices, on which all label maps are 0.
    """

    grid: Grid
    reference: np.ndarray
    predictions: list[np.ndarray]
    undrawn_mask: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class CaseReader:
    """Reads a case's reference and predictions, with the values of `labels`. The dictionaries are keyed by method."""

    labels: LabelSet
    predicted_labels: dict[str, LabelSet]
    predicted_locations: dict[str, dict[str, ImageLocation]]

    def read_label_maps(self, reference: ReferenceCase) -> CaseLabelMaps:
        """Raise `InputError` if a file is invalid, or a prediction is not on the reference's grid."""
        source_image = read_label_map(reference.label_map, self.labels)
        reference_image = reorient_to_lps(self._resample_to_segmented_channel(reference, source_image))
        grid = Grid.from_image(reference_image)
        label_maps = [sitk.GetArrayFromImage(reference_image)]
        for method, location_by_case in self.predicted_locations.items():
            label_maps.append(
                read_predicted_label_map(
                    location_by_case[reference.case],
                    grid,
                    predicted_labels=self.predicted_labels[method],
                    reference_labels=self.labels,
                )
            )
        undrawn_mask = None
        study = reference.study
        images = map(read_image, study.channels.values() if study else ())
        is_complete = bool(study and study.is_label_complete)
        drawn_slices = find_drawn_slices(
            source_image, self.labels, image_grid=grid, images=images, is_complete=is_complete
        )
        if drawn_slices:
            undrawn_mask = drawn_slices.create_undrawn_mask(grid)
            for label_map in label_maps:
                label_map[undrawn_mask] = 0
        return CaseLabelMaps(grid=grid, reference=label_maps[0], predictions=label_maps[1:], undrawn_mask=undrawn_mask)

    def _resample_to_segmented_channel(self, reference: ReferenceCase, label_map: sitk.Image) -> sitk.Image:
        """A table's label map may be cropped, or on another grid than the channel that the predictions are on."""
        if not reference.study:
            return label_map
        predicted_grid = read_mask_grid(next(iter(self.predicted_locations.values()))[reference.case])
        if not predicted_grid.is_equivalent_to(Grid.from_image(label_map)):
            for name, location in reference.study.channels.items():
                if predicted_grid.is_equivalent_to(read_grid(location)):
                    return resample_mask(reference.label_map, label_map, reference.study, name)
        return label_map

    def score_case(self, reference: ReferenceCase) -> list[CaseMetrics]:
        """Return the metrics of each method."""
        label_maps = self.read_label_maps(reference)
        return [self._score_prediction(label_maps, predicted) for predicted in label_maps.predictions]

    def _score_prediction(self, label_maps: CaseLabelMaps, predicted: np.ndarray) -> CaseMetrics:
        reference, spacing_zyx_mm = label_maps.reference, label_maps.grid.spacing[::-1]
        if (undrawn_mask := label_maps.undrawn_mask) is None:
            return compute_case_metrics(reference, predicted, spacing_zyx_mm, self.labels)
        # Without the undrawn slices, a lesion that was drawn on several slices is one connected component.
        drawn_indices = np.ix_(*(~undrawn_mask.all(other_axes) for other_axes in ((1, 2), (0, 2), (0, 1))))
        reference, predicted = reference[drawn_indices], predicted[drawn_indices]
        metrics = compute_case_metrics(reference, predicted, spacing_zyx_mm, self.labels)
        return replace(
            metrics, voxel_ml=np.nan, hd95_mm=dict.fromkeys(metrics.hd95_mm, np.nan), is_reference_sparse=True
        )
