"""The options of the commands. This module imports nothing heavy, so that help is quick."""

from pathlib import Path
from typing import Annotated, Any

import typer

METHODS = (
    "kmeans, minibatch, bisecting, fuzzy, gmm, spectral, ward, average, complete, single, divisive"
)


def _option(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return typer.Option(
        *names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False
    )


def _method(metavar: str, text: str, *names: str) -> Any:
    return _option("Method", metavar, text, *names)


def _table(metavar: str, text: str, *names: str) -> Any:
    return _option("Table", metavar, text, *names)


def _output(metavar: str | None, text: str, *names: str) -> Any:
    return _option("Output", metavar, text, *names)


def _reading(metavar: str, text: str) -> Any:
    return _option("Reading (detected unless given)", metavar, text)


def _resources(metavar: str, text: str) -> Any:
    return _option("Resources", metavar, text)


Text = str | None
Names = list[str] | None

File = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="CSV or TSV (- for standard input), xlsx, Parquet or .npy; or a folder or quoted "
        "glob of Parquet or .npy files.",
    ),
]

K = Annotated[Text, _method("N|auto", "The number of clusters.", "-k", "--clusters")]
Method = Annotated[str, _method("NAME", f"One of {METHODS}. Default: kmeans.", "--method")]
Threshold = Annotated[float | None, _method("H", "Cut a hierarchy at this height, instead of -k.")]
MaxK = Annotated[int, _method("N", "The most clusters that -k auto tries. Default: 10.")]
Metric = Annotated[
    Text,
    _method(
        "NAME",
        "euclidean (the default), sqeuclidean, manhattan, chebyshev, minkowski, cosine or "
        "correlation; precomputed for a table of distances.",
    ),
]
P = Annotated[float | None, _method("POWER", "Minkowski's exponent.", "--p")]
Neighbors = Annotated[
    int | None, _method("N", "Spectral and linkage methods: link each row to its N nearest only.")
]
Covariance = Annotated[Text, _method("TYPE", "gmm: full (the default), tied, diag or spherical.")]
Fuzziness = Annotated[float | None, _method("M", "fuzzy: the exponent, above 1. Default: 2.")]
Seed = Annotated[int, _method("N", "Default: 0, so runs repeat.")]

Id = Annotated[
    Names, _table("COLUMN", "What names the rows. Default: a column that looks like it.")
]
Columns = Annotated[Names, _table("A,B", "The features. Default: numbers that are not ids.")]
Exclude = Annotated[Names, _table("A,B", "Columns to leave out.")]
Where = Annotated[Names, _table("COL=VALUE", "Keep matching rows; also != < <= > >=. Repeatable.")]
Pivot = Annotated[Text, _table("ROW,COL,VAL", "Turn a long table into a wide one.")]
MaxMissing = Annotated[int | None, _table("N", "First drop rows that lack more than N values.")]
Missing = Annotated[str, _table("HOW", "error (the default), mean, drop-rows or drop-columns.")]
NewMissing = Annotated[Text, _table("HOW", "error or drop-rows. Default: as in training.")]
NewWhere = Annotated[Names, _table("COL=VALUE", "Replaces the model's filter; '' keeps every row.")]
Scale = Annotated[Text, _table("HOW", "none, standard or minmax.")]

Out = Annotated[
    Text, _output("FILE", "Labels as .csv, .xlsx or .parquet; - prints CSV.", "--out", "-o")
]
KeepColumns = Annotated[bool, _output(None, "Add the original columns.", "--keep-columns")]
Distance = Annotated[bool, _output(None, "Add each row's distance to its centre.", "--distance")]
Report = Annotated[Path | None, _output("FILE", "A self-contained HTML report.")]
Model = Annotated[Path | None, _output("FILE", "Save the model, for predict.")]
Json = Annotated[bool, _output(None, "Print the summary as JSON.", "--json")]

Sheet = Annotated[Text, _reading("NAME", "The sheet of a workbook, by name or number.")]
Separator = Annotated[Text, _reading("CHAR", "A character, tab or space.")]
Encoding = Annotated[Text, _reading("NAME", "Such as cp1250 or shift_jis.")]
HeaderRow = Annotated[int | None, _reading("N", "The row of column names, from 1; 0 for none.")]
Decimal = Annotated[Text, _reading("MARK", "The decimal mark: . or ,")]
DateFormat = Annotated[Text, _reading("FORMAT", "Such as %d/%m/%Y.")]

Device = Annotated[str, _resources("NAME", "auto (the default), cpu, cuda or cuda:N.")]
MemoryLimit = Annotated[
    Text, _resources("SIZE", "Such as 4GB. Larger Parquet or .npy is streamed.")
]
Checkpoint = Annotated[Path | None, _resources("FILE", "Keep progress here, and resume from it.")]
Scheduler = Annotated[Text, _resources("ADDRESS", "Fit on the workers of this Dask scheduler.")]
