"""Tracking a patient's lesions from each visit to the next, and checking those that seem new or gone."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np
import SimpleITK as sitk

from liver_mri.data.labels import TissueLabels
from liver_mri.data.notes import NoteKind, create_note
from liver_mri.measurement.results import LabelMaps, MaskSource, StudyResult
from liver_mri.quality.flags import Impact
from liver_mri.registration.pairwise import Registration, register_images
from liver_mri.response.appearance import LesionTemplate, StudyAppearance, Visibility
from liver_mri.response.results import Lesion, Visit
from liver_mri.response.tracking import LesionPointCloud, LesionTracker
from liver_mri.spatial.boxes import convert_box_to_slices
from liver_mri.spatial.grid import Grid, crop_grid
from liver_mri.spatial.resampling import resample_to_grid
from liver_mri_core.morphology import iter_components
from liver_mri_core.thread_pool import CONCURRENT_STUDY_COUNT, open_thread_pool

MIN_LIVER_OVERLAP = 0.7  # fraction of the smaller liver, because one may be resected or truncated
LIVER_OVERLAP_STRIDE_MM = 4.0
MAX_COMPARED_LESIONS = 30  # the largest that seem new, and the largest that seem gone, at each visit
MIN_PRIOR_TRACE_FRACTION = 0.3  # of a new lesion's volume; with a smaller trace, it has clearly grown
INVERSION_ITERATION_COUNT = 8


@dataclass(frozen=True, kw_only=True)
class _RegisteredVisit:
    """`transform` maps the world coordinates of the previous registered visit to this one's."""

    case: str
    grid: Grid
    transform: sitk.Transform


def track_lesions(
    visits: Sequence[Visit],
    tissues: TissueLabels,
    load_maps: Callable[[str], LabelMaps],
    load_appearance: Callable[[str], StudyAppearance],
) -> list[Visit]:
    """Return `visits` with their `lesions`. Each visit is registered to the last one whose registration succeeded.

    `load_maps` and `load_appearance` take a case. The second is called only if there are several usable visits.
    """

    def register_cases(fixed_case: str, moving_case: str) -> Registration:
        fixed, moving = (load_appearance(case).registration_image for case in (fixed_case, moving_case))
        return register_images(fixed, moving, align_centers=True)

    def get_registration(*cases: str) -> Registration:
        return futures[cases].result() if cases in futures else register_cases(*cases)

    with open_thread_pool(CONCURRENT_STUDY_COUNT) as pool:  # nearly always, the pairs are the consecutive visits
        case_pairs = pairwise(visit.case for visit in visits if visit.study_result)
        futures: dict[tuple[str, ...], Future[Registration]] = {
            cases: pool.submit(register_cases, *cases) for cases in case_pairs
        }
        tracker = _VisitTracker(tissues, load_maps, load_appearance, get_registration)
        return [tracker.add_visit(visit, visit.study_result) if visit.study_result else visit for visit in visits]


class _VisitTracker:
    """Holds the chain of registrations, and the appearance of each lesion that is still visible."""

    def __init__(
        self,
        tissues: TissueLabels,
        load_maps: Callable[[str], LabelMaps],
        load_appearance: Callable[[str], StudyAppearance],
        get_registration: Callable[[str, str], Registration],
    ) -> None:
        self._get_registration = get_registration
        self._tissues = tissues
        self._load_maps = load_maps
        self._load_appearance = lru_cache(3)(load_appearance)  # of the baseline, the previous visit and this one
        self._tracker = LesionTracker()
        self._chain: list[_RegisteredVisit] = []
        self._liver_mask: sitk.Image | None = None  # of the last visit of `_chain`
        self._baseline_index: int | None = None  # in `_chain`
        self._baseline_origins: set[int] = set()
        self._first_index_by_origin: dict[int, int] = {}  # in `_chain`, from the baseline on
        self._previous_clouds: dict[int, LesionPointCloud] = {}  # by number, in the previous visit's coordinates
        self._missing_templates: dict[int, LesionTemplate] = {}

    def add_visit(self, visit: Visit, result: StudyResult) -> Visit:
        """Return `visit`, whose study result is `result`, with its tracked lesions."""
        maps = self._load_maps(visit.case)
        indices, clouds = _create_point_clouds(result, maps.instance_map)
        visit, is_registered = self._register(visit, result, maps)
        tracks = self._tracker.update(clouds) if is_registered else self._tracker.add_unmatched(clouds)
        lesions = [Lesion(index, result.findings[index], track) for index, track in zip(indices, tracks) if track]
        if is_registered:
            if visit.is_baseline:
                self._baseline_index = len(self._chain) - 1
                self._baseline_origins = {
                    origin for lesion in lesions if lesion.finding.measurements for origin in lesion.origins
                }
            cloud_by_index = dict(zip(indices, clouds))
            lesions = self._check_new_lesions(lesions, cloud_by_index, result)
            visit = replace(visit, missing_lesions=self._check_missing_lesions(lesions, result))
            segmented_numbers = _list_segmented_numbers(lesions)
            self._previous_clouds = {
                number: cloud for number, cloud in self._tracker.clouds.items() if number in segmented_numbers
            }
        return replace(visit, lesions=sorted(lesions, key=lambda lesion: lesion.number))

    def _register(self, visit: Visit, result: StudyResult, maps: LabelMaps) -> tuple[Visit, bool]:
        """Return `visit` with the outcome, and whether it was appended to the chain."""
        is_unreliable = any(flag.impact is Impact.ALL for flag in visit.quality_flags)
        if self._chain and is_unreliable and result.mask_source is MaskSource.SEGMENTER:
            return visit, False  # its lesions would replace the stored positions of the real ones
        liver_mask = _sample_liver_mask(self._tissues.get_liver_mask(maps.postprocessed), result.axial_grid)
        transform = sitk.Transform()
        if self._chain:
            previous_case = self._chain[-1].case
            registration = self._get_registration(previous_case, visit.case)
            transform = registration.transform
            if registration.has_failed or not _has_liver_overlap(self._liver_mask, liver_mask, transform):
                visit = replace(visit, registration_summary=f"This visit could not be aligned to {previous_case}.")
                if visit.is_baseline:  # no category depends on the visits before it, so the chain restarts here
                    self._chain.clear()
                    self._tracker.clear_positions()
                    return self._register(visit, result, maps)
                return visit.add_not_evaluable_reasons([create_note(NoteKind.VISIT_NOT_ALIGNED, previous_case)]), False
            if registration.is_applied:
                self._tracker.apply_transform(transform)
            summary = f"To match lesions, this visit was moved {registration.shift_mm:.0f} mm onto {previous_case}."
            visit = replace(visit, registration_summary=summary)
        self._chain.append(_RegisteredVisit(case=visit.case, grid=result.grid, transform=transform))
        self._liver_mask = liver_mask
        return visit, True

    def _check_new_lesions(
        self, lesions: list[Lesion], cloud_by_index: dict[int, LesionPointCloud], result: StudyResult
    ) -> list[Lesion]:
        """Set `prior_visibility` for the measurable lesions that the baseline has no mask for."""
        if self._baseline_index is None:
            return lesions
        checked_lesions = []
        remaining_count = MAX_COMPARED_LESIONS
        for lesion in lesions:
            measurements = lesion.finding.measurements
            if measurements and not lesion.origins & self._baseline_origins:
                first_index = min(
                    self._first_index_by_origin.setdefault(origin, len(self._chain) - 1) for origin in lesion.origins
                )
                if remaining_count and measurements.diameter_mm >= result.min_measurable_mm:
                    remaining_count -= 1
                    visibility = self._find_prior_visibility(
                        cloud_by_index[lesion.finding_index], range(self._baseline_index, first_index)
                    )
                    lesion = replace(lesion, prior_visibility=visibility)
            checked_lesions.append(lesion)
        return checked_lesions

    def _find_prior_visibility(self, cloud: LesionPointCloud, chain_indices: range) -> Visibility:
        """Look at the first of the visits at `chain_indices` that covers the position of this visit's `cloud`."""
        centers_mm = [cloud.center_mm]
        for registered_visit in reversed(self._chain[1:]):
            centers_mm.insert(0, _invert_point(registered_visit.transform, centers_mm[0]))
        for index in chain_indices:
            earlier_visit = self._chain[index]
            moved_cloud = replace(cloud, points_mm=cloud.points_mm - cloud.center_mm + centers_mm[index])
            if moved_cloud.is_in_view(earlier_visit.grid):
                template = LesionTemplate.from_cloud(cloud, self._load_appearance(self._chain[-1].case))
                return template.find_visibility(
                    self._load_appearance(earlier_visit.case),
                    centers_mm[index],
                    min_trace_mm3=MIN_PRIOR_TRACE_FRACTION * cloud.volume_mm3,
                )
        return Visibility.OUT_OF_VIEW

    def _check_missing_lesions(self, lesions: list[Lesion], result: StudyResult) -> dict[int, Visibility]:
        """Return number -> visibility for the known lesions that this visit has no mask for, unless they are absent."""
        clouds = self._tracker.clouds
        missing_numbers = clouds.keys() - _list_segmented_numbers(lesions)
        visibilities = {
            number: Visibility.OUT_OF_VIEW for number in missing_numbers if not clouds[number].is_in_view(result.grid)
        }
        recent_numbers = missing_numbers & (self._previous_clouds.keys() | self._missing_templates.keys())
        templates = {}
        for number in sorted(recent_numbers, key=lambda number: -clouds[number].volume_mm3)[:MAX_COMPARED_LESIONS]:
            template = self._missing_templates.get(number) or LesionTemplate.from_cloud(
                self._previous_clouds[number], self._load_appearance(self._chain[-2].case)
            )
            visibility = visibilities.get(number) or template.find_visibility(
                self._load_appearance(self._chain[-1].case), clouds[number].center_mm, min_trace_mm3=0
            )
            if visibility is not Visibility.ABSENT:
                visibilities[number] = visibility
                templates[number] = template
        self._missing_templates = templates
        return dict(sorted(visibilities.items()))


def _list_segmented_numbers(lesions: Sequence[Lesion]) -> set[int]:
    """Return the numbers of the lesions that have a mask, and of those that they continue."""
    return {number for lesion in lesions if lesion.finding.measurements for number in lesion.track.origins}


def _create_point_clouds(result: StudyResult, instance_map: np.ndarray) -> tuple[list[int], list[LesionPointCloud]]:
    """Return the indices of the findings that are not stray, and their clouds. An unsegmented one fills its box."""
    grid = result.axial_grid
    cloud_by_index = {}
    for instance_id, bounds, mask in iter_components(instance_map):
        if not (finding := result.findings[instance_id - 1]).is_stray:
            cloud_by_index[instance_id - 1] = LesionPointCloud.from_mask(
                mask, crop_grid(grid, bounds), is_below_min_size=finding.is_below_min_size
            )
    for index, finding in enumerate(result.findings):
        if not finding.measurements:
            box_grid = crop_grid(grid, convert_box_to_slices(finding.box_xyzxyz or (), grid))
            cloud_by_index[index] = LesionPointCloud.from_mask(np.ones(box_grid.size[::-1], bool), box_grid)
    return list(cloud_by_index), list(cloud_by_index.values())


def _invert_point(transform: sitk.Transform, point_mm: np.ndarray) -> np.ndarray:
    """Return the point that `transform` maps to `point_mm`. The iteration converges for rotations below 60 degrees."""
    source_mm = point_mm
    for _ in range(INVERSION_ITERATION_COUNT):
        source_mm = source_mm + point_mm - transform.TransformPoint(source_mm.tolist())
    return source_mm


def _sample_liver_mask(mask: np.ndarray | None, grid: Grid) -> sitk.Image | None:
    if mask is None:
        return None
    x_stride, y_stride, z_stride = (max(int(LIVER_OVERLAP_STRIDE_MM / spacing_mm), 1) for spacing_mm in grid.spacing)
    return grid.create_image(mask.view(np.uint8))[::x_stride, ::y_stride, ::z_stride]


def _has_liver_overlap(
    fixed_mask: sitk.Image | None, moving_mask: sitk.Image | None, transform: sitk.Transform
) -> bool:
    """Check the registration with the liver masks, which it did not use. True if either mask is missing."""
    if fixed_mask is None or moving_mask is None:
        return True
    resampled = resample_to_grid(
        moving_mask, Grid.from_image(fixed_mask), sitk.sitkNearestNeighbor, transform=transform
    )
    intersection_mm3, fixed_mm3, moving_mm3 = (
        sitk.GetArrayViewFromImage(mask).sum() * Grid.from_image(mask).voxel_mm3
        for mask in (resampled & fixed_mask, fixed_mask, moving_mask)
    )
    return bool(intersection_mm3 >= MIN_LIVER_OVERLAP * min(fixed_mm3, moving_mm3))
