"""The remedies to compare: the default ones, or those of a config's grid."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

from lightning_bsbs import resampling, specs
from lightning_bsbs.ensembles import Ensemble
from lightning_bsbs.errors import UsageError, require, suggest
from lightning_bsbs.selection import BSBS, Noise, Shuffle
from lightning_bsbs.target.target import Target
from lightning_bsbs.training.callback import BSBSCallback
from lightning_bsbs.training.module import ImbalancedClassifier

Options = dict[str, Any]
AXES = ("resampler", "ratio", "then", "then_ratio", "loss", "ensemble", "net", "members", "lr", "bsbs")
BASELINE = "plain, tuned threshold"
UNTOUCHED: Options = {"loss": "CrossEntropy", "ensemble": None}
MOST_REMEDIES = 5000
MOST_NEIGHBOUR_ROWS = 50_000
"""Above so many rows, the default grid leaves out the resamplers that search the neighbours of every row."""


@dataclass(frozen=True)
class Remedy:
    """One set-up, as the options of `bsbs fit`."""

    name: str
    data: Options
    model: Options
    bsbs: Options
    ratios: list[float] = field(default_factory=list)
    """The two ratios of a chain of two resamplers, for the heat map."""
    against: str = BASELINE
    """The name of the remedy that this one has to beat: plain training with as many networks."""


def default_grid(lazy: bool, rows: int, target: Target) -> list[Options]:
    """One or more remedies from each family that has a meaning for the target, with and without BSBS."""
    both = {"bsbs": [{"k": 0}, {"k": 0.2}]}
    resamplers, ensembles = [None, "ROS", "RUS"], []
    if not lazy:
        resamplers += ["SMOTE", "RUS:0.5+SMOTE", "VAE"]
        resamplers += ["BorderlineSMOTE", "ADASYN", "ENN", "Tomek", "SMOTEENN"] if rows <= MOST_NEIGHBOUR_ROWS else []
        ensembles = [{"class_path": name, "init_args": {"size": 5}} for name in ("EasyEnsemble", "SMOTEBagging")]
    return [
        {"resampler": [one for one in resamplers if _suits(target, resampler=one)], **both},
        {"loss": list(target.usual_losses), **both},
        {"ensemble": [one for one in (*ensembles, "RUSBoost") if _suits(target, ensemble=one)], **both},
        {
            "bsbs": [
                {"rule": rule} for rule in ("SpacedRepetition", "ClassBalanced", "InfoBatch", "OnlineBatchSelection")
            ]
        },
    ]


def _suits(target: Target, resampler: Any = None, ensemble: Any = None) -> bool:
    try:
        target.refuse(resampler, None, ensemble and specs.build(Ensemble, ensemble, "ensemble"))
    except UsageError:
        return False
    return True


def remedies_of(grid: Options | list[Options], data: Options, model: Options) -> list[Remedy]:
    """The baseline, then every combination in each grid. `data` and `model` are the options that all share."""
    tuned = {
        name: value for name, value in model.items() if (name, value) not in (("aim", "argmax"), ("calibrate", False))
    }
    held = {name: value for name, value in data.items() if (name, value) != ("val_size", 0) and name != "resampler"}
    found = [Remedy(BASELINE, held, tuned | UNTOUCHED, {"k": 0})]
    for axes in grid if isinstance(grid, list) else [grid]:
        for choice in _choices(axes):
            remedy = _remedy(choice, data, UNTOUCHED | model)
            if not any((remedy.data, remedy.model, remedy.bsbs) == (one.data, one.model, one.bsbs) for one in found):
                require(
                    remedy.name not in [one.name for one in found], "A remedy's name", remedy.name, "unlike the others'"
                )
                found.append(remedy)
            require(len(found) <= MOST_REMEDIES, "The grid's size", "larger", f"at most {MOST_REMEDIES:,} set-ups")
    return found


def with_baselines(remedies: list[Remedy]) -> list[Remedy]:
    """The remedies, and plain training with as many networks as each has. Averaging alone is no remedy."""
    plain, found = remedies[0], {}
    for remedy in remedies:
        built = ImbalancedClassifier(members=remedy.model.get("members"), ensemble=remedy.model["ensemble"]).settings
        networks = (built.members or 1) * (built.ensemble.rounds if built.ensemble else 1)
        if networks != (plain.model.get("members") or 1):
            name = f"plain, {networks} members"
            found[name] = replace(plain, name=name, model=plain.model | {"members": networks}, against=name)
            remedy = replace(remedy, against=name)
        found[remedy.name] = remedy
    return list(found.values())


def _choices(axes: Options) -> Iterator[Options]:
    """Each combination of the values on a grid's axes."""
    require(isinstance(axes, dict), "A grid", axes, "a mapping such as {resampler: [ROS, SMOTE]}")
    for axis in axes:
        if axis not in AXES:
            raise UsageError(f"A grid has no axis {axis!r}. {suggest(axis, AXES)}")
    for values in product(*(values if isinstance(values, list) else [values] for values in axes.values())):
        choice = {axis: value for axis, value in zip(axes, values, strict=True) if value is not None}
        if not ("ratio" in choice and choice.get("then_ratio", 2) <= choice["ratio"]):  # a second step must go further
            yield choice


def _remedy(choice: Options, data: Options, model: Options) -> Remedy:
    """The remedy for one point of a grid. Building each part here refuses a misspelt one before any training."""
    steps = [
        _with_ratio(choice[name], choice.get(ratio))
        for name, ratio in (("resampler", "ratio"), ("then", "then_ratio"))
        if name in choice and resampling.parse(choice[name])
    ]
    if steps:
        data = data | {"resampler": "+".join(steps) if all(isinstance(step, str) for step in steps) else steps}
    own = {axis: choice[axis] for axis in ("net", "members", "lr", "loss", "ensemble") if axis in choice}
    bsbs = choice.get("bsbs", {"k": 0})
    try:
        built, selection = ImbalancedClassifier(**model | own).settings, BSBSCallback(**bsbs)
    except TypeError as error:
        raise UsageError(f"The grid's entry {choice} does not fit: {error}.") from error
    if not selection.named:  # `bsbs fit` would take the network's rule for the winner's config
        bsbs = bsbs | {"rule": "SpacedRepetition"}
    if built.ensemble and built.ensemble.size and "members" not in own:  # its size says how many it has
        model = {name: value for name, value in model.items() if name != "members"}
    parts = {"net": built.network, "loss": built.loss, "ensemble": built.ensemble}
    words = [resampling.describe(data["resampler"])] if data.get("resampler") else []
    words += [_label(parts[axis]) if axis in parts else f"{axis}={value}" for axis, value in own.items()]
    words += _selection_label(selection)
    ratios = [choice["ratio"], choice["then_ratio"]] if {"ratio", "then_ratio"} <= choice.keys() else []
    return Remedy(" + ".join(words) or "plain", data, model | own, bsbs, ratios)


def _with_ratio(spec: Any, ratio: float | None) -> Any:
    if ratio is None:
        return spec
    return f"{spec}:{ratio}" if isinstance(spec, str) else spec | {"ratio": ratio}


def _selection_label(selection: BSBSCallback) -> list[str]:
    rule, noise = selection.rules[0], selection.noise
    if isinstance(rule, BSBS):
        name = f"{'N' if noise else ''}BSBS{'' if rule.reenter_after is None else '-R'}"
        settings = [f"{rule.k:g}", *_changed(rule, "k", "reenter_after")]
        settings += [] if rule.reenter_after in (None, 2, 0.2) else [f"reenter_after={rule.reenter_after}"]
        settings += [] if noise in (None, Noise(multiply=True, clean="none")) else _changed(noise) or ["added noise"]
        return [f"{name}({', '.join(settings)})"]
    return [_label(part) for part in (rule, noise) if part is not None and type(part) is not Shuffle]


def _label(part: Any) -> str:
    settings = _changed(part)
    return type(part).__name__ + (f"({', '.join(settings)})" if settings else "")


def _changed(part: Any, *but: str) -> list[str]:
    """The settings that are not at their default."""
    return [f"{name}={value}" for name, value in specs.changed(part).items() if name not in but]
