"""What a fit has reached, kept so that it can go on from there to the same bits."""

import contextlib
import contextvars
import copy
import hashlib
import json
import operator
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import gpuclust
from gpuclust.backends import DeviceError
from gpuclust.backends.records import SumGrid
from gpuclust.host.atomic import replacing
from gpuclust.host.types import Int64s
from gpuclust.rows.base import Rows, Shard, on_host
from gpuclust.rows.random import row_uniforms

State = dict[str, Any]  #: arrays, numbers, and lists of numbers

FORMAT = "gpuclust checkpoint 1"
LEAST_SECONDS = 1.0  # between writes
COST_SHARE = 0.05  # of the time may go to writing
SEGMENTS = 8  # rows are summed by a hash of their number, so that their order counts too

_finished = contextvars.ContextVar[list["Checkpoint"] | None]("finished fits", default=None)


@contextlib.contextmanager
def kept_until_done() -> Iterator[None]:
    """Keep the checkpoints of the fits in this block until the block has ended without an error.

    If writing their results fails, the same fits resume at their end.
    """
    finished: list[Checkpoint] = []
    token = _finished.set(finished)
    try:
        yield
    finally:
        _finished.reset(token)
    for checkpoint in finished:
        checkpoint.finish()


class Checkpoint:
    """Without a `path` it lives in memory, where it serves a fit that moves to another device."""

    def __init__(
        self, rng: np.random.Generator, path: str | os.PathLike[str] | None = None
    ) -> None:
        self.rng, self._path = rng, None if path is None else Path(path)
        self._states: dict[str, State] = {}
        self._draws: dict[str, Any] = {}  # the generator's state at the end of each stage
        self._fit, self._prefix, self._due = "", "", 0.0

    def open(self, rows: Rows, parameters: str) -> None:
        """Read what the same fit left behind, or make sure now that the file can be written."""
        if self._path is None or self._fit:
            return
        sums = rows.backend.to_host(rows.reduce(_sums_by_number, operator.add, rows.grid))
        facts = f"{gpuclust.__version__} {parameters} {rows.n_rows} {rows.dtype} {rows.grid}"
        self._fit = hashlib.sha256(facts.encode() + sums.tobytes()).hexdigest()
        if self._path.exists():
            self._read(self._path)
        else:
            self._write(self._path)
            self.remove()  # it holds nothing yet, and would only turn other fits away
            self._due = 0.0

    def part(self, name: str) -> "Checkpoint":
        """The same checkpoint for an inner fit, whose stages' names other fits use too."""
        part = copy.copy(self)
        part._prefix += f"{name} "
        return part

    def remember(self, name: str, compute: Callable[[], State]) -> State:
        """The outcome of a stage, computed only once. The generator is left as it left it."""
        if (name := self._prefix + name) in self._draws:
            self.rng.bit_generator.state = self._draws[name]
        else:
            self._states[name] = _on_host(compute())
            self._draws[name] = self.rng.bit_generator.state
            if self._path is not None:
                self._write(self._path)
        return self._states[name]

    def latest(self, name: str) -> State | None:
        """What was last kept under `name`, with its arrays on the host."""
        return self._fetched().get(self._prefix + name)

    def keep(self, name: str, **state: object) -> None:
        """Note a stage's progress. It reaches the file as often as that is cheap."""
        self._states[self._prefix + name] = state
        if self._path is not None and time.monotonic() >= self._due:
            self._write(self._path)

    def finish(self) -> None:
        """Remove the file, or within `kept_until_done` bring it up to date."""
        if self._path is None or (finished := _finished.get()) is None:
            self.remove()
            return
        with contextlib.suppress(OSError):  # on a full disk, the last state that fitted stays
            self._write(self._path)
        finished.append(self)

    def remove(self) -> None:
        if self._path is not None:
            self._path.unlink(missing_ok=True)

    def _fetched(self) -> dict[str, State]:
        """Bring all states to the host. One that lay on a card that has failed is lost."""
        for name in list(self._states):
            try:
                self._states[name] = _on_host(self._states[name])
            except DeviceError:
                del self._states[name]
        return self._states

    def _write(self, path: Path) -> None:
        began = time.monotonic()
        arrays: dict[str, Any] = {}
        plain: dict[str, State] = {name: {} for name in self._fetched()}
        for name, state in self._states.items():
            for key, value in state.items():
                if isinstance(value, np.ndarray):
                    arrays[f"{name}:{key}"] = value
                else:
                    plain[name][key] = value
        facts = {"format": FORMAT, "fit": self._fit, "states": plain, "draws": self._draws}
        facts["arrays"] = list(arrays)  # no checksum covers the archive's own list
        text = json.dumps(facts, default=lambda value: value.tolist())
        try:
            with replacing(path) as file:
                np.savez(file, facts=text, **arrays)
        except OSError as error:
            if error.errno is None:
                raise
            reason = f"cannot write the checkpoint: {error.strerror}"
            raise OSError(error.errno, reason, str(path)) from None
        ended = time.monotonic()
        self._due = ended + max(LEAST_SECONDS, (ended - began) / COST_SHARE)

    def _read(self, path: Path) -> None:
        with path.open("rb") as file:
            try:
                arrays = dict(np.lib.npyio.NpzFile(file))
                facts = json.loads(arrays.pop("facts").item())
                if facts["format"] != FORMAT:
                    raise ValueError("it is of another format")
                states = facts["states"]
                for place in facts.get("arrays", ()):
                    name, _, key = place.rpartition(":")
                    states[name][key] = arrays[place]
            except (ImportError, MemoryError):
                raise
            except Exception as error:  # what a damaged archive raises depends on the byte
                raise ValueError(
                    f"{path} is damaged, or is not a gpuclust checkpoint; choose another path"
                ) from error
        if facts["fit"] != self._fit:
            raise ValueError(
                f"{path} is the checkpoint of a fit with other data or parameters, or by another "
                "version of gpuclust; delete it or choose another path"
            )
        self._states, self._draws = states, facts["draws"]


def _on_host(state: State) -> State:
    return {key: on_host(value) for key, value in state.items()}


def _sums_by_number(shard: Shard, grid: SumGrid) -> Int64s:
    draws = row_uniforms(shard.backend.xp, 0, shard.first_row, shard.first_row + len(shard.points))
    labels = (draws * SEGMENTS).astype(np.int32)
    return shard.backend.exact_sums(shard.points, shard.weights, labels, SEGMENTS, grid)
