"""The `fastmlp` command. docs/cli.md describes it."""

import functools
import io
import os
import sys
import warnings
from collections.abc import Sequence

from .arguments import parse
from .console import note

FAILED, INTERRUPTED, PIPE_CLOSED = 1, 130, 141  # the last two are the shell's 128 + signal


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        args = parse(argv)
        from .commands import run

        with warnings.catch_warnings():
            once = functools.cache(note)  # a table may be read twice
            warnings.showwarning = lambda message, *_, **__: once(f"fastmlp: warning: {message}")
            run(args)
        sys.stdout.flush()
    except KeyboardInterrupt:
        note("fastmlp: interrupted")
        return INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return PIPE_CLOSED
    except (ArithmeticError, ImportError, MemoryError, OSError, TypeError, ValueError) as error:
        note(f"fastmlp: error: {_describe(error)}")
        try:
            sys.stdout.flush()
        except OSError:  # a full disk
            _discard_output()
        return FAILED
    return 0


def _discard_output() -> None:
    """Python flushes standard output at exit, which would fail again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return " ".join(str(error).splitlines()) or type(error).__name__
