"""Carrying on when a card runs short of memory."""

from collections.abc import Callable
from typing import TypeVar

from gpuclust.backends import cpu_backend
from gpuclust.backends.base import Backend

Result = TypeVar("Result")

#: The shares of a card's free memory that one attempt after another may plan with.
SHARES = (0.9, 0.4, 0.1)


class Fallback:
    """Steps down through smaller shares of the card, and then to the CPU if `device` is "auto".

    Every step gives the same bits, and a later `run` starts where the last one ended up.
    """

    def __init__(self, device: str, backend: Backend, shares: tuple[float, ...] = SHARES) -> None:
        self._device, self._steps = device, [(backend, share) for share in shares]

    def run(self, attempt: Callable[[Backend, float], Result]) -> Result:
        """``attempt(backend, share)``, which must be safe to call again after it has failed."""
        while True:
            backend, share = self._steps[0]
            try:
                with backend.active():
                    return attempt(backend, share)
            except Exception as error:
                if not backend.ran_short(error):
                    raise
                if len(self._steps) > 1:
                    del self._steps[0]
                elif self._device == "auto":
                    self._steps = [(cpu_backend(), 1.0)]
                else:
                    raise MemoryError(
                        f"{backend.name} has too little free memory even for a piece of this job "
                        f"({error}); with device='auto' it would move to the CPU"
                    ) from error
