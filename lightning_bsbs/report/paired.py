"""Two models' scores on the same rows, with the interval of each difference."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lightning_bsbs.report.findings import aim_metric
from lightning_bsbs.report.summary import decimals, differences
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import EVERY_HEADLINE, LOWER_IS_BETTER, Outcome


def paired_scores(new: Outcome, old: Outcome, aim: Aim, names: Sequence[Any]) -> pd.DataFrame:
    """A row for each metric: both scores, their difference from `low` to `high`, and which model is `better`.

    Average precision comes first, and then the aim's metric.
    """
    positive, spans = names[new.positive], differences(new, old, names)
    shown = [
        "average_precision",
        aim_metric(aim, positive),
        *EVERY_HEADLINE,
        f"precision/{positive}",
        f"recall/{positive}",
    ]
    table = pd.DataFrame({"new": new.score(names), "old": old.score(names)}).loc[
        [one for one in dict.fromkeys(shown) if one in spans]
    ]
    table["difference"] = table.new - table.old
    table[["low", "high"]] = [spans[metric] for metric in table.index]
    higher = (table.low > 0).astype(int) - (table.high < 0)
    return table.assign(
        better=higher.mask(table.index.isin(LOWER_IS_BETTER), -higher).map({1: "new", 0: "", -1: "old"})
    )


def paired_verdict(table: pd.DataFrame) -> list[str]:
    """A sentence on which model is better, by how it ranks the rows and by its decisions; and one on each of those."""
    judged = table.head(2)
    headline = {
        frozenset({"new"}): "The new model is better.",
        frozenset({"old"}): "The old model is better.",
        frozenset(): "Neither model is clearly better on these rows.",
    }.get(
        frozenset(judged.better) - {""}, "The models differ: one ranks the rows better, and the other decides better."
    )
    return [headline] + [
        f"{metric} is {decimals(row.new)} against the old model's {decimals(row.old)}, a difference of "
        f"{row['difference']:+.3f} ({row.low:+.3f} to {row.high:+.3f})."
        for metric, row in judged.iterrows()
    ]
