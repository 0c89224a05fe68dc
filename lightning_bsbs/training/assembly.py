"""Building a run: choose the network, prepare the data for it, settle the recipe, and make the predictor."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from lightning_bsbs import specs
from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.needs import Needs
from lightning_bsbs.data.summary import summary_of, training_set
from lightning_bsbs.errors import NoEffect, UsageError, require
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.base import Network, Recipe, UserModule
from lightning_bsbs.nets.images import SmallCNN
from lightning_bsbs.nets.table import TableNet
from lightning_bsbs.nets.wrappers import wrapped
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.probe import probe
from lightning_bsbs.training.recipe import default_network, folds_for, recipe_for
from lightning_bsbs.training.settings import Settings


def assemble(
    settings: Settings,
    data: ImbalancedDataModule,
    selection: BSBSCallback | None,
    epochs: int | None,
    earlier: Predictor | None,
    resumed: Predictor | None,
) -> tuple[Predictor, Recipe]:
    """The predictor to train, and the recipe to train it by.

    Args:
        epochs: The run's length, if the user has set it.
        earlier: A trained predictor, whose networks continue their training.
        resumed: The predictor of the checkpoint to resume, whose encoder is neither fetched nor fitted again.
    """
    needs = settings.needs(data.resampler is not None, bool(selection and selection.named))
    network = earlier.network if earlier else _network(settings, data, needs, resumed)
    members, known = earlier.members if earlier else settings.members, earlier or resumed
    needs = replace(needs, network=network, folds=folds_for(network, members))
    needs = replace(needs, rests=needs.rests and isinstance(network, TableNet))
    prepared = data.prepare(needs, known.fitted if known and type(known.network) is type(network) else None)
    target, record = prepared.fitted.target, prepared.fitted.record
    target.refuse(data.resampler, settings.loss, settings.ensemble)
    target.require_rows(settings.aim, prepared.val.truth() if prepared.val else None)
    calibrator = target.calibrator(settings.aim, settings.costs, settings.calibrate, record.folds, record.refits)

    summary = summary_of(prepared)
    network = network if earlier else network.settled(summary)
    remedied = bool(settings.loss or settings.ensemble or data.resampler or data.weight)
    copies = len(selection.rules) if selection else 1
    recipe = recipe_for(network, summary, settings.ensemble, remedied, record.folds, members=members, copies=copies)
    pools, rows, sampler = data.draw(recipe)
    summary = replace(summary, training_set=training_set(prepared, rows, pools.origins))

    if earlier:
        require(earlier.calibrator.folds == record.folds, "The number of folds", record.folds, "that of the first fit")
        calibrator = replace(earlier.calibrator, refits=record.refits)
        predictor = replace(earlier, summary=summary, fitted=prepared.fitted, calibrator=calibrator)
    else:
        sizes = len(sampler.members), recipe.rounds, recipe.averaging
        counts = pools.class_counts(target)
        counts, label_counts = (torch.from_numpy(own.mean(0)) for own in (counts, pools.label_counts(prepared, counts)))
        summary = replace(summary, counts=counts, label_counts=label_counts)
        net = wrapped(network.members(summary, [member.seed for member in sampler.members]), *sizes)
        calibrator = replace(calibrator, second_kind=network.second_kind(recipe.members))
        predictor = Predictor(net, network, summary, calibrator, prepared.fitted, *sizes)
    sampler.probe = partial(probe, predictor, rows)
    stretch = max(1, round(max(map(len, prepared.training)) / pools.length))
    return predictor, settings.ensemble.paced(recipe, stretch, epochs) if settings.ensemble else recipe.stretched(
        stretch
    )


def require_alike(settings: Settings, data: ImbalancedDataModule, own: Predictor, stored: Predictor) -> None:
    """Refuse to resume a checkpoint whose aim, class, mix, costs or network differ from those that the user named."""
    wanted, then = own.target, stored.target
    other_class = data.positive is not None and own.calibrator.positive != stored.calibrator.positive
    other_mix = (data.mix is not None or then.weighted) and not np.allclose(wanted.mix, then.mix, 0.02)
    if other_class or other_mix or not own.calibrator.asks_as(stored.calibrator):
        raise UsageError(
            "The checkpoint is tuned for another aim, class, mix or costs. Use the run's own, or start anew."
        )
    named = specs.changed(settings.network) if settings.network and not isinstance(settings.network, UserModule) else {}
    same = (
        type(own.network) is type(stored.network)
        and specs.builtin(named).items() <= specs.builtin(vars(stored.network)).items()
    )
    if (
        not same
        or own.rounds != stored.rounds
        or (settings.members and stored.members not in (settings.members, own.members))
    ):
        raise UsageError("The checkpoint is of another network, or of other members. Use the run's own settings.")


def _network(settings: Settings, data: ImbalancedDataModule, needs: Needs, resumed: Predictor | None) -> Network:
    """The user's network or the default one, at the user's effort."""
    network = settings.network
    if network is None and resumed:
        network = SmallCNN() if isinstance(resumed.network, SmallCNN) else TableNet()
    network = network or default_network(FitContext(data.read(needs)[0], data, needs))
    if settings.effort == "normal":
        return network
    if settings.network is None and isinstance(network, SmallCNN):
        data.say("These images get a network from scratch, which is the same at every --model.effort.")
        return network
    if not isinstance(network, TableNet):
        raise NoEffect("--model.effort", f"on {type(network).__name__}")
    return replace(network, effort=settings.effort)  # type: ignore[arg-type]
