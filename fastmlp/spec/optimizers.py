"""The optimizers' settings. Their state lives with the model, so one of these can serve many models."""

from dataclasses import dataclass

from . import options


def _settle_rates(optimizer: "SGD | Adam") -> None:
    if callable(optimizer.lr):
        raise TypeError("lr must be a number; give a function of progress to fit(schedule=...)")
    options.settle(
        optimizer,
        lr=options.real("lr", optimizer.lr),
        weight_decay=options.real("weight_decay", optimizer.weight_decay),
        norm_lr=None if optimizer.norm_lr is None else options.real("norm_lr", optimizer.norm_lr),
    )
    if optimizer.clip_norm is not None:
        options.settle(optimizer, clip_norm=options.real("clip_norm", optimizer.clip_norm, ends="()"))


@dataclass(frozen=True)
class SGD:
    """`torch.optim.SGD`, with decay on the weight matrices only. `norm_lr` is the rate of gamma and beta."""

    lr: float
    momentum: float = 0.0
    nesterov: bool = False
    weight_decay: float = 0.0
    norm_lr: float | None = None
    clip_norm: float | None = None  # a longer gradient is scaled down to this length

    def __post_init__(self) -> None:
        _settle_rates(self)
        momentum = options.real("momentum", self.momentum, 0, 1, "[]")
        options.settle(self, momentum=momentum, nesterov=options.flag("nesterov", self.nesterov))
        if self.nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")

    @property
    def moments(self) -> int:
        """How many running averages it keeps for each parameter."""
        return int(self.momentum > 0)


@dataclass(frozen=True)
class Adam:
    """`torch.optim.AdamW`, with decay on weight matrices only. `norm_lr` is the rate of gamma and beta."""

    lr: float = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    norm_lr: float | None = None
    clip_norm: float | None = None  # a longer gradient is scaled down to this length

    def __post_init__(self) -> None:
        _settle_rates(self)
        if not isinstance(self.betas, tuple | list) or len(self.betas) != 2:
            raise TypeError(f"betas must be two numbers, not {self.betas!r}")
        betas = tuple(options.real("betas", beta, 0, 1) for beta in self.betas)
        options.settle(self, betas=betas, eps=options.real("eps", self.eps, ends="()"))

    @property
    def moments(self) -> int:
        """How many running averages it keeps for each parameter."""
        return 2


Optimizer = SGD | Adam
