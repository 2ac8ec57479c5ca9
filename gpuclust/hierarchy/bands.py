"""Merging a band of heights among the few clusters that can take part in it.

Where a few clusters are everyone's nearest, as among wide rows of very different lengths, each
merge sends all clusters searching again. But no cluster ever merges below its present value, the
one to its nearest. So all merges up to the median value are among the lower half of the clusters,
which need not meet the others. That half is halved again, until a small table finishes it.
"""

import numpy as np

from gpuclust.backends.base import Backend
from gpuclust.backends.families.linkage import Clusters, Members, Rule, linkage_kernels
from gpuclust.graphs.merges import Merges, clamp, joined, renamed
from gpuclust.hierarchy.screened import nearest_clusters, random_tags
from gpuclust.hierarchy.tabulated import whole_table_merges
from gpuclust.host.types import Floats, Indices

TABULATED = 512  #: clusters whose table costs about as much as searching them a few times


class Bands:
    """Merges clusters in place, by a link that needs only their centres."""

    def __init__(self, backend: Backend, clusters: Clusters, members: Members, rule: Rule) -> None:
        self._backend, self._kernels = backend, linkage_kernels(backend)
        self._clusters, self._members, self._rule = clusters, members, rule

    def merge_lower_half(self, listed: Indices, bounds: Floats) -> Merges:
        """Return merges up to the median of `bounds`, below which no listed cluster has a value."""
        xp, half = self._backend.xp, len(listed) // 2
        order = xp.argsort(bounds, kind="stable")
        return self._merge_up_to(float(bounds[order[half]]), xp.sort(listed[order[:half]]))

    def _merge_up_to(self, ceiling: float, listed: Indices) -> Merges:
        xp, made = self._backend.xp, []
        while len(listed) > TABULATED:
            some, tags = self._take(listed), random_tags(self._backend, len(listed))
            _, values = nearest_clusters(
                self._backend, some, self._rule, tags, xp.arange(len(tags))
            )
            listed, values = listed[values <= ceiling], values[values <= ceiling]
            if len(listed) > TABULATED:
                made.append(self.merge_lower_half(listed, values))
                if not len(made[-1].values):  # ties at the median, which a round will break
                    return joined(made)
                listed = listed[self._clusters.sizes[listed] > 0]
        if len(listed) > 1:
            made.append(self._merge_by_table(ceiling, listed))
        return joined(made)

    def _take(self, listed: Indices) -> Clusters:
        return Clusters(*(self._backend.xp.take(field, listed, axis=0) for field in self._clusters))

    def _merge_by_table(self, ceiling: float, listed: Indices) -> Merges:
        backend, some = self._backend, self._take(listed)
        table = self._kernels.cluster_table(some, self._members, self._rule)
        merges = whole_table_merges(table, backend.to_host(some.sizes), self._rule.link)
        clamp(merges, len(listed))
        low = merges.values <= ceiling
        merges = Merges(merges.kept[low], merges.gone[low], merges.values[low])
        levels = _levels(merges, len(listed))
        merges = renamed(merges, backend.to_host(listed))
        for level in range(levels.max(initial=-1) + 1):  # those of one level share no cluster
            pairs = (backend.to_device(side[levels == level].astype(int)) for side in merges[:2])
            self._kernels.join_clusters(self._clusters, self._members, *pairs)
        return merges


def _levels(merges: Merges, n_clusters: int) -> Indices:
    """Return the length of the longest line of merges below each merge."""
    depths, levels = [0] * n_clusters, []
    for kept, gone in zip(merges.kept.tolist(), merges.gone.tolist(), strict=True):
        levels.append(max(depths[kept], depths[gone]))
        depths[kept] = levels[-1] + 1
    return np.array(levels, np.int64)
