"""AdamW, with little Python around its step."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR, ReduceLROnPlateau

from lightning_bsbs.support.torch_internals import fused_adamw_step


class LeanAdam(torch.optim.AdamW):
    """torch's fused AdamW, which on a small network spends most of a step checking and sorting its tensors.

    This calls the same kernel directly. It leaves to its parent the first step, and any with a gradient missing.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None
        if closure is not None:
            with torch.enable_grad():
                loss = closure()
        parameters = [parameter for group in self.param_groups for parameter in group["params"]]
        if len(self.state) < len(parameters) or any(parameter.grad is None for parameter in parameters):
            super().step()
            return loss
        with torch.no_grad():
            for group in self.param_groups:
                fused_adamw_step(group, [self.state[parameter] for parameter in group["params"]])
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        for group in self.param_groups:
            for parameter in group["params"]:
                parameter.grad = None


def make_adam(
    parameters: list[torch.nn.Parameter], *, mixed: bool, clips: bool, **options: Any
) -> torch.optim.Optimizer:
    """`LeanAdam` where it can run, or else torch's AdamW, unfused if it `clips`: Lightning may refuse a fused one."""
    if len({(parameter.dtype, parameter.device) for parameter in parameters}) > 1 or mixed:
        return torch.optim.AdamW(parameters, fused=not clips, **options)
    return LeanAdam(parameters, fused=True, **options)


def annealing(steps: int, optimizer: torch.optim.Optimizer) -> LRScheduler:
    """A scheduler that rises to the optimiser's rate over a tenth of the steps, and then falls to zero."""
    rate = optimizer.defaults["lr"]
    return OneCycleLR(optimizer, rate, max(steps, 20), pct_start=0.1, anneal_strategy="linear", cycle_momentum=False)


def with_scheduler(
    optimizer: torch.optim.Optimizer, make: Callable[[torch.optim.Optimizer], LRScheduler] | None
) -> Any:
    """The optimiser and its scheduler, if there is one, in the form that `configure_optimizers` returns."""
    if make is None:
        return optimizer
    scheduler = make(optimizer)
    when: dict[str, Any] = {"interval": "step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch"}
    if isinstance(scheduler, ReduceLROnPlateau):
        when |= {"monitor": getattr(scheduler, "monitor", "val/brier"), "strict": False}
    return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, **when}}
