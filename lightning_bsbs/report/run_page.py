"""`report.html` of `fit`, `validate` and `test`."""

from collections.abc import Sequence
from typing import Any

import pandas as pd

from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.report.pages import as_url, page
from lightning_bsbs.report.photos import thumbnail
from lightning_bsbs.report.reporter import Reporter
from lightning_bsbs.report.section import Section
from lightning_bsbs.report.summary import decimals
from lightning_bsbs.target.metrics import score

SHOWN_ROWS, SHOWN_COLUMNS = 20, 12


def render(
    sections: Sequence[Section],
    predictor: Predictor,
    reporter: Reporter,
    source: str,
    points: pd.DataFrame,
    importance: pd.DataFrame | None = None,
    hard_rows: pd.DataFrame | None = None,
) -> str:
    """The HTML of a run's report. Its opening sentences are about the last section. `source` names the data."""
    names, fitted = predictor.target.names, predictor.fitted
    last, target = sections[-1], fitted.roles.get("target") if fitted else None
    suspects = pd.DataFrame() if hard_rows is None else hard_rows.iloc[:SHOWN_ROWS, :SHOWN_COLUMNS]
    return page(
        "run",
        title=f"Finding {reporter.title(last.outcome, target)} in {source}",
        verdict=reporter.verdict(last),
        positive=reporter.subject(last.outcome),
        sections=[
            vars(one) | {"scores": _beside_baselines(one, names), "plots": {k: as_url(v) for k, v in one.plots.items()}}
            for one in sections[::-1]
        ],
        points=points,
        decimals=decimals,
        importance=None if importance is None else importance.head(SHOWN_ROWS),
        suspects=None if hard_rows is None else suspects.astype(object).fillna("").to_dict("records"),
        pictures=list(map(thumbnail, suspects.file)) if list(suspects)[:1] == ["file"] else [],
        encoders=list(dict.fromkeys(column.backbone.label for column in fitted.encoder.embeddings)) if fitted else [],
    )


def _beside_baselines(section: Section, names: Sequence[Any]) -> pd.DataFrame:
    others = {name: pd.Series(score(outcome, names)) for name, outcome in section.baselines.items()}
    return section.scores.assign(**others)
