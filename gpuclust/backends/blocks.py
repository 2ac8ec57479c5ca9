"""The shapes that both back ends give to block algebra, since its rounding depends on them.

A block is a float64 array of shape (n_rows, width): a few long vectors, side by side.

Blocks that are written, or are the right factor of a product, have a width that is a multiple
of `WIDTH_STEP`. Every sum is a chain of FMAs in index order.
"""

import math

WIDTH_STEP = 4  #: float64 in a GPU memory sector, and in an AVX2 vector
MOST_INPUTS, MOST_OUTPUTS = 4, 2  #: blocks in one call

_SHORTEST_RUN = 256
_MOST_RUNS = 1024  # enough to fill a card
_MOST_PARTIAL_SUMS = 2**20


def padded_width(n_columns: int) -> int:
    return math.ceil(n_columns / WIDTH_STEP) * WIDTH_STEP


def gram_run(n_rows: int, n_entries: int) -> int:
    """How many rows `block_gram` adds in one chain, for a result of `n_entries`."""
    n_runs = min(_MOST_RUNS, math.ceil(_MOST_PARTIAL_SUMS / n_entries))
    return max(_SHORTEST_RUN, math.ceil(n_rows / n_runs))
