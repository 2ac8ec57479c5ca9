"""What must not change a result. Each property takes a `Case`, and draws its change from it."""

import contextlib
import importlib
import pickle
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numba.extending
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import gpuclust
from gpuclust.host.workspace import Workspace
from gpuclust.rows.checkpoint import Checkpoint
from tests.hierarchy.linkage_oracle import shrink_thresholds
from tests.promise.cases import ESTIMATORS, SIZES, SUBJECTS, draw_case
from tests.promise.inputs import LAYOUTS, pick
from tests.promise.results import (
    ROW_METHODS,
    answers,
    assert_same,
    attributes,
    fit,
    flattened,
    run,
)

#: Sizes that only cut work into pieces, with values that make many.
SMALL_PIECES = {
    "backends.cpu.assign.bisector.LEAST_BYTES": 0,
    "backends.cpu.assign.bisector.LEAST_FEATURES": 20,
    "backends.cpu.assign.groups.BLOCK_BYTES": 2**14,
    "backends.cpu.distances.BLOCK_BYTES": 2**12,
    "backends.cpu.mean_distances.MEMBER_BYTES": 2**12,
    "backends.cpu.pca.PRIVATE_TABLE_BYTES": 0,
    "backends.cpu.sums.PRIVATE_TABLE_BYTES": 0,
    "host.threads.LONGEST_CHUNK": 300_000,
    "host.threads.WORTH_A_THREAD": 20_000,
    "neighbors.duplicates.BLOCK_CELLS": 3000,
    "neighbors.least.BLOCK_CELLS": 30_000,
    "graphs.sparse.BLOCK_CELLS": 3000,
    "hierarchy.splinter.TABLE_SIZE": 30_000,
    "hierarchy.tabulated.POOL_BYTES": 0,
    "rows.random.STRETCH": 1000,
    "metrics.dispersion.TABLE_SIZE": 100,
    "metrics.separation.MOST_ROWS": 300,
    "spectral.slabs.WORKSPACE": 2**19,
}
#: Thresholds that send small inputs down the routes of large ones. They may change results.
LOW_THRESHOLDS = {
    "kmeans.sample.LEAST_ROWS": 30,
    "kmeans.search.SMALL_BUDGET": 1e6,
}


@contextlib.contextmanager
def constants(values):
    with pytest.MonkeyPatch.context() as patch:
        for path, value in values.items():
            home, _, name = f"gpuclust.{path}".rpartition(".")
            module = importlib.import_module(home)
            for kernel in filter(numba.extending.is_jitted, vars(module).values()):
                assert name not in kernel.py_func.__code__.co_names, f"Numba would cache {path}"
            patch.setattr(module, name, value)
        yield patch


def back_end(case, gpu):
    """The card gets a matrix in some other layout, or has it already."""
    given = ()
    if isinstance(case.X, np.ndarray):
        forms = list(LAYOUTS.values()) if case.X.ndim == 2 else [np.asarray]
        if "graph" not in case.name and case.name not in ("SpectralClustering", "laplacian"):
            forms += [gpu.to_device] * len(forms)  # the others would return CuPy's sparse matrices
        given = map(pick(case.rng, *forms), (case.X, case.new))
    small = np.shape(case.X)[:1] <= (SIZES["small"].rows + 1,)
    with constants(LOW_THRESHOLDS if small else {}) as patch:
        if small:
            shrink_thresholds(patch, stall=pick(case.rng, 100, 100, 1))
        assert_same(run(case, *given, device=gpu.name), run(case), f"on {gpu.name}")


def threads_and_pieces(case):
    with Workspace(threads=1).active():
        want = run(case)
    room = pick(case.rng, {}, {"room": 0, "bound_share": 0.1, "bound_extra": 0})
    space = Workspace(threads=pick(case.rng, 2, 3, 7), **room)
    with constants(SMALL_PIECES), space.active():
        assert_same(run(case), want, f"in small pieces, with {space}")


def pruning(case):
    """What bounds, trees and screens find is what a plain table of distances holds."""
    if case.name == "nearest_neighbors":
        got, options = gpuclust.nearest_neighbors(case.X, **case.options)[0], dict(case.options)
        k, queries = options.pop("n_neighbors"), options.pop("queries")
        table = case.X if queries is None else queries
        if options["metric"] != "precomputed":
            table = gpuclust.pairwise_distances(table[:500], case.X, **options)
        first = int(queries is None)  # a row is not its own neighbour
        want = np.sort(table[:500], axis=1)[:, first : first + k]
        assert_same({"distances": got[:500]}, {"distances": want}, "against a table")
    else:
        model = fit(case, case.X)
        table = model.transform(case.X)
        for name, labels in ("labels_", model.labels_), ("predict", model.predict(case.X)):
            got = table[np.arange(len(table)), labels]
            assert_same({name: got}, {name: table.min(axis=1)}, "against transform")


def layout(case):
    if np.ndim(case.X) == 2 and isinstance(case.X, np.ndarray):
        want = run(case)
        for name in case.rng.choice(list(LAYOUTS), 3, replace=False):
            assert_same(run(case, *map(LAYOUTS[name], (case.X, case.new))), want, name)


def _written(rng, X, folder):
    """`X` as files of any length, empty ones too."""
    folder.mkdir()
    parquet = pick(rng, True, False)
    for number, part in enumerate(np.split(X, np.sort(rng.integers(len(X) + 1, size=3)))):
        if parquet:
            frame = pd.DataFrame(part).add_prefix("x")
            frame.to_parquet(folder / f"{number}.parquet", row_group_size=len(X) // 3)
        else:
            form = pick(rng, np.asarray, np.asfortranarray, LAYOUTS["byte-swapped"])
            np.save(folder / f"{number}.npy", form(part))
    return folder


def streaming(case):
    limit = pick(case.rng, None, "300kB", "2MB")
    mapped = {"rows.streamed.WORTH_MAPPING": pick(case.rng, 0, 2**25)}
    with tempfile.TemporaryDirectory() as folder, constants(mapped):
        X = _written(case.rng, case.X, Path(folder, "X"))
        model = fit(case, X, memory_limit=limit)
        got = flattened(attributes(model) | answers(model, X))
        got.pop("result.feature_names_in_", None)
        assert_same(got, run(case, new=case.X), f"from files, with memory_limit={limit}")


def workers(case):
    distributed, da = map(pytest.importorskip, ("distributed", "dask.array"))
    cuts = np.sort(case.rng.integers(len(case.X) + 1, size=4))
    X = da.from_array(case.X, chunks=(tuple(np.diff([0, *cuts, len(case.X)]).tolist()), -1))
    count, fan_out = pick(case.rng, 2, 3, 5), pick(case.rng, 1, 4)
    local = {"processes": False, "protocol": "tcp", "host": "127.0.0.1", "dashboard_address": None}
    with distributed.Client(n_workers=count, **local), constants({"rows.cluster.FAN_OUT": fan_out}):
        model = fit(case, X)
        got = flattened(attributes(model) | answers(model, X))
    assert_same(got, run(case, new=case.X), f"on {count} workers")


def resuming(case):
    """From a checkpoint that an interruption left after one of its writes."""
    write, n_writes, last = Checkpoint._write, 0, None

    def counting(*arguments):
        nonlocal n_writes
        write(*arguments)
        if (n_writes := n_writes + 1) == last:
            raise KeyboardInterrupt

    eager = {"rows.checkpoint.LEAST_SECONDS": 0, "rows.checkpoint.COST_SHARE": np.inf}
    with tempfile.TemporaryDirectory() as folder, constants(eager) as patch:
        patch.setattr(Checkpoint, "_write", counting)
        path = Path(folder, "fit")
        whole, in_all = run(case, checkpoint=path), n_writes
        n_writes, last = 0, case.rng.integers(2, in_all + 1)  # the first write is only a trial
        with pytest.raises(KeyboardInterrupt):
            run(case, checkpoint=path)
        assert path.exists()
        n_writes, last = 0, None
        assert_same(run(case, checkpoint=path), whole, "resumed")
        assert n_writes < in_all, "the fit began again"
    assert_same(whole, run(case), "with a checkpoint")


def storage(case):
    model = fit(case, case.X)
    with tempfile.TemporaryDirectory() as folder:
        gpuclust.save(model, Path(folder, "model"))
        copies = {"saved": gpuclust.load(Path(folder, "model"))}
    copies["pickled"] = pickle.loads(pickle.dumps(model))

    def results(model):
        found = flattened(attributes(model) | answers(model, case.new) | model.get_params())
        if hasattr(model, "partial_fit"):
            found |= flattened(attributes(model.partial_fit(case.new)), "continued")
        return found

    want = results(model)
    for how, copy in copies.items():
        assert_same(results(copy), want, how)


def batch(case):
    """Rows whose squares leave float32 may widen the result's type, but not change a value."""
    model, new = fit(case, case.X), case.new

    def values(rows, kept):
        found = answers(model, rows, ROW_METHODS)
        return {name: result[kept].astype(np.float64) for name, result in found.items()}

    want = values(new, slice(None))
    for row in case.rng.integers(len(new), size=3):
        alone = {name: result[row : row + 1] for name, result in want.items()}
        assert_same(values(new[row : row + 1], slice(None)), alone, f"row {row} alone")
    unit = new[0] / np.abs(new[0]).max() if new[0].any() else new[0]
    for others in case.X, unit[None] * 1e30, unit[None] * 1e-30:
        got = values(np.vstack([others, new]), slice(len(others), None))
        assert_same(got, want, f"after {len(others)} rows up to {np.abs(others).max():g}")


def repeated_rows(case):
    counts, k = case.rng.integers(0, 4, len(case.X)), case.options["n_clusters"]
    start = case.X[case.rng.integers(len(case.X), size=k)]
    case.options |= {"init": start, "n_init": 1}
    case.weights = None
    want = run(case, np.repeat(case.X, counts, axis=0))
    case.weights = counts
    got = run(case)
    got["result.labels_"] = np.repeat(got["result.labels_"], counts)
    assert_same(got, want, "with counts as weights")


def sparse_rows(case):
    """Sparse rows have their own bits, which the threads and the pruning do not change either."""
    if case.options.get("metric") != "precomputed":
        case.X, case.new = sparse.csr_array(case.X), sparse.csc_matrix(case.new)
        if case.options.get("queries") is not None:
            case.options["queries"] = case.new.tocsr()
    threads_and_pieces(case)
    if case.name == "nearest_neighbors":
        pruning(case)


def approximation(case):
    """The approximate search, however few the rows, repeats its bits and knows its recall."""
    if case.options["metric"] not in ("sqeuclidean", "cosine", "correlation"):
        case.options |= {"metric": "euclidean", "p": None}
    case.options["queries"] = None
    true = gpuclust.nearest_neighbors(case.X, **case.options).distances[:, -1:]
    case.options["recall"] = 0.9
    with constants({"neighbors.nndescent.MARGIN": 0}):
        found = gpuclust.nearest_neighbors(case.X, **case.options)
        threads_and_pieces(case)
        layout(case)
    assert found.recall == pytest.approx(np.mean(found.distances <= true), abs=0.01)


CENTRED = "KMeans", "MiniBatchKMeans", "BisectingKMeans"


class Property(NamedTuple):
    check: Callable[..., None]
    subjects: list[str]
    seeds: int = 6  #: that the tests try
    size: str = "medium"


STREAMING = ["KMeans", "MiniBatchKMeans", "FuzzyCMeans", "GaussianMixture", "PCA"]
PREDICTING = [name for name in ESTIMATORS if hasattr(getattr(gpuclust, name), "predict")]
COMPARING = ["pairwise_distances", "nearest_neighbors", "silhouette_samples", "inertia"]
COMPARING += ["DBSCAN", "HDBSCAN", "linkage"]
PROPERTIES = {
    "back_end": Property(back_end, list(SUBJECTS), 2, "small"),
    "threads_and_pieces": Property(threads_and_pieces, list(SUBJECTS)),
    "pruning": Property(pruning, ["KMeans", "MiniBatchKMeans", "nearest_neighbors"]),
    "layout": Property(layout, list(SUBJECTS)),
    "streaming": Property(streaming, STREAMING),
    "workers": Property(workers, STREAMING, 1),
    "resuming": Property(resuming, ["KMeans", "FuzzyCMeans", "GaussianMixture"], 4),
    "storage": Property(storage, ESTIMATORS),
    "batch": Property(batch, [*PREDICTING, "PCA", "UMAP"]),
    "sparse_rows": Property(sparse_rows, [*COMPARING, *CENTRED], 3, "small"),
    "approximation": Property(approximation, ["nearest_neighbors"]),
    "repeated_rows": Property(repeated_rows, ["KMeans"]),
}


def check(prop, name, seed, *arguments, size=None):
    """One property of one case. An error gains a note on how to repeat it."""
    size = size or PROPERTIES[prop].size
    case = draw_case(name, size, seed)
    try:
        with warnings.catch_warnings(action="ignore"):  # short fits of odd data have many
            PROPERTIES[prop].check(case, *arguments)
    except Exception as error:
        error.add_note(str(case))
        error.add_note(f"python -m tests.promise {prop} {name} --size {size} --seeds {seed}")
        raise
