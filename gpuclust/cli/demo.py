"""``gpuclust demo``: a photograph's colours, and a few million generated points."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
from rich.console import Console
from rich.text import Text
from sklearn.datasets import load_sample_image

import gpuclust
from gpuclust.cli.outputs import check_paths, write_report
from gpuclust.cli.terminal import figure, open_console, printable
from gpuclust.tables import Clustering, cluster

N_COLOURS = 8
N_GROUPS, N_FEATURES = 12, 8
#: A fit of this many rows takes the routes of a large one, and so loads the same kernels.
WARM_UP_ROWS = 50_000


def run(report: Path | None, rows: int, device: str) -> None:
    names = (f"gpuclust-demo{f'-{n}' * (n > 1)}.html" for n in itertools.count(1))
    report = report or next(path for path in map(Path, names) if not path.exists())
    check_paths([], report=report)
    console = open_console()

    photograph = load_sample_image("china.jpg")
    pixels = pd.DataFrame(photograph.reshape(-1, 3), columns=["red", "green", "blue"])
    height, width, _ = photograph.shape
    console.print(f"The {len(pixels):,} pixels of a {width} x {height} photograph", style="bold")
    colours = _cluster(console, pixels, N_COLOURS, device)
    for size, colour in zip(colours.sizes, colours.profiles.round().to_numpy(int), strict=True):
        code = "#{:02x}{:02x}{:02x}".format(*colour)
        swatch = ("      ", f"on {code}") if console.color_system else ""
        console.print(Text.assemble("  ", swatch, f" {code} {size / len(pixels):6.1%}"))

    console.print(f"\n{rows:,} generated points of {N_FEATURES} features", style="bold")
    points, groups = _generate(rows)
    found = _cluster(console, points, N_GROUPS, device)
    share = gpuclust.metrics.match_labels(groups, found.labels).accuracy
    console.print(f"  {share:.2%} of the points are with the group that they were drawn from")

    colours.source = "The pixels of china.jpg"
    write_report(colours, report)
    console.print()
    console.print(printable(f"Wrote a report on the photograph: {report}"), soft_wrap=True)


def _cluster(console: Console, data: pd.DataFrame | np.ndarray, k: int, device: str) -> Clustering:
    cluster(data[:: max(1, len(data) // WARM_UP_ROWS)], k, device=device)  # untimed: it compiles
    result = cluster(data, k, device=device)
    console.print(
        f"  {result.n_clusters} clusters by k-means on {result.device} in {result.seconds:.2f} s: "
        f"{result.estimator.n_iter_} iterations, inertia {figure(result.estimator.inertia_)}"
    )
    return result


def _generate(n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Gaussian groups that touch a little, and the group of each point."""
    rng = np.random.default_rng(0)
    centres = 3 * rng.standard_normal((N_GROUPS, N_FEATURES), np.float32)
    groups = rng.integers(N_GROUPS, size=n_rows, dtype=np.int32)
    points = rng.standard_normal((n_rows, N_FEATURES), np.float32)
    points += centres[groups]
    return points, groups
