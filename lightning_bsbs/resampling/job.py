"""One resampler on one table: fit its settings to the classes, call it, and check what comes back."""

import re
import warnings
from collections.abc import Iterator
from copy import copy as shallow_copy
from functools import cached_property
from numbers import Integral
from typing import Any

import numpy as np
from imblearn.over_sampling import ADASYN, SMOTE, KMeansSMOTE
from imblearn.under_sampling import ClusterCentroids, NearMiss
from sklearn.base import clone

from lightning_bsbs.errors import UsageError
from lightning_bsbs.resampling import planning
from lightning_bsbs.resampling.cleaners import clean
from lightning_bsbs.resampling.internals import kind
from lightning_bsbs.resampling.rows import DistanceSpace, Resampled, find, nearest, require_finite
from lightning_bsbs.resampling.specs import BaggedSMOTE, Step
from lightning_bsbs.resampling.tracing import nearest_in_cluster, oversample

SyntheticBatches = list[tuple[np.ndarray, np.ndarray]]
"""Batches of synthetic rows, still encoded, each with its rows' sources."""


class Job:
    """One step of a chain, ready to run on the rows `x`. Without a `space`, the sampler sees them as they are."""

    def __init__(
        self, step: Step, x: np.ndarray, y: np.ndarray, space: DistanceSpace | None, names: list[str], seed: int
    ) -> None:
        self.step, self.x, self.y, self.space, self.names = step, x, y, space, names
        own_seed = getattr(step.sampler, "random_state", None)
        self.seed = int(own_seed) if isinstance(own_seed, Integral) else seed
        self.sampler = _seeded(step.sampler, self.seed)
        self.random = np.random.default_rng(self.seed)
        self.counts = np.bincount(y)
        self.sizes, self.notes = planning.goals(step, self.counts, names)

    def seconds(self, width: int) -> float:
        """The estimated time of `run`, for rows of this encoded width."""
        return planning.cost(self.sampler, self.counts, self.counts if self.sizes is None else self.sizes, width)[0]

    def run(self) -> Resampled:
        """Resample, with a note for each setting that had to be adapted."""
        kept, made = self._dispatch()
        source = _joined([source for _, source in made], self.y[:0])
        x = _joined([z for z, _ in made], np.empty((0, self.x.shape[1]), np.float32))
        if self.space and len(source):
            x = self.space.decode(x, self.x, source)
        y = self.y[source]
        kept = self._checked(kept, y)
        notes = [f"{self.step}: {note}." for note in dict.fromkeys(self.notes)]
        return Resampled(kept, x.reshape(len(y), self.x.shape[1]), y, source, notes)

    def _dispatch(self) -> tuple[np.ndarray, SyntheticBatches]:
        if isinstance(self.sampler, BaggedSMOTE):
            return self._bag()
        goals = {} if self.sizes is None else self._changes(self.sizes)
        if self.sizes is not None and not goals:
            return np.arange(len(self.y)), []
        if goals:
            self.sampler.set_params(sampling_strategy=goals)
        if not planning.is_known(self.sampler):
            return self._call_unknown()
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the notes say the same, in the user's terms
            if planning.by_index(self.sampler):
                self.sampler.fit_resample(np.zeros((len(self.y), 1), np.int8), self.y)
                return self.sampler.sample_indices_, []
            if kind(self.sampler) == "over-sampling":
                repeats, made = self._grow(self.sampler, goals)
                return np.concatenate([np.arange(len(self.y)), repeats]), made
            try:
                return self._cluster(goals) if isinstance(self.sampler, ClusterCentroids) else (self._select(goals), [])
            except ValueError as error:
                self.notes.append(f"it cannot run on these rows ({_first_sentence(error)})")
                return np.arange(len(self.y)), []

    def _grow(self, sampler: Any, goals: dict[int, int]) -> tuple[np.ndarray, SyntheticBatches]:
        """Synthesise rows, and repeat real ones for whatever the sampler cannot make."""
        varied = {label: goal for label, goal in goals.items() if self._varies(label)}
        if hasattr(sampler, "k_neighbors") or isinstance(sampler, ADASYN):
            made = [batch for label, goal in varied.items() for batch in self._interpolate(sampler, label, goal)]
        else:
            made = [oversample(sampler.set_params(sampling_strategy=varied), self.z, self.y)] if varied else []
        repeats = [self.y[:0]]
        reached = self.counts + sum(np.bincount(self.y[source], minlength=len(self.counts)) for _, source in made)
        for label, goal in goals.items():
            if short := goal - reached[label]:
                why = "it made too few" if label in varied else "its rows are all the same"
                self.notes.append(f"class '{self.names[label]}' got {short:,} repeats of real rows, since {why}")
                repeats.append(self.random.choice(self._rows(label), short))
        return np.concatenate(repeats), made

    def _interpolate(self, sampler: Any, label: int, goal: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """One class's rows from a SMOTE variant, or from its stand-ins where it finds nowhere to put them."""
        size, name = self.counts[label], self.names[label]
        need, why = goal - size, "it found too few rows to start from"
        for attempt, change in self._attempts(sampler, label):
            attempt.set_params(sampling_strategy={label: size + need})
            self._limit(attempt, f"class '{name}' has {size} rows", k_neighbors=size - 1, n_neighbors=size - 1)
            self._limit(attempt, f"there are {len(self.y)} rows", m_neighbors=len(self.y) - 1)
            try:
                if type(attempt) is SMOTE:
                    seen = self._alone(label)
                    z, source = oversample(attempt, self._encode(self.x[seen]), self.y[seen])
                    source = seen[source]
                else:
                    z, source = oversample(attempt, self.z, self.y)
            except (RuntimeError, ValueError, OverflowError) as error:
                why = _first_sentence(error)
                continue
            if change and len(z):
                self.notes.append(f"it could not place {need:,} rows of class '{name}' ({why}), so {change}")
            if len(z) > need:  # rounding made a few too many: they replace rows drawn at random
                surplus = min(len(z) - need, need)
                replaced = self.random.choice(need, surplus, replace=False)
                z[replaced], source[replaced] = z[-surplus:], source[-surplus:]
            yield z[:need], source[:need]
            need -= len(z)
            if need <= 0.1 * (goal - size):  # ADASYN's rounding is not worth a second search
                return

    def _attempts(self, sampler: Any, label: int) -> Iterator[tuple[Any, str]]:
        """The samplers to try in turn for one class, each with the words that tell the user of the change."""
        yield clone(sampler), ""
        if isinstance(sampler, KMeansSMOTE):
            share = float(self.counts[label] / len(self.y))
            relaxed = clone(sampler).set_params(cluster_balance_threshold=share)
            change = f"cluster_balance_threshold became the class's share, {share:.3g}"
            yield clone(relaxed), change
            yield relaxed.set_params(density_exponent=2), f"{change}, and density_exponent 2"
        yield SMOTE(random_state=self.seed), "plain SMOTE made them"

    def _bag(self) -> tuple[np.ndarray, SyntheticBatches]:
        """The real and the synthetic rows of one bag of SMOTEBagging."""
        largest, present = self.counts.max(), np.flatnonzero(self.counts)
        drawn = np.where(self.counts == largest, largest, max(1, round(self.sampler.rate * largest)))
        goals = self._changes(np.where(self.counts > 0, self.counts + largest - drawn, 0))
        repeats, made = self._grow(SMOTE(random_state=self.seed), goals)
        bootstraps = [self.random.choice(self._rows(label), drawn[label]) for label in present]
        return np.concatenate([*bootstraps, repeats]), made

    def _select(self, goals: dict[int, int]) -> np.ndarray:
        """The indices of the rows that an undersampler or a cleaner keeps."""
        if isinstance(self.sampler, NearMiss):
            rarest, least = self.counts[self.counts > 0].min(), self.counts[list(goals)].min()
            self._limit(self.sampler, f"a class has {rarest} rows", n_neighbors=rarest)
            if self.sampler.version == 3:
                self._limit(self.sampler, f"a class has {least} rows", n_neighbors_ver3=least)
        else:
            self._limit(self.sampler, f"there are {len(self.y)} rows", n_neighbors=len(self.y) - 1)
        if not goals:
            self.sampler.set_params(sampling_strategy=planning.in_codes(self.sampler.sampling_strategy, self.names))
        if planning.searches_once(self.sampler, *self.z.shape):
            return np.sort(clean(self.sampler, self.z, self.y))
        self.sampler.fit_resample(self.z, self.y)
        return np.unique(self.sampler.sample_indices_)

    def _cluster(self, goals: dict[int, int]) -> tuple[np.ndarray, SyntheticBatches]:
        kept, made = [np.flatnonzero(~np.isin(self.y, list(goals)))], []
        for label, goal in goals.items():
            seen = self._alone(label)
            z = self._encode(self.x[seen])
            out, labels = self.sampler.set_params(sampling_strategy={label: goal}).fit_resample(z, self.y[seen])
            if self.sampler.voting == "hard":
                kept.append(seen[find(out[labels == label], z[:-1])])
            else:
                centroids = out[labels == label].astype(np.float32)
                made.append((centroids, seen[nearest_in_cluster(self.sampler.estimator_, centroids, z[:-1])]))
        return np.sort(np.concatenate(kept)), made

    def _call_unknown(self) -> tuple[np.ndarray, SyntheticBatches]:
        """Tell real rows from synthetic ones by their values, since a user's resampler says nothing else."""
        out, labels = (np.asarray(part) for part in self.sampler.fit_resample(self.z.copy(), self.y.copy())[:2])
        if labels.ndim != 1 or out.shape != (len(labels), self.z.shape[1]) or not np.isin(labels, self.y).all():
            raise UsageError(
                f"{self.step.name} must return rows of {self.z.shape[1]} columns, each with one of the labels that it "
                f"was given. Found shapes {out.shape} and {labels.shape}, with labels {np.unique(labels)[:10]}."
            )
        out = out.astype(np.float32)
        require_finite(out, f"The output of {self.step.name}")
        kept, made = [], []
        for label in np.flatnonzero(self.counts):
            rows, returned = self._rows(label), out[labels == label]
            place = find(returned, self.z[rows])
            kept.append(rows[place[place >= 0]])
            made.append((returned[place < 0], rows[nearest(returned[place < 0], self.z[rows])]))
        return np.sort(np.concatenate(kept)), made

    def _checked(self, kept: np.ndarray, new_labels: np.ndarray) -> np.ndarray:
        """Put back any class that was erased, and explain an outcome that is not the one asked for."""
        uses = np.bincount(kept, minlength=len(self.y))
        reached = np.bincount(self.y[kept], minlength=len(self.counts))
        reached += np.bincount(new_labels, minlength=len(self.counts))
        for label in np.flatnonzero(self.counts):
            if not reached[label]:
                self.notes.append(f"class '{self.names[label]}' keeps all its rows, since none would have remained")
                kept = np.concatenate([kept, self._rows(label)])
            elif self.sizes is not None and reached[label] != self.sizes[label]:
                why = "it picks only among the rarest class's neighbours" if isinstance(self.sampler, NearMiss) else ""
                self.notes.append(
                    f"class '{self.names[label]}' has {reached[label]:,} rows, not {self.sizes[label]:,}, "
                    f"since {why or 'the method does not control the exact number'}"
                )
        if not len(new_labels) and (uses == 1).all():
            met = self.sizes is not None and (self.sizes == self.counts).all()
            self.notes.append(
                f"nothing changed, since {'no class is beyond its target size' if met else 'it chose every row once'}"
            )
        return kept.astype(np.int64, copy=False)

    def _limit(self, sampler: Any, why: str, **limits: int) -> None:
        """Lower each of the sampler's settings to its limit, and note `why`."""
        for name, limit in limits.items():
            if isinstance(value := getattr(sampler, name, None), Integral) and int(value) > limit:
                sampler.set_params(**{name: int(limit)})
                self.notes.append(f"{name} is {limit}, not {value}, since {why}")

    def _changes(self, sizes: np.ndarray) -> dict[int, int]:
        return {int(label): int(sizes[label]) for label in np.flatnonzero(sizes != self.counts)}

    def _rows(self, label: int | np.integer) -> np.ndarray:
        return np.flatnonzero(self.y == label)

    def _alone(self, label: int) -> np.ndarray:
        """A class's rows, for a sampler that reads no others, and one more: imbalanced-learn wants two classes."""
        return np.append(self._rows(label), np.argmax(self.y != label))

    def _varies(self, label: int) -> bool:
        rows = self._rows(label)
        return any((self.x[row] != self.x[rows[0]]).any() for row in rows)

    def _encode(self, x: np.ndarray) -> np.ndarray:
        return self.space.encode(x) if self.space else x.astype(np.float32, copy=False)

    @cached_property
    def z(self) -> np.ndarray:
        """The rows as the sampler sees them."""
        return self._encode(self.x)


def _seeded(sampler: Any, seed: int) -> Any:
    """A copy of a scikit-learn-style sampler with a seed wherever it had none. Any other object is used itself."""
    if not hasattr(sampler, "set_params"):
        return sampler
    try:
        copy = clone(sampler)
    except TypeError, RuntimeError, AttributeError:  # it holds what cannot be copied, or breaks the conventions
        copy = shallow_copy(sampler)
        if getattr(copy, "random_state", 0) is None:
            copy.random_state = seed
        return copy
    unset = [key for key, value in copy.get_params().items() if key.endswith("random_state") and value is None]
    return copy.set_params(**dict.fromkeys(unset, seed))


def _first_sentence(error: Exception) -> str:
    """The error's first sentence, without imbalanced-learn's advice or its class codes."""
    return re.sub(r" of class \d+", "", str(error).split(". ")[0].rstrip("."))


def _joined(parts: list[np.ndarray], empty: np.ndarray) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts or [empty])
