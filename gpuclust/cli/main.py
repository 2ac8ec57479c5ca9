"""The commands, and the one place where an error becomes a message and an exit status."""

import atexit
import gc
import importlib
import itertools
import os
import shlex
import subprocess
import sys
import warnings
from collections.abc import Sequence

import click

import gpuclust
from gpuclust.cli import options as o

FILES = (
    "\n\nFILE is CSV or TSV (- for standard input), xlsx, Parquet, .npy or SciPy's .npz; or a "
    "folder or quoted glob of Parquet or .npy files."
)
MODELS = "\n\nMODEL is what cluster --model saved."


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(gpuclust.__version__, message="gpuclust %(version)s")
def app() -> None:
    """Fast clustering, with the same answer on the GPU and the CPU."""


def _command(name: str, text: str, *parameters: click.Parameter) -> None:
    """Declare the `run` of a module, which is imported only to run it, so that help is quick."""

    @app.command(name, help=text, short_help=text.partition(".")[0] + ".", params=list(parameters))
    def run(**options: object) -> None:
        try:
            importlib.import_module(f"gpuclust.cli.{name}").run(**options)
        except KeyboardInterrupt:  # for which Click's own status would be 1
            sys.exit(130)


_command(
    "cluster",
    f"Cluster the rows of a table, and describe the clusters.{FILES}",
    click.Argument(["file"]),
    *o.METHOD,
    *o.TABLE,
    o.option("--row-weights", "COLUMN", "How many rows each row stands for."),
    o.out(None),
    *o.ADDED_COLUMNS,
    o.repeated("--rename", "N=NAME", "Replace the name of cluster N. Repeatable."),
    o.option("--report", "FILE", "A self-contained HTML report.", o.PATH),
    o.option("--model", "FILE", "Save the model, for predict.", o.PATH),
    o.JSON,
    *o.READING,
    *o.RESOURCES,
    o.option("--checkpoint", "FILE", "Keep progress here, and resume from it.", o.PATH),
)
_command(
    "predict",
    f"Label new rows with a saved model. Prints CSV unless --out names a file.{MODELS}{FILES}",
    click.Argument(["model"], type=o.PATH),
    click.Argument(["file"]),
    o.ID,
    o.repeated("--where", "COL=VALUE", "Replaces the model's filter; '' keeps every row."),
    o.option("--missing", "HOW", "error or drop-rows. Default: as in training."),
    o.out("-"),
    *o.ADDED_COLUMNS,
    o.JSON,
    *o.READING,
    *o.RESOURCES,
)
_command(
    "rename",
    f"Show the names of a saved model's clusters, or replace some.{MODELS}",
    click.Argument(["path"], metavar="MODEL", type=o.PATH),
    click.Argument(["items"], metavar="[N=NAME]...", nargs=-1),
)
_command(
    "score",
    "Judge a labelling by the features of a table, or compare two labellings.\n\n"
    "FILE is a table or a file of labels, and LABELS is a file of labels.",
    click.Argument(["file"]),
    click.Argument(["other"], metavar="[LABELS]", required=False),
    o.option("--labels", "COLUMN", "The labels to score. Default: cluster."),
    o.option("--against", "COLUMN", "The labels to compare them with."),
    *o.METRIC,
    *o.TABLE,
    o.JSON,
    *o.READING,
    o.DEVICE,
)
_command(
    "demo",
    "Cluster a photograph's pixels and a few million points, and write a report.",
    o.option("--report", "FILE", "Default: gpuclust-demo.html, or the next free name.", o.PATH),
    o.option(
        "--rows", "N", "How many points to generate.", click.IntRange(1000), default=3_000_000
    ),
    o.DEVICE,
)
_command(
    "info",
    "Show the versions and the devices that gpuclust can use.",
    o.flag("--check", "Prove that the GPU and the CPU give the same bits."),
)
_command("warm", "Compile every kernel ahead, as for an image or a CI cache.")


def main(arguments: Sequence[str] | None = None) -> None:
    """Exits with 0, with 1 for an error, 2 for a wrong command line, or 130 for Ctrl-C."""
    if arguments is None:  # the process is ours
        # Searching two thousand modules for garbage, as they load and at exit, takes a quarter of
        # a short run.
        gc.set_threshold(200_000)
        atexit.register(gc.freeze)
    for stream in sys.stdout, sys.stderr:
        if hasattr(stream, "reconfigure"):  # a terminal that lacks a letter shows its code
            stream.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            # The shell expands patterns, or we do: Click would on Windows, even inside quotes.
            app.main(arguments, prog_name="gpuclust", windows_expand_args=False)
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
