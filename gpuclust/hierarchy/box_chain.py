"""The nearest-neighbour chain on a box tree of the clusters' centres.

Each step waits for the one before, so the clusters must be on the host, whatever the back end, and
the chain calls the CPU's compiled search.
"""

import numpy as np

from gpuclust.backends.cpu.linkage import search
from gpuclust.backends.cpu.linkage.members import CLUSTER, COUNT, WORK, Held, Stack, append
from gpuclust.backends.cpu.linkage.search import CentreTree
from gpuclust.backends.families.linkage import Clusters, Members, Rule
from gpuclust.graphs.merges import Merges
from gpuclust.hierarchy.chain import LENGTH, N_MERGES, Chain, extend, merge_last_two
from gpuclust.host.jit import helper, kernel
from gpuclust.host.progress import report
from gpuclust.host.types import Int32s

CALL_CYCLES, CALL_STEPS = 50_000_000, 512  # the most for one call; Ctrl-C is seen between calls
HUB_RATIO = 16  # a hub has this many times the members of the mean cluster
# Work on members is counted in pairs of rows, at the speed of a table.
ENTRY_WORK = 4  # an entry of a table's row, with its share of replayed merges
ROWS_PER_MERGE = 2
HEAD_START = 0.25  # of the work of a whole table, before a chain may give up


def box_chain_merges(clusters: Clusters, members: Members, rule: Rule, count: int) -> Merges:
    """Make `count` merges in place, or fewer if rows of a `ClusterTable` prove to be less work."""
    tree, following = CentreTree.of(clusters, members, rule), members.following
    held, hub, stack = search.search_scratch(members, rule, len(following))
    n, m, start, done = len(following), len(clusters.sizes), 0, 0
    chain = Chain.empty(m, count)
    steps = min(int(CALL_CYCLES / search.search_cycles(clusters, members, rule)) + 1, CALL_STEPS)
    while done < count:
        start = _follow(chain, tree, held, hub, stack, following, start, steps)
        done = int(chain.counts[N_MERGES])
        report("merging", n - m + done, n - 1)
        by_table = n * n / 2 * HEAD_START + done * ROWS_PER_MERGE * (n * n / m + ENTRY_WORK * m)
        if held and hub and held.state[WORK] + hub.state[WORK] > by_table:
            break
    return chain.merges.head(done)


@kernel
def _follow(
    chain: Chain,
    tree: CentreTree,
    held: Held | None,
    hub: Held | None,
    stack: Stack,
    following: Int32s,
    start: int,
    steps: int,
) -> int:
    """Take some steps, and return where the next chain starts. Turns make clusters grow evenly."""
    m = len(chain.clusters)
    for _ in range(steps):
        if chain.counts[N_MERGES] == len(chain.merges.values):
            break
        while not chain.counts[LENGTH]:
            if tree.clusters.sizes[start]:
                extend(chain, start, np.inf)
            start = start + 1 if start + 1 < m else 0
        tip = chain.clusters[chain.counts[LENGTH] - 1]
        partner, value = search.nearest(tree, held, hub, stack, tip)
        if not extend(chain, partner, value):
            kept, gone = merge_last_two(chain)
            if hub is not None:
                _feed_hub(tree, hub, kept, gone, m + 1 - chain.counts[N_MERGES])
            search.join(tree.clusters, following, kept, gone)
            search.refit(tree, kept, gone)
    return start


@helper
def _feed_hub(tree: CentreTree, hub: Held, kept: int, gone: int, n_clusters: int) -> None:
    """Add to the hub a cluster that joins it, or replace it by a pair that has far outgrown it."""
    clusters, former = tree.clusters, hub.state[CLUSTER]
    if former != kept and former != gone:
        count, n = clusters.counts[kept] + clusters.counts[gone], len(hub.seen)
        if count < max(2 * hub.state[COUNT], HUB_RATIO * n // n_clusters):
            return
        hub.state[COUNT] = 0
        for row in range(n):
            hub.sums[row], hub.seen[row] = 0.0, 0
    for cluster in (kept, gone):
        if cluster != former:
            append(hub, np.int64(clusters.first[cluster]), tree.rule.link)
    hub.state[CLUSTER] = kept
