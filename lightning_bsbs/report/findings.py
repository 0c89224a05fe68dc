"""What the scores say when they are set against others, in sentences for the console and the report."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs.report.summary import decimals, differences
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import LOWER_IS_BETTER, Outcome, of_decisions

AIM_METRICS = {
    "f1_macro": "f1_macro",
    "balanced_accuracy": "balanced_accuracy",
    "argmax": "accuracy",
    "costs": "cost",
    "precision": "recall/{}",
    "recall": "precision/{}",
    "specificity": "recall/{}",
    "top": "precision/{}",
}
"""The metric that each aim makes as good as it can. An aim with a level holds one rate, and leaves the other free."""
FAR = 0.05
"""The least change of a score that is worth a sentence, as a share of the larger value."""


def aim_metric(aim: Aim, positive: Any) -> str:
    """The name of the metric that an aim makes as good as it can."""
    return AIM_METRICS[aim.name].format(positive)


def against_baselines(outcome: Outcome, baselines: Mapping[str, Outcome], aim: Aim, names: Sequence[Any]) -> list[str]:
    """A sentence for each baseline on the same rows: who is ahead on the aim's metric, and whether by chance."""
    metric, lines = aim_metric(aim, names[outcome.positive]), []
    if (ours := of_decisions(outcome, names).get(metric)) is None:
        return []
    for name, other in baselines.items():
        figures = f"{metric} {decimals(of_decisions(other, names)[metric])}, against the model's {decimals(ours)}"
        leads = np.array(differences(outcome, other, names, of_decisions)[metric]) * (
            -1 if metric in LOWER_IS_BETTER else 1
        )
        if other.shortfall:
            lines.append(f"The baseline of {name} does not reach the aim {aim}.")
        elif outcome.shortfall:
            lines.append(f"The baseline of {name} wins: it reaches the aim {aim}, which the model does not.")
        elif leads.max() < 0:
            lines.append(f"The baseline of {name} wins: {figures}.")
        elif leads.min() > 0:
            lines.append(f"The baseline of {name} loses: {figures}.")
        else:
            lines.append(f"The baseline of {name} is within chance of the model: {figures}.")
    return lines


def below_validation(scores: pd.DataFrame, validation: pd.DataFrame, aim: Aim, positive: Any) -> list[str]:
    """A warning if new rows score far worse than the validation rows did. Both frames are from `summary`."""
    # What the top 100 rows hold depends on the file's length.
    own = [] if aim.counts_rows else [aim_metric(aim, positive), f"{aim.name}/{positive}"]
    falls = [
        f"{metric} from {decimals(validation.model[metric])} to {decimals(scores.model[metric])}"
        for metric in dict.fromkeys([*own, "average_precision", "roc_auc"])
        if metric in scores.index
        and metric in validation.index
        and _gap(validation.loc[metric], scores.loc[metric]) == (-1 if metric in LOWER_IS_BETTER else 1)
    ]
    if not falls:
        return []
    return [
        f"These rows score far worse than the validation rows: {', '.join(falls)}. Their values or their "
        "class mix may differ from those of the fit. Expect the lower scores of rows like these."
    ]


def known_against_new(table: pd.DataFrame, positive: Any) -> list[str]:
    """A warning if the two subgroups of `known_and_new` score differently."""
    (known, new), found = table.value, []
    for metric in ("recall", "precision", "average_precision"):
        first, second = table[[metric, f"{metric}_low", f"{metric}_high"]].to_numpy()
        if _gap(first, second):
            found.append(f"{metric.replace('_', ' ')} {decimals(second[0])} against {decimals(first[0])}")
    return [f"For {positive}, a {new} scores unlike a {known}: {', '.join(found)}."] if found else []


def _gap(first: Any, second: Any) -> int:
    """1 if the first score is far above the second, -1 if far below, else 0. Each is a value and its interval."""
    (one, one_low, one_high, *_), (other, other_low, other_high, *_) = first, second
    if abs(one - other) < FAR * max(one, other):
        return 0
    return int(one_low > other_high) - int(other_low > one_high)
