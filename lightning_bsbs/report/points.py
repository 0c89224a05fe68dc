"""What other thresholds would give, on the validation rows."""

import numpy as np
import pandas as pd

from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import FEWEST_ROWS, Aim
from lightning_bsbs.target.metrics import flagged, of_decisions, rates

USUAL = ("f1_macro", "balanced_accuracy", "recall:0.5", "recall:0.8", "recall:0.95", "precision:0.5", "precision:0.9")


def operating_points(calibrator: Calibrator) -> pd.DataFrame:
    """A row for each aim within reach, those that flag fewest first. `chosen` marks the calibrator's own."""
    held = calibrator.held
    if held is None or np.count_nonzero(held.y == held.positive) < FEWEST_ROWS:
        return pd.DataFrame()
    rows = []
    for aim in dict.fromkeys([calibrator.aim, *map(Aim.parse, USUAL + ("costs",) * (calibrator.costs is not None))]):
        other = calibrator.aiming(aim, calibrator.costs)
        if other.held and (aim == calibrator.aim or not other.shortfall):
            own = {name: rates(other.held)[name][held.positive] for name in ("precision", "recall")}
            own |= {name: value for name, value in of_decisions(other.held).items() if name == "cost"}
            point = {"aim": str(aim), "threshold": other.threshold, "flagged": flagged(other.held)}
            rows.append(point | own | {"chosen": aim == calibrator.aim})
    return pd.DataFrame(rows).astype({"threshold": float}).sort_values("flagged", kind="stable", ignore_index=True)
