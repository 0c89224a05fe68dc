"""Making Lightning's averaging of weights safe for our networks."""

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging, WeightAveraging
from torch import Tensor
from torch.optim.swa_utils import AveragedModel, get_swa_avg_fn

from lightning_bsbs.errors import require
from lightning_bsbs.nets.base import Recipe
from lightning_bsbs.training.lightning_internals import averaged_model


def set_up_averaging(trainer: Trainer, module: LightningModule, recipe: Recipe) -> None:
    """Have any callback that averages weights copy the module again, now that its networks are built."""
    for callback in trainer.callbacks:  # type: ignore[attr-defined]
        if isinstance(callback, StochasticWeightAveraging | WeightAveraging):
            require(recipe.rounds == 1, "--model.ensemble", "boosting", "no boosting under averaging")
            callback.setup(trainer, module, "fit")
        if isinstance(callback, WeightAveraging):
            _learnt_only(averaged_model(callback), warms_up=isinstance(callback, EMAWeightAveraging))


def _learnt_only(model: AveragedModel, warms_up: bool) -> None:
    """Let the model average only the weights that change, since rounding would corrupt stored indices and hashes.

    If it `warms_up`, a moving average starts with the decay (1 + n) / (10 + n), so that a run of few steps does not end
    near its first weights.
    """
    single, several = model.avg_fn or get_swa_avg_fn(), model.multi_avg_fn

    def average(mean: Tensor, latest: Tensor, count: Tensor | int) -> Tensor:
        if not mean.is_floating_point():
            return latest
        if several:
            several([new := mean.clone()], [latest], count)
        elif warms_up:
            own = single(mean.new_zeros(()), mean.new_ones(()), count)
            new = mean.lerp(latest, own.clamp(min=9 / (10 + int(count))))
        else:
            new = single(mean, latest, count)
        return torch.where(mean == latest, latest, new)

    model.avg_fn, model.multi_avg_fn = average, None
