"""``gpuclust cluster``."""

import contextlib
import re
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import pyarrow as pa

import gpuclust
from gpuclust.cli.outputs import check_paths, labels_stream, write_report
from gpuclust.cli.summary import print_summary, summarise
from gpuclust.cli.terminal import open_console, print_json, print_notes
from gpuclust.rows.files import find_files
from gpuclust.storage.files import save
from gpuclust.tables import route, streamed
from gpuclust.tables.fit import cluster_table, split_options
from gpuclust.tables.preparation import Prepared
from gpuclust.tables.write import check_size, format_of, write_batches, write_frame

ADDED_COLUMNS = 4  # an id, the cluster, a confidence and a distance
#: A file of this size takes long enough to read that other work can hide behind it.
SLOW_BYTES = 2**24


def run(
    file: str,
    k: str | None,
    method: str,
    out: str | None,
    keep_columns: bool,
    distance: bool,
    report: Path | None,
    model: Path | None,
    as_json: bool,
    scheduler: str | None,
    **options: Any,
) -> None:
    if k is not None and not re.fullmatch("auto|-?[0-9]+", k):
        raise ValueError(f"-k must be a whole number or auto, not {k!r}")
    count = k if k in (None, "auto") else int(k or 0)
    reading, choices, recipe = split_options({"k": count, "name": method}, options)
    if as_json and out == "-":
        raise ValueError("--json and --out - both want standard output; write one to a file")
    if out is None and (keep_columns or distance):
        raise ValueError("--keep-columns and --distance add columns to --out, which is not given")
    outputs = {"--out": out, "--model": model, "--report": report}
    choices.check()
    recipe.check()
    obstacles = route.obstacles(reading, choices, recipe, keep_columns, distance)
    stream = route.must_stream(file, recipe.memory_limit, scheduler, obstacles)
    check_paths(
        outputs | {"--checkpoint": recipe.checkpoint}, find_files(file) if stream else [file]
    )
    form = format_of(Path(out or "-"))

    def check_rows(n_rows: int, n_columns: int = 0) -> None:
        check_size(form, n_rows, n_columns + ADDED_COLUMNS)

    notes: list[str] = []
    with contextlib.ExitStack() as stack:
        if stream:
            result, batches = stack.enter_context(
                streamed.cluster_files(file, choices, recipe, scheduler, check_rows)
            )
        else:
            status = stack.enter_context(open_console(stderr=True).status("Reading"))
            loading = _load_kernels_meanwhile(file, stack)

            def before_fit(prepared: Prepared) -> None:
                wait(loading)
                status.stop()
                check_rows(len(prepared.table), len(prepared.table.names) * keep_columns)

            result = cluster_table(
                file, reading, choices, recipe, keep_columns, distance, before_fit
            )
        if out is not None:
            with labels_stream(out) as target:
                if stream:
                    notes = write_batches(batches, target, form)
                else:
                    notes = write_frame(result.table, result.labelled.untyped, target, form)
    if model is not None:
        save(result.model, model)
    if report is not None:
        write_report(result, report)

    summary = summarise(result, as_json)
    written = {name[2:]: str(path) for name, path in outputs.items() if path not in (None, "-")}
    if as_json:
        print_json(summary | {"notes": summary["notes"] + notes, "written": written})
        return
    console = open_console(stderr=out == "-")
    print_summary(console, summary)
    if notes := notes + [f"Wrote {', '.join(written.values())}."] * bool(written):
        console.print()
        print_notes(console, notes)


def _load_kernels_meanwhile(file: str, stack: contextlib.ExitStack) -> list[Future[Any]]:
    """Numba takes half a second to start, and Arrow reads without holding the interpreter."""
    if pa.cpu_count() < 2 or not Path(file).is_file() or Path(file).stat().st_size < SLOW_BYTES:
        return []
    pool = stack.enter_context(ThreadPoolExecutor(1))
    return [pool.submit(gpuclust.pairwise_distances, [[0.0]], device="cpu")]
