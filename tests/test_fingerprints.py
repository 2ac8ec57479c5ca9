"""Results are pinned. A change to one changes users' results, and belongs in the changelog.

To accept such a change, run ``python -m tests.test_fingerprints``.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuclust.cli.checks import CHECK_ROWS, CHECKS, fingerprint
from tests.test_startup import narrower_vectors

PINNED = Path(__file__).with_name("fingerprints.json")
EMULATED_ROWS = 131


def pinned(name, n_rows):
    return json.loads(PINNED.read_text())[name][str(n_rows)]


@pytest.mark.parametrize("name", CHECKS)
def test_small_results_are_pinned_on_every_back_end(backend, name):
    found = fingerprint(name, backend.name, EMULATED_ROWS, portable=True)
    assert found == pinned(name, EMULATED_ROWS)


@pytest.mark.parametrize("name", CHECKS)
def test_larger_results_are_pinned_for_any_threads_and_chunks(name, monkeypatch):
    from gpuclust.backends.cpu import threads

    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    monkeypatch.setattr(threads, "WORTH_A_THREAD", 70_000)
    assert fingerprint(name, "cpu", CHECK_ROWS, portable=True) == pinned(name, CHECK_ROWS)


@pytest.mark.large
def test_larger_results_are_pinned_for_other_vector_widths(tmp_path):
    environment = {**os.environ, **narrower_vectors(), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, "-m", "tests.test_fingerprints", tmp_path / "found.json"]
    subprocess.run(command, env=environment, check=True)
    assert (tmp_path / "found.json").read_text() == PINNED.read_text()


if __name__ == "__main__":
    sizes = EMULATED_ROWS, CHECK_ROWS
    found = {
        name: {n: fingerprint(name, "cpu", n, portable=True) for n in sizes} for name in CHECKS
    }
    Path(*sys.argv[1:] or [PINNED]).write_text(json.dumps(found, indent=1) + "\n")
