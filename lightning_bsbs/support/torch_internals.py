"""Every use of torch's private parts. `tests/training/test_internals.py` fails when one of them changes."""

from copy import copy
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader


def with_samplers(loader: DataLoader, sampler: object, batch_sampler: object) -> DataLoader:
    """A copy of the loader with other samplers. A loader refuses to have them set, and may have any constructor."""
    twin = copy(loader)
    vars(twin).update(sampler=sampler, batch_sampler=batch_sampler, _iterator=None)
    return twin


def uncompiled(name: str) -> str:
    """A weight's name without the step that `torch.compile` puts into it."""
    return name.replace("_orig_mod.", "")


def has_forward_hooks(module: torch.nn.Module) -> bool:
    """Whether the module has a forward hook or pre-hook of its own."""
    return bool(module._forward_hooks or module._forward_pre_hooks)


def fused_adamw_step(group: dict[str, Any], states: list[dict[str, torch.Tensor]]) -> None:
    """The kernel of `AdamW(fused=True)`, whose public step costs a small network more than the kernel does."""
    steps = [state["step"] for state in states]
    torch._foreach_add_(steps, 1)
    torch._fused_adamw_(
        group["params"],
        [parameter.grad for parameter in group["params"]],
        [state["exp_avg"] for state in states],
        [state["exp_avg_sq"] for state in states],
        [],
        steps,
        lr=group["lr"],
        beta1=group["betas"][0],
        beta2=group["betas"][1],
        weight_decay=group["weight_decay"],
        eps=group["eps"],
        amsgrad=False,
        maximize=False,
    )


def keep_local(module: nn.Module, kind: type[nn.Module]) -> None:
    """Spare DDP from sending, at every step, the buffers of layers that each process fills alike."""
    layers = [(name, layer) for name, layer in module.named_modules() if isinstance(layer, kind)]
    names = [name for prefix, layer in layers for name, _ in layer.named_buffers(prefix)]
    known = getattr(module, "_ddp_params_and_buffers_to_ignore", [])
    nn.parallel.DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(module, [*known, *names])


def cpu_has_bfloat16() -> bool:
    """Whether the processor multiplies in bfloat16 itself. torch has no public way to ask."""
    return torch.cpu._is_avx512_bf16_supported()
