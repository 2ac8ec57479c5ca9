"""A fitted estimator together with the preparation of its table and its numbering."""

import dataclasses
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from gpuclust.estimator import Estimator, check_option
from gpuclust.host.types import NOISE, Integers, Labels
from gpuclust.methods import METHODS
from gpuclust.tables import reshape
from gpuclust.tables.centres import centre_distances
from gpuclust.tables.drift import NOISE_NAME, Drift, TrainingSummary
from gpuclust.tables.features import Feature
from gpuclust.tables.labelled import AllRows, Labelled, labelled
from gpuclust.tables.plan import Preparation
from gpuclust.tables.preparation import Choices, apply, with_directions
from gpuclust.tables.read import open_table
from gpuclust.tables.sparse_columns import Matrix, dense_blocks
from gpuclust.tables.table import Reading, numbered_names

NAME_COLUMN = "cluster_name"
#: What `predict` gives a row that was dropped, where -1 stands for noise.
DROPPED = -2


@dataclasses.dataclass(eq=False, repr=False)
class TableModel:
    """What ``--model`` saves, and `gpuclust.load` gives back.

    Label ``j`` of `estimator` is cluster ``numbering[j]``. Where the estimator cannot label new
    rows as it labelled its own, a row joins the cluster of its nearest training row.
    """

    preparation: Preparation
    estimator: Estimator
    numbering: Labels
    method: str = "kmeans"
    metric: str = "euclidean"
    p: float | None = None
    centres: Matrix | None = None  #: as the estimator sees rows, by cluster number
    training_rows: Matrix | None = None
    training_labels: Labels | None = None
    names: list[str] | None = None  #: by cluster number
    training: TrainingSummary | None = None  #: what new rows are compared with
    reducer: Estimator | None = None  #: what transforms prepared rows for the estimator

    def __repr__(self) -> str:
        width = self.preparation.matrix_width or len(self.preparation.features)
        return f"<TableModel: {self.method} on {width:,} columns>"

    @classmethod
    def around(cls, estimator: Estimator) -> "TableModel":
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
        count = estimator.labels_.max() + 1 if centres is None else len(centres)
        plan.is_spherical = metric == "haversine"
        return cls(plan, estimator, np.arange(count, dtype=np.int32), method, metric, None, centres)

    @property
    def cluster_names(self) -> list[str]:
        """One for each label. A model from Python, or a centre without rows, has plain ones."""
        named = self.names or []
        return named + [f"cluster {n}" for n in range(len(named), len(self.numbering))]

    def rename(self, names: Mapping[int, str]) -> None:
        """Replace some clusters' names: ``rename({0: "Regulars"})``. `save` keeps them."""
        self.names = self.names or self.cluster_names
        for number, name in names.items():
            if number not in range(len(self.names)):
                raise ValueError(f"there is no cluster {number!r}, only 0 to {len(self.names) - 1}")
            if not isinstance(name, str) or not name.strip():
                raise ValueError(f"the name of cluster {number} must be text, not {name!r}")
        for number, name in names.items():
            self.names[number] = name

    def names_of(self, labels: Labels) -> np.ndarray:
        return np.array([*self.cluster_names, NOISE_NAME], object)[labels]

    def new_drift(self) -> Drift:
        has_noise = METHODS[self.method].has_noise
        return Drift(self.training, self.preparation.names, self.cluster_names, has_noise)

    def predict(self, data: object, **options: Any) -> Labels:
        """Each row's cluster, or a negative number if it has none. See `label`.

        A row that is dropped, as for missing values or an empty text, gets -1. Under a method
        that has noise, -1 is the noise, and a dropped row gets -2.

        It warns of columns whose values lie far outside those of the training rows.
        """
        drift = self.new_drift()
        clusters = self.label(data, drift=drift, **options).table["cluster"]
        for message in drift.far_columns():
            warnings.warn(message, stacklevel=2)
        return clusters.to_numpy(np.int32, na_value=DROPPED if drift.has_noise else -1)

    def label(
        self,
        data: object,
        *,
        id: str | Sequence[str] | None = None,
        where: str | Sequence[str] | Mapping[str, object] | None = None,
        missing: str | None = None,
        keep_columns: bool = False,
        distance: bool = False,
        names: bool = False,
        device: str = "auto",
        drift: Drift | None = None,
        **reading: str | int | None,
    ) -> Labelled:
        """Prepare a file, data frame or array as the training table was, and label its rows.

        `id`, `where` (empty for every row) and `missing` replace the model's own. The other
        options are those of `gpuclust.tables.cluster`. The notes say how the rows differ from the
        training rows, unless a `drift` gathers that over several calls.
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
        stated: dict[str, Any] = {
            name: value for name, value in reading.items() if value is not None
        }
        is_same = isinstance(data, str | os.PathLike) and Path(data).name == plan.source
        table = open_table(
            data,
            (plan.reading if is_same else Reading())._replace(**stated),
            lambda name: name in categories or spelled.spells(name),
            plan.text,
        )
        for condition in plan.where if where else ():
            table.column(condition.column, "--where")
        plan.ids = table.columns(id, "--id") or plan.ids
        prepared = with_directions(apply(plan, table), getattr(self.reducer, "metric", self.metric))
        if self.reducer is not None and len(prepared.values):
            reduced = self.on_device(device, self.reducer).transform(prepared.features)
            prepared = with_directions(prepared._replace(features=reduced), self.metric)
        X = prepared.features
        labels, confidence = self.assign(X, device)
        extras = {} if confidence is None else {"confidence": confidence}
        if distance and self.centres is not None:
            extras["distance"] = centre_distances(X, labels, self.centres, self.metric, self.p)
        if names:
            extras[NAME_COLUMN] = self.names_of(labels)
        own = drift or self.new_drift()
        own.add_values(prepared.observed)
        if drift is None:
            own.add_labels(labels)
            prepared.table.notes += own.far_columns() + own.shifted_shares()
        return labelled(AllRows.of(prepared, keep_columns), labels, extras, prepared.table.notes)

    def assign(self, X: Matrix, device: str) -> tuple[np.ndarray, np.ndarray | None]:
        """The clusters of prepared and reduced rows, and their confidence if the method has one."""
        if not X.shape[0]:
            return np.empty(0, np.int32), np.empty(0) if METHODS[self.method].is_soft else None
        if self.training_labels is not None:
            if self.training_rows is None:  # `X` holds the distances to them
                return self.training_labels[X.argmin(axis=1)], None
            _, nearest = gpuclust.nearest_neighbors(
                self.training_rows, 1, X, metric=self.metric, p=self.p, device=device
            )
            return self.training_labels[nearest[:, 0]], None
        estimator = self.on_device(device)
        if not METHODS[self.method].is_soft:
            return renumbered(estimator.predict(X), self.numbering), None
        found = [(estimator.predict(rows), estimator.confidence(rows)) for rows in dense_blocks(X)]
        labels, confidence = map(np.concatenate, zip(*found, strict=True))
        return self.numbering[labels], confidence

    def on_device(self, device: str, step: Estimator | None = None) -> Any:
        """The estimator, or another `step`, set to run on `device`."""
        step = self.estimator if step is None else step
        estimator: Any = object.__new__(type(step))
        vars(estimator).update(vars(step), device=device)
        vars(estimator).pop("feature_names_in_", None)  # the preparation has matched them
        return estimator


def centres_of(estimator: Estimator) -> np.ndarray | None:
    return getattr(estimator, "cluster_centers_", getattr(estimator, "means_", None))


def number_by_size(sizes: Integers, first_rows: Integers) -> np.ndarray:
    """Each label's rank by falling size. Equal sizes go by first row, so seeds do not matter."""
    return np.argsort(np.lexsort((first_rows, -sizes))).astype(np.int32)


def renumbered(labels: Labels, numbering: Labels) -> Labels:
    """An estimator's labels as cluster numbers. Noise stays -1."""
    return np.append(numbering, np.int32(NOISE))[labels]
