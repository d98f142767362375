"""Skip connections, on rows `start:stop` of one panel."""

from ..compiler.jit import inline, kernel
from ..compiler.memory import at, is_set, lanes_of, load, store
from ..compiler.vector import Pointer
from ..layout import Layer, Worker


@kernel
def _add(target: Pointer, first: Pointer, second: Pointer, rows: int) -> None:
    for line in range(0, rows * lanes_of(target), lanes_of(target)):
        store(target + line, load(first + line) + load(second + line))


@inline
def skip_forward(worker: Worker, layer: Layer, start: int, stop: int, panel: int) -> None:
    """output += the output of the layer `skip` below"""
    output, source = at(layer.output, start, panel), worker.layers[layer.number - layer.skip]
    _add(output, output, at(source.output, start, panel), stop - start)


@kernel
def skip_backward(worker: Worker, layer: Layer, start: int, stop: int, panel: int) -> None:
    """Complete the gradient of the layer's output with what skips carried to it, and send it down its own."""
    grad, source = at(layer.grad, start, panel), worker.layers[layer.number - layer.skip]
    if is_set(layer.skip_grad.data):
        _add(grad, grad, at(layer.skip_grad, start, panel), stop - start)
    if not layer.skip or not is_set(source.skip_grad.data):
        return
    carried = at(source.skip_grad, start, panel)
    if layer.number < source.last_skip:
        _add(carried, carried, grad, stop - start)
        return
    for line in range(0, (stop - start) * lanes_of(grad), lanes_of(grad)):
        store(carried + line, load(grad + line))
