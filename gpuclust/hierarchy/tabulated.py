"""Finishing a tree from the table of all pairs of clusters.

A small table is built whole. Of a large one, only a pool of rows is kept, and the chain asks for
the rows that it lacks. That repeats some work, but a cluster that swallows the others one by one
keeps its row, so the time stays quadratic where a search over members would take cubic time.
"""

import numpy as np

from gpuclust.backends.families.linkage import ClusterTable, Link
from gpuclust.graphs.merges import Merges
from gpuclust.hierarchy.table_chain import TableChain, pooled_rows, table_chain_merges
from gpuclust.host.progress import report
from gpuclust.host.types import Float64s

BAND = 128  # rows asked for at once when all are needed
BAND_SHARE = 1 / 8  # and the most weight among them
BATCH = 16  # rows asked for when one is needed: the rest are a guess, but come cheap
CROWDED_BATCH = 4  # in a full pool, where more guesses would only push out earlier ones
POOL_BYTES = 400_000_000
LEAST_POOLED = 4 * BATCH


def whole_table_merges(table: ClusterTable, sizes: Float64s, link: int) -> Merges:
    m, first, filled, ends = len(sizes), 0, 0, np.cumsum(sizes)
    condensed = np.empty(m * (m - 1) // 2)
    while first < m - 1:
        report("comparing", filled, len(condensed))
        # A band's rows also meet each other and themselves, so a huge cluster goes alone.
        fitting = int(np.searchsorted(ends, ends[first] + ends[-1] * BAND_SHARE - sizes[first]))
        stop = min(max(fitting, first + 1), first + BAND, m - 1)
        for i, row in enumerate(table.rows(np.arange(first, stop), first + 1)):
            condensed[filled : filled + len(row) - i] = row[i:]
            filled += len(row) - i
        first = stop
    return table_chain_merges(condensed, sizes, link)


def pooled_merges(table: ClusterTable, sizes: Float64s, link: int) -> Merges:
    """Return all merges. A cluster's row must follow from its parts' rows, unlike Ward's."""
    m = len(sizes)
    n_pooled = max(min(pooled_rows(m), POOL_BYTES // (8 * m)), LEAST_POOLED)
    chain = TableChain(sizes, link, n_pooled)
    cache = _RowCache(chain, table, sizes, link)
    while chain.n_merges < m - 1:
        chain.advance()
        for cluster in chain.ends:
            if chain.pool.slots[cluster] < 0:
                cache.fetch(cluster)
    return chain.chain.merges


class _RowCache:
    """Fetches missing rows into the pool. A part is one of the clusters that the table has."""

    def __init__(self, chain: TableChain, table: ClusterTable, sizes: Float64s, link: int) -> None:
        self._chain, self._table, self._part_sizes, self._link = chain, table, sizes, link
        self._parts = {part: [part] for part in range(len(sizes))}
        self._fetched, self._n_noted = np.zeros(len(sizes), int), 0

    def fetch(self, cluster: int) -> None:
        pool, merges = self._chain.pool, self._chain.chain.merges
        new = slice(self._n_noted, self._chain.n_merges)
        for kept, gone in zip(merges.kept[new].tolist(), merges.gone[new].tolist(), strict=True):
            fewer, more = sorted((self._parts[kept], self._parts.pop(gone)), key=len)
            more += fewer
            self._parts[kept] = more
        self._n_noted = self._chain.n_merges
        batch = self._batch(cluster)
        self._make_room(len(batch))
        self._chain.n_free -= len(batch)
        pool.slots[batch] = pool.free[self._chain.n_free :][: len(batch)]
        pool.seen[batch], self._fetched[batch] = 0, self._chain.n_merges
        self._fill(batch)

    def _batch(self, cluster: int) -> list[int]:
        """Return the cluster, and the small ones near its predecessor, which tend to come next."""
        pool, before = self._chain.pool, self._chain.ends[0]
        size = BATCH if self._chain.n_free >= 2 * BATCH else CROWDED_BATCH
        batch, room = [cluster], size - len(self._parts[cluster])
        if room > 0 and pool.slots[before] >= 0 and len(pool.slots) > BATCH:
            values = np.where(pool.slots < 0, pool.rows[pool.slots[before]], np.inf)
            near = np.flatnonzero(values <= min(np.partition(values, BATCH)[BATCH], 1e308))
            for other in near[np.argsort(values[near], kind="stable")][:BATCH].tolist():
                if other != cluster and other in self._parts and len(self._parts[other]) <= room:
                    batch.append(other)
                    room -= len(self._parts[other])
        return batch

    def _make_room(self, count: int) -> None:
        """Drop the rows that have lain unused longest for what they cost."""
        pool = self._chain.pool
        if self._chain.n_free >= count:
            return
        held = np.setdiff1d(np.flatnonzero(pool.slots >= 0), self._chain.ends, assume_unique=True)
        idle = self._chain.n_merges + BATCH - np.maximum(pool.seen[held], self._fetched[held])
        dropped = held[np.argsort(pool.sizes[held] / idle, kind="stable")[:BATCH]]
        pool.free[self._chain.n_free :][:BATCH], pool.slots[dropped] = pool.slots[dropped], -1
        self._chain.n_free += BATCH

    def _fill(self, batch: list[int]) -> None:
        """Write the batch's rows. Their columns are still the parts: the chain replays merges."""
        pool = self._chain.pool
        pairs = [(cluster, part) for cluster in batch for part in self._parts[cluster]]
        for at in range(0, len(pairs), 2 * BATCH):
            some = pairs[at : at + 2 * BATCH]
            found = self._table.rows(np.array([part for _, part in some]))
            for (cluster, part), values in zip(some, found, strict=True):
                row, is_mean = pool.rows[pool.slots[cluster]], self._link != Link.COMPLETE
                if is_mean and len(self._parts[cluster]) > 1:
                    values *= self._part_sizes[part] / pool.sizes[cluster]
                if part == self._parts[cluster][0]:
                    row[:] = values
                else:
                    (np.add if is_mean else np.maximum)(row, values, out=row)
                row[cluster] = np.inf
