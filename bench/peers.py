"""Finding a contestant's class or function by name."""

import importlib
import os
from typing import Any

from bench.job import OURS

MODULES = {
    OURS: ["gpuclust", "gpuclust.metrics"],
    "scikit-learn": [
        "sklearn.cluster",
        "sklearn.metrics",
        "sklearn.metrics.cluster",
        "sklearn.mixture",
        "sklearn.neighbors",
        "sklearn.manifold",
        "sklearn.feature_extraction",
    ],
    "intelex": ["sklearnex.cluster", "sklearnex.neighbors"],
    "SciPy": ["scipy.spatial.distance", "scipy.cluster.hierarchy", "scipy.sparse.csgraph"],
    "scikit-fuzzy": ["skfuzzy.cluster"],
    "fastcluster": ["fastcluster"],
    "quitefastmst": ["quitefastmst"],
    "faiss": ["faiss"],
}


def find(who: str, name: str) -> Any:
    if who == "intelex":  # it takes no thread count from the environment
        importlib.import_module("daal4py").daalinit(int(os.environ["OMP_NUM_THREADS"]))
    modules = map(importlib.import_module, MODULES[who])
    return next(getattr(module, name) for module in modules if hasattr(module, name))
