import os
import subprocess
import sys

import numpy as np
import pytest

from gpuclust import DeviceError, KMeans, backends
from gpuclust.backends import select_backend
from gpuclust.backends.cuda import driver
from gpuclust.backends.cuda.driver import Card

X = np.zeros((1000, 8), np.float32)


H100, RTX_4090 = Card(0, "H100", 90, 132), Card(0, "RTX 4090", 89, 128)


def rows(n, d, dtype=np.float32):
    """They take no memory, but say that they do."""
    return np.broadcast_to(dtype(0), (n, d))


@pytest.mark.parametrize(
    ("card", "threads", "X", "terms_per_value", "chosen"),
    [
        pytest.param(H100, 16, rows(10**6, 128), 30 * 1024, "cuda:0", id="a long fit"),
        pytest.param(H100, 16, rows(10**5, 32), 30 * 1024, "cpu", id="a fit of 0.04 s"),
        pytest.param(H100, 1, rows(10**7, 32), 32, "cpu", id="predict at k=32"),
        pytest.param(H100, 16, rows(10**5, 128), 30 * 1024, "cpu", id="many threads"),
        pytest.param(H100, 1, rows(10**5, 128), 30 * 1024, "cuda:0", id="one thread"),
        pytest.param(RTX_4090, 16, rows(10**6, 128), 10**6, "cuda:0", id="GeForce, float32"),
        pytest.param(
            RTX_4090, 16, rows(10**6, 128, np.float64), 10**6, "cpu", id="GeForce, float64"
        ),
        pytest.param(H100, 16, rows(10**6, 128, np.float64), 10**6, "cuda:0", id="H100, float64"),
        pytest.param(H100, 16, rows(10**8, 128), 10**6, "cpu", id="too large to hold"),
    ],
)
def test_auto_takes_the_device_that_it_estimates_faster(
    emulated, monkeypatch, card, threads, X, terms_per_value, chosen
):
    monkeypatch.setattr(emulated.driver, "card", card)
    monkeypatch.setattr(backends, "_started", set())
    monkeypatch.setenv("OMP_NUM_THREADS", str(threads))
    assert select_backend("auto", X, X.size * terms_per_value).name == chosen


@pytest.mark.parametrize(("k", "chosen"), [(32, "cpu"), (4096, "cuda:0")])
def test_streaming_must_pay_for_the_bus_on_every_pass(emulated, monkeypatch, k, chosen):
    monkeypatch.setattr(emulated.driver, "card", H100)
    monkeypatch.setenv("OMP_NUM_THREADS", "16")
    X = rows(10**8, 128)
    assert select_backend("auto", X, X.size * 30 * k, streams=True).name == chosen


def test_a_card_that_has_started_takes_shorter_jobs(emulated, monkeypatch):
    monkeypatch.setattr(emulated.driver, "card", H100)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    for started, chosen in (set(), "cpu"), ({os.getpid()}, "cuda:0"):
        monkeypatch.setattr(backends, "_started", started)
        assert select_backend("auto", X, terms=3e10).name == chosen


def test_auto_leaves_rows_on_their_card(gpu):
    assert select_backend("auto", gpu.to_device(X), terms=1).name == gpu.name


def test_auto_is_the_cpu_without_a_card(monkeypatch):
    monkeypatch.setattr(backends, "_probe", lambda *_: "no card")
    assert select_backend("auto", X, terms=1e15).name == "cpu"


def test_the_environment_overrides_auto_alone(gpu, monkeypatch):
    monkeypatch.setenv("GPUCLUST_DEVICE", "cuda")
    assert select_backend("auto").name == gpu.name
    assert select_backend("cpu").name == "cpu"
    monkeypatch.setenv("GPUCLUST_DEVICE", "tpu")
    with pytest.raises(ValueError, match="GPUCLUST_DEVICE must be"):
        select_backend("auto")


def test_a_missing_library_is_named_with_its_remedy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"needs CuPy.*pip install.*cuda13"):
        driver.open_driver(0)


def test_a_card_that_is_not_there_is_an_error():
    with pytest.raises(DeviceError):
        KMeans(2, device="cuda:99").fit(X)


@pytest.mark.gpu
def test_a_fit_loads_neither_cublas_nor_cusparse():
    script = """
import numpy, psutil, gpuclust
X = numpy.random.default_rng(0).random((3000, 40))
for name in "KMeans", "GaussianMixture", "SpectralClustering", "AgglomerativeClustering":
    getattr(gpuclust, name)(3, device="cuda").fit(X)
print(*(region.path for region in psutil.Process().memory_maps()))
"""
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    assert b"nvrtc" in loaded or b"libcuda" in loaded
    assert b"libcublas" not in loaded
    assert b"libcusparse" not in loaded


@pytest.mark.gpu
def test_another_librarys_array_is_used_in_place_on_the_callers_stream():
    import cupy

    class Foreign:
        def __init__(self, array):
            self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    rows = np.random.default_rng(0).random((3000, 40), np.float32)
    want = KMeans(5, random_state=0, device="cpu").fit(rows[1:, ::2])
    for index in range(cupy.cuda.runtime.getDeviceCount()):
        with cupy.cuda.Device(index), cupy.cuda.Stream(non_blocking=True):
            view = cupy.asarray(rows)[1:, ::2]
            assert backends.cuda_backend(index).to_device(Foreign(view)).data.ptr == view.data.ptr
            got = KMeans(5, random_state=0).fit(Foreign(view))
            assert (got.device_, got.labels_.device.id) == (f"cuda:{index}", index)
            assert got.cluster_centers_.get().tobytes() == want.cluster_centers_.tobytes()
