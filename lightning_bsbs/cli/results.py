"""What each subcommand leaves behind, and says at its end."""

import json
import shlex
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from rich.console import Console

from lightning_bsbs import tables
from lightning_bsbs.atomic import replacing
from lightning_bsbs.checkpoint import read_checkpoint
from lightning_bsbs.cli.run_folder import Keeper
from lightning_bsbs.metrics import Outcome, score
from lightning_bsbs.prediction import as_frame
from lightning_bsbs.report.hard_rows import HardRows
from lightning_bsbs.report.summary import summary_table


def _close_progress_bar(trainer: Trainer, module: Any) -> None:
    """Left open, it would stay below our last words, and break their lines."""
    if trainer.progress_bar_callback:
        trainer.progress_bar_callback.teardown(trainer, module, str(trainer.state.fn))


class Results(Callback):
    """Writes `metrics.json` and the plots, and prints the table, after `validate` or `test`."""

    def __init__(self) -> None:
        self.folder = Path()
        self.metrics: dict[str, float] = {}

    def setup(self, trainer: Trainer, pl_module: Any, stage: str) -> None:
        self.folder = Path(trainer.log_dir or ".")

    def on_validation_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn == "validate":
            self.on_test_end(trainer, pl_module, "val")

    def on_test_end(self, trainer: Trainer, pl_module: Any, split: str = "test") -> None:
        if trainer.is_global_zero:
            _close_progress_bar(trainer, pl_module)
            self.report(trainer, pl_module, split, pl_module.outcome, pl_module.part)
            print(f"metrics.json and the plots are in {self.folder}")

    def report(self, trainer: Trainer, model: Any, split: str, outcome: Outcome, part: Any) -> None:
        from lightning_bsbs.report.figures import drawing, outcome_figures

        names = model.schema.labels.names
        scores = {f"{split}/{name}": value for name, value in score(outcome, names).items() if name != "loss"}
        self.metrics |= scores
        self.write_metrics()
        rows = "test rows" if split == "test" else "out-of-fold rows" if len(part.layout) > 1 else "validation rows"
        rows = "training rows" if part.seen else rows
        with drawing():
            for name, figure in outcome_figures(outcome, names, rows).items():
                figure.savefig(self.folder / f"{split}_{name}.png")
                if isinstance(trainer.logger, TensorBoardLogger):
                    pixels = np.asarray(_pixels(self.folder / f"{split}_{name}.png"))
                    trainer.logger.experiment.add_image(
                        f"{split}/{name}", pixels, trainer.global_step, dataformats="HWC"
                    )
        if split == "test" and trainer.state.fn == "fit":
            for logger in trainer.loggers:
                logger.log_metrics(scores, trainer.global_step)
        if part.seen:
            print("The model was trained on most of these rows, so these scores say little about new ones.")
        rule = "raw argmax" if model.verdict.aim.name == "argmax" else f"decisions for {model.verdict.aim}"
        Console(highlight=False).print(summary_table(f"{len(outcome.y):,} {rows}, {rule}", outcome, names))
        if model.verdict.shortfall:
            print(model.verdict.shortfall)

    def write_metrics(self) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with replacing(self.folder / "metrics.json") as draft:
            draft.write_text(json.dumps(self.metrics, indent=2) + "\n")


class FitResults(Results):
    """The same for the best checkpoint of a fit, with the hardest rows and the next commands."""

    def __init__(self, keeper: Keeper | None, hard_rows: HardRows) -> None:
        super().__init__()
        self.keeper, self.hard_rows = keeper, hard_rows
        self.outcomes: dict[str, Outcome] = {}
        self.epoch = 0

    @property
    def best(self) -> Path | None:
        return self.keeper.best if self.keeper and self.keeper.best.is_file() else None

    def on_train_end(self, trainer: Trainer, pl_module: Any) -> None:
        """Score while the module is still on its device. Printing waits until the progress bar has closed."""
        if not trainer.is_global_zero:
            return
        data = trainer.datamodule  # type: ignore[attr-defined]
        self.epoch = trainer.current_epoch
        if self.best:
            checkpoint = read_checkpoint(self.best)
            pl_module.on_load_checkpoint(checkpoint)
            pl_module.load_state_dict(checkpoint["state_dict"])
            self.epoch = checkpoint["epoch"] + 1
        for split, part in (("val", data.prepared.val), ("test", data.prepared.test)):
            if part is not None:
                self.outcomes[split] = pl_module.assess(part, data.loader(part, shard=False))

    def on_fit_end(self, trainer: Trainer, pl_module: Any) -> None:
        if not trainer.is_global_zero:
            return
        if not self.epoch:  # resumed from the end of a finished run
            self.on_train_end(trainer, pl_module)
        data = trainer.datamodule  # type: ignore[attr-defined]
        prepared = data.prepared
        _close_progress_bar(trainer, pl_module)
        which = "best" if self.keeper and self.keeper.best_loss < inf else "last"
        print(f"\nThe model is that of the {which} epoch, number {self.epoch}.")
        self.write_metrics()
        for split, outcome in self.outcomes.items():
            self.report(trainer, pl_module, split, outcome, getattr(prepared, split))
        for logger in trainer.loggers:
            logger.finalize("success")
        tables.write_table(self.hard_rows.table(prepared), self.folder / "hard_rows.csv")
        unusual = {
            "no validation part": prepared.val is None,
            "one-hot columns interpolated": data.settings.interpolate,
            "raw probabilities": not pl_module.verdict.calibrate,
        }
        if any(unusual.values()):
            print(f"Unlike the default, this run has {', '.join(name for name, holds in unusual.items() if holds)}.")
        folder = shlex.quote(str(self.folder))
        print(f"The plots, metrics.json and the likely label errors (hard_rows.csv) are in {self.folder}. Next:")
        print(f"  tensorboard --logdir {folder}")
        if self.best:
            new = "FOLDER" if prepared.schema.codec.kind == "images" else "NEW.csv"
            source = f"--data.dataset {shlex.quote(data.dataset)}" if data.dataset else f"--data.path {new}"
            own = "" if pl_module.design.state_dict()["network"] else f" --config {folder}/config.yaml"
            print(f"  bsbs predict{own} --ckpt_path {shlex.quote(str(self.best))} {source} --output predictions.csv")


class Predictions(Callback):
    """Writes one whole file, in the input's order, from the first process."""

    def __init__(self, output: Path) -> None:
        self.output = output

    def on_predict_end(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.is_global_zero:
            _close_progress_bar(trainer, pl_module)
            frame = as_frame(pl_module, pl_module.part, pl_module.outcome)
            tables.write_table(frame, self.output)
            print(f"Wrote {len(frame):,} predictions to {self.output}")
            if pl_module.verdict.shortfall and pl_module.part.mix is None:
                print(pl_module.verdict.shortfall)


def _pixels(path: Path) -> Any:
    from PIL import Image

    with Image.open(path) as image:
        return image.convert("RGB")
