"""The `liver-mri` command."""

import atexit
import gc
import os
import sys

import typer

from liver_mri.cli import analyze, convert, crossval, doctor, evaluate, label, predict, prepare, synthetic, train
from liver_mri.process_environment import DEFAULT_ENVIRONMENT

app = typer.Typer(
    help="Segment the liver and its lesions, and detect and classify them, on multi-phase MRI. Research use only.\n\n"
    "Example: liver-mri demo -o demo",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(prepare.app)
app.add_typer(label.app)
app.add_typer(train.app)
app.add_typer(convert.app, name="convert")
app.add_typer(predict.app)
app.add_typer(analyze.app)
app.add_typer(evaluate.app, name="evaluate")
app.add_typer(crossval.app)
app.add_typer(synthetic.app)
app.add_typer(doctor.app)


def main() -> None:
    """Run the command in `sys.argv`. This is the console script's entry point."""
    gc.set_threshold(100_000)  # importing torch makes a million objects, and collecting among them is slow
    os.environ.update(DEFAULT_ENVIRONMENT | os.environ)
    exit_statuses: list[int] = []
    atexit.register(_skip_interpreter_teardown, exit_statuses)  # before the libraries' handlers, so it runs after them
    try:
        app(prog_name="liver-mri")
    except SystemExit as request:
        if isinstance(request.code, int):
            exit_statuses.append(request.code)
        raise


def _skip_interpreter_teardown(exit_statuses: list[int]) -> None:
    """End the process if the command has a status. Freeing the objects of torch and MMDetection would take a second."""
    if exit_statuses:
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_statuses[0])
