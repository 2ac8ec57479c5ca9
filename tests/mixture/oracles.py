"""Textbook soft clustering in float64, with whole n x k tables."""

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

KINDS = ("full", "tied", "diag", "spherical")


def as_matrices(kind, values, k, d):
    if kind in ("full", "tied"):
        return np.broadcast_to(values, (k, d, d))
    return np.reshape(values, (k, -1, 1)) * np.eye(d)


def posterior(X, kind, weights, means, covariances):
    """Each row's log density, and its responsibilities."""
    pairs = zip(means, as_matrices(kind, covariances, *means.shape), strict=True)
    X = np.asarray(X, np.float64)
    logs = np.column_stack([multivariate_normal(*pair).logpdf(X) for pair in pairs])
    logs += np.log(weights)
    scores = logsumexp(logs, axis=1)
    return scores, np.exp(logs - scores[:, None])


def memberships(X, centres, m):
    squares = np.square(np.asarray(X, np.float64)[:, None] - centres).sum(axis=2)
    shares = (squares / squares.min(axis=1, keepdims=True)) ** (-1 / (m - 1))
    return shares / shares.sum(axis=1, keepdims=True), squares


def weighted_moments(X, pulls):
    """Each column's total, mean and covariance."""
    X = np.asarray(X, np.float64)
    means = np.array([np.average(X, axis=0, weights=column) for column in pulls.T])
    spreads = [np.atleast_2d(np.cov(X.T, aweights=column, ddof=0)) for column in pulls.T]
    return pulls.sum(axis=0), means, np.array(spreads)


def random_start(X, k, kind, seed=0):
    """Keyword arguments that give scikit-learn and us the same start."""
    rng, d = np.random.default_rng(seed), X.shape[1]
    roots = np.eye(d) + rng.standard_normal((k, d, d)) / (3 * np.sqrt(d))
    full = roots @ roots.swapaxes(1, 2) / X.var(axis=0, dtype=np.float64).mean()
    diagonals = full.diagonal(0, 1, 2)
    shapes = {"full": full, "tied": full[0], "diag": diagonals, "spherical": diagonals[:, 0]}
    return {
        "n_components": k,
        "covariance_type": kind,
        "weights_init": rng.dirichlet(np.full(k, 5.0)),
        "tol": 1e-3,  # stated, so that both libraries take scikit-learn's plain steps
        "reg_covar": 1e-6,
        "means_init": X[rng.choice(len(X), k, replace=False)] + 0.1 * rng.standard_normal((k, d)),
        "precisions_init": shapes[kind].copy(),
    }
