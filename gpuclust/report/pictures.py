"""The pictures that suit a result, as images to embed."""

import base64
import copy
import dataclasses
import io
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sklearn.base import clone

from gpuclust import GaussianMixture, SpectralClustering, plot
from gpuclust.backends import cpu_backend
from gpuclust.estimator import Estimator
from gpuclust.host.places import LATITUDE, LONGITUDE, coordinates
from gpuclust.methods import METHODS
from gpuclust.neighbors.distances import parse_metric
from gpuclust.plot import atlas
from gpuclust.plot.choosing import MOST_EIGENVALUES
from gpuclust.plot.groups import MOST_KEYS, Groups, host_matrix, sample_rows, sampling_note
from gpuclust.plot.members import draw_silhouettes
from gpuclust.plot.text import MOST_NAMED
from gpuclust.rows.inputs import prepare
from gpuclust.tables.centres import cluster_means
from gpuclust.tables.result import Clustering

#: Text stays text in the image, so that the browser's fonts show any script.
STYLE = {"svg.fonttype": "none", "svg.hashsalt": "gpuclust"}
#: For the parts that are pixels.
DOTS_PER_INCH = 160
PIXELS_PER_INCH = 112
#: The table above the picture of profiles holds the rest.
PROFILE_FEATURES = 8
#: The graph of this many rows is solved within a second or so, under each affinity.
SPECTRUM_ROWS = {"rbf": 1500, "nearest_neighbors": 20_000}
EXTRA_EIGENVALUES = 6


class Picture(NamedTuple):
    section: str
    title: str
    caption: str
    address: str  #: a data URL
    width: int
    height: int


def pictures(result: Clustering) -> list[Picture]:
    names = result.names() if len(result.labels) <= MOST_NAMED else None
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        return [*_overview(result, names), *_method(result, names), *_separation(result, names)]


def _picture(section: str, title: str, caption: str, draw: Callable[..., object]) -> Picture:
    """`draw` takes `ax`."""
    figure, svg = Figure(), io.BytesIO()
    draw(ax=figure)
    figure.savefig(svg, format="svg", dpi=DOTS_PER_INCH, metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode("ascii")
    width, height = (round(PIXELS_PER_INCH * side) for side in figure.get_size_inches())
    return Picture(section, title, caption, address, width, height)


def _overview(result: Clustering, names: list[str] | None) -> Iterator[Picture]:
    if result.metric == "precomputed":
        return
    is_sample = len(result.labels) < result.n_rows
    caption = f"Each row{' of the sample' * is_sample} in its cluster's colour."
    caption += " Noise is grey." * bool(result.n_noise)
    places = _places(result)
    if places is not None:
        yield _picture("overview", "Where they are", caption, partial(places, names=names))
    plan, width = result.preparation, result.features.shape[1]
    draw: Callable[..., object] | None = None
    if atlas.needs_map(result.features) or (result.options.is_mapped and width > 2):
        caption += " No flat view shows these rows well, so each is put among its neighbours."
        draw = partial(plot.clusters, result.features, result.labels, projection="umap")
        draw = partial(draw, cluster_names=result.cluster_names, metric=result.metric, p=result.p)
    elif not (plan.is_spherical or (plan.width == 2 and coordinates(result.observed_values))):
        caption += (
            " The columns are flattened onto the two directions in which the rows vary most, so"
            " clusters that overlap here may lie apart in another direction."
        ) * (width > 2)
        draw = _map(result)
    if draw is not None:
        yield _picture("overview", "Map of the clusters", caption, partial(draw, names=names))
    if result.n_clusters and (values := result.telling_values).shape[1]:
        yield _picture(
            "profiles",
            "Centres and spreads",
            "The further apart the clusters lie on a feature, the better it tells them apart.",
            partial(plot.profiles, values, result.labels, max_features=PROFILE_FEATURES),
        )


def _map(result: Clustering) -> Callable[..., Any]:
    features, values, scaled = host_matrix(result.features), result.values, result.scale != "none"
    if result.reducer is not None or values.shape != features.shape:
        kind = "column" if result.reducer is None else "component"
        titles = [f"{kind} {j + 1}" for j in range(features.shape[1])]
        values, scaled = pd.DataFrame(features, columns=titles), False
    flat, columns = features.shape[1] <= 2, list(values.columns)
    if result.options.is_mapped:
        named: dict[str, Any] = {"cluster_names": result.cluster_names, "feature_names": columns}
        return partial(plot.clusters, features, result.labels, **named)
    on_model: dict[str, Any] = {
        "numbering": result.numbering,
        "feature_names": [f"{name} (scaled)" for name in columns] if scaled else columns,
    }
    if isinstance(result.estimator, GaussianMixture):
        return partial(plot.ellipses, result.estimator, features, labels=result.labels, **on_model)
    as_fitted = features.shape[1] == 2 and not scaled and result.metric == "euclidean"
    if METHODS[result.method].by_centres and as_fitted:
        return partial(plot.regions, result.estimator, features, **on_model)
    if flat:
        features = values.to_numpy()
    elif result.metric in ("cosine", "correlation"):
        backend, metric = cpu_backend(), parse_metric(result.metric, None)
        features = backend.read(prepare(backend, features, metric).points)  # only directions
    centres = None  # a curved cluster's mean may lie inside another
    if not result.follows_shapes:  # the means of what is drawn: a unit centre lies beyond its rows
        centres = cluster_means(features, result.labels)
    options: dict[str, Any] = {"centers": centres, "feature_names": columns, "projection": "pca"}
    if result.texts is not None and result.n_clusters:
        options |= {"centers": None, "cluster_names": result.cluster_names}
    elif centres is None:
        options |= _numbers(result)
    return partial(plot.clusters, features, result.labels, **options)


def _places(result: Clustering) -> Callable[..., Axes] | None:
    """A geographic map, if the table has a latitude and a longitude, clustered or not."""
    if result.preparation.is_spherical:
        titles = [LATITUDE.title, LONGITUDE.title]  # whatever the columns are called
        return partial(
            plot.clusters, result.values, result.labels, feature_names=titles, **_numbers(result)
        )
    for table in result.telling_values, result.others:
        if table is not None and (pair := coordinates(table)):
            break
    else:
        return None
    is_known = table[pair].notna().all(axis=1).to_numpy()
    if not is_known.all():
        points, labels = table[pair][is_known], result.labels[is_known]
        return lambda names, ax: plot.clusters(points, labels, ax=ax)
    return partial(plot.clusters, table[pair], result.labels, **_numbers(result))


def _numbers(result: Clustering) -> dict[str, Any]:
    """Where a key could not hold the clusters, options that write the largest ones' numbers."""
    return {"cluster_names": [""] * result.n_clusters} if result.n_clusters > MOST_KEYS else {}


def _method(result: Clustering, names: list[str] | None) -> Iterator[Picture]:
    model, radius = result.estimator, result.options.radius
    if result.sweep is not None:
        delivered = result.sweep.best_k_above_one or 1
        yield _picture(
            "method",
            "Scores for each number of clusters",
            "Dashed lines mark the bend in the inertia, and the number that was picked.",
            partial(plot.scores, dataclasses.replace(result.sweep, best_k=delivered)),
        )
    if len(getattr(model, "linkage_matrix_", ())):
        yield _picture(
            "method",
            "Dendrogram",
            "The further right two branches join, the more they differ. A long stretch without"
            " a join is a good place to cut." + _unit(result),
            partial(plot.dendrogram, _in_units(result), names=names, numbering=result.numbering),
        )
    if hasattr(model, "cluster_persistence_"):
        yield _picture(
            "method",
            "Condensed tree",
            "As the distance that links rows falls, groups shed rows and split. The clusters, in"
            " colour, are the branches that last longest." + _unit(result),
            partial(plot.condensed_tree, model, numbering=result.numbering, radius=radius),
        )
    if hasattr(model, "eps_"):
        measure = {"eps": model.eps_, "metric": result.metric, "p": result.p, "radius": radius}
        yield _picture(
            "method",
            "Distances to the neighbours",
            "Rows under the line lie in a dense spot, and make the clusters. A line near the bend"
            " parts them from the rest." + _unit(result),
            partial(
                plot.neighbor_distances,
                result.features,
                min(model.min_samples, len(result.labels)),
                **measure,
            ),
        )
    if isinstance(model, SpectralClustering) and result.n_clusters < min(
        MOST_EIGENVALUES, len(result.labels)
    ):
        eigenvalues, note = _spectrum(result)
        yield _picture(
            "method",
            "Eigenvalues of the graph",
            f"A graph with k clear clusters has k eigenvalues near zero, and then a jump. {note}",
            partial(plot.eigengap, eigenvalues, result.n_clusters),
        )


def _unit(result: Clustering) -> str:
    return " Distances are in kilometres." * result.preparation.is_spherical


def _in_units(result: Clustering) -> Estimator:
    """A copy of an estimator with a tree, whose heights are in the table's units."""
    model: Any = copy.copy(result.estimator)
    model.linkage_matrix_ = model.linkage_matrix_ * [1, 1, result.options.radius, 1]
    model.distance_threshold = result.options.threshold
    return model


def _spectrum(result: Clustering) -> tuple[np.ndarray, str]:
    """The eigenvalues beyond the last cluster's, which the fit did not need, and a note."""
    model, n_rows = clone(result.estimator), len(result.labels)
    rows = sample_rows(n_rows, max(SPECTRUM_ROWS[model.affinity], model.n_neighbors))
    X = result.features[np.ix_(rows, rows) if result.metric == "precomputed" else rows]
    model.set_params(n_clusters="auto", max_clusters=result.n_clusters + EXTRA_EIGENVALUES)
    with warnings.catch_warnings(action="ignore"):  # about labels that are not used
        return model.fit(X).eigenvalues_, sampling_note(len(rows), n_rows)


def _separation(result: Clustering, names: list[str] | None) -> Iterator[Picture]:
    X, labels = result.features, result.labels
    options: dict[str, Any] = {"metric": result.metric, "p": result.p, "names": names}
    options["radius"] = result.options.radius
    if (silhouette := result.silhouette) is not None:
        caption = "A row near 1 lies well inside its cluster; below 0 it is nearer to another."
        if result.follows_shapes:
            caption += " Long or curved clusters score low even when they are well apart."
        scored = (
            Groups.of(labels, len(labels)),
            silhouette.rows,
            silhouette.values,
            silhouette.score,
        )
        yield _picture(
            "separation", "Silhouettes", caption, partial(draw_silhouettes, *scored, names)
        )
    if result.n_clusters > 1 and result.centres is not None and METHODS[result.method].by_centres:
        yield _picture(
            "separation",
            "Distances to the centres",
            "The wider the gap between a row's first two dots, the surer its cluster."
            + _unit(result),
            partial(plot.distances, X, labels, result.centres, **options),
        )
    if result.n_clusters > 1 or (result.metric == "precomputed" and result.sizes.sum() > 1):
        yield _picture(
            "overview" if result.metric == "precomputed" else "separation",
            "Similarity of the rows",
            "Each pair of rows, sorted by cluster. Tight clusters are dark squares on the diagonal;"
            " a dark patch off it shows two clusters that are alike." + _unit(result),
            partial(plot.similarity, X, labels, **options),
        )
