"""What a model needs from its arithmetic. The compiled engine and the NumPy reference both provide it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from .data.rows import Array, Data, Rows, State, Steps, as_dense
from .spec.distortion import Distortion
from .spec.losses import RowLoss
from .spec.network import Spec

BN_MOMENTUM = 0.1  # of the running statistics
MOMENTS = ("moment1", "moment2")
Gradient = Callable[[Array], Array]  # of a loss, from the last layer's output for a batch
Sums = tuple[float, float]  # a batch's loss and hits, over its rows


class Totals(NamedTuple):
    """The rows done, and their loss and hits. In training each row counts its batch's mean."""

    rows: int
    loss: float
    hits: float
    penalty: float = 0.0  # the part of the loss that `Conventions.penalty` adds

    def plus(self, *others: "Totals") -> "Totals":
        return Totals._make(map(sum, zip(self, *others, strict=True)))


@dataclass(frozen=True)
class Conventions:
    """Where scikit-learn's arithmetic differs from PyTorch's."""

    penalty: float = 0.0  # penalty / 2 * |weights|^2 is added to a batch's summed loss
    late_eps: bool = False  # Adam's eps is added before the bias correction, not after
    loss_cap: float = math.inf  # the largest cross-entropy that one term reports


class LossError(ValueError):
    """The caller's loss function failed."""


def loss_failure(targets: Array, cause: str) -> LossError:
    return LossError(f"the loss function failed on a row with the targets {targets}: {cause}")


def blend_into(own: Array, other: Array, share: float) -> None:
    """own += share * (other - own), which uses `other` up. Equal values stay exactly as they are."""
    if share == 1:
        own[...] = other
    else:
        other -= own
        other *= share
        own += other


class Backend(ABC):
    """Holds the state. It trusts its arguments: `checks` has seen them."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.threads: int | None = None
        self.conventions = Conventions()
        self.steps_taken = 0  # by the optimizer; also the position in the dropout stream
        self.loss_function: RowLoss | None = None  # behind the loss named "function"

    def redefine(self, spec: Spec) -> None:
        """Take a spec with the same shapes."""
        self.spec = spec

    def row_loss(self, function: RowLoss) -> RowLoss:
        """The caller's loss function as this backend runs it."""
        return function

    def settle(self) -> None:  # noqa: B027
        """Finish what `train_batch` has put off. All methods but `outputs` do so themselves."""

    @abstractmethod
    def read(self, slot: int = 0, names: tuple[str, ...] = ()) -> State:
        """Copies of the parameters and running statistics, or with slot 1 or 2 of that moment.

        `names` limits them to those.
        """

    @abstractmethod
    def write(self, state: State, slot: int = 0) -> None:
        """Overwrite the arrays that `state` names."""

    @abstractmethod
    def snapshot(self) -> Any:
        """The parameters and running statistics, in whatever form `restore` takes."""

    @abstractmethod
    def restore(self, snapshot: Any) -> None: ...

    @abstractmethod
    def blend(self, snapshot: Any, share: float) -> None:
        """Move the state a share of the way to a snapshot, which is used up, of a model like this one."""

    @abstractmethod
    def reset_optimizer(self) -> None:
        """Zero the moments and `steps_taken`."""

    @abstractmethod
    def state_is_finite(self) -> bool: ...

    @abstractmethod
    def is_finite(self, X: Rows) -> bool:
        """Whether the rows are finite in the model's type."""

    def gather(self, X: Rows, rows: Array | slice) -> Array:
        """Some rows, as an array that the kernels can read."""
        return as_dense(X[rows], self.spec.dtype)

    @abstractmethod
    def outputs(self, X: Rows, depth: int, link: str) -> Array | None:
        """A link function of the output of the first `depth` layers, or None if X is not finite.

        It is also None until the backend is settled.
        """

    @abstractmethod
    def train(self, data: Data, steps: Steps) -> Iterator[Totals]:
        """Take the steps, reporting on the way. A lone row is normalised by the running statistics."""

    @abstractmethod
    def train_batch(self, data: Data, gradient: Gradient | None) -> Sums:
        """One step on all the rows, which are direct and in order. `gradient` stands in for the loss.

        The weights are put back if that raises an error, or if the step diverges, which gives a loss of NaN.
        """

    def repeat_batch(self, X: Any, y: Any, gradient: Gradient | None) -> Sums | None:
        """The same for unchecked arrays, right after it. None unless they are sound and like the last."""
        return None

    @abstractmethod
    def score(self, data: Data) -> Totals:
        """The mean loss and accuracy of the model as it predicts."""

    @abstractmethod
    def gradients(self, data: Data, batch_statistics: bool) -> tuple[float, State]:
        """The mean loss, dropout off, and its gradient for each parameter."""

    @abstractmethod
    def input_gradients(self, data: Data, linear: bool) -> Array:
        """For each row, the gradient of its loss or, if `linear`, of y dotted with the last output."""

    @abstractmethod
    def batch_statistics(self, data: Data) -> State:
        """Set the running statistics to those of these rows as one batch, dropout off, and return them."""

    @abstractmethod
    def distort(self, data: Data, distortion: Distortion, seed: int) -> Array:
        """The images under random warps."""
