from dataclasses import replace

import numpy as np
import pytest

from lightning_bsbs.report.findings import against_baselines
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.truth import Truth

Y = np.repeat([0, 1], [400, 100])


def missing(rows):
    """An outcome that ranks perfectly, and whose decisions miss so many rare rows."""
    predictions = np.where(np.arange(len(Y)) < len(Y) - rows, Y, 0)
    return Outcome(np.log(np.eye(2) * 0.8 + 0.1)[Y], predictions, Truth.of(Y), 1, 1 - np.eye(2))


@pytest.mark.parametrize(
    ("aim", "metric"), [("f1_macro", "f1_macro"), ("costs", "cost"), ("precision:0.9", "recall/b")]
)
def test_baselines_are_compared_on_the_aims_metric(aim, metric):
    baselines = {"few": missing(5), "as many": missing(21), "many": missing(40)}
    lines = against_baselines(missing(20), baselines, Aim.parse(aim), "ab")
    for line, words in zip(lines, ["few wins", "as many is within chance of the model", "many loses"], strict=True):
        assert f"{words}: {metric} " in line


def test_a_baseline_that_misses_the_aims_level_does_not_win():
    baselines = {"trees": replace(missing(0), shortfall="Out of reach.")}
    assert "does not reach" in against_baselines(missing(20), baselines, Aim("precision", 0.9), "ab")[0]
