"""Merging along chains of nearest neighbours is sequential, so the host always does it."""

from gpuclust.backends.base import Backend
from gpuclust.backends.clusters import Clusters, Members, Merges, Rule
from gpuclust.backends.cpu.linkage.forest import follow_chains


def merge_chains(
    backend: Backend, clusters: Clusters, members: Members, rule: Rule, count: int
) -> Merges:
    """Make `count` merges in place, one at a time. The result is on the host.

    It stops early once it has compared more members than rows of a `ClusterTable` would have.
    """
    host_clusters = Clusters(*map(backend.to_host, clusters))
    host_members = Members(*map(backend.to_host, members))
    merges = follow_chains(host_clusters, host_members, rule, count)
    for field, merged in zip(clusters, host_clusters, strict=True):
        field[...] = backend.to_device(merged)
    members.following[...] = backend.to_device(host_members.following)
    return merges
