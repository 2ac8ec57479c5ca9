"""One coarser level of smoothed-aggregation multigrid, built on the host.

A level is a definite matrix A with a positive vector q that it almost annihilates. Then
``-A[i, j] q[i] q[j]`` is the weight of an edge, and small energy means a smooth multiple of q.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gpuclust.host.jit import kernel

#: The smoother's step W is this over each row's absolute sum, so W A has its eigenvalues in
#: (0, 1.6]. Below 2 the cycle is definite, and 1.6 damps the upper three quarters most evenly.
STEP = 1.6
DOMINANT = 0.1  #: rows whose edges add up to less of the diagonal are left to the smoother


class Smoother(NamedTuple):
    steps: np.ndarray  #: W
    matrix: sparse.csr_array  #: I - W A
    heaviest: np.ndarray  #: each node's heaviest edge; 0 if the node needs no coarser level


def smoother_of(matrix: sparse.csr_array, null: np.ndarray) -> Smoother:
    steps, heaviest, values = np.empty_like(null), np.empty_like(null), np.empty_like(matrix.data)
    _smoother(matrix.indptr, matrix.indices, matrix.data, null, steps, heaviest, values)
    return Smoother(
        steps, sparse.csr_array((values, matrix.indices, matrix.indptr), matrix.shape), heaviest
    )


@kernel
def _smoother(
    indptr: Any, indices: Any, values: Any, null: Any, steps: Any, heaviest: Any, out: Any
) -> None:
    for row in range(len(null)):
        total = most = own = 0.0
        entries = range(np.uint64(indptr[row]), np.uint64(indptr[row + 1]))
        for entry in entries:
            term = values[entry] * null[np.uint32(indices[entry])]
            total += abs(term)
            most = -term if -term > most else most
            own = term if term > own else own
        step = STEP * null[row] / total if total > 0 else 0.0
        steps[row] = step if total > 0 else 1.0
        heaviest[row] = most * null[row] if total - own > DOMINANT * own else 0.0
        for entry in entries:
            out[entry] = (indices[entry] == row) - step * values[entry]


def aggregate(
    matrix: sparse.csr_array, null: np.ndarray, heaviest: np.ndarray, strong: float
) -> tuple[sparse.csr_array, np.ndarray]:
    """Orthonormal columns, each `null` on a few strongly linked nodes; and the coarse `null`.

    An edge is strong if it has more than that share of the heaviest weight at both its ends.
    """
    labels, joined = np.full(len(null), -1, np.int32), np.empty(len(null), np.int32)
    count = _aggregate(
        matrix.indptr, matrix.indices, matrix.data, null, heaviest, strong, labels, joined
    )
    inside = joined >= 0
    joined, values = joined[inside], null[inside]
    lengths = np.sqrt(np.bincount(joined, values * values, count))
    indptr = np.zeros(len(null) + 1, np.int32)
    np.cumsum(inside, out=indptr[1:])
    return sparse.csr_array((values / lengths[joined], joined, indptr), (len(null), count)), lengths


@kernel
def _aggregate(
    indptr: Any,
    indices: Any,
    values: Any,
    null: Any,
    heaviest: Any,
    strong: float,
    labels: Any,
    joined: Any,
) -> int:
    """A node whose strong neighbours are all free takes them. The rest follow their edges."""
    count = 0
    for row in range(len(null)):
        if labels[row] >= 0 or heaviest[row] == 0:
            continue
        n_strong = 0
        for entry in range(indptr[row], indptr[row + 1]):
            other = indices[entry]
            if -values[entry] * null[other] * null[row] > strong * max(
                heaviest[row], heaviest[other]
            ):
                if labels[other] >= 0:
                    n_strong = 0
                    break
                joined[n_strong] = other
                n_strong += 1
        if n_strong:
            labels[row] = count
            for i in range(n_strong):
                labels[joined[i]] = count
            count += 1
    for row in range(len(null)):
        node = row
        # Unless a step ends in an aggregate it ends at a far heavier node, so there is no cycle.
        while labels[node] < 0 and heaviest[node] > 0:
            best, target = strong * heaviest[node], -1
            for entry in range(indptr[node], indptr[node + 1]):
                other = indices[entry]
                weight = -values[entry] * null[other] * null[node]
                if weight > best and (labels[other] >= 0 or strong * heaviest[other] >= weight):
                    best, target = weight, other
            if target < 0 or (labels[target] < 0 and heaviest[target] <= heaviest[node]):
                break
            node = target
        joined[row] = labels[node]
    return count
