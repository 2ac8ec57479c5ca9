"""Plain dense versions of the definitions, and graphs whose spectra are known."""

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import cdist

KINDS = ("random_walk", "symmetric", "unnormalized")


def laplacian(A, kind):
    sums = A.sum(axis=1)
    plain, safe = np.diag(sums) - A, np.where(sums > 0, sums, 1)
    if kind == "random_walk":
        return plain / safe[:, None]
    return plain / np.sqrt(np.outer(safe, safe)) if kind == "symmetric" else plain


def eigenvalues(A, kind, count):
    matrix = laplacian(A, "symmetric" if kind == "random_walk" else kind)
    return linalg.eigvalsh(matrix, subset_by_index=(0, count - 1))


def neighbor_affinity(X, k, metric="euclidean"):
    distances, G = cdist(X, X, metric), np.zeros((len(X), len(X)))
    np.fill_diagonal(distances, -1)
    np.put_along_axis(G, distances.argsort(axis=1, kind="stable")[:, :k], 1, axis=1)
    return (G + G.T) / 2


def joined_components(distances, components, k):
    labels = components.copy()
    while len(names := np.unique(labels)) > k:
        inside = labels == min(names, key=lambda name: (labels == name).sum())
        exits = np.where(inside[:, None] & ~inside, distances, np.inf)
        joined = inside | (labels == labels[exits.argmin() % len(labels)])
        labels[joined] = labels[joined].min()
    return labels


def path(n):
    """A graph, and the eigenvalues of its D - A."""
    graph = sparse.diags_array([np.ones(n - 1)] * 2, offsets=[1, -1], format="csr")
    return graph, 4 * np.sin(np.pi * np.arange(n) / (2 * n)) ** 2


def cycle(n):
    step = sparse.csr_array((np.ones(n), (np.arange(n), (np.arange(n) + 1) % n)))
    return step + step.T, np.sort(4 * np.sin(np.pi * np.arange(n) / n) ** 2)


def grid(n, dimensions=2):
    line, values = graph, total = path(round(n ** (1 / dimensions)))
    for _ in range(dimensions - 1):
        graph, total = sparse.kronsum(graph, line, format="csr"), np.add.outer(total, values)
    return graph, np.sort(total, axis=None)


def cube(n):
    return grid(n, 3)
