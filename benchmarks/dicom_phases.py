"""Measure the selection of phases on the series lists of TCGA-LIHC's liver MRI studies.

python benchmarks/dicom_phases.py SERIES.csv [--images PHANTOM/cases.csv] [--development-only]

SERIES.csv has the columns study, series_number, description and instance_count. It has no times, geometry or pixels,
so those are simulated from the model-labelled `tcga_lihc_labels.csv`, which has a row for each of its rows.
"""

import argparse
import csv
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from liver_mri.io.dicom.archive import ExportFile
from liver_mri.io.dicom.contrast_agent import ContrastAgent
from liver_mri.io.dicom.header import DicomHeader, Frame, NativePixelLayout, SeriesTags
from liver_mri.io.dicom.index import Series
from liver_mri.io.dicom.phases.selection import classify_phases
from liver_mri.io.dicom.phases.vocabulary import Channel
from liver_mri.io.image import read_image
from liver_mri.io.source import read_source
from liver_mri.spatial.orientation import get_axial_array

LABELS_PATH = Path(__file__).with_name("tcga_lihc_labels.csv")
HELD_OUT_STUDIES = slice(2, None, 3)
# Sequence -> its echo times and repetition time, in ms. No image type helps to tell the sequences apart.
SEQUENCE_TIMES_MS = {
    "t1_3d": ((1.8,), 4),
    "subtraction": ((1.8,), 4),
    "projection": ((1.8,), 4),
    "fat": ((1.8,), 4),
    "t1_2d": ((4.2,), 150),
    "in_phase": ((4.6,), 150),
    "opposed": ((2.3,), 150),
    "dual_echo": ((2.3, 4.6), 150),
    "balanced": ((1.8,), 4),
    "localizer": ((1.8,), 4),
    "bolus": ((1.3,), 30),
    "t2": ((90,), 3000),
    "diffusion": ((65,), 4000),
    "other": ((25,), 2000),
}
ORIENTATIONS = {"axial": (1, 0, 0, 0, 1, 0), "coronal": (1, 0, 0, 0, 0, -1), "sagittal": (0, 1, 0, 0, 0, -1)}
DYNAMIC_PHASES = ("pre", "arterial", "venous")
INJECTION_TIME_S = 36_000
SCAN_INTERVAL_S = 60
HEPATOBILIARY_DELAY_S = 1200
COVERAGE_MM = 200
PIXEL_STEP = 3
GAIN_RANGE = (0.7, 1.4)
NOISE_FRACTION = 0.03
MAX_BREATHING_SLICES = 2


class Scenario(NamedTuple):
    """`times_s` has the last pre-contrast, the arterial, the venous and the first delayed scan, from the injection."""

    times_s: tuple[int, int, int, int] | None
    has_injection_time: bool = False
    has_agent: bool = False


TIMINGS_S = (-120, 20, 60, 120), (-30, 20, 60, 120), (-60, 15, 50, 90), (-180, 25, 70, 180), (-45, 35, 80, 150)
SCENARIOS = (
    *(Scenario(times_s) for times_s in TIMINGS_S),
    Scenario(TIMINGS_S[0], has_agent=True),
    Scenario(TIMINGS_S[0], has_injection_time=True),
    Scenario(TIMINGS_S[-1], has_injection_time=True),
    Scenario(None),
    Scenario(None, has_agent=True),
)


@dataclass(frozen=True)
class LabelledSeries:
    """`phases` has one entry for each time point; it is [""] unless the series is T1-weighted."""

    number: str
    description: str
    instance_count: int
    sequence: str
    plane: str
    phases: list[str]


def read_studies(series_path: Path) -> dict[str, list[LabelledSeries]]:
    """Return each study's series, with the pre-contrast ones before the first post-contrast one."""
    studies: dict[str, list[LabelledSeries]] = {}
    rows, labels = (csv.DictReader(path.read_text().splitlines()) for path in (series_path, LABELS_PATH))
    for row, label in zip(rows, labels, strict=True):
        if (row["study"], row["series_number"]) != (label["study"], label["series"]):
            raise ValueError(f"{series_path} has {row}, but the label is {label}")
        series = LabelledSeries(
            label["series"],
            row["description"],
            int(row["instance_count"]),
            label["sequence"],
            label["plane"],
            label["phases"].split(";"),
        )
        study = studies.setdefault(row["study"], [])
        post_indices = [index for index, other in enumerate(study) if other.phases[-1] not in ("", "pre")]
        study.insert(post_indices[0] if post_indices and series.phases == ["pre"] else len(study), series)
    return studies


def simulate_times(phases: list[str], times_s: tuple[int, int, int, int]) -> Iterator[int]:
    """Yield the time from the injection of each of a study's volumes."""
    pre_s, arterial_s, venous_s, delayed_s = times_s
    pre_count = next((index for index, phase in enumerate(phases) if phase not in ("", "pre")), len(phases))
    time_s = pre_s - pre_count * SCAN_INTERVAL_S
    for phase in phases:
        if phase in ("arterial", "venous") and time_s < venous_s:
            time_s = arterial_s if phase == "arterial" else venous_s
        elif phase == "delayed" and time_s < delayed_s:
            time_s = delayed_s
        else:
            time_s = max(time_s + SCAN_INTERVAL_S, HEPATOBILIARY_DELAY_S if phase == "hepatobiliary" else time_s)
        yield time_s


def read_phase_volumes(case_table: Path) -> list[dict[str, np.ndarray]]:
    """Return each case's (z, y, x) volumes by phase. A delayed phase is a venous one that has faded by a third."""
    cases = []
    for study in read_source(case_table).studies.values():
        arrays = {name: get_axial_array(read_image(study.get_channel(name))) for name in DYNAMIC_PHASES}
        volumes = {name: array[:, ::PIXEL_STEP, ::PIXEL_STEP].astype(float) for name, array in arrays.items()}
        delayed = (2 * volumes["venous"] + volumes["pre"]) / 3
        cases.append(volumes | {"delayed": delayed, "hepatobiliary": delayed, "": volumes["pre"]})
    return cases


def write_pixels(path: Path, volume: np.ndarray, rng: np.random.Generator) -> None:
    """Write `volume` as raw 16-bit values, with new noise and a breathing shift."""
    shifted = np.roll(volume, rng.integers(-MAX_BREATHING_SLICES, MAX_BREATHING_SLICES + 1), 0)
    abs(rng.normal(shifted, NOISE_FRACTION * volume.mean())).astype("<u2").tofile(path)


def simulate_study(
    study: list[LabelledSeries], scenario: Scenario, volumes: dict[str, np.ndarray] | None, directory: Path, seed: int
) -> list[Series]:
    """Return headers as a scanner would write them. Without `volumes`, the pixels cannot be read."""
    rng = np.random.default_rng(seed)
    delays_s = simulate_times([phase for series in study for phase in series.phases], scenario.times_s or TIMINGS_S[0])
    depth, row_count, column_count = volumes["pre"].shape if volumes else (1, 64, 64)
    simulated_series = []
    for index, series in enumerate(study):
        echo_times_ms, repetition_time_ms = SEQUENCE_TIMES_MS[series.sequence]
        slice_count = series.instance_count // len(series.phases) // len(echo_times_ms)
        orientation = ORIENTATIONS[series.plane]
        positions_mm = np.outer(np.linspace(0, COVERAGE_MM, slice_count), np.cross(orientation[:3], orientation[3:]))
        series_delays_s = list(itertools.islice(delays_s, len(series.phases)))
        has_agent = scenario.has_agent and series_delays_s[-1] > 0
        gain = rng.uniform(*GAIN_RANGE)
        frames = []
        for time_point, (phase, delay_s) in enumerate(zip(series.phases, series_delays_s)):
            file = ExportFile(directory / f"{index}_{time_point}")
            if volumes and phase:
                write_pixels(file.path, volumes[phase], rng)
            frames += [
                Frame(
                    file=file,
                    index=slice_index * depth // slice_count,
                    instance_uid=f"{time_point}.{echo_time_ms}.{slice_index}",
                    position_mm=tuple(position_mm),
                    orientation=orientation,
                    pixel_spacing_mm=(4, 4),
                    shape=(row_count, column_count),
                    slice_spacing_mm=None,
                    slice_thickness_mm=None,
                    image_type=("ORIGINAL", "PRIMARY", "OTHER"),
                    echo_time_ms=echo_time_ms,
                    repetition_time_ms=repetition_time_ms,
                    b_value=None,
                    is_fat_suppressed=False,
                    contrast_agent=ContrastAgent.UNSPECIFIED if has_agent else None,
                    injection_time_s=INJECTION_TIME_S if scenario.has_injection_time and delay_s > 0 else None,
                    acquisition_time_s=INJECTION_TIME_S + delay_s if scenario.times_s else None,
                    trigger_time_ms=None,
                    temporal_position=None,
                    acquisition_number=None,
                    instance_number=time_point * slice_count + slice_index,
                    slope=gain,
                    intercept=0,
                    native_pixels=NativePixelLayout(
                        offset=0, bits_allocated=16, bits_stored=16, pixel_representation=0
                    ),
                )
                for echo_time_ms in echo_times_ms
                for slice_index, position_mm in enumerate(positions_mm.tolist())
            ]
        tags = SeriesTags(uid=str(index), number=series.number, description=series.description, modality="MR")
        simulated_series.append(Series(tags, [DicomHeader(file, tags, tuple(frames))]))
    return simulated_series


def score_study(study: list[LabelledSeries], simulated_series: list[Series]) -> tuple[list[str], bool]:
    """Return the wrong selections, and whether all `DYNAMIC_PHASES` were found."""
    ordered_series = sorted(simulated_series, key=lambda series: int(series.tags.number))
    errors = []
    correct_channels = set()
    for candidate in classify_phases(ordered_series, ordered_series, [], list(Channel)):
        series = study[int(candidate.series.tags.uid)]
        expected = series.phases[(candidate.volume_number - 1) % len(series.phases)] or series.sequence
        if candidate.channel == expected:
            correct_channels.add(expected)
        elif candidate.channel:
            errors.append(f"#{series.number}:{candidate.volume_number} is {expected}, not {candidate.channel}")
    return errors, correct_channels.issuperset(DYNAMIC_PHASES)


def main() -> None:
    """Print one line for each scenario, and one for each wrong selection."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("series_table", type=Path)
    parser.add_argument("--images", type=Path, help="a case table with pre, arterial and venous, to take pixels from")
    parser.add_argument("--development-only", action="store_true", help="skip the held-out studies")
    arguments = parser.parse_args()
    studies = read_studies(arguments.series_table)
    held_out_names = list(studies)[HELD_OUT_STUDIES]
    cases = read_phase_volumes(arguments.images) if arguments.images else []
    for scenario in SCENARIOS:
        counts: Counter[tuple[str, str]] = Counter()
        missed_names = []
        for index, (name, study) in enumerate(studies.items()):
            if arguments.development_only and name in held_out_names:
                continue
            with TemporaryDirectory() as directory:
                volumes = cases[index % len(cases)] if cases else None
                errors, is_found = score_study(study, simulate_study(study, scenario, volumes, Path(directory), index))
            has_phases = {phase for series in study for phase in series.phases}.issuperset(DYNAMIC_PHASES)
            for error in errors:
                print(f"  study {name}: {error}")
            if has_phases and not is_found:
                missed_names.append(name)
            for subset in ("all", "held out")[: 1 + (name in held_out_names)]:
                counts.update(
                    {(subset, "found"): is_found, (subset, "total"): has_phases, (subset, "wrong"): len(errors)}
                )
        results = [
            f"{subset}: {counts[subset, 'found']}/{counts[subset, 'total']} found, {counts[subset, 'wrong']} wrong"
            for subset in ("held out", "all")
        ]
        print(scenario, *results, f"missed: {' '.join(missed_names)}", sep="; ")


if __name__ == "__main__":
    main()
