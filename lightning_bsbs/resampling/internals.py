"""Every use of the private parts of imbalanced-learn and scikit-learn. `test_internals.py` fails when one changes."""

from typing import Any

import numpy as np


def kind(sampler: Any) -> str:
    """A sampler's kind: "over-sampling", "under-sampling" or "clean-sampling". imbalanced-learn has no public tag."""
    return getattr(sampler, "sampling_type", None) or getattr(sampler, "_sampling_type", "own")


def check_settings(sampler: Any) -> None:
    """Raise a `ValueError` for a bad setting. In a fit it could not be told from rows that do not suit the method."""
    if hasattr(sampler, "_parameter_constraints"):
        sampler._validate_params()


def watch_starts(sampler: Any) -> list[tuple[Any, np.ndarray]]:
    """A list that gains, as a SMOTE variant works, each pool that it starts from and the rows of it that it takes."""
    starts: list[tuple[Any, np.ndarray]] = []
    if generate := getattr(sampler, "_generate_samples", None):

        def watched(pool: Any, others: Any, neighbours: Any, rows: np.ndarray, *args: Any, **kwargs: Any) -> Any:
            starts.append((pool, rows))
            return generate(pool, others, neighbours, rows, *args, **kwargs)

        sampler._generate_samples = watched
    return starts
