"""What can be exported: a model, a fastmlp estimator or a scikit-learn MLP."""

from typing import Any

import numpy as np

import fastmlp

from ..losses import Loss
from ..model import Model
from .network import Layer, Network

_ADVICE = {
    "Pipeline": "export its last step, `pipeline[-1]`, and feed that `pipeline[:-1].transform(X)`",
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
    estimator = _estimator(source)
    network = _read(estimator.to_model())
    for name, attribute in (("classes", "classes_"), ("feature_names", "feature_names_in_")):
        if hasattr(estimator, attribute):
            network.names[name] = np.asarray(getattr(estimator, attribute)).tolist()
    last = network.layers[-1]
    if network.loss.name == "binary_cross_entropy" and last.units == 1:
        # softmax(0, z) = (1 - sigmoid(z), sigmoid(z)), the two columns of predict_proba.
        weight, bias = last.folded()
        last.state = {"weight": np.pad(weight, ((0, 0), (1, 0))), "bias": np.pad(bias, (1, 0))}
        network.loss = Loss("cross_entropy")
    return network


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
