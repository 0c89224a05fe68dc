"""Reading whatever the user brought into one form."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_bsbs import tables
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.inputs.image_files import empty_classes, has_images, list_images
from lightning_bsbs.inputs.options import columns_in, possible_columns
from lightning_bsbs.inputs.rows import LazyRows
from lightning_bsbs.support.batches import labels_of
from lightning_bsbs.support.progress import progress
from lightning_bsbs.tables.cells import readable
from lightning_bsbs.tables.layout import name_key
from lightning_bsbs.tables.lazy import refuse_lazy

DENSE_COLUMNS = 1024
"""A sparse matrix of no more is read as a dense one."""
LONGEST_PATH = 1024
Roles = Mapping[str, str]
"""The column for each of `options.ROLES` that has one."""


@dataclass(frozen=True)
class Arrays:
    """Features and labels in memory."""

    x: Any
    y: Any = None
    groups: Any = None
    weights: Any = None
    scale: Literal["standard", "minmax"] | None = None


class Census(NamedTuple):
    """What is known of all the rows of a table, where only some are held."""

    rows: int
    groups: pd.Series | None
    """The earliest time of each."""


@dataclass(frozen=True)
class Samples:
    """Rows as they were read: `inputs` is a table, an array of image paths, a matrix or a dataset's rows."""

    kind: Literal["table", "images", "array", "sparse", "dataset"]
    inputs: Any
    origin: pd.Series
    """Where the user finds each row: its line, file or position. The series' name says which."""
    labels: pd.Series | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    ids: pd.Series | None = None
    carried: pd.DataFrame | None = None
    """Columns for the output of `predict`, or else those of the subgroups, as they were typed."""
    preset: np.ndarray | None = None
    """A split into training, test and unused rows that was made beforehand."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the rows were read."""
    scale: Literal["standard", "minmax"] | None = None
    beside: pd.DataFrame | None = None
    """The other columns of a table of images."""
    places: np.ndarray | None = None
    """Where only some of a table's rows are held, the position of each among all."""
    stands_for: np.ndarray | None = None
    """And how many of the table's rows each stands for. The `weights` include it."""
    census: Census | None = None
    time_column: str | None = None
    """The name of the column that the `times` are from. It stays among the inputs."""
    id_columns: tuple[str, ...] = ()
    """Columns of repeating IDs that tell the class, the most telling first."""

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, rows: np.ndarray) -> Samples:
        taken = {
            name: own[rows] if _is_sparse(own) else own.take(rows, axis=0) for name, own in self._per_row().items()
        }
        return replace(self, **taken)

    @staticmethod
    def joined(blocks: Sequence[Samples]) -> Samples:
        if len(blocks) == 1:
            return blocks[0]
        columns = {name: [getattr(block, name) for block in blocks] for name in blocks[0]._per_row()}
        whole: dict[str, Any] = {
            name: np.concatenate(own) if isinstance(own[0], np.ndarray) else tables.joined(own)
            for name, own in columns.items()
        }
        notes = tuple(dict.fromkeys(note for block in blocks for note in block.notes))[:10]
        return replace(blocks[0], **whole, notes=notes)

    def standing_for(self, factors: np.ndarray) -> Samples:
        """Where each row stands for so many times as many as before."""
        weights, stands_for = (factors if own is None else own * factors for own in (self.weights, self.stands_for))
        return replace(self, weights=weights, stands_for=stands_for)

    @property
    def sizes(self) -> np.ndarray:
        """How many of the source's rows each stands for."""
        return np.ones(len(self)) if self.stands_for is None else self.stands_for

    def count(self, rows: np.ndarray) -> int:
        """How many of the source's rows those at these positions stand for."""
        return len(rows) if self.stands_for is None else round(self.stands_for[rows].sum())

    def _per_row(self) -> dict[str, Any]:
        return {name: values for name, values in vars(self).items() if not isinstance(values, str | tuple | None)}

    def targets(self) -> pd.Series:
        """The labels. Finding those of a dataset may load every row."""
        if isinstance(self.inputs, LazyRows):
            return pd.Series(labels_of(self.inputs.dataset), name="label")
        if self.labels is None:
            raise UsageError("Name the column to predict with --data.target.")
        return self.labels


def is_table(source: Any) -> bool:
    source = source.x if isinstance(source, Arrays) else source
    refuse_lazy(source)
    return not (isinstance(source, str | os.PathLike) and has_images(source)) and tables.is_table(source)


def blocks_of(
    source: Any,
    reading: tables.Reading,
    roles: Roles,
    optional: Roles | None = None,
    features: Sequence[str] = (),
    text: Sequence[str] = (),
    carry: bool | list[str] | str | None = None,
    label: str | None = None,
    whole: bool = False,
) -> Iterator[Samples]:
    """Read a file, folder, table, `Arrays` or dataset. Only a long table on disk makes more than one block.

    Args:
        roles: Columns that a table must have.
        optional: Columns that count where it has them.
        features: The columns that an earlier fit used.
        text: Columns to keep as they were typed.
        carry: Columns to set aside as well. True means all.
        label: For the progress bar, if there is to be one.
        whole: Whether all the blocks will be held at once.
    """
    if isinstance(source, Samples):
        yield source
    elif not is_table(source):
        for role in [*roles.keys() - {"target", "image"}, *["carry or --data.slices"] * bool(carry)]:
            raise UsageError(f"--data.{role} names a column, but this data is no table. Leave it out.")
        yield _with_labels(_from_array(source.x), source) if isinstance(source, Arrays) else _from_other(source)
    elif isinstance(source, Arrays):
        yield _with_labels(Samples.joined(list(blocks_of(source.x, reading, roles, optional, features))), source)
    else:
        reading, optional = replace(reading, fitted=bool(features) or optional is not None), optional or {}
        verbatim = [name for role, name in {**optional, **roles}.items() if role not in ("time", "weight")]
        named = [] if isinstance(carry, bool) else possible_columns(carry)
        typed = carry is True or [*verbatim, *text, *named]
        needed = [*roles.values(), *optional.values(), *features, *named]
        dropped = None if features and carry is not True else reading.dropped
        unused = partial(_is_unused, set(map(name_key, needed)), dropped)
        blocks = tables.read_blocks(source, reading, expect=[*roles.values(), *features], text=typed, unused=unused)
        groups = tables.GroupReader()
        with progress(label) as reach:
            for frame, done, alone in tables.held_whole(blocks) if whole else blocks:
                # Totals come from spreadsheets, whose tables are short.
                frame, notes = tables.without_totals(frame) if alone and "target" in roles else (frame, [])
                samples = _from_table(frame, source, reading, roles, optional, features, groups)
                if alone:
                    _require_weight(samples)
                carried = _carried(frame, carry, "slices" if "target" in roles else "carry") if carry else None
                yield replace(samples, carried=carried, notes=(*notes, *samples.notes))
                reach(done)


def _is_unused(needed: set[str], dropped: Sequence[str] | None, name: str) -> bool:
    """Whether the column is not `needed`, and among the `dropped` ones if any are named."""
    return name_key(name) not in needed and (dropped is None or name_key(name) in map(name_key, dropped))


def _from_other(source: Any) -> Samples:
    if isinstance(source, str | os.PathLike):
        found = list_images(folder := Path(source).expanduser())
        notes = tuple(
            f"The folder {folder / name} has no images, so it is no class."
            for name in empty_classes(folder, found.label)
        )
        return Samples("images", found.file.to_numpy(), found.file, found.label.set_axis(found.index + 1), notes=notes)
    rows = source if isinstance(source, LazyRows) else LazyRows(source)
    return Samples("dataset", rows, _positions(len(rows)))


def _from_table(
    frame: pd.DataFrame,
    source: Any,
    reading: tables.Reading,
    roles: Roles,
    optional: Roles,
    features: Sequence[str],
    read_groups: tables.GroupReader,
) -> Samples:
    present = set(map(name_key, frame.columns)) if optional else set()
    named = {role: name for role, name in optional.items() if name_key(name) in present} | dict(roles)
    columns = {role: frame[tables.find_column(frame, name, f"--data.{role}")] for role, name in named.items()}
    groups, group_notes = read_groups(columns["group"]) if "group" in columns else (None, [])
    on_disk = isinstance(source, str | os.PathLike)
    aside = [column.name for role, column in columns.items() if role != "time" and column.name not in features]
    samples = Samples(
        "table",
        frame.drop(columns=aside) if aside else frame,
        pd.Series(frame.index, name="line") if on_disk else pd.Series(frame.index - 1, name="row"),
        labels=columns.get("target"),
        groups=groups,
        times=_times(columns["time"], reading, required="time" in roles) if "time" in columns else None,
        time_column=str(columns["time"].name) if "time" in columns else None,
        weights=_weights(tables.as_numbers(columns["weight"], reading), frame.index) if "weight" in columns else None,
        ids=tables.as_ids(columns["id"]) if "id" in columns else None,
        notes=tuple(group_notes),
    )
    if "image" not in columns:
        return samples
    base = Path(source).expanduser().parent if on_disk else Path()
    names = _complete(columns["image"], columns["image"].to_numpy())
    if (long := np.array([len(str(name)) > LONGEST_PATH or isinstance(name, dict) for name in names])).any():
        raise UsageError(
            f"Line {frame.index[long][0]} has no path in column {columns['image'].name!r}, but perhaps an image. "
            "Save each image as a file, and put its path in the column."
        )
    files = pd.Series([str(base / str(name).strip().replace("\\", "/")) for name in names], name="file")
    beside = samples.inputs if len(samples.inputs.columns) else None
    return replace(samples, kind="images", inputs=files.to_numpy(), origin=files, beside=beside)


def _carried(frame: pd.DataFrame, carry: Literal[True] | list[str] | str, option: str) -> pd.DataFrame:
    if carry is True:
        return frame
    return frame[[tables.find_column(frame, name, f"--data.{option}") for name in columns_in(frame, carry)]]


def _from_array(x: Any) -> Samples:
    if _is_sparse(x) and x.shape[1] > DENSE_COLUMNS:
        x = x.tocsr().astype(np.float32)
        require(np.isfinite(x.data).all(), "A sparse X's values", "NaN or inf", "finite")
        return Samples("sparse", x, _positions(x.shape[0]))
    x = _numpy(x.toarray() if _is_sparse(x) else x)
    require(x.ndim >= 2 and x.size > 0, "X's shape", x.shape, "(rows, features, ...) with at least one of each")
    try:
        return Samples("array", x if x.dtype.kind in "biuf" else x.astype(np.float64), _positions(len(x)))
    except (TypeError, ValueError) as error:
        raise UsageError(f"X must hold numbers ({error}). Pass a DataFrame for mixed columns.") from error


def _is_sparse(values: Any) -> bool:
    return hasattr(values, "tocsr")


def _with_labels(samples: Samples, arrays: Arrays) -> Samples:
    if arrays.groups is not None:
        # As objects, since NumPy would make floats of integers with a gap.
        given = _numpy(arrays.groups) if isinstance(arrays.groups, Tensor) else np.array(arrays.groups, object)
        groups, notes = tables.as_groups(_per_row(given, "groups", len(samples)))
        samples = replace(samples, groups=groups, notes=(*samples.notes, *notes))
    if arrays.weights is not None:
        weights = _per_row(arrays.weights, "weights", len(samples))
        samples = replace(samples, weights=_weights(weights.to_numpy(np.float64), weights.index))
        _require_weight(samples)
    labels = None if arrays.y is None else _per_row(arrays.y, "y", len(samples))
    return replace(samples, labels=labels, scale=arrays.scale)


def _per_row(values: Any, name: str, rows: int) -> pd.Series:
    values = values.toarray() if _is_sparse(values) else _numpy(values)
    if values.ndim > 1 and values.size > len(values):
        raise UsageError(f"{name} has shape {values.shape}. Multi-label and one-hot targets are not supported.")
    require(values.size == rows, f"The length of {name}", values.size, f"{rows}, as that of X")
    cells = readable(pd.Series(values.ravel(), dtype=object)).tolist() if values.dtype.kind in "OSU" else values.ravel()
    return pd.Series(cells, pd.RangeIndex(1, rows + 1), object if values.dtype == object else None, name)


def _numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().to_dense().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _positions(rows: int) -> pd.Series:
    return pd.Series(pd.RangeIndex(rows), name="row")


def _complete(column: pd.Series, values: np.ndarray) -> np.ndarray:
    if (gaps := pd.isna(values)).any():
        raise UsageError(
            f"Column {column.name!r} needs a value in every row, but line {column.index[gaps][0]} has none."
        )
    return values


def _times(column: pd.Series, reading: tables.Reading, required: bool) -> np.ndarray | None:
    return _complete(column, tables.as_times(column, reading)) if required else times_if_clear(column, reading)


def times_if_clear(column: pd.Series, reading: tables.Reading) -> np.ndarray | None:
    """The column's times, with the earliest in each gap. None if it has none, or if they are ambiguous."""
    try:
        gaps = pd.isna(times := tables.as_times(column, reading))
    except UsageError:
        return None
    return None if gaps.all() else np.where(gaps, times[~gaps].min(), times)


def _weights(values: np.ndarray, lines: pd.Index) -> np.ndarray:
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise UsageError(f"Row weights must be numbers of 0 or more, but line {lines[bad][0]} has {values[bad][0]}.")
    return values


def _require_weight(samples: Samples) -> None:
    if samples.weights is not None and not samples.weights.any():
        raise UsageError("Every row's weight is zero.")
