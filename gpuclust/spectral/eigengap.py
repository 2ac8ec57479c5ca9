"""Reading the number of clusters from a Laplacian's smallest eigenvalues."""

import numpy as np

from gpuclust.host.types import Float64s

#: In judging k clusters, eigenvalues far below this share of the one after 2k count as zero. So one
#: isolated group does not outweigh others that barely touch.
NEGLIGIBLE = 0.05


def eigengap_scores(eigenvalues: Float64s) -> Float64s:
    """Score the jump after each eigenvalue from 0 to 1. Entry ``k - 1`` is for k clusters.

    The jump is relative, since plain differences grow with k even where there are no clusters.
    Every connected graph jumps after its first eigenvalue, so one cluster scores 0.

    >>> int(eigengap_scores(np.array([0, 0.001, 0.002, 0.3, 0.4, 0.8])).argmax()) + 1
    3
    """
    later = eigenvalues[np.minimum(2 * np.arange(1, len(eigenvalues)), len(eigenvalues) - 1)]
    zero = NEGLIGIBLE * later + (1e-9 * eigenvalues[-1] or 1)
    scores = 1 - (eigenvalues[:-1] + zero) / (eigenvalues[1:] + zero)
    scores[:1] = 0
    return scores


def suggested_count(eigenvalues: Float64s, n_components: int) -> int:
    """Return the number of clusters after which the eigenvalues jump most."""
    if len(eigenvalues) < 3 or n_components >= len(eigenvalues):
        return max(1, len(eigenvalues) - 1)
    return int(eigengap_scores(eigenvalues).argmax()) + 1
