"""Assigning a response category to each of a patient's visits, by one criterion."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from liver_mri.data.notes import Note, NoteKind, create_note
from liver_mri.measurement.results import MaskSource
from liver_mri.response.appearance import Visibility
from liver_mri.response.burden import AssessedLesion, Burden, collect_origins, flag_lesions, list_assessed_lesions
from liver_mri.response.criteria import Criterion, compute_change_percent
from liver_mri.response.evaluability import list_not_evaluable_reasons, permits_progression
from liver_mri.response.new_lesions import NewLesionAssessor, NewLesions, find_model_doubt
from liver_mri.response.results import Response, ResponseCategory, Visit
from liver_mri.response.targets import select_baseline_lesions
from liver_mri.response.tracking import LesionHistory

# A segmenter can miss all viable tumor in a lesion of this volume, which is that of a 16 mm ball.
MIN_PREDICTED_LESION_GAIN_ML = 2.0

type Verdict = tuple[ResponseCategory, list[Note]]  # a category and its reasons


def assess_response(visits: Sequence[Visit], criterion: Criterion) -> list[Response]:
    """Return one response for each of `visits`, which are in order of date. Without a baseline, all are NE."""
    baseline_index = next((index for index, visit in enumerate(visits) if visit.is_baseline), None)
    if baseline_index is None:
        category = ResponseCategory.NOT_EVALUABLE
        return [
            Response(category=category, reasons=visit.not_evaluable_reasons, flags=_flag_diagnoses(visit))
            for visit in visits
        ]
    assessor = ResponseAssessor(visits[baseline_index], criterion)
    return [
        *(Response(category=None, flags=_flag_diagnoses(visit)) for visit in visits[:baseline_index]),
        assessor.assess_baseline(),
        *map(assessor.assess_follow_up, visits[baseline_index + 1 :]),
    ]


@dataclass(frozen=True, kw_only=True)
class _FollowUp:
    """What one visit shows, before it is compared with the history."""

    known: list[AssessedLesion]  # those that derive from the baseline's, also if they are carried forward
    new: list[AssessedLesion]
    new_lesions: NewLesions
    trace_origins: set[int]  # of the lesions that have no mask, but are not gone
    summed: list[AssessedLesion]
    burden: Burden
    fragments: list[AssessedLesion]  # those of `summed` that have split from a lesion of the baseline
    is_from_model: bool
    flags: list[Note]


class ResponseAssessor:
    """Holds the targets and the history that each follow-up is compared with. Pass the follow-ups in order."""

    def __init__(self, baseline: Visit, criterion: Criterion) -> None:
        self._criterion = criterion
        self._baseline = baseline
        self._selection = select_baseline_lesions(baseline, criterion)
        lesions = self._selection.lesions
        self._baseline_origins = collect_origins(lesions)
        self._summed_origins = collect_origins(self._selection.targets if criterion.has_targets else lesions)
        self._baseline_summed = self._select_summed(lesions)
        self._baseline_burden = self._nadir = Burden.from_lesions(self._baseline_summed, criterion)
        self._nadir_by_origin = self._sum_by_origin(lesions)
        self._had_tumor = any(criterion.has_residual_tumor(item.measurements) for item in lesions)
        self._baseline_reasons = list_not_evaluable_reasons(baseline, criterion)
        box_origins = {
            origin for lesion in baseline.lesions if not lesion.finding.measurements for origin in lesion.origins
        }
        self._new_lesion_assessor = NewLesionAssessor(criterion, box_origins)
        self._last_lesion_by_number = {item.lesion.number: item for item in lesions}
        self._had_complete_response = False
        self._is_responding = False
        self._skipped_visits: list[Visit] = []

    def assess_baseline(self) -> Response:
        """Return the baseline's sum and targets, or the reasons why it has none."""
        flags = [*self._selection.flags, *_flag_diagnoses(self._baseline)]
        if self._baseline_reasons or not self._selection.targets:
            return Response(category=None, reasons=self._baseline_reasons or [self._describe_no_target()], flags=flags)
        total = self._baseline_burden.total
        targets = self._list_numbers(self._baseline_summed)
        return Response(category=None, targets=targets, total=total, baseline=total, flags=flags)

    def assess_follow_up(self, visit: Visit) -> Response:
        """Return the response at `visit`, and add the visit to the history."""
        flags = [*self._selection.flags, *_flag_diagnoses(visit)]
        visit_reasons = list_not_evaluable_reasons(visit, self._criterion)
        reasons = self._quote_baseline_reasons(self._baseline_reasons) or visit_reasons
        if not permits_progression([*self._baseline_reasons, *visit_reasons]):
            self._skipped_visits.append(visit)
            unseen = [lesion for lesion, _ in visit.counted if lesion.track.history is LesionHistory.NEW]
            flags += flag_lesions(NoteKind.NOT_SEEN_BEFORE, unseen)
            return Response(category=ResponseCategory.NOT_EVALUABLE, reasons=reasons, flags=flags)

        follow_up = self._read_follow_up(visit)
        baseline_truncation = self._quote_baseline_reasons(_flag_truncated(self._baseline_summed))
        is_nadir_known = bool(self._selection.targets) and not (self._baseline_reasons or baseline_truncation)
        flags += [*follow_up.flags, *self._flag_target_changes(follow_up)]
        flags += [create_note(NoteKind.VISIT_SKIPPED, skipped.case) for skipped in self._skipped_visits]
        progression_reasons = self._find_new_tumor(follow_up, flags)
        if not progression_reasons and is_nadir_known:
            progression_reasons = self._find_growth(follow_up, flags)
        sum_reasons = reasons or baseline_truncation or _flag_truncated(follow_up.summed)
        progression_day = None
        if progression_reasons:
            category, reasons = ResponseCategory.PROGRESSIVE_DISEASE, progression_reasons
            first_day = follow_up.new_lesions.progression_day
            progression_day = visit.day if first_day is None else first_day
        elif reasons:
            category = ResponseCategory.NOT_EVALUABLE
        else:
            category, reasons = self._classify(follow_up, sum_reasons)

        nadir = self._nadir.total
        has_sum = is_nadir_known and not sum_reasons
        if has_sum:
            self._update_nadirs(follow_up)
        elif is_nadir_known:
            self._skipped_visits.append(visit)
        self._record_category(category)
        if not has_sum:
            return Response(category=category, reasons=reasons, flags=flags, progression_day=progression_day)
        return Response(
            category=category,
            reasons=reasons,
            targets=self._list_numbers(follow_up.summed),
            total=follow_up.burden.total,
            baseline=self._baseline_burden.total,
            nadir=nadir,
            change_percent=compute_change_percent(follow_up.burden.total, self._baseline_burden.total),
            flags=flags,
            progression_day=progression_day,
        )

    def _read_follow_up(self, visit: Visit) -> _FollowUp:
        """A reader's label is final. The segmenter's omission of a lesion that is still visible is not."""
        criterion = self._criterion
        is_from_model = bool(visit.study_result and visit.study_result.mask_source is MaskSource.SEGMENTER)
        lesions = list_assessed_lesions(visit, criterion, self._selection.whole_origins)
        missing = defaultdict[Visibility, list[AssessedLesion]](list)
        for number, visibility in visit.missing_lesions.items():
            last_lesion = self._last_lesion_by_number.get(number)
            if last_lesion and last_lesion.lesion.origins & self._baseline_origins:
                missing[visibility].append(last_lesion)
        present_origins = collect_origins(lesions)
        unchanged, traces = (
            [item for item in missing[visibility] if not item.lesion.origins & present_origins]
            for visibility in (Visibility.UNCHANGED, Visibility.TRACE)
        )
        traces = [item for item in traces if criterion.has_residual_tumor(item.measurements)]
        self._last_lesion_by_number |= {item.lesion.number: item for item in lesions}
        known = [item for item in lesions if item.lesion.origins & self._baseline_origins]
        known += unchanged if is_from_model else []
        new = [item for item in lesions if not item.lesion.origins & self._baseline_origins]
        new_lesions = self._new_lesion_assessor.assess(new, visit.day, missing_numbers=visit.missing_lesions)
        summed = self._select_summed(known)
        baseline_numbers = {item.lesion.number for item in self._selection.lesions}
        fragments = [item for item in summed if item.lesion.number not in baseline_numbers]
        summed += [] if criterion.has_targets else new_lesions.confirmed
        return _FollowUp(
            known=known,
            new=new,
            new_lesions=new_lesions,
            trace_origins=collect_origins(traces),
            summed=summed,
            burden=Burden.from_lesions(summed, criterion),
            fragments=fragments,
            is_from_model=is_from_model,
            flags=[
                *new_lesions.flags,
                *flag_lesions(NoteKind.CARRIED_FORWARD if is_from_model else NoteKind.OMITTED_BUT_VISIBLE, unchanged),
                *flag_lesions(NoteKind.TRACE_REMAINS, traces),
            ],
        )

    def _find_new_tumor(self, follow_up: _FollowUp, flags: list[Note]) -> list[Note]:
        """Return the reasons for PD by a recurrence or a new lesion. A doubtful recurrence is added to `flags`."""
        recurrent = []
        for item in self._select_residual(follow_up.known) if self._had_complete_response else []:
            if doubt := find_model_doubt(item):
                flags += flag_lesions(doubt, [item])
            else:
                recurrent.append(item)
        return flag_lesions(NoteKind.RECURRENCE, recurrent) + follow_up.new_lesions.reasons

    def _find_growth(self, follow_up: _FollowUp, flags: list[Note]) -> list[Note]:
        """Return the reasons for PD by size. Growth that the volumes contradict is added to `flags`."""
        criterion = self._criterion
        if self._had_complete_response:  # any growth is then a recurrence, and was found doubtful
            return []
        burden, nadir = follow_up.burden, self._nadir
        if criterion.is_progression(burden.total, nadir.total, resolution=burden.resolution):
            # A model's outline can have a spur, and a lesion that splits gains diameters without growing.
            needs_volume_growth = criterion.needs_volume_growth or follow_up.is_from_model or follow_up.fragments
            if not needs_volume_growth or self._has_volume_grown(burden, nadir):
                increase = f"{burden.total:.0f} {criterion.unit}"
                if nadir.total:
                    increase = f"{compute_change_percent(burden.total, nadir.total):.0f} %"
                return [create_note(NoteKind.ABOVE_NADIR, increase)]
            flags.append(Note(NoteKind.GROWTH_WITHOUT_VOLUME))
        if not criterion.has_single_lesion_progression:
            return []
        grown = self._select_grown([item for item in follow_up.known if item.is_measurable], follow_up)
        if follow_up.is_from_model:
            unequivocal = self._select_grown(grown, follow_up, min_gain_ml=MIN_PREDICTED_LESION_GAIN_ML)
            flags += flag_lesions(NoteKind.SLIGHT_LESION_GROWTH, [item for item in grown if item not in unequivocal])
            grown = unequivocal
        return flag_lesions(NoteKind.LESION_ABOVE_NADIR, grown, f"{criterion.progression_percent:g}")

    def _select_grown(
        self, lesions: Sequence[AssessedLesion], follow_up: _FollowUp, *, min_gain_ml: float = 0
    ) -> list[AssessedLesion]:
        """Return those of `lesions` that exceed their own smallest size by the threshold, and have gained volume."""
        burden_by_origin = self._sum_by_origin(follow_up.known)
        grown = []
        for item in lesions:
            origins = item.lesion.origins
            burden = burden_by_origin.get(min(origins)) if len(origins) == 1 else None
            burden = burden or Burden.from_lesions([item], self._criterion)
            nadir = Burden.from_parts([self._nadir_by_origin.get(origin, Burden()) for origin in origins])
            is_progression = self._criterion.is_progression(burden.total, nadir.total, resolution=burden.resolution)
            has_gained = self._has_volume_grown(burden, nadir) and burden.volume_ml - nadir.volume_ml >= min_gain_ml
            if is_progression and has_gained:
                grown.append(item)
        return grown

    def _has_volume_grown(self, burden: Burden, nadir: Burden) -> bool:
        """Growth by a percentage of a diameter or an area adds more than that percentage of volume."""
        return burden.volume_ml >= nadir.volume_ml * (1 + self._criterion.progression_percent / 100)

    def _classify(self, follow_up: _FollowUp, sum_reasons: list[Note]) -> Verdict:
        """Return the category of a visit that is not PD. `sum_reasons` say why its sum is unknown, if it is."""
        criterion = self._criterion
        if not self._had_tumor:
            return ResponseCategory.NOT_EVALUABLE, self._quote_baseline_reasons([self._describe_no_target()])
        is_tumor_left = self._select_residual(follow_up.known) or follow_up.new or follow_up.trace_origins
        if not (is_tumor_left or _flag_truncated(follow_up.known)):
            subject = "viable tumour" if criterion.uses_viable_tumor else "lesion"
            return ResponseCategory.COMPLETE_RESPONSE, [create_note(NoteKind.NO_RESIDUAL_TUMOR, subject)]
        if not self._selection.targets:
            return ResponseCategory.NON_CR_NON_PD, [Note(NoteKind.NO_TARGET)]
        if sum_reasons:
            return ResponseCategory.NOT_EVALUABLE, sum_reasons
        if rejected_cases := [skipped.case for skipped in self._skipped_visits if not skipped.study_result]:
            return ResponseCategory.NOT_EVALUABLE, [create_note(NoteKind.NADIR_UNKNOWN, ", ".join(rejected_cases))]
        if not follow_up.burden.total:
            return ResponseCategory.PARTIAL_RESPONSE, [Note(NoteKind.ONLY_NON_TARGETS_REMAIN)]
        if criterion.is_response(follow_up.burden.total, self._baseline_burden.total):
            reason = create_note(NoteKind.BELOW_BASELINE, f"{criterion.response_percent:g}")
            return ResponseCategory.PARTIAL_RESPONSE, [reason]
        if self._is_responding:
            return ResponseCategory.PARTIAL_RESPONSE, [Note(NoteKind.RESPONSE_PERSISTS)]
        return ResponseCategory.STABLE_DISEASE, [Note(NoteKind.STABLE)]

    def _update_nadirs(self, follow_up: _FollowUp) -> None:
        """A size that is too small because a lesion has no mask, or is part of a merged mass, is no nadir."""
        if not follow_up.trace_origins & self._summed_origins:
            self._nadir = min(self._nadir, follow_up.burden)
        merged_origins = collect_origins(item for item in follow_up.known if len(item.lesion.origins) > 1)
        burden_by_origin = self._sum_by_origin(follow_up.known)
        for origin in self._nadir_by_origin.keys() - merged_origins - follow_up.trace_origins:
            self._nadir_by_origin[origin] = min(self._nadir_by_origin[origin], burden_by_origin.get(origin, Burden()))

    def _record_category(self, category: ResponseCategory) -> None:
        self._had_complete_response |= category is ResponseCategory.COMPLETE_RESPONSE
        if category is not ResponseCategory.NOT_EVALUABLE:
            self._is_responding = category in (ResponseCategory.COMPLETE_RESPONSE, ResponseCategory.PARTIAL_RESPONSE)

    def _sum_by_origin(self, lesions: Sequence[AssessedLesion]) -> dict[int, Burden]:
        """A merged mass counts for its first origin."""
        lesions_by_origin = defaultdict[int, list[AssessedLesion]](list)
        for item in lesions:
            lesions_by_origin[min(item.lesion.origins)].append(item)
        return {origin: Burden.from_lesions(items, self._criterion) for origin, items in lesions_by_origin.items()}

    def _select_summed(self, lesions: Sequence[AssessedLesion]) -> list[AssessedLesion]:
        return [item for item in lesions if item.is_summable and item.lesion.origins & self._summed_origins]

    def _select_residual(self, lesions: Sequence[AssessedLesion]) -> list[AssessedLesion]:
        return [item for item in lesions if self._criterion.has_residual_tumor(item.measurements)]

    def _list_numbers(self, summed: Sequence[AssessedLesion]) -> list[int]:
        lesions = self._selection.targets if self._criterion.has_targets else summed
        return sorted(item.lesion.number for item in lesions)

    def _describe_no_target(self) -> Note:
        noun = "target" if self._criterion.has_targets else "lesion"
        return create_note(NoteKind.NOTHING_MEASURABLE, f"viable {noun}" if self._criterion.uses_viable_tumor else noun)

    def _quote_baseline_reasons(self, reasons: Sequence[Note]) -> list[Note]:
        return [create_note(NoteKind.BASELINE_NOT_EVALUABLE, self._baseline.case, reason) for reason in reasons]

    def _flag_target_changes(self, follow_up: _FollowUp) -> list[Note]:
        """Flag non-targets that have grown, and targets that have merged or split."""
        if not self._criterion.has_targets:
            return []
        target_origins = self._summed_origins
        non_targets = [item for item in follow_up.known if not item.lesion.origins & target_origins]
        merged = [item for item in follow_up.summed if item.lesion.origins - target_origins]
        return [
            *flag_lesions(NoteKind.NON_TARGET_GROWTH, self._select_grown(non_targets, follow_up)),
            *flag_lesions(NoteKind.TARGET_MERGED, merged),
            *flag_lesions(NoteKind.TARGET_SPLIT, follow_up.fragments),
        ]


def _flag_truncated(lesions: Sequence[AssessedLesion]) -> list[Note]:
    return flag_lesions(
        NoteKind.SUMMED_LESION_TRUNCATED, [item for item in lesions if item.lesion.finding.is_truncated]
    )


def _flag_diagnoses(visit: Visit) -> list[Note]:
    """Flag the lesions that are not assessed, or are counted against the detector's class."""
    boxes = [lesion for lesion in visit.lesions if not (lesion.is_excluded or lesion.finding.measurements)]
    counted = [lesion for lesion, _ in visit.counted]
    predicted_benign = [lesion for lesion in counted if lesion.is_predicted_benign and not lesion.is_cyst_like]
    return [
        *flag_lesions(NoteKind.BOX_ONLY, boxes),
        *flag_lesions(NoteKind.PREDICTED_BENIGN, predicted_benign),
        *flag_lesions(NoteKind.CYST_LIKE, [lesion for lesion in counted if lesion.is_cyst_like]),
        *flag_lesions(NoteKind.EXCLUDED_AS_BENIGN, [lesion for lesion in visit.lesions if lesion.is_excluded]),
    ]
