"""A cell is one remedy on one fold with one seed. Cells train in stacks, and each is kept as a file."""

import hashlib
import json
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing import current_process
from pathlib import Path
from typing import Any

import numpy as np
import torch

from lightning_bsbs.compare.contest import BestOutcomes
from lightning_bsbs.compare.encoding import CellData, EncoderChoices
from lightning_bsbs.compare.grid import Remedy
from lightning_bsbs.errors import UsageError
from lightning_bsbs.nets import TableNet, network_of
from lightning_bsbs.report.curves import calibration, precision_recall
from lightning_bsbs.selection import Submodular
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.fit import fit
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.quiet import quietly

FORMAT = 3
CellResult = dict[str, Any]
"""The result of one cell, as its JSON file holds it."""


@dataclass(frozen=True)
class Stack:
    """Remedies that differ only in selection, and so train as one model's members, on one fold with one seed."""

    remedies: list[Remedy]
    fold: int
    seed: int
    encoding: EncoderChoices

    def files(self, folder: Path) -> list[Path]:
        return [cell_file(folder, one.name, self.fold, self.seed) for one in self.remedies]

    def as_in_format_1(self) -> Stack:
        """This stack with the `TableNet` that folders of format 1 used, so that old and new cells compare."""
        model = self.remedies[0].model
        net = network_of(model.get("net"))
        if not isinstance(net, TableNet):
            return self
        model = {**model, "net": replace(net, crosses=0, screening=False)}
        return replace(self, remedies=[replace(one, model=model) for one in self.remedies])


def stackable(remedies: Sequence[Remedy], most: int) -> Iterator[list[Remedy]]:
    """Groups of at most `most` remedies that share their rows, network, loss and any noise."""
    groups: dict[str, list[Remedy]] = {}
    selections = [BSBSCallback(**remedy.bsbs) for remedy in remedies]
    usual = next((selection.noise for selection in selections if selection.noise), None)
    for remedy, selection in zip(remedies, selections, strict=True):
        alone = isinstance(selection.rules[0], Submodular) and remedy.name  # its probe runs every member
        # The rows travel to a worker once, and not with each stack.
        remedy = replace(remedy, data={k: v for k, v in remedy.data.items() if not k.endswith("path")})
        options = (sorted(own.items()) for own in (remedy.data, remedy.model))
        groups.setdefault(repr((*options, selection.noise or usual, alone)), []).append(remedy)
    for group in groups.values():
        yield from (group[low : low + most] for low in range(0, len(group), most))


def stored(file: Path) -> CellResult | None:
    """The record in a cell's file. None if it is missing, damaged or failed, so that the cell is to be trained."""
    try:
        record = json.loads(file.read_text())
        return None if record["error"] else record
    except OSError, ValueError, KeyError, TypeError:
        return None


def store(record: CellResult, folder: Path) -> None:
    """Write a cell's record to its file in the folder."""
    with replacing(cell_file(folder, record["remedy"], record["fold"], record["seed"])) as draft:
        draft.write_text(json.dumps(record))


def cell_file(folder: Path, remedy: str, fold: int, seed: int) -> Path:
    """The file of one cell. The remedy's name is hashed, since it may hold any character."""
    return folder / f"{hashlib.sha256(remedy.encode()).hexdigest()[:16]}_{fold}_{seed}.json"


def train_stacks(
    stacks: Sequence[Stack], sources: dict[str, Any], split: np.ndarray | None, **run: Any
) -> list[CellResult]:
    """Train stacks of one fold. A failure becomes its cells' `error`."""
    if split is not None:
        sources = sources | {"train": replace(sources["train"], preset=split)}
    return [
        {"format": FORMAT, "remedy": remedy.name, "fold": stack.fold, "seed": stack.seed, **result}
        for stack in stacks
        for remedy, result in zip(stack.remedies, _attempt(stack, sources, run), strict=True)
    ]


def _attempt(stack: Stack, sources: dict[str, Any], run: dict[str, Any]) -> list[CellResult]:
    """A record for each remedy. If the stack fails, its remedies train one by one, so only the faulty one fails."""
    try:
        return _train(stack, sources, **run)
    except SystemExit as stop:  # Lightning's answer to Ctrl-C and SIGTERM
        raise KeyboardInterrupt from stop
    except Exception as error:
        if len(stack.remedies) == 1:
            return [_failure(error)]
    return [_attempt(replace(stack, remedies=[remedy]), sources, run)[0] for remedy in stack.remedies]


def _train(stack: Stack, sources: dict[str, Any], max_epochs: int | None, gpu: int | None) -> list[CellResult]:
    first = stack.remedies[0]
    torch.manual_seed(stack.seed)
    paths: dict[str, Any] = {"path": sources["train"], "val_path": sources.get("val"), "test_path": sources.get("test")}
    paths |= {"dataset": None, "seed": stack.seed, "verbose": False}
    if current_process().daemon:  # as Dask's workers are by default: it may start no processes to load images
        paths["num_workers"] = 0
    data = CellData(stack.encoding, first.data | paths)
    selection = BSBSCallback.together([BSBSCallback(**remedy.bsbs) for remedy in stack.remedies])
    model = ImbalancedClassifier(**first.model)
    model.fine_tunes = False  # a cell would take many times as long
    contest, start = BestOutcomes(data, len(stack.remedies)), time.perf_counter()
    with quietly() as options:
        options |= {"accelerator": "cpu", "devices": 1} if gpu is None else {"accelerator": "cuda", "devices": [gpu]}
        fit(model, data, selection, contest, max_epochs=max_epochs, **options)
    shared = {
        "error": "",
        "seconds": (time.perf_counter() - contest.started) / len(stack.remedies),
        "preparing_seconds": contest.started - start,
        "notes": data.pools.notes,
    }
    names, results = data.prepared.fitted.target.names, [contest.results[index] for index in range(len(stack.remedies))]
    return [
        _scores(outcome, names) | shared | {"epochs": epochs, "curve": curve}
        for (outcome, epochs), curve in zip(results, contest.curves, strict=True)
    ]


def _scores(outcome: Outcome, names: list[Any]) -> CellResult:
    own, label = outcome.of_label(outcome.positive)
    curves = {"precision_recall": precision_recall, "calibration": calibration} if label in own.y else {}
    return {
        "scores": {f"test/{name}": value for name, value in outcome.score(names).items()},
        "by_class": {name: values.tolist() for name, values in outcome.by_class().items()},
        "positive": names[outcome.positive],
        **{name: np.round(curve(own, label), 5).tolist() for name, curve in curves.items()},
    }


def _failure(error: Exception) -> CellResult:
    return {"error": str(error) if isinstance(error, UsageError) else f"{type(error).__name__}: {error}"}
