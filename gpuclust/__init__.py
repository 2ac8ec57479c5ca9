"""Fast clustering, with the same answer, bit for bit, on the GPU and the CPU."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.2.0"

# Names load on first use, so that the command line starts quickly.
_HOMES = {
    "AgglomerativeClustering": "hierarchy.agglomerative",
    "BisectingKMeans": "hierarchy.bisecting",
    "DeviceError": "backends",
    "DivisiveClustering": "hierarchy.divisive",
    "FuzzyCMeans": "mixture.fuzzy",
    "GaussianMixture": "mixture.gaussian",
    "KMeans": "kmeans.estimator",
    "MiniBatchKMeans": "kmeans.minibatch",
    "SpectralClustering": "spectral.estimator",
    "choose_k": "selection.choose",
    "cut_tree": "hierarchy.cut",
    "grid_to_graph": "graphs.grid",
    "img_to_graph": "graphs.grid",
    "kneighbors_graph": "graphs.knn_graph",
    "laplacian": "spectral.laplacian",
    "linkage": "hierarchy.linkage",
    "load": "storage.files",
    "nearest_neighbors": "neighbors.search",
    "pairwise_distances": "neighbors.distances",
    "save": "storage.files",
    "spectral_embedding": "spectral.embedding",
}
_MODULES = ("metrics", "plot", "tables")
__all__ = [*_HOMES, *_MODULES]

if TYPE_CHECKING:
    from gpuclust import metrics as metrics
    from gpuclust import plot as plot
    from gpuclust import tables as tables
    from gpuclust.backends import DeviceError as DeviceError
    from gpuclust.graphs.grid import grid_to_graph as grid_to_graph
    from gpuclust.graphs.grid import img_to_graph as img_to_graph
    from gpuclust.graphs.knn_graph import kneighbors_graph as kneighbors_graph
    from gpuclust.hierarchy.agglomerative import AgglomerativeClustering as AgglomerativeClustering
    from gpuclust.hierarchy.bisecting import BisectingKMeans as BisectingKMeans
    from gpuclust.hierarchy.cut import cut_tree as cut_tree
    from gpuclust.hierarchy.divisive import DivisiveClustering as DivisiveClustering
    from gpuclust.hierarchy.linkage import linkage as linkage
    from gpuclust.kmeans.estimator import KMeans as KMeans
    from gpuclust.kmeans.minibatch import MiniBatchKMeans as MiniBatchKMeans
    from gpuclust.mixture.fuzzy import FuzzyCMeans as FuzzyCMeans
    from gpuclust.mixture.gaussian import GaussianMixture as GaussianMixture
    from gpuclust.neighbors.distances import pairwise_distances as pairwise_distances
    from gpuclust.neighbors.search import nearest_neighbors as nearest_neighbors
    from gpuclust.selection.choose import choose_k as choose_k
    from gpuclust.spectral.embedding import spectral_embedding as spectral_embedding
    from gpuclust.spectral.estimator import SpectralClustering as SpectralClustering
    from gpuclust.spectral.laplacian import laplacian as laplacian
    from gpuclust.storage.files import load as load
    from gpuclust.storage.files import save as save


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
