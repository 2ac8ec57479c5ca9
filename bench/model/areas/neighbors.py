"""Exact neighbours with many features, and the silhouette."""

import collections
import functools
import math
from types import SimpleNamespace
from unittest import mock

import numpy as np

from bench import data
from bench.model import Published, Row, Stages, Work, count_on_emulator
from bench.parts.silhouette import labelled
from gpuclust import metrics
from gpuclust.backends import cpu_backend
from gpuclust.backends.cpu import mean_distances
from gpuclust.backends.cpu.quantise import quantise
from gpuclust.backends.cuda import screened_search as card
from gpuclust.backends.cuda.distances import TILE, pair_terms
from gpuclust.backends.cuda.launch import TERMS_PER_PROCESSOR, Gpu
from gpuclust.backends.cuda.quantise import CHUNK, Codes
from gpuclust.backends.families.mean_distances import RowsByCluster
from gpuclust.backends.neighbors import Neighbors, Query, scattering_stride
from gpuclust.backends.quantised import SLACK, SQUARE, STEP, example_rows
from gpuclust.backends.records import Metric, Points
from gpuclust.host.types import Float32s, Float64s, Indices, Labels
from gpuclust.metrics.separation import MOST_ROWS
from gpuclust.neighbors.distances import EUCLIDEAN

N_ROWS, K = 1_000_000, 10
PROCESSORS = 132  # of an H100
SET_UP = Work(launches=37, waits=9)  # the checks of the input, the search for equal rows, the rule
TABLE_PASSES = 12  # reads and writes of the silhouette's table of bounds


class CountingCard(Gpu):
    """Takes the real search's launches, and follows some of its queries through them on the CPU."""

    def __init__(self, X: Float32s, k: int, n_followed: int) -> None:
        self.xp, self.terms_per_launch = np, TERMS_PER_PROCESSOR * PROCESSORS
        self.driver = SimpleNamespace(card=SimpleNamespace(processors=PROCESSORS))
        self.counts, self._k = collections.Counter[str](), k
        host, points, (n, d) = cpu_backend(), Points.of(X), X.shape
        sample = points[:: math.ceil(n / card.SAMPLED_COLUMNS)]
        near = host.distances(points[example_rows(n)], sample, Metric()).astype(float)
        nearest = np.where(near > 0, near, np.inf).min(axis=1)
        quantiser = card.neighbor_quantiser(X[example_rows(n)], nearest)
        order = np.arange(n) * scattering_stride(n) % n
        shape = Codes(None, None, n, math.ceil(d / CHUNK), 8)
        self.screen = card.Screen(quantiser, None, shape, order, X)

        # For each followed query and each column: the bound, and the square that it bounds.
        self._followed = np.linspace(0, n - 1, n_followed).astype(int)
        rows, (codes, terms) = order[self._followed], quantise(points, quantiser, np.int8)
        own = codes[rows] * terms[rows, STEP, None]
        products = np.hstack([own @ part.T for part in np.array_split(codes, 64)]) * terms[:, STEP]
        low = terms[:, SQUARE] - terms[:, SLACK]
        factor = (1 - quantiser.tolerance) / quantiser.scale**2
        self._bounds = ((low[rows, None] + low - 2 * products) * factor)[:, order]
        self._squares = host.distances(points[rows], points, Metric())[:, order]
        self._bounds[np.arange(n_followed), self._followed] = np.nan  # never its own candidate
        self._best = np.full((n_followed, k), np.inf)
        self._listed: dict[int, dict[int, Indices]] = {}  # by list, and then by followed query

    def launch(self, variant: object, name: str, blocks: int, *arguments: object) -> None:
        if blocks:
            self.counts[name] += 1
            if name != "start_tests":
                getattr(self, name)(*arguments[-4:])

    def list_candidates(
        self, columns: tuple[int, ...], _: object, lists: card.Lists, mirror: card.Lists
    ) -> None:
        n, side, (start, stop, *_) = self._squares.shape[1], card.WARP_SIDE, columns
        warps = np.arange(lists.first, lists.stop, side)
        tiles = -(-(np.minimum(warps + stop, n) - (warps + start)).clip(0) // side)
        self.counts["pairs"] += int(tiles.sum()) * side * side
        self.counts["mirrored pairs"] += int(tiles.sum()) * side * side * (start > 0)
        ahead = self._listed[id(lists.counts)] = {}
        behind = self._listed[id(mirror.counts)] = {}
        for i, query in enumerate(self._followed):
            warp = query // side * side
            if lists.first <= query < lists.stop:
                ahead[i] = self._open(i, warp + start, warp + stop)
            first, last = max(warp + side - stop, lists.first), min(warp + side - start, lists.stop)
            if start and first < last:
                behind[i] = self._open(i, first, last)

    def _open(self, i: int, start: int, stop: int) -> Indices:
        return start + np.flatnonzero(self._bounds[i, start:stop] <= self._best[i, -1])

    def rank_candidates(self, lists: card.Lists, _: object, __: float, crowded: Indices) -> None:
        share = self._squares.shape[1] / len(self._followed)
        for i, columns in self._listed[id(lists.counts)].items():
            assert len(columns) <= lists.capacity, "an overflow is not modelled"
            self.counts["candidates"] += len(columns) * share
            self.counts["lists"] += (len(columns) > 0) * share
            crowded += int(share) * (2 * len(columns) > lists.capacity)
            self._best[i] = np.sort(np.append(self._best[i], self._squares[i, columns]))[: self._k]


def search_stages(X: Float32s, k: int, n_followed: int) -> Stages:
    """Count the screened search of `X` among its own rows."""
    gpu, (n, d) = CountingCard(X, k, n_followed), X.shape
    index = SimpleNamespace(points=Points.of(X), metric=EUCLIDEAN)
    out = Neighbors(np.empty((n, k), X.dtype), np.empty((n, k), np.int32))
    search = card.ScreenedSearch(gpu, index, gpu.screen, Query(k), out)
    with mock.patch.object(search, "_round", wraps=search._round) as rounds:
        search.run()
    counts, length = gpu.counts, gpu.screen.codes.n_chunks * CHUNK
    return {
        "set-up": SET_UP + Work(memory_bytes=4 * X.nbytes + n * length),
        "products and their tests": Work(
            int8_products=counts["pairs"] * length,
            float32_terms=counts["pairs"] + counts["mirrored pairs"],
            # As if no block found its columns in the second-level cache.
            memory_bytes=counts["pairs"] / card.THREADS * (length + 16),
            launches=counts["list_candidates"] + rounds.call_count,
            waits=rounds.call_count,
        ),
        "candidates": Work(
            float32_terms=counts["candidates"] * d,
            memory_bytes=(counts["candidates"] + counts["lists"]) * (4 * d + 8)
            + counts["lists"] * (16 * k + 64),
            launches=counts["rank_candidates"],
        ),
    }


def silhouette_pairs(X: Float32s, labels: Labels, n_scored: int) -> tuple[float, float]:
    """Return the pairs that the silhouette measures, and the same in whole tiles of members."""
    measure, counts = mean_distances.mean_distances, np.zeros(2)

    def counted(
        points: Points, metric: Metric, clusters: RowsByCluster, visits: RowsByCluster
    ) -> Float64s:
        sizes = np.diff(clusters.starts)
        for i, members in enumerate([sizes, -(-sizes // TILE) * TILE]):
            counts[i] += np.diff(visits.starts) @ members
        return measure(points, metric, clusters, visits)

    with mock.patch.object(mean_distances, "mean_distances", counted):
        metrics.silhouette_estimate(X, labels, sample_size=n_scored, device="cpu")
    pairs, in_tiles = (counts * len(X) / n_scored).tolist()
    return pairs, in_tiles


def silhouette_stages(n_rows: int, d: int, k: int) -> Stages:
    X, labels = labelled(functools.partial(data.blobs, n_rows, d), n_rows, k)
    pairs, n_blocks = silhouette_pairs(X, labels, 4000)[1], math.ceil(n_rows / MOST_ROWS)
    few = X[:5000], np.arange(5000) % 3

    def on_emulator(n_scored: int, block: int) -> Work:
        with mock.patch("gpuclust.metrics.separation.MOST_ROWS", block):
            options = {"sample_size": n_scored, "device": "cuda"}
            return count_on_emulator(lambda _: metrics.silhouette_estimate(*few, **options))

    one, two = on_emulator(2, 2), on_emulator(4, 2)
    calls = one + (two - one) * (n_blocks - 1)
    return {
        "bounds": Work(
            float64_terms=n_rows * k * pair_terms(Points.of(X), EUCLIDEAN),
            memory_bytes=8 * TABLE_PASSES * n_rows * k,
            launches=calls.launches,
            waits=calls.waits,
        ),
        "distances": Work(float32_terms=pairs * (pair_terms(Points.of(X), EUCLIDEAN) + 0.5)),
    }


def rows() -> list[Row]:
    return [
        Row(
            "exact kNN, 1M x 128",
            lambda: search_stages(data.noise(N_ROWS, 128), K, n_followed=32),
            "FlashLib",
            Published(1.0),
            ratio=2,
            note="uniform noise, k=10. The real search plans the launches, and the candidates are "
            "those of 32 queries among all rows. Only the FMAs of a product's test count as terms; "
            "the loop's 11 instructions a pair would take 0.38 s at half an H100's issue rate.",
        ),
        Row(
            "silhouette, 1M x 8",
            lambda: silhouette_stages(N_ROWS, 8, 100),
            seconds=0.1,
            note="overlapping blobs in 100 k-means clusters. The pairs are those of 4,000 rows "
            "among all. A root's ten instructions and its addition count as 5.5 terms.",
        ),
    ]
