"""What works with any LightningModule works with ours, or is refused at the start."""

import io
import sys
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging, ModelCheckpoint, StochasticWeightAveraging
from lightning.pytorch.strategies import FSDPStrategy
from lightning.pytorch.tuner import Tuner
from sklearn.metrics import roc_auc_score
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import (
    BSBSCallback,
    BSBSClassifier,
    BSBSSampler,
    ImbalancedClassifier,
    ImbalancedDataModule,
    UsageError,
    load,
    predict,
)
from lightning_bsbs.nets import MLP
from tests.kit import Mine, numbered, skewed, small_net, table, trainer

X, Y = skewed(600, apart=1)
VAL = skewed(400, apart=1, seed=1)


def data(**options):
    return ImbalancedDataModule.from_arrays(X, Y, **{"val": VAL, "seed": 0, **options})


def saved(model, *callbacks, module=None, **options):
    fitter = trainer(*callbacks, **{"max_epochs": 4, **options})
    fitter.fit(model, module or data())
    fitter.save_checkpoint("model.ckpt")
    return fitter


@pytest.mark.parametrize("net", [small_net, MLP, lambda: None])
@pytest.mark.parametrize(
    "averaging", [partial(StochasticWeightAveraging, 0.05, 2, 1, device=None), partial(EMAWeightAveraging, decay=0.9)]
)
def test_averaged_weights_are_the_ones_that_are_calibrated(net, averaging):
    model, own = ImbalancedClassifier(net(), members=None if net is small_net else 5, lr=0.05), small_net()
    saved(model, averaging())
    for trained in (model, load("model.ckpt", own)):
        assert predict(trained, VAL[0]).p_1.mean() == pytest.approx(0.1, abs=0.005)


def shops(rows, seed):
    """Half of the signal lies in a pair of categories, and the rest in every other one of 20 numbers."""
    rng, risk = np.random.default_rng(seed), np.random.default_rng(9).normal(size=(12, 12))
    x, pair = rng.normal(size=(rows, 20)), rng.integers(12, size=(2, rows))
    frame = pd.DataFrame(x).add_prefix("x").assign(shop=pair[0].astype(str), ware=[f"w{one}" for one in pair[1]])
    return frame.assign(y=(x[:, 1::2].sum(1) + 3 * risk[*pair] > 4).astype(int))


def score_on_shops(*callbacks):
    torch.manual_seed(0)
    model, fresh = ImbalancedClassifier(members=1, effort="fast"), shops(3000, 1)
    trainer(*callbacks, max_epochs=6).fit(model, ImbalancedDataModule(shops(3000, 0), "y", seed=0, verbose=False))
    return roc_auc_score(fresh.y, predict(model, fresh).p_1)


def test_a_moving_average_of_the_weights_is_as_good_as_none_at_any_decay():
    plain = score_on_shops()
    for decay in (0.5, 0.9, 0.999):
        assert score_on_shops(EMAWeightAveraging(decay=decay)) > plain - 0.02 > 0.88, decay


def test_slight_noise_leaves_the_class_counts_in_place():
    plain = score_on_shops(BSBSCallback(k=0.2))
    assert score_on_shops(BSBSCallback(k=0.2, noise=1e-5)) == pytest.approx(plain, abs=0.003)


def test_a_checkpoint_under_weight_averaging_is_calibrated_and_resumes():
    def run(**resume):
        model, saver = ImbalancedClassifier(MLP(), lr=0.05), ModelCheckpoint("runs", "{epoch}", save_top_k=-1)
        trainer(EMAWeightAveraging(decay=0.9), saver, max_epochs=3).fit(model, data(), **resume)
        return predict(model, X)

    whole = run()
    assert predict("runs/epoch=1.ckpt", VAL[0]).p_1.mean() == pytest.approx(0.1, abs=0.001)
    pd.testing.assert_frame_equal(run(ckpt_path="runs/epoch=1.ckpt"), whole)


def test_numpy_numbers_as_options_give_a_checkpoint_that_loads():
    one, two = np.float64(0.01), np.int64(2)
    model = ImbalancedClassifier(MLP([two], one), members=two, lr=one, weight_decay=one, costs=np.eye(2)[::-1])
    module = data(seed=two, batch_size=two * 32, test_size=np.float32(0.1), positive=np.int64(1))
    saved(model, BSBSCallback(k=one, noise=one, reenter_after=two), module=module)
    pd.testing.assert_frame_equal(predict("model.ckpt", X), predict(model, X))


def test_a_compiled_network_and_a_plain_one_load_each_others_checkpoints():
    compiled = partial(torch.compile, backend="eager")
    for trained, loaded in ((compiled(small_net()), small_net(seed=1)), (small_net(), compiled(small_net(seed=1)))):
        saved(model := ImbalancedClassifier(trained), max_epochs=1)
        for again in (load("model.ckpt", loaded), ImbalancedClassifier.load_from_checkpoint("model.ckpt", net=loaded)):
            pd.testing.assert_frame_equal(predict(again, X), predict(model, X))


def test_the_state_dict_is_the_whole_model():
    saved(model := ImbalancedClassifier(MLP()))
    again = ImbalancedClassifier()
    again.load_state_dict(model.state_dict())
    pd.testing.assert_frame_equal(predict(again, X), predict(model, X))


def test_the_batch_size_finder_sets_the_size_that_trains():
    module, model, fitter = data(), ImbalancedClassifier(MLP()), trainer(max_epochs=1)
    found = Tuner(fitter).scale_batch_size(model, datamodule=module, max_trials=3, steps_per_trial=1, init_val=8)
    fitter.fit(model, module)
    assert fitter.global_step == np.ceil(600 / found)


@pytest.mark.parametrize("precision", ["bf16-true", "16-true"])
def test_half_precision_throughout_is_refused(precision):
    with pytest.raises(UsageError, match="round category codes"):
        saved(ImbalancedClassifier(), precision=precision)


@pytest.mark.parametrize("part", [ImbalancedClassifier(), BSBSCallback()], ids=["classifier", "callback"])
def test_a_sharding_strategy_is_refused(part):
    part.trainer = fitter = trainer()
    arguments = ["fit"] if isinstance(part, ImbalancedClassifier) else [fitter, Mine(small_net()), "fit"]
    with patch.object(Trainer, "strategy", FSDPStrategy()), pytest.raises(UsageError, match="Use the strategy ddp"):
        part.setup(*arguments)


def test_one_device_ignores_the_process_group_of_an_earlier_run(monkeypatch):
    def run():
        rows = numbered(50)
        own = trainer(BSBSCallback(k=0.2), max_epochs=1)
        own.fit(Mine(small_net(1)), DataLoader(rows, 10, sampler=BSBSSampler(rows)))
        loader = DataLoader(TensorDataset(*map(torch.from_numpy, VAL)), 64)
        tested = trainer().test(ImbalancedClassifier(small_net()), loader, verbose=False)
        return own.global_step, tested, BSBSClassifier(max_epochs=1, random_state=0).fit(X, Y).predict_proba(X).tolist()

    alone = run()
    group = {"is_initialized": lambda: True, "get_rank": lambda: 1, "get_world_size": lambda: 2}
    monkeypatch.setattr("lightning_bsbs.support.processes.dist", type("dist", (), group | {"is_available": lambda: 1}))
    assert run() == alone


def test_labels_print_on_a_console_that_lacks_their_signs(monkeypatch):
    monkeypatch.setattr(sys, "stdout", console := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    ImbalancedDataModule(table(labels=("да", "нет")), "churn").prepare()
    console.seek(0)
    assert r"\u0434\u0430 (340)" in console.read()


def test_the_estimator_leaves_a_cluster_jobs_checkpoint_alone(monkeypatch):
    for name, value in {"SLURM_NTASKS": "1", "SLURM_JOB_NAME": "job"}.items():
        monkeypatch.setenv(name, value)
    Path("hpc_ckpt_1.ckpt").write_text("another run's")
    assert BSBSClassifier("fast", max_epochs=1).fit(X, Y).predict_proba(X).shape == (600, 2)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: saved(ImbalancedClassifier(MLP(), effort="best")), "--model.effort"),
        (lambda: ImbalancedClassifier(optimizer=torch.optim.SGD, lr=0.1), "--model.lr"),
        (lambda: BSBSCallback(momentum=0.5), "without a k"),
        (lambda: data(val_size=0.3).prepare(), "--data.val_size"),
        (lambda: saved(ImbalancedClassifier(MLP())) and predict("model.ckpt", X, resampler="ROS"), "resampler"),
        (lambda: data(drop="a").prepare(), "--data.drop"),
        (lambda: data(group="patient").prepare(), "--data.group"),
        (lambda: ImbalancedDataModule(table(), "churn", image_size=32).prepare(), "--data.image_size"),
        (lambda: BSBSClassifier(costs=[[0, 1], [9, 0]]).fit(X, Y), "where costs are given"),
    ],
)
def test_an_option_that_would_be_ignored_is_refused(make, message):
    with pytest.raises(UsageError, match=message):
        make()


def test_a_run_whose_validation_never_fell_due_is_still_tuned():
    saved(model := ImbalancedClassifier(MLP(), aim="recall:0.9"), max_epochs=3, check_val_every_n_epoch=5)
    assert predict(model, VAL[0]).prediction[VAL[1] == 1].mean() == pytest.approx(0.9)


def test_the_trainer_predicts_every_row_at_the_mix_that_is_asked_for():
    fitter = saved(model := ImbalancedClassifier(MLP()))
    module = ImbalancedDataModule.from_arrays(X, Y, weights=np.arange(600) % 2, mix=0.01)
    np.testing.assert_allclose(
        torch.cat(fitter.predict(model, module))[:, 1], predict(model, X, mix=0.01).p_1, atol=1e-6
    )


def test_a_second_fit_splits_other_rows_of_the_same_number_anew():
    model, groups = ImbalancedClassifier(MLP(hidden=(8, 4)), members=5), np.arange(600) // 10
    saved(model, module=ImbalancedDataModule.from_arrays(X, Y, seed=0), max_epochs=1)
    saved(model, module=(other := ImbalancedDataModule.from_arrays(*skewed(600, seed=2), groups=groups)), max_epochs=1)
    assert pd.Series(other.prepared.fitted.record.split).groupby(groups).nunique().max() == 1


@pytest.mark.parametrize(("change", "message"), [({"mix": 0.5}, "mix"), ({"groups": np.arange(600) // 9}, "split")])
def test_a_run_resumes_only_at_its_own_mix_and_with_its_own_groups(change, message):
    def run(epochs, ckpt_path=None, **options):
        fitter, module = trainer(max_epochs=epochs), ImbalancedDataModule.from_arrays(X, Y, seed=0, **options)
        fitter.fit(ImbalancedClassifier(MLP(hidden=(8, 4))), module, ckpt_path=ckpt_path)
        return fitter

    run(1).save_checkpoint("first.ckpt")
    assert run(2, "first.ckpt").global_step == 16
    with pytest.raises(UsageError, match=message):
        run(2, "first.ckpt", **change)
