"""What a fit has reached, kept so that it can go on from there to the same bits."""

import hashlib
import json
import operator
import os
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuclust.backends import cpu_backend
from gpuclust.backends.records import Array, SumGrid
from gpuclust.rows.base import Rows, Shard

State = dict[str, Any]  #: arrays, numbers, and lists of numbers

FORMAT = "gpuclust checkpoint 1"
LEAST_SECONDS = 1.0  # between writes
COST_SHARE = 0.05  # of the time may go to writing
SEGMENTS = 7  # rows are summed by their number modulo this, so that their order counts too


class Checkpoint:
    """Without a `path` it lives in memory, where it serves a fit that moves to another device."""

    def __init__(
        self, rng: np.random.Generator, path: str | os.PathLike[str] | None = None
    ) -> None:
        self._rng, self._path = rng, None if path is None else Path(path)
        self._states: dict[str, State] = {}
        self._draws: dict[str, Any] = {}  # the generator's state at the end of each stage
        self._fit, self._due = "", 0.0

    def open(self, rows: Rows, parameters: str) -> None:
        """Read what the same fit left behind, or make sure now that the file can be written."""
        if self._path is None or self._fit:
            return
        sums = rows.backend.to_host(rows.reduce(_sums_by_number, operator.add, rows.grid))
        facts = f"{parameters} {rows.n_rows} {rows.dtype} {rows.grid}".encode()
        self._fit = hashlib.sha256(facts + sums.tobytes()).hexdigest()
        if self._path.exists():
            self._read(self._path)
        else:
            self._write(self._path)
            self._due = 0.0

    def remember(self, name: str, compute: Callable[[], State]) -> State:
        """The outcome of a stage, computed only once. The generator is left as it left it."""
        if name in self._draws:
            self._rng.bit_generator.state = self._draws[name]
        else:
            self._states[name] = _on_host(compute())
            self._draws[name] = self._rng.bit_generator.state
            if self._path is not None:
                self._write(self._path)
        return self._states[name]

    def latest(self, name: str) -> State | None:
        """What was last kept under `name`, with its arrays on the host."""
        return _on_host(self._states[name]) if name in self._states else None

    def keep(self, name: str, **state: Any) -> None:
        """Note a stage's progress. It reaches the file as often as that is cheap."""
        self._states[name] = state
        if self._path is not None and time.monotonic() >= self._due:
            self._write(self._path)

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)

    def _write(self, path: Path) -> None:
        began = time.monotonic()
        arrays: dict[str, Any] = {}
        plain: dict[str, State] = {name: {} for name in self._states}
        for name, state in self._states.items():
            for key, value in _on_host(state).items():
                if isinstance(value, np.ndarray):
                    arrays[f"{name}:{key}"] = value
                else:
                    plain[name][key] = value
        facts = {"format": FORMAT, "fit": self._fit, "states": plain, "draws": self._draws}
        partial = path.with_name(path.name + ".partial")
        with partial.open("wb") as file:
            np.savez(file, facts=json.dumps(facts, default=lambda value: value.tolist()), **arrays)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
        ended = time.monotonic()
        self._due = ended + max(LEAST_SECONDS, (ended - began) / COST_SHARE)

    def _read(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file) as stored:
                arrays = dict(stored)
            facts = json.loads(arrays.pop("facts").item())
            is_ours = facts["format"] == FORMAT
        except (ValueError, KeyError, TypeError, zipfile.BadZipFile):
            is_ours = False
        if not is_ours:
            raise ValueError(f"{path} is not a gpuclust checkpoint; choose another path")
        if facts["fit"] != self._fit:
            raise ValueError(
                f"{path} is the checkpoint of a fit with other data or parameters; delete it or "
                "choose another path"
            )
        self._states, self._draws = facts["states"], facts["draws"]
        for place, array in arrays.items():
            name, _, key = place.rpartition(":")
            self._states[name][key] = array


def _on_host(state: State) -> State:
    return {
        key: cpu_backend().to_device(value) if hasattr(value, "__dlpack_device__") else value
        for key, value in state.items()
    }


def _sums_by_number(shard: Shard, grid: SumGrid) -> Array:
    numbers = shard.backend.xp.arange(shard.first_row, shard.first_row + len(shard.points))
    labels = (numbers % SEGMENTS).astype(np.int32)
    return shard.backend.exact_sums(shard.points, shard.weights, labels, SEGMENTS, grid)
