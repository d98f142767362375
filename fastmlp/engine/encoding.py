"""The records of `kernels.input.encoder`."""

import numpy as np

from ..kernels import layout
from ..spec.embeddings import Categorical, Periodic
from .buffers import Arena
from .parameters import Parameters


def _embedding(arena: Arena, parameters: Parameters, index: int, first: int) -> layout.Embedding:
    embedding, name = parameters.spec.embeddings[index], f"embedding{index}"
    record = layout.Embedding(column=embedding.column, units=embedding.units, first=first)
    record.weight = parameters.start(f"{name}.weight")
    record.weight_lines = parameters.length(f"{name}.weight")
    if isinstance(embedding, Categorical):
        record.kind, record.count = layout.TABLE, embedding.levels
    elif isinstance(embedding, Periodic):
        record.kind, record.count = layout.PERIODIC, embedding.frequencies
        record.frequency = parameters.start(f"{name}.frequency")
        record.phase = parameters.start(f"{name}.phase")
        record.wave_lines = parameters.length(f"{name}.phase")
    else:
        record.kind, record.count = layout.PIECEWISE, len(embedding.edges) - 1
        record.edges = arena.copy(np.concatenate([embedding.edges, np.full(arena.lanes, np.inf)]))
    return record


def describe_encoder(arena: Arena, parameters: Parameters, lines: int) -> layout.Encoder:
    """All of the record but its buffers, which have `lines` lines in a panel."""
    spec, lanes = parameters.spec, arena.lanes
    encoder = layout.Encoder(
        columns=spec.inputs, plain_count=len(spec.plain_columns), count=len(spec.embeddings)
    )
    if spec.standardize:
        encoder.mean, encoder.spread = parameters.start("input.mean"), parameters.start("input.spread")
    else:
        encoder.mean, encoder.spread = arena.new(spec.inputs + lanes), arena.new(spec.inputs + lanes, fill=1)
    panel, lane = np.divmod(np.arange(max(spec.inputs, spec.widths[0])), lanes)
    encoder.places = arena.copy(panel * lines * lanes + lane, np.int64)
    encoder.plain = arena.copy(spec.plain_columns, np.int64)
    firsts = np.cumsum([encoder.plain_count, *(embedding.units for embedding in spec.embeddings)]).tolist()
    records = [_embedding(arena, parameters, index, firsts[index]) for index in range(encoder.count)]
    encoder.embeddings = arena.records(layout.Embedding, records)
    return encoder


def equip_encoder(arena: Arena, encoder: layout.Encoder, backward: bool) -> None:
    """Give a thread's copy of the record its own scratch."""
    embeddings = (layout.Embedding * encoder.count).from_address(encoder.embeddings)
    sums = [(one.count + 1) * one.units for one in embeddings if one.kind == layout.PIECEWISE]
    lines = [one.weight_lines + 2 * one.wave_lines for one in embeddings if backward]
    encoder.sums = arena.new(max(sums, default=0))
    encoder.gradient = arena.new(max(lines, default=0) * arena.lanes)
