"""MNIST, Fashion-MNIST and scikit-learn's small digits."""

import importlib.util
import os
import re
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .io.idx import read_idx

Split = tuple[NDArray[np.uint8], NDArray[np.int64]]
Dataset = tuple[NDArray[np.uint8], NDArray[np.int64], NDArray[np.uint8], NDArray[np.int64]]

_NUMERALS = tuple("0123456789")
_CLOTHES = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
CLASS_NAMES = {"digits": _NUMERALS, "mnist": _NUMERALS, "fashion-mnist": _CLOTHES}
IMAGE_SHAPES = {"digits": (8, 8), "mnist": (28, 28), "fashion-mnist": (28, 28)}
MAX_PIXEL = {"digits": 16, "mnist": 255, "fashion-mnist": 255}
INK_BOX = {"mnist": 20}  # its digits were scaled to this many pixels, and centred by their mass
NAMES = tuple(CLASS_NAMES)

FILES = (
    "train-images-idx3-ubyte.gz",
    "train-labels-idx1-ubyte.gz",
    "t10k-images-idx3-ubyte.gz",
    "t10k-labels-idx1-ubyte.gz",
)


class Source(NamedTuple):
    """Where a data set is published, and the MD5 of each of `FILES`."""

    url: str
    md5: tuple[str, ...]


SOURCES = {
    "mnist": Source(
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        (
            "f68b3c2dcbeaaa9fbdd348bbdeb94873",
            "d53e105ee54ea40749a09fcbcd1e9432",
            "9fb629c4189551a2d022fa330f9573f3",
            "ec29112dd5afa0611ce80d1b7f02629c",
        ),
    ),
    "fashion-mnist": Source(
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
        (
            "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
            "25c81989df183df01b3e8a0aad5dffbe",
            "bef4ecab320f06d8554ea6380940ec79",
            "bb300cfdad3c16e7a12a480ee83cd310",
        ),
    ),
}


def load(name: str, root: str | os.PathLike[str] | None = None) -> Dataset:
    """Return `X, y, X_test, y_test`: raw uint8 pixels, one image a row, and int64 labels.

    `"mnist"` and `"fashion-mnist"` are read from the IDX files in the folder `root`. Without `root`, they
    are downloaded once into the user's cache. `"digits"` comes with scikit-learn and needs neither.
    """
    known = known_name(name)
    if known is None:
        raise ValueError(f"unknown data set {name!r}: choose from {', '.join(NAMES)}")
    if known == "digits":
        return _load_digits()
    paths = _download(known) if root is None else _find_files(known, Path(root).expanduser())
    return *_read_split(*paths[:2]), *_read_split(*paths[2:])


def known_name(name: str) -> str | None:
    """The one of `NAMES` that `name` spells, if any."""
    return next((known for known in NAMES if _letters(known) == _letters(name)), None)


def _letters(name: str) -> str:
    """`name` without what its usual spellings differ in: case, punctuation and `.gz`."""
    return re.sub(r"\.gz$|[^a-z0-9]", "", name.lower())


def _load_digits() -> Dataset:
    # Importing scikit-learn takes longer than training on these digits, so read its file in place.
    package = importlib.util.find_spec("sklearn")
    if package is None or package.origin is None:
        raise ImportError("the digits come with scikit-learn: run `pip install scikit-learn`")
    path = Path(package.origin).parent / "datasets" / "data" / "digits.csv.gz"
    table = np.loadtxt(path, delimiter=",", dtype=np.uint8)
    X, y = table[:, :-1], table[:, -1].astype(np.int64)
    test = np.zeros(len(y), dtype=bool)
    for label in range(10):
        test[np.flatnonzero(y == label)[4::5]] = True
    return X[~test], y[~test], X[test], y[test]


def _find_files(name: str, root: Path) -> list[Path]:
    if not root.is_dir():
        raise FileNotFoundError(f"{root} is not a folder: give the folder that holds {FILES[0]} and the rest")
    named = [folder for folder in sorted(root.iterdir()) if _letters(folder.name) == _letters(name)]
    missing = list(FILES)
    for base in (*named, root):
        for folder in filter(Path.is_dir, (base, base / "raw")):
            # Some archives unpack each file into a folder of its own name.
            paths = [*sorted(folder.glob("*ubyte/*")), *sorted(folder.iterdir())]
            found = {_letters(path.name): path for path in paths if path.is_file()}
            absent = [file for file in FILES if _letters(file) not in found]
            if not absent:
                return [found[_letters(file)] for file in FILES]
            missing = min(missing, absent, key=len)
    raise FileNotFoundError(f"{root} lacks these files of {name}, gzipped or not: {', '.join(missing)}")


def _download(name: str) -> list[Path]:
    import pooch

    source = SOURCES[name]
    cache = pooch.os_cache("fastmlp") / "datasets" / name
    registry = {file: f"md5:{md5}" for file, md5 in zip(FILES, source.md5, strict=True)}
    store = pooch.Pooch(cache, source.url, registry, retry_if_failed=2)
    downloader = pooch.HTTPDownloader(progressbar=sys.stderr.isatty(), timeout=(3, 30))
    try:
        return [Path(store.fetch(file, downloader=downloader)) for file in FILES]
    except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
        cause = "a file has the wrong checksum" if isinstance(error, ValueError) else type(error).__name__
        if (response := getattr(error, "response", None)) is not None:
            cause = f"HTTP {response.status_code} {response.reason}"
        raise OSError(
            f"could not download {name} from {source.url} into {cache} ({cause}). Put {', '.join(FILES)} "
            "in a folder, and give it as `--data DIR` or, in Python, `root=`"
        ) from error


def _read_split(images_path: Path, labels_path: Path) -> Split:
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.shape[1:] != (28, 28) or images.dtype != np.uint8:
        raise ValueError(
            f"{images_path} holds {images.dtype} of shape {images.shape}, not 28 x 28 images of bytes"
        )
    if labels.shape != images.shape[:1]:
        raise ValueError(
            f"{labels_path} has shape {labels.shape}, but {images_path} has {len(images)} images"
        )
    if not np.isin(labels, range(10)).all():
        raise ValueError(f"{labels_path} holds labels other than 0 to 9")
    return images.reshape(len(images), -1), labels.astype(np.int64)
