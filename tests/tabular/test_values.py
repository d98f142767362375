import numpy as np
import pandas as pd
import pytest

from fastmlp.tabular.values import (
    AmbiguousValueError,
    infer_kind,
    match_labels,
    to_dates,
    to_numbers,
    to_text,
    usual_spellings,
)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", " ", None, "n/a", "#DIV/0!", "1E3"], [1.5, np.nan, np.nan, np.nan, np.nan, 1000]),
        (["1,234.5", "2,000", "1,00,000"], [1234.5, 2000, 100000]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1\u00a0234,5", "0,125"], [1234.5, 0.125]),
        (["$5", "-$1,200.50", "($3)"], [5, -1200.5, -3]),
        (["5,5 €", "3-", "\u22122", "\uff11\uff12"], [5.5, -3, -2, 12]),
        ([" $-   ", " $   1,200.50 ", " $ (3.00)", "-"], [0, 1200.5, -3, np.nan]),
        (["-   €", "5,50 €"], [0, 5.5]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["12 kg", "1.5 kg"], [12, 1.5]),
        ([1, "2", 2.5], [1, 2, 2.5]),
        (["1.234"], [1.234]),
    ],
)
def test_numbers(cells, expected):
    column = pd.Series(cells, index=[7] * len(cells), name="x")
    assert infer_kind(column) == "number"
    expected = pd.Series(expected, index=column.index, name="x")
    pd.testing.assert_series_equal(to_numbers(column), expected, check_dtype=False)


@pytest.mark.parametrize(
    "cells",
    [["007", "12"], ["$5", "€5"], ["5 kg", "5 g"], ["1", "3+"], ["None", "NA"], ["may"], ["1.2.10"], [None]],
)
def test_text_is_not_taken_for_values(cells):
    assert infer_kind(pd.Series(cells)) == "text"


@pytest.mark.parametrize(
    "cell",
    [
        *("2024-03-14", "2024/3/14", "14/03/2024", "3/14/24", "14.03.2024", "14 March 2024", "Mar 14, 2024"),
        *(
            "14-Mar-24",
            "2024-03-14T05:30:00+05:30",
            "3/14/2024 12:00 AM",
            "2024-03-14 00:00:00 UTC",
            "14/3/24 0:00",
        ),
    ],
)
def test_dates(cell):
    column = pd.Series([cell, "", "1999-12-31"])
    assert infer_kind(column) == "date"
    assert to_dates(column).tolist() == [pd.Timestamp("2024-03-14"), pd.NaT, pd.Timestamp("1999-12-31")]


def test_ambiguous_values_need_an_option():
    numbers, dates = pd.Series(["5", "1,234"], name="x"), pd.Series(["01/02/2024"], name="day")
    with pytest.raises(AmbiguousValueError, match=r"'x', data row 2: '1,234'.*decimal="):
        to_numbers(numbers)
    with pytest.raises(AmbiguousValueError, match=r"'day'.*'01/02/2024'.*dayfirst="):
        to_dates(dates)
    assert [to_numbers(numbers, mark)[1] for mark in ".,"] == [1234, 1.234]
    assert [to_dates(dates, first)[0].month for first in (True, False)] == [2, 1]


@pytest.mark.parametrize(
    "cells", [["13/01/2024", "01/13/2024"], ["2024-01-01", "2024-02-30"], ["2024-01-01", "5"]]
)
def test_wrong_date_is_named(cells):
    with pytest.raises(ValueError, match=f"row 2: '{cells[1]}' is not a date"):
        to_dates(pd.Series(cells))


def test_columns_of_nothing():
    assert to_numbers(pd.Series([None, "?"])).isna().all()
    assert to_dates(pd.Series([np.nan])).isna().all()
    assert to_text(pd.Series([np.nan])).isna().all()


def test_text():
    assert to_text(pd.Series([" a ", "None", "?", "", 7.0, "e\u0301"])).fillna("-").tolist() == [
        *("a", "None", "-", "-", "7", "é")
    ]


def test_match_labels():
    assert match_labels([" <=50k.", ">50K", "other"], ["<=50K", ">50K"]).tolist() == [
        "<=50K",
        ">50K",
        "other",
    ]
    assert match_labels(["a", "A ", "a."], ["a", "A"]).tolist() == ["a", "A", "a."]
    assert match_labels(["1.0", 2.0, "007"], [1, 2, 7]).tolist() == [1, 2, "007"]
    assert match_labels(["TRUE", None], [False, True]).isna().tolist() == [False, True]


@pytest.mark.parametrize("form", ["3/14/{}", "14.03.{}", "14-Mar-{}", "14 March {} 10:30"])
def test_two_digit_years_run_from_1950(form):
    dates = to_dates(pd.Series([form.format(year) for year in ("55", "99", "00", "49")]))
    assert dates.dt.year.tolist() == [1955, 1999, 2000, 2049]


def test_usual_spellings():
    answers = pd.Series(["Yes", "Yes", "Y", "YES", "No", "No", "n", "Maybe", None])
    assert usual_spellings(answers) == {"Y": "Yes", "YES": "Yes", "n": "No"}
    assert usual_spellings(pd.Series(["Aa", "AA", "aa"])) == {}
