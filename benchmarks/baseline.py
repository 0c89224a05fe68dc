"""Plain Lightning, and timing against it."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from statistics import median

import torch
from lightning.pytorch import Trainer
from torch.utils.data import DataLoader, TensorDataset

from lightning_bsbs import BSBSCallback
from lightning_bsbs.cli.check import Plain
from lightning_bsbs.compare.contest import BestOutcomes
from lightning_bsbs.data import builtin
from lightning_bsbs.nets import MLP, DataSummary
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.quiet import quietly


@contextmanager
def default_trainer(**options):
    """A Trainer with its defaults, whose files and progress bar go nowhere."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Path(os.devnull).open("w") as sink,
        redirect_stdout(sink),
        redirect_stderr(sink),
        quietly(),
    ):
        yield Trainer(default_root_dir=folder, **options)


def contest(model, data, selections, patience=None, **options):
    """Train one set-up for each of the selections, in one stack."""
    selection = BSBSCallback.together([BSBSCallback(**own) for own in selections])
    with quietly() as quiet:
        fit(
            model,
            data,
            selection,
            result := BestOutcomes(data, len(selection.rules), patience),
            devices=1,
            **quiet | options,
        )
    return result


def plain_fit(x, y, epochs, net=None, batch_size=64, **options):
    net = MLP().build(DataSummary([x.shape[1]], 2)) if net is None else net
    with default_trainer(max_epochs=epochs, **options) as trainer:
        trainer.fit(Plain(net), DataLoader(TensorDataset(x, y), batch_size, shuffle=True))


def adult():
    """The paper's Adult rows: all of its training file, and 2,000 of its test file to validate on."""
    parts = builtin.load("adult")
    x, held = (torch.tensor(parts[split].x).float() for split in ("train", "test"))
    y, truth = (torch.tensor((parts[split].y == ">50K").to_numpy()).long() for split in ("train", "test"))
    low, high = x.aminmax(dim=0)
    return (x - low) / (high - low), y, (((held - low) / (high - low))[:2000], truth[:2000])


def clock():
    """Seconds on the wall. With `BSBS_CLOCK=cpu`, for a busy machine, those of this process and its ended children."""
    return sum(os.times()[:4]) if os.environ.get("BSBS_CLOCK") == "cpu" else time.perf_counter()


def alternate(jobs, pairs=3):
    """Each job's seconds in each of several turns. The median leaves out a first turn that had to warm up."""
    seconds = {name: [] for name in jobs}
    for _ in range(pairs):
        for name, job in jobs.items():
            start = clock()
            job()
            seconds[name].append(clock() - start)
    return seconds


def command(*args, **environment):
    """Run `bsbs` in a process of its own. Returns its seconds."""
    start = clock()
    words = [sys.executable, "-m", "lightning_bsbs", *map(str, args)]
    subprocess.run(words, stdout=subprocess.DEVNULL, env=os.environ | environment, check=True)
    return clock() - start


def ratio(seconds, one, other):
    return median(a / b for a, b in zip(seconds[one], seconds[other], strict=True))
