"""Curves that help to choose the number of clusters."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from gpuclust.estimator import check_integer
from gpuclust.host.types import Floats, Integers
from gpuclust.plot import canvas
from gpuclust.plot.groups import fitted, sampling_note
from gpuclust.plot.palette import FAINT, INK, MUTED
from gpuclust.rows.inputs import host_array
from gpuclust.selection.result import Sweep
from gpuclust.spectral.eigengap import eigengap_scores

#: The curves of a sweep, in the order of their panels.
TITLES = {
    "inertia": "Inertia (look for a bend)",
    "silhouette": "Silhouette (higher is better)",
    "gap": "Gap statistic (higher is better)",
    "stability": "Stability (higher is better)",
    "bic": "BIC (lower is better)",
    "eigengap": "Eigengap (higher is better)",
}
#: Curves are about all clusters, so they take no cluster's colour.
CURVE = "#3e4c59"
MOST_MARKERS = 40
MOST_EIGENVALUES = 30


def elbow(sweep: Sweep, *, ax: canvas.Target = None) -> Axes:
    """Inertia against the number of clusters, with its bend marked. `sweep` is from `choose_k`."""
    if "inertia" not in _scores_of(sweep):
        raise ValueError("this sweep has no inertia, and so no elbow; use plot.scores")
    ax = canvas.open_axes(ax, height=3.4, width=5.5)
    _curve(ax, sweep.ks, sweep.scores["inertia"], sweep.elbow, "elbow")
    ax.set(ylabel="inertia", ylim=(0, None))
    canvas.note(ax, sampling_note(sweep.n_fitted, sweep.n_samples))
    return ax


def scores(sweep: Sweep, *, ax: canvas.Panels = None) -> np.ndarray:
    """Each score of a `choose_k` sweep in a panel of its own, with the pick marked.

    `ax` is one Axes for each score, or a single one that gives up its place to them. The result is
    an array of Axes.
    """
    shown = [name for name in TITLES if np.isfinite(_scores_of(sweep).get(name, np.nan)).any()]
    if not shown:
        raise ValueError("this sweep has no score to draw")
    shape = (2, 2) if len(shown) == 4 else (1, len(shown))
    width = canvas.WIDTH if len(shown) > 1 else 5.5
    panels = canvas.open_panels(ax, shape, 0.3 + 2.5 * shape[0], width).ravel()
    for panel, name in zip(panels, shown, strict=True):
        values = sweep.scores[name]
        if name == "inertia":
            _curve(panel, sweep.ks, values, sweep.elbow, "elbow")
            panel.set_ylim(bottom=0)
        else:
            _curve(panel, sweep.ks, values, sweep.best_k, "pick" if name == sweep.criterion else "")
        if (error := sweep.scores.get(f"{name}_error")) is not None:
            panel.fill_between(
                sweep.ks, values - error, values + error, color=MUTED, alpha=0.2, lw=0
            )
        n_rows = sweep.n_scored if name in ("silhouette", "gap", "stability") else sweep.n_fitted
        canvas.note(panel, sampling_note(n_rows, sweep.n_samples))
        panel.set_title(TITLES[name], loc="left", color=INK, fontsize=canvas.SMALL)
    return panels


def eigengap(
    eigenvalues: ArrayLike | BaseEstimator,
    n_clusters: int | None = None,
    *,
    ax: canvas.Target = None,
) -> Axes:
    """The smallest eigenvalues of a graph's Laplacian. A jump after the k-th suggests k clusters.

    Parameters
    ----------
    eigenvalues : array, or a fitted `SpectralClustering`
    n_clusters : int, optional
        The gap to mark. Defaults to the model's number of clusters, or else to the largest jump
        by ratio, as ``n_clusters="auto"`` does.
    """
    if hasattr(eigenvalues, "fit"):
        model, eigenvalues = eigenvalues, fitted(eigenvalues, "eigenvalues_", "SpectralClustering")
        if n_clusters is None:
            n_clusters = int(fitted(model, "labels_", "SpectralClustering").max()) + 1
    values = host_array(eigenvalues, "eigenvalues")
    if values.ndim != 1 or len(values) < 2 or not np.isfinite(values).all():
        raise ValueError("eigenvalues must be a list of two or more finite numbers")
    values = np.sort(values)
    if n_clusters is None:
        n_clusters = int(eigengap_scores(values[:MOST_EIGENVALUES]).argmax()) + 1
    shown = values[: max(MOST_EIGENVALUES, 2 * check_integer("n_clusters", n_clusters))]
    ax = canvas.open_axes(ax, height=3.4, width=5.5)
    _curve(ax, np.arange(1, len(shown) + 1), shown, None, "")
    ax.set(xlabel="rank", ylabel="eigenvalue")
    if n_clusters < len(shown):
        ax.axvspan(n_clusters, n_clusters + 1, color=FAINT, linewidth=0, zorder=0)
        _flag(ax, n_clusters + 0.5, f"gap after {n_clusters}")
    else:
        canvas.note(ax, 'The gap lies beyond these eigenvalues; n_clusters="auto" computes more.')
    if len(shown) < len(values):
        canvas.note(ax, f"The smallest {len(shown)} of {len(values):,} eigenvalues.")
    return ax


def _scores_of(sweep: Sweep) -> dict[str, np.ndarray]:
    if not hasattr(sweep, "scores"):
        raise TypeError(f"sweep must be what choose_k returned, not a {type(sweep).__name__}")
    return sweep.scores


def _curve(ax: Axes, ks: Integers, values: Floats, marked: int | None, word: str) -> None:
    marker = "o" if len(ks) <= MOST_MARKERS else ""
    ax.plot(ks, values, color=CURVE, linewidth=1.4, marker=marker, markersize=4, clip_on=False)
    ax.set(xlabel="number of clusters", xlim=(ks[0] - 0.5, ks[-1] + 0.5), ymargin=0.15)
    ax.xaxis.set_major_locator(MaxNLocator(11, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.grid(axis="y", color=FAINT)
    ax.set_axisbelow(True)
    if marked is None:
        return
    ax.axvline(marked, ymax=0.92, color=MUTED, linewidth=0.8, linestyle=(0, (3, 3)), zorder=1)
    if word:
        at = values[ks == marked]
        ax.plot([marked] * len(at), at, "o", color=INK, markersize=10, markerfacecolor="none")
        _flag(ax, marked, f"{word}: {marked}")


def _flag(ax: Axes, x: float, text: str) -> None:
    """A word at the top of the axes, above `x`."""
    low, high = ax.get_xlim()
    share = (x - low) / (high - low)
    ax.text(
        x,
        0.99,
        text,
        transform=ax.get_xaxis_transform(),
        ha="left" if share < 0.12 else "right" if share > 0.88 else "center",
        va="top",
        color=INK,
        fontsize=canvas.SMALL,
        fontweight="bold",
    )
