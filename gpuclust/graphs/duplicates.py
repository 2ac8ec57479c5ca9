"""Finding the copies of a row that are too many to be anyone's neighbours.

Ties go to the lower index, so among equal rows only the first few can be found. No bound can tell
the others from those, and a screen would have to measure them all, for every query near them.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.records import FLOAT64, Array, Metric, Points

BLOCK_CELLS = 2**20
PROBE_SEED = 0  # any will do: the probe only brings equal rows together


def stand_ins(backend: Backend, points: Points, copies: int) -> Array | None:
    """For each row itself, or, past the first `copies` of equal rows, the last of those.

    Returns None if no row has that many copies.
    """
    xp, n = backend.xp, len(points)
    wide = Points(points.data, FLOAT64, points.norms)
    examples = backend.to_host(backend.read(wide[:: max(1, n // 16)]))
    noise = np.random.default_rng(PROBE_SEED).standard_normal(points.n_features)
    middle = np.median(examples, axis=0)
    offsets = np.abs(examples - middle)
    probe = middle + noise * (np.median(offsets[offsets > 0]) if offsets.any() else 1)
    marks = backend.distances(wide, Points.of(backend.to_device(probe[None])), Metric())[:, 0]
    order = xp.argsort(marks, kind="stable")
    marks = marks[order]
    if not (marks[copies:] == marks[: max(n - copies, 0)]).any():
        return None

    repeats = xp.zeros(n, bool)  # whether a place in `order` holds the same row as the one before
    suspects = xp.flatnonzero(marks[1:] == marks[:-1]) + 1
    step = max(1, BLOCK_CELLS // points.n_features)
    for start in range(0, len(suspects), step):
        at = suspects[start : start + step]
        these, those = (backend.read(wide[order[places]]) for places in (at, at - 1))
        repeats[at] = xp.all(these == those, axis=1)
    run_starts = xp.flatnonzero(~repeats)[xp.cumsum(~repeats) - 1]
    chosen = xp.empty(n, np.int64)
    chosen[order] = order[xp.minimum(xp.arange(n), run_starts + (copies - 1))]
    return chosen
