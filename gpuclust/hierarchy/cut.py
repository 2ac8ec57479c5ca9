"""Flat clusters from a linkage matrix, by count or by height."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuclust.backends import cpu_backend, deliver
from gpuclust.estimator import check_cluster_count, check_number
from gpuclust.host.jit import kernel
from gpuclust.host.progress import Progress, steps
from gpuclust.host.types import Float64s, Indices, Labels, Mask
from gpuclust.rows.inputs import as_array, require_memory


class Stop(NamedTuple):
    """Where a tree is cut. Exactly one field is set."""

    n_clusters: int | None
    height: float | None  #: clusters hold together below this


def check_stop(
    n_clusters: object, threshold: object, n_rows: int, name: str = "distance_threshold"
) -> Stop:
    """Check a count or a threshold, which the caller knows as `name`."""
    if n_clusters is not None and threshold is not None:
        raise ValueError(
            f"Exactly one of n_clusters and {name} has to be set, but both are; "
            f"pass n_clusters=None to cut at {name}={threshold!r}"
        )
    if n_clusters is not None:
        return Stop(check_cluster_count("n_clusters", n_clusters, n_rows), None)
    if threshold is None:
        raise ValueError(f"Exactly one of n_clusters and {name} has to be set, but neither is")
    is_infinite = isinstance(threshold, float | np.floating) and threshold == np.inf
    return Stop(None, np.inf if is_infinite else check_number(name, threshold))


def cut_tree(
    Z: ArrayLike, n_clusters: ArrayLike | None = None, height: ArrayLike | None = None
) -> Labels:
    """Cut a linkage matrix into flat clusters, in time linear in its length.

    Parameters
    ----------
    Z : array of shape (n_samples - 1, 4)
        From `linkage`, a model's ``linkage_matrix_``, or SciPy.
    n_clusters : int or sequence of int, optional
        Undo the last ``n_clusters - 1`` merges.
    height : float or sequence of float, optional
        Keep the merges below this. If a merge lies below one that it builds on, as can happen
        under a connectivity graph, undo as many of the last merges as reach `height`.

    Returns
    -------
    int32 array of shape (n_samples,), or (n_samples, n_cuts) for a sequence
        Clusters are numbered in the order of their first rows. With neither `n_clusters` nor
        `height`, column i is the cut after i merges, from none to all.

    Examples
    --------
    >>> Z = [[0, 2, 1.0, 2], [1, 3, 5.0, 3]]
    >>> cut_tree(Z, n_clusters=2)
    array([0, 1, 0], dtype=int32)
    >>> cut_tree(Z, height=[0.5, 9]).T
    array([[0, 1, 2],
           [0, 0, 0]], dtype=int32)
    """
    tree = check_linkage(Z)
    n_rows = len(tree) + 1
    if n_clusters is None and height is None:
        n_clusters = np.arange(n_rows, 0, -1)
    given = np.asarray(height if n_clusters is None else n_clusters, object)
    if given.ndim == 0 or (n_clusters is not None and height is not None):
        labels = cut(tree, check_stop(n_clusters, height, n_rows, "height"))
    else:
        what = f"a table of {len(given):,} cuts of {n_rows:,} rows"
        require_memory(cpu_backend(), 4 * n_rows * len(given), what, "ask for fewer n_clusters")
        labels = np.empty((len(given), n_rows), np.int32).T
        with Progress():
            for column, value in enumerate(steps(given, "cutting")):
                count, level = (None, value) if n_clusters is None else (value, None)
                labels[:, column] = cut(tree, check_stop(count, level, n_rows, "height"))
    return deliver(cpu_backend(), labels, Z)


def check_linkage(Z: ArrayLike) -> Float64s:
    """Return `Z` as a float64 matrix on the host, if it describes a tree."""
    tree = np.asarray(cpu_backend().to_device(as_array(Z, "Z")), np.float64)
    if tree.ndim != 2 or tree.shape[1] != 4:
        raise ValueError(f"Z must be a linkage matrix of shape (n - 1, 4), not {tree.shape}")
    children, made = tree[:, :2], np.arange(len(tree) + 1, 2 * len(tree) + 1)
    sound = (children >= 0) & (children < made[:, None]) & (children == np.floor(children))
    if not sound.all():
        row = int(sound.all(axis=1).argmin())
        raise ValueError(f"row {row} of Z merges a cluster that no earlier row has formed")
    uses = np.bincount(children.astype(np.int64).ravel(), minlength=1)
    if uses.max() > 1:
        raise ValueError(f"Z merges cluster {uses.argmax()} more than once")
    if not (sound := tree[:, 2] >= 0).all():
        raise ValueError(f"row {sound.argmin()} of Z has a negative or NaN height")
    return tree


def cut(Z: Float64s, stop: Stop) -> Labels:
    """Return the labels of a sound linkage matrix on the host."""
    children, heights = Z[:, :2].astype(np.int64, order="C"), Z[:, 2]
    n_rows = len(Z) + 1
    if stop.n_clusters is not None:
        kept = np.arange(len(Z)) < n_rows - stop.n_clusters
    else:
        kept = heights < (stop.height or 0.0)
        node_heights = np.concatenate([np.zeros(n_rows), heights])
        if (node_heights[children] > heights[:, None]).any():  # scikit-learn's rule for inversions
            kept = np.arange(len(Z)) < np.count_nonzero(kept)
    return flatten(children, kept)[0]


def flatten(children: Indices, kept: Mask) -> tuple[Labels, Indices]:
    """Return each row's label after only the `kept` merges, and the node atop its cluster."""
    n_rows = len(kept) + 1
    labels, tops = np.empty(n_rows, np.int32), np.arange(2 * n_rows - 1)
    _label_leaves(children, kept, tops, np.full(len(tops), -1), labels)
    return labels, tops[:n_rows]


@kernel
def _label_leaves(
    children: Indices, kept: Mask, tops: Indices, numbers: Indices, labels: Labels
) -> None:
    """Parents come after their children, so one backward pass hands each node its cluster's top."""
    n_rows, count = len(labels), 0
    for step in range(n_rows - 2, -1, -1):
        if kept[step]:
            tops[children[step, 0]] = tops[children[step, 1]] = tops[n_rows + step]
    for row in range(n_rows):
        if numbers[tops[row]] < 0:
            numbers[tops[row]] = count
            count += 1
        labels[row] = numbers[tops[row]]
