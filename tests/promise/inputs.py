"""Inputs that break fast paths, and other ways to store the same values."""

import numpy as np
import pandas as pd

from tests.data import HARD_KINDS, blobs, hard

KINDS = (*HARD_KINDS, "noise", "duplicates", "sorted", "chain", "scales", "bytes", "sparse")
KINDS += ("huge", "tiny", "subnormal")
#: The sizes of tiles and blocks, and those at which some method takes another route.
ROW_EDGES = (8, 16, 32, 64, 128, 256, 512, 1024, 2048, 4096, 6000, 8192, 12_000, 16_384, 65_536)
FEATURE_EDGES = (2, 3, 4, 8, 12, 16, 32, 48, 64, 128, 256, 512, 768)
CLUSTER_EDGES = (2, 3, 4, 8, 16, 32, 64, 128, 256, 512)


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def near_an_edge(rng, edges, most, least=0):
    """One of the `edges` in range, or a neighbour of it."""
    within = [edge for edge in edges if least <= edge <= most] or [max(int(most), 2)]
    return pick(rng, *within) + pick(rng, -1, 0, 1)


def matrix(rng, kind, n, d, dtype):
    """Rows of float32 or float64."""
    seed = rng.integers(2**32)
    if kind in HARD_KINDS:
        return hard(kind, n, d, dtype, seed)
    X = blobs(n, d, 5, seed, spread=2)[0]
    if kind == "noise":
        X = rng.random((n, d))
    elif kind == "duplicates":
        X = X[rng.integers(max(n // pick(rng, 2, 10, 100), 4), size=n)]
    elif kind == "sorted":
        X = X[np.argsort(X[:, 0])]
    elif kind == "chain":  # each row is nearest to the one before it
        X = np.arange(1.0, n + 1)[:, None] ** 1.5 * X[0]
    elif kind == "scales":
        X *= 10.0 ** rng.integers(-6, 7, d)
    elif kind == "bytes":
        X = np.clip(np.rint(12 * X) + 128, 0, 255)
    elif kind == "sparse":  # with zeros of both signs, and a constant column
        X *= rng.random((n, d)) < 0.3
        X[:, 1:2] = 7
    elif kind == "subnormal":
        X[::2] *= np.finfo(dtype).smallest_normal / 1000
    else:  # squares leave the range of float32
        X *= 10.0 ** ((25 if dtype == "f4" else 100) * (1 if kind == "huge" else -1))
    return X.astype(dtype)


def weights(rng, n):
    """None, counts with zeros among them, fractions, or sizes that lie far apart."""
    counts = np.r_[1, rng.integers(0, 4, n - 1)]
    return pick(rng, None, None, counts, rng.random(n), 10.0 ** rng.uniform(-9, 9, n))


def _narrowest(X):
    """In the smallest type that holds every value and has the same working precision."""
    for dtype in ("u1", "i1", "i2", "f2") if X.dtype == np.float32 else ("i4", "i8"):
        with np.errstate(all="ignore"):
            if X.astype(dtype).astype(X.dtype).tobytes() == X.tobytes():
                return X.astype(dtype)
    return X


def _unaligned(X):
    return np.frombuffer(b"\0" + X.tobytes(), X.dtype, offset=1).reshape(X.shape)


LAYOUTS = {
    "narrow": _narrowest,
    "narrow, in Fortran order": lambda X: np.asfortranarray(_narrowest(X)),
    "backwards, with gaps": lambda X: np.repeat(X[::-1, ::-1], 2, axis=1)[::-1, ::-2],
    "part of wider rows": lambda X: np.hstack([X, X[:, :1]])[:, :-1],
    "byte-swapped": lambda X: X.astype(X.dtype.newbyteorder()),
    "unaligned and read-only": _unaligned,
    "data frame": pd.DataFrame,
}
