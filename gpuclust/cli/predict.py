"""``gpuclust predict``."""

import contextlib
import sys
from pathlib import Path
from typing import Any

import pandas as pd
from rich.console import Console
from rich.table import Column, Table

from gpuclust.cli.outputs import check_paths, labels_stream
from gpuclust.cli.summary import MOST_CLUSTERS
from gpuclust.cli.terminal import (
    open_console,
    print_json,
    print_notes,
    print_warnings,
    printable,
    until_reader_leaves,
)
from gpuclust.host.text import percent
from gpuclust.host.types import NOISE
from gpuclust.rows.paths import matches
from gpuclust.storage.files import load
from gpuclust.tables import TableModel, route, streamed
from gpuclust.tables.drift import Drift
from gpuclust.tables.wording import counted
from gpuclust.tables.write import format_of, write_frames


def run(
    model: Path,
    file: str,
    out: str,
    as_json: bool,
    where: list[str] | None,
    memory_limit: str | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    if as_json and out == "-":
        raise ValueError("--json needs --out FILE, since the labels take standard output")
    form, loaded = format_of(Path(out)), load(model)
    if not isinstance(loaded, TableModel):
        loaded = TableModel.around(loaded)
    options["where"] = [condition for condition in where if condition] if where else None
    stream = route.must_stream(file, memory_limit, scheduler, [])
    check_paths([model, *(matches(file) or [Path(file)])], out=out)
    drift = options["drift"] = loaded.new_drift()
    notes: list[str] = []

    def tallied(frame: pd.DataFrame) -> pd.DataFrame:
        drift.add_labels(frame["cluster"].dropna().to_numpy(int))
        return frame

    with until_reader_leaves(sys.stdout):
        if stream:
            batches = streamed.label_files(loaded, file, scheduler, memory_limit, notes, options)
            with contextlib.closing(batches), labels_stream(out) as target:
                notes += write_frames(map(tallied, batches), [], target, form)
        else:
            table, notes, untyped = loaded.label(file, **options)
            with labels_stream(out) as target:
                notes += write_frames([tallied(table)], untyped, target, form)
    if as_json:
        print_json(_record(drift, notes))
        return
    console = open_console(stderr=out == "-")
    print_notes(console, notes)
    _print_shares(console, drift)
    print_warnings(console, drift.far_columns() + drift.shifted_shares())
    print_notes(console, [f"Wrote {out}."] * (out != "-"))


def _record(drift: Drift, notes: list[str]) -> dict[str, object]:
    training, warnings = drift.training_shares, drift.far_columns() + drift.shifted_shares()
    clusters = slice(drift.n_clusters)
    return {
        "rows": int(drift.sizes.sum()),
        "sizes": drift.sizes[clusters].tolist(),
        "noise": int(drift.sizes[drift.n_clusters :].sum()),
        "names": drift.names[clusters],
        "shares": drift.shares[clusters].tolist(),
        "training_shares": None if training is None else training[clusters].tolist(),
        "cautions": warnings,
        "notes": notes + warnings,
    }


def _print_shares(console: Console, drift: Drift) -> None:
    console.print(f"Labelled {counted(drift.sizes.sum(), 'row')}.")
    shares = {"Share": drift.shares, "In training": drift.training_shares}
    known = {title: column for title, column in shares.items() if column is not None}
    figures = (Column(title, justify="right") for title in ("Cluster", "Rows", *known))
    table = Table(*figures, "Name", box=None)
    for n in [*range(min(drift.n_clusters, MOST_CLUSTERS)), *[NOISE] * drift.has_noise]:
        texts = (percent(column[n]) for column in known.values())
        table.add_row(str(n), f"{drift.sizes[n]:,}", *texts, printable(drift.names[n]))
    console.print(table)
    if len(rest := drift.sizes[MOST_CLUSTERS : drift.n_clusters]):
        console.print(f"{len(rest):,} more clusters hold {counted(rest.sum(), 'row')}.")
