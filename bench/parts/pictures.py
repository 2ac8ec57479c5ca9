"""Each picture of a million rows, drawn and saved as PNG. Fitting is not timed."""

import functools
import io
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

N_ROWS, N_CLUSTERS = 1_000_000, 8
SECONDS = 3
#: Each picture, and the features of its data.
PICTURES = {
    **dict.fromkeys(["clusters", "regions", "ellipses", "steps", "silhouettes"], 16),
    **dict.fromkeys(["similarity", "profiles", "distances"], 16),
    "dendrogram": 2,
}


def _arguments(name: str, X: np.ndarray) -> tuple[Any, ...]:
    import gpuclust

    if name == "dendrogram":
        return (gpuclust.AgglomerativeClustering(N_CLUSTERS, linkage="single").fit(X),)
    if name == "ellipses":
        return gpuclust.GaussianMixture(N_CLUSTERS, random_state=0).fit(X[::100]), X
    model = gpuclust.KMeans(N_CLUSTERS, random_state=0).fit(X)
    special = {
        "regions": (model, X),
        "steps": (X, N_CLUSTERS),
        "distances": (X, model.labels_, model.cluster_centers_),
    }
    return special.get(name, (X, model.labels_))


def ours(X: np.ndarray, name: str) -> Callable[[], Any]:
    from matplotlib.figure import Figure

    from gpuclust import plot

    arguments = _arguments(name, X)

    def draw() -> int:
        figure, png = Figure(), io.BytesIO()
        getattr(plot, name)(*arguments, ax=figure)
        figure.savefig(png)
        return png.tell()

    return draw


def jobs(device: str) -> list[Job]:
    return [
        Job(
            f"plot.{name}, {N_ROWS:,} x {n_features} (quality: kB)",
            functools.partial(data.blobs, N_ROWS, n_features, N_CLUSTERS),
            {OURS: functools.partial(ours, name=name)},
            lambda _, n_bytes: n_bytes / 1000,
            seconds_target=SECONDS,
        )
        for name, n_features in (PICTURES.items() if device == "cpu" else [])
    ]
