"""One contract for every remedy, and each formula on a worked example."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import log_softmax
from sklearn.metrics import brier_score_loss

from lightning_bsbs import BSBSCallback, ImbalancedClassifier, ImbalancedDataModule, losses, predict, specs
from lightning_bsbs.ensembles import BalanceCascade, Boosting, EasyEnsemble, Ensemble, RUSBoost, SMOTEBagging
from lightning_bsbs.nets import MLP
from lightning_bsbs.selection import Rule
from tests.kit import Watch, numbered, skewed, small_net, table, trainer

RESAMPLERS = """ROS SMOTE BorderlineSMOTE1 BorderlineSMOTE2 SVMSMOTE KMeansSMOTE ADASYN RUS NearMiss1 NearMiss2
NearMiss3 ClusterCentroids NearestToCentroids ENN RepeatedENN AllKNN CNN Tomek SMOTEENN SMOTETomek RUS:0.3+SMOTE
VAE GAN"""
REMEDIES = [
    *(("data", "resampler", name) for name in RESAMPLERS.split()),
    *(("model", "loss", name) for name in specs.names(losses.Loss) if name != "Loss"),
    *(("model", "ensemble", name) for name in specs.names(Ensemble)),
    *(("bsbs", "rule", name) for name in specs.names(Rule)),
    *(("bsbs", "noise", kind) for kind in ("gaussian", "uniform", "laplace")),
]
SHARES = (0.88, 0.12)
NEW = table(6000, seed=1, shares=SHARES)


def train(data=(), model=(), bsbs=()):
    model = {"costs": [[0, 5], [1, 0]], "aim": "f1_macro", "lr": 0.02, **dict(model)}
    classifier, fitter = ImbalancedClassifier(MLP([16]), **model), trainer(BSBSCallback(**dict(bsbs)), max_epochs=10)
    held = table(3000, seed=2, shares=SHARES)
    fitter.fit(
        classifier, ImbalancedDataModule(table(500, shares=SHARES), "churn", val_path=held, seed=0, **dict(data))
    )
    return classifier, fitter


@cache
def plain():
    return predict(train(bsbs={"k": 0})[0], NEW).p_leave


@pytest.mark.parametrize(("part", "option", "name"), REMEDIES)
def test_every_remedy_combines_with_bsbs_stays_calibrated_and_is_one_checkpoint(part, option, name):
    options = {"data": {}, "model": {}, "bsbs": {} if option == "rule" else {"k": 0.1}}
    options[part][option] = {"kind": name} if option == "noise" else name
    model, fitter = train(**options)
    fitter.save_checkpoint("model.ckpt")
    frame, truth = predict("model.ckpt", NEW), NEW.churn == "leave"
    pd.testing.assert_frame_equal(frame, predict(model, NEW))
    assert frame.p_leave.mean() == pytest.approx(truth.mean(), rel=0.15)
    # These keep only the majority rows nearest to the minority, and so lose what calibration cannot bring back.
    slack = 2.5 if name.startswith(("NearMiss", "CNN")) else 1.35
    assert brier_score_loss(truth, frame.p_leave) < slack * brier_score_loss(truth, plain())
    assert name in ("CrossEntropy", "Shuffle") or not np.allclose(frame.p_leave, plain())


@pytest.mark.parametrize(
    "options",
    [
        {"data": {"resampler": "ROS"}},
        {"model": {"loss": "InverseFrequency"}},
        {"model": {"loss": "LogitAdjusted"}},
        {"bsbs": {"rule": "ClassBalanced"}},
    ],
)
def test_without_validation_rows_the_known_tilt_is_still_undone(options):
    model = ImbalancedClassifier(MLP([]), lr=0.02, **options.get("model", {}))
    data = ImbalancedDataModule.from_arrays(
        *skewed(3000, apart=1), val_size=0, seed=0, batch_size=256, **options.get("data", {})
    )
    trainer(BSBSCallback(**options.get("bsbs", {"k": 0})), max_epochs=15).fit(model, data)
    assert predict(model, skewed(5000, apart=1, seed=1)[0]).p_1.mean() == pytest.approx(0.1, rel=0.15)


def test_cross_fitted_members_are_calibrated_on_new_rows():
    model = ImbalancedClassifier(MLP([16]), members=5, lr=0.02)
    trainer(BSBSCallback(k=0.2), max_epochs=5).fit(
        model, ImbalancedDataModule(table(1500, shares=SHARES), "churn", resampler="RUS", seed=0)
    )
    assert predict(model, NEW).p_leave.mean() == pytest.approx(0.12, rel=0.15)


LOGITS, Y, COUNTS = (
    np.array([[2.0, 0.5, -1], [0.1, 0.2, 0.3], [1, -2, 3]]),
    np.array([0, 2, 1]),
    np.array([80.0, 16, 5]),
)
COSTS = np.array([[0, 1, 1], [4, 0, 2], [9, 3, 0]])


def entropy(logits):
    return -log_softmax(logits, axis=1)[range(3), Y]


MARGINS = np.eye(3)[Y] * 2 * (5 / COUNTS) ** 0.25


@pytest.mark.parametrize(
    ("loss", "epoch", "rows", "weights"),
    [
        (losses.CrossEntropy(), 0, entropy(LOGITS), None),
        (losses.InverseFrequency(), 0, entropy(LOGITS), 1 / COUNTS),
        (losses.EffectiveNumber(0.9), 0, entropy(LOGITS), 0.1 / (1 - 0.9**COUNTS)),
        (losses.CostSensitive(), 0, entropy(LOGITS), np.array([2, 6, 12])),
        (losses.Focal(1.5), 0, (1 - np.exp(-entropy(LOGITS))) ** 1.5 * entropy(LOGITS), None),
        (losses.LogitAdjusted(0.5), 0, entropy(LOGITS + 0.5 * np.log(COUNTS / 101)), None),
        (losses.LDAM(), 7, entropy(LOGITS - MARGINS), np.ones(3)),
        (losses.LDAM(), 8, entropy(LOGITS - MARGINS), 1 / (1 - 0.9999**COUNTS)),
    ],
)
def test_each_loss_is_its_formula_with_the_class_weight_kept_apart(loss, epoch, rows, weights):
    criterion = losses.Criterion(loss, losses.LossContext(COUNTS[None], epoch, 10, COSTS), torch.device("cpu"))
    got, got_weights = criterion(torch.tensor(LOGITS), torch.tensor(Y))
    np.testing.assert_allclose(got, rows, rtol=1e-5)
    if weights is None:
        assert got_weights is None
    else:
        np.testing.assert_allclose(got_weights, (weights * 101 / (weights @ COUNTS))[Y], rtol=1e-5)


def test_focal_loss_has_a_finite_gradient_on_a_perfect_row():
    logits = torch.tensor([[99.0, 0]], requires_grad=True)
    losses.Focal(0.5).rows(logits, torch.tensor([0])).backward()
    assert logits.grad.isfinite().all()


def test_boosting_is_adaboost_m2():
    h, boosting = np.array([[0.7, 0.2, 0.1], [0.3, 0.3, 0.4], [0.1, 0.6, 0.3]]), Boosting()
    pairs = [(i, wrong) for i in range(3) for wrong in range(3) if wrong != Y[i]]
    error = sum((1 - h[i, Y[i]] + h[i, wrong]) / 6 for i, wrong in pairs) / 2
    beta = error / (1 - error)
    after = np.array([beta ** ((1 + h[i, Y[i]] - h[i, wrong]) / 2) for i, wrong in pairs])
    d, vote = boosting.learn(boosting.start(Y, 3), h, Y)
    assert vote == pytest.approx(np.log(1 / beta)) and d[d > 0] == pytest.approx(after / after.sum())
    assert boosting.pool(d, Y, np.array([1, -1]), None)[1] == pytest.approx([after[2:4].sum() / after.sum(), 1 / 3])


def test_the_cascade_removes_only_majority_rows_that_are_right():
    y, p = np.array([0] * 8 + [1] * 2), np.array([0.1, 0.2, 0.3, 0.6, 0.7, 0.8, 0.9, 0.95, 0.9, 0.99])
    cascade = BalanceCascade(rounds=3)
    d, _ = cascade.learn(cascade.start(y, 2), np.c_[1 - p, p], y)
    assert d[:, 0].tolist() == [0, 0, 0, 1, 1, 1, 1, 1, 1, 1]
    rows, _ = cascade.pool(d, y, np.array([0, 1, 8, 9]), np.random.default_rng(0))
    assert set(rows[:2]) <= {3, 4, 5, 6, 7} and set(rows[2:]) == {8, 9}


def test_a_boosted_model_is_the_vote_of_its_rounds():
    x, y = skewed()
    model = ImbalancedClassifier(small_net(), ensemble=RUSBoost(rounds=3), lr=0.05)
    trainer(max_epochs=12).fit(model, ImbalancedDataModule.from_arrays(x, y, seed=0))
    x, net = torch.from_numpy(x), model.net.eval()
    votes = net.votes[:, 0]
    mixed = sum(vote * own(x).softmax(1) for vote, own in zip(votes, net.finished, strict=True)) / votes.sum()
    torch.testing.assert_close(net(x).softmax(1), mixed)
    assert (votes > 0).all() and len(set(votes.tolist())) == 3


@pytest.mark.parametrize(("ensemble", "size"), [(EasyEnsemble(4), 40), (SMOTEBagging(4), 160)])
def test_bagged_members_train_at_once_on_balanced_rows_of_their_own(ensemble, size):
    watch, rows = Watch(), numbered(100).tensors
    data = ImbalancedDataModule.from_arrays(*rows, val=(rows[0] + 0.5, rows[1]), batch_size=200)
    trainer(watch, max_epochs=1).fit(ImbalancedClassifier(small_net(1), ensemble=ensemble), data)
    (batch,) = watch.epochs[0]
    assert len({tuple(own.sort().values.tolist()) for own in batch.view(4, size)}) == 4
    assert (data.pools.class_counts(data.prepared.fitted.target) == size / 2).all()
