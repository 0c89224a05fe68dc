"""The engine against plain Lightning, on the paper's Adult network: `python -m benchmarks.speed [PART ...]`."""

import argparse
import tempfile
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from torch.utils.data import ConcatDataset, DataLoader, Subset, TensorDataset

from benchmarks import features
from benchmarks.baseline import adult, alternate, default_trainer, plain_fit, ratio
from lightning_bsbs import BSBSCallback, BSBSSampler, ImbalancedClassifier, ImbalancedDataModule
from lightning_bsbs.nets import MLP, DataSummary
from lightning_bsbs.selection import BSBS
from lightning_bsbs.selection.schedule import Member, Schedule


class Batches:
    """A dataset of one's own that fetches whole batches."""

    def __init__(self, x, y):
        self.x, self.y = x, y

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row], self.y[row]

    def __getitems__(self, rows):
        index = torch.from_numpy(np.array(rows))
        return self.x.index_select(0, index), self.y.index_select(0, index)


DATASETS = {
    "TensorDataset": TensorDataset,
    "Subset": lambda x, y: Subset(TensorDataset(x, y), np.random.default_rng(0).permutation(len(x)).tolist()),
    "ConcatDataset": lambda x, y: ConcatDataset(map(TensorDataset, x.chunk(3), y.chunk(3), strict=True)),
    "__getitems__": Batches,
}


def own_loader_fit(x, y, val, epochs):
    train, net = TensorDataset(x, y), MLP().build(DataSummary([x.shape[1]], 2))
    loaders = DataLoader(train, 64, sampler=BSBSSampler(train)), DataLoader(TensorDataset(*val), 64)
    with default_trainer(max_epochs=epochs, callbacks=[BSBSCallback(k=0.2)]) as trainer:
        trainer.fit(ImbalancedClassifier(net), *loaders)


def our_fit(x, y, val, selection, epochs, dataset=None, **model):
    if dataset:
        data = ImbalancedDataModule.from_datasets(dataset(x, y), dataset(*val), batch_size=64, verbose=False)
    else:
        data = ImbalancedDataModule.from_arrays(x, y, val=val, batch_size=64, verbose=False)
    with default_trainer(max_epochs=epochs, callbacks=[BSBSCallback(**selection)]) as trainer:
        trainer.fit(ImbalancedClassifier(MLP(), **model), data)


def training(x, y, val, epochs):
    jobs = {
        "plain Lightning": lambda: plain_fit(x, y, epochs),
        "own loader": lambda: own_loader_fit(x, y, val, epochs),
        "bag of ten": lambda: our_fit(x, y, val, {"k": 0}, epochs, ensemble="Bagging"),
    }
    for name, dataset in {"arrays": None, **DATASETS}.items():
        jobs[name] = partial(our_fit, x, y, val, {"k": 0.2}, epochs, dataset=dataset)
        jobs[f"{name}, 13 members"] = partial(jobs[name], members=13)
    seconds = alternate(jobs)
    for name in jobs:
        speed = (13 if name.endswith("13 members") else 1) * ratio(seconds, "plain Lightning", name)
        print(f"{name}: {median(seconds[name]):.1f} s, {speed:.2f}x plain Lightning's speed")


def selection(x, y, val):
    """A few percent drown in the noise of a machine, so this takes many short turns."""
    rules = {"k 0": {"k": 0}, "BSBS-R": {"k": 0.2}, "NBSBS-R": {"k": 0.2, "noise": 0.2}, "self-tuning": {}}
    seconds = alternate({name: partial(our_fit, x[:8000], y[:8000], val, rule, 6) for name, rule in rules.items()}, 15)
    for name in list(rules)[1:]:
        print(f"{name}: {100 * (ratio(seconds, name, 'k 0') - 1):+.1f}% over k 0")


def costs(rows=5000):
    """Two costly fits of `features`, beside its plain one."""
    with tempfile.TemporaryDirectory() as scratch:
        features.make(rows, folder := Path(scratch, "orders"))
        fits = {name: features.FITS[name] for name in ("CSV", "30 classes", "submodular selection")}
        fits = {name: own | {"data": features.data_options(folder, own.get("data", {}))} for name, own in fits.items()}
        seconds = alternate({name: partial(features.python_fit, **own) for name, own in fits.items()})
    for name in fits:
        print(f"{name}: {median(seconds[name]):.1f} s, {ratio(seconds, name, 'CSV'):.2f}x")


def planning(rows=10_000_000):
    schedule = Schedule([Member(np.arange(rows), 0)], [BSBS()], length=rows, step=64)
    schedule.last[:] = np.random.default_rng(0).exponential(size=rows)

    def plan():
        schedule.advance()
        schedule.plan()

    seconds = alternate({"plan": plan, "randperm": lambda: torch.randperm(rows)}, pairs=5)
    state = schedule.state_dict()
    size = sum(value.nbytes for value in [*state.values(), *state["histories"][0].values()] if torch.is_tensor(value))
    times = ratio(seconds, "plan", "randperm")
    print(f"planning {rows:,} rows: {times:.2f}x torch.randperm, {size / rows:.0f} bytes a row")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--epochs", type=int, default=5, help="of the part training")
    args, data = parser.parse_args(), adult()
    our_fit(*data, {}, epochs=1)
    parts = {
        "training": partial(training, *data, args.epochs),
        "selection": partial(selection, *data),
        "costs": costs,
        "planning": planning,
    }
    for name in args.parts or parts:
        parts[name]()
