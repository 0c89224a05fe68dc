"""`bsbs predict` without Lightning, whose import would take longer than a small file's predictions."""

from pathlib import Path
from typing import Any

import torch

from lightning_bsbs import tables
from lightning_bsbs.cli.parser import Parser, typed
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.sources import to_predict
from lightning_bsbs.errors import UsageError
from lightning_bsbs.inputs.options import PREDICTING, DataOptions
from lightning_bsbs.inputs.samples import is_table
from lightning_bsbs.model.explaining import ALL_ROWS
from lightning_bsbs.model.metrics import Outcome, flagged
from lightning_bsbs.model.predictor import Predictor, load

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
    if predictor.schema and predictor.schema.encoder.pretrained and torch.cuda.is_available():
        options.device = torch.device("cuda")
    part = predictor.read(to_predict(options), options)
    for note in part.notes:
        print(note)
    if part.rows.slow and torch.cuda.is_available():  # a table is done before a GPU has started
        predictor.net.cuda()
    write(predictor, part, predictor.assess(part, options.num_workers or 0), config.output, config.reasons)
    return 0


def add_output(parser: Parser) -> None:
    parser.add_argument("--output", type=str, default="predictions.csv", help="predict: the CSV or Parquet file.")
    parser.add_argument("--reasons", type=int, default=0, help="predict: add so many of each row's strongest reasons.")
    parser.add_argument("--overwrite", type=bool, default=False, help="predict: replace an existing --output.")


def check_output(config: Any) -> None:
    output = Path(config.output)
    tables.writer_for(output)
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


def write(predictor: Predictor, part: Part, outcome: Outcome, output: str, reasons: int) -> None:
    for note in predictor.drift(part):
        print(note)
    tables.write_table(predictor.frame(part, outcome, reasons), output)
    print(f"Wrote {len(outcome.y):,} predictions to {output}")
    count, held = int((outcome.predictions == outcome.positive).sum()), predictor.verdict.held
    before = f", against {flagged(held):.1%} in validation" if held else ""
    print(f"{count:,} of them ({flagged(outcome):.1%}) are {predictor.labels.names[outcome.positive]}{before}.")
    if reasons and len(outcome.y) > ALL_ROWS:
        print(f"In a file of over {ALL_ROWS:,} rows, only those get reasons.")
    if outcome.shortfall:
        print(outcome.shortfall)
