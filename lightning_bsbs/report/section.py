"""One set of scored rows in a run's report."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from lightning_bsbs.target.metrics import Outcome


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
    labels: pd.DataFrame
    """With several labels for a row, the scores of each."""
    photos: list[dict[str, Any]] = field(default_factory=list)
    """Some of the flagged photos, each with the place that counts most."""
    baselines: dict[str, Outcome] = field(default_factory=dict)
    standing: list[str] = field(default_factory=list)
    """How the model fares against the baselines."""
