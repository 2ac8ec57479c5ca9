"""UMAP from the lists of neighbours to the map. `neighbors` counts the search."""

import functools

import numpy as np

from bench import data
from bench.model import Row, Stages, Work, count_on_emulator
from gpuclust import UMAP, nearest_neighbors
from gpuclust.backends import cpu_backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.families.umap import GROUP, PERIOD
from gpuclust.backends.records import Points
from gpuclust.neighbors.distances import EUCLIDEAN
from gpuclust.reduction.layout import degrees
from gpuclust.reduction.start import SPARE_PIVOTS, WALK_STEPS
from gpuclust.reduction.umap import NEWTON_STEPS, _fuzzy_graph

N_ROWS, D, K, N_EPOCHS, N_NEGATIVES = 1_000_000, 32, 15, 200, 5
COUNTED_ROWS = 10_000  # a row's edges and steps hardly depend on the number of rows
SECTOR = 32  # bytes, the least that a scattered read moves
EXP_TERMS = 20
NEWTON_PASSES = 13 * NEWTON_STEPS  # over eight bytes of each neighbour
GRAPH_PASSES = 40  # over eight bytes of each edge: two sorts, a merge and the array operations


def force_fmas(n_components: int) -> int:
    """The FMAs of one pull or push: its distance, its power and its move."""
    return 2 * n_components + 1


def force_terms(n_components: int) -> float:
    """With two differences, a product and a clip for each component, a division and an address."""
    return (force_fmas(n_components) + 6 * n_components + 25) / 2


def emulated_fit(X: np.ndarray, n_components: int, n_epochs: int) -> Work:
    model = UMAP(K, n_components, n_epochs=n_epochs, random_state=0, device="cuda")
    return count_on_emulator(lambda _: model.fit(X))


def graph_counts(X: np.ndarray) -> tuple[float, float]:
    """Return the edges of a row, and the steps that it takes in an epoch, on average."""
    graph, _ = _fuzzy_graph(cpu_backend(), Points.of(X), EUCLIDEAN, K, None)
    return len(graph.indices) / len(X), float(degrees(cpu_backend(), graph).mean())


def stages(n_components: int) -> Stages:
    edges, steps = (N_ROWS * count for count in graph_counts(data.blobs(COUNTED_ROWS, D)))
    slots, few = steps + N_ROWS / 2, data.blobs(2 * GROUP, D)  # a group's steps are rounded up
    search = count_on_emulator(lambda _: nearest_neighbors(few, K - 1, device="cuda"))
    fit, longer = (emulated_fit(few, n_components, n_epochs) for n_epochs in (0, 1))
    width = padded_width(n_components + SPARE_PIVOTS)
    passed = GRAPH_PASSES * edges + NEWTON_PASSES * N_ROWS * (K - 1)
    return {
        "graph": Work(
            float64_terms=N_ROWS * (K - 1) * NEWTON_STEPS * EXP_TERMS,
            memory_bytes=8 * passed + (4 + SECTOR) * PERIOD * slots,
            launches=(fit - search).launches,
            waits=(fit - search).waits,
            bus_bytes=4 * N_ROWS * n_components,
        ),
        "start": Work(
            float32_terms=N_ROWS * D * width,
            float64_terms=WALK_STEPS * edges * width,
            memory_bytes=WALK_STEPS * (edges * (12 + 8 * width) + N_ROWS * 16 * width),
        ),
        "epochs": Work(
            float32_terms=slots * (1 + N_NEGATIVES) * force_terms(n_components),
            memory_bytes=4 * slots + n_components * (SECTOR * steps + 12 * N_ROWS),
            launches=(longer - fit).launches,
            waits=(longer - fit).waits,
        )
        * N_EPOCHS,
    }


def rows() -> list[Row]:
    note = (
        "without the search for neighbours. Edges and steps are those of 10,000 rows, scaled. A "
        "partner's position counts as a read from memory, though an H100's cache would hold it"
    )
    return [
        Row(f"UMAP of 1M rows to {count} columns", functools.partial(stages, count), note=note)
        for count in (2, 5)
    ]
