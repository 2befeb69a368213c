"""Applying a lesion table to a patient's label maps, with the lesion numbers that `analyze` gives them."""

from collections.abc import Mapping, Sequence

import SimpleITK as sitk

from liver_mri.data.labels import TissueLabels
from liver_mri.data.study import Study
from liver_mri.io.lesion_table import LesionRow
from liver_mri.measurement.findings import measure_findings
from liver_mri.measurement.results import LabelMaps, MaskSource, StudyResult
from liver_mri.preprocessing.input_spec import InputSpec
from liver_mri.preprocessing.reference_channel import select_reference_channel
from liver_mri.response.appearance import StudyAppearance
from liver_mri.response.diagnosis import assign_diagnoses, match_rows_to_lesions
from liver_mri.response.longitudinal import track_lesions
from liver_mri.response.results import Lesion
from liver_mri.response.schedule import order_visits
from liver_mri.spatial.grid import Grid
from liver_mri.spatial.orientation import get_axial_array, reorient_to_lps
from liver_mri_core.errors import InputError
from liver_mri_core.morphology import label_connected_components


def resolve_lesion_diagnoses(
    studies: Sequence[Study], spec: InputSpec, lesion_rows: Mapping[str, Sequence[LesionRow]]
) -> dict[str, dict[int, str]]:
    """Return case -> instance id -> the user's diagnosis, or "". The arguments are those of `track_label_lesions`."""
    return {
        case: {instance_id: lesion.diagnosis for instance_id, lesion in lesions.items()}
        for case, lesions in track_label_lesions(studies, spec, lesion_rows).items()
    }


def track_label_lesions(
    studies: Sequence[Study], spec: InputSpec, lesion_rows: Mapping[str, Sequence[LesionRow]]
) -> dict[str, dict[int, Lesion]]:
    """Return case -> instance id -> the lesion, with its number and diagnosis, for one patient's `studies`.

    An instance id is that of `label_connected_components` on the axial lesion mask; stray voxels have no entry.
    A study that cannot be read is skipped, as it is by `analyze`.

    Raises:
        InputError: One of `lesion_rows`, which are keyed by case, matches no lesion.
    """
    tissues = TissueLabels.from_label_set(spec.labels)
    results, maps, appearances = {}, {}, {}
    for study in studies:
        reference_channel = select_reference_channel(study, spec)
        try:
            volumes = spec.create_loader(study).load([reference_channel], reference_channel, labels=spec.labels)
        except InputError:
            continue  # the error is reported when the caller loads the study
        if volumes.label_map is None:
            continue
        image = reorient_to_lps(volumes.label_map)
        grid = Grid.from_image(image)
        label_map = sitk.GetArrayFromImage(image)
        instance_map, _ = label_connected_components(tissues.get_lesion_mask(label_map))
        maps[study.case] = LabelMaps(with_small_lesions=label_map, postprocessed=label_map, instance_map=instance_map)
        findings = measure_findings(maps[study.case], grid, tissues)
        results[study.case] = StudyResult(volumes.grid, grid, findings, mask_source=MaskSource.LABEL)
        channels = {reference_channel: get_axial_array(volumes.channels[reference_channel])}
        appearances[study.case] = StudyAppearance.from_arrays(
            channels, reference_channel, grid, liver_mask=tissues.get_liver_mask(label_map)
        )
    visits = track_lesions(order_visits(studies, results), tissues, maps.__getitem__, appearances.__getitem__)
    matched_rows = {
        visit.case: match_rows_to_lesions(visit, lesion_rows.get(visit.case, []), maps[visit.case].instance_map)
        for visit in visits
        if visit.study_result
    }
    visits = assign_diagnoses(visits, {study.case: study.diagnosis for study in studies}, matched_rows)
    return {visit.case: {lesion.finding_index + 1: lesion for lesion in visit.lesions} for visit in visits}
