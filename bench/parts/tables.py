"""From a CSV file to a CSV of labels: within a process, and as a whole command."""

import contextlib
import functools
import importlib
import io
import math
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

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
    path = data.cache_folder() / f"table-{n_groups}.csv"
    if not path.exists():
        code = f"from {__name__} import _write_table; _write_table({str(path)!r}, {n_groups})"
        subprocess.run([sys.executable, "-c", code], check=True)
    return path


class Written(NamedTuple):
    labels: bytes
    peak_gb: float | None  #: of the command, if one ran


def _with_output(run: Callable[[Path], float | None]) -> Callable[[], Written]:
    def call() -> Written:
        with tempfile.TemporaryDirectory() as folder:
            peak_gb = run(Path(folder, "labels.csv"))
            return Written(Path(folder, "labels.csv").read_bytes(), peak_gb)

    return call


def _run_python(*arguments: Any) -> float:
    """The peak memory of the process in GB, or NaN on Windows, which does not keep it."""
    command = [sys.executable, *map(str, arguments)]
    if sys.platform == "win32":
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return math.nan
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise subprocess.CalledProcessError(os.waitstatus_to_exitcode(status), command)
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9


def ours(source: Path, k: int, whole: bool, device: str, report: bool = False) -> Callable[[], Any]:
    def run(out: Path) -> float | None:
        arguments = ["cluster", str(source), "-k", str(k), "--out", str(out), "--device", device]
        arguments += ["--report", str(out.with_suffix(".html"))] * report
        if whole:
            return _run_python("-m", "gpuclust", *arguments)
        from gpuclust.cli.main import app

        with contextlib.redirect_stdout(io.StringIO()):
            app(arguments, standalone_mode=False)
        return None

    return _with_output(run)


def script(source: Path, k: int, whole: bool) -> Callable[[], Any]:
    if not whole:  # a slow peer is timed on its first run
        importlib.import_module("pandas")
        importlib.import_module("sklearn.cluster")

    def run(out: Path) -> float | None:
        if whole:
            code = f"import sys; source, k, out = sys.argv[1:]{SCRIPT}"
            return _run_python("-c", code, source, k, out)
        exec(SCRIPT, {"source": source, "k": k, "out": out})
        return None

    return _with_output(run)


def inertia(source: Path, written: Written) -> float:
    import pandas as pd

    frame = pd.read_csv(source, index_col="id", engine="pyarrow")
    labels = pd.read_csv(io.BytesIO(written.labels), index_col="id")["cluster"]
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
            peak_gb=(lambda written: written.peak_gb) if whole else None,
        )
        for k in (8, 50)
        for whole in (False, True)
    ]
    with_report = {OURS: functools.partial(ours, k=8, whole=False, device=device, report=True)}
    name = f"{shape} to labels and a report, k=8"
    timed.append(Job(name, functools.partial(table, 8), with_report, inertia, seconds_target=15))
    return timed if device == "cpu" else []
