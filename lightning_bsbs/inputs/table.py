"""Tables with named columns."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.inputs.copies import find_copies
from lightning_bsbs.inputs.encoder import IMAGE_OPTIONS, Encoder
from lightning_bsbs.inputs.options import DataOptions, columns_in
from lightning_bsbs.inputs.rows import Rows, TensorRows
from lightning_bsbs.inputs.samples import Samples
from lightning_bsbs.nets import Network
from lightning_bsbs.tables.layout import name_key
from lightning_bsbs.tables.values import holds_dates, holds_lists


@dataclass
class TableEncoder(Encoder):
    table: tables.Encoder
    codes: bool
    """Whether the network reads category codes, rather than one-hot columns."""

    kind, unused = "table", IMAGE_OPTIONS

    @classmethod
    def fit(cls, samples: Samples, options: DataOptions, network: Network) -> Self:
        drop, categorical = (columns_in(samples.inputs, names) for names in (options.drop, options.categorical))
        table = tables.Encoder.fit(samples.inputs, options.reading, drop=drop, categorical=categorical)
        return cls(table, network.reads_codes)

    @classmethod
    def copies(cls, samples: Samples, y: np.ndarray, options: DataOptions) -> np.ndarray:
        dropped = set(map(name_key, columns_in(samples.inputs, options.drop)))
        kept = [own for name, own in samples.inputs.items() if name_key(name) not in dropped and not holds_lists(own)]
        copies = find_copies([column.array for column in kept], y)
        rest = np.flatnonzero(~copies)
        features = [column.array for column in kept if not _is_id(column.iloc[rest[:100_000]])]
        if len(features) < len(kept):
            copies[rest] = find_copies([own.take(rest) for own in features] if copies.any() else features, y[rest])
        return copies

    def rows(self, samples: Samples, y: np.ndarray, options: DataOptions) -> Rows:
        return TensorRows(self.table.transform(samples.inputs, options.reading), y, () if self.codes else self.levels)

    @property
    def levels(self) -> list[int]:
        return self.table.levels

    @property
    def columns(self) -> tuple[list[str], list[str]]:
        return self.table.columns, self.table.text_columns

    def describe(self, samples: Samples, rows: Rows, trained: np.ndarray, options: DataOptions) -> list[str]:
        assert isinstance(rows, TensorRows)
        alike: dict[str, list[str]] = {}
        for column, how in self.table.describe():
            alike.setdefault(how, []).append(column)
        some = np.sort(np.random.default_rng(0).permutation(trained)[:200_000])
        return [
            "Columns:" + "".join(f"\n  {how}: {', '.join(columns)}" for how, columns in alike.items()),
            *self.table.odd_cells(samples.inputs, options.reading),
            *(
                f"Column {column!r} all but gives away the target. If it is known only after the outcome, leave it out "
                "with --data.drop."
                for column in tables.giveaways(rows.x[some], rows.y[some], self.table)
            ),
        ]

    def doubts(self, samples: Samples, rows: Rows, options: DataOptions) -> list[str]:
        assert isinstance(rows, TensorRows)
        sources, head = self.table.sources, samples.inputs.head(1000).rename(columns=name_key)
        unknown = {
            name
            for name, codes, count in zip(sources, rows.x[:1000].T, self.levels, strict=True)
            if count and sources.count(name) == 1 and not codes.any()
        }
        return self.table.odd_cells(samples.inputs, options.reading) + [
            f"Column {name!r} is empty, or has only values that are new to the model."
            for name in self.table.columns
            if len(head) >= 20 and (name in unknown or head[name_key(name)].isna().to_numpy().all())
        ]

    def state_dict(self) -> dict[str, Any]:
        return {"encoder": self.table.state_dict(), "codes": self.codes}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> Self:
        return cls(tables.Encoder.from_state(state["encoder"]), state["codes"])


def _is_id(column: pd.Series) -> bool:
    """Whole numbers or short texts that hardly ever repeat. Copies may differ in such a column."""
    cells = column.dropna().head(100)
    plain = (cells % 1 == 0).all() if cells.dtype.kind in "iuf" else (cells.astype(str).str.count(" ") < 2).all()
    return bool(plain) and column.nunique() >= 0.95 * column.count() and not holds_dates(column)
