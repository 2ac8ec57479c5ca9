"""Files, folders and globs give the bits of the same rows in memory."""

import os

import numpy as np
import pandas as pd
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpuclust import KMeans, pairwise_distances
from gpuclust.rows import streamed
from gpuclust.rows.base import BLOCK_ROWS
from gpuclust.rows.budget import Budget, Needs
from gpuclust.rows.files import open_files, with_ids
from tests.data import assert_same_bits, blobs
from tests.rows.support import assert_same_fit

X = blobs(14_000, 3, 6, spread=3, dtype=np.float32)[0]
CUTS = [1, 1, 2500, 2600, 9000]  # a single row, an empty file, and no edge on a block's
NAMES = ["a", "b", "c"]


def model(**options):
    return KMeans(6, n_init=1, max_iter=8, random_state=0, **options)


@pytest.fixture(scope="module")
def in_memory():
    return model().fit(X)


def save_npy(folder, array=X):
    for number, part in enumerate(np.split(array, CUTS), 8):  # so that 10 must follow 9
        np.save(folder / f"part-{number}.npy", part)
    return folder


def as_lists(array):
    return pa.FixedSizeListArray.from_arrays(array.ravel(), array.shape[1])


@pytest.mark.parametrize("form", ["memmap", "big-endian memmap", "file", "folder", "glob", "list"])
def test_npy_input_gives_the_bits_of_an_array(tmp_path, in_memory, form):
    path = tmp_path / "whole.npy"
    if form in ("folder", "glob", "list"):
        save_npy(tmp_path)
        listed = [tmp_path / f"part-{number}.npy" for number in range(8, 14)]
        source = {"folder": tmp_path, "glob": f"{tmp_path}/part-*.npy", "list": listed}[form]
    else:
        np.save(path, X.astype(">f4") if "big" in form else X)
        source = str(path) if form == "file" else np.load(path, mmap_mode="r")
    fitted = model(memory_limit="2MB").fit(source)
    assert_same_fit(fitted, in_memory)
    assert_same_bits(fitted.predict(source), in_memory.labels_)
    assert_same_bits(fitted.transform(source), in_memory.transform(X))
    assert fitted.score(source) == -in_memory.inertia_


def test_large_files_are_used_in_place_and_cut_at_block_edges(tmp_path, monkeypatch):
    monkeypatch.setattr(streamed, "WORTH_MAPPING", 10_000)
    arrays = streamed.gather(open_files(save_npy(tmp_path)), 0, len(X), Budget.plan(None, Needs()))
    assert_same_bits(np.concatenate(arrays), X)
    assert all(len(array) % BLOCK_ROWS == 0 for array in arrays[:-1])
    copied = sum(len(array) for array in arrays if array.flags.writeable)
    assert copied == 3 * BLOCK_ROWS


def test_parquet_columns_give_the_bits_of_a_data_frame(tmp_path, in_memory):
    frame = pd.DataFrame(X, columns=NAMES).assign(id=np.arange(len(X)) * 7, note="text")
    for number, rows in enumerate(np.split(np.arange(len(X)), CUTS)):
        frame.iloc[rows].to_parquet(tmp_path / f"{number}.parquet", row_group_size=999, index=False)
    (tmp_path / "_SUCCESS").touch()
    fitted = model(memory_limit="2MB").fit(tmp_path)
    assert_same_fit(fitted, in_memory)
    assert list(fitted.feature_names_in_) == NAMES
    frame[["c", "id", "b", "a"]].assign(extra=1.0).to_parquet(tmp_path / "new.pq")
    assert_same_bits(fitted.predict(tmp_path / "new.pq"), in_memory.labels_)


def test_a_list_column_of_float16_stays_narrow_and_ids_stream_through(tmp_path):
    half, ids = X.astype(np.float16), [f"{number:06}" for number in range(len(X))]
    table = pa.table({"ID": ids, "year": np.arange(len(X)), "embedding": as_lists(half)})
    pq.write_table(table[:5000], tmp_path / "0.parquet", row_group_size=1200)
    pq.write_table(table[5000:], tmp_path / "1.parquet")
    opened = open_files(tmp_path)
    assert (opened.dtype, opened.n_features, opened.id_column) == (np.float16, 3, "ID")
    fitted = model(metric="cosine", memory_limit="2MB").fit(opened)
    assert_same_fit(fitted, model(metric="cosine").fit(half))
    chunks = list(with_ids(opened, fitted.labels_))
    assert [each for some, _ in chunks for each in some.to_pylist()] == ids
    assert_same_bits(np.concatenate([labels for _, labels in chunks]), fitted.labels_)


def test_rows_without_ids_are_numbered(tmp_path):
    ((ids, labels),) = with_ids(open_files(save_npy(tmp_path)), np.arange(len(X)))
    assert ids.to_pylist() == labels.tolist() == list(range(len(X)))


def test_a_stored_index_is_the_id_and_never_a_feature(tmp_path):
    frame = pd.DataFrame(X[:4], columns=NAMES, index=pd.Index([9, 3, 5, 4], name="key"))
    frame.to_parquet(tmp_path / "x.parquet")
    opened = open_files(tmp_path / "x.parquet")
    assert (opened.columns, opened.id_column) == (NAMES, "key")


@pytest.mark.parametrize("name", ["key", "id"])
def test_an_index_that_is_stored_as_a_range_gives_the_ids(tmp_path, name):
    for number, index in enumerate([pd.RangeIndex(1, 7, 2), pd.Index([9, 3, 5])]):
        frame = pd.DataFrame(X[:3], index.rename(name), NAMES)
        frame.to_parquet(tmp_path / f"{number}.parquet")
    chunks = with_ids(open_files(tmp_path), np.zeros(6))
    assert [each for ids, _ in chunks for each in ids.to_pylist()] == [1, 3, 5, 9, 3, 5]


def test_a_tensor_column_is_a_list_column(tmp_path, in_memory):
    table = {"v": pa.FixedShapeTensorArray.from_numpy_ndarray(X), "year": np.arange(len(X))}
    pq.write_table(pa.table(table), tmp_path / "x.parquet")
    assert_same_fit(model().fit(tmp_path), in_memory)


@pytest.mark.skipif(os.name == "nt", reason="needs links")
def test_no_file_is_passed_over_in_silence(tmp_path):
    paths = [tmp_path / name for name in ("data/a.pq", "data/b.parquet/0.pq", "elsewhere/0.pq")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        pq.write_table(pa.table({"a": [1.0]}), path)
    (tmp_path / "data/linked").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert open_files(tmp_path / "data").paths == [*paths[:2], tmp_path / "data/linked/0.pq"]
    assert open_files(tmp_path / "data/*.p*").paths == paths[:2]
    (tmp_path / "data/c.pq").symlink_to(tmp_path / "absent")
    for source in "data", "data/*.pq":
        with pytest.raises(FileNotFoundError, match=r"c\.pq"):
            open_files(tmp_path / source)


def test_a_file_that_changes_is_refused(tmp_path):
    opened = open_files(save_npy(tmp_path))
    np.save(path := tmp_path / "part-10.npy", np.load(path) + 1)
    os.utime(path, (0, 0))  # the clock may not have ticked
    for use in model().fit, lambda files: next(with_ids(files, np.zeros(len(X)))):
        with pytest.raises(ValueError, match=r"part-10\.npy has changed"):
            use(opened)


def test_a_late_batch_widens_a_streamed_result(in_memory):
    rows = np.r_[X, np.full((1, 3), 3e38, np.float32)]
    streaming = model(memory_limit="1MB").fit(X)
    assert_same_bits(streaming.transform(rows), in_memory.transform(rows))


def test_files_of_different_types_meet_in_the_wider(tmp_path):
    np.save(tmp_path / "0.npy", X[:50].astype(np.int8))
    np.save(tmp_path / "1.npy", X[50:99])
    assert_same_fit(model().fit(tmp_path), model().fit(np.r_[X[:50].astype(np.int8), X[50:99]]))


@pytest.mark.parametrize("suffix", ["npy", "parquet"])
def test_a_deep_nan_names_its_row(tmp_path, in_memory, suffix):
    bad = X.copy()
    bad[12_345, 1] = np.nan
    if suffix == "npy":
        save_npy(tmp_path, bad)
    else:
        for number, part in enumerate(np.split(bad, [9000])):
            pd.DataFrame(part, columns=NAMES).to_parquet(tmp_path / f"{number}.parquet")
    with pytest.raises(ValueError, match=r"NaN.*row 12345"):
        model(memory_limit="2MB").fit(tmp_path)
    with pytest.raises(ValueError, match=r"NaN.*row 12345"):
        in_memory.predict(tmp_path)


@pytest.mark.parametrize("keep", [0, 0.0001, 0.5])
@pytest.mark.parametrize("name", ["x.npy", "x.parquet"])
def test_a_truncated_file_is_named(tmp_path, name, keep):
    path = tmp_path / name
    np.save(path, X) if name == "x.npy" else pq.write_table(pa.table({"v": as_lists(X)}), path)
    path.write_bytes(path.read_bytes()[: int(keep * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name} is truncated"):
        model().fit(path)


@pytest.mark.parametrize(("start", "length"), [(4, 5000), (4000, 1)])
def test_damage_inside_a_parquet_file_is_named(tmp_path, start, length):
    path = tmp_path / "x.parquet"
    pd.DataFrame(X, columns=NAMES).to_parquet(path, write_page_checksum=length == 1)
    with path.open("r+b") as file:
        file.seek(start)
        file.write(b"\xff" * length)
    with pytest.raises(ValueError, match=r"x\.parquet is truncated or damaged"):
        model().fit(path)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ({"a": [1.0], "b": [2.0]}, {"a": [1.0], "c": [2.0]}, "1.parquet has no column 'b'"),
        ({"a": [1.0]}, {"a": [1.0], "c": [2.0]}, "different columns: only one has 'c'"),
        ({"a": [1.0]}, {"a": ["x"]}, "column 'a' of .*1.parquet holds string"),
        ({"v": [[1.0, 2]]}, {"v": [[1.0, 2, 3]]}, "1.parquet has 3 features"),
        ({"v": [[1.0, 2]]}, {"v": [[1.0, 2], [3.0]]}, "list of 1 values at row 1"),
        ({"v": [[1.0, 2]]}, {"v": [[1.0, 2], None]}, "missing value at row 1"),
        ({"v": [[1.0, 2]]}, {"v": [None, [1.0, 2]]}, "missing value at row 0"),
        ({"v": [[1, 2]]}, {"v": [[1, 2], [3, None]]}, r"missing value at row 1 \(row 2 of all"),
        ({"v": [[1.0]], "w": [[1.0]]}, {"v": [[1.0]]}, "several list columns"),
        ({"t": ["x"]}, {"t": ["x"]}, "no numeric column"),
    ],
)
def test_parquet_that_is_not_one_table_is_refused(tmp_path, first, second, message):
    for number, columns in enumerate([first, second]):
        pq.write_table(pa.table(columns), tmp_path / f"{number}.parquet")
    with pytest.raises(ValueError, match=message):
        KMeans(1).fit(tmp_path)


def test_paths_that_hold_no_matrix_are_refused(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no \.npy or Parquet file"):
        model().fit(tmp_path / "*.npy")
    (tmp_path / "x.csv").write_text("1,2")
    with pytest.raises(ValueError, match=r"gpuclust\.tables"):
        model().fit(tmp_path / "x.csv")
    np.save(tmp_path / "0.npy", X[0])
    with pytest.raises(ValueError, match="two axes"):
        model().fit(tmp_path)
    with (tmp_path / "0.npy").open("wb") as file:
        np.save(file, X)
        np.save(file, X)
    with pytest.raises(ValueError, match="several arrays"):
        model().fit(tmp_path)


def test_columns_that_are_not_one_each_are_refused(tmp_path):
    pq.write_table(pa.table(list(X.T), names=["a", "a", "b"]), path := tmp_path / "x.pq")
    for columns, message in (None, "several columns"), ([], "at least one"), (["b", "b"], "once"):
        with pytest.raises(ValueError, match=message):
            open_files(path, columns)
    np.save(tmp_path / "x.npy", X)
    with pytest.raises(ValueError, match="no named columns"):
        open_files(tmp_path / "x.npy", ["a"])


def test_a_method_that_needs_all_rows_says_so(tmp_path):
    for source in save_npy(tmp_path), str(tmp_path), open_files(tmp_path):
        with pytest.raises(TypeError, match="needs all rows in one place"):
            pairwise_distances(source)


def test_hive_partitions_are_columns_that_can_be_chosen(tmp_path):
    frame = pd.DataFrame(X[:60], columns=NAMES).assign(floor=np.arange(60) // 20)
    frame.to_parquet(tmp_path, partition_cols=["floor"])
    assert open_files(tmp_path).columns == NAMES
    chosen = ["floor", "a"]
    assert_same_fit(
        model().fit(open_files(tmp_path, chosen)), model().fit(frame[chosen].astype("f8"))
    )
    pairs = with_ids(open_files(tmp_path, id_column="floor"), np.zeros(60))
    assert [each for ids, _ in pairs for each in ids.to_pylist()] == frame["floor"].tolist()


def test_parquet_counts_under_any_name_and_other_files_do_not(tmp_path):
    for name in "000000_0", "part-1.parquet.gzip", "part-2.parquet":
        pd.DataFrame(X[:9], columns=NAMES).to_parquet(tmp_path / name)
    (tmp_path / "README.md").write_text("About these files")
    assert len(open_files(tmp_path)) == 27


@pytest.mark.skipif(os.name == "nt", reason="counts descriptors")
def test_mapped_files_hold_no_descriptors(tmp_path):
    opened, before = open_files(save_npy(tmp_path)), psutil.Process().num_fds()
    arrays = [part.in_place() for part in opened.parts if part.n_rows]
    assert psutil.Process().num_fds() <= before
    assert_same_bits(np.concatenate(arrays), X)
