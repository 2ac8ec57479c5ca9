"""The jobs of the box tree: exact neighbours with few features, and Ward's linkage."""

import collections
import contextlib
import time
from collections.abc import Callable
from unittest import mock

from bench import data
from bench.model import Published, Row, Stages, Work, count_on_emulator
from gpuclust import linkage, nearest_neighbors
from gpuclust.backends.cuda.tree import LEAF
from gpuclust.hierarchy.order import SMALLEST_RUN
from gpuclust.host.types import Float32s

N_ROWS, K = 1_000_000, 10
SORT_BYTES = 320  # for each item: the passes of Thrust's radix or merge sort, with their indices
#: A walk spends most of its instructions on tests, lists and shuffles. These are generous readings
#: of the kernels, in terms (two instructions) for each FMA.
WALK_TERMS, CLUSTER_TERMS, CLUSTER_FLOAT64_TERMS = 20, 50, 10
ROUND = Work(launches=29, waits=2)  # a tree, a search, and the choice of pairs
LEVEL = Work(launches=22, waits=2)  # of `spatial_order`, whose sorts wait
COMPACTION = Work(launches=22, waits=6)
SET_UP = Work(launches=70, waits=25)  # the checks, equal rows, the last chain's transfers
#: What the host does while the card waits, by the module that calls it.
HOST_STEPS = (
    "linkage.linkage_matrix",
    "rounds._Agglomeration.finish_on_host",
    "rounds.clamp",
    "rounds.joined",
    "rounds.renamed",
)


def neighbor_stages(n_rows: int, n_emulated: int) -> Stages:
    """Count the search of uniform noise among itself, from two smaller ones on the emulator."""

    def emulated(n: int) -> Work:
        return count_on_emulator(lambda gpu: nearest_neighbors(gpu.to_device(data.noise(n, 3)), K))

    small, levels = emulated(n_emulated), ((n_rows - 1) // LEAF).bit_length()
    more_levels = levels - ((n_emulated - 1) // LEAF).bit_length()
    # A further level adds no more FMAs to a query than the mean of the last three did.
    growth = (small.float32_terms - 8 * emulated(n_emulated // 8).float32_terms) / 3
    fmas = (small.float32_terms + growth * more_levels) / n_emulated
    return {
        "tree": Work(
            memory_bytes=n_rows * (levels * (SORT_BYTES + 100) + 100),
            launches=small.launches + 3.2 * more_levels,
            waits=small.waits + levels,
        ),
        "walk": Work(float32_terms=n_rows * fmas * WALK_TERMS, memory_bytes=n_rows * 16 * K),
    }


def ward_counts(X: Float32s) -> collections.defaultdict[str, float]:
    """Run Ward's linkage on the CPU, and count its rounds, its sorts and the host's seconds."""
    counts = collections.defaultdict[str, float](float)

    def spy(name: str, note: Callable[..., dict[str, float]]) -> object:
        patch = mock.patch(name, lambda *arguments: noted(*arguments))
        real, _ = patch.get_original()

        def noted(*arguments: object) -> object:
            start, result = time.thread_time(), real(*arguments)
            for key, value in note(time.thread_time() - start, *arguments).items():
                counts[key] += value
            return result

        return stack.enter_context(patch)

    def search(_: float, clusters: tuple[Float32s], *rest: Float32s) -> dict[str, float]:
        return {"rounds": 1, "clusters": len(clusters[0]), "queries": len(rest[-1])}

    def ordering(_: float, __: object, points: Float32s) -> dict[str, float]:
        levels = ((len(points) - 1) // SMALLEST_RUN).bit_length()
        return {"orders": 1, "levels": levels, "sorted": levels * len(points)}

    with contextlib.ExitStack() as stack:
        spy("gpuclust.backends.cpu.linkage.nearest_clusters", search)
        spy("gpuclust.hierarchy.rounds.spatial_order", ordering)
        for name in HOST_STEPS:
            spy(f"gpuclust.hierarchy.{name}", lambda seconds, *_: {"host": seconds})
        linkage(X, "ward", device="cpu")
    return counts


def ward_stages(n_rows: int, n_emulated: int) -> Stages:
    few = data.noise(n_emulated, 3)
    small = count_on_emulator(lambda gpu: linkage(gpu.to_device(few), "ward"))
    # Five more levels of the tree add at most two nodes of 32 boxes to a search.
    deeper = (n_rows.bit_length() - n_emulated.bit_length()) / 5 * 2 * LEAF * 3
    fmas_each = small.float64_terms / ward_counts(few)["queries"] + deeper
    counts = ward_counts(data.noise(n_rows, 3))
    fmas = fmas_each * counts["queries"]
    return {
        "set-up": SET_UP + Work(memory_bytes=n_rows * (SORT_BYTES + 400)),
        "order": LEVEL * counts["levels"] + COMPACTION * counts["orders"],
        "sorts": Work(memory_bytes=counts["sorted"] * (SORT_BYTES + 150)),
        "rounds": ROUND * counts["rounds"] + Work(memory_bytes=counts["clusters"] * 300),
        "searches": Work(
            float32_terms=fmas * CLUSTER_TERMS, float64_terms=fmas * CLUSTER_FLOAT64_TERMS
        ),
        "matrix": Work(bus_bytes=n_rows * 70, host_seconds=counts["host"]),
    }


def rows() -> list[Row]:
    return [
        Row(
            "exact kNN, 1M x 3",
            lambda: neighbor_stages(N_ROWS, 2**16),
            "FlashLib",
            Published(1.0),
            ratio=20,
            note="uniform noise, k=10. The FMAs are scaled from 65,536 rows on the emulator, and "
            f"each counts as {WALK_TERMS} terms for the instructions around it.",
        ),
        Row(
            "Ward linkage, 1M x 3",
            lambda: ward_stages(N_ROWS, 2**13),
            seconds=0.2,
            note="uniform noise. Rounds and sorts are counted at full size, and a search's FMAs "
            f"on 8,192 emulated rows; each counts as {CLUSTER_TERMS + CLUSTER_FLOAT64_TERMS} "
            "terms. The host's seconds are timed on this machine.",
        ),
    ]
