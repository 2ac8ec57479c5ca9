"""Spectral clustering of one input: its affinity, the eigenpairs, and labels from those."""

import functools
import warnings
from collections.abc import Iterator
from typing import NamedTuple

from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends.base import Backend
from gpuclust.host import progress
from gpuclust.host.types import Float64s, Integers, Labels
from gpuclust.neighbors.duplicates import first_equal_rows, number_sets
from gpuclust.spectral import strays
from gpuclust.spectral.affinity import Affinity, Input, stored_neighbors
from gpuclust.spectral.components import join_components
from gpuclust.spectral.eigengap import suggested_count
from gpuclust.spectral.eigenpairs import Eigenpairs, laplacian_eigenpairs
from gpuclust.spectral.inputs import Settings, build_affinity, gamma_of, geometry_of
from gpuclust.spectral.labels import discretized_labels, kmeans_labels, qr_labels, unit_rows


class Spectrum(NamedTuple):
    """What the labels need of a solved affinity."""

    eigenpairs: Eigenpairs
    degrees: Float64s
    n_components: int
    components: Labels
    floor: float = 0.0  #: under the affinities, as a share of their mean
    groups: Labels | None = None  #: with a floor, the components of the edges well above it


class Clustering(NamedTuple):
    n_clusters: int
    labels: Labels
    embedding: Float64s  #: the eigenvectors that were clustered
    spectrum: Spectrum


class Problem:
    """An input, with the `count` smallest eigenpairs of its Laplacian.

    The two `seeds` are for the eigensolver and for the labels.
    """

    def __init__(
        self,
        backend: Backend,
        matrix: Input,
        settings: Settings,
        count: int,
        seeds: tuple[int, int],
    ) -> None:
        self.backend, self.matrix, self.count, self.seeds = backend, matrix, count, seeds
        self.geometry = geometry_of(backend, matrix, settings)
        self.settings = settings._replace(gamma=gamma_of(backend, matrix, settings))
        #: Under a width of our own choosing, a similarity that underflows is no real gap.
        self._fills_zeros = settings.affinity == "rbf" and settings.gamma is None
        self._floored: dict[float, Spectrum | None] = {}
        self.plain = self._solve(self._affinity().without_heavy_loops())

    def cluster(self, k: int | None) -> Clustering:
        """Return `k` clusters, or for None as many as the eigenvalues suggest.

        While stray rows hold a cluster, ever higher floors under the affinities are tried.
        """
        best, floored = self._cluster(self.plain, k), self._floored_spectra()
        while (n_strays := self._count_strays(best)) and (spectrum := next(floored, None)):
            found = self._cluster(spectrum, k)
            if self._count_strays(found) < n_strays and not self._count_empty(found):
                best = found
        self._warn_of_doubts(best)
        return best

    def _affinity(self) -> Affinity:
        progress.report("building the graph", 0, 1)
        return build_affinity(self.backend, self.matrix, self.geometry, self.settings)

    def _solve(self, affinity: Affinity) -> Spectrum:
        settings, count = self.settings, max(self.count, self.settings.n_vectors or 0)
        eigenpairs = laplacian_eigenpairs(
            affinity, settings.laplacian, count, settings.tolerance, self.seeds[0]
        )
        return Spectrum(eigenpairs, affinity.degrees, affinity.n_components, affinity.components)

    def _cluster(self, spectrum: Spectrum, k: int | None) -> Clustering:
        values, vectors = spectrum.eigenpairs.values, spectrum.eigenpairs.vectors
        k = k or suggested_count(values[: self.count], spectrum.n_components)
        embedding = self.backend.xp.ascontiguousarray(vectors[:, : self.settings.n_vectors or k])
        if k <= spectrum.n_components:
            labels = join_components(self.backend, spectrum.components, k, self.geometry)
            return Clustering(k, labels, embedding, spectrum)
        distinct, labels = number_sets(self.backend, self._originals)
        if len(distinct) > k:  # or else each distinct row is a cluster
            labels = self._assign(self.settings.assign_labels, embedding, spectrum, k)
            if self._count_used(labels) < k:  # an axis won no row, or only copies
                labels = self._assign("kmeans", embedding[self._originals], spectrum, k)
        return Clustering(k, labels, embedding, spectrum)

    def _assign(self, method: str, vectors: Float64s, spectrum: Spectrum, k: int) -> Labels:
        backend, settings, seed = self.backend, self.settings, self.seeds[1]
        if method == "cluster_qr":
            labels = qr_labels(backend, vectors)
        elif method == "discretize":
            labels = discretized_labels(backend, vectors, seed)
        else:
            degrees = spectrum.degrees if settings.laplacian == "random_walk" else None
            points = unit_rows(backend, vectors) if settings.laplacian == "symmetric" else vectors
            labels = kmeans_labels(backend, points, degrees, k, settings.n_init, seed)
        return self._place_strays(labels, spectrum, k)[self._originals]

    def _place_strays(self, labels: Labels, spectrum: Spectrum, k: int) -> Labels:
        """Relabel the rows that only a floor holds, unless that would empty a cluster."""
        if spectrum.groups is None:
            return labels
        is_stray = strays.is_stray_group(self.backend, spectrum.groups, k)[spectrum.groups]
        if is_stray.all() or not is_stray.any():
            return labels
        if self.geometry is None:
            placed = strays.join_most_similar(self.backend, self.matrix, labels, is_stray)
        else:
            placed = strays.join_nearest(self.geometry, labels, is_stray, spectrum.components)
        return placed if self._count_used(placed) == k else labels

    def _floored_spectra(self) -> Iterator[Spectrum]:
        """Solve with each floor in turn, once it is asked for."""
        for floor in strays.FLOORS:
            if floor not in self._floored:
                self._floored[floor] = self._solve_with_floor(floor)
            if (spectrum := self._floored[floor]) is not None:
                yield spectrum

    def _solve_with_floor(self, floor: float) -> Spectrum | None:
        """Return None if the floor raises no edge, unless it is the first to drop dense loops."""
        affinity = self._affinity()
        groups = strays.strong_components(affinity, floor)
        affinity = strays.with_floor(affinity, floor, self._fills_zeros)
        drops_loops = floor == strays.FLOORS[0] and affinity.slabs is not None
        if not drops_loops and (affinity.degrees == self.plain.degrees).all():
            return None
        return self._solve(affinity)._replace(floor=floor, groups=groups)

    def _count_strays(self, found: Clustering) -> int:
        """Count the clusters of a few rows that a floor under the affinities might cure."""
        k, plain = found.n_clusters, self.plain
        if self.settings.affinity == "nearest_neighbors":  # it has no weak edges
            return 0
        count = int(strays.is_stray_group(self.backend, found.labels, k).sum())
        if self._fills_zeros or not count:
            return count
        isolated = int(strays.is_stray_group(self.backend, plain.components, k).sum())
        return count - isolated if k > plain.n_components else 0

    def _count_used(self, labels: Labels) -> int:
        return int(self.backend.xp.count_nonzero(self.backend.xp.bincount(labels)))

    def _count_empty(self, found: Clustering) -> int:
        return found.n_clusters - self._count_used(found.labels)

    @functools.cached_property
    def _originals(self) -> Integers:
        """For each row, the first that equals it. Eigenvectors might part equal rows."""
        if self.geometry is not None:
            return first_equal_rows(self.backend, self.geometry.points)
        xp, rows = self.backend.xp, self.backend.xp.arange(self.matrix.shape[0])
        if self.settings.affinity == "precomputed":
            return rows
        distances, nearest = stored_neighbors(self.backend, self.matrix, 1)
        return xp.where(distances[:, 0] == 0, xp.minimum(nearest[:, 0], rows), rows)

    def _warn_of_doubts(self, found: Clustering) -> None:
        k, spectrum = found.n_clusters, found.spectrum
        if k <= spectrum.n_components:
            return
        n_distinct = len(number_sets(self.backend, self._originals)[0])
        if n_distinct > k and not spectrum.eigenpairs.determined:
            warnings.warn(
                f"more than {k} groups of rows are linked only by affinities that vanish in "
                "rounding, so which of them share a cluster is arbitrary; lower gamma, or widen "
                "the affinity",
                stacklevel=6,
            )
        if n_empty := self._count_empty(found):
            cause = "X has fewer distinct rows" if n_distinct < k else "raise n_components"
            message = f"only {k - n_empty} of n_clusters={k} are in use: {cause}"
            warnings.warn(message, ConvergenceWarning, stacklevel=6)
