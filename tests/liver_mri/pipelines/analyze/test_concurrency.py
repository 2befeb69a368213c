import os

from support import REGRESSION_DIRECTORY, run_cli


def test_analyze_writes_the_same_files_on_one_and_on_two_cpus(tmp_path, monkeypatch):
    models = "--segmenter", REGRESSION_DIRECTORY / "segmenter", "--detector", REGRESSION_DIRECTORY / "detector"
    contents = []
    for cpu_count in (1, 2):
        monkeypatch.setattr(os, "process_cpu_count", lambda count=cpu_count: count)
        directory = tmp_path / str(cpu_count)
        source = "-i", REGRESSION_DIRECTORY / "studies/cases.csv"
        run_cli("analyze", *source, *models, "--ignore-labels", "--no-align", "-o", directory)
        paths = [*directory.glob("*.csv"), *directory.glob("masks/*.nii.gz")]
        contents.append({path.name: path.read_bytes() for path in paths})
    assert len(contents[0]) > 4
    assert contents[0] == contents[1]
