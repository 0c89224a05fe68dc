"""`report.html` of `fit`, `validate` and `test`."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from PIL import Image

from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.read.image_files import decode, gain_for
from lightning_bsbs.report.pages import as_url, page
from lightning_bsbs.report.summary import decimals
from lightning_bsbs.target.metrics import Outcome, flagged, score

SHOWN_ROWS, SHOWN_COLUMNS = 20, 12


@dataclass
class Section:
    """What is known of one set of scored rows."""

    rows: str
    """What these rows are called, such as "test rows"."""
    counted: str
    """What these rows are called, with their number in front."""
    outcome: Outcome
    scores: pd.DataFrame
    plots: dict[str, bytes]
    subgroups: dict[str, pd.DataFrame]
    """The scores by subgroup, under whichever of `known_and_new`, `periods` and `slices` apply."""
    notes: list[str]
    baselines: dict[str, Outcome] = field(default_factory=dict)
    standing: list[str] = field(default_factory=list)
    """How the model fares against the baselines."""


def render(
    sections: Sequence[Section],
    predictor: Predictor,
    source: str,
    points: pd.DataFrame,
    importance: pd.DataFrame | None = None,
    hard_rows: pd.DataFrame | None = None,
) -> str:
    """The HTML of a run's report. Its opening sentences are about the last section. `source` names the data."""
    names, fitted = predictor.target.names, predictor.fitted
    positive, target = names[sections[-1].outcome.positive], fitted.roles.get("target") if fitted else None
    suspects = pd.DataFrame() if hard_rows is None else hard_rows.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS]
    return page(
        "run",
        title=f"Finding {positive if target is None else f'{target} = {positive}'} in {source}",
        verdict=_verdict(sections[-1], names),
        positive=positive,
        sections=[
            vars(one) | {"scores": _beside_baselines(one, names), "plots": {k: as_url(v) for k, v in one.plots.items()}}
            for one in sections[::-1]
        ],
        points=points,
        decimals=decimals,
        importance=None if importance is None else importance.head(SHOWN_ROWS),
        suspects=None if hard_rows is None else suspects.astype(object).fillna("").to_dict("records"),
        pictures=list(map(_thumbnail, suspects.file)) if list(suspects)[:1] == ["file"] else [],
        encoders=list(dict.fromkeys(column.backbone.label for column in fitted.encoder.embeddings)) if fitted else [],
    )


def _beside_baselines(section: Section, names: Sequence[Any]) -> pd.DataFrame:
    others = {name: pd.Series(score(outcome, names)) for name, outcome in section.baselines.items()}
    return section.scores.assign(**others)


def _verdict(section: Section, names: Sequence[Any]) -> list[str]:
    """The sentences that open the report: what the model finds, and how often it is right."""
    outcome, scores, name = section.outcome, section.scores, names[section.outcome.positive]
    if f"recall/{name}" not in scores.index or "average_precision" not in scores.index:
        return [f"These {section.rows} lack a class, so they say little of the model."]
    recall, precision = (scores.model[f"{rate}/{name}"] for rate in ("recall", "precision"))
    share, own = outcome.truth.mix(len(names))[outcome.positive], scores.loc["average_precision"]
    return [
        f"The model finds {recall:.0%} of the rows of {name}, and {precision:.0%} of those that it flags are right.",
        f"That is on {section.counted}, of which {100 * share:.3g}% are {name}.",
        f"It flags {100 * flagged(outcome):.3g}%.",
        f"Its average precision is {own.model:.3f}, where guessing gets {own.majority:.3f}.",
        *section.standing,
    ]


def _thumbnail(file: str) -> str:
    pixels, full = decode(file, 3, 128, square=False, gain=gain_for([file]))
    image = Image.fromarray(
        (pixels * (255 / full)).clip(0, 255).astype("u1").squeeze(2 if pixels.shape[2] == 1 else ())
    )
    image.thumbnail((128, 128))
    image.save(buffer := io.BytesIO(), "png")
    return as_url(buffer.getvalue())
