"""Finishing a tree from the table of all pairs of clusters.

A small table is built whole. Of a large one, only a pool of rows is kept, and the chain asks for
the rows that it lacks. That repeats some work, but a cluster that swallows the others one by one
keeps its row, so the time stays quadratic where a search over members would take cubic time.
"""

import numpy as np

from gpuclust.backends.clusters import ClusterTable, Link, Merges
from gpuclust.hierarchy.chains import DONE, N_FREE, Chain, chain_merges, pooled_rows
from gpuclust.hierarchy.merges import Report

BAND = 128  # rows asked for at once when all are needed
BAND_SHARE = 1 / 8  # and the most weight among them
BATCH = 16  # rows asked for when one is needed: the rest are a guess, but come cheap
CROWDED_BATCH = 4  # in a full pool, where more guesses would only push out earlier ones
POOL_BYTES = 400_000_000
LEAST_POOLED = 4 * BATCH


def whole_table_merges(
    table: ClusterTable, sizes: np.ndarray, link: int, progress: Report
) -> Merges:
    m, first, filled, ends = len(sizes), 0, 0, np.cumsum(sizes)
    condensed = np.empty(m * (m - 1) // 2)
    while first < m - 1:
        progress("comparing", filled, len(condensed))
        # A band's rows also meet each other and themselves, so a huge cluster goes alone.
        fitting = int(np.searchsorted(ends, ends[first] + ends[-1] * BAND_SHARE - sizes[first]))
        stop = min(max(fitting, first + 1), first + BAND, m - 1)
        for i, row in enumerate(table.rows(np.arange(first, stop), first + 1)):
            condensed[filled : filled + len(row) - i] = row[i:]
            filled += len(row) - i
        first = stop
    return chain_merges(condensed, sizes, link, progress)


def pooled_merges(table: ClusterTable, sizes: np.ndarray, link: int, progress: Report) -> Merges:
    """For average and complete linkage, where a row follows from the rows of a cluster's parts."""
    m = len(sizes)
    n_pooled = max(min(pooled_rows(m), POOL_BYTES // (8 * m)), LEAST_POOLED)
    chain = Chain(sizes, link, np.empty((n_pooled, m)))
    supply = _Supply(chain, table, sizes, link)
    while chain.counts[DONE] < m - 1:
        chain.advance()
        for cluster in chain.ends:
            if chain.rows.slots[cluster] < 0:
                supply.fetch(cluster)
        progress("merging", int(chain.counts[DONE]), m - 1)
    return chain.merges


class _Supply:
    """Fills the pool. A part is one of the clusters that the table describes."""

    def __init__(self, chain: Chain, table: ClusterTable, sizes: np.ndarray, link: int) -> None:
        self._chain, self._table, self._part_sizes, self._link = chain, table, sizes, link
        self._parts = {part: [part] for part in range(len(sizes))}
        self._fetched, self._n_noted = np.zeros(len(sizes), int), 0

    def fetch(self, cluster: int) -> None:
        rows, counts, merges = self._chain.rows, self._chain.counts, self._chain.merges
        new = slice(self._n_noted, counts[DONE])
        for kept, gone in zip(merges.kept[new].tolist(), merges.gone[new].tolist(), strict=True):
            fewer, more = sorted((self._parts[kept], self._parts.pop(gone)), key=len)
            more += fewer
            self._parts[kept] = more
        self._n_noted = counts[DONE]
        batch = self._batch(cluster)
        self._make_room(len(batch))
        counts[N_FREE] -= len(batch)
        rows.slots[batch] = rows.free[counts[N_FREE] :][: len(batch)]
        rows.seen[batch], self._fetched[batch] = 0, counts[DONE]
        self._fill(batch)

    def _batch(self, cluster: int) -> list[int]:
        """With the cluster, the small ones nearest to its predecessor, which tend to come next."""
        rows, before = self._chain.rows, self._chain.ends[0]
        size = BATCH if self._chain.counts[N_FREE] >= 2 * BATCH else CROWDED_BATCH
        batch, room = [cluster], size - len(self._parts[cluster])
        if room > 0 and rows.slots[before] >= 0 and len(rows.slots) > BATCH:
            values = np.where(rows.slots < 0, rows.pool[rows.slots[before]], np.inf)
            near = np.flatnonzero(values <= min(np.partition(values, BATCH)[BATCH], 1e308))
            for other in near[np.argsort(values[near], kind="stable")][:BATCH].tolist():
                if other != cluster and other in self._parts and len(self._parts[other]) <= room:
                    batch.append(other)
                    room -= len(self._parts[other])
        return batch

    def _make_room(self, count: int) -> None:
        """Drop the rows that have lain unused longest for what they cost."""
        rows, counts = self._chain.rows, self._chain.counts
        if counts[N_FREE] >= count:
            return
        held = np.setdiff1d(np.flatnonzero(rows.slots >= 0), self._chain.ends, assume_unique=True)
        idle = counts[DONE] + BATCH - np.maximum(rows.seen[held], self._fetched[held])
        dropped = held[np.argsort(rows.sizes[held] / idle, kind="stable")[:BATCH]]
        rows.free[counts[N_FREE] :][:BATCH], rows.slots[dropped] = rows.slots[dropped], -1
        counts[N_FREE] += BATCH

    def _fill(self, batch: list[int]) -> None:
        """Each row's columns are still the parts: the chain replays all merges on it."""
        rows = self._chain.rows
        pairs = [(cluster, part) for cluster in batch for part in self._parts[cluster]]
        for at in range(0, len(pairs), 2 * BATCH):
            some = pairs[at : at + 2 * BATCH]
            found = self._table.rows(np.array([part for _, part in some]))
            for (cluster, part), values in zip(some, found, strict=True):
                row, is_mean = rows.pool[rows.slots[cluster]], self._link != Link.COMPLETE
                if is_mean and len(self._parts[cluster]) > 1:
                    values *= self._part_sizes[part] / rows.sizes[cluster]
                if part == self._parts[cluster][0]:
                    row[:] = values
                else:
                    (np.add if is_mean else np.maximum)(row, values, out=row)
                row[cluster] = np.inf
