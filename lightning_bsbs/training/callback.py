"""Selection inside Lightning: the callback, and the one line that a `training_step` needs."""

import warnings
from collections.abc import Sequence
from functools import partial
from typing import Any, Self
from weakref import WeakSet

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.strategies import DeepSpeedStrategy, FSDPStrategy, ModelParallelStrategy
from lightning.pytorch.utilities import CombinedLoader, rank_zero_info
from torch import Tensor, nn
from torch.utils.data import DataLoader

from lightning_bsbs import specs
from lightning_bsbs.data.loader import Loader
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.migrations.checkpoints import FORMAT, require_format
from lightning_bsbs.read.datasets import BatchedDataset
from lightning_bsbs.selection import BSBS, Noise, Rule, Shuffle, SpacedRepetition
from lightning_bsbs.selection.buckets import BucketSampler, BucketSchedule
from lightning_bsbs.selection.loaders import NO_SAMPLER, _held_by, with_bsbs_sampler
from lightning_bsbs.selection.noise import spread_of
from lightning_bsbs.selection.sampler import BSBSSampler, Draw
from lightning_bsbs.selection.schedule import Schedule
from lightning_bsbs.selection.steps import Steps
from lightning_bsbs.selection.summary import closing_line, summarise
from lightning_bsbs.support import processes
from lightning_bsbs.training import lightning_internals
from lightning_bsbs.training.loggers import log_agreed, log_histogram, tags_for

THE_LINE = 'return log_losses(self, F.cross_entropy(logits, y, reduction="none"))'
NO_CALLBACK = (
    "log_losses and a BSBSSampler select no rows without their callback. Add it:\n"
    "    Trainer(callbacks=[BSBSCallback()])\n"
    "BSBSCallback(k=0) trains without selection."
)
SPREAD_ROWS = 256
BATCH_NORMS, BATCH_NORM_ROWS = (nn.BatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d, nn.SyncBatchNorm), 16
"""The layers that go by a batch's own statistics, and the fewest rows that a batch of theirs is shrunk to."""
_SELECTING: WeakSet[Trainer] = WeakSet()
"""The Trainers whose fit began with a BSBSCallback. Lightning's Tuner takes all callbacks away during its trials."""


def log_losses(module: LightningModule, losses: Tensor, weights: Tensor | None = None) -> Tensor:
    """Record one loss for each row of the batch, and return the scalar to optimise.

    Args:
        module: Your module: `self`, inside `training_step`.
        losses: The rows' losses, unweighted. Selection ranks rows on these.
        weights: Your own weight for each row, such as its class's. It counts in the result, not in the ranking.
    """
    if not isinstance(losses, Tensor) or losses.ndim == 0 or losses.numel() != losses.shape[0]:
        found = f"shape {tuple(losses.shape)}" if isinstance(losses, Tensor) else type(losses).__name__
        raise UsageError(
            f"log_losses needs one loss for each row, not a scalar or a matrix; got {found}. Use\n    {THE_LINE}"
        )
    if losses.ndim > 1:
        losses = losses.flatten()
    if weights is not None and weights.numel() != losses.shape[0]:
        raise UsageError(f"log_losses needs one weight for each row, such as class_weights[y]; got {len(weights)}.")
    callback = selection_of(module)
    if callback is None and _lacks_callback(module):
        raise UsageError(NO_CALLBACK)
    if callback is None or callback.steps is None or not module.trainer.training:
        return (losses if weights is None else losses * weights.flatten()).mean()
    return callback.steps.reduce(losses, None if weights is None else weights.flatten())


def selection_of(module: LightningModule) -> BSBSCallback | None:
    """The `BSBSCallback` of the module's Trainer, if it has one."""
    for callback in getattr(_trainer_of(module), "callbacks", ()):
        if isinstance(callback, BSBSCallback):
            return callback
    return None


def _trainer_of(module: LightningModule) -> Trainer | None:
    try:
        return module.trainer
    except RuntimeError:  # called outside a Trainer
        return None


def _lacks_callback(module: LightningModule) -> bool:
    """Whether the module is training on the rows of a BSBSSampler, in a fit that began without a BSBSCallback."""
    trainer = _trainer_of(module)
    if not (isinstance(trainer, Trainer) and trainer.training) or trainer in _SELECTING:
        return False
    loaders = CombinedLoader(trainer.train_dataloader).flattened
    holders = (getattr(loader, name, None) for loader in loaders for name in ("sampler", "batch_sampler"))
    return any(_held_by(holder) is not None for holder in holders)


def cut_short(trainer: Trainer) -> bool:
    """Whether the run is stopping early, or has reached `max_steps`."""
    return trainer.should_stop or 0 <= trainer.max_steps <= trainer.global_step


class Stopper(Callback):
    """A callback of ours that may end a run early."""

    stops = False


def run_length(trainer: Trainer) -> int | None:
    """The epochs that this run will take, or None if it is open-ended."""
    callbacks = trainer.callbacks  # type: ignore[attr-defined]
    stops = any(isinstance(one, EarlyStopping) or (isinstance(one, Stopper) and one.stops) for one in callbacks)
    return trainer.max_epochs if (trainer.max_epochs or 0) > 0 and not stops else None


def refuse_sharding(trainer: Trainer) -> None:
    if isinstance(trainer.strategy, FSDPStrategy | DeepSpeedStrategy | ModelParallelStrategy):
        raise UsageError(
            f"{type(trainer.strategy).__name__} splits the model over the processes, but plans, members and "
            "checkpoints need each process to hold all of it. Use the strategy ddp."
        )


def _feature_spread(loader: Loader | DataLoader, sampler: BSBSSampler, noise: Noise) -> tuple[Tensor, bool]:
    """Each feature's spread, and whether batches are our own copies, rather than perhaps views of a user's dataset."""
    if sampler.feature_spread and (spread := sampler.feature_spread()) is not None:
        return spread, True
    rows = loader.dataset if isinstance(loader, Loader) else BatchedDataset(loader.dataset, loader.collate_fn)
    some = np.sort(np.random.default_rng(0).permutation(len(rows))[:SPREAD_ROWS])
    spread = spread_of(noise.target(rows[Draw(some)]).float())
    if not spread.any():
        warnings.warn("Noise has no effect: every feature is constant or has only two values.", stacklevel=2)
    return spread, False


class BSBSCallback(Callback):
    """Turns the per-row losses of training into the sampler's next plan.

    Args:
        k: The share of rows, from 0 to 0.5, that sit out and that are seen twice under the paper's rule. 0 turns
            selection off. Without a `k`, the self-tuning rule runs.
        momentum: The weight of the past in the paper's moving average of each row's loss.
        reenter_after: A row comes back once it has been out for more than this many epochs, or, below 1, this share
            of the run. None is off.
        noise: The standard deviation of input noise, or a `Noise`. None is off.
        rule: Another selection rule, such as InfoBatch, in place of `k`.
    """

    def __init__(
        self,
        k: float | None = None,
        momentum: float = 0.7,
        reenter_after: int | float | None = 2,
        noise: float | Noise | None = None,
        rule: Rule | str | None = None,
    ) -> None:
        require(k is None or rule is None, "k", k, "left out when a rule is given")
        if k is None and (momentum, reenter_after) != (0.7, 2):
            raise NoEffect("--bsbs.momentum" if momentum != 0.7 else "--bsbs.reenter_after", "without a k")
        self.named = k is not None or rule is not None
        paper = BSBS(k or 0, momentum, reenter_after)
        if rule is None:
            rule = SpacedRepetition() if k is None else paper if k else Shuffle()
        self.rules: list[Rule] = [specs.build(Rule, rule, "rule")]
        if noise is None or isinstance(noise, Noise):
            self.noise = noise
        else:
            self.noise = Noise(**noise) if isinstance(noise, dict) else Noise(noise)
        self.noised = [self.noise is not None]
        self.steps: Steps | None = None
        self.sampler: BSBSSampler | None = None
        self.summary: dict[str, float] = {}
        self._resumed: dict[str, Any] | None = None
        self._epoch = 0
        self._random_state: Tensor | None = None

    @classmethod
    def together(cls, callbacks: Sequence[BSBSCallback]) -> Self:
        """One callback for a stack of models, each under its own rule. Those with noise must agree on it."""
        joint = cls(noise=next((callback.noise for callback in callbacks if callback.noise), None))
        joint.named, joint.rules = True, [callback.rules[0] for callback in callbacks]
        joint.noised = [callback.noise is not None for callback in callbacks]
        return joint

    @property
    def outcome(self) -> str | None:
        """What selection has been worth in this run, in words, if its rule can tell."""
        return closing_line(self.steps.schedule) if self.steps and len(self.rules) == 1 else None

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        processes.join(trainer.world_size)
        if stage == "fit":
            refuse_sharding(trainer)
            _SELECTING.add(trainer)
            if trainer.global_step == 0:
                self.steps = self._resumed = None
            lightning_internals.intercept_loader(trainer, partial(self._prepare, trainer))
            self._random_state = torch.get_rng_state()

    def teardown(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        self._let_go(trainer)
        if stage == "fit" and self._random_state is not None:
            torch.set_rng_state(self._random_state)  # each step has reseeded it

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self._let_go(trainer)

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        schedule = self._follow(trainer, trainer.train_dataloader).schedule
        lightning_internals.restart_loader(trainer)
        if 0 < schedule.cursor < schedule.length:
            lightning_internals.rewind(trainer, self._epoch, schedule.steps_done())
        if isinstance(self.sampler, BucketSampler):
            lightning_internals.resume_marked(trainer)

    def on_train_batch_start(self, trainer: Trainer, pl_module: LightningModule, batch: Any, batch_idx: int) -> None:
        steps = self.steps
        assert steps is not None
        steps.begin(batch, pl_module.device)
        if isinstance(self.sampler, BucketSampler):
            last = steps.schedule.cursor + steps.share.places == steps.schedule.end
            lightning_internals.mark_step(trainer, last, len(self.sampler))

    def on_before_backward(self, trainer: Trainer, pl_module: LightningModule, loss: Tensor) -> None:
        assert self.steps is not None
        self.steps.before_backward()

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        steps = self.steps
        assert steps is not None and self.sampler is not None
        if steps.losses is None:
            if outputs or not pl_module.automatic_optimization or not steps.schedule.cursor:
                raise UsageError(f"BSBSCallback saw no losses: training_step must call log_losses. Use\n    {THE_LINE}")
            steps.losses = torch.full((steps.share.rows,), torch.nan, device=pl_module.device)  # the step was skipped
        if steps.bypassed:
            raise UsageError(
                f"The result of log_losses must be optimised, or selection biases training. Use\n    {THE_LINE}"
            )
        self._epoch = trainer.current_epoch
        steps.end(last=batch_idx + 1 >= trainer.num_training_batches)
        if steps.schedule.finished:
            self.summary = summarise(steps.schedule, tags_for(trainer, self.sampler.classes))
            log_histogram(trainer, "bsbs/row_losses", steps.schedule.histories[0].last)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self.steps is not None
        log_agreed(pl_module, self.summary)
        self.steps.flush()
        schedule = self.steps.schedule
        if schedule.finished or (schedule.cursor and not cut_short(trainer)):
            schedule.advance()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if line := self.outcome:
            rank_zero_info(line)

    def state_dict(self) -> dict[str, Any]:
        if self.steps is None:
            return self._resumed or {}
        self.steps.flush()
        return {"format": FORMAT, "epoch": self._epoch, "schedule": self.steps.schedule.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        require_format(state_dict)
        self.steps, self._resumed = None, state_dict

    def on_load_checkpoint(self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]) -> None:
        state = checkpoint.get("callbacks", {}).get(self.state_key)
        if state and 0 < state["schedule"]["cursor"] < state["schedule"]["slots"].shape[1]:
            lightning_internals.reopen_epoch(checkpoint, state["epoch"])

    def _prepare(self, trainer: Trainer, loader: object) -> object:
        """Look at a training loader before Lightning does."""
        if isinstance(loader, DataLoader):
            loader = with_bsbs_sampler(loader)
            counted = not trainer.optimizers and trainer.max_steps < 0  # by `estimated_stepping_batches`
            if counted and isinstance(loader.sampler, BucketSampler) and loader.sampler.uneven:
                raise UsageError(
                    "estimated_stepping_batches cannot count batches of varying size, since their number depends on "
                    "the rows that are selected. Set the run's length with Trainer(max_steps=...)."
                )
        if self.steps is not None:  # a loader made anew, or a second `fit`
            self._follow(trainer, loader)
        return loader

    def _follow(self, trainer: Trainer, loader: object) -> Steps:
        """Give the loader's sampler its schedule: the running one, the checkpoint's or a new one."""
        if not isinstance(loader, Loader | DataLoader) or not isinstance(sampler := loader.sampler, BSBSSampler):
            raise UsageError(NO_SAMPLER)
        steps = self.steps = self.steps or Steps(self._new_schedule(trainer, sampler), self.noise, self.noised)
        schedule = steps.schedule
        allowed = f"{schedule.length} in every epoch"
        require(sampler.length == schedule.length, "The number of training rows", sampler.length, allowed)
        if isinstance(sampler, BucketSampler) != isinstance(schedule, BucketSchedule):
            raise UsageError("A batch sampler of your own must be used in every epoch of a run, or in none.")
        self.sampler = sampler
        if any(isinstance(layer, BATCH_NORMS) for layer in trainer.lightning_module.modules()):
            schedule.shrunk_rows = BATCH_NORM_ROWS
        sampler.follow(schedule, prefetch=loader.num_workers * (loader.prefetch_factor or 0))
        if self.noise and steps.spread is None:
            steps.spread, steps.owns_batches = _feature_spread(loader, sampler, self.noise)
        return steps

    def _new_schedule(self, trainer: Trainer, sampler: BSBSSampler) -> Schedule:
        schedule = sampler.new_schedule(self.rules, epochs=run_length(trainer))
        if self._resumed:
            schedule.load_state_dict(self._resumed["schedule"])
            self._epoch, self._resumed = self._resumed["epoch"], None
        return schedule

    def _let_go(self, trainer: Trainer) -> None:
        lightning_internals.intercept_loader(trainer, None)
        _SELECTING.discard(trainer)
        processes.join(None)
        if self.sampler is not None:
            self.sampler.driven = False
