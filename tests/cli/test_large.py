"""Files that are streamed get the labels that they would get in memory."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from gpuclust.tables import read, streamed
from tests.tables.samples import FEATURES, groups, shops

N_ROWS = 3000


@pytest.fixture(autouse=True)
def parts(run, monkeypatch):
    """``whole.parquet``, and the same rows in ``parts/``, with an empty file among them."""
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(read, "PIECE_VALUES", 3000)
    frame = shops(N_ROWS).assign(zip=np.arange(N_ROWS) % 7 + 10115)
    frame.loc[2500, FEATURES] = 9e5, 9e5, 900_000  # a cluster of one, which a sample would miss
    frame.to_parquet("whole.parquet")
    os.mkdir("parts")
    for number, (start, stop) in enumerate([(0, 0), (0, 1100), (1100, N_ROWS)]):
        frame[start:stop].to_parquet(f"parts/{number}.parquet", index=False)
    return frame


@pytest.mark.parametrize(
    ("source", "method"),
    [
        ("parts", "kmeans"),
        ("parts/*.parquet", "gmm"),
        ("whole.parquet --memory-limit 500kB", "fuzzy"),
    ],
)
def test_streamed_labels_equal_those_in_memory(run, source, method):
    options = f"-k 4 --scale none --method {method} --json"
    whole = run(f"cluster whole.parquet {options} --out a.csv").json
    summary = run(f"cluster {source} {options} --out b.csv --model m --checkpoint state").json
    assert Path("b.csv").read_bytes() == Path("a.csv").read_bytes()
    assert (summary["sizes"], summary["features"]) == (whole["sizes"], FEATURES)
    assert summary["clusters"][3]["members"] == ["Café 2500"]
    assert "from a sample of 201 rows" in " ".join(summary["notes"])
    for new in source, "whole.parquet":
        assert run(f"predict m {new}").out.encode() == Path("a.csv").read_bytes()


def test_embeddings_and_arrays_stream_with_their_ids(run):
    X = shops(N_ROWS)[FEATURES].to_numpy(np.float32)
    os.mkdir("vectors")
    pq.write_table(
        pa.table({"id": np.arange(N_ROWS) * 3, "v": list(X), "n": X[:, 0]}), "vectors/0.pq"
    )
    for number, part in enumerate(np.split(X, 2)):
        np.save(f"x{number}.npy", part)
    for source, ids in ("vectors", 3), ("vectors/0.pq", 3), ("x?.npy", 1):
        summary = run(f"cluster {source} -k 3 --scale none --out o.parquet --model m --json").json
        assert len(summary["features"]) == 3
        assert_array_equal(
            pd.read_parquet("o.parquet").T, [np.arange(N_ROWS) * ids, groups(N_ROWS)]
        )
        assert run(f"predict m {source} --out p.parquet").status == 0
        assert pd.read_parquet("p.parquet").equals(pd.read_parquet("o.parquet"))


def test_a_scaled_model_of_a_sample_labels_streamed_rows(run, parts):
    assert run("cluster shops.csv -k 3 --scale standard --model m").status == 0
    where = "--where sales<0 --where shop!=x --keep-columns"
    assert run(f"predict m parts {where} --out out.parquet").status == 0
    table = pd.read_parquet("out.parquet")
    assert table["shop"].tolist() == parts["shop"][parts["sales"] < 0].tolist()
    assert set(table["cluster"]) == {2}
    assert run("predict m parts --where sales>1e5 --out out.csv --json").json["rows"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("parts --method ward", "--method ward would need all rows in memory"),
        ("parts --scale standard", "--scale standard would need all rows in memory"),
        ("whole.parquet --memory-limit 100kB --missing mean", "too large"),
        ("parts --out parts/1.parquet", "would overwrite the input"),
        ("shops.csv --scheduler tcp://127.0.0.1:1", "neither a .npy nor a Parquet file"),
        ("parts --columns sales,zip", "would drown"),
    ],
)
def test_what_cannot_be_streamed_is_refused(run, line, message):
    status, _, err = run(f"cluster {line} -k 3")
    assert status == 1
    assert message in err


def test_a_gap_deep_in_the_files_is_named_and_leaves_no_output(run, parts):
    assert run("cluster parts -k 3 --scale none --model m").status == 0
    parts.loc[2900, "margin"] = np.nan
    parts[1100:].to_parquet("parts/2.parquet", index=False)
    for line in "cluster parts -k 3 --scale none", "predict m parts":
        status, _, err = run(f"{line} --out out.csv")
        assert (status, "2.parquet" in err, "row 1800" in err) == (1, True, True)
        assert not [name for name in os.listdir() if "out.csv" in name]


def test_workers_give_the_same_labels(run):
    distributed = pytest.importorskip("distributed")
    options = "-k 4 --scale none --method gmm"
    assert run(f"cluster parts {options} --out a.csv").status == 0
    place = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    place["scheduler_kwargs"] = {"dashboard": False}
    with distributed.LocalCluster(
        n_workers=1, threads_per_worker=1, processes=False, **place
    ) as ours:
        remote = f"--scheduler {ours.scheduler_address}"
        summary = run(f"cluster parts {options} {remote} --out b.csv --model m --json").json
        assert run(f"predict m parts {remote} --out c.csv").status == 0
    assert summary["device"].startswith("dask")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes() == Path("c.csv").read_bytes()


def test_the_report_of_streamed_files_counts_every_row(run):
    sizes = run("cluster parts -k 4 --scale none --json --report r.html").json["sizes"]
    page = Path("r.html").read_text("utf-8")
    assert "Clustered 3,000 rows" in page
    assert all(f"<p>{size:,} row" in page for size in sizes)
    assert "All members" not in page  # the sample holds few rows of the third cluster, but not all
