"""Rows that sum up other rows, whatever they are called."""

import numpy as np
import pandas as pd

from lightning_bsbs.errors import listed
from lightning_bsbs.read.values import is_number, parse_numbers

LAST_ROWS = 3
MOST_COLUMNS = 40
BY_CHANCE = 1e-3
SUBTOTALS_UP_TO = 100_000
"""The most rows in which subtotals are sought. They come from spreadsheets, and the search outgrows the table."""


def without_totals(frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """The table without its rows of sums, means and subtotals, and a note that names them."""
    if len(frame) <= LAST_ROWS:
        return frame, []
    some = frame.iloc[:, np.unique(np.linspace(0, frame.shape[1] - 1, MOST_COLUMNS).astype(int))]
    numbers = [_numbers(column) for _, column in some.items() if any(map(is_number, column.iloc[-20:].tolist()))]
    data = np.ones(len(frame), bool)
    if len(numbers) > 2 and len(frame) <= SUBTOTALS_UP_TO:
        data[_subtotals(np.column_stack(numbers))] = False
    for row in [*range(len(frame) - LAST_ROWS, len(frame)), 0]:
        others = data.copy()
        others[row if row == 0 else slice(row, None)] = False
        if data[row] and _sums_up(some, numbers, row, others):
            data[row] = False
    if data.all():
        return frame, []
    return frame[data], [f"Totals or means of other rows are left out: line {listed(frame.index[~data])}."]


def _numbers(column: pd.Series) -> np.ndarray:
    """The column as numbers, with NaN for whatever cannot be added up."""
    values = parse_numbers(column, None, usual=".").values
    return values if (abs(values) < 1e100).all() else np.where(abs(values) < 1e100, values, np.nan)


def _tolerance(value: float) -> float:
    """How far a total may be from the exact one: it may be rounded, and so may what it adds up."""
    decimals = len(np.format_float_positional(value).partition(".")[2])
    return 0.5 * 10.0**-decimals + 1e-4 * abs(value)


def _sums_up(frame: pd.DataFrame, numbers: list[np.ndarray], row: int, others: np.ndarray) -> bool:
    """Whether most of the row's numbers are sums or means, in a way that a row of data would hardly be."""
    filled = [values for values in numbers if np.isfinite(values[row])]
    chances = []
    for values in filled:
        counted, cell = others & np.isfinite(values), values[row]
        total, count = values.sum(where=counted), np.count_nonzero(counted)
        if count > 1 and min(abs(total - cell), abs(total / count - cell)) <= _tolerance(cell):
            chances.append((1 + np.count_nonzero(counted & (abs(values - cell) <= _tolerance(cell)))) / (1 + count))
    if 2 * len(chances) <= len(filled) or min(chances) > 0.3:
        return False
    blanks = frame.loc[:, frame.iloc[row].isna()].isna().mean()
    return bool(np.prod(chances) * np.min(blanks.to_numpy(), initial=1) < BY_CHANCE)


def _subtotals(numbers: np.ndarray) -> list[int]:
    """The rows that cut the whole table into sections, each row with the sums of the section above it."""
    sums_before = np.nancumsum(numbers, axis=0) - np.nan_to_num(numbers)
    for last in range(len(numbers) - 1, len(numbers) - 1 - LAST_ROWS, -1):
        found, row, evidence = [], last, 0
        while row > 0 and evidence > -5 and (start := _section_start(sums_before, row, numbers[row])) is not None:
            # A sum of one number is only a repeat of it, as in copied rows or a column of flags.
            terms = np.count_nonzero(np.nan_to_num(numbers[start:row]), axis=0) * np.isfinite(numbers[row])
            evidence += 1 if np.count_nonzero(terms[1:] > 1) > 1 else -1
            found.append(row)
            row = start - 1
        if row < 0 and len(found) > 1 and evidence > 0:
            return found
    return []


def _section_start(sums_before: np.ndarray, row: int, cells: np.ndarray) -> int | None:
    """The row from which all of the cells are sums. The first cell is spared, since it may name the section."""
    columns = 1 + np.flatnonzero(np.isfinite(cells[1:]))
    starts = np.arange(row if cells[columns].any() else 0)
    for column in columns:
        sums = sums_before[row, column] - sums_before[starts, column]
        starts = starts[abs(sums - cells[column]) <= _tolerance(cells[column])]
    return int(starts[0]) if len(starts) else None
