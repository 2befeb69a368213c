"""Zhang et al.'s baseline: iterated auto-context random forests, on the folds of a `liver-mri crossval` run.

python benchmarks/random_forest.py runs/crossval      (writes runs/crossval/masks/random_forest)

The paper does not list its features. These are each channel smoothed at several scales, its gradient magnitude, and
from the second round on the previous probabilities at the same scales. As in the paper, only voxels inside the liver
mask are classified.
"""

import argparse
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage
from sklearn.ensemble import RandomForestClassifier

from liver_mri.conversion.splits import SPLITS_FILE_NAME, Split
from liver_mri.data.labels import LabelSet
from liver_mri.data.study import Source
from liver_mri.io.image import write_image
from liver_mri.io.source import read_source
from liver_mri.postprocessing import remove_small_lesions
from liver_mri.preprocessing.loading import StudyLoader
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array, reorient_to_lps
from liver_mri_core.json_file import read_json
from liver_mri_core.morphology import find_bounding_slices

SMOOTHING_SIGMAS_MM = (0, 2, 4, 8)
GRADIENT_SIGMA_MM = 2
CROP_MARGIN_VOXELS = 4
ROUND_COUNT = 3
TREE_COUNT = 30
SAMPLES_PER_STRATUM = 1500  # voxels of parenchyma, and of lesion, from each case


class LiverVoxels:
    """The (voxels, features) `features` and (voxels,) `reference_labels` inside one study's (z, y, x) `mask`."""

    def __init__(self, source: Source, case: str, labels: LabelSet) -> None:
        loader = StudyLoader(source.studies[case], align=False)
        volumes = loader.load(source.channels, source.channels[0], labels=labels, with_liver_mask=True)
        assert volumes.label_map is not None and volumes.liver_mask is not None
        self.grid = Grid.from_image(reorient_to_lps(volumes.label_map))
        self.mask = get_axial_array(volumes.liver_mask) > 0
        self.reference_labels = get_axial_array(volumes.label_map)[self.mask]
        self._spacing_zyx_mm = np.array(self.grid.spacing[::-1])
        bounds = find_bounding_slices(self.mask, margin=CROP_MARGIN_VOXELS)
        self._cropped_mask = self.mask[bounds]

        channels = [self._standardize(get_axial_array(image)[bounds]) for image in volumes.channels.values()]
        gradient_sigma = GRADIENT_SIGMA_MM / self._spacing_zyx_mm
        gradients = [ndimage.gaussian_gradient_magnitude(channel, gradient_sigma) for channel in channels]
        gradient_features = [gradient[self._cropped_mask] for gradient in gradients]
        self.features = np.column_stack([self._compute_multiscale_features(channels), *gradient_features])

    def compute_context_features(self, probabilities: np.ndarray) -> np.ndarray:
        """Return `features` with columns for the previous round's (voxels, classes) `probabilities`."""
        probability_maps = np.zeros((probabilities.shape[1], *self._cropped_mask.shape), np.float32)
        probability_maps[:, self._cropped_mask] = probabilities.T
        return np.column_stack([self.features, self._compute_multiscale_features(probability_maps)])

    def _standardize(self, volume: np.ndarray) -> np.ndarray:
        liver_values = volume[self._cropped_mask]
        return (volume - np.median(liver_values)) / liver_values.std()

    def _compute_multiscale_features(self, volumes: Iterable[np.ndarray]) -> np.ndarray:
        """Return (voxels, volumes x scales) for cropped (z, y, x) `volumes`."""
        columns = [
            ndimage.gaussian_filter(volume, sigma_mm / self._spacing_zyx_mm)[self._cropped_mask]
            for volume in volumes
            for sigma_mm in SMOOTHING_SIGMAS_MM
        ]
        return np.column_stack(columns)


def predict_fold(voxels_by_case: Mapping[str, LiverVoxels], split: Split) -> dict[str, np.ndarray]:
    """Train on the split's training cases, and return the (voxels,) predicted labels of each validation case."""
    rng = np.random.default_rng(0)
    features_by_case = {case: voxels.features for case, voxels in voxels_by_case.items()}
    for round_index in range(ROUND_COUNT):
        samples, targets = [], []
        for case in split["train"]:
            reference_labels = voxels_by_case[case].reference_labels
            for is_in_stratum in (reference_labels == 1, reference_labels > 1):
                indices = rng.permutation(np.flatnonzero(is_in_stratum))[:SAMPLES_PER_STRATUM]
                samples.append(features_by_case[case][indices])
                targets.append(reference_labels[indices])
        forest = RandomForestClassifier(TREE_COUNT, min_samples_leaf=3, n_jobs=-1, random_state=0)
        forest.fit(np.concatenate(samples), np.concatenate(targets))
        if round_index < ROUND_COUNT - 1:
            for case in split["train"] + split["val"]:
                probabilities = forest.predict_proba(features_by_case[case])
                features_by_case[case] = voxels_by_case[case].compute_context_features(probabilities)
    return {case: forest.predict(features_by_case[case]) for case in split["val"]}


def main() -> None:
    """Write a label map for each case, without the small lesions that `liver-mri segment` removes."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("crossval_directory", type=Path, help="from liver-mri crossval --liver-mask-from-label")
    crossval_directory = parser.parse_args().crossval_directory
    (dataset_directory,) = crossval_directory.glob("nnunet/raw/Dataset*")
    source = read_source(dataset_directory)
    labels = LabelSet.from_values(source.labels, source.lesion_labels)
    voxels_by_case = {case: LiverVoxels(source, case, labels) for case, study in source.studies.items() if study.label}
    for split in read_json(dataset_directory / SPLITS_FILE_NAME, list[Split]):
        for case, predicted_labels in predict_fold(voxels_by_case, split).items():
            voxels = voxels_by_case[case]
            label_map = np.zeros(voxels.mask.shape, np.uint8)
            label_map[voxels.mask] = predicted_labels
            remove_small_lesions(label_map, labels.lesion_values, voxels.grid.spacing[::-1], min_volume_mm3=None)
            write_image(crossval_directory / f"masks/random_forest/{case}.nii.gz", voxels.grid.create_image(label_map))


if __name__ == "__main__":
    main()
