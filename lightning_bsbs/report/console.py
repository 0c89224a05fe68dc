"""The report's frames as tables for a terminal. Users' text is never read as markup."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from lightning_bsbs.model.metrics import Outcome
from lightning_bsbs.report.summary import decimals

SHOWN_COLUMNS = 5


def summary_table(title: str, scores: pd.DataFrame, outcome: Outcome, positive: Any) -> Table:
    caption = f"Intervals are from a bootstrap over {'rows' if outcome.truth.groups is None else 'groups'}."
    if outcome.positive not in outcome.y:
        caption = f"No row is of the class {positive}, so these scores say nothing of it."
    rows = (
        [
            "mean cost" if name == "cost" else name,
            decimals(model),
            "" if pd.isna(low) else f"{decimals(low)} to {decimals(high)}",
            decimals(majority),
        ]
        for name, model, low, high, majority in scores.itertuples()
    )
    return _table(title, ["", "model", "95% interval", "always majority"], rows, caption)


def points_table(points: pd.DataFrame, positive: Any) -> Table:
    heads = [
        head
        for head in ("threshold", "flagged", "precision", "recall", "cost")
        if head in points.dropna(axis=1, how="all")
    ]
    rows = (
        [f"{'*' if point.chosen else ' '} {point.aim}", *(_figure(head, getattr(point, head)) for head in heads)]
        for point in points.itertuples()
    )
    caption = "* is the model's. Choose another with --model.aim, with no new fit."
    return _table(f"When to predict {positive}, on validation rows", ["aim", *heads], rows, caption)


def slices_table(slices: pd.DataFrame, positive: Any) -> Table:
    def ranged(row: pd.Series, name: str) -> str:
        span = f" ({row[f'{name}_low']:.2f}-{row[f'{name}_high']:.2f})" if pd.notna(row[f"{name}_low"]) else ""
        return "" if pd.isna(row[name]) else f"{row[name]:.2f}{span}"

    rows = (
        [
            f"{row['column']}: {row['value']}",
            f"{row['rows']:,}",
            f"{row['share']:.1%}",
            ranged(row, "precision"),
            ranged(row, "recall"),
        ]
        for _, row in slices.iterrows()
    )
    return _table(
        f"Subgroups, for {positive}", ["", "rows", "share", "precision", "recall"], rows, "With 95% intervals."
    )


def importance_line(importance: pd.DataFrame) -> str:
    useful = importance[importance.importance > 0]
    shares = zip(useful.column[:SHOWN_COLUMNS], useful.importance / useful.importance.sum(), strict=False)
    return f"The columns that count most: {', '.join(f'{name} ({share:.0%})' for name, share in shares) or 'none'}."


def _figure(head: str, value: float) -> str:
    return "" if pd.isna(value) else format(value, {"threshold": ".3g", "flagged": ".2%"}.get(head, ".3f"))


def _table(title: str, heads: list[str], rows: Iterable[list[str]], caption: str) -> Table:
    table = Table(*heads, title=Text(title), caption=Text(caption), box=box.SIMPLE, min_width=66)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
