from dataclasses import replace

import numpy as np
import pytest

from liver_mri.data.notes import Note, NoteKind
from liver_mri.measurement.diameter import Caliper
from liver_mri.measurement.lesion import LesionMeasurements
from liver_mri.measurement.results import Finding, MaskSource, StudyResult, ViabilityMethod
from liver_mri.quality import Impact, QualityCode, QualityFlag
from liver_mri.response.appearance import Visibility
from liver_mri.response.assessment import assess_response
from liver_mri.response.criteria import QeaslLimits, create_criteria
from liver_mri.response.evaluability import add_out_of_view_reasons
from liver_mri.response.results import Lesion, Visit
from liver_mri.response.tracking import LesionHistory, LesionTrack
from liver_mri.spatial.grid import Grid


def create_lesion(number, diameter_mm, viable_mm=None, width_mm=None, viable_ml=None, origins=None, **fields):
    viable_mm = diameter_mm if viable_mm is None else viable_mm
    measurements = LesionMeasurements(
        diameter_mm**3 / 2000,
        Caliper(diameter_mm, []),
        viable_ml=viable_ml or viable_mm**3 / 2000,
        necrosis_ml=0,
        viable_diameter=Caliper(viable_mm, []) if viable_mm else None,
        viable_width=Caliper(width_mm or viable_mm, []) if viable_mm else None,
    )
    track = LesionTrack(number, {origin: origin for origin in origins or [number]})
    return Lesion(number - 1, Finding([0, 0, 0], measurements), track, **fields)


def assess_timeline(criterion_name, *timeline, thickness_mm=3, limits=None, source=MaskSource.LABEL, **visit_fields):
    """Each visit is a list of lesions or of diameters for lesions 1, 2, ...; None is a rejected study.

    Each of `visit_fields` maps visit indices to a value.
    """
    grid = Grid((9, 9, 9), (1, 1, thickness_mm), (0, 0, 0), tuple(np.eye(3).ravel()))
    result = StudyResult(grid, grid, [], mask_source=source, viability=ViabilityMethod.MASKS)
    visits = []
    for day, entries in enumerate(timeline):
        lesions = [
            entry if isinstance(entry, Lesion) else create_lesion(number, entry)
            for number, entry in enumerate(entries or (), 1)
            if entry
        ]
        fields = {name: values[day] for name, values in visit_fields.items() if day in values}
        visits.append(
            Visit(f"v{day}", "p", day, None if entries is None else result, lesions, is_baseline=not day, **fields)
        )
    criteria = {criterion.name: criterion for criterion in create_criteria(limits or QeaslLimits())}
    return assess_response(add_out_of_view_reasons(visits), criteria[criterion_name])


def get_categories(*arguments, **options):
    baseline, *follow_ups = assess_timeline(*arguments, **options)
    assert baseline.category is None
    return " ".join(response.category for response in follow_ups)


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ([[100, 65], [40, 23], [41, 24]], "PR PR"),
        ([[50], [35]], "PR"),
        ([[50], [35.1]], "SD"),
        ([[50], [60]], "PD"),
        ([[50], [59.9]], "SD"),
        ([[20], [24.9]], "SD"),  # 20 %, but not 5 mm
        ([[100], [40], [48]], "PR PD"),  # from the nadir, though still 52 % below baseline
        ([[50, 40, 30], [50, 40, 90]], "SD"),  # the targets stay fixed
        ([[50, 40, 30], [0, 0, 8]], "PR"),
        ([[50, 40], []], "CR"),
        ([[50], [], [2]], "CR PD"),
        ([[50], [20, 10]], "PD"),
        ([[50], [20, 9], [20, 9], [20, 11]], "PR PR PD"),
        ([[50], [], [0, 6]], "CR PR"),
        ([[100], [70], [70], [80]], "PR PR PR"),  # PR persists until PD
        ([[100], [60], [80], [71]], "PR PD SD"),
        ([[9], [30], []], "non-CR/non-PD CR"),
        ([[9], [9, 12]], "PD"),
        ([[], [30]], "PD"),
        ([[], [], [6]], "NE NE"),
    ],
)
def test_recist_categories(visits, expected):
    assert get_categories("recist", *visits) == expected


def test_response_has_sums_and_change_from_baseline():
    last = assess_timeline("recist", [12, 100, 65], [12, 40, 23], [12, 41, 24])[-1]
    assert (last.targets, last.total, last.baseline, last.nadir) == ([2, 3], 65, 165, 63)
    assert last.change_percent == pytest.approx(-60.606, abs=1e-3)


def test_thick_slices_raise_min_measurable_size():
    assert get_categories("recist", [15], [5], thickness_mm=8) == "non-CR/non-PD"
    assert get_categories("recist", [40], [40, 15], thickness_mm=8) == "SD"


def test_mrecist_selects_viable_targets_and_has_no_min_growth():
    baseline = [create_lesion(1, 80, viable_mm=5), create_lesion(2, 30, viable_mm=12)]
    follow_up = assess_timeline(
        "mrecist", baseline, [create_lesion(1, 80, viable_mm=5), create_lesion(2, 30, viable_mm=14.4)]
    )[1]
    assert (follow_up.category, follow_up.targets) == ("PD", [2])


@pytest.mark.parametrize("name", ["mrecist", "easl", "qeasl"])
def test_viable_criteria_ignore_necrosis(name):
    necrotic_lesions = [create_lesion(1, 50, viable_mm=0), create_lesion(2, 30, viable_mm=0)]
    assert get_categories(name, [50, 30], necrotic_lesions, [create_lesion(1, 50, viable_mm=6)]) == "CR PD"
    assert get_categories(name, [50], [], [0, 6]) == "CR PR"
    assert get_categories("recist", [50], necrotic_lesions) == "PD"


@pytest.mark.parametrize(("width_mm", "expected"), [(10, "PR"), (10.1, "SD"), (25, "SD"), (25.1, "PD")])
def test_easl_thresholds(width_mm, expected):
    visits = [[create_lesion(1, 40, width_mm=width, viable_ml=width**2 / 50)] for width in (20, width_mm)]
    assert get_categories("easl", *visits) == expected


def test_easl_area_growth_without_volume_growth_is_flagged_and_not_pd():
    visits = [create_lesion(1, 33, width_mm=25, viable_ml=14.5)], [create_lesion(1, 34, width_mm=32, viable_ml=14.9)]
    follow_up = assess_timeline("easl", *visits)[1]
    assert (follow_up.category, follow_up.flags) == ("SD", [Note(NoteKind.GROWTH_WITHOUT_VOLUME)])


@pytest.mark.parametrize(
    ("viable_ml", "expected_default", "expected_custom"),
    [(35, "PR", "PR"), (36, "SD", "PR"), (172, "SD", "PD"), (173, "PD", "PD")],
)
def test_qeasl_thresholds_are_configurable(viable_ml, expected_default, expected_custom):
    visits = [create_lesion(1, 60, viable_ml=100)], [create_lesion(1, 60, viable_ml=viable_ml)]
    assert get_categories("qeasl", *visits) == expected_default
    assert get_categories("qeasl", *visits, limits=QeaslLimits(50, 50)) == expected_custom


def test_sum_adds_split_parts_and_counts_merged_mass_once():
    assert assess_timeline("recist", [50], [20, create_lesion(2, 15, origins=[1])])[1].total == 35
    assert assess_timeline("recist", [30, 20], [create_lesion(1, 52, origins=[1, 2])])[1].total == 52


def test_split_without_volume_growth_is_not_pd():
    assert get_categories("recist", [30], [27, create_lesion(2, 14, origins=[1])]) == "SD"
    assert get_categories("recist", [30], [30, create_lesion(2, 20, origins=[1])]) == "PD"


def test_uncounted_lesions_are_flagged():
    box = replace(create_lesion(5, 30), finding=Finding([0, 0, 0], box_xyzxyz=[0] * 6))
    follow_up = assess_timeline(
        "recist",
        [50, 40, 20],
        [create_lesion(1, 50, is_predicted_benign=True), 40, 30, 6, box, create_lesion(6, 40, is_excluded=True)],
    )[1]
    assert follow_up.category == "SD"
    assert sorted(map(str, follow_up.flags)) == [
        "lesion 1: counted, though the detector says benign",
        "lesion 3: not a target, and has grown",
        "lesion 4: new but too small to measure, so equivocal",
        "lesion 5: a box with no outline, not counted",
        "lesion 6: left out as benign",
    ]


def test_is_target_overrides_target_selection():
    assert assess_timeline("recist", [50, 40, create_lesion(3, 20, is_target=True)])[0].targets == [3]
    assert assess_timeline("recist", [create_lesion(1, 50, is_target=False), 40, 20])[0].targets == [2, 3]
    assert get_categories("recist", [50, create_lesion(2, 6, is_target=True)], [50, 6]) == "non-CR/non-PD"


def test_rejected_visit_allows_only_cr_and_pd_later():
    assert get_categories("recist", None, [50], [20]) == "NE NE"
    assert get_categories("recist", [50], None, [30], [70], []) == "NE NE PD CR"


def test_split_target_is_flagged_and_long_lesion_list_is_truncated():
    part = replace(create_lesion(2, 15), track=LesionTrack(2, {2: 1, 1: 1}, LesionHistory.SPLIT, (1,)))
    assert list(map(str, assess_timeline("recist", [50], [20, part])[1].flags)) == [
        "lesion 2: split from a target, and added to the sum"
    ]
    assert str(assess_timeline("recist", [50], [50] + [2] * 100)[1].flags[0]).startswith(
        "lesions 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13 and 88 more:"
    )


def test_small_fragments_of_target_are_not_summed():
    def create_small_fragment(number):
        lesion = create_lesion(number, 6)
        return replace(
            lesion, finding=replace(lesion.finding, is_below_min_size=True), track=LesionTrack(number, {number: 1})
        )

    follow_up = assess_timeline("recist", [50], [30, create_small_fragment(2), create_small_fragment(3)])[1]
    assert (follow_up.category, follow_up.total) == ("PR", 30)
    assert get_categories("recist", [50], [create_small_fragment(2)]) == "PR"


def with_finding(lesion, **fields):
    return replace(lesion, finding=replace(lesion.finding, **fields))


def test_progression_does_not_date_from_a_lesion_that_has_since_vanished():
    timeline = [50], [30, 7], [], [0, 12]
    assert assess_timeline("recist", *timeline)[3].progression_day == 3
    assert assess_timeline("recist", *timeline, missing_lesions={2: {2: Visibility.TRACE}})[3].progression_day == 1


def test_confirmed_lesion_dates_progression_from_first_sighting():
    responses = assess_timeline("recist", [50], [50], [50, 7], [50, 12])
    assert [response.progression_day for response in responses] == [None, None, None, 2]
    assert assess_timeline("recist", [50], [50, 7], [70, 7])[2].progression_day == 2


@pytest.mark.parametrize("name", ["mrecist", "easl", "qeasl"])
def test_new_non_enhancing_lesion_prevents_cr_and_is_pd_after_10_mm(name):
    follow_ups = [[0, create_lesion(2, diameter_mm, viable_mm=0)] for diameter_mm in (12, 21.9, 22)]
    assert get_categories(name, [50], *follow_ups) == "PR PR PD"
    assert assess_timeline(name, [50], *follow_ups)[3].progression_day == 1


def test_mrecist_measures_untreated_non_enhancing_lesion_whole():
    visits = [[create_lesion(1, diameter_mm, viable_mm=0)] for diameter_mm in (40, 40, 25)]
    assert get_categories("mrecist", *visits) == "SD PR"
    assert get_categories("qeasl", *visits) == "NE NE"
    baseline = [create_lesion(1, 40, viable_mm=0), 20]
    assert assess_timeline("mrecist", baseline)[0].total == 20
    assert assess_timeline("mrecist", baseline, has_treatment_date={0: True})[0].total == 60


def test_easl_progresses_by_one_lesion_but_not_by_one_pixel():
    assert get_categories("easl", [60, 12], [30, 30]) == "PD"
    assert get_categories("qeasl", [60, 12], [30, 30]) == "PR"
    assert get_categories("easl", [60, 8], [30, 9.9]) == "PR"  # not measurable
    assert get_categories("mrecist", [50], [6], [7.4], [8]) == "PR PR PD"


def test_slight_growth_of_one_predicted_lesion_is_flagged_and_not_pd():
    timeline = [60, 10], [60, 14], [60, 18]
    assert get_categories("easl", *timeline) == "PD PD"
    _, slight, clear = assess_timeline("easl", *timeline, source=MaskSource.SEGMENTER)
    assert (slight.category, slight.flags) == ("SD", [Note(NoteKind.SLIGHT_LESION_GROWTH, (), (2,))])
    assert clear.category == "PD"


@pytest.mark.parametrize(
    "make_doubtful",
    [
        lambda lesion: replace(lesion, prior_visibility=Visibility.TRACE),
        lambda lesion: replace(lesion, prior_visibility=Visibility.OUT_OF_VIEW),
        lambda lesion: with_finding(lesion, probability=0.6),
        lambda lesion: with_finding(lesion, is_outlined_from_box=True),
    ],
)
@pytest.mark.parametrize("name", ["recist", "qeasl"])
def test_doubtful_new_lesion_is_equivocal_until_it_grows(name, make_doubtful):
    follow_ups = [[20, make_doubtful(create_lesion(2, diameter_mm))] for diameter_mm in (30, 35, 36)]
    assert get_categories(name, [20], *follow_ups) == "SD SD PD"


def test_lesion_omitted_by_segmenter_is_not_gone_but_reader_is_final():
    unchanged = {1: {1: Visibility.UNCHANGED}}
    assert get_categories("recist", [20], [], [20], missing_lesions=unchanged, source=MaskSource.SEGMENTER) == "SD SD"
    assert get_categories("recist", [20], [], [20], missing_lesions=unchanged) == "CR PD"
    trace = {1: {1: Visibility.TRACE}}
    assert get_categories("recist", [20], [], [12], missing_lesions=trace, source=MaskSource.SEGMENTER) == "PR PR"


def test_lesion_out_of_view_permits_only_pd():
    hidden = {1: {2: Visibility.OUT_OF_VIEW}}
    assert get_categories("recist", [50, 20], [20], [22, 20], missing_lesions=hidden) == "NE PR"
    assert get_categories("recist", [50, 20], [20, 0, 15], missing_lesions=hidden) == "PD"
    assert get_categories("recist", [50, 20], [90], missing_lesions=hidden) == "PD"


def test_truncated_lesion_matters_only_in_a_sum():
    truncated = with_finding(create_lesion(3, 15), is_truncated=True)
    assert get_categories("recist", [50, 40, 15], [50, 40, truncated]) == "SD"
    assert get_categories("qeasl", [50, 40, 15], [50, 40, truncated]) == "NE"
    assert get_categories("recist", [0, 0, truncated], [0, 0, 30]) == "NE"
    assert assess_timeline("recist", [12, 0, truncated])[0].targets == [1]


def test_cyst_like_lesion_is_no_target_and_does_not_prevent_cr():
    cyst = create_lesion(2, 60, viable_mm=0, is_cyst_like=True)
    assert get_categories("recist", [30, cyst], [20, cyst], [0, cyst]) == "PR CR"


@pytest.mark.parametrize(
    ("impact", "expected"),
    [(Impact.SUBTRACTION, ["PD", "PD"]), (Impact.VIABILITY, ["PD", "NE"]), (Impact.ALL, ["NE", "NE"])],
)
def test_quality_flag_makes_affected_criteria_ne(impact, expected):
    flags = {1: [QualityFlag(code=QualityCode.PHASE_ORDER, message="swapped", impact=impact)]}
    assert [get_categories(name, [20], [20, 30], quality_flags=flags) for name in ("recist", "mrecist")] == expected
