"""The three matrix products, on shapes below, at and above every tile edge."""

import numpy as np
import pytest

from fastmlp import SGD, Dense
from tests.support import DTYPES, KINDS, ONE_PASS, OPTIMIZERS, assert_close, features, targets, twins

# Tiles are 1 to 8 rows high and 1 to 8 panels wide; a panel has 8 or 16 columns; blocks have 48 or 64 rows.
ROWS = (*range(1, 21), 23, 24, 25, 31, 32, 33, 47, 48, 49, 63, 64, 65, 127, 128, 129)
WIDTHS = (
    1,
    2,
    *(edge + step for edge in (8, 16, 24, 32, 48, 64, 80, 96, 112, 128) for step in (-1, 0, 1)),
    273,
)

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


def check_products(dtype, rows, widths, kind="dense", optimizer=OPTIMIZERS[0], activation=None):
    rng, bound = np.random.default_rng(rows), ONE_PASS[dtype]
    X, rescale = features(rng, rows, widths[0], kind)
    layers = [Dense(width, activation) for width in widths[1:]]
    models = twins(widths[0], layers, dtype, loss="squared_error", optimizer=optimizer, rescale=rescale)
    y = targets(rng, rows, models[0])
    results = [
        {
            "forward": model.layer_output(X),
            "input gradient": model.input_gradients(X, y),
            "weight gradient": model.gradients(X, y),
            "loss": model.partial_fit(X, y, rows)["loss"],
            "update": model.state_dict(),
        }
        for model in models
    ]
    assert_close(*results, bound, f"{rows} rows through {widths}:")


def test_every_number_of_rows(dtype):
    for rows in ROWS:
        check_products(dtype, rows, (19, 50, 3))


@pytest.mark.parametrize("rows", [1, 2, 15])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_every_width(dtype, rows, place):
    for width in WIDTHS:
        check_products(dtype, rows, tuple(width if i == place else 11 for i in range(3)))


@pytest.mark.parametrize("kind", ["csr", "background"])
def test_every_width_of_the_sparse_tiles(dtype, kind):
    for width in WIDTHS:
        check_products(dtype, 270, (67, width, 2), kind, OPTIMIZERS[4 * (width % 2)])


@pytest.mark.parametrize("kind", ["zeros", "background"])
@pytest.mark.parametrize("optimizer", OPTIMIZERS[1::3], ids=["sgd", "adam"])
def test_every_edge_of_the_masks(dtype, kind, optimizer):
    """A mask covers 64 inputs or rows, of the data or of what ReLU makes."""
    for edge in 15, 16, 17, 63, 64, 65, 127, 128, 129, 257:
        check_products(dtype, edge, (130, 128, 128, 3), kind, optimizer, "relu")
        check_products(dtype, 260, (edge, edge + 64, 128, 3), kind, optimizer, "relu")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [1, 7, 300])
def test_every_kind_of_input(dtype, kind, rows):
    for inputs in (1, 63, 64, 65, 130):
        check_products(dtype, rows, (inputs, 50, 5), kind)


def test_layers_larger_than_the_cache(dtype):
    check_products(dtype, 200, (700, 530, 300, 4), optimizer=SGD(0.001))
