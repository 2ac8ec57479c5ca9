"""Approximate neighbours. The search is the same on every back end, so the CPU's run is counted."""

import collections
from collections.abc import Callable
from unittest import mock

import numpy as np

from bench import data
from bench.model import Row, Stages, Work
from gpuclust import nearest_neighbors
from gpuclust.backends.cpu import nndescent as kernels
from gpuclust.backends.cuda.nndescent import SIDE
from gpuclust.backends.cuda.quantise import CHUNK
from gpuclust.backends.families.nndescent import REVERSE, Groups
from gpuclust.backends.quantised import Quantised
from gpuclust.backends.records import Metric, Points
from gpuclust.host.threads import round_up
from gpuclust.host.types import Int32s, Int64s, Numbers
from gpuclust.neighbors.recall import RecallSample

SECTOR = 32  #: bytes that a scattered read or an atomic moves
SORT_PASSES = 16  # a radix sort of 64-bit keys reads and writes them eight times
#: The array operations around each kernel, and the exact search of a sample.
LEVEL, JOIN, RANK = (
    Work(launches=50, waits=3),
    Work(launches=20, waits=3),
    Work(launches=30, waits=2),
)
SAMPLE = Work(launches=120, waits=25)


def descent_stages(search: Callable[[], object], n: int, d: int) -> Stages:
    """Run a search of `n` rows on the CPU, and return what a card would do in its place."""
    stages, length = collections.defaultdict[str, Work](Work), round_up(d, CHUNK)
    pivots, join, ranked, grow = (
        kernels.nearest_pivots,
        kernels.join,
        kernels.ranked,
        RecallSample.grow,
    )

    def count_level(coded: Quantised, cells: Groups, chosen: Int32s) -> Int32s:
        stages["splitting cells"] += LEVEL + Work(
            int8_products=int(np.sum(-(-cells.sizes // SIDE))) * SIDE * SIDE * length,
            memory_bytes=int(cells.sizes.sum()) * (length + SECTOR) + 8 * n * (SORT_PASSES + 24),
        )
        return pivots(coded, cells, chosen)

    def count_join(coded: Quantised, groups: Groups, lists: Int64s, are_disjoint: bool) -> None:
        strips, across, width = -(-groups.n_new // SIDE), -(-groups.sizes // SIDE), lists.shape[1]
        tiles = int(np.sum(strips * across - strips * (strips - 1) // 2))
        members = int(groups.sizes[groups.n_new > 0].sum())
        stages["leaves" if are_disjoint else "rounds"] += JOIN + Work(
            int8_products=tiles * SIDE * SIDE * length,
            float32_terms=tiles * SIDE * SIDE * 2 * width,
            memory_bytes=members * (length + SECTOR + 16 * width)
            + (not are_disjoint) * n * (width * 3 * SECTOR + 28 * (width + REVERSE)),
        )
        join(coded, groups, lists, are_disjoint)

    def count_ranking(
        points: Points, metric: Metric, lists: Int64s, rows: Int32s, k: int
    ) -> object:
        pairs = len(rows) * lists.shape[1]
        stages["defining distances"] += RANK + Work(
            float32_terms=pairs * d * 16,
            memory_bytes=pairs * (d * points.data.itemsize + 16 * SORT_PASSES),
        )
        return ranked(points, metric, lists, rows, k)

    def count_sample(sample: RecallSample, size: int) -> None:
        pairs = (size - len(sample._rows)) * n
        stages["exact search of the sample"] += SAMPLE + Work(
            int8_products=pairs * length,
            float32_terms=pairs,
            memory_bytes=n * (16 * d + 4 * length),
        )
        grow(sample, size)

    with (
        mock.patch.multiple(
            kernels, nearest_pivots=count_level, join=count_join, ranked=count_ranking
        ),
        mock.patch.object(RecallSample, "grow", count_sample),
    ):
        search()
    return dict(stages)


def _stages(X: Numbers) -> Stages:
    stages = descent_stages(lambda: nearest_neighbors(X, 15, recall=0.95, device="cpu"), *X.shape)
    return {"set-up": Work(memory_bytes=5 * X.nbytes, launches=37, waits=9), **stages}


def rows() -> list[Row]:
    return [
        Row(
            "kNN at recall 0.95, 1M x 384",
            lambda: _stages(data.embeddings(1_000_000)),
            note="float16 embeddings, k=15, at full size. Products are exact. A group's rows and "
            "lists are taken to come from memory once, each offer to walk a whole list at a term "
            "a place, and a gathered float16 term to cost sixteen. Contention of atomics is not "
            "modelled.",
        )
    ]
