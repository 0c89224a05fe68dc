from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import binom

from lightning_bsbs.report.summary import differences, intervals, summary
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import score
from lightning_bsbs.target.truth import Truth


def exact(rows, seed):
    """The true logits of some rows, as one member's, and their classes."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(-3, 1.4, rows)
    return torch.tensor(np.outer(odds, [0, 1]))[None], Truth.of((rng.random(rows) < expit(odds)).astype(int))


@pytest.mark.parametrize("aim", ["f1_macro", "recall:0.9"])
def test_the_intervals_of_validation_rows_hold_what_fresh_rows_get(aim):
    fresh, seeds, misses = exact(50_000, 1000), 20, 0
    for seed in range(seeds):
        calibrator, outcome = Calibrator(Aim.parse(aim)).fit(*exact(1000, seed), None, None)
        printed, real = summary(outcome, "ab", calibrator.aim), score(calibrator.judge(*fresh), "ab")
        misses += ~printed.index.to_series().map(real).between(printed.low, printed.high)
    assert len(misses) == 9 and misses.max() <= binom.isf(0.01 / len(misses), seeds, 0.05), misses
    assert misses.mean() <= binom.isf(0.05, seeds, 0.05), misses


def test_the_interval_of_recall_spans_the_rules_that_other_samples_would_give():
    fresh, aim, recalls = exact(20_000, 1000), Aim("f1_macro"), []
    for seed in range(40):
        calibrator, outcome = Calibrator(aim).fit(*exact(3000, seed), None, None)
        recalls.append(score(calibrator.judge(*fresh), "ab")["recall/b"])
    fixed, retuned = intervals(outcome, "ab"), intervals(outcome, "ab", aim)
    assert np.ptp(fixed["recall/b"]) < np.ptp(retuned["recall/b"]) > 3.92 * np.std(recalls)
    assert fixed["roc_auc"] == retuned["roc_auc"]


@pytest.mark.parametrize("rows", [2000, 40_000])
def test_the_interval_of_a_difference_is_that_of_a_paired_mean(rows):
    one = Calibrator(Aim("argmax")).judge(*exact(rows, 0))
    other = replace(one, predictions=(one.log_probs[:, 1] > -1.5).astype(int))
    leads = (one.predictions == one.y) * 1.0 - (other.predictions == one.y)
    reach = 1.96 * leads.std() / np.sqrt(rows)
    assert differences(one, other, ())["accuracy"] == pytest.approx(
        leads.mean() + np.array([-reach, reach]), abs=reach / 3
    )
