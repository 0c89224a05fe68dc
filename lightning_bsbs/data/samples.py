"""Reading whatever the user brought into one form."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import scipy.sparse
from torch import Tensor
from torch.utils.data import Subset

from lightning_bsbs import tables
from lightning_bsbs.data.images import SUFFIXES, list_images
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.sampler import require_map_style
from lightning_bsbs.tables.layout import name_key

Kind = Literal["table", "images", "array", "dataset"]


@dataclass(frozen=True)
class Roles:
    """The columns of a table that are no features."""

    target: str | None = None
    image: str | None = None
    group: str | None = None
    time: str | None = None
    weight: str | None = None
    id: str | None = None


NO_ROLES = Roles()


@dataclass(frozen=True)
class Arrays:
    """Features and labels in memory."""

    x: Any
    y: Any = None
    groups: Any = None
    weights: Any = None


@dataclass(frozen=True)
class Samples:
    """Rows as they were read: `inputs` is a table, an array of image paths, a numeric array or a dataset."""

    kind: Kind
    inputs: Any
    origin: pd.Series
    """Where the user finds each row: its line, file or position. The series' name says which."""
    labels: pd.Series | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    ids: pd.Series | None = None
    preset: np.ndarray | None = None
    """A split into training, test and unused rows that was made beforehand."""
    notes: tuple[str, ...] = ()
    """What the user should know of how the rows were read."""

    def __len__(self) -> int:
        return len(self.origin)

    def take(self, rows: np.ndarray) -> "Samples":
        def part(values: Any) -> Any:
            if isinstance(values, pd.Series | pd.DataFrame):
                return values.iloc[rows]
            return values[rows] if isinstance(values, np.ndarray) else Subset(values, rows.tolist())

        per_row = {k: v for k, v in vars(self).items() if k not in ("kind", "notes") and v is not None}
        return replace(self, **{name: part(values) for name, values in per_row.items()})


def read(
    source: Any,
    roles: Roles,
    reading: tables.Reading,
    features: Sequence[str] = (),
    text: Sequence[str] = (),
    optional: Roles = NO_ROLES,
) -> Samples:
    """Read a file, folder, DataFrame, `Arrays` or dataset. `features` and `text` are what an earlier fit learnt."""
    if isinstance(source, Samples):
        return source
    if isinstance(source, Arrays):
        return _from_arrays(source)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        require_map_style(source)
        return Samples("dataset", source, _positions(len(source)))
    if not isinstance(source, pd.DataFrame) and is_images(source):
        return _from_folder(Path(source).expanduser(), roles)
    return _from_table(source, roles, reading, features, text, optional)


def is_images(path: str | os.PathLike[str]) -> bool:
    path = Path(path).expanduser()
    return path.is_dir() or (path.is_file() and path.suffix.lower() in SUFFIXES)


def _from_folder(folder: Path, roles: Roles) -> Samples:
    for option in ("group", "time", "weight", "id"):
        require(getattr(roles, option) is None, f"--data.{option}", getattr(roles, option), "left out for a folder")
    found = list_images(folder)
    return Samples("images", found.file.to_numpy(), found.file, found.label.set_axis(found.index + 1))


def _from_table(
    source: Any, roles: Roles, reading: tables.Reading, features: Sequence[str], text: Sequence[str], optional: Roles
) -> Samples:
    named = {role: name for role, name in vars(roles).items() if name is not None}
    verbatim = [name for role, name in named.items() if role not in ("time", "weight")]
    spare = {role: name for role, name in vars(optional).items() if name is not None}
    frame = tables.read_table(
        source, reading, expect=[*named.values(), *features], text=[*verbatim, *spare.values(), *text]
    )
    frame, notes = tables.without_totals(frame) if roles.target else (frame, [])
    present = set(map(name_key, frame.columns))
    named = {role: name for role, name in spare.items() if name_key(name) in present} | named
    columns = {role: frame[tables.find_column(frame, name, f"--data.{role}")] for role, name in named.items()}
    groups, group_notes = tables.as_groups(columns["group"]) if "group" in columns else (None, [])
    on_disk = not isinstance(source, pd.DataFrame)
    samples = Samples(
        "table",
        frame.drop(columns=[column.name for column in columns.values() if column.name not in features]),
        pd.Series(frame.index, name="line") if on_disk else pd.Series(frame.index - 1, name="row"),
        labels=columns.get("target"),
        groups=groups,
        times=_complete(columns["time"], tables.as_times(columns["time"], reading)) if "time" in columns else None,
        weights=_weights(tables.as_numbers(columns["weight"], reading), frame.index) if "weight" in columns else None,
        ids=tables.as_ids(columns["id"]) if "id" in columns else None,
        notes=(*notes, *group_notes),
    )
    if "image" not in columns:
        return samples
    base = Path(source).expanduser().parent if on_disk else Path()
    names = _complete(columns["image"], columns["image"].to_numpy())
    files = pd.Series([str(base / str(name).strip().replace("\\", "/")) for name in names], name="file")
    return replace(samples, kind="images", inputs=files.to_numpy(), origin=files)


def _from_arrays(arrays: Arrays) -> Samples:
    x = arrays.x
    if scipy.sparse.issparse(x) or (isinstance(x, Tensor) and x.is_sparse):
        raise UsageError("X is a sparse matrix, and sparse input is not supported. Pass X.toarray(), or a DataFrame.")
    if isinstance(x, pd.DataFrame):
        samples = Samples("table", tables.read_table(x), _positions(len(x)))
    else:
        x = _numpy(x)
        require(x.ndim >= 2 and x.size > 0, "X's shape", x.shape, "(rows, features, ...) with at least one of each")
        try:
            x = x if x.dtype.kind in "biuf" else x.astype(np.float64)
        except (TypeError, ValueError) as error:
            raise UsageError(f"X must hold numbers ({error}). Pass a DataFrame for mixed columns.") from error
        samples = Samples("array", x, _positions(len(x)))
    labels, groups, weights = (_per_row(getattr(arrays, name), name, len(x)) for name in ("y", "groups", "weights"))
    codes, notes = (None, []) if groups is None else tables.as_groups(groups)
    return replace(
        samples,
        labels=labels,
        groups=codes,
        notes=tuple(notes),
        weights=None if weights is None else _weights(weights.to_numpy(np.float64), weights.index),
    )


def _per_row(values: Any, name: str, rows: int) -> pd.Series | None:
    if values is None:
        return None
    if name == "groups" and (isinstance(values, list) or getattr(values, "hasnans", False)):
        values = np.array(pd.Series(values, dtype=object))  # NumPy would make floats of integers with a gap
    values = values.toarray() if scipy.sparse.issparse(values) else _numpy(values)
    if values.ndim > 1 and values.size > len(values):
        raise UsageError(f"{name} has shape {values.shape}. Multi-label and one-hot targets are not supported.")
    require(values.size == rows, f"The length of {name}", values.size, f"{rows}, as that of X")
    return pd.Series(values.ravel(), index=pd.RangeIndex(1, rows + 1), name=name)


def _numpy(values: Any) -> np.ndarray:
    return values.detach().cpu().numpy() if isinstance(values, Tensor) else np.asarray(values)


def _positions(rows: int) -> pd.Series:
    return pd.Series(pd.RangeIndex(rows), name="row")


def _complete(column: pd.Series, values: np.ndarray) -> np.ndarray:
    if (gaps := pd.isna(values)).any():
        raise UsageError(
            f"Column {column.name!r} needs a value in every row, but line {column.index[gaps][0]} has none."
        )
    return values


def _weights(values: np.ndarray, lines: pd.Index) -> np.ndarray:
    if (bad := ~(np.isfinite(values) & (values >= 0))).any():
        raise UsageError(f"Row weights must be numbers of 0 or more, but line {lines[bad][0]} has {values[bad][0]}.")
    if not values.any():
        raise UsageError("Every row's weight is zero.")
    return values
