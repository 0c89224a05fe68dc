"""Train neural classifiers on imbalanced data, on PyTorch Lightning."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lightning_bsbs.errors import UsageError
    from lightning_bsbs.estimator import BSBSClassifier
    from lightning_bsbs.model.loading import load, predict
    from lightning_bsbs.selection.sampler import BSBSSampler
    from lightning_bsbs.training.callback import BSBSCallback, log_losses
    from lightning_bsbs.training.datamodule import ImbalancedDataModule
    from lightning_bsbs.training.module import ImbalancedClassifier

__all__ = [
    "BSBSCallback",
    "BSBSClassifier",
    "BSBSSampler",
    "ImbalancedClassifier",
    "ImbalancedDataModule",
    "UsageError",
    "load",
    "log_losses",
    "predict",
]

# Importing Lightning takes seconds, which `bsbs --help` should not pay.
_HOMES = {
    "BSBSCallback": "training.callback",
    "BSBSClassifier": "estimator",
    "BSBSSampler": "selection.sampler",
    "ImbalancedClassifier": "training.module",
    "ImbalancedDataModule": "training.datamodule",
    "UsageError": "errors",
    "log_losses": "training.callback",
    "load": "model.loading",
    "predict": "model.loading",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
