"""`liver-mri segment`: a label map for each study."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from liver_mri.cache.jobs import run_study_jobs
from liver_mri.cache.output_directory import OutputDirectory
from liver_mri.cache.sharding import ALL_CASES, Shard
from liver_mri.data.labels import LIVER_LABELS, LabelSet
from liver_mri.data.study import Source, Study
from liver_mri.io.csv_table import write_csv
from liver_mri.io.image import write_image
from liver_mri.io.label_map import LABEL_SET_FILE_NAME, write_label_set
from liver_mri.io.provenance import write_provenance
from liver_mri.io.source import SourceFormat, detect_source_format, open_source
from liver_mri.pipelines.prompt_sources import PromptSource, open_prompt_source
from liver_mri.pipelines.study_segmentation import StudySegmentation, StudySegmenter
from liver_mri.preprocessing.input_spec import resolve_reference_channel
from liver_mri.reporter import Reporter
from liver_mri.visualization.registration_qc import write_registration_figure
from liver_mri_core.errors import InputError

logger = logging.getLogger(__name__)

SUMMARY_COLUMNS = (
    *("case", "folds", "patient_was_trained_on", "small_lesions_removed", "small_lesions_mm3", "stray_ml_removed"),
    *("confidence", "quality_flags", "review_order", "prompts"),
)
MAX_LOGGED_CASES = 5


@dataclass(frozen=True, kw_only=True)
class _CaseSummary:
    is_empty: bool
    confidence: float | None
    quality_flags: str
    prompt_count: int
    fold_names: list[str] = field(default_factory=list)
    is_training_patient: bool = False
    removed_lesion_volumes_mm3: list[float] = field(default_factory=list)
    removed_component_volume_ml: float = 0.0

    def to_row(self, case: str) -> dict[str, object]:
        return {
            "case": case,
            "folds": " ".join(self.fold_names),
            "patient_was_trained_on": self.is_training_patient,
            "small_lesions_removed": len(self.removed_lesion_volumes_mm3),
            "small_lesions_mm3": sum(self.removed_lesion_volumes_mm3),
            "stray_ml_removed": self.removed_component_volume_ml,
            "confidence": self.confidence,
            "quality_flags": self.quality_flags,
            "prompts": self.prompt_count,
        }


def segment_source(
    model_path: Path | None,
    source_path: Path,
    output_directory: Path,
    reporter: Reporter,
    *,
    prompts_path: Path | None = None,
    reference_channel: str | None = None,
    min_volume_mm3: float | None = None,
    align: bool = True,
    save_units: bool = False,
    device: str | None = None,
    overwrite: bool = False,
    shard: Shard = ALL_CASES,
) -> None:
    """Write `<case>.nii.gz` on the reference channel's grid for each study, `segmentation.csv` and `labels.json`.

    Args:
        model_path: The segmenter. Without one, only the studies that have prompts get a label map.
        source_path: A case table, a Decathlon or nnU-Net raw directory, or a DICOM export.
        output_directory: Created if it does not exist. Up-to-date studies in it are skipped.
        reporter: Receives the progress, and the error of each rejected study.
        prompts_path: The lesions to outline; see `open_prompt_source`.
        reference_channel: Applies without a model. By default it is the channel that the prompts were drawn on.
        min_volume_mm3: Smaller predicted lesions are removed; see `remove_small_lesions` for the default.
        align: Whether to register the other channels to the reference channel.
        save_units: Whether to write each cascade unit's prediction, and a figure of them.
        device: The torch device; by default CUDA if it is available.
        overwrite: Whether to replace output files that were edited, or that liver-mri did not write.
        shard: The subset of the studies to segment. A proper subset writes `segmentation_<shard>.csv`.
    """
    if shard != ALL_CASES and detect_source_format(source_path) is SourceFormat.DICOM_EXPORT:
        raise InputError(f"{source_path}: to split a DICOM export into parts, first list it with `liver-mri inventory`")
    summary_name = "segmentation.csv" if shard == ALL_CASES else f"segmentation_{shard}.csv"
    source = open_source(source_path, output_directory, reporter)
    prompt_source = open_prompt_source(prompts_path, source.studies, reporter) if prompts_path else None
    if model_path:
        study_segmenter = StudySegmenter.from_model(model_path, device, prompt_source)
        study_segmenter = replace(study_segmenter, min_volume_mm3=min_volume_mm3, all_units=save_units)
        source = study_segmenter.select_channels(source)
    elif prompt_source:
        source = _select_prompted_studies(source, prompt_source)
        study_segmenter = StudySegmenter(
            channels=source.channels,
            reference_channel=resolve_reference_channel(source, reference_channel or prompt_source.channel),
            labels=LabelSet.from_values(LIVER_LABELS),
            prompt_source=prompt_source,
        )
    else:
        raise InputError("give a model, prompts or both")

    def write_summary(summaries: Mapping[str, _CaseSummary], staging_directory: Path) -> None:
        rank_by_case = {case: rank for rank, case in enumerate(_sort_for_review(summaries), 1)}
        rows = [summary.to_row(case) | {"review_order": rank_by_case.get(case)} for case, summary in summaries.items()]
        write_csv(staging_directory / summary_name, SUMMARY_COLUMNS, rows)
        write_label_set(staging_directory / LABEL_SET_FILE_NAME, study_segmenter.labels)
        segmenter = study_segmenter.segmenter
        write_provenance(staging_directory, {"segmenter": segmenter.fingerprint} if segmenter else {})

    with OutputDirectory(output_directory, overwrite=overwrite, shard=shard) as output:
        # `evaluate` scores the listed cases, so a run that stops early must not list an earlier model's label maps.
        output.run_job(f"segment-{shard}", partial(write_summary, {}))
        summaries = run_study_jobs(
            output,
            source,
            partial(_write_case, study_segmenter, align=align),
            _CaseSummary,
            reporter,
            description="Segmenting",
            get_settings=lambda study: (study_segmenter.get_cache_key(study), align),
        )
        if not summaries and shard.select_items(source.studies):
            raise InputError(f"{source_path}: no study could be used")
        output.run_job(f"segment-{shard}", partial(write_summary, summaries))
    _log_summary(summaries, summary_name)
    logger.info(f"{len(summaries)} label map(s) are in {output_directory}.")


def _select_prompted_studies(source: Source, prompt_source: PromptSource) -> Source:
    """An empty label map would claim that an unmarked study has no lesion."""
    studies = {case: study for case, study in source.studies.items() if case in prompt_source.cases}
    if skipped_count := len(source.studies) - len(studies):
        logger.info(f"{skipped_count} studies have no prompt and are skipped, since there is no model.")
    return replace(source, studies=studies)


def _write_case(study_segmenter: StudySegmenter, study: Study, staging_directory: Path, *, align: bool) -> _CaseSummary:
    case = study.case
    volumes = study_segmenter.load_volumes(study, align=align)
    reference_channel = study_segmenter.select_reference_channel(volumes.channels)
    write_registration_figure(staging_directory / f"alignment/{case}.png", case, volumes, reference_channel)
    result = study_segmenter.segment_volumes(study, volumes)
    write_image(staging_directory / f"{case}.nii.gz", result.label_image)
    if result.outline_image is not None:
        write_image(staging_directory / f"outlines/{case}.nii.gz", result.outline_image)
    if study_segmenter.all_units and result.prediction:
        from liver_mri.visualization.overlays import plot_label_maps  # Matplotlib is slow to import

        panels = {}
        for unit_number, unit_image in enumerate(result.prediction.unit_label_maps, 1):
            write_image(staging_directory / f"units/{case}_unit{unit_number}.nii.gz", unit_image)
            panels[f"unit {unit_number}"] = unit_image
        panels["result"] = result.label_image
        figure_path = staging_directory / f"units/{case}.png"
        plot_label_maps(figure_path, case, volumes.channels[reference_channel], panels, study_segmenter.labels)
    return _summarize_result(result)


def _summarize_result(result: StudySegmentation) -> _CaseSummary:
    summary = _CaseSummary(
        is_empty=result.is_empty,
        confidence=result.confidence,
        quality_flags=result.quality_flags,
        prompt_count=result.prompt_count,
    )
    if (prediction := result.prediction) is None:
        return summary
    return replace(
        summary,
        fold_names=prediction.fold_names,
        is_training_patient=prediction.is_training_patient,
        removed_lesion_volumes_mm3=prediction.postprocessed.removed_lesion_volumes_mm3,
        removed_component_volume_ml=prediction.postprocessed.removed_component_volume_ml,
    )


def _sort_for_review(summaries: Mapping[str, _CaseSummary]) -> list[str]:
    """Return the cases that have a confidence, lowest first."""
    confidences = {case: summary.confidence for case, summary in summaries.items() if summary.confidence is not None}
    return sorted(confidences, key=confidences.__getitem__)


def _log_summary(summaries: Mapping[str, _CaseSummary], summary_name: str) -> None:
    if empty_cases := [case for case, summary in summaries.items() if summary.is_empty]:
        logger.info(f"Nothing was found in {', '.join(empty_cases)}.")
    if training_count := sum(summary.is_training_patient for summary in summaries.values()):
        logger.info(f"The model was trained on the patients of {training_count} of these studies; see {summary_name}.")
    if removed_count := sum(len(summary.removed_lesion_volumes_mm3) for summary in summaries.values()):
        logger.info(f"Removed {removed_count} lesion(s) below the size limit; see {summary_name}.")
    if flagged_count := sum(bool(summary.quality_flags) for summary in summaries.values()):
        logger.info(f"{flagged_count} of these studies have quality flags; see {summary_name}.")
    if len(review_cases := _sort_for_review(summaries)) > 1:
        descriptions = (f"{case} ({summaries[case].confidence:.2f})" for case in review_cases[:MAX_LOGGED_CASES])
        logger.info(f"Review first, for the lowest confidence: {', '.join(descriptions)}.")
