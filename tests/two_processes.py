"""Runs in each of two processes under torchrun, and stores what it saw for `test_processes.py`."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback, BSBSSampler, ImbalancedClassifier, ImbalancedDataModule, predict
from lightning_bsbs.ensembles import RUSBoost
from lightning_bsbs.resampling import VAEOverSampler
from tests.kit import Budget, Indexed, Mine, Watch, numbered, same_weights, skewed, small_net, trainer
from tests.tagged import tagged

TWO = {"strategy": "ddp", "devices": 1, "num_nodes": 2}
SET_UPS = {
    "BSBS with noise": ({}, {}, {"k": 0.2, "noise": 0.3}),
    "members": ({"members": 3}, {"resampler": "SMOTE"}, {}),
    "generative": ({}, {"resampler": VAEOverSampler(steps=20)}, {"k": 0.1}),
    "boosting": ({"ensemble": RUSBoost(rounds=2), "loss": "LDAM"}, {}, {"rule": "InfoBatch"}),
    "bagging": ({"ensemble": "EasyEnsemble"}, {}, {"rule": "ClassBalanced"}),
    "submodular": ({}, {}, {"rule": "Submodular"}),
    "in time": ({"members": 5}, {"time": "day"}, {"k": 0.1}),
    "history": ({"net": "MLP"}, {"time": "day", "entity": "shop", "delay": 2}, {"k": 0.1}),
    "weights": ({}, {"weights": 1 + np.arange(103) % 3}, {"k": 0}),
    "several labels": ({"net": "MLP", "members": 3, "loss": "Asymmetric"}, {"resampler": "ROS"}, {"k": 0.1}),
}


def set_up(name, batch_size, **processes):
    """The probabilities and validation metrics of a run in float64."""
    model, data, selection = SET_UPS[name]
    x, y = tagged(103)[:2] if name == "several labels" else skewed(103, (0.75, 0.25))
    model = ImbalancedClassifier(**{"net": small_net(), "lr": 0.01, **model})
    fitter = trainer(BSBSCallback(**selection), max_epochs=4, precision="64-true", **processes)
    x = pd.DataFrame(x).add_prefix("x").assign(day=range(103)) if "time" in data else x
    x = x.assign(shop=np.arange(103) % 7) if "entity" in data else x
    fitter.fit(model, ImbalancedDataModule.from_arrays(x, y, batch_size=batch_size, seed=3, **data))
    metrics = {name: value.item() for name, value in fitter.callback_metrics.items() if name.startswith("val/")}
    return predict(model, x, history="none" if "entity" in data else None).p_1.tolist(), metrics


def own_loader(*callbacks, ckpt_path=None, **processes):
    """The rows of each epoch in this process."""
    watch, rows = Watch(), numbered(51)
    fitter = trainer(BSBSCallback(k=0.2), watch, *callbacks, max_epochs=2, **processes)
    fitter.fit(Indexed(), DataLoader(rows, 4, sampler=BSBSSampler(rows)), ckpt_path=ckpt_path)
    return {epoch: watch.rows(epoch) for epoch in watch.epochs}


def one_test_row(**processes):
    """A process is left without a row."""
    data = ImbalancedDataModule.from_arrays(*skewed(), test=(np.ones((1, 4)), [1]), seed=0)
    return trainer(**processes).test(ImbalancedClassifier(small_net()), data, verbose=False)[0]


def bucketed(*callbacks, ckpt_path=None, **processes):
    """The batches of each epoch in this process, and each row's recorded loss."""
    watch, rows, selection = Watch(), numbered(51), BSBSCallback(k=0.2)
    fitter = trainer(selection, watch, *callbacks, max_epochs=2, **processes)
    fitter.fit(Indexed(), DataLoader(rows, batch_sampler=Budget(BSBSSampler(rows, seed=2))), ckpt_path=ckpt_path)
    batches = {epoch: [batch[:, 0].long().tolist() for batch in seen] for epoch, seen in watch.epochs.items()}
    return batches, selection.steps.schedule.last.tolist()


def bucketed_model(*callbacks, ckpt_path=None):
    rows, model = TensorDataset(*map(torch.from_numpy, skewed(30, (0.7, 0.3)))), Mine(small_net(dropout=0.3))
    loader = DataLoader(rows, batch_sampler=Budget(BSBSSampler(rows, seed=1)))
    trainer(BSBSCallback(noise=0.2), *callbacks, max_epochs=3, **TWO).fit(model, loader, ckpt_path=ckpt_path)
    return model


def resumes(fit, folder):
    whole = fit(every_step(folder))
    return [same_weights(fit(ckpt_path=path), whole) for path in sorted(Path(folder).iterdir())]


def plain_loaders(**processes):
    loader = DataLoader(TensorDataset(*map(torch.from_numpy, skewed(21, (0.6, 0.4)))), 4)
    return trainer(**processes).test(ImbalancedClassifier(small_net()), loader, verbose=False)[0]


def resumable(*callbacks, ckpt_path=None):
    model = ImbalancedClassifier(small_net(dropout=0.3), lr=0.01)
    data = ImbalancedDataModule.from_arrays(*skewed(44, (0.7, 0.3)), batch_size=4, seed=1)
    fitter = trainer(BSBSCallback(k=0.25, reenter_after=1, noise=0.3), *callbacks, max_epochs=3, **TWO)
    fitter.fit(model, data, ckpt_path=ckpt_path)
    return model


def every_step(folder):
    return ModelCheckpoint(folder, "{step}", every_n_train_steps=1, save_top_k=-1)


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    torch.distributed.init_process_group("gloo")  # which, unlike NCCL, lets two processes share a GPU
    torch.manual_seed(rank)  # the processes have to agree on a seed by themselves
    seen = {
        "own loader": own_loader(every_step("two"), **TWO),
        "from one": own_loader(ckpt_path="one/step=9.ckpt", **TWO),
        "one test row": one_test_row(**TWO),
        "plain loaders": plain_loaders(**TWO),
        **{name: set_up(name, 8, **TWO) for name in SET_UPS},
        "resumed": resumes(resumable, "steps"),
        "bucketed": bucketed(every_step("two bucketed"), **TWO),
        "bucketed and resumed": resumes(bucketed_model, "bucketed steps"),
    }
    torch.save(seen, f"seen{rank}.pt")
