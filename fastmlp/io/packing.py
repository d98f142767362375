"""Checking the parts of a packed model: its arrays, and the names of its columns."""

from typing import Any

from ..backend import MOMENTS
from ..data import checks
from ..data.names import Names
from ..data.rows import State
from ..spec import options
from ..spec.network import Spec, from_json


def checked_slots(header: dict[str, Any], arrays: State) -> tuple[Spec, list[State]]:
    """The checked definition, and the arrays of each slot that was packed."""
    spec = from_json(header["spec"])
    moments = MOMENTS[: spec.optimizer.moments * options.flag("optimizer_state", header["optimizer_state"])]
    keys = [{name: name for name in spec.shapes}]
    keys += [{name: f"{name}.{moment}" for name in spec.parameter_names} for moment in moments]
    shapes = {key: spec.shapes[name] for slot in keys for name, key in slot.items()}
    arrays = checks.state({key: array for key, array in arrays.items() if "/" not in key}, shapes, spec.dtype)
    return spec, [{name: arrays[key] for name, key in slot.items()} for slot in keys]


def _checked(kind: str, names: Any, count: int, unit: str) -> list[str] | None:
    if names is None:
        return None
    if isinstance(names, str) or not all(isinstance(name, str) for name in names):
        raise ValueError(f"the {kind} names are not a list of strings")
    if len(names) != count:
        raise ValueError(f"there are {len(names)} {kind} names for {count} {unit}")
    return list(names)


def checked_names(names: Names, spec: Spec) -> Names:
    """Copies, if they fit the model. A loss function takes any number of targets."""
    targets = len(names.targets or ()) if spec.loss.name == "function" else spec.outputs
    return Names(
        _checked("feature", names.features, spec.inputs, "inputs"),
        _checked("target", names.targets, targets, "outputs"),
    )
