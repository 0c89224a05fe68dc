"""`report.html` of `fit`, `validate` and `test`."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from PIL import Image

from lightning_bsbs.inputs.image_files import decode
from lightning_bsbs.model.metrics import Outcome, flagged, score
from lightning_bsbs.report.pages import as_url, page
from lightning_bsbs.report.summary import decimals

SHOWN_ROWS = 20


@dataclass
class Section:
    """What is known of one set of scored rows."""

    rows: str
    counted: str
    """The same, with their number."""
    outcome: Outcome
    scores: pd.DataFrame
    plots: dict[str, bytes]
    slices: pd.DataFrame | None
    notes: list[str]
    baselines: dict[str, Outcome] = field(default_factory=dict)


def render(
    sections: Sequence[Section],
    names: Sequence[Any],
    points: pd.DataFrame,
    importance: pd.DataFrame | None = None,
    hard_rows: pd.DataFrame | None = None,
) -> str:
    """The verdict is that of the last section."""
    suspects = [] if hard_rows is None else hard_rows.head(SHOWN_ROWS).to_dict("records")
    return page(
        "run",
        verdict=_verdict(sections[-1], names),
        positive=names[sections[-1].outcome.positive],
        sections=[
            vars(one) | {"scores": _beside_baselines(one, names), "plots": {k: as_url(v) for k, v in one.plots.items()}}
            for one in sections[::-1]
        ],
        points=points,
        decimals=decimals,
        importance=None if importance is None else importance.head(SHOWN_ROWS),
        suspects=[row | ({"picture": _thumbnail(row["file"])} if "file" in row else {}) for row in suspects],
    )


def _beside_baselines(section: Section, names: Sequence[Any]) -> pd.DataFrame:
    others = {name: pd.Series(score(outcome, names)) for name, outcome in section.baselines.items()}
    return section.scores.assign(**others)


def _verdict(section: Section, names: Sequence[Any]) -> list[str]:
    outcome, scores, name = section.outcome, section.scores, names[section.outcome.positive]
    if f"recall/{name}" not in scores.index or "average_precision" not in scores.index:
        return [f"These {section.rows} lack a class, so they say little of the model."]
    recall, precision = (scores.model[f"{rate}/{name}"] for rate in ("recall", "precision"))
    share, own = outcome.truth.mix(len(names))[outcome.positive], scores.loc["average_precision"]
    lines = [
        f"The model finds {recall:.0%} of the rows of {name}, and {precision:.0%} of those that it flags are right.",
        f"That is on {section.counted}, of which {100 * share:.3g}% are {name}.",
        f"It flags {100 * flagged(outcome):.3g}%.",
        f"Its average precision is {own.model:.3f}, where guessing gets {own.majority:.3f}.",
    ]
    for other, theirs in section.baselines.items():
        figure = score(theirs)["average_precision"]
        place = "below" if figure < own.low else "above" if figure > own.high else "within"
        lines.append(
            f"With {other} it is {figure:.3f}"
            + (f", which is {place} the model's interval." if pd.notna(own.low) else ".")
        )
    return lines


def _thumbnail(file: str) -> str:
    pixels, full = decode(file, 3, 128, square=False)
    image = Image.fromarray(
        (pixels * (255 / full)).clip(0, 255).astype("u1").squeeze(2 if pixels.shape[2] == 1 else ())
    )
    image.thumbnail((128, 128))
    image.save(buffer := io.BytesIO(), "png")
    return as_url(buffer.getvalue())
