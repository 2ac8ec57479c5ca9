"""Small hard cases that between them launch every CUDA kernel, and vouch for it on a card.

A case states every option that shapes its result, so that a change of defaults leaves it alone.
``python -m tests.backends.test_selfcheck`` pins the digests; see `backends.cuda.verdicts`.
"""

import hashlib
from collections.abc import Callable, Iterable

import numpy as np
import numpy.typing as npt

import gpuclust
from gpuclust.host.types import Floats
from gpuclust.rows.random import row_uniforms

Results = Iterable[npt.ArrayLike]
Case = Callable[[Floats, str], Results]  #: from rows and a device


def hard_rows(n: int, d: int, dtype: npt.DTypeLike = np.float32) -> Floats:
    """Five overlapping groups on a coarse lattice, so with ties, and away from the origin.

    They are built from integers, and so are the same on every machine and NumPy version.
    """
    noise = row_uniforms(np, 1, 0, 2 * n * d).reshape(2, n, d)
    centres = row_uniforms(np, 2, 0, 5 * d).reshape(5, d)
    steps = np.floor(300 * centres[np.arange(n) % 5] + 100 * (noise[0] + noise[1]))
    return (steps / 7 + 1000).astype(dtype)


def digest_of(results: Results) -> str:
    return hashlib.sha256(b"".join(np.asarray(r).tobytes() for r in results)).hexdigest()[:16]


def digest(case: str, dtype: str, device: str) -> str:
    n, d, run = CASES[case]
    return digest_of(run(hard_rows(n, d, dtype), device))


def _distances(X: Floats, device: str) -> Results:
    for metric in "euclidean", "correlation", "gaussian":
        gamma = 1e-3 if metric == "gaussian" else None
        yield gpuclust.pairwise_distances(X, X[:9], metric, gamma=gamma, device=device)


#: By name: the rows, the features, and the calls. No size is a multiple of a tile.
CASES: dict[str, tuple[int, int, Case]] = {
    "distances": (131, 19, _distances),
}
