import numpy as np
import pytest
from PIL import Image

import fastmlp
from fastmlp import SGD
from fastmlp.cli.recipes import RECIPES


@pytest.fixture(scope="module")
def mnist(run, shared_data):
    return lambda *flags: run("train", "mnist", "--data", shared_data / "mnist", "--json", *flags).facts


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_learns_the_digits_and_can_be_served(run, tmp_path, recipe):
    facts = run("train", "--recipe", recipe, "--epochs", 20, "--out", tmp_path / "m", "--json").facts
    assert facts["test_accuracy"] > 0.75
    served = run("evaluate", tmp_path / "m", "digits", "--json").facts
    assert (served["test_rows"], served["test_accuracy"]) == pytest.approx(
        (facts["test_rows"], facts["test_accuracy"])
    )


def test_the_tutorials_networks():
    model = RECIPES["batchnorm"].build((28, 28), 10, 255)
    assert [(one.units, one.activation, one.batch_norm) for one in model.layers] == [
        (units, "relu", True) for units in (200, 200, 10)
    ]
    assert model.optimizer == SGD(0.01, norm_lr=0.16)
    assert 0.999 < np.abs(model.state_dict()["0.weight"]).max() <= 1
    assert 100 * model.rescale[0] + model.rescale[1] == pytest.approx((100 / 255 - 0.1307) / 0.3081)

    model = RECIPES["per-sample"].build((28, 28), 10, 255)
    assert [(one.units, one.activation) for one in model.layers] == [(128, "relu"), (10, "sigmoid")]
    variances = [model.state_dict()[name].var() for name in ("0.weight", "1.weight", "0.bias")]
    assert variances == pytest.approx([1 / 128, 1 / 10, 0.01], rel=0.25)


def test_default_on_mnist_and_on_drawings(run, mnist, shared_data, tmp_path):
    assert mnist("--out", tmp_path / "m")["test_accuracy"] >= 0.983
    _, _, X, y = fastmlp.datasets.load("mnist", shared_data / "mnist")
    for i, digit in enumerate(X[:50]):  # dark ink, off centre on a large page
        page = Image.new("L", (400, 300), 255)
        page.paste(Image.fromarray(255 - digit.reshape(28, 28)).resize((150, 150)), (5 * i, 150 - 3 * i))
        page.save(tmp_path / f"{i}.png")
    assert np.mean(np.array(run("predict", tmp_path / "m", tmp_path).column(), int) == y[:50]) >= 0.94


def test_batchnorm_on_mnist(mnist):
    assert mnist("--recipe", "batchnorm")["test_accuracy"] >= 0.88
    assert mnist("--recipe", "batchnorm", "--activation", "sigmoid", "--epochs", 2)["test_accuracy"] > 0.6


def test_per_sample_on_mnist(mnist):
    facts = mnist("--recipe", "per-sample")
    assert (facts["train_rows"], facts["test_rows"]) == (14_000, 56_000) and facts["test_accuracy"] >= 0.9514


def test_best_is_ahead_early_on_mnist(mnist):
    assert mnist("--recipe", "best", "--epochs", 3)["test_accuracy"] >= 0.987
