"""Results are pinned. A change to one changes users' results, and belongs in the changelog.

To accept such a change, run ``python -m tests.test_fingerprints``.
"""

import json
from pathlib import Path

import pytest

from gpuclust.cli.checks import CHECK_ROWS, CHECKS, fingerprint
from gpuclust.estimator import Estimator
from tests.conftest import CUDA
from tests.promise.cases import ESTIMATORS

PINNED = Path(__file__).with_name("fingerprints.json")
EMULATED_ROWS = 131


def pinned(name, n_rows):
    return json.loads(PINNED.read_text())[name][str(n_rows)]


@pytest.mark.parametrize("name", CHECKS)
def test_small_results_are_pinned_on_every_back_end(backend, name):
    found = fingerprint(name, backend.name, EMULATED_ROWS, portable=True)
    assert found == pinned(name, EMULATED_ROWS)


@pytest.mark.parametrize("backend", ["cpu", CUDA], indirect=True)
@pytest.mark.parametrize("name", CHECKS)
def test_larger_results_are_pinned(backend, name):
    assert fingerprint(name, backend.name, CHECK_ROWS, portable=True) == pinned(name, CHECK_ROWS)


def test_every_estimator_is_pinned(monkeypatch):
    fitted = set()
    monkeypatch.setattr(Estimator, "_remember_columns", lambda model, *_: fitted.add(type(model)))
    for name in CHECKS:
        fingerprint(name, "cpu", EMULATED_ROWS)
    assert {kind.__name__ for kind in fitted} == set(ESTIMATORS)


if __name__ == "__main__":
    sizes = EMULATED_ROWS, CHECK_ROWS
    found = {
        name: {n: fingerprint(name, "cpu", n, portable=True) for n in sizes} for name in CHECKS
    }
    PINNED.write_text(json.dumps(found, indent=1) + "\n")
