"""`bsbs predict` without Lightning, whose import would take longer than a small file's predictions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_bsbs import tables
from lightning_bsbs.cli.parser import Parser, typed
from lightning_bsbs.data.parts import MOST_NOTES, Part
from lightning_bsbs.data.sources import to_predict
from lightning_bsbs.errors import UsageError
from lightning_bsbs.inputs.options import PREDICTING, DataOptions
from lightning_bsbs.inputs.raw import table_of
from lightning_bsbs.inputs.rows import TensorRows
from lightning_bsbs.inputs.samples import is_table
from lightning_bsbs.model.explaining import ALL_ROWS, COMPARED_ROWS
from lightning_bsbs.model.metrics import Outcome, flagged
from lightning_bsbs.model.predictor import Predictor, load
from lightning_bsbs.model.streaming import Judged, judged

DATA = [f"data.{name}" for name in ("path", "dataset", "num_workers", *PREDICTING)]
"""The data's options that count here."""


def suffices(args: list[str]) -> bool:
    """Whether the options need no Trainer and no config."""
    known = typed(args, "ckpt_path", "output", "overwrite", "reasons", "mix", "model.aim", "model.costs", *DATA)
    return "--ckpt_path" in args and all(arg in known for arg in args if arg.startswith("--") or arg == "-c")


def main(args: list[str]) -> int:
    parser = Parser(prog="bsbs predict")
    add_output(parser)
    parser.add_mix()
    parser.add_argument("--ckpt_path", type=str)
    parser.add_aim()
    parser.add_class_arguments(DataOptions, "data", skip={"mix"})
    config = parser.read(args)
    check_output(config)
    options = DataOptions(**config.data, mix=config.mix)
    options.reasons = config.reasons
    predictor = load(config.ckpt_path).aiming(config.model.aim, config.model.costs)
    write(predictor, judged(predictor, to_predict(options), options), config.output, config.reasons)
    return 0


def add_output(parser: Parser) -> None:
    parser.add_argument("--output", type=str, default="predictions.csv", help="predict: the CSV or Parquet file.")
    parser.add_argument("--reasons", type=int, default=0, help="predict: add so many of each row's strongest reasons.")
    parser.add_argument("--overwrite", type=bool, default=False, help="predict: replace an existing --output.")


def check_output(config: Any) -> None:
    output = Path(config.output)
    tables.check_writable(output)
    named = (
        config.ckpt_path,
        config.data.path,
        config.data.val_path,
        config.data.test_path,
        *(config.get("config") or ()),
    )
    inputs = [path for name in named if name is not None and is_table(path := Path(str(name)).expanduser())]
    if any(path.resolve() in output.resolve().parents for path in inputs):
        raise UsageError(f"--output {output} would become a part of the input table. Name a file outside that folder.")
    if not output.exists():
        return
    if any(file.exists() and output.samefile(file) for path in inputs for file in tables.files_of(path)):
        raise UsageError(f"--output {output} would overwrite an input. Name another file.")
    if not config.overwrite:
        raise UsageError(f"--output {output} exists already. Name another file, or add --overwrite true.")


def write(predictor: Predictor, blocks: Judged, output: str, reasons: int) -> None:
    """Write each block as it comes, and then say what they had."""
    tally = Tally()

    def frames() -> Iterator[pd.DataFrame]:
        yield from (predictor.frame(*tally.add(*block), reasons) for block in blocks)
        predictor.require_rows(tally.rows)

    tables.write_blocks(frames(), output)
    assert tally.last is not None
    part, outcome = tally.last
    for note in predictor.drift(part.of_inputs(np.concatenate(tally.some))) if tally.some else ():
        print(note)
    print(f"Wrote {tally.rows:,} predictions to {output}")
    name, held = predictor.labels.names[outcome.positive], predictor.verdict.held
    before = f", against {100 * flagged(held):.3g}% in validation" if held else ""
    print(f"{tally.flagged:,} of them ({100 * tally.flagged / tally.rows:.3g}%) are {name}{before}.")
    if reasons and tally.rows > ALL_ROWS:
        print(f"In a file of over {ALL_ROWS:,} rows, only the flagged ones get reasons.")
    if outcome.shortfall:
        print(outcome.shortfall)


class Tally:
    """What is kept of the blocks that have been written: counts, notes, and rows from all over to look for drift."""

    def __init__(self) -> None:
        self.rows = self.flagged = 0
        self.said: set[str] = set()
        self.some: list[np.ndarray] = []
        self.step = 1
        self.last: tuple[Part, Outcome] | None = None

    def add(self, part: Part, outcome: Outcome) -> tuple[Part, Outcome]:
        for note in part.notes:
            if note not in self.said and len(self.said) < MOST_NOTES:
                self.said.add(note)
                print(note)
        self.rows, self.last = self.rows + len(outcome.y), (part, outcome)
        self.flagged += int((outcome.predictions == outcome.positive).sum())
        if isinstance(table := table_of(part.rows), TensorRows):
            self.some.append(table.x[:: self.step].copy())
            while sum(map(len, self.some)) > 2 * COMPARED_ROWS:
                self.some, self.step = [np.concatenate(self.some)[::2].copy()], 2 * self.step
        return part, outcome
