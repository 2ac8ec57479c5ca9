import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import gpuclust
from bench.gpu_report import crossover, speed, tests
from bench.gpu_report.__main__ import run_stage
from bench.runner import load_jobs
from tests.bare import lazy_loader

ROOT = Path(__file__).parents[2]
HANGS = """
import subprocess, sys, time
print(subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid, flush=True)
time.sleep(600)
"""


def test_a_stage_that_hangs_is_stopped_with_its_children_and_its_lines_are_kept():
    lines = []
    assert run_stage([sys.executable, "-c", HANGS], 3, lines.append)
    assert "Stopped here" in lines[-1]
    children = [child for child in psutil.process_iter() if child.pid == int(lines[0])]
    assert all(child.status() == psutil.STATUS_ZOMBIE for child in children)


def test_a_stage_that_fails_is_reported():
    lines = []
    assert not run_stage([sys.executable, "-c", "1 / 0"], 60, lines.append)
    assert "ZeroDivisionError" in lines[-1]


def test_without_a_card_the_report_says_why(tmp_path):
    command = [sys.executable, "-m", "bench.gpu_report", "--out", tmp_path / "report.md"]
    done = subprocess.run(command, cwd=ROOT, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    report = (tmp_path / "report.md").read_text()
    assert done.returncode == 1
    assert "not available: " in report
    assert "GPU tests" not in report


@pytest.mark.parametrize(
    ("source", "passes", "said"),
    [
        ("@pytest.mark.gpu\ndef test_it(): pass", True, "1 passed"),
        ("@pytest.mark.gpu\ndef test_it(): assert 1 == 2", False, "assert 1 == 2"),
        ("@pytest.mark.gpu\ndef test_it(): os.abort()", False, "Aborted"),
    ],
)
def test_a_files_outcome_is_told(tmp_path, source, passes, said):
    (tmp_path / "test_it.py").write_text(f"import os, pytest\n{source}\n")
    passed, text = tests.run_file(str(tmp_path / "test_it.py"), time.monotonic() + 100)
    assert passed == passes
    assert said in text


def test_the_most_telling_tests_run_first_and_every_part_has_gpu_jobs(monkeypatch):
    monkeypatch.chdir(ROOT)
    assert tests.files()[:2] == ["tests/backends/test_selfcheck.py", "tests/test_fingerprints.py"]
    assert all(load_jobs(part, "cuda") for part in speed.PARTS)


@pytest.mark.usefixtures("emulated")
def test_a_crossover_is_measured(monkeypatch):
    monkeypatch.setattr(crossover, "SIZES", [40])
    row, verdict = crossover.measure("predict", crossover.predict, 3, np.float32)
    assert row.startswith("| predict, 3 x float32 | 40 |")
    assert "wins" in verdict


def test_the_stand_in_for_lazy_loader_gives_the_same_names():
    load, _, names = lazy_loader.attach_stub("gpuclust", gpuclust.__file__)
    assert names == sorted(gpuclust.__all__)
    assert (load("KMeans"), load("metrics")) == (gpuclust.KMeans, gpuclust.metrics)
