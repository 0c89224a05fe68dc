"""Finding the classes among the values of a target column."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.reading import MAX_CLASSES
from lightning_bsbs.read.spelling import BOOLEANS, case_counts, kept_apart, spelling
from lightning_bsbs.read.values import NULLS, distinct, holds_lists

Label = str | int | float | bool


def classes_in(values: pd.Series) -> tuple[list[Label], list[int]]:
    """The classes in order, and the rows of each. Spellings of one class merge into the commonest."""
    target = "The target" if values.name is None else f"The target {values.name!r}"
    if holds_lists(values):
        raise UsageError(f"{target} holds lists. Multi-label targets are not supported: give each row one class.")
    (codes, cells), cased = distinct(values), case_counts(values)
    found = pd.DataFrame({"key": spelling(cells, cased, kept_apart(cells)), "cell": cells.to_pylist()})
    found["rows"] = np.bincount(codes % len(cells), minlength=len(cells))
    classes = found[found["key"] != ""].sort_values(["rows", "cell"], ascending=[False, True]).groupby("key")
    sizes, spelled = classes["rows"].sum().to_dict(), classes["cell"].first().to_dict()
    real = sizes.keys() - NULLS
    if all(_number(key) is not None for key in real) or real in map(set, BOOLEANS):
        sizes = {key: sizes[key] for key in real}  # among numbers, or a yes and a no, NA is a gap
    _check_classes(target, sizes, spelled)
    keys = sorted(sizes, key=lambda key: (_number(key) is None, _number(key) or 0, key))
    return _typed([spelled[key] for key in keys]), [sizes[key] for key in keys]


def _number(key: str) -> float | None:
    return float(key) if re.fullmatch(r"-?\d*\.?\d+(e[+-]?\d+)?", key) else None


def _typed(names: Sequence[str]) -> list[Label]:
    """Booleans, integers or floats where all would be written back unchanged, else the text."""
    if set(names) == {"False", "True"}:
        return [name == "True" for name in names]
    for kind in (int, float):
        with suppress(ValueError):
            if all(str(kind(name)) == name for name in names):
                return [kind(name) for name in names]
    return list(names)


def _combines(key: str, keys: Collection[str]) -> bool:
    parts = re.split(r" ?[;|,] ?", key)
    return bool(re.fullmatch(r"""\[['"].*['"], ?['"].*\]""", key)) or (len(parts) > 1 and all(p in keys for p in parts))


def _check_classes(target: str, sizes: dict[str, int], spelled: dict[str, str]) -> None:
    count, rows = len(sizes), sum(sizes.values())
    if count < 2:
        found = f"only one class, {spelled[next(iter(sizes))]!r}" if sizes else "no labels"
        raise UsageError(f"{target} has {found}. Training needs rows of at least two classes.")
    numbers = [_number(key) for key in sizes]
    fractions = any(number % 1 for number in numbers if number is not None)
    many, scattered = count > 20, 2 * count > rows and count > 2
    if numbers.count(None) <= count // 10 and fractions + many + scattered >= 2:
        raise UsageError(
            f"{target} is continuous, with {count:,} different numbers in {rows:,} rows. "
            "Only classes can be predicted: cut it into ranges, or name another column with --data.target."
        )
    if count > MAX_CLASSES or (many and count > 0.9 * rows):
        raise UsageError(
            f"{target} has {count:,} different values in {rows:,} rows. The limit is {MAX_CLASSES:,} classes, "
            "each with several rows. Is it an ID? Check --data.target."
        )
    if combined := next((key for key in sizes if _combines(key, sizes)), None):
        raise UsageError(
            f"{target} has several labels in one cell, such as {spelled[combined]!r}. "
            "Multi-label targets are not supported: give each row one class."
        )
