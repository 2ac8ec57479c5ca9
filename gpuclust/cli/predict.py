"""``gpuclust predict``."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpuclust.cli.outputs import check_paths, labels_stream
from gpuclust.cli.terminal import open_console, print_json, print_notes
from gpuclust.rows.paths import matches
from gpuclust.storage.files import load
from gpuclust.tables import TableModel, route, streamed
from gpuclust.tables.wording import counted, listed
from gpuclust.tables.write import check_size, format_of, write_batches, write_frame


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
    check_paths([model, *(matches(file) or [file])], out=out)
    sizes = np.zeros(len(loaded.numbering), int)
    notes: list[str] = []

    def tallied(batches: Iterable[pa.Table]) -> Iterator[pa.Table]:
        for batch in batches:
            sizes[:] += np.bincount(batch["cluster"].drop_null(), minlength=len(sizes))
            yield batch
            check_size(form, sizes.sum(), batch.num_columns)

    if stream:
        batches = streamed.label_files(loaded, file, scheduler, memory_limit, notes, options)
        with contextlib.closing(batches), labels_stream(out) as target:
            notes += write_batches(tallied(batches), target, form)
    else:
        table, notes, untyped = loaded.label(file, **options)
        sizes += np.bincount(table["cluster"].dropna().to_numpy(int), minlength=len(sizes))
        with labels_stream(out) as target:
            notes += write_frame(table, untyped, target, form)

    if as_json:
        print_json({"rows": int(sizes.sum()), "sizes": sizes.tolist(), "notes": notes})
        return
    counts = listed(f"{size:,} in cluster {n}" for n, size in enumerate(sizes) if size)
    notes.append(f"Labelled {counted(sizes.sum(), 'row')}{': ' if counts else ''}{counts}.")
    print_notes(open_console(stderr=out == "-"), notes + [f"Wrote {out}."] * (out != "-"))
