"""What `choose_k` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Scores for each k, and the pick. ``sweep["inertia"]`` is a column; printing shows all."""

    method: str
    criterion: str  #: the score that picked
    ks: np.ndarray  #: those that were tried, rising
    #: Those that apply of inertia, silhouette, bic, eigengap, gap, stability, and the standard
    #: errors gap_error and stability_error; NaN if undefined.
    scores: dict[str, np.ndarray]
    best_k: int  #: 1 means that there are no clusters
    best_k_above_one: int | None
    has_clusters: bool | None  #: None if nothing needed the comparison with noise
    elbow: int | None  #: where the inertia bends most; it takes three values of k
    n_samples: int
    n_fitted: int  #: rows that were clustered: those behind inertia, bic and eigengap
    n_scored: int  #: rows behind silhouette, gap and stability

    @property
    def notes(self) -> tuple[str, ...]:
        """What the reader should know. A lack of clusters comes first."""
        notes, rows = [], f"of the {self.n_samples:,} rows."
        if self.has_clusters is False and self.best_k_above_one:
            best = f"the best k above 1 is {self.best_k_above_one}"
            notes.append(f"No clusters stand out from one continuous cloud; {best}.")
        elif self.best_k == self.ks[-1] and len(self.ks) > 1:
            notes.append(f"{self.best_k} is the largest k tried, so a larger one may be better.")
        if self.n_fitted < self.n_samples:
            notes.append(f"Clustered a seeded sample of {self.n_fitted:,} {rows}")
        if self.n_scored < self.n_fitted:
            notes.append(
                f"The scores that compare rows use a seeded sample of {self.n_scored:,} {rows}"
            )
        return tuple(notes)

    @property
    def table(self) -> Any:
        """The scores as a pandas data frame, indexed by k."""
        import pandas as pd

        return pd.DataFrame(self.scores, pd.Index(self.ks, name="k"))

    def __getitem__(self, name: str) -> np.ndarray:
        return self.ks if name == "k" else self.scores[name]

    def __repr__(self) -> str:
        table = self.table.reset_index().to_string(
            index=False, float_format="{:.5g}".format, na_rep=""
        )
        pick = f"best_k = {self.best_k} ({self.method}, by {self.criterion})"
        pick += f"; the elbow is at {self.elbow}" if self.elbow else ""
        return "\n".join([table, pick, *self.notes])
