"""Target encoding: how often each class came with a value of a column, or of a cross, in a member's training rows."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lightning_bsbs.nets.crosses import (
    FEW_VALUES,
    INNER_FOLDS,
    ORDER,
    ContingencyCells,
    InnerFolds,
    find_crosses,
    is_smooth,
)
from lightning_bsbs.nets.screening import MOST_CELLS, evidence_weight
from lightning_bsbs.nets.training_set import TrainingSet

LONG = 50_000
"""The rows from which a table is long: lookups take much time, and the network finds by itself how numbers interact."""
STRONG = 8.0
"""The evidence that a cross of a long table needs. Among hundreds, chance alone reaches half of this."""
QUARTILES = (0.25, 0.5, 0.75)
SEARCHED_ROWS = 2**15
MOST_VALUES = 2**16
"""The most values that one cross keeps. The rarest beyond these count as never seen."""
PRIOR_ROWS = 3.0
AS_NEW = 0.3
"""The share of the rows that train as if an ID of theirs were new."""
BATCH_CELLS = 2**20


def encoding_width(classes: int) -> int:
    """How many features a cross gets: how well its value is known, and its evidence for each class, or one of two."""
    return 2 if classes == 2 else classes + 1


class _TrainingRows:
    """The cross-fitted features of the training rows. A copy or a pickle is empty, since those only predict."""

    def __init__(self, width: int) -> None:
        self.row_hashes = self.origins = torch.zeros(1, dtype=torch.long)
        """The sorted hashes of the training rows, and for each the real row that it is, or was made from."""
        self.features = torch.zeros(1, 1, width, dtype=torch.half)
        """The features of each real row, `[folds, real rows, width]`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.features.shape[2],)

    def __call__(self, row_hashes: Tensor, folds: Tensor) -> Tensor:
        if self.features.device != folds.device:  # they are no buffers, which averaging and DDP would go through
            vars(self).update({name: own.to(folds.device) for name, own in vars(self).items()})
        at = torch.searchsorted(self.row_hashes, row_hashes).clamp(max=len(self.row_hashes) - 1)
        rows = folds[:, None] % len(self.features) * self.features.shape[1] + self.origins[at]
        known = self.row_hashes[at] == row_hashes
        return nn.functional.embedding(rows, self.features.flatten(0, 1)).masked_fill_(~known[..., None], 0)


class TargetEncoder(nn.Module):
    """Features from class counts, with crosses and counts of their own for each fold of the members.

    A cross reads each of its columns through a *view*: the exact value, or the quartile of a number. So an integer
    that is a code needs no declaring.

    A new row gets the counts of all training rows. A training row must not see its own label, so in training mode it
    is recognised by its content, and gets counts that leave out its inner fold. Copies of a row and rows of one
    group share an inner fold, and a row that a resampler made gets the features of its origin. Rows in time get the
    counts of earlier inner folds only. Elsewhere, some rows get counts that leave out all rows of their ID, so that the
    network learns what to do with a new one. Those features are not saved: `count` makes them again. The size of the
    other buffers comes from the data, or from the state being loaded.
    """

    quartiles: Tensor
    views: Tensor
    """What each cross reads, `[folds, crosses, ORDER]`: a column's value, or past the last column, its quartile."""
    mixers: Tensor
    """What a view is multiplied by in the hash. The last is added, and tells the crosses apart."""
    gain: Tensor
    """Each cross's scale, `[folds, crosses]`: low for weak evidence, and 0 for a slot that is not used."""
    mean: Tensor
    hashes: Tensor
    """The sorted hashes of the values of all folds' crosses. `features` is in the same order."""
    features: Tensor
    starts: Tensor
    """Where the hashes of each bucket start. A bucket is a value of their leading bits."""
    row_mixers: Tensor

    def __init__(self, columns: int, crosses: int, classes: int) -> None:
        super().__init__()
        self.crosses, self.classes, self.width = crosses, classes, crosses * encoding_width(classes)
        self.register_buffer("quartiles", torch.zeros(columns, len(QUARTILES)))
        self.register_buffer("views", torch.zeros(1, crosses, ORDER, dtype=torch.long))
        self.register_buffer("mixers", torch.zeros(1, crosses, ORDER + 1, dtype=torch.long))
        self.register_buffer("gain", torch.zeros(1, crosses))
        self.register_buffer("mean", torch.zeros(1, 1, self.width))
        self.register_buffer("hashes", torch.zeros(1, dtype=torch.int32))
        self.register_buffer("features", torch.zeros(1, encoding_width(classes), dtype=torch.half))
        self.register_buffer("row_mixers", _hash_multipliers(columns), persistent=False)
        self.rows = _TrainingRows(self.width)
        self.index_hashes()
        self.register_load_state_dict_pre_hook(_take_shapes)
        self.register_load_state_dict_post_hook(TargetEncoder.index_hashes)

    @property
    def has_counts(self) -> bool:
        """Whether any cross was found. Without one, all features would be 0."""
        return len(self.hashes) > 1

    def forward(self, x: Tensor, members: Tensor) -> Tensor:
        """The features, `[members, width, rows]`, of `x`, `[sets, rows, columns]`. Members take the sets in turn.

        Slots that no fold uses are left off the end.
        """
        # Members with the same fold and the same set of rows have the same features.
        different = min(len(members), math.lcm(len(x), len(self.views)))
        folds = members[:different] % len(self.views)
        if self.training:
            features = self.rows(self._hash_rows(x).repeat(different // len(x), 1), folds).mT
        else:
            features = self._features_of(self._hash(x, folds))
        features = features.to(x.dtype).sub_(self.mean[folds, 0, : features.shape[1], None])
        return features if different == len(members) else features.repeat(len(members) // different, 1, 1)

    def fit(self, training_set: TrainingSet, cardinalities: Sequence[int], thinned: bool = False) -> None:
        """Choose each fold's crosses, and count. `thinned` rows are those of a long table, however few."""
        folds, rows = len(training_set.folds), np.unique(np.concatenate(training_set.folds))
        # A long table has codes of more values, which would hardly repeat in a sample of a fixed size.
        most = min(max(SEARCHED_ROWS, len(rows) // 4), MOST_CELLS // len(cardinalities))
        some = training_set.x[rows[:: 1 + len(rows) // most]].astype(np.float64)
        self.quartiles.copy_(torch.from_numpy(np.quantile(some, QUARTILES, axis=0).T))
        self.views, self.gain = self.views.repeat(folds, 1, 1), self.gain.repeat(folds, 1)
        self.mixers = _hash_multipliers(folds, self.crosses, ORDER + 1)
        inner_folds, long = self._inner_folds(training_set), thinned or len(rows) >= LONG
        for fold in range(folds):
            rows, y = training_set.sample(fold, most)
            seen = self._view(self._tensor(training_set.x[rows])).numpy()
            codes = _worth_crossing(seen, cardinalities, not long)
            if long:
                codes = {
                    at: own
                    for at, own in codes.items()
                    if cardinalities[at] or not is_smooth(seen[at], y, inner_folds.take(rows))
                }
            views, found = list(codes), find_crosses(list(codes.values()), y, inner_folds.take(rows), self.crosses)
            found = {cross: evidence for cross, evidence in found.items() if evidence > STRONG or not long}
            for slot, (cross, evidence) in enumerate(found.items()):
                self.views[fold, slot, : len(cross)] = torch.tensor([views[place] for place in cross])
                self.mixers[fold, slot, len(cross) : ORDER] = 0
                self.gain[fold, slot] = 2 * evidence_weight(torch.tensor(evidence))
        self.count(training_set)

    def count(self, training_set: TrainingSet) -> None:
        """Count the classes anew, for the crosses that were chosen."""
        if not self.gain.any():
            return
        real, inner_folds, self.used = len(training_set.y), self._inner_folds(training_set), self._slots_in_use()
        held_out = torch.zeros(len(self.views), real, self.used, encoding_width(self.classes), dtype=torch.half)
        hashes, features = [np.zeros(1, np.int32)], [np.zeros((1, encoding_width(self.classes)))]
        for fold, rows in enumerate(training_set.folds):
            weights = np.ones(len(rows)) if training_set.weights is None else training_set.weights[rows]
            amounts = np.zeros((self.classes, real))
            amounts[training_set.y[rows], rows] = weights / weights.mean()
            as_new = _as_new_ids(training_set, fold)
            prior = (amounts.sum(1, keepdims=True) + 1) / (len(rows) + self.classes)
            number = self.views.new_tensor([fold])
            hashed = torch.cat(
                [self._hash(x[None], number)[0].cpu() for x in self._batches(training_set.x[:real])], 1
            ).numpy()
            for slot in self.gain[fold].nonzero()[:, 0].tolist():
                gain, (values, distinct) = float(self.gain[fold, slot]), pd.factorize(hashed[slot])
                sizes = np.bincount(values[rows], minlength=len(distinct))
                kept = np.argsort(-sizes, kind="stable")[: min(MOST_VALUES, np.count_nonzero(sizes))]
                counted = amounts * np.isin(values, kept, kind="table")
                hashes.append(distinct[kept])
                features.append(gain * _encodings(np.stack([np.bincount(values, own)[kept] for own in counted]), prior))
                for own, chosen in [(inner_folds, slice(None)), *as_new]:
                    cells = ContingencyCells(values, own)
                    others = torch.from_numpy(gain * _encodings(cells.others(cells.sums(counted.T)).T, prior))
                    held_out[fold, chosen, slot] = others.half()[cells.of_rows[chosen]]
        held_out = held_out.flatten(2)
        means = [held_out[fold, rows].float().mean(0, keepdim=True) for fold, rows in enumerate(training_set.folds)]
        self.mean = nn.functional.pad(torch.stack(means), (0, self.width - held_out.shape[2])).to(self.mean)
        self.rows.features = held_out.to(self.mean.device)
        self.hashes, order = torch.from_numpy(np.concatenate(hashes)).to(self.hashes).sort(stable=True)
        self.features = torch.from_numpy(np.concatenate(features)).to(self.features)[order]
        self.index_hashes()
        self.rows.row_hashes, order = self._hash_array(training_set.x).sort(stable=True)
        origins = np.concatenate([np.arange(real), [] if training_set.origins is None else training_set.origins])
        self.rows.origins = torch.from_numpy(origins).to(order)[order]

    def index_hashes(self, *_: Any) -> None:
        """Make `starts` anew, with a few hashes to a bucket."""
        self.bits, self.used = max(2, len(self.hashes).bit_length() - 2), self._slots_in_use()
        sizes = torch.bincount(self._bucket(self.hashes), minlength=2**self.bits)
        self.register_buffer("starts", (sizes.cumsum(0) - sizes).int(), persistent=False)
        self.halvings = int(sizes.max()).bit_length()

    def _slots_in_use(self) -> int:
        return max(self.gain.any(0).nonzero()[:, 0].tolist(), default=0) + 1

    def _bucket(self, hashes: Tensor) -> Tensor:
        return hashes // 2 ** (32 - self.bits) + 2 ** (self.bits - 1)

    def _find(self, hashes: Tensor) -> tuple[Tensor, Tensor]:
        """Where each hash stands among the known ones, and whether it is there at all.

        It bisects one bucket. Bisecting all of them, as `searchsorted` would, misses the cache at nearly every step.
        """
        asked, last = hashes.flatten(), len(self.hashes) - 1
        at = self.starts.index_select(0, self._bucket(asked))
        for step in (2**power for power in reversed(range(self.halvings))):
            at = at.add(self.hashes.index_select(0, (at + (step - 1)).clamp_(max=last)) < asked, alpha=step)
        at = at.clamp(max=last)
        return at.view_as(hashes), (self.hashes.index_select(0, at) == asked).view_as(hashes)

    def _features_of(self, hashes: Tensor) -> Tensor:
        """The features, `[folds, width, rows]`, of the hashes' values. Those of an unknown one are 0."""
        at, known = self._find(hashes)
        width = self.features.shape[1]
        places = (at * width)[:, :, None] + torch.arange(width, dtype=at.dtype, device=at.device)[:, None]
        found = self.features.flatten().index_select(0, places.flatten()).view_as(places)
        return (found.float() * known[:, :, None]).flatten(1, 2)

    def _view(self, x: Tensor) -> Tensor:
        """Each column's exact value as an integer, followed by each column's quartile, as `[..., views, rows]`."""
        x = x.float().mT.contiguous()
        exact = (x.clamp(-(2**32), 2**32) * 2**30).long()
        return torch.cat([exact, (x[..., None, :] > self.quartiles[..., None]).float().sum(-2).long()], -2)

    def _hash(self, x: Tensor, folds: Tensor) -> Tensor:
        """The hash of each cross's value, `[folds, crosses, rows]`. The folds take the sets of rows in `x` in turn."""
        seen, mixers = self._view(x), self.mixers[folds, : self.used, :, None]
        starts = torch.arange(len(folds), device=x.device) % len(x) * seen.shape[1]
        views, total = self.views[folds, : self.used] + starts[:, None, None], mixers[:, :, ORDER]
        for term in range(ORDER):  # one by one, since onnxruntime's sum along an axis does not wrap around
            values = seen.flatten(0, 1).index_select(0, views[..., term].flatten()).unflatten(0, views.shape[:2])
            total = values.mul_(mixers[:, :, term]).add_(total)
        return (total // 2**32).int()

    def _hash_rows(self, x: Tensor) -> Tensor:
        return (x.float().contiguous().view(torch.int32) * self.row_mixers).sum(-1)

    def _hash_array(self, x: np.ndarray) -> Tensor:
        return torch.cat([self._hash_rows(batch) for batch in self._batches(x)])

    def _inner_folds(self, training_set: TrainingSet) -> InnerFolds:
        """The inner fold of each real row."""
        row_hashes = self._hash_array(training_set.x[: len(training_set.y)]).cpu().numpy()
        _, first, copies = np.unique(row_hashes, return_index=True, return_inverse=True)
        if training_set.times is not None:
            periods = pd.Series(training_set.times).rank(method="min").sub(1).mul(INNER_FOLDS / len(copies)).astype(int)
            return InnerFolds(periods.groupby(copies).transform("min").to_numpy(), in_time=True)
        owners = row_hashes if training_set.groups is None else training_set.groups[first[copies]]
        return _folds_by_hash(owners)

    def _batches(self, x: np.ndarray) -> Iterator[Tensor]:
        return map(self._tensor, np.array_split(x, 1 + len(x) * (x.shape[1] + self.crosses) // BATCH_CELLS))

    def _tensor(self, x: np.ndarray) -> Tensor:
        return torch.tensor(x, dtype=torch.float, device=self.views.device)


def _folds_by_hash(owners: np.ndarray) -> InnerFolds:
    return InnerFolds((pd.util.hash_array(owners) % INNER_FOLDS).astype(np.int64))


def _as_new_ids(training_set: TrainingSet, fold: int) -> list[tuple[InnerFolds, np.ndarray]]:
    """For each column of IDs, inner folds that keep an ID's rows together, and the rows that train with those."""
    if training_set.times is not None:  # every ID is new at first
        return []
    real = len(training_set.y)
    turns = np.random.default_rng(fold).random(real) / AS_NEW * len(training_set.ids) // 1
    return [
        (_folds_by_hash(training_set.x[:real, column]), np.flatnonzero(turns == at))
        for at, column in enumerate(training_set.ids)
    ]


def _worth_crossing(views: np.ndarray, cardinalities: Sequence[int], quartiles: bool) -> dict[int, np.ndarray]:
    """By view, the codes of categories, of numbers whose values repeat, and of the quartiles of many-valued numbers."""
    codes = {}
    for column, count in enumerate(cardinalities):
        values, distinct = pd.factorize(views[column])
        if count or len(distinct) < len(values) / 2:
            codes[column] = values
        if quartiles and not count and len(distinct) > FEW_VALUES:
            codes[column + len(cardinalities)] = np.ascontiguousarray(views[column + len(cardinalities)])
    return codes


def _encodings(counts: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """The features, `[values, encoding_width]`, of counts `[classes, values]`. They are 0 for a value never seen."""
    total = counts.sum(0)
    evidence = np.log((counts / prior + PRIOR_ROWS) / (total + PRIOR_ROWS))
    evidence = evidence[1:] - evidence[0] if len(counts) == 2 else evidence
    return np.column_stack([2 - 2 / np.sqrt(1 + total), *evidence])


def _hash_multipliers(*shape: int) -> Tensor:
    """Random odd numbers. The high bits of a sum of products with them make a universal hash."""
    return torch.randint(-(2**62), 2**62, shape, generator=torch.Generator().manual_seed(0)) * 2 + 1


def _take_shapes(target_encoder: nn.Module, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Before a state is loaded, give each buffer the shape that it has there."""
    for name, buffer in target_encoder.named_buffers():
        if prefix + name in state:
            setattr(target_encoder, name, buffer.new_empty(state[prefix + name].shape))
