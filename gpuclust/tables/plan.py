"""What a model remembers of how its table was prepared."""

import dataclasses

import numpy as np

from gpuclust.host.types import Float64s, Mask
from gpuclust.tables import reshape
from gpuclust.tables.columns import WORDS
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
    means: Float64s | None = None  #: what fills gaps: means or medians
    scale: str = "none"
    shift: Float64s | None = None
    divisor: Float64s | None = None
    dtype: str = "float32"  #: the least precision of the matrix
    decimal: str | None = None
    #: The training file's name, and how it was read. A file of that name is read so again.
    source: str = ""
    reading: Reading = dataclasses.field(default_factory=Reading)
    unnamed_width: int | None = None  #: of a training table that had no header
    by_position: bool = False  #: the features have no names, so any columns of numbers will do
    log_units: Float64s | None = None  #: of each column's logarithm, or 0 where none is taken
    column_weights: dict[str, float] = dataclasses.field(default_factory=dict)  #: in `divisor`
    is_spherical: bool = False  #: the features are a latitude and a longitude, in degrees
    matrix_width: int | None = None  #: of a sparse matrix, which has no `features`
    text: str | None = None  #: the column whose words describe the clusters
    #: The columns of vectors whose single places mean nothing to a reader.
    embeddings: list[str] = dataclasses.field(default_factory=list)

    @property
    def has_words(self) -> bool:
        return any(feature.kind == WORDS for feature in self.features)

    @property
    def width(self) -> int:
        """Of the matrix, with its sparse columns."""
        sparse = (len(feature.categories) for feature in self.features if feature.is_sparse)
        return self.matrix_width or len(self.names) + sum(sparse)

    @property
    def telling_names(self) -> list[str]:
        """Those of `names` in which a cluster's being high or low says something."""
        if self.is_spherical:
            return []
        return [name for name in self.names if name.rpartition("[")[0] not in self.embeddings]

    @property
    def titles(self) -> list[str]:
        """The features as a sentence would list them: the columns that they were made of."""
        titles = []
        for feature in self.features:
            whole = feature.column.rpartition("[")[0]
            name = whole if whole in self.embeddings else feature.column
            titles.append(f"the words of {name}" if feature.kind == WORDS else name)
        return list(dict.fromkeys(titles))

    @property
    def rescales(self) -> bool:
        return self.scale != "none" or bool(self.column_weights)

    @property
    def names(self) -> list[str]:
        return [name for feature in self.features for name in feature.names]

    def is_of_kind(self, *kinds: str) -> Mask:
        """Whether each column of the matrix comes from a feature of one of these kinds."""
        return np.array([f.kind in kinds for f in self.features for _ in f.names], bool)
