"""Spectral clustering of two connected circles, 1M x 2."""

import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import Callable, Iterator, Sequence
from unittest import mock

import numba
import numpy as np

from bench.model import Row, Stages, Work, count_on_emulator
from bench.parts.spectral import circles
from gpuclust import SpectralClustering
from gpuclust.backends import cpu_backend
from gpuclust.backends.cpu import multigrid, spectral
from gpuclust.backends.cuda.launch import THREADS
from gpuclust.backends.cuda.multigrid import PRODUCT_TERMS, ROUNDS_PER_WAIT
from gpuclust.backends.records import Graph
from gpuclust.host.types import Float64s, Int32s
from gpuclust.kmeans import lloyd
from gpuclust.linalg import eigensolver
from gpuclust.rows.base import Rows
from gpuclust.spectral import geometry, problem

N_ROWS, SMALL = 1_000_000, 800
SORT_BYTES = 8 * 32  # for each key of an argsort: eight radix passes move it and its index
SEARCH_STEP = 10e-6  # seconds: a dozen dependent reads of memory, by one block
WALK_SLOWDOWN = 16  # a walk's lists and box tests, over its distance terms alone
#: Where each stage of a fit starts. All the rest is the stage "graph".
STAGES = {
    "neighbours": (geometry.Features, "neighbors"),
    "multigrid": (eigensolver, "Multigrid"),
    "LOBPCG": (eigensolver, "lobpcg"),
    "k-means": (problem, "kmeans_labels"),
}


def fit(X: Float64s, device: str) -> None:
    SpectralClustering(2, affinity="nearest_neighbors", random_state=0, device=device).fit(X)


@contextlib.contextmanager
def _wrapped(wrappers: dict[tuple[object, str], Callable[..., object]]) -> Iterator[None]:
    """Replace each named function f by ``wrapper(f, *arguments)``."""
    with contextlib.ExitStack() as stack:
        for (home, name), wrapper in wrappers.items():
            original = getattr(home, name)
            call = lambda *given, f=original, wrapper=wrapper: wrapper(f, *given)  # noqa: E731
            stack.enter_context(mock.patch.object(home, name, call))
        yield


def emulated_stages(X: Float64s) -> Stages:
    stages: Stages = {}

    def counting(stage: str) -> Callable[..., object]:
        def wrapper(function: Callable[..., object], *arguments: object) -> object:
            results = []
            stages[stage] = count_on_emulator(lambda _: results.append(function(*arguments)))
            return results[0]

        return wrapper

    with _wrapped({place: counting(stage) for stage, place in STAGES.items()}):
        whole = count_on_emulator(lambda _: fit(X, "cuda"))
    return stages | {"graph": whole - sum(stages.values(), Work())}


@numba.njit
def decision_rounds(matrix: Graph, smooth: Float64s, heaviest: Float64s, share: float) -> Int32s:
    """Return the round of ``claim_sets`` in which each row takes its set or gives up."""
    rounds, taken, contested = np.zeros((3, len(smooth)), np.int32)
    for row in range(len(smooth)):
        entries = slice(matrix.indptr[row], matrix.indptr[row + 1])
        others = matrix.indices[entries]
        weights = -matrix.weights[entries] * smooth[others] * smooth[row]
        strong = others[weights > share * np.maximum(heaviest[row], heaviest[others])]
        if len(strong) and heaviest[row]:
            members = np.append(strong, np.int32(row))
            lost = taken[members][taken[members] > 0]
            last_claim = lost.min() if len(lost) else contested[members].max() + 1
            contested[members] = np.maximum(contested[members], last_claim)
            rounds[row] = last_claim + (len(lost) > 0)
            if not len(lost):
                taken[members] = last_claim
    return rounds


def search_steps(graph: Graph, nodes: Int32s) -> int:
    """Return the batches of the card's breadth-first search of a connected graph."""
    places = np.argsort(nodes)
    reached = np.maximum.reduceat(places[graph.indices], graph.indptr[:-1])[nodes]
    tails, head, tail, steps = np.maximum.accumulate(reached) + 1, 0, 1, 0
    while tail < len(nodes):
        head = min(head + THREADS, tail)
        tail, steps = tails[head - 1], steps + 1
    return steps


def host_counts(X: Float64s) -> collections.Counter[str]:
    """Fit on the CPU, which makes the same calls as a card, and count what they would ask of it."""
    counts: dict[str, float] = collections.Counter()

    def block_call(fmas: float, n_bytes: float) -> None:
        if counts["in LOBPCG"]:
            counts.update({"block calls": 1, "block FMAs": fmas, "block bytes": n_bytes})

    def product(f: Callable[..., None], A: Graph, x: Float64s, out: Float64s, *base: Float64s):
        moved = 12 * len(A.indices) + 8 * A.n_rows + x.nbytes + out.nbytes * (1 + bool(base))
        block_call(len(A.indices) * x.shape[1], moved)
        return f(A, x, out, *base)

    def gram(f: Callable[..., Float64s], lefts: Sequence[Float64s], right: Float64s):
        size = sum(left.size for left in lefts)
        block_call(size * right.shape[1], 8 * size + right.nbytes)
        return f(lefts, right)

    def update(f: Callable[..., None], blocks: list[Float64s], by: Float64s, outs: list[Float64s]):
        block_call(len(outs[0]) * by.size, 8 * len(outs[0]) * sum(by.shape))
        return f(blocks, by, outs)

    def multiply(f: Callable[..., Graph], left: Graph, right: Graph):
        terms = int(np.diff(right.indptr)[left.indices].sum())
        counts.update({"product terms": terms, "product chunks": math.ceil(terms / PRODUCT_TERMS)})
        return f(left, right)

    def aggregate(f: Callable[..., Int32s], matrix: Graph, *level: Float64s):
        rounds = decision_rounds(matrix, *level)
        launched = math.ceil(max(rounds.max(), 1) / ROUNDS_PER_WAIT) * ROUNDS_PER_WAIT
        counts.update({"rounds": launched, "level entries": len(matrix.indices)})
        counts["claims"] += int(rounds.astype(np.int64) @ np.diff(matrix.indptr))
        counts["round rows"] += launched * matrix.n_rows
        return f(matrix, *level)

    def search(f: Callable[..., Int32s], graph: Graph):
        counts["search steps"] += search_steps(graph, nodes := f(graph))
        counts["entries"] += len(graph.indices)
        return nodes

    def solve(f: Callable[..., object], *arguments: object):
        counts["in LOBPCG"], start = 1, time.thread_time()
        found = f(*arguments)
        counts["in LOBPCG"], counts["LOBPCG seconds"] = 0, time.thread_time() - start
        return found

    def iterate(f: Callable[..., Iterator[object]], rows: Rows, *rest: object):
        for state in f(rows, *rest):
            counts.update({"assignments": 1, "assigned rows": rows.n_rows})
            yield state

    cpu = cpu_backend()
    wrappers = {
        (cpu, "sparse_product"): product,
        (cpu, "block_gram"): gram,
        (cpu, "block_update"): update,
        (multigrid, "multiply"): multiply,
        (multigrid, "aggregate"): aggregate,
        (spectral, "breadth_first_order"): search,
        (eigensolver, "lobpcg"): solve,
        (lloyd, "iterates"): iterate,
    }
    with _wrapped(wrappers):
        fit(X, "cpu")
    return counts


def stages(n_rows: int) -> Stages:
    """Count the large fit's work on the CPU, and scale the small one's launches and waits by it."""
    few = circles(SMALL, 0.1)[0]
    small, growth = emulated_stages(few), n_rows / SMALL
    fit(few, "cpu")  # loads the kernels, which the host's time must not include
    base, full = host_counts(few), host_counts(circles(n_rows, 0.05)[0])

    def calls(stage: str, factor: float, **large: float) -> Work:
        work = small[stage] * factor
        return Work(launches=work.launches, waits=work.waits, bus_bytes=work.bus_bytes, **large)

    def ratio(name: str) -> float:
        return full[name] / base[name]

    depth, rounds = math.log2(n_rows / 32), Work(launches=2, waits=1 / ROUNDS_PER_WAIT)
    small["multigrid"] -= rounds * base["rounds"]
    return {
        "neighbours": calls(
            "neighbours",
            depth / math.log2(SMALL / 32),
            float64_terms=WALK_SLOWDOWN * growth * small["neighbours"].float64_terms,
            memory_bytes=growth * small["neighbours"].memory_bytes + depth * n_rows * SORT_BYTES,
        ),
        "graph": calls(
            "graph",
            1,
            memory_bytes=growth * small["graph"].memory_bytes + full["entries"] * SORT_BYTES,
        )
        + Work(bus_bytes=n_rows * (16 + 16 + 4)),  # the rows in, and the embedding and labels out
        "breadth-first order": Work(host_seconds=full["search steps"] * SEARCH_STEP),
        # A claim reads a member, its founder and its claim, and updates the claim. None is cached.
        "aggregates": dataclasses.replace(
            rounds * full["rounds"], memory_bytes=36 * full["claims"] + 2 * full["round rows"]
        ),
        "coarse levels": calls(
            "multigrid",
            ratio("product chunks"),
            memory_bytes=full["product terms"] * (SORT_BYTES + 128) + 200 * full["level entries"],
        ),
        "LOBPCG": calls(
            "LOBPCG",
            ratio("block calls"),
            float64_terms=full["block FMAs"],
            memory_bytes=full["block bytes"],
            host_seconds=base["LOBPCG seconds"] * ratio("block calls"),
        ),
        "k-means": calls(
            "k-means", max(ratio("assignments"), 1), memory_bytes=64 * full["assigned rows"]
        ),
    }


def rows() -> list[Row]:
    note = (
        "connected circles, k=2, 10 neighbours. Products, rounds and steps are counted in the "
        "whole fit on the CPU. Launches, waits and the neighbour search are the emulator's at "
        f"{SMALL} rows, scaled. The breadth-first search runs on the card but is bound by latency, "
        "so it is entered as host time. LOBPCG's host time is all of the small fit's, scaled"
    )
    return [Row("Spectral, 1M x 2", lambda: stages(N_ROWS), seconds=0.4, note=note)]
