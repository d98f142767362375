"""From training rows to a schema: which columns to use, and how to read each."""

from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc

from ..data.rows import Array
from . import columns, inference, values
from .columns import Category, Coded, Column, Measure, Parts, Words, commonest, read_each
from .frames import Written, listing, require_columns
from .schema import Schema
from .targets import MANY_CLASSES
from .values import CellError, Clock, Dates, Form, Numbers

FLAG_ROOM = 4_096  # inputs that the columns' flags share
MOST_LEVELS = 64  # of a category get a flag each
MOST_LEVELS_FOR_MANY = 2_048  # with more classes than have a mean target, flags must tell the levels apart
MOST_WORDS, TEXT_ROWS = 256, 20_000  # words are chosen from so many rows
LEAST_TESTED = 10  # rows that hold a word, before the target can be said to follow it
LEAST_CODES = 18  # with fewer values, a number has a bin for nearly each anyway
LEAST_IDS = 20
ID_FLAWS = 0.02  # the share of a counter's rows that may be gaps or repeats
BY_CHANCE = 0.01  # a difference in the target that is likelier than this tells nothing
FAR, FAR_DATES = 0.15, 0.4  # of its range in training, beyond which a value is unlike those of training
YEAR = 366 * 864e8  # microseconds
AN_ID = "ignored: looks like an id"


def _chance(count: int, rows: int) -> float:
    """Of what so many rows showed. It is never so small that one row would be a surprise."""
    return max((count + 1) / (rows + 2), 1e-3)


def _contrast(groups: Array, targets: Array) -> Array:
    """Chi-squared, and its degrees of freedom, for the differences between the groups' mean targets."""
    counts = np.bincount(groups)
    sums = np.array([np.bincount(groups, target - target.mean()) for target in targets.T])
    squares = (sums**2 / counts.clip(1)).sum(axis=1) / targets.var(axis=0).clip(1e-300)
    return np.array([squares.sum(), len(sums) * (np.count_nonzero(counts) - 1)])


def _tells(contrast: Array) -> bool:
    return bool(contrast[1] and chdtrc(contrast[1], contrast[0]) < BY_CHANCE)


def _related(numbers: Array, targets: Array) -> bool:
    ranks = numbers.argsort().argsort()
    return _tells(_contrast(ranks * min(8, len(ranks) // 5) // len(ranks), targets))


def _is_id(numbers: Array, targets: Array) -> bool:
    """Whether these are distinct whole numbers that count the rows, or that are arbitrary keys."""
    rows, known = len(numbers), np.isfinite(numbers)
    numbers, targets = numbers[known], targets[known]
    if len(numbers) < LEAST_IDS or (numbers % 1).any():
        return False
    low, high, steps = numbers.min(), numbers.max(), np.diff(numbers)
    flaws = rows - len(np.unique(numbers))
    if flaws > ID_FLAWS * rows or 1700 <= low <= high <= 2100:  # years
        return False
    in_order = (steps >= 0).all() or (steps <= 0).all()
    crowded = len(numbers) ** 2 > 20 * (high - low)  # measurements so close together would coincide
    if crowded and high - low < 3 * len(numbers) and (in_order or 0 <= low <= 10):
        return True
    return not flaws and (crowded or in_order or 1e5 <= low > high / 10) and not _related(numbers, targets)


def _are_codes(numbers: Array, targets: Array) -> bool:
    """Whether these are many recurring whole numbers, among which neighbours have unrelated targets."""
    known = np.abs(numbers) < 1e15
    if not known.any() or (numbers[known] % 1).any():
        return False
    found, counts = np.unique(numbers[known], return_counts=True)
    known &= numbers != found[counts.argmax()]  # which often means "none", and would swamp the rest
    _, levels, counts = np.unique(numbers[known], return_inverse=True, return_counts=True)
    if not LEAST_CODES <= len(counts) <= len(levels) / 6:
        return False
    weights = 1 / (1 / counts[1:] + 1 / counts[:-1])  # make each jump's variance by chance that of one row
    for target in targets[known].T:
        means = np.bincount(levels, target) / counts
        noise = np.square(target - means[levels]).sum() / (len(levels) - len(counts))
        jumps = weights * np.square(np.diff(means))
        beyond_chance = jumps.mean() > noise * (1 + 5 * np.sqrt(3 / len(jumps)))
        # Half the mean square jump is the variance between levels if their order means nothing.
        if beyond_chance and (jumps - noise).sum() / weights.sum() / 2 > 0.4 * (target.var() - noise):
            return True
    return False


def _merged(codes: Array, texts: list[str], targets: Array) -> list[str]:
    """Each text in the commonest of its spellings, unless the target tells those apart."""
    spellings = defaultdict(list)
    for text in commonest(codes, texts)[0]:
        spellings[values.label_key(text) if text else None].append(text)
    if not (families := [family for family in spellings.values() if len(family) > 1]):
        return texts
    rows = pd.Series(codes).groupby(np.array(texts, object)[codes]).indices
    contrasts = []
    for some in ([rows[text] for text in family] for family in families):
        spelling = np.repeat(np.arange(len(some)), list(map(len, some)))
        contrasts.append(_contrast(spelling, targets[np.concatenate(some)]))
    alike = [i for i, contrast in enumerate(contrasts) if not _tells(contrast)]
    if not alike or _tells(np.sum([contrasts[i] for i in alike], axis=0)):  # many slight differences
        return texts
    usual = {text: families[i][0] for i in alike for text in families[i]}
    return [usual.get(text, text) for text in texts]


def _words_tell(tokens: list[set[str]], words: list[str], targets: Array) -> bool:
    """Whether the target differs by the first of these words that a row holds."""
    firsts = [next((i for i, word in enumerate(words, 1) if word in some), 0) for some in tokens]
    return _tells(_contrast(np.array(firsts), targets))


def _words(name: str, codes: Array, texts: list[str], targets: Array, most: int) -> Words | None:
    """The column as words, if it holds phrases, or names such as URLs whose words the target follows."""
    rows = [row for row in range(0, len(codes), len(codes) // TEXT_ROWS + 1) if texts[codes[row]]]
    sample = [texts[i] for i in codes[rows]]
    cutter = Words(name=name, phrase="", words=[], unspaced=True)
    tokens = [cutter.tokens(text) for text in sample]
    counts = Counter(word for some in tokens for word in sorted(some))
    words = [word for word, count in counts.most_common(most) if count >= 3]
    telling = {word for word in words if not word.isdigit() and counts[word] < 0.9 * len(sample)}
    if not telling:
        return None
    phrases = sum(
        len(some if " " in text else some & telling) > 1 for text, some in zip(sample, tokens, strict=True)
    )
    common = [word for word in words if word in telling and counts[word] >= LEAST_TESTED]
    if 2 * phrases < len(sample) and not _words_tell(tokens, common, targets[rows]):
        return None
    return replace(cutter, phrase=f"text ({len(words)} words)", words=words, span=(0, 0))


def _category(name: str, codes: Array, texts: list[str], targets: Array, room: int) -> Category:
    levels, counts = commonest(codes, texts)
    most = MOST_LEVELS_FOR_MANY if targets.shape[1] == MANY_CLASSES else MOST_LEVELS
    flagged = min(most, room, len(levels))
    if len(levels) > min(MOST_LEVELS, room):  # a level seen once stands in for unseen ones
        flagged = min(flagged, max(len(counts) - counts.count(1), 1))
    present = len(levels) - ("" in levels)
    phrase = f"category ({present:,} value{'s' * (present != 1)})"
    return Category(name=name, phrase=phrase, levels=levels, flagged=flagged, span=(0, len(levels)))


def _text(name: str, column: pd.Series, targets: Array, room: int) -> tuple[Column, Parts]:
    codes, texts = read_each(column, values.spell)
    present, filled = set(texts) - {""}, np.array([bool(text) for text in texts])[codes].sum()
    declared = isinstance(column.dtype, pd.CategoricalDtype)
    if len(present) >= LEAST_IDS and len(present) > 0.5 * filled:
        sample = [text for text in texts[: inference.SAMPLE] if text.lower() not in values.MISSING_WORDS]
        if not declared and (form := inference.numbers_in(sample, codes_too=True)):
            numbered, parts = _measure(name, column, form, targets, room)
            if _related(parts.values, targets):  # so "about 50" or 0950 is no mere name
                return numbered, parts
        if words := _words(name, codes, texts, targets, min(MOST_WORDS, 4 * room)):
            return words, words.read(column)
        if len(present) > 0.95 * filled and filled > 0.95 * len(codes):
            return Column(name=name, phrase=AN_ID), Parts()
    category = _category(name, codes, texts if declared else _merged(codes, texts, targets), targets, room)
    category.spellings = sorted(present - set(category.levels))
    parts = category.read(column)
    category.novelty = _chance(int((np.bincount(parts.levels[0]) == 1).sum()), len(codes))
    return category, parts


def _measure(name: str, column: pd.Series, form: Form, targets: Array, room: int) -> tuple[Column, Parts]:
    kind = {Numbers: "number", Dates: "date", Clock: "time of day"}[type(form)]
    reader = Measure(name=name, phrase="yes or no" if column.dtype.kind == "b" else kind, form=form)
    try:
        parts = reader.read(column)
    except CellError:
        strays = columns.strays(column, form)
        reader = replace(reader, phrase=f"mostly {kind}s, but also {listing(strays, 3)}", strays=strays)
        parts = reader.read(column)
    if len(known := parts.values[np.isfinite(parts.values)].clip(-1e300, 1e300)):
        low, high = float(known.min()), float(known.max())
        margin = (FAR_DATES if isinstance(form, Dates) else FAR) * (high - low)
        if isinstance(form, Dates) and high - low < YEAR:
            reader.seasons = False
            parts = reader.read(column)
        reader.span = max(low - margin, low / 10) if low > 0 else low - margin, high + margin
        if isinstance(form, Numbers) and np.isin(known, (0, 1)).all():
            reader.form = replace(form, yes_or_no=True)
    if isinstance(form, Numbers) and not reader.strays:
        if _is_id(parts.values, targets):
            return Column(name=name, phrase=AN_ID), parts
        if _are_codes(parts.values, targets):
            category = _category(name, *read_each(pd.Series(parts.values), values.spell), targets, room)
            same = {"name": name, "levels": category.levels, "flagged": category.flagged, "span": reader.span}
            both = Coded(phrase=f"number, and {category.phrase}", form=form, **same)  # type: ignore[arg-type]
            return both, both.read(column)
    return reader, parts


def _learn(
    name: str, column: pd.Series, form: Form | None, targets: Array, room: int
) -> tuple[Column, Parts]:
    reader, parts = (
        _text(name, column, targets, room) if form is None else _measure(name, column, form, targets, room)
    )
    if type(reader) is Column:
        return reader, Parts()
    gaps = np.isnan(parts.values)
    if gaps.all() and not (isinstance(reader, Measure) and reader.strays):
        return Column(name=name, phrase="ignored: empty"), Parts()
    if not isinstance(reader, Words) and (parts.values == parts.values[0]).all():
        return Column(name=name, phrase="ignored: constant"), Parts()
    reader.gaps = _chance(int(gaps.sum()), len(gaps))
    return reader, parts


def learn(frame: pd.DataFrame, named: bool, targets: Array) -> tuple[Schema, list[Parts]]:
    """How to read each column, and the rows so read. `targets` is (rows, outputs)."""
    require_columns(frame, frame.columns)
    if isinstance(frame, Written):
        forms, missing = frame.forms, frame.missing
    else:
        declared = [name for name, kind in frame.dtypes.items() if isinstance(kind, pd.CategoricalDtype)]
        forms, missing = inference.forms_of(frame, dict.fromkeys(declared)), ()
    room = max(FLAG_ROOM // frame.shape[1], 4)
    learnt = [_learn(name, column, forms[name], targets, room) for name, column in frame.items()]
    for i in _copied_ids(frame, forms, targets, [parts for _, parts in learnt]):
        learnt[i] = Column(name=frame.columns[i], phrase=AN_ID), Parts()
    if all(type(reader) is Column for reader, _ in learnt):
        learnt = _last_resort(frame, forms, targets, [reader for reader, _ in learnt])
    readers = [replace(reader, missing=missing) if missing else reader for reader, _ in learnt]
    return Schema(readers, named), [parts for _, parts in learnt]


def _copied_ids(
    frame: pd.DataFrame, forms: dict[str, Form | None], targets: Array, read: list[Parts]
) -> list[int]:
    """The columns that are ids once copies of rows, as from oversampling, are set aside."""
    used = {i: parts.values for i, parts in enumerate(read) if len(parts.values)}
    rows = pd.util.hash_pandas_object(pd.DataFrame({**used, -1: targets[:, 0]}, copy=False), index=False)
    once = ~rows.duplicated().to_numpy()
    if not MOST_LEVELS < once.sum() < (1 - ID_FLAWS) * len(once):
        return []
    distinct = {i: frame.columns[i] for i in used if len(pd.unique(used[i])) > 0.95 * once.sum()}
    ids = [
        i
        for i, name in distinct.items()
        if _learn(name, frame[name][once], forms[name], targets[once], MOST_LEVELS)[0].phrase == AN_ID
    ]
    return ids if len(used) - len(ids) > 1 else []  # else they may be levels that decide the target


def _last_resort(
    frame: pd.DataFrame, forms: dict[str, Form | None], targets: Array, ignored: list[Column]
) -> list[tuple[Column, Parts]]:
    """With nothing else to learn from, a count such as 0, 1, 2, ... is meant as a number."""
    learnt = [(reader, Parts()) for reader in ignored]
    for i, (name, column) in enumerate(frame.items()):
        if ignored[i].phrase == AN_ID and isinstance(form := forms[name], Numbers):
            reader = Measure(name=name, phrase="number", form=form)
            if _related((parts := reader.read(column)).values, targets):
                learnt[i] = reader, parts
    if all(type(reader) is Column for reader, _ in learnt):
        reasons = ", ".join(f"{reader.name!r} ({reader.phrase})" for reader in ignored[:10])
        raise ValueError(f"there is no column to learn from in {len(frame):,} sample(s): {reasons}")
    return learnt
