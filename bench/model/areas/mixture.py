"""An EM iteration on 1M x 32 with 64 components, beside torchgmm's."""

import functools
import math
import time
import warnings
from unittest import mock

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from bench import data
from bench.model import Row, Stages, Work, count_on_emulator
from gpuclust import GaussianMixture
from gpuclust.backends.cpu import mixture as cpu_kernels
from gpuclust.backends.families.mixture import BLOCK, COLUMNS

N_ROWS, D, K = 1_000_000, 32, 64
PROCESSORS = 132  # of an H100. The last wave of thread blocks leaves some idle
EXP_FMAS, EXP_OTHERS = 10, 10  # a share: our exp, its argument, the total and the factor
HOST_ITERATIONS = 30


def operations(kind: str) -> tuple[float, float]:
    """Return the FMAs and the other arithmetic instructions of ``mixture.cu`` for one row.

    Every component is taken to have a share of every row. Two in three do, which is too many for
    the kernel to skip the rest.
    """
    triangle, panels = D * (D + 1) // 2, D // COLUMNS
    whitening = np.array([triangle, COLUMNS * panels * (panels + 1) // 2])
    diagonal = np.array([2 * D, D])
    pairs = np.array([triangle, 2 * 49 + 2 * 33])  # two triangles and two rectangles of `PairTile`
    per_component = {
        "full": whitening + np.array([D, 0]) + pairs,
        "tied": diagonal + pairs,
        "diag": diagonal + np.array([D, 3 * D + panels]),
    }[kind]
    fmas, others = K * (per_component + np.array([EXP_FMAS, EXP_OTHERS])) + whitening * (
        kind == "tied"
    )
    return float(fmas), float(others)


def fit(X: np.ndarray, kind: str, n_iterations: int, device: str) -> None:
    """Iterate from wide spheres, so that no pass goes to the start."""
    shapes = {"full": np.tile(np.eye(D), (K, 1, 1)), "tied": np.eye(D), "diag": np.ones((K, D))}
    start = {"weights_init": np.full(K, 1 / K), "precisions_init": shapes[kind] / 100}
    options = {"tol": 0, "reg_covar": 1, "max_iter": n_iterations, "device": device}
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        GaussianMixture(K, covariance_type=kind, means_init=X[:K], **start, **options).fit(X)


def emulated_iteration(kind: str, n_rows: int) -> Work:
    X = data.blobs(n_rows, D, K)
    one, two = (count_on_emulator(lambda _, n=n: fit(X, kind, n, "cuda")) for n in (1, 2))
    return two - one


def _host_seconds(kind: str) -> float:
    """Time what lies between one pass and the next, on this machine: the least of many."""
    marks, kernel = [], cpu_kernels.soft_moments

    def timed(*arguments: object) -> object:
        marks.append(time.thread_time())
        found = kernel(*arguments)  # type: ignore[arg-type]
        marks.append(time.thread_time())
        return found

    with mock.patch.object(cpu_kernels, "soft_moments", timed):
        fit(data.blobs(BLOCK, D, K), kind, HOST_ITERATIONS, "cpu")
    return float(np.diff(marks)[1::2].min())


def ours(kind: str) -> Stages:
    n_blocks, small = math.ceil(N_ROWS / BLOCK), emulated_iteration(kind, 2 * K)
    slots = math.ceil(n_blocks / PROCESSORS) * PROCESSORS * BLOCK
    return {
        "pass": Work(
            float32_terms=slots * sum(operations(kind)) / 2,
            float64_terms=n_blocks * K * (2 * D if kind == "diag" else D * (D + 3) / 2) * 4,
            memory_bytes=4 * N_ROWS * (D + 2),  # the rows, and the scores out and in
        ),
        "M-step": Work(
            launches=small.launches,
            waits=small.waits,
            bus_bytes=small.bus_bytes,
            host_seconds=_host_seconds(kind),
        ),
    }


def torchgmm(kind: str) -> Stages:
    """Count the arrays that version 0.1.4's tensor operations read and write, which bound them.

    Its products, its launches and Lightning's time for each epoch are left out, in its favour.
    """
    rows, table = 4 * N_ROWS * D, 4 * N_ROWS * K
    # Four steps with constants (8 tables), logsumexp (6), subtract and exp (4), the three sums of
    # responsibilities, and the means' product.
    shared = 22 * table + rows
    own = {
        # For each component: multiply, subtract, square, sum; then subtract, weigh, multiply.
        "full": K * (7 + 6) * rows,
        # Whiten; subtract, square and sum an n x k x d array; multiply the rows by themselves.
        "tied": 2 * rows + 4 * K * rows + table + rows,
        # Square, two products and three steps to join them; then square and multiply.
        "diag": 4 * rows + 9 * table + 3 * rows + table,
    }
    return {"iteration": Work(memory_bytes=shared + own[kind])}


def rows() -> list[Row]:
    note = (
        "one iteration. A term is two arithmetic instructions (the emulator confirms the FMAs), "
        "which are 70 to 90% of the inner loops. The host's M-step is timed on this machine. "
        "torchgmm is bound by memory, and its bytes are counted from its source"
    )
    return [
        Row(
            f"Mixture, 1M x 32, 64 components, {kind}",
            functools.partial(ours, kind),
            "torchgmm",
            torchgmm(kind),
            ratio=5 if kind == "full" else None,
            note=note if kind == "full" else "as for full covariance, which has the target",
        )
        for kind in ("full", "tied", "diag")
    ]
