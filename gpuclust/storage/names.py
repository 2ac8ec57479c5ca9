"""The names by which a model file refers to classes. They stay the same when code moves."""

import pkgutil

import gpuclust
from gpuclust.estimator import Estimator

#: Each record that a file may hold, and where its class is today. Never change a key. A record
#: may gain fields that have defaults; any other change needs a step in `versions.upgrade`.
RECORDS = {
    "Condition": "gpuclust.tables.reshape:Condition",
    "Feature": "gpuclust.tables.features:Feature",
    "Preparation": "gpuclust.tables.plan:Preparation",
    "Reading": "gpuclust.tables.table:Reading",
    "TableModel": "gpuclust.tables.model:TableModel",
    "TrainingSummary": "gpuclust.tables.drift:TrainingSummary",
}


def name_of(kind: type) -> str | None:
    """The name of a public estimator or a record, or None if a file cannot hold the class."""
    if issubclass(kind, Estimator):
        return kind.__name__ if getattr(gpuclust, kind.__name__, None) is kind else None
    place = f"{kind.__module__}:{kind.__name__}"
    return next((name for name in RECORDS if RECORDS[name] == place), None)


def class_of(name: str) -> type:
    """The inverse of `name_of`. Any other name is refused, so a file can run no foreign code."""
    try:
        if name in RECORDS:
            return pkgutil.resolve_name(RECORDS[name])
        kind = getattr(gpuclust, name) if name in gpuclust.__all__ else None
    except (OSError, RuntimeError, ValueError) as error:  # a broken library's, and not the file's
        raise ImportError(str(error)) from error
    if not (isinstance(kind, type) and issubclass(kind, Estimator)):
        raise ValueError(f"it names {name!r}, which is no gpuclust model")
    return kind
