"""SGD, momentum and Adam on vectors of parameters."""

import math

from .jit import inline, kernel
from .layout import ADAM, NESTEROV, PLAIN, Job, Rule, Worker
from .memory import is_set, lanes_of, load, store, zero
from .vector import Pointer, first_lane, fma, sqrt, sum_lanes


@kernel
def apply(rule: Rule, parameters: Pointer, step: int, gradients: Pointer, count: int) -> float:
    """Update `count` vectors, `step` apart, from adjacent gradients. Returns their old sum of squares."""
    kind, stride, rate, l2, keep = rule.kind, rule.stride, rule.rate, rule.l2, rule.keep
    beta1, beta2, eps = rule.beta1, rule.beta2, rule.eps
    squares = zero(parameters)
    for i in range(count):
        parameter = parameters + i * step
        gradient = load(gradients + i * lanes_of(gradients))
        if kind == PLAIN:
            store(parameter + stride, fma(gradient, -rate, load(parameter + stride) * keep))
            continue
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
    return float(first_lane(sum_lanes(squares)))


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
def set_rules(worker: Worker, job: Job, step: int, totals_scale: float) -> None:
    """This step's rules for weights, for biases, and for gamma and beta."""
    worker.bias_rule = job.rule
    rule = worker.bias_rule
    factor = job.rates[step] if is_set(job.rates) else 1.0
    decay = job.decay * rule.rate * factor
    if rule.kind == ADAM:  # both bias corrections go into the rate and eps
        taken = float(worker.step + 1)
        root = math.sqrt(1.0 - rule.beta2**taken)
        factor *= root / (1.0 - rule.beta1**taken)
        if not job.late_eps:
            rule.eps *= root
    rule.rate *= factor
    worker.norm_rule = rule
    worker.norm_rule.rate = job.norm_rate * factor
    worker.weight_rule = rule
    worker.weight_rule.l2 = job.penalty * worker.loss_scale
    worker.weight_rule.penalty = 0.5 * job.penalty * totals_scale
    if rule.kind in (ADAM, PLAIN):
        worker.weight_rule.keep = 1.0 - decay
    else:
        worker.weight_rule.l2 += job.decay
