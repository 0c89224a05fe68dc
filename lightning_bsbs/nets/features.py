"""What the default network for tables sees of a row."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

ONE_HOT_CATEGORIES = 64
WHITENED_COLUMNS = 256


class TableFeatures(nn.Module):
    """A label-free basis that all members share: whitened numbers, ramps between knots, and indicators.

    Indicators flag category codes, and *spikes*: the values of numbers that are most common beside their neighbours.
    Shapes depend on the arguments alone, so a checkpoint loads without data. Call `fit` before training.
    """

    numbers: Tensor
    bounds: Tensor
    robust: Tensor
    standard: Tensor
    whitener: Tensor
    knots: Tensor
    slopes: Tensor
    column: Tensor
    marked: Tensor
    mean: Tensor
    gain: Tensor

    def __init__(self, cardinalities: Sequence[int], bins: int, spikes: int) -> None:
        super().__init__()
        numbers = [i for i, count in enumerate(cardinalities) if count == 0]
        codes = [
            (i, code)
            for i, count in enumerate(cardinalities)
            if count <= ONE_HOT_CATEGORIES
            for code in range(1, count)
        ]
        n = len(numbers)
        self.cardinalities, self.spikes = cardinalities, spikes if n else 0
        column = numbers + [i for i in numbers for _ in range(bins)] + [i for i, _ in codes] + [0] * self.spikes
        buffers = {
            "numbers": torch.tensor(numbers, dtype=torch.long),
            "bounds": torch.zeros(2, n, 1),
            "robust": torch.ones(2, n, 1),
            "standard": torch.ones(2, n, 1),
            "whitener": torch.eye(n if n <= WHITENED_COLUMNS else 0),
            "knots": torch.zeros(n, bins, 1),
            "slopes": torch.zeros(n, bins, 1),
            "column": torch.tensor(column, dtype=torch.long),
            # NaN equals nothing, which switches a spare spike off.
            "marked": torch.tensor([float(code) for _, code in codes] + [math.nan] * self.spikes)[:, None],
            "mean": torch.zeros(len(column), 1),
            "gain": torch.full((len(column),), 0.5),
        }
        for name, value in buffers.items():
            self.register_buffer(name, value)

    def forward(self, x: Tensor) -> Tensor:
        """Turn rows [N, D] into features [F, N]; with rows last, every operation runs along contiguous memory."""
        columns = x.T.contiguous()
        indicators = columns.index_select(0, self.column[len(self.column) - len(self.marked) :]).eq_(self.marked)
        if not len(self.numbers):
            return indicators.sub_(self.mean)
        z = (self._compress(columns[self.numbers]) - self.standard[0]) / self.standard[1]
        ramps = (z[:, None] - self.knots).mul_(self.slopes).clamp_(0, 1).flatten(0, 1)
        return torch.cat([self.whitener @ z if len(self.whitener) else z, ramps, indicators]).sub_(self.mean)

    def fit(self, x: Tensor) -> None:
        """Set the scaling, knots and spikes from `x`, which holds training rows in random order."""
        if len(self.numbers):
            values = x.T[self.numbers].contiguous()
            self._fit_ramps(self._fit_scaling(values))
            for slot, (i, value) in enumerate(find_spikes(x, self.cardinalities)[: self.spikes], start=1):
                self.column[-slot], self.marked[-slot], self.gain[-slot] = i, value, 1.0
        self.mean += self(x[:2048]).mean(1, keepdim=True)

    def _compress(self, values: Tensor) -> Tensor:
        z = ((values.clamp(*self.bounds) - self.robust[0]) / self.robust[1]).clamp(-1e4, 1e4)
        # This is asinh, whose own CPU kernel is not vectorised.
        return (z.abs() + (1 + z * z).sqrt()).log() * z.sign()

    def _fit_scaling(self, values: Tensor) -> Tensor:
        median = values.median(1, keepdim=True).values
        distance = (values - median).abs()
        # Rows at the median are left out, so that a mostly constant column keeps a spread.
        spread = distance.masked_fill(distance == 0, math.nan).nanmedian(1, keepdim=True).values.nan_to_num(1.0)
        self.bounds.copy_(torch.stack(values.aminmax(dim=1, keepdim=True)))
        self.robust.copy_(torch.stack([median, 1.5 * spread]))
        z = self._compress(values)
        std, mean = torch.std_mean(z, 1, keepdim=True, correction=0)
        self.standard.copy_(torch.stack([mean, std.clamp(min=0.1)]))
        z = (z - self.standard[0]) / self.standard[1]
        if len(self.whitener):
            variances, axes = torch.linalg.eigh((z @ z.T).double() / z.shape[1])
            # With few rows a column, the small variances are mostly noise.
            variances, ridge = variances.clamp(min=0), 0.01 + len(z) / z.shape[1]
            size = (variances / (variances + ridge)).mean().clamp(min=0.1)
            self.whitener.copy_(axes * ((variances + ridge) * size).rsqrt() @ axes.T)
        return z

    def _fit_ramps(self, z: Tensor) -> None:
        n, bins, _ = self.knots.shape
        gains = self.gain[n : n + n * bins].view(n, bins)
        for i, column in enumerate(z):
            values, counts = column.unique(return_counts=True)
            if len(values) <= 2:
                continue
            # Half of the knots follow the rows and half are evenly spaced, since a rare class often lives in a tail.
            mass = counts.sqrt().cumsum(0)
            position = mass / mass[-1] + (values - values[0]) / (values[-1] - values[0])
            knots = values[torch.searchsorted(position, torch.linspace(0, 2, bins + 1).to(position))].unique()
            self.knots[i, : len(knots) - 1, 0] = knots[:-1]
            self.slopes[i, : len(knots) - 1, 0] = 1 / knots.diff().clamp(min=1e-6)
            gains[i] = 4 / math.sqrt(len(knots) - 1)


def find_spikes(x: Tensor, cardinalities: Sequence[int], least: float = 0) -> list[tuple[int, float]]:
    """The column and value of each spike in the rows `x`, the most pronounced first.

    A spike has at `least` so many times the rows of its two neighbours together.
    """
    found = []
    for i in (i for i, count in enumerate(cardinalities) if count == 0):
        values, counts = x[:, i].unique(return_counts=True)
        padded = nn.functional.pad(counts, (1, 1))
        excess = counts / (1 + padded[:-2] + padded[2:])
        common = (counts >= 10) & (excess >= least) & (len(values) > 2)
        found += [(e, i, value) for e, value in zip(excess[common].tolist(), values[common].tolist(), strict=True)]
    return [(i, value) for _, i, value in sorted(found, reverse=True)]
