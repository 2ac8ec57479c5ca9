"""``gpuclust info``: the back ends, and the proof that they agree on this machine."""

import itertools

from gpuclust import __version__


def info(check: bool) -> bool:
    """Print the back ends. With `check`, compare each card with the CPU; false if any differs."""
    from gpuclust.backends import DeviceError, cpu_backend, cuda_backend

    print(f"gpuclust {__version__}\ncpu     {cpu_backend().describe()}")
    cards: list[str] = []
    for index in itertools.count():
        try:
            backend = cuda_backend(index)
        except DeviceError as error:
            if not cards:
                print(f"cuda    not available: {error}")
            break
        print(f"{backend.name:7} {backend.describe()}, {backend.free_memory() / 1e9:.1f} GB free")
        cards.append(backend.name)
    if check and not cards:
        print("There is no GPU to compare with the CPU.")
        return False
    return not check or _compare(cards)


def _compare(cards: list[str]) -> bool:
    from gpuclust.cli.checks import CHECK_ROWS, CHECKS, fingerprint

    agree = True
    for name in CHECKS:
        expected = fingerprint(name, "cpu", CHECK_ROWS)
        for card in cards:
            same = fingerprint(name, card, CHECK_ROWS) == expected
            print(f"{name:32} {card}  {'same bits' if same else 'DIFFERENT'}", flush=True)
            agree &= same
    print("The back ends agree." if agree else "The back ends differ: use device='cpu'.")
    return agree
