"""The real CuPy, without a card: its arrays lie in host memory, where the emulator's kernels run.

CuPy needs no driver to make views, so this checks ours, and the arguments that we pack from them.
"""

import importlib.util
import warnings

import numpy as np
import pytest

from gpuclust import DeviceError, backends, pairwise_distances, selfcheck
from gpuclust.backends.cuda import launch
from gpuclust.backends.cuda.read import READ
from gpuclust.backends.cuda.verdicts import pins
from gpuclust.backends.device import EXACT_FUNCTIONS
from gpuclust.backends.fallback import warn_of_fault
from gpuclust.backends.records import FLOAT64, Points
from tests.conftest import need
from tests.emulator import arrays
from tests.emulator.arrays import DeviceArray


@pytest.fixture
def cupy():
    need(None if importlib.util.find_spec("cupy") else "needs CuPy, though no card")
    return importlib.import_module("cupy")


def borrowed(cupy, array):
    """A pointer to an emulated array's memory, as an allocator would return it."""
    address = array.host.ctypes.data
    memory = cupy.cuda.UnownedMemory(address, array.nbytes, array, device_id=0)
    return cupy.cuda.MemoryPointer(memory, 0)


def twin(cupy, value):
    """`value`, with CuPy's arrays in place of the emulator's, over the same memory."""
    if isinstance(value, DeviceArray):
        return cupy.ndarray(value.shape, value.dtype, borrowed(cupy, value), value.strides)
    if isinstance(value, Points):
        return Points(twin(cupy, value.data), value.dtype, twin(cupy, value.norms))
    return tuple(twin(cupy, field) for field in value) if isinstance(value, tuple) else value


def layout(array):
    """The stride of an axis of one element means nothing, and the libraries differ in it."""
    steps = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    flags = array.flags.c_contiguous, array.flags.f_contiguous
    return array.data.ptr, array.shape, array.dtype, steps, flags


@pytest.fixture
def shadowed(cupy, emulated, monkeypatch):
    """CuPy repeats each view and each packed argument, and must agree. Lists what it repeated."""
    repeated = []

    def shadow(array, found, repeat):
        if found.size and np.may_share_memory(found.host, array.host):
            assert layout(repeat(twin(cupy, array))) == layout(found)
            repeated.append("view")
        return found

    def index(array, where, plain=DeviceArray.__getitem__):
        return shadow(array, plain(array, where), lambda real: real[where])

    def attribute(array, name, plain=DeviceArray.__getattr__):
        if name not in ("reshape", "ravel", "view", "transpose"):
            return plain(array, name)
        return lambda *how: shadow(
            array, plain(array, name)(*how), lambda real: getattr(real, name)(*how)
        )

    def argument(value, plain=launch._argument):
        packed = plain(value)
        if isinstance(packed, np.ndarray):  # a struct; an empty array's address means nothing
            fields = packed.view(np.int64)
            assert (plain(twin(cupy, value)).view(np.int64) == fields)[fields != 0].all()
            repeated.append("struct")
        return packed

    monkeypatch.setattr(DeviceArray, "__getitem__", index)
    monkeypatch.setattr(DeviceArray, "__getattr__", attribute)
    monkeypatch.setattr(launch, "_argument", argument)
    return repeated


@pytest.mark.parametrize(
    "pin", [pin for pin in pins() if pin.dtype == "float32"], ids=lambda p: p.case
)
def test_cupy_agrees_with_every_view_and_argument_of_a_job(shadowed, pin):
    assert selfcheck.digest(pin.case, pin.dtype, "cuda") == pin.digest
    assert "struct" in shadowed


VIEWS = {
    "whole": lambda a: a,
    "steps": lambda a: a[1:, ::2],
    "backwards": lambda a: a[::-1, ::-1],
    "transposed": lambda a: a.T,
    "one column": lambda a: a[:, 3][:, None],
    "bytes": lambda a: a.view(np.uint8),
}


@pytest.mark.parametrize("view", VIEWS)
def test_a_kernel_reads_cupys_own_views(cupy, emulated, view):
    host = np.arange(35, dtype=np.float32).reshape(7, 5)
    with cupy.cuda.using_allocator(lambda size: borrowed(cupy, arrays.upload(host))):
        points = Points(VIEWS[view](cupy.empty(host.shape, host.dtype)), FLOAT64)[1:]
    out = arrays.allocate(points.data.shape, FLOAT64)
    emulated.launch(READ.variant(8), "read_rows", 1, points, out)
    np.testing.assert_array_equal(out.host, VIEWS[view](host)[1:])


def test_cupy_has_every_function_that_we_call(cupy):
    assert all(callable(getattr(cupy, name)) for name in EXACT_FUNCTIONS)


def test_a_real_error_while_a_card_is_opened_does_not_escape_auto(cupy, monkeypatch):
    def fail(index):
        raise cupy.cuda.runtime.CUDARuntimeError(999)

    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceCount", lambda: 1)
    monkeypatch.setattr(cupy.cuda.runtime, "getDeviceProperties", fail)
    monkeypatch.setattr(backends, "_probe", backends._probe.__wrapped__)
    warn_of_fault.cache_clear()
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert [backends.select_backend("auto", terms=1e15).name for _ in range(2)] == ["cpu"] * 2
    assert ["cudaErrorUnknown" in str(warning.message) for warning in caught] == [True]
    with pytest.raises(DeviceError, match="cudaErrorUnknown"):
        pairwise_distances(np.eye(2), device="cuda")


@pytest.mark.parametrize(("status", "kind"), [(700, DeviceError), (2, MemoryError)])
def test_cupys_errors_are_told_from_a_full_card(cupy, emulated, monkeypatch, status, kind):
    def fail(array):
        raise cupy.cuda.runtime.CUDARuntimeError(status)

    monkeypatch.setattr(emulated, "failed", False)
    monkeypatch.setattr(emulated.driver, "to_device", fail)
    with pytest.raises(kind):
        pairwise_distances(np.eye(2), device="cuda")
    assert emulated.failed == (kind is DeviceError)
