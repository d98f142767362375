"""Describing a loss and an optimizer to the kernels."""

import numpy as np

from ..backend import Backend
from ..data.rows import Data
from ..kernels import layout
from ..kernels.entries import plug_in
from ..kernels.ops.own_losses import function_loss, soft_cross_entropy
from ..spec.optimizers import Adam
from .buffers import address, allocate
from .own_loss import compiled_loss


def describe_loss(loss: layout.Loss, backend: Backend, data: Data, threads: int, linear: bool) -> object:
    """Point `loss` at the targets. Returns what must stay alive while it is in use."""
    spec, y = backend.spec, data.y
    assert y is not None
    loss.kind = layout.LINEAR if linear else layout.LOSSES.index(spec.loss.name)
    loss.labels = loss.targets = address(y)
    loss.columns, loss.weights = y.size // len(y), address(data.weights)
    loss.cap, loss.ask, loss.fault = backend.conventions.loss_cap, 0, 0
    if loss.kind == layout.CROSS_ENTROPY and y.ndim == 2:
        loss.kind = layout.SOFT
        plug_in(soft_cross_entropy, spec.dtype)
    if loss.kind != layout.FUNCTION:
        return None
    assert backend.loss_function is not None
    plug_in(function_loss, spec.dtype)
    function = compiled_loss(backend.loss_function).from_kernel
    loss.room_stride = 2 * spec.outputs + loss.columns + 16  # no two threads share a cache line
    room = allocate(threads * loss.room_stride, np.float64)
    loss.function, loss.room = function.address, address(room)
    return function, room


def describe_optimizer(backend: Backend, stride: int) -> layout.Optimizer:
    optimizer, conventions = backend.spec.optimizer, backend.conventions
    rule = layout.Rule(layout.PLAIN, stride=stride, rate=optimizer.lr, keep=1)
    if isinstance(optimizer, Adam):
        rule.kind, rule.eps = layout.ADAM, max(optimizer.eps, 1e-30)
        rule.beta1, rule.beta2 = optimizer.betas
    elif optimizer.momentum or conventions.penalty:
        rule.kind = layout.NESTEROV if optimizer.nesterov else layout.MOMENTUM
        rule.beta1 = optimizer.momentum
    norm_rate = optimizer.lr if optimizer.norm_lr is None else optimizer.norm_lr
    return layout.Optimizer(
        rule, norm_rate, optimizer.weight_decay, conventions.penalty, conventions.late_eps
    )
