"""`liver-mri evaluate segmentation`."""

import logging
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path

from liver_mri.data.labels import LabelValues
from liver_mri.data.study import ImageLocation
from liver_mri.evaluation.case_reader import CaseReader
from liver_mri.evaluation.comparison import write_comparison
from liver_mri.evaluation.inputs import (
    ReferenceCase,
    find_references,
    list_label_maps,
    resolve_predicted_labels,
    resolve_reference_labels,
)
from liver_mri.evaluation.job import run_evaluation_job
from liver_mri.evaluation.methods import create_method_directory, parse_methods
from liver_mri.evaluation.origin import format_case_list, verify_label_map_origin
from liver_mri.evaluation.segmentation_tables import iter_metric_rows, iter_undefined_notes, write_case_tables
from liver_mri.evaluation.subgroups import get_covariates, split_by_covariate
from liver_mri.metrics.aggregation import CohortMetrics
from liver_mri.metrics.bootstrap import Bootstrap, ResamplingUnit
from liver_mri.metrics.segmentation import LESION_REGION
from liver_mri.reporter import Reporter
from liver_mri_core.errors import InputError
from liver_mri_core.thread_pool import open_thread_pool

logger = logging.getLogger(__name__)

MAX_WORKERS = 4  # each holds one case's label maps in memory


def evaluate_segmentation(
    predictions: Sequence[str],
    reference_directory: Path | None,
    output_directory: Path,
    reporter: Reporter,
    *,
    case_table: Path | None = None,
    label_values: LabelValues | None = None,
    lesion_labels: Sequence[str] = (),
    group_by: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> None:
    """Write the metrics, tables and figures of each method.

    Nothing is written unless every reference has a valid prediction, because omitting cases would bias the metrics.

    Args:
        predictions: `NAME=DIRECTORY` or `DIRECTORY` of label maps, for each method.
        reference_directory: The reference label maps; by default the `label` column of `case_table`.
        output_directory: Created if it does not exist.
        reporter: Receives the progress, and the error of each case that cannot be scored.
        case_table: Gives the patient and the images of each case.
        label_values: Label name -> value in the references; see `resolve_reference_labels` for the default.
        lesion_labels: The names of the labels that form a lesion.
        group_by: A covariate of `case_table`, for each value of which the metrics are repeated.
        seed: The bootstrap's random seed.
        overwrite: Whether to replace output files that were edited, or that liver-mri did not write.
    """
    directory_by_method = parse_methods(predictions)
    references = find_references(reference_directory, case_table)
    predicted_locations = {
        method: _list_predictions(directory, references) for method, directory in directory_by_method.items()
    }
    origins = {
        method: verify_label_map_origin(
            directory, {reference.case: predicted_locations[method][reference.case].path for reference in references}
        )
        for method, directory in directory_by_method.items()
    }
    subgroups = split_by_covariate(
        group_by, [get_covariates(reference.study) for reference in references if reference.study]
    )
    labels = resolve_reference_labels(
        label_values or {},
        lesion_labels,
        references=references,
        reference_directory=reference_directory,
        prediction_directories=directory_by_method.values(),
    )
    if LESION_REGION in labels.value_by_name and labels.lesion_names not in ([], [LESION_REGION]):
        raise InputError(
            f"--labels: '{LESION_REGION}' is reserved for the union of the lesion labels "
            f"({', '.join(labels.lesion_names)}); rename that label"
        )
    predicted_labels = {
        method: resolve_predicted_labels(directory, labels) for method, directory in directory_by_method.items()
    }
    reader = CaseReader(labels=labels, predicted_labels=predicted_labels, predicted_locations=predicted_locations)
    unit = ResamplingUnit.PATIENT if all(reference.patient for reference in references) else ResamplingUnit.CASE
    group_names = [reference.patient or reference.case for reference in references]
    bootstrap = Bootstrap.from_group_names(group_names, unit, seed, is_vectorized=True)

    with open_thread_pool(MAX_WORKERS) as pool:
        futures = {reference.case: pool.submit(reader.score_case, reference) for reference in references}
        # Matplotlib is imported while the pool scores the cases.
        from liver_mri.evaluation.worst_cases import load_worst_cases
        from liver_mri.visualization.segmentation_metrics import plot_dice_by_case, plot_dice_by_size, plot_worst_cases

        metrics_by_case = reporter.map_collecting_errors(futures, "Scoring", Future.result)
        if failed_count := len(references) - len(metrics_by_case):
            raise InputError(f"{failed_count} case(s) could not be scored, so no metrics were written")
    cases_by_method = dict(zip(directory_by_method, zip(*metrics_by_case.values())))
    cohort_by_method = {method: CohortMetrics(cases, labels) for method, cases in cases_by_method.items()}
    sparse_cases = [case for case, (metrics, *_) in metrics_by_case.items() if metrics.is_reference_sparse]
    notes = list(iter_undefined_notes(cohort_by_method))
    if sparse_cases:
        notes.append(
            f"The reference is drawn on only some slices of {format_case_list(sparse_cases)}. "
            "Only those are scored, without volumes or distances."
        )
    notes += [f"{method}: {note}" for method, origin in origins.items() for note in origin.iter_notes()]

    def write_outputs(staging_directory: Path) -> str:
        for method, cases in cases_by_method.items():
            method_directory = create_method_directory(staging_directory, method, method_count=len(cases_by_method))
            write_case_tables(
                method_directory, references, cases, labels, training_cases=origins[method].training_cases
            )
        with open_thread_pool(MAX_WORKERS) as pool:
            worst_cases = load_worst_cases(references, metrics_by_case, reader, pool)
            if labels.lesion_names:
                plot_dice_by_size(staging_directory / "dice_by_size.png", cohort_by_method, labels, bootstrap)
            plot_dice_by_case(staging_directory / "dice_by_case.png", cases_by_method)
            plot_worst_cases(staging_directory / "worst_cases.png", list(worst_cases), list(cases_by_method), labels)
        extra_fields = {
            method: {
                "cases": len(references),
                "undefined": cohort.count_undefined(),
                "sparse_cases": sparse_cases,
                **origins[method].to_json(),
            }
            for method, cohort in cohort_by_method.items()
        }
        return write_comparison(
            staging_directory,
            {method: cohort.summarize for method, cohort in cohort_by_method.items()},
            list(iter_metric_rows(labels)),
            bootstrap,
            extra_fields=extra_fields,
            notes=notes,
            subgroups=subgroups,
        )

    run_evaluation_job(output_directory, write_outputs, overwrite=overwrite)


def _list_predictions(directory: Path, references: Sequence[ReferenceCase]) -> dict[str, ImageLocation]:
    label_maps = list_label_maps(directory)
    if missing_cases := [reference.case for reference in references if reference.case not in label_maps]:
        raise InputError(f"{directory}: has no prediction for {', '.join(missing_cases)}")
    if extra_count := len(label_maps) - len(references):
        logger.info(f"{directory}: {extra_count} prediction(s) have no reference, and are not scored.")
    return label_maps
