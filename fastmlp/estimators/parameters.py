"""What each parameter of the estimators may be."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

from ..kernels import layout
from ..learner import MAX_THREADS
from ..spec import losses, options

Check = Callable[[str, Any], object]

_RENAMED = {None: "identity", "sigmoid": "logistic"}
ACTIVATIONS = {_RENAMED.get(name, name): name for name in layout.ACTIVATIONS}  # scikit-learn's name: ours


def _among(*choices: str | None) -> Check:
    return partial(options.one_of, choices=choices)


def _or(special: Any, check: Check) -> Check:
    return lambda name, value: (isinstance(value, type(special)) and value == special) or check(name, value)


def _sizes(name: str, value: Any) -> None:
    sizes = list(value) if hasattr(value, "__iter__") else [options.whole(name, value)]
    if any(size <= 0 for size in sizes):
        raise ValueError(f"{name} must be > 0, got {sizes}.")


def _class_weight(name: str, value: Any) -> object:
    return isinstance(value, dict) or options.one_of(name, value, ("balanced", None))


_FLAGS = ("shuffle", "warm_start", "nesterovs_momentum", "early_stopping", "batch_norm")
_SHARES = ("validation_fraction", "beta_1", "beta_2", "dropout", "label_smoothing")
_CHECKS: dict[str, Check] = {
    **dict.fromkeys(_FLAGS, options.flag),
    **dict.fromkeys(_SHARES, partial(options.real, high=1)),
    **dict.fromkeys(("alpha", "power_t", "tol"), options.real),
    **dict.fromkeys(("learning_rate_init", "epsilon", "delta"), partial(options.real, ends="()")),
    **dict.fromkeys(("max_iter", "max_fun"), partial(options.whole, most=2**63)),
    "hidden_layer_sizes": _sizes,
    "activation": _among(*ACTIVATIONS),
    "solver": _among("adam", "sgd", "lbfgs"),
    "learning_rate": _among("constant", "invscaling", "adaptive"),
    "loss": _among(*(name for name in losses.NAMES if not losses.Loss(name).classifies)),
    "precision": _among("full", "fast"),
    "batch_size": _or("auto", partial(options.whole, most=2**63)),
    "n_iter_no_change": _or(math.inf, partial(options.whole, most=2**63)),
    "threads": _or(None, partial(options.whole, most=MAX_THREADS)),
    "momentum": partial(options.real, high=1, ends="[]"),
    "quantile": partial(options.real, high=1, ends="()"),
    "verbose": lambda name, value: value in (True, False) or options.whole(name, value),
    "class_weight": _class_weight,
}


def check_parameters(estimator: Any, counterpart: Any) -> None:
    """Where its class, `counterpart`, has the same rule, scikit-learn gets to word the refusal."""
    for name, value in vars(estimator).items():
        try:
            if name in _CHECKS:
                _CHECKS[name](name, value)
        except (TypeError, ValueError) as error:
            refusal = f"In {type(estimator).__name__}, {error}"
            break
    else:
        return
    if name in counterpart().get_params() and name not in ("activation", "loss"):
        counterpart(**{"max_iter": 1, name: value}).fit([[0], [1]], [0, 1])
    raise ValueError(refusal)
