"""Resamplers by name, on the data that users really have. imbalanced-learn and torch load on first use."""

from typing import TYPE_CHECKING, Any

from lightning_bsbs.resampling.adapter import resample, resample_each
from lightning_bsbs.resampling.rows import Resampled
from lightning_bsbs.resampling.specs import BaggedSMOTE, Step, describe, parse

if TYPE_CHECKING:
    from lightning_bsbs.resampling.generative import GANOverSampler, VAEOverSampler

__all__ = [
    "BaggedSMOTE",
    "GANOverSampler",
    "Resampled",
    "Step",
    "VAEOverSampler",
    "describe",
    "parse",
    "resample",
    "resample_each",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from lightning_bsbs.resampling import generative

    return getattr(generative, name)
