"""What a run's report shows of one class a row."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.report.section import Section
from lightning_bsbs.report.summary import intervals, summary
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import Outcome, flagged, score

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class Reporter:
    """The parts of a report that depend on the kind of target. These are about the class of interest."""

    names: list[Any]

    has_baselines = True

    def subject(self, outcome: Outcome) -> Any:
        """What the report's precisions and recalls are of."""
        return self.names[outcome.positive]

    def title(self, outcome: Outcome, column: Any) -> str:
        """What the model finds, given the name of the target's column."""
        return self.subject(outcome) if column is None else f"{column} = {self.subject(outcome)}"

    def caveat(self, outcome: Outcome) -> str | None:
        """What the rows' scores leave out, if anything."""
        if outcome.positive in outcome.y:
            return None
        return f"No row is of the class {self.subject(outcome)}, so these scores say nothing of it."

    def summary(self, outcome: Outcome, tuned_for: Aim | None) -> pd.DataFrame:
        """The headline scores: the `model`'s, from `low` to `high`, and the `majority`'s."""
        return summary(outcome, self.names, tuned_for)

    def by_label(self, outcome: Outcome, calibrator: Calibrator) -> pd.DataFrame:
        """A row of scores for each label. It is empty for classes, which have their confusion matrix."""
        return pd.DataFrame()

    def subgroup(self, own: Outcome) -> dict[str, float]:
        """A subgroup's figures. One that needs rows of the class of interest is NaN without any."""
        rates = {f"{rate}/{self.subject(own)}": rate for rate in ("precision", "recall")}
        scores, spans = score(own, self.names), intervals(own, self.names)
        for metric, counted in zip(rates, (own.predictions, own.y), strict=True):
            if own.positive not in counted:
                scores[metric], spans[metric] = np.nan, (np.nan, np.nan)
        return {
            "share": own.truth.mix(len(self.names))[own.positive],
            "flagged": flagged(own),
            **with_intervals(rates | {"average_precision": "average_precision"}, scores, spans),
            "mean_probability": np.average(np.exp(own.log_probs[:, own.positive]), weights=own.truth.weights),
        }

    def figures(self, section: Section) -> dict[str, Figure]:
        """The plots of a section."""
        from lightning_bsbs.report.figures import outcome_figures

        return outcome_figures(section.outcome, self.names, section.rows, section.subgroups.get("periods"))

    def suspects(self, hard_rows: HardRows, held: Outcome | None) -> tuple[np.ndarray, dict[str, Any]]:
        """The rows with likely label errors, the most suspect first, and the columns that say why."""
        return hard_rows.doubted(held)

    def verdict(self, section: Section) -> list[str]:
        """The sentences that open the report: what the model finds, and how often it is right."""
        outcome, scores, name = section.outcome, section.scores, self.subject(section.outcome)
        if f"recall/{name}" not in scores.index or "average_precision" not in scores.index:
            return [f"These {section.rows} lack a class, so they say little of the model."]
        recall, precision = (scores.model[f"{rate}/{name}"] for rate in ("recall", "precision"))
        share, own = outcome.truth.mix(len(self.names))[outcome.positive], scores.loc["average_precision"]
        return [
            f"The model finds {recall:.0%} of the rows of {name}, "
            f"and {precision:.0%} of those that it flags are right.",
            f"That is on {section.counted}, of which {100 * share:.3g}% are {name}.",
            f"It flags {100 * flagged(outcome):.3g}%.",
            f"Its average precision is {own.model:.3f}, where guessing gets {own.majority:.3f}.",
            *section.standing,
        ]


def with_intervals(shown: dict[str, str], scores: dict[str, Any], spans: dict[str, Any]) -> dict[str, Any]:
    """Each metric of `shown` under its short name, followed by the ends of its interval."""
    found: dict[str, Any] = {}
    for metric, short in shown.items():
        figures = scores.get(metric, np.nan), *spans.get(metric, (np.nan, np.nan))
        found |= dict(zip((short, f"{short}_low", f"{short}_high"), figures, strict=True))
    return found
