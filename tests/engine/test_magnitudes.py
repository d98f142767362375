"""Every fast path, in float32, on sentinels, mixed scales and rare huge values.

Rows are compared apart from those that hold a huge value, whose large results would hide an error.
"""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from fastmlp import SGD, Adam, Dense
from tests.support import ONE_PASS, WHOLE_RUN, assert_close, twins

ROWS = 520
SIZES = st.sampled_from([-1, 12, 300, -9999, 1e6, 999_999_999])


def awkward_rows(rng, columns, background, kind, size):
    """Rows that are mostly `background`, the size of each column, and the rows without a huge value."""
    X = np.where(rng.random((ROWS, columns)) < 0.15, rng.normal(size=(ROWS, columns)), background)
    scales, ordinary, odd = np.ones(columns), np.ones(ROWS, bool), rng.choice(columns, 3, replace=False)
    if kind == "scales":
        scales[odd] = abs(size), 1 / abs(size), 1e-7
        X[:, odd] = rng.normal(size=(ROWS, 3)) * scales[odd]
    elif kind == "sentinel row":
        X[:, : columns // 2], scales[: columns // 2] = size, abs(size)
    else:
        ordinary = rng.random(ROWS) > {"sentinel": 0.65, "nearly constant": 0.99, "rare": 0.01}[kind]
        ordinary[:2] = False, True
        X[:, odd[0]] = np.where(ordinary, rng.normal(size=ROWS), size)
    return X.astype(np.float32), scales, ordinary


@settings(max_examples=120)
@given(
    seed=st.integers(0, 10**6),
    columns=st.sampled_from([70, 300]),
    background=st.sampled_from([0, 0, -0.4, 1]),
    kind=st.sampled_from(["sentinel", "nearly constant", "rare", "scales", "sentinel row"]),
    size=SIZES,
    batch_size=st.sampled_from([1, 4, 32, 260, ROWS]),
    adam=st.booleans(),
    csr=st.booleans(),
)
def test_no_path_loses_ordinary_values(seed, columns, background, kind, size, batch_size, adam, csr):
    rng = np.random.default_rng(seed)
    X, scales, ordinary = awkward_rows(rng, columns, background, kind, size)
    y, weights = rng.normal(size=ROWS).astype(np.float32), ordinary * 1.0
    rows = sparse.csr_array(X) if csr else X
    # Steps are small beside the weights of the largest column, which make its values ordinary.
    rate = 1e-4 / scales.max() ** 2
    optimizer = Adam(rate, eps=1e-2) if adam else SGD(rate)
    models = twins(
        columns, [Dense(64, "tanh"), Dense(1)], "float32", loss="squared_error", optimizer=optimizer
    )
    state = models[0].state_dict()
    state["0.weight"] /= scales[:, None].astype(np.float32)
    results = []
    for model in models:
        model.load_state_dict(state)
        gradients = model.gradients(rows, y, weights)
        gradients["0.weight"] = gradients["0.weight"] / scales[:, None]
        results.append(
            {
                "together": model.predict(rows)[ordinary],
                "alone": model.predict(rows[[1]]),
                "score": model.evaluate(rows, y, weights)["loss"],
                "gradients": gradients,
                "training": model.partial_fit(rows, y, batch_size, sample_weight=weights)["loss"],
                "trained": model.predict(rows)[ordinary],
            }
        )
    for name in results[0]:
        bounds = WHOLE_RUN if name.startswith("train") else ONE_PASS
        assert_close(*(result[name] for result in results), bounds["float32"], name)


@settings(max_examples=12)
@given(seed=st.integers(0, 10**6), size=SIZES, rows=st.sampled_from([100, 1000, 4096]))
def test_batch_statistics_when_the_first_row_is_an_outlier(seed, size, rows):
    X = np.random.default_rng(seed).normal(size=(rows, 5)).astype(np.float32)
    X[0, 0] = size
    models = twins(5, [Dense(20, batch_norm=True), Dense(2)], "float32", optimizer=SGD(0))
    for model in models:
        model.partial_fit(X, np.arange(rows) % 2, rows, shuffle=False)
    assert_close(*(model.state_dict() for model in models), WHOLE_RUN["float32"])
