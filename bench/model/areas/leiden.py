"""Leiden on a given graph of 15 neighbours."""

import collections
import time
from unittest import mock

import numpy as np
from scipy import sparse

from bench import data
from bench.model import Row, Stages, Work
from gpuclust import Leiden, kneighbors_graph
from gpuclust.backends.base import Backend
from gpuclust.backends.cpu.leiden.moves import CpuMover, Sweep
from gpuclust.backends.families.leiden import ROUNDS, Network
from gpuclust.community import leiden
from gpuclust.host.workspace import Workspace

N_ROWS = 300_000
SWEEP_LAUNCHES = 3 * ROUNDS + 1
#: The array operations and waits of a level beside its sweeps, and of checking the matrix.
LEVEL, CHECKS = Work(launches=60, waits=8), Work(launches=45, waits=13)
VISIT_BYTES = 12 + 32  # for an edge: itself, and a sector for its label
SORT_BYTES = 8 * 32 + 150  # eight radix passes over a key and an index, and the gathers around them


def count(graph: sparse.csr_array) -> Stages:
    """Fit on the CPU, and count what the levels that stay on a card ask of it."""
    stages: Stages = collections.defaultdict(Work)
    run, improve, on_host = CpuMover._run, leiden._improve, False

    def counted_sweep(mover: CpuMover, sweep: Sweep) -> int:
        if not on_host:
            edges = int(np.diff(mover._network.indptr)[sweep.active > 0].sum())
            visits = Work(float64_terms=2 * edges, memory_bytes=VISIT_BYTES * edges)
            stages["sweeps"] += visits + Work(
                launches=SWEEP_LAUNCHES, waits=not len(sweep.communities)
            )
        return run(mover, sweep)

    def counted_level(
        backend: Backend, network: Network, start: leiden.Communities, search: leiden.Search
    ) -> leiden.Communities:
        nonlocal on_host
        size = leiden._size(network)
        if on_host or size >= leiden.LAUNCH_SIZE:
            if not on_host and size > search.restart_size:
                stages["aggregating"] += LEVEL + Work(
                    memory_bytes=SORT_BYTES * len(network.indices)
                )
            return improve(backend, network, start, search)
        on_host, began = True, time.thread_time()
        found = improve(backend, network, start, search)
        on_host, seconds = False, time.thread_time() - began
        stages["small levels"] += Work(
            launches=2, waits=6, bus_bytes=12 * size, host_seconds=seconds
        )
        return found

    with (
        mock.patch.object(CpuMover, "_run", counted_sweep),
        mock.patch.object(leiden, "_improve", counted_level),
        Workspace(threads=1).active(),
    ):
        Leiden(affinity="precomputed", random_state=0, device="cpu").fit(graph)
    # The graph goes up, is transposed to be compared, and comes back as `affinity_matrix_`.
    stages["checks"] = CHECKS + Work(memory_bytes=SORT_BYTES * graph.nnz, bus_bytes=24 * graph.nnz)
    return dict(stages)


def _blobs() -> Stages:
    graph = kneighbors_graph(data.blobs(N_ROWS, 8), 15, symmetry="symmetric", device="cpu")
    count(graph[:5000, :5000])  # so that no compiling is timed
    return count(graph)


def rows() -> list[Row]:
    note = (
        "run at full size on the CPU. The emulator confirms the launches and waits. Levels that "
        "are too small for a card are timed on one thread of this machine"
    )
    return [Row("Leiden, graph of 300,000 x 15 neighbours", _blobs, note=note)]
