"""A min-heap of (key, item) pairs in two arrays, for sequential loops on the host.

Equal keys leave in the order of their items. The caller keeps the size, and leaves room.
"""

from typing import Any

from gpuclust.host.jit import helper


@helper
def comes_before(key: Any, item: int, other_key: Any, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item < other_item))


@helper
def push(keys: Any, items: Any, size: int, key: Any, item: int) -> int:
    """Add a pair, and return the new size."""
    at = size
    while at and comes_before(key, item, keys[(at - 1) >> 1], items[(at - 1) >> 1]):
        keys[at], items[at] = keys[(at - 1) >> 1], items[(at - 1) >> 1]
        at = (at - 1) >> 1
    keys[at], items[at] = key, item
    return size + 1


@helper
def pop(keys: Any, items: Any, size: int) -> int:
    """Drop the first pair, and return the new size.

    The hole sinks to the bottom without a branch to mispredict, and the last pair rises from there.
    """
    size, at, child = size - 1, 0, 1
    while child < size:
        child += comes_before(keys[child + 1], items[child + 1], keys[child], items[child])
        keys[at], items[at] = keys[child], items[child]
        at, child = child, 2 * child + 1
    if at < size:
        push(keys, items, at, keys[size], items[size])
    return size
