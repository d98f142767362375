import gzip
import struct

import numpy as np
import pytest
from PIL import Image

import fastmlp
from fastmlp import MLP, Dense
from fastmlp.model import learner_of

_, _, X, Y = fastmlp.datasets.load("digits")


@pytest.fixture(scope="module")
def trained(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    result = run("train", "--json", "--out", folder / "model", "--plot", folder / "curves.png")
    return folder / "model", result


def test_fast_precision_and_a_quantised_model(run, tmp_path):
    facts = run(
        "train", "--epochs", 3, "--precision", "fast", "--quantize", "--out", tmp_path / "m", "--json"
    ).facts
    assert facts["precision"] == "fast" and facts["test_accuracy"] > 0.9
    assert (tmp_path / "m").stat().st_size < 2 * facts["parameters"]
    assert (
        run("evaluate", tmp_path / "m", "digits", "--json").facts["test_accuracy"] == facts["test_accuracy"]
    )


def test_train_needs_no_argument(trained):
    path, result = trained
    facts = result.facts
    assert facts["test_accuracy"] >= 0.95 and facts["train_seconds"] > 0
    assert facts["test_accuracy"] == pytest.approx(np.mean(fastmlp.load(path).predict(X) == Y))
    assert facts["epochs"] == len(facts["history"]["test_accuracy"]) > len(result.err.splitlines())
    assert "includes label smoothing of 0.05" in result.err
    assert f"label      {'  '.join(map(str, Y[:10]))}" in result.err
    assert np.asarray(Image.open(path.parent / "curves.png")).std() > 10


def test_flags_set_the_network(run, tmp_path):
    flags = "--layers 3 --width 17 --activation tanh --epochs 2 --batch-size 50 --lr 0.002"
    facts = run("train", *flags.split(), "--out", tmp_path / "m", "--json").facts
    model = fastmlp.load(tmp_path / "m")
    assert [(layer.units, layer.activation) for layer in model.layers] == [(17, "tanh")] * 3 + [(10, None)]
    assert (model.optimizer.lr, learner_of(model).passes, learner_of(model).backend.steps_taken) == (
        0.002,
        2,
        2 * 29,
    )
    assert facts["widths"] == [64, 17, 17, 17, 10]
    assert run("train", "--width", "9,7", "--epochs", 1, "--json").facts["widths"] == [64, 9, 7, 10]


def test_the_seed_decides_the_run(run):
    first, again, other = (
        run("train", "--epochs", 1, "--seed", seed, "--json").facts["test_loss"] for seed in (1, 1, 2)
    )
    assert first == again != other


def test_every_image_format_gives_the_models_predictions(run, trained, tmp_path):
    path, images = trained[0], X[:12].reshape(-1, 8, 8)
    np.save(tmp_path / "raw.npy", images)
    np.save(tmp_path / "unit.npy", images / 16)
    for name, pixels in (("unit.csv", X[:12] / 16), ("bytes.csv", X[:12] * 15)):
        np.savetxt(tmp_path / name, pixels, "%g", ",", header=",".join(map(str, range(64))), comments="")
    run("predict", path, tmp_path / "bytes.csv", fails="the model takes pixels from 0 to 16")
    (tmp_path / "idx.gz").write_bytes(gzip.compress(struct.pack(">4I", 0x803, 12, 8, 8) + images.tobytes()))
    (tmp_path / "pngs").mkdir()
    for i, image in enumerate(images):
        Image.fromarray((image * (255 / 16)).round().astype(np.uint8)).save(tmp_path / "pngs" / f"{i}.png")
    expected = fastmlp.load(path).predict_proba(X[:12])
    for name in ("raw.npy", "unit.npy", "unit.csv", "idx.gz", "pngs"):
        result = run("predict", path, tmp_path / name, "--probabilities")
        assert result.column() == list(map(str, expected.argmax(axis=1)))
        np.testing.assert_allclose(np.array(result.column("probability_5"), float), expected[:, 5], atol=0.01)
    assert result.column("file") == [f"{i}.png" for i in range(12)]
    assert run("predict", path, tmp_path / "pngs" / "3.png").column() == result.column()[3:4]


def test_evaluate(run, trained, tmp_path):
    path, accuracy = trained[0], pytest.approx(trained[1].facts["test_accuracy"])
    assert run("evaluate", path, "digits", "--json").facts["test_accuracy"] == accuracy
    images, labels = tmp_path / "t-images-idx3-ubyte", tmp_path / "t-labels-idx1-ubyte"
    images.write_bytes(struct.pack(">4I", 0x803, len(X), 8, 8) + X.tobytes())
    run("evaluate", path, images, fails="give --labels FILE")
    labels.write_bytes(struct.pack(">2I", 0x801, len(Y)) + Y.astype(np.uint8).tobytes())
    assert run("evaluate", path, images, "--json").facts["test_accuracy"] == accuracy
    for wrong, message in [(Y[1:], "has 355 rows"), (Y + 1, "label 10")]:
        np.save(tmp_path / "y.npy", wrong)
        run("evaluate", path, images, "--labels", tmp_path / "y.npy", fails=message)


def test_a_model_saved_from_python(run, tmp_path):
    model, rows = MLP(2, [Dense(1)], "squared_error"), np.array([[1.0, 2], [3, 5]])
    model.save(path := tmp_path / "m")
    np.save(tmp_path / "x.npy", rows)
    (tmp_path / "x.csv").write_text("a,b,y\n1,2,0\n3,5,0\n")
    predicted = np.array(run("predict", path, tmp_path / "x.npy").column(), np.float32)
    np.testing.assert_array_equal(predicted, model.predict(rows))
    facts = run("evaluate", path, tmp_path / "x.csv", "--target", "y", "--json").facts
    assert facts["test_rmse"] == pytest.approx(np.mean(predicted**2) ** 0.5)
    run("predict", path, tmp_path / "x.npy", "--probabilities", fails="no probabilities")
    (tmp_path / "x.csv").write_text("a,b\n1,2\n3,\n")
    run("predict", path, tmp_path / "x.csv", fails="column 'b', data row 2: 'nan' is not a finite number")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train minst", "neither a file nor one of digits, mnist"),
        ("train --epochs 0", "expected a whole number"),
        ("train --lr nan", "a number above 0"),
        ("train --recipe fast", "per-sample"),
        ("train --batch-size 1", "BatchNorm"),
        ("train --layers 3 --width 5,5", "--width gives 2"),
        ("train --target y", "--target does not apply"),
        ("train --data .", "needs the name"),
        ("train mnist --data .", "lacks these files"),
        ("train --out absent/model", "no folder"),
        ("train --plot curves.txt", "must end in"),
        ("train --out a.png --plot a.png", "same file"),
        ("train --lr 1e30 --out model", "diverged"),
        ("predict absent digits", "absent: No such file"),
    ],
)
def test_mistakes_are_named_and_write_nothing(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    run(*arguments.split(), fails=message)
    assert not list(tmp_path.iterdir())


def test_an_input_is_never_overwritten(run, trained, tmp_path):
    np.save(images := tmp_path / "x.npy", X)
    for path in (images, trained[0]):
        before = path.read_bytes()
        run("predict", trained[0], images, "--out", path, fails="it is an input file")
        assert path.read_bytes() == before
