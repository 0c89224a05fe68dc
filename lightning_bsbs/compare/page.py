"""`report.html`: one self-contained page."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lightning_bsbs import resampling
from lightning_bsbs.compare.cells import CellResult
from lightning_bsbs.compare.grid import BASELINE, Remedy
from lightning_bsbs.compare.ranking import verdict
from lightning_bsbs.report.figures import CURVES, canvas, drawing, finish_curves
from lightning_bsbs.report.pages import as_url, page
from lightning_bsbs.target.metrics import EVERY_HEADLINE

MOST_PLOTTED = 50


def render(
    title: str,
    remedies: Sequence[Remedy],
    records: Sequence[CellResult],
    results: pd.DataFrame,
    ranking: pd.DataFrame,
    metric: str,
) -> str:
    """The HTML of a comparison's report."""
    done = [record for record in records if record["remedy"] in ranking.index]
    leaders = list(dict.fromkeys([*ranking.index.intersection([BASELINE]), *ranking.index[:4]]))[:4]
    others = [f"test/{name}" for name in EVERY_HEADLINE if name != metric and f"test/{name}" in results]
    with drawing():
        figures = {}
        if done:
            figures = {
                "gains": _gains(ranking, metric) if ranking.gain.notna().any() else None,
                "ratios": heat_maps(remedies, ranking, metric),
                "convergence": _convergence(done, leaders, metric),
                "cost": _cost(ranking, leaders, metric),
                **{name: _curves(done, leaders[:2], name) for name in ("precision_recall", "calibration")},
            }
        images = {name: as_url(figure) for name, figure in figures.items() if figure}
    return page(
        "comparison",
        title=title,
        metric=metric,
        verdict=verdict(ranking, metric),
        ranking=ranking.join(results.groupby("remedy")[[*others, "epochs"]].mean())
        .rename(columns={"clear": "won"})
        .reset_index(names="name")
        .to_dict("records"),
        others=others,
        folds=results.fold.nunique(),
        seeds=results.seed.nunique(),
        positive=done[0]["positive"] if done else "",
        failures=results[results.error != ""].groupby(["remedy", "error"]).size().to_dict(),
        notes={one["remedy"]: one["notes"] for one in done if one["notes"] and one["fold"] == 0},
        images=images,
    )


def mean_curve(records: Sequence[CellResult], name: str) -> pd.DataFrame:
    """A remedy's scores by epoch, as the mean over its cells, for as long as all of them trained."""
    curves = [record["curve"] for record in records if record["remedy"] == name]
    length = min(map(len, curves))
    return (
        pd.DataFrame([point | {"turn": turn} for curve in curves for turn, point in enumerate(curve[:length])])
        .groupby("turn")
        .mean()
    )


def heat_maps(remedies: Sequence[Remedy], ranking: pd.DataFrame, metric: str) -> Figure | None:
    """A figure of the mean score at each pair of ratios, for chains of two resamplers. None if there are none."""
    cells = pd.DataFrame(
        [
            (
                " then ".join(resampling.specs.kind(step.sampler) for step in resampling.parse(one.data["resampler"])),
                *one.ratios,
                ranking.score[one.name],
            )
            for one in remedies
            if one.ratios and one.name in ranking.index
        ],
        columns=["order", "first ratio", "second ratio", "score"],
    )
    if cells.empty:
        return None
    tables = {order: own.pivot_table("score", "first ratio", "second ratio") for order, own in cells.groupby("order")}
    low, high = (pick([pick(table.stack().dropna()) for table in tables.values()]) for pick in (min, max))
    figure = Figure((4.6 * len(tables), 3.6), dpi=110)
    for axes, (order, table) in zip(figure.subplots(1, len(tables), squeeze=False)[0], tables.items(), strict=True):
        axes.imshow(table, cmap="YlGn", vmin=low, vmax=high + (high - low) / 2, aspect="auto")
        axes.set(title=f"{order}: mean {metric}", xlabel="second ratio", ylabel="first ratio")
        axes.set_xticks(range(table.shape[1]), table.columns)
        axes.set_yticks(range(table.shape[0]), table.index)
        for (row, column), value in np.ndenumerate(table):
            axes.text(column, row, "" if np.isnan(value) else f"{value:.3f}", ha="center", va="center")
    return figure


def _gains(ranking: pd.DataFrame, metric: str) -> Figure:
    shown = ranking[(np.arange(len(ranking)) < MOST_PLOTTED) | (ranking.index == BASELINE)][::-1]
    figure, axes = canvas(size=(9, 0.9 + 0.19 * len(shown)))
    colours = np.where(shown.clear, "C2", np.where(shown.index == shown.against, "black", "C0"))
    places = np.arange(len(shown))
    axes.hlines(places, shown.low.fillna(shown.gain), shown.high.fillna(shown.gain), list(colours), alpha=0.6)
    axes.scatter(shown.gain, places, 14, colours)
    axes.axvline(0, color="grey", linestyle=":")
    axes.set_yticks(places, [name[:60] for name in shown.index], fontsize=8)
    axes.set(xlabel=f"gain in {metric} over plain training, with its 95% interval", ylim=(-1, len(shown)))
    return figure


def _convergence(records: Sequence[CellResult], names: Sequence[str], metric: str) -> Figure:
    figure, axes = canvas("Convergence, mean over folds")
    for name in names:
        curve = mean_curve(records, name)
        for split in ("val", "test"):
            if f"{split}/{metric}" in curve:
                axes.plot(curve.step, curve[f"{split}/{metric}"], ".-", label=f"{name[:40]} ({split})")
    axes.set(xlabel="steps", ylabel=metric)
    axes.legend(fontsize=8)
    return figure


def _curves(records: Sequence[CellResult], names: Sequence[str], kind: str) -> Figure:
    title, x, y, _ = CURVES[kind]
    figure, axes = canvas(f"{title}, a line for each test fold")
    for colour, name in enumerate(names):
        for index, record in enumerate(one for one in records if one["remedy"] == name and kind in one):
            axes.plot(*record[kind], color=f"C{colour}", alpha=0.6, linewidth=1, label=None if index else name[:40])
    finish_curves(axes, kind, x, y)
    return figure


def _cost(ranking: pd.DataFrame, names: Sequence[str], metric: str) -> Figure:
    figure, axes = canvas("Cost")
    axes.scatter(ranking.seconds, ranking.score, 12, "lightgrey")
    for name in names:
        axes.scatter(ranking.seconds[name], ranking.score[name], 24, label=name[:40])
    axes.set(xlabel="seconds of training for one model, as a share of its stack", ylabel=metric)
    axes.legend(fontsize=8)
    return figure
