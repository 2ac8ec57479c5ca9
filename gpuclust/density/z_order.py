"""Morton's Z-order, which keeps nearby rows nearby in memory. It is made on the host.

A back end's tree has a finer order, but its own. This one is the same everywhere, so it may decide
among equal edges.
"""

import numpy as np

from gpuclust.host.jit import kernel
from gpuclust.host.threads import parallel_for
from gpuclust.host.types import Float64s, Floats, Indices, Int64s

KEY_BITS, MOST_BITS = 30, 12  # of a cell's number, and of one feature's part in it
EXAMPLES = 1024  # rows that give each feature's range, less its tails


def z_order(rows: Floats) -> Indices:
    """Return the order of the rows by their cells in a grid."""
    n, d = rows.shape
    examples = np.sort(rows[:: n // EXAMPLES + 1], axis=0).astype(np.float64)
    tail, bits = len(examples) // 100, min(KEY_BITS // d, MOST_BITS)
    lows, spans = examples[tail], examples[-1 - tail] - examples[tail]
    steps = np.arange(2**bits)[:, None] >> np.arange(bits) & 1
    spread = (steps << d * np.arange(bits)).sum(axis=1)  # each step's bits, d places apart
    keys, scales = np.empty(n, np.int64), 2**bits / np.maximum(spans, 1e-200)
    parallel_for(_cell_keys, n, 6 * d, rows, lows, scales, spread, keys)
    keys.sort()
    keys &= 2**32 - 1
    return keys


@kernel
def _cell_keys(
    start: int,
    stop: int,
    rows: Floats,
    lows: Float64s,
    scales: Float64s,
    spread: Int64s,
    keys: Int64s,
) -> None:
    """Put each row's cell above its number, so that one sort moves both."""
    for i in range(start, stop):
        cell = 0
        for f in range(rows.shape[1]):
            step = min(max((rows[i, f] - lows[f]) * scales[f], 0.0), len(spread) - 1.0)
            cell |= spread[np.uint64(step)] << f
        keys[i] = cell << 32 | i
