"""A `torch.nn.Module` as a model that predicts what it does in eval mode."""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.rows import State
from ..model import MLP
from ..optional import require
from ..spec.losses import Loss
from ..spec.network import SCALE_FREE_LOSSES, from_json

if TYPE_CHECKING:
    from .torch_chain import Link
    from .torch_layers import Builder

MILD_SHIFT = 8  # `rescale` may hold a shift up to this size, whose rounding is like that of a scaled value


def from_torch(sequential: Any, loss: str | Loss | None = None, **options: Any) -> MLP:
    """An `MLP` with a copy of the weights of a `Sequential`, or of a module whose `forward` is such a chain.

    `loss` may be left out where the network shows it: by a last Softmax or Sigmoid, by having one
    output (squared error), or by coming from `to_torch`. `options` are `MLP`'s, such as `optimizer`.
    """
    torch = require("torch", "torch")
    from .torch_chain import chain_of
    from .torch_layers import Builder
    from .torch_tables import ADVICE, arrange

    if not isinstance(sequential, torch.nn.Module):
        raise TypeError(f"from_torch takes a torch.nn.Module, not {type(sequential).__name__}")
    if given := {"standardize", "embeddings"} & options.keys():
        raise TypeError(f"from_torch takes no {given.pop()}=: the network says how its inputs are read")
    origin = getattr(sequential, "fastmlp_origin", {})
    embeddings = from_json(origin.get("embeddings", []))
    chain = chain_of(sequential[1:] if embeddings else sequential)
    linears = [link.content for link in chain if link.kind == "Linear"]
    if not linears:
        raise ValueError("the network has no Linear module")
    known = from_json(origin["loss"]) if origin and origin["modules"] == len(sequential) else None
    loss, chain = _settle_loss(loss, known, chain, linears[-1].out_features)
    dtype = options.pop("dtype", "float64" if linears[0].weight.dtype == torch.float64 else "float32")
    columns = chain.pop(0) if chain[0].kind == "columns" else None
    if columns is not None and next(link for link in chain if link.kind != "Dropout").kind != "Linear":
        raise columns.refusal(ADVICE)
    builder = Builder(linears[0].in_features, dtype, scales_input=not embeddings and "rescale" not in options)
    for link in chain:
        builder.add(link)
    if loss is None:
        raise TypeError(
            f"from_torch needs loss=, because {builder.width} outputs could be a classifier's logits "
            '(loss="cross_entropy") or a regression (loss="squared_error")'
        )
    state = _take_encoder(sequential[0], builder, embeddings) if embeddings else {}
    (settings, scaling), inputs = _take_scaling(builder, loss, embeddings), len(builder.mean)
    for i, layer in enumerate(builder.states):
        state |= {f"{i}.{name}": array for name, array in layer.items()}
    if columns is not None:
        inputs, settings["embeddings"], arranged = arrange(columns.content, state["0.weight"])
        state |= arranged
    model = MLP(inputs, builder.layers, loss, dtype=dtype, **settings, **options)
    model.load_state_dict(state | scaling)
    return model


def _settle_loss(
    loss: Any, known: Loss | None, chain: "list[Link]", outputs: int
) -> tuple[Any, "list[Link]"]:
    """The loss if it can be known, and the chain without a last module that the loss itself applies."""
    from .torch_chain import LAST_MODULES

    last = next(link for link in reversed(chain) if link.kind != "reshape")
    rest, name = [link for link in chain if link is not last], getattr(loss, "name", loss)
    if last.kind in LAST_MODULES:
        if last.content.dim not in (None, 1, -1) or name not in (None, "cross_entropy"):
            raise last.refusal('it needs dim=1 and the loss "cross_entropy"')
        return loss or "cross_entropy", rest
    if loss is None and known is not None:
        return known, chain
    if last.kind == "Sigmoid" and name in (None, "binary_cross_entropy"):
        return loss or "binary_cross_entropy", rest
    return loss or ("squared_error" if outputs == 1 else None), chain


def _take_encoder(encoder: Any, builder: "Builder", embeddings: tuple[Any, ...]) -> State:
    """The embeddings' state, from the first module that `to_torch` made. Its scaling goes to `builder`."""
    from .torch_chain import as_array

    arrays = {name: as_array(tensor) for name, tensor in encoder.state_dict().items()}
    inputs = len({*arrays["plain"].tolist(), *(embedding.column for embedding in embeddings)})
    builder.mean = arrays.get("input.sub0", np.zeros(inputs))
    builder.spread = arrays.get("input.truediv1", np.ones(inputs))
    return {name: as_array(tensor) for name, tensor in encoder.named_parameters()}


def _take_scaling(builder: "Builder", loss: Any, embeddings: tuple[Any, ...]) -> tuple[dict[str, Any], State]:
    """Finish the layers. Gives the arguments of `MLP`, and the state, that scale as the network does."""
    mean, spread, settings = builder.mean, builder.spread, {"embeddings": embeddings} if embeddings else {}
    same = np.ptp(mean) == np.ptp(spread) == 0 and abs(mean[0]) <= MILD_SHIFT * abs(spread[0])
    neutral = not mean.any() and (spread == 1).all()
    if neutral or (same and not embeddings and builder.waiting is None):
        builder.flush()
        return settings if neutral else {"rescale": (1 / spread[0], 0 - mean[0] / spread[0])}, {}
    state = {"input.learned": np.ones(1), "input.mean": mean, "input.spread": spread}
    if getattr(loss, "name", loss) in SCALE_FREE_LOSSES:
        scale, shift = np.ones(builder.width), np.zeros(builder.width)
        if builder.waiting is not None and (builder.waiting[0] > 0).all():
            (scale, shift), builder.waiting = builder.waiting, None
        state |= {"target.mean": shift, "target.spread": scale}
    builder.flush()
    return {**settings, "standardize": True}, state
