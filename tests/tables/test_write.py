import datetime
import io
from decimal import Decimal

import pandas as pd
import pytest
from python_calamine import CalamineWorkbook

from gpuclust.tables.write import write_frames


def sheet_of(cells):
    write_frames([pd.DataFrame({"x": cells})], [], stream := io.BytesIO(), ".xlsx")
    stream.seek(0)
    rows = CalamineWorkbook.from_filelike(stream).get_sheet_by_index(0, load_merged_cells=False)
    return [row[0] for row in rows.to_python()[1:]]


@pytest.mark.parametrize("text", ["a\0b", "a\uffffb", "a\r\nb", "_x0041_", "=1+1", "é" * 32_767])
def test_a_sheet_gives_any_text_back(text):
    assert sheet_of([text]) == [text]


@pytest.mark.parametrize(
    ("value", "read"),
    [
        (float("inf"), "inf"),
        (10**15 + 1, "1000000000000001"),
        (Decimal("0.12345678901234567"), "0.12345678901234567"),
        (Decimal("1.250"), 1.25),
        (datetime.date(1850, 3, 1), "1850-03-01"),
        (datetime.date(9999, 12, 31), datetime.date(9999, 12, 31)),
    ],
)
def test_what_a_cell_would_change_is_written_as_text(value, read):
    assert sheet_of([value]) == [read]


def test_text_too_long_for_a_cell_is_refused_not_cut():
    with pytest.raises(ValueError, match="row 3, column 'x' has 32,768 characters"):
        sheet_of(["a", "b" * 32_768])


@pytest.mark.parametrize(
    ("column", "lines"),
    [
        (pd.period_range("2020-01", periods=2, freq="M"), ["2020-01", "2020-02"]),
        (pd.cut([1, 7], [0, 5, 10]), ['"(0, 5]"', '"(5, 10]"']),
        ([4006381333931.0, 0.25, 1e300, None], ["4006381333931", "0.25", "1e+300", ""]),
    ],
)
def test_periods_bins_and_long_ids_among_floats_are_written_as_they_read(column, lines):
    write_frames([pd.DataFrame({"x": column})], [], stream := io.BytesIO(), ".csv")
    assert stream.getvalue().decode().splitlines() == ["x", *lines]
