"""``--reduce``: the step between a table's features and the method."""

import re
from typing import Any, NamedTuple, Self

import gpuclust
from gpuclust.host.text import percent
from gpuclust.host.types import Floats
from gpuclust.methods import REDUCERS, STREAMING, Reducer
from gpuclust.tables.sparse_columns import Matrix
from gpuclust.tables.wording import counted


class Reduction(NamedTuple):
    reducer: Reducer
    width: int

    @classmethod
    def parse(cls, text: object) -> Self:
        """From text such as ``pca:50``."""
        found = re.fullmatch("([a-z]+):([1-9][0-9]*)", str(text).lower())
        if not found or found[1] not in REDUCERS:
            forms = " or ".join(f"{name}:N" for name in REDUCERS)
            raise ValueError(f"--reduce must be {forms}, with N features to keep, not {text!r}")
        return cls(REDUCERS[found[1]], int(found[2]))

    def fit(self, X: Matrix, shared: dict[str, object], notes: list[str]) -> tuple[Any, Floats]:
        """Return the fitted reducer and the new rows. It takes those of `shared` that it has."""
        title, (n_rows, n_features) = self.reducer.title, X.shape
        # Beyond the rows and the features there is nothing more to keep.
        width = self.width if self.reducer.is_map else min(self.width, n_rows, n_features)
        model = getattr(gpuclust, title)(n_components=width, **self.reducer.parameters)
        own = (shared.keys() & vars(model)) - {*STREAMING}  # these belong to the method's fit
        model.set_params(**{name: shared[name] for name in own})
        rows = model.fit_transform(X)
        note = f"Reduced {counted(n_features, 'feature')} to {width:,} by {title}"
        if self.reducer.is_map:
            notes.append(
                f"{note}, under {shared['metric']} distance. That draws neighbours together, so "
                "the clusters look more distinct and stable than they are."
            )
        else:
            share = float(model.explained_variance_ratio_.sum())
            notes.append(f"{note}, which keeps {percent(share)} of the variance.")
        return model, rows
