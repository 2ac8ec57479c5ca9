"""What a model remembers of how its table was prepared."""

import dataclasses

import numpy as np

from gpuclust.tables import reshape
from gpuclust.tables.features import Feature
from gpuclust.tables.table import Reading


@dataclasses.dataclass(eq=False)
class Preparation:
    """Everything needed to treat new rows as the training rows were treated."""

    features: list[Feature]
    ids: list[str] = dataclasses.field(default_factory=list)
    where: list[reshape.Condition] = dataclasses.field(default_factory=list)
    pivot: list[str] = dataclasses.field(default_factory=list)
    max_missing: int | None = None
    missing: str = "error"
    #: Dropped for their gaps, which still count towards `max_missing`.
    dropped: list[Feature] = dataclasses.field(default_factory=list)
    means: np.ndarray | None = None  #: what fills gaps
    scale: str = "none"
    shift: np.ndarray | None = None
    divisor: np.ndarray | None = None
    dtype: str = "float32"  #: the least precision of the matrix
    decimal: str | None = None
    #: The training file's name, and how it was read. A file of that name is read so again.
    source: str = ""
    reading: Reading = dataclasses.field(default_factory=Reading)
    unnamed_width: int | None = None  #: of a training table that had no header
    by_position: bool = False  #: the features have no names, so any columns of numbers will do

    @property
    def names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names]
