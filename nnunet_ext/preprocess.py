"""`nnUNetv2_plan_and_preprocess --clean` for one configuration, in far less time.

It calls nnU-Net's own steps, on threads instead of worker processes.
"""

import argparse
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any
from unittest.mock import patch

import blosc2
import numpy as np
from nnunetv2.experiment_planning.dataset_fingerprint import fingerprint_extractor
from nnunetv2.experiment_planning.plan_and_preprocess_api import plan_experiment_dataset
from nnunetv2.paths import nnUNet_preprocessed
from nnunetv2.preprocessing.sampling_locations.extract_sampling_locations import extract_sampling_locations_dataset
from nnunetv2.training.dataloading.nnunet_dataset import comp_blosc2_params, nnUNetDatasetBlosc2
from nnunetv2.utilities.plans_handling.plans_handler import PlansManager

from liver_mri_core.thread_pool import open_thread_pool
from nnunet_ext.inference.resampling import FastResamplingConfiguration

INTENSITY_SAMPLE_COUNT = 1_000_000  # nnU-Net draws 100 times as many, for statistics that only CT normalization uses
MAX_THREAD_COUNT = 4  # each holds one case in memory


def preprocess_dataset(
    dataset_id: int, configuration_name: str = "3d_fullres", *, with_sampling_locations: bool = False
) -> None:
    """Write the fingerprint, plans and cases into `nnUNet_preprocessed`. nnU-Net's data loader needs the locations."""
    extractor = fingerprint_extractor.DatasetFingerprintExtractor(dataset_id, num_processes=1)
    extractor.num_foreground_voxels_for_intensitystats = INTENSITY_SAMPLE_COUNT
    with patch.object(fingerprint_extractor, "imap_unordered_with_progress", _map_on_threads):
        extractor.run(overwrite_existing=True)
    plans = PlansManager(plan_experiment_dataset(dataset_id)[0])
    configuration = FastResamplingConfiguration(plans.get_configuration(configuration_name).configuration)
    case_directory = Path(nnUNet_preprocessed, plans.dataset_name, configuration.data_identifier)
    label_directory = case_directory.with_name("gt_segmentations")
    for directory in (case_directory, label_directory):
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
    preprocessor = configuration.preprocessor_class(verbose=False)
    dataset_json = extractor.dataset_json

    def preprocess_case(name: str) -> None:
        files = extractor.dataset[name]
        data, label_map, properties = preprocessor.run_case(
            files["images"], files["label"], plans, configuration, dataset_json
        )
        blocks, chunks = comp_blosc2_params(data.shape, tuple(configuration.patch_size), data.itemsize)
        label_blocks, label_chunks = comp_blosc2_params(label_map.shape, tuple(configuration.patch_size), 2)
        nnUNetDatasetBlosc2.save_case(
            data,
            label_map.astype(np.int16),
            properties,
            str(case_directory / name),
            chunks=chunks,
            blocks=blocks,
            chunks_seg=label_chunks,
            blocks_seg=label_blocks,
            codec=blosc2.Codec.LZ4,  # the default, LZ4HC, takes several times as long
        )
        Path(files["label"]).copy(label_directory / (name + dataset_json["file_ending"]))

    with open_thread_pool(MAX_THREAD_COUNT) as executor:
        list(executor.map(preprocess_case, extractor.dataset))
    if with_sampling_locations:
        extract_sampling_locations_dataset(dataset_id, configurations=[configuration_name], num_processes=1)


def _map_on_threads(
    function: Callable[..., Any], argument_tuples: Iterable[tuple[Any, ...]], *_: Any, **__: Any
) -> list[tuple[int, Any]]:
    """Replace nnU-Net's worker processes, each of which takes seconds to import torch. Return indices and results."""
    with open_thread_pool(MAX_THREAD_COUNT) as executor:
        return list(enumerate(executor.map(lambda arguments: function(*arguments), argument_tuples)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset_id", type=int)
    parser.add_argument("configuration", nargs="?", default="3d_fullres")
    parser.add_argument("--sampling-locations", action="store_true", help="for trainers with nnU-Net's data loader")
    args = parser.parse_args()
    preprocess_dataset(args.dataset_id, args.configuration, with_sampling_locations=args.sampling_locations)
