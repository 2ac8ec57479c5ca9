"""Methods side by side, on small sets whose right answer can be seen."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

import gpuclust
from gpuclust import metrics
from gpuclust.estimator import check_integer
from gpuclust.host.text import wrap
from gpuclust.host.types import Integers, Numbers
from gpuclust.plot import canvas
from gpuclust.plot.dots import View, draw_rows
from gpuclust.plot.groups import Groups, host_matrix, sample_rows, sampling_note
from gpuclust.plot.palette import INK
from gpuclust.plot.plane import Plane
from gpuclust.plot.text import LITERAL, column_names
from gpuclust.rows.inputs import host_array

N_NEIGHBORS = 10
#: Every method is fitted to every set, so larger sets are sampled.
MOST_ROWS = 3000
PANEL_INCHES = 1.3


def toy_sets(n_samples: int = 1000, random_state: int = 0) -> dict[str, tuple[np.ndarray, int]]:
    """Each set's rows, and the number of clusters to ask for."""
    from sklearn import datasets  # slow to import, and no other picture needs it

    check_integer("n_samples", n_samples, least=2 * N_NEIGHBORS)
    seeded = {"n_samples": n_samples, "random_state": random_state}
    corners = [(-5, -5), (-5, 5), (5, -5), (5, 5)]
    stripes = datasets.make_blobs(centers=[(0, -6), (0, 0), (0, 6)], cluster_std=0.8, **seeded)[0]
    return {
        "blobs": (datasets.make_blobs(centers=corners, cluster_std=0.5, **seeded)[0], 4),
        "stretched": (stripes @ [[3.5, 2.0], [-0.15, 0.45]], 3),
        "moons": (datasets.make_moons(noise=0.04, **seeded)[0], 2),
        "circles": (datasets.make_circles(noise=0.04, factor=0.5, **seeded)[0], 2),
        "no clusters": (np.random.default_rng(random_state).random((n_samples, 2)), 4),
    }


def _neighbours(X: Numbers) -> Any:
    return gpuclust.kneighbors_graph(X, N_NEIGHBORS)


def default_methods(random_state: int = 0) -> dict[str, Any]:
    return {
        "k-means": gpuclust.KMeans(random_state=random_state),
        "Gaussian mixture": gpuclust.GaussianMixture(n_init=5, random_state=random_state),
        "spectral, neighbours": gpuclust.SpectralClustering(
            affinity="nearest_neighbors", n_neighbors=N_NEIGHBORS, random_state=random_state
        ),
        "Ward": gpuclust.AgglomerativeClustering(),
        "average, neighbours": gpuclust.AgglomerativeClustering(
            linkage="average", connectivity=_neighbours
        ),
        "single": gpuclust.AgglomerativeClustering(linkage="single"),
        "HDBSCAN": gpuclust.HDBSCAN(min_cluster_size=25),
    }


def compare_methods(
    methods: Mapping[str, BaseEstimator] | None = None,
    sets: Mapping[str, tuple[ArrayLike, int]] | None = None,
    *,
    random_state: int = 0,
    ax: canvas.Panels = None,
) -> np.ndarray:
    """A grid with a column for each method and a row for each data set.

    Parameters
    ----------
    methods : dict of name to estimator, optional
        A copy of each is fitted, with the set's `n_clusters` or `n_components` if it takes one.
        Noise is grey. Defaults to seven of this library's methods.
    sets : dict of name to (X, n_clusters), optional
        Defaults to blobs, stretched blobs, moons, circles and noise, of 1,000 rows each. Sets of
        more than 3,000 rows are sampled.
    ax : Axes, array of Axes or Figure, optional
        A single Axes gives up its place to the grid.

    Returns
    -------
    array of Axes, of shape (n_sets, n_methods)
    """
    methods = default_methods(random_state) if methods is None else methods
    sets = toy_sets(random_state=random_state) if sets is None else sets
    if not methods or not sets:
        raise ValueError("compare_methods needs at least one method and one set")
    shape = len(sets), len(methods)
    panels = canvas.open_panels(ax, shape, *(0.45 + PANEL_INCHES * count for count in shape))
    for line, (name, (X, n_clusters)) in zip(panels, sets.items(), strict=True):
        matrix = host_matrix(X)
        sample = matrix[sample_rows(len(matrix), MOST_ROWS)]
        points = Plane.of(sample, column_names(None, None, sample.shape[1])).project(sample)
        view, first = View.of(points).widened(1, 1), None
        for panel, method in zip(line, methods.values(), strict=True):
            labels = _fit(method, sample, n_clusters)
            first = labels if first is None else first
            canvas.frame(panel)
            view.apply(panel, view.is_true_to_scale)
            draw_rows(panel, points, Groups.of(_numbered_like(first, labels), len(labels)), view)
        line[0].set_ylabel(wrap(name, 20))
        canvas.note(line[0], sampling_note(len(sample), len(matrix)))
    for panel, name in zip(panels[0], methods, strict=True):
        panel.set_title(wrap(name, 20), color=INK, fontsize=canvas.SMALL, **LITERAL)
    return panels


def _fit(method: BaseEstimator, X: Numbers, n_clusters: int) -> np.ndarray:
    model = clone(method)
    counts = [name for name in ("n_clusters", "n_components") if name in model.get_params()]
    model.set_params(**dict.fromkeys(counts[:1], n_clusters))
    return host_array(model.fit_predict(X), "labels")


def _numbered_like(reference: Integers, labels: Integers) -> np.ndarray:
    """`labels`, renumbered so that the same group has the same colour along a row of the grid."""
    mapping = metrics.match_labels(reference, labels).mapping
    distinct, codes = np.unique(labels, return_inverse=True)
    matched = {old: new for old, new in mapping.items() if min(old, new) >= 0}
    spare = (n for n in range(len(distinct) + len(matched)) if n not in matched.values())
    numbers = [
        old if old < 0 else matched[old] if old in matched else next(spare)
        for old in distinct.tolist()
    ]
    return np.array(numbers)[codes]
