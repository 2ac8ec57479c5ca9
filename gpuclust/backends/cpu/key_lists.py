"""The rising lists of keys of `families.nndescent`, to which several threads may offer at once."""

import numpy as np

from gpuclust.backends.cpu import simd
from gpuclust.backends.cpu.simd import Pointer
from gpuclust.backends.families.nndescent import EMPTY, LIST_MULTIPLE, NEW
from gpuclust.host.jit import helper
from gpuclust.host.threads import parallel_for, scratch
from gpuclust.host.types import Int64s

LOCKED = -1  # below every key


def empty_lists(n: int, length: int) -> Int64s:
    lists = scratch(n * length, np.int64).reshape(n, length)
    parallel_for(lambda start, stop: lists[start:stop].fill(EMPTY), n, 4 * length)
    return lists


@helper
def is_listed(keys: Pointer, length: int, key: int) -> bool:
    """Whether a list holds this new key. Without the lock, a no may be out of date."""
    found = 0
    for at in range(0, length, LIST_MULTIPLE):
        found |= simd.mask_bits((simd.load_line(keys, at) | NEW) == key)
    return found != 0


@helper
def _insert(keys: Pointer, length: int, key: int) -> None:
    """Put a key in its place in a rising list, whose last key drops out."""
    before = simd.fill(simd.load_line(keys, 0), 0)
    for at in range(0, length, LIST_MULTIPLE):
        held = simd.load_line(keys, at)
        simd.store(keys, at, simd.minimum(held, simd.maximum(simd.shifted_in(before, held), key)))
        before = held


@helper
def offer_key(keys: Pointer, length: int, key: int, is_shared: bool) -> None:
    """A shared list's first place is its lock: locks side by side would bounce between cores."""
    if not is_shared:
        if not is_listed(keys, length, key):
            _insert(keys, length, key)
        return
    first = simd.exchange(keys, LOCKED)
    while first == LOCKED:
        first = simd.exchange(keys, LOCKED)
    if first | NEW != key and not is_listed(keys, length, key):
        _insert(keys, length, max(first, key))
        first = min(first, key)
    simd.exchange(keys, first)
