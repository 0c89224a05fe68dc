"""Each member's training rows: its part of the split, resampled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lightning_bsbs import resampling
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.nets import Recipe
from lightning_bsbs.read.options import DataOptions
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.target.target import Target

SEEDS_APART = 1000
"""The step between the member seeds of two runs, so that runs with neighbouring seeds share no member."""


@dataclass
class Pools:
    """The rows that each member trains on."""

    rounds: list[list[Member]]
    """The members of each round. Their rows index the real rows, followed by the synthetic ones."""
    synthetic: list[np.ndarray]
    y: np.ndarray
    """The classes of the real rows, followed by those of the synthetic ones."""
    notes: list[str]
    origins: np.ndarray
    """For each synthetic row, the real row that it was made from."""

    @property
    def length(self) -> int:
        """The number of rows in the largest pool."""
        return max(len(member.rows) for members in self.rounds for member in members)

    def class_counts(self, target: Target) -> np.ndarray:
        """The weight of each class in each member's pool, `[members, classes]`."""
        return np.array([target.counts(self.y[one.rows], one.weights) for one in self.rounds[0]], float)

    def label_counts(self, prepared: Prepared, class_counts: np.ndarray) -> np.ndarray:
        """The target's `label_counts`, for pools whose classes weigh these `[members, classes]` counts."""
        return prepared.fitted.target.label_counts(class_counts, self.rounds[0], self.y, prepared.train.labels)


def draw_pools(prepared: Prepared, recipe: Recipe, options: DataOptions) -> Pools:
    """Each member's rows: those of its fold, after the user's resampler and the ensemble's."""
    train, training, seed = prepared.train, prepared.training, prepared.fitted.record.seed
    x, y, weights = train.features if train.in_memory else None, train.y, prepared.weights
    cardinalities, target = train.encoder.cardinalities or None, prepared.fitted.target
    names = target.classes
    pools = Pools([], [], y, [], np.empty(0, np.int64))
    resampler = options.resampler if recipe.resamples else None
    folds = [member % len(training) for member in range(recipe.members)] * recipe.rounds
    shared = range(len(folds)) if recipe.draws else folds  # outside an ensemble, the members of a fold share their rows
    jobs = {}
    for which in dict.fromkeys(shared):
        own = recipe.draws[which % len(recipe.draws)] if recipe.draws else None
        jobs[which] = (
            training[folds[which]],
            target.resamplers(resampling.parse([resampler, own])),
            (seed + which) % 2**32,
        )
    resampled = {which: job for which, job in jobs.items() if job[1]}
    interpolate = options.interpolate and cardinalities is None
    results = resampling.resample_each(
        x,
        y,
        list(resampled.values()),
        cardinalities=cardinalities,
        interpolate=interpolate,
        names=names,
        cache=options.cache,
    )

    # A member's rows, and for each the real row whose weight it has.
    drawn: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for (which, (rows, steps, _)), result in zip(resampled.items(), results, strict=True):
        new = np.arange(len(result.y)) + len(pools.y)
        pools.y = np.concatenate([pools.y, result.y])
        pools.origins = np.concatenate([pools.origins, rows[result.source]])
        pools.synthetic += [result.x] if len(new) else []
        pool = np.concatenate([rows[result.kept], new])
        if not drawn:
            pools.notes.append(_change(resampling.describe(steps), y[rows], pools.y[pool], names))
        pools.notes += [note for note in result.notes if note not in pools.notes and len(pools.notes) < 10]
        drawn[which] = pool, rows[np.concatenate([result.kept, result.source])]
    for which in jobs.keys() - drawn:
        rows, _, own_seed = jobs[which]
        rows = _bootstrap(rows, y, own_seed) if recipe.draws and recipe.rounds == 1 else rows
        drawn[which] = rows, rows

    for turn in range(recipe.rounds):
        members = []
        for member in range(recipe.members):
            number = turn * recipe.members + member
            rows, lenders = drawn[shared[number]]
            own_weights = None if weights is None else (weights[lenders] / weights[lenders].mean()).astype(np.float32)
            members.append(Member(rows, SEEDS_APART * seed + number, own_weights))
        pools.rounds.append(members * recipe.copies)
    return pools


def _bootstrap(rows: np.ndarray, y: np.ndarray, seed: int) -> np.ndarray:
    """A bootstrap sample of the rows, drawn within each class so that none is lost."""
    rng = np.random.default_rng(seed)
    classes = [rows[y[rows] == label] for label in np.unique(y[rows])]
    return np.concatenate([rng.choice(own, len(own)) for own in classes])


def _change(label: str, before: np.ndarray, after: np.ndarray, names: Sequence[Any]) -> str:
    """A note on how a resampler changed the size of each class."""
    counts = zip(
        names, np.bincount(before, minlength=len(names)), np.bincount(after, minlength=len(names)), strict=True
    )
    changes = [f"{name} {old:,} -> {new:,}" for name, old, new in counts]
    return f"{label}, on a member's training rows: {', '.join(changes[:30])}{', ...' if len(changes) > 30 else ''}."
