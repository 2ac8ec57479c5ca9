"""Whether files are loaded as one table or streamed, and which options streaming rules out."""

import contextlib
from pathlib import Path

from gpuclust.methods import STREAMED
from gpuclust.rows.budget import host_room
from gpuclust.rows.files import open_files
from gpuclust.rows.paths import find_files
from gpuclust.tables.choices import Choices
from gpuclust.tables.fit_options import FitOptions
from gpuclust.tables.read import is_stored
from gpuclust.tables.table import Reading
from gpuclust.tables.typed import StoredTable
from gpuclust.tables.wording import listed

#: A table is loaded, prepared and fitted within about this many times its size: with room to
#: spare, and at the least.
TABLE_COPIES, LEAST_COPIES = 8, 4


def obstacles(
    reading: Reading, choices: Choices, method: FitOptions, keep_columns: bool, distance: bool
) -> list[str]:
    """The options given that need the whole table in memory."""
    given = {
        f"method {method.name}": method.name not in STREAMED,
        "where": choices.where,
        "pivot": choices.pivot,
        "max-missing": choices.max_missing is not None,
        f"missing {choices.missing}": choices.missing != "error",
        f"scale {choices.scale}": choices.scale not in (None, "none"),
        "categories": choices.categories,
        "text": choices.text,
        "reduce": method.reduce,
        "metric haversine": method.metric == "haversine",
        "column-weights": choices.column_weights,
        "row-weights": choices.row_weights,
        "keep-columns": keep_columns,
        "distance": distance,
    } | {name.replace("_", "-"): value is not None for name, value in reading._asdict().items()}
    return [f"--{name}" for name, value in given.items() if value]


def must_stream(
    source: str, memory_limit: int | str | None, scheduler: str | None, against: list[str]
) -> bool:
    """Whether to stream `source`. Where it must be, the options `against` that are refused."""
    if not source:  # as from an unset shell variable; a path would take it for the current folder
        raise ValueError("the name of the file is empty")
    if scheduler is not None:
        find_files(source)
        if against:
            raise ValueError(_refusal(against, "--scheduler leaves them on the workers"))
        return True
    if not is_stored(Path(source)):
        return False
    room = host_room(memory_limit) / max(1, StoredTable(source, Reading()).decoded_bytes())
    if against and room < LEAST_COPIES:
        with contextlib.suppress(ValueError):  # the table's reader may cope, or says why not
            if LEAST_COPIES * open_files(source).nbytes > host_room(memory_limit):
                raise MemoryError(_refusal(against, f"{source} is too large for that"))
    return room < TABLE_COPIES and not against


def _refusal(against: list[str], why: str) -> str:
    return (
        f"{listed(against)} would need all rows in memory, but {why}. Streamed rows are clustered "
        f"as they are stored, by --method {'|'.join(STREAMED)}; or fit a sample with --model, and "
        "label the rest with gpuclust predict"
    )
