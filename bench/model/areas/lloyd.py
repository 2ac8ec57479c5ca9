"""Thirty Lloyd iterations with many features.

Whether a row passes its bounds depends only on that row and on the path of the centres. So the CPU
finds that path, and the card's own kernels then follow it on the emulator with a sample of the
rows. ``python -m bench.model.areas.lloyd`` prints the shares of a dense fit that they leave.
"""

import functools
import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bench import data
from bench.model import H100, Published, Row, Stages, Work, count_on_emulator
from bench.parts.lloyd import ITERATIONS, with_start
from gpuclust import KMeans
from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend
from gpuclust.backends.cuda.assign.groups import CACHED_BYTES, MOST_GROUPS, SLAB_BYTES
from gpuclust.backends.cuda.quantise import CHUNK, COLUMNS
from gpuclust.backends.families.assign import Problem
from gpuclust.backends.records import Points, SumGrid
from gpuclust.host.types import Floats
from gpuclust.kmeans import lloyd
from gpuclust.kmeans.assignment import GroupedAssignment, compact_order
from gpuclust.rows.memory import ArrayRows

PASSES = ITERATIONS + 1
MOST_ROWS, SAMPLE = 1_000_000, 512
#: A rechecked term takes six operations of the load units, which are a fourth as many as the FMAs'.
RECHECK_TERMS = 7
SECTOR = 32  # bytes: the least that a scattered access moves


class Counts(NamedTuple):
    """For one row, over the whole fit."""

    screened: float  #: centres that it met on the tensor cores
    rechecked: float  #: and in the defining kernel
    moves: float  #: changes of its label, the first label apart
    n_groupings: int


def follow_fit(X: Floats, start: Floats, iterations: int = ITERATIONS) -> tuple[Counts, Work]:
    """Return the counts of a fit, and all that the emulator counted for its sample of the rows."""
    cpu, step = cpu_backend(), max(len(X) // SAMPLE, 1)
    rows, path, labels = ArrayRows(cpu, Points.of(X)), [], []
    for iterate in lloyd.iterates(rows, start, lloyd.Stopping(iterations, 0), unit=False):
        path.append(iterate.centres)
        labels.append(lloyd.labels(rows, iterate.centres)[::step])
    found = []

    def follow(gpu: Backend) -> None:
        sample = ArrayRows(gpu, Points.of(gpu.to_device(X[::step].copy())))
        problem = Problem(sample.points, None, len(start), sample.grid)
        grouped = GroupedAssignment(gpu, problem, gpu.to_device(start))
        for centres, wanted in zip(path[1:], labels[1:], strict=True):
            grouped.assign(gpu.to_device(centres))
            assert (gpu.to_host(grouped.labels) == wanted).all(), "the labels are not the CPU's"
        found.extend([*gpu.to_host(grouped.assigner.tally) / len(wanted), grouped.n_groupings])

    work = count_on_emulator(follow)
    moves = np.count_nonzero(np.diff(labels, axis=0)) / len(labels[0])
    return Counts(found[0], found[1], moves, found[2]), work


@functools.cache
def _host_side() -> Work:
    """The launches, waits and Python time of a whole fit, which do not depend on its size."""
    X = data.noise(3000, 20)
    options = {"init": X[:70], "max_iter": ITERATIONS, "tol": 0}
    work = count_on_emulator(lambda gpu: KMeans(70, device="cuda", **options).fit(gpu.to_device(X)))
    tiny = KMeans(2, init=X[:2], max_iter=1, device="cpu")
    return Work(launches=work.launches, waits=work.waits, host_seconds=_seconds(tiny.fit, X[:99]))


def _seconds(function: Callable[..., object], *arguments: object) -> float:
    def once() -> float:
        start = time.thread_time()
        function(*arguments)
        return time.thread_time() - start

    return min(once() for _ in range(5))


def stages(n: int, start: Floats, counts: Counts) -> Stages:
    """Scale a row's counts to `n` rows. Bytes follow from what each kernel reads and writes."""
    (k, d), fixed = start.shape, _host_side()
    n_groups = min(math.ceil(k / COLUMNS), MOST_GROUPS)
    code_bytes = math.ceil(2 * d / CHUNK) * CHUNK
    entries = n * counts.screened / (k / n_groups)  # of the groups' lists
    # A grouping's first pass takes the rows in slabs that stay in the cache for all groups.
    read_rows = entries - n * counts.n_groupings * (n_groups - 1)
    active = min(read_rows, n * PASSES)  # rows that fail any bound, at most
    table_bytes = 4 * n_groups * n * PASSES
    added = n * (1 + 2 * counts.moves) * (d + 1)  # values that enter or leave a cluster's sum
    kernels = {
        "checking and quantising": Work(memory_bytes=n * (8 * d + code_bytes + 16)),
        "listing": Work(memory_bytes=table_bytes + 20 * n * PASSES + 8 * active + 4 * entries),
        "screening": Work(
            int8_products=n * counts.screened * 1.5 * code_bytes,
            memory_bytes=read_rows * (code_bytes + 24 + SECTOR) + 8 * entries,
        ),
        "settling": Work(memory_bytes=8 * n * PASSES + active * (2 * SECTOR + 32)),
        "rechecking": Work(
            float32_terms=n * counts.rechecked * d * RECHECK_TERMS,
            memory_bytes=n * counts.rechecked * d * 4,
        ),
        # An atomic addition for each limb, which is no faster than memory.
        "sums": Work(
            float64_terms=4 * added,
            memory_bytes=8 * n * PASSES + (4 + 8 * _limbs_used(n, start)) * added,
        ),
        "inertia": Work(memory_bytes=n * (4 * d + 16)),
    }
    n_slabs = math.ceil(n * (20 * n_groups + 24) / SLAB_BYTES)
    n_cached = math.ceil(n * code_bytes / CACHED_BYTES) if n_groups > 1 else 0
    more_slabs = PASSES * (n_slabs - 1) + counts.n_groupings * max(n_cached - n_slabs, 0)
    # The host runs ahead of the card, so its launches spread over all the kernels' time.
    launches = Work(launches=(fixed.launches + 4 * more_slabs) / H100.seconds(kernels))
    grouping = counts.n_groupings * _seconds(compact_order, start, COLUMNS, k // n_groups)
    return {
        **{name: work + launches * H100.seconds({name: work}) for name, work in kernels.items()},
        "grouping": Work(host_seconds=grouping, bus_bytes=2 * start.nbytes),
        "Python and waits": Work(waits=fixed.waits, host_seconds=fixed.host_seconds),
    }


def _limbs_used(n: int, rows: Floats) -> float:
    """Return the mean number of limbs that a value of these rows takes."""
    grid = SumGrid.for_rows(n, cpu_backend().magnitudes(Points.of(rows)), rows.dtype, None)
    unit = 2.0 ** (grid.low + (grid.limbs - 1) * grid.width)
    return 1 + float(np.mean(np.fmod(rows.astype(np.float64), unit) != 0))


def _blobs(n: int, d: int, k: int) -> Stages:
    X, start = with_start(lambda: data.blobs(min(n, MOST_ROWS), d), k)
    return stages(n, start, follow_fit(X, start)[0])


def rows() -> list[Row]:
    flashlib = {
        (1_000_000, 64, 64): 0.28e-3,
        (200_000, 256, 256): 0.30e-3,
        (10_000_000, 128, 1024): 13e-3,
        (1_000_000, 768, 1024): 7e-3,
        (1_000_000, 128, 4096): 4.7e-3,
    }
    return [
        Row(
            f"Lloyd, {n:,} x {d}, k={k}, {ITERATIONS} iterations",
            functools.partial(_blobs, n, d, k),
            "FlashLib",
            Published(ITERATIONS * seconds),
            ratio=3,
            note=f"the centres' path is that of {MOST_ROWS:,} rows" * (n > MOST_ROWS),
        )
        for (n, d, k), seconds in flashlib.items()
    ]


def print_shares(k: int = 1024) -> None:
    sets = {
        "fashion": (data.fashion, 35),
        "blobs, 1M x 128": (lambda: data.blobs(MOST_ROWS, 128), 35),
        "blobs, 1M x 768": (lambda: data.blobs(MOST_ROWS, 768), 35),
        "tokens": (data.tokens, 75),
    }
    print("| data | screen | its limit | defining kernel | its limit |\n|---|---|---|---|---|")
    for name, (load, limit) in sets.items():
        counts, dense = follow_fit(*with_start(load, k))[0], k * PASSES
        screened, rechecked = counts.screened / dense, counts.rechecked / dense
        print(f"| {name} | {screened:.1%} | {limit}% | {rechecked:.4%} | 1% |", flush=True)


if __name__ == "__main__":
    print_shares()
