"""HDBSCAN from its definition: whole tables, and sets of rows that are split level by level."""

from fractions import Fraction
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import linkage
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import squareform


class Cluster(NamedTuple):
    rows: np.ndarray
    mass: Fraction | float
    children: list


def mutual_reachability(table, min_samples):
    cores = np.sort(table, axis=1)[:, min_samples - 1]
    return np.maximum(table, np.maximum(cores, cores[:, None])).astype(np.float64)


def heights(reach):
    return linkage(squareform(reach, checks=False), "single")[:, 2]


def grow(reach, rows, birth, least):
    """The cluster of `rows`, born at the density `birth`."""
    left, mass = rows, Fraction(0)
    for height in np.unique(heights(reach[np.ix_(rows, rows)]))[::-1]:
        if height == 0:
            return Cluster(rows, np.inf, [])
        parts = connected_components(reach[np.ix_(left, left)] < height)[1]
        large = [left[parts == part] for part in np.flatnonzero(np.bincount(parts) >= least)]
        density, stays = 1 / Fraction(height), large[0] if len(large) == 1 else []
        mass += (len(left) - len(stays)) * (density - birth)
        if len(large) != 1:
            return Cluster(rows, mass, [grow(reach, part, density, least) for part in large])
        left = stays
    raise AssertionError("the last split leaves single rows")


def choose(cluster, leaves):
    """The best mass under a cluster, and the clusters that have it."""
    below = [choose(child, leaves) for child in cluster.children]
    mass = sum(mass for mass, _ in below)
    if not below or (not leaves and cluster.mass >= mass):
        return cluster.mass, [cluster.rows]
    return mass, [rows for _, chosen in below for rows in chosen]


def labels(reach, least, leaves=False):
    root, found = grow(reach, np.arange(len(reach)), 0, least), np.full(len(reach), -1)
    chosen = [rows for child in root.children for rows in choose(child, leaves)[1]]
    for number, rows in enumerate(sorted(chosen, key=min)):
        found[rows] = number
    return found
