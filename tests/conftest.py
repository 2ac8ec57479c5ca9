"""Fixtures that run one test body on every back end."""

import collections
import os
import re
from pathlib import Path

import pytest

from gpuclust import backends
from tests import emulator

CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
_emulated = []


def pytest_collection_modifyitems(items):
    """Without a card, skip its tests with one line for all of them."""
    try:
        backends.cuda_backend()
    except backends.DeviceError:
        if not os.environ.get("GPUCLUST_NEED_GPU"):
            for item in items:
                if item.get_closest_marker("gpu"):
                    item.add_marker(pytest.mark.skip("needs a GPU; see gpuclust info"))


def _skipped_if_a_package_is_missing(report):
    """A GPU image lacks some of our dependencies. A test that needs one must not stop the rest."""
    if report.failed and os.environ.get("GPUCLUST_NEED_GPU"):
        pattern = r"ModuleNotFoundError: No module named '(?!gpuclust|tests|bench|cu)(\w+)"
        if missing := re.search(pattern, str(report.longrepr)):
            report.outcome, report.longrepr = "skipped", (report.nodeid, 0, f"needs {missing[1]}")
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _skipped_if_a_package_is_missing((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _skipped_if_a_package_is_missing((yield))


def pytest_terminal_summary(terminalreporter):
    """One line for all skips. ``-rs`` lists them."""
    reports = terminalreporter.stats.get("skipped", [])
    reasons = collections.Counter(r.longrepr[2].removeprefix("Skipped: ") for r in reports)
    if reasons:
        counts = ", ".join(f"{count} ({reason})" for reason, count in reasons.most_common())
        terminalreporter.write_line(f"Skipped: {counts}")


def need(missing):
    """Skip for want of a compiler or of CuPy, unless this run has promised to have them all."""
    if missing:
        (pytest.fail if os.environ.get("GPUCLUST_STRICT") else pytest.skip)(missing)


def _open(kind, monkeypatch):
    if kind == "cpu":
        return backends.cpu_backend()
    if kind == "cuda":
        try:
            return backends.cuda_backend()
        except backends.DeviceError as error:
            pytest.fail(f"no GPU: {error}")
    need(emulator.missing())
    if not _emulated:
        _emulated.append(emulator.backend())
    monkeypatch.setattr(backends, "_probe", lambda process, index: _emulated[0])
    return _emulated[0]


@pytest.fixture(params=["cpu", "emulated", CUDA])
def backend(request, monkeypatch):
    """Each back end. Pass `backend.name` as the `device` of a public call."""
    return _open(request.param, monkeypatch)


@pytest.fixture(params=["emulated", CUDA])
def gpu(request, monkeypatch):
    """Each GPU back end, to compare with the CPU."""
    return _open(request.param, monkeypatch)


@pytest.fixture
def emulated(monkeypatch):
    return _open("emulated", monkeypatch)


@pytest.fixture
def cpu():
    return backends.cpu_backend()


@pytest.fixture(autouse=True)
def _no_device_override(monkeypatch):
    monkeypatch.delenv("GPUCLUST_DEVICE", raising=False)


@pytest.fixture(scope="session")
def data_folder():
    """Public data sets, which are not part of the repository."""
    if not os.environ.get("GPUCLUST_DATA"):
        pytest.skip("GPUCLUST_DATA is not set")
    return Path(os.environ["GPUCLUST_DATA"])
