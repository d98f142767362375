"""Inference. Each call takes a workspace that is idle, so any number of threads can predict at once."""

import ctypes
from time import perf_counter

import numpy as np

from ..data.rows import Array, Data, Rows, is_csr, row_slices
from ..kernels import layout
from ..kernels.entries import compiled
from ..kernels.parallel.parts import TILE_ROWS
from ..kernels.predict import Request, predict
from . import sources, threads
from .buffers import address, ceil_div
from .gathering import dense_rows
from .pacing import Pacer
from .parameters import Parameters
from .pool import LINGER_SECONDS, POOL
from .strategy import LONG_BLOCK_LINES, PATHS, row_seconds
from .workspace import Needs, Workspace

LINKS = {name: number for number, name in enumerate(layout.LINKS)}
PLAIN, DENSE, CSR = range(3)  # rows that the kernel takes as an argument; any other dense ones; sparse ones
CACHED_LINES = 2**15  # of weights, that one core's caches might hold
COPIED_VALUES = 2**13  # up to here, converting the rows is faster than describing them to the kernel
READING_ROWS = 3  # a call reads the weights, which takes about as long as so many more rows
SHARE_SECONDS = 4e-6  # the least work that repays a helper who is awake


class _Server:
    """The record and the buffers of one call."""

    def __init__(self, serving: "Serving", kind: int, by_columns: bool) -> None:
        spec, rows = serving.parameters.spec, serving.column_rows if by_columns else serving.block_rows
        masks, lists = "masks" in PATHS, "lists" in PATHS
        needs = Needs(layout.PREDICT, layout.FOLDED, rows, kind == CSR, masks=masks, lists=lists)
        self.space = Workspace(serving.parameters, needs)
        job = layout.Job(mode=layout.PREDICT, team=POOL.team())
        self.request = Request(job, by_columns=by_columns, block_rows=rows)
        self.request.job.team.hurried = by_columns
        source = self.request.job.source
        source.kind, source.center = sources.KINDS[serving.dtype], self.space.zeros
        source.scale, source.shift = spec.rescale
        self.address, self.version = ctypes.addressof(self.request), serving.version
        self.has_levels = sources.can_skip(spec) and kind != CSR and "background" in PATHS
        self.batch = self.space.shared() if by_columns else None
        self.workers: list[layout.Worker] = []
        self.equip(1)

    def equip(self, threads: int) -> None:
        for rank in range(len(self.workers), threads):
            self.workers.append(self.space.worker(self.request.job, rank, self.batch or self.space.shared()))
            background = self.workers[-1].input.background
            background.row = self.space.ones if self.has_levels else 0
            background.version, background.version_seen = address(self.version), -1
        self.request.workers = self.space.records(layout.Worker, self.workers)


class Serving:
    def __init__(self, parameters: Parameters, version: Array) -> None:
        self.parameters, self.version, spec = parameters, version, parameters.spec
        self.kernel, self.dtype = compiled(predict, spec.dtype), np.dtype(spec.dtype)
        self.widths, self.itemsize = spec.widths, self.dtype.itemsize
        self.no_rows = np.empty((0, 0), self.dtype)
        self.row_seconds = row_seconds(parameters)
        self.block_rows = 96 if spec.int8_layers else 48 if parameters.lines < LONG_BLOCK_LINES else 192
        # Up to here threads share out each layer's columns; above, the rows, and each reads all the weights.
        self.column_rows = 15 if parameters.lines < CACHED_LINES else 31
        # The most rows that are not worth a helper who is awake, one who is asleep, and a second call.
        self.solo_rows = int(2 * SHARE_SECONDS / self.row_seconds) - READING_ROWS
        self.short_rows = max(int(2 * threads.THREAD_SECONDS / self.row_seconds), self.column_rows)
        self.piece_rows = max(int(threads.LONG / self.row_seconds), 4 * self.block_rows)
        self.solo: list[_Server] = []  # idle, like the next
        self.idle = [[list[_Server]() for _by_columns in range(2)] for _kind in range(3)]
        self.pacers: dict[tuple[int, int, int | None], Pacer] = {}

    def outputs(self, X: Rows, depth: int, link: str, most_threads: int | None) -> Array | None:
        """A call on one thread runs through here alone: further Python would show in its time."""
        dtype, width = self.dtype, 1 if link == "argmax" else self.widths[depth]
        if not (type(X) is np.ndarray and X.dtype is dtype and X.strides[1] == self.itemsize):
            if type(X) is not np.ndarray or X.size > COPIED_VALUES:
                output = np.empty((X.shape[0], width), dtype)
                return self._in_pieces(X, output, depth, LINKS[link], most_threads)
            with np.errstate(over="ignore"):  # the kernel finds what is not finite
                X = X.astype(dtype, order="C")
        rows, lone = len(X), False
        output = np.empty((rows, width), dtype)
        if rows > self.solo_rows:
            if rows > self.piece_rows:
                return self._in_pieces(X, output, depth, LINKS[link], most_threads)
            now = perf_counter()
            lone = now > POOL.in_run_until
            pacer = self.pacers.get((rows.bit_length(), depth, most_threads))
            if rows > self.short_rows or not (lone or (pacer and now < pacer.resume)):
                return output if self._call(X, PLAIN, output, depth, LINKS[link], most_threads) else None
        try:
            server = self.solo.pop()
        except IndexError:
            server = _Server(self, PLAIN, False)
        finite = self.kernel(server.address, X, output, depth, LINKS[link], 1)
        self.solo.append(server)
        if lone:
            POOL.in_run_until = perf_counter() + LINGER_SECONDS
        return output if finite else None

    def _in_pieces(
        self, X: Rows, output: Array, depth: int, link: int, most_threads: int | None
    ) -> Array | None:
        rows, dtype = len(output), self.dtype
        direct = Data(X, dense=self.parameters.spec.dense_input).direct
        size = self.piece_rows * (64 if is_csr(X) else 1)
        slices = (slice(start, start + size) for start in range(0, rows, size))
        for part in slices if direct else row_slices(*X.shape):
            if direct:
                piece = X if rows <= size else X[part]
            else:
                piece = dense_rows(X, part, dtype.name, most_threads)
            kind = CSR if is_csr(piece) else DENSE
            if not self._call(piece, kind, output[part], depth, link, most_threads):
                return None
        return output

    def _pacer(self, rows: int, depth: int, most_threads: int | None) -> Pacer:
        key = rows.bit_length(), depth, most_threads
        if key not in self.pacers:
            useful = int((rows + READING_ROWS) * self.row_seconds / SHARE_SECONDS)
            parts = max(self.parameters.panels[1:]) // 2 if rows <= self.column_rows else rows // TILE_ROWS
            self.pacers[key] = Pacer(most_threads, max(min(useful, parts), 1))
        return self.pacers[key]

    def _call(
        self, X: Rows, kind: int, output: Array, depth: int, link: int, most_threads: int | None
    ) -> bool:
        """One compiled call, on as many threads as will help."""
        rows = len(output)
        if rows > self.short_rows:
            pacer = None
            count = min(threads.reserved(most_threads, rows * self.row_seconds), rows // TILE_ROWS)
        else:
            pacer = self._pacer(rows, depth, most_threads)
            count, began = pacer.begin()
        by_columns = rows <= self.column_rows
        idle = self.idle[kind][by_columns]
        try:
            server = idle.pop()
        except IndexError:
            server = _Server(self, kind, by_columns)
        if count > len(server.workers):
            server.equip(count)
        if not by_columns:  # equal blocks, and as many for each thread
            blocks = ceil_div(rows, self.block_rows * count) * count
            server.request.block_rows = ceil_div(rows, 2 * blocks) * 2
        alive = None if kind == PLAIN else sources.describe(server.request.job.source, X)
        finite: bool = self.kernel(
            server.address, X if alive is None else self.no_rows, output, depth, link, count
        )
        idle.append(server)
        if pacer:
            pacer.end(count, began, rows + READING_ROWS)
        return finite
