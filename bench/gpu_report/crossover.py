"""Jobs on host data at growing sizes on both devices, beside what ``device="auto"`` estimates."""

import logging
import time
import warnings
from collections.abc import Callable, Iterator
from unittest import mock

import numpy as np

import gpuclust
from bench import data
from gpuclust import backends
from gpuclust.host.types import Floats

SIZES = [4**power for power in range(6, 12)]
LONGEST = 0.5  # seconds: once a device takes this long, the next size would take too long
Call = Callable[[str], object]  #: takes a device


def fit(X: Floats) -> Call:
    options = {"init": X[:256], "max_iter": 30, "tol": 0}
    return lambda device: gpuclust.KMeans(len(X[:256]), device=device, **options).fit(X)


def predict(X: Floats) -> Call:
    model = gpuclust.KMeans(32, init=X[:32], max_iter=1, device="cpu").fit(X[:1000])
    return lambda device: model.set_params(device=device).predict(X)


def neighbors(X: Floats) -> Call:
    return lambda device: gpuclust.nearest_neighbors(X, 10, device=device)


def mixture(X: Floats) -> Call:
    options = {"init_params": "random_from_data", "random_state": 0, "max_iter": 10, "tol": 0}
    return lambda device: gpuclust.GaussianMixture(16, device=device, **options).fit(X)


JOBS = [
    ("k-means, k=256", fit, 64, np.float32),
    ("predict, k=32", predict, 32, np.float32),
    ("10 neighbours", neighbors, 64, np.float32),
    ("k-means, k=256", fit, 64, np.float64),
    ("mixture, 16 components", mixture, 16, np.float32),
]


def _seconds(call: Call, device: str) -> float:
    began = time.perf_counter()
    call(device)
    return time.perf_counter() - began


def measure(name: str, prepare: Callable[[Floats], Call], d: int, dtype: type) -> Iterator[str]:
    """A table row for each size, and then one for the size from which the card wins."""
    title, card, crossing = f"{name}, {d} x {np.dtype(dtype)}", backends.cuda_backend(), None
    for n in SIZES:
        call = prepare(data.blobs(n, d, dtype=dtype))
        with mock.patch.object(backends, "_fastest", return_value=backends.cpu_backend()) as choice:
            call("auto")  # notes the job's demand, and warms the CPU up
        demand = choice.call_args_list[0].args[0]
        on_cpu, on_card = _seconds(call, "cpu"), min(_seconds(call, "cuda") for _ in range(2))
        estimates = demand.cpu_seconds(), demand.card_seconds(card)
        takes_card = estimates[1] < estimates[0]
        lost = (on_card if takes_card else on_cpu) / min(on_cpu, on_card)
        choice_made = ("card" if takes_card else "CPU") + f", {lost:.1f}x slower" * (lost > 1.2)
        times = " | ".join(f"{seconds:.3g}" for seconds in (on_cpu, on_card, *estimates))
        yield f"| {title} | {n:,} | {times} | {choice_made} |"
        crossing = (crossing or n) if on_card < on_cpu else None
        if max(on_cpu, on_card) > LONGEST:
            break
    found = f"the card wins from {crossing:,}" if crossing else f"the CPU wins at {n:,}"
    yield f"| **{title}** | **{found}** | | | | | |"


def main() -> None:
    warnings.simplefilter("ignore")
    logging.getLogger("gpuclust").setLevel(logging.ERROR)
    call = fit(data.blobs(SIZES[0], 64))
    first, second = _seconds(call, "cuda"), _seconds(call, "cuda")
    print(f"A process's first job on the card takes {first - second:.2f} s more than its next.\n")
    print('| job | rows | CPU, s | card, s | CPU, estimated | card, estimated | "auto" takes |')
    print("|---" * 7 + "|")
    for job in JOBS:
        for line in measure(*job):
            print(line)


if __name__ == "__main__":
    main()
