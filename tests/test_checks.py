"""Whatever form data has, it gives the clean result or an error that names the cause."""

import copy

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from fastmlp import MLP, Dense, reference
from fastmlp.data import checks
from fastmlp.model import learner_of
from tests.support import assert_close, assert_same, everything, peak_bytes, problem, small

X, y = problem(40)
BITS = (X > 0).astype(np.float32)  # every type can hold these


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def changed(array, place, value, dtype=float):
    array = array.astype(dtype)
    array[place] = value
    return array


FORMS = {
    "list": lambda a: a.tolist(),
    **{
        t: lambda a, t=t: a.astype(t)
        for t in ("?", "u1", "i1", "i8", "u8", "f2", "f8", "g", ">f4", ">i4", "O")
    },
    "fortran": np.asfortranarray,
    "strided rows": lambda a: np.repeat(a, 2, axis=0)[::2],
    "strided columns": lambda a: np.repeat(a, 2, axis=-1)[..., ::2],
    "reversed rows": lambda a: a[::-1].copy()[::-1],
    "reversed columns": lambda a: a[..., ::-1].copy()[..., ::-1],
    "read-only": read_only,
    "unaligned": unaligned,
    "masked": np.ma.masked_array,
    "frame": pd.DataFrame,
    "nullable frame": lambda a: pd.DataFrame(a).astype("Int64"),
    "mixed frame": lambda a: pd.DataFrame(a).astype({0: bool}),
    "images": lambda a: a.reshape(-1, 2, 3) if a.ndim == 2 else a,
}


def results(X, y, weights):
    model = small()
    model.fit(X, y, 2, 16, sample_weight=weights, validation=(X, y))
    return everything(model) | {"proba": model.predict_proba(X), "slope": model.input_gradients(X, y)}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_equals_a_clean_array_and_is_left_alone(form):
    clean = BITS, y % 2, BITS[:, 0].copy()
    given = [FORMS[form](array) for array in clean]
    before = copy.deepcopy(given)
    assert_same(results(*given), results(*clean))
    for now, then in zip(given, before, strict=True):
        assert np.array_equal(now, then)


@pytest.mark.parametrize("format", ["csr", "csc", "coo", "lil", "dok", "bsr"])
@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csr_matrix])
def test_sparse_formats(format, kind):
    dense = (X > 1).astype(np.int64)
    assert_close(results(kind(dense).asformat(format), y, None), results(dense, y, None), 1e-4)


@pytest.mark.parametrize("extreme", [255, 256, -1])
def test_large_integer_arrays_keep_their_values(monkeypatch, extreme):
    monkeypatch.setattr("fastmlp.data.checks.PIECE_VALUES", 10)
    pixels = changed(BITS, (3, 2), extreme, np.int64)
    assert_same(results(pixels, y, None), results(pixels.astype(np.float32), y, None))


def test_a_frame_with_flags_never_becomes_python_objects():
    frame = pd.DataFrame(np.ones((20_000, 6))).astype({0: bool})
    assert peak_bytes(lambda: checks.numbers("X", frame)) < 20 * frame.size


def test_a_memory_mapped_file(tmp_path):
    np.save(tmp_path / "X.npy", X)
    assert_same(results(np.load(tmp_path / "X.npy", "r"), y, None), results(X, y, None))


def test_data_frames_are_matched_by_column_name():
    model, frame = small(), pd.DataFrame(X, columns=list("abcdef"))
    shuffled = frame[list("fbadce")]
    history = model.fit(frame, y, 1, validation=(shuffled, y))
    assert history["val_loss"] == [model.evaluate(X, y)["loss"]]
    np.testing.assert_array_equal(model.predict_proba(shuffled), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"columns \['z'.*trained on \['a'"):
        model.predict(frame.rename(columns={"a": "z"}))


def test_targets_as_a_vector_or_a_column():
    models = [MLP(6, [Dense(1)], "squared_error") for _ in range(2)]
    for model, values in zip(models, (X[:, 0], X[:, :1]), strict=True):
        model.fit(X, values, 2)
    assert_same(*map(everything, models))
    assert models[0].predict(X).shape == (40,)


def broken_csr(part, place, value):
    matrix = sparse.csr_array(X * (X > 1))
    getattr(matrix, part)[place] = value
    return matrix


def edited(matrix, **parts):
    vars(matrix).update(parts)
    return matrix


def broken_lil(columns, values):
    matrix = sparse.lil_array(X)
    matrix.rows[0], matrix.data[0] = columns, values
    return matrix


BAD_X = [
    (changed(X, (7, 4), np.nan), "X has NaN at row 7, column 4"),
    (changed(X, (39, 5), -np.inf, np.float32), "X has infinity at row 39, column 5"),
    (changed(X, (0, 1), 1e300), r"X has 1e\+300 at row 0, column 1, which is too large for float32"),
    (np.asfortranarray(changed(X, (3, 2), 1e300)), "row 3, column 2, which is too large"),
    (sparse.csr_array(changed(X * 0, (9, 2), np.nan)), "X has NaN at row 9, column 2"),
    (np.ma.masked_array(X, changed(X * 0, (2, 3), 1)), "X has NaN at row 2, column 3"),
    (pd.DataFrame(changed(BITS, (5, 1), np.nan)).astype("Int64"), "X has NaN at row 5, column 1"),
    (pd.DataFrame(changed(BITS, (5, 1), np.nan)).astype({0: bool, 1: "Int8"}), "NaN at row 5, column 1"),
    (pd.DataFrame(X[:, :5]).assign(day=pd.Timestamp("2020-01-01")), "array of numbers"),
    (X[:, :5], "X has 5 columns; the model expects 6"),
    (X[:0], "X has no rows"),
    ([], "X has no rows"),
    (X[0], r"shape \(6,\); expected \(rows, 6\)"),
    ([[1, 2], [3]], "rectangular"),
    (X.astype(str), "real numbers"),
    (X.astype(complex), "real numbers"),
    (broken_csr("indices", 3, 6), "not a valid sparse matrix"),
    (broken_csr("indices", 3, -1), "not a valid sparse matrix"),
    (broken_csr("indptr", 5, 10**6), "not a valid sparse matrix"),
    (broken_csr("indptr", slice(1, 3), (2 * 10**9, -2 * 10**9)), "indptr decreases"),
    (edited(sparse.csc_array(X * 0), indptr=np.array([0, 10**9, 0, 0, 0, 0, 0])), "indptr decreases"),
    (edited(sparse.dia_array(X), offsets=np.arange(5000)), "not a valid sparse matrix"),
    (broken_lil([2**30], [1.0]), "not a valid sparse matrix"),
    (broken_lil([0], [1.0] * 10**5), "do not match"),
]


def assert_refused(model, message, call):
    before = everything(model)
    with pytest.raises(ValueError, match=message):
        call()
    assert_same(everything(model), before)


@pytest.mark.parametrize("cls", [MLP, reference.MLP])
@pytest.mark.parametrize(("bad", "message"), BAD_X, ids=range(len(BAD_X)))
def test_bad_features(cls, bad, message):
    model = small(cls)
    for method in model.fit, model.partial_fit, model.evaluate, model.gradients, model.input_gradients:
        assert_refused(model, message, lambda method=method: method(bad, y))
    assert_refused(model, message, lambda: model.predict(bad))
    assert_refused(model, message, lambda: model.input_gradients(bad, output=0))
    assert_refused(model, "validation X", lambda: model.fit(X, y, validation=(bad, y)))


def test_broken_sparse_targets():
    model, bad = MLP(6, [Dense(6)], "squared_error"), broken_csr("indices", 3, 2**30)
    assert_refused(model, "y is not a valid sparse matrix", lambda: model.fit(X, bad))


@pytest.mark.parametrize("depth", [0, -1, 3])
def test_outputs_of_a_layer_that_is_not_there(depth):
    with pytest.raises(ValueError, match="depth must be from 1 to 2"):
        learner_of(small()).outputs(X, depth, "argmax")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_one_nan_is_found_wherever_it_is(dtype):
    model = MLP(37, [Dense(2)], dtype=dtype)
    for row, column in np.ndindex(3, 37):
        wide = changed(np.zeros((3, 40)), (row, column), np.nan, dtype)
        for rows in wide[:, :37], wide[:, :37].copy():
            for call in model.predict, lambda rows: model.evaluate(rows, [0, 0, 0]):
                with pytest.raises(ValueError, match=f"row {row}, column {column};"):
                    call(rows)


def test_a_nan_late_in_a_large_array():
    rows, model = (
        changed(np.zeros((30_000, 300)), (29_999, 7), np.nan, np.float32),
        MLP(300, [Dense(2)], threads=2),
    )
    for call in model.predict, lambda rows: model.fit(rows, np.zeros(30_000)):
        for form in rows, np.asfortranarray(rows):
            with pytest.raises(ValueError, match="row 29999, column 7"):
                call(form)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": changed(y, 4, -1, int)}, "y has -1 at row 4; expected a whole label from 0 to 2"),
        ({"y": changed(y, 4, 3, int)}, "y has 3 at row 4; expected a whole label from 0 to 2"),
        ({"y": changed(y, 4, 2**32, np.int64)}, "y has 4294967296 at row 4"),
        ({"y": changed(y, 4, 2.5)}, "y has 2.5 at row 4; expected a whole label"),
        ({"y": changed(y, 4, np.nan)}, "y has NaN at row 4"),
        ({"y": y[:-1]}, "y has 39 rows, but X has 40"),
        ({"y": np.eye(4)[y]}, "one label a row, or 3 probabilities"),
        ({"y": ["cat"] * 40}, "real numbers"),
        ({"sample_weight": changed(y, 8, np.inf)}, "sample_weight has infinity at row 8"),
        ({"sample_weight": changed(y, 8, -2)}, "sample_weight has -2.0 at row 8"),
        ({"sample_weight": y[:3]}, "sample_weight has 3 rows, but X has 40"),
        ({"sample_weight": X}, "one weight a row"),
        ({"sample_weight": y * 0}, "all weights are zero"),
        ({"class_weight": {0: 0, 1: 0, 2: 0}}, "all weights are zero"),
        ({"class_weight": {3: 1}}, "label 3; expected 0 to 2"),
        ({"class_weight": {0: -1}}, r"class_weight\[0\]"),
        ({"class_weight": "auto"}, "balanced"),
    ],
)
def test_bad_labels_and_weights(arguments, message):
    model = small()
    for method in model.fit, model.partial_fit:
        assert_refused(model, message, lambda method=method: method(X, **{"y": y} | arguments))


@pytest.mark.parametrize(
    ("loss", "values", "message"),
    [
        ("squared_error", X[:, 0], r"shape \(40, 1\); expected \(40, 2\)"),
        ("squared_error", changed(X[:, :2], (6, 1), np.nan), "y has NaN at row 6, column 1"),
        ("huber", changed(X[:, :2], (6, 1), 1e99), "row 6, column 1, which is too large for float32"),
        ("poisson", changed(BITS[:, :2], (6, 1), -1), "y has -1.0 at row 6"),
        ("binary_cross_entropy", changed(BITS[:, :2], (6, 1), 2), "y has 2.0 at row 6"),
    ],
)
def test_bad_targets(loss, values, message):
    model = MLP(6, [Dense(2)], loss)
    assert_refused(model, message, lambda: model.fit(X, values))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"2.weight": [1]}, r"unexpected \['2.weight'\]"),
        ({"1.bias": [1]}, r"1.bias has shape \(1,\); expected \(3,\)"),
        ({"1.bias": [0, np.nan, 0]}, "1.bias has NaN at row 1"),
        ({"0.running_var": -np.ones(20)}, "a variance of at least 0"),
    ],
)
def test_bad_state(change, message):
    model = small()
    assert_refused(model, message, lambda: model.load_state_dict(small(seed=1).state_dict() | change))
