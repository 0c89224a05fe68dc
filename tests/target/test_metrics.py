import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import log_softmax
from scipy.stats import gmean
from sklearn import metrics
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import ImbalancedClassifier, ImbalancedDataModule, predict
from lightning_bsbs.target.metrics import Outcome, score
from lightning_bsbs.target.truth import Truth
from tests.kit import skewed, small_net, trainer


def expected(p, predictions, y, positive=1, weights=None):
    classes, present, w = list(range(p.shape[1])), np.unique(y), {"sample_weight": weights}
    ranked = [positive] if len(classes) == 2 else present
    scores = {
        "f1_macro": metrics.f1_score(y, predictions, labels=present, average="macro", **w),
        "balanced_accuracy": metrics.balanced_accuracy_score(y, predictions, **w),
        "accuracy": metrics.accuracy_score(y, predictions, **w),
        "g_mean": gmean(metrics.recall_score(y, predictions, labels=present, average=None, **w)),
        "roc_auc": np.mean([metrics.roc_auc_score(y == c, p[:, c], **w) for c in ranked]),
        "average_precision": np.mean([metrics.average_precision_score(y == c, p[:, c], **w) for c in ranked]),
        "brier": metrics.brier_score_loss(y, p, labels=classes, scale_by_half=True, **w),
        "loss": metrics.log_loss(y, p, labels=classes, **w),
    }
    scores |= {f"specificity/{c}": metrics.recall_score(y != c, predictions != c, **w) for c in classes}
    for name, metric in {"precision": metrics.precision_score, "recall": metrics.recall_score}.items():
        scores |= {f"{name}/{c}": metric(y == c, predictions == c, **w) for c in present}
    return scores


@pytest.mark.filterwarnings("ignore")
@given(st.integers(2, 5), st.integers(0, 1), st.integers(0, 999))
def test_metrics_equal_scikit_learns_with_weights_ties_and_absent_classes(classes, positive, seed):
    rng = np.random.default_rng(seed)
    y = np.append([0, 1], rng.integers(max(2, classes - seed % 2), size=40))
    log_probs = log_softmax(rng.normal(size=(15, classes)), axis=1)[rng.integers(15, size=42)]
    predictions = rng.integers(classes, size=42)
    weights = rng.exponential(size=42)
    scores = score(Outcome(log_probs, predictions, Truth(y, weights), positive), range(classes))
    assert scores == pytest.approx(expected(np.exp(log_probs), predictions, y, positive, weights), abs=1e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_saturated_probabilities_still_rank(classes):
    logits = np.zeros((4, classes))
    logits[:, 1] = [100, 200, 300, 400]
    scores = score(Outcome(log_softmax(logits, axis=1), np.ones(4, int), Truth.of(np.array([0, 0, 1, 1])), 1))
    assert scores["roc_auc"] == scores["average_precision"] == 1


@pytest.mark.parametrize("shares", [(0.9, 0.1), (0.7, 0.2, 0.1)])
def test_the_trainers_test_metrics_are_those_of_the_predictions(shares):
    x, y = skewed(300, shares, seed=1)
    data = ImbalancedDataModule.from_arrays(*skewed(400, shares), test=(x, y))
    model, fitter = ImbalancedClassifier(small_net(classes=len(shares)), members=3, lr=0.02), trainer(max_epochs=4)
    fitter.fit(model, data)
    (logged,) = fitter.test(model, data, verbose=False)
    frame = predict(model, x)
    scores = expected(frame.iloc[:, 1:].to_numpy(), frame.prediction.to_numpy(), y)
    assert logged == pytest.approx({f"test/{name}": value for name, value in scores.items()}, abs=1e-5)


@pytest.mark.parametrize("outputs", [1, 2])
def test_the_classifier_works_on_plain_loaders_and_with_a_single_logit(outputs):
    train, val = (
        DataLoader(TensorDataset(*map(torch.from_numpy, skewed(seed=seed))), batch_size=32) for seed in (0, 1)
    )
    model, fitter = (
        ImbalancedClassifier(small_net(classes=outputs), lr=0.03, loss="InverseFrequency"),
        trainer(max_epochs=4),
    )
    fitter.fit(model, train, val)
    p = torch.cat(fitter.predict(model, val)).numpy()
    (logged,) = fitter.test(model, val, verbose=False)
    assert logged["test/roc_auc"] == pytest.approx(metrics.roc_auc_score(skewed(seed=1)[1], p[:, 1]), abs=1e-4)
    assert logged["test/roc_auc"] > 0.9 and p[:, 1].mean() == pytest.approx(0.1, abs=0.002)
