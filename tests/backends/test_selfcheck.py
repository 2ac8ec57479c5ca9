"""A card proves its kernels before it serves a user, and a faulty one is left.

``python -m tests.backends.test_selfcheck [CASE ...]`` pins the cases again after a change.
"""

import json
import re
import sys
import threading
import warnings

import numpy as np
import pytest

import gpuclust
from gpuclust import DeviceError, backends, selfcheck
from gpuclust.backends.cuda import compiler, verdicts
from gpuclust.backends.cuda.driver import Card
from gpuclust.backends.cuda.verdicts import Pin, kernel_key, pins
from gpuclust.backends.fallback import warn_of_fault
from tests import emulator
from tests.conftest import CUDA, need
from tests.data import assert_same_bits

DTYPES = "float32", "float64"
PINS = [pytest.param(pin, id=f"{pin.case}, {pin.dtype}") for pin in pins()]
X = selfcheck.hard_rows(40, 5)
#: A card that rounds each product before it adds.
UNFUSED = ("std::fma(a, b, c)", "a * b + c")


def traced(case, dtype, patch):
    """What an emulated card makes of a case."""
    gpu, launched = emulator.backend(), set()

    def kernel(variant, name):
        launched.add(kernel_key(variant, name))
        return gpu.driver.kernel(variant, name)

    gpu._kernel = kernel
    patch.setattr(backends, "_probe", lambda process, index: gpu)
    return Pin(case, dtype, selfcheck.digest(case, dtype, "cuda"), " ".join(sorted(launched)))


def unchecked_kernels(pinned):
    written = {
        f"{path.stem}.{name}"
        for path in compiler.SOURCES.glob("*.cu")
        for name in emulator.kernel_names(path.read_text())
    }
    return written - set(re.findall(r"[\w.]+(?=<)", " ".join(pin.kernels for pin in pinned)))


def test_every_case_and_every_kernel_is_pinned():
    assert [pin[:2] for pin in pins()] == [(case, t) for case in selfcheck.CASES for t in DTYPES]
    assert not unchecked_kernels(pins())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("backend", ["cpu", CUDA], indirect=True)
@pytest.mark.parametrize("pin", PINS)
def test_a_back_end_gives_the_pinned_digest(backend, pin):
    assert selfcheck.digest(pin.case, pin.dtype, backend.name) == pin.digest


@pytest.mark.parametrize("pin", PINS)
def test_a_case_launches_the_kernels_that_it_vouches_for(pin, monkeypatch):
    need(emulator.missing())
    assert traced(pin.case, pin.dtype, monkeypatch) == pin


@pytest.fixture
def new_process(monkeypatch, tmp_path):
    """Each call gives a card as a new process finds it, on a machine whose cache starts empty."""
    need(emulator.missing())
    monkeypatch.setattr(verdicts, "cache_folder", lambda: tmp_path)

    def start(*edits, driver_version=1):
        gpu = emulator.backend(edits, checked=True)
        gpu.driver.identity += str(driver_version)
        gpu.driver.card = Card(0, "a fast card", 90, 10**6)
        monkeypatch.setattr(backends, "_probe", lambda process, index: gpu)
        monkeypatch.setattr(backends.Demand, "cpu_seconds", lambda demand: 1e6)  # "auto" is keen
        warn_of_fault.cache_clear()
        return gpu

    return start


def distances(device):
    return gpuclust.pairwise_distances(X, device=device)


def launches(gpu, device="cuda"):
    before = gpu.driver.counts["distances"]
    assert_same_bits(distances(device), distances("cpu"))
    return gpu.driver.counts["distances"] - before


def test_a_check_runs_once_for_a_card_and_driver(new_process):
    gpu = new_process()
    assert launches(gpu) > 1
    assert launches(gpu) == launches(new_process()) == 1
    assert launches(new_process(driver_version=2)) > 1


def test_a_kernel_is_checked_by_the_case_that_is_most_like_its_job(new_process):
    gpu = new_process(("fmax(total[i][j], fabs(t))", "t"))
    assert launches(gpu)
    with pytest.raises(DeviceError, match="'chebyshev' in float64"):
        gpuclust.pairwise_distances(X.astype(float), metric="chebyshev", device="cuda")


def test_a_case_vouches_only_for_the_kernels_that_it_launched_on_this_card(
    new_process, monkeypatch
):
    by_case = {pin.case: pin for pin in pins() if pin.dtype == "float32"}
    launching = by_case["distances"]
    claiming = by_case["silhouette"]._replace(kernels=launching.kernels)
    monkeypatch.setattr(verdicts, "pins", lambda: [claiming, launching])
    gpu = new_process()
    assert launches(gpu) > 1
    assert gpu.driver.counts["mean_distances"]


def test_a_card_that_was_asked_for_and_computes_wrongly_is_an_error(new_process):
    for checks in True, False:  # the second process remembers
        gpu = new_process(UNFUSED)
        with pytest.raises(DeviceError, match=r"cuda:0 .* failed the self-check"):
            distances("cuda")
        assert bool(gpu.driver.counts["magnitudes"]) == checks


def assert_auto_warns_once_and_is_right(reason):
    with warnings.catch_warnings(record=True, action="always") as caught:
        for _ in range(2):
            assert_same_bits(distances("auto"), distances("cpu"))
    (warning,) = caught
    assert re.search(f"{reason}.*using the CPU", str(warning.message))


def test_auto_leaves_a_card_that_computes_wrongly(new_process):
    gpu = new_process(UNFUSED)
    assert_auto_warns_once_and_is_right("failed the self-check")
    resident = gpuclust.pairwise_distances(gpu.to_device(X))
    assert_same_bits(gpu.to_host(resident), distances("cpu"))


def test_a_job_does_not_wait_for_the_check_of_another_thread(new_process, monkeypatch):
    gpu, digest, other = new_process(), selfcheck.digest, []

    def digest_after_another_job(*case):
        if not other:
            other.append(threading.Thread(target=launches, args=[gpu], daemon=True))
            other[0].start()
            other[0].join(120)
            assert not other[0].is_alive()
        return digest(*case)

    monkeypatch.setattr(selfcheck, "digest", digest_after_another_job)
    assert launches(gpu)


def test_a_damaged_verdict_is_found_anew(new_process, tmp_path):
    launches(new_process())
    for path in tmp_path.iterdir():
        path.write_bytes(b"")
    assert launches(new_process()) > 1


@pytest.mark.parametrize("step", ["free_memory", "to_device", "kernel", "to_host"])
@pytest.mark.parametrize(
    "error",
    [
        type("CUDADriverError", (RuntimeError,), {"__module__": "cupy_backends.cuda.api.driver"}),
        compiler.CompileError,
        RuntimeError,  # as Thrust raises it
    ],
)
def test_an_error_from_cuda_moves_auto_and_stops_cuda(new_process, tmp_path, step, error):
    def fail(*arguments):
        raise error("cudaErrorIllegalAddress")

    setattr(new_process().driver, step, fail)
    assert_auto_warns_once_and_is_right("cudaErrorIllegalAddress")
    assert not list(tmp_path.iterdir()), "such an error is no verdict"
    if step != "free_memory":
        with pytest.raises(DeviceError, match="cudaErrorIllegalAddress"):
            distances("cuda")


def test_a_users_mistake_is_not_blamed_on_the_card(new_process):
    gpu = new_process()
    with pytest.raises(ValueError, match="NaN at row 0"):
        gpuclust.pairwise_distances(X * np.nan)
    assert launches(gpu, "auto")


if __name__ == "__main__":
    kept = {pin[:2]: pin for pin in pins() if sys.argv[1:] and pin.case not in sys.argv[1:]}
    found = []
    for key in ((case, dtype) for case in selfcheck.CASES for dtype in DTYPES):
        if key not in kept:
            print(*key, flush=True)
            kept[key] = traced(*key, pytest.MonkeyPatch())
            assert kept[key].digest == selfcheck.digest(*key, "cpu"), f"{key} differs on the CPU"
        found.append(kept[key])
    verdicts.PINNED.write_text(json.dumps([pin._asdict() for pin in found], indent=1) + "\n")
    print("Kernels that no case launches:", *sorted(unchecked_kernels(found)) or ["none"])
