"""Linkage of an image's pixels, each of which may merge only with its neighbours."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data
from bench.job import OURS, Job

SIDE, N_CLUSTERS = 512, 27


def _image() -> tuple[np.ndarray, Any]:
    """A photograph, dithered by under one level so that there are no ties and so one right tree."""
    from sklearn.feature_extraction import grid_to_graph

    colours = data.pixels().reshape(-1, 640, 3)[:SIDE, :SIDE].reshape(-1, 3)
    return colours + data.noise(SIDE * SIDE, 3, np.float64), grid_to_graph(SIDE, SIDE)


def _star(n: int) -> tuple[np.ndarray, Any]:
    """Every row is linked to the first."""
    from scipy import sparse

    graph = sparse.coo_array((np.ones(n), (np.zeros(n, int), np.arange(n))), (n, n))
    return data.blobs(n, 10, 1, np.float64), graph


def _fit(kind: Any, image: tuple[np.ndarray, Any], **options: Any) -> Callable[[], Any]:
    return lambda: kind(N_CLUSTERS, connectivity=image[1], **options).fit(image[0]).labels_


def ours(image: tuple[np.ndarray, Any], **options: Any) -> Callable[[], Any]:
    from gpuclust import AgglomerativeClustering

    return _fit(AgglomerativeClustering, image, **options)


def scikit_learn(image: tuple[np.ndarray, Any], **options: Any) -> Callable[[], Any]:
    from sklearn.cluster import AgglomerativeClustering

    return _fit(AgglomerativeClustering, image, **options)


def _squares(_: Any, labels: np.ndarray) -> float:
    return float(np.square(np.bincount(labels)).sum())


def jobs(device: str) -> list[Job]:
    image = f"{SIDE} x {SIDE} image", _image
    cases = [(method, *image) for method in ("ward", "average", "complete", "single")]
    cases.append(("ward", "a hub of 5,000 rows", functools.partial(_star, 5000)))
    beside_peer = [
        Job(
            f"{method}, {name}",
            load,
            {
                OURS: functools.partial(ours, linkage=method, device=device),
                "scikit-learn": functools.partial(scikit_learn, linkage=method),
            },
            _squares,
            10,
            agrees=lambda ours, peer: ours == peer,
        )
        for method, name, load in cases
    ]
    alone = {OURS: functools.partial(ours, linkage="ward", device=device)}
    large = Job("ward, a hub of 160,000 rows", functools.partial(_star, 160_000), alone, _squares)
    return [*beside_peer, large] if device == "cpu" else []
