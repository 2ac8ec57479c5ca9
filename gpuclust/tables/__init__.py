"""From a table as people keep it to numbered clusters."""

from gpuclust.tables.result import Clustering

__all__ = ["Clustering"]
