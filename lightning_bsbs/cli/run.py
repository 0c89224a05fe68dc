"""`fit`, `validate`, `test` and `predict`, on a Lightning Trainer."""

import json
import os
import warnings
from collections.abc import Callable, Iterable
from itertools import pairwise
from pathlib import Path
from typing import Any

from lightning.pytorch import Trainer, seed_everything
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.exceptions import MisconfigurationException
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_bsbs import specs
from lightning_bsbs.cli.against import compare_checkpoints
from lightning_bsbs.cli.parser import Parser, typed
from lightning_bsbs.cli.predict import add_output, check_output, predict_file
from lightning_bsbs.cli.results import FitResults, Predictions, Results
from lightning_bsbs.cli.run_folder import Checkpoints, requeued, run_folder
from lightning_bsbs.errors import NoEffect, UsageError
from lightning_bsbs.migrations.configs import accept_format_1, migrate_config
from lightning_bsbs.model.checkpoint import read_checkpoint
from lightning_bsbs.model.loading import load
from lightning_bsbs.read.image_files import split_folders
from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.fit import fit, make_trainer
from lightning_bsbs.training.module import ImbalancedClassifier

TRAINING = (
    *("bsbs", "patience", "optimizer", "lr_scheduler", "trainer.max_epochs", "trainer.max_steps"),
    *(
        f"model.{name}"
        for name in ("members", "loss", "ensemble", "effort", "encoder", "lr", "weight_decay", "calibrate")
    ),
    *(f"data.{name}" for name in ("resampler", "interpolate", "augment", "image_size", "drop", "categorical", "text")),
    *(f"data.{name}" for name in ("positive", "time", "gap", "entity", "delay", "val_size", "test_size")),
)
"""The options that only `fit` reads."""
OUTPUT = "output", "overwrite", "reasons", "unlabelled", "data.carry"
IGNORED = {
    "fit": ("against", *OUTPUT),
    "validate": ("against", *OUTPUT, *TRAINING),
    "test": (*OUTPUT, *TRAINING),
    "predict": ("against", "data.slices", "data.group", "data.weight", *TRAINING),
}
"""For each command, the options that it refuses on the command line. In a config they are passed over."""


def main(command: str, args: list[str]) -> int:
    """Run `fit`, `validate`, `test` or `predict` with these arguments, and return the exit status."""
    parser = _parser(command)
    config = _parse(parser, command, args)
    format_1 = migrate_config(config)
    try:
        _run(command, parser, config, args)
    except MisconfigurationException as error:
        raise UsageError(str(error)) from error
    except NoEffect as idle:
        if not format_1 or idle.option in args:
            raise
        print(f"The config's {idle.option} has no effect {idle.reason}, and is passed over.")
        return main(command, [*args, idle.option, json.dumps(parser.get_default(idle.option[2:])).strip('"')])
    return 0


def _run(command: str, parser: Parser, config: Any, args: list[str]) -> None:
    """Build the data module and the model from the config, and run the command on a Trainer."""
    if config.seed_everything is not False:
        config.seed_everything = seed_everything(
            None if config.seed_everything is True else config.seed_everything, True
        )
    text, made = parser.dump(config, skip_unset=False), parser.instantiate(config)
    data = ImbalancedDataModule(**made.data, mix=made.mix)
    model = ImbalancedClassifier(**made.model, optimizer=made.optimizer, lr_scheduler=made.lr_scheduler)
    options = vars(made.trainer).copy()
    warnings.filterwarnings("ignore", "The aim .* is out of reach")  # the results say so
    if command == "predict" and not _needs_trainer(options, args):
        predictor = load(config.ckpt_path, made.model.net, "cpu" if options["accelerator"] == "cpu" else "auto")
        predict_file(predictor.aiming(made.model.aim, made.model.costs), data, config)
        return
    if command == "predict":
        if config.unlabelled:
            raise NoEffect("--unlabelled", "on a Trainer")
        options |= {"logger": False, "enable_checkpointing": False, "default_root_dir": os.devnull}
        options["callbacks"] = [*specs.as_list(options["callbacks"]), Predictions(config.output, config.reasons)]
        data.reasons = config.reasons
        make_trainer(**options).predict(model, data, return_predictions=False, ckpt_path=config.ckpt_path)
        return
    if command == "test" and config.against:
        compare_checkpoints(config.ckpt_path, config.against, data, made.model)
        return
    root = options["default_root_dir"] or Path.cwd()
    resumed = requeued(root, text) if command == "fit" else None
    with run_folder(root, text) as folder:
        options |= {"default_root_dir": folder, "logger": _loggers(folder, options["logger"])}
        options["callbacks"] = specs.as_list(options["callbacks"])
        if command == "fit":
            _fit(model, data, made, folder, resumed or config.ckpt_path, options)
        else:
            options["callbacks"].append(Results(folder, data))
            trainer = make_trainer(**options | {"enable_checkpointing": False})
            score = trainer.test if command == "test" else trainer.validate
            score(model, datamodule=data, ckpt_path=config.ckpt_path, verbose=False)


def _needs_trainer(options: dict[str, Any], args: list[str]) -> bool:
    """Whether `predict` is to run on a Trainer, which holds the whole file: for callbacks, or in several processes."""
    launched = options["num_nodes"] > 1 or "WORLD_SIZE" in os.environ or "SLURM_NTASKS" in os.environ
    return bool(launched or options["callbacks"] or any(arg.startswith("--trainer") for arg in args))


def _fit(
    model: ImbalancedClassifier,
    data: ImbalancedDataModule,
    made: Any,
    folder: Path,
    resume: Any,
    options: dict[str, Any],
) -> None:
    """Train with the callbacks that save checkpoints and write the report. `made` is the instantiated config."""
    given = options.pop("callbacks")
    selection = next((callback for callback in given if isinstance(callback, BSBSCallback)), made.bsbs)
    if selection is not made.bsbs and (made.bsbs.named or made.bsbs.noise):
        raise UsageError("Selection is set twice: by --bsbs, and by a BSBSCallback in --trainer.callbacks. Keep one.")
    saves = options["enable_checkpointing"] is not False and not options["fast_dev_run"]
    best, hard_rows = Checkpoints(folder, made.patience) if saves else BestEpoch(made.patience), HardRows(data)
    callbacks = [*(callback for callback in given if callback is not selection), hard_rows]
    callbacks += [] if options["fast_dev_run"] else [FitResults(folder, data, best, hard_rows)]
    fit(model, data, selection, best, callbacks, resume, **options)


def _parser(command: str) -> Parser:
    parser = Parser(prog=f"bsbs {command}")
    parser.add_config()
    parser.add_argument(
        "--ckpt_path", type=str | None, help="The checkpoint of a trained model, or of a run to resume."
    )
    parser.add_argument("--seed_everything", type=bool | int, default=0, help="A seed, or true for a random one.")
    parser.add_argument(
        "--patience", type=int | None, help="fit: stop after so many validations without a better score."
    )
    parser.add_argument("--optimizer", type=Callable[[Iterable], Optimizer] | None, help="fit: in place of AdamW.")
    parser.add_argument("--lr_scheduler", type=Callable[[Optimizer], LRScheduler] | None, help="fit: one of torch's.")
    parser.add_argument(
        "--against", type=str | None, help="test: another checkpoint, to compare with on the same rows."
    )
    parser.add_mix()
    add_output(parser)
    parser.add_class_arguments(ImbalancedDataModule, "data", skip={"mix"}, instantiate=False)
    parser.add_class_arguments(ImbalancedClassifier, "model", skip={"optimizer", "lr_scheduler"}, instantiate=False)
    parser.add_class_arguments(BSBSCallback, "bsbs")
    parser.add_class_arguments(Trainer, "trainer", instantiate=False, fail_untyped=False, sub_configs=True)
    parser.set_defaults({"trainer.num_sanity_val_steps": 0, "trainer.enable_model_summary": False})
    parser.set_defaults({"trainer.log_every_n_steps": 1})
    accept_format_1(parser)
    return parser


def _parse(parser: Parser, command: str, args: list[str]) -> Any:
    """The config of a command, with its checkpoint and output checked."""
    if ignored := typed(args, *IGNORED[command]):
        raise NoEffect(ignored[0], f"on `{command}`")
    # A run's config.yaml has these options too, which must not undo those that were typed before it.
    kept = "--ckpt_path", "--against", "--data.history"
    config = parser.read([*args, *(part for pair in pairwise(args) if pair[0] in kept for part in pair)])
    if "--bsbs.k" in args and config.bsbs.k == 0 and not typed(args, "bsbs.noise"):
        config.bsbs.noise = None  # off is off, also for the noise of a preset
    if "--data.path" in args and command != "fit":
        _score_only_the_path(config.data, command, args)
    if config.ckpt_path is not None:
        config.ckpt_path = str(Path(config.ckpt_path).expanduser())
        read_checkpoint(config.ckpt_path)  # Lightning would not say what is wrong with it, and might run its code
    elif command != "fit":
        raise UsageError(f"`{command}` needs a trained model. Name one with --ckpt_path RUN/checkpoints/best.ckpt.")
    if command == "predict":
        check_output(config)
    return config


def _score_only_the_path(data: Any, command: str, args: list[str]) -> None:
    """Make a typed --data.path the rows to score, whatever else a config names, even if they are training rows."""
    for name in ("val_path", "test_path", "dataset"):
        data[name] = data[name] if f"--data.{name}" in args else None
    own = {"test": "test_path", "validate": "val_path"}.get(command)
    if own and not split_folders(Path(str(data.path)).expanduser()):
        data[own] = data[own] or data.path


def _loggers(folder: Path, given: Any) -> Any:
    """A TensorBoard logger for the run folder and the user's loggers, or False if logging is off."""
    own = TensorBoardLogger(folder, name="", version="", default_hp_metric=False)
    return given is not False and [own, *specs.as_list(None if given is True else given)]
