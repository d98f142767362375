"""From the caller's columns to the first layer's input, where they are standardised or embedded."""

from ..compiler.jit import inline, plugin
from ..compiler.memory import at, is_set, lanes_of, load, store, zero
from ..compiler.vector import keep_first
from ..layout import GRADIENT, PIECEWISE, TABLE, Encoder, Layer, Worker
from ..ops.optimizers import apply
from ..parallel.parts import share
from .embeddings import (
    periodic_backward,
    periodic_forward,
    piecewise_backward,
    piecewise_forward,
    table_backward,
    table_forward,
)


@inline
def _standardize(encoder: Encoder, start: int, stop: int) -> None:
    """scaled = (raw - mean) / spread"""
    lanes = lanes_of(encoder.mean)
    for panel in range((encoder.columns + lanes - 1) // lanes):
        raw, scaled = at(encoder.raw, 0, panel), at(encoder.scaled, 0, panel)
        mean, spread = load(encoder.mean + panel * lanes), load(encoder.spread + panel * lanes)
        left = encoder.columns - panel * lanes
        for row in range(start, stop):
            store(scaled + row * lanes, keep_first((load(raw + row * lanes) - mean) / spread, left, 0.0))


@plugin
def encode(worker: Worker, start: int, stop: int) -> None:
    """Rows `start:stop` of layer 0's output, from the staged ones: the plain columns, then each embedding."""
    encoder, features, lanes = worker.input.encoder, worker.layers[0], lanes_of(worker.scratch)
    _standardize(encoder, start, stop)
    # With every column plain, `scaled` is the start of the output itself.
    for feature in range(encoder.plain_count if encoder.plain_count < encoder.columns else 0):
        scaled = encoder.scaled.data + encoder.places[encoder.plain[feature]]
        output = features.output.data + encoder.places[feature]
        for row in range(start, stop):
            output[row * lanes] = scaled[row * lanes]
    for index in range(encoder.count):
        embedding = encoder.embeddings[index]
        if embedding.kind == TABLE:
            table_forward(encoder, embedding, features, start, stop)
        elif embedding.kind == PIECEWISE:
            piecewise_forward(encoder, embedding, features, start, stop)
        else:
            periodic_forward(encoder, embedding, features, start, stop)


@inline
def _plain_backward(encoder: Encoder, features: Layer, rows: int) -> None:
    lanes = lanes_of(encoder.mean)
    for feature in range(encoder.plain_count):
        column, grad = encoder.plain[feature], features.grad.data + encoder.places[feature]
        grad_raw, spread = encoder.grad.data + encoder.places[column], encoder.spread[column]
        for row in range(rows):
            grad_raw[row * lanes] = grad[row * lanes] / spread


@plugin
def encode_backward(worker: Worker) -> None:
    """From layer 0's `grad`, update this thread's share of the embeddings, or find the columns' gradient."""
    encoder, features = worker.input.encoder, worker.layers[0]
    batch, lanes = worker.batch, lanes_of(worker.scratch)
    first, last = share(encoder.count, batch.rank, batch.sharers)
    if is_set(encoder.grad.data):
        if batch.rank:
            return
        first, last = 0, encoder.count
        _plain_backward(encoder, features, batch.rows)
    for index in range(first, last):
        embedding, gradient = encoder.embeddings[index], encoder.gradient
        lines = embedding.weight_lines
        for line in range(lines):
            store(gradient + line * lanes, zero(gradient))
        if embedding.kind == TABLE:
            table_backward(encoder, embedding, features, batch.rows)
        elif embedding.kind == PIECEWISE:
            piecewise_backward(encoder, embedding, features, batch.rows)
        else:
            periodic_backward(encoder, embedding, features, batch.rows)
        if worker.job.mode >= GRADIENT:
            apply(worker.rules.weight, embedding.weight, lanes, gradient, lines)
            of_waves = gradient + lines * lanes  # the frequencies, then the phases
            apply(worker.rules.bias, embedding.frequency, lanes, of_waves, 2 * embedding.wave_lines)
