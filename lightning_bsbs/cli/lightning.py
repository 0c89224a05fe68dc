"""`fit`, `validate`, `test` and `predict`, on LightningCLI."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from lightning_bsbs.callback import BSBSCallback
from lightning_bsbs.checkpoint import SafeCheckpointIO, read_checkpoint
from lightning_bsbs.cli.parser import Parser
from lightning_bsbs.cli.results import FitResults, Predictions, Results
from lightning_bsbs.cli.run_folder import Keeper, RunLogger, has_fresh_folder
from lightning_bsbs.data.datamodule import ImbalancedDataModule
from lightning_bsbs.data.images import split_folders
from lightning_bsbs.defaults import length_callbacks, selection_callbacks
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.module import ImbalancedClassifier
from lightning_bsbs.report.hard_rows import HardRows


class CLI(LightningCLI):
    def __init__(self, args: list[str] | None = None) -> None:
        super().__init__(
            ImbalancedClassifier,
            ImbalancedDataModule,
            args=args,
            parser_class=Parser,
            parser_kwargs={"prog": "bsbs"},
            save_config_kwargs={"overwrite": True},  # each run has a folder of its own
            seed_everything_default=0,
            trainer_defaults={"num_sanity_val_steps": 0, "enable_model_summary": False, "log_every_n_steps": 1},
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(BSBSCallback, "bsbs")
        parser.add_argument(
            "--patience",
            type=int | None,
            help="fit: stop after this many validations without a better Brier score. By default the network's "
            "choice, or never where --trainer.max_epochs is set.",
        )
        parser.add_argument("--output", type=str, default="predictions.csv", help="predict: the CSV file to write.")
        parser.add_argument("--overwrite", type=bool, default=False, help="predict: replace an existing --output.")
        parser.add_argument(
            "--mix",
            type=float | dict[Any, float] | None,
            help="The share of the class of interest that you expect in use, or {label: share}.",
        )
        parser.link_arguments("mix", "data.mix")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        args = [part for arg in args for part in (arg.split("=", 1) if arg.startswith("--ckpt_path=") else [arg])]
        # A run's config.yaml has a ckpt_path of its own, which must not undo one that was typed before it.
        again = [part for pair in pairwise(args) if pair[0] == "--ckpt_path" for part in pair]
        self.config = parser.parse_args([*args, *again])
        subcommand = self.config["subcommand"]
        config = self.config[subcommand]
        typed = {arg.partition("=")[0] for arg in args}
        if "--bsbs.k" in typed and config.bsbs.k == 0 and not any(arg.startswith("--bsbs.noise") for arg in typed):
            config.bsbs.noise = None  # off is off, also for the noise of a preset
        if "--data.path" in typed and subcommand != "fit":  # these are the rows to score, whatever else a config names
            for name in ("val_path", "test_path", "dataset"):
                config.data[name] = config.data[name] if f"--data.{name}" in typed else None
            if (own := {"test": "test_path", "validate": "val_path"}.get(subcommand)) and not _is_split(
                config.data.path
            ):
                config.data[own] = config.data[own] or config.data.path
        if config.ckpt_path is not None:
            # LightningCLI would import and call any class path among a checkpoint's hyperparameters. Ours have none.
            if read_checkpoint(config.ckpt_path).get("hyper_parameters"):
                raise UsageError(f"{config.ckpt_path} is not a checkpoint of `bsbs fit`: it holds hyperparameters.")
        elif subcommand != "fit":
            raise UsageError(
                f"`{subcommand}` needs a trained model. Name one with --ckpt_path RUN/checkpoints/best.ckpt."
            )
        require((config.patience or 1) >= 1 and config.patience != 0, "--patience", config.patience, "at least 1")
        if subcommand == "predict":
            _check_output(config)
            config.return_predictions = False
        if "verbose" in config:
            config.verbose = False

    def instantiate_trainer(self, **kwargs: Any) -> Trainer:
        config = self.config_init[self.subcommand]
        options = config.trainer
        given = options.callbacks or []
        callbacks: list[Callback] = list(given) if isinstance(given, list) else [given]
        if self.subcommand == "predict":
            self.save_config_callback = None
            kwargs["logger"] = False
            callbacks.append(Predictions(Path(config.output)))
        else:
            root = str(options.default_root_dir or Path.cwd())
            if options.logger in (None, True):
                kwargs["logger"] = RunLogger(root)
            elif options.logger is False and (Path(root) / "config.yaml").exists():
                kwargs["default_root_dir"] = RunLogger(root).log_dir  # an earlier run's results stay
            elif options.logger:
                loggers = options.logger if isinstance(options.logger, list) else [options.logger]
                kwargs["logger"] = loggers if has_fresh_folder(loggers[0]) else [RunLogger(root), *loggers]
            callbacks += self._fit_callbacks(config, callbacks, kwargs) if self.subcommand == "fit" else [Results()]
        if options.accelerator == "auto" and not torch.cuda.is_available() and torch.backends.mps.is_available():
            kwargs["accelerator"] = "cpu"  # MPS is reported to give wrong numbers, so it has to be asked for
        plugins = options.plugins if isinstance(options.plugins, list) else [options.plugins] if options.plugins else []
        if not any(hasattr(plugin, "save_checkpoint") for plugin in plugins):
            kwargs["plugins"] = [*plugins, SafeCheckpointIO()]
        if options.enable_checkpointing is None and self.subcommand != "fit":
            kwargs["enable_checkpointing"] = False
        return super().instantiate_trainer(**kwargs, callbacks=callbacks)

    def _fit_callbacks(self, config: Any, given: list[Callback], overrides: dict[str, Any]) -> list[Callback]:
        options = config.trainer
        open_ended = options.max_epochs is None and not options.fast_dev_run
        if open_ended:
            overrides["max_epochs"] = -1
        selection = (
            [] if any(isinstance(callback, BSBSCallback) for callback in given) else selection_callbacks(config.bsbs)
        )
        keeper = None if options.enable_checkpointing is False or options.fast_dev_run else Keeper()
        hard_rows = HardRows()
        ending = [] if options.fast_dev_run else [FitResults(keeper, hard_rows)]
        length = length_callbacks(self.model, open_ended, config.patience)
        return [*selection, *length, hard_rows, *ending, *([keeper] if keeper else [])]


def _is_split(path: Any) -> bool:
    folder = Path(str(path)).expanduser()
    return folder.is_dir() and bool(split_folders(folder))


def _check_output(config: Any) -> None:
    output = Path(config.output)
    other = (".xlsx", ".xls", ".ods", ".parquet", ".pq", ".json", ".tsv", ".zip")
    require(output.suffix.lower() not in other, "--output", config.output, "the name of a CSV file")
    inputs = [config.ckpt_path, config.data.path, config.data.val_path, config.data.test_path, *(config.config or ())]
    if not output.exists():
        return
    if any(Path(str(path)).exists() and output.samefile(str(path)) for path in inputs if path is not None):
        raise UsageError(f"--output {output} would overwrite an input. Name another file.")
    if not config.overwrite:
        raise UsageError(f"--output {output} exists already. Name another file, or add --overwrite true.")
