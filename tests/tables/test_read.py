import bz2
import datetime
import gzip
import io
import lzma
import zipfile
from decimal import Decimal

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from numpy.testing import assert_array_equal

from gpuclust import tables
from gpuclust.tables.read import open_table
from gpuclust.tables.table import Reading
from tests.tables.samples import FEATURES, prepared, saved, shops

# A short file is read as one column of cells, and a long one column by column.
short_and_long = pytest.mark.parametrize("n_rows", [12, 150])


def csv(frame, **options):
    return frame.to_csv(**{"index": False, "lineterminator": "\n"} | options)


def spelled(frame, **forms):
    return frame.assign(**{name: frame[name].map(form) for name, form in forms.items()})


def swapped(text):
    return text.translate(str.maketrans(",.", ".,"))


def with_line(text, position, line):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:position], line + "\n", *lines[position:]])


def totals(frame, label):
    return ",".join([label, *(str(round(frame[name].sum(), 2)) for name in FEATURES)])


FORMS = {
    "clean": csv,
    "semicolons": lambda f: csv(f, sep=";"),
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "spaces": lambda f: csv(f, sep=" "),
    "space after separator": lambda f: csv(f, quoting=2).replace(",", ", "),
    "separator hint": lambda f: "sep=;\n" + csv(f, sep=";"),
    "all quoted": lambda f: csv(f, quoting=1),
    "decimal commas": lambda f: csv(f, sep=";", decimal=","),
    "quoted decimal commas": lambda f: csv(f, decimal=","),
    "Windows line ends": lambda f: csv(f, lineterminator="\r\n"),
    "old Mac line ends": lambda f: csv(f, lineterminator="\r"),
    "byte-order mark": lambda f: csv(f).encode("utf-8-sig"),
    "UTF-16": lambda f: csv(f, sep="\t").encode("utf-16"),
    "Windows-1252": lambda f: csv(f).encode("cp1252"),
    "title": lambda f: "Shops, by sales\n\n" + csv(f),
    "padded title": lambda f: "Shops 2024,,,\nExported,2024-01-31,,\n,,,\n" + csv(f),
    "group names": lambda f: ",money,money,people\n" + csv(f),
    "units": lambda f: with_line(csv(f), 1, ",EUR,%,-"),
    "blank rows": lambda f: with_line(with_line(csv(f), 4, ""), 8, ",,,") + "\n\n",
    "line of spaces": lambda f: with_line(csv(f), 4, "  "),
    "trailing separators": lambda f: csv(f).replace("\n", ",\n"),
    "totals": lambda f: csv(f) + totals(f, "Total"),
    "averages": lambda f: csv(f) + "Average," + ",".join(f"{x:.1f}" for x in f[FEATURES].mean()),
    "totals first": lambda f: with_line(csv(f), 1, totals(f, "All shops")),
    "subtotals": lambda f: with_line(csv(f), 5, totals(f[:4], "Subtotal")) + totals(f, "Total"),
    "group totals": lambda f: (
        with_line(csv(f), 5, totals(f[:4], "North Total"))
        + f"{totals(f[4:], 'South Total')}\n{totals(f, 'Grand Total')}"
    ),
    "totals never computed": lambda f: csv(f) + "Total,,,",
    "totals of more rows": lambda f: csv(f) + "TOTAL,9e9,30,900",
    "no name for the ids, as in R": lambda f: csv(f, sep="\t").removeprefix("shop\t"),
    "comments": lambda f: "# a, b, c, d\n" + csv(f),
    "footnotes": lambda f: csv(f) + totals(f, "Sum") + "\n\nPreliminary\nSource: our books\n",
    "currency": lambda f: csv(spelled(f, sales="${:,.2f}".format, visits="{:,}".format)),
    "per cent": lambda f: csv(spelled(f, margin="{} %".format)),
    "euros": lambda f: swapped(
        csv(spelled(f, sales="{:,.2f}\xa0€".format, visits="{:,}".format), sep=";")
    ),
    "accounting": lambda f: csv(spelled(f, sales=lambda x: f"({-x})" if x < 0 else x)),
    "typeset": lambda f: csv(
        spelled(f, sales=lambda x: f"{x:,}".replace(",", "\u202f").replace("-", "−"))
    ),
}


@short_and_long
@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_people_save_it_reads_as_the_clean_one(tmp_path, form, n_rows):
    frame = shops(n_rows)
    ids, features, _ = prepared(saved(tmp_path, FORMS[form](frame)))
    assert ids == frame["shop"].tolist()
    assert list(features) == FEATURES
    assert_array_equal(features, frame[FEATURES])


@pytest.mark.parametrize("form", ["clean", "blank rows", "old Mac line ends", "UTF-16"])
def test_a_file_of_many_blocks_keeps_its_order(tmp_path, form):
    frame = shops(30_000)
    ids, features, _ = prepared(saved(tmp_path, FORMS[form](frame)))
    assert ids == frame["shop"].tolist()
    assert_array_equal(features, frame[FEATURES])


def test_an_accent_far_into_a_file_is_decoded(tmp_path):
    frame = shops(9000).assign(shop=[f"s{n}" for n in range(8999)] + ["Zoë"])
    assert prepared(saved(tmp_path, csv(frame), encoding="cp1252"))[0][-1] == "Zoë"


def test_other_encodings_can_be_named(tmp_path):
    path = saved(tmp_path, "city,x\nМосква,1.5\nТверь,2.5\n", encoding="cp1251")
    assert "--encoding" in prepared(path)[2]
    assert prepared(path, encoding="cp1251")[0] == ["Москва", "Тверь"]
    with pytest.raises(ValueError, match="is not utf-8 text"):
        prepared(path, encoding="utf-8")


@short_and_long
@pytest.mark.parametrize("separator", [",", ";", " "])
def test_without_a_header_the_first_row_is_data(tmp_path, n_rows, separator):
    frame = shops(n_rows)[FEATURES]
    decimal = "," if separator == ";" else "."
    path = saved(tmp_path, csv(frame, header=False, sep=separator, decimal=decimal))
    ids, features, notes = prepared(path)
    assert_array_equal(features, frame)
    assert ids == list(range(n_rows))
    assert "no header" in notes


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("country,2010,2011", ["2010", "2011"]),
        (",0,1", ["0", "1"]),
        ("x,age,2020", ["age", "2020"]),
    ],
)
def test_numbers_can_be_column_names(tmp_path, header, names):
    ids, features, _ = prepared(saved(tmp_path, f"{header}\na,5,7\nb,6,9\nc,2,3\n"))
    assert (ids, list(features)) == (["a", "b", "c"], names)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price\n1,5\n2,25\n", {"price": [1.5, 2.25]}),
        ("price\n1 500\n2 500\n", {"price": [1500, 2500]}),
        ("unit price\n1.5\n2\n", {"unit price": [1.5, 2]}),
        ("# x y\n1e0 2\n3 4.5\n", {"x": [1, 3], "y": [2, 4.5]}),
        ("By,Ann\nRows,3\n\nx,y\n1,2\n3,4\n5,9\n", {"x": [1, 3, 5], "y": [2, 4, 9]}),
        ("1,2\n1.5,1.8\n5.5,8.5\n", {"x1": [1, 1.5, 5.5], "x2": [2, 1.8, 8.5]}),
        ("a,1950\nb,3500\nc,700\n", {"x2": [1950, 3500, 700]}),
        (",2.5\n1,2\n4,5\n", {"x1": [2.5, 1, 4], "x2": [2.5, 2, 5]}),
        ("0,1\n0.5,1.5\n2.5,3.5\n", {"0": [0.5, 2.5], "1": [1.5, 3.5]}),
    ],
)
def test_narrow_tables_lose_no_row_and_gain_no_column(tmp_path, text, expected):
    assert prepared(saved(tmp_path, text), missing="mean")[1].to_dict("list") == expected


def test_the_header_row_can_be_stated(tmp_path):
    path = saved(tmp_path, "3,9\n1,2\n4,4\n")
    assert prepared(path)[1].shape == (3, 2)
    assert prepared(path, header_row=1)[1].to_dict("list") == {"3": [1, 4], "9": [2, 4]}


def zipped(content):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("shops.csv", content)
    return buffer.getvalue()


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zst": lambda content: pa.compress(content, "zstd", asbytes=True),
}


@pytest.mark.parametrize("ending", PACKERS)
def test_compressed_files_are_read_and_truncated_ones_refused(tmp_path, ending):
    frame = shops(150)
    packed = PACKERS[ending](csv(frame).encode())
    assert_array_equal(prepared(saved(tmp_path, packed, f"t.csv.{ending}"))[1], frame[FEATURES])
    with pytest.raises(ValueError, match="damaged"):
        prepared(saved(tmp_path, packed[:-40], f"t.csv.{ending}"))


@short_and_long
@pytest.mark.parametrize("cell", ["about 12", "1.2.3", "12,5", "inf", "1e999", "10²", "<5"])
def test_a_bad_cell_is_named_and_never_drops_its_column(tmp_path, n_rows, cell):
    frame = shops(n_rows).astype({"margin": object})
    frame.loc[n_rows - 3, "margin"] = cell
    with pytest.raises(ValueError, match=f"row {n_rows + 1}, column 'margin'"):
        prepared(saved(tmp_path, "Title\n\n" + csv(frame)), missing="mean")


def test_a_bad_cell_in_the_first_row_is_not_taken_for_a_header(tmp_path):
    with pytest.raises(ValueError, match="row 2, column 'x'"):
        prepared(saved(tmp_path, "name,x\na,oops\nb,2.5\nc,3.5\nd,1\n"))
    with pytest.raises(ValueError, match="row 2, column 'x'"):
        prepared(saved(tmp_path, "name,x,y\na,oops,\nb,2.5,1\nc,3.5,2\nd,1,7\n"))


@pytest.mark.parametrize("cells", [("$5", "$6", "€7"), ("5%", "6%", "0.07")])
def test_mixed_units_are_refused(cells):
    with pytest.raises(ValueError, match="row 2, column 'x'"):
        prepared(pd.DataFrame({"x": cells}))


@short_and_long
def test_a_row_of_missing_marks_is_not_a_blank_row(tmp_path, n_rows):
    text = with_line(csv(shops(n_rows)[["sales", "margin"]]), n_rows - 1, "NA,NA")
    with pytest.raises(ValueError, match=f"2 missing values.*row {n_rows},"):
        prepared(saved(tmp_path, text))


@short_and_long
@pytest.mark.parametrize(
    ("line", "message"), [("x,1,5,2,3", "has 5 cells"), ('"x,1.5,2,3', "unclosed quote")]
)
def test_a_broken_row_is_named(tmp_path, n_rows, line, message):
    with pytest.raises(ValueError, match=f"row {n_rows - 1} of table.csv.*{message}"):
        prepared(saved(tmp_path, with_line(csv(shops(n_rows)), n_rows - 2, line)))


def test_an_ambiguous_mark_is_not_guessed(tmp_path):
    path = saved(tmp_path, "name;x\na;1.234\nb;2.500\nc;17\n")
    with pytest.raises(ValueError, match=r"row 2, column 'x'.*--decimal"):
        prepared(path)
    assert prepared(path, decimal=",")[1]["x"].tolist() == [1234, 2500, 17]
    assert prepared(path, decimal=".")[1]["x"].tolist() == [1.234, 2.5, 17]


@short_and_long
@pytest.mark.parametrize("separator", [";", "\t"])
def test_a_late_point_among_whole_numbers_groups_thousands(tmp_path, n_rows, separator):
    rows = [f"s{n};{n % 5};{n % 7},5" for n in range(n_rows)]
    text = "\n".join(["shop;visits;margin", *rows, "z;1.234;2,5"]).replace(";", separator)
    assert prepared(saved(tmp_path, text))[1]["visits"].iloc[-1] == 1234


def test_a_late_unit_is_still_read(tmp_path):
    features = prepared(saved(tmp_path, csv(shops(150)) + "z,$5,1.5,2"))[1]
    assert features["sales"].tolist() == [*shops(150)["sales"], 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n,x\na,\nb,tbd\n" + "c,1.5\n" * 6, "row 3, column 'x'"),
        ("n,x,y\n" + "a,1.5,2\n" * 9 + "\nn,u,v\nb,1,2\n", "row 12, column 'x'"),
        ("n,x\na,1,5\nb,2,5\nc,3,25\n", "row 2 of table.csv has 3 cells"),
    ],
)
def test_what_follows_the_header_does_not_displace_it(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        prepared(saved(tmp_path, text), missing="mean", separator=",")


def test_a_category_called_total_stays_with_a_note(tmp_path):
    path = saved(tmp_path, "sex,x\n" + "F,1.5\nM,2.5\nTotal,4\n" * 3)
    ids, _, notes = prepared(path, id="sex")
    assert (len(ids), "--where 'sex!=Total'" in notes) == (9, True)
    assert prepared(path, where="sex=Total")[1]["x"].tolist() == [4, 4, 4]


@short_and_long
def test_codes_and_coded_dates_are_not_measurements(tmp_path, n_rows):
    noise = np.random.default_rng(0).integers(0, 9000, n_rows)
    codes = {"PLZ": 10115 + noise, "Mobile": 1510000 + noise, "serial": 7 * 10**11 + noise}
    codes |= {"Year": 2019 + noise % 5, "month": 202301 + noise % 12}
    frame = shops(n_rows).assign(**codes, time=noise % 90)
    for data in frame, saved(tmp_path, csv(frame)):
        _, features, notes = prepared(data)
        assert list(features) == [*FEATURES, "time"]
        assert all(name in notes for name in codes)


def test_a_company_called_total_stays():
    frame = pd.DataFrame({"firm": ["BP", "Eni", "Shell", "Total"], "x": [5.0, 3, 9, 7], "y": 2010})
    assert prepared(frame)[0] == ["BP", "Eni", "Shell", "Total"]


def test_a_last_row_with_no_figures_is_missing_not_a_footnote(tmp_path):
    with pytest.raises(ValueError, match="3 missing values"):
        prepared(saved(tmp_path, csv(shops()) + "New shop,,,\n"))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "a,b\n", "no rows"),
        ("t.csv", "a,b\nx,y\nz,w\n", "no column of measurements"),
        ("t.csv", bytes(range(256)) * 9, "not text"),
        ("t.json", "x", "save t.json as"),
        *[(f"t.{ending}", "x,y\n1,2\n", "damaged") for ending in ("xlsx", "xls", "parquet", "npy")],
    ],
)
def test_what_is_no_table_is_refused(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        prepared(saved(tmp_path, content, name))


def test_a_table_is_found_on_another_sheet_and_away_from_the_corner(tmp_path):
    frame, path = shops(), tmp_path / "book.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Shops", "Version", 2]}).to_excel(
            book, sheet_name="Cover", index=False
        )
        frame.to_excel(book, sheet_name="Data", index=False, startrow=3, startcol=2)
        book.sheets["Data"]["A1"] = "Our shops"
        frame[:7].to_excel(book, sheet_name="Older", index=False)
    ids, features, notes = prepared(path)
    assert ids == frame["shop"].tolist()
    assert_array_equal(features, frame[FEATURES])
    assert "Data" in notes
    assert len(prepared(path, sheet="older")[0]) == len(prepared(path, sheet=3)[0]) == 7
    with pytest.raises(ValueError, match="it has Cover, Data, Older"):
        prepared(path, sheet="Newer")


def test_a_sheets_padded_ids_keep_their_zeros(tmp_path):
    book = openpyxl.Workbook()
    for row in ("agent", "x"), (7, 1.125), (12, 2.375), (9, 3.625):
        book.active.append(row)
        book.active.cell(book.active.max_row, 1).number_format = "000"
    book.save(tmp_path / "t.xlsx")
    ids, features, _ = prepared(tmp_path / "t.xlsx")
    assert (ids, features["x"].tolist()) == (["007", "012", "009"], [1.125, 2.375, 3.625])


def test_a_sheet_may_mix_stored_numbers_with_typed_ones(tmp_path):
    path = tmp_path / "t.xlsx"
    pd.DataFrame({"stored": [1.125, 2.375], "typed": ["1,5", "2,25"]}).to_excel(path, index=False)
    assert prepared(path)[1].to_numpy().tolist() == [[1.125, 1.5], [2.375, 2.25]]
    pd.DataFrame({"stored": [1.5, 2.375], "typed": ["1,500", "2,250"]}).to_excel(path, index=False)
    assert prepared(path, decimal=",")[1].to_numpy().tolist() == [[1.5, 1.5], [2.375, 2.25]]


def test_dollars_are_grouped_by_commas():
    assert prepared(pd.DataFrame({"x": ["$1,200", "$9,100"]}))[1]["x"].tolist() == [1200, 9100]


def test_parquet_keeps_its_index_and_unpacks_embeddings(tmp_path):
    frame, path = shops(), tmp_path / "t.parquet"
    frame.set_index("shop").to_parquet(path)
    assert prepared(path)[0] == frame["shop"].tolist()
    vectors = frame[FEATURES].to_numpy(np.float32)
    pyarrow.parquet.write_table(pa.table({"id": range(5, 17), "v": list(vectors)}), path)
    ids, features, _ = prepared(path)
    assert ids == list(range(5, 17))
    assert_array_equal(features.to_numpy(), vectors, strict=True)


def test_every_column_of_an_array_is_a_feature(tmp_path):
    X = np.column_stack([np.arange(40), np.arange(40) % 3]).astype(np.float16)
    np.save(tmp_path / "x.npy", X)
    assert_array_equal(prepared(tmp_path / "x.npy")[1].to_numpy(), X, strict=True)


@short_and_long
@pytest.mark.parametrize(
    "below",
    [",$,-,-", "Shop name,Sales in $,Margin,Visits\n{1},{2},{3},{4}", "name,USD,,count"],
)
def test_rows_without_numbers_below_the_names_belong_to_the_header(tmp_path, n_rows, below):
    frame = shops(n_rows)
    features = prepared(saved(tmp_path, with_line(csv(frame), 1, below)))[1]
    assert features.to_dict("list") == frame[FEATURES].to_dict("list")


def test_only_a_row_that_is_labelled_as_a_summary_is_dropped(tmp_path):
    frame = shops()
    assert len(prepared(saved(tmp_path, csv(frame) + totals(frame, "Oslo")))[0]) == 13
    averages = f"League Average,,{frame['margin'].mean():.0f},{frame['visits'].mean():.0f}"
    assert len(prepared(saved(tmp_path, csv(frame) + averages))[0]) == 12
    frame.loc[12] = ["Total", *frame[FEATURES].sum()]
    frame.to_parquet(tmp_path / "t.parquet")
    assert len(prepared(frame)[0]) == len(prepared(tmp_path / "t.parquet")[0]) == 13


@short_and_long
def test_quoted_cells_keep_their_separators_and_line_breaks(tmp_path, n_rows):
    frame = shops(n_rows)
    frame.loc[[1, n_rows - 2], "shop"] = 'two\nlines, "quoted"', "long, " * 30_000 + "end"
    for text in csv(frame), csv(frame, quoting=1).replace('","', '", "'):
        assert prepared(saved(tmp_path, text))[0] == frame["shop"].tolist()


def test_the_words_of_long_quoted_texts_do_not_pass_for_cells(tmp_path):
    texts = ["some words, " * (600 + n) for n in range(8)]
    frame = pd.DataFrame({"x": np.arange(8) / 2, "body": texts})
    assert prepared(saved(tmp_path, csv(frame)))[1].to_dict("list") == {"x": frame["x"].tolist()}


@short_and_long
@pytest.mark.parametrize(("separator", "mark"), [(";", ","), (", ", ".")])
def test_only_a_column_with_an_odd_cell_is_parsed_as_text(tmp_path, n_rows, separator, mark):
    rows = [["a", "b", "c"], *[[f"{n}{mark}5", "nan", f"2{mark}25"] for n in range(n_rows)]]
    rows[1][1], rows[-1][2] = f"1{mark}5", "3 €"
    path = saved(tmp_path, "\n".join(map(separator.join, rows)))
    table = open_table(path, Reading(), lambda name: False)
    assert [table.holds_numbers(name) for name in "abc"] == [True, True, False]
    assert table.numbers("c").tolist() == [2.25] * (n_rows - 1) + [3]


def test_texts_saved_with_the_index_of_pandas_have_a_header(tmp_path):
    frame = pd.DataFrame({"body": ["Late delivery", "Delivery was late", "My card", "No card"]})
    result = tables.cluster(saved(tmp_path, frame.to_csv()), 2, text="body")
    assert result.labels.tolist() == [0, 0, 1, 1]


@short_and_long
def test_kept_columns_are_spelled_as_in_the_file(tmp_path, n_rows):
    frame = spelled(shops(n_rows), margin="{:.3f}".format)
    path = saved(tmp_path, FORMS["blank rows"](frame))
    result = tables.cluster(path, 2, keep_columns=True, scale="none", where="sales>0")
    assert result.table["margin"].tolist() == frame["margin"][frame["sales"] > 0].tolist()


def test_a_quote_left_open_in_the_last_column_swallows_no_rows(tmp_path):
    text = with_line(csv(shops(150)[["sales", "shop"]]), 140, '5.5,"open')
    with pytest.raises(ValueError, match=r"row 141 .*unclosed quote"):
        prepared(saved(tmp_path, text))


def test_tabs_may_line_cells_up_and_win_over_commas(tmp_path):
    features = prepared(saved(tmp_path, "1.5\t\t2\n10.25\t3\n7\t\t4.5\n"))[1]
    assert features.to_numpy().tolist() == [[1.5, 2], [10.25, 3], [7, 4.5]]
    ids, features, _ = prepared(saved(tmp_path, "a,b,c\tx\nA,T,1\t1.5\nA,T,2\t2.5\n"))
    assert (ids, features["x"].tolist()) == (["A,T,1", "A,T,2"], [1.5, 2.5])


def test_one_value_with_a_minus_after_it_is_ambiguous_but_several_are_debits():
    with pytest.raises(ValueError, match="row 1, column 'x': '2,500-'"):
        prepared(pd.DataFrame({"x": ["9100.5", "2,500-", "3000", "2,500-"]}))
    assert prepared(pd.DataFrame({"x": ["9", "2-", "3.5-"]}))[1]["x"].tolist() == [9, -2, -3.5]


VECTORS = np.array([[0.5, -1e-7, 3], [4, 5.25, 6], [7, 8, 9]])


@pytest.mark.parametrize("form", [str, np.ndarray.tolist, lambda v: str(v.tolist())])
def test_vectors_are_features_and_are_kept_as_one_column(tmp_path, form):
    frame = pd.DataFrame({"name": list("abc"), "v": list(map(form, VECTORS)), "n": [1.5, 2, 3]})
    frame.to_parquet(tmp_path / "t.parquet")
    for data in frame, tmp_path / "t.parquet", saved(tmp_path, csv(frame)):
        result = tables.cluster(data, 2, keep_columns=True)
        assert_array_equal(result.features, VECTORS)
        assert list(result.table) == ["name", "cluster", "v", "n"]
        for name in "out.csv", "out.parquet", "out.xlsx":
            result.write(tmp_path / name)
            assert_array_equal(prepared(tmp_path / name)[1], VECTORS)


def test_uneven_lists_are_an_error_only_if_they_are_features():
    frame = pd.DataFrame({"x": [1.5, 2], "tags": [[1, 2], [3]]})
    with pytest.raises(ValueError, match="list of 1 values at row 1, column 'tags'"):
        prepared(frame)
    assert list(prepared(frame, exclude="tags")[1]) == ["x"]


def test_typed_values_are_not_read_again_as_text(tmp_path):
    columns = {
        "kg": [Decimal("1.250"), Decimal("2.500")],
        "size": ["0,5", "1,5"],
        "until": [datetime.date(1970, 1, 3), datetime.date(9999, 12, 31)],
        "at": [datetime.datetime(1970, 1, 1, 12), datetime.datetime(9999, 12, 31)],
    }
    pyarrow.parquet.write_table(pa.table(columns), path := tmp_path / "t.parquet")
    last = (datetime.date.max - datetime.date(1970, 1, 1)).days
    for data in path, pd.DataFrame(columns, dtype=object), pa.table(columns):
        features = prepared(data, columns="kg,until,at")[1]
        assert features.to_numpy().tolist() == [[1.25, 2, 0.5], [2.5, last, last]]
    assert list(prepared(path)[1]) == ["kg"]
    assert prepared(pd.DataFrame({"x": [1.125, "2,5"]}))[1]["x"].tolist() == [1.125, 2.5]


def test_merged_cells_hold_for_all_their_rows(tmp_path):
    frame = shops().assign(region=["N"] * 5 + ["S"] * 7).set_index(["region", "shop"])
    frame.to_excel(tmp_path / "t.xlsx")
    assert prepared(tmp_path / "t.xlsx", where="region=S")[0] == shops()["shop"][5:].tolist()


def test_a_formula_without_a_stored_value_is_named_as_the_cause(tmp_path):
    frame = shops().assign(twice=[f"=2*B{n + 2}" for n in range(12)])
    frame.to_excel(tmp_path / "t.xlsx", index=False)
    with pytest.raises(ValueError, match="row 2, column 'twice' is a formula with no stored value"):
        prepared(tmp_path / "t.xlsx", missing="mean")
    assert list(prepared(tmp_path / "t.xlsx", exclude="twice")[1]) == FEATURES


def test_text_held_as_views_is_read_like_other_text():
    frame = shops(300).assign(kind=list("ab") * 150)
    views = {name: pa.array(frame[name].tolist(), pa.string_view()) for name in ("shop", "kind")}
    ids, features, _ = prepared(pa.table({**frame[FEATURES], **views}), where="kind=b")
    assert ids == frame["shop"][1::2].tolist()
    assert_array_equal(features, frame[FEATURES][1::2])


@pytest.mark.parametrize(
    "rows",
    [
        "Aldi,4,100,30\nAll Saints,4,250,70\nBoots,7,300,44\nCoop,9,120,35\n",
        "Aldi,1,100,30\nBoots,2,300,44\nTotal Wine,3,250,70\nCoop,3,120,35\n",
        "Alien,117,8.5,1\nCats,80,2.8,3\nMean Girls,97,6.1,2\nJaws,94,7.1,2\n",
    ],
)
def test_a_name_like_a_summary_stays_when_its_figures_agree_only_by_chance(tmp_path, rows):
    assert len(prepared(saved(tmp_path, "name,a,b,c\n" + rows))[0]) == 4


def test_the_total_of_a_group_of_one_row_is_left_out(tmp_path):
    rows = "Aldi,4,0\nEast Total,4,0\nBoots,7,3\nCoop,9,1\nWest Total,16,4\n"
    assert prepared(saved(tmp_path, "name,a,b\n" + rows))[0] == ["Aldi", "Boots", "Coop"]


def test_a_declared_code_is_missing_among_typed_dates_and_categories():
    days = pd.to_datetime(["1900-01-01", "1970-01-03", "1970-01-05", "1970-01-07"])
    frame = pd.DataFrame({"since": days, "tier": [-9, 1, 2, np.nan], "x": [1.5, 2, 3, 4]})
    options = {"include": "since", "categories": "tier", "missing": "mean,category"}
    features = prepared(frame, na=[-9, "1900-01-01"], **options)[1]
    assert features["since"].tolist() == [4, 2, 4, 6]
    assert features["tier=(missing)"].tolist() == [1, 0, 0, 1]


def test_customer_numbers_with_gaps_name_the_rows_but_a_household_size_is_a_feature():
    frame = pd.DataFrame({"Customer": np.arange(10) ** 3, "household": [1, 4] * 5})
    ids, features, _ = prepared(frame)
    assert (ids, list(features)) == (frame["Customer"].tolist(), ["household"])


def test_an_index_that_repeats_does_not_number_the_rows():
    part = pd.DataFrame({"x": [1.5, 2.5]})
    assert prepared(pd.concat([part, part]))[0] == [0, 1, 2, 3]
