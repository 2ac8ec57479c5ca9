"""Fifty principal components of 1M x 768, fitted and applied."""

import math
import time

from bench import data
from bench.model import Row, Stages, Work, count_on_emulator
from gpuclust import PCA
from gpuclust.backends.cuda.pca import TILE
from gpuclust.backends.families.pca import BLOCK

N_ROWS, D, K = 1_000_000, 768, 50


def fmas(n: int, d: int, k: int) -> tuple[int, int]:
    """Return those of the scatter matrix and of the projection, padding included."""
    side = math.ceil((d + 1) / TILE)
    tiles = math.ceil(n / TILE) * math.ceil(k / TILE)
    return n * side * (side + 1) // 2 * TILE**2, tiles * d * TILE**2


def emulated(n: int, d: int, k: int) -> Work:
    model, X = PCA(k, svd_solver="covariance_eigh", device="cuda"), data.blobs(n, d)
    return count_on_emulator(lambda gpu: model.fit_transform(gpu.to_device(X)))


def _host_seconds() -> float:
    """Time a fit of so few rows that it is all decomposition, on this machine."""
    model, X = PCA(K, svd_solver="covariance_eigh", device="cpu"), data.blobs(2 * K, D)
    model.fit(X)
    began = time.thread_time()
    model.fit(X)
    return time.thread_time() - began


def ours() -> Stages:
    (scatter, project), small, n_bytes = fmas(N_ROWS, D, K), emulated(64, 8, 2), 4 * N_ROWS * D
    deposits = N_ROWS / BLOCK * D * D / 2  # each takes four float64 additions and an atomic one
    return {
        "checks": Work(memory_bytes=2 * n_bytes),
        "scatter": Work(
            float32_terms=scatter, float64_terms=4 * deposits, memory_bytes=n_bytes + 16 * deposits
        ),
        "decomposition": Work(
            launches=small.launches,
            waits=small.waits,
            bus_bytes=16 * D * D,
            host_seconds=_host_seconds(),
        ),
        "projection": Work(float32_terms=project, memory_bytes=n_bytes + 4 * N_ROWS * K),
    }


def rows() -> list[Row]:
    note = "the emulator confirms the FMAs. The host's decomposition is timed on this machine"
    return [Row("PCA to 50, 1M x 768", ours, note=note)]
