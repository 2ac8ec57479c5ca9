"""A fitted estimator together with the preparation of its table and its numbering."""

import dataclasses
import os
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from gpuclust.estimator import Estimator, check_option
from gpuclust.methods import METHODS
from gpuclust.tables import reshape
from gpuclust.tables.features import BLOCK_VALUES, Feature
from gpuclust.tables.labelled import Labelled, Roster, labelled
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import Choices, apply
from gpuclust.tables.read import open_table
from gpuclust.tables.table import Reading, numbered_names


@dataclasses.dataclass(eq=False, repr=False)
class TableModel:
    """What ``--model`` saves, and `gpuclust.load` gives back.

    Label ``j`` of `estimator` is cluster ``numbering[j]``. Where the estimator cannot label new
    rows as it labelled its own, a row joins the cluster of its nearest training row.
    """

    preparation: Preparation
    estimator: Estimator
    numbering: np.ndarray
    method: str = "kmeans"
    metric: str = "euclidean"
    p: float | None = None
    centres: np.ndarray | None = None  #: among the scaled features, by cluster number
    training_rows: np.ndarray | None = None
    training_labels: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<TableModel: {self.method} on {len(self.preparation.features):,} columns>"

    @classmethod
    def around(cls, estimator: Any) -> "TableModel":
        """An estimator that was fitted from Python, with its own columns and numbering."""
        if not hasattr(estimator, "predict"):
            raise ValueError(
                f"{type(estimator).__name__} cannot label new rows; fit it with "
                "gpuclust cluster --model, or gpuclust.tables.cluster"
            )
        names = getattr(estimator, "feature_names_in_", numbered_names(estimator.n_features_in_))
        plan = Preparation([Feature(str(name)) for name in names])
        plan.by_position = not hasattr(estimator, "feature_names_in_")
        method = next(m.name for m in METHODS.values() if m.estimator == type(estimator).__name__)
        metric, centres = getattr(estimator, "metric", "euclidean"), centres_of(estimator)
        count = estimator.n_clusters_ if centres is None else len(centres)
        return cls(plan, estimator, np.arange(count, dtype=np.int32), method, metric, None, centres)

    def predict(self, data: Any, **options: Any) -> np.ndarray:
        """Each row's cluster, or -1 if it is dropped for missing values. See `label`."""
        clusters = self.label(data, **options).table["cluster"]
        return clusters.to_numpy(np.int32, na_value=-1)

    def label(
        self,
        data: Any,
        *,
        id: Any = None,
        where: Any = None,
        missing: str | None = None,
        keep_columns: bool = False,
        distance: bool = False,
        device: str = "auto",
        **reading: Any,
    ) -> Labelled:
        """Prepare a file, data frame or array as the training table was, and label its rows.

        `id`, `where` (empty for every row) and `missing` replace the model's own. The other
        options are those of `gpuclust.tables.cluster`.
        """
        plan = dataclasses.replace(self.preparation)
        if missing not in (None, plan.missing):
            plan.missing = check_option("--missing", missing, ("error", "drop-rows"))
        if where is not None:
            plan.where = reshape.parse_conditions(where or None)
        if distance and self.centres is None:
            raise ValueError("--distance needs centres, and this model has none")
        spelled = Choices(id or plan.ids, None, None, list(map(str, plan.where)), plan.pivot)
        categories = [feature.column for feature in plan.features if feature.categories]
        stated = {name: value for name, value in reading.items() if value is not None}
        is_same = isinstance(data, str | os.PathLike) and Path(data).name == plan.source
        table = open_table(
            data,
            (plan.reading if is_same else Reading())._replace(**stated),
            lambda name: keep_columns or name in categories or spelled.spells(name),
        )
        for condition in plan.where if where else ():
            table.column(condition.column, "--where")
        plan.ids = table.columns(id, "--id") or plan.ids
        prepared = apply(plan, table)
        X = prepared.features
        labels, confidence = self.assign(X, device)
        extras = {} if confidence is None else {"confidence": confidence}
        if distance and self.centres is not None:
            extras["distance"] = centre_distances(X, labels, self.centres, self.metric, self.p)
        return labelled(Roster.of(prepared, keep_columns), labels, extras, prepared.table.notes)

    def assign(self, X: np.ndarray, device: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The clusters of prepared rows, and their confidence if the method has one."""
        if not len(X):
            return np.empty(0, np.int32), np.empty(0) if METHODS[self.method].is_soft else None
        if self.training_labels is not None:
            if self.metric == "precomputed":
                return self.training_labels[X.argmin(axis=1)], None
            _, nearest = gpuclust.nearest_neighbors(
                self.training_rows, 1, X, metric=self.metric, p=self.p, device=device
            )
            return self.training_labels[nearest[:, 0]], None
        estimator = self.on_device(device)
        confidence = estimator.confidence(X) if METHODS[self.method].is_soft else None
        return self.numbering[estimator.predict(X)], confidence

    def on_device(self, device: str) -> Any:
        """The estimator, set to run on `device`."""
        estimator: Any = object.__new__(type(self.estimator))
        vars(estimator).update(vars(self.estimator), device=device)
        vars(estimator).pop("feature_names_in_", None)  # the preparation has matched them
        return estimator


def centres_of(estimator: Any) -> np.ndarray | None:
    return getattr(estimator, "cluster_centers_", getattr(estimator, "means_", None))


def number_by_size(sizes: np.ndarray, first_rows: np.ndarray) -> np.ndarray:
    """Each label's rank by falling size. Equal sizes go by first row, so seeds do not matter."""
    return np.argsort(np.lexsort((first_rows, -sizes))).astype(np.int32)


def centre_distances(
    X: np.ndarray, labels: np.ndarray, centres: np.ndarray, metric: str, p: float | None
) -> np.ndarray:
    distances = np.empty(len(labels))
    step = max(1, 16 * BLOCK_VALUES // X.shape[1])
    for cluster, members in enumerate(members_of(labels)):
        for start in range(0, len(members), step):
            rows = members[start : start + step]
            distances[rows] = gpuclust.pairwise_distances(
                centres[[cluster]], X[rows], metric, p=p, device="cpu"
            )[0]
    return distances


def members_of(labels: np.ndarray) -> list[np.ndarray]:
    """The rows of each cluster, ascending."""
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))[:-1])
