"""The figures of docs/tables.md: `python -m bench.tables FOLDER [NAME ...]`.

A folder with a tables.json holds tables of TabArena, with their test fold and published errors. Any other
holds the five tables of `SOURCES`, which are compared with scikit-learn's boosting.
"""

import argparse
import json
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import train_test_split
from threadpoolctl import threadpool_limits

from fastmlp import TabularClassifier, TabularRegressor
from fastmlp.tabular import means, portfolio


class Source(NamedTuple):
    file: str
    target: Any
    options: dict[str, Any]  # of pandas.read_csv
    classifies: bool = True


class Split(NamedTuple):
    X: pd.DataFrame
    y: pd.Series
    classifies: bool
    train: Any
    test: Any
    published: dict[str, float]


SOURCES = {
    "adult": Source("adult-train.csv", 14, {"header": None, "skipinitialspace": True}),
    "bank": Source("bank-full.csv.gz", "y", {"sep": ";"}),
    "telco": Source("telco_churn.csv", "Churn", {"na_values": " "}),
    "letter": Source("letter.csv", "letter", {}),
    "california": Source("california_housing.csv", "median_house_value", {}, classifies=False),
}
PEERS = ("catboost_tuned", "realmlp_tuned")
RECIPES = {
    "wavy": portfolio.WAVY,
    "smooth": portfolio.SMOOTH,
    "deep": portfolio.DEEP,
    "wide": portfolio.WIDE,
    "steady": portfolio.STEADY,
    "normed": portfolio.NORMED,
}


def from_arena(folder: Path, name: str, about: dict[str, Any]) -> Split:
    X = pd.read_csv(folder / f"{name}.csv.gz").astype(dict.fromkeys(about["categorical"], "category"))
    y, tested = X.pop(about["target"]), X.pop("fold") == 0
    rows = np.flatnonzero(~tested), np.flatnonzero(tested)
    return Split(X, y, about["task"] != "regression", *rows, about["published"])


def from_source(folder: Path, source: Source) -> Split:
    X = pd.read_csv(folder / source.file, **source.options)
    y = X.pop(source.target)
    strata = y if source.classifies else None
    rows = train_test_split(np.arange(len(y)), test_size=0.2, random_state=0, stratify=strata)
    return Split(X, y, source.classifies, *rows, {})


def for_validation(split: Split, most: int) -> Split:
    """At most so many training rows, and at least a third of them to judge by. The test rows go unused."""
    strata = split.y.iloc[split.train] if split.classifies else None
    size = min(most, 2 * len(split.train) // 3)
    train, test = train_test_split(split.train, train_size=size, random_state=0, stratify=strata)
    return split._replace(train=train, test=test)


def leave_out(ingredient: str, name: str) -> None:
    effort = portfolio.EFFORTS[name]
    recipes = tuple(recipe for recipe in effort.recipes if recipe != RECIPES.get(ingredient))
    localities = () if ingredient == "neighbours" else effort.localities
    if ingredient == "learnt":
        localities = tuple(locality for locality in localities if not locality.learnt)
    if ingredient == "fast-waves":
        recipes = tuple(recipe for recipe in recipes if recipe.waves.scale <= 1)
    portfolio.EFFORTS[name] = replace(effort, recipes=recipes, localities=localities)
    if ingredient == "pairs":
        means.PAIR_ROOM = 0


def error(model: Any, split: Split, arena: bool) -> float:
    """RMSE, or for classes TabArena's error (1 - AUC of two, log loss of more) or else the error rate."""
    X, y = split.X.iloc[split.test], split.y.iloc[split.test]
    if not split.classifies:
        return float(root_mean_squared_error(y, model.predict(X)))
    if not arena:
        return float(1 - model.score(X, y))
    if len(model.classes_) == 2:
        return float(1 - roc_auc_score(y == model.classes_[1], model.predict_proba(X)[:, 1]))
    return float(log_loss(y, model.predict_proba(X), labels=model.classes_))


def boosting_error(split: Split) -> float:
    """Text as categories. An id column has more levels than boosting accepts, and is dropped."""
    levels = split.X.select_dtypes(exclude="number").nunique()
    X = split.X.astype(dict.fromkeys(levels.index, "category")).drop(columns=levels.index[levels > 255])
    peer = (HistGradientBoostingClassifier if split.classifies else HistGradientBoostingRegressor)(
        random_state=0
    )
    with threadpool_limits(1):
        peer.fit(X.iloc[split.train], split.y.iloc[split.train])
        return error(peer, split._replace(X=X), arena=False)


def coverage(model: TabularRegressor, split: Split) -> dict[str, float]:
    """Of 90% intervals: overall, and the least and most within the thirds of the predictions."""
    X, y = split.X.iloc[split.test], split.y.iloc[split.test]
    inside = y.between(*model.predict_interval(X, 0.9).T)
    thirds = inside.groupby(pd.qcut(model.predict(X), 3)).mean()
    return {"covered": inside.mean(), "least": thirds.min(), "most": thirds.max()}


def measure(split: Split, args: argparse.Namespace) -> dict[str, float]:
    kind = TabularClassifier if split.classifies else TabularRegressor
    model = kind(effort=args.effort, random_state=args.seed, threads=args.threads, progress=False)
    start = time.perf_counter(), time.process_time()
    model.fit(split.X.iloc[split.train], split.y.iloc[split.train])
    seconds = np.subtract((time.perf_counter(), time.process_time()), start) * 1000 / len(split.train)
    figures = {"error": error(model, split, bool(split.published)), "s/1000": seconds[0], "CPU s": seconds[1]}
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := Path(folder) / "model")
        figures["MB"] = path.stat().st_size / 1e6
    if not split.published:
        figures["/boosting"] = figures["error"] / boosting_error(split)
    elif not args.validate:
        errors = {"/catboost": figures["error"]} | {peer: split.published[peer] for peer in PEERS}
        figures |= {name: value / split.published["catboost"] for name, value in errors.items()}
    return figures if split.classifies else figures | coverage(model, split)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help="of tables; default: all")
    parser.add_argument("--effort", choices=portfolio.EFFORTS, default="default")
    parser.add_argument(
        "--validate", type=int, metavar="ROWS", help="train on so many, and judge on the rest"
    )
    ingredients = "neighbours", "learnt", "fast-waves", "pairs", *RECIPES
    parser.add_argument("--without", choices=ingredients, help="an ablation")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--seed", type=int, default=0, help="of the models; the split is always the same")
    args = parser.parse_intermixed_args()
    index = args.folder / "tables.json"
    arena = json.loads(index.read_text()) if index.exists() else None
    if unknown := set(args.names) - set(arena or SOURCES):
        parser.error(f"no table is called {', '.join(sorted(unknown))}")
    if args.without:
        leave_out(args.without, args.effort)
    TabularRegressor(effort=args.effort, progress=False).fit(np.eye(20), np.arange(20))  # loads the kernels
    results = {}
    for name in args.names or arena or SOURCES:
        split = (
            from_arena(args.folder, name, arena[name]) if arena else from_source(args.folder, SOURCES[name])
        )
        results[name] = measure(for_validation(split, args.validate) if args.validate else split, args)
        print(name, *(f"{label} {value:.5g}" for label, value in results[name].items()), sep="  ", flush=True)
    means_of = pd.DataFrame(results).T.dropna(axis=1).agg(gmean)
    print("geometric mean", *(f"{label} {value:.5g}" for label, value in means_of.items()), sep="  ")


if __name__ == "__main__":
    main()
