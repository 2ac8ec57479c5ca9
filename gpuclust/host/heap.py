"""A min-heap of (key, item) pairs in two arrays, for sequential loops on the host.

Equal keys leave in the order of their items. The caller keeps the size, and leaves room.
"""

from gpuclust.host.jit import helper
from gpuclust.host.types import Float64s, Int32s


@helper
def comes_before(key: float, item: int, other_key: float, other_item: int) -> bool:
    return (key < other_key) | ((key == other_key) & (item < other_item))


@helper
def push(keys: Float64s, items: Int32s, size: int, key: float, item: int) -> int:
    """Add a pair, and return the new size."""
    at = size
    while at and comes_before(key, item, keys[(at - 1) >> 1], items[(at - 1) >> 1]):
        keys[at], items[at] = keys[(at - 1) >> 1], items[(at - 1) >> 1]
        at = (at - 1) >> 1
    keys[at], items[at] = key, item
    return size + 1


@helper
def pop(keys: Float64s, items: Int32s, size: int) -> int:
    """Drop the first pair, and return the new size.

    The hole sinks to the bottom without a branch to mispredict, and the last pair rises from there.
    That saves a sixth of Ward's linkage of an image.
    """
    size, at, child = size - 1, 0, 1
    while child < size:
        child += comes_before(keys[child + 1], items[child + 1], keys[child], items[child])
        keys[at], items[at] = keys[child], items[child]
        at, child = child, 2 * child + 1
    if at < size:
        push(keys, items, at, keys[size], items[size])
    return size
