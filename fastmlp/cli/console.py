"""What the commands print: results on standard output, all else on standard error."""

import json
import re
import sys
from dataclasses import dataclass, field
from typing import Any


def _printable(line: str) -> str:
    """Names from a file may hold line breaks or escape sequences, which a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], line)


def note(line: str) -> None:
    """Print a line on standard error, above the progress bar if there is one."""
    if "tqdm" in sys.modules:
        sys.modules["tqdm"].tqdm.write(_printable(line), file=sys.stderr)
    else:
        print(_printable(line), file=sys.stderr)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@dataclass
class Report:
    """Lines for people and facts for programs. With `as_json` the lines move to standard error."""

    as_json: bool
    facts: dict[str, Any] = field(default_factory=dict)

    def say(self, line: str = "") -> None:
        print(_printable(line), file=sys.stderr if self.as_json else sys.stdout, flush=True)

    def table(self, rows: list[list[str]]) -> None:
        rows = [list(map(_printable, row)) for row in rows]
        widths = [min(max(map(len, column)), 40) for column in zip(*rows, strict=True)]
        for row in rows:
            self.say("  " + "  ".join(map(str.ljust, row, widths)).rstrip())

    def finish(self) -> None:
        if self.as_json:
            finite = json.loads(json.dumps(self.facts), parse_constant=lambda _: None)  # JSON has no NaN
            print(json.dumps(finite))
