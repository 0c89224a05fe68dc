"""The built-in networks, and the stacking of several *members*, networks that train at once, into one module."""

from typing import Any

from torch import nn

from lightning_bsbs import specs
from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.nets.base import DataSummary, FeatureBlock, Network, Recipe, UserModule
from lightning_bsbs.nets.images import SmallCNN, TorchVision, torchvision_names
from lightning_bsbs.nets.plain import MLP, ConvNet
from lightning_bsbs.nets.table import TableNet
from lightning_bsbs.nets.tuned import Tuned

__all__ = [
    "MLP",
    "ConvNet",
    "DataSummary",
    "FeatureBlock",
    "Network",
    "Recipe",
    "SmallCNN",
    "TableNet",
    "TorchVision",
    "Tuned",
    "network_of",
]


def network_of(net: Any, in_place: bool = False) -> Network | None:
    """The `net` option as a `Network`: a module, one of ours by name, or one of torchvision's."""
    if isinstance(net, nn.Module):
        return UserModule(net, in_place)
    ours = [name for name in specs.names(Network) if name not in ("UserModule", "Tuned")]
    if isinstance(net, str) and "." not in net and net.casefold() not in map(str.casefold, ours):
        if net.casefold() not in torchvision_names():
            raise UsageError(f"--model.net: {net!r} is unknown. {suggest(net, ours + torchvision_names())}")
        return TorchVision(net.casefold())
    return None if net is None else specs.build(Network, net, "--model.net")
