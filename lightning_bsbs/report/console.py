"""The report's frames as tables for a terminal. Users' text is never read as markup."""

from collections.abc import Iterable
from typing import Any

import pandas as pd
from rich import box
from rich.table import Table
from rich.text import Text

from lightning_bsbs.report.summary import decimals
from lightning_bsbs.target.metrics import Outcome

SHOWN_COLUMNS, SHOWN_LABELS = 5, 30


def summary_table(title: str, scores: pd.DataFrame, outcome: Outcome, caveat: str | None) -> Table:
    """The headline scores from `summary`, with their intervals, beside those of always predicting the majority."""
    caption = f"Intervals are from a bootstrap over {'rows' if outcome.truth.groups is None else 'groups'}."
    rows = (
        [
            "mean cost" if name == "cost" else name,
            decimals(model),
            "" if pd.isna(low) else f"{decimals(low)} to {decimals(high)}",
            decimals(majority),
        ]
        for name, model, low, high, majority in scores.itertuples()
    )
    return _table(title, ["", "model", "95% interval", "always majority"], rows, caveat or caption)


def labels_table(labels: pd.DataFrame, file: str) -> Table:
    """The scores of the commonest labels, from the table that is in `file`."""
    shown = ["rows", "precision", "recall", "average_precision"]
    rows = ([str(row.label), *(_cell(row, name) for name in shown)] for _, row in labels.head(SHOWN_LABELS).iterrows())
    caption = f"With 95% intervals. {file} has all {len(labels):,} labels, and their thresholds."
    return _table("By label", ["", *(name.replace("_", " ") for name in shown)], rows, caption)


def points_table(points: pd.DataFrame, positive: Any) -> Table:
    """What each aim gives on the validation rows, from `operating_points`."""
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
    """The scores for each value of the columns in `--data.slices`."""
    labels = [f"{column}: {value}" for column, value in zip(slices.column, slices.value, strict=True)]
    return _subgroups(f"Subgroups, for {positive}", labels, slices, ["rows", "share", "precision", "recall"])


def periods_table(periods: pd.DataFrame, positive: Any) -> Table:
    """The scores for each period of time."""
    shown = ["rows", "share", "recall", "average_precision"]
    return _subgroups(f"By period, for {positive}", periods.value, periods, shown)


def known_and_new_table(both: pd.DataFrame, positive: Any) -> Table:
    """The scores of groups that were trained on, beside those of new groups."""
    shown = ("rows", "share", "mean_probability", "precision", "recall", "average_precision")
    rows = ([name.replace("_", " "), *(_cell(row, name) for _, row in both.iterrows())] for name in shown)
    return _table(f"Known and new, for {positive}", ["", *both.value], rows, "With 95% intervals.")


SUBGROUP_TABLES = {"known_and_new": known_and_new_table, "periods": periods_table, "slices": slices_table}


def paired_table(title: str, scores: pd.DataFrame) -> Table:
    """The table of `paired_scores`."""
    rows = (
        [
            str(metric),
            decimals(row.new),
            decimals(row.old),
            f"{row['difference']:+.3f}",
            f"{row.low:+.3f} to {row.high:+.3f}",
            row.better,
        ]
        for metric, row in scores.iterrows()
    )
    return _table(title, ["", "new", "old", "difference", "95% interval", "better"], rows, "Paired bootstrap.")


def importance_line(importance: pd.DataFrame) -> str:
    """A sentence that names the most important columns, with their shares."""
    useful = importance[importance.importance > 0]
    shares = zip(useful.column[:SHOWN_COLUMNS], useful.importance / useful.importance.sum(), strict=False)
    return f"The columns that count most: {', '.join(f'{name} ({share:.0%})' for name, share in shares) or 'none'}."


def _subgroups(title: str, labels: Iterable[str], scores: pd.DataFrame, shown: list[str]) -> Table:
    rows = (
        [label, *(_cell(row, name) for name in shown)]
        for label, (_, row) in zip(labels, scores.iterrows(), strict=True)
    )
    return _table(title, ["", *(name.replace("_", " ") for name in shown)], rows, "With 95% intervals.")


def _cell(subgroup: pd.Series, name: str) -> str:
    """One of a subgroup's figures, with its interval if it has one."""
    if pd.isna(value := subgroup[name]):
        return ""
    low, high = subgroup.get(f"{name}_low"), subgroup.get(f"{name}_high")
    form = {"rows": ",", "share": ".1%", "mean_probability": ".1%"}.get(name, ".2f")
    return format(value, form) + ("" if pd.isna(low) else f" ({low:.2f}-{high:.2f})")


def _figure(head: str, value: float) -> str:
    return "" if pd.isna(value) else format(value, {"threshold": ".3g", "flagged": ".2%"}.get(head, ".3f"))


def _table(title: str, heads: list[str], rows: Iterable[list[str]], caption: str) -> Table:
    table = Table(title=Text(title), caption=Text(caption), box=box.SIMPLE, min_width=66, collapse_padding=True)
    for head in heads:
        table.add_column(Text(head))
    for row in rows:
        table.add_row(*map(Text, row))
    return table
