"""Many networks as one module. Their rows lie member after member along the batch axis."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn

from lightning_bsbs.support.torch_internals import has_forward_hooks


class StackedLinear(nn.Module):
    """The linear layers of all members, in one batched product."""

    def __init__(self, layers: Sequence[nn.Linear]) -> None:
        super().__init__()
        first = layers[0]
        self.weight = nn.Parameter(torch.stack([layer.weight.T for layer in layers]), first.weight.requires_grad)
        self.bias = nn.Parameter(torch.stack([layer.bias[None] for layer in layers]), first.bias.requires_grad)

    def forward(self, x: Tensor) -> Tensor:
        members, inputs, outputs = self.weight.shape
        return torch.baddbmm(self.bias, x.reshape(members, -1, inputs), self.weight).view(*x.shape[:-1], outputs)


class QuickDropout(nn.Dropout):
    """Dropout that cuts each random number into four. On a CPU, drawing one for each unit takes a third of a step."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and x.is_cpu and 0 < self.p < 1):
            return super().forward(x)
        bits = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        kept = bits[: x.numel()].view(x.shape).float().ge_(self.p * 2**16 - 2**15)
        return x * kept.div_(1 - self.p).to(x.dtype)


class SideBySide(nn.ModuleList):
    """Modules that cannot be stacked. Each runs alone, on its own member's rows."""

    def forward(self, x: Tensor) -> Tensor:
        parts = x.unflatten(0, (len(self), x.shape[0] // len(self))).unbind()  # ONNX fails on `chunk` of any rows
        return torch.cat([module(rows) for module, rows in zip(self, parts, strict=True)])


class StackedConv2d(SideBySide):
    """The convolutions of all members. On a GPU, which mostly waits for kernel launches, they run as a grouped one."""

    def forward(self, x: Tensor) -> Tensor:
        return self.grouped(x) if x.is_cuda else super().forward(x)

    def grouped(self, x: Tensor) -> Tensor:
        layers: list[Any] = list(self)
        first, members = layers[0], len(layers)
        weight = torch.cat([layer.weight for layer in layers])
        bias = None if first.bias is None else torch.cat([layer.bias for layer in layers])
        x = x.unflatten(0, (members, -1)).transpose(0, 1).flatten(1, 2)
        x = nn.functional.conv2d(x, weight, bias, first.stride, first.padding, first.dilation, members * first.groups)
        return x.unflatten(1, (members, -1)).transpose(0, 1).flatten(0, 1).contiguous()


def stack(nets: Sequence[nn.Module], example: Tensor) -> nn.Module:
    """The networks as one. Their layers are stacked where that gives what each network gives alone."""
    alone = SideBySide(nets)
    if len(list(nets[0].parameters())) != len(list(nets[0].named_parameters(remove_duplicate=False))):
        return alone  # stacking would untie its shared weights
    stacked = _merge(deepcopy(alone))
    return stacked if _agree(stacked, alone, example) else alone


def clip_each(net: nn.Module, members: int, most: float) -> None:
    """Clip each member's gradient by its own norm."""
    owners = {
        parameter: member
        for module in net.modules()
        if isinstance(module, SideBySide)
        for member, own in enumerate(module)
        for parameter in own.parameters()
    }
    gradients = [
        (slice(owners[p], owners[p] + 1), p.grad[None]) if p in owners else (slice(None), p.grad)
        for p in net.parameters()
        if p.grad is not None
    ]
    squares = gradients[0][1].new_zeros(members)
    for own, gradient in gradients:
        squares[own] += gradient.reshape(len(gradient), -1).square().sum(1)
    scale = (most / (squares.sqrt() + 1e-6)).clamp(max=1)
    for own, gradient in gradients:
        gradient.mul_(scale[own].view(-1, *[1] * (gradient.ndim - 1)))


def _merge(modules: SideBySide) -> nn.Module:
    """One module that does the work of all members' modules, with every layer stacked that can be."""
    first = modules[0]
    if type(first) is nn.Linear and first.bias is not None:
        return StackedLinear(list(modules))  # type: ignore[arg-type]
    if type(first) is nn.Conv2d and first.padding_mode == "zeros" and not has_forward_hooks(first):
        return StackedConv2d(modules)
    if type(first) is nn.Dropout:
        return QuickDropout(first.p)
    if [*first.parameters(recurse=False), *first.buffers(recurse=False)]:
        return modules
    for name, _ in list(first.named_children()):
        setattr(first, name, _merge(SideBySide(module.get_submodule(name) for module in modules)))
    return first


@torch.no_grad()
def _agree(stacked: nn.Module, alone: SideBySide, example: Tensor) -> bool:
    """Whether stacking kept the outputs. A `forward` may mix rows or reach into its layers, as only a run shows."""
    x = torch.cat([example.roll(member, 0) + member for member in range(len(alone))])
    x = x.to(next(alone.parameters())) if example.is_floating_point() else torch.cat([example] * len(alone))
    try:
        return torch.allclose(deepcopy(stacked).eval()(x), deepcopy(alone).eval()(x), rtol=1e-3, atol=1e-5)
    except Exception:
        return False
