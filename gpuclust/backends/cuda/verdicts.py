"""No kernel serves a user before a case of `gpuclust.selfcheck` has vouched for it on that card.

``selfcheck.json`` pins each case's digest, and lists the kernels that it launches on the emulator.
A card may take other routes, so a verdict lists those that it did launch. A verdict is kept on disk
under everything that could change it, so that a case runs once on a machine.
"""

import contextlib
import contextvars
import functools
import hashlib
import json
import re
from pathlib import Path
from typing import NamedTuple

from gpuclust import __version__
from gpuclust.backends import DeviceError
from gpuclust.backends.cuda.compiler import Variant, cache_folder, source_digest
from gpuclust.backends.cuda.driver import Driver, Kernel
from gpuclust.host.atomic import replacing

PINNED = Path(__file__).with_name("selfcheck.json")
#: The kernels that this thread's running case has launched.
_launched = contextvars.ContextVar[set[str] | None]("launched", default=None)


class Pin(NamedTuple):
    case: str
    dtype: str
    digest: str
    kernels: str  #: the `kernel_key` of each, with spaces between


class Verdict(NamedTuple):
    passed: bool
    kernels: str


@functools.cache
def pins() -> list[Pin]:
    return [Pin(**pin) for pin in json.loads(PINNED.read_text())]


def kernel_key(variant: Variant, name: str) -> str:
    return f"{variant.file}.{name}<{','.join(value for _, value in variant.macros)}>"


class Verdicts:
    """Hands out one card's kernels, each only after a case that launches it has passed."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._vouched: dict[tuple[Variant, str], Kernel] = {}
        self._known: dict[Pin, Verdict] = {}

    def kernel(self, variant: Variant, name: str) -> Kernel:
        if (launched := _launched.get()) is not None:
            launched.add(kernel_key(variant, name))
            return self._driver.kernel(variant, name)
        if (found := self._vouched.get((variant, name))) is None:
            # Two threads may run the same case. Waiting for the other could deadlock, since its
            # case may need a lock that this thread's job holds.
            self._require(kernel_key(variant, name))
            found = self._vouched[variant, name] = self._driver.kernel(variant, name)
        return found

    def _require(self, key: str) -> None:
        """Find a case that passes and launches this variant, or else the variant most like it."""
        for delimiter in reversed([*re.finditer("[<,>]", key)]):  # after each macro, and the name
            wanted = f" {key[: delimiter.end()]}"
            cases = [pin for pin in pins() if wanted in f" {pin.kernels}"]
            for pin in sorted(cases, key=lambda pin: self._remembered(pin) is None):
                verdict = self._remembered(pin) or self.check(pin)
                if not verdict.passed:
                    card = self._driver.card
                    raise DeviceError(
                        f"cuda:{card.index_} ({card.model}) failed the self-check {pin.case!r} in "
                        f"{pin.dtype}, so it cannot be trusted (gpuclust info --check tries again)"
                    )
                if wanted in f" {verdict.kernels}":
                    return

    def check(self, pin: Pin) -> Verdict:
        """Run a case afresh, and remember how it went. An error from CUDA is no verdict."""
        # An empty context keeps the case apart from the job, and its retries, that asked for it.
        verdict = self._known[pin] = contextvars.Context().run(self._run, pin)
        with contextlib.suppress(OSError), replacing(self._path(pin)) as stream:
            stream.write(json.dumps(verdict).encode())
        return verdict

    def _run(self, pin: Pin) -> Verdict:
        from gpuclust.selfcheck import digest

        launched: set[str] = set()
        _launched.set(launched)
        try:
            found = digest(pin.case, pin.dtype, f"cuda:{self._driver.card.index_}")
        except (ArithmeticError, LookupError, ValueError):  # the host choked on wrong results
            return Verdict(False, "")
        # The host's share of a case may round otherwise here. What counts is the CPU's result.
        passed = found == pin.digest or found == digest(pin.case, pin.dtype, "cpu")
        return Verdict(passed, " ".join(sorted(launched)))

    def _remembered(self, pin: Pin) -> Verdict | None:
        if pin not in self._known:
            with contextlib.suppress(OSError, TypeError, ValueError):
                self._known[pin] = Verdict(*json.loads(self._path(pin).read_bytes()))
        return self._known.get(pin)

    def _path(self, pin: Pin) -> Path:
        conditions = repr((self._driver.identity, source_digest(), __version__, pin))
        return cache_folder() / f"{hashlib.sha256(conditions.encode()).hexdigest()[:20]}.verdict"
