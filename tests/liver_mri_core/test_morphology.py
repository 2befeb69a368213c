import numpy as np
from scipy import ndimage

from liver_mri_core.morphology import label_connected_components


def test_label_connected_components_is_26_connected_and_largest_first():
    mask = np.zeros((3, 3, 8), bool)
    mask[0, 0, 0] = mask[0, 0, 4] = mask[1, 1, 5] = True
    instance_map, voxel_counts = label_connected_components(mask)
    assert instance_map[mask].tolist() == [2, 1, 1]
    assert voxel_counts.tolist() == [2, 1]


def test_label_connected_components_matches_scipy_on_random_masks():
    rng = np.random.default_rng(0)
    for _ in range(500):
        mask = rng.random(rng.integers(1, 12, rng.integers(2, 4))) < 0.6 * rng.random()
        instance_map, voxel_counts = label_connected_components(mask)
        expected_map, expected_count = ndimage.label(mask, np.ones((3,) * mask.ndim))
        assert len(voxel_counts) == len(set(zip(instance_map[mask], expected_map[mask]))) == expected_count
