"""Running a comparison: plan the stacks, spread them over cores or GPUs, and go on where a stopped run ended."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from lightning_bsbs.columns.base import Dense
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.compare.cells import CellResult, Stack, stackable, store, stored
from lightning_bsbs.compare.checksums import config_text
from lightning_bsbs.compare.encoding import EncoderChoices
from lightning_bsbs.compare.folder import claimed
from lightning_bsbs.compare.folds import outer_folds
from lightning_bsbs.compare.grid import Options, default_grid, remedies_of, with_baselines
from lightning_bsbs.compare.outputs import write_outputs
from lightning_bsbs.compare.ranking import verdict
from lightning_bsbs.compare.workers import Cluster, Machine, SharedInputs
from lightning_bsbs.data.near_copies.groups import with_near_copies
from lightning_bsbs.data.sources import mark_copies, read_all, read_held_out, read_labels, sources_of
from lightning_bsbs.data.time_column import with_time
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.migrations.comparisons import READING
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.table import Table
from lightning_bsbs.support.console import say
from lightning_bsbs.support.progress import progress
from lightning_bsbs.target.decision import Aim
from lightning_bsbs.target.metrics import HEADLINE
from lightning_bsbs.training.module import ImbalancedClassifier
from lightning_bsbs.training.recipe import default_network

STACK_ROWS = 10_000_000
"""The most rows, over all set-ups, whose plans and losses one stack may hold."""
MOST_STACKED = 32


def compare(
    data: Options,
    output: str | os.PathLike[str],
    model: Options | None = None,
    grid: Options | list[Options] | None = None,
    folds: int = 5,
    seeds: Sequence[int] = (0,),
    metric: str | None = None,
    max_epochs: int | None = None,
    jobs: int | None = None,
    accelerator: str = "auto",
    cluster: str | None = None,
) -> pd.DataFrame:
    """Cross-validate remedies against plain training, write the report, and return the ranking.

    Args:
        data: The options of `ImbalancedDataModule`.
        output: The folder for the results. Run again with the same one to continue.
        model: The options of `ImbalancedClassifier` that all set-ups share.
        grid: Axes, each with its values, or a list of such grids. By default about twenty remedies.
        folds: The number of outer folds. 1 scores on the data's own test part instead.
        seeds: Each set-up trains once on each fold with each seed. The first also deals the folds.
        metric: What to rank by. By default the model's aim, or average precision where that is no metric.
        max_epochs: Train this long, in place of stopping early.
        jobs: Stacks that train at once. By default one for each core; on each GPU, up to eight of a table's or one
            of images.
        accelerator: cpu, cuda, or auto for GPUs where there are some.
        cluster: The address of a Dask scheduler, whose workers then train the stacks.
    """
    require(isinstance(data, Mapping), "data", type(data).__name__, "a dict of ImbalancedDataModule's options")
    model, folder = dict(model or {}), Path(output)
    aim = Aim.of(model.get("aim"), model.get("costs")).name
    metric = metric or (aim if aim in HEADLINE else "cost" if aim == "costs" else "average_precision")
    require(metric != "cost" or "costs" in model, "--metric", metric, "used with --model.costs")
    require(1 <= folds <= 100, "--folds", folds, "from 1 to 100")
    require(0 < len(seeds) == len(set(seeds)) and min(seeds) >= 0, "--seeds", seeds, "different numbers of 0 or more")
    require(jobs is None or jobs >= 1, "--jobs", jobs, "at least 1")
    require(max_epochs is None or max_epochs >= 1, "--max_epochs", max_epochs, "at least 1")
    require(accelerator in ("auto", "cpu", "cuda"), "--accelerator", accelerator, "auto, cpu or cuda")
    gpus = 0 if accelerator == "cpu" else torch.cuda.device_count()
    remote = None if cluster is None else Cluster(cluster)
    require(not (remote and jobs), "--jobs", jobs, "left out beside --cluster, where each worker trains one stack")
    allowed = gpus > 0 or accelerator != "cuda" or remote is not None
    require(allowed, "--accelerator", accelerator, "cpu on a machine without a GPU")

    options = DataOptions(**data)
    options.refuse(["test_size", "seed"], "in a comparison, which has folds and seeds of its own")
    options.refuse(["slices"], "in a comparison")
    given = sources_of(options)
    require(folds > 1 or "test" in given, "--folds", folds, "at least 2 for data without a test part")
    table = read_all(options, "A comparison")[0]
    sources = {"train": table} | {
        split: read_held_out(source, options)
        for split, source in given.items()
        if split == "val" or (split == "test" and folds == 1)  # a winner must not be chosen on the user's test rows
    }
    target, labels = read_labels(table, None, options, needed=True)
    allowed = metric in (*target.metrics, "loss", "cost")
    require(allowed, "--metric", metric, f"one of {', '.join(target.metrics)}, loss or cost")
    copies, labels = mark_copies(table, target, labels, options), labels.copy()
    labels[copies] = -1
    y = target.classes_of(labels)
    options.device = torch.device("cuda" if gpus else "cpu")
    table = with_near_copies(with_time(table, y, options), options, _needs(model, table, options))
    say(*table.notes, *([f"{copies.sum():,} rows are copies of other rows, and count once."] if copies.any() else []))
    splits: list[Any] = (
        outer_folds(table, target, labels, folds, table.gap(options.gap), seeds[0]) if folds > 1 else [None]
    )
    shared = _encoder_for(model, table, options)
    in_memory = table.kind != "dataset" and not (table.image_column and shared.standalone)
    is_table = in_memory and (table.kind != "array" or table.array.ndim == 2)
    encoded = ", ".join(one.method for one in shared.columns if isinstance(one, Dense) and not shared.standalone)
    quick = _quick(model) if is_table and model.get("net") is None else {}
    effort = model.get("effort")
    if quick and not encoded:  # for texts and images it also chooses how they are encoded
        model.pop("effort", None)
    model |= quick
    asked = remedies_of(default_grid(not in_memory, len(table), target) if grid is None else grid, data, model)
    for remedy in asked:
        settings = ImbalancedClassifier(**remedy.model).settings
        target.refuse(remedy.data.get("resampler"), settings.loss, settings.ensemble)
    remedies = with_baselines(asked)
    members: Any = model.get("members") or 1
    most = max(1, min(MOST_STACKED, STACK_ROWS // len(table) // members)) if is_table else 1
    encoders = {repr(model.get("net")): shared}
    for remedy in remedies:
        if (net := repr(remedy.model.get("net"))) not in encoders:
            encoders[net] = _encoder_for(remedy.model, table, options)
    stacks = [
        Stack(group, fold, seed, EncoderChoices.of(encoders[repr(group[0].model.get("net"))]))
        for group in stackable(remedies, most)
        for fold in range(len(splits))
        for seed in seeds
    ]

    workers = remote or (Machine(jobs) if jobs else Machine.fitting(gpus, is_table))
    handling = {}
    if table.weights is not None or copies.any():
        handling["treatment of weights and copies"] = "counted"
    if encoded:
        handling[READING] = encoded
    study = SharedInputs(sources | {"train": table}, splits, max_epochs, accelerator)
    changed = bool(encoded) or table.times is not None or table.groups is not sources["train"].groups
    with claimed(folder, sources, config_text(asked, folds, list(seeds), max_epochs), handling):
        for encoder, own in product(encoders.values(), sources.values()):
            if encoder.embeddings and not remote:  # so that every cell finds its texts and images in the cache
                encoder.encode(encoder.bind(own, options.reading), options)
        records = _train(stacks, study, workers, folder / "cells", changed)
        path = data.get("path")
        title = Path(path).name if isinstance(path, str | os.PathLike) else data.get("dataset") or "your data"
        ranking = write_outputs(folder, title, remedies, records, metric, max_epochs, quick, effort)
    failed = [record for record in records if record["error"]]
    if len(failed) == len(records):
        raise UsageError(f"Every cell failed. The first: {failed[0]['error']}")
    say(*verdict(ranking, metric))
    if failed:
        say(f"{len(failed)} cells failed. The first, {failed[0]['remedy']}: {failed[0]['error']}")
    return ranking


def _encoder_for(model: Options, table: Table, options: DataOptions) -> Encoder:
    """The encoder that a model with these options would fit to the whole table on this machine."""
    return Encoder.fit(FitContext(table, options, _needs(model, table, options)))


def _needs(model: Options, table: Table, options: DataOptions) -> Needs:
    settings = ImbalancedClassifier(net=model.get("net"), encoder=model.get("encoder")).settings
    needs = Needs(settings.network, settings.encoders, model.get("effort", "normal"), say)
    return replace(needs, network=needs.network or default_network(FitContext(table, options, needs)))


def _quick(model: Options) -> Options:
    """The model options that make the default network cheap enough for a grid, unless the user asks for more."""
    net = {"class_path": "TableNet", "init_args": {"effort": model.get("effort", "fast")}}
    return {"net": net} if "members" in model else {"net": net, "members": 1}


def _train(
    stacks: list[Stack], study: SharedInputs, workers: Machine | Cluster, folder: Path, changed: bool
) -> list[CellResult]:
    """The records of all cells, stored or trained now. `changed` says that format 2 treated this data otherwise."""
    records: list[CellResult] = []
    bundles: dict[str, list[Stack]] = {}
    for index, stack in enumerate(stacks):
        found = [stored(file) for file in stack.files(folder)]
        if all(found):
            records += filter(None, found)
        else:  # stacks with one resampling go to one worker, so that it is computed once
            resampler = stack.remedies[0].data.get("resampler")
            bundles.setdefault(repr((resampler, stack.fold, stack.seed) if resampler else index), []).append(stack)
    if bundles and changed and any(record["format"] < 3 for record in records):
        raise UsageError(
            f"The finished cells in {folder.parent} are of a release that treated rows in time, texts and photos in "
            "another way, so new ones cannot be ranked beside them. Name another --output."
        )
    if any(record["format"] == 1 for record in records):
        bundles = {key: [stack.as_in_format_1() for stack in bundle] for key, bundle in bundles.items()}
    total, before = sum(len(stack.remedies) for stack in stacks), len(records)
    print(
        f"{before} of {total} cells are done already." if before else f"There are {total} cells to train.", flush=True
    )
    ordered = sorted(bundles.values(), key=lambda bundle: (bundle[0].fold, bundle[0].seed))
    with progress("Training") as reach:
        for finished in workers.run(study, ordered) if ordered else ():
            for record in finished:
                store(record, folder)
            records += finished
            reach((len(records) - before) / (total - before))
    return records
