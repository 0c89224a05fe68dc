"""Each member's training rows: its part of the split, resampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_bsbs import resampling
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.inputs.options import DataOptions
from lightning_bsbs.inputs.rows import TensorRows
from lightning_bsbs.nets import Recipe
from lightning_bsbs.selection.schedule import Member

SEEDS_APART = 1000
"""So that runs with neighbouring seeds share no member."""


@dataclass
class Pools:
    rounds: list[list[Member]]
    """The members of each round. Their rows index the real rows, followed by the synthetic ones."""
    synthetic: list[np.ndarray]
    y: np.ndarray
    """Of the real rows, then of the synthetic ones."""
    notes: list[str]
    origins: np.ndarray
    """For each synthetic row, the real row that it was made from."""

    @property
    def length(self) -> int:
        return max(len(member.rows) for members in self.rounds for member in members)

    def class_counts(self, classes: int) -> np.ndarray:
        """The weight of each class in each member's pool, `[members, classes]`."""
        return np.array([np.bincount(self.y[one.rows], one.weights, classes) for one in self.rounds[0]], float)


def draw_pools(prepared: Prepared, recipe: Recipe, options: DataOptions) -> Pools:
    schema, train, training = prepared.schema, prepared.train, prepared.training
    x, y, weights = train.rows.x if isinstance(train.rows, TensorRows) else None, train.y, train.samples.weights
    levels, names = schema.encoder.levels, schema.labels.names
    pools = Pools([], [], y, [], np.empty(0, np.int64))
    resampler = None if recipe.epoch_rows else options.resampler
    drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def draw(rows: np.ndarray, own: Any, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """A member's rows, and for each the real row whose weight it has."""
        steps = [step for spec in (resampler, own) if spec is not None for step in resampling.parse(spec)]
        if not steps:
            rows = _bootstrap(rows, y, seed) if recipe.draws and recipe.rounds == 1 else rows
            return rows, rows
        result = resampling.resample(
            None if x is None else x[rows],
            y[rows],
            steps,
            seed=seed,
            levels=levels,
            interpolate=options.interpolate and levels is None,
            names=names,
            cache=options.cache,
        )
        new = np.arange(len(result.y)) + len(pools.y)
        pools.y = np.concatenate([pools.y, result.y])
        pools.origins = np.concatenate([pools.origins, rows[result.source]])
        pools.synthetic += [result.x] if len(new) else []
        pool = np.concatenate([rows[result.kept], new])
        if not drawn:
            pools.notes.append(_change(resampling.describe(steps), y[rows], pools.y[pool], names))
        pools.notes += [note for note in result.notes if note not in pools.notes and len(pools.notes) < 10]
        return pool, rows[np.concatenate([result.kept, result.source])]

    for turn in range(recipe.rounds):
        members = []
        for member in range(recipe.members):
            fold, number = member % len(training), turn * recipe.members + member
            which = number if recipe.draws else fold  # outside an ensemble, the members of a fold share their rows
            if which not in drawn:
                own = recipe.draws[number % len(recipe.draws)] if recipe.draws else None
                drawn[which] = draw(training[fold], own, (schema.seed + which) % 2**32)
            rows, lenders = drawn[which]
            own_weights = None if weights is None else (weights[lenders] / weights[lenders].mean()).astype(np.float32)
            members.append(Member(rows, SEEDS_APART * schema.seed + number, own_weights))
        pools.rounds.append(members * recipe.copies)
    return pools


def _bootstrap(rows: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """Within each class, so that none is lost."""
    rng = np.random.default_rng(seed)
    classes = [rows[y[rows] == label] for label in np.unique(y[rows])]
    return np.concatenate([rng.choice(own, len(own)) for own in classes])


def _change(label: str, before: np.ndarray, after: np.ndarray, names: Sequence[Any]) -> str:
    counts = zip(
        names, np.bincount(before, minlength=len(names)), np.bincount(after, minlength=len(names)), strict=True
    )
    changes = [f"{name} {old:,} -> {new:,}" for name, old, new in counts]
    return f"{label}, on a member's training rows: {', '.join(changes[:30])}{', ...' if len(changes) > 30 else ''}."
