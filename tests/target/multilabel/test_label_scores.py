from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit, log_expit
from sklearn import metrics

from lightning_bsbs import losses
from lightning_bsbs.report.multilabel import MultiLabelReporter
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.multilabel.criterion import MultiLabelCriterion
from lightning_bsbs.target.multilabel.metrics import MultiLabelOutcome
from lightning_bsbs.target.multilabel.target import MultiLabelTarget
from lightning_bsbs.target.truth import Truth
from tests.tagged import tagged


def truth_of(y, weights=None):
    target = MultiLabelTarget.fit(pd.DataFrame(y))
    truth = Truth(target.classes_of(y), np.ones(len(y)) if weights is None else weights, indicators=y)
    return target.with_mix(truth), truth


def tuned(aim, logits, y, weights=None):
    target, truth = truth_of(y, weights)
    return target.calibrator(Aim.parse(aim), None, True, 1, 0).fit(torch.tensor(logits)[None], truth, None, None)


def judged(calibrator, logits, y):
    return calibrator.judge(torch.tensor(logits)[None], truth_of(y)[1])


def test_scores_equal_scikit_learns_with_ties_weights_and_unknown_labels():
    _, y, odds = tagged(400)
    rng = np.random.default_rng(0)
    y[rng.random(y.shape) < 0.2], weights, p = -1, rng.uniform(0.5, 3, 400), expit(odds.round())
    scores = MultiLabelOutcome(np.log(p), p > 0.3, truth_of(y, weights)[1], 0).score()
    known, cells = y >= 0, np.broadcast_to(weights[:, None], y.shape)
    oracles = {
        "f1_macro": (metrics.f1_score, p > 0.3),
        "precision_macro": (metrics.precision_score, p > 0.3),
        "recall_macro": (metrics.recall_score, p > 0.3),
        "balanced_accuracy": (metrics.balanced_accuracy_score, p > 0.3),
        "average_precision": (metrics.average_precision_score, p),
        "roc_auc": (metrics.roc_auc_score, p),
    }
    for name, (oracle, said) in oracles.items():
        each = [oracle(y[own, at], said[own, at], sample_weight=weights[own]) for at, own in enumerate(known.T)]
        assert scores[name] == pytest.approx(np.mean(each)), name
    together = {
        "f1_micro": (metrics.f1_score, p > 0.3),
        "brier": (metrics.brier_score_loss, p),
        "loss": (metrics.log_loss, p),
    }
    for name, (oracle, said) in together.items():
        assert scores[name] == pytest.approx(oracle(y[known], said[known], sample_weight=cells[known])), name


def test_each_label_is_calibrated_by_itself_to_the_weighted_rows():
    _, y, odds = tagged(20_000)
    kept = (y[:, 0] == 1) | (np.arange(len(y)) % 2 == 0)  # half of the rows without the first label stand for the rest
    logits = odds * [0.5, 1, 2, 1.5] + [2, -1, 0, 3]
    calibrator, _ = tuned("f1_macro", logits[kept], y[kept], np.where(y[kept, 0], 1.0, 2.0))
    assert np.abs(np.exp(judged(calibrator, logits, y).log_probs) - expit(odds)).mean(0).max() < 0.01


def test_labels_of_a_dozen_rows_do_better_than_with_thresholds_of_their_own():
    (_, y, odds), (_, later, later_odds) = (tagged(rows, rows, [-6.2] * 40, 2.0) for rows in (1000, 20_000))
    assert 10 < y.sum(0).mean() < 14
    own = []
    for answers, scores in zip(y.T, odds.T, strict=True):
        precision, recall, cuts = metrics.precision_recall_curve(answers, scores)
        own.append(cuts[np.argmax((precision * recall / (precision + recall + 1e-9))[:-1])])
    calibrator, reported = tuned("f1_macro", 0.5 * odds, y)
    ours = judged(calibrator, 0.5 * later_odds, later).score()["f1_macro"]
    assert ours > metrics.f1_score(later, later_odds >= own, average="macro") + 0.02
    assert reported.score()["f1_macro"] < ours + 0.03 < metrics.f1_score(y, odds >= own, average="macro")


@pytest.mark.parametrize("aim", ["recall:0.9", "precision:0.8", "specificity:0.99"])
def test_an_aim_is_delivered_for_each_label_on_new_rows(aim):
    (_, y, odds), (_, later, later_odds) = tagged(20_000), tagged(50_000, seed=1)
    calibrator, wanted = tuned("f1_macro", odds, y)[0].aiming(Aim.parse(aim), None), Aim.parse(aim)
    chosen = judged(calibrator, later_odds, later).predictions
    rates = {
        "recall": metrics.recall_score(later, chosen, average=None),
        "precision": metrics.precision_score(later, chosen, average=None),
        "specificity": metrics.recall_score(1 - later, ~chosen, average=None),
    }
    assert calibrator.shortfall is None
    np.testing.assert_allclose(rates[wanted.name], wanted.level, atol=0.3 * (1 - wanted.level))


def test_a_label_that_cannot_reach_the_aim_is_named_and_one_that_cannot_be_learnt_is_not_handed_out():
    _, y, odds = tagged(3000)
    rng = np.random.default_rng(1)
    y[:, 2], odds[:, 2] = rng.random(3000) < 0.003, rng.normal(-6, 0.3, 3000)
    assert "for 1 of 4 labels: 2." in tuned("precision:0.7", odds, y)[0].shortfall
    assert tuned("f1_macro", odds, y)[1].predictions[:, 2].mean() < 0.005


def test_intervals_cover_what_new_rows_get():
    def outcome(rows, seed):
        _, y, odds = tagged(rows, seed)
        return MultiLabelOutcome(log_expit(odds), odds > -1, truth_of(y)[1], 0)

    true = pd.Series(outcome(100_000, 99).score())
    tables = [MultiLabelReporter(list("abcd")).summary(outcome(600, seed), None) for seed in range(25)]
    covered = pd.DataFrame([true[table.index].between(table.low, table.high) for table in tables]).mean()
    assert covered.min() >= 0.8 and covered.mean() < 1


LOGITS, Y = np.array([[2.0, -1, 0.5], [-4, 3, -0.2]]), np.array([[1, 0, -1], [0, 0, 1]])
COUNTS = np.array([[90.0, 10], [50, 50], [99, 1]])
P = expit(LOGITS)


def entropy(p):
    return -np.log(np.where(Y == 1, p, 1 - p))


@pytest.mark.parametrize(
    ("loss", "cells"),
    [
        (losses.CrossEntropy(), entropy(P)),
        (losses.InverseFrequency(), entropy(P) * 50 / np.where(Y == 1, COUNTS[:, 1], COUNTS[:, 0])),
        (losses.Focal(2), np.where(Y == 1, 1 - P, P) ** 2 * entropy(P)),
        (losses.LogitAdjusted(), entropy(expit(LOGITS + np.log(COUNTS[:, 1] / COUNTS[:, 0])))),
        (
            losses.Asymmetric(1, 4, 0.05),
            np.where(Y == 1, (1 - P) * entropy(P), (low := (P - 0.05).clip(0)) ** 4 * entropy(low.clip(1e-30))),
        ),
    ],
)
def test_each_loss_is_its_formula_and_an_unknown_label_has_no_gradient(loss, cells):
    context, logits = losses.LossContext(COUNTS[None]), torch.tensor(LOGITS, requires_grad=True)
    rows, _ = MultiLabelCriterion(loss, replace(context, epochs=5), torch.device("cpu"))(logits, torch.tensor(Y))
    rows.sum().backward()
    np.testing.assert_allclose(rows.detach(), (cells * (Y >= 0)).sum(1), rtol=1e-5)
    assert logits.grad[0, 2] == 0 and logits.grad[0, 0] < 0 < logits.grad[0, 1]
