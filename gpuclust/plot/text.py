"""The names of rows and columns, and numbers as a picture writes them."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from gpuclust.host.text import numbers

#: Keywords under which Matplotlib draws a string as it is, dollar signs and all.
LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}
#: A picture names its rows if there are no more than this.
MOST_NAMED = 60


def number(value: float, spread: float = 0) -> str:
    return numbers([value], spread)[0].replace("-", "−")


def row_names(names: Sequence[object] | None, X: object, n_rows: int) -> Sequence[object] | None:
    """`names`, or else a data frame's index unless that only counts rows."""
    if names is None:
        if isinstance(X, pd.DataFrame | pd.Series) and X.index.dtype.kind not in "iu":
            return X.index
        return None
    if len(names) != n_rows:
        raise ValueError(f"there are {len(names):,} names for {n_rows:,} rows")
    if isinstance(names, pd.Series):
        return names.array  # by position, not by index
    return names if hasattr(names, "__getitem__") else list(names)


def column_names(names: Sequence[object] | None, X: object, n_features: int) -> list[str]:
    """`names`, or else a data frame's columns, or else numbers."""
    if names is None:
        names = getattr(X, "columns", [f"feature {j}" for j in range(n_features)])
    if len(names) != n_features:
        raise ValueError(f"there are {len(names):,} feature_names for {n_features:,} features")
    return [str(name) for name in names]
