"""Spectral labels for several numbers of clusters, from one graph and one eigensolve."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backends import deliver
from gpuclust.backends.records import Array
from gpuclust.estimator import check_cluster_count
from gpuclust.graphs.sparse import device_witness
from gpuclust.spectral.estimator import SpectralClustering
from gpuclust.spectral.problem import open_problem


class Sweep(NamedTuple):
    eigenvalues: np.ndarray  #: one more than the largest count, if there are that many rows
    labels: list[Array]  #: for each count


def sweep(model: SpectralClustering, X: Any, counts: Sequence[int]) -> Sweep:
    """`model` gives every parameter but `n_clusters`, and is not changed."""
    matrix = model._matrix(X)
    n, witness = matrix.shape[0], device_witness(matrix)
    largest, n_vectors = max(check_cluster_count("k", k, n) for k in counts), model._n_vectors(n)
    settings, (solver_seed, label_seed) = model._settings(n), model._seeds()
    count = min(largest + 1, n)
    with open_problem(matrix, settings, count, model.device, model.verbose) as problem:
        found = problem.solve(max(count, n_vectors or 0), solver_seed)
        labels = [problem.labels(found, k, n_vectors or k, label_seed) for k in counts]
        return Sweep(found.values[:count], [deliver(problem.backend, a, witness) for a in labels])
