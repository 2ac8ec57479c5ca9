import gzip
import os
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuclust
from gpuclust.cli import cluster, demo
from gpuclust.cli.main import main
from gpuclust.methods import METHODS
from gpuclust.tables import fit_options, write
from tests.tables.samples import FEATURES, groups, shops

SHOPS = "cluster shops.csv -k 3 --scale standard"
ODD_IDS = [
    "007",
    "=1+1",
    "-A1",
    "@sum(1)",
    "-5",
    "@bob",
    'say "hi", all',
    "NA",
    "1e3",
    "[b]x:smile:",
]


def test_the_summary_describes_each_cluster(run):
    status, out, _ = run(SHOPS)
    assert status == 0
    for text in (
        "12 rows x 3 features",
        "6 rows (50%), stability 100%",
        "silhouette 0.9",
        "high visits",
    ):
        assert text in out
    assert "Cluster 0: low " in out
    assert "members: Café 000, Café 006" in out


def test_json_has_the_figures(run):
    summary = run(f"{SHOPS} --json --out labels.csv").json
    assert (summary["sizes"], summary["features"]) == ([6, 4, 2], FEATURES)
    assert summary["clusters"][1]["means"] == pytest.approx(
        shops()[FEATURES][groups() == 1].mean().to_dict()
    )
    assert summary["written"] == {"out": "labels.csv"}


def test_standard_input_and_output_carry_only_the_table(run):
    status, out, err = run("cluster - -k 3 --scale minmax --out -", Path("shops.csv").read_bytes())
    expected = [f"{shop},{group}" for shop, group in zip(shops()["shop"], groups(), strict=True)]
    assert (status, out.splitlines()) == (0, ["shop,cluster", *expected])
    assert "3 clusters" in err


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("out.csv", pd.read_csv),
        ("out.tsv.gz", pd.read_table),
        ("out.xlsx", pd.read_excel),
        ("out.parquet", pd.read_parquet),
    ],
)
def test_every_format_keeps_dropped_rows_and_original_columns(run, name, read):
    frame = shops().assign(cluster="old")
    frame.loc[1, "sales"] = np.nan
    frame.to_csv("shops.csv", index=False)
    assert run(f"{SHOPS} --missing drop-rows --keep-columns --distance --out {name}").status == 0
    table = read(name)
    assert list(table) == ["shop", "cluster", "distance", *FEATURES, "cluster (2)"]
    assert table["cluster"].fillna(-1).tolist() == [2, -1, *groups()[2:]]
    assert table["distance"].isna().tolist() == (frame.index == 1).tolist()
    assert_allclose(table[FEATURES], frame[FEATURES])


def test_ids_keep_their_spelling_and_never_become_formulas(run):
    shops(10).assign(shop=ODD_IDS).to_csv("shops.csv", index=False)
    for name in "out.xlsx", "out.parquet", "out.csv":
        out = run(f"{SHOPS} --out {name}").out
    assert "[b]x:smile:" in out
    assert "formula (3 in all)" in out
    cells = openpyxl.load_workbook("out.xlsx").active["A"][1:]
    assert [(cell.value, cell.data_type) for cell in cells] == [(text, "s") for text in ODD_IDS]
    assert pd.read_parquet("out.parquet")["shop"].tolist() == ODD_IDS
    written = pd.read_csv("out.csv", keep_default_na=False)["shop"].tolist()
    assert written == ["007", "'=1+1", "'-A1", "'@sum(1)", *ODD_IDS[4:]]
    assert run("score out.csv out.xlsx --json").json["rows"] == 10


def test_control_characters_do_not_reach_the_terminal(run):
    shops().replace("Café 000", "\x1b[2Jgone").to_csv("shops.csv", index=False)
    status, out, _ = run(f"{SHOPS} --out out.xlsx")
    assert (status, "\x1b" in out, "\\x1b[2Jgone" in out) == (0, False, True)


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("--out shops.csv", "would overwrite the input"),
        ("--report ./shops.csv", "would overwrite the input"),
        ("--checkpoint shops.csv", "would overwrite the input"),
        ("--out a.csv --model a.csv", "would overwrite the file of --out"),
        ("--out nowhere/a.csv", "there is no folder"),
        ("--model .", "needs the name of a file"),
        ("--out a.pdf", "the formats are"),
        ("--out - --json", "both want standard output"),
        ("--distance", "--out, which is not given"),
        ("-k three", "whole number or auto"),
    ],
)
def test_outputs_are_checked_before_any_work(run, monkeypatch, extra, message):
    monkeypatch.setattr(cluster, "fit_table", None)
    before = Path("shops.csv").read_bytes()
    status, out, err = run(f"{SHOPS} {extra}")
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert message in err
    assert (os.listdir(), Path("shops.csv").read_bytes()) == (["shops.csv"], before)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cluster absent.csv -k 2", "there is no file absent.csv"),
        (f"{SHOPS} --device tpu", "device must be"),
        ("predict shops.csv shops.csv", "is no gpuclust model"),
        ("predict absent shops.csv", "absent: No such file"),
        ("score shops.csv", "no column 'cluster'"),
    ],
)
def test_an_error_is_one_message(run, line, message):
    status, out, err = run(line)
    assert (status, out, err.count("\n"), err[:7]) == (1, "", 1, "Error: ")
    assert message in err


def test_too_many_rows_for_a_sheet_are_refused_before_the_fit(run, monkeypatch):
    monkeypatch.setattr(write, "SHEET_ROWS", 10)
    monkeypatch.setattr(fit_options.FitOptions, "fit", None)
    assert "write CSV or Parquet" in run(f"{SHOPS} --out a.xlsx").err


def test_an_interrupted_write_leaves_the_old_file(run, monkeypatch):
    def interrupted(frame, untyped, stream, form):
        stream.write(b"half")
        raise KeyboardInterrupt

    Path("out.csv").write_text("old")
    monkeypatch.setattr(cluster, "write_frames", interrupted)
    assert run(f"{SHOPS} --out out.csv").status == 130
    assert (Path("out.csv").read_text(), sorted(os.listdir())) == ("old", ["out.csv", "shops.csv"])


def test_predicting_the_training_file_reproduces_its_labels(run):
    long = pd.concat([shops().assign(year=1), shops(6).assign(year=2)]).melt(["year", "shop"])
    long.to_csv("long.csv", index=False, sep=";", decimal=",")
    shape = "--where year=1 --pivot shop,variable,value --scale standard"
    assert run(f"cluster long.csv {shape} -k 3 --out out.csv --model m").status == 0
    assert run("predict m long.csv").out == Path("out.csv").read_text("utf-8")
    assert run("predict m shops.csv").out == Path("out.csv").read_text("utf-8")
    assert run("predict m long.csv --where year=2 --out b.csv --json").json["sizes"] == [3, 2, 1]
    assert_array_equal(gpuclust.load("m").predict("long.csv"), groups())
    assert "would overwrite the input" in run("predict m long.csv --out m").err


@pytest.mark.parametrize("named", [True, False])
def test_predict_takes_an_estimator_saved_from_python(run, named):
    X = shops()[FEATURES]
    model = gpuclust.KMeans(3, random_state=0).fit(X if named else X.to_numpy())
    gpuclust.save(model, "m")
    assert run("predict m shops.csv --out out.csv").status == 0
    assert_array_equal(pd.read_csv("out.csv")["cluster"], model.labels_)


def test_k_auto_puts_its_sweep_in_the_json(run):
    shops(60).to_csv("shops.csv", index=False)
    summary = run("cluster shops.csv -k auto --max-k 5 --scale standard --json").json
    assert (summary["k"], summary["sweep"]["k"]) == (3, [1, 2, 3, 4, 5])


def test_the_demo_shows_device_and_result_and_overwrites_nothing(run, monkeypatch):
    monkeypatch.setattr("gpuclust.report.render", lambda result: f"{len(result.labels)} pixels")
    thumbnail = demo.load_sample_image("china.jpg")[::16, ::16]
    monkeypatch.setattr(demo, "load_sample_image", lambda name: thumbnail)
    Path("gpuclust-demo.html").write_text("mine")
    status, out, _ = run("demo --rows 2000 --device cpu")
    assert (status, out.count("by k-means on cpu in")) == (0, 2)
    assert float(out.split("% of the points")[0].split()[-1]) > 99
    assert Path("gpuclust-demo.html").read_text() == "mine"
    assert Path("gpuclust-demo-2.html").read_text() == "1080 pixels"


def test_the_report_is_written(run):
    assert run(f"{SHOPS} --report report.html").status == 0
    assert "Café 006" in Path("report.html").read_text("utf-8")


def test_help_names_every_method_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "gpuclust", "cluster", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert all(name in done.stdout for name in ("--max-missing", *METHODS))
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert not imported & {"numpy", "pandas", "numba", "sklearn", "pyarrow"}


@pytest.mark.parametrize("method", ["kmeans", "bisecting", "ward", "divisive"])
def test_with_too_few_distinct_rows_predict_still_gives_the_labels_back(run, method):
    Path("two.csv").write_text("a,b\n" + "0.0,2\n3,5\n-0.0,2\n" * 4)
    line = f"cluster two.csv -k 3 --method {method} --model m --out o.csv --distance --json"
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        assert run(line).json["sizes"] == [8, 4]
    assert run("predict m two.csv --distance").out == Path("o.csv").read_text()


def test_the_summary_names_the_features(run):
    assert "Features: sales, margin, visits." in run("cluster shops.csv -k 3 --scale none").out


def test_compressed_standard_input_is_refused_by_name(run):
    for moment in range(0, 2**31, 2**26 + 1):  # which is in the header, and may look like UTF-16
        packed = gzip.compress(Path("shops.csv").read_bytes(), mtime=moment)
        status, _, err = run("cluster - -k 3", packed)
        assert (status, "unpack it" in err) == (1, True), err


@pytest.mark.parametrize(
    "option",
    [
        "--encoding hex",
        "--header-row -1",
        "--covariance x --method gmm",
        "--fuzziness 1 --method fuzzy",
    ],
)
def test_a_bad_value_is_blamed_on_its_option(run, option):
    assert run(f"cluster shops.csv -k 3 {option}").err.startswith(f"Error: {option.split()[0]}")


@pytest.mark.parametrize("method", ["kmeans", "gmm", "fuzzy"])
def test_an_interrupted_run_resumes_from_its_checkpoint(run, monkeypatch, method):
    line = f"cluster shops.csv -k 3 --scale standard --method {method} --distance"
    assert run(f"{line} --out whole.csv").status == 0
    line += " --checkpoint state --out resumed.csv"

    def interrupt(*arguments, **state):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("gpuclust.rows.checkpoint.Checkpoint.remove", interrupt)
        assert run(line).status == 130
    assert not Path("resumed.csv").exists()
    assert "other data or parameters" in run(f"{line} --seed 1").err
    assert run(line).status == 0
    assert Path("resumed.csv").read_bytes() == Path("whole.csv").read_bytes()
    assert not Path("state").exists()


@pytest.mark.parametrize("option", ["--report", "--model"])
def test_only_labels_may_replace_a_table(run, option):
    Path("other.csv").write_text("kept")
    assert "does not write .csv" in run(f"{SHOPS} {option} other.csv").err
    assert Path("other.csv").read_text() == "kept"


def test_an_empty_name_is_not_the_current_folder(run, capsys):
    shops().to_parquet("shops.parquet")
    with pytest.raises(SystemExit, match="1"):
        main(["cluster", "", "-k", "3"])
    assert "is empty" in capsys.readouterr().err


def test_the_error_of_a_table_ends_with_a_command_that_runs(run):
    frame = shops().astype({"margin": object})
    frame.loc[3, "margin"] = "tbd"
    frame.to_csv("shops.csv", index=False)
    status, _, err = run("cluster shops.csv -k 3 --exclude=visit --missing error --out o.csv")
    *problems, command = err.splitlines()
    assert (status, len(problems)) == (1, 6)
    assert run(command.removeprefix("gpuclust ") + " --model m").status == 0
    assert len(pd.read_csv("o.csv")) == 12
    frame.replace("tbd", "soon").to_csv("new.csv", index=False)
    assert run("predict m new.csv").err.endswith("gpuclust predict m new.csv --na soon\n")
