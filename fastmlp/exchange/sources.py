"""What can be exported: a model, a fastmlp or scikit-learn estimator, or a pipeline that scales for one."""

import dataclasses
from typing import Any

import numpy as np

import fastmlp

from ..model import Model, learner_of
from ..spec.losses import Loss
from ..spec.network import Spec
from .network import Network, Step

TABULAR = ("TabularClassifier", "TabularRegressor")  # by name, since importing them imports pandas
_ADVICE = {
    "BaseSearchCV": "export its `best_estimator_`",
    **dict.fromkeys(TABULAR, "its column handling is not a network; `to_onnx` takes it, outside a pipeline"),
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
    network.scaling[:0] = [step for scaler in scalers for step in _scaling(scaler)]
    first = scalers[0] if scalers else final
    if hasattr(final, "classes_"):
        network.names["classes"] = np.asarray(final.classes_).tolist()
    if hasattr(first, "feature_names_in_"):
        network.names["feature_names"] = np.asarray(first.feature_names_in_).tolist()
    if network.spec.loss.name == "binary_cross_entropy" and network.spec.outputs == 1:
        _add_first_class(network)
    return network


def _add_first_class(network: Network) -> None:
    """softmax(0, z) = (1 - sigmoid(z), sigmoid(z)), the two columns of an estimator's predict_proba."""
    *hidden, last = network.spec.layers
    layers = (*hidden, dataclasses.replace(last, units=2))
    network.spec = dataclasses.replace(network.spec, layers=layers, loss=Loss("cross_entropy"))
    for name in (f"{len(hidden)}.weight", f"{len(hidden)}.bias"):
        network.state[name] = np.insert(network.state[name], 0, 0.0, axis=-1)


def _steps(source: Any) -> list[Any]:
    """The steps of a pipeline that do something, or else `source` alone."""
    from sklearn.pipeline import Pipeline

    if not isinstance(source, Pipeline):
        return [source]
    return [one for _, step in source.steps if step not in (None, "passthrough") for one in _steps(step)]


def _scaling(scaler: Any) -> list[Step]:
    """A fitted scaler's own operations in its own order, so that they round as it does."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler
    from sklearn.utils.validation import check_is_fitted

    kind, clips = type(scaler), getattr(scaler, "clip", False)
    if clips or kind not in (StandardScaler, RobustScaler, MinMaxScaler, MaxAbsScaler):
        raise TypeError(
            f"cannot export a Pipeline with a {kind.__name__}: only scalers that do not clip can be "
            "exported. Export `pipeline[-1]` and feed it `pipeline[:-1].transform(X)`"
        )
    check_is_fitted(scaler)
    if kind is MinMaxScaler:
        return [Step("mul", scaler.scale_), Step("add", scaler.min_)]
    centre = scaler.mean_ if getattr(scaler, "with_mean", False) else getattr(scaler, "center_", None)
    steps = {"sub": centre, "truediv": scaler.scale_}
    return [Step(name, values) for name, values in steps.items() if values is not None]


def _estimator(source: Any) -> Any:
    ancestors = [cls.__name__ for cls in type(source).__mro__]
    if {"MLPClassifier", "MLPRegressor"} & set(ancestors):
        return source if hasattr(source, "to_model") else from_sklearn(source)
    advice = next(
        (_ADVICE[name] for name in ancestors if name in _ADVICE),
        "pass a fastmlp.MLP, or a fitted MLPClassifier or MLPRegressor of fastmlp or scikit-learn",
    )
    raise TypeError(f"cannot export a {ancestors[0]}: {advice}")


def _rescaling(spec: Spec) -> list[Step]:
    """x * scale + shift, centred first: the kernels round it once, and two roundings could cancel x."""
    scale, shift = np.array(spec.rescale, spec.dtype).tolist()
    representable = abs(shift) < abs(scale) * float(np.finfo(spec.dtype).max)
    centre = np.array(-shift / scale if representable else 0, spec.dtype).item()
    steps = [("sub", centre, 0), ("mul", scale, 1), ("add", centre * scale + shift, 0)]
    return [Step(name, np.full(spec.inputs, value)) for name, value, neutral in steps if value != neutral]


def _read(model: Model) -> Network:
    spec = learner_of(model).spec
    state = {name: array.astype(np.float64) for name, array in model.state_dict().items()}
    network = Network(spec, state, _rescaling(spec))
    if spec.standardize:
        network.scaling = [Step("sub", state["input.mean"]), Step("truediv", state["input.spread"])]
    if spec.scales_targets:
        network.unscaling = [Step("mul", state["target.spread"]), Step("add", state["target.mean"])]
    names = {"classes": model.metadata.get("classes"), "feature_names": model.feature_names}
    network.names = {name: list(values) for name, values in names.items() if isinstance(values, list)}
    return network
