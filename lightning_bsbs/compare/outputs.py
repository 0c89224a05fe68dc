"""What a comparison leaves in its folder."""

import os
import re
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import yaml

from lightning_bsbs import specs
from lightning_bsbs.compare.cells import CellResult
from lightning_bsbs.compare.grid import UNTOUCHED, Options, Remedy
from lightning_bsbs.compare.ranking import rank
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.read.output import write_table
from lightning_bsbs.selection import Noise
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.target.metrics import over_classes

COLUMNS = ["remedy", "fold", "seed", "epochs", "seconds", "preparing_seconds", "error"]
FULL_BAG = 20
"""The members of a bagged ensemble in `winner.yaml`: as many as the default fit has at most."""


def write_outputs(
    folder: Path,
    title: str,
    remedies: Sequence[Remedy],
    records: Sequence[CellResult],
    metric: str,
    max_epochs: int | None,
    quick: Options,
    effort: str | None,
) -> pd.DataFrame:
    """Write the tables, report, configs and TensorBoard logs, and return the ranking.

    `quick` has the model's options that only served to make the comparison quick.
    """
    from lightning_bsbs.compare.page import render

    order = {remedy.name: index for index, remedy in enumerate(remedies)}
    records = sorted(records, key=lambda record: (order[record["remedy"]], record["fold"], record["seed"]))
    scores = pd.DataFrame([_scores(record, records) for record in records])
    facts = pd.DataFrame(records).reindex(columns=COLUMNS)
    results = pd.concat([facts[COLUMNS[:3]], scores, facts[COLUMNS[3:]]], axis=1)
    write_table(results, folder / "results.csv")
    points = [
        {name: record[name] for name in COLUMNS[:3]} | point for record in records for point in record.get("curve", ())
    ]
    if points:
        write_table(pd.DataFrame(points), folder / "curves.csv")
    ranking = rank(results, metric, {remedy.name: remedy.against for remedy in remedies})
    with replacing(folder / "report.html") as draft:
        draft.write_text(render(title, remedies, records, results, ranking, metric), encoding="utf-8")
    plain = remedies[0]
    winner = next((remedies[order[name]] for name in ranking.index[ranking.clear.astype(bool)]), None)
    by_default = {name: value for name, value in plain.model.items() if name not in UNTOUCHED}
    winner = winner or replace(plain, name="plain `bsbs fit`, since nothing clearly wins", model=by_default, bsbs={})
    for file, remedy in (("baseline.yaml", plain), ("winner.yaml", winner)):
        _write_config(folder / file, _at_full_strength(remedy, quick, effort), max_epochs)
    _write_tensorboard(folder / "tensorboard", records, list(ranking.index))
    return ranking


def _scores(record: CellResult, records: Sequence[CellResult]) -> dict[str, float]:
    """A cell's scores. In means over classes, a class that its fold lacks gets its mean from the other folds."""
    if not np.isnan(record.get("by_class", {}).get("recall", 0)).any():
        return record.get("scores", {})
    folds = [one["by_class"] for one in records if one["remedy"] == record["remedy"] and "by_class" in one]
    filled = {
        name: pd.Series(own).fillna(pd.DataFrame([fold[name] for fold in folds]).mean()).to_numpy()
        for name, own in record["by_class"].items()
    }
    return record["scores"] | {f"test/{name}": value for name, value in over_classes(filled).items()}


def _at_full_strength(remedy: Remedy, quick: Options, effort: str | None) -> Remedy:
    """The remedy without the options that only made the comparison quick."""
    model = {name: value for name, value in remedy.model.items() if name not in quick or value != quick[name]}
    bag = model.get("ensemble") and specs.build(Ensemble, model["ensemble"], "ensemble")
    if "members" in quick and bag and bag.size:
        model["members"] = model.get("members") or max(bag.size, FULL_BAG)
    return replace(remedy, model=model | ({"effort": effort} if effort and "net" not in model else {}))


def _write_config(file: Path, remedy: Remedy, max_epochs: int | None) -> None:
    """Write a remedy as a config that `bsbs fit` reads from any folder. Python objects cannot be written."""
    data = {
        name: str(Path(value).expanduser().resolve())
        if name.endswith("path") and isinstance(value, str | os.PathLike)
        else value
        for name, value in remedy.data.items()
        if not name.endswith("path") or isinstance(value, str | os.PathLike)
    }
    config: dict[str, Any] = {"data": data, "model": remedy.model, "bsbs": dict(remedy.bsbs)}
    config |= {"mix": data.pop("mix")} if "mix" in data else {}
    if isinstance(noise := remedy.bsbs.get("noise"), Noise):
        config["bsbs"]["noise"] = vars(noise)
    config |= {"trainer": {"max_epochs": max_epochs}} if max_epochs else {}
    try:
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
    except yaml.YAMLError:
        text = "# Its options hold Python objects, which a config cannot.\n"
    with replacing(file) as draft:
        draft.write_text(f"# {' '.join(remedy.name.split())}\n{text}", encoding="utf-8")


def _write_tensorboard(folder: Path, records: Sequence[CellResult], names: Sequence[str]) -> None:
    from torch.utils.tensorboard import SummaryWriter

    from lightning_bsbs.compare.page import mean_curve

    shutil.rmtree(folder, ignore_errors=True)
    for place, name in enumerate(names, 1):
        with SummaryWriter(str(folder / f"{place:03} {re.sub(r'[^A-Za-z0-9_.,+=() -]', '_', name)[:100]}")) as writer:
            for point in mean_curve(records, name).to_dict("records"):
                for tag in point.keys() - {"epoch", "step"}:
                    writer.add_scalar(tag, point[tag], int(point["step"]))
