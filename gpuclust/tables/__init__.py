"""From a table as people keep it to numbered clusters.

`read` opens a file as a `Table`, `preparation` turns that into a matrix, `fit` clusters it and
returns a `Clustering`, and `model` applies the outcome to new rows. Errors name options as the
command line spells them; ``--max-missing`` is ``max_missing`` here.
"""

from gpuclust.tables.fit import cluster
from gpuclust.tables.model import TableModel
from gpuclust.tables.result import Clustering

__all__ = ["Clustering", "TableModel", "cluster"]
