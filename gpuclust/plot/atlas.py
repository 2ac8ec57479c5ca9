"""A UMAP map for rows that no plane can show, and the clusters' names on a map."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from scipy import sparse
from scipy.spatial.distance import cdist

from gpuclust.host.text import shorten
from gpuclust.host.types import Floats
from gpuclust.plot.dots import MOST_BADGES, View, draw_centres
from gpuclust.plot.groups import Groups, sample_rows
from gpuclust.plot.palette import INK
from gpuclust.plot.plane import Plane
from gpuclust.plot.tags import NameTags
from gpuclust.reduction.umap import UMAP

ClusterNames = Sequence[object] | Mapping[object, object]

#: A plane with less of the variance than this shows one blob.
LEAST_SHARE = 1 / 3
FEW_FEATURES = 6  #: which always leave a plane that share
#: A map needs enough rows to have neighbourhoods, and more than these would only hide each other.
LEAST_MAPPED, MOST_MAPPED = 100, 20_000
#: More names than these, or longer ones, would cover the map.
MOST_NAMES, NAME_LETTERS = 24, 32
#: A flat map is stretched towards this height over width, by no more than this factor.
SLOPE, MOST_STRETCH = 0.75, 1.5


def needs_map(X: np.ndarray | sparse.csr_array, plane: Plane | None = None) -> bool:
    """Whether two principal components would show too little. `plane` is that of `X`, if known."""
    if X.shape[1] <= FEW_FEATURES:
        return False
    if sparse.issparse(X):
        return True
    return len(X) >= LEAST_MAPPED and (plane or Plane.of(X, ())).share < LEAST_SHARE


def mapped(X: np.ndarray | sparse.csr_array, metric: str, p: float | None) -> Floats:
    """The rows' positions, with the longer side of the map across."""
    exponent = {"p": p} if metric == "minkowski" and p is not None else None
    model = UMAP(metric=metric, metric_kwds=exponent, n_epochs=300, recall=0.9, random_state=0)
    if X.shape[1] <= FEW_FEATURES:  # such rows would be drawn into thin threads
        model.set_params(n_neighbors=30, min_dist=0.8)
    points = model.fit_transform(X).astype(np.float64)
    points -= points.mean(axis=0)
    points = points @ np.linalg.eigh(points.T @ points)[1][:, ::-1]
    return points * [1, np.clip(SLOPE / View.of(points).slope, 1, MOST_STRETCH)]


def titles_of(groups: Groups, cluster_names: ClusterNames) -> list[str]:
    """The name of each of `groups.clusters`: by its label, or else in sorted order."""
    labels = groups.labels[groups.clusters].tolist()
    named = dict(cluster_names.items() if hasattr(cluster_names, "items") else ())
    if not named:
        named = dict(enumerate(cluster_names))
        if len(named) == len(labels):
            named = dict(zip(labels, cluster_names, strict=True))
    if missing := [label for label in labels if label not in named]:
        raise ValueError(f"cluster_names has no name for cluster {missing[0]!r}")
    return [str(named[label]) for label in labels]


def name_clusters(ax: Axes, points: Floats, groups: Groups, titles: list[str] | None) -> str:
    """Mark the largest clusters where they are densest, and return a note for the reader."""
    has_numbers = groups.labels.dtype.kind in "iu"
    as_badges = has_numbers and titles is None
    order = np.argsort(-groups.sizes[groups.clusters], kind="stable")
    shown = order[: MOST_BADGES if as_badges else MOST_NAMES]
    which = "Clusters" if len(shown) == len(order) else f"The {len(shown)} largest clusters"
    codes = groups.clusters[shown]
    spots = np.reshape([_densest(points[groups.codes == code]) for code in codes], (-1, 2))
    names, colours = list(map(groups.name, codes)), groups.colours[codes]
    if as_badges:
        draw_centres(ax, spots, colours, names)
        return f"{which} are numbered." * (len(shown) < len(order))
    if titles is not None:
        names = [
            ": ".join(filter(None, [name * has_numbers, shorten(titles[at], NAME_LETTERS)]))
            for name, at in zip(names, shown, strict=True)
        ]
    ax.scatter(spots[:, 0], spots[:, 1], s=26, c=colours, edgecolors=INK, linewidths=0.9, zorder=4)
    ax.add_artist(tags := NameTags(ax, spots, names, np.empty((0, 2)), boxed=True))
    tags.set_zorder(3)  # its lines lie over the rows
    return f"{which} are named where there is room."


def _densest(points: Floats) -> Floats:
    """The point that has a third of the others nearest. A mean may lie between two islands."""
    some = points[sample_rows(len(points), 200)]
    return some[np.quantile(cdist(some, some), 1 / 3, axis=1).argmin()]
