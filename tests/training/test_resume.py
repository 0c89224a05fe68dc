import random
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, Dataset

from lightning_bsbs import BSBSCallback, BSBSSampler, ImbalancedClassifier, ImbalancedDataModule, UsageError, predict
from lightning_bsbs.ensembles import BalanceCascade, SMOTEBoost
from tests.history.logs import OPTIONS, payments
from tests.kit import Mine, same_weights, skewed, small_net, table, trainer
from tests.tagged import tagged


class Augmented(Dataset):
    def __init__(self, everywhere):
        self.x, self.y = map(torch.from_numpy, skewed(30, (0.7, 0.3)))
        self.everywhere = everywhere

    def __len__(self):
        return len(self.y)

    def __getitem__(self, row):
        others = random.random() + np.random.random() if self.everywhere else 0
        return self.x[row] + 0.1 * (torch.randn(4) + others), self.y[row]


def arrays(**options):
    return ImbalancedDataModule.from_arrays(*skewed(40, (0.7, 0.3)), batch_size=8, seed=1, verbose=False, **options)


def shops(seed=1):
    """Enough rows for the default network to count classes by shop."""
    rng = np.random.default_rng(0)
    shop = rng.integers(40, size=700)
    X = np.column_stack([shop, rng.normal(size=700)])
    y = rng.random(700) < rng.choice([0.05, 0.7], 40)[shop]
    return ImbalancedDataModule.from_arrays(X, y, batch_size=200, seed=seed, resampler="SMOTE", verbose=False)


def in_time():
    frame = table(700).assign(day=range(700), shop=[f"s{row % 30}" for row in range(700)])
    return ImbalancedDataModule(frame, "churn", time="day", batch_size=200, seed=1, verbose=False)


def with_history():
    return ImbalancedDataModule(payments(700, cards=20), **OPTIONS, batch_size=200, seed=1, verbose=False)


def own_loader(**options):
    dataset = Augmented(everywhere=False)
    return DataLoader(dataset, batch_size=8, sampler=BSBSSampler(dataset, seed=1, **options))


def classifier(**options):
    return ImbalancedClassifier(small_net(dropout=0.3), lr=0.01, **options)


def paper():
    return BSBSCallback(k=0.25, reenter_after=1, noise=0.3)


def several_labels():
    return ImbalancedDataModule.from_arrays(*tagged(60)[:2], batch_size=16, seed=1, resampler="ROS", verbose=False)


RUNS = {
    "several labels": lambda: (ImbalancedClassifier(effort="fast"), several_labels(), BSBSCallback(k=0.1)),
    "classifier": lambda: (classifier(), arrays(), paper()),
    "members": lambda: (classifier(members=3, loss="LDAM"), arrays(resampler="SMOTE:0.6"), paper()),
    "default": lambda: (ImbalancedClassifier(effort="fast"), arrays(), BSBSCallback(noise=0.1)),
    "tallies": lambda: (ImbalancedClassifier(effort="fast"), shops(), BSBSCallback(k=0)),
    "history": lambda: (ImbalancedClassifier(effort="fast"), with_history(), BSBSCallback(k=0.1)),
    "in time": lambda: (ImbalancedClassifier(effort="fast"), in_time(), BSBSCallback(noise=0.1)),
    "own loader": lambda: (Mine(small_net(dropout=0.3)), own_loader(), paper()),
    "starting losses": lambda: (Mine(small_net()), own_loader(losses=np.arange(30) ** 8), BSBSCallback()),
    "own dataset": lambda: (
        Mine(small_net()),
        ImbalancedDataModule.from_datasets(Augmented(True), batch_size=8, seed=1),
        paper(),
    ),
    "infobatch": lambda: (classifier(), arrays(), BSBSCallback(rule="InfoBatch")),
    "submodular": lambda: (
        classifier(),
        arrays(),
        BSBSCallback(rule={"class_path": "Submodular", "init_args": {"refresh_steps": 1}}),
    ),
    "boosting": lambda: (classifier(ensemble=SMOTEBoost(rounds=2)), arrays(), paper()),
    "cascade": lambda: (classifier(ensemble=BalanceCascade(rounds=2)), arrays(), paper()),
}


def run(name, *callbacks, ckpt_path=None, **options):
    model, data, selection = RUNS[name]()
    fitter = trainer(selection, *callbacks, **{"max_epochs": 4, **options})
    fitter.fit(model, data, ckpt_path=ckpt_path)
    return model, fitter


def saving(folder, **when):
    return ModelCheckpoint(folder, "{step}", save_top_k=-1, **when)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_resumed_from_any_step_ends_with_the_same_weights(name):
    whole, fitter = run(name, saving("steps", every_n_train_steps=1))
    checkpoints = list(Path("steps").iterdir())
    assert len(checkpoints) == fitter.global_step >= 12
    for path in checkpoints:
        torch.manual_seed(len(str(path)))
        assert same_weights(run(name, ckpt_path=path)[0], whole), path


@pytest.mark.parametrize("name", ["classifier", "own loader", "boosting"])
@pytest.mark.parametrize("at_epoch_end", [True, False])
def test_a_run_resumed_from_an_epochs_or_a_validations_end_does_too(name, at_epoch_end):
    whole, _ = run(name, saving("ends", save_on_train_epoch_end=at_epoch_end or name == "own loader"))
    checkpoints = list(Path("ends").iterdir())
    assert len(checkpoints) == 4
    for path in checkpoints:
        assert same_weights(run(name, ckpt_path=path)[0], whole), path


@pytest.mark.parametrize("name", ["classifier", "own loader"])
def test_a_run_cut_short_by_max_steps_does_too(name):
    whole, fitter = run(name)
    for step in range(1, fitter.global_step):
        run(name, max_steps=step)[1].save_checkpoint("cut.ckpt")
        assert same_weights(run(name, ckpt_path="cut.ckpt")[0], whole), step


@pytest.mark.parametrize(
    "options", [{"accumulate_grad_batches": 2}, {"limit_train_batches": 3}, {"val_check_interval": 2}]
)
def test_resume_holds_under_other_trainer_options(options):
    whole, _ = run("classifier", saving("steps", every_n_train_steps=1), **options)
    for path in Path("steps").iterdir():
        assert same_weights(run("classifier", ckpt_path=path, **options)[0], whole), path


def test_resume_holds_with_workers_that_prefetch_and_augment():
    def fit(*callbacks, **options):
        model = Mine(small_net(dropout=0.3))
        data = ImbalancedDataModule.from_datasets(Augmented(True), batch_size=8, num_workers=2, seed=1)
        trainer(paper(), *callbacks, max_epochs=2).fit(model, data, **options)
        return model

    assert same_weights(fit(saving("steps", every_n_train_steps=5)), fit(ckpt_path="steps/step=5.ckpt"))


def test_an_unseeded_run_resumes_on_its_own_split():
    def fit(seed, *callbacks, **options):
        model = ImbalancedClassifier(effort="fast", members=1)
        torch.manual_seed(seed)
        trainer(paper(), *callbacks, max_epochs=3).fit(model, ImbalancedDataModule(table(600), "churn"), **options)
        return model

    whole, resumed = fit(1, saving("steps", every_n_train_steps=5)), fit(2, ckpt_path="steps/step=5.ckpt")
    assert predict(whole, table()).equals(predict(resumed, table()))


def test_an_unseeded_run_with_tallies_does_too():
    whole, resumed = ImbalancedClassifier(effort="fast"), ImbalancedClassifier(effort="fast")
    trainer(saving("steps", every_n_epochs=1), max_epochs=3).fit(whole, shops(None))
    trainer(max_epochs=3).fit(resumed, shops(None), ckpt_path=min(Path("steps").iterdir()))
    assert whole.net.live.target_encoder.gain.any() and same_weights(resumed, whole)


def test_a_checkpoint_from_other_data_is_refused():
    run("classifier", max_epochs=1)[1].save_checkpoint("arrays.ckpt")
    other = ImbalancedDataModule.from_arrays(*skewed(40, (0.7, 0.3), seed=5), batch_size=8, seed=1)
    with pytest.raises(UsageError, match="other data"):
        trainer(paper(), max_epochs=2).fit(classifier(), other, ckpt_path="arrays.ckpt")

    run("own loader", max_epochs=1)[1].save_checkpoint("loader.ckpt")
    fewer = torch.utils.data.Subset(Augmented(False), range(20))
    with pytest.raises(UsageError, match="other data"):
        trainer(paper(), max_epochs=2).fit(
            Mine(small_net()), DataLoader(fewer, 8, sampler=BSBSSampler(fewer)), ckpt_path="loader.ckpt"
        )
