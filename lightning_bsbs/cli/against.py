"""`bsbs test --against`: two models on the rows that neither was trained on."""

from copy import copy
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from lightning_bsbs.data.held_out import held_out_rows
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.data.sources import sources_of
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.model.loading import load
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.read.output import write_table
from lightning_bsbs.report.console import paired_table
from lightning_bsbs.report.pages import page
from lightning_bsbs.report.paired import paired_scores, paired_verdict
from lightning_bsbs.report.summary import decimals
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.support.console import say


def compare_checkpoints(new: str, old: str, options: DataOptions, model: Any) -> None:
    """Print the paired differences and a verdict, and write them beside the `new` checkpoint's report.

    Args:
        model: The options under `--model`.
    """
    predictors = [load(path, model.net).aiming(model.aim, model.costs) for path in (new, old)]
    ours, theirs = ([str(name).casefold() for name in one.known_data.target.names] for one in predictors)
    require(ours == theirs, "The classes of --against", theirs, f"{ours}, as those of --ckpt_path")
    sources = sources_of(options)
    source = sources.get("test", sources.get("train"))
    options.refuse([] if any(one.known_data.history for one in predictors) else ["history"], "on these models")
    parts = [_unseen_rows(one, source, sources, options) for one in predictors]
    rows = np.intersect1d(*(np.zeros(0, int) if part.seen else part.order for part in parts))
    if len(np.unique(parts[0].y[rows])) < 2:
        raise UsageError(
            f"{source} has {len(rows):,} rows that neither model was trained on, and it takes some of at least two "
            "classes. Name later rows with --data.path."
        )
    if not np.array_equal(*(part.labels[rows] for part in parts)):
        targets = (repr(one.known_data.roles.get("target")) for one in predictors)
        raise UsageError(f"The models predict different targets, {' and '.join(targets)}, so they cannot be compared.")
    first, second = (one.assess(part.only(rows)) for one, part in zip(predictors, parts, strict=True))
    second = replace(second, truth=first.truth, positive=first.positive, costs=first.costs)
    names, aim = predictors[0].target.names, predictors[0].calibrator.aim
    table = paired_scores(first, second, aim, names)
    scored = f"{len(rows):,} rows that neither model was trained on"
    notes, verdict = list(dict.fromkeys(note for part in parts for note in part.notes)), paired_verdict(table)
    say(*notes)
    Console(highlight=False).print(paired_table(scored, table))
    page_file = _free_file(Path(new))
    write_table(table.rename_axis("metric").reset_index(), page_file.with_suffix(".csv"))
    facts = {"new": new, "old": old, "scored": f"{scored}, in {Path(str(source)).name}"}
    with replacing(page_file) as draft:
        draft.write_text(
            page("against", verdict=verdict, scores=table, notes=notes, decimals=decimals, **facts), "utf-8"
        )
    say(*verdict, f"The report is {page_file}")


def _unseen_rows(predictor: Predictor, source: Any, sources: dict[str, Any], options: DataOptions) -> Rows:
    fitted, options = predictor.known_data, copy(options)
    options.history = options.history if fitted.history else None
    predictor.place(options)
    return held_out_rows(source, sources, fitted, options, validates=False)


def _free_file(checkpoint: Path) -> Path:
    """A page's name in the checkpoint's run folder, that no earlier comparison has."""
    folder = checkpoint.parent.parent if checkpoint.parent.name == "checkpoints" else checkpoint.parent
    files = (folder / f"against{f'_{number}' * (number > 1)}.html" for number in count(1))
    return next(file for file in files if not (file.exists() or file.with_suffix(".csv").exists()))
