"""A memory-mapped file is read in place: shown under a cap on private memory, in a process of its own."""

import subprocess
import sys

import numpy as np
import pytest

FILE_BYTES, COLUMNS = 2**27, 1024
CAPPED = """
import os, resource, sys
import numpy as np, psutil
from fastmlp import MLP
from fastmlp import Dense
from fastmlp import MLPClassifier

X = np.load(sys.argv[1], mmap_mode="r")
y = (X[:, 0] > 0).astype(int)

def accuracy(X, y):
    model = MLP(X.shape[1], [Dense(16, "relu", batch_norm=True), Dense(2)], threads=1)
    model.fit(X, y, 2, validation=0.1)
    estimator = MLPClassifier(16, max_iter=2, batch_size=32, early_stopping=True, random_state=0, threads=1)
    return min((fitted.predict(X) == y).mean() for fitted in (model, estimator.fit(X, y)))

accuracy(X[:500], y[:500])  # the baseline includes the compiled kernels
cap = psutil.Process().memory_info().data + os.path.getsize(sys.argv[1]) // 4
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
print(accuracy(X, y))
try:
    np.array(X[: len(X) // 2])
except MemoryError:
    print("capped")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts anonymous mappings in RLIMIT_DATA")
@pytest.mark.parametrize(
    ("dtype", "order"), [("uint8", "C"), ("float32", "C"), ("float64", "C"), ("float32", "F")]
)
def test_fit_and_predict_need_under_a_quarter_of_the_file(tmp_path, dtype, order):
    path, rows = tmp_path / "X.npy", FILE_BYTES // COLUMNS // np.dtype(dtype).itemsize
    rows *= 2 if order == "F" else 1  # its rows are gathered in pieces, which need a fixed 30 MB
    X = np.random.default_rng(0).integers(2, size=(rows, COLUMNS), dtype=np.uint8)
    X[:, :16] = X[:, :1]
    np.save(path, X.astype(dtype, order, copy=False))
    result = subprocess.run([sys.executable, "-c", CAPPED, path], capture_output=True, text=True)
    path.unlink()
    assert result.returncode == 0, result.stderr
    accuracy, verdict = result.stdout.split()
    assert float(accuracy) > 0.95 and verdict == "capped"
