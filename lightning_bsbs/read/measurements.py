"""Numbers as people write them down: with a bound or a unit, and with a few other cells among them."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.compute import replace_substring_regex as replace

from lightning_bsbs.errors import UsageError
from lightning_bsbs.read.values import Parsed, as_mask, cite, distinct, has_string_dtype, is_gap, matches, parse_numbers

CURRENCIES = "usd|eur|gbp|jpy|cny|chf|cad|aud|nzd|inr|brl|mxn|sek|nok|dkk|pln|czk|zar|kr|rs"
KNOWN_UNITS = rf"{CURRENCIES}|[kmcdµ]?[glm](?:/.+|[23²³])?|lb|oz|in|ft|mi|[kmgt]b|[km]?wh?|°[cf]|day|week|month|year"
_LETTER = r"A-Za-zµ\x{C0}-\x{52F}\x{3040}-\x{9FFF}"  # the class of all letters takes milliseconds to compile
_BOUND = r"^(?:[<>]=?|[≤≥~≈])\s*|\+$"
_WITH_UNIT = rf"^(?P<number>[^{_LETTER}]*\d)[\s\pZ]*(?P<unit>[{_LETTER}°][{_LETTER}°²³/.]*[23]?)$"
_CODE = r"[A-Z\d][A-Z\d./-]*|\d+[a-z]|[a-z]\d+"


def parse_measurements(column: pd.Series, decimal: str | None, unit: str | None, trained: str = "") -> Parsed:
    """Numbers, with `>20` as 20. A cell may name the `unit`, and no other. `trained` is as for `parse_numbers`."""
    if not has_string_dtype(column):
        return parse_numbers(column, decimal)
    codes, cells = distinct(column)
    numbers, units = _split(cells)
    bare = pc.if_else(as_mask(pc.equal(units, unit or "")), numbers, replace(cells, _BOUND, ""))
    if (changed := as_mask(pc.not_equal(bare, cells))[codes]).any():
        column = column.astype(object).mask(changed, np.asarray(bare)[codes])
    return parse_numbers(column, decimal, trained=trained)


def unit_of(column: pd.Series) -> str | None:
    """The unit of a fifth of the cells or more. One that looks like a code needs nearly all: 12V, but not seat 12A."""
    codes, cells = distinct(column)
    codes = codes[~is_gap(cells)[codes]]
    units = pd.Series(np.asarray(_split(cells)[1])[codes], dtype=object)
    shares = units.map(units.value_counts()).to_numpy(float) / max(1, len(units))
    return next(iter(units[shares >= np.where(matches(cells, _CODE)[codes], 0.9, 0.2)].mode()), None)


def has_known_units(column: pd.Series) -> bool:
    """Whether most cells name a common unit, which tells 5 kg and 9 lb from 5 Oak and 9 Elm."""
    codes, cells = distinct(column)
    return bool(matches(_split(cells)[1], KNOWN_UNITS)[codes].mean() > 0.5)


def _split(cells: pa.Array) -> tuple[pa.Array, pa.Array]:
    """Each cell's number, and its unit in lower case and singular. A cell without a unit gives nulls."""
    text = replace(replace(cells, _BOUND, ""), rf"^(?i:({CURRENCIES}))\.?[\s\pZ]*(-?\d.*)$", r"\2 \1")
    parts = pc.extract_regex(text, _WITH_UNIT)
    units = replace(pc.utf8_lower(pc.struct_field(parts, "unit")), r"^([a-z]{2,}?)s?\.?$", r"\1")
    return pc.struct_field(parts, "number"), units


def holds_codes(column: pd.Series, strays: np.ndarray) -> bool:
    """Whether the cells that are no numbers show all to be codes: V57 among diagnoses, or 2A004 among postcodes."""
    codes, cells = distinct(column)
    alike = (matches(cells, _CODE) & matches(cells, r".*\d.*") & matches(cells, ".*[A-Za-z].*"))[codes] & strays
    filled = cells.filter(~is_gap(cells))
    one_width = len(pc.utf8_length(filled).unique()) == 1 and matches(filled, r"\w{4,}").all()
    return bool(2 * alike.sum() > strays.sum() and (alike.sum() >= 3 or one_width))


def with_gaps(parsed: Parsed, column: pd.Series, what: str) -> np.ndarray:
    """The values, with stray cells as gaps. Many with digits are refused: they are values in some other form."""
    if not parsed.strays.any():
        return parsed.values
    digits = parsed.strays.copy()
    digits[digits] = [bool(re.search(r"\d", str(cell))) for cell in column[digits]]
    if (count := digits.sum()) > max(0.02 * len(column), min(3, 0.1 * len(column))):
        more = f" (nor are {count - 1:,} more)" if count > 1 else ""
        raise UsageError(
            f"{cite(column, digits)}, which is not {what}{more}. Write the column's values in one form and unit, or "
            "in training name it in --data.categorical or --data.drop."
        )
    return parsed.values
