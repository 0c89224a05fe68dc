"""The half of the classifier that validates, tests and predicts."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from lightning_bsbs.callback import log_agreed
from lightning_bsbs.data.schema import Part, Schema
from lightning_bsbs.design import Design
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.metrics import Outcome, Truth, score
from lightning_bsbs.nets.base import evaluating
from lightning_bsbs.nets.stack import StackedLinear
from lightning_bsbs.nets.table import TableMembers
from lightning_bsbs.nets.wrappers import Boosted, as_logits
from lightning_bsbs.processes import interleave, once
from lightning_bsbs.selection.sampler import Draw
from lightning_bsbs.selection.summary import MOST_CLASSES
from lightning_bsbs.targets import inputs_and_label
from lightning_bsbs.verdict import Verdict


class Scorer(LightningModule):
    """Runs every member on held-out rows, gathers all processes' logits, and judges them in one piece.

    Metrics that are averaged batch by batch, or shard by shard, would not equal those of the whole.
    """

    net: nn.Module
    verdict: Verdict
    copies = 1
    """How many independent models share the member axis."""

    def __init__(self) -> None:
        super().__init__()
        self.design: Design | None = None
        self.schema: Schema | None = None
        self.outcome: Outcome | None = None
        """What the latest validation, test or prediction found, over all processes."""
        self.part: Part | None = None
        """Its rows, where they came from an `ImbalancedDataModule`."""
        self._tuned_at = -1
        self._mix: np.ndarray | None = None
        self._scored: list[tuple[Tensor, Tensor | None]] = []

    @property
    def stacked(self) -> int:
        """The length of the member axis."""
        return (self.design.members if self.design else 1) * self.copies

    def forward(self, x: Tensor) -> Tensor:
        """The calibrated log probabilities of encoded rows. They serve as logits."""
        return self.verdict.log_probs(self._logits(x))

    def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        require(dataloader_idx == 0, "The number of loaders to score", "more", "one")
        x, y = inputs_and_label(batch)
        if batch_idx == 0:
            self._scored, self.part = [], getattr(self._loader, "part", None)
        part = self.part
        self._scored.append((self._logits(x, len(part.layout) if part else 1).detach(), None if part else y))

    def test_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> None:
        self.validation_step(batch, batch_idx, dataloader_idx)

    def predict_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Tensor:
        """The calibrated probabilities."""
        self.validation_step(batch, batch_idx)
        return self.verdict.log_probs(self._scored[-1][0]).exp()

    def on_validation_epoch_end(self) -> None:
        logits, truth = self._gather()
        if self.trainer.sanity_checking:
            return
        if self.trainer.state.fn == "fit":
            self._tuned_at = self.global_step
            self.verdict, outcome = self.tune(self.verdict, logits, truth, self.part)
        else:
            outcome = self.judge(self.verdict, logits, truth, self.part)
        self._log_scores("val", outcome)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test", self.judge(self.verdict, *self._gather(), self.part))

    def on_predict_epoch_end(self) -> None:
        if self.part:
            self.outcome = self.judge(self.verdict, *self._gather(), self.part)

    def tune(self, verdict: Verdict, logits: Tensor, truth: Truth, part: Part | None) -> tuple[Verdict, Outcome]:
        """The verdict fitted on validation rows, and its outcome on them."""
        return verdict.fitted(_out_of_fold(verdict, logits, part), truth, self._mix)

    def judge(self, verdict: Verdict, logits: Tensor, truth: Truth, part: Part | None) -> Outcome:
        """The outcome of the members' logits on a part. Rows that the decision rule is tuned on are cross-fitted."""
        if part and part.mix is not None:
            moved = verdict.at_mix(part.mix, verdict.log_probs(logits.double()).numpy())
            if moved is not verdict and moved.shortfall:
                warnings.warn(moved.shortfall, stacklevel=2)
            verdict = moved
        if part and part.tunes:
            return verdict.validate(_out_of_fold(verdict, logits, part), truth)
        return verdict.judge(verdict.log_probs(logits.double()).numpy(), truth)

    def assess(self, part: Part, loader: Iterable[Any]) -> Outcome:
        """The outcome on a part, in this process alone and with no Trainer."""
        return self.judge(self.verdict, self.infer(loader, len(part.layout)), part.truth(), part)

    def infer(self, loader: Iterable[Any], folds: int = 1, net: nn.Module | None = None) -> Tensor:
        """Every member's logits for a loader's rows, `[members, rows, classes]`, on the CPU."""
        like = next(self.net.parameters())
        with evaluating(self.net):
            inputs = (inputs_and_label(batch)[0] for batch in loader)
            moved = (x.to(like) if x.is_floating_point() else x.to(like.device) for x in inputs)
            return torch.cat([self._logits(x, folds, net) for x in moved], 1).cpu()

    def probe_rows(self, member: int, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A member's class probabilities for some training rows, and what its last linear layer sees of them."""

        def probe() -> tuple[np.ndarray, np.ndarray]:
            batch, scoring = self._data.prepared.rows[Draw(rows)], getattr(self._learner, "average", self._learner)
            if isinstance(scoring, TableMembers):  # it has no last layer, and too many members to run all for one
                with evaluating(scoring):
                    probabilities = scoring.alone(member, inputs_and_label(batch)[0]).float().softmax(-1).cpu().numpy()
                return probabilities, probabilities
            seen: list[Tensor] = []
            linear = [layer for layer in self._learner.modules() if isinstance(layer, nn.Linear | StackedLinear)]
            hooks = [layer.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])) for layer in linear]
            logits = self.infer([batch], net=self._learner)
            for hook in hooks:
                hook.remove()
            whole = seen and len(seen[-1]) == self.stacked * len(rows)
            features = seen[-1].reshape(self.stacked, len(rows), -1) if whole else logits.softmax(-1)
            return logits[member].float().softmax(-1).numpy(), features[member].float().cpu().numpy()

        return once(probe)

    @property
    def _data(self) -> Any:
        return self.trainer.datamodule  # type: ignore[attr-defined]

    @property
    def _loader(self) -> Any:
        trainer = self.trainer
        loader = (
            trainer.predict_dataloaders
            if trainer.predicting
            else trainer.test_dataloaders
            if trainer.testing
            else trainer.val_dataloaders
        )
        return loader[0] if isinstance(loader, list | tuple) else loader

    @property
    def _learner(self) -> nn.Module:
        return self.net.learner if isinstance(self.net, Boosted) else self.net

    def _logits(self, x: Tensor, folds: int = 1, net: nn.Module | None = None) -> Tensor:
        """`[members, rows, classes]`. Where `x` holds the rows of several folds, each goes to its own members."""
        if isinstance(self.net, nn.Identity):
            raise UsageError("The model is not trained. Fit it first, or name a checkpoint with --ckpt_path.")
        net, repeats = self.net if net is None else net, self.stacked // folds
        if self.design and self.design.network.repeats_rows:
            outputs = net(x, repeats)
        else:
            outputs = net(x if repeats == 1 else x.repeat(repeats, *[1] * (x.ndim - 1)))
        return as_logits(outputs).unflatten(0, (self.stacked, -1))

    def _gather(self) -> tuple[Tensor, Truth]:
        """All processes' logits in the rows' order, with what is known of the rows."""
        scored, self._scored, part = self._scored, [], self.part
        # Lightning pads the shards of a user's own loader with repeated rows.
        total = part.layout.shape[1] if part else len(self._loader.dataset) if self.trainer.world_size > 1 else None
        logits = torch.cat([logits for logits, _ in scored], 1)
        logits = torch.from_numpy(
            interleave(logits.to(torch.promote_types(logits.dtype, torch.float32)).cpu().numpy(), total)
        )
        if part:
            return logits, part.truth(logits.shape[1])
        y = torch.cat([y.flatten() for _, y in scored if y is not None]).long().cpu().numpy()
        return logits, Truth.of(interleave(y[None], total)[0])

    def _log_scores(self, split: str, outcome: Outcome) -> None:
        self.outcome, classes = outcome, outcome.log_probs.shape[1]
        names = self.schema.labels.names if self.schema and self.schema.labels else range(classes)
        scores = score(outcome, names if classes <= MOST_CLASSES else ())
        log_agreed(self, {f"{split}/{name}": value for name, value in scores.items()})


def _out_of_fold(verdict: Verdict, logits: Tensor, part: Part | None) -> np.ndarray:
    teams = verdict.teams(logits).numpy()
    return teams[part.layout[:, : teams.shape[1]] >= 0] if part else teams[0]
