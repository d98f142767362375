"""Tables as they come: how the estimators read columns, and keep that in a file."""

import datetime
import decimal
import gzip
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import fastmlp
from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.io import files
from fastmlp.tabular import learning

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def batches_are_read_by_column(monkeypatch):
    monkeypatch.setattr("fastmlp.tabular.schema.FEW_ROWS", 32)


def learn(cells, target=None):
    """How a column is read beside one that is always of use, and its cells so read."""
    frame = pd.DataFrame({"a": cells, "b": np.arange(len(cells)) / 7})
    target = np.zeros(len(cells)) if target is None else np.asarray(target, float)
    schema, parts = learning.learn(frame, True, target[:, None])
    return schema.columns[0], parts[0]


def orders(rows, seed):
    """A table of every kind of column, and a target to which each that is read adds its own term."""
    rng = np.random.default_rng(seed)
    shop, size = rng.integers(80, size=rows), rng.integers(1, 40, rows)
    fillers = rng.integers(40, size=(rows, 2))
    X = pd.DataFrame(
        {
            "order_id": rng.permutation(rows),
            "token": [f"t{n:x}" for n in rng.integers(2**40, size=rows)],
            "price": np.where(rng.random(rows) < 0.2, np.nan, rng.lognormal(0, 2, rows)),
            "colour": rng.choice(["red", "green", "blue"], rows),
            "shop": [f"shop{n}" for n in shop],
            "gift": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(1000, size=rows), "D"),
            "note": [f"w{a} {rng.choice(['late', 'early'])} w{b}" for a, b in fillers],
            "size": [str(n) if n < 30 else "30+" for n in size],
            "country": "NZ",
            "blank": np.nan,
        }
    )
    terms = [X.price.isna(), X.price > 1, X.colour == "red", shop % 2, X.gift, X.day.dt.day_of_week > 4]
    return X, np.sum([*terms, X.note.str.contains("late"), size > 15], axis=0, dtype=float)


@pytest.fixture(scope="module")
def model():
    return TabularRegressor().fit(*orders(1000, 0))


@pytest.fixture
def X():
    return orders(100, 1)[0]


def test_says_how_it_read_each_column(model):
    assert model.columns_ == {
        "order_id": "ignored: looks like an id",
        "token": "ignored: looks like an id",
        "price": "number",
        "colour": "category (3 values)",
        "shop": "category (80 values)",
        "gift": "yes or no",
        "day": "date",
        "note": "text (42 words)",
        "size": "mostly numbers, but also '>'",
        "country": "ignored: constant",
        "blank": "ignored: empty",
    }


def test_learns_from_every_kind_of_column(model):
    X, y = orders(500, 1)
    assert np.mean((model.predict(X) - y) ** 2) < 0.1  # to miss any one term costs more than 0.12


SAME = {
    "reordered": lambda X: X[X.columns[::-1]],
    "extra column": lambda X: X.assign(more=1),
    "without the ignored": lambda X: X.drop(columns=["order_id", "country"]),
    "repeated index": lambda X: X.set_axis([7] * len(X)),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
    "dict": lambda X: X.to_dict("list"),
    "dicts": lambda X: X.to_dict("records"),
    "named tuples": lambda X: list(X.iloc[:, ::-1].itertuples()),
    "series": lambda X: [row for _, row in X.iloc[:, ::-1].iterrows()],
    "structured": lambda X: X.to_records(index=False),
    "polars": pl.from_pandas,
    "lazy polars": lambda X: pl.from_pandas(X).lazy(),
    "polars types": lambda X: pl.from_pandas(X).cast({"colour": pl.Categorical, "day": pl.Date}),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype("category"),
    "all text": lambda X: X.astype(str),
    "respelled": lambda X: X.assign(colour=" " + X.colour.str.upper()),
    "time zone": lambda X: X.assign(day=X.day.dt.tz_localize("UTC")),
}


@pytest.mark.parametrize("form", SAME)
def test_other_forms_of_a_table_predict_the_same(model, X, form):
    assert model.predict(SAME[form](X)) == pytest.approx(model.predict(X), abs=1e-4)


def test_polars_trains_the_same_model(X):
    X = X.assign(grade=pd.Categorical(["1", "2", "3", "4"] * 25))
    y = np.arange(100) % 3
    ours, theirs = (TabularClassifier().fit(frame, y) for frame in (X, pl.from_pandas(X)))
    assert ours.columns_ == theirs.columns_
    assert np.array_equal(ours.predict_proba(X), theirs.predict_proba(X))


def test_a_row_does_not_depend_on_the_others(model, X):
    alone = [model.predict(X[i : i + 1])[0] for i in range(20)]
    assert alone == pytest.approx(model.predict(X)[:20], abs=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        {"colour": "mauve"},
        {"shop": "new"},
        {"note": "unheard of"},
        {"size": "huge"},
        {"price": 1e308},
        {"price": -np.inf},
        {"day": pd.Timestamp("2200-01-01")},
        *({name: None} for name in ("price", "colour", "shop", "gift", "day", "note", "size")),
    ],
    ids=str,
)
@pytest.mark.filterwarnings("ignore:the column")
def test_an_unseen_value_spoils_only_its_own_term(model, X, change):
    assert np.abs(model.predict(X.assign(**change)) - model.predict(X)).mean() < 1


def test_prediction_names_what_is_wrong(model, X):
    with pytest.raises(ValueError, match="lacks the columns 'price'"):
        model.predict(X.rename(columns={"price": "cost"}))
    with pytest.raises(ValueError, match="'price', data row 1: 'cheap' is not a number"):
        model.predict(X.assign(price="cheap"))
    with pytest.raises(ValueError, match="convert the column"):
        model.predict(X.assign(day="01/02/2021"))


@pytest.mark.parametrize(
    ("cells", "first"),
    [
        (["1.234,5", "7,25", "n/a"], [1234.5, 7.25, np.nan]),
        (["$5", "$1,200.50", ""], [5, 1200.5, np.nan]),
        ([decimal.Decimal("1.5"), decimal.Decimal(2), None], [1.5, 2, np.nan]),
        ([True, False, None], [1, 0, np.nan]),
        (pd.to_timedelta([1, 2, None], "min"), [60, 120, np.nan]),
        ([datetime.date(1970, 1, 2), datetime.date(1970, 1, 5), None], [1, 4, np.nan]),
        ([datetime.time(0, 30), datetime.time(23, 0, 36), None], [0.5, 23.01, np.nan]),
        (["12:15 AM", "12:30 pm", "1:00PM", "09:45", "n/a"], [0.25, 12.5, 13, 9.75, np.nan]),
        (["13/01/1970", "02/01/1970", "?"], [12, 1, np.nan]),
        ([*map(str, range(30)), "tbd", "<1"], [*range(30), np.nan, 1]),
        ([*(f"1970-01-{day:02}" for day in range(1, 21)), "never"], [*range(20), np.nan]),
    ],
)
def test_cells_become_measures(cells, first):
    column = pd.Series(cells)
    reader, parts = learn(column)
    np.testing.assert_array_equal(parts.measures[0], first)
    for i, expected in enumerate(first):
        np.testing.assert_array_equal(reader.read(column[i : i + 1]).measures[0], [expected])
        np.testing.assert_array_equal(reader.cell(column[i])[1][0], expected)


def test_a_time_of_day_is_learnt_and_saved(tmp_path):
    minutes = np.random.default_rng(0).permutation(1440)[:200]
    X = pd.DataFrame({"at": [f"{m // 60}:{m % 60:02}" for m in minutes]})
    TabularClassifier().fit(X, minutes > 1020).save(tmp_path / "model")
    model = fastmlp.load(tmp_path / "model")
    assert model.predict({"at": ["6:00 am", "9:00 pm"]}).tolist() == [False, True]
    with pytest.raises(ValueError, match="'noon' is not a time"):
        model.predict({"at": ["noon"]})


def test_whole_numbers_are_codes_only_if_their_order_means_nothing(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.integers(100, size=(1500, 3)), columns=["store", "age", "noise"])
    y = rng.normal(size=100)[X.store] + X.age / 30
    X.loc[::50, "store"] = np.nan
    model = TabularRegressor().fit(X[:1200], y[:1200])
    assert list(model.columns_.values()) == ["number, and category (100 values)", "number", "number"]
    assert model.score(X[1200:], y[1200:]) > 0.9
    model.save(tmp_path / "model")
    assert np.array_equal(fastmlp.load(tmp_path / "model").predict(X.astype(str)), model.predict(X))


def test_saving_and_pickling_keep_everything(model, X, tmp_path):
    copy = pickle.loads(pickle.dumps(model))
    copy.metadata_["target"] = "total"
    copy.save(tmp_path / "model")
    loaded = fastmlp.load(tmp_path / "model")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    assert (loaded.columns_, loaded.metadata_) == (model.columns_, {"target": "total"})


@pytest.mark.parametrize("labels", [["b", "é"], [False, True], [3, 2**40]])
def test_a_saved_classifier_keeps_its_labels_and_settings(labels, tmp_path):
    X = np.arange(4)[:, None]
    model = TabularClassifier(class_weight={labels[0]: 2, labels[1]: 1}, random_state=5).fit(X, labels * 2)
    model.save(tmp_path / "model")
    loaded = fastmlp.load(tmp_path / "model")
    assert loaded.get_params() == model.get_params()
    assert (loaded.classes_.tolist(), loaded.classes_.dtype) == (labels, model.classes_.dtype)
    assert np.array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_opens_a_file_of_the_first_format():
    expected = json.loads((FIXTURES / "tabular1.json").read_text())
    model = fastmlp.load(FIXTURES / "tabular1.safetensors")
    assert model.classes_.tolist() == expected["classes"]
    shares = model.predict_proba(pd.DataFrame(expected["rows"]))
    np.testing.assert_allclose(shares, expected["probabilities"], atol=1e-5)


@pytest.mark.parametrize(
    "damage",
    [
        lambda header: header["columns"].pop(2),
        lambda header: header["columns"][2].update(kind="pickle"),
        lambda header: header["classes"].pop(),
        lambda header: header["ensemble"].clear(),
        lambda header: header["ensemble"][0]["networks"].clear(),
    ],
)
def test_a_damaged_file_is_refused(damage, tmp_path):
    with files.reading(FIXTURES / "tabular1.safetensors", "tabular") as (header, arrays):
        damage(header)
    files.write(tmp_path / "model", "tabular", header, arrays)
    with pytest.raises(ValueError, match="cannot load"):
        fastmlp.load(tmp_path / "model")


def test_models_of_the_first_format_predict_what_they_did():
    expected = json.loads((FIXTURES / "tabular1_kinds.json").read_text())
    regressor, classifier = (
        pickle.loads(gzip.decompress((FIXTURES / f"tabular1_{name}.pickle.gz").read_bytes()))
        for name in ("kinds", "classifier")
    )
    for rows in (expected["rows"], pd.DataFrame(expected["rows"] * 5)):
        for model in (
            fastmlp.load(FIXTURES / "tabular1_kinds.safetensors"),
            pickle.loads(pickle.dumps(regressor)),
        ):
            np.testing.assert_allclose(model.predict(rows)[:12], expected["predictions"], atol=1e-4)
        np.testing.assert_allclose(classifier.predict_proba(rows)[:12], expected["probabilities"], atol=1e-5)
    assert classifier.get_params()["class_weight"] == "balanced"


def test_spellings_are_merged_unless_declared_or_told_apart_by_the_target():
    plan = pd.Series(["Basic", "Basic", "basic", "BASIC ", "Plus", "Plus", "plus", None] * 5)
    column, parts = learn(plan, plan.str.contains("lus") == True)  # noqa: E712
    assert column.levels == ["Basic", "Plus", ""]
    assert parts.levels[0][:8].tolist() == [0, 0, 0, 0, 1, 1, 1, 2]
    assert learn(plan, plan == "plus")[0].levels == ["Basic", "Plus", "", "plus"]
    assert len(learn(plan.astype("category"))[0].levels) == 6


YES_AND_NO = [(True, False), (1, 0), ("TRUE", "FALSE"), ("Yes", "No"), ("y", "n"), ("t", "f")]


@pytest.mark.parametrize("trained", YES_AND_NO)
def test_a_yes_and_a_no_match_in_any_spelling(trained):
    column = learn([*trained] * 10)[0]
    for given in YES_AND_NO:
        assert list(map(column.cell, given)) == list(map(column.cell, trained))


def test_yes_and_no_stand_for_nothing_in_other_columns():
    assert learn(["N", "S", "T"] * 10)[0].position("0") == -1
    with pytest.raises(ValueError, match="is not a number"):
        learn([0, 1, 2] * 10)[0].cell("yes")


_rng = np.random.default_rng(0)
SIZES = _rng.uniform(1, 99, 200)
RANKS = SIZES.argsort().argsort()
READ_AS = {
    "unit": ([f"{v:.1f}kg" for v in SIZES], "number"),
    "currency code": ([f"EUR {v:.0f}" for v in SIZES], "number"),
    "word before": ([f"about {v * 50:.0f}" for v in SIZES], "number"),
    "one bare number": (["0", *(f"{v:.0f} hp" for v in SIZES[1:])], "number"),
    "one padded number": (["0042", *(f"{v * 999:.0f}" for v in SIZES[1:])], "number"),
    "limits": ([f"{v:.2f}" if v > 30 else f"<{v:.1f}" for v in SIZES], "mostly numbers"),
    "evenly spaced index": (RANKS * 5 + 100, "number"),
    "years": (RANKS + 1820, "number"),
    "months": (pd.date_range("2001", periods=200, freq="MS").strftime("%b %Y"), "date"),
    "compact dates": (pd.date_range("2001", periods=200).strftime("%Y%m%d").astype(int), "date"),
    "compact months": (pd.date_range("2001", periods=200, freq="MS").strftime("%Y%m").astype(int), "date"),
    "quarters": (pd.period_range("1970", periods=200, freq="Q").astype(str), "date"),
    "plurals": ([f"{v:.0f} year" + "s" * int(v >= 1.5) for v in np.r_[1, SIZES[1:]]], "number"),
    "tags": ([",".join(_rng.choice(list("abcdefghij"), 5)) for _ in SIZES], "text"),
    "urls": ([f"https://shop.example/{'hats' if v > 50 else 'pens'}/{v}" for v in SIZES], "text"),
    "snake case": ([f"{'large' if v > 50 else 'small'}_{n}" for n, v in enumerate(SIZES)], "text"),
    "addresses that tell nothing": ([f"u{n}@{'ab'[n % 2]}.example" for n in range(200)], "ignored"),
    "periods": (pd.period_range("2001-01", periods=200, freq="M"), "date"),
    "japanese": (["".join(_rng.choice(list("この品物はとても良い悪"), 9)) for _ in SIZES], "text"),
    "postcodes": ([f"{v // 10 * 999:05.0f}" for v in SIZES], "category"),
    "shops": ([f"shop {v // 5:.0f}" for v in SIZES], "category"),
    "counter": (np.arange(200) + 501, "ignored"),
    "counter with a gap and a repeat": ([None, 2, *range(2, 200)], "ignored"),
    "quarters first": (pd.period_range("1970", periods=200, freq="Q").strftime("Q%q %Y"), "date"),
    "dotted months": (pd.date_range("2001", periods=200, freq="MS").strftime("%m.%Y"), "date"),
    "shuffled counter": (RANKS[:200] + 1, "ignored"),
    "keys": (_rng.integers(10**7, 10**8, 200), "ignored"),
    "prefixed keys": ([f"C{n}" for n in _rng.permutation(90_000)[:200]], "ignored"),
}


@pytest.mark.parametrize("case", READ_AS)
def test_columns_are_judged_by_their_values(case):
    cells, phrase = READ_AS[case]
    assert learn(cells, SIZES)[0].phrase.startswith(phrase)


def test_odd_cells_may_grow_with_the_table():
    assert learn([f"{i / 7:.2f}" if i % 25 else f"see note {i}" for i in range(1000)])[0].phrase.startswith(
        "mostly"
    )


def test_ids_are_found_in_oversampled_rows():
    once = pd.DataFrame({"No": range(200), "key": [f"u{n}" for n in RANKS], "a": SIZES, "b": RANKS % 3})
    frame = pd.concat([once, once[100:], once[100:]])
    schema, _ = learning.learn(frame, True, frame[["No"]].to_numpy(float) // 100)
    assert [column.name for column in schema.used] == ["a", "b"]


def test_several_targets_are_scored_by_label():
    X, y = {"a": SIZES}, {"near": SIZES, "far": -50 * SIZES}
    model = TabularRegressor().fit(X, y)
    assert model.score(X, pd.DataFrame(y)[["far", "near"]]) == model.score(X, np.c_[SIZES, -50 * SIZES]) > 0.9
    with pytest.raises(ValueError, match="y lacks the columns 'far'"):
        model.score(X, {"near": SIZES, "other": SIZES})


def test_no_usable_column_is_an_error():
    with pytest.raises(ValueError, match=r"no column to learn from.*'ticket' \(ignored: looks like an id"):
        TabularRegressor().fit({"ticket": [f"T{i}" for i in range(50)], "same": [1] * 50}, np.arange(50.0))


def test_a_trend_within_one_year_does_not_collapse_at_new_year():
    days = pd.date_range("2024-02-01", "2024-12-31")
    model = TabularRegressor().fit({"day": days}, np.arange(len(days), dtype=float))
    assert model.predict({"day": pd.to_datetime(["2025-01-02"])})[0] == pytest.approx(len(days), rel=0.1)
