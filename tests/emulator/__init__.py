"""The real CUDA back end and its real sources, run on the host. See `cuda.h` and `arrays`."""

import collections
import ctypes
import functools
import hashlib
import os
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np

from gpuclust.backends.cuda import CudaBackend
from gpuclust.backends.cuda.compiler import SOURCES
from gpuclust.backends.cuda.driver import Card
from gpuclust.backends.cuda.stream import Lane
from gpuclust.backends.interchange import gpu_index
from tests.emulator import arrays, streams

HEADER = Path(__file__).with_name("cuda.h")
BUILD = Path(__file__).parents[2] / "build" / "emulator"
FLAGS = ["-std=c++20", "-O1", "-march=native", "-ffp-contract=off", "-fno-math-errno", "-fPIC"]
FLAGS += ["-fno-trapping-math", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE", "-fvisibility=hidden"]
FLAGS += ["-Wno-attributes"]
# A card faults on a misaligned load, which the host would let pass. This ends the process instead.
FLAGS += ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
#: What `cuda.h` counts, in its order. A term is a fused multiply-add.
COUNTED = "int8 products", "float32 terms", "float64 terms"
_one_launch = threading.Lock()


@functools.cache
def missing():
    """Why the emulator cannot run here, or None."""
    if sys.platform != "linux" or not shutil.which("g++"):
        return "the emulator needs Linux and g++"
    version = subprocess.run(["g++", "-dumpversion"], capture_output=True, text=True).stdout
    return None if int(version.split(".")[0]) >= 12 else "the emulator needs g++ 12 or newer"


def _expanded(name, seen):
    """A source file with its includes written out."""
    if name in seen:
        return ""
    seen.add(name)
    text = (SOURCES / name).read_text().replace("#pragma once", "")
    return re.sub(r'#include "(.+)"', lambda match: _expanded(match[1], seen), text)


def _built(text):
    command = ["g++", *FLAGS, "-shared", "-x", "c++", "-"]
    path = BUILD / (hashlib.sha256(repr((command, text)).encode()).hexdigest()[:20] + ".so")
    if not path.exists():
        BUILD.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(f".{os.getpid()}")
        done = subprocess.run([*command, "-o", partial], input=text, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        partial.replace(path)
    return path


def kernel_names(source):
    return re.findall(r"^KERNEL(?:_OF_BLOCKS\(.*?\))?\s(\w+)\(", source, re.MULTILINE)


@functools.cache
def _library(variant, edits):
    source = _expanded(f"{variant.file}.cu", set())
    macros = "".join(f"#define {name} {value}\n" for name, value in variant.macros)
    for name in kernel_names(source):
        source += (
            f'extern "C" __global__ const char* run_{name}(const emulator::Launch* launch) '
            f"{{ return emulator::run({name}, *launch); }}\n"
        )
    text = macros + HEADER.read_text().replace("#pragma once", "") + source
    for old, new in edits:
        text = text.replace(old, new)
    return ctypes.CDLL(_built(text))


class _Launch(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_long) for name in ("blocks", "threads", "shared", "seed", "count")),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("sizes", ctypes.POINTER(ctypes.c_long)),
        ("counted", ctypes.POINTER(ctypes.c_long)),
    ]


def _as_bytes(argument):
    if isinstance(argument, arrays.DeviceArray):
        assert argument.flags.c_contiguous, "a kernel was given a strided array as a plain pointer"
        argument = np.uint64(argument.data.ptr)
    is_struct = argument.dtype.kind == "V" and argument.size == 1
    assert isinstance(argument, np.generic) or is_struct, "a host array reached a kernel"
    return argument.tobytes()


class EmulatedDriver:
    """`edits` are (old, new) replacements in the sources, for tests that break a kernel."""

    xp = arrays.xp

    def __init__(self, edits=(), index=0):
        self.edits, self.counts = tuple(edits), collections.Counter()
        self.copies = collections.deque(maxlen=100)
        self.card = Card(index, "emulated card", 75, 1)
        self.identity = repr((self.card, self.edits))

    def active(self):
        return arrays.on_card(self.card.index_)

    def free_memory(self):
        return 4 * 2**30

    def to_device(self, array):
        if gpu_index(array) is not None:
            array = array.__dlpack__()
        if isinstance(array, arrays.DeviceArray) and array.card == arrays.current_card():
            return array
        uploaded = arrays.upload(getattr(array, "host", array))
        arrays.traffic.update({"uploads": 1, "bus bytes": uploaded.nbytes})
        return uploaded

    def to_host(self, array):
        return array.fetched().copy()

    def lane(self):
        return Lane(streams.cupy(self), self.card.index_)

    def empty_caches(self):
        self.counts["empty_caches"] += 1

    def kernel(self, variant, name):
        function = getattr(_library(variant, self.edits), f"run_{name}")
        function.restype = ctypes.c_char_p

        def launch(blocks, threads, arguments, shared):
            arrays.require_current(self.card.index_)
            self.counts[name] += 1
            arrays.traffic["launches"] += 1
            packed, n = [_as_bytes(argument) for argument in arguments], len(arguments)
            tables = (ctypes.c_char_p * n)(*packed), (ctypes.c_long * n)(*map(len, packed))
            counted = (ctypes.c_long * len(COUNTED))()
            call = _Launch(blocks, threads, shared, self.counts.total(), n, *tables, counted)
            with _one_launch:
                fault = function(ctypes.byref(call))
            assert fault is None, f"{name}: {fault.decode()}"
            words = np.frombuffer(b"".join(packed), np.uint64)
            arrays.traffic.update(dict(zip(COUNTED, counted, strict=True)))
            arrays.check_arguments(words[words > 2**20].tolist())

        return launch


def backend(edits=(), index=0, checked=False):
    """The CUDA back end on an emulated card."""
    return CudaBackend(EmulatedDriver(edits, index), checked)
