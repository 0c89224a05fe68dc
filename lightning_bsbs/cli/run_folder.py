"""A run's folder: claiming one, and keeping its two checkpoints."""

import os
import shlex
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import MisconfigurationException

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.model.checkpoint import read_checkpoint
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.training.best import BestEpoch
from lightning_bsbs.training.callback import cut_short
from lightning_bsbs.training.scoring import Scorer, scorer

SAVE_STEPS = 5000
"""A long epoch also refreshes last.ckpt this often."""


@contextmanager
def run_folder(root: str | Path, config: str) -> Iterator[Path]:
    """A new `version_N` folder with the config in it. Creating it claims it, so two runs at once never share one.

    Only the first process writes there. A run that is refused before it has any result leaves nothing behind.
    """
    allowed = "a local or mounted folder, since a checkpoint has to be replaced in one step"
    require("://" not in str(root), "--trainer.default_root_dir", str(root), allowed)
    logs = Path(root).expanduser() / "lightning_logs"
    if rank_zero_only.rank or int(os.environ.get("NODE_RANK", 0)):  # type: ignore[attr-defined]
        yield logs
        return
    made = [folder for folder in (logs, *logs.parents) if not folder.exists()]
    logs.mkdir(parents=True, exist_ok=True)
    for version in count(max(_versions(logs), default=-1) + 1):
        with suppress(FileExistsError):
            (folder := logs / f"version_{version}").mkdir()
            break
    (folder / "config.yaml").write_text(config, encoding="utf-8")
    if job := os.environ.get("SLURM_JOB_ID"):
        (folder / f"slurm_job_{job}").touch()
    try:
        yield folder
    except UsageError, MisconfigurationException:
        if not any(folder.glob("checkpoints/*")) and not (folder / "metrics.json").exists():
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):
                for parent in made:
                    parent.rmdir()
        raise


def requeued(root: str | Path, config: str) -> str | None:
    """The last checkpoint of this same fit, if SLURM has started its job again."""
    logs = Path(root).expanduser() / "lightning_logs"
    for version in sorted(_versions(logs), reverse=True) if int(os.environ.get("SLURM_RESTART_COUNT", 0)) else ():
        folder = logs / f"version_{version}"
        last, job_file = folder / "checkpoints/last.ckpt", folder / f"slurm_job_{os.environ['SLURM_JOB_ID']}"
        if job_file.exists() and last.exists() and (folder / "config.yaml").read_text(encoding="utf-8") == config:
            return str(last)
    return None


def _versions(logs: Path) -> list[int]:
    return [int(path.name[8:]) for path in logs.glob("version_*") if path.name[8:].isdigit()]


class Checkpoints(BestEpoch, Checkpoint):
    """Keeps the best epoch in `best.ckpt`, and the latest in `last.ckpt`. Without validation, the last is the best."""

    save_top_k, best_model_score = 1, None  # loggers that upload a checkpoint read these, and `best_model_path`

    def __init__(self, folder: Path, patience: int | None) -> None:
        super().__init__(patience)
        self.folder = folder
        self.best, self.last = folder / "checkpoints" / "best.ckpt", folder / "checkpoints" / "last.ckpt"
        self.best_model_path, self.saved_step = str(self.best), 0

    def keep(self, model: Scorer, improved: list[int]) -> None:
        model.trainer.save_checkpoint(self.best, weights_only=False)
        self._offer(model.trainer)

    def restore(self, model: Scorer) -> None:
        if model.trainer.is_global_zero and self.best.is_file():
            checkpoint = read_checkpoint(self.best)
            model.load_state_dict(checkpoint["state_dict"])
            self.epoch = checkpoint["epoch"] + 1

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        """Copy the checkpoints of a resumed run into its new folder, so that it keeps the best epoch so far."""
        earlier = Path(trainer.ckpt_path).with_name("best.ckpt") if trainer.ckpt_path else None
        if not trainer.strategy.broadcast(earlier is not None and earlier.is_file()):
            super().on_fit_start(trainer, pl_module)
        elif trainer.is_global_zero and earlier is not None:
            self.best.parent.mkdir(parents=True, exist_ok=True)
            for source, target in ((earlier, self.best), (Path(str(trainer.ckpt_path)), self.last)):
                with replacing(target) as draft:
                    shutil.copyfile(source, draft)
            self._offer(trainer)

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.saved_step = trainer.global_step

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        between_steps = (batch_idx + 1) % trainer.accumulate_grad_batches == 0 and not trainer.is_last_batch
        if between_steps and trainer.global_step >= self.saved_step + SAVE_STEPS:
            self.saved_step = trainer.global_step
            trainer.save_checkpoint(self.last, weights_only=False)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        recipe, done = scorer(pl_module).recipe, trainer.current_epoch + 1
        ends = cut_short(trainer) or done == trainer.max_epochs
        if done % recipe.validate_every and not (ends or recipe.round_epochs):  # the recipe's epochs are very short
            return
        trainer.save_checkpoint(self.last, weights_only=False)
        if self.losses[0] == inf:
            self.keep(scorer(pl_module), [0])

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        if trainer.is_global_zero and self.last.is_file():
            config, last = (shlex.quote(str(path)) for path in (self.folder / "config.yaml", self.last))
            print(
                f"\nTo go on from the last checkpoint:\n  bsbs fit --config {config} --ckpt_path {last}",
                file=sys.stderr,
            )

    def _offer(self, trainer: Trainer) -> None:
        """Tell the loggers of a new best checkpoint, which some of them upload."""
        for logger in trainer.loggers if trainer.is_global_zero else ():
            logger.after_save_checkpoint(self)  # type: ignore[arg-type]
