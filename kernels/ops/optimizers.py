"""SGD, momentum and Adam on vectors of parameters."""

import math

from ..compiler.jit import inline, kernel
from ..compiler.memory import lanes_of, load, on_stack, store, zero
from ..compiler.vector import Pointer, Vector, fma, sqrt, sum_of
from ..layout import ADAM, COLLECT, NESTEROV, PLAIN, Optimizer, Rule, Rules


@inline
def is_linear(rule: Rule) -> bool:
    """Whether a rule keeps no moments, so that a product's epilogue can carry it out."""
    return rule.kind <= PLAIN


@inline
def linear_form(rule: Rule) -> tuple[int, float, float]:
    """(offset, alpha, keep), for value = alpha * gradient + keep * value, `offset` past the parameter."""
    return (rule.destination, 1.0, 1.0) if rule.kind == COLLECT else (0, -rule.rate, rule.keep)


@kernel
def apply(rule: Rule, parameters: Pointer, step: int, gradients: Pointer, count: int) -> float:
    """Update `count` vectors, `step` apart, from adjacent gradients. Returns their old sum of squares."""
    if is_linear(rule):
        offset, alpha, keep = linear_form(rule)
        for i in range(count):
            target = parameters + (offset + i * step)
            store(target, fma(load(gradients + i * lanes_of(gradients)), alpha, load(target) * keep))
        return 0.0
    kind, stride, rate, l2, keep = rule.kind, rule.stride, rule.rate, rule.l2, rule.keep
    beta1, beta2, eps = rule.beta1, rule.beta2, rule.eps
    squares = zero(parameters)
    for i in range(count):
        parameter = parameters + i * step
        gradient = load(gradients + i * lanes_of(gradients))
        value = load(parameter)
        squares = fma(value, value, squares)
        gradient = fma(value, l2, gradient)
        if kind == ADAM:
            moment = fma(load(parameter + stride), beta1, gradient * (1.0 - beta1))
            variance = fma(load(parameter + 2 * stride), beta2, gradient * gradient * (1.0 - beta2))
            store(parameter + 2 * stride, variance)
            direction = moment / (sqrt(variance) + eps)
        else:
            moment = fma(load(parameter + stride), beta1, gradient)
            direction = fma(moment, beta1, gradient) if kind == NESTEROV else moment
        store(parameter + stride, moment)
        store(parameter, fma(direction, -rate, value * keep))
    return float(sum_of(squares))


@inline
def apply_one(rule: Rule, parameters: Pointer, gradient: Vector) -> None:
    apply(rule, parameters, 0, on_stack(gradient), 1)


@inline
def coast(rules: Pointer, start: int, stop: int, parameters: Pointer, count: int, roots: Pointer) -> None:
    """Adam's steps `start:stop` with no gradient. The moments only shrink, so one root serves."""
    lanes, stride, beta1, root_beta2 = lanes_of(parameters), rules.stride, rules.beta1, math.sqrt(rules.beta2)
    moments, variances, shrink1, shrink2 = parameters + stride, parameters + 2 * stride, 1.0, 1.0
    for i in range(count):
        store(roots + i * lanes, sqrt(load(variances + i * lanes)))
    for step in range(start, stop):
        shrink1, shrink2 = shrink1 * beta1, shrink2 * root_beta2
        rate, keep, eps = rules[step].rate * shrink1, rules[step].keep, rules[step].eps
        for i in range(count):
            direction = load(moments + i * lanes) / fma(load(roots + i * lanes), shrink2, eps)
            store(parameters + i * lanes, fma(direction, -rate, load(parameters + i * lanes) * keep))
    for i in range(count):
        store(moments + i * lanes, load(moments + i * lanes) * shrink1)
        store(variances + i * lanes, load(variances + i * lanes) * (shrink2 * shrink2))


@inline
def set_rules(
    rules: Rules, optimizer: Optimizer, step: int, factor: float, loss_scale: float, totals_scale: float
) -> None:
    """The rules of the optimizer's step `step`, with a `factor` on the learning rates."""
    rules.bias = optimizer.rule
    rule = rules.bias
    decay = optimizer.decay * rule.rate * factor
    if rule.kind == ADAM:  # both bias corrections go into the rate and eps
        taken = float(step + 1)
        root = math.sqrt(1.0 - rule.beta2**taken)
        factor *= root / (1.0 - rule.beta1**taken)
        if not optimizer.late_eps:
            rule.eps *= root
    rule.rate *= factor
    rules.norm = rules.weight = rule
    rules.norm.rate = optimizer.norm_rate * factor
    rules.weight.l2 = optimizer.penalty * loss_scale
    rules.weight.penalty = 0.5 * optimizer.penalty * totals_scale
    if rule.kind in (ADAM, PLAIN):
        rules.weight.keep = 1.0 - decay
    else:
        rules.weight.l2 += optimizer.decay


@inline
def collect_at(rules: Rules, destination: int) -> None:
    """Make the rules add each gradient to the value `destination` past its parameter."""
    rules.weight.kind, rules.weight.destination, rules.weight.penalty = COLLECT, destination, 0.0
    rules.bias = rules.norm = rules.weight
