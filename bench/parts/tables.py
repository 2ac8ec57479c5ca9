"""From a file to a CSV of labels: within a process, and as a whole command."""

import compileall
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

import gpuclust
from bench import data
from bench.job import OURS, Job

READERS: dict[str, tuple[str, dict[str, str]]] = {
    ".csv": ("read_csv", {}),
    ".txt": ("read_csv", {"sep": ";", "decimal": ","}),
    ".parquet": ("read_parquet", {}),
    ".xlsx": ("read_excel", {}),
}

SCRIPT = """
import pandas as pd
from sklearn.cluster import KMeans

frame = pd.%s(source, **%r).set_index("id").select_dtypes("number")
labels = KMeans(int(k), random_state=0).fit_predict(frame)
pd.DataFrame({"cluster": labels}, frame.index).to_csv(out)
"""


class Shape(NamedTuple):
    n_rows: int
    n_features: int
    k: int = 8
    ending: str = ".csv"
    with_text: bool = False
    is_noise: bool = False

    def __str__(self) -> str:
        kinds = {".csv": "CSV", ".txt": "Decimal-comma CSV", ".parquet": "Parquet", ".xlsx": "xlsx"}
        size = f"{self.n_rows:,} x {self.n_features:,}" + " noise" * self.is_noise
        return f"{kinds[self.ending]} of {size}" + " and text" * self.with_text


LARGE = Shape(1_000_000, 16)
OTHERS = (
    Shape(150, 4),
    Shape(10_000, 16),
    Shape(2000, 2000),
    Shape(300_000, 8, with_text=True),
    Shape(10_000, 16, ending=".xlsx"),
    Shape(1_000_000, 16, ending=".parquet"),
    Shape(200, 5000, ending=".txt"),
    Shape(200, 5000, is_noise=True),
)


def _write_table(path: str, shape: Shape) -> None:
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    X = data.blobs(shape.n_rows, shape.n_features, shape.k, np.float64)
    X = (data.noise(*X.shape, np.float64) if shape.is_noise else X).round(4)
    columns = {"id": np.arange(len(X))} | {f"x{j}": column for j, column in enumerate(X.T)}
    if shape.with_text:
        columns["city"] = np.resize(["New York", "Zürich", "Paris, Texas"], len(X))
        columns["remark"] = np.array([f"some words on row {row}" for row in range(len(X))])
    write = {
        ".csv": pyarrow.csv.write_csv,
        ".txt": lambda t, name: t.to_pandas().to_csv(name, sep=";", decimal=",", index=False),
        ".parquet": pyarrow.parquet.write_table,
        ".xlsx": lambda table, name: table.to_pandas().to_excel(name, index=False),
    }
    part = f"{path}.part{shape.ending}"
    write[shape.ending](pa.table(columns), part)
    Path(part).replace(path)


def table(shape: Shape) -> Path:
    """Written by another process, so that it adds nothing to a contestant's peak memory."""
    name = f"table-{shape.n_rows}-{shape.n_features}-{shape.k}{'-text' * shape.with_text}"
    path = data.cache_folder() / f"{name}{'-noise' * shape.is_noise}{shape.ending}"
    if not path.exists():
        code = f"from {__name__} import Shape, _write_table; _write_table({str(path)!r}, {shape!r})"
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
    # An installed package has its bytecode, as the peer's do, but a checkout may not.
    compileall.compile_dir(gpuclust.__path__[0], quiet=2)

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
    code = SCRIPT % READERS[source.suffix]

    def run(out: Path) -> float | None:
        if whole:
            return _run_python(
                "-c", f"import sys; source, k, out = sys.argv[1:]{code}", source, k, out
            )
        exec(code, {"source": source, "k": k, "out": out})
        return None

    return _with_output(run)


def inertia(source: Path, written: Written) -> float:
    import pandas as pd

    reader, options = READERS[source.suffix]
    frame = getattr(pd, reader)(source, **options).set_index("id").select_dtypes("number")
    labels = pd.read_csv(io.BytesIO(written.labels), index_col="id")["cluster"]
    return float(np.square(frame - frame.groupby(labels).transform("mean")).to_numpy().sum())


def _job(shape: Shape, whole: bool, target: float, device: str) -> Job:
    return Job(
        f"{shape} to labels, k={shape.k}, {'whole command' if whole else 'imports loaded'}",
        functools.partial(table, shape),
        {
            OURS: functools.partial(ours, k=shape.k, whole=whole, device=device),
            "pandas and scikit-learn": functools.partial(script, k=shape.k, whole=whole),
        },
        inertia,
        target,
        agrees=lambda ours, peer: ours <= 1.001 * peer,
        peak_gb=(lambda written: written.peak_gb) if whole else None,
    )


def jobs(device: str) -> list[Job]:
    large = [(LARGE._replace(k=k), whole) for k in (8, 50) for whole in (False, True)]
    timed = [_job(shape, whole, 2.0, device) for shape, whole in large]
    timed += [_job(shape, True, 1.0, device) for shape in OTHERS]
    with_report = {OURS: functools.partial(ours, k=8, whole=False, device=device, report=True)}
    name = f"{LARGE} to labels and a report, k=8"
    timed.append(
        Job(name, functools.partial(table, LARGE), with_report, inertia, seconds_target=15)
    )
    return timed if device == "cpu" else []
