"""``gpuclust score``."""

from rich.table import Table

from gpuclust.cli.terminal import figure, open_console, print_json, print_notes, printable
from gpuclust.tables.fit import split_options
from gpuclust.tables.scoring import score
from gpuclust.tables.wording import listed

MEANINGS = {
    "rows": ("Rows", ""),
    "clusters": ("Clusters", ""),
    "noise": ("Noise", "rows labelled -1"),
    "dbcv": ("DBCV", "-1 to 1; higher is better. For density clusters; noise lowers it"),
    "silhouette": ("Silhouette", "-1 to 1; higher is better"),
    "inertia": ("Inertia", "lower is better, at equal k"),
    "mean_squared_error": ("Mean squared error", "inertia per row"),
    "calinski_harabasz": ("Calinski-Harabasz", "higher is better"),
    "davies_bouldin": ("Davies-Bouldin", "lower is better"),
    "adjusted_rand": ("Adjusted Rand", "1 if equal, about 0 by chance"),
    "adjusted_rand_with_noise": ("Adjusted Rand with noise", "as if it were one more cluster"),
    "rand": ("Rand", "the share of pairs on which they agree"),
    "normalized_mutual_info": ("Normalised mutual information", "0 to 1"),
    "homogeneity": ("Homogeneity", "1 if no cluster mixes the other's groups"),
    "completeness": ("Completeness", "1 if none of the other's groups is split"),
    "v_measure": ("V-measure", "the harmonic mean of those two"),
    "accuracy": ("Accuracy", "under the best matching"),
}


def run(
    file: str,
    other: str | None,
    labels: str | None,
    against: str | None,
    as_json: bool,
    **options: object,
) -> None:
    scores = score(file, other, labels, against, *split_options({}, options))
    if as_json:
        print_json(scores)
        return
    console, grid = open_console(), Table.grid(padding=(0, 2))
    print_notes(console, scores["notes"])
    grid.add_column(style="bold")
    grid.add_column(justify="right")
    grid.add_column(style="dim")
    for name, (title, meaning) in MEANINGS.items():
        if name in scores:
            grid.add_row(title, figure(scores[name], 5), meaning)
    console.print(grid)
    if "matching" in scores:
        pairs = listed(f"{ours} = {theirs}" for ours, theirs in scores["matching"].items())
        console.print(printable(f"Best matching: {pairs}"), soft_wrap=True)
