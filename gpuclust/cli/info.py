"""``gpuclust info``: the back ends, and the proof that they agree on this machine."""

import itertools
import sys
from collections.abc import Iterator

from gpuclust import __version__
from gpuclust.backends import DeviceError, cpu_backend, cuda_backend
from gpuclust.backends.base import Backend
from gpuclust.cli import checks


def run(check: bool) -> None:
    sys.exit(0 if info(check) else 1)


def info(check: bool) -> bool:
    """Print the back ends. With `check`, compare each card with the CPU; false if any differs."""
    print(f"gpuclust {__version__}\ncpu     {cpu_backend().describe()}")
    cards: list[Backend] = []
    for index in itertools.count():
        try:
            card = cuda_backend(index)
            print(f"{card.name:7} {card.describe()}, {card.free_memory() / 1e9:.1f} GB free")
        except DeviceError as error:
            if not cards:
                print(f"cuda    not available: {error}")
            break
        cards.append(card)
    if not check:
        return True
    if not cards:
        print("There is no GPU to compare with the CPU.")
        return False
    agree = True
    for card in cards:
        for name, same in _comparisons(card):
            print(f"{name:44} {card.name}  {'same bits' if same else 'DIFFERENT'}", flush=True)
            agree &= same
    print("The back ends agree." if agree else "The back ends differ: use device='cpu'.")
    return agree


def _comparisons(card: Backend) -> Iterator[tuple[str, bool]]:
    """The self-checks afresh, and then, if all pass, every method on more rows."""
    sound = True
    for name, passed in card.self_checks():
        sound &= passed
        yield f"self-check: {name}", passed
    for name in checks.CHECKS if sound else ():
        found = {checks.fingerprint(name, on, checks.CHECK_ROWS) for on in (card.name, "cpu")}
        yield name, len(found) == 1
