"""``gpuclust info``: the back ends, and the proof that they agree on this machine."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuclust import __version__

if TYPE_CHECKING:
    from gpuclust.backends.base import Backend


def info(check: bool) -> bool:
    """Print the back ends. With `check`, compare each card with the CPU; false if any differs."""
    from gpuclust.backends import DeviceError, cpu_backend, cuda_backend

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


def _comparisons(card: "Backend") -> Iterator[tuple[str, bool]]:
    """The self-checks afresh, and then, if all pass, every method on more rows."""
    from gpuclust.cli.checks import CHECK_ROWS, CHECKS, fingerprint

    sound = True
    for name, passed in card.self_checks():
        sound &= passed
        yield f"self-check: {name}", passed
    for name in CHECKS if sound else ():
        yield name, fingerprint(name, card.name, CHECK_ROWS) == fingerprint(name, "cpu", CHECK_ROWS)
