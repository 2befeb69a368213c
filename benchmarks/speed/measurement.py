"""Measuring the wall time and the peak memory of commands."""

import os
import shutil
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial

from liver_mri.pipelines.subprocess_runner import Command, SubprocessRunner

type Argv = tuple[str | int, ...]

OUTPUT_SUBDIRECTORY = "timed"  # emptied before each measurement, so that no command reuses cached results
MAX_REPEATED_SECONDS = 8
REPEAT_COUNT = 3


@dataclass(frozen=True, kw_only=True)
class Workload:
    """Commands that run in order, and whose times are summed.

    With a `base`, the time is that of each of `added_item_count` items which this workload has and `base` lacks.
    """

    commands: tuple[Argv, ...]
    expected_status: int = 0
    has_busy_neighbor: bool = False  # another process occupies one core meanwhile
    base: Workload | None = None
    added_item_count: int = 1


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """`peak_memory_mb` is that of the largest process, so the workers of nnU-Net are not added to it."""

    seconds: float
    peak_memory_mb: float


def create_workload(*argv: str | int, expected_status: int = 0) -> Workload:
    """Return the workload of one command."""
    return Workload(commands=(argv,), expected_status=expected_status)


def measure_command(runner: SubprocessRunner, command: Command, expected_status: int) -> Measurement:
    """Measure the wall time. If the command ends its output with `seconds=<value>`, use that value instead."""
    log_path = runner.directory / "timed.log"
    with log_path.open("w") as log_file:
        start_time = time.perf_counter()
        process = runner.start(command, stdout=log_file, stderr=subprocess.STDOUT)
        _, wait_status, resource_usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode != expected_status:
        raise SystemExit(f"{command} exited with status {process.returncode}, not {expected_status}; see {log_path}")
    _, marker, reported_seconds = log_path.read_text().rpartition("seconds=")
    seconds = float(reported_seconds) if marker else wall_seconds
    return Measurement(seconds=seconds, peak_memory_mb=resource_usage.ru_maxrss / 1024)


def clear_output_directory(runner: SubprocessRunner) -> None:
    """Leave `OUTPUT_SUBDIRECTORY` empty."""
    output_directory = runner.directory / OUTPUT_SUBDIRECTORY
    shutil.rmtree(output_directory, ignore_errors=True)
    output_directory.mkdir()


def measure_workload(runner: SubprocessRunner, workload: Workload) -> Measurement:
    """Run the workload once, with an empty output directory."""
    clear_output_directory(runner)
    with _occupy_core(runner) if workload.has_busy_neighbor else nullcontext():
        measurements = [measure_command(runner, Command(*argv), workload.expected_status) for argv in workload.commands]
    return Measurement(
        seconds=sum(measurement.seconds for measurement in measurements),
        peak_memory_mb=max(measurement.peak_memory_mb for measurement in measurements),
    )


def measure_median_run(runner: SubprocessRunner, workload: Workload) -> Measurement:
    """Return the median of `REPEAT_COUNT` runs, or the first run if it takes `MAX_REPEATED_SECONDS` or more."""
    measurements = [measure_workload(runner, workload)]
    if measurements[0].seconds < MAX_REPEATED_SECONDS:
        measurements += [measure_workload(runner, workload) for _ in range(REPEAT_COUNT - 1)]
    measurements.sort(key=lambda measurement: measurement.seconds)
    return measurements[len(measurements) // 2]


@contextmanager
def _occupy_core(runner: SubprocessRunner) -> Iterator[None]:
    with runner.start(Command("python", "-c", "while True: pass")) as process:
        try:
            yield
        finally:
            process.kill()


class WorkloadTimer:
    """Measures each distinct workload once."""

    def __init__(self, runner: SubprocessRunner) -> None:
        self._measure_once = cache(partial(measure_median_run, runner))

    def measure(self, workload: Workload) -> Measurement:
        """Return the workload's measurement; see `Workload.base`."""
        measurement = self._measure_once(workload)
        if workload.base is None:
            return measurement
        added_seconds = measurement.seconds - self.measure(workload.base).seconds
        return replace(measurement, seconds=added_seconds / workload.added_item_count)
