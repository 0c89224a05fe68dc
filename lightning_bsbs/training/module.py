"""The classifier: a predictor, a loss and an optimiser."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from lightning.pytorch.callbacks import EMAWeightAveraging, StochasticWeightAveraging, WeightAveraging
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from lightning_bsbs import specs
from lightning_bsbs.data.prepared import Prepared
from lightning_bsbs.ensembles import Boosting, Ensemble
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.inputs.needs import Appetite, Needs
from lightning_bsbs.losses import Context, Criterion, Loss
from lightning_bsbs.model.checkpoint import STATE, migrate, read_checkpoint, weights_for
from lightning_bsbs.model.decision import Aim, cost_matrix
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.model.tuned import Tuned
from lightning_bsbs.model.verdict import Verdict
from lightning_bsbs.nets import Network, SmallCNN, TableNet, Task, network_of
from lightning_bsbs.nets.base import Given
from lightning_bsbs.nets.stack import clip_each
from lightning_bsbs.nets.tallies import Tallies
from lightning_bsbs.nets.wrappers import Averaged, as_logits, learner_of, wrapped
from lightning_bsbs.selection import Rule, Shuffle
from lightning_bsbs.support import processes
from lightning_bsbs.support.batches import inputs_and_label, labels_of
from lightning_bsbs.support.torch_internals import keep_local
from lightning_bsbs.tables import Labels
from lightning_bsbs.training.averaging import learnt_only
from lightning_bsbs.training.boosting import Rounds
from lightning_bsbs.training.callback import BSBSCallback, log_losses, refuse_sharding, run_length, selection_of
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.lightning_internals import averaged_model
from lightning_bsbs.training.loggers import log_agreed
from lightning_bsbs.training.optimiser import annealing, make_adam, with_scheduler
from lightning_bsbs.training.probe import probe
from lightning_bsbs.training.recipe import folds_for, paced, recipe_for
from lightning_bsbs.training.scoring import Scorer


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
        members, self.lr, self.weight_decay = specs.builtin([members, lr, weight_decay])
        require(members is None or members >= 1, "--model.members", members, "at least 1")
        require(lr is None or lr > 0, "--model.lr", lr, "above 0")
        require((weight_decay or 0) >= 0, "--model.weight_decay", weight_decay, "at least 0")
        require(effort in ("fast", "normal", "best"), "--model.effort", effort, "fast, normal or best")
        if optimizer and (lr, weight_decay) != (None, None):
            raise NoEffect("--model.lr" if lr else "--model.weight_decay", "beside an --optimizer, which has its own")
        self.loss: Loss | None = None if loss is None else specs.build(Loss, loss, "--model.loss")
        self.ensemble: Ensemble | None = (
            None if ensemble is None else specs.build(Ensemble, ensemble, "--model.ensemble")
        )
        self.members = members or (self.ensemble.size if self.ensemble else None)
        self.network = network_of(net, in_place=members is None and ensemble is None)
        self.aim, self.costs, self.effort = aim, costs, effort
        self.encoders = tuple(map(str, specs.as_list(encoder)))
        alone = len(self.encoders) < 2 or not Needs(encoders=self.encoders).refuses_encoders
        require(alone, "--model.encoder", encoder, "either none or names of models")
        self.make_optimizer, self.make_scheduler = optimizer, lr_scheduler
        self.untuned = Verdict(Aim.of(aim, costs), calibrate)
        require(self.untuned.aim.name != "costs" or costs is not None, "--model.costs", costs, "given for that aim")
        self.net: nn.Module = nn.Identity()
        if isinstance(self.network, Given) and self.network.in_place:
            self._adopt(Predictor(self.network.net, self.network, Task([], 0), self.untuned))
        self._criterion: Criterion | None = None
        self._counts: np.ndarray | None = None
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

    def resume(self, checkpoint: Any) -> Predictor:
        """Look ahead at the checkpoint that a run goes on from, so that its encoder is neither fetched nor fitted."""
        self._resumed = Predictor.from_state(read_checkpoint(checkpoint)["state_dict"][STATE], self.network)
        return self._resumed

    def sequel(self, predictor: Predictor) -> ImbalancedClassifier:
        """A module that trains this predictor by its own recipe, with our loss and aim."""
        module = ImbalancedClassifier(loss=self.loss, aim=self.aim, costs=self.costs, calibrate=self.untuned.calibrate)
        module._adopt(predictor)
        return module

    @property
    def will_fine_tune(self) -> bool:
        """Whether the trained model is a frozen one at effort best, with validation rows to judge its fine-tuning."""
        schema = self.predictor.schema
        if not self.fine_tunes or isinstance(self.predictor.network, Tuned) or not (schema and schema.tuned_on):
            return False
        return any(vector.backbone.layers(vector.tower) for vector in schema.encoder.pretrained)

    def configure_callbacks(self) -> list[Callback]:
        if (data := self._data) is None or self.trainer.state.fn != "fit":
            return []
        callbacks: list[Callback] = [] if selection_of(self) else [BSBSCallback(k=0)]  # members need their plans
        return [*callbacks, Rounds(self.ensemble, data)] if isinstance(self.ensemble, Boosting) else callbacks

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
            keep_local(self, Tallies)
            for callback in trainer.callbacks:  # type: ignore[attr-defined]
                if isinstance(callback, StochasticWeightAveraging | WeightAveraging):
                    require(self.recipe.rounds == 1, "--model.ensemble", self.ensemble, "no boosting under averaging")
                    callback.setup(trainer, self, stage)  # it has copied this module before its networks were built
                if isinstance(callback, WeightAveraging):
                    learnt_only(averaged_model(callback), warms_up=isinstance(callback, EMAWeightAveraging))
        if data is not None and self.predictors:
            data.score_for(self.predictor.schema, self.predictor.members)

    def configure_optimizers(self) -> Any:
        trained = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        if self.make_optimizer:
            return with_scheduler(self.make_optimizer(trained), self.make_scheduler)
        lr = self.lr or self.recipe.lr  # the learning rate finder sets it
        decay = self.recipe.weight_decay if self.weight_decay is None else self.weight_decay
        mixed, clips = "mixed" in self.trainer.precision, bool(self.trainer.gradient_clip_val)
        adam = make_adam(trained, mixed=mixed, clips=clips, lr=lr, betas=self.recipe.betas, weight_decay=decay)
        if self.recipe.epoch_rows:
            steps = ceil(len(self._data.sampler) / self.trainer.accumulate_grad_batches)  # type: ignore[union-attr]
            return with_scheduler(
                adam,
                partial(annealing, steps * min(self.recipe.epochs, run_length(self.trainer) or self.recipe.epochs)),
            )
        return with_scheduler(adam, self.make_scheduler)

    # Training

    def on_train_start(self) -> None:
        if not self._fresh and (examples := self.predictor.task.examples):
            self.predictor.network.refresh(self.net, examples)
        self._counts = None
        self.on_train_epoch_start()  # a run that resumes in mid-epoch does not call it

    def on_train_epoch_start(self) -> None:
        """Make the loss ready for the epoch, and tell each verdict which class mix the logits will be fitted to."""
        selection, schema = selection_of(self), self.predictor.schema
        rules = selection.rules if selection else [Shuffle()]
        pools = self._counts = self._count_classes(rules[0]) if self._counts is None else self._counts
        counts = np.concatenate(
            [rule.class_mix(own) for rule, own in zip(rules, np.split(pools, len(rules)), strict=True)]
        )
        counts = counts * (pools.sum(1) / counts.sum(1))[:, None]
        epoch, epochs = self.current_epoch, self.recipe.round_epochs or run_length(self.trainer)
        epoch = epoch % self.recipe.round_epochs if self.recipe.round_epochs else epoch
        loss = self.loss or specs.build(Loss, self.recipe.loss, "loss")
        costs = self.predictor.verdict.costs
        self._criterion = Criterion(loss, Context(counts.clip(1), epoch, epochs, costs), self.device)
        if counts.shape[1] > 1:
            real = schema.mix if schema else pools[0].clip(0.5) / pools[0].clip(0.5).sum()
            trained = zip(self.predictors, np.split(counts * self._criterion.tilt, len(rules)), strict=True)
            self.predictors = [replace(one, verdict=one.verdict.corrected(real, own)) for one, own in trained]

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y = inputs_and_label(batch)
        assert self._criterion is not None
        selection = selection_of(self)
        unnoised = selection.steps.unnoised if selection and selection.steps else None
        inputs = (x,) if unnoised is None else self.predictor.network.training_inputs(x, unnoised)
        return log_losses(self, *self._criterion(as_logits(self.net(*inputs)), y.long().flatten()))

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
            stored = Predictor.from_state(state, self.network, own)
            if (
                own
                and own.schema
                and stored.schema
                and own.schema.matches(stored.schema)
                and not stored.schema.complete
            ):
                stored = replace(stored, schema=own.schema)  # a resumed run of format 1 now knows all its rows
            self._adopt(stored.aiming(self.aim, self.costs))

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        self.set_extra_state(state_dict.get(STATE))
        return super().load_state_dict(weights_for(self, state_dict) if strict else state_dict, strict, assign)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["state_dict"][STATE] = self.get_extra_state()  # an averaging callback puts its own copy's there

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)
        data, own = self._data, self.predictors[0] if self.predictors else None
        stored = Predictor.from_state(checkpoint["state_dict"][STATE], self.network, own)
        if data is not None and own and own.schema and stored.schema and self.trainer.state.fn == "fit":
            self._require_alike(own, stored)
            if own.architecture() != stored.architecture() or not own.schema.matches(stored.schema):
                self._assemble(data, stored)  # as after a run with another seed
        if data is not None:
            data.score_for(stored.schema, stored.members)

    # Internals

    @property
    def _data(self) -> ImbalancedDataModule | None:
        data = self.trainer.datamodule  # type: ignore[attr-defined]
        return data if isinstance(data, ImbalancedDataModule) else None

    def _adopt(self, predictor: Predictor, copies: int = 1) -> None:
        self.net, self.predictors = predictor.net, [predictor] * copies

    def _assemble(self, data: ImbalancedDataModule, earlier: Predictor | None) -> None:
        """Choose the network, prepare the data for it, settle the recipe, and build; or go on from an `earlier` one."""
        appetite = self._appetite(data)
        network = earlier.network if earlier else self._chosen_network(data, appetite)
        members = earlier.members if earlier else self.members
        known = earlier or self._resumed
        schema = known.schema if known and (earlier or type(known.network) is type(network)) else None
        appetite = replace(appetite, rests=appetite.rests and isinstance(network, TableNet))
        prepared = data.prepare(network, folds_for(network, members), schema, self.encoders, self.effort, appetite)
        verdict, task, selection = self._verdict_for(prepared), prepared.task(), selection_of(self)
        network = network if earlier else network.settled(task)
        remedied = bool(self.loss or self.ensemble or data.resampler or data.weight)
        copies = len(selection.rules) if selection else 1
        recipe = recipe_for(
            network, task, self.ensemble, remedied, prepared.schema.folds, members=members, copies=copies
        )
        pools, rows, sampler = data.draw(recipe)
        task = replace(task, examples=prepared.examples(rows, pools.origins))
        stretch = max(1, round(max(map(len, prepared.training)) / pools.length))
        self.recipe = paced(recipe, self.ensemble, stretch, run_length(self.trainer))
        if earlier:
            verdict_so_far = replace(earlier.verdict, refits=verdict.refits)
            predictor = replace(earlier, task=task, schema=prepared.schema, verdict=verdict_so_far)
        else:
            sizes = len(sampler.members), recipe.rounds, recipe.averaging
            task = replace(task, counts=torch.from_numpy(pools.class_counts(task.classes).mean(0)))
            net = wrapped(network.members(task, [member.seed for member in sampler.members]), *sizes)
            predictor = Predictor(net, network, task, verdict, prepared.schema, *sizes)
        require(predictor.verdict.folds == verdict.folds, "The number of folds", verdict.folds, "that of the first fit")
        sampler.probe = partial(probe, predictor, rows)
        self._adopt(predictor, copies)
        self._fresh = earlier is None

    def _appetite(self, data: ImbalancedDataModule) -> Appetite:
        """A sample with weights serves any loss or rule. Only a run with no remedy named lets easy rows rest."""
        if data.resampler is not None or self.ensemble:
            return Appetite("An ensemble" if self.ensemble else "A resampler")
        named = (selection := selection_of(self)) and selection.named
        return Appetite(None, rests=not (named or self.loss) and self.untuned.calibrate)

    def _chosen_network(self, data: ImbalancedDataModule, appetite: Appetite) -> Network:
        network = self.network
        if network is None:
            resumed = self._resumed
            pictures = isinstance(resumed.network, SmallCNN) if resumed else data.has_pictures(self.encoders, appetite)
            network = SmallCNN() if pictures else TableNet()
        if self.effort == "normal":
            return network
        if self.network is None and isinstance(network, SmallCNN):
            data.say("These images get a network from scratch, which is the same at every --model.effort.")
            return network
        if not isinstance(network, TableNet):
            raise NoEffect("--model.effort", f"on {type(network).__name__}")
        return replace(network, effort=self.effort)

    def _verdict_for(self, prepared: Prepared) -> Verdict:
        labels = prepared.schema.labels
        self.untuned.aim.require_rows(prepared.val.truth() if prepared.val else None, labels)
        costs = None if self.costs is None else cost_matrix(self.costs, labels)
        return replace(
            self.untuned,
            folds=prepared.schema.folds,
            refits=prepared.schema.refits,
            positive=labels.positive,
            costs=costs,
        )

    def _require_alike(self, own: Predictor, stored: Predictor) -> None:
        """What the user has asked for must be what the checkpoint has. Defaults give way to it."""
        data, schema = self._data, stored.schema
        assert data is not None and schema and own.schema
        other_class = data.positive is not None and own.verdict.positive != stored.verdict.positive
        other_mix = (data.mix is not None or schema.weighted) and not np.allclose(own.schema.mix, schema.mix, 0.02)
        if other_class or other_mix or not own.verdict.asks_as(stored.verdict):
            raise UsageError(
                "The checkpoint is tuned for another aim, class, mix or costs. Use the run's own, or start anew."
            )
        named = specs.changed(self.network) if self.network and not isinstance(self.network, Given) else {}
        same = (
            type(own.network) is type(stored.network)
            and specs.builtin(named).items() <= specs.builtin(vars(stored.network)).items()
        )
        if (
            not same
            or own.rounds != stored.rounds
            or (self.members and stored.members not in (self.members, own.members))
        ):
            raise UsageError("The checkpoint is of another network, or of other members. Use the run's own settings.")

    def _count_classes(self, rule: Rule) -> np.ndarray:
        """`[members, classes]`. Counting a user's own loader may load every row, so plain training does without."""
        if (data := self._data) is not None:
            return data.pools.class_counts(self.predictor.task.classes)
        if self.loss is None and self.costs is None and type(rule).class_mix is Rule.class_mix:
            return np.ones((1, 1))
        counts = np.bincount(labels_of(self.trainer.train_dataloader.dataset))  # type: ignore[union-attr]
        if self.costs is not None:
            costs = cost_matrix(self.costs, Labels(list(range(len(counts))), 0))
            self._adopt(replace(self.predictor, verdict=replace(self.predictor.verdict, costs=costs)))
        return counts[None].astype(float)
