"""`bsbs predict` without Lightning, whose import would take longer than a small file's predictions."""

from pathlib import Path
from typing import Any

from lightning_bsbs.cli.parser import Parser, typed
from lightning_bsbs.data.sources import to_predict
from lightning_bsbs.errors import NoEffect, UsageError
from lightning_bsbs.model.explaining import ALL_ROWS
from lightning_bsbs.model.loading import load
from lightning_bsbs.model.predicting import Judged, PredictionJob, judged
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.model.unlabelled import unlabelled_rows
from lightning_bsbs.read.chunks import files_of
from lightning_bsbs.read.options import PREDICTING, DataOptions
from lightning_bsbs.read.output import check_writable, write_chunks, write_table
from lightning_bsbs.read.source import is_table
from lightning_bsbs.target.metrics import flagged

DATA = [f"data.{name}" for name in ("path", "dataset", "num_workers", *PREDICTING)]
"""The data options that `predict` reads without a Trainer."""


def suffices(args: list[str]) -> bool:
    """Whether the options need no Trainer and no config."""
    known = typed(
        args, "ckpt_path", "output", "overwrite", "reasons", "unlabelled", "mix", "model.aim", "model.costs", *DATA
    )
    return "--ckpt_path" in args and all(arg in known for arg in args if arg.startswith("--") or arg == "-c")


def main(args: list[str]) -> int:
    """Load the checkpoint, write its predictions, and return the exit status."""
    parser = Parser(prog="bsbs predict")
    add_output(parser)
    parser.add_mix()
    parser.add_argument("--ckpt_path", type=str)
    parser.add_aim()
    parser.add_class_arguments(DataOptions, "data", skip={"mix"})
    config = parser.read(args)
    check_output(config)
    options = DataOptions(**config.data, mix=config.mix)
    predict_file(load(config.ckpt_path).aiming(config.model.aim, config.model.costs), options, config)
    return 0


def predict_file(predictor: Predictor, options: DataOptions, config: Any) -> None:
    """Write the output that the options of `add_output` ask for."""
    options.reasons = config.reasons
    if not config.unlabelled:
        write(predictor, judged(predictor, to_predict(options), options), config.output, config.reasons)
        return
    if config.reasons:
        raise NoEffect("--reasons", "beside --unlabelled")
    write_table(found := unlabelled_rows(predictor, to_predict(options), options), config.output)
    print(f"Wrote the {len(found):,} rows without a label to {config.output}, the likeliest first.")


def add_output(parser: Parser) -> None:
    """Add the options for the file of predictions."""
    parser.add_argument("--output", type=str, default="predictions.csv", help="predict: the CSV or Parquet file.")
    parser.add_argument("--reasons", type=int, default=0, help="predict: add so many of each row's strongest reasons.")
    parser.add_argument("--unlabelled", type=bool, default=False, help="predict: rank the rows without a label.")
    parser.add_argument("--overwrite", type=bool, default=False, help="predict: replace an existing --output.")


def check_output(config: Any) -> None:
    """Refuse an --output that is not writable, would change an input, or exists without --overwrite."""
    output = Path(config.output)
    check_writable(output)
    named = (
        config.ckpt_path,
        config.data.path,
        config.data.val_path,
        config.data.test_path,
        config.data.history,
        *(config.get("config") or ()),
    )
    inputs = [path for name in named if name is not None and is_table(path := Path(str(name)).expanduser())]
    if any(path.resolve() in output.resolve().parents for path in inputs):
        raise UsageError(f"--output {output} would become a part of the input table. Name a file outside that folder.")
    if not output.exists():
        return
    if any(file.exists() and output.samefile(file) for path in inputs for file in files_of(path)):
        raise UsageError(f"--output {output} would overwrite an input. Name another file.")
    if not config.overwrite:
        raise UsageError(f"--output {output} exists already. Name another file, or add --overwrite true.")


def write(predictor: Predictor, chunks: Judged, output: str, reasons: int) -> None:
    """Write each chunk's predictions as they come, and then print how many rows were flagged."""
    job = PredictionJob(predictor, reasons, print)
    write_chunks(job.frames(chunks), output)
    print(f"Wrote {job.rows:,} predictions to {output}")
    held = predictor.calibrator.held
    before = f", against {100 * flagged(held):.3g}% in validation" if held else ""
    print(f"{job.flagged:,} of them ({100 * job.flagged / job.rows:.3g}%) {predictor.target.flagged_as}{before}.")
    if reasons and job.rows > ALL_ROWS:
        print(f"In a file of over {ALL_ROWS:,} rows, only the flagged ones get reasons.")
    if job.shortfall:
        print(job.shortfall)
