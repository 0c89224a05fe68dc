"""The trained model: what is saved, loaded and asked for predictions."""

import os
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from lightning_bsbs import specs, tables
from lightning_bsbs.data.parts import Part
from lightning_bsbs.data.schema import Schema
from lightning_bsbs.data.splits import layout_of
from lightning_bsbs.data.truth import Truth, class_mix
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.inputs.options import PREDICTING, DataOptions
from lightning_bsbs.inputs.raw import table_of
from lightning_bsbs.inputs.rows import TensorRows
from lightning_bsbs.inputs.samples import Arrays
from lightning_bsbs.model.checkpoint import FORMAT, STATE, read_checkpoint, weights_for
from lightning_bsbs.model.decision import Aim, Costs, cost_matrix
from lightning_bsbs.model.explaining import COMPARED_ROWS, FEWEST_ROWS, Explainer
from lightning_bsbs.model.metrics import Outcome
from lightning_bsbs.model.tuned import Tuned
from lightning_bsbs.model.verdict import Verdict
from lightning_bsbs.nets import Network, Task, network_of
from lightning_bsbs.nets.base import Given, evaluating
from lightning_bsbs.nets.wrappers import as_logits, wrapped
from lightning_bsbs.pretrained import device_for
from lightning_bsbs.support.batches import inputs_and_label
from lightning_bsbs.tables.lazy import refuse_lazy


@dataclass(frozen=True, eq=False)
class Predictor:
    """An encoder, networks, their calibration and a decision rule."""

    net: nn.Module
    """All the members, as one module."""
    network: Network
    task: Task
    verdict: Verdict
    schema: Schema | None = None
    """None for a model that was trained on a user's own loader."""
    members: int = 1
    rounds: int = 1
    averaging: float = 0.0
    accelerator: str | None = None
    """Where pretrained encoders run on new rows: "cpu", or any other for a GPU if there is one. None moves nothing."""

    def predict(self, data: Any, reasons: int = 0, **options: Any) -> pd.DataFrame:
        """One row for each of the data's, in order: `prediction`, and `p_<label>` for each class.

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
        self.place(settings)
        part = self.read(data, settings)
        self.require_rows(len(part.y))
        outcome = self.assess(part)
        for note in filter(None, [*part.notes, *self.drift(part), outcome.shortfall]):
            warnings.warn(note, stacklevel=2)
        frame = self.frame(part, outcome, reasons)
        if isinstance(data, pd.DataFrame):
            frame.index = data.index
        return frame

    def require_rows(self, rows: int) -> None:
        """Refuse to predict for fewer rows than the aim is to flag. Every one would be flagged, however unlikely."""
        if (aim := self.verdict.aim).counts_rows and rows < (aim.level or 0):
            raise UsageError(
                f"The aim {aim} flags the {aim.level:,.0f} likeliest rows of a file, but this data has only {rows:,}. "
                'Name a share or another aim, as with --model.aim top:0.01, or from Python with .aiming("top:0.01").'
            )

    def place(self, options: DataOptions) -> None:
        """Have any pretrained encoders run on the accelerator, for the rows that are read with these options."""
        if self.accelerator and self.schema and self.schema.encoder.pretrained:
            options.device = device_for(self.accelerator)
            if isinstance(self.network, Tuned):  # whose encoders run within its networks
                self.net.to(options.device)

    def read(self, data: Any, options: DataOptions) -> Part:
        refuse_lazy(data)
        data = data.to_dict() if isinstance(data, pd.Series) else data
        if (isinstance(data, list) or hasattr(data, "shape")) and not tables.is_table(data):
            data = Arrays(data)
        return self.known_schema.read(data, options, labelled=False)

    @property
    def known_schema(self) -> Schema:
        if self.schema is None:
            raise UsageError("This needs a model that was trained through an ImbalancedDataModule.")
        return self.schema

    def frame(self, part: Part, outcome: Outcome, reasons: int = 0) -> pd.DataFrame:
        """The outcome on all of a source's rows, after the columns that are carried through."""
        frame, samples = self.spelled(outcome), part.samples
        if reasons and part.cells and (found := self._explainer(part)):
            explainer, x = found
            frame = frame.join(explainer.reasons(x, part.cells, outcome, min(reasons, len(part.cells))))
        named = samples.origin if samples.ids is None and samples.origin.name == "file" else samples.ids
        carried = {} if named is None else {named.name: named}
        carried |= {} if samples.carried is None else dict(samples.carried.items())
        if not carried:
            return frame
        for name in carried.keys() & set(frame):
            raise UsageError(f"The output has a column {name!r} of its own. Carry only others through, or rename it.")
        return pd.DataFrame({name: column.array for name, column in (*carried.items(), *frame.items())})

    def drift(self, part: Part) -> list[str]:
        """A note for each column whose values have moved far from those of training."""
        if len(part.order) < FEWEST_ROWS or not (found := self._explainer(part)):
            return []
        explainer, x = found
        truth = part.truth()
        worth = round(truth.weights.sum() ** 2 / (truth.weights @ truth.weights))  # unequal weights tell less
        some = part.order[truth.drawn(min(worth, COMPARED_ROWS), np.random.default_rng(0))]
        return explainer.drift(x[some], self.labels.names[explainer.positive])

    def _explainer(self, part: Part) -> tuple[Explainer, np.ndarray] | None:
        """With the part's stored rows. A fine-tuned model is explained by the frozen one that it started from."""
        rows, schema = table_of(part.rows), self.schema
        if not (schema and isinstance(rows, TensorRows) and rows.x.shape[1:] == schema.usual.shape[1:]):
            return None

        def logits(x: np.ndarray, layout: np.ndarray) -> Tensor:
            return self.infer(part.of_inputs(x, layout).loader(members=self.members), len(layout)).double()

        def log_probs(x: np.ndarray) -> np.ndarray:
            return self.verdict.log_probs(logits(x, np.arange(len(x))[None])).numpy()

        def by_teams(x: np.ndarray, turns: np.ndarray) -> np.ndarray:
            folds, asked = self.verdict.folds, self.verdict.refits or self.verdict.folds
            layout, found = layout_of(folds - asked + turns % asked, folds), np.empty((len(x), self.task.classes))
            found[layout[layout >= 0]] = self.verdict.held_out(logits(x, layout), layout)
            return found

        return Explainer(log_probs, schema.encoder, schema.usual, schema.labels.positive, by_teams), rows.x

    def spelled(self, outcome: Outcome) -> pd.DataFrame:
        """The outcome with the labels as the user spelled them."""
        names = self.labels.names
        chances = {f"p_{name}": own for name, own in zip(names, np.exp(outcome.log_probs.T), strict=True)}
        return pd.DataFrame({"prediction": self._names.take(outcome.predictions)} | chances, copy=False)

    @cached_property
    def _names(self) -> pd.api.extensions.ExtensionArray:
        return pd.Series(self.labels.names).array

    @property
    def labels(self) -> tables.Labels:
        return self.schema.labels if self.schema else tables.Labels(list(range(len(self.verdict.rule))), 0)

    def logits(self, x: Tensor, folds: int = 1) -> Tensor:
        """`[members, rows, classes]`. Where `x` holds the rows of several folds, each goes to its own members."""
        repeats = self.members // folds
        if self.network.repeats_rows:
            outputs = self.net(x, repeats)
        else:
            outputs = self.net(x if repeats == 1 else x.repeat(repeats, *[1] * (x.ndim - 1)))
        return as_logits(outputs).unflatten(0, (self.members, -1))

    def infer(self, batches: Iterable[Any], folds: int = 1) -> Tensor:
        """The same for whole batches, from wherever the networks are to the CPU."""
        like = next(self.net.parameters())
        with evaluating(self.net):
            inputs = (inputs_and_label(batch)[0] for batch in batches)
            moved = (x.to(like) if x.is_floating_point() else x.to(like.device) for x in inputs)
            return torch.cat([self.logits(x, folds) for x in moved], 1).cpu()

    def assess(self, part: Part, num_workers: int = 0) -> Outcome:
        """The outcome on a part, in this process alone."""
        logits = self.infer(part.loader(members=self.members, num_workers=num_workers), len(part.layout))
        return self.judge(logits, part.truth(), part)

    def judge(self, logits: Tensor, truth: Truth, part: Part | None) -> Outcome:
        """The outcome of the members' logits. Rows that the decision rule was tuned on are cross-fitted."""
        verdict = self.verdict_for(part, logits)
        return verdict.validate(logits, truth, part.layout) if part and part.tunes else verdict.judge(logits, truth)

    def verdict_for(self, part: Part | None, logits: Tensor) -> Verdict:
        return self.verdict if part is None or part.mix is None else self.verdict.at_mix(part.mix, logits)

    def aiming(self, aim: str | None, costs: Costs | None = None) -> Self:
        """The same model, deciding for another aim or other costs."""
        matrix = self.verdict.costs if costs is None else cost_matrix(costs, self.labels)
        wanted = self.verdict.aim if aim is None and costs is None else Aim.of(aim, costs)
        return replace(self, verdict=self.verdict.aiming(wanted, matrix))

    def at_mix(self, mix: float | dict[Any, float] | None) -> Self:
        """The same model, with probabilities and decisions for the class shares that are expected in use."""
        if mix is None or self.schema is None:
            return self
        require(self.verdict.held is not None, "--mix", mix, "left out for a model without validation rows")
        return replace(self, verdict=self.verdict.at_mix(class_mix(mix, self.schema.mix, self.labels), torch.empty(0)))

    def alone(self) -> Self:
        """The same, without the training rows that its networks were built from."""
        self.net.eval()
        return replace(self, task=Task.from_stored(self.task.stored(), self.task.encoder))

    def architecture(self) -> dict[str, Any]:
        """What `net` is made from, as plain values."""
        own = self.network.net if isinstance(self.network, Given) else self.network
        return {
            "network": None if isinstance(self.network, Given) else specs.builtin(specs.plain(self.network)),
            "class": f"{type(own).__module__}.{type(own).__qualname__}",
            "in_place": isinstance(self.network, Given) and self.network.in_place,
            "task": self.task.stored(),
            **{name: getattr(self, name) for name in ("members", "rounds", "averaging")},
        }

    def state(self) -> dict[str, Any]:
        """All but the weights, as tensors and plain values."""
        parts = {"verdict": self.verdict.state_dict(), "schema": self.schema and self.schema.state_dict()}
        return {"format": FORMAT, "architecture": self.architecture(), **parts}

    @classmethod
    def from_state(cls, state: dict[str, Any], given: Network | None, like: Predictor | None = None) -> Self:
        """With fresh weights, or with the very networks of a predictor that is built `like` it."""
        stored, schema = state["architecture"], state["schema"] and Schema.from_state(state["schema"])
        verdict, sizes = (
            Verdict.from_state(state["verdict"]),
            [stored[name] for name in ("members", "rounds", "averaging")],
        )
        if like and like.architecture() == stored:
            return cls(like.net, like.network, like.task, verdict, schema, *sizes)
        network, task = _network(stored, given), Task.from_stored(stored["task"], schema and schema.encoder)
        return cls(
            wrapped(network.members(task, range(stored["members"])), *sizes), network, task, verdict, schema, *sizes
        )


def load(checkpoint: str | os.PathLike[str], net: Any = None, accelerator: str = "auto") -> Predictor:
    """The model in a checkpoint.

    Args:
        checkpoint: Its path.
        net: A network of your own, since a checkpoint runs no code.
        accelerator: Where its pretrained encoders run: cpu, or auto for a GPU if there is one.
    """
    require(accelerator in ("auto", "cpu"), "accelerator", accelerator, "auto or cpu")
    weights = dict(read_checkpoint(checkpoint)["state_dict"])
    predictor = Predictor.from_state(weights.pop(STATE), network_of(net))
    holder = nn.ModuleDict({"net": predictor.net.eval()})
    holder.load_state_dict(weights_for(holder, weights))
    return replace(predictor, accelerator=accelerator)


def predict(model: Any, data: Any, **options: Any) -> pd.DataFrame:
    """`Predictor.predict`, from a predictor, a trained `ImbalancedClassifier` or a checkpoint's path."""
    if isinstance(model, str | os.PathLike):
        model = load(model)
    return (model if isinstance(model, Predictor) else model.predictor).predict(data, **options)


def _network(stored: dict[str, Any], given: Network | None) -> Network:
    """Only our own networks are built from their name."""
    if named := stored["network"]:
        known = specs.names(Network) | {"Tuned": Tuned}
        if named["class_path"] not in known:
            raise UsageError(f"The checkpoint names {named['class_path']!r}, which is not a built-in network.")
        return known[named["class_path"]](**named["init_args"])
    if given is None:
        raise UsageError(
            f"The checkpoint holds weights of {stored['class']}, and a checkpoint never runs code. Name the network "
            "again: with --config and the run's config.yaml, with --model.net, or from Python with net=."
        )
    return Given(given.net, stored["in_place"]) if isinstance(given, Given) else given
