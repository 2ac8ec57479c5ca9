"""One self-contained HTML page about the clusters of a table."""

from gpuclust.report.page import render

__all__ = ["render"]
