"""How much host memory a job may take, and how it is shared out."""

import math
import re
from numbers import Real
from typing import NamedTuple, TypeAlias

from gpuclust.backends.records import FLOAT32, Metric
from gpuclust.host.memory import anonymous_memory, free_memory
from gpuclust.host.types import FloatType
from gpuclust.host.workspace import Workspace
from gpuclust.rows.base import BLOCK_ROWS

ROW_BYTES = 48  #: what a step over rows may allocate for each, unless it declares more
SMALL_BYTES = 2**26  #: a job of this size is taken to fit, since asking the system takes time
LARGEST_BATCH = 2**25  # bytes read from a file at once: more gains nothing
MODEL_COPIES = 4  # one being made, the merged ones before and after it, and the last iteration's

# The shares of a budget. The rest is for thread scratch, the allocator's slack and compiled code.
STATE_SHARE, STEP_SHARE, BATCH_SHARE = 0.35, 0.2, 0.025

MemoryLimit: TypeAlias = float | str | None  #: as users give it; see `parse_size`


class Needs(NamedTuple):
    """What a job asks of the place where it runs."""

    metric: Metric = Metric()
    terms: float = 0  #: rows · centres · features · passes, for ``device="auto"``
    least: FloatType = FLOAT32  #: the narrowest working precision
    model_bytes: int = 0  #: the size of one step's result
    row_bytes: int = 0  #: a step's temporaries for each row, beyond `ROW_BYTES`


def parse_size(size: float | str) -> int:
    """Bytes, from a number or from text.

    >>> parse_size("1.5 GB"), parse_size("64MiB"), parse_size(2e6)
    (1500000000, 67108864, 2000000)
    """
    n_bytes = math.nan
    if isinstance(size, Real) and not isinstance(size, bool):
        n_bytes = float(size)
    elif match := re.fullmatch(r"(\d+\.?\d*(?:e\d+)?) *(?:([kmgt])(i?))?b?", str(size).lower()):
        power = " kmgt".index(match[2] or " ")
        n_bytes = float(match[1]) * (1024 if match[3] else 1000) ** power
    if not 2**16 <= n_bytes < math.inf:
        raise ValueError(
            f"memory_limit must be a size such as '4GB', or a number of bytes from 65536 up, "
            f"not {size!r}"
        )
    return int(n_bytes)


def host_room(memory_limit: MemoryLimit) -> int:
    """The bytes that a job may add. A process already near its limit may add a quarter of it."""
    if memory_limit is None:
        return free_memory()
    limit = parse_size(memory_limit)
    return min(max(limit - anonymous_memory(), limit // 4), free_memory())


class Budget(NamedTuple):
    workspace: Workspace  #: for what outlives a step
    shard_rows: int  #: the most that one step sees
    batch_bytes: int  #: the most that is read or converted at once

    @classmethod
    def plan(cls, memory_limit: MemoryLimit, needs: Needs, most: float = math.inf) -> "Budget":
        room, models = int(min(host_room(memory_limit), most)), MODEL_COPIES * needs.model_bytes
        if models > max(room, SMALL_BYTES):
            raise MemoryError(
                f"this model's statistics need {models / 1e6:,.0f} MB however the rows are cut, "
                f"but only {room / 1e6:,.0f} MB may be used; raise memory_limit or ask for fewer "
                "clusters"
            )
        room = max(room - models, room // 4)
        return cls(
            Workspace(STATE_SHARE * room, bound_extra=min(Workspace.bound_extra, room)),
            whole_blocks(STEP_SHARE * room / (ROW_BYTES + needs.row_bytes)),
            int(min(BATCH_SHARE * room, LARGEST_BATCH)),
        )


def whole_blocks(n_rows: float) -> int:
    """Rounded down to whole blocks, but at least one."""
    return max(int(n_rows) // BLOCK_ROWS, 1) * BLOCK_ROWS


def footprint(n_rows: int, n_bytes: int, needs: Needs) -> int:
    """What a job takes at its fastest, beside the `n_bytes` of its rows."""
    return n_bytes + n_rows * (ROW_BYTES + needs.row_bytes) + MODEL_COPIES * needs.model_bytes
