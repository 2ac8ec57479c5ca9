"""Stand-ins for CuPy's arrays, as strict as those and stricter.

They refuse to mix with NumPy's, start out poisoned, and sit between guard zones. The module offers
only `EXACT_FUNCTIONS`, and refuses the uses of them that would differ on a card. As in CUDA, each
thread has a current card, on which it allocates and works.
"""

import collections
import contextlib
import operator
import threading
import types
import weakref

import numpy as np

from gpuclust.backends.device import EXACT_FUNCTIONS

GUARD = 256  # bytes, which is also a real allocation's alignment
#: What a card would be asked for: "launches" of our kernels, "array operations", "uploads", and
#: "waits", in which the host stands still until the card has caught up. "bus bytes" go to or from
#: the host. "memory bytes" take each array of an operation or a launch to cross memory once.
traffic = collections.Counter()

_MAKERS = {"arange", "full", "ones", "zeros"}
_JOINS = {"concatenate", "stack"}
#: These move values without arithmetic, and so do not flush them.
_COPIES = _MAKERS | _JOINS | {"ascontiguousarray", "broadcast_to", "repeat", "take", "tile"}
_COPIES |= {"take_along_axis", "where", "zeros_like"}
#: CuPy reads a size back this many times.
_WAITS = {"bincount": 3, "flatnonzero": 1, "nonzero": 1, "repeat": 1, "unique": 1}
#: NumPy has more, such as `initial`, `mode`, `stable` and `where`.
_KEYWORDS = {"axis", "dtype", "keepdims", "kind", "minlength", "side"}
_KEYWORDS |= {"return_counts", "return_index", "return_inverse"}
_live = weakref.WeakValueDictionary()
_thread = threading.local()
#: The bytes that have been allocated on each card.
allocated = collections.Counter()


def current_card():
    return getattr(_thread, "card", 0)


@contextlib.contextmanager
def on_card(index):
    previous, _thread.card = current_card(), index
    try:
        yield
    finally:
        _thread.card = previous


def require_current(card):
    if card != current_card():
        raise ValueError(f"card {card} was used while card {current_card()} is current")


def allocate(shape, dtype):
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.full(size + 3 * GUARD, 0xFF, np.uint8)  # NaN as a float, -1 as an integer
    start = GUARD + -raw.ctypes.data % GUARD
    _live[raw.ctypes.data + start, size, current_card()] = raw
    allocated[current_card()] += size
    return DeviceArray(raw[start : start + size].view(dtype).reshape(shape))


def check_arguments(addresses):
    """Fail if a kernel wrote beside an array that it was given, or got one of another card."""
    for (address, size, card), raw in list(_live.items()):
        if any(address <= other <= address + size for other in addresses):
            require_current(card)
            traffic["memory bytes"] += size
            start = address - raw.ctypes.data
            if raw[:start].min() != 0xFF or raw[start + size :].min() != 0xFF:
                raise AssertionError(f"a kernel wrote outside an array of {size} bytes")


def upload(host):
    host = np.asarray(host)
    if host.flags.f_contiguous and not host.flags.c_contiguous:  # CuPy keeps that order too
        return _stored(host.T).T
    return _stored(host)


def _stored(host):
    array = allocate(np.shape(host), host.dtype)
    array.host[...] = host
    return array


def _unwrap(value):
    if isinstance(value, DeviceArray):
        require_current(value.card)
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    if isinstance(value, tuple | list):
        return type(value)(map(_unwrap, value))
    return value


def _wrap(value, inputs=()):
    """A view, or a result. CuPy's results are in C order, whatever the order of their inputs."""
    if isinstance(value, tuple):
        return tuple(map(_wrap, value))
    if not isinstance(value, np.ndarray | np.generic):
        value = np.asarray(value)  # CuPy returns no Python numbers
    if any(isinstance(i, np.ndarray) and np.may_share_memory(value, i) for i in inputs):
        return DeviceArray(value)
    _count_operation(value)
    return _stored(value)


def _count_operation(result):
    """It reads about as much as it writes."""
    traffic["array operations"] += np.size(result) > 0
    traffic["memory bytes"] += 2 * result.nbytes


def _flushed(value):
    """CuPy's float32 kernels treat subnormals as zero."""
    if getattr(value, "dtype", None) != np.float32:
        return value
    return np.where(np.abs(value) < np.finfo(np.float32).tiny, np.float32(0), value)


def _converted(values, dtype):
    if values.dtype == dtype:
        return values
    if values.dtype.kind == "f" and np.dtype(dtype).kind in "iu":
        limits = np.iinfo(dtype)
        if not ((values >= limits.min) & (values < limits.max + 1)).all():
            raise ValueError("a float beyond an integer type converts differently on a card")
    return _flushed(_flushed(values).astype(dtype))


def _check_call(name, arguments, options):
    if unknown := options.keys() - _KEYWORDS:
        raise TypeError(f"device arrays do not offer {name} with {unknown}")
    if name not in _MAKERS:
        first = arguments[0] if name in _JOINS else arguments[:1]
        if not any(isinstance(a, np.ndarray) for a in arguments) and name not in _JOINS:
            raise TypeError(f"CuPy's {name} takes an array")
        if any(isinstance(a, tuple | list) for a in first):
            raise TypeError(f"CuPy's {name} takes an array, not a sequence")
    if name in ("sum", "cumsum") and arguments[0].dtype.kind == "f":
        raise TypeError(f"{name} of floats depends on the back end")
    if name == "bincount" and (len(arguments) > 1 or "weights" in options):
        raise TypeError("a weighted bincount depends on the back end")
    if name == "argsort" and options.get("kind") != "stable":
        raise TypeError("argsort must be stable")


def _function(name):
    def call(*arguments, **options):
        arguments, options = _unwrap(arguments), {k: _unwrap(v) for k, v in options.items()}
        if name == "empty":
            return allocate(arguments[0], options.get("dtype", (*arguments, np.float64)[1]))
        if name == "empty_like":
            return allocate(arguments[0].shape, options.get("dtype", arguments[0].dtype))
        _check_call(name, arguments, options)
        traffic["waits"] += _WAITS.get(name, 0)
        inputs = arguments if name in _COPIES else tuple(map(_flushed, arguments))
        if name not in _COPIES:
            traffic["memory bytes"] += sum(getattr(array, "nbytes", 0) for array in inputs)
        if name == "nonzero":  # the columns of one table
            return tuple(_wrap(np.argwhere(*inputs)).T)
        return _wrap(getattr(np, name)(*inputs, **options), arguments)

    return call


xp = types.SimpleNamespace(**{name: _function(name) for name in EXACT_FUNCTIONS})


def _index_arrays(index):
    """Those of an index. CuPy waits to count each mask."""
    parts = index if isinstance(index, tuple) else (index,)
    found = [np.asarray(part) for part in parts if isinstance(part, np.ndarray | list)]
    traffic["waits"] += sum(part.dtype == bool for part in found)
    return found


class DeviceArray:
    __array_ufunc__ = None
    __hash__ = None

    def __init__(self, host, card=None):
        self.host, self.card = host, current_card() if card is None else card

    def _derived(self, value):
        """A view, which any thread may make, or a result, which the current card computes."""
        if isinstance(value, np.ndarray) and (
            np.may_share_memory(value, self.host) or not value.size
        ):
            return DeviceArray(value, self.card)
        require_current(self.card)
        return _wrap(value)

    def __array__(self, *arguments, **options):
        raise TypeError("a device array was converted to NumPy implicitly")

    def __dlpack__(self, **options):
        """In place of a capsule."""
        return self

    def __dlpack_device__(self):
        return 2, self.card

    def __getattr__(self, name):
        if name in ("shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides"):
            return getattr(self.host, name)
        if name in ("item", "tolist"):
            return getattr(self.fetched(), name)
        if name in ("reshape", "ravel", "view", "copy", "transpose"):
            return lambda *arguments: self._derived(getattr(self.host, name)(*arguments))
        if name in ("all", "any", "argmax", "argmin", "cumsum", "max", "min", "sum", "take"):
            return lambda *arguments, **options: getattr(xp, name)(self, *arguments, **options)
        raise AttributeError(f"device arrays do not offer {name}")

    def fetched(self):
        traffic["waits"] += 1
        traffic["bus bytes"] += self.nbytes
        return self.host

    @property
    def flags(self):
        flags = self.host.flags
        return types.SimpleNamespace(
            c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous
        )

    @property
    def data(self):
        """An empty allocation is a null pointer."""
        return types.SimpleNamespace(ptr=self.host.ctypes.data if self.size else 0)

    @property
    def T(self):
        return DeviceArray(self.host.T, self.card)

    def astype(self, dtype, copy=True):
        if self.dtype == dtype and not copy:
            return self
        _count_operation(self.host)
        return upload(_converted(_unwrap(self), dtype))

    def set(self, source, stream):
        stream.upload(self.host, source)

    def fill(self, value):
        self[...] = value

    def __len__(self):
        return len(self.host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index):
        index = _unwrap(index)
        found = self.host[index]
        if not _index_arrays(index) and isinstance(found, np.generic):  # in CuPy, a view
            found = self.host[(*index, ...) if isinstance(index, tuple) else (index, ...)]
        return self._derived(found)

    def __setitem__(self, index, value):
        require_current(self.card)
        index, value = _unwrap(index), _unwrap(value)
        if isinstance(value, list | tuple):
            raise TypeError("a host sequence was assigned to a device array")
        scatters = _index_arrays(index)
        if isinstance(value, np.ndarray):
            target = self.host if scatters else self.host[index]
            if np.shares_memory(target, value):
                if target.__array_interface__ == value.__array_interface__ and not scatters:
                    return  # the end of ``array[part] += other``
                raise ValueError("an assignment that overlaps its source is a race on a card")
            value = _converted(value, self.dtype)
        self.host[index] = value
        _count_operation(self.host[index])
        if scatters and np.ndim(value):
            kept = self.host[index]
            if ((kept != value) & (kept == kept)).any():
                raise ValueError("unequal values for one place are a race on a card")

    def __bool__(self):
        return bool(self.fetched())

    def __int__(self):
        return int(self.fetched())

    def __float__(self):
        return float(self.fetched())

    def __repr__(self):
        return f"DeviceArray({self.host!r})"


def _check_operation(name, operands, dtype):
    if name in ("floordiv", "mod") and dtype.kind == "f":
        raise TypeError(f"{name} of floats depends on the back end")
    if name.endswith("shift") and np.any((operands[1] < 0) | (operands[1] >= 8 * dtype.itemsize)):
        raise ValueError("a shift beyond the type's width is undefined on a card")


def _operator(name, reflected=False, in_place=False):
    function = getattr(operator, f"__{name}__")

    def method(self, *others):
        if any(isinstance(other, list | tuple) for other in others):
            raise TypeError("a host sequence was mixed with device arrays")
        operands = [_flushed(value) for value in _unwrap((self, *others))]
        operands = operands[::-1] if reflected else operands
        with np.errstate(all="ignore"):
            result = _flushed(function(*operands))
        _check_operation(name, operands, result.dtype)
        _count_operation(result)
        if not in_place:
            return _stored(result)
        np.copyto(self.host, result)
        return self

    return method


for _name in "add sub mul truediv floordiv mod and or xor lshift rshift".split():  # noqa: SIM905
    setattr(DeviceArray, f"__{_name}__", _operator(_name))
    setattr(DeviceArray, f"__r{_name}__", _operator(_name, reflected=True))
    setattr(DeviceArray, f"__i{_name}__", _operator(_name, in_place=True))
for _name in ["lt", "le", "gt", "ge", "eq", "ne", "neg", "abs", "invert"]:
    setattr(DeviceArray, f"__{_name}__", _operator(_name))
