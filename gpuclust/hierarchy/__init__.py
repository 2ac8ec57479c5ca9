"""Trees of clusters: built by merging (`linkage`) or by splitting (`topdown`), and then `cut`."""
