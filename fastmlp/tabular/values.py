"""One cell -> text, a number, a date or a time of day.

A form says how a column is written. It reads a cell from that cell alone, whatever type carries it.
"""

import contextlib
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from functools import cached_property
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

# These mean "missing" among numbers and dates. Among text, "None" and "NA" are values like any other.
MISSING_WORDS = frozenset(
    {"", "?", "-", "--", "\u2013", "\u2014", ".", "\\n", "missing", "unknown"}
    | {"na", "n/a", "n.a.", "nan", "nat", "none", "null", "<na>"}
    | {"#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!"}
)
LONGEST = 80  # characters of a number or a date
SYMBOLS = "$€£¥₹₩₽₺₪฿"
EPOCH, MICROSECOND = datetime(1970, 1, 1), timedelta(microseconds=1)
_DURATIONS, _REALS = (timedelta, np.timedelta64), (float, int, np.floating, np.integer, np.bool_, Decimal)
_TRUTH = {"true": 1.0, "false": 0.0}
_SYNONYMS = {"y": "yes", "n": "no", "true": "1", "false": "0"}
ANSWERS = {"yes": 1.0, "1": 1.0, "t": 1.0, "no": 0.0, "0": 0.0, "f": 0.0}  # by their `label_key`
# The M of a unit in which both milli and mega are usual, after a number.
_MEGA = re.compile(r"(?:(?<=\d)|(?<=\d ))M(?=(?i:wh?|j|ohms?|\u03a9)\b)")
_AMOUNT = re.compile(
    r"(?P<bound>[<>≤≥]=?)? ?(?P<open>[-+(])? ?"
    r"(?P<prefix>[^\d.,+(<>-]{1,12}?(?:(?<=[a-z])\.)?)?? ?(?P<sign>[-+(])?"
    r"(?P<digits>(?:[0-9]+(?:[.,' ][0-9]+)*\.?|[.,][0-9]+)(?:e[-+]?[0-9]+)?)(?P<more>\+)?"
    r"(?P<shut>[-)])? ?(?P<suffix>/?[^\d.,:/+()-][^\d()]{0,14}?(?:[23]|/100 ?[a-z]+)?"
    r"|(?:/ ?|out of )(?:5|10|100))??(?P<close>[-)])?"
)
_NO_CENTS = re.compile(r"(?<=\d)[.,]--?(?![\d.,])")  # CHF 5.- is not negative
DURATION = re.compile(r"-?\d+ days?,? \+?\d\d?:\d\d:\d\d(?:\.\d+)?|P\d+DT\d+H\d+M[\d.]+S")  # as pandas writes
_DIGITS = {
    mark: re.compile(
        rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:[{group}' ][0-9]{{2,3}})*[{group}' ][0-9]{{3}})"
        rf"(?:[{mark}][0-9]*)?(?:e[-+]?[0-9]+)?"
    )
    for mark, group in (".,", ",.")
}
_BARE = {mark: str.maketrans(mark, ".", f"{group}' ") for mark, group in (".,", ",.")}
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\.?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_CLOCK = r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
_ZONE = r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
_DATES = [
    re.compile(rf"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?{day}(?:(?:t|,? ){_CLOCK}{_ZONE})?")
    for day in (
        r"(?P<one>\d\d?)[-/](?P<two>\d\d?)[-/](?P<year>\d\d(?:\d\d)?)",
        r"(?P<one>\d\d?)(?P<dot>\.) ?(?P<two>\d\d?)\. ?(?P<year>\d{4}|(?<=\d\d\.\d\d\.)\d\d)",
        r"(?P<year>\d{4})[-/._](?P<month>\d\d?)[-/._](?P<day>\d\d?)",
        r"(?P<year>\d{4})[年년] ?(?P<month>\d\d?)[月월](?: ?(?P<day>\d\d?)[日일])?",
        rf"{_DAY}[- ]?{_MONTH},?[- ]?(?P<year>\d\d(?:\d\d)?)",
        rf"{_MONTH}(?: {_DAY})?,?[- ]?(?P<year>\d{{4}})",
        rf"{_MONTH}-(?P<year>\d\d)",  # as spreadsheets show a month
        rf"(?P<year>\d{{4}})[- ]{_MONTH}(?:[- ](?P<day>\d\d?))?",
        r"(?P<year>1[6-9]\d\d|2[01]\d\d)[-/m_]?(?P<month>\d\d)",
        r"(?P<year>\d{4})[- ]?q(?P<quarter>[1-4])",
        r"q(?P<quarter>[1-4])[- /](?P<year>\d{4})",
        r"(?P<month>\d\d?)(?:[-/]|(?<=\d\d)\.)(?P<year>19\d\d|20\d\d)",
    )
] + [
    re.compile(
        r"(?P<year>19\d\d|20\d\d)(?P<month>\d\d)(?P<day>\d\d)"
        rf"(?:[-t _]?(?P<hour>\d\d)(?P<minute>[0-5]\d)(?P<second>[0-5]\d)?{_ZONE})?"
    )
]
# For each convention, in cells that stand one to a line: what proves each choice, and what reads both ways.
_PROOFS: dict[str, dict[Any, str]] = {
    "decimal": {
        mark: rf"[{mark}](?:\d\d?(?!\d|[.,]\d)|\d{{4}}|(?<=\d{{4}}.)\d|(?<=\D0.)\d)|[{group}]\d{{3}}[.,]\d"
        for mark, group in (".,", ",.")
    },
    "dayfirst": {
        True: r"\n(?:1[3-9]|2\d|3[01])[-/.]\d\d?[-/.]\d",
        False: r"\n\d\d?[-/.](?:1[3-9]|2\d|3[01])[-/.]\d",
    },
}
_OPEN = {
    "decimal": re.compile(r"(?<![\d.,])[1-9]\d{0,2}[.,]\d{3}(?![\d.,])"),
    "dayfirst": re.compile(r"\n0?([1-9]|1[012])[-/.](?!0?\1\D)0?(?:[1-9]|1[012])[-/.]\d"),
}
_DOUBTS = {
    "decimal": "may have a decimal mark or a thousands separator",
    "dayfirst": "may have the day or the month first",
}
_ADVICE = {
    "decimal": "name the decimal mark with `--decimal .` or `--decimal ,` (`decimal=` in Python)",
    "dayfirst": "say which with `--dayfirst` or `--no-dayfirst` (`dayfirst=` in Python)",
    "missing": "correct or empty it, or name it with `--missing VALUE` (`missing=` in Python)",
}


class CellError(ValueError):
    """A cell that cannot be read. `option` names the setting of a file's reader that would settle it."""

    def __init__(self, problem: str, option: str = "", advice: str = "") -> None:
        super().__init__(problem, option, advice)
        self.problem, self.option = problem, option
        self.advice = advice or ("convert the column first" if option in _DOUBTS else "correct or empty it")

    def __str__(self) -> str:
        return f"{self.problem}: {self.advice}"

    def at(self, name: object, row: int, cell: object) -> "CellError":
        place = f"column {name!r}, data row {row + 1}: {str(cell)[:60]!r}"
        return CellError(f"{place} {self.problem}", self.option, self.advice)


@contextlib.contextmanager
def naming(path: object) -> Iterator[None]:
    """An error in the block names the file, and the option that would settle it."""
    try:
        yield
    except CellError as error:
        advice = _ADVICE.get(error.option, error.advice)
        raise CellError(f"{path}: {error.problem}", error.option, advice) from None


def spell(cell: Any) -> str:
    """The cell as text without surrounding space. A gap and `?` are "", and the float 7.0 is "7"."""
    if isinstance(cell, str):
        text = (cell if cell.isascii() else unicodedata.normalize("NFC", cell).replace("\xa0", " ")).strip()
        return "" if text == "?" else text
    if isinstance(cell, float | np.floating):
        return str(cell).removesuffix(".0") if cell == cell else ""
    if isinstance(cell, list | dict | set | np.ndarray):
        raise TypeError("a cell holds a list or a dict: each argument must be a string or a real number")
    return "" if cell is None or str(cell) in ("<NA>", "NaT") else str(cell)


def plain(cell: Any) -> str:
    """The cell in lower case, but for the M of 5 MW, with single spaces and plain digits and signs."""
    text = spell(cell)
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).replace("\u2212", "-").replace("\u2019", "'")
    text = " ".join(text.split())
    return "M".join(map(str.casefold, _MEGA.split(text))) if "M" in text else text.casefold()


def label_key(label: Any) -> str:
    """What the spellings of one label have in common: Yes, "yes." and Y; 1, 1.0 and TRUE."""
    key = plain(label).removesuffix(".").rstrip()
    return _SYNONYMS.get(key) or re.sub(r"^(-?\d+)\.0+$", r"\1", key)


def value_key(label: Any) -> str:
    """What is left of a label in any type that may carry it: 01002 is 1002, and a float has 32 bits."""
    key = label_key(label)
    if not re.fullmatch(r"[-+]?[0-9]{0,20}\.?[0-9]{1,30}(?:e[-+]?[0-9]{1,2})?", key):
        return key
    number = Decimal(key)
    return str(int(number)) if number == int(number) or abs(number) > 1e30 else str(np.float32(key))


class Labels:
    """Finds a cell among known labels: as it is spelled, or else as the only one that it can stand for."""

    def __init__(self, labels: Iterable[Any], values_too: bool = True) -> None:
        self.exact = {spell(label): i for i, label in enumerate(labels)}
        self.keys = (label_key, value_key) if values_too else (label_key,)

    @cached_property
    def loose(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for label, i in self.exact.items():
            for key in {key_of(label) for key_of in self.keys}:
                found[key] = -1 if key in found else i
        answers = {ANSWERS.get(key): i for key, i in found.items() if key not in MISSING_WORDS}
        if answers.keys() == {0, 1}:  # a yes and a no, in any spelling
            return {key: answers[answer] for key, answer in ANSWERS.items()} | found
        return found

    def find(self, cell: Any) -> int:
        """The label's position, or -1."""
        if (found := self.exact.get(text := spell(cell))) is not None:
            return found
        return next((self.loose[key] for key_of in self.keys if (key := key_of(text)) in self.loose), -1)


def proofs(option: str, cells: Iterable[Any]) -> Counter[Any]:
    """How many of these cells can be read only with each decimal mark, or only in each order of dates."""
    lines = "\n".join(["", *[cell.strip() for cell in cells if isinstance(cell, str)]])
    return +Counter({choice: len(re.findall(proof, lines)) for choice, proof in _PROOFS[option].items()})


class Amount(NamedTuple):
    """The pieces of a cell such as "< -$1,200.50"."""

    digits: str
    negative: bool
    unit: str
    unit_first: bool
    bound: str  # "<" or ">", where the cell gives only a limit


def amount(text: str) -> Amount | None:
    """`text`, which is `plain`, in its pieces, if it is a number with at most one prefix or suffix."""
    found = _AMOUNT.fullmatch(text := _NO_CENTS.sub("", text)) if len(text) <= LONGEST else None
    if not found or not any(digits.fullmatch(found["digits"]) for digits in _DIGITS.values()):
        return None
    bound, opening, prefix, sign, digits, more, shut, suffix, close = found.groups("")
    signs = opening + sign + shut + close
    is_code = sign and text[: found.start("sign")][-1:].isalpha()  # as is AB-12
    if is_code or signs not in ("", "+", "-", "()"):
        return None
    bound = "<" if bound[:1] in ("<", "≤") else ">" if bound or more else ""
    unit = re.sub(r"(?<=[a-z]{2})s$", "", f"{prefix} {suffix}".strip())  # 1 year, 2 years
    return Amount(digits, signs in ("-", "()"), unit, bool(prefix), bound)


@dataclass(frozen=True)
class Numbers:
    """Reads 1,234.5, 1.234,5, $5, (5), 5-, `5 kg`, booleans, and durations as seconds; 5% is 0.05."""

    decimal: str | None = None  # with None, 1.234 has a decimal point and 1,234 is refused; with "", both are
    unit: str | None = ""  # None takes any
    yes_or_no: bool = False  # the numbers are 0 and 1, for which any of the `ANSWERS` may stand

    @cached_property
    def _usual(self) -> re.Pattern[str]:
        """The spelling of most cells, which is read five times as fast as by `amount`."""
        unit = re.escape(self.unit if self.unit and self.unit != "%" else "")
        if _MEGA.match(f"1{unit.upper()}", 1):
            unit = f"(?-i:{unit[0]}){unit[1:]}"
        whole = r"[0-9]+(?:\.[0-9]+)?" if self.decimal is None else "[0-9]+"
        digits = f"(?=[0-9]){_DIGITS[self.decimal].pattern if self.decimal else whole}(?<=[0-9])"
        return re.compile(f"(-?{digits})(?: ?{unit})?|{unit} ?({digits})", re.IGNORECASE)

    def parse(self, cell: Any) -> float:
        if type(cell) is float or type(cell) is int:
            return float(cell)
        if isinstance(cell, str):
            if len(cell) <= LONGEST and (usual := self._usual.fullmatch(cell)):
                return float((usual[1] or usual[2]).translate(_BARE[self.decimal or "."]))
            if DURATION.fullmatch(cell):
                from pandas import Timedelta  # commands on images import this module, and not pandas

                return float(Timedelta(cell).total_seconds())
        elif isinstance(cell, _DURATIONS):
            return float(cell / np.timedelta64(1, "s"))
        elif isinstance(cell, _REALS):
            return float(cell)
        text = plain(cell)
        if text in MISSING_WORDS or text in _TRUTH:
            return _TRUTH.get(text, math.nan)
        if self.yes_or_no and (key := label_key(text)) in ANSWERS:
            return ANSWERS[key]
        if text.lstrip("+-") in ("inf", "infinity"):
            return float(text)
        if text.strip(f" {SYMBOLS}") == "-":  # a spreadsheet's accounting format writes 0 as $ -
            return 0.0
        if (found := amount(text)) is None or found.bound:
            raise CellError("is not a number like the rest", "missing")
        return self.value(found)

    def value(self, found: Amount) -> float:
        formatted = self.unit == "" and found.unit in (*SYMBOLS, "%")  # as a spreadsheet may show any number
        if self.unit is not None and found.unit not in ("", self.unit) and not formatted:
            other = f"has another unit than its column, which is in {self.unit!r}"
            raise CellError(other if self.unit else "is not a number without a unit", "unit", "convert it")
        marks = [mark for mark in ".," if _DIGITS[mark].fullmatch(found.digits)]
        doubtful = "," if self.decimal is None else "[.,]"
        if not self.decimal and len(marks) == 2 and re.search(doubtful, found.digits):
            raise CellError(_DOUBTS["decimal"], "decimal")
        mark = self.decimal if self.decimal in marks else marks[0]
        number = float(found.digits.translate(_BARE[mark]))
        return (-number if found.negative else number) / (100 if found.unit == "%" else 1)


def _hours(fields: dict[str, Any]) -> timedelta:
    hour = int(fields["hour"] or 0)
    if hour > 24:
        raise ValueError
    hour = hour % 12 + 12 * (fields["half"] == "pm") if fields.get("half") else hour
    return timedelta(hours=hour, minutes=int(fields["minute"] or 0), seconds=float(fields["second"] or 0))


def zone_of(name: str) -> tzinfo:
    """The zone called "Asia/Tokyo", "utc" or "+05:30"."""
    if name.lower() in ("z", "utc", "gmt"):
        return timezone(timedelta(0))
    if name[0] in "+-":
        return datetime.fromisoformat(f"2000-01-01T00:00{name}").tzinfo  # type: ignore[return-value]
    return ZoneInfo(name)


def moment(cell: Any, dayfirst: bool | None) -> datetime | None:
    """The cell's time, with its zone if it has one, or None for a gap."""
    if hasattr(cell, "start_time"):  # a period of pandas
        cell = cell.start_time
    if isinstance(cell, datetime):
        return cell if cell == cell else None
    if isinstance(cell, date):
        return datetime.combine(cell, time())
    if isinstance(cell, str) and cell[4:5] == cell[7:8] == "-" and cell[10:11] in " T":
        try:
            return datetime.fromisoformat(cell)
        except ValueError:
            pass
    if (text := plain(cell)) in MISSING_WORDS:
        return None
    try:
        fields = next(filter(None, (form.fullmatch(text[:LONGEST]) for form in _DATES))).groupdict()
        year, month, day = int(fields["year"]), fields.get("month"), fields.get("day") or 1
        if "quarter" in fields:
            month = 3 * int(fields["quarter"]) - 2
        elif month is None:
            one, two = int(fields["one"]), int(fields["two"])
            if dayfirst is None and one != two and max(one, two) <= 12 and "dot" not in fields:
                raise CellError(_DOUBTS["dayfirst"], "dayfirst")  # but 01.02.2024 is day first by custom
            day, month = (one, two) if one > 12 or (two <= 12 and dayfirst is not False) else (two, one)
        month = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
        year = year if len(fields["year"]) == 4 else 1950 + (year - 50) % 100
        zone = zone_of(fields["zone"]) if fields["zone"] else None
        return datetime(year, month, int(day), tzinfo=zone) + _hours(fields)
    except CellError:
        raise
    except (OverflowError, StopIteration, ValueError):
        raise CellError("is not a date like the rest", "missing") from None


@dataclass(frozen=True)
class Dates:
    """Reads dates and times as microseconds since 1970 on the local clock."""

    dayfirst: bool | None = None
    zone: str | None = None  # to which zoned times are moved; without one they keep their own clock
    naive: bool = True  # whether a time may lack a zone
    utc: bool = True  # whether it may be in UTC, which has lost the local hour of times with many offsets

    def parse(self, cell: Any) -> float:
        if (when := moment(cell, self.dayfirst)) is None:
            return math.nan
        if when.tzinfo is None:
            if not self.naive:
                problem = f"has no time zone, unlike the times of training ({self.zone or 'several offsets'})"
                raise CellError(problem, "zone", "add its zone or offset")
            return (when - EPOCH) / MICROSECOND
        if self.zone is not None:
            when = when.astimezone(zone_of(self.zone))
        elif not self.utc and not when.utcoffset():
            raise CellError("is in UTC, but training had local times", "zone", "give it its local offset")
        return (when.replace(tzinfo=None) - EPOCH) / MICROSECOND


@dataclass(frozen=True)
class Clock:
    """Reads a time of day as hours."""

    def parse(self, cell: Any) -> float:
        if (text := plain(cell)) in MISSING_WORDS:
            return math.nan
        if (found := re.fullmatch(_CLOCK, text)) is None or int(found["hour"]) > 24:
            raise CellError("is not a time like the rest", "missing")
        return _hours(found.groupdict()) / timedelta(hours=1)


Form = Numbers | Dates | Clock


def in_doubt(form: Form, cells: Sequence[Any]) -> tuple[int, CellError] | None:
    """The first cell that reads both ways, if others are plainly not written as the form expects."""
    if isinstance(form, Clock) or not any(isinstance(cell, str) for cell in cells):
        return None
    option = "decimal" if isinstance(form, Numbers) else "dayfirst"
    choice = (form.decimal or ".") if isinstance(form, Numbers) else form.dayfirst is not False
    shown = proofs(option, cells)
    if 10 * (shown.total() - shown[choice]) > shown[choice]:
        for i, cell in enumerate(cells):
            if isinstance(cell, str) and _OPEN[option].search(f"\n{cell.strip()}"):
                return i, CellError(f"{_DOUBTS[option]}, as its column has cells of the other kind", option)
    return None
