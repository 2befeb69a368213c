"""Running this project's and the frameworks' commands inside one directory."""

import ctypes
import logging
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import mmdet_ext
from liver_mri.io.pseudonymization import KEY_FILE_VARIABLE
from liver_mri.process_environment import DEFAULT_ENVIRONMENT
from liver_mri_core.errors import InputError

logger = logging.getLogger(__name__)

NNUNET_DIRECTORIES = {
    "nnUNet_raw": "nnunet/raw",
    "nnUNet_preprocessed": "nnunet/preprocessed",
    "nnUNet_results": "nnunet/results",
}
POLL_INTERVAL_SECONDS = 0.5
INTERRUPT_TIMEOUT_SECONDS = 30
ERROR_PREFIX = "error: "
PR_SET_PDEATHSIG = 1  # makes Linux signal the child when its parent exits, even by SIGKILL


class Command:
    """A program of this Python environment with its arguments. No shell interprets them.

    `environment` has additional variables. The output of a `quiet` command is shown only if it fails.
    """

    def __init__(
        self, *argv: str | float | Path, environment: Mapping[str, str] | None = None, quiet: bool = False
    ) -> None:
        self.argv = [str(argument) for argument in argv]
        self.environment = dict(environment or {})
        self.quiet = quiet

    def __str__(self) -> str:
        """Return the equivalent shell command, for display."""
        assignments = [f"{name}={shlex.quote(value)}" for name, value in self.environment.items()]
        return " ".join([*assignments, shlex.join(self.argv)])


def create_preprocessing_command(*options: str, configuration: str = "3d_fullres") -> Command:
    """Return the command that plans and preprocesses data set 1 with one worker process."""
    arguments = ("-d", 1, "-c", configuration, "-np", 1, "-npfp", 1)
    return Command("nnUNetv2_plan_and_preprocess", *arguments, *options, quiet=True)


def create_fast_preprocessing_command(*, with_sampling_locations: bool = True) -> Command:
    """Like `create_preprocessing_command("--clean")`, but faster. nnU-Net's own data loader needs the locations."""
    options = ["--sampling-locations"] if with_sampling_locations else []
    return Command("python", "-m", "nnunet_ext.preprocess", 1, "3d_fullres", *options, quiet=True)


def get_model_directory(dataset_name: str, trainer: str, configuration: str = "3d_fullres") -> str:
    """Return the directory of a model of data set 1, relative to the runner's directory."""
    return f"{NNUNET_DIRECTORIES['nnUNet_results']}/Dataset001_{dataset_name}/{trainer}__nnUNetPlans__{configuration}"


def get_detector_training_argv(config: str) -> list[str]:
    """Return the start of the command that trains `config`, which is a file or the name of a bundled config."""
    script_path = Path(mmdet_ext.__file__).parent.with_name("tools") / "train.py"
    is_checkout = script_path.is_file() and script_path.with_name("liver_mri").is_dir()
    entry_point = [str(script_path)] if is_checkout else ["-m", "mmdet_ext.launching.train"]
    config_path = str(Path(config).absolute()) if Path(config).is_file() else mmdet_ext.config(config)
    return ["python", *entry_point, config_path]


class SubprocessRunner:
    """Runs commands in `directory`, which also holds their nnU-Net directories, caches and pseudonym key."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory.absolute()
        cache_directory = self.directory / ".cache"
        cache_directory.mkdir(parents=True, exist_ok=True)
        inherited = DEFAULT_ENVIRONMENT | os.environ
        self._environment = {name: value for name, value in inherited.items() if not name.startswith("AUTOCONTEXT_")}
        self._environment |= {name: str(self.directory / path) for name, path in NNUNET_DIRECTORIES.items()}
        self._environment[KEY_FILE_VARIABLE] = str(cache_directory / "pseudonym.key")
        self._environment |= dict.fromkeys(("MPLCONFIGDIR", "TORCHINDUCTOR_CACHE_DIR"), str(cache_directory))

    def start(self, command: Command, **popen_options: Any) -> subprocess.Popen[bytes]:
        """Start `command` without waiting for it. On Linux it is killed when this process exits."""
        program, *arguments = command.argv
        executable = sys.executable if program == "python" else Path(sysconfig.get_path("scripts"), program)
        if sys.platform == "linux":
            popen_options["preexec_fn"] = partial(ctypes.CDLL(None).prctl, PR_SET_PDEATHSIG, signal.SIGKILL)
        environment = self._environment | command.environment
        return subprocess.Popen([executable, *arguments], cwd=self.directory, env=environment, **popen_options)

    def run(self, command: Command) -> None:
        """Log `command` and run it. Raise `InputError` if its exit status is not 0."""
        logger.info(f"\n$ {command}")
        redirection = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} if command.quiet else {}
        with self.start(command, **redirection) as process:
            captured_output, _ = process.communicate()
        if process.returncode:
            logger.info((captured_output or b"").decode(errors="replace"))
            raise InputError(f"stopped, because {command.argv[0]} ended with status {process.returncode}")

    def run_logged(self, command: Command, log_path: Path, *, poll: Callable[[], object] = lambda: None) -> str:
        """Run `command`, and append it and its output to `log_path`. Call `poll` periodically, and return the output.

        Raises:
            InputError: The exit status is not 0. The message has the command's own error, or else its last line.
        """
        with log_path.open("ab", buffering=0) as log:
            log.write(f"\n$ {command}\n".encode())
            start_offset = log.tell()
            with self.start(command, stdout=log, stderr=subprocess.STDOUT) as process:
                _wait_for_process(process, poll)
        output = log_path.read_bytes()[start_offset:].decode(errors="replace")
        if process.returncode:
            lines = output.strip().splitlines() or [""]
            cause = next((line for line in lines if line.startswith(ERROR_PREFIX)), lines[-1])
            raise InputError(
                f"{command.argv[0]} ended with status {process.returncode}: {cause.removeprefix(ERROR_PREFIX)} "
                f"(see {log_path})"
            )
        return output


def _wait_for_process(process: subprocess.Popen[bytes], poll: Callable[[], object]) -> None:
    try:
        while process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                process.wait(POLL_INTERVAL_SECONDS)
            poll()
    except KeyboardInterrupt:
        # The terminal interrupts the child too, which may be saving a checkpoint.
        with suppress(subprocess.TimeoutExpired):
            process.wait(INTERRUPT_TIMEOUT_SECONDS)
        raise
    finally:
        process.kill()
