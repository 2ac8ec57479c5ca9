"""Draw the images in docs/gallery: ``python docs/make_gallery.py [FOLDER [NAME ...]]``."""

import io
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from sklearn import datasets
from sklearn.preprocessing import scale

import gpuclust
from gpuclust import plot

DOTS_PER_INCH = 100
#: A palette of this many colours makes a file a third of the size, and looks the same.
COLOURS = 255


def clouds(n_rows: int, n_groups: int, seed: int) -> np.ndarray:
    """Tilted Gaussian groups around a ring, which overlap a little."""
    rng = np.random.default_rng(seed)
    angles = 2 * np.pi * np.arange(n_groups - 1) / (n_groups - 1)
    centres = np.vstack([[0, 0], np.column_stack([6 * np.cos(angles), 5 * np.sin(angles)])])
    shapes = 0.85 * np.eye(2) + rng.uniform(-0.45, 0.45, (n_groups, 2, 2))
    groups = rng.integers(n_groups, size=n_rows)
    noise = np.einsum("ij,ijk->ik", rng.standard_normal((n_rows, 2)), shapes[groups])
    return centres[groups] + noise


def spirals(n_rows: int, n_arms: int) -> np.ndarray:
    rng = np.random.default_rng(0)
    along = np.sqrt(rng.uniform(0.03, 1, n_rows))
    angles = 2 * np.pi * (1.1 * along + rng.integers(n_arms, size=n_rows) / n_arms)
    arms = along[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])
    return arms + 0.021 * rng.standard_normal((n_rows, 2))


def overview(ax: Figure) -> None:
    """Three methods on a million rows each, for the README."""
    ax.set_size_inches(24, 7)  # densities are as fine as the size at which they are drawn
    panels = ax.subplots(1, 3)
    X = clouds(1_000_000, 7, seed=1)
    plot.regions(gpuclust.KMeans(7, random_state=0).fit(X), X, ax=panels[0])
    X = spirals(1_000_000, 3)
    spectral = gpuclust.SpectralClustering(3, affinity="nearest_neighbors", random_state=0)
    plot.clusters(X, spectral.fit_predict(X), ax=panels[1])
    X = clouds(1_000_000, 5, seed=3)
    plot.ellipses(gpuclust.GaussianMixture(5, random_state=0).fit(X), X, ax=panels[2])
    titles = "k-means", "Spectral clustering", "Gaussian mixture"
    for panel, title in zip(panels, titles, strict=True):
        panel.get_legend().remove()
        panel.texts[-1].remove()  # the note
        (left, right), (bottom, top) = panel.get_xlim(), panel.get_ylim()
        middle, half = (left + right) / 2, (top - bottom) / 2
        panel.set(xlim=(middle - half, middle + half), xticks=[], yticks=[], xlabel="", ylabel="")
        panel.spines[:].set(visible=True, color="#d9dee4")
        panel.set_title(title, loc="left", fontsize=11, color="#1f2933")
        panel.set_title("1,000,000 rows", loc="right", fontsize=9, color="#616e7c")
    ax.set_size_inches(10.5, 3.8)
    ax.subplots_adjust(left=0.01, right=0.99, bottom=0.01, top=0.92, wspace=0.04)


def pictures() -> dict[str, Callable[..., Any]]:
    wine = datasets.load_wine(as_frame=True).data
    scaled = scale(wine)
    model = gpuclust.KMeans(3, random_state=0).fit(scaled)
    labels, centres = model.labels_, model.cluster_centers_
    few = slice(None, None, 8)
    names = [f"wine {row}" for row in wine.index[few]]
    million, small = clouds(1_000_000, 7, seed=1), clouds(900, 4, seed=3)
    sweep = gpuclust.choose_k(small)
    graph = gpuclust.SpectralClustering("auto", gamma=0.3, max_clusters=11, random_state=0)
    tree = gpuclust.linkage(scaled[few], "ward")
    noisy = np.vstack([clouds(1500, 5, seed=3), np.random.default_rng(0).uniform(-12, 12, (80, 2))])
    digits, truth = datasets.load_digits(return_X_y=True)
    words = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
    eps = gpuclust.DBSCAN("auto", min_samples=10).fit(noisy).eps_
    return {
        "overview": overview,
        "clusters": partial(plot.clusters, scaled, labels, centers=centres),
        "umap": partial(plot.clusters, digits, truth, cluster_names=words, projection="umap"),
        "regions": partial(plot.regions, gpuclust.KMeans(7, random_state=0).fit(million), million),
        "steps": partial(plot.steps, small, [[-3, 1], [-1, 2], [-3, -1], [-1, 0]]),
        "ellipses": partial(
            plot.ellipses, gpuclust.GaussianMixture(4, random_state=0).fit(small), small
        ),
        "silhouettes": partial(plot.silhouettes, scaled, labels),
        "elbow": partial(plot.elbow, sweep),
        "scores": partial(plot.scores, sweep),
        "eigengap": partial(plot.eigengap, graph.fit(small)),
        "dendrogram": partial(plot.dendrogram, tree, names=names, threshold=8),
        "condensed_tree": partial(plot.condensed_tree, gpuclust.HDBSCAN(15, 5).fit(noisy)),
        "neighbor_distances": partial(plot.neighbor_distances, noisy, 10, eps=eps),
        "similarity": partial(plot.similarity, scaled, labels),
        "profiles": partial(plot.profiles, wine, labels, max_features=5),
        "distances": partial(plot.distances, scaled[few], labels[few], centres, names=names),
        "compare_methods": plot.compare_methods,
    }


def main(folder: Path, names: list[str]) -> None:
    folder.mkdir(exist_ok=True)
    draw = pictures()
    for name in names or draw:
        figure, png = Figure(), io.BytesIO()
        draw[name](ax=figure)
        figure.savefig(png, dpi=DOTS_PER_INCH * (1.3 if name == "overview" else 1))
        image = Image.open(png).convert("RGB")
        indexed = image.quantize(COLOURS, Image.Quantize.MAXCOVERAGE, 2)
        if name == "overview":  # whose smooth shades need dithering
            indexed = image.quantize(palette=indexed)
        indexed.save(folder / f"{name}.png", optimize=True)


if __name__ == "__main__":
    folder, *names = sys.argv[1:] or [str(Path(__file__).parent / "gallery")]
    main(Path(folder), names)
