"""``gpuclust cluster``: check the options, fit, write the outputs, and print the summary."""

import contextlib
import sys
from collections.abc import Callable
from pathlib import Path

from gpuclust.cli.outputs import check_paths, labels_stream, write_report
from gpuclust.cli.rename import parse_names
from gpuclust.cli.summary import print_summary, summary_record
from gpuclust.cli.terminal import open_console, print_json, print_notes, until_reader_leaves
from gpuclust.rows.checkpoint import kept_until_done
from gpuclust.rows.paths import matches
from gpuclust.storage.files import save
from gpuclust.tables import Clustering, route, streamed
from gpuclust.tables.fit import fit_table, split_options
from gpuclust.tables.result import Added
from gpuclust.tables.write import check_size, format_of, write_frames

ADDED_COLUMNS = 5  # an id, the cluster, a confidence, a distance and a name


def run(
    file: str,
    *,
    k: str | None,
    method: str,
    eps: str | None,
    out: str | None,
    keep_columns: bool,
    distance: bool,
    names: bool,
    rename: list[str] | None,
    report: Path | None,
    model: Path | None,
    as_json: bool,
    scheduler: str | None,
    **options: object,
) -> None:
    parsed: dict[str, object] = {"k": _number(int, k), "name": method, "eps": _number(float, eps)}
    reading, choices, fit = split_options(parsed, options)
    choices.check()
    fit.check()
    if as_json and out == "-":
        raise ValueError("--json and --out - both want standard output; write one to a file")
    if out is None and (keep_columns or distance or names):
        raise ValueError(
            "--keep-columns, --distance and --names add columns to --out, which is not given"
        )
    added = Added(keep_columns, distance, names)
    obstacles = route.obstacles(reading, choices, fit, keep_columns, distance)
    is_streamed = route.must_stream(file, fit.memory_limit, scheduler, obstacles)
    outputs, new_names = {"out": out, "model": model, "report": report}, parse_names(rename)
    inputs, form = matches(file) or [Path(file)], format_of(Path(out or "-"))
    check_paths(inputs, **outputs, checkpoint=fit.checkpoint)
    spinner = open_console(stderr=True).status("Reading")

    def before_fit(n_rows: int, n_columns: int = 0) -> None:
        spinner.stop()
        check_size(form, n_rows, n_columns + ADDED_COLUMNS)

    notes: list[str] = []
    # The checkpoint outlives a failure of any output, and a pipe that takes only some labels.
    with until_reader_leaves(sys.stdout), kept_until_done(), contextlib.ExitStack() as stack:
        with spinner:
            if is_streamed:
                result, batches = stack.enter_context(
                    streamed.cluster_files(file, choices, fit, scheduler, names, before_fit)
                )
            else:
                result = fit_table(file, reading, choices, fit, added, before_fit)
        notes += _rename(result, new_names)

        if model is not None:
            save(result.model, model)
        if report is not None and out == "-":  # before the pipe can end this block
            write_report(result, report)
        if out is not None:
            with labels_stream(out) as stream:
                if is_streamed:
                    notes += write_frames(batches, [], stream, form)
                else:
                    notes += write_frames([result.table], result.labelled.untyped, stream, form)
        if report is not None and out != "-":
            write_report(result, report)
    written = {key: str(path) for key, path in outputs.items() if path not in (None, "-")}
    if as_json:
        print_json(summary_record(result, notes) | {"written": written})
        return
    print_summary(console := open_console(stderr=out == "-"), result)
    if notes := notes + [f"Wrote {', '.join(written.values())}."] * bool(written):
        console.print()
        print_notes(console, notes)


def _number(kind: Callable[[str], float], text: str | None) -> float | str | None:
    try:
        return kind(text or "")
    except ValueError:  # "auto", or what the check of the options refuses
        return text


def _rename(result: Clustering, names: dict[int, str]) -> list[str]:
    """A name for a cluster that was not found is no reason to lose the fit, and gets a note."""
    if known := {n: name for n, name in names.items() if n < result.n_clusters}:
        result.rename(known)
    return [f"There is no cluster {n} to name {names[n]!r}." for n in names.keys() - known.keys()]
