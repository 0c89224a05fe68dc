"""Arithmetic that is written once: for NumPy's arrays, and for the tensors that an export traces."""

import sys
from typing import Any


def namespace(values: Any) -> Any:
    """The library that the values belong to."""
    return sys.modules["torch" if hasattr(values, "is_cuda") else "numpy"]
