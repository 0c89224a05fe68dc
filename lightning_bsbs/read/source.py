"""Reading any source into `Table`s: a file, a folder of images, a frame, arrays or a dataset."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from torch import Tensor

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.read.cells import readable
from lightning_bsbs.read.chunks import is_tabular, read_chunks, within_size_limit
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.read.frames import as_frame, is_frame
from lightning_bsbs.read.groups import GroupReader, as_groups, as_ids
from lightning_bsbs.read.image_files import empty_classes, has_images, list_images
from lightning_bsbs.read.indicators import as_indicators
from lightning_bsbs.read.layout import find_column, name_key
from lightning_bsbs.read.lazy import refuse_lazy
from lightning_bsbs.read.options import ArraySource, columns_in, possible_columns
from lightning_bsbs.read.reading import Reading
from lightning_bsbs.read.table import Table, is_sparse, no_columns
from lightning_bsbs.read.totals import without_totals
from lightning_bsbs.read.values import as_numbers, as_times
from lightning_bsbs.support.progress import progress

DENSE_COLUMNS = 1024
"""The most columns of a sparse matrix that is read as a dense one."""
LONGEST_PATH = 1024
Roles = Mapping[str, Any]
"""The column for each of `options.ROLES` that has one. The target may have a list of them."""


def as_source(data: Any) -> Any:
    """What Python code hands to `predict`, as a source: a Series is one record, and a list or a matrix an array."""
    refuse_lazy(data)
    data = data.to_dict() if isinstance(data, pd.Series) else data
    return ArraySource(data) if (isinstance(data, list) or hasattr(data, "shape")) and not is_tabular(data) else data


def is_table(source: Any) -> bool:
    """Whether the source has named columns, unlike an array, a dataset or a folder of images."""
    source = source.x if isinstance(source, ArraySource) else source
    refuse_lazy(source)
    return not (isinstance(source, str | os.PathLike) and has_images(source)) and is_tabular(source)


def read_tables(
    source: Any,
    reading: Reading,
    roles: Roles,
    optional: Roles | None = None,
    features: Sequence[str] = (),
    text: Sequence[str] = (),
    carry: bool | list[str] | str | None = None,
    label: str | None = None,
    whole: bool = False,
    keep: Sequence[str] = (),
) -> Iterator[Table]:
    """Read a file, folder, table, `ArraySource` or dataset. Only a long table on disk comes in several chunks.

    Args:
        roles: Columns that a table must have.
        optional: Columns that count where it has them.
        features: The columns that an earlier fit used.
        text: Columns to keep as they were typed.
        carry: Columns to set aside as well. True means all.
        label: For the progress bar, if there is to be one.
        whole: Whether all the chunks will be held at once.
        keep: Columns that stay among the features although they have a role.
    """
    if isinstance(source, Table):
        yield source
    elif not is_table(source):
        for role in [*roles.keys() - {"target", "image"}, *["carry or --data.slices"] * bool(carry)]:
            raise UsageError(f"--data.{role} names a column, but this data is no table. Leave it out.")
        yield _with_labels(_from_array(source.x), source) if isinstance(source, ArraySource) else _from_other(source)
    elif isinstance(source, ArraySource):
        yield _with_labels(
            Table.joined(list(read_tables(source.x, reading, roles, optional, features, keep=keep))), source
        )
    else:
        reading, optional = replace(reading, fitted=bool(features) or optional is not None), optional or {}
        verbatim = [name for role, name in {**optional, **roles}.items() if role not in ("time", "weight")]
        verbatim = [name for name in verbatim if not isinstance(name, list)]
        named = [] if isinstance(carry, bool) else possible_columns(carry)
        typed = carry is True or [*verbatim, *text, *named]
        needed = [*_columns_of(roles), *_columns_of(optional), *features, *named, *keep]
        dropped = None if features and carry is not True else reading.dropped
        unused = partial(_is_unused, set(map(name_key, needed)), dropped)
        chunks = read_chunks(source, reading, expect=[*_columns_of(roles), *features], text=typed, unused=unused)
        groups = GroupReader()
        with progress(label) as reach:
            for frame, done, alone in within_size_limit(chunks) if whole else chunks:
                # Totals come from spreadsheets, whose tables are short.
                frame, notes = without_totals(frame) if alone and "target" in roles else (frame, [])
                table = _from_table(frame, source, reading, roles, optional, [*features, *keep], groups)
                if alone:
                    _require_weight(table)
                carried = _carried(frame, carry, "slices" if "target" in roles else "carry") if carry else None
                yield replace(table, carried=carried, notes=(*notes, *table.notes))
                reach(done)


def _columns_of(roles: Roles) -> list[str]:
    return [name for names in roles.values() for name in specs.as_list(names)]


def _is_unused(needed: set[str], dropped: Sequence[str] | None, name: str) -> bool:
    """Whether the column is not `needed`, and among the `dropped` ones if any are named."""
    return name_key(name) not in needed and (dropped is None or name_key(name) in map(name_key, dropped))


def _from_other(source: Any) -> Table:
    """The table of a folder of images, or of a dataset."""
    if isinstance(source, str | os.PathLike):
        found = list_images(folder := Path(source).expanduser())
        notes = tuple(
            f"The folder {folder / name} has no images, so it is no class."
            for name in empty_classes(folder, found.label)
        )
        labels = found.label.set_axis(found.index + 1)
        return Table(found[["file"]], found.file, labels=labels, notes=notes, image_column="file")
    rows = source if isinstance(source, BatchedDataset) else BatchedDataset(source)
    return _of_array(rows, len(rows))


def _from_table(
    frame: pd.DataFrame,
    source: Any,
    reading: Reading,
    roles: Roles,
    optional: Roles,
    features: Sequence[str],
    read_groups: GroupReader,
) -> Table:
    """The table of one chunk of a frame, with the columns that have a role set aside."""
    present = set(map(name_key, frame.columns)) if optional else set()
    named = {role: own for role, own in optional.items() if name_key(specs.as_list(own)[0]) in present} | dict(roles)
    several = named.pop("target") if isinstance(named.get("target"), list) else []
    yes_no = [name if name in frame else find_column(frame, name, "--data.target") for name in several]
    columns = {role: frame[find_column(frame, name, f"--data.{role}")] for role, name in named.items()}
    groups, group_notes = read_groups(columns["group"]) if "group" in columns else (None, [])
    on_disk = isinstance(source, str | os.PathLike)
    kept = set(map(name_key, features)) if columns else set()
    aside = [column.name for role, column in columns.items() if role != "time" and name_key(column.name) not in kept]
    aside += yes_no
    table = Table(
        frame.drop(columns=aside) if aside else frame,
        pd.Series(frame.index, name="line") if on_disk else pd.Series(frame.index - 1, name="row"),
        labels=as_indicators(frame[yes_no]) if yes_no else columns.get("target"),
        groups=groups,
        times=_times(columns["time"], reading, required="time" in roles) if "time" in columns else None,
        time_column=str(columns["time"].name) if "time" in columns else None,
        weights=_weights(as_numbers(columns["weight"], reading), frame.index) if "weight" in columns else None,
        ids=as_ids(columns["id"]) if "id" in columns else None,
        notes=tuple(group_notes),
    )
    if "image" not in columns:
        return table
    base = Path(source).expanduser().parent if on_disk else Path()
    names = _complete(columns["image"], columns["image"].to_numpy())
    if (long := np.array([len(str(name)) > LONGEST_PATH or isinstance(name, dict) for name in names])).any():
        raise UsageError(
            f"Line {frame.index[long][0]} has no path in column {columns['image'].name!r}, but perhaps an image. "
            "Save each image as a file, and put its path in the column."
        )
    files = pd.Series([str(base / str(name).strip().replace("\\", "/")) for name in names], name="file")
    name = str(columns["image"].name)
    return replace(table, frame=table.frame.assign(**{name: files.array}), origin=files, image_column=name)


def _carried(frame: pd.DataFrame, carry: Literal[True] | list[str] | str, option: str) -> pd.DataFrame:
    if carry is True:
        return frame
    return frame[[find_column(frame, name, f"--data.{option}") for name in columns_in(frame, carry)]]


def _from_array(x: Any) -> Table:
    if is_sparse(x) and x.shape[1] > DENSE_COLUMNS:
        x = x.tocsr().astype(np.float32)
        require(np.isfinite(x.data).all(), "A sparse X's values", "NaN or inf", "finite")
        return _of_array(x, x.shape[0])
    x = _numpy(x.toarray() if is_sparse(x) else x)
    require(x.ndim >= 2 and x.size > 0, "X's shape", x.shape, "(rows, features, ...) with at least one of each")
    try:
        return _of_array(x if x.dtype.kind in "biuf" else x.astype(np.float64), len(x))
    except (TypeError, ValueError) as error:
        raise UsageError(f"X must hold numbers ({error}). Pass a DataFrame for mixed columns.") from error


def _with_labels(table: Table, arrays: ArraySource) -> Table:
    if arrays.groups is not None:
        # As objects, since NumPy would make floats of integers with a gap.
        given = _numpy(arrays.groups) if isinstance(arrays.groups, Tensor) else np.array(arrays.groups, object)
        groups, notes = as_groups(_per_row(given, "groups", len(table)))
        table = replace(table, groups=groups, notes=(*table.notes, *notes))
    if arrays.weights is not None:
        weights = _per_row(arrays.weights, "weights", len(table))
        table = replace(table, weights=_weights(weights.to_numpy(np.float64), weights.index))
        _require_weight(table)
    labels = None if arrays.y is None else _labels(arrays.y, len(table))
    return replace(table, labels=labels, scale=arrays.scale)


def _labels(y: Any, rows: int) -> pd.Series | pd.DataFrame:
    """The target in memory: a class or a list of labels for each row, or an indicator matrix."""
    if isinstance(y, list | tuple) and any(map(is_list_like, y[:200])) and not _is_matrix(y):
        y = pd.Series(y, dtype=object)
    if is_sparse(y):
        y = (y.astype(bool) if np.isin(y.tocsr().data, (0, 1)).all() else y).toarray()
    y = as_frame(y) if is_frame(y) else _numpy(y)
    if y.ndim != 2 or y.shape[1] < 2:
        return _per_row(y, "y", rows)
    require(len(y) == rows, "The length of y", len(y), f"{rows}, as that of X")
    return as_indicators(pd.DataFrame(y, copy=False).set_axis(pd.RangeIndex(1, rows + 1)))


def _is_matrix(rows: Sequence[Any]) -> bool:
    """Whether these lists are the rows of a matrix, and not lists of labels."""
    if any(isinstance(row, set | frozenset) or not is_list_like(row) for row in rows) or len(set(map(len, rows))) > 1:
        return False
    return len(rows[0]) == 1 or all(pd.isna(cell) or cell in (0, 1) for row in rows[:200] for cell in row)


def _per_row(values: Any, name: str, rows: int) -> pd.Series:
    values = values.toarray() if is_sparse(values) else _numpy(values)
    if values.ndim > 1 and values.size > len(values):
        raise UsageError(f"{name} has shape {values.shape}, but needs one value for each row.")
    require(values.size == rows, f"The length of {name}", values.size, f"{rows}, as that of X")
    cells = readable(pd.Series(values.ravel(), dtype=object)).tolist() if values.dtype.kind in "OSU" else values.ravel()
    return pd.Series(cells, pd.RangeIndex(1, rows + 1), object if values.dtype == object else None, name)


def _numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().to_dense().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _of_array(array: Any, rows: int) -> Table:
    return Table(no_columns(rows), pd.Series(pd.RangeIndex(rows), name="row"), array)


def _complete(column: pd.Series, values: np.ndarray) -> np.ndarray:
    """The values, unless one is missing."""
    if (gaps := pd.isna(values)).any():
        raise UsageError(
            f"Column {column.name!r} needs a value in every row, but line {column.index[gaps][0]} has none."
        )
    return values


def _times(column: pd.Series, reading: Reading, required: bool) -> np.ndarray | None:
    return _complete(column, as_times(column, reading)) if required else times_if_clear(column, reading)


def times_if_clear(column: pd.Series, reading: Reading) -> np.ndarray | None:
    """The column's times, with the earliest in each gap. None if it has none, or if they are ambiguous."""
    try:
        gaps = pd.isna(times := as_times(column, reading))
    except UsageError:
        return None
    return None if gaps.all() else np.where(gaps, times[~gaps].min(), times)


def _weights(values: np.ndarray, lines: pd.Index) -> np.ndarray:
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise UsageError(f"Row weights must be numbers of 0 or more, but line {lines[bad][0]} has {values[bad][0]}.")
    return values


def _require_weight(table: Table) -> None:
    if table.weights is not None and not table.weights.any():
        raise UsageError("Every row's weight is zero.")
