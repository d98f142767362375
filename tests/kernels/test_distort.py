import numpy as np
import pytest

from fastmlp import MLP, SGD, Dense, Distortion
from fastmlp.data.rows import Data
from fastmlp.model import learner_of
from tests.support import DTYPES, WHOLE_RUN, assert_close, features, targets, twins

pytestmark = pytest.mark.parametrize("dtype", DTYPES)


@pytest.mark.parametrize(
    "shape", [(1, 1), (1, 9), (5, 1), (7, 8), (6, 15), (16, 16), (9, 17), (28, 28), (4, 33)]
)
@pytest.mark.parametrize("source", ["uint8", "float32", "float64"])
def test_warps_equal_the_reference(dtype, shape, source):
    rng, pixels = np.random.default_rng(0), shape[0] * shape[1]
    data = Data(rng.integers(256, size=(9, pixels)).astype(source)).select(rng.permutation(9)[:7])
    for distortion in (
        Distortion(shape),
        Distortion(shape, rotation=180, zoom=0.9, shear=2, shift=9, elastic=5),
    ):
        actual, expected = (
            learner_of(m).backend.distort(data, distortion, 77) for m in twins(pixels, [Dense(2)], dtype)
        )
        assert_close(actual, expected, 2e-5 if dtype == "float32" else 1e-9)


def test_no_distortion_is_the_identity(dtype):
    X = np.random.default_rng(0).random((5, 60)).astype(dtype)
    still = Distortion((6, 10), rotation=0, zoom=0, shear=0, shift=0, elastic=0)
    np.testing.assert_array_equal(
        learner_of(MLP(60, [Dense(2)], dtype=dtype)).backend.distort(Data(X), still, 1), X
    )


@pytest.mark.parametrize("kind", ["dense", "uint8 shifted", "csr", "fortran"])
def test_fit_on_distorted_images(dtype, kind):
    rng = np.random.default_rng(0)
    X, rescale = features(rng, 50, 72, kind)
    layers = [Dense(20, "tanh", batch_norm=True), Dense(3)]
    models = [*twins(72, layers, dtype, optimizer=SGD(0.05), rescale=rescale)]
    plain, y = twins(72, layers, dtype, optimizer=SGD(0.05), rescale=rescale)[0], targets(rng, 50, models[0])
    for model in models:
        model.fit(X, y, 2, 16, distort=Distortion((8, 9)))
    plain.fit(X, y, 2, 16)
    assert_close(*(model.state_dict() for model in models), WHOLE_RUN[dtype])
    assert abs(plain.state_dict()["0.weight"] - models[0].state_dict()["0.weight"]).max() > 0.01
