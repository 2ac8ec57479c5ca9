"""From a CSV file to a CSV of labels: within a process, and as a whole command."""

import contextlib
import functools
import importlib
import io
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from bench import data
from bench.job import OURS, Job

N_ROWS, N_FEATURES = 1_000_000, 16

SCRIPT = """
import pandas as pd
from sklearn.cluster import KMeans

frame = pd.read_csv(source, index_col="id")
labels = KMeans(int(k), random_state=0).fit_predict(frame)
pd.DataFrame({"cluster": labels}, frame.index).to_csv(out)
"""


def _write_table(path: str, n_groups: int) -> None:
    import pyarrow as pa
    import pyarrow.csv

    X = data.blobs(N_ROWS, N_FEATURES, n_groups, np.float64).round(4)
    columns = {"id": np.arange(N_ROWS)} | {f"x{j}": X[:, j] for j in range(N_FEATURES)}
    pyarrow.csv.write_csv(pa.table(columns), f"{path}.part")
    Path(f"{path}.part").replace(path)


def table(n_groups: int) -> Path:
    """Written by another process, so that it adds nothing to a contestant's peak memory."""
    folder = platformdirs.user_cache_path("gpuclust-bench", ensure_exists=True)
    path = folder / f"table-{n_groups}.csv"
    if not path.exists():
        code = f"from {__name__} import _write_table; _write_table({str(path)!r}, {n_groups})"
        subprocess.run([sys.executable, "-c", code], check=True)
    return path


def _with_output(run: Callable[[Path], Any]) -> Callable[[], Any]:
    def call() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            run(Path(folder, "labels.csv"))
            return Path(folder, "labels.csv").read_bytes()

    return call


def ours(source: Path, k: int, whole: bool, device: str, report: bool = False) -> Callable[[], Any]:
    def run(out: Path) -> None:
        arguments = ["cluster", str(source), "-k", str(k), "--out", str(out), "--device", device]
        arguments += ["--report", str(out.with_suffix(".html"))] * report
        if whole:
            command = [sys.executable, "-m", "gpuclust", *arguments]
            subprocess.run(command, check=True, capture_output=True)
            return
        from gpuclust.cli.main import app

        with contextlib.redirect_stdout(io.StringIO()):
            app(arguments, standalone_mode=False)

    return _with_output(run)


def script(source: Path, k: int, whole: bool) -> Callable[[], Any]:
    if not whole:  # a slow peer is timed on its first run
        importlib.import_module("pandas")
        importlib.import_module("sklearn.cluster")

    def run(out: Path) -> None:
        if whole:
            code = f"import sys; source, k, out = sys.argv[1:]{SCRIPT}"
            subprocess.run([sys.executable, "-c", code, source, str(k), out], check=True)
        else:
            exec(SCRIPT, {"source": source, "k": k, "out": out})

    return _with_output(run)


def inertia(source: Path, written: bytes) -> float:
    import pandas as pd

    frame = pd.read_csv(source, index_col="id", engine="pyarrow")
    labels = pd.read_csv(io.BytesIO(written), index_col="id")["cluster"]
    return float(np.square(frame - frame.groupby(labels).transform("mean")).to_numpy().sum())


def jobs(device: str) -> list[Job]:
    shape = f"CSV of {N_ROWS:,} x {N_FEATURES}"
    timed = [
        Job(
            f"{shape} to labels, k={k}, {'whole command' if whole else 'imports loaded'}",
            functools.partial(table, k),
            {
                OURS: functools.partial(ours, k=k, whole=whole, device=device),
                "pandas and scikit-learn": functools.partial(script, k=k, whole=whole),
            },
            inertia,
            2.0,
            agrees=lambda ours, peer: ours <= 1.001 * peer,
        )
        for k in (8, 50)
        # Peak memory is that of the contestant's own process, so only the first kind shows it.
        for whole in (False, True)
    ]
    with_report = {OURS: functools.partial(ours, k=8, whole=False, device=device, report=True)}
    name = f"{shape} to labels and a report, k=8"
    timed.append(Job(name, functools.partial(table, 8), with_report, inertia, seconds_target=15))
    return timed if device == "cpu" else []
