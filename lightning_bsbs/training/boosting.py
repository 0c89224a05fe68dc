"""Boosting inside one Trainer run: at the end of a round, keep the network and start the next on new rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer

from lightning_bsbs.data.loader import scoring_loader
from lightning_bsbs.ensembles import Boosting, Ensemble
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.wrappers import Boosted, wrapped
from lightning_bsbs.selection.schedule import Member
from lightning_bsbs.support.processes import on_rank_zero
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.scoring import scorer


def callbacks_for(ensemble: Ensemble | None, data: ImbalancedDataModule) -> list[Callback]:
    """The callbacks that an ensemble needs: `Rounds` for boosting, and otherwise none."""
    return [Rounds(ensemble, data)] if isinstance(ensemble, Boosting) else []


class Rounds(Callback):
    """Runs the rounds of a `Boosting` ensemble. Each member is boosted independently."""

    def __init__(self, ensemble: Boosting, data: ImbalancedDataModule) -> None:
        self.ensemble, self.data = ensemble, data
        self.done = 0
        self.states: list[np.ndarray] = []

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        y, classes = self.data.prepared.train.y, scorer(pl_module).predictor.summary.classes
        self.states = self.states or [self.ensemble.start(y[rows], classes) for rows in self._real_rows()]
        if self.done:
            self.data.sampler.members = self._members()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        trainer.should_stop |= self.done == self.ensemble.rounds

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *_: Any, **__: Any) -> None:
        model, sampler = scorer(pl_module), self.data.sampler
        assert sampler.schedule and model.recipe.round_epochs
        if not sampler.schedule.finished or (trainer.current_epoch + 1) % model.recipe.round_epochs:
            return
        predictor = model.predictor
        net = self._finish_round(predictor)
        if self.done == self.ensemble.rounds:
            trainer.should_stop = True
            return
        sampler.members = self._members()
        summary = replace(predictor.summary, earlier=net.learner)
        fresh = predictor.network.members(summary, [member.seed for member in sampler.members])
        net.learner.load_state_dict(wrapped(fresh, predictor.members, 1, predictor.averaging).state_dict())
        trainer.optimizers[0].state.clear()
        sampler.schedule.assign(sampler.members)

    def state_dict(self) -> dict[str, Any]:
        return {"done": self.done, "states": [torch.from_numpy(state) for state in self.states]}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.done, self.states = state_dict["done"], [state.cpu().numpy() for state in state_dict["states"]]

    def _finish_round(self, predictor: Predictor) -> Boosted:
        net, train = predictor.net, self.data.prepared.train
        assert isinstance(net, Boosted)

        def learn() -> list[tuple[np.ndarray, float]]:
            loader = scoring_loader(train, members=predictor.members, workers=self.data.workers(train))
            h = replace(predictor, net=net.learner).infer(loader).double().softmax(-1).numpy()
            return [
                self.ensemble.learn(state, own[np.searchsorted(train.order, rows)], train.y[rows])
                for state, own, rows in zip(self.states, h, self._real_rows(), strict=True)
            ]

        learnt = on_rank_zero(learn)
        self.states = [state for state, _ in learnt]
        net.finished[self.done].load_state_dict(net.learner.state_dict())
        net.votes[self.done] = torch.tensor([vote for _, vote in learnt])
        self.done += 1
        return net

    def _members(self) -> list[Member]:
        """The present round's rows and weights. An ensemble counts a member's real rows from 0."""
        members, train = [], self.data.prepared.train
        drawn, given = self.data.pools.rounds[min(self.done, self.ensemble.rounds - 1)], train.table.weights
        for state, member, real in zip(self.states, drawn, self._real_rows(), strict=True):
            local = np.where(member.rows < len(train.y), np.searchsorted(real, member.rows), -1)
            chosen, weights = self.ensemble.pool(state, train.y[real], local, np.random.default_rng(member.seed))
            rows = np.where(chosen >= 0, real[chosen], member.rows)
            if given is not None:
                weights = weights * np.where(chosen >= 0, given[real[chosen]] / given[real].mean(), member.weights)
            members.append(Member(rows, member.seed, (weights / weights.mean()).astype(np.float32)))
        return members

    def _real_rows(self) -> list[np.ndarray]:
        training = self.data.prepared.training
        return [training[member % len(training)] for member in range(len(self.data.sampler.members))]
