"""The classifier: a predictor, a loss and an optimiser."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Literal, Self

import numpy as np
from lightning.pytorch import Callback
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_bsbs import specs
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.losses import Criterion, Loss
from lightning_bsbs.migrations.checkpoints import STATE, migrate, migrated_weights
from lightning_bsbs.model.checkpoint import read_checkpoint, weights_for
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets import DataSummary, Network
from lightning_bsbs.nets.base import UserModule
from lightning_bsbs.nets.stack import clip_each
from lightning_bsbs.nets.target_encoder import TargetEncoder
from lightning_bsbs.nets.wrappers import Averaged, as_logits, learner_of
from lightning_bsbs.selection import Rule, Shuffle
from lightning_bsbs.support import processes
from lightning_bsbs.support.batches import inputs_and_label, labels_of
from lightning_bsbs.support.torch_internals import keep_local
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.target import Target
from lightning_bsbs.training.assembly import assemble, require_alike
from lightning_bsbs.training.averaging import set_up_averaging
from lightning_bsbs.training.boosting import callbacks_for
from lightning_bsbs.training.callback import BSBSCallback, log_losses, refuse_sharding, run_length, selection_of
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.loggers import log_agreed
from lightning_bsbs.training.objective import objective, under_rules
from lightning_bsbs.training.optimiser import annealing, make_adam, with_scheduler
from lightning_bsbs.training.scoring import Scorer
from lightning_bsbs.training.settings import Settings


class ImbalancedClassifier(Scorer):
    """Trains a network, or several at once, and gives probabilities that refer to the real class mix.

    Args:
        net: Any module that returns logits, one of our networks, or the name of one of torchvision's. Without one, a
            default that fits the data.
        members: How many networks train at once. Without it, your own module is trained in place.
        loss: Such as Focal or LogitAdjusted. By default the network's choice.
        ensemble: Such as EasyEnsemble or RUSBoost.
        aim: What the decision rule is tuned for: f1_macro (the default), balanced_accuracy, costs, precision:0.9,
            recall:0.9, specificity:0.99, top:100, top:0.05, or argmax for no tuning.
        costs: The cost of each prediction (column) for each true class (row), or `{true: {predicted: cost}}`.
        effort: How much time the default network may take. At best, `bsbs fit` also fine-tunes a pretrained encoder.
        encoder: The pretrained model for text or images, or one for each: its name on the Hugging Face hub, its
            folder, or none. By default one that suits the data.
        lr: The learning rate of AdamW. By default the network's choice.
        weight_decay: AdamW's. By default the network's choice.
        calibrate: False leaves the network's raw probabilities, as the paper does.
        optimizer: Makes an optimiser from the parameters, in place of AdamW.
        lr_scheduler: Makes a scheduler from the optimiser. It steps after each epoch; OneCycleLR and CyclicLR, after
            each step.
    """

    def __init__(
        self,
        net: Network | nn.Module | str | None = None,
        *,
        members: int | None = None,
        loss: Loss | str | None = None,
        ensemble: Ensemble | str | None = None,
        aim: str | None = None,
        costs: list[list[float]] | dict[Any, Any] | None = None,
        effort: Literal["fast", "normal", "best"] = "normal",
        encoder: list[str] | str | None = None,
        lr: float | None = None,
        weight_decay: float | None = None,
        calibrate: bool = True,
        optimizer: Callable[[Iterable], Optimizer] | None = None,
        lr_scheduler: Callable[[Optimizer], LRScheduler] | None = None,
    ) -> None:
        super().__init__()
        self.settings = Settings.of(net, members, loss, ensemble, aim, costs, effort, encoder, calibrate)
        self.lr, self.weight_decay = specs.builtin([lr, weight_decay])
        require(lr is None or lr > 0, "--model.lr", lr, "above 0")
        require((weight_decay or 0) >= 0, "--model.weight_decay", weight_decay, "at least 0")
        if optimizer and (lr, weight_decay) != (None, None):
            raise NoEffect("--model.lr" if lr else "--model.weight_decay", "beside an --optimizer, which has its own")
        self.aim, self.make_optimizer, self.make_scheduler = aim, optimizer, lr_scheduler
        self.net: nn.Module = nn.Identity()
        if isinstance(network := self.settings.network, UserModule) and network.in_place:
            self.adopt(Predictor(network.net, network, DataSummary([], 0), Calibrator(self.settings.aim, calibrate)))
        self._criterion: Criterion | None = None
        self._counts: tuple[np.ndarray, np.ndarray] | None = None
        self.fine_tunes = effort == "best"
        self._fresh = True
        self._resumed: Predictor | None = None

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """The stored model, ready to predict. A network of your own must be given again as `net`."""
        model = cls(**{name: value for name, value in options.items() if name not in ("weights_only", "strict")})
        model.load_state_dict(read_checkpoint(checkpoint_path)["state_dict"])
        return model.eval().to(map_location or "cpu")

    # Before training

    def adopt(self, predictor: Predictor, copies: int = 1) -> None:
        """Make this the predictor that trains. A stack of set-ups has several `copies` of it."""
        self.net, self.predictors = predictor.net, [predictor] * copies

    def resume(self, checkpoint: Any) -> Predictor:
        """The predictor in the checkpoint to resume, which is kept so that its encoder is not fitted again."""
        self._resumed = Predictor.from_state(read_checkpoint(checkpoint)["state_dict"][STATE], self.settings.network)
        return self._resumed

    def configure_callbacks(self) -> list[Callback]:
        if (data := self._data) is None or self.trainer.state.fn != "fit":
            return []
        callbacks: list[Callback] = [] if selection_of(self) else [BSBSCallback(k=0)]  # members need their plans
        return callbacks + callbacks_for(self.settings.ensemble, data)

    def setup(self, stage: str) -> None:
        trainer, data = self.trainer, self._data
        processes.join(trainer.world_size)
        refuse_sharding(trainer)
        allowed = "32-true, 64-true or a mixed one: half precision would round category codes and probabilities"
        require(trainer.precision not in ("bf16-true", "16-true"), "--trainer.precision", trainer.precision, allowed)
        if stage == "fit":
            if not self.training:  # as a loaded model is
                self.train()
            in_place = bool(self.predictors) and self.predictor.architecture()["in_place"]
            if data is not None:
                self._assemble(data, self.predictor if self.predictors and not in_place else None)
            elif not in_place:
                raise UsageError("Members, ensembles and built-in networks need an ImbalancedDataModule as datamodule.")
            keep_local(self, TargetEncoder)
            set_up_averaging(trainer, self, self.recipe)
        if data is not None and self.predictors:
            data.score_for(self.predictor.fitted, self.predictor.members)

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        if self.make_optimizer:
            return with_scheduler(self.make_optimizer(trained), self.make_scheduler)
        lr = self.lr or self.recipe.lr  # the learning rate finder sets it
        decay = self.recipe.weight_decay if self.weight_decay is None else self.weight_decay
        mixed, clips = "mixed" in self.trainer.precision, bool(self.trainer.gradient_clip_val)
        adam = make_adam(trained, mixed=mixed, clips=clips, lr=lr, betas=self.recipe.betas, weight_decay=decay)
        if self.recipe.anneals:
            steps = ceil(len(self._data.sampler) / self.trainer.accumulate_grad_batches)  # type: ignore[union-attr]
            return with_scheduler(
                adam,
                partial(annealing, steps * min(self.recipe.epochs, run_length(self.trainer) or self.recipe.epochs)),
            )
        return with_scheduler(adam, self.make_scheduler)

    # Training

    def on_train_start(self) -> None:
        if not self._fresh and (rows := self.predictor.summary.training_set):
            self.predictor.network.refresh(self.net, rows)
        self._counts = None
        self.on_train_epoch_start()  # a run that resumes in mid-epoch does not call it

    def on_train_epoch_start(self) -> None:
        rules: list[Rule] = selection.rules if (selection := selection_of(self)) else [Shuffle()]
        if self._counts is None:
            counts, data = under_rules(rules, pools := self._count_classes(rules[0])), self._data
            self._counts = pools, counts if data is None else data.pools.label_counts(data.prepared, counts)
        loss, length = self.settings.loss or specs.build(Loss, self.recipe.loss, "loss"), self.recipe.round_epochs
        epoch, epochs = (
            (self.current_epoch % length, length) if length else (self.current_epoch, run_length(self.trainer))
        )
        self._criterion, self.predictors = objective(self.predictors, *self._counts, loss, epoch, epochs)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y = inputs_and_label(batch)
        assert self._criterion is not None
        selection = selection_of(self)
        unnoised = selection.steps.unnoised if selection and selection.steps else None
        inputs = (x,) if unnoised is None else self.predictor.network.training_inputs(x, unnoised)
        return log_losses(self, *self._criterion(as_logits(self.net(*inputs)), y))

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val and self.predictor.members > 1 and gradient_clip_algorithm != "value":
            clip_each(self.net, self.predictor.members, gradient_clip_val)
        elif gradient_clip_val:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer.step(closure=optimizer_closure)
        if isinstance(learner := learner_of(self.net), Averaged):
            steps = self.global_step  # Lightning counts this one afterwards
            if epochs := self.recipe.round_epochs:
                steps %= epochs * ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
            learner.update(steps + 1)

    def on_train_epoch_end(self) -> None:
        if (selection := selection_of(self)) and selection.summary:
            log_agreed(self, {"train/loss": selection.summary["bsbs/loss"]})
        super().on_train_epoch_end()

    # The state dict is the whole predictor, so it also reaches the user's process from under ddp_spawn.

    def get_extra_state(self) -> dict[str, Any] | None:
        return self.predictor.state() if self.predictors else None

    def set_extra_state(self, state: dict[str, Any] | None) -> None:
        if state:
            own = self.predictors[0] if self.predictors else None
            stored = Predictor.from_state(state, self.settings.network, own)
            if (
                own
                and own.fitted
                and stored.fitted
                and own.fitted.record.matches(stored.fitted.record)
                and not stored.fitted.record.complete
            ):
                stored = replace(stored, fitted=own.fitted)  # a resumed run of format 1 now knows all its rows
            self.adopt(stored.aiming(self.aim, self.settings.costs))

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        state_dict = migrated_weights(state_dict)
        self.set_extra_state(state_dict.get(STATE))
        return super().load_state_dict(weights_for(self, state_dict) if strict else state_dict, strict, assign)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"][STATE] = self.get_extra_state()  # an averaging callback puts its own copy's there

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)
        data, own = self._data, self.predictors[0] if self.predictors else None
        stored = Predictor.from_state(checkpoint["state_dict"][STATE], self.settings.network, own)
        if data is not None and own and own.fitted and stored.fitted and self.trainer.state.fn == "fit":
            require_alike(self.settings, data, own, stored)
            if own.architecture() != stored.architecture() or not own.fitted.record.matches(stored.fitted.record):
                self._assemble(data, stored)  # as after a run with another seed
        if data is not None:
            data.score_for(stored.fitted, stored.members)

    # Internals

    @property
    def _data(self) -> ImbalancedDataModule | None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, ImbalancedDataModule) else None

    def _assemble(self, data: ImbalancedDataModule, earlier: Predictor | None) -> None:
        """Build the run, or go on from an `earlier` predictor."""
        epochs = run_length(self.trainer)
        predictor, self.recipe = assemble(self.settings, data, selection_of(self), epochs, earlier, self._resumed)
        self.adopt(predictor, self.recipe.copies)
        self._fresh = earlier is None

    def _count_classes(self, rule: Rule) -> np.ndarray:
        """The class counts, `[members, classes]`. A user's own loader is counted only if needed, as that is slow."""
        if (data := self._data) is not None:
            return data.pools.class_counts(self.predictor.target)
        if self.settings.loss is None and self.settings.costs is None and type(rule).class_mix is Rule.class_mix:
            return np.ones((1, 1))
        counts = np.bincount(labels_of(self.trainer.train_dataloader.dataset))  # type: ignore[union-attr]
        if self.settings.costs is not None:
            costs = Target.numbered(len(counts)).cost_matrix(self.settings.costs)
            self.adopt(replace(self.predictor, calibrator=replace(self.predictor.calibrator, costs=costs)))
        return counts[None].astype(float)
