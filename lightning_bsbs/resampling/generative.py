"""Oversamplers that learn each class's distribution with a small network."""

from collections.abc import Iterable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from imblearn.utils import check_sampling_strategy, check_target_type
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import validate_data
from torch import Tensor, nn
from torch.nn.functional import softplus

from lightning_bsbs.errors import require
from lightning_bsbs.resampling.rows import DistanceSpace, nearest, require_finite


class _Conditional(nn.Module):
    """A small MLP that reads a one-hot class beside its input."""

    def __init__(self, inputs: int, classes: int, hidden: int, outputs: int) -> None:
        super().__init__()
        layers = [nn.Linear(inputs + classes, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, hidden), nn.LeakyReLU(0.2)]
        self.net = nn.Sequential(*layers, nn.Linear(hidden, outputs))

    def forward(self, x: Tensor, classes: Tensor) -> Tensor:
        return self.net(torch.cat([x, classes], dim=1))


class _DecayingAdam:
    """Adam, with a learning rate that falls linearly to zero."""

    def __init__(self, nets: Iterable[nn.Module], lr: float, steps: int, betas: tuple[float, float]) -> None:
        self.parameters = [parameter for net in nets for parameter in net.parameters()]
        self.adam = torch.optim.Adam(self.parameters, lr, betas, fused=True)
        self.decay = torch.optim.lr_scheduler.LinearLR(self.adam, 1.0, 0.0, steps)

    def step(self, loss: Tensor) -> None:
        self.adam.zero_grad()
        loss.backward(inputs=self.parameters)
        self.adam.step()
        self.decay.step()


class _VAE:
    def __init__(self, columns: int, classes: int, hidden: int, lr: float, steps: int) -> None:
        self.latent = min(columns, 16)
        self.decoder = _Conditional(self.latent, classes, hidden, columns)
        self.encoder = _Conditional(columns, classes, hidden, 2 * self.latent)
        self.optimiser = _DecayingAdam([self.decoder, self.encoder], lr, steps, (0.9, 0.999))
        self.variance = torch.ones(columns)

    def sample(self, classes: Tensor) -> Tensor:
        mean = self.decoder(torch.randn(len(classes), self.latent), classes)
        return mean + torch.randn_like(mean) * self.variance.sqrt()

    def learn(self, rows: Tensor, classes: Tensor) -> None:
        mean, log_variance = self.encoder(rows, classes).chunk(2, dim=1)
        log_variance = log_variance.clamp(max=4)
        decoded = self.decoder(mean + torch.randn_like(mean) * (log_variance / 2).exp(), classes)
        variance = (decoded - rows).square().mean(dim=0)
        self.variance.lerp_(variance.detach(), 0.05)
        misfit = (variance + 0.02).log().sum()  # the Gaussian likelihood, at each column's best variance
        divergence = (mean.square() + log_variance.exp() - log_variance - 1).mean(dim=0).sum()
        self.optimiser.step(misfit + 0.5 * divergence)  # at full weight, whitened rows are explained as pure noise


class _GAN:
    def __init__(self, columns: int, classes: int, hidden: int, lr: float, steps: int) -> None:
        self.columns = columns
        self.decoder = _Conditional(columns, classes, hidden, columns)
        self.critic = _Conditional(columns, classes, hidden, 1)
        self.optimisers = {net: _DecayingAdam([net], lr, steps, (0.5, 0.9)) for net in (self.critic, self.decoder)}

    def sample(self, classes: Tensor) -> Tensor:
        # Whitened rows look like noise to begin with, so the network learns only a correction to it.
        noise = torch.randn(len(classes), self.columns)
        return noise + self.decoder(noise, classes)

    def learn(self, rows: Tensor, classes: Tensor) -> None:
        fake = self.sample(classes)
        between = torch.lerp(rows, fake.detach(), torch.rand(len(rows), 1)).requires_grad_()
        (slope,) = torch.autograd.grad(self.critic(between, classes).sum(), between, create_graph=True)
        # With one critic step to each of the generator's, a penalty towards slope 0 converges where 1 does not.
        penalty = 0.1 * slope.square().sum(dim=1)
        on_fake, on_real = self.critic(fake.detach(), classes), self.critic(rows, classes)
        self.optimisers[self.critic].step(softplus(on_fake).mean() + softplus(-on_real).mean() + penalty.mean())
        self.optimisers[self.decoder].step(softplus(-self.critic(fake, classes)).mean())


@dataclass(kw_only=True, eq=False, repr=False)
class _GenerativeOverSampler(BaseEstimator):
    """What the VAE and the GAN oversampler share: imbalanced-learn's interface, and the training loop."""

    sampling_strategy: Any = "auto"
    random_state: Any = None
    steps: int = 600
    hidden: int = 64
    batch_size: int = 128
    lr: float = 6e-3

    sampling_type: ClassVar[str] = "over-sampling"
    _network: ClassVar[type[_VAE | _GAN]]

    def __post_init__(self) -> None:
        for name, value in (("steps", self.steps), ("hidden", self.hidden), ("batch_size", self.batch_size)):
            require(isinstance(value, Integral) and value >= 1, name, value, "a whole number of at least 1")
        require(isinstance(self.lr, Real) and self.lr > 0, "lr", self.lr, "above 0")
        share = self.sampling_strategy
        require(not isinstance(share, int | float) or 0 < share <= 1, "sampling_strategy", share, "above 0, up to 1")

    def fit_resample(self, X: Any, y: Any) -> tuple[Any, Any]:
        """The rows and their labels, followed by the new ones."""
        self.__post_init__()  # `set_params` goes round it
        is_frame = isinstance(X, pd.DataFrame)
        X, labels = validate_data(self, X, check_target_type(y), skip_check_array=is_frame, ensure_all_finite=False)
        self.sampling_strategy_ = check_sampling_strategy(self.sampling_strategy, labels, self.sampling_type)
        rows = self._grown(X, labels)
        if isinstance(y, pd.Series | pd.DataFrame):
            return rows, y.iloc[self.sample_indices_].reset_index(drop=True)
        return rows, np.asarray(y)[self.sample_indices_]

    def _grown(self, X: Any, y: np.ndarray) -> Any:
        x, cardinalities = _numbers(X) if isinstance(X, pd.DataFrame) else (X, None)
        require_finite(x, type(self).__name__)
        wanted = [(np.flatnonzero(y == label), count) for label, count in self.sampling_strategy_.items() if count]
        self.sample_indices_ = np.arange(len(y))
        if not wanted:
            return X.copy()
        space = DistanceSpace(x, cardinalities)
        real = [space.encode(x[rows]) for rows, _ in wanted]
        made = self._generate(real, [count for _, count in wanted])
        source = np.concatenate([rows[nearest(*pair)] for (rows, _), *pair in zip(wanted, made, real, strict=True)])
        new = space.decode(np.concatenate(made), x, source)
        self.sample_indices_ = np.concatenate([self.sample_indices_, source])
        if not isinstance(X, pd.DataFrame):
            return np.concatenate([X, new])
        frame = X.iloc[self.sample_indices_].reset_index(drop=True)
        for j in np.flatnonzero(~space.category):
            dtype = X.dtypes.iloc[j]
            frame.iloc[len(X) :, j] = pd.array(new[:, j].round() if dtype.kind in "iu" else new[:, j], dtype=dtype)
        return frame

    def _generate(self, real: list[np.ndarray], counts: list[int]) -> list[np.ndarray]:
        """New rows for each class. The network learns what means, covariances and marginals leave unsaid."""
        whiteners = [_Whitener(rows) for rows in real]
        table = torch.from_numpy(np.concatenate([whitener.white for whitener in whiteners]))
        sizes, one_hot = torch.tensor([len(rows) for rows in real]), torch.eye(len(real))
        random = np.random.RandomState() if self.random_state is None else check_random_state(self.random_state)
        seed = random.randint(2**31)

        def draw() -> tuple[Tensor, Tensor]:
            label = torch.randint(len(real), (self.batch_size,))
            index = (sizes.cumsum(0) - sizes)[label] + torch.randint(2**62, label.shape) % sizes[label]
            return table[index], one_hot[label]

        # It trains whatever the caller's grad mode, and leaves the random state as it was.
        with torch.random.fork_rng([]), torch.inference_mode(False), torch.autocast("cpu", enabled=False):
            torch.default_generator.manual_seed(seed)
            network = self._network(table.shape[1], len(real), self.hidden, self.lr, self.steps)
            torch.default_generator.manual_seed(seed + 1)
            batch = draw()
            for step in range(1, self.steps + 1):  # stored runs resume on the rows that this order of draws gives
                current, batch = batch, draw() if step < self.steps else batch
                network.learn(*current)
            with torch.no_grad():
                # Ranks need a crowd, however few rows are asked for.
                made = [network.sample(one_hot[c].expand(max(count, 1024), -1)) for c, count in enumerate(counts)]
        return [each.restore(new.numpy())[:count] for each, new, count in zip(whiteners, made, counts, strict=True)]


class _Whitener:
    """One class's rows without their scale and correlations, and the way back."""

    def __init__(self, rows: np.ndarray) -> None:
        self.rows = rows
        standard = (rows - rows.mean(axis=0)) / (rows.std(axis=0) + 1e-6)
        sample = standard[:: 1 + len(rows) // 2048]
        _, singular, self.axes = np.linalg.svd(sample, full_matrices=False)
        self.spread = np.sqrt(singular**2 / len(sample) + 0.01)
        self.white = self._stretch(standard, 1 / self.spread)

    def restore(self, white: np.ndarray) -> np.ndarray:
        """Each column takes the class's own quantiles, in the generated order, so skew, spikes and range are real."""
        new = self._stretch(white, self.spread)
        quantiles = np.linspace(0, len(self.rows) - 1, len(new))
        for column, known in zip(new.T, np.sort(self.rows, axis=0).T, strict=True):
            column[column.argsort()] = np.interp(quantiles, np.arange(len(known)), known)
        return new

    def _stretch(self, x: np.ndarray, factors: np.ndarray) -> np.ndarray:
        return (x @ self.axes.T * factors) @ self.axes


class VAEOverSampler(_GenerativeOverSampler):
    """Oversample with a variational autoencoder that is conditional on the class.

    A new row takes its categories (text columns, and those with two values) from the nearest real row of its class.

    Args:
        sampling_strategy: As for imbalanced-learn's oversamplers.
        random_state: The seed. The global random state is neither read nor changed.
        steps: Training steps, whatever the number of rows.
        hidden: Width of the two hidden layers.
        batch_size: Rows in a step, drawn evenly from the classes that grow.
        lr: Adam's first learning rate, which falls linearly to zero.

    Attributes:
        sample_indices_: For each output row, the input row that it is, or is nearest to.
    """

    _network = _VAE


class GANOverSampler(_GenerativeOverSampler):
    """Oversample with a conditional GAN with a gradient penalty. The settings are `VAEOverSampler`'s."""

    _network = _GAN


def _numbers(frame: pd.DataFrame) -> tuple[np.ndarray, list[int]]:
    """A frame as numbers and category codes, with each column's cardinality."""
    columns, cardinalities = [], []
    for _, column in frame.items():
        number = column.dtype.kind in "fiu" and column.nunique(dropna=False) > 2
        columns.append(column.to_numpy(float, na_value=np.nan) if number else pd.factorize(column)[0] + 1)
        cardinalities.append(0 if number else columns[-1].max() + 1)
    return np.column_stack(columns).astype(float), cardinalities
