import os
import threading
import weakref

import numpy as np
import pytest

from liver_mri.cache.jobs import run_study_jobs
from liver_mri.cache.output_directory import OutputDirectory
from liver_mri.data.study import Source, Study
from liver_mri.reporter import Reporter
from liver_mri_core.errors import InputError


@pytest.fixture(autouse=True)
def use_two_cpus(monkeypatch):
    monkeypatch.setattr(os, "process_cpu_count", lambda: 2)


def run_jobs(directory, cases, write_study):
    source = Source(directory, [], {case: Study(case, case, {}) for case in cases})
    reporter = Reporter()
    with OutputDirectory(directory) as output:
        results = run_study_jobs(output, source, write_study, str, reporter, description="", get_settings=lambda _: 0)
    return list(results.items()), reporter.errors


def test_concurrent_studies_keep_their_order_and_files(tmp_path):
    written_cases = []
    last_study_started = threading.Event()

    def write_study(study, directory):
        written_cases.append(study.case)
        (directory / study.case).write_text(study.case)
        if study.case == "a":
            assert last_study_started.wait(timeout=10)
        if study.case == "b":
            raise InputError("unreadable")
        if study.case == "d":
            last_study_started.set()
        return study.case.upper()

    expected = [("a", "A"), ("c", "C"), ("d", "D")], ["b: unreadable"]
    assert run_jobs(tmp_path, "abcd", write_study) == expected
    assert sorted(path.name for path in tmp_path.glob("?")) == ["a", "c", "d"]
    (tmp_path / "d").unlink()
    assert run_jobs(tmp_path, "abcd", write_study) == expected
    assert "".join(sorted(written_cases)) == "abbcdd"


def test_unexpected_error_cancels_queued_studies(tmp_path):
    started_cases = []

    def write_study(study, _):
        started_cases.append(study.case)
        if study.case == "0":
            raise OSError("the disk is full")
        return str(threading.Event().wait(0.05))

    with pytest.raises(OSError, match="disk"):
        run_jobs(tmp_path, map(str, range(200)), write_study)
    assert len(started_cases) < 200


def test_rejected_study_keeps_no_images_in_memory(tmp_path):
    references = []
    last_study_done = threading.Event()

    def write_study(study, _):
        if study.case == "a":
            assert last_study_done.wait(timeout=10)
            return str([reference() is None for reference in references])
        if study.case == "d":
            last_study_done.set()
            return ""
        voxels = np.zeros(9)
        references.append(weakref.ref(voxels))
        raise InputError("has no diagnosis")

    results, errors = run_jobs(tmp_path, "abcd", write_study)
    assert (results[0], len(errors)) == (("a", "[True, True]"), 2)


def test_job_that_outlives_its_output_directory_stores_nothing(tmp_path):
    output = OutputDirectory(tmp_path).__enter__()

    def write_files(directory):
        (directory / "first").touch()
        output.__exit__()  # as the main thread does after a second Ctrl-C
        directory.mkdir(parents=True)
        (directory / "second").touch()

    with pytest.raises(RuntimeError, match="closed"):
        output.run_cached_job("job", "fingerprint", write_files, type(None))
    assert not (tmp_path / "second").exists()
