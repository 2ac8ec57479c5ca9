"""Principal component analysis: the estimator."""

import functools
from numbers import Integral, Real
from typing import Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from gpuclust.backends import cpu_backend, moves_to_cpu
from gpuclust.backends.base import Backend
from gpuclust.backends.blocks import padded_width
from gpuclust.backends.families.pca import AffineMap, pca_kernels
from gpuclust.backends.records import FLOAT32, FLOAT64, Points
from gpuclust.backends.sparse_points import SparsePoints
from gpuclust.estimator import PLAIN, Estimator, check_number, check_option
from gpuclust.host.types import Float64s, Floats, Seed
from gpuclust.reduction.pca_solvers import Axes, principal_axes
from gpuclust.rows.budget import Needs
from gpuclust.rows.data import open_data
from gpuclust.rows.infer import Inference
from gpuclust.rows.inputs import Input, Prepared, is_sparse, natural_dtype

SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")
TOLERANCE = {FLOAT32: 1e-6, FLOAT64: 1e-10}  # of the iteration, unless the user states one


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """Principal component analysis, with the same result on every device.

    Parameters
    ----------
    n_components : int, float or None
        How many axes to keep; or a share between 0 and 1, to keep the fewest that explain more
        than that share of the variance. None keeps ``min(n_samples, n_features)``.
    whiten : bool, default False
        Scale each output column to unit variance.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default "auto"
        ``"full"`` decomposes the rows in float64 on the host, and ``"covariance_eigh"`` their
        covariance matrix. The others all take the fastest way that is exact to rounding.
    tol : float, default 0
        Where a few axes are found by iteration, the residual allowed, as a share of an axis's
        variance. 0 stands for 1e-6 in float32 and 1e-10 in float64.
    copy, iterated_power, n_oversamples, power_iteration_normalizer, random_state
        Accepted as in scikit-learn, and ignored: `X` is never changed, and nothing is random.
    memory_limit : int or str, optional
        Bytes, or a size such as ``"4GB"``. By default it follows from the free memory.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    components_ : array of shape (n_components_, n_features)
        The axes, by falling variance. As in scikit-learn, each one's largest entry is positive.
    explained_variance_, explained_variance_ratio_, singular_values_ : arrays of n_components_
    mean_ : array of shape (n_features,)
    noise_variance_ : float
        The mean variance along the axes that were not kept.
    n_components_, n_samples_ : int
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.components_.round(3), model.transform([[9, 12]]).round(3)
    (array([[0.6, 0.8]]), array([[10.]]))
    """

    def __init__(
        self,
        n_components: float | None = None,
        *,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        copy: bool = True,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Seed = None,
        memory_limit: int | str | None = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.svd_solver = svd_solver
        self.tol = tol
        self.copy = copy
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer
        self.random_state = random_state
        self.memory_limit = memory_limit
        self.device = device

    @moves_to_cpu
    def fit(self, X: Input, y: object = None) -> Self:
        """Find the principal axes of `X`: an array, a sparse matrix, files or a Dask collection."""
        data = open_data(X, keep_sparse=True)
        n, d = data.n_rows, data.n_features
        count, share = self._wanted(n, d)
        tol = check_number("tol", self.tol)
        solver = check_option("svd_solver", self.svd_solver, SOLVERS)
        model_bytes = 0 if is_sparse(X) else 16 * min(n, d) ** 2
        needs = Needs(terms=data.size * min(n, d) / 2, model_bytes=model_bytes)
        with self._job(data, None, needs) as job:
            axes = _kept(
                principal_axes(job.rows, count, solver, tol or TOLERANCE[job.rows.dtype]), share
            )
            variances, dtype = axes.squares / max(n - 1, 1), job.rows.dtype
            ratios = axes.squares / (axes.total or 1)
            arrays = axes.mean, axes.vectors, variances, ratios, np.sqrt(axes.squares)
            fitted = [job.deliver(np.ascontiguousarray(array, dtype)) for array in arrays]
            device = job.device
        self.mean_, self.components_, self.explained_variance_ = fitted[:3]
        self.explained_variance_ratio_, self.singular_values_ = fitted[3:]
        self.n_components_, self.n_samples_, self.device_ = len(variances), n, device
        n_others = min(n, d) - len(variances)
        unexplained = max(axes.total - float(axes.squares.sum()), 0.0)
        self.noise_variance_ = unexplained / (n - 1) / n_others if n_others else 0.0
        self._remember_columns(X, data)
        return self

    def transform(self, X: Input) -> Floats:
        """Each row's coordinates along the axes: (n_samples, n_components_)."""
        mean, axes, scales = self._on_host()
        dtype = max(axes.dtype, natural_dtype(X.dtype)) if is_sparse(X) else axes.dtype
        mapping = AffineMap(mean, (axes.T / scales).astype(dtype), np.zeros_like(scales))
        return self._infer(X, functools.partial(_project, mapping), axes.size, width=len(axes))

    def inverse_transform(self, X: Input) -> Floats:
        """The rows that have these coordinates: (n_samples, n_features_in_)."""
        (mean, axes, scales), data = self._on_host(), open_data(X)
        if data.n_features != len(axes):
            raise ValueError(
                f"X has {data.n_features} columns, but there are {len(axes)} components"
            )
        mapping = AffineMap(np.zeros_like(scales), axes * scales[:, None], mean)
        function = functools.partial(_project, mapping)
        place = self._place(self._inference_device())
        return Inference(function, place, axes.size, PLAIN, len(mean)).each_row(data)

    def _wanted(self, n: int, d: int) -> tuple[int, float | None]:
        """Return how many axes to find, and the share of the variance that they are to explain."""
        wanted, most = self.n_components, min(n, d)
        if wanted is None or (isinstance(wanted, Real) and 0 < wanted < 1):
            return most, wanted
        if isinstance(wanted, bool) or not isinstance(wanted, Integral) or not 1 <= wanted <= most:
            raise ValueError(
                f"n_components must be None, a share between 0 and 1, or an integer from 1 to "
                f"{most} (X has n_samples={n} and n_features={d}), not {wanted!r}"
            )
        return int(wanted), None

    def _on_host(self) -> tuple[Floats, Floats, Floats]:
        """Return the mean, the axes, and what whitening divides by."""
        self._check_fitted()
        fitted = self.mean_, self.components_, self.explained_variance_
        mean, axes, variances = map(cpu_backend().to_device, fitted)
        if not (self.whiten and variances[0]):
            return mean, axes, np.ones_like(variances)
        scales = np.sqrt(variances)
        return mean, axes, np.maximum(scales, np.finfo(scales.dtype).eps * scales[0])

    def _keeps_sparse(self) -> bool:
        return True

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _kept(axes: Axes, share: float | None) -> Axes:
    """Return the fewest axes that explain more than `share`, with scikit-learn's signs."""
    count = None
    if share is not None:
        count = 1 + np.count_nonzero(np.cumsum(axes.squares) <= share * axes.total)
    vectors: Float64s = axes.vectors[:count]
    largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)
    return axes._replace(vectors=vectors * np.sign(largest), squares=axes.squares[:count])


def _project(mapping: AffineMap, backend: Backend, rows: Prepared) -> Floats:
    """Return the rows' images, in a precision that no row's values sway."""
    points = rows.points
    if isinstance(points, SparsePoints):  # their values may have been widened by now
        images = _project_sparse(mapping, backend, points)
        return backend.read(Points(images, mapping.matrix.dtype))
    dtype = max(mapping.matrix.dtype, natural_dtype(points.data.dtype))
    parts = (backend.to_device(np.ascontiguousarray(part, dtype)) for part in mapping)
    return pca_kernels(backend).project(Points(points.data, dtype), AffineMap(*parts))


def _project_sparse(mapping: AffineMap, backend: Backend, points: SparsePoints) -> Float64s:
    """Add each row's product with the matrix to the image of zero. The offset must be zero."""
    d, k = mapping.matrix.shape
    matrix = np.zeros((d, padded_width(k)))
    matrix[:, :k] = mapping.matrix
    parts = mapping.origin.astype(np.float64), matrix, np.zeros(matrix.shape[1])
    origin, matrix, offset = map(backend.to_device, parts)
    zero = Points.of(backend.xp.zeros((1, d)))
    images = backend.block_memory(len(points), len(offset))
    images[:] = pca_kernels(backend).project(zero, AffineMap(origin, matrix, offset))
    backend.sparse_product(points.widened(backend, FLOAT64).as_graph(), matrix, images, images)
    return images[:, :k]
