"""Every use of Lightning's private parts. `tests/training/test_internals.py` fails when one of them changes."""

import sys
from collections.abc import Callable
from typing import Any

from lightning.pytorch import Trainer
from lightning.pytorch.callbacks import WeightAveraging
from torch.optim.swa_utils import AveragedModel


def set_max_epochs(trainer: Trainer, epochs: int) -> None:
    """Set the length of a run that has begun. The recipe's is known only once the processes have read the data."""
    trainer.fit_loop.max_epochs = epochs


def log_from(trainer: Trainer, step: int) -> None:
    """Let a second run's curves go on where the first one's ended, since the two share their loggers."""
    trainer.fit_loop.epoch_loop._batches_that_stepped = step


def averaged_model(callback: WeightAveraging) -> AveragedModel:
    """The averaged copy of the module that the callback keeps. No public method can change how it averages."""
    assert callback._average_model is not None
    return callback._average_model


def intercept_loader(trainer: Trainer, prepare: Callable[[Any], Any] | None) -> None:
    """Pass each training loader through `prepare` before Lightning gets it. None ends that.

    No hook sees a loader before its workers start, or before DDP replaces the sampler inside a batch sampler.
    """
    source = trainer.fit_loop._data_source
    vars(source).pop("dataloader", None)
    if prepare is not None:
        request = source.dataloader
        vars(source)["dataloader"] = lambda: prepare(request())


def restart_loader(trainer: Trainer) -> None:
    """Drop what workers have prefetched. `estimated_stepping_batches` starts them before there is an optimiser."""
    assert trainer.fit_loop._data_fetcher is not None
    iter(trainer.fit_loop._data_fetcher)


def reopen_epoch(checkpoint: dict[str, Any], epoch: int) -> None:
    """Mark a checkpoint's epoch as unfinished. Lightning counts one that `max_steps` cut short as complete."""
    checkpoint["loops"]["fit_loop"]["epoch_progress"]["current"]["processed"] = epoch


def rewind(trainer: Trainer, epoch: int, steps_done: int) -> None:
    """Go on within `epoch`. Lightning's counters are wrong after `max_steps`, or another number of processes."""
    loop: Any = trainer.fit_loop
    for epochs in (loop.epoch_progress.total, loop.epoch_progress.current):
        epochs.ready = epochs.started = epoch + 1
        epochs.processed = epochs.completed = epoch
    batches = loop.epoch_loop.batch_progress
    batches.current.ready = batches.current.started = steps_done
    batches.current.processed = batches.current.completed = steps_done
    batches.total.completed, batches.is_last_batch = batches.total.processed, False
    loop.restarting = True
    loop.update_restart_stage()


def mark_step(trainer: Trainer, last: bool, usual_steps: int) -> None:
    """Say whether the step that is starting ends its epoch. Lightning reads the loader's length only once."""
    loop, limit = trainer.fit_loop, trainer.limit_train_batches
    batches = loop.epoch_loop.batch_progress
    if isinstance(limit, int) or limit < 1:
        last |= batches.current.ready >= (limit if isinstance(limit, int) else int(limit * usual_steps))
    assert loop._data_fetcher is not None
    loop._data_fetcher.done = batches.is_last_batch = last
    _settle_length(trainer)


def resume_marked(trainer: Trainer) -> None:
    """Go on from a step of `mark_step`'s, in an epoch that may be longer or shorter than the loader says."""
    epoch = trainer.fit_loop.epoch_loop
    if epoch.restarted_on_train_batch_end and epoch.batch_progress.is_last_batch:
        epoch.batch_progress.current.completed = sys.maxsize  # past the end, even of a loader that is made anew
    _settle_length(trainer)


def _settle_length(trainer: Trainer) -> None:
    loop, interval = trainer.fit_loop, trainer.val_check_interval
    batches = loop.epoch_loop.batch_progress
    steps = batches.current.ready
    loop.max_batches = steps if steps and batches.is_last_batch else max(loop.max_batches, steps + 1)
    if isinstance(interval, float) and interval == 1:
        trainer.val_check_batch = loop.max_batches
