"""The package works when installed away from its checkout. These tests need a package index."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
pytestmark = pytest.mark.large
FIND_KERNELS = """
from gpuclust.backends.cuda import compiler
print(compiler.SOURCES, *sorted(path.name for path in compiler.SOURCES.iterdir()), sep="\\n")
"""


def run(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_demo_and_finds_its_kernels(source, tmp_path):
    if source == "wheel":
        run("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, ROOT)
        requirement = next(tmp_path.glob("*.whl"))
    else:
        requirement = f"git+{ROOT.as_uri()}"
    target = tmp_path / "site"
    run("-m", "pip", "install", "--no-deps", "--target", target, requirement)
    away = {"cwd": tmp_path, "env": {**os.environ, "PYTHONPATH": str(target)}}
    folder, *names = run("-c", FIND_KERNELS, **away).splitlines()
    assert Path(folder).is_relative_to(target)
    assert names == sorted(path.name for path in (ROOT / "cuda_kernels").iterdir())
    assert not list(target.rglob("*emulator*"))
    assert "inertia" in run("-m", "gpuclust", "demo", **away).lower()
