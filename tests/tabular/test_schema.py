"""A row's prediction depends on that row and the model alone."""

import io
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastmlp
from fastmlp import TabularRegressor
from fastmlp.cli import main

ROWS = 300
_rng = np.random.default_rng(0)
_times = pd.Timestamp("2023", tz="America/New_York") + pd.to_timedelta(_rng.integers(9000, size=ROWS), "h")
TYPED = pd.DataFrame(
    {
        "price": _rng.integers(1, 6000, ROWS) / _rng.choice([1, 4], ROWS),
        "weight": _rng.integers(10, 990, ROWS) / 10,
        "day": pd.Timestamp("2024") + pd.to_timedelta(_rng.integers(360, size=ROWS), "D"),
        "when": _times,
        "zip": _rng.choice([1002, 2139, 94101], ROWS),
        "member": _rng.random(ROWS) < 0.5,
        "dose": _rng.choice([0.1, 0.3, 0.7], ROWS),
        "extra": _rng.choice([None, "Garage", "Shed"], ROWS),
    }
)
WRITTEN = pd.DataFrame(
    {
        "price": [f"{value:,.2f}".removesuffix(".00") for value in TYPED.price],
        "weight": [f"{value} kg" for value in TYPED.weight],
        "day": TYPED.day.dt.strftime("%m.%d.%Y"),
        "when": [time.isoformat() for time in _times],
        "zip": [f"{code:05}" for code in TYPED.zip],
        "member": np.where(TYPED.member, "TRUE", "FALSE"),
        "dose": TYPED.dose.astype(str),
        "extra": TYPED.extra.fillna("None"),
    }
)
NARROW = TYPED.astype({"price": "f4", "weight": "f4", "zip": "f8", "member": "i1", "dose": "f4"})
SPELLINGS = [TYPED, WRITTEN, NARROW.assign(when=_times.tz_convert("UTC"))]
CONTAINERS = {
    "pandas": lambda X: X,
    "objects": lambda X: X.astype(object),
    "categories": lambda X: X.astype("category"),
    "nullable": lambda X: X.convert_dtypes(),
    "arrow types": lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
    "records": lambda X: X.to_dict("records"),
    "columns": lambda X: X.to_dict("list"),
    "lists": lambda X: X.to_numpy(object).tolist(),
    "polars": pl.from_pandas,
    "arrow": lambda X: pa.Table.from_pandas(X, preserve_index=False),
}


@pytest.fixture(scope="module", autouse=True)
def batches_are_read_by_column():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fastmlp.tabular.schema.FEW_ROWS", 32)
        yield


@pytest.fixture(scope="module")
def model():
    terms = TYPED.price / 3000, TYPED.weight / 50, TYPED.day.dt.month / 6, _times.hour > 11, TYPED.zip == 1002
    y = sum(terms) + TYPED.member + TYPED.dose + TYPED.extra.isna()
    return TabularRegressor(effort="fast").fit(WRITTEN.assign(when=_times).astype({"dose": "category"}), y)


@pytest.fixture(scope="module")
def alone(model):
    return np.concatenate([model.predict(record) for record in WRITTEN.to_dict("records")])


@pytest.mark.filterwarnings("ignore:the column")
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    seed=st.integers(0, 10**6),
    size=st.sampled_from([1, 2, 7, 50]),
    spelling=st.sampled_from(range(len(SPELLINGS))),
    container=st.sampled_from(sorted(CONTAINERS)),
    gaps=st.sampled_from([0, 0.3, 1]),
)
def test_neighbours_containers_and_types_do_not_matter(model, alone, seed, size, spelling, container, gaps):
    rng = np.random.default_rng(seed)
    rows = rng.integers(ROWS, size=size)
    batch = SPELLINGS[spelling].iloc[rows].reset_index(drop=True)
    holes = rng.random(batch.shape) < gaps
    holes[0] = False
    batch = batch.convert_dtypes().mask(holes) if gaps else batch
    whole = ~holes.any(axis=1)
    assert model.predict(CONTAINERS[container](batch))[whole] == pytest.approx(alone[rows[whole]], abs=1e-4)


@pytest.mark.parametrize("spelling", range(len(SPELLINGS)))
@pytest.mark.parametrize("rows", [1, 60])
def test_a_file_is_one_more_container(model, alone, spelling, rows, tmp_path, capsys):
    model.save(tmp_path / "model")
    SPELLINGS[spelling][:rows].to_csv(tmp_path / "rows.csv", index=False)
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "rows.csv")]) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["prediction"].tolist() == pytest.approx(
        alone[:rows], abs=1e-4
    )
    assert fastmlp.load(tmp_path / "model").predict(TYPED) == pytest.approx(alone, abs=1e-4)


@pytest.mark.parametrize("rows", [2, 50])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"weight": "44 lb"},
            "'weight', data row 2: '44 lb' has another unit than its column, which is in 'kg'",
        ),
        ({"price": "12 kg"}, "not a number without a unit"),
        ({"when": "2023-03-01 13:00"}, r"no time zone.*America/New_York"),
        ({"day": "soon"}, "'soon' is not a date"),
    ],
)
def test_a_cell_that_cannot_be_known_is_refused(model, rows, change, message):
    records = WRITTEN[:rows].to_dict("records")
    records[1] |= change
    with pytest.raises(ValueError, match=message):
        model.predict(records)


@pytest.mark.parametrize("rows", [2, 50])
def test_a_record_that_lacks_a_key_is_refused(model, rows):
    records = WRITTEN[:rows].to_dict("records")
    records[1]["wieght"] = records[1].pop("weight")
    with pytest.raises(ValueError, match="record 2 lacks the columns 'weight'"):
        model.predict(records)


def test_times_with_several_offsets_keep_their_clock_and_need_it():
    model = TabularRegressor(effort="fast").fit(WRITTEN[["when"]], 1.0 * (_times.hour > 11))
    assert model.predict({"when": ["2023-07-01T06:00-04:00", "2023-07-01T18:00+02:00"]}) == pytest.approx(
        [0, 1], abs=0.3
    )
    with pytest.raises(ValueError, match="is in UTC, but training had local times"):
        model.predict({"when": "2023-07-01T10:00Z"})


@pytest.mark.parametrize("rows", [3, 50])
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"zip": "99999"}, "'zip' has no value that was seen"),
        ({"weight": None}, "'weight' has only gaps"),
        ({"weight": 150}, "'weight' lies far outside"),
        ({"weight": 0.05}, "'weight' lies far outside"),
    ],
)
def test_a_column_that_has_changed_gets_one_warning(model, rows, change, message):
    with pytest.warns(UserWarning, match=message) as caught:
        model.predict(TYPED[:rows].assign(**change))
    assert len(caught) == 1


def test_a_minority_far_outside_gets_a_warning(model):
    with pytest.warns(UserWarning, match="'weight' lies far outside"):
        model.predict(TYPED[:5].assign(weight=[10, 20, 30, 40, 500]))


def test_an_ordinary_gap_or_new_level_gets_no_warning(model):
    with warnings.catch_warnings(action="error"):
        model.predict(TYPED[:1].assign(zip=5, weight=None))
        model.predict(TYPED.assign(zip=[5, 1002] * 150, weight=[None, None, 3.0] * 100))
