"""The commands, and the one place where an error becomes a message and an exit status."""

import importlib
import itertools
import os
import shlex
import subprocess
import sys
import warnings
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

import gpuclust
from gpuclust.cli import options as o

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,  # Rich's help would take three times as long to appear
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _command(name: str) -> ModuleType:
    """A command's module is imported only to run it, so that help appears at once."""
    return importlib.import_module(f"gpuclust.cli.{name}")


def _show_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"gpuclust {gpuclust.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Fast clustering, with the same answer on the GPU and the CPU."""


@app.command()
def cluster(
    file: o.File,
    k: o.K = None,
    method: o.Method = "kmeans",
    threshold: o.Threshold = None,
    max_k: o.MaxK = 10,
    criterion: o.Criterion = None,
    metric: o.Metric = None,
    p: o.P = None,
    neighbors: o.Neighbors = None,
    covariance: o.Covariance = None,
    fuzziness: o.Fuzziness = None,
    eps: o.Eps = None,
    min_size: o.MinSize = None,
    min_samples: o.MinSamples = None,
    resolution: o.Resolution = None,
    reduce: o.Reduce = None,
    seed: o.Seed = 0,
    id: o.Id = None,
    columns: o.Columns = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
    categories: o.Categories = None,
    text: o.Prose = None,
    where: o.Where = None,
    pivot: o.Pivot = None,
    max_missing: o.MaxMissing = None,
    missing: o.Missing = "error",
    scale: o.Scale = None,
    column_weights: o.ColumnWeights = None,
    row_weights: o.RowWeights = None,
    out: o.Out = None,
    keep_columns: o.KeepColumns = False,
    distance: o.Distance = False,
    names: o.WithNames = False,
    rename: o.Rename = None,
    report: o.Report = None,
    model: o.Model = None,
    as_json: o.Json = False,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    encoding: o.Encoding = None,
    header_row: o.HeaderRow = None,
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    na: o.Na = None,
    device: o.Device = "auto",
    memory_limit: o.MemoryLimit = None,
    checkpoint: o.Checkpoint = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Cluster the rows of a table, and describe the clusters."""
    _command("cluster").run(**locals())


@app.command()
def predict(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What cluster --model saved.")],
    file: o.File,
    id: o.Id = None,
    where: o.NewWhere = None,
    missing: o.NewMissing = None,
    out: o.Out = "-",
    keep_columns: o.KeepColumns = False,
    distance: o.Distance = False,
    names: o.WithNames = False,
    as_json: o.Json = False,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    encoding: o.Encoding = None,
    header_row: o.HeaderRow = None,
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    na: o.Na = None,
    device: o.Device = "auto",
    memory_limit: o.MemoryLimit = None,
    scheduler: o.Scheduler = None,
) -> None:
    """Label new rows with a saved model. Prints CSV unless --out names a file."""
    _command("predict").run(**locals())


@app.command()
def rename(
    model: Annotated[Path, typer.Argument(metavar="MODEL", help="What cluster --model saved.")],
    names: Annotated[o.Names, typer.Argument(metavar="[N=NAME]...", help="New names.")] = None,
) -> None:
    """Show the names of a saved model's clusters, or replace some."""
    _command("rename").run(model, names)


@app.command()
def score(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A table, or a file of labels.")],
    other: Annotated[o.Text, typer.Argument(metavar="[LABELS]", help="A file of labels.")] = None,
    labels: Annotated[
        o.Text, typer.Option(metavar="COLUMN", help="The labels to score. Default: cluster.")
    ] = None,
    against: Annotated[
        o.Text, typer.Option(metavar="COLUMN", help="The labels to compare them with.")
    ] = None,
    metric: o.Metric = None,
    p: o.P = None,
    id: o.Id = None,
    columns: o.Columns = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
    categories: o.Categories = None,
    text: o.Prose = None,
    where: o.Where = None,
    pivot: o.Pivot = None,
    max_missing: o.MaxMissing = None,
    missing: o.Missing = "error",
    scale: o.Scale = None,
    column_weights: o.ColumnWeights = None,
    as_json: o.Json = False,
    sheet: o.Sheet = None,
    separator: o.Separator = None,
    encoding: o.Encoding = None,
    header_row: o.HeaderRow = None,
    decimal: o.Decimal = None,
    date_format: o.DateFormat = None,
    na: o.Na = None,
    device: o.Device = "auto",
) -> None:
    """Judge a labelling by the features of a table, or compare two labellings."""
    _command("score").run(**locals())


@app.command()
def demo(
    report: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Default: gpuclust-demo.html, or the next free name."),
    ] = None,
    rows: Annotated[int, typer.Option(min=1000, help="How many points to generate.")] = 3_000_000,
    device: o.Device = "auto",
) -> None:
    """Cluster a photograph's pixels and a few million points, and write a report."""
    _command("demo").run(report, rows, device)


@app.command()
def info(
    check: Annotated[
        bool, typer.Option("--check", help="Prove that the GPU and the CPU give the same bits.")
    ] = False,
) -> None:
    """Show the versions and the devices that gpuclust can use."""
    raise typer.Exit(0 if _command("info").info(check) else 1)


@app.command()
def warm() -> None:
    """Compile every kernel ahead, as for an image or a CI cache."""
    _command("warm").warm()


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 for an error, 2 for a wrong command line, or 130 for Ctrl-C."""
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):  # a terminal that lacks a letter shows its code
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            # The shell expands patterns, or we do: Click would on Windows, even inside quotes.
            app(arguments, prog_name="gpuclust", windows_expand_args=False)
        except Exception as error:
            if os.environ.get("GPUCLUST_TRACEBACK"):
                raise
            _say("Error", *_describe(error, sys.argv[1:] if arguments is None else arguments))
            sys.exit(1)


def _describe(error: Exception, arguments: Sequence[str]) -> list[str]:
    from gpuclust.tables.problems import TableError, flag_of

    if isinstance(error, TableError):
        if error.setting:
            kept = _without(arguments, {*map(flag_of, error.setting)})
            words = ["gpuclust", *kept, *error.words()]
            error.command = subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)
        return error.lines()
    if isinstance(error, OSError) and error.strerror:
        return [f"{error.filename}: {error.strerror}" if error.filename else error.strerror]
    if isinstance(error, ImportError):
        return [f"a library failed to load: {error}"]
    if isinstance(error, ValueError | OSError | MemoryError | RuntimeError):
        return [str(error) or type(error).__name__]
    return [f"{type(error).__name__}: {error} (GPUCLUST_TRACEBACK=1 shows where)"]


def _without(arguments: Sequence[str], flags: set[str]) -> list[str]:
    """A command line less some options, each of which takes a value."""
    pairs = itertools.pairwise(["", *arguments])
    return [word for before, word in pairs if not flags & {before, word.partition("=")[0]}]


def _show_warning(message: Warning | str, *details: object, **more: object) -> None:
    _say("Warning", str(message))


def _say(what: str, *lines: str) -> None:
    from gpuclust.cli.terminal import printable, until_reader_leaves

    with until_reader_leaves(sys.stderr):
        print(f"{what}:", "\n".join(map(printable, lines)), file=sys.stderr)
