"""The `GaussianMixture` estimator."""

import os
import warnings
from typing import Self

import numpy as np
import numpy.typing as npt
from sklearn.base import DensityMixin
from sklearn.exceptions import ConvergenceWarning

from gpuclust.backends import cpu_backend, deliver
from gpuclust.backends.fallback import CALLER_LEVEL, moves_to_cpu
from gpuclust.estimator import check_cluster_count, check_integer, check_number, check_option
from gpuclust.host.types import Float64s, Labels, Seed
from gpuclust.mixture import em, m_step, predict
from gpuclust.mixture.base import TYPICAL_PASSES, SoftModel, checked_parameter, on_host
from gpuclust.mixture.components import Components
from gpuclust.mixture.e_step import table_bytes
from gpuclust.mixture.m_step import Gaussians
from gpuclust.rows.budget import Needs
from gpuclust.rows.data import open_data
from gpuclust.rows.inputs import LARGEST, Input, Weights, require_memory
from gpuclust.rows.random import generator

STARTS = ("auto", "kmeans", "k-means++", "random", "random_from_data")
LARGEST_PRECISION = 1e300
HOST_COPIES = 4  # the old and new models and the M-step's temporaries, in tables of moments


class GaussianMixture(DensityMixin, SoftModel):
    """A Gaussian mixture fitted by EM, with the same result on every device.

    Parameters
    ----------
    n_components : int, default 1
    covariance_type : {"full", "tied", "diag", "spherical"}, default "full"
    tol : float or "auto", default "auto"
        Stop when the mean log-likelihood changes by less than this. ``"auto"`` speeds EM up with
        momentum, and stops once the changes are below 1e-5 and keep shrinking.
    reg_covar : float or "auto", default "auto"
        Added to every variance. ``"auto"`` adds 1e-6 of each column's squared spread, and keeps a
        component at least as wide as the rounding of the values.
    max_iter : int, default 300
    n_init : int, default 1
        Independent starts, of which the most likely is kept.
    init_params : {"auto", "kmeans", "k-means++", "random", "random_from_data"}, default "auto"
        ``"auto"`` does not depend on the columns' units, and finds long parallel groups.
    weights_init, means_init, precisions_init : arrays, optional
        In the shapes of the attributes. With `means_init` there is one run, and whatever is not
        given comes from the rows nearest to each of those means.
    random_state : int, RandomState, Generator or None
    warm_start : bool, default False
        Continue from the previous fit.
    verbose : bool, default False
        Show the progress bar at once. Otherwise it appears on a terminal after two seconds.
    verbose_interval
        Accepted for scikit-learn's sake, with no effect.
    memory_limit : int or str, optional
        Bytes, or a size such as ``"4GB"``. By default it follows from the free memory.
    checkpoint : path, optional
        A file from which an interrupted fit resumes.
    device : {"auto", "cpu", "cuda", "cuda:N"}, default "auto"

    Attributes
    ----------
    weights_ : array of shape (n_components,)
    means_ : array of shape (n_components, n_features)
    covariances_, precisions_, precisions_cholesky_ : arrays
        Of shape (n_components, n_features, n_features) if full, (n_features, n_features) if tied,
        (n_components, n_features) if diagonal, and (n_components,) if spherical. Like the weights
        and means, they are float64 whatever the input.
    rounding_ : array of shape (n_features,), or None
        Under ``reg_covar="auto"``, the step that each column appears to be rounded to.
    converged_ : bool
    n_iter_ : int
    lower_bounds_ : list of float
        The mean log-likelihood that each iteration of the kept run started from.
    lower_bound_ : float
        The last of those.
    device_ : str
        Where the fit ran.

    Examples
    --------
    >>> model = GaussianMixture(2, means_init=[[0], [30]]).fit([[0], [2], [30], [34]])
    >>> model.means_.ravel(), model.covariances_.ravel().round(3), model.predict([[7], [25]])
    (array([ 1., 32.]), array([1., 4.]), array([0, 1], dtype=int32))
    """

    def __init__(
        self,
        n_components: int = 1,
        *,
        covariance_type: str = "full",
        tol: float | str = "auto",
        reg_covar: float | str = "auto",
        max_iter: int = 300,
        n_init: int = 1,
        init_params: str = "auto",
        weights_init: npt.ArrayLike | None = None,
        means_init: npt.ArrayLike | None = None,
        precisions_init: npt.ArrayLike | None = None,
        random_state: Seed = None,
        warm_start: bool = False,
        verbose: bool | int = 0,
        verbose_interval: int = 10,
        memory_limit: int | str | None = None,
        checkpoint: str | os.PathLike[str] | None = None,
        device: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.covariance_type = covariance_type
        self.tol = tol
        self.reg_covar = reg_covar
        self.max_iter = max_iter
        self.n_init = n_init
        self.init_params = init_params
        self.weights_init = weights_init
        self.means_init = means_init
        self.precisions_init = precisions_init
        self.random_state = random_state
        self.warm_start = warm_start
        self.verbose = verbose
        self.verbose_interval = verbose_interval
        self.memory_limit = memory_limit
        self.checkpoint = checkpoint
        self.device = device

    @moves_to_cpu
    def fit(self, X: Input, y: object = None, sample_weight: Weights = None) -> Self:
        """Fit the mixture to the rows of `X`. A row of weight 2 counts as two rows.

        `X` is an array, a data frame, a Dask collection, or a path, folder or glob of ``.npy`` or
        Parquet files.
        """
        data = open_data(X)
        settings, d = self._settings(data.n_rows, data.n_features), data.n_features
        k, kind = settings.n_components, settings.covariance_type
        model_bytes = table_bytes(k, d, m_step.KINDS[kind])
        what = f"a mixture of {k:,} components with {kind} covariance of {d:,} features"
        advice = "use covariance_type='diag', or fewer features or components"
        require_memory(cpu_backend(), HOST_COPIES * model_bytes, what, advice)
        terms = TYPICAL_PASSES * data.size * k * (1 + m_step.is_dense(kind) * d // 2)
        with self._job(data, sample_weight, Needs(terms=terms, model_bytes=model_bytes)) as job:
            found = em.fit_mixture(job.rows, settings, job.checkpoint)
            arrays = [job.deliver(array) for array in (*found.model[1:], found.model.precisions)]
            device, steps = job.device, None if found.steps is None else job.deliver(found.steps)
        self.device_, self.rounding_ = device, steps
        self.weights_, self.means_, self.covariances_, self.precisions_cholesky_ = arrays[:4]
        self.precisions_, self.converged_, self.n_iter_ = arrays[4], found.converged, found.n_iter
        self.lower_bound_, self.lower_bounds_ = found.lower_bound, found.lower_bounds
        self._remember_columns(X, data)
        if (used := np.count_nonzero(found.model.weights)) < k:
            message = (
                f"only {used} of n_components={k} are in use: X has fewer distinct rows, or the "
                "others started too far from any row"
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=CALLER_LEVEL)
        if settings.max_iter and not found.converged:
            message = f"EM did not converge in max_iter={self.max_iter}; raise max_iter or tol"
            warnings.warn(message, ConvergenceWarning, stacklevel=CALLER_LEVEL)
        return self

    def fit_predict(self, X: Input, y: object = None, sample_weight: Weights = None) -> Labels:
        """``fit(X).predict(X)``."""
        return self.fit(X, sample_weight=sample_weight).predict(X)

    def score_samples(self, X: Input) -> Float64s:
        """The log of the density at each row, as float64. The lowest are the outliers."""
        return self._per_row(X, "scores")

    def score(self, X: Input, y: object = None, sample_weight: Weights = None) -> float:
        """The mean of `score_samples`."""
        total, weight = self._likelihood(X, sample_weight)
        return total / weight

    def bic(self, X: Input, sample_weight: Weights = None) -> float:
        """The Bayesian information criterion on `X`. Lower is better."""
        misfit, n_parameters, weight = self._fit_terms(X, sample_weight)
        return misfit + n_parameters * float(m_step.log([weight])[0])

    def aic(self, X: Input, sample_weight: Weights = None) -> float:
        """Akaike's information criterion on `X`. Lower is better."""
        misfit, n_parameters, _ = self._fit_terms(X, sample_weight)
        return misfit + 2 * n_parameters

    def sample(self, n_samples: int = 1) -> tuple[Float64s, Labels]:
        """Random rows from the mixture, grouped by component, and the component of each."""
        self._check_fitted()
        count, rng = check_integer("n_samples", n_samples), generator(self.random_state)
        X, labels = m_step.draw(self._gaussians(), count, rng)
        return deliver(cpu_backend(), X, self.means_), deliver(cpu_backend(), labels, self.means_)

    def _likelihood(self, X: Input, sample_weight: Weights) -> tuple[float, float]:
        """The log-likelihood, and the total weight, which is summed wherever the weights lie."""
        total, n_rows = self._total_score(X, sample_weight)
        if sample_weight is None:
            return total, n_rows
        return total, float(self._infer_total(X, predict.ones, 1, sample_weight=sample_weight)[0])

    def _fit_terms(self, X: Input, sample_weight: Weights) -> tuple[float, int, float]:
        """Return -2 log-likelihood without what rounding adds, the parameters, and the weight."""
        (total, weight), model = self._likelihood(X, sample_weight), self._gaussians()
        if (steps := getattr(self, "rounding_", None)) is not None:
            total -= weight * m_step.rounding_excess(model, on_host(steps))
        return -2 * total, model.n_parameters, weight

    def _components(self) -> Components:
        return self._gaussians().components()

    def _gaussians(self) -> Gaussians:
        arrays = self.weights_, self.means_, self.covariances_, self.precisions_cholesky_
        model = Gaussians(self.covariance_type, *map(on_host, arrays))
        if model.factors.shape != self._shape(*model.means.shape):
            raise ValueError(
                f"the fitted parameters are not those of covariance_type={self.covariance_type!r}; "
                "fit the model again"
            )
        return m_step.triangular(model)

    def _shape(self, k: int, d: int) -> tuple[int, ...]:
        shapes = {"full": (k, d, d), "tied": (d, d), "diag": (k, d), "spherical": (k,)}
        return shapes[check_option("covariance_type", self.covariance_type, m_step.KINDS)]

    def _settings(self, n_rows: int, d: int) -> em.Settings:
        k = check_cluster_count("n_components", self.n_components, n_rows)
        settings = em.Settings(
            k,
            check_option("covariance_type", self.covariance_type, m_step.KINDS),
            _number_or_auto("tol", self.tol),
            _number_or_auto("reg_covar", self.reg_covar),
            check_integer("max_iter", self.max_iter, 0),
            check_integer("n_init", self.n_init),
            check_option("init_params", self.init_params, STARTS),
        )
        if (settings.reg_covar or 0) > LARGEST**2:
            raise ValueError(f"reg_covar must be at most {LARGEST**2:g}, not {self.reg_covar!r}")
        if self.warm_start and hasattr(self, "converged_"):
            if self.means_.shape != (k, d) or self.covariances_.shape != self._shape(k, d):
                raise ValueError(
                    "warm_start needs the n_components, covariance_type and number of features of "
                    "the previous fit; set warm_start=False to start afresh"
                )
            previous = self._gaussians()._asdict()
            del previous["kind"]
            return settings._replace(lower_bound=self.lower_bound_, **previous)
        given = self.means_init
        means = None if given is None else checked_parameter("means_init", given, (k, d))
        weights, (covariances, factors) = self._given_weights(k), self._given_shapes(k, d)
        return settings._replace(
            weights=weights, means=means, covariances=covariances, factors=factors
        )

    def _given_weights(self, k: int) -> Float64s | None:
        if self.weights_init is None:
            return None
        weights = checked_parameter("weights_init", self.weights_init, (k,))
        if weights.min() < 0 or abs(weights.sum() - 1) > 1e-6:
            raise ValueError(
                "weights_init must not be negative and must add up to 1, but its least is "
                f"{weights.min():g} and its sum is {weights.sum():g}"
            )
        return weights

    def _given_shapes(self, k: int, d: int) -> tuple[Float64s | None, Float64s | None]:
        """The covariances and factors of `precisions_init`, if there is one."""
        if self.precisions_init is None:
            return None, None
        kind, name = self.covariance_type, "precisions_init"
        given = checked_parameter(name, self.precisions_init, self._shape(k, d), LARGEST_PRECISION)
        parts = []
        for j, one in enumerate(given[None] if kind == "tied" else given):
            place, dense = name if kind == "tied" else f"{name}[{j}]", m_step.is_dense(kind)
            diagonal = one.diagonal() if dense else one
            if diagonal.min() < 1 / LARGEST_PRECISION:
                raise ValueError(f"{place} must be positive, but has {diagonal.min():g}")
            if dense and (abs(one - one.T) > 1e-4 * np.outer(*[np.sqrt(diagonal)] * 2)).any():
                raise ValueError(f"{place} is not symmetric")
            try:
                parts.append(m_step.from_precisions(kind, one))
            except np.linalg.LinAlgError:
                raise ValueError(f"{place} is not positive definite") from None
        covariances, factors = (np.reshape(each, given.shape) for each in zip(*parts, strict=True))
        return covariances, factors


def _number_or_auto(name: str, value: float | str) -> float | None:
    return None if isinstance(value, str) and value == "auto" else check_number(name, value)
