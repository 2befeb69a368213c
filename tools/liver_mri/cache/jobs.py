"""One cached job for each study of a source."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from liver_mri.cache.fingerprint import compute_fingerprint
from liver_mri.cache.output_directory import OutputDirectory, get_case_job_name
from liver_mri.data.study import Source, Study
from liver_mri.io.image import list_image_files
from liver_mri.reporter import Reporter


def run_study_jobs[T](
    output: OutputDirectory,
    source: Source,
    write: Callable[[Study, Path], T],
    result_type: type[T],
    reporter: Reporter,
    *,
    description: str,
    get_settings: Callable[[Study], object],
) -> dict[str, T]:
    """Call `write(study, staging_directory)` for each study of the output's shard that is not up to date.

    A study is up to date if its files, its table row and `get_settings(study)` are unchanged. `description` labels the
    progress bar. Returns case -> result, without the studies that raised `InputError`, which go to `reporter`.
    Studies run concurrently, so `write` must be thread-safe.
    """

    def run_study_job(study: Study) -> T:
        fingerprint = _compute_study_fingerprint(source, study, get_settings(study))
        return output.run_cached_job(get_case_job_name(study.case), fingerprint, partial(write, study), result_type)

    return reporter.map_concurrently(output.shard.select_items(source.studies), description, run_study_job)


def _compute_study_fingerprint(source: Source, study: Study, settings: object) -> str:
    locations = [*map(study.channels.get, source.channels), study.label, study.liver_mask]
    row = study.patient, study.diagnosis, source.channels, [location and location.part for location in locations]
    files = [path for location in locations if location for path in list_image_files(location)]
    return compute_fingerprint(files, row, study.is_label_complete, settings)
