"""The one inference of how columns are written. `fit`, `read_table` and the command line all use it."""

import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd

from . import values
from .columns import MOST_STRAYS, distinct
from .values import CellError, Clock, Dates, Form, Numbers

SAMPLE = 2_000  # distinct cells that settle a column's kind and unit
LEAST_AMOUNTS = 10  # with fewer, cells such as 3G or 10+ are names
LEAST_BARE = 3  # fewer cells such as 999 may be codes for a gap
_CODES = "usd|eur|gbp|jpy|cny|chf|inr|cad|aud|nzd|brl|mxn|sek|nok|dkk|pln"
_CURRENCY = re.compile(rf"[a-z]{{0,2}}[{values.SYMBOLS}]|(?:rs|kr|rp|rm)\.?|{_CODES}")
_NO_DIGITS = re.compile(rf"[-+{values.SYMBOLS} ]+|[-+]?inf")  # but numbers none the less


def _enough(fitting: int, cells: int) -> bool:
    return fitting > 0 and cells - fitting <= max(min(MOST_STRAYS, cells // 10), cells // 20)


def _fitting(read: Callable[[Any], Any], cells: list[Any]) -> list[Any]:
    """What `read` makes of the cells that it can read, or nothing if too many fail."""
    results: list[Any] = []
    for count, cell in enumerate(cells):
        if not _enough(len(cells) - count + len(results), len(cells)):
            break
        try:
            results.append(read(cell))
        except CellError:
            continue
    return results if _enough(len(results), len(cells)) else []


def numbers_in(cells: list[Any], codes_too: bool = False) -> Numbers | None:
    """The form of these distinct cells, if they are numbers. Codes such as 007 and shop12 are not."""
    if not any(isinstance(cell, str) and not values.DURATION.fullmatch(cell) for cell in cells):
        return Numbers() if _fitting(Numbers().parse, cells) else None
    texts = [text for text in map(values.plain, cells) if not _NO_DIGITS.fullmatch(text)]
    amounts = [found for found in map(values.amount, texts) if found]
    units = Counter(found.unit for found in amounts)
    unit = max(units, key=lambda unit: units[unit] * (9 if unit else 1), default="")  # some may lack it
    alike = [found for found in amounts if found.unit in ("", unit)]
    exact = [found for found in alike if not found.bound]
    few = len(exact) < LEAST_AMOUNTS
    scaled = unit in ("k", "m", "b", "bn") and any(found.digits != "0" for found in exact if not found.unit)
    if scaled or not _enough(len(exact if few else alike), len(texts)):  # 800 is not more than 1.5k
        return None
    whole = [found.digits for found in exact if found.digits.isdigit()]
    if codes_too or len(whole) < len(exact) or _CURRENCY.fullmatch(unit) or unit == "%":
        return Numbers(unit=unit)
    padded, widths = sum(digits[0] == "0" != digits for digits in whole), set(map(len, whole))
    is_code = max(widths) > 18 or (padded and (len(widths) == 1 or 20 * padded > len(whole)))
    is_name = any(found.unit_first for found in exact) or (unit and few and " " not in "".join(texts))
    return None if is_code or is_name else Numbers(unit=unit)


def _dates_in(cells: list[Any]) -> Dates | None:
    if not (moments := _fitting(lambda cell: values.moment(cell, True), cells)):
        return None
    zoned = [when for when in moments if when.tzinfo]
    names = {getattr(when.tzinfo, "key", None) or getattr(when.tzinfo, "zone", None) for when in zoned}
    offsets = {when.strftime("%z") for when in zoned}
    zone = next((min(some) for some in (names, offsets) if len(some) == 1 and None not in some), None)  # type: ignore[type-var]
    return Dates(None, zone, naive=len(zoned) < len(moments), utc=not zoned or "+0000" in offsets)


def form_of(column: pd.Series) -> tuple[Form | None, list[Any]]:
    """The column's form without its conventions, or None for text; and its distinct written cells."""
    if column.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: column {column.name!r}")
    if column.dtype.kind in "biuf":  # numbers, unless they are dates such as 202403 or 20240314
        known = column.dropna()
        if not (len(known) and known.min() >= 190_001 and known.max() < 2.1e13):
            return Numbers(), []
    typed = column.dtype.kind in "iufmM"
    cells = distinct(column.dropna().iloc[:SAMPLE] if typed else column)[1]
    sample = cells[:: len(cells) // SAMPLE + 1]
    sample = [cell for cell in sample if values.plain(cell) not in values.MISSING_WORDS]
    numbers, dates = numbers_in(sample), _dates_in(sample)
    if dates and (not numbers or len(sample) >= LEAST_AMOUNTS):
        return dates, cells
    if typed:
        return Numbers(), []
    return numbers or (Clock() if _fitting(Clock().parse, sample) else None), cells


def agreed(option: str, cells: list[Any], least: int = 1) -> Any:
    """The decimal mark or the order of dates that so many cells prove, and none contradicts."""
    shown = values.proofs(option, cells)
    return next(iter(shown)) if len(shown) == 1 and shown.total() >= least else None


def _implied_mark(form: Any, cells: list[Any]) -> str | None:
    """The decimal mark of amounts that show none. If 1,200 had three decimals, 950 would have them too."""
    lines = "\n".join(cell for cell in cells if isinstance(cell, str))
    grouped = re.search(r"\d([.,])\d\d0", lines)
    if grouped and len(re.findall(r"(?m)^[^\d\n]*(?<![.,])[1-9]\d\d[^\d\n]*$", lines)) >= LEAST_BARE:
        return "." if grouped[1] == "," else ","
    return "." if form.unit[:1] in ("$", "£", "¥", "₹") else None


def forms_of(
    frame: pd.DataFrame,
    fixed: Mapping[str, Form | None] | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    usual: str | None = None,
) -> dict[str, Form | None]:
    """Each column's form. Columns in `fixed` are of that kind.

    A convention is the caller's, or else the one that the column proves, or else that the others agree on.
    The `usual` decimal mark is the last resort.
    """
    fixed, forms, written = fixed or {}, {}, {}
    for name, column in frame.items():
        forms[name], written[name] = (None, []) if fixed.get(name, True) is None else form_of(column)
        if name in fixed and type(forms[name]) is not type(fixed[name]):
            forms[name] = fixed[name]
    for kind, option, given in ((Numbers, "decimal", decimal), (Dates, "dayfirst", dayfirst)):
        shown = {name: values.proofs(option, written[name]) for name in forms if type(forms[name]) is kind}
        choices = {choice for counts in shown.values() for choice in counts}
        common = choices.pop() if len(choices) == 1 else usual if kind is Numbers else None
        for name, counts in shown.items():
            choice = given if given is not None else max(counts, key=counts.__getitem__, default=common)
            if kind is Numbers and not choice:
                choice = _implied_mark(forms[name], written[name]) or choice
            forms[name] = replace(forms[name], **{option: choice})  # type: ignore[type-var]
    return forms
