"""The trained model: what is saved, loaded and asked for predictions."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor, nn

from lightning_bsbs import specs
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.data.loader import scoring_loader
from lightning_bsbs.data.rows import Rows
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.migrations.checkpoints import FORMAT
from lightning_bsbs.model.predicting import PredictionJob, judged
from lightning_bsbs.nets import DataSummary, Network
from lightning_bsbs.nets.base import UserModule, evaluating
from lightning_bsbs.nets.wrappers import as_logits, wrapped
from lightning_bsbs.pretrained import device_for
from lightning_bsbs.read.options import PREDICTING, DataOptions
from lightning_bsbs.read.source import as_source
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.target.calibrator import Calibrator
from lightning_bsbs.target.decision import Aim, Costs
from lightning_bsbs.target.metrics import Outcome
from lightning_bsbs.target.target import Target
from lightning_bsbs.target.truth import Truth


@dataclass(frozen=True, eq=False)
class Predictor:
    """An encoder, networks, their calibration and a decision rule."""

    net: nn.Module
    """All the members, as one module."""
    network: Network
    """The settings that `net` was built from."""
    summary: DataSummary
    calibrator: Calibrator
    fitted: FittedData | None = None
    """The encoder, target and training record. None for a model that was trained on a user's own loader."""
    members: int = 1
    rounds: int = 1
    averaging: float = 0.0
    accelerator: str | None = None
    """Where pretrained encoders run on new rows: "cpu", or any other for a GPU if there is one. None moves nothing."""

    def predict(self, data: Any, reasons: int = 0, **options: Any) -> pd.DataFrame:
        """One row for each of the data's, in order: `prediction`, and `p_<label>` for each label.

        Args:
            data: Any table, a record, an array or a folder of images. A pandas DataFrame keeps its index.
            reasons: Adds so many of each row's strongest reasons, as `reason_1` and on.
            options: `id` and `carry`, columns to carry through; `mix`, the class shares expected in use; `transform`,
                where training had one as an object; and for an ambiguous file, those that `ImbalancedDataModule` has.
        """
        for name in options.keys() - set(PREDICTING):
            raise NoEffect(name, "on a prediction")
        settings = DataOptions(**options, cache=False, verbose=False)
        settings.reasons = reasons
        notes: list[str] = []
        job = PredictionJob(self, reasons, notes.append)
        frames = list(job.frames(judged(self, as_source(data), settings)))
        for note in filter(None, [*notes, job.shortfall]):
            warnings.warn(note, stacklevel=2)
        frame = frames[0] if len(frames) == 1 else pd.concat(frames, ignore_index=True)
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
        return frame

    def require_rows(self, rows: int) -> None:
        """Refuse to predict for fewer rows than the aim is to flag. Every one would be flagged, however unlikely."""
        if (aim := self.calibrator.aim).counts_rows and rows < (aim.level or 0):
            raise UsageError(
                f"The aim {aim} flags the {aim.level:,.0f} likeliest rows of a file, but this data has only {rows:,}. "
                'Name a share or another aim, as with --model.aim top:0.01, or from Python with .aiming("top:0.01").'
            )

    def place(self, options: DataOptions) -> None:
        """Have any pretrained encoders run on the accelerator, for the rows that are read with these options."""
        if self.accelerator and self.fitted and self.fitted.encoder.embeddings:
            options.device = device_for(self.accelerator)
            if self.network.runs_encoders:
                self.net.to(options.device)

    @property
    def known_data(self) -> FittedData:
        """The `fitted` data, for a caller that cannot do without it."""
        if self.fitted is None:
            raise UsageError("This needs a model that was trained through an ImbalancedDataModule.")
        return self.fitted

    def for_new_rows(self) -> Self:
        """This model, with the encoder through which it reads new rows."""
        encoder = self.network.encoder_for_new_rows(self.net, self.known_data.encoder)
        same = encoder is self.known_data.encoder
        return self if same else replace(self, fitted=replace(self.known_data, encoder=encoder))

    @cached_property
    def target(self) -> Target:
        return self.fitted.target if self.fitted else Target.numbered(len(self.calibrator.rule))

    def logits(self, x: Tensor, folds: int = 1) -> Tensor:
        """The logits, `[members, rows, classes]`. The rows of each of several `folds` go to that fold's members."""
        repeats = self.members // folds
        if self.network.repeats_rows:
            outputs = self.net(x, repeats)
        else:
            outputs = self.net(x if repeats == 1 else x.repeat(repeats, *[1] * (x.ndim - 1)))
        return as_logits(outputs).unflatten(0, (self.members, -1))

    def infer(self, batches: Iterable[Any], folds: int = 1) -> Tensor:
        """The `logits` of whole batches, on the CPU wherever the networks are."""
        like = next(self.net.parameters())
        with evaluating(self.net):
            inputs = (inputs_and_label(batch)[0] for batch in batches)
            moved = (x.to(like) if x.is_floating_point() else x.to(like.device) for x in inputs)
            return torch.cat([self.logits(x, folds) for x in moved], 1).cpu()

    def assess(self, part: Rows, num_workers: int = 0) -> Outcome:
        """The outcome on a part, in this process alone."""
        logits = self.infer(scoring_loader(part, members=self.members, workers=num_workers), len(part.layout))
        return self.judge(logits, part.truth(), part)

    def judge(self, logits: Tensor, truth: Truth, part: Rows | None) -> Outcome:
        """The outcome of the members' logits. Rows that the decision rule was tuned on are cross-fitted."""
        calibrator = self.calibrator_for(part, logits)
        return (
            calibrator.validate(logits, truth, part.layout) if part and part.tunes else calibrator.judge(logits, truth)
        )

    def calibrator_for(self, part: Rows | None, logits: Tensor) -> Calibrator:
        """The calibrator, moved to the class mix that the rows stand for."""
        return self.calibrator if part is None or part.mix is None else self.calibrator.at_mix(part.mix, logits)

    def aiming(self, aim: str | None, costs: Costs | None = None) -> Self:
        """This model, deciding for another aim or other costs."""
        matrix = self.calibrator.costs if costs is None else self.target.cost_matrix(costs)
        wanted = self.calibrator.aim if aim is None and costs is None else Aim.of(aim, costs)
        return replace(self, calibrator=self.calibrator.aiming(wanted, matrix))

    def at_mix(self, mix: float | dict[Any, float] | None) -> Self:
        """This model, with probabilities and decisions for the class shares that are expected in use."""
        if mix is None or self.fitted is None:
            return self
        shares = self.target.shares(mix)
        require(self.calibrator.held is not None, "--mix", mix, "left out for a model without validation rows")
        return replace(self, calibrator=self.calibrator.at_mix(shares, torch.empty(0)))

    def alone(self) -> Self:
        """This model without the training rows that its networks were built from."""
        self.net.eval()
        return replace(self, summary=DataSummary.from_stored(self.summary.stored(), self.summary.encoder))

    def architecture(self) -> dict[str, Any]:
        """What `net` is made from, as plain values."""
        own = self.network.net if isinstance(self.network, UserModule) else self.network
        return {
            "network": None if isinstance(self.network, UserModule) else specs.builtin(specs.plain(self.network)),
            "class": f"{type(own).__module__}.{type(own).__qualname__}",
            "in_place": isinstance(self.network, UserModule) and self.network.in_place,
            "summary": self.summary.stored(),
            **{name: getattr(self, name) for name in ("members", "rounds", "averaging")},
        }

    def state(self) -> dict[str, Any]:
        """The predictor without its weights, as tensors and plain values."""
        parts = {"calibrator": self.calibrator.state_dict(), "fitted": self.fitted and self.fitted.state_dict()}
        return {"format": FORMAT, "architecture": self.architecture(), **parts}

    @classmethod
    def from_state(cls, state: dict[str, Any], given: Network | None, like: Predictor | None = None) -> Self:
        """The stored predictor, with fresh weights, or sharing the networks of `like` if that is built alike."""
        stored, fitted = state["architecture"], state["fitted"] and FittedData.from_state(state["fitted"])
        calibrator, sizes = (
            (fitted.target if fitted else Target).calibrator_type.from_state(state["calibrator"]),
            [stored[name] for name in ("members", "rounds", "averaging")],
        )
        if like and like.architecture() == stored:
            return cls(like.net, like.network, like.summary, calibrator, fitted, *sizes)
        network, summary = (
            _network(stored, given),
            DataSummary.from_stored(stored["summary"], fitted and fitted.encoder),
        )
        return cls(
            wrapped(network.members(summary, range(stored["members"])), *sizes),
            network,
            summary,
            calibrator,
            fitted,
            *sizes,
        )


def _network(stored: dict[str, Any], given: Network | None) -> Network:
    """The stored network's settings: a built-in one from its name, or else the one that the user has `given`."""
    if named := stored["network"]:
        known = specs.names(Network)
        if named["class_path"] not in known:
            raise UsageError(f"The checkpoint names {named['class_path']!r}, which is not a built-in network.")
        return known[named["class_path"]](**named["init_args"])
    if given is None:
        raise UsageError(
            f"The checkpoint holds weights of {stored['class']}, and a checkpoint never runs code. Name the network "
            "again: with --config and the run's config.yaml, with --model.net, or from Python with net=."
        )
    return UserModule(given.net, stored["in_place"]) if isinstance(given, UserModule) else given
