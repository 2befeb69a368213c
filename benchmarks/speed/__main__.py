"""Time liver-mri's commands and baseline tools, one after the other, and print the times and the peak memory.

python benchmarks/speed runs/speed --hippocampus Task04_Hippocampus --slices brain_tumour_boxes
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from commands import iter_commands
from comparisons import Comparison, create_comparisons
from inputs import STUDY_SETS, InputBuilder, InputSet, StudySet
from measurement import WorkloadTimer, clear_output_directory, measure_command

from liver_mri.cli.console import open_console
from liver_mri.pipelines.subprocess_runner import Command, SubprocessRunner


def print_comparisons(runner: SubprocessRunner, comparisons: Sequence[Comparison]) -> None:
    """Measure each distinct workload, and print a Markdown table row by row."""
    timer = WorkloadTimer(runner)
    print("\n| task | liver-mri | baseline | baseline time | speed-up | peak memory, liver-mri and baseline |")
    print("|---|---|---|---|---|---|")
    for comparison in comparisons:
        measured = timer.measure(comparison.workload)
        baseline = timer.measure(comparison.baseline)
        cells = (
            comparison.title,
            f"{measured.seconds:.3g} s",
            comparison.baseline_title,
            f"{baseline.seconds:.3g} s",
            f"{baseline.seconds / measured.seconds:.3g}x",
            f"{measured.peak_memory_mb:.0f}, {baseline.peak_memory_mb:.0f} MB",
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def print_command_times(runner: SubprocessRunner, study_sets: Sequence[StudySet], device: str) -> None:
    """Run each of `iter_commands` once on each study set, and print a Markdown table."""
    cells_by_title = defaultdict(list)
    for studies in study_sets:
        clear_output_directory(runner)
        for title, argv in iter_commands(studies, device):
            measured = measure_command(runner, Command(*argv), expected_status=0)
            cells_by_title[title].append(f"{measured.seconds:.3g} s, {measured.peak_memory_mb / 1024:.1f} GB")
            print(f"{studies.name}, {title}: {cells_by_title[title][-1]}", flush=True)
    print(f"\n| command | {' | '.join(studies.title for studies in study_sets)} |")
    print("|---" * (len(study_sets) + 1) + "|")
    for title, cells in cells_by_title.items():
        print(f"| {title} | {' | '.join(cells)} |")


def main() -> None:
    """Build the inputs that the directory lacks, and run the selected comparisons."""
    all_names = [comparison.name for comparison in create_comparisons("cpu")] + [studies.name for studies in STUDY_SETS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the inputs and models, which later runs reuse")
    parser.add_argument("--hippocampus", type=Path, help="a Decathlon directory; without it, that row is omitted")
    parser.add_argument("--slices", type=Path, help="a COCO directory with 200 validation slices; likewise")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--only", nargs="+", choices=all_names, default=all_names)
    parser.add_argument("--prepare", action="store_true", help="build the inputs, and time nothing")
    args = parser.parse_args()
    with open_console():
        runner = SubprocessRunner(args.directory)
        builder = InputBuilder(runner, hippocampus_directory=args.hippocampus, coco_directory=args.slices)
        comparisons = [
            comparison
            for comparison in create_comparisons(args.device)
            if comparison.name in args.only and all(map(builder.can_build, comparison.input_sets))
        ]
        builder.build_missing(input_set for comparison in comparisons for input_set in comparison.input_sets)
        study_sets = [studies for studies in STUDY_SETS if studies.name in args.only]
        for studies in study_sets:
            builder.build_missing([InputSet.LIVER, InputSet.LIVER_DETECTOR, *studies.input_sets])
        if comparisons and not args.prepare:
            print_comparisons(runner, comparisons)
        if study_sets and not args.prepare:
            print_command_times(runner, study_sets, args.device)


if __name__ == "__main__":
    main()
