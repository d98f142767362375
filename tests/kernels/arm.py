"""Run by `.ci/aarch64`: a fit on two threads and a quantised prediction, on the instructions of Arm."""

from fastmlp import MLP, Adam, Dense
from fastmlp.kernels.compiler import target
from tests import support


def main():
    assert (target.X86, target.NAME, target.INT8_FORM) == (False, "neon", "dotprod")
    support.eager_threads(setattr)
    X, y = support.problem(600, 70)
    layers = [Dense(130, "relu", batch_norm=True), Dense(64, "relu", dropout=0.1), Dense(3)]
    model = MLP(70, layers, optimizer=Adam(0.01), threads=2)
    model.fit(X, y, 4, 64, progress=False)
    predicted = model.predict(X)
    assert (predicted == y).mean() > 0.95
    small = model.quantize(X)
    assert "int8" in small.quantization.forms
    assert (small.predict(X) == predicted).mean() > 0.99
