"""Backpropagation and the optimizers, as a backend."""

from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from ..backend import BN_MOMENTUM, Backend, Gradient, Sums, Totals, blend_into
from ..data.rows import Array, Data, Rows, State, Steps, row_slices, split_targets
from ..kernels.layout import BLOCK_ROWS, EPS
from ..precision import narrow_layers
from ..spec.distortion import KNOTS, Distortion, knot_weights
from ..spec.network import Spec, part_of
from ..spec.optimizers import Adam
from .functions import (
    LINKS,
    activate,
    int8_product,
    loss_and_slope,
    narrow_product,
    own_loss_and_slope,
    uniform,
)
from .inputs import encode


class Reference(Backend):
    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.state = {name: np.zeros(shape, spec.dtype) for name, shape in spec.shapes.items()}
        self.reset_optimizer()

    def forward(
        self,
        X: Rows,
        momentum: float | None = None,
        dropout: bool = False,
        depth: int | None = None,
        narrow: Collection[int] = (),
    ) -> tuple[Array, list[Any]]:
        """The output, and what `backward` needs. A momentum makes BatchNorm use the batch's statistics."""
        spec, state = self.spec, self.state
        x, encode_backward = encode(spec, state, X)
        tape: list[Any] = []
        for i, layer in enumerate(spec.layers[:depth]):
            weight, normalized, inv_std = state[f"{i}.weight"], None, None
            if i in spec.int8_layers:
                z = int8_product(x, part_of(state, i))
            else:
                z = narrow_product(x, weight) if i in narrow else x @ weight
            if layer.batch_norm:
                mean, var = running_mean, running_var = state[f"{i}.running_mean"], state[f"{i}.running_var"]
                if momentum is not None:
                    mean, var = z.mean(axis=0), z.var(axis=0)
                    running_mean[:] = (1 - momentum) * running_mean + momentum * mean
                    running_var[:] = (1 - momentum) * running_var + momentum * var * len(z) / (len(z) - 1)
                inv_std = 1 / np.sqrt(var + EPS)
            else:
                z += state[f"{i}.bias"]
            if layer.layer_norm:
                mean, inv_std = z.mean(axis=1, keepdims=True), 1 / np.sqrt(z.var(axis=1, keepdims=True) + EPS)
            if inv_std is not None:
                normalized = (z - mean) * inv_std
                z = normalized * state[f"{i}.gamma"] + state[f"{i}.beta"]
            output, slope = activate(layer, z)
            if dropout and layer.dropout:
                stream = self.steps_taken * len(spec.layers) + i + 1
                draws = uniform(spec.seed, stream, z.size).astype(z.dtype).reshape(z.shape)
                kept = (draws >= layer.dropout) / z.dtype.type(1 - layer.dropout)
                output, slope = output * kept, slope * kept
            tape.append((x, normalized, inv_std, slope))
            x = output + tape[-layer.skip][0] if layer.skip else output
        return x, [encode_backward, *tape]

    def backward(
        self,
        tape: list[Any],
        grad: Array,
        batch_statistics: bool,
        to_input: bool = False,
        narrow: Collection[int] = (),
    ) -> State:
        """Each parameter's gradient, from `grad`, the gradient of the output."""
        (encode_backward, *tape), grads = tape, {}
        skipped: list[Any] = [0] * len(tape)  # the gradient that skips carry to each layer's input
        for i, (x, normalized, inv_std, slope) in reversed(list(enumerate(tape))):
            layer = self.spec.layers[i]
            if layer.skip:
                skipped[i + 1 - layer.skip] += grad
            grad = grad * slope
            if normalized is not None:
                grads[f"{i}.beta"], grads[f"{i}.gamma"] = grad.sum(axis=0), (grad * normalized).sum(axis=0)
            if layer.layer_norm:  # each unit also moved its row's mean and variance
                grad = grad * self.state[f"{i}.gamma"]
                tilt = (grad * normalized).mean(axis=1, keepdims=True)
                grad = (grad - grad.mean(axis=1, keepdims=True) - normalized * tilt) * inv_std
            if not layer.batch_norm:
                grads[f"{i}.bias"] = grad.sum(axis=0)
            else:
                if batch_statistics:  # each row also moved the mean and the variance
                    grad = grad - (grads[f"{i}.beta"] + normalized * grads[f"{i}.gamma"]) / len(grad)
                grad = grad * (self.state[f"{i}.gamma"] * inv_std)
            grads[f"{i}.weight"] = (
                narrow_product(x.T, grad, BLOCK_ROWS, BLOCK_ROWS // 2) if i in narrow else x.T @ grad
            )
            if not (i or to_input or self.spec.embeddings):
                return grads
            transposed = self.state[f"{i}.weight"].T
            grad = narrow_product(grad, transposed) if i in narrow else grad @ transposed
            if np.ndim(skipped[i]):
                grad += skipped[i]
        embedded, grad = encode_backward(grad)
        return {"input": grad} if to_input else grads | embedded

    def update(self, grads: State, factor: float, l2: float) -> None:
        optimizer = self.spec.optimizer
        self.steps_taken += 1
        if optimizer.clip_norm is not None:
            norm = sum(float(np.vdot(grad, grad)) for grad in grads.values()) ** 0.5
            grads = {name: grad * min(optimizer.clip_norm / (norm + 1e-6), 1) for name, grad in grads.items()}
        for name, grad in grads.items():
            value, moment, variance = self.state[name], self.moments[0][name], self.moments[1][name]
            own_rate = optimizer.norm_lr if name.endswith(("gamma", "beta")) else None
            rate = factor * (optimizer.lr if own_rate is None else own_rate)
            decay, penalty = (optimizer.weight_decay, l2) if name.endswith("weight") else (0, 0)
            if isinstance(optimizer, Adam):
                if penalty:
                    grad += penalty * value
                if decay:
                    value *= 1 - rate * decay
                beta1, beta2 = optimizer.betas
                moment += (1 - beta1) * (grad - moment)
                variance += (1 - beta2) * (grad * grad - variance)
                root = (1 - beta2**self.steps_taken) ** 0.5
                eps = optimizer.eps if self.conventions.late_eps else optimizer.eps * root
                value -= rate * root / (1 - beta1**self.steps_taken) * moment / (np.sqrt(variance) + eps)
                continue
            if decay or penalty:
                grad += (decay + penalty) * value
            if optimizer.momentum:
                moment *= optimizer.momentum
                moment += grad
                grad = grad + optimizer.momentum * moment if optimizer.nesterov else moment
            value -= rate * grad

    def _loss(self, data: Data, rows: slice, **mode: Any) -> tuple[float, float, Array, list[Any]]:
        """The weighted sums of loss and hits over some rows, the gradient of the first, and the tape."""
        index = data.index(rows)
        output, tape = self.forward(data.X[index], **mode)
        assert data.y is not None
        y, shares = split_targets(data.y[index], self.spec)
        if self.spec.scales_targets:
            y = (y - self.state["target.mean"]) / self.state["target.spread"]
        if self.loss_function is None:
            losses, hits, grad = loss_and_slope(self.spec.loss, output, y, self.conventions.loss_cap, shares)
        else:
            losses, hits, grad = own_loss_and_slope(self.loss_function, output, y)
        weights = np.ones(len(grad), grad.dtype) if data.weights is None else data.weights[index]
        return float(losses @ weights), float(hits @ weights), grad * weights[:, None], tape

    def train(self, data: Data, steps: Steps) -> Iterator[Totals]:
        loss_sum = hits_sum = 0.0
        for step in range(steps.count):
            start = step * steps.batch_size
            stop = len(data) if step == steps.count - 1 else start + steps.batch_size
            rows, penalty = stop - start, self.conventions.penalty
            scale = 1 / rows if steps.scales is None else float(steps.scales[step])
            narrow = narrow_layers(self.spec, data, min(rows, steps.batch_size))
            with np.errstate(all="ignore"):  # the caller reports divergence
                momentum = BN_MOMENTUM if rows > 1 else None
                loss, hits, grad, tape = self._loss(
                    data, slice(start, stop), momentum=momentum, dropout=True, narrow=narrow
                )
                if penalty:
                    squares = sum(np.vdot(w, w) for name, w in self.state.items() if "weight" in name)
                    loss += penalty / 2 * squares
                factor = 1 if steps.rates is None else float(steps.rates[step])
                grads = self.backward(tape, grad * scale, rows > 1, narrow=narrow)
                self.update(grads, factor, penalty * scale)
            loss_sum, hits_sum = loss_sum + loss * scale * rows, hits_sum + hits * scale * rows
            yield Totals(stop, loss_sum, hits_sum)

    def _follow(self, data: Data, gradient: Gradient) -> Totals:
        rows = len(data)
        narrow = narrow_layers(self.spec, data, rows)
        output, tape = self.forward(data.X, BN_MOMENTUM if rows > 1 else None, dropout=True, narrow=narrow)
        grad = gradient(output) * self.state.get("target.spread", 1)
        with np.errstate(all="ignore"):
            self.update(self.backward(tape, grad, rows > 1, narrow=narrow), 1, 0)
        return Totals(rows, 0, 0)

    def train_batch(self, data: Data, gradient: Gradient | None) -> Sums:
        before, sound = self.snapshot(), False
        try:
            steps = Steps(len(data), 1, scales=np.full(1, 1 / data.total_weight))
            totals = next(self.train(data, steps)) if gradient is None else self._follow(data, gradient)
            sound = np.isfinite(totals.loss) and self.state_is_finite()
        finally:
            if not sound:
                self.restore(before)
        return (totals.loss if sound else np.nan), totals.hits

    def score(self, data: Data) -> Totals:
        sums = [self._loss(data, rows)[:2] for rows in row_slices(len(data), max(self.spec.widths))]
        return Totals(len(data), *(np.sum(sums, axis=0) / data.total_weight).tolist())

    def gradients(self, data: Data, batch_statistics: bool) -> tuple[float, State]:
        loss, _, grad, tape = self._loss(data, slice(None), momentum=0.0 if batch_statistics else None)
        grads = self.backward(tape, grad / data.total_weight, batch_statistics)
        return loss / data.total_weight, {name: grads[name] for name in self.spec.parameter_names}

    def input_gradients(self, data: Data, linear: bool) -> Array:
        grad, tape = (data.y, self.forward(data.X)[1]) if linear else self._loss(data, slice(None))[2:]
        if linear and self.spec.scales_targets:
            grad = grad * self.state["target.spread"]
        return self.backward(tape, np.asarray(grad), batch_statistics=False, to_input=True)["input"]

    def batch_statistics(self, data: Data) -> State:
        with np.errstate(all="ignore"):  # the caller reports divergence
            narrow = narrow_layers(self.spec, data, len(data))
            self.forward(data.X[data.index(slice(None))], momentum=1.0, narrow=narrow)
        return {name: array.copy() for name, array in self.state.items() if "running" in name}

    def outputs(self, X: Rows, depth: int, link: str) -> Array | None:
        if not self.is_finite(X):
            return None
        slices = row_slices(X.shape[0], max(self.spec.widths))
        result: Array = np.concatenate(
            [LINKS[link](self.forward(X[rows], depth=depth)[0]) for rows in slices]
        )
        if self.spec.scales_targets and depth == len(self.spec.layers):
            result = result * self.state["target.spread"] + self.state["target.mean"]
        return result

    def distort(self, data: Data, distortion: Distortion, seed: int) -> Array:
        from scipy.ndimage import map_coordinates

        (height, width), d = distortion.shape, distortion
        images = data.X[data.index(slice(None))].astype(float).reshape(-1, height, width)
        middle = np.array([height - 1, width - 1]) / 2
        y, x = np.mgrid[:height, :width] - middle[:, None, None]
        for i, image in enumerate(images):
            draws = 2 * uniform(seed, i, 6 + 2 * KNOTS**2).astype(float) - 1
            angle, zoom = np.radians(d.rotation) * draws[0], 1 + d.zoom * draws[1:3]
            shear, center = d.shear * draws[3], middle + d.shift * draws[4:6]
            knots = d.elastic * draws[6:].reshape(2, KNOTS, KNOTS)
            field = knot_weights(height).T @ knots @ knot_weights(width)
            down, across = zoom[0] * y, zoom[1] * x + shear * y
            cos, sin = np.cos(angle), np.sin(angle)
            turned = np.array([cos * down + sin * across, cos * across - sin * down])
            places = turned + field + center[:, None, None]
            image[:] = map_coordinates(image, places, order=1, mode="grid-constant", cval=image[0, 0])
        return images.reshape(len(images), -1).astype(self.spec.dtype)  # type: ignore[no-any-return]

    def is_finite(self, X: Rows) -> bool:
        if not isinstance(X, np.ndarray):
            return True
        with np.errstate(over="ignore", invalid="ignore"):
            ends = np.array([X.min(), X.max()]).astype(self.spec.dtype) * self.spec.rescale[0]
        return bool(np.isfinite(ends).all())

    def state_is_finite(self) -> bool:
        return all(
            np.isfinite(array).all() for slot in (self.state, *self.moments) for array in slot.values()
        )

    def read(self, slot: int = 0, names: tuple[str, ...] = ()) -> State:
        arrays = (self.state, *self.moments)[slot]
        return {name: arrays[name].copy() for name in names or arrays}

    def write(self, state: State, slot: int = 0) -> None:
        for name, array in state.items():
            (self.state, *self.moments)[slot][name][...] = array

    def snapshot(self) -> State:
        return self.read()

    def restore(self, snapshot: State) -> None:
        self.write(snapshot)

    def blend(self, snapshot: State, share: float) -> None:
        for name, array in snapshot.items():
            blend_into(self.state[name], array, share)

    def reset_optimizer(self) -> None:
        self.moments = [
            {name: np.zeros_like(self.state[name]) for name in self.spec.parameter_names} for _ in range(2)
        ]
        self.steps_taken = 0
