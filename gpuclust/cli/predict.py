"""``gpuclust predict``."""

from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.cli.outputs import check_paths, labels_stream
from gpuclust.cli.terminal import open_console, print_json, print_notes
from gpuclust.storage.files import load
from gpuclust.tables import TableModel
from gpuclust.tables.wording import counted, listed
from gpuclust.tables.write import format_of, write_frame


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
    check_paths({"--out": out}, [file, model])
    form, loaded = format_of(Path(out)), load(model)
    if not isinstance(loaded, TableModel):
        loaded = TableModel.around(loaded)
    conditions = [condition for condition in where if condition] if where else None
    table, n_ids, notes = loaded.label(file, where=conditions, **options)
    with labels_stream(out) as stream:
        notes += write_frame(table, n_ids, stream, form)
    sizes = np.bincount(table["cluster"].dropna().to_numpy(int), minlength=len(loaded.numbering))

    if as_json:
        print_json({"rows": int(sizes.sum()), "sizes": sizes.tolist(), "notes": notes})
        return
    counts = listed(f"{size:,} in cluster {n}" for n, size in enumerate(sizes) if size)
    notes.append(f"Labelled {counted(sizes.sum(), 'row')}{': ' if counts else ''}{counts}.")
    print_notes(open_console(stderr=out == "-"), notes + [f"Wrote {out}."] * (out != "-"))
