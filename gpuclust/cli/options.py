"""The options of the commands. This module imports nothing heavy, so that help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

from gpuclust.methods import METHODS


def _option(metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, show_default=False)


Text = str | None
Names = list[str] | None

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV or TSV (- for standard input), xlsx, Parquet, .npy or SciPy's .npz; or a "
        "folder or quoted glob of Parquet or .npy files.",
    ),
]

# The method
K = Annotated[Text, _option("N|auto", "The number of clusters.", "-k", "--clusters")]
Method = Annotated[
    str, _option("NAME", f"One of {', '.join(METHODS)}. Default: kmeans.", "--method")
]
Threshold = Annotated[float | None, _option("H", "Cut a hierarchy at this height, instead of -k.")]
MaxK = Annotated[int, _option("N", "The most clusters that -k auto tries. Default: 10.")]
Criterion = Annotated[
    Text,
    _option("NAME", "What -k auto goes by: stability, gap, silhouette, elbow, bic or eigengap."),
]
Metric = Annotated[
    Text,
    _option(
        "NAME",
        "euclidean (the default), sqeuclidean, manhattan, chebyshev, minkowski, cosine or "
        "correlation; haversine for latitudes and longitudes; precomputed for a table of "
        "distances.",
    ),
]
P = Annotated[float | None, _option("POWER", "Minkowski's exponent.", "--p")]
Neighbors = Annotated[
    int | None, _option("N", "spectral, leiden and linkage: link each row to its N nearest only.")
]
Covariance = Annotated[Text, _option("TYPE", "gmm: full (the default), tied, diag or spherical.")]
Fuzziness = Annotated[
    float | None, _option("M", "fuzzy: the exponent, above 1. By default it suits the data.")
]
Eps = Annotated[
    Text, _option("DISTANCE", "dbscan: the reach of a row, in km for places. Default: auto.")
]
MinSize = Annotated[
    int | None, _option("N", "hdbscan: the fewest rows of a cluster. Default: by the table's size.")
]
MinSamples = Annotated[
    int | None,
    _option("N", "dbscan, hdbscan: how many rows make a spot dense. More gives more noise."),
]
Resolution = Annotated[
    float | None, _option("R", "leiden: higher gives more clusters. Default: 1.")
]
Reduce = Annotated[Text, _option("HOW:N", "pca:50 or umap:5 first leaves that many features.")]
Seed = Annotated[int, _option("N", "Default: 0, so runs repeat.")]

# The table
Id = Annotated[
    Names, _option("COLUMN", "What names the rows. Default: a column that looks like it.")
]
Columns = Annotated[Names, _option("A,B", "The features. Default: numbers that are not ids.")]
Exclude = Annotated[Names, _option("A,B", "Columns to leave out.")]
Include = Annotated[Names, _option("A,B", "Columns to add to the features, such as categories.")]
Categories = Annotated[Names, _option("A,B", "Add these as categories, though they hold numbers.")]
Prose = Annotated[
    Text, _option("COLUMN", "Cluster this text by its words; beside vectors, describe by them.")
]
ColumnWeights = Annotated[Names, _option("A=2,B=0.5", "How many columns each of these counts for.")]
RowWeights = Annotated[Text, _option("COLUMN", "How many rows each row stands for.")]
Where = Annotated[Names, _option("COL=VALUE", "Keep matching rows; also != < <= > >=. Repeatable.")]
Pivot = Annotated[Text, _option("ROW,COL,VAL", "Turn a long table into a wide one.")]
MaxMissing = Annotated[int | None, _option("N", "First drop rows that lack more than N values.")]
Missing = Annotated[
    str,
    _option(
        "HOW",
        "error (the default), median, mean, drop-rows or drop-columns. category, alone or as "
        "median,category, makes blanks a category.",
    ),
]
NewMissing = Annotated[Text, _option("HOW", "error or drop-rows. Default: as in training.")]
NewWhere = Annotated[
    Names, _option("COL=VALUE", "Replaces the model's filter; '' keeps every row.")
]
Scale = Annotated[
    Text, _option("HOW", "log (for skewed amounts), standard, robust, minmax or none.")
]

# Output
Out = Annotated[
    Text, _option("FILE", "Labels as .csv, .xlsx or .parquet; - prints CSV.", "--out", "-o")
]
KeepColumns = Annotated[bool, _option(None, "Add the original columns.", "--keep-columns")]
Distance = Annotated[bool, _option(None, "Add each row's distance to its centre.", "--distance")]
WithNames = Annotated[bool, _option(None, "Add the name of each row's cluster.", "--names")]
Rename = Annotated[Names, _option("N=NAME", "Replace the name of cluster N. Repeatable.")]
Report = Annotated[Path | None, _option("FILE", "A self-contained HTML report.")]
Model = Annotated[Path | None, _option("FILE", "Save the model, for predict.")]
Json = Annotated[bool, _option(None, "Print the summary as JSON.", "--json")]

# Reading a file, where detection would not do
Sheet = Annotated[Text, _option("NAME", "The sheet of a workbook, by name or number.")]
Separator = Annotated[Text, _option("CHAR", "A character, tab or space.")]
Encoding = Annotated[Text, _option("NAME", "Such as cp1250 or shift_jis.")]
HeaderRow = Annotated[int | None, _option("N", "The row of column names, from 1; 0 for none.")]
Decimal = Annotated[Text, _option("MARK", "The decimal mark: . or ,")]
Na = Annotated[Names, _option("VALUE", "A code that means missing, such as -200. Repeatable.")]
DateFormat = Annotated[Text, _option("FORMAT", "Such as %d/%m/%Y.")]

# Resources
Device = Annotated[str, _option("NAME", "auto (the default), cpu, cuda or cuda:N.")]
MemoryLimit = Annotated[Text, _option("SIZE", "Such as 4GB. Larger Parquet or .npy is streamed.")]
Checkpoint = Annotated[Path | None, _option("FILE", "Keep progress here, and resume from it.")]
Scheduler = Annotated[Text, _option("ADDRESS", "Fit on the workers of this Dask scheduler.")]
