"""What can be exported: a model, a fastmlp or scikit-learn estimator, or a pipeline that scales for one."""

from typing import Any

import numpy as np

import fastmlp

from ..data.rows import Array
from ..model import Model
from ..spec.losses import Loss
from .network import Layer, Network

_ADVICE = {
    "BaseSearchCV": "export its `best_estimator_`",
    "TabularClassifier": "its column handling is not a network; keep it with `save` and `fastmlp.load`",
    "TabularRegressor": "its column handling is not a network; keep it with `save` and `fastmlp.load`",
    "Module": "convert it first with `fastmlp.from_torch`",
}


def from_sklearn(fitted: Any) -> Any:
    """A fitted scikit-learn `MLPClassifier` or `MLPRegressor` as fastmlp's estimator of the same name."""
    from sklearn import neural_network

    if isinstance(fitted, neural_network.MLPClassifier):
        return fastmlp.MLPClassifier.from_sklearn(fitted)
    if isinstance(fitted, neural_network.MLPRegressor):
        return fastmlp.MLPRegressor.from_sklearn(fitted)
    raise TypeError(
        f"from_sklearn takes scikit-learn's MLPClassifier or MLPRegressor, not {type(fitted).__name__}. "
        "Of a Pipeline pass `pipeline[-1]`, and of a search its `best_estimator_`"
    )


def network_of(source: Any) -> Network:
    """The network that maps the rows which `source` takes to its last layer's output."""
    if isinstance(source, Model):
        return _read(source)
    *scalers, final = _steps(source)
    network = _read(_estimator(final).to_model())
    for scaler in reversed(scalers):
        network.layers[0].absorb(*_affine(scaler))
    first = scalers[0] if scalers else final
    for name, owner, attribute in (
        ("classes", final, "classes_"),
        ("feature_names", first, "feature_names_in_"),
    ):
        if hasattr(owner, attribute):
            network.names[name] = np.asarray(getattr(owner, attribute)).tolist()
    last = network.layers[-1]
    if network.loss.name == "binary_cross_entropy" and last.units == 1:
        # softmax(0, z) = (1 - sigmoid(z), sigmoid(z)), the two columns of predict_proba.
        weight, bias = last.folded()
        last.state = {"weight": np.pad(weight, ((0, 0), (1, 0))), "bias": np.pad(bias, (1, 0))}
        network.loss = Loss("cross_entropy")
    return network


def _steps(source: Any) -> list[Any]:
    """The steps of a pipeline that do something, or else `source` alone."""
    from sklearn.pipeline import Pipeline

    if not isinstance(source, Pipeline):
        return [source]
    return [one for _, step in source.steps if step not in (None, "passthrough") for one in _steps(step)]


def _affine(scaler: Any) -> tuple[Array | float, Array | float]:
    """A fitted scaler as x * scale + shift."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
    from sklearn.utils.validation import check_is_fitted

    kind = type(scaler)
    if kind not in (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler) or getattr(
        scaler, "clip", False
    ):
        raise TypeError(
            f"cannot export a Pipeline with a {kind.__name__}: only scalers that do not clip fold into the "
            "weights. Export `pipeline[-1]` and feed it `pipeline[:-1].transform(X)`"
        )
    check_is_fitted(scaler)
    if kind is MinMaxScaler:
        return scaler.scale_, scaler.min_
    scale = 1.0 if scaler.scale_ is None else 1 / scaler.scale_.astype(np.float64)
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else getattr(scaler, "center_", None)
    return scale, 0.0 if centre is None else -centre * scale


def _estimator(source: Any) -> Any:
    ancestors = [cls.__name__ for cls in type(source).__mro__]
    if {"MLPClassifier", "MLPRegressor"} & set(ancestors):
        return source if hasattr(source, "to_model") else from_sklearn(source)
    advice = next(
        (_ADVICE[name] for name in ancestors if name in _ADVICE),
        "pass a fastmlp.MLP, or a fitted MLPClassifier or MLPRegressor of fastmlp or scikit-learn",
    )
    raise TypeError(f"cannot export a {ancestors[0]}: {advice}")


def _read(model: Model) -> Network:
    state, spec = model.state_dict(), model.backend.spec
    layers = [
        Layer(
            {name: state[f"{i}.{name}"].astype(np.float64) for name in dense.shapes(spec.widths[i])},
            dense.activation,
            dense.dropout,
        )
        for i, dense in enumerate(spec.layers)
    ]
    layers[0].absorb(*spec.rescale)
    names = {"classes": model.metadata.get("classes"), "feature_names": model.feature_names}
    known = {name: list(values) for name, values in names.items() if isinstance(values, list)}
    return Network(layers, spec.loss, spec.dtype, known)
