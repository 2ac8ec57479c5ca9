"""Stand-ins for CuPy's arrays, as strict as those and stricter.

They refuse to mix with NumPy's, start out poisoned, and sit between guard zones. The module offers
only `EXACT_FUNCTIONS`, and refuses the uses of them that would differ on a card.
"""

import operator
import types
import weakref

import numpy as np

from gpuclust.backends.base import EXACT_FUNCTIONS

GUARD = 256  # bytes, which is also a real allocation's alignment
_COPIES = {
    "ascontiguousarray",
    "broadcast_to",
    "concatenate",
    "empty_like",
    "full",
    "ones",
    "zeros",
}
_COPIES |= {
    "zeros_like",
    "arange",
    "empty",
    "repeat",
    "stack",
    "take",
    "take_along_axis",
    "tile",
    "where",
}
_live = weakref.WeakValueDictionary()


def allocate(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.full(size + 3 * GUARD, 0xFF, np.uint8)  # NaN as a float, -1 as an integer
    start = GUARD + -raw.ctypes.data % GUARD
    _live[raw.ctypes.data + start, size] = raw
    return DeviceArray(raw[start : start + size].view(dtype).reshape(shape))


def check_guards(addresses):
    """Fail if a kernel wrote beside any of the arrays that these addresses point into."""
    for (address, size), raw in list(_live.items()):
        if any(address <= other <= address + size for other in addresses):
            start = address - raw.ctypes.data
            if raw[:start].min() != 0xFF or raw[start + size :].min() != 0xFF:
                raise AssertionError(f"a kernel wrote outside an array of {size} bytes")


def upload(host):
    host = np.asarray(host)
    if host.flags.f_contiguous and not host.flags.c_contiguous:  # CuPy keeps that order too
        return upload(host.T).T
    array = allocate(host.shape, host.dtype)
    array.host[...] = host
    return array


def _unwrap(value):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value, inputs=()):
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    is_view = any(isinstance(i, np.ndarray) and np.may_share_memory(value, i) for i in inputs)
    return DeviceArray(value) if is_view else upload(value)


def _flushed(value):
    """CuPy's float32 kernels treat subnormals as zero."""
    if getattr(value, "dtype", None) != np.float32:
        return value
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.float32(0), value)


def _function(name):
    def call(*arguments, **options):
        arguments, options = _unwrap(arguments), {k: _unwrap(v) for k, v in options.items()}
        if name == "empty":
            return allocate(arguments[0], options.get("dtype", (*arguments, np.float64)[1]))
        if name == "empty_like":
            return allocate(arguments[0].shape, options.get("dtype", arguments[0].dtype))
        if name in ("sum", "cumsum") and arguments[0].dtype.kind == "f":
            raise TypeError(f"{name} of floats depends on the back end")
        if name == "bincount" and (len(arguments) > 1 or "weights" in options):
            raise TypeError("a weighted bincount depends on the back end")
        if name == "argsort" and options.get("kind") != "stable":
            raise TypeError("argsort must be stable")
        if name in ("lexsort", "repeat", "searchsorted") and isinstance(arguments[0], tuple | list):
            raise TypeError(f"CuPy's {name} takes an array")
        inputs = arguments if name in _COPIES else tuple(map(_flushed, arguments))
        return _wrap(getattr(np, name)(*inputs, **options), arguments)

    return call


xp = types.SimpleNamespace(**{name: _function(name) for name in EXACT_FUNCTIONS})


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host):
        self.host = host

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    def __dlpack_device__(self):
        return 2, 0

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"):
            return getattr(self.host, name)
        if name in ("item", "tolist", "fill"):
            return getattr(self.host, name)
        if name in ("reshape", "ravel", "view", "copy", "transpose"):
            return lambda *arguments: _wrap(getattr(self.host, name)(*arguments), [self.host])
        if name in ("all", "any", "argmax", "argmin", "cumsum", "max", "min", "sum", "take"):
            return lambda *arguments, **options: getattr(xp, name)(self, *arguments, **options)
        raise AttributeError(f"device arrays do not offer {name}")

    @property
    def data(self):
        return types.SimpleNamespace(ptr=self.host.ctypes.data)

    @property
    def T(self):
        return DeviceArray(self.host.T)

    def astype(self, dtype, copy=True):
        if self.dtype == dtype:
            return self.copy() if copy else self
        return upload(_flushed(_flushed(self.host).astype(dtype)))

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        return _wrap(self.host[_unwrap(index)], [self.host])

    def __setitem__(self, index, value):
        self.host[_unwrap(index)] = _unwrap(value)

    def __bool__(self):
        return bool(self.host)

    def __int__(self):
        return int(self.host)

    def __float__(self):
        return float(self.host)

    def __repr__(self):
        return f"DeviceArray({self.host!r})"


def _operator(function, reflected=False, in_place=False):
    def method(self, *others):
        operands = [_flushed(value) for value in (self.host, *_unwrap(others))]
        with np.errstate(all="ignore"):
            result = _flushed(function(*(operands[::-1] if reflected else operands)))
        if not in_place:
            return upload(result)
        np.copyto(self.host, result)
        return self

    return method


for _name in [
    "add",
    "sub",
    "mul",
    "truediv",
    "floordiv",
    "mod",
    "and",
    "or",
    "xor",
    "lshift",
    "rshift",
]:
    _plain = getattr(operator, f"__{_name}__")
    setattr(DeviceArray, f"__{_name}__", _operator(_plain))
    setattr(DeviceArray, f"__r{_name}__", _operator(_plain, reflected=True))
    setattr(DeviceArray, f"__i{_name}__", _operator(_plain, in_place=True))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(DeviceArray, f"__{_name}__", _operator(getattr(operator, _name)))
