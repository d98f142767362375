import functools
import gzip
import hashlib
import http.server
import socket
import struct
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pooch
import pytest

from fastmlp import datasets
from fastmlp.io.idx import read_idx

rng = np.random.default_rng(0)
ARRAYS = [
    rng.integers(0, 256, (6, 28, 28), dtype=np.uint8),
    rng.integers(0, 10, 6, dtype=np.uint8),
    rng.integers(0, 256, (3, 28, 28), dtype=np.uint8),
    rng.integers(0, 10, 3, dtype=np.uint8),
]


def header(*shape, code=0x08):
    return struct.pack(f">HBB{len(shape)}I", 0, code, len(shape), *shape)


def write_set(folder, rename=str, arrays=ARRAYS):
    for file, array in zip(datasets.FILES, arrays, strict=True):
        path = folder / rename(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        data = header(*array.shape) + array.tobytes()
        path.write_bytes(gzip.compress(data) if path.suffix == ".gz" else data)


def assert_is_the_set(loaded):
    assert [array.shape for array in loaded] == [(6, 784), (6,), (3, 784), (3,)]
    assert [array.dtype for array in loaded] == [np.uint8, np.int64] * 2
    for got, expected in zip(loaded, ARRAYS, strict=True):
        np.testing.assert_array_equal(got.ravel(), expected.ravel())
        assert got.flags.writeable


@pytest.mark.parametrize(
    "rename",
    [
        str,
        lambda file: file[:-3],
        lambda file: file[:-3].replace("-idx", ".idx").upper(),
        lambda file: f"MNIST/raw/{file}",
        lambda file: f"raw/{file}",
        lambda file: f"{file[:-3]}/{file[:-3]}",
    ],
)
def test_usual_layouts(tmp_path, rename):
    write_set(tmp_path, rename)
    assert_is_the_set(datasets.load("mnist", tmp_path))


def test_one_data_set_is_not_taken_for_the_other(tmp_path):
    write_set(tmp_path / "FashionMNIST" / "raw")
    assert_is_the_set(datasets.load("Fashion_MNIST", tmp_path))
    with pytest.raises(FileNotFoundError, match="lacks"):
        datasets.load("mnist", tmp_path)


def test_errors_name_the_cause(tmp_path):
    with pytest.raises(ValueError, match="digits, mnist, fashion-mnist"):
        datasets.load("cifar")
    with pytest.raises(FileNotFoundError, match="not a folder"):
        datasets.load("mnist", tmp_path / "absent")
    write_set(tmp_path, arrays=[ARRAYS[0], ARRAYS[3], *ARRAYS[2:]])
    with pytest.raises(ValueError, match="has 6 images"):
        datasets.load("mnist", tmp_path)
    (tmp_path / datasets.FILES[3]).unlink()
    with pytest.raises(FileNotFoundError, match=r"not: t10k-labels-idx1-ubyte\.gz$"):
        datasets.load("mnist", tmp_path)


def test_digits_are_scikit_learns_with_a_stratified_split():
    from sklearn.datasets import load_digits

    X, y, X_test, y_test = datasets.load("digits")
    assert (X.dtype, y.dtype, X.max(), X.flags.c_contiguous) == (np.uint8, np.int64, 16, True)
    ours = np.column_stack([np.vstack([X, X_test]), np.concatenate([y, y_test])])
    assert sorted(ours.tolist()) == sorted(np.column_stack(load_digits(return_X_y=True)).tolist())
    np.testing.assert_array_equal(np.bincount(y_test), np.bincount(ours[:, -1]) // 5)


def test_digits_load_without_importing_scikit_learn():
    code = "import sys, fastmlp.datasets as d; d.load('digits'); assert 'sklearn' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_mnist(shared_data):
    X, y, X_test, y_test = datasets.load("mnist", shared_data)
    assert (X.shape, X_test.shape) == ((60000, 784), (10000, 784))
    assert (y[:4].tolist(), y_test[:4].tolist()) == ([5, 0, 4, 1], [7, 2, 1, 0])
    assert X.mean() / 255 == pytest.approx(0.1307, abs=1e-4)


def test_fashion_mnist():
    folder = Path("/usr/share/datasets/fashion-mnist")
    if not folder.is_dir():
        pytest.skip("Debian's dataset-fashion-mnist is not installed")
    _, y, _, _ = datasets.load("fashion-mnist", folder)
    assert np.bincount(y).tolist() == [6000] * 10
    assert datasets.CLASS_NAMES["fashion-mnist"][y[0]] == "Ankle boot"


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Write a small data set, and give a function that makes a loopback port its source."""
    write_set(tmp_path / "site")
    md5 = tuple(hashlib.md5((tmp_path / "site" / file).read_bytes()).hexdigest() for file in datasets.FILES)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda _: None))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")
    return lambda port: monkeypatch.setitem(
        datasets.SOURCES, "mnist", datasets.Source(f"http://127.0.0.1:{port}/", md5)
    )


@pytest.fixture
def site(tmp_path, publish):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        publish(server.server_port)
        yield tmp_path / "site"
        server.shutdown()


def test_download_is_cached_and_a_damaged_copy_is_replaced(site, tmp_path):
    assert_is_the_set(datasets.load("mnist"))
    next((tmp_path / "cache").rglob(datasets.FILES[0])).write_bytes(b"damaged")
    (site / datasets.FILES[1]).unlink()
    assert_is_the_set(datasets.load("mnist"))


def test_wrong_checksum_keeps_nothing(site, tmp_path):
    (site / datasets.FILES[0]).write_bytes(b"<html>Sign in</html>")
    with pytest.raises(OSError, match="wrong checksum"):
        datasets.load("mnist")
    assert not any(path.is_file() for path in (tmp_path / "cache").rglob("*"))


def test_a_download_is_tried_again(site, monkeypatch):
    handler, requests = http.server.SimpleHTTPRequestHandler, iter(range(99))
    serve = handler.do_GET
    monkeypatch.setattr(
        handler, "do_GET", lambda self: serve(self) if next(requests) else self.send_error(503)
    )
    assert_is_the_set(datasets.load("mnist"))


def test_a_refused_download_names_the_status(site):
    (site / datasets.FILES[2]).unlink()
    with pytest.raises(OSError, match="HTTP 404"):
        datasets.load("mnist")


def test_offline_says_how_to_give_a_folder(publish):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        publish(closed.getsockname()[1])
        with pytest.raises(OSError, match=r"--data DIR.*root="):
            datasets.load("mnist")


def test_idx_of_floats(tmp_path):
    (tmp_path / "a").write_bytes(header(2, code=0x0D) + struct.pack(">2f", 1.5, -2))
    array = read_idx(tmp_path / "a")
    assert array.tolist() == [1.5, -2] and array.dtype.isnative


BAD_IDX = {
    "empty": (b"", "truncated"),
    "foreign": (b"<html></html>", "not an IDX"),
    "short header": (header(2, 2)[:7], "truncated"),
    "short data": (header(1000, 1000, 1000) + b"abc", "truncated"),
    "short gzip": (gzip.compress(header(100) + bytes(range(100)))[:-20], "truncated"),
    "huge claim": (header(2**32 - 1, 2**32 - 1, 28), "1 GiB"),
    "gzip bomb": (gzip.compress(header(4)) + gzip.compress(bytes(2**20)) * 2000, "more data"),
}


@pytest.mark.parametrize("case", BAD_IDX)
def test_bad_idx_is_refused_in_little_memory(tmp_path, case):
    data, message = BAD_IDX[case]
    (tmp_path / "a").write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=message):
            read_idx(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()
