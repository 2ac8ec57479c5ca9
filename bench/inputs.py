"""Shapes and forms of input that nothing is tuned to, by name."""

from collections.abc import Callable
from typing import Any

import numpy as np

from bench import data

F64 = np.float64


def _frame() -> Any:
    import pandas as pd

    return pd.DataFrame(data.blobs(150_000, 11, 9, F64))


INPUTS: dict[str, Callable[[], Any]] = {
    "100 x 2": lambda: data.blobs(100, 2, 3, F64),
    "1,000 x 30": lambda: data.blobs(1000, 30, 5, F64),
    "4,000 x 6": lambda: data.blobs(4000, 6, 7, F64),
    "2,000 x 1,536": lambda: data.blobs(2000, 1536, 10),
    "9,000 x 20": lambda: data.blobs(9000, 20, 10, F64),
    "25,000 x 5": lambda: data.blobs(25_000, 5, 6, F64),
    "40,000 x 12": lambda: data.blobs(40_000, 12),
    "100,000 x 128": lambda: data.blobs(100_000, 128, 4),
    "10M x 1, no clusters": lambda: data.noise(10_000_000, 1),
    "uint8 60,000 x 64": lambda: (data.blobs(60_000, 64, 30) * 20 + 128).clip(0, 255).astype("u1"),
    "Fortran 60,000 x 40": lambda: np.asfortranarray(data.blobs(60_000, 40, 20, F64)),
    "frame 150,000 x 11": _frame,
    "duplicates 200,000 x 6": lambda: data.blobs(500, 6)[np.arange(200_000) % 500],
    "sorted 200,000 x 3": lambda: np.sort(data.noise(200_000, 3), axis=0) ** [1, 2, 3],
}
SMALL = "100 x 2", "1,000 x 30"


def bands(X: np.ndarray, count: int = 6) -> np.ndarray:
    """Labels that cut the first feature into equal groups."""
    return np.argsort(np.argsort(np.asarray(X)[:, 0])) * count // len(X)
