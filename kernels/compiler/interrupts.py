"""Holding Ctrl-C off code that cannot survive an exception at any line."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Call the handler of a Ctrl-C that comes within the block only when the block ends."""
    handler = signal.getsignal(signal.SIGINT)
    held: list[FrameType | None] = []
    try:
        if callable(handler):
            signal.signal(signal.SIGINT, lambda _, frame: held.append(frame))
    except ValueError:  # this is not the main thread, which alone runs handlers
        handler = None
    try:
        yield
    finally:
        if callable(handler):
            signal.signal(signal.SIGINT, handler)
            if held:
                handler(signal.SIGINT, held[0])
