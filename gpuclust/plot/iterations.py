"""k-means, step by step."""

import itertools
import warnings
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from gpuclust.estimator import check_cluster_count, check_integer
from gpuclust.host.types import Floats, Integers, Numbers, Seed
from gpuclust.kmeans.estimator import KMeans
from gpuclust.neighbors.distances import pairwise_distances
from gpuclust.plot import canvas
from gpuclust.plot.dots import MOST_BADGES, View, draw_rows
from gpuclust.plot.groups import Groups, host_matrix, sample_rows, sampling_note
from gpuclust.plot.palette import INK, rgb
from gpuclust.plot.plane import Plane
from gpuclust.plot.text import column_names, number
from gpuclust.rows.random import generator

#: A small panel shows no more dots than this.
MOST_ROWS = 3000
MOST_STEPS = 100
#: Panels fill whole lines, of the first of these lengths that allows it.
PANELS_ACROSS = (3, 2)


class Step(NamedTuple):
    centres: Floats
    labels: Integers
    inertia: float


def steps(
    X: ArrayLike,
    start: int | ArrayLike,
    *,
    n_panels: int = 6,
    random_state: Seed = 0,
    ax: canvas.Panels = None,
) -> np.ndarray:
    """Lloyd's algorithm, one panel a step: the start, some steps on the way, and the end.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        Above 3,000 rows, the algorithm runs on a sample.
    start : int, or array of shape (n_clusters, n_features)
        The first centres, or how many rows to draw at random for them.
    n_panels : int, default 6
        The most. A run that ends sooner has fewer.
    ax : Axes, array of `n_panels` Axes, or Figure, optional
        A single Axes gives up its place to the panels.

    Returns
    -------
    array of Axes, one for each step shown
    """
    matrix = host_matrix(X)
    check_integer("n_panels", n_panels, least=2)
    if isinstance(start, Integral):
        count = check_cluster_count("start", start, len(matrix))
        start = matrix[generator(random_state).choice(len(matrix), count, replace=False)]
    start = host_matrix(start, "start")
    sample = matrix[sample_rows(len(matrix), max(MOST_ROWS, 2 * len(start)))]
    run = list(itertools.islice(_lloyd(sample, start), MOST_STEPS + 1))
    shown = _steps_to_show(len(run) - 1, n_panels)
    if not isinstance(ax, np.ndarray | Sequence):
        n_panels = len(shown)

    plane = Plane.of(sample, column_names(None, None, sample.shape[1]))
    points = plane.project(sample)
    paths = np.stack([plane.project(step.centres) for step in run])
    view = View.of(np.vstack([points, *paths])).widened(0.8, 0.8)
    across = next(n for n in (*PANELS_ACROSS, n_panels) if n_panels % n == 0)
    down = n_panels // across
    height = down * (0.8 * canvas.WIDTH / across + 0.3) + 0.3
    panels = canvas.open_panels(ax, (down, across), height, canvas.WIDTH).ravel()
    for panel, index in zip(panels, shown, strict=False):
        canvas.frame(panel)
        view.apply(panel, view.is_true_to_scale)
        draw_rows(panel, points, Groups.of(run[index].labels, len(points)), view, opacity=0.4)
        _draw_paths(panel, paths[: index + 1])
        panel.set_title(_title(run, index), loc="left", color=INK, fontsize=canvas.SMALL)
    for panel in panels[len(shown) :]:
        panel.set_visible(False)
    canvas.note(
        panels[(len(shown) - 1) // across * across], sampling_note(len(sample), len(matrix))
    )
    return panels[: len(shown)]


def _lloyd(X: Numbers, centres: Floats) -> Iterator[Step]:
    """The start and each step after it, up to the first that moves no row."""
    if centres.shape[1] != X.shape[1]:
        raise ValueError(f"start has {centres.shape[1]} features, but X has {X.shape[1]}")
    squares = pairwise_distances(X, centres, "sqeuclidean", device="cpu")
    step = Step(centres, squares.argmin(axis=1), float(squares.min(axis=1).sum(dtype=float)))
    yield step
    while True:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model = KMeans(len(centres), init=step.centres, max_iter=1, device="cpu").fit(X)
        before, step = step, Step(model.cluster_centers_, np.asarray(model.labels_), model.inertia_)
        yield step
        if np.array_equal(before.labels, step.labels):
            return


def _steps_to_show(last: int, n_panels: int) -> list[int]:
    """The start, and then steps ever further apart, since the early ones move the most."""
    if last < n_panels:
        return list(range(last + 1))
    shown = [0]
    for step in np.geomspace(1, last, n_panels - 1)[:-1]:
        shown.append(max(round(step), shown[-1] + 1))
    return [*shown, last]


def _title(run: Sequence[Step], index: int) -> str:
    name = f"Step {index}" if index else "Start"
    if index == len(run) - 1 and np.array_equal(run[-2].labels, run[-1].labels):
        name += ", the end"
    return f"{name}: inertia {number(run[index].inertia)}"


def _draw_paths(ax: Axes, paths: Floats) -> None:
    """Each centre where it is now, with the way that it came."""
    few = paths.shape[1] <= MOST_BADGES
    if few:
        ax.plot(*paths.transpose(2, 0, 1), color=INK, linewidth=1, zorder=3)
    colours = rgb(np.arange(paths.shape[1]))
    size, edge = (60, 1.3) if few else (5, 0.4)
    x, y = paths[-1].T
    ax.scatter(x, y, s=size, c=colours, edgecolors=INK, linewidths=edge, zorder=4)
