"""A fit leaves nothing to the garbage collector that holds the caller's rows."""

import gc
import weakref

import pytest

import gpuclust
from tests.data import blobs

ESTIMATORS = {
    "KMeans": {"n_clusters": 40},
    "MiniBatchKMeans": {},
    "BisectingKMeans": {},
    "GaussianMixture": {"n_components": 3},
    "FuzzyCMeans": {},
    "SpectralClustering": {"n_clusters": 3, "affinity": "nearest_neighbors"},
    "AgglomerativeClustering": {},
    "DivisiveClustering": {},
    "DBSCAN": {},
    "HDBSCAN": {},
    "Leiden": {},
    "PCA": {},
    "UMAP": {},
}


@pytest.mark.parametrize("name", ESTIMATORS)
def test_the_rows_are_freed_with_the_model(name):
    def fitted_rows():
        X = blobs(1500, 4, 3)[0].copy()
        getattr(gpuclust, name)(**ESTIMATORS[name], device="cpu").fit(X)
        return weakref.ref(X)

    fitted_rows()  # the compiler's own garbage may hold the first
    gc.disable()
    try:
        assert fitted_rows()() is None
    finally:
        gc.enable()
