"""Names, comparisons with training, and outputs that fail."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuclust
from tests.tables.samples import FEATURES, customers, shops

SHOPS = "cluster shops.csv -k 3 --scale standard"


def test_names_reach_the_output_and_can_be_replaced_in_the_model(run):
    summary = run(
        f"{SHOPS} --rename 0=Cafés --rename 7=x --names --out a.csv --model m --json"
    ).json
    names = [record["name"] for record in summary["clusters"]]
    assert (names[0], summary["notes"][-1]) == ("Cafés", "There is no cluster 7 to name 'x'.")
    table = pd.read_csv("a.csv")
    assert table["cluster_name"].tolist() == [names[n] for n in table["cluster"]]
    assert run("rename m 2=Kiosks").out.splitlines() == ["0=Cafés", f"1={names[1]}", "2=Kiosks"]
    assert run("predict m shops.csv --names").out.splitlines()[1] == "Café 000,2,Kiosks"
    assert "NUMBER=NAME" in run("rename m Kiosks").err


def test_streamed_rows_carry_names_and_are_compared_as_a_whole(run):
    shops(6000)[FEATURES].to_parquet("all.parquet", row_group_size=500)
    (100 * shops(6000)[FEATURES]).to_parquet("cents.parquet", row_group_size=500)
    os.mkdir("parts")
    for number in range(2):
        shops(6000)[FEATURES].to_parquet(f"parts/{number}.parquet")
    line = "cluster parts -k 3 --scale none --memory-limit 1MB --names --rename 0=a --model m"
    assert run(f"{line} --out out.parquet").status == 0
    assert (pd.read_parquet("out.parquet")["cluster_name"] == "a").sum() == 6000
    summary = run("predict m cents.parquet --memory-limit 100KB --out b.csv --json").json
    assert "sales lies far outside the training data in 6,000 of 6,000" in summary["cautions"][0]


def test_the_summary_tells_of_columns_that_were_not_clustered(run):
    customers().to_csv("customers.csv", index=False)
    out = run("cluster customers.csv -k 2 --columns spend,visits --scale standard").out
    assert "also more card=gold: 80% (overall 28%)" in out
    assert "75% of profit" in out


def test_predict_compares_the_shares_with_training(run):
    customers().to_csv("old.csv", index=False)
    customers().assign(spend=100 * customers()["spend"]).to_csv("new.csv", index=False)
    assert run("cluster old.csv -k 2 --columns spend --model m").status == 0
    told = " ".join(run("predict m new.csv").err.split())
    assert "1 400 100% 25% high spend" in told
    assert "spend lies far outside" in told


def test_k_auto_says_first_that_it_cuts_one_cloud(run):
    np.save("cloud.npy", np.random.default_rng(0).normal(size=(300, 2)))
    out = run("cluster cloud.npy -k auto --max-k 4").out
    assert "one continuous cloud" in out.splitlines()[0]
    assert "Cluster 1" in out


@pytest.mark.parametrize("failing", ["labels_stream", "write_report"])
def test_a_full_disk_keeps_the_model_and_the_checkpoint(run, monkeypatch, failing):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    line = f"{SHOPS} --checkpoint state --model m --out a.csv --report a.html"
    monkeypatch.setattr("gpuclust.report.render", lambda result: "page")
    with monkeypatch.context() as patch:
        patch.setattr(f"gpuclust.cli.cluster.{failing}", full)
        assert run(line).status == 1
    assert Path("state").exists()
    assert len(gpuclust.load("m").cluster_names) == 3
    assert run(line).status == 0
    assert not Path("state").exists()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_failed_write_names_its_file(run):
    assert run(f"{SHOPS} --model /dev/full").err == "Error: /dev/full: No space left on device\n"


@pytest.mark.parametrize("output", ["--out -", "--out a.csv"])
@pytest.mark.large
def test_a_closed_pipe_loses_nothing(run, output):
    reader, writer = os.pipe()
    os.close(reader)
    line = f"{SHOPS} --model m --checkpoint state {output}"
    command = [sys.executable, "-m", "gpuclust", *line.split()]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr) == (0, False)
    assert Path("m").exists()
    assert Path("state").exists() == (output == "--out -")  # whose labels nobody took
