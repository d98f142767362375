import contextlib
import csv
import io
import json
from typing import NamedTuple

import pytest

from fastmlp.cli import main


class Result(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def facts(self):
        return json.loads(self.out)

    def column(self, name="prediction"):
        return [row[name] for row in csv.DictReader(io.StringIO(self.out))]


@pytest.fixture(scope="session")
def run():
    """Run a command in this process. It must succeed or, with `fails`, give that error on one line."""

    def run(*arguments, fails=None):
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main([str(argument) for argument in arguments])
            except SystemExit as stop:
                status = stop.code
        result = Result(status, out.getvalue(), err.getvalue())
        if fails is None:
            assert status == 0, result.err
        else:
            last = result.err.splitlines()[-1]
            assert status in (1, 2) and last.startswith("fastmlp: error:") and fails in last, result
        return result

    return run
