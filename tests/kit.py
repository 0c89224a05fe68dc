"""Small data, modules and Trainers that the tests share."""

import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback, LightningModule, Trainer
from torch import nn
from torch.utils.data import BatchSampler, TensorDataset

from lightning_bsbs import log_losses
from lightning_bsbs.__main__ import main
from lightning_bsbs.read.chunks import read_chunks, within_size_limit
from lightning_bsbs.read.frames import joined
from lightning_bsbs.read.source import read_tables
from lightning_bsbs.read.table import Table

ROOT = Path(__file__).parents[1]
QUICK = ("--model.net", "MLP", "--model.lr", "0.01", "--trainer.max_epochs", "4")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
"""Where the tests in one process train."""


def skewed(rows=400, shares=(0.9, 0.1), width=4, apart=2.0, seed=0):
    """Overlapping Gaussian classes."""
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.searchsorted(np.cumsum(shares), (np.arange(rows) + 0.5) / rows))
    return (rng.normal(size=(rows, width)) + apart * np.eye(len(shares), width)[y]).astype(np.float32), y


def table(rows=400, seed=0, labels=("stay", "leave"), shares=(0.85, 0.15)):
    x, y = skewed(rows, shares, 3, seed=seed)
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(x.round(3).astype(float), columns=["a", "b", "c"])
    frame["plan"] = np.where(rng.random(rows) < 0.3 + 0.3 * (y > 0), "monthly", rng.choice(["yearly", "trial"], rows))
    frame.insert(0, "customer", [f"C{seed}-{row:05}" for row in range(rows)])
    return frame.assign(churn=np.array(labels)[y])


def read_table(*args, **options):
    return joined([block.frame for block in within_size_limit(read_chunks(*args, **options))])


def read(*args, **options):
    return Table.joined(list(read_tables(*args, **options, whole=True)))


def numbered(rows):
    """A dataset whose one feature is the row's own index."""
    return TensorDataset(torch.arange(rows).float()[:, None], (torch.arange(rows) % 5 == 0).long())


def small_net(width=4, classes=2, dropout=0.0, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(width, 8), nn.ReLU(), nn.Dropout(dropout), nn.Linear(8, classes))


def trainer(*callbacks, **options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "num_sanity_val_steps": 0}
    saves = any(hasattr(callback, "best_model_path") for callback in callbacks)
    return Trainer(
        callbacks=list(callbacks),
        **{"accelerator": DEVICE, "devices": 1, "enable_checkpointing": saves, **quiet, **options},
    )


class Mine(LightningModule):
    """A user's own module."""

    def __init__(self, net):
        super().__init__()
        self.net = net

    def training_step(self, batch, batch_idx):
        x, y = (batch["x"], batch["label"]) if isinstance(batch, dict) else batch
        return log_losses(self, F.cross_entropy(self.net(x), y, reduction="none"))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.01)


class OneCycle(Mine):
    def configure_optimizers(self):
        adam = torch.optim.AdamW(self.parameters())
        cycle = torch.optim.lr_scheduler.OneCycleLR(adam, 0.1, total_steps=self.trainer.estimated_stepping_batches)
        return [adam], [{"scheduler": cycle, "interval": "step"}]


class Indexed(Mine):
    """On `numbered` rows, each row's loss is its index."""

    def __init__(self):
        super().__init__(nn.Linear(1, 1))

    def training_step(self, batch, batch_idx):
        x = batch["x"] if isinstance(batch, dict) else batch[0]
        return log_losses(self, x[:, 0] + 0 * self.net(x)[:, 0])


class Pooled:
    """Length bucketing, where a row's length is its index: sorts a pool of five batches, and shuffles those."""

    def __init__(self, source):
        self.source = source

    def __iter__(self):
        for pool in BatchSampler(self.source, 20, drop_last=False):
            batches = list(self.cut(sorted(pool)))
            yield from random.sample(batches, len(batches))

    def cut(self, rows):
        return BatchSampler(rows, 4, drop_last=False)


class Budget(Pooled):
    """Longer rows make smaller batches."""

    def cut(self, rows):
        while rows:
            size = 6 - min(rows[0] // 8, 4) - rows[0] % 2
            yield rows[:size]
            rows = rows[size:]


class Watch(Callback):
    """Keeps the inputs of each epoch, as the step got them."""

    def __init__(self):
        self.epochs = {}

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        x = batch["x"] if isinstance(batch, dict) else batch[0]
        self.epochs.setdefault(trainer.current_epoch, []).append(x.cpu().clone())

    def rows(self, epoch):
        return torch.cat(self.epochs[epoch])[:, 0].long().tolist()


def same_weights(one, other):
    one, other = (model if isinstance(model, dict) else model.state_dict() for model in (one, other))
    names = [name for name in one if name.startswith("net.")]
    return names and one.keys() == other.keys() and all(torch.equal(one[name], other[name]) for name in names)


def bsbs(*args):
    """The command line, in this process. Returns its exit status."""
    return main([str(arg) for arg in args])


def fit(root, *args):
    """`bsbs fit`, which must succeed. Returns the run folder."""
    quiet = "--trainer.default_root_dir", root, "--trainer.enable_progress_bar", "false"
    assert bsbs("fit", *quiet, "--trainer.accelerator", DEVICE, "--trainer.devices", 1, *args) == 0
    return latest_run(root)


def predicted(run, frame, *args):
    frame.to_csv("new.csv", index=False)
    options = "--data.path", "new.csv", "--output", "out.csv", "--overwrite", "true"
    assert bsbs("predict", "--ckpt_path", run / "checkpoints/best.ckpt", *options, *args) == 0
    return pd.read_csv("out.csv", dtype={"customer": str})


def latest_run(root):
    return max(Path(root, "lightning_logs").iterdir(), key=lambda path: int(path.name.split("_")[1]))


def start(*args, **options):
    """Python in a process of its own."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("PL_")}
    env |= {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(ROOT), "MASTER_PORT": str(free_port()), **options.pop("env", {})}
    command = [sys.executable, *map(str, args)]
    return subprocess.Popen(command, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options)


def finish(process, status=0, seconds=240):
    try:
        output = process.communicate(timeout=seconds)[0]
    finally:
        process.kill()
    assert status is None or process.returncode == status, output
    return output


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
