"""Exact neighbours of sparse rows, through the inverted index."""

import numpy as np
from scipy import sparse

from bench.model import Row, Stages, Work
from bench.parts.sparse_neighbors import random_documents
from gpuclust.backends.cuda.launch import TERMS_PER_PROCESSOR
from gpuclust.backends.cuda.sparse_distances import ENTRY_TERMS

PROCESSORS = 132  # of an H100
SECTOR = 32  # bytes that a scattered access moves, each way
SET_UP = Work(launches=80, waits=14)  # the search for equal rows, the postings, the order by size
HOST_SECONDS = 2e-8  # to check and normalise one entry


def postings_met(X: sparse.csr_array) -> float:
    """Return how many postings all rows meet, each of which is one FMA."""
    return float(np.square(np.bincount(X.indices), dtype=float).sum())


def search_stages(X: sparse.csr_array, k: int) -> Stages:
    n, met = X.shape[0], postings_met(X)
    worst_terms = (2 * X.nnz + n) * n * ENTRY_TERMS  # by which the search cuts its launches
    return {
        "set-up": SET_UP
        + Work(
            memory_bytes=200 * X.nnz,
            bus_bytes=12 * X.nnz + 8 * n + 12 * n * k,
            host_seconds=HOST_SECONDS * X.nnz,
        ),
        "postings": Work(
            float64_terms=met,
            # Both passes read a posting, and read and write an overlap that no cache holds.
            memory_bytes=met * (16 + 4 * SECTOR),
            launches=worst_terms / (TERMS_PER_PROCESSOR * PROCESSORS),
        ),
    }


def rows() -> list[Row]:
    return [
        Row(
            "sparse kNN, 500,000 short documents",
            lambda: search_stages(random_documents(500_000), 10),
            note="cosine, k=10, host input. The postings are counted from the columns' lengths. "
            "A block waits at a barrier after each 256 postings, which is not counted.",
        )
    ]
