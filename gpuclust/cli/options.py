"""The options of the commands. This module imports nothing heavy, so that help is quick."""

from pathlib import Path
from typing import Any

import click

from gpuclust.methods import METHODS

PATH = click.Path(path_type=Path)


def option(flags: str, metavar: str, text: str, kind: Any = str, **more: Any) -> click.Option:
    return click.Option(flags.split(), metavar=metavar, help=text, type=kind, **more)


def repeated(flags: str, metavar: str, text: str) -> click.Option:
    return option(
        flags, metavar, text, multiple=True, callback=lambda _, __, given: [*given] or None
    )


def flag(flags: str, text: str) -> click.Option:
    return click.Option(flags.split(), is_flag=True, help=text)


def out(default: str | None) -> click.Option:
    text = "Labels as .csv, .xlsx or .parquet; - prints CSV."
    return option("--out -o", "FILE", text, default=default)


METRIC = (
    option(
        "--metric",
        "NAME",
        "euclidean (the default), sqeuclidean, manhattan, chebyshev, minkowski, cosine or "
        "correlation; haversine for latitudes and longitudes; precomputed for a table of "
        "distances.",
    ),
    option("--p", "POWER", "Minkowski's exponent.", float),
)
METHOD = (
    option("-k --clusters k", "N|auto", "The number of clusters."),
    option("--method", "NAME", f"One of {', '.join(METHODS)}. Default: kmeans.", default="kmeans"),
    option("--threshold", "H", "Cut a hierarchy at this height, instead of -k.", float),
    option("--max-k", "N", "The most clusters that -k auto tries. Default: 10.", int, default=10),
    option(
        "--criterion",
        "NAME",
        "What -k auto goes by: stability, gap, silhouette, elbow, bic or eigengap.",
    ),
    *METRIC,
    option(
        "--neighbors",
        "N",
        "spectral, leiden and linkage: link each row to its N nearest only.",
        int,
    ),
    option("--covariance", "TYPE", "gmm: full (the default), tied, diag or spherical."),
    option(
        "--fuzziness", "M", "fuzzy: the exponent, above 1. By default it suits the data.", float
    ),
    option("--eps", "DISTANCE", "dbscan: the reach of a row, in km for places. Default: auto."),
    option(
        "--min-size",
        "N",
        "hdbscan: the fewest rows of a cluster. Default: by the table's size.",
        int,
    ),
    option("--min-samples", "N", "dbscan, hdbscan: how many rows make a spot dense.", int),
    option("--resolution", "R", "leiden: higher gives more clusters. Default: 1.", float),
    option("--reduce", "HOW:N", "pca:50 or umap:5 first leaves that many features."),
    option("--seed", "N", "Default: 0, so runs repeat.", int, default=0),
)
ID = repeated("--id", "COLUMN", "What names the rows. Default: a column that looks like it.")
TABLE = (
    ID,
    repeated("--columns", "A,B", "The features. Default: numbers that are not ids."),
    repeated("--include", "A,B", "Columns to add to the features, such as categories."),
    repeated("--exclude", "A,B", "Columns to leave out."),
    repeated("--categories", "A,B", "Add these as categories, though they hold numbers."),
    option("--text", "COLUMN", "Cluster this text by its words; beside vectors, describe by them."),
    repeated("--where", "COL=VALUE", "Keep matching rows; also != < <= > >=. Repeatable."),
    option("--pivot", "ROW,COL,VAL", "Turn a long table into a wide one."),
    option("--max-missing", "N", "First drop rows that lack more than N values.", int),
    option(
        "--missing",
        "HOW",
        "error (the default), median, mean, drop-rows or drop-columns. category, alone or as "
        "median,category, makes blanks a category.",
        default="error",
    ),
    option("--scale", "HOW", "log (for skewed amounts), standard, robust, minmax or none."),
    repeated("--column-weights", "A=2,B=0.5", "How many columns each of these counts for."),
)
ADDED_COLUMNS = (
    flag("--keep-columns", "Add the original columns."),
    flag("--distance", "Add each row's distance to its centre."),
    flag("--names", "Add the name of each row's cluster."),
)
JSON = flag("--json as_json", "Print the summary as JSON.")
#: How to read a file, where detection would not do.
READING = (
    option("--sheet", "NAME", "The sheet of a workbook, by name or number."),
    option("--separator", "CHAR", "A character, tab or space."),
    option("--encoding", "NAME", "Such as cp1250 or shift_jis."),
    option("--header-row", "N", "The row of column names, from 1; 0 for none.", int),
    option("--decimal", "MARK", "The decimal mark: . or ,"),
    option("--date-format", "FORMAT", "Such as %d/%m/%Y."),
    repeated("--na", "VALUE", "A code that means missing, such as -200. Repeatable."),
)
DEVICE = option("--device", "NAME", "auto (the default), cpu, cuda or cuda:N.", default="auto")
RESOURCES = (
    DEVICE,
    option("--memory-limit", "SIZE", "Such as 4GB. Larger Parquet or .npy is streamed."),
    option("--scheduler", "ADDRESS", "Fit on the workers of this Dask scheduler."),
)
