"""Pictures of the density methods: HDBSCAN's condensed tree, and the curve that suggests `eps`."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.ticker import FuncFormatter, LogLocator, NullFormatter, PercentFormatter
from numpy.typing import ArrayLike

from gpuclust.density.condensed import ROOT, CondensedTree, Nodes
from gpuclust.density.hdbscan import HDBSCAN
from gpuclust.estimator import check_integer, check_number
from gpuclust.host.types import Float64s, Indices
from gpuclust.neighbors.scipy_metrics import MetricLike
from gpuclust.neighbors.search import nearest_neighbors
from gpuclust.plot import canvas
from gpuclust.plot.choosing import CURVE
from gpuclust.plot.groups import fitted, host_rows, renumbering, sample_rows, sampling_note
from gpuclust.plot.palette import FAINT, INK, UNLABELLED, rgb
from gpuclust.plot.tree import node_lines
from gpuclust.rows.inputs import host_array

THICKEST = 0.45  # half the root's thickness, in lines
STEPS = 48  # in the outline of a branch
MOST_QUERIES = 10_000


def condensed_tree(
    model: HDBSCAN,
    *,
    numbering: ArrayLike | None = None,
    max_leaves: int = 30,
    radius: float = 1,
    ax: canvas.Target = None,
) -> Axes:
    """How the clusters of a fitted `HDBSCAN` split and shrink as the distance falls.

    The chosen clusters are in colour, with the branches inside them. A long branch is a cluster
    that lasts, and a thick one has many rows.

    Parameters
    ----------
    model : HDBSCAN
    numbering : array, optional
        ``numbering[j]`` is the number, and so the colour, under which the label j is shown.
    max_leaves : int
        The most branch ends to draw. The largest chosen clusters come first.
    radius : float
        Multiplies every distance: 6371 turns haversine's radians into kilometres.
    """
    chosen = fitted(model, "cluster_nodes_", "HDBSCAN")
    tree, labels = model.condensed(), fitted(model, "labels_", "HDBSCAN")
    nodes, chosen, radius = tree.nodes, chosen - len(labels), _checked_radius(radius)
    numbers = renumbering(numbering, len(chosen))
    sizes = np.bincount(labels[labels >= 0], minlength=len(chosen))
    children = _branches(nodes, chosen, check_integer("max_leaves", max_leaves))
    lines, (low, high) = node_lines(children, ROOT), _limits(tree)

    colours = dict(zip(chosen.tolist(), rgb(numbers), strict=True))
    outlines, forks = [], []
    for node, exits in zip(children, _exits(tree, np.array(list(children))), strict=True):
        colours.setdefault(node, colours.get(nodes.parents[node], UNLABELLED))
        below = children[node]
        split = max(nodes.births[below[0]], low) if below else low
        ends = np.clip([split, nodes.births[node]], low, high)
        heights, held = _profile(exits, nodes.sizes[node], *ends)
        half = THICKEST * np.cbrt(held / len(labels))
        across = lines[node] + np.concatenate([half, -half[::-1]])
        outlines.append(
            np.column_stack([radius * np.concatenate([heights, heights[::-1]]), across])
        )
        span = [lines[child] for child in below or [node]]
        forks.append([(radius * ends[0], min(span)), (radius * ends[0], max(span))])

    n_leaves = sum(not below for below in children.values())
    ax = canvas.open_axes(ax, height=1.3 + canvas.LINE * max(n_leaves, 10))
    shades = [colours[node] for node in children]
    ax.add_collection(PolyCollection(outlines, color=shades, linewidths=0.7))
    ax.add_collection(LineCollection(forks, colors=shades, linewidths=0.7))
    shown = [label for label, node in enumerate(chosen.tolist()) if node in children]
    texts = [f"cluster {numbers[label]} ({sizes[label]:,})" for label in shown]
    ax.set_yticks([lines[chosen[label]] for label in shown], texts, color=INK)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="y", color=FAINT, linewidth=0.6)
    ax.spines["left"].set_visible(False)
    ax.set(xscale="log", xlim=(radius * low, radius * high), ylim=(n_leaves - 0.3, -0.7))
    ax.set(xlabel="mutual reachability distance", axisbelow=True)
    _plain_log_ticks(ax, high / low)
    canvas.note(
        ax,
        "" if len(chosen) else "No cluster was chosen: every row is noise.",
        f"The {len(shown)} largest of {len(chosen):,} clusters." * (len(shown) < len(chosen)),
        "A thicker branch has more rows. Rows that no coloured branch reaches are noise.",
    )
    return ax


def _checked_radius(radius: float) -> float:
    if not check_number("radius", radius):
        raise ValueError("radius must be above 0")
    return float(radius)


def _branches(nodes: Nodes, chosen: Indices, max_leaves: int) -> dict[int, list[int]]:
    """Return the nodes to draw in rising order, each with those of its children that are drawn."""
    children: dict[int, list[int]] = {ROOT: []}
    by_size = np.argsort(-nodes.sizes, kind="stable")
    n_leaves = 1
    for node in [*by_size[np.isin(by_size, chosen)], *by_size]:
        path = [int(node)]
        while path[-1] not in children:
            path.append(int(nodes.parents[path[-1]]))
        n_leaves += len(path) > 1 and bool(children[path[-1]])
        if n_leaves > max_leaves:
            break
        for child, parent in zip(path[-2::-1], path[::-1], strict=False):
            children[parent].append(child)
            children[child] = []
    return dict(sorted(children.items()))


def _limits(tree: CondensedTree) -> tuple[float, float]:
    """Return the range of heights to show, which stands in for zero and infinity too."""
    heights = np.concatenate([tree.exits, tree.nodes.births])
    heights = heights[(heights > 0) & (heights < np.inf)]
    return (heights.min() / 1.1, heights.max() * 1.1) if len(heights) else (0.1, 1)


def _exits(tree: CondensedTree, drawn: Indices) -> list[Float64s]:
    """Return for each drawn node the sorted heights of the rows that no drawn child holds."""
    above = tree.nodes.parents.astype(np.int64)
    above[drawn] = drawn
    while (above != (higher := above[above])).any():
        above = higher
    places = np.searchsorted(drawn, above)[tree.homes]
    stops = np.cumsum(np.bincount(places, minlength=len(drawn)))
    return [np.sort(part) for part in np.split(tree.exits[np.argsort(places)], stops[:-1])]


def _profile(exits: Float64s, size: int, low: float, high: float) -> tuple[Float64s, Indices]:
    """Return heights along a branch from where it ends, and the rows that it holds at each."""
    if size == len(exits):
        low = min(max(low, exits[0]), high)
    heights = np.geomspace(low, high, STEPS)
    return heights, size - len(exits) + np.searchsorted(exits, heights, "right")


def _plain_log_ticks(ax: Axes, span: float) -> None:
    multiples = np.arange(1, 10) if span < 8 else (1, 2, 5) if span < 1000 else (1,)
    ax.xaxis.set_major_locator(LogLocator(subs=list(multiples)))
    ax.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    ax.xaxis.set_minor_formatter(NullFormatter())
    ax.tick_params(axis="x", which="minor", length=0)


def neighbor_distances(
    X: ArrayLike,
    min_samples: int = 5,
    *,
    eps: float | None = None,
    metric: MetricLike = "euclidean",
    p: float | None = None,
    radius: float = 1,
    device: str = "auto",
    ax: canvas.Target = None,
) -> Axes:
    """Each row's distance to its `min_samples`-th nearest row, itself included, in rising order.

    DBSCAN's core rows are those at or below `eps`. A good `eps` lies near the curve's knee.

    Parameters
    ----------
    X : array of shape (n_samples, n_features), or (n_samples, n_samples) if precomputed
    min_samples : int
    eps : float, optional
        Drawn as a line, such as a fitted model's ``eps_``.
    metric, p, device
        As for `nearest_neighbors`.
    radius : float
        Multiplies every distance, and `eps`: 6371 turns haversine's radians into kilometres.
    """
    matrix, radius = host_rows(X, str(metric)), _checked_radius(radius)
    eps = None if eps is None else check_number("eps", eps)
    if check_integer("min_samples", min_samples) > (n := matrix.shape[0]):
        raise ValueError(f"min_samples is {min_samples}, but X has {n} rows")
    queries = matrix[sample_rows(n, MOST_QUERIES)]
    found = nearest_neighbors(matrix, min_samples, queries, metric=metric, p=p, device=device)
    distances = np.sort(host_array(found.distances, "distances")[:, -1]).astype(float)
    shares = np.arange(1, len(distances) + 1) / len(distances)
    # A few far rows would flatten the knee.
    top = 1.05 * min(distances[-1], 2 * np.quantile(distances, 0.98) or np.inf)
    top = max(top, 1.3 * (eps or 0)) or 1

    ax = canvas.open_axes(ax, height=3.4, width=5.5)
    ax.plot(shares, radius * distances, color=CURVE, linewidth=1.6)
    ax.set(xlabel="share of rows", xlim=(0, 1.01), ylim=(0, radius * top))
    ax.set_ylabel(f"distance that holds {min_samples:,} rows")
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    if eps is not None:
        ax.axhline(radius * eps, color=INK, linewidth=0.9, linestyle=(0, (3, 3)))
        text = f"eps = {radius * eps:.3g}: {(distances <= eps).mean():.1%} of rows are core"
        place = canvas.shifted(ax, ax.get_yaxis_transform(), 4, 3)
        ax.text(0, radius * eps, text, transform=place, color=INK, fontsize=canvas.SMALL)
    is_cut = distances[-1] > top
    canvas.note(
        ax,
        sampling_note(len(distances), n),
        f"The curve goes on up to {radius * distances[-1]:,.4g}." if is_cut else "",
    )
    return ax
