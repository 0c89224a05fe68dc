"""Arithmetic that is written once: for NumPy's arrays, and for the tensors that an export traces."""

import sys
from math import prod
from typing import Any

import numpy as np


def namespace(values: Any) -> Any:
    """The library that the values belong to."""
    return sys.modules["torch" if hasattr(values, "is_cuda") else "numpy"]


def hashes_of(x: np.ndarray) -> np.ndarray:
    """A hash of each row, as far as float32 tells rows apart."""
    x = x.reshape(len(x), prod(x.shape[1:]))
    factors = np.random.default_rng(0).integers(2**63, size=x.shape[1]) | 1
    chunks = np.array_split(x, 1 + x.size // 2**20)
    return np.concatenate([chunk.astype(np.float32).view(np.int32) @ factors for chunk in chunks])
