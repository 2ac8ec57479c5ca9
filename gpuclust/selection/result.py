"""What `choose_k` returns."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True, eq=False, repr=False)
class Sweep:
    """Scores for each k, and the pick. ``sweep["inertia"]`` is a column; printing shows all."""

    method: str
    criterion: str  #: the score that picked
    ks: np.ndarray  #: rising
    #: Those that apply of inertia, silhouette, bic, eigengap, gap and gap_error; NaN if undefined.
    scores: dict[str, np.ndarray]
    best_k: int  #: 1 means that there are no clusters
    best_k_above_one: int | None
    elbow: int | None  #: where the inertia bends most; it takes three values of k
    n_samples: int
    n_fitted: int  #: rows that were clustered: those behind inertia, bic and eigengap
    n_scored: int  #: rows behind silhouette and gap
    notes: tuple[str, ...]  #: what the reader should know, such as that rows were sampled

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
