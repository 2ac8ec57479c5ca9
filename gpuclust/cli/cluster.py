"""``gpuclust cluster``: check the options, fit, write the outputs, and print the summary."""

import re
from pathlib import Path
from typing import NamedTuple

from gpuclust.cli.outputs import check_paths, labels_stream, write_report
from gpuclust.cli.summary import print_summary, summarise
from gpuclust.cli.terminal import open_console, print_json, print_notes
from gpuclust.rows.paths import matches
from gpuclust.storage.files import save
from gpuclust.tables import Clustering, route, streamed
from gpuclust.tables.fit import fit_table, prepare_table, split_options
from gpuclust.tables.write import check_size, format_of, write_batches, write_frame

ADDED_COLUMNS = 4  # an id, the cluster, a confidence and a distance


class Outputs(NamedTuple):
    """The files to write, by their options' names. None is not written."""

    out: str | None
    model: Path | None
    report: Path | None


def run(
    file: str,
    *,
    k: str | None,
    method: str,
    out: str | None,
    keep_columns: bool,
    distance: bool,
    report: Path | None,
    model: Path | None,
    as_json: bool,
    scheduler: str | None,
    **options: object,
) -> None:
    reading, choices, fit = split_options({"k": _parse_k(k), "name": method}, options)
    choices.check()
    fit.check()
    if as_json and out == "-":
        raise ValueError("--json and --out - both want standard output; write one to a file")
    if out is None and (keep_columns or distance):
        raise ValueError("--keep-columns and --distance add columns to --out, which is not given")
    obstacles = route.obstacles(reading, choices, fit, keep_columns, distance)
    is_streamed = route.must_stream(file, fit.memory_limit, scheduler, obstacles)
    outputs, form, notes = Outputs(out, model, report), format_of(Path(out or "-")), []
    inputs = matches(file) or [file]
    check_paths(inputs, **outputs._asdict(), checkpoint=fit.checkpoint)

    def check_rows(n_rows: int, n_columns: int = 0) -> None:
        check_size(form, n_rows, n_columns + ADDED_COLUMNS)

    if is_streamed:
        with streamed.cluster_files(file, choices, fit, scheduler, check_rows) as (result, batches):
            if out is not None:
                with labels_stream(out) as stream:
                    notes = write_batches(batches, stream, form)
    else:
        with open_console(stderr=True).status("Reading"):
            table = prepare_table(file, reading, choices, fit.metric, keep_columns)
        check_rows(*table.shape)
        result = fit_table(table, fit, distance)
        if out is not None:
            with labels_stream(out) as stream:
                notes = write_frame(result.table, result.labelled.untyped, stream, form)
    if model is not None:
        save(result.model, model)
    if report is not None:
        write_report(result, report)
    _print_outcome(result, outputs, notes, as_json)


def _parse_k(k: str | None) -> int | str | None:
    if k is None or k == "auto":
        return k
    if not re.fullmatch("-?[0-9]+", k):
        raise ValueError(f"-k must be a whole number or auto, not {k!r}")
    return int(k)


def _print_outcome(result: Clustering, outputs: Outputs, notes: list[str], as_json: bool) -> None:
    summary = summarise(result, as_json)
    written = {key: str(path) for key, path in outputs._asdict().items() if path not in (None, "-")}
    if as_json:
        print_json(summary | {"notes": summary["notes"] + notes, "written": written})
        return
    console = open_console(stderr=outputs.out == "-")
    print_summary(console, summary)
    if written:
        notes = [*notes, f"Wrote {', '.join(written.values())}."]
    if notes:
        console.print()
        print_notes(console, notes)
