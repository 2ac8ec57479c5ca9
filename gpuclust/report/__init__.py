"""One self-contained HTML page about the clusters of a table."""

from gpuclust.report.page import render, summary

__all__ = ["render", "summary"]
