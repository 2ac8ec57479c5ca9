"""Reading the number of clusters from a Laplacian's smallest eigenvalues."""

import numpy as np

#: Eigenvalues far below this share of the largest one given all count as zero.
NEGLIGIBLE = 0.001


def eigengap_scores(eigenvalues: np.ndarray) -> np.ndarray:
    """How large a jump follows each eigenvalue, from 0 to 1: entry ``k - 1`` scores k clusters.

    The jump is relative, since plain differences grow with k even where there are no clusters.
    Every connected graph jumps after its first eigenvalue, so one cluster scores 0.

    >>> int(eigengap_scores(np.array([0, 0.001, 0.002, 0.3, 0.4, 0.8])).argmax()) + 1
    3
    """
    raised = eigenvalues + (NEGLIGIBLE * eigenvalues[-1] or 1)
    scores = 1 - raised[:-1] / raised[1:]
    scores[:1] = 0
    return scores
