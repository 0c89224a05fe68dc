"""What a step should reach, and what it would cost, from the class counts alone."""

import os
from collections.abc import Sequence
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from lightning_bsbs.errors import UsageError
from lightning_bsbs.resampling.internals import kind
from lightning_bsbs.resampling.specs import BaggedSMOTE, Step

TINY = 20
LEAST_KEPT = 50
MAX_SECONDS = 3600
MANY_ROWS, FEW_COLUMNS = 10_000, 8
"""Where `cleaners` takes over. With fewer rows any search is quick, and with so few columns scikit-learn's tree is."""
EDITORS = (
    "EditedNearestNeighbours",
    "RepeatedEditedNearestNeighbours",
    "AllKNN",
    "TomekLinks",
    "NeighbourhoodCleaningRule",
)


def by_index(sampler: Any) -> bool:
    """Whether the sampler picks rows without reading them."""
    if isinstance(sampler, BaggedSMOTE):
        return sampler.rate == 1
    random = type(sampler).__name__ in ("RandomOverSampler", "RandomUnderSampler")
    return random and is_known(sampler) and getattr(sampler, "shrinkage", None) is None


def is_known(sampler: Any) -> bool:
    """Whether we know what the sampler does. A user's own code, or a subclass, may do anything."""
    ours = type(sampler).__module__.startswith(("imblearn.", "lightning_bsbs."))
    return ours and kind(sampler) != "bypass"


def searches_once(sampler: Any, rows: float, width: int) -> bool:
    """Whether `cleaners` does the sampler's work."""
    plain = isinstance(getattr(sampler, "n_neighbors", 1), int) and not getattr(sampler, "edited_nearest_neighbours", 0)
    return (
        type(sampler).__name__ in EDITORS and is_known(sampler) and plain and rows >= MANY_ROWS and width > FEW_COLUMNS
    )


def goals(step: Step, counts: np.ndarray, names: Sequence[object]) -> tuple[np.ndarray | None, list[str]]:
    """The size that each class should reach, with notes. None if the sampler itself decides."""
    present = counts > 0
    if isinstance(step.sampler, BaggedSMOTE):
        return present * counts.max(), []
    if kind(step.sampler) == "clean-sampling" and is_known(step.sampler) and step.sampler.sampling_strategy != "auto":
        _own_goals(step, counts, names)  # a cleaner has no target size, but the classes that it names must exist
    over = kind(step.sampler) == "over-sampling"
    if not (over or kind(step.sampler) == "under-sampling") or not (is_known(step.sampler) or step.ratio):
        return None, []
    strategy = step.ratio or step.sampler.sampling_strategy
    if not isinstance(strategy, Real) and strategy != "auto":
        return _own_goals(step, counts, names), []
    ratio = 1.0 if strategy == "auto" else float(strategy)
    if over:
        return present * np.maximum(counts, int(counts.max() * ratio + 1e-9)), []
    smallest = counts[present].min()
    if strategy != "auto" or smallest >= TINY or smallest == counts.max():
        return np.minimum(counts, int(smallest / ratio + 1e-9)), []
    size = max([LEAST_KEPT, *np.sort(counts[counts >= TINY])[:-1][:1]])
    tiny = names[int(np.flatnonzero(counts == smallest)[0])]
    note = f"class '{tiny}' has only {smallest} rows, so the others keep up to {size:,}. A ratio of 1 would match it"
    return np.minimum(counts, size), [note]


def in_codes(strategy: Any, names: Sequence[object]) -> Any:
    """A `sampling_strategy` with the user's class names replaced by class codes."""
    codes = {str(name): code for code, name in enumerate(names)}
    if not isinstance(strategy, dict | list) or not all(str(label) in codes for label in strategy):
        return strategy
    found = [codes[str(label)] for label in strategy]
    return dict(zip(found, strategy.values(), strict=True)) if isinstance(strategy, dict) else found


def _own_goals(step: Step, counts: np.ndarray, names: Sequence[object]) -> np.ndarray:
    from imblearn.utils import check_sampling_strategy

    y = np.repeat(np.arange(len(counts)), counts)
    try:
        asked = check_sampling_strategy(in_codes(step.sampler.sampling_strategy, names), y, kind(step.sampler))
    except ValueError as error:
        raise UsageError(f"The sampling_strategy of {step.name} does not fit the data. {error}") from error
    sizes = counts.copy()
    for label, number in asked.items():
        sizes[label] = counts[label] + number if kind(step.sampler) == "over-sampling" else max(number, 1)
    return sizes


def cost(sampler: Any, counts: np.ndarray, sizes: np.ndarray, width: int) -> tuple[float, float]:
    """Seconds on one core and peak bytes, to within a small factor, of going from `counts` to `sizes`."""
    if by_index(sampler):
        return 0, 32.0 * sizes.sum()
    before, after = counts[sizes != counts].astype(float), sizes[sizes != counts].astype(float)
    rows, rarest, made = float(counts.sum()), float(counts[counts > 0].min()), np.maximum(after - before, 0).sum()
    pair = 2e-9 + 6e-11 * width

    def search(queries: Any, pool: Any) -> float:  # scikit-learn uses a tree for up to 15 columns
        return pair * np.sum(queries * (np.minimum(pool, 100 * 2**width) if width <= 15 else pool))

    seconds, memory = 0.0, 0.0
    match type(sampler).__name__ if is_known(sampler) else None:
        case str() if searches_once(sampler, rows, width):
            seconds = pair * rows**2 / 4
        case "SMOTE" | "BaggedSMOTE":
            seconds = search(before, before)
        case "SMOTENC" | "SMOTEN":
            seconds, memory = 10 * pair * (before**2).sum(), 24 * before.max(initial=0) ** 2
        case "BorderlineSMOTE" | "ADASYN":
            seconds = search(before, rows + before)
        case "SVMSMOTE":
            seconds = 50 * pair * rows * len(before) * before.sum()
        case "KMeansSMOTE":  # it holds all distances within a class's cluster
            seconds, memory = pair * (before**2).sum(), 4 * before.max(initial=0) ** 2
        case "NearMiss" if sampler.version == 2:
            seconds, memory = (pair + 2e-7) * before.sum() * rarest, 24 * before.max(initial=0) * rarest
        case "NearMiss":
            seconds = search(before, rarest) + 1e-6 * rows
        case "ClusterCentroids":
            quick = getattr(sampler.estimator, "init", None) == "random"
            seconds = (3 if quick else 30) * pair * (before * after).sum()
        case "CondensedNearestNeighbour":  # it searches again after each row that it keeps
            seconds = min(2 * rarest, rows) * (3e-3 + search(rows, 2 * rarest))
        case "RepeatedEditedNearestNeighbours" | "AllKNN":
            seconds = 4 * search(rows, rows)
        case "InstanceHardnessThreshold":
            seconds = 1 + 1e-3 * rows
        case "VAEOverSampler" | "GANOverSampler":
            seconds = (
                sampler.steps * (3e-3 + 5e-6 * width) + pair * np.sum((after - before) * before.clip(max=8192)) / 2
            )
        case str() if kind(sampler) == "clean-sampling":
            seconds = search(rows, rows)
    return seconds, memory + 4.0 * width * (3 * rows + 4 * made)


def refuse_if_too_big(step: Step, seconds: float, memory: float) -> None:
    """Refuse a step that would take over an hour, or more memory than is free."""
    if memory > 2**27 and memory > (free := free_memory()):
        reason = f"need about {memory / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free"
    elif seconds > MAX_SECONDS:
        reason = f"take about {seconds / 3600:,.1f} hours on one core"
    else:
        return
    instead = "ROS or a lower ratio" if kind(step.sampler) == "over-sampling" else "RUS"
    raise UsageError(
        f"{step} would {reason}. Use {instead}, or class weights, or shrink the majority first, as in 'RUS:0.1+...'."
    )


def free_memory() -> float:
    """Bytes that this process can still take, within the machine's and the container's limits."""
    limits = [float("inf")]
    with suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with suppress(OSError, IndexError):
        limits.append(1024 * int(Path("/proc/meminfo").read_text().split("MemAvailable:")[1].split()[0]))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(limits)
