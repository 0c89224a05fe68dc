"""Following a schedule step by step: each batch's weights and noise, and its losses on the way back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.selection.noise import Noise, NoiseBank
from lightning_bsbs.selection.sampler import key
from lightning_bsbs.selection.schedule import Schedule, StepShare

HELD_STEPS = 512
"""The most steps for which losses stay on their device. Fetching them stalls a GPU."""
PREPARED_NUMBERS = 2**18
"""How many numbers of weights or noise are made ready at once. Step by step, they would cost a tenth of a small
network's step."""


class Steps:
    """Follows a schedule in this process: it seeds and noises each step, weights its losses and records them."""

    def __init__(self, schedule: Schedule, noise: Noise | None, noised: Sequence[bool]) -> None:
        """Follow the `schedule`. `noised` says which members get the `noise`."""
        self.schedule = schedule
        self.noise, self.owns_batches = noise, False
        self.spread: Tensor | None = None
        self.quiet = ~np.repeat(noised, len(schedule.members) // len(noised))
        self.unnoised: Tensor | None = None
        """What the tensor that got this step's noise was before."""
        self.bank: NoiseBank | None = None
        self.ready: dict[str, dict[tuple[int, int], Any]] = {"weights": {}, "noise": {}}
        self.held: list[tuple[StepShare, Tensor]] = []
        self.losses: Tensor | None = None
        self.share = StepShare(0, slice(0), 0)
        self.proven = self.bypassed = False
        """Whether a backward pass has gone through the weighted loss, and whether one has gone past it."""

    def begin(self, batch: Any, device: torch.device) -> None:
        """Before a step: seed it from its place, so that dropout survives a resume, and noise the batch."""
        schedule = self.schedule
        self.share, self.losses = schedule.share(schedule.cursor), None
        seed = key(schedule.seeds[0], schedule.epoch, schedule.cursor, schedule.rank, 1)
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            torch.get_device_module(device).manual_seed(seed)
        if self.noise is not None and schedule.histories[0].epoch > 0:
            self._add_noise(self.noise, batch)

    def reduce(self, losses: Tensor, weights: Tensor | None) -> Tensor:
        """Keep the step's losses. Returns the sum, over members, of each one's weighted mean."""
        rows = len(self.quiet) * self.share.rows
        if losses.shape[0] != rows:
            raise UsageError(
                f"log_losses got {len(losses)} losses for a batch of {rows} rows. It needs one loss for each row, in "
                "the batch's order."
            )
        self.losses = losses.detach()
        if weights is not None:
            losses = losses * weights
        if losses.dtype not in (torch.float32, torch.float64):
            losses = losses.float()
        loss = losses.dot(self._next("weights", rows, lambda low, high: self._weights(low, high, losses)))
        if not self.proven and loss.requires_grad:
            loss.register_hook(self._prove)
        return loss

    def before_backward(self) -> None:
        self.bypassed = not self.proven and self.losses is not None and self.schedule.weights is not None

    def end(self, last: bool) -> None:
        """After a step: move the cursor, and plan what has fallen due. `last` ends the epoch, even early."""
        schedule = self.schedule
        assert self.losses is not None
        self.held.append((self.share, self.losses))
        schedule.cursor += self.share.places
        if last or schedule.cursor >= schedule.due or len(self.held) >= HELD_STEPS:
            self.flush()
        if last:
            schedule.cursor = schedule.length
        else:
            schedule.plan()

    def flush(self) -> None:
        """Put the losses of all processes into the history."""
        if self.held:
            held, self.held = self.held, []
            self.schedule.record(self.schedule.gather(held))

    def _prove(self, gradient: Tensor) -> None:
        self.proven, self.bypassed = True, False

    def _next(self, name: str, numbers: int, make: Callable[[int, int], Sequence[Any]]) -> Any:
        """This step's item, of `numbers` numbers. `make` gives those of all steps between two places."""
        schedule, stride = self.schedule, self.share.places
        epoch, low = schedule.epoch, schedule.cursor
        if (epoch, low) not in self.ready[name]:
            count = max(1, min(PREPARED_NUMBERS // numbers, HELD_STEPS, schedule.alike(self.share)))
            self.ready[name] = {
                (epoch, low + i * stride): item for i, item in enumerate(make(low, low + count * stride))
            }
        return self.ready[name][epoch, low]

    def _mine(self, places: np.ndarray) -> Tensor:
        """This process's part of a `[members, places]` array, as `[steps, members * rows]`."""
        steps = places.reshape(len(places), -1, self.share.places)[..., self.share.own].swapaxes(0, 1)
        return torch.from_numpy(steps.reshape(len(steps), -1).copy())

    def _weights(self, low: int, high: int, like: Tensor) -> Sequence[Tensor]:
        schedule, stride = self.schedule, self.share.places
        real = (schedule.window(low, high) >= 0).reshape(len(self.quiet), -1, stride)
        processes = 0 if self.share.idle else schedule.size
        # DDP averages the processes' gradients, so each divides by its share of all the real rows.
        scale = real * (processes / real.sum(2).clip(1))[..., None]
        scale = scale.reshape(len(real), -1)
        if schedule.weights is not None:
            scale[:, : schedule.length - low] *= schedule.weights[:, low:high]
        return self._mine(scale).to(like.dtype).to(like.device, non_blocking=like.is_cuda).unbind()

    def _add_noise(self, noise: Noise, batch: Any) -> None:
        x = noise.target(batch)
        require(len(x) == len(self.quiet) * self.share.rows, "The noised tensor's shape", tuple(x.shape), "(rows, ...)")
        if self.bank is None or self.bank.shape != x.shape[1:]:
            fits = self.spread is not None and self.spread.shape == x.shape[1:]  # padded batches vary in shape
            self.bank, self.ready["noise"] = NoiseBank(noise, x, self.spread if fits else None), {}
        self.unnoised = x.clone()
        if not self.owns_batches:
            x.set_(x.clone())  # type: ignore[call-overload]
        self.bank.apply(x, self._next("noise", x.numel(), self._noise))

    def _noise(self, low: int, high: int) -> Sequence[Tensor]:
        schedule = self.schedule
        assert self.bank is not None
        seeds = np.array([key(seed, schedule.epoch) for seed in schedule.seeds], np.uint32)
        extra = None if schedule.extra is None else schedule.extra.take(np.arange(low, high), 1, mode="clip")
        offsets = self.bank.offsets(_scramble(seeds[:, None] + np.arange(low, high, dtype=np.uint32)), extra)
        offsets[self.quiet] = 0
        return self.bank.draw(self._mine(offsets)).unbind()


def _scramble(keys: np.ndarray) -> np.ndarray:
    """Turn consecutive 32-bit integers into unrelated ones."""
    for multiplier in (0x85EBCA6B, 0xC2B2AE35):
        keys = (keys ^ (keys >> 16)) * np.uint32(multiplier)
    return keys ^ (keys >> 16)
