"""Inference: a pool of workspaces, so that any number of threads can predict at once."""

import ctypes
from functools import partial

import numpy as np

from ..data.rows import Array, Data, Rows, as_dense, is_csr, row_slices
from ..kernels import layout, predict
from ..kernels.entries import compiled
from . import sources, threads
from .buffers import address, allocate
from .parameters import Parameters
from .strategy import row_seconds
from .workspace import Needs, Workspace

LINKS = {name: number for number, name in enumerate(layout.LINKS)}


class _Server:
    """One thread's record and buffers."""

    def __init__(self, parameters: Parameters, version: Array, block_rows: int, csr: bool) -> None:
        spec = parameters.spec
        skip = sources.can_skip(spec) and not csr
        self.space = Workspace(parameters, Needs(block_rows, csr=csr))
        self.record = layout.Server(
            block_rows=block_rows, skip_zeros=skip, version=address(version), version_seen=-1
        )
        self.space.equip(self.record.worker, self.space.batch())
        source = self.record.source
        source.kind, source.center = sources.KINDS[np.dtype(spec.dtype)], self.space.zeros
        source.scale, source.shift = spec.rescale
        self.address = ctypes.addressof(self.record)


class Serving:
    def __init__(self, parameters: Parameters, version: Array) -> None:
        self.parameters, self.version, spec = parameters, version, parameters.spec
        self.kernel, self.dtype, self.widths = (
            compiled("predict", spec.dtype),
            np.dtype(spec.dtype),
            spec.widths,
        )
        self.row_seconds = row_seconds(parameters)
        self.few_rows = int(2 * threads.THREAD_SECONDS / self.row_seconds) + 1  # not worth a second thread
        self.block_rows = 48 if parameters.lines < 16_000 else 192
        self.idle: list[_Server] = []  # set up for arrays of the model's own type
        self.spare: tuple[list[_Server], list[_Server]] = [], []  # for any dense rows, and for CSR
        self.itemsize = self.dtype.itemsize
        self.no_rows = np.empty((0, 0), self.dtype)

    def _take(self, pool: list[_Server], csr: bool) -> _Server:
        try:
            return pool.pop()
        except IndexError:
            return _Server(self.parameters, self.version, self.block_rows, csr)

    def outputs(self, X: Rows, depth: int, link: str, most_threads: int | None) -> Array | None:
        dtype, width = self.dtype, 1 if link == "argmax" else self.widths[depth]
        if (
            type(X) is np.ndarray
            and X.dtype is dtype
            and len(X) <= self.few_rows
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
        direct = Data(X, dense=self.parameters.spec.rescale != (1, 0)).direct
        size = max(int(threads.LONG / self.row_seconds), 4 * self.block_rows) * (
            1 if isinstance(X, np.ndarray) else 64
        )
        slices = (
            [slice(start, start + size) for start in range(0, rows, size)] if direct else row_slices(*X.shape)
        )
        for part in slices:
            piece = X if direct and rows <= size else X[part] if direct else as_dense(X[part], dtype.name)
            if not self._share(piece, output[part], depth, link, most_threads):
                return False
        return True

    def _share(self, X: Rows, output: Array, depth: int, link: int, most_threads: int | None) -> bool:
        """Threads claim blocks as they come free, so a slow or late one costs next to nothing."""
        rows, csr = len(output), is_csr(X)
        count = min(threads.allowed(most_threads, rows * self.row_seconds), max(rows // 8, 1))
        block = min(self.block_rows, -(-rows // (8 * count)) * 8)
        source, progress = layout.Source(), allocate(predict.COUNTERS, np.int64)
        source.scale, source.shift = self.parameters.spec.rescale
        alive = sources.describe(source, X), progress

        def serve(server: _Server, alive: object) -> bool:
            finite = self.kernel(server.address, self.no_rows, output, depth, link)
            self.spare[csr].append(server)
            return bool(finite)

        servers, counters = [self._take(self.spare[csr], csr) for _ in range(count)], address(progress)
        for server in servers:
            source.center = server.space.zeros
            server.record.source, server.record.progress, server.record.block_rows = source, counters, block
        threads.start((partial(serve, server, alive) for server in servers[1:]), [])
        return serve(servers[0], alive)
