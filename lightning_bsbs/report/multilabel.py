"""What a run's report shows of several labels a row."""

import warnings
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from lightning_bsbs.errors import listed
from lightning_bsbs.report.hard_rows import MOST_LISTED, UNLIKELY, UNUSUAL, HardRows
from lightning_bsbs.report.reporter import Reporter, with_intervals
from lightning_bsbs.report.section import Section
from lightning_bsbs.report.summary import FEWEST_RESAMPLES, RESAMPLES, Bootstrap, wilson
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import FEWEST_ROWS, Aim
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.multilabel.metrics import HEADLINE, ByLabel, MultiLabelOutcome, label_scores, over_labels
from lightning_bsbs.target.multilabel.target import MultiLabelTarget
from lightning_bsbs.target.target import Target

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_CELLS = 400_000_000
"""The most rows times labels in all resamples, unless the fewest resamples make more."""
OF_A_LABEL = ("precision", "recall", "f1", "average_precision", "roc_auc")


def reporter_for(target: Target) -> Reporter:
    """The reporter for a target's kind."""
    return (MultiLabelReporter if isinstance(target, MultiLabelTarget) else Reporter)(target.names)


@dataclass(frozen=True)
class MultiLabelReporter(Reporter):
    """The parts of a report on several labels. Precisions and recalls are means over the labels."""

    _resampled: dict[int, tuple[Outcome, Bootstrap, ByLabel]] = field(default_factory=dict)

    has_baselines = False

    def subject(self, outcome: Outcome) -> str:
        return "the average label"

    def title(self, outcome: Outcome, column: Any) -> str:
        return f"{len(self.names):,} labels" + f" of {column}" * isinstance(column, str)

    def caveat(self, outcome: Outcome) -> str | None:
        absent = np.flatnonzero(_several(outcome).by_label["present"][:, 0] == 0)
        return f"Means leave out the labels that no row has: {listed(self.names[at] for at in absent)}." * bool(
            len(absent)
        )

    def summary(self, outcome: Outcome, tuned_for: Aim | None) -> pd.DataFrame:
        own = _several(outcome)
        shares = (own.by_label["present"] / own.by_label["known"].clip(1e-300))[:, 0]
        log_probs, chosen = (
            np.broadcast_to(one, own.log_probs.shape) for one in (np.log(shares.clip(1e-12)), shares > 0.5)
        )
        scores, majority = own.score(), replace(own, log_probs=log_probs, predictions=chosen).score()
        spans, shown = (
            self._intervals(own),
            [name for name in (*HEADLINE, "precision_macro", "recall_macro") if name in scores],
        )
        rows = {name: (scores[name], *spans[name], majority.get(name, np.nan)) for name in shown}
        return pd.DataFrame.from_dict(rows, "index", columns=["model", "low", "high", "majority"])

    def by_label(self, outcome: Outcome, calibrator: Calibrator) -> pd.DataFrame:
        """A row for each label, the commonest first. A label with too few rows has no intervals."""
        own = _several(outcome)
        scores, (bootstrap, resampled) = {name: one[:, 0] for name, one in own.by_label.items()}, self._bootstrap(own)
        rows, called = (own.indicators == 1).sum(0), (own.predictions & (own.indicators >= 0)).sum(0)
        spans = {name: _interval(bootstrap, scores[name], resampled[name]) for name in OF_A_LABEL}
        for name, counts in (("precision", called), ("recall", rows)):
            low, high = np.array([wilson(*one) for one in zip(np.nan_to_num(scores[name]), counts, strict=True)]).T
            spans[name] = np.array([np.fmin(spans[name][0], low), np.fmax(spans[name][1], high)])
        spans = {name: np.where(rows >= FEWEST_ROWS, ends, np.nan) for name, ends in spans.items()}
        facts = {"label": self.names, "rows": rows, "share": scores["present"] / scores["known"].clip(1e-300)}
        figures = with_intervals({name: name for name in OF_A_LABEL}, scores, spans)
        table = pd.DataFrame(facts | {"threshold": calibrator.threshold} | figures)
        return table.sort_values("rows", ascending=False, kind="stable")

    def subgroup(self, own: Outcome) -> dict[str, float]:
        own = _several(own)
        sums, known = {name: values.sum() for name, values in own.by_label.items()}, own.indicators >= 0
        shown = {"precision_macro": "precision", "recall_macro": "recall", "average_precision": "average_precision"}
        return {
            "share": sums["present"] / sums["known"],
            "flagged": sums["called"] / sums["known"],
            **with_intervals(shown, own.score(), self._intervals(own)),
            "mean_probability": own.truth.weights @ np.exp(own.log_probs).sum(1, where=known) / sums["known"],
        }

    def figures(self, section: Section) -> dict[str, Figure]:
        from lightning_bsbs.report.figures import label_figures

        return label_figures(section.outcome, section.labels, section.rows, section.subgroups.get("periods"))

    def suspects(self, hard_rows: HardRows, held: Outcome | None) -> tuple[np.ndarray, dict[str, Any]]:
        """The held-out rows that likely lack a label or wrongly have one, once for each such label.

        The two kinds take turns, since a rare label's presence is nearly always the less likely.
        """
        prepared, found = hard_rows.data.prepared, [np.zeros((0, 5))]
        order = np.zeros(0, int)
        if held and prepared.val and prepared.val.table is prepared.train.table:
            order = prepared.val.order
            found += [_doubted(_several(held), label, answer) for label in range(len(self.names)) for answer in (0, 1)]
        cells = np.concatenate(found)
        cells = cells[np.argsort(cells[:, 3] / cells[:, 4], kind="stable")]
        turns = pd.Series(cells[:, 2]).groupby(cells[:, 2]).cumcount().to_numpy()
        cells = cells[np.argsort(turns, kind="stable")[:MOST_LISTED]]
        rows, labels, answers = cells[:, :3].T.astype(int)
        return order[rows], {
            "suspect": pd.Series(self.names).take(labels).array,
            "likely": np.where(answers, "wrong", "missing"),
            "label_probability": cells[:, 3],
            "usual_probability": cells[:, 4],
        }

    def verdict(self, section: Section) -> list[str]:
        scores, own = section.scores, _several(section.outcome).by_label
        if "average_precision" not in scores.index:
            return [f"These {section.rows} have no label, so they say little of the model."]
        hits, present, called = (own[name].sum() for name in ("hits", "present", "called"))
        usual, ranking = section.outcome.truth.weights.sum(), scores.loc["average_precision"]
        return [
            f"The model finds {hits / present:.0%} of the rows' labels, and {hits / max(called, 1e-300):.0%} of those "
            "that it gives are right.",
            f"That is on {section.counted}, which have {present / usual:.1f} labels each and get {called / usual:.1f}.",
            f"As a mean over the labels, its F1 is {scores.model['f1_macro']:.3f} and its average precision is "
            f"{ranking.model:.3f}, where guessing gets {ranking.majority:.3f}.",
        ]

    def _intervals(self, outcome: MultiLabelOutcome) -> dict[str, np.ndarray]:
        """The 95% intervals of the metrics of all labels together."""
        (bootstrap, resampled), scores = self._bootstrap(outcome), over_labels(outcome.by_label)
        return {
            name: _interval(bootstrap, scores[name], own[None])[:, 0] for name, own in over_labels(resampled).items()
        }

    def _bootstrap(self, outcome: MultiLabelOutcome) -> tuple[Bootstrap, ByLabel]:
        """Each label's scores in resamples of the rows or groups. Those of the latest outcome are kept."""
        if id(outcome) not in self._resampled:
            bootstrap, count = (
                Bootstrap(outcome),
                np.clip(MOST_CELLS // outcome.log_probs.size, FEWEST_RESAMPLES, RESAMPLES),
            )
            draws = [np.bincount(rows, minlength=len(outcome.y)) for rows in bootstrap.resamples(count)]
            self._resampled.clear()
            weights = np.column_stack(draws) * outcome.truth.weights[:, None]
            self._resampled[id(outcome)] = outcome, bootstrap, label_scores(outcome, weights)
        return self._resampled[id(outcome)][1:]


def _several(outcome: Outcome) -> MultiLabelOutcome:
    assert isinstance(outcome, MultiLabelOutcome)
    return outcome


def _interval(bootstrap: Bootstrap, values: np.ndarray, resampled: np.ndarray) -> np.ndarray:
    """The ends of the 95% intervals, `[2, scores]`, from `[scores, resamples]`.

    They are centred on the scores, since a resample repeats a rare label's few rows, which raises its precision.
    """
    with warnings.catch_warnings(action="ignore"):  # of labels that no row has
        low, middle, high = np.nanpercentile(resampled, [2.5, 50, 97.5], axis=1, method="weibull")
    return (values + (np.array([low, high]) - middle) * np.sqrt(bootstrap.share)).clip(0, 1)


def _doubted(held: MultiLabelOutcome, label: int, answer: int) -> np.ndarray:
    """The rows whose `answer` on a label is unlikely: each with the label, the answer, its probability and the usual.

    Where the model seldom believes an answer at all, it singles out no row.
    """
    rows = np.flatnonzero(held.indicators[:, label] == answer)
    chances = np.abs(1 - answer - np.exp(held.log_probs[rows, label]))
    usual = np.average(chances, weights=held.truth.weights[rows]) if len(rows) else 0
    doubted = (chances < min(UNLIKELY, UNUSUAL * usual)) & (usual >= UNLIKELY)
    return np.column_stack(np.broadcast_arrays(rows[doubted], label, answer, chances[doubted], usual))
