import os
import subprocess
import sys

import pytest

LATER = """
import numpy as np, gpuclust
for dtype in "f4", "f8":
    X = np.random.default_rng(0).standard_normal((30_000, 40)).astype(dtype)
    gpuclust.KMeans(30).fit(X)
    gpuclust.GaussianMixture(5, covariance_type="diag").fit(X)
    gpuclust.linkage(X[:, :3], "complete")
    gpuclust.SpectralClustering(3, affinity="nearest_neighbors").fit(X[:, :2])
    gpuclust.HDBSCAN(15).fit(gpuclust.UMAP().fit_transform(X[:3000]))
    gpuclust.Leiden().fit(gpuclust.PCA(10).fit_transform(X))
    gpuclust.DBSCAN(0.1).fit(X[:, :2])
"""


@pytest.mark.large
def test_after_warming_other_jobs_compile_nothing(tmp_path):
    options = {"env": {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path)}, "text": True, "check": True}
    warm, later = (
        subprocess.run([sys.executable, *arguments], capture_output=True, **options)
        for arguments in (["-m", "gpuclust", "warm"], ["-c", LATER])
    )
    assert "compiled in" in warm.stdout
    assert "compiling" not in later.stderr
