"""Single cells, and the inference of how a column of them is written."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fastmlp.tabular import columns
from fastmlp.tabular.inference import forms_of
from fastmlp.tabular.values import CellError, Clock, Dates, Labels, Numbers, moment, spell


def form_of(cells, **options):
    return forms_of(pd.DataFrame({"x": cells}), **options)["x"]


def parsed(cells, **options):
    return columns.parse(pd.Series(cells, name="x"), form_of(cells, **options))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " ", None, "n/a", "#DIV/0!", "1E3"], [1.5, np.nan, np.nan, np.nan, np.nan, 1000]),
        (["1,234.5", "2,000", "1,00,000"], [1234.5, 2000, 100000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "0,125"], [1234.5, 0.125]),
        (["$5", "-$1,200.50", "($3)", "$-.5"], [5, -1200.5, -3, -0.5]),
        (["5,5 €", "3-", "\u22122", "\uff11\uff12", "(4 €)"], [5.5, -3, -2, 12, -4]),
        ([" $-   ", " $   1,200.50 ", " $ (3.00)", "-"], [0, 1200.5, -3, np.nan]),
        (["-   €", "5,50 €"], [0, 5.5]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["12 kg", "1.5KG", "0"], [12, 1.5, 0]),
        (["12 m²", "7 m²"], [12, 7]),
        (["-3.5°C", "20°C"], [-3.5, 20]),
        (["Rs. 500", "Rs.20"], [500, 20]),
        (["USD 5", "USD -7"], [5, -7]),
        ([1, "2", 2.5, "-inf"], [1, 2, 2.5, -np.inf]),
        (["1.234"], [1.234]),
        (["CHF 12.-", "CHF 1'200.50"], [12, 1200.5]),
        (["$1,234/month", "$80/month"], [1234, 80]),
        (["6.5/10", "8/10"], [6.5, 8]),
        (["6.5 l/100km"], [6.5]),
        (["1.200", "950", "875", "101", "2.635"], [1200, 950, 875, 101, 2635]),
        (["1.200", "999", "2.635"], [1.2, 999, 2.635]),
        (["1 days 00:00:30", "P0DT1H0M0S"], [86430, 3600]),
    ],
)
def test_numbers(cells, expected):
    np.testing.assert_array_equal(parsed(cells), expected)


@pytest.mark.parametrize(
    "cells",
    [
        *(["007", "12"], ["$5", "€5"], ["5 kg", "5 g"], ["1", "3+"], ["None", "NA"], ["may"], ["1.2.10"]),
        *(
            [None],
            ["3G", "4G"],
            ["800", "1.5k"],
            ["A-1", "A-2"],
            ["Q1", "Q2"],
            ["1-5", "6-9"],
            ["1_000"],
            ["TRUE", "FALSE"],
        ),
    ],
)
def test_text_is_not_taken_for_values(cells):
    assert form_of(cells) is None


@pytest.mark.parametrize("unit", ["W", "Wh", "J", "\u2126"])
@pytest.mark.parametrize(("ours", "other"), ["mM", "Mm"])
def test_milli_is_not_mega(unit, ours, other):
    form = form_of([f"1.5 {ours}{unit}", f"2{ours}{unit}"])
    assert form.parse(f"7 {ours}{unit.upper()}") == 7
    with pytest.raises(CellError, match="another unit"):
        form.parse(f"7 {other}{unit}")
    assert Labels([ours + unit]).find(other + unit) == 0  # a word, with no number, matches in any case


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-14", "2024/3/14", "14/03/2024", "3/14/24", "14.03.2024", "14 March 2024", "Mar 14, 2024"),
        *("14-Mar-24", "2024-03-14T00:00:00+05:30", "3/14/2024 12:00 AM", "2024-03-14 00:00:00 UTC"),
        *("2024年3月14日", "March 14th, 2024", "14. 03. 2024", "2024_03_14", "20240314-000000"),
        *("14/3/24 0:00", "20240314T000000", "Thursday, March 14, 2024", np.datetime64("2024-03-14", "ns")),
    ],
)
def test_dates(cell):
    found = parsed([cell, "", "1999-12-31"]).astype("M8[us]")
    np.testing.assert_array_equal(found, np.array(["2024-03-14", "NaT", "1999-12-31"], "M8[us]"))


def test_the_calendar_agrees_with_pandas():
    times = pd.date_range("1890", "2110", freq="1001min", unit="us")
    found = columns.calendar(times.asi8.astype(float))[1:]
    expected = times.day_of_year, times.day, times.day_of_week, times.hour + times.minute / 60
    np.testing.assert_allclose(found, expected, atol=1e-9)


def test_ambiguous_values_need_an_option():
    with pytest.raises(CellError, match=r"'x', data row 2: '1,234' may have a decimal mark"):
        parsed(["5", "1,234"])
    with pytest.raises(CellError, match=r"'01/02/2024' may have the day or the month first"):
        parsed(["01/02/2024"])
    assert [parsed(["1,234"], decimal=mark)[0] for mark in ".,"] == [1234, 1.234]
    assert [moment("01/02/2024", first).month for first in (True, False)] == [2, 1]


@pytest.mark.parametrize(
    ("form", "cells"),
    [
        (Numbers("."), ["3,400", "12,50"]),
        (Numbers(), ["3.400", "12,50"]),
        (Dates(False), ["1/2/2024", "14/3/2024"]),
    ],
)
def test_a_cell_that_reads_both_ways_is_refused_beside_proof_of_the_other_way(form, cells):
    assert all(np.isfinite(form.parse(cell)) for cell in cells)
    with pytest.raises(CellError, match=f"row 1: '{cells[0]}' may have"):
        columns.parse(pd.Series(cells), form)


@pytest.mark.parametrize("cell", ["2024-02-30", "5", "2024-01-01 25:00"])
def test_wrong_date_is_named(cell):
    with pytest.raises(CellError, match=f"row 2: '{cell}' is not a date"):
        columns.parse(pd.Series(["2024-01-01", cell]), Dates())


def test_text():
    cells = [" a ", "None", "?", 7.0, "e\u0301", None, pd.NA, pd.NaT, np.nan]
    assert list(map(spell, cells)) == ["a", "None", "", "7", "é", "", "", "", ""]


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (["<=50K", ">50K"], [" <=50k.", ">50K", "other"], [0, 1, -1]),
        (["a", "A"], ["a", "A ", "a."], [0, 1, -1]),
        (["01002", "7"], [1002, 1002.0, "007"], [0, 0, 1]),
        (["FALSE", "TRUE"], [1, 0.0, True, np.False_], [1, 0, 1, 0]),
        (["0.1", "0.3"], [np.float32(0.1), float(np.float32(0.3)), 0.2], [0, 1, -1]),
        (["3.1", "3.10"], ["3.10", "3.1"], [1, 0]),
    ],
)
def test_labels_match_in_any_type(labels, cells, expected):
    assert list(map(Labels(labels).find, cells)) == expected


@pytest.mark.parametrize("form", ["3/14/{}", "14.03.{}", "14-Mar-{}", "14 March {} 10:30"])
def test_two_digit_years_run_from_1950(form):
    assert [moment(form.format(year), None).year for year in ("55", "99", "00", "49")] == [
        1955,
        1999,
        2000,
        2049,
    ]


PIECES = [*"0159.,-+()' e$%<:/tz", "kg", "000", "12", "2024", "mar", "\u0663", "\u00b2", "_"]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join), st.sampled_from([None, "", ".", ","]))
def test_any_text_is_read_or_refused_and_the_short_cut_changes_nothing(cell, decimal):
    def outcome(form, text):
        try:
            return repr(form.parse(text))
        except CellError:
            return "refused"

    for form in (Numbers(decimal), Numbers(decimal, "kg"), Numbers(decimal, "$"), Dates(zone="UTC"), Clock()):
        assert outcome(form, cell) == outcome(form, f"\t{cell}")  # a tab rules out the short cuts
