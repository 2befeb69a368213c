"""`liver-mri label`: volumes to draw on, and a draft of each study's mask."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.cache.jobs import run_study_jobs
from liver_mri.data.labels import LabelSet, find_tissue
from liver_mri.data.study import Source, Study
from liver_mri.io.image import list_image_files
from liver_mri.io.source import open_source
from liver_mri.labelling.directory import (
    CaseVolumes,
    LabellingCase,
    LabellingDirectory,
    LabellingManifest,
    is_labelling_directory,
    read_manifest,
)
from liver_mri.labelling.masks import MaskState
from liver_mri.labelling.volumes import create_aligned_study, create_table_cells, write_volumes
from liver_mri.pipelines.prompt_sources import open_prompt_source
from liver_mri.pipelines.study_segmentation import StudySegmenter
from liver_mri.preprocessing.input_spec import Choices, InputSpec, resolve_input_spec
from liver_mri.preprocessing.loading import StudyLoader
from liver_mri.reporter import Reporter
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri.visualization.registration_qc import write_registration_figure
from liver_mri_core.errors import InputError

logger = logging.getLogger(__name__)


def write_labelling_directory(
    source_path: Path,
    directory: Path,
    choices: Choices,
    reporter: Reporter,
    *,
    model_path: Path | None = None,
    prompts_path: Path | None = None,
    device: str | None = None,
) -> None:
    """Create or update a labelling directory. Masks that the user edited or accepted are never replaced.

    A draft is the source's own label, else the prediction of `model_path` with the outlines of `prompts_path`, else
    empty. A run with neither keeps the existing drafts.
    """
    if directory.resolve() in (source_path.resolve(), source_path.resolve().parent) and is_labelling_directory(
        directory
    ):
        raise InputError(f"{source_path}: is this command's own output; give the source that it was written from")
    if not is_labelling_directory(directory) and any(directory.glob("[!.]*")):
        raise InputError(f"{directory}: is not empty, and `liver-mri label` did not write it; choose another -o")
    source = open_source(source_path, directory, reporter)
    prompt_source = open_prompt_source(prompts_path, source.studies, reporter) if prompts_path else None
    study_segmenter = StudySegmenter.from_model(model_path, device, prompt_source) if model_path else None
    spec = _resolve_spec(source, directory, choices, study_segmenter)
    if prompt_source and prompt_source.channel not in (None, spec.reference_channel):
        raise InputError(
            f"{prompts_path}: its boxes were drawn on {prompt_source.channel}, "
            f"and the reference channel is {spec.reference_channel}; see --reference"
        )
    new_manifest = LabellingManifest(reference=spec.reference_channel, source_labels=spec.labels)
    if prompt_source and not study_segmenter:
        study_segmenter = StudySegmenter(
            channels=spec.source.channels,
            reference_channel=spec.reference_channel,
            labels=spec.labels,
            prompt_source=prompt_source,
        )
    if study_segmenter:
        _create_value_lookup(study_segmenter.labels, spec.labels)  # rejects a model with other labels before any work
    with LabellingDirectory(directory, new_manifest) as labelling:
        studies = _write_all_volumes(labelling, spec, reporter)
        reporter.map_collecting_errors(studies, "Drafting", partial(_update_draft, labelling, study_segmenter))
        # A mask that cannot be read was reported while drafting.
        labelling.collect_masks(Reporter())
    logger.info(
        f"In 3D Slicer, open a study's directory in {directory}, draw in its .seg.nrrd and save it. "
        f"Then: liver-mri train {directory} -o MODEL_DIR"
    )


def _resolve_spec(
    source: Source, directory: Path, choices: Choices, study_segmenter: StudySegmenter | None
) -> InputSpec:
    """An existing directory keeps its labels and reference channel; a new one takes the model's by default."""
    has_label_options = bool(choices.labels or choices.lesion_labels)
    if not is_labelling_directory(directory):
        has_own_labels = has_label_options or any(study.label for study in source.studies.values())
        if study_segmenter and not has_own_labels:
            reference = study_segmenter.select_reference_channel(study_segmenter.select_channels(source).channels)
            choices = replace(choices, reference=choices.reference or reference)
            return resolve_input_spec(source, choices, model_labels=study_segmenter.labels)
        return resolve_input_spec(source, choices)
    manifest = read_manifest(directory)
    choices = replace(choices, reference=choices.reference or manifest.reference)
    spec = resolve_input_spec(source, choices, model_labels=None if has_label_options else manifest.source_labels)
    if (spec.labels, spec.reference_channel) != (manifest.source_labels, manifest.reference):
        raise InputError(
            f"{directory}: its masks have the labels {manifest.source_labels} on {manifest.reference}, "
            f"not {spec.labels} on {spec.reference_channel}; choose another -o"
        )
    return spec


def _write_all_volumes(labelling: LabellingDirectory, spec: InputSpec, reporter: Reporter) -> dict[str, Study]:
    """Return the studies that were written, with their aligned images."""
    cases = labelling.manifest.cases

    def write_study(study: Study, staging_directory: Path) -> CaseVolumes:
        case = study.case
        loader = spec.create_loader(study)
        volumes = spec.load_volumes(loader, with_liver_mask=bool(study.liver_mask), allow_missing_channels=True)
        written = write_volumes(staging_directory, case, volumes, spec.reference_channel)
        previous = cases[case].volumes if case in cases else written
        is_same_image = previous.reference_hash == written.reference_hash and previous.grid.is_equivalent_to(
            written.grid
        )
        if not (is_same_image or labelling.is_draft_replaceable(case)):
            raise InputError(
                f"{labelling.path / case}: its mask was drawn on another {spec.reference_channel} image than the "
                "source now names; move the mask away first"
            )
        write_registration_figure(staging_directory / f"alignment/{case}.png", case, volumes, spec.reference_channel)
        return written

    volumes_by_case = run_study_jobs(
        labelling.output,
        spec.source,
        write_study,
        CaseVolumes,
        reporter,
        description="Aligning",
        get_settings=lambda _: spec.cache_key,
    )
    if not volumes_by_case:
        raise InputError(f"{spec.source.path}: no study could be used")
    studies = {}
    for case, volumes in volumes_by_case.items():
        study = spec.source.studies[case]
        cells = create_table_cells(study, volumes, spec.source.channels)
        cases[case] = LabellingCase(
            volumes=volumes, cells=cells, mask=cases[case].mask if case in cases else MaskState()
        )
        studies[case] = create_aligned_study(study, volumes, labelling.path)
    labelling.save_manifest()
    return studies


def _update_draft(labelling: LabellingDirectory, study_segmenter: StudySegmenter | None, study: Study) -> None:
    if not labelling.is_draft_replaceable(study.case):
        return
    entry = labelling.manifest.cases[study.case]
    grid = entry.volumes.grid
    image_key = entry.volumes.reference_hash, grid
    has_draft = labelling.get_draft_path(study.case).exists()
    if study.label:
        fingerprint = compute_fingerprint(list_image_files(study.label), image_key, study.label.part)
    elif study_segmenter:
        image_paths = [location.path for location in study.channels.values()]
        fingerprint = compute_fingerprint(image_paths, study_segmenter.get_cache_key(study))
    else:
        fingerprint = compute_fingerprint([], image_key)
        if has_draft and not entry.mask.is_from_source and entry.mask.reference_hash == entry.volumes.reference_hash:
            return
    if has_draft and fingerprint == entry.mask.draft_fingerprint:
        return
    state = MaskState(draft_fingerprint=fingerprint, reference_hash=entry.volumes.reference_hash)
    label_image = grid.create_image(np.zeros(grid.size[::-1], np.uint8))
    if study.label:
        reference = labelling.manifest.reference
        volumes = StudyLoader(study).load([reference], reference, labels=labelling.manifest.source_labels)
        assert volumes.label_map is not None
        label_image = volumes.label_map
        state.is_from_source = True
    elif study_segmenter:
        result = study_segmenter.segment_volumes(study, study_segmenter.load_volumes(study, align=False))
        predicted = resample_to_grid(result.label_image, grid, sitk.sitkNearestNeighbor)
        lookup = _create_value_lookup(study_segmenter.labels, labelling.labels)
        label_image = grid.create_image(lookup[sitk.GetArrayViewFromImage(predicted)])
        state.confidence, state.quality_flags = result.confidence, result.quality_flags
    labelling.write_draft(study.case, label_image, state)


def _create_value_lookup(model_labels: LabelSet, labels: LabelSet) -> np.ndarray:
    """Return the (256,) table from the model's values to those of `labels`, matched by name or else by tissue."""
    lookup = np.zeros(256, np.uint8)
    for name, value in model_labels.value_by_name.items():
        tissue = find_tissue(name)
        matching_name = name if name in labels.value_by_name else tissue and labels.find_name(tissue)
        if not matching_name:
            raise InputError(f"-m: the model's label '{name}' is not among the masks' labels {labels}")
        lookup[value] = labels.value_by_name[matching_name]
    return lookup
