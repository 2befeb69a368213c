"""Measure the response categories end to end on phantom patients, through the commands that a user runs.

python benchmarks/response.py runs/response --patients 60 --minutes 15
"""

import argparse
import json
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path

from liver_mri.cli.console import open_console
from liver_mri.io.table_reader import read_table
from liver_mri.phantom.scenarios import Scenario
from liver_mri.pipelines.subprocess_runner import Command, SubprocessRunner
from liver_mri.response.criteria import CriterionName

TRAINING_SEED = 0
TRAINING_STUDY_COUNT = 20
MAX_FALSE_PD_FRACTION = 0.02
MAX_NOT_EVALUABLE_FRACTION = 0.05


class Method(StrEnum):
    """What is compared with the analysis of the true masks. Each value names an output directory."""

    MODEL = "model"
    THRESHOLD = "threshold"  # the true whole-tumor masks, with viable tumor found by a threshold


MIN_KAPPA_BY_METHOD = {Method.MODEL: 0.85, Method.THRESHOLD: 0.90}
# Scenario -> the category of each follow-up by RECIST, and by the viable criteria. Partial necrosis has no single one.
INTENDED_CATEGORIES = {
    Scenario.PARTIAL_RESPONSE: ("PR PR", "PR PR"),
    Scenario.NEW_LESION: ("PD", "PD"),
    Scenario.COMPLETE_NECROSIS: ("SD", "CR"),
    Scenario.BENIGN_NEIGHBOR: ("PR", "PR"),
    Scenario.PROTOCOL_CHANGE: ("SD SD", "SD SD"),
    Scenario.RESIDUAL_NODULE: ("SD", "PR"),
    Scenario.GROWTH: ("PD", "PD"),
    Scenario.COMPLETE_RESPONSE: ("CR", "CR"),
    Scenario.STABLE: ("SD SD", "SD SD"),
    Scenario.REGROWTH: ("PR PD", "PR PD"),
    Scenario.RECURRENCE: ("SD SD", "CR PD"),
}


def parse_arguments() -> argparse.Namespace:
    """Return the command line's values."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--segmenter", type=Path, help="a trained model; default: train one on 20 phantom studies")
    parser.add_argument("--minutes", type=float, default=15, help="the training time")
    parser.add_argument("--patients", type=int, default=60)
    parser.add_argument("--seed", type=int, default=3, help="of the test cohort; 1 and 2 were used for tuning")
    parser.add_argument("--shapes", type=Path, help="label maps that give the test cohort's tumour shapes")
    parser.add_argument("--size", type=int, nargs=3, default=[], help="as for liver-mri phantom")
    parser.add_argument("--no-motion", action="store_true", help="skip motion and registration, for quick tuning")
    parser.add_argument("--methods", type=Method, nargs="+", choices=list(Method), default=list(Method))
    args = parser.parse_args()
    if args.seed == TRAINING_SEED:
        parser.error(f"--seed {TRAINING_SEED} gives the training patients")
    return args


def iter_commands(args: argparse.Namespace) -> Iterator[tuple[object, ...]]:
    """Yield the arguments of each `liver-mri` command. A rerun skips what is up to date."""
    phantom_options = [*(("--size", *args.size) if args.size else ()), *(["--no-motion"] if args.no_motion else [])]
    input_options = "--reference", "arterial", *(["--no-align"] if args.no_motion else [])
    shape_options = ("--shapes", args.shapes.absolute()) if args.shapes else ()
    yield "phantom", "-o", "test", "--patients", args.patients, "--seed", args.seed, *phantom_options, *shape_options
    if Method.MODEL in args.methods and not args.segmenter:
        cohort_options = "--patients", TRAINING_STUDY_COUNT, "--seed", TRAINING_SEED, "--single-visit"
        yield "phantom", "-o", "training", *cohort_options, *phantom_options
        yield "train", "training/cases.csv", "-o", "segmenter", "--minutes", args.minutes, *input_options
    options_by_method = {
        Method.MODEL: ("--segmenter", args.segmenter.absolute() if args.segmenter else "segmenter", "--ignore-labels"),
        Method.THRESHOLD: ("--labels", "liver=1,tumour=2+3", "--viability", "threshold"),
    }
    yield "analyze", "-i", "test/cases.csv", "-o", "reference", *input_options
    for method in args.methods:
        yield "analyze", "-i", "test/cases.csv", "-o", method, *input_options, *options_by_method[method]
        yield "evaluate", "response", "--pred", method, "--ref", "reference", "-o", f"scores/{method}"


def read_rows(path: Path) -> list[dict[str, str]]:
    """Return the cells of each row."""
    return [row.cells for row in read_table(path, "case").rows]


def print_targets(method: Method, scores_directory: Path) -> None:
    """Print each criterion's results, and the targets that they miss."""
    metrics = json.loads((scores_directory / "metrics.json").read_text())
    min_kappa = MIN_KAPPA_BY_METHOD[method]
    print(f"\n{method} against the true masks, {metrics['bootstrap']['count']} synthetic patients")
    print(f"Targets: kappa {min_kappa}, false PD {MAX_FALSE_PD_FRACTION:.0%}, NE {MAX_NOT_EVALUABLE_FRACTION:.0%}\n")
    print("| criterion | visits | agreement | kappa [95 % interval] | false PD | NE | missed targets |")
    print("|---" * 7 + "|")
    for criterion in CriterionName:
        result = {key: float("nan") if value is None else value for key, value in metrics[criterion].items()}
        low, high = metrics["ci95"][f"{criterion}.kappa"] or [float("nan")] * 2
        not_evaluable_fraction = round(1 - result["evaluable_fraction"], 9)
        is_met_by_target = {
            "kappa": result["kappa"] >= min_kappa,
            "false PD": result["false_pd_fraction"] <= MAX_FALSE_PD_FRACTION,
            "NE": not_evaluable_fraction <= MAX_NOT_EVALUABLE_FRACTION,
        }
        missed_targets = ", ".join(target for target, is_met in is_met_by_target.items() if not is_met)
        print(
            f"| {criterion} | {result['visits']} | {result['agreement']:.3f} "
            f"| {result['kappa']:.3f} [{low:.3f}, {high:.3f}] | {result['false_pd_fraction']:.1%} "
            f"| {not_evaluable_fraction:.1%} | {missed_targets or 'none'} |"
        )


def print_disagreements(scores_directory: Path, scenario_by_case: dict[str, Scenario]) -> None:
    """Print each visit and criterion whose category differs from the reference's."""
    print("\nDisagreements, as reference -> predicted:")
    for row in read_rows(scores_directory / "per_visit.csv"):
        if row["reference"] != row["predicted"]:
            reference, predicted = (
                f"{row[side]} ({row[f'{side}_change_percent'] or '-'} %; {row[f'{side}_reason']})"
                for side in ("reference", "predicted")
            )
            print(f"{row['case']} {scenario_by_case[row['case']]} {row['criterion']}: {reference} -> {predicted}")


def print_unintended_references(response_path: Path, scenario_by_case: dict[str, Scenario]) -> None:
    """Print where the true masks give another category than the scenario's: agreement cannot reveal a shared error."""
    print("\nThe true masks against the scenarios, as intended -> reference:")
    for row in read_rows(response_path):
        scenario = scenario_by_case[row["case"]]
        if scenario not in INTENDED_CATEGORIES:
            continue
        follow_up_index = ord(row["case"][-1]) - ord("b")
        intended = INTENDED_CATEGORIES[scenario][row["criterion"] != CriterionName.RECIST].split()[follow_up_index]
        if intended != row["category"]:
            print(
                f"{row['case']} {scenario} {row['criterion']}: {intended} -> "
                f"{row['category']} ({row['change_percent'] or '-'} %; {row['reason']})"
            )


def main() -> None:
    """Run the benchmark, and print its results."""
    args = parse_arguments()
    with open_console():
        runner = SubprocessRunner(args.output_directory)
        for arguments in iter_commands(args):
            runner.run(Command("liver-mri", *map(str, arguments), quiet=arguments[0] == "evaluate"))
    directory = args.output_directory
    scenario_by_case = {row["case"]: Scenario(row["scenario"]) for row in read_rows(directory / "test/cases.csv")}
    print_unintended_references(directory / "reference/response.csv", scenario_by_case)
    for method in args.methods:
        print_targets(method, directory / "scores" / method)
        print_disagreements(directory / "scores" / method, scenario_by_case)


if __name__ == "__main__":
    main()
