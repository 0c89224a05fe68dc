"""The plots of a classifier's outcome."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from lightning_bsbs.report.curves import calibration, precision_recall, roc
from lightning_bsbs.target.metrics import Outcome, confusion, ranked_classes

MOST_CURVES, MOST_LABELS, MOST_CELLS = 10, 6, 30
STYLE: Any = {
    "text.parse_math": False,  # class names are text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.use": True,
    "legend.frameon": False,
    "font.size": 9,
}


@contextmanager
def drawing() -> Iterator[None]:
    """A context with the report's matplotlib style, in which figures are to be drawn and saved."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def canvas(title: str = "", size: tuple[float, float] = (4.8, 4.0)) -> tuple[Figure, Axes]:
    """A new figure with one set of axes, made without pyplot."""
    figure = Figure(size, dpi=110)
    return figure, figure.add_subplot(title=title)


def outcome_figures(
    outcome: Outcome, names: Sequence[Any], rows: str, periods: pd.DataFrame | None = None
) -> dict[str, Figure]:
    """The confusion matrix, three curves and any periods' scores. `rows` says which rows these are."""
    counts = np.bincount(outcome.y, minlength=len(names))
    labels = sorted((label for label in ranked_classes(outcome) if counts[label]), key=lambda label: counts[label])
    figures = {"confusion_matrix": _confusion(outcome, names, rows)}
    drawn = [(names[label], outcome, label) for label in labels[:MOST_CURVES] if np.count_nonzero(counts) > 1]
    return figures | _curves(drawn, rows, periods)


def label_figures(outcome: Outcome, labels: pd.DataFrame, rows: str, periods: pd.DataFrame | None) -> dict[str, Figure]:
    """For several labels: each one's score by its size, the curves of some from common to rare, and any periods.

    Args:
        labels: The scores of each label, under its index, the commonest first.
    """
    figure, axes = canvas(f"Each label, {rows}")
    scored = labels[labels.rows > 0]
    axes.vlines(scored.rows, scored.average_precision_low, scored.average_precision_high, alpha=0.25)
    axes.plot(scored.rows, scored.average_precision, "o", ms=3, label="the model")
    axes.plot(scored.rows, scored.share, ":", color="grey", label="guessing")
    axes.set(xlabel="rows with the label", ylabel="average precision", xscale="log" if len(scored) else "linear")
    axes.set_ylim(0, 1.02)
    axes.xaxis.set_major_formatter("{x:,g}")  # the usual ones are formulas, which the style does not parse
    axes.xaxis.set_minor_formatter(LogFormatter())
    axes.legend(fontsize=8)
    steady = labels.label[labels.roc_auc_low.notna()]
    some = steady.iloc[np.linspace(0, len(steady) - 1, min(len(steady), MOST_LABELS)).round().astype(int)]
    return {"labels": figure} | _curves([(name, *outcome.of_label(at)) for at, name in some.items()], rows, periods)


def _curves(drawn: list[tuple[Any, Outcome, int]], rows: str, periods: pd.DataFrame | None) -> dict[str, Figure]:
    """The `CURVES`, with a line for each name, outcome and class; and any periods' scores."""
    figures = {}
    for name, (title, x, y, curve) in CURVES.items():
        figures[name], axes = canvas(f"{title}, {rows}")
        for legend, outcome, label in drawn:
            axes.plot(*curve(outcome, label), "o-" if name == "calibration" else "-", ms=3, label=f" {legend}"[:30])
        finish_curves(axes, name, x, y)
    return figures if periods is None else figures | {"periods": _periods(periods, rows)}


def _periods(periods: pd.DataFrame, rows: str) -> Figure:
    """The average precision of each period with its interval, over the class share and the mean probability."""
    figure, places = Figure((4.8, 4.0), dpi=110), np.arange(len(periods))
    upper, lower = figure.subplots(2, sharex=True)
    upper.vlines(places, periods.average_precision_low, periods.average_precision_high, alpha=0.4)
    upper.plot(places, periods.average_precision, "o-", ms=3)
    upper.set(title=f"By period, {rows}", ylabel="average precision", ylim=(0, None))
    lower.plot(places, periods.share, "o-", ms=3, label="class share")
    lower.plot(places, periods.mean_probability, "o:", ms=3, label="mean probability")
    lower.set(xlabel="start of the period", ylim=(0, 1.2 * periods[["share", "mean_probability"]].max(axis=None)))
    lower.set_xticks(places, [value.split(" to ")[0].replace(" ", "\n") for value in periods.value], fontsize=8)
    lower.legend(fontsize=8)
    return figure


def finish_curves(axes: Axes, name: str, x: str, y: str) -> None:
    """Add the axis labels, the legend and any diagonal to a plot of the curve `name`."""
    if name != "precision_recall":
        top = max([0.01, *(np.max(line.get_xydata()) for line in axes.lines)]) if name == "calibration" else 1
        axes.plot([0, top], [0, top], ":", color="grey")
    else:
        axes.set_ylim(0, 1.02)
    axes.set(xlabel=x, ylabel=y)
    if axes.get_legend_handles_labels()[0]:
        axes.legend(fontsize=8)


CURVES = {
    "precision_recall": ("Precision and recall", "recall", "precision", precision_recall),
    "roc": ("ROC", "false positive rate", "recall", roc),
    "calibration": ("Calibration", "predicted probability", "observed share", calibration),
}


def _confusion(outcome: Outcome, names: Sequence[Any], rows: str) -> Figure:
    matrix = confusion(outcome)
    side = float(np.clip(2.5 + 0.35 * len(names), 4, 10))
    figure, axes = canvas(f"Confusion matrix, {rows}", (side + 0.8, side))
    shares = matrix / matrix.sum(1, keepdims=True).clip(1e-300)
    figure.colorbar(axes.imshow(shares, cmap="Blues", vmin=0, vmax=1), label="share of the true class", shrink=0.8)
    axes.set(xlabel="predicted", ylabel="true")
    if len(names) <= MOST_CELLS:
        short = [str(name)[:20] for name in names]
        axes.set_xticks(range(len(names)), short, rotation=45 if max(map(len, short)) > 3 else 0)
        axes.set_yticks(range(len(names)), short)
        for (true, predicted), count in np.ndenumerate(matrix):
            colour = "white" if shares[true, predicted] > 0.5 else "black"
            axes.text(predicted, true, f"{count:,.0f}", ha="center", va="center", color=colour, fontsize=8)
    return figure
