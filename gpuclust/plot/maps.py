"""Clusters in two dimensions: plain, with decision regions, and with mixture ellipses."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Ellipse
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.base import BaseEstimator

from gpuclust.estimator import check_option
from gpuclust.host.places import LATITUDE, LONGITUDE, unbroken
from gpuclust.host.text import shorten
from gpuclust.host.types import Floats, Numbers
from gpuclust.plot import atlas, canvas
from gpuclust.plot.dots import MOST_BADGES, View, draw_centres, draw_rows
from gpuclust.plot.groups import Groups, fitted, host_matrix, host_rows, renumbering, sampling_note
from gpuclust.plot.palette import rgb
from gpuclust.plot.plane import BLOCK_VALUES, Plane
from gpuclust.plot.tags import NameTags
from gpuclust.plot.text import MOST_NAMED, column_names, row_names
from gpuclust.rows.inputs import host_array

#: The grid of a region map has this many cells at most, and costs at most this many distance terms.
REGION_CELLS, REGION_TERMS = 500_000, 2e10
#: How much of its cluster's colour a region has.
REGION_TINT = 0.16
#: The height over the width of a map stays within these.
SLOPES = (0.45, 0.8)
MOST_LATITUDE = 80
MAP_NOTE = "A UMAP map: rows that are alike lie together, but areas and gaps mean little."


class Map(NamedTuple):
    ax: Axes
    plane: Plane
    view: View
    note: str
    points: Floats


def clusters(
    X: ArrayLike,
    labels: ArrayLike,
    *,
    centers: ArrayLike | None = None,
    names: Sequence[object] | None = None,
    feature_names: Sequence[object] | None = None,
    cluster_names: atlas.ClusterNames | None = None,
    projection: str = "auto",
    metric: str = "euclidean",
    p: float | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """The rows in their clusters' colours: on two features, two principal components or a UMAP map.

    Two features named as a latitude and a longitude are drawn as a geographic map.

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (n_samples, n_features)
    labels : array of shape (n_samples,)
        Noise, which is -1, is grey and lies under the clusters.
    centers : array of shape (n_clusters, n_features), optional
        A UMAP map has no place for them, and marks each cluster where it is densest.
    names : sequence of length n_samples, optional
        Written beside the dots of up to 60 rows, where there is room. Defaults to a frame's index.
    feature_names : sequence of length n_features, optional
        Defaults to a frame's columns.
    cluster_names : sequence, or mapping from labels, optional
        Written on the 24 largest clusters, where there is room.
    projection : {"auto", "pca", "umap"}
        ``"auto"`` is UMAP for sparse rows, and where two principal components show less than
        a third of the variance. It maps a sample of up to 20,000 rows.
    metric, p
        The distance by which UMAP finds neighbours.
    """
    check_option("projection", projection, ("auto", "pca", "umap"))
    matrix, plane = host_rows(X, metric), None
    n_rows, n_features = matrix.shape
    groups, names = Groups.of(labels, n_rows), row_names(names, X, n_rows)
    titles = None if cluster_names is None else atlas.titles_of(groups, cluster_names)
    if sparse.issparse(matrix) and (projection == "pca" or not atlas.needs_map(matrix)):
        matrix = host_matrix(matrix)
    if not sparse.issparse(matrix):
        plane = Plane.of(matrix, column_names(feature_names, X, n_features))
    is_mapped = projection == "umap" or (projection == "auto" and atlas.needs_map(matrix, plane))
    if plane is not None and not is_mapped:
        centres = None if centers is None else groups.centres(centers, n_features)
        drawn = _draw_plane(matrix, plane, groups, centres, names, ax, on_globe=True)
        notes = [drawn.note]
    else:
        rows = groups.sample(atlas.MOST_MAPPED)
        groups = groups._replace(codes=groups.codes[rows])  # the key keeps the whole sizes
        points = atlas.mapped(matrix[rows], metric, p)
        drawn = _draw_plane(points, Plane.of(points, ("", "")), groups, None, names, ax)
        canvas.frame(drawn.ax)
        notes = [MAP_NOTE, sampling_note(len(rows), n_rows), drawn.note]
    if is_mapped or titles is not None:
        notes.append(atlas.name_clusters(drawn.ax, drawn.points, groups, titles))
    canvas.note(drawn.ax, *notes)
    return drawn.ax


def regions(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    numbering: ArrayLike | None = None,
    names: Sequence[object] | None = None,
    feature_names: Sequence[object] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """`clusters`, over a map of where a model with centres would put a new row.

    `numbering[j]` is the number, and so the colour, under which the model's label j is shown.
    """
    centres = fitted(model, "cluster_centers_", "KMeans")
    numbers = renumbering(numbering, len(centres))
    labels = numbers[host_array(model.predict(X), "labels")]
    marks = centres[np.argsort(numbers)]
    if getattr(model, "metric", None) in ("cosine", "correlation"):  # these are only directions
        marks = pd.DataFrame(host_matrix(X)).groupby(labels).mean().to_numpy()
    ax, plane, view, note, _ = _draw_map(X, labels, marks, names, feature_names, ax)
    n_cells = np.clip(REGION_TERMS / centres.size, 10_000, REGION_CELLS)
    side = 2 * int(np.sqrt(min(n_cells, 50 * REGION_CELLS / plane.n_features)) / 2)
    across, up = (np.linspace(*ends, 2 * side + 1)[1::2] for ends in (view[:2], view[2:]))
    grid = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
    blocks = np.array_split(grid, len(grid) * plane.n_features // (8 * BLOCK_VALUES) + 1)
    owner = np.concatenate(
        [_predict(model, plane.lift(block).astype(centres.dtype)) for block in blocks]
    )
    owner = owner.reshape(side, side)
    image = (1 - REGION_TINT * (1 - rgb(numbers)))[owner]
    border = np.diff(owner, axis=0, append=owner[-1:]) | np.diff(owner, append=owner[:, -1:])
    image[border != 0] *= 1 - 0.45 * side / np.sqrt(REGION_CELLS)  # the thicker, the lighter
    ax.imshow(image, extent=view, origin="lower", aspect=ax.get_aspect(), zorder=0)
    off_plane = "Regions are those within this plane; a row off it may belong to another."
    canvas.note(ax, note, off_plane if plane.n_features > 2 else "")
    return ax


def _predict(model: BaseEstimator, rows: Floats) -> np.ndarray:
    columns = getattr(model, "feature_names_in_", None)
    return model.predict(rows if columns is None else pd.DataFrame(rows, columns=columns))


def ellipses(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    labels: ArrayLike | None = None,
    numbering: ArrayLike | None = None,
    names: Sequence[object] | None = None,
    feature_names: Sequence[object] | None = None,
    ax: canvas.Target = None,
) -> Axes:
    """`clusters`, with each component of a Gaussian mixture at one and two standard deviations.

    `numbering` is as in `regions`. `labels`, in that numbering, saves predicting them again.
    """
    means = fitted(model, "means_", "GaussianMixture")
    covariances = fitted(model, "covariances_", "GaussianMixture")
    numbers = renumbering(numbering, len(means))
    if labels is None:
        labels = numbers[host_array(model.predict(X), "labels")]
    drawn = _draw_map(X, labels, means[np.argsort(numbers)], names, feature_names, ax)
    radii = (1, 2) if len(means) <= MOST_BADGES else (1,)
    for j, (middle, colour) in enumerate(
        zip(drawn.plane.project(means), rgb(numbers), strict=True)
    ):
        covariance = covariances if model.covariance_type == "tied" else covariances[j]
        variances, directions = np.linalg.eigh(_in_plane(covariance, drawn.plane))
        short, long = 2 * np.sqrt(variances.clip(0))
        angle = np.degrees(np.arctan2(directions[1, 1], directions[0, 1]))
        for radius in radii:
            outline = Ellipse(middle, radius * long, radius * short, angle=angle, fill=False)
            outline.set(edgecolor=0.65 * colour, linewidth=1.5 / radius, zorder=3, in_layout=False)
            drawn.ax.add_patch(outline)
    reach = "one and two standard deviations" if len(radii) == 2 else "one standard deviation"
    canvas.note(drawn.ax, drawn.note, f"Ellipses lie at {reach}.")
    return drawn.ax


def _in_plane(covariance: Floats, plane: Plane) -> np.ndarray:
    """The 2 x 2 covariance in `plane`, from a matrix, its diagonal or one variance."""
    directions = plane.directions
    return (directions @ covariance if covariance.ndim == 2 else directions * covariance) @ (
        directions.T
    )


def _draw_map(
    X: ArrayLike,
    labels: ArrayLike,
    centers: ArrayLike,
    names: Sequence[object] | None,
    feature_names: Sequence[object] | None,
    target: canvas.Target,
) -> Map:
    matrix = host_matrix(X)
    n_rows, n_features = matrix.shape
    groups, names = Groups.of(labels, n_rows), row_names(names, X, n_rows)
    plane = Plane.of(matrix, column_names(feature_names, X, n_features))
    return _draw_plane(matrix, plane, groups, groups.centres(centers, n_features), names, target)


def _draw_plane(
    matrix: Numbers,
    plane: Plane,
    groups: Groups,
    centers: Floats | None,
    names: Sequence[object] | None,
    target: canvas.Target,
    on_globe: bool = False,
) -> Map:
    """`on_globe` lets a map run across the date line, which a model's own plane does not."""
    (n_rows, n_features), points = matrix.shape, plane.project(matrix)
    centres = np.empty((0, 2)) if centers is None else plane.project(centers)
    if plane.is_geographic and on_globe:
        points[:, 0], centres[:, 0] = np.split(
            unbroken(np.r_[points[:, 0], centres[:, 0]]), [n_rows]
        )
    if n_features == 1:
        points[:, 1] = np.random.default_rng(0).uniform(-1, 1, n_rows)
    view = View.of(points, margin=0.09 if n_rows <= MOST_NAMED else 0.05)
    named = names is not None and n_rows <= MOST_NAMED
    # Names need all the room that there is.
    true_to_scale = n_features > 1 and view.is_true_to_scale and not named
    stretch = 1.0
    if plane.is_geographic:  # a degree of longitude shrinks towards the poles
        latitude = np.clip((view.bottom + view.top) / 2, -MOST_LATITUDE, MOST_LATITUDE)
        stretch, true_to_scale = 1 / np.cos(np.radians(latitude)), True
    if true_to_scale:
        view = view.widened(*np.divide(SLOPES, stretch))
    slope = (
        np.clip(view.slope * stretch, *SLOPES) if true_to_scale else 0.65 if n_features > 1 else 0.3
    )
    ax = canvas.open_axes(target, height=0.9 + 5.6 * slope)
    view.apply(ax, true_to_scale)
    if plane.is_geographic:
        ax.set_aspect(stretch)
        ax.xaxis.set_major_formatter(lambda degrees, _: LONGITUDE.write(degrees))
        ax.yaxis.set_major_formatter(lambda degrees, _: LATITUDE.write(degrees))
    ax.set(xlabel=plane.titles[0], ylabel=plane.titles[1])
    note = draw_rows(ax, points, groups, view)
    if n_features == 1:
        ax.set_yticks([])
        ax.spines["left"].set_visible(False)
        note += " Rows are spread upwards at random."
    if len(centres) and n_rows <= MOST_NAMED:  # where a badge would hide a row that matters
        ax.scatter(
            centres[:, 0],
            centres[:, 1],
            s=130,
            c=groups.colours[groups.clusters],
            marker="+",
            linewidths=1.3,
            zorder=1.5,
        )
        note += " Crosses mark the centres."
    elif len(centres):
        titles = list(map(groups.name, groups.clusters))
        draw_centres(ax, centres, groups.colours[groups.clusters], titles)
    if names is not None and named:
        ax.add_artist(NameTags(ax, points, list(map(shorten, names)), centres))
        note += " Rows are named where there is room."
    groups.add_legend(ax)
    return Map(ax, plane, view, note.strip(), points)
