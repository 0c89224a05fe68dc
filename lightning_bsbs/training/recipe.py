"""Every default of a run, from the user's options and a summary of the data."""

from dataclasses import replace
from math import ceil, lcm
from typing import Any

from lightning_bsbs.ensembles import Boosting, Ensemble
from lightning_bsbs.nets import Network, Recipe, Task
from lightning_bsbs.nets.base import FOLDS


def folds_for(network: Network, members: int | None) -> int:
    """Member `m` can hold out fold `m % folds`. With fewer than three, each would lose too many rows."""
    if members is None:
        return network.folds
    return FOLDS if members % FOLDS == 0 else members if 3 <= members <= 20 else 1


def recipe_for(
    network: Network, task: Task, ensemble: Ensemble | None, remedied: bool, folds: int = 1, **chosen: Any
) -> Recipe:
    """The network's recipe, but for what the user has `chosen`. `remedied` says that they named some remedy."""
    recipe = replace(network.recipe(task), **{name: value for name, value in chosen.items() if value is not None})
    recipe = replace(recipe, members=lcm(recipe.members, folds))
    if remedied and recipe.rule == "ClassBalanced":  # balanced draws would undo that remedy
        recipe = replace(recipe, rule="SpacedRepetition")
    return recipe if ensemble is None else replace(recipe, draws=ensemble.draws(), rounds=ensemble.rounds)


def paced(recipe: Recipe, ensemble: Ensemble | None, stretch: int, epochs: int | None) -> Recipe:
    """The recipe in the Trainer's epochs, of which `stretch` make one pass over rows that were not undersampled.

    Boosting runs all its rounds, and they all fit into a run whose `epochs` the user set.
    """
    if not isinstance(ensemble, Boosting):
        return replace(recipe, epochs=recipe.epochs * stretch, validate_every=recipe.validate_every * stretch)
    length = ensemble.epochs or ceil(recipe.epochs / 5) * stretch
    length = length if epochs is None else max(1, min(length, epochs // recipe.rounds))
    return replace(recipe, epochs=recipe.rounds * length, validate_every=length, round_epochs=length, patience=None)
