"""Models that a release saved must load, whole, in every later one. Never rewrite those files.

``python -m tests.storage.test_released FOLDER`` saves the same models for a new format version.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuclust

X = np.arange(60.0).reshape(30, 2) ** 2 % 7 + 20 * (np.arange(30)[:, None] % 3)
FRAME = pd.DataFrame({"name": [f"row {i}" for i in range(30)], "a": X[:, 0], "b": X[:, 1]})
FILES = sorted(Path(__file__).with_name("released").glob("*/*.gpuclust"))
ESTIMATORS = [name for name in gpuclust.__all__ if hasattr(getattr(gpuclust, name), "get_params")]
FRAME["note"] = [("red apple", "blue sea", "green leaf")[i % 3] for i in range(30)]
OPTIONS = {"PCA": {"n_components": 1}, "UMAP": {"n_epochs": 11}, "Leiden": {}}
TABLES = {
    "kmeans": {"k": 3, "scale": "standard", "where": "a>=0"},
    "ward": {"k": 3, "method": "ward", "scale": "standard", "where": "a>=0"},
    "text": {"k": 3, "text": "note"},
    "reduced": {"method": "hdbscan", "reduce": "pca:1"},
}


def fitted(name):
    kind = getattr(gpuclust, name)
    return (kind(**OPTIONS[name]) if name in OPTIONS else kind(3)).fit(X)


def labels_of(model):
    if not hasattr(model, "fit"):
        return np.asarray(model.predict(FRAME)).tolist()
    if not hasattr(model, "fit_predict"):
        return model.transform(X).round(3).tolist()
    return (model.predict(X) if hasattr(model, "predict") else model.labels_).tolist()


def test_every_estimator_has_a_released_file():
    assert set(ESTIMATORS) <= {path.stem for path in FILES}


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_a_released_model_loads_whole_and_gives_its_labels(path):
    model = gpuclust.load(path)
    assert labels_of(model) == json.loads(path.with_name("labels.json").read_text())[path.stem]
    if path.stem in ESTIMATORS:
        assert set(vars(fitted(path.stem))) <= set(vars(model))


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True)
    models = {name: fitted(name) for name in ESTIMATORS}
    for name, options in TABLES.items():
        models[f"table-{name}"] = gpuclust.tables.cluster(FRAME, **options).model
    for name, model in models.items():
        gpuclust.save(model, folder / f"{name}.gpuclust")
    labels = {name: labels_of(model) for name, model in models.items()}
    (folder / "labels.json").write_text(json.dumps(labels) + "\n")
