"""Files that are streamed get the labels that they would get in memory."""

import io
import os
import uuid
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_array_equal

from gpuclust.tables import streamed, typed
from tests.tables.samples import FEATURES, groups, shops

N_ROWS = 3000
STREAM = "--memory-limit 250kB"  # too little to load these tables


@pytest.fixture(autouse=True)
def parts(run, monkeypatch):
    """``whole.parquet``, and the same rows in ``parts/``, with an empty file among them."""
    monkeypatch.setattr(streamed, "SAMPLE_ROWS", 200)
    monkeypatch.setattr(typed, "CHUNK_VALUES", 3000)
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
        (f"parts {STREAM}", "kmeans"),
        (f"parts/*.parquet {STREAM}", "gmm"),
        (f"whole.parquet {STREAM}", "fuzzy"),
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
    for new in source, "parts", "whole.parquet":
        assert run(f"predict m {new}").out.encode() == Path("a.csv").read_bytes()


def test_embeddings_and_arrays_stream_with_their_ids(run):
    X = shops(N_ROWS)[FEATURES].to_numpy(np.float32)
    os.mkdir("vectors")
    pq.write_table(
        pa.table({"id": np.arange(N_ROWS) * 3, "v": list(X), "n": X[:, 0]}), "vectors/0.pq"
    )
    for number, part in enumerate(np.split(X, 2)):
        np.save(f"x{number}.npy", part)
    for source, ids in [
        (f"{name} {limit}", step)
        for name, step in (("vectors", 3), ("x?.npy", 1))
        for limit in ("", STREAM)
    ]:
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
    assert run(f"predict m parts {STREAM} {where} --out out.parquet").status == 0
    table = pd.read_parquet("out.parquet")
    assert table["shop"].tolist() == parts["shop"][parts["sales"] < 0].tolist()
    assert set(table["cluster"]) == {2}
    assert run(f"predict m parts {STREAM} --where sales>1e5 --out out.csv --json").json["rows"] == 1


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"parts {STREAM} --method gmm --where sales>0", "--where would need all rows in memory"),
        (f"parts {STREAM} --scale standard", "--scale standard would need all rows in memory"),
        ("whole.parquet --memory-limit 100kB --missing mean", "too large"),
        ("parts --out parts/1.parquet", "would overwrite the input"),
        ("shops.csv --scheduler tcp://127.0.0.1:1", "neither a .npy nor a Parquet file"),
        (f"parts {STREAM} --columns sales,zip", "would drown"),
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
        status, _, err = run(f"{line} {STREAM} --out out.csv")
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
    sizes = run(f"cluster parts {STREAM} -k 4 --scale none --json --report r.html").json["sizes"]
    page = Path("r.html").read_text("utf-8")
    assert "Clustered 3,000 rows" in page
    assert all(f"<p>{size:,} row" in page for size in sizes)
    assert "All members" not in page  # the sample holds few rows of the third cluster, but not all


ID_TYPES = {
    "category": pa.array([f'=Lee, "{n}"' for n in range(N_ROWS)]).dictionary_encode(),
    "uuid": pa.array([uuid.UUID(int=2**127 + n).bytes for n in range(N_ROWS)], pa.uuid()),
    "binary": pa.array([n.to_bytes(2) for n in range(N_ROWS)]),
    "decimal": pa.array([Decimal(10**25 + n) for n in range(N_ROWS)]),
    "moment": pa.array(np.datetime64("9999-01-01", "us") + np.arange(N_ROWS) * 3_600_000_000),
    "long with a gap": pa.array([None, *range(2**62, 2**62 + N_ROWS - 1)]),
}
FIRST_IDS = ['\'=Lee, "0"', str(uuid.UUID(int=2**127)), "0x0000", str(10**25), "9999-01-01", ""]


@pytest.mark.parametrize(("kind", "first"), [*zip(ID_TYPES, FIRST_IDS, strict=True)])
def test_ids_of_any_type_are_written_alike_on_every_route(run, parts, kind, first):
    pq.write_table(pa.table({**parts[FEATURES], "id": ID_TYPES[kind]}), "t.parquet")
    line = "cluster t.parquet -k 3 --scale none --out -"
    loaded, streamed_ = run(f"{line} --model m"), run(f"{line} {STREAM}")
    assert "Streamed" in streamed_.err
    assert loaded.out == streamed_.out == run(f"predict m t.parquet {STREAM}").out
    ids = pd.read_csv(io.StringIO(loaded.out), dtype=str, keep_default_na=False)["id"]
    assert (ids[0], ids.is_unique, len(ids)) == (first, True, N_ROWS)


def test_columns_are_judged_alike_though_the_first_rows_mislead(run, parts):
    rows = np.arange(N_ROWS)
    table = parts[FEATURES].assign(
        batch=[f"b{n % 2000}" for n in rows],  # distinct in the first chunk only
        name=[f"a long name {n}" for n in rows],
        shuffled=np.random.default_rng(0).permutation(rows),
        rising=np.minimum(rows, 2000),
        floor=rows // 1500,
    )
    table.to_parquet("hive", partition_cols=["floor"])
    line = "cluster hive -k 3 --scale none"
    for limit in "", STREAM:
        features = run(f"{line} {limit} --json --out {bool(limit)}.csv").json["features"]
        assert features == [*FEATURES, "rising"]
    assert Path("True.csv").read_bytes() == Path("False.csv").read_bytes()
    assert Path("True.csv").read_text().startswith("name,cluster")
