import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax, softmax
from scipy.stats import binomtest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule, UsageError, predict
from lightning_bsbs.report.summary import intervals
from lightning_bsbs.target.calibration import fit_calibration
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import Outcome, score
from lightning_bsbs.target.target import Target
from lightning_bsbs.target.truth import Truth
from tests.kit import skewed, small_net, trainer


def true_log_probs(rows, shares, seed=0, apart=1.5):
    x, y = skewed(rows, shares, apart=apart, seed=seed)
    return log_softmax(apart * x[:, : len(shares)].astype(float) + np.log(shares), axis=1), y


def decide(aim, log_probs, y):
    aim = Aim.parse(aim)
    alerts = aim.alerts(log_probs[:, 1]) if aim.counts_rows else None
    return aim.decide(log_probs, aim.tune(log_probs, Truth.of(y), 1), 1, None, alerts)


def test_calibration_is_a_logistic_regression_on_the_log_odds():
    log_probs, y = true_log_probs(20_000, (0.97, 0.03))
    bent = log_softmax(3 * log_probs + [0, 4], axis=1)
    scale, bias = fit_calibration(bent, Truth.of(y), np.array([0.97, 0.03]))
    odds = np.diff(bent)
    expected = LogisticRegression(C=1e9, tol=1e-9).fit(odds, y).predict_proba(odds)
    np.testing.assert_allclose(softmax(scale * bent + bias, axis=1), expected, atol=3e-3)


@given(st.integers(0, 99), st.floats(0.2, 5))
def test_calibrated_probabilities_average_to_the_class_shares(seed, sharpness):
    log_probs, y = true_log_probs(500, (0.8, 0.17, 0.03), seed)
    bent = log_softmax(sharpness * log_probs + np.random.default_rng(seed).normal(size=3), axis=1)
    scale, bias = fit_calibration(bent, Truth.of(y), np.ones(3) / 3)
    assert softmax(scale * bent + bias, axis=1).mean(0) == pytest.approx([0.8, 0.17, 0.03], rel=0.01)


@given(st.sampled_from(["recall", "precision", "specificity"]), st.floats(0.3, 0.95), st.integers(0, 99))
def test_a_least_level_is_met_at_the_best_threshold_that_meets_it(name, level, seed):
    log_probs, y = true_log_probs(150, (0.8, 0.2), seed, apart=2)
    log_probs = log_softmax(log_probs.round(1), axis=1)

    def rates(called):
        hits = (called & (y == 1)).sum()
        return {"recall": hits / 30, "precision": hits / max(called.sum(), 1), "specificity": (~called[y == 0]).mean()}

    odds, other = np.diff(log_probs)[:, 0], "specificity" if name == "recall" else "recall"
    meeting = [one[other] for one in (rates(odds >= cut) for cut in odds) if one[name] >= level]
    got = rates(decide(f"{name}:{level}", log_probs, y) == 1)
    assert not meeting or (got[name] >= level - 1e-9 and got[other] == pytest.approx(max(meeting)))


def test_a_few_rows_without_an_error_do_not_give_certainty():
    y = np.repeat([0, 1], [19, 5])
    log_probs = log_softmax(12.0 * np.eye(2)[y], axis=1)
    scale, bias = fit_calibration(log_probs, Truth.of(y), np.array([19, 5]) / 24)
    assert 0.75 < softmax(scale * log_probs + bias, axis=1)[-1, 1] < 0.95


def test_an_alert_budget_calls_the_top_rows():
    log_probs, y = true_log_probs(400, (0.7, 0.1, 0.2))
    top = np.argsort(-log_probs[:, 1])
    for aim, count in (("top:25", 25), ("top:0.1", 40), ("top:5%", 20)):
        assert set(np.flatnonzero(decide(aim, log_probs, y) == 1)) == set(top[:count])


@pytest.mark.parametrize("shares", [(0.95, 0.05), (0.9, 0.07, 0.03)])
@pytest.mark.parametrize(
    ("aim", "metric"),
    [
        ("balanced_accuracy", metrics.balanced_accuracy_score),
        ("f1_macro", lambda *pair: metrics.f1_score(*pair, average="macro")),
    ],
)
def test_a_tuned_rule_is_nearly_the_best_of_a_search(shares, aim, metric):
    log_probs, y = true_log_probs(6000, shares)
    searched = max(metric(y, (log_probs - power * np.log(shares)).argmax(1)) for power in np.linspace(0, 1.3, 14))
    assert metric(y, decide(aim, log_probs, y)) > max(searched - 0.01, metric(y, log_probs.argmax(1)))


def test_a_validation_rows_prediction_does_not_depend_on_its_own_label():
    log_probs, y = true_log_probs(100, (0.8, 0.2))
    folds, aim = np.arange(100) % 5, Aim.parse("recall:0.9")
    first, second = (
        aim.cross_fit(log_probs, Truth.of(labels), 1, None, folds) for labels in (y, np.where(folds == 0, 1 - y, y))
    )
    assert (first == second)[folds == 0].all() and (first != second).any()


def test_costs_by_name_choose_the_cheapest_prediction_also_after_loading():
    x, y = skewed(600)
    model, fitter = ImbalancedClassifier(small_net(), costs={"bad": {"good": 9}}, lr=0.03), trainer(max_epochs=3)
    fitter.fit(model, ImbalancedDataModule.from_arrays(x, np.array(["good", "bad"])[y]))
    fitter.save_checkpoint("model.ckpt")
    frame = predict(ImbalancedClassifier.load_from_checkpoint("model.ckpt", net=small_net(seed=1)), x)
    assert ((frame.prediction == "bad") == (frame.p_bad > 0.1)).all() and frame.prediction.nunique() == 2
    with pytest.raises(UsageError, match="2 rows of 2"):
        Target(["a", "b"], 0).cost_matrix([[0, 1]])


@pytest.mark.parametrize(("rows", "copies"), [(1000, 1), (40_000, 1), (1000, 10)])
def test_the_interval_of_accuracy_is_the_binomial_one_over_groups(rows, copies):
    log_probs, y = (np.repeat(values, copies, axis=0) for values in true_log_probs(rows, (0.7, 0.3)))
    groups = np.arange(len(y)) // copies if copies > 1 else None
    low, high = intervals(Outcome(log_probs, log_probs.argmax(1), Truth(y, np.ones(len(y)), groups), 1))["accuracy"]
    right = (log_probs.argmax(1) == y).mean()
    assert low < right < high and high - low == pytest.approx(3.92 * np.sqrt(right * (1 - right) / rows), rel=0.2)


def test_resamples_without_the_rare_class_do_not_widen_its_interval():
    y = np.repeat([0, 1], [48, 2])
    spans = intervals(Outcome(np.log(np.eye(2) * 0.8 + 0.1)[y], y, Truth.of(y), 1), "ab")
    wilson = binomtest(int(y.sum()), int(y.sum())).proportion_ci(method="wilson")
    assert spans["recall/b"] == pytest.approx(tuple(wilson), abs=1e-3)


@given(st.sampled_from(["f1_macro", "balanced_accuracy", "precision:0.6", "recall:0.8", "top:0.2"]), st.integers(0, 99))
def test_a_weight_counts_like_so_many_rows_in_the_calibration_and_the_rule(aim, seed):
    log_probs, y = true_log_probs(3000, (0.8, 0.2), seed)
    weights, aim = np.where(y, 1, 1 + np.arange(3000) % 3), Aim.parse(aim)
    rows = np.repeat(np.arange(3000), weights)
    weighted, repeated = (log_probs, Truth(y, weights * 7.0)), (log_probs[rows], Truth.of(y[rows]))
    assert aim.tune(*weighted, 1) == pytest.approx(aim.tune(*repeated, 1))
    one, other = (np.hstack(fit_calibration(*pair, np.array([0.5, 0.5]))) for pair in (weighted, repeated))
    assert one == pytest.approx(other, abs=1e-3)


def test_intervals_cover_the_real_score_where_rows_are_weighted_to_another_mix():
    def outcome(rows, shares, seed):
        log_probs, y = true_log_probs(rows, shares, seed)
        log_probs = log_softmax(log_probs + np.log([0.9, 0.1]) - np.log(shares), axis=1)
        return Outcome(log_probs, (log_probs[:, 1] > -1.5) * 1, Truth.of(y).at_mix(np.array([0.9, 0.1])), 1)

    real, spans = score(outcome(200_000, (0.9, 0.1), 99)), [intervals(outcome(600, (0.5, 0.5), s)) for s in range(40)]
    for name in ("roc_auc", "average_precision", "f1_macro"):
        assert np.mean([span[name][0] < real[name] < span[name][1] for span in spans]) >= 0.85
