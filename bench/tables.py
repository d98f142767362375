"""The figures of docs/tables.md: `python -m bench.tables FOLDER [NAME ...]`, on one core."""

import argparse
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from fastmlp import TabularClassifier, TabularRegressor


class Source(NamedTuple):
    file: str
    target: Any
    options: dict[str, Any]  # of pandas.read_csv
    classifies: bool = True


SOURCES = {
    "adult": Source("adult-train.csv", 14, {"header": None, "skipinitialspace": True}),
    "bank": Source("bank-full.csv.gz", "y", {"sep": ";"}),
    "telco": Source("telco_churn.csv", "Churn", {"na_values": " "}),
    "letter": Source("letter.csv", "letter", {}),
    "california": Source("california_housing.csv", "median_house_value", {}, classifies=False),
}


def for_boosting(X: pd.DataFrame) -> pd.DataFrame:
    """Text as categories. An id column has more levels than boosting accepts, and is dropped."""
    levels = X.select_dtypes(exclude="number").nunique()
    return X.astype(dict.fromkeys(levels.index, "category")).drop(columns=levels.index[levels > 255])


def measure(model: Any, X: pd.DataFrame, y: pd.Series, train: Any, test: Any) -> tuple[float, float, float]:
    """The error rate or RMSE, the log loss (NaN in regression), and the seconds of `fit`."""
    start = time.perf_counter()
    model.fit(X.iloc[train], y.iloc[train])
    seconds = time.perf_counter() - start
    X, y = X.iloc[test], y.iloc[test]
    if not hasattr(model, "classes_"):
        return root_mean_squared_error(y, model.predict(X)), np.nan, seconds
    return 1 - model.score(X, y), log_loss(y, model.predict_proba(X), labels=model.classes_), seconds


def compare(X: pd.DataFrame, y: pd.Series, classifies: bool, rows: int | None, seed: int) -> list[Any]:
    """The figures of fastmlp and of boosting."""
    train, test = train_test_split(
        np.arange(len(y)), test_size=0.2, random_state=0, stratify=y if classifies else None
    )
    ours = (TabularClassifier if classifies else TabularRegressor)(
        random_state=seed, threads=1, progress=False
    )
    peer = (HistGradientBoostingClassifier if classifies else HistGradientBoostingRegressor)(
        random_state=seed
    )
    return [measure(ours, X, y, train[:rows], test), measure(peer, for_boosting(X), y, train[:rows], test)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help=f"holds {', '.join(s.file for s in SOURCES.values())}")
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(SOURCES)}; default: all")
    parser.add_argument("--rows", type=int, help="train on only so many rows")
    parser.add_argument("--seed", type=int, default=0, help="of the models; the split is always the same")
    args = parser.parse_args()
    if unknown := set(args.names) - set(SOURCES):
        parser.error(f"no table is called {', '.join(sorted(unknown))}")
    TabularRegressor(threads=1, progress=False).fit(np.eye(20), np.arange(20))  # loads the kernels
    print(f"{'':12}{'fastmlp':>30}{'HistGradientBoosting':>30}")
    print(f"{'':12}" + f"{'error':>10}{'log loss':>10}{'seconds':>10}" * 2)
    errors = []
    for name in args.names or SOURCES:
        source = SOURCES[name]
        X = pd.read_csv(args.folder / source.file, **source.options)
        y = X.pop(source.target)
        with threadpool_limits(1):
            figures = compare(X, y, source.classifies, args.rows, args.seed)
        errors.append([error for error, _, _ in figures])
        digits = 4 if source.classifies else 0
        cells = (f"{error:10.{digits}f}{loss:10.4f}{seconds:10.1f}" for error, loss, seconds in figures)
        print(f"{name:12}{''.join(cells).replace('nan', '  -')}", flush=True)
    ours, theirs = gmean(errors)
    print(f"geometric mean of the error, over boosting's: {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
