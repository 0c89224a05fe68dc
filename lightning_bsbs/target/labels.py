"""Finding the classes among the values of a target column."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from lightning_bsbs.errors import UsageError
from lightning_bsbs.portable.text import NULLS
from lightning_bsbs.read.reading import MAX_CLASSES
from lightning_bsbs.read.spelling import BOOLEANS, case_counts, kept_apart, spelling
from lightning_bsbs.read.values import distinct

Label = str | int | float | bool
SEPARATORS = "|;,"


def classes_in(values: pd.Series) -> tuple[list[Label], list[int]]:
    """The classes in order, and the rows of each. Spellings of one class merge into the commonest."""
    target = "The target" if values.name is None else f"The target {values.name!r}"
    sizes, spelled = _spellings(values)
    real = sizes.keys() - NULLS
    if all(_number(key) is not None for key in real) or real in map(set, BOOLEANS):
        sizes = {key: sizes[key] for key in real}  # among numbers, or a yes and a no, NA is a gap
    if joined := joined_labels([spelled[key] for key in sizes]):
        raise UsageError(
            f"{target} has several labels in one cell, such as {joined[0]!r}. To learn each label, give "
            f"--data.label_separator {joined[1]!r}, or from Python label_separator={joined[1]!r}."
        )
    _check_classes(target, sizes, spelled)
    keys = _in_order(sizes)
    return _typed([spelled[key] for key in keys]), [sizes[key] for key in keys]


def labels_in(values: pd.Series) -> list[Label]:
    """The different labels among these single ones, in order. Spellings of one label merge into the commonest."""
    spelled = _spellings(values)[1]
    return _typed([spelled[key] for key in _in_order(spelled.keys() - NULLS)])


def joined_labels(cells: Sequence[str]) -> tuple[str, str] | None:
    """If these different cells look like joined labels, one of them and its separator.

    That is so if a cell is made of other cells, or if cells of several lengths are made of fewer labels than cells.
    """
    if listed := next((cell for cell in cells if re.fullmatch(r"""\[['"].*['"],? ?['"].*\]""", cell)), None):
        return listed, ","
    alone = {cell.casefold() for cell in cells}
    for separator in SEPARATORS:
        sets = {
            cell: [part.strip().casefold() for part in cell.split(separator)] for cell in cells if separator in cell
        }
        labels = alone - {cell.casefold() for cell in sets} | {part for parts in sets.values() for part in parts}
        lengths = set(map(len, sets.values())) | ({1} if len(sets) < len(cells) else set())
        recur = len(lengths) > 1 and len(labels) < len(cells) and not any(map(_number, labels))
        if found := next((cell for cell, parts in sets.items() if recur or alone.issuperset(parts)), None):
            return found, separator
    return None


def _spellings(values: pd.Series) -> tuple[dict[str, int], dict[str, str]]:
    """For each value, under what its spellings share: its number of rows, and its commonest spelling."""
    (codes, cells), cased = distinct(values), case_counts(values)
    found = pd.DataFrame({"key": spelling(cells, cased, kept_apart(cells)), "cell": cells.to_pylist()})
    found["rows"] = np.bincount(codes % len(cells), minlength=len(cells))
    classes = found[found["key"] != ""].sort_values(["rows", "cell"], ascending=[False, True]).groupby("key")
    return classes["rows"].sum().to_dict(), classes["cell"].first().to_dict()


def _in_order(keys: Collection[str]) -> list[str]:
    return sorted(keys, key=lambda key: (_number(key) is None, _number(key) or 0, key))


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
