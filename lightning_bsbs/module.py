"""The classifier: any network, on the member axis, with calibrated probabilities and a tuned decision rule."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil
from multiprocessing import parent_process
from typing import Any, Literal, Self

import numpy as np
import torch
from lightning.pytorch import Callback
from torch import Tensor, nn

from lightning_bsbs import specs
from lightning_bsbs.callback import BSBSCallback, cut_short, log_agreed, log_losses, run_length, selection_of
from lightning_bsbs.checkpoint import FORMAT, KEY, read_checkpoint, require_format
from lightning_bsbs.data.datamodule import ImbalancedDataModule
from lightning_bsbs.data.request import Outline, Request
from lightning_bsbs.data.schema import Schema
from lightning_bsbs.data.training_set import TrainingSet
from lightning_bsbs.decision import Aim, cost_matrix
from lightning_bsbs.design import Design, default_network, examples_of, network_of
from lightning_bsbs.ensembles import Bagging, Boosting, Ensemble
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.losses import Context, Criterion, Loss
from lightning_bsbs.nets import Network, Recipe, TableNet, Task
from lightning_bsbs.nets.base import Given
from lightning_bsbs.nets.stack import clip_each
from lightning_bsbs.nets.wrappers import Averaged, as_logits
from lightning_bsbs.optimiser import make_adam
from lightning_bsbs.rounds import Rounds
from lightning_bsbs.scoring import Scorer
from lightning_bsbs.selection import Rule, Shuffle
from lightning_bsbs.targets import inputs_and_label, labels_of
from lightning_bsbs.verdict import Verdict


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
        effort: How much time the default network for tables may take.
        lr: The learning rate. By default the network's choice.
        weight_decay: AdamW's. By default the network's choice.
        calibrate: False leaves the network's raw probabilities, as the paper does.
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
        lr: float | None = None,
        weight_decay: float | None = None,
        calibrate: bool = True,
    ) -> None:
        super().__init__()
        require(members is None or members >= 1, "--model.members", members, "at least 1")
        require(lr is None or lr > 0, "--model.lr", lr, "above 0")
        require((weight_decay or 0) >= 0, "--model.weight_decay", weight_decay, "at least 0")
        require(effort in ("fast", "normal", "best"), "--model.effort", effort, "fast, normal or best")
        self.network = network_of(net)
        if isinstance(self.network, TableNet) and effort != "normal":
            self.network = replace(self.network, effort=effort)
        self.loss: Loss | None = None if loss is None else specs.build(Loss, loss, "--model.loss")
        self.ensemble = None if ensemble is None else specs.build(Ensemble, ensemble, "--model.ensemble")
        self.members, self.effort, self.lr, self.weight_decay = members, effort, lr, weight_decay
        self.aim, self.costs = aim, costs
        self.verdict = Verdict(Aim.parse(aim or ("f1_macro" if costs is None else "costs")), calibrate)
        require(self.verdict.aim.name != "costs" or costs is not None, "--model.costs", costs, "given for that aim")
        self.net = net if isinstance(net, nn.Module) and members is None else nn.Identity()
        self.recipe = Recipe()
        self._fitting = self._hands_over = False
        self._settled: Network | None = None
        self._criterion: Criterion | None = None
        self._counts: np.ndarray | None = None

    @classmethod
    def load_from_checkpoint(cls, checkpoint_path: Any, map_location: Any = None, **options: Any) -> Self:  # type: ignore[override]
        """The stored model, ready to predict. A network of your own must be given again as `net`."""
        options = {name: value for name, value in options.items() if name not in ("weights_only", "strict")}
        return cls.from_checkpoint(read_checkpoint(checkpoint_path), **options).to(map_location or "cpu")

    @classmethod
    def from_checkpoint(cls, checkpoint: dict[str, Any], **options: Any) -> Self:
        model = cls(**options)
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
        return model.eval()

    # Before training

    def request(self, outline: Outline) -> Request:
        """Settle the network and its recipe, and tell the data module what they need."""
        network = self.design.network if self.design else self.network or default_network(outline, self.effort)
        network = self._settled = network.settled(outline)
        self.recipe = network.recipe(outline)
        members = self.members or (self.ensemble.size if isinstance(self.ensemble, Bagging) else self.recipe.members)
        members = self.design.members if self.design else members  # a second `fit` goes on with the first's
        request = Request(members, self.recipe.batch_size, network.reads_codes, network.largest_side, self.copies)
        if self.ensemble is None:
            return request
        return replace(request, draws=self.ensemble.draws(), rounds=getattr(self.ensemble, "rounds", 1))

    def configure_callbacks(self) -> list[Callback]:
        if not isinstance(self._data, ImbalancedDataModule) or self.trainer.state.fn != "fit":
            return []
        callbacks: list[Callback] = [] if selection_of(self) else [BSBSCallback(k=0)]  # members need their plans
        return [*callbacks, Rounds(self.ensemble)] if isinstance(self.ensemble, Boosting) else callbacks

    def setup(self, stage: str) -> None:
        self._fitting = stage == "fit"
        if not self._fitting:
            return
        if not self.training:  # as a loaded model is
            self.train()
        if isinstance(self._data, ImbalancedDataModule):
            self._build_for_data()
        elif not isinstance(self.network, Given) or self.members or self.ensemble:
            raise UsageError("Members, ensembles and built-in networks need an ImbalancedDataModule as the datamodule.")
        else:
            self.design = Design(self.network, Task([], 0), members=1, copied=False)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        lr = self.lr or self.recipe.lr
        decay = self.recipe.weight_decay if self.weight_decay is None else self.weight_decay
        mixed, clips = "mixed" in self.trainer.precision, bool(self.trainer.gradient_clip_val)
        trained = [parameter for parameter in self.net.parameters() if parameter.requires_grad]
        return make_adam(trained, mixed=mixed, clips=clips, lr=lr, betas=self.recipe.betas, weight_decay=decay)

    # Training

    def on_train_start(self) -> None:
        self._begin_epoch()  # a run that resumes in mid-epoch has no `on_train_epoch_start`

    def on_train_epoch_start(self) -> None:
        self._begin_epoch()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        x, y = inputs_and_label(batch)
        assert self._criterion is not None
        return log_losses(self, *self._criterion(as_logits(self.net(x)), y.long().flatten()), whole=True)

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: float | None = None, gradient_clip_algorithm: str | None = None
    ) -> None:
        if gradient_clip_val and self.stacked > 1 and gradient_clip_algorithm != "value":
            clip_each(self.net, self.stacked, gradient_clip_val)
        elif gradient_clip_val:
            self.clip_gradients(optimizer, gradient_clip_val, gradient_clip_algorithm)

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer.step(closure=optimizer_closure)
        if isinstance(learner := self._learner, Averaged):
            steps = self.global_step + 1  # Lightning counts this one afterwards
            if epochs := self.round_epochs:
                epoch_steps = ceil(self.trainer.num_training_batches / self.trainer.accumulate_grad_batches)
                steps = (steps - 1) % (epochs * epoch_steps) + 1
            learner.update(steps)

    def on_train_epoch_end(self) -> None:
        if (selection := selection_of(self)) and selection.summary:
            log_agreed(self, {"train/loss": selection.summary["bsbs/loss"]})
        ends = cut_short(self.trainer) or self.current_epoch + 1 == self.trainer.max_epochs
        val = self._prepared and self._prepared.val
        if val and ends and self._tuned_at != self.global_step:  # the last weights have had no validation
            self.assess(val, self._data.loader(val, shard=False), refit=True)

    def restart(self, seeds: Sequence[int]) -> None:
        """Start the next round of boosting, with fresh weights and a fresh optimiser."""
        assert self.design is not None
        self._learner.load_state_dict(self.design.learner(seeds).state_dict())
        self.trainer.optimizers[0].state.clear()

    @property
    def stretch(self) -> int:
        """How many epochs on undersampled rows make one on all of them. Recipes count the latter."""
        return max(1, round(max(map(len, self._data.prepared.training)) / self._data.sampler.length))

    @property
    def round_epochs(self) -> int | None:
        """The length of a round of boosting. All rounds fit into a run whose length the user set."""
        if not isinstance(self.ensemble, Boosting):
            return None
        wanted, most = self.ensemble.epochs or ceil(self.recipe.epochs / 5) * self.stretch, run_length(self.trainer)
        return wanted if most is None else max(1, min(wanted, most // self.ensemble.rounds))

    def correct(self, real: np.ndarray, trained: np.ndarray) -> None:
        self.verdict.correct(real, trained)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self._blueprint()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if KEY not in checkpoint:
            raise UsageError("This is not a checkpoint of an ImbalancedClassifier.")
        require_format(checkpoint[KEY])
        if not self._fitting:
            self._rebuild(checkpoint[KEY])
        elif self._prepared and checkpoint[KEY]["schema"]:
            design, self.design = self.design, None
            self._data.load_state_dict(checkpoint[KEY])  # Lightning would restore it only after the module
            if self.schema is self._prepared.schema:
                self.design = design
            else:  # it has gone back to the checkpoint's seed
                self._build_for_data()
        own, saved = (
            {name: value.shape if self._fitting else None for name, value in state.items() if name.startswith("net.")}
            for state in (self.state_dict(), checkpoint["state_dict"])
        )
        if own != saved:
            raise UsageError("The checkpoint is of another network, or of other members. Use the run's own settings.")
        if self._fitting and self._prepared and self.verdict.settings() != checkpoint[KEY]["verdict"]:
            raise UsageError(
                "The checkpoint is tuned for another aim, class or costs. Use the run's own, or start anew."
            )

    def teardown(self, stage: str) -> None:
        self._hands_over = stage == "fit" and self.trainer.world_size > 1 and parent_process() is not None

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        """Under ddp_spawn and ddp_fork this is all that reaches the user's process, whose module is not built."""
        state = super().state_dict(*args, **kwargs)
        return state | {KEY: self._blueprint()} if self._hands_over else state

    def load_state_dict(self, state_dict: Any, strict: bool = True, assign: bool = False) -> Any:
        if KEY in state_dict:
            state_dict = dict(state_dict)
            self._rebuild(state_dict.pop(KEY))
        return super().load_state_dict(state_dict, strict, assign)

    # Internals

    @property
    def _prepared(self) -> TrainingSet | None:
        return self._data.prepared if isinstance(self._data, ImbalancedDataModule) else None

    def _blueprint(self) -> dict[str, Any]:
        assert self.design is not None
        schema = self.schema and self.schema.state_dict()
        return {
            "format": FORMAT,
            "design": self.design.state_dict(),
            "schema": schema,
            "verdict": self.verdict.settings(),
        }

    def _rebuild(self, blueprint: dict[str, Any]) -> None:
        stored = Verdict.from_settings(blueprint["verdict"]).to(self.verdict.scale)
        schema = blueprint["schema"] and Schema.from_state(blueprint["schema"])
        if (self.aim or self.costs) and stored.aim != self.verdict.aim:
            raise UsageError(
                f"The checkpoint's decisions are tuned for {stored.aim}. Fit again for {self.verdict.aim}."
            )
        if self.costs and stored.costs is not None:  # they need no tuning
            names = schema.labels.names if schema and schema.labels else range(len(stored.costs))
            stored.costs = cost_matrix(self.costs, names)
        self.design, self.schema = Design.from_state(blueprint["design"], self.network), schema
        self.verdict, self.network = stored, self.design.network
        self.members = self.design.members if self.design.copied else None
        self.net = self.design.build(range(self.design.members))

    def _build_for_data(self) -> None:
        prepared, network, earlier = self._data.prepared, self._settled, self.schema
        assert network is not None
        if self.verdict.aim.needs_threshold:
            require(prepared.val is not None, "--data.val_size", 0, f"above 0, to tune for {self.verdict.aim}")
        if self.design and self.design.copied and earlier:  # a second `fit` goes on from the first
            coded_alike = earlier.codec.kind != "table" or earlier.codec == prepared.schema.codec
            if not coded_alike or earlier.labels != prepared.schema.labels or self.verdict.folds != prepared.folds:
                raise UsageError(
                    "This model was trained on other columns, classes or folds. Make a new one for this data."
                )
            if prepared.validates_on(earlier.origin):
                raise UsageError(
                    "This model was trained on rows that would now validate it. Give the same data with "
                    f"seed={earlier.origin.seed}, or validation rows of their own."
                )
            if examples := examples_of(prepared):
                network.refresh(self.net, examples)
        else:
            copied = not isinstance(network, Given) or self.members is not None or self.ensemble is not None
            self.design = Design.for_data(network, prepared, copied, self.recipe.averaging)
            self.net = self.design.build([member.seed for member in prepared.rounds[0]])
            self.verdict = Verdict(
                self.verdict.aim, self.verdict.calibrate, prepared.folds, prepared.schema.labels.positive
            )
            self.verdict.costs = None if self.costs is None else cost_matrix(self.costs, prepared.names)
        self.schema, self._counts = prepared.schema, None

    def _begin_epoch(self) -> None:
        """Make the loss ready for the epoch, and tell the verdict which class mix the logits will be fitted to."""
        prepared, selection = self._prepared, selection_of(self)
        rules = selection.rules if selection else [Shuffle()]
        if self._counts is None:
            self._counts = prepared.class_counts() if prepared else self._count_classes(rules[0])
        shares = zip(rules, np.split(self._counts, len(rules)), strict=True)
        counts = np.concatenate([rule.class_mix(own) for rule, own in shares])
        counts = counts * (self._counts.sum(1) / counts.sum(1))[:, None]
        epoch, epochs = self.current_epoch, run_length(self.trainer)
        if self.round_epochs:
            epoch, epochs = epoch % self.round_epochs, self.round_epochs
        loss = self.loss or specs.build(Loss, self.recipe.loss, "loss")
        self._criterion = Criterion(loss, Context(counts.clip(1), epoch, epochs, self.verdict.costs), self.device)
        if counts.shape[1] > 1:
            self.correct(prepared.real_counts if prepared else self._counts[0], counts * self._criterion.tilt)

    def _count_classes(self, rule: Rule) -> np.ndarray:
        """The class counts of a user's own loader. Finding them may load every row, so plain training does without."""
        if self.loss is None and self.costs is None and type(rule).class_mix is Rule.class_mix:
            return np.ones((1, 1))
        counts = np.bincount(labels_of(self.trainer.train_dataloader.dataset))  # type: ignore[union-attr]
        self.verdict.costs = None if self.costs is None else cost_matrix(self.costs, range(len(counts)))
        return counts[None].astype(float)
