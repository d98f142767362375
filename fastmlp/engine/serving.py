"""Inference. Each call takes a workspace that is idle, so any number of threads can predict at once."""

import ctypes

import numpy as np

from ..data.rows import Array, Data, Rows, as_dense, is_csr, row_slices
from ..kernels import layout
from ..kernels.entries import compiled, predict
from . import sources, threads
from .buffers import address, ceil_div
from .parameters import Parameters
from .pool import POOL
from .strategy import PATHS, row_seconds
from .workspace import Needs, Workspace

LINKS = {name: number for number, name in enumerate(layout.LINKS)}


class _Server:
    """The record and the buffers of one call."""

    def __init__(self, parameters: Parameters, version: Array, block_rows: int, csr: bool) -> None:
        spec, masks, lists = parameters.spec, "masks" in PATHS, "lists" in PATHS
        self.space = Workspace(
            parameters, Needs(layout.PREDICT, layout.FOLDED, block_rows, csr, masks=masks, lists=lists)
        )
        self.request = layout.Request(
            layout.Job(mode=layout.PREDICT, team=POOL.team()), block_rows=block_rows
        )
        source = self.request.job.source
        source.kind, source.center = sources.KINDS[np.dtype(spec.dtype)], self.space.zeros
        source.scale, source.shift = spec.rescale
        self.address, self.version = ctypes.addressof(self.request), version
        self.has_levels = sources.can_skip(spec) and not csr and "background" in PATHS
        self.workers: list[layout.Worker] = []
        self.use_threads(1)

    def use_threads(self, count: int) -> None:
        self.request.threads = count
        if count <= len(self.workers):
            return
        for rank in range(len(self.workers), count):
            self.workers.append(self.space.worker(self.request.job, rank, self.space.shared()))
            background = self.workers[-1].input.background
            background.row = self.space.ones if self.has_levels else 0
            background.version, background.version_seen = address(self.version), -1
        self.request.workers = self.space.records(layout.Worker, self.workers)


class Serving:
    def __init__(self, parameters: Parameters, version: Array) -> None:
        self.parameters, self.version, spec = parameters, version, parameters.spec
        self.kernel, self.dtype, self.widths = (
            compiled(predict, spec.dtype),
            np.dtype(spec.dtype),
            spec.widths,
        )
        self.row_seconds = row_seconds(parameters)
        self.solo_rows = int(2 * threads.THREAD_SECONDS / self.row_seconds) + 1  # not worth a second thread
        self.block_rows = 48 if parameters.lines < 16_000 else 192
        self.idle: list[_Server] = []  # set up for arrays of the model's own type
        self.spare: tuple[list[_Server], list[_Server]] = [], []  # for any dense rows, and for CSR
        self.itemsize = self.dtype.itemsize
        self.no_rows = np.empty((0, 0), self.dtype)

    def _take(self, servers: list[_Server], csr: bool) -> _Server:
        try:
            return servers.pop()
        except IndexError:
            return _Server(self.parameters, self.version, self.block_rows, csr)

    def outputs(self, X: Rows, depth: int, link: str, most_threads: int | None) -> Array | None:
        dtype, width = self.dtype, 1 if link == "argmax" else self.widths[depth]
        if (
            type(X) is np.ndarray
            and X.dtype is dtype
            and len(X) <= self.solo_rows
            and X.strides[1] == self.itemsize
        ):
            output, idle = np.empty((len(X), width), dtype), self.idle
            server = self._take(idle, False)
            finite = self.kernel(server.address, X, output, depth, LINKS[link])
            idle.append(server)
        else:
            output = np.empty((X.shape[0], width), dtype)
            finite = self._in_pieces(X, output, depth, LINKS[link], most_threads)
        return output if finite else None

    def _in_pieces(self, X: Rows, output: Array, depth: int, link: int, most_threads: int | None) -> bool:
        rows, dtype = len(output), self.dtype
        direct = Data(X, dense=self.parameters.spec.dense_input).direct
        size = max(int(threads.LONG / self.row_seconds), 4 * self.block_rows) * (64 if is_csr(X) else 1)
        slices = (
            [slice(start, start + size) for start in range(0, rows, size)] if direct else row_slices(*X.shape)
        )
        for part in slices:
            piece = X if direct and rows <= size else X[part] if direct else as_dense(X[part], dtype.name)
            if not self._share(piece, output[part], depth, link, most_threads):
                return False
        return True

    def _share(self, X: Rows, output: Array, depth: int, link: int, most_threads: int | None) -> bool:
        rows, csr = len(output), is_csr(X)
        count = min(threads.reserved(most_threads, rows * self.row_seconds), max(rows // 8, 1))
        server = self._take(self.spare[csr], csr)
        server.use_threads(count)
        server.request.block_rows = min(self.block_rows, ceil_div(rows, 8 * count) * 8)
        alive = sources.describe(server.request.job.source, X)
        finite = self.kernel(server.address, self.no_rows, output, depth, link)
        del alive
        self.spare[csr].append(server)
        return bool(finite)
