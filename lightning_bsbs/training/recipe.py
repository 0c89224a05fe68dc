"""Every default of a run, from the user's options and a summary of the data."""

from dataclasses import replace
from math import lcm
from typing import Any

from lightning_bsbs.columns.context import FitContext
from lightning_bsbs.columns.encoder import wants_pixels
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.nets import DataSummary, Network, Recipe
from lightning_bsbs.nets.base import FOLDS
from lightning_bsbs.nets.images import SmallCNN
from lightning_bsbs.nets.table import TableNet


def default_network(context: FitContext) -> Network:
    """The network for a table on which the user has named none."""
    return SmallCNN() if wants_pixels(context) else TableNet()


def folds_for(network: Network, members: int | None) -> int:
    """How many folds to cross-fit. Member `m` holds out fold `m % folds`; two folds would lose too many rows."""
    if members is None:
        return network.folds
    return FOLDS if members % FOLDS == 0 else members if 3 <= members <= 20 else 1


def recipe_for(
    network: Network, summary: DataSummary, ensemble: Ensemble | None, remedied: bool, folds: int = 1, **chosen: Any
) -> Recipe:
    """The network's recipe, but for what the user has `chosen`. `remedied` says that they named some remedy."""
    recipe = replace(network.recipe(summary), **{name: value for name, value in chosen.items() if value is not None})
    recipe = replace(recipe, members=lcm(recipe.members, folds))
    if remedied and recipe.rule == "ClassBalanced":  # balanced draws would undo that remedy
        recipe = replace(recipe, rule="SpacedRepetition")
    return recipe if ensemble is None else replace(recipe, draws=ensemble.draws(), rounds=ensemble.rounds)
