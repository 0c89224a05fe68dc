"""From what a user wrote to a list of steps."""

import inspect
import pkgutil
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.resampling.internals import check_settings, kind

_SHORT: dict[str, tuple[str, dict[str, Any]]] = {
    "ROS": ("RandomOverSampler", {}),
    "RUS": ("RandomUnderSampler", {}),
    "BorderlineSMOTE1": ("BorderlineSMOTE", {}),
    "BorderlineSMOTE2": ("BorderlineSMOTE", {"kind": "borderline-2"}),
    **{f"NearMiss{version}": ("NearMiss", {"version": version}) for version in (1, 2, 3)},
    "NearestToCentroids": ("ClusterCentroids", {"voting": "hard"}),
    "ENN": ("EditedNearestNeighbours", {}),
    "RepeatedENN": ("RepeatedEditedNearestNeighbours", {}),
    "RENN": ("RepeatedEditedNearestNeighbours", {}),
    "CNN": ("CondensedNearestNeighbour", {}),
    "Tomek": ("TomekLinks", {}),
    "VAE": ("VAEOverSampler", {}),
    "GAN": ("GANOverSampler", {}),
}


@dataclass(frozen=True)
class Step:
    """One resampler of a chain, and the ratio (minority / majority) that it should reach."""

    name: str
    sampler: Any = field(compare=False, repr=False)
    ratio: float | None = None

    def __str__(self) -> str:
        return self.name if self.ratio is None else f"{self.name}:{self.ratio:g}"


@dataclass(frozen=True)
class BaggedSMOTE:
    """One bag of SMOTEBagging: every class at the largest one's size.

    The largest class is bootstrapped. Of each other class, `rate` comes from a bootstrap and the rest from SMOTE.
    """

    rate: float
    random_state: int | None = None

    def __post_init__(self) -> None:
        _share(self.rate, "The rate of BaggedSMOTE")


def parse(spec: Any) -> list[Step]:
    """The steps of a name, `name:ratio`, `a+b`, class path, `{class_path, init_args, ratio}`, resampler or list."""
    if spec is None:
        return []
    if isinstance(spec, Step):
        return [spec]
    if isinstance(spec, BaggedSMOTE):
        return [Step(repr(spec), spec)]
    if isinstance(spec, str):
        return [step for part in spec.split("+") for step in _from_text(part)]
    if isinstance(spec, list | tuple):
        return [step for part in spec for step in parse(part)]
    if isinstance(spec, Mapping):
        return _from_mapping(spec)
    if isinstance(spec, type):
        return _from_object(_build(spec, {}, spec.__name__))
    return _from_object(spec)


def describe(spec: Any) -> str:
    """A short label, such as `RUS:0.1+SMOTE:0.5`."""
    return "+".join(map(str, parse(spec))) or "none"


def classes() -> dict[str, str]:
    """The path of each resampler that may be named by its class."""
    modules = [import_module(f"imblearn.{family}") for family in ("over_sampling", "under_sampling", "combine")]
    paths = {name: f"{module.__name__}.{name}" for module in modules for name in module.__all__}
    return paths | {name: f"{__package__}.generative.{name}" for name in ("VAEOverSampler", "GANOverSampler")}


def names() -> list[str]:
    """Every name by which a resampler can be asked for."""
    return [*_SHORT, *classes()]


def _from_text(text: str) -> list[Step]:
    name, colon, ratio = text.partition(":")
    if text.strip().casefold() == "none":
        return []
    return _from_mapping({"class_path": name, "ratio": ratio if colon else None})


def _from_mapping(spec: Mapping[str, Any]) -> list[Step]:
    keys = ("class_path", "init_args", "ratio")
    for key in spec:
        if key not in keys:
            raise UsageError(f"A resampler has no key {key!r}. {suggest(key, keys)}")
    path, settings = spec.get("class_path"), spec.get("init_args") or {}
    if not isinstance(path, str) or not isinstance(settings, Mapping):
        raise UsageError(f"A resampler needs a class_path, and may have a mapping of init_args. Found {dict(spec)}.")
    name, sampler = _imported(path.strip(), settings) if "." in path else _named(path, settings)
    if settings:
        name += f"({', '.join(f'{key}={value}' for key, value in settings.items())})"
    steps = _from_object(sampler, name)
    if spec.get("ratio") is None:
        return steps
    if kind(sampler) not in ("over-sampling", "under-sampling"):
        raise UsageError(f"{name} takes no ratio: it decides how many rows remain. Chain it, as in 'SMOTE:0.5+ENN'.")
    return [replace(steps[0], ratio=_share(spec["ratio"], f"The ratio of {name} (minority / majority)"))]


def _named(text: str, settings: Mapping[str, Any]) -> tuple[str, Any]:
    letters = "".join(filter(str.isalnum, text)).casefold().replace("neighbor", "neighbour")
    name = next((name for name in names() if name.casefold() == letters), None)
    if name is None:
        raise UsageError(f"There is no resampler {text.strip()!r}. {suggest(text.strip(), names())}")
    target, preset = _SHORT.get(name, (name, {}))
    if target in ("SMOTENC", "SMOTEN") and "categorical_features" not in settings:
        target = "SMOTE"  # the adapter knows the categories already, and needs no quadratic memory for them
    if target == "ClusterCentroids":
        from sklearn.cluster import KMeans

        # With thousands of small clusters, k-means++ and the last iterations are nearly all of the time.
        preset = {**preset, "estimator": KMeans(init="random", n_init=1, max_iter=5)}
    return name, _build(pkgutil.resolve_name(classes()[target]), {**preset, **settings}, name)


def _imported(path: str, settings: Mapping[str, Any]) -> tuple[str, Any]:
    name = path.rpartition(".")[2]
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f"The resampler {path!r} cannot be imported: {error}. {suggest(name, names())}") from error
    return name, _build(found, settings, name)


def _build(cls: Any, settings: Mapping[str, Any], name: str) -> Any:
    # A class path may come from a file, so only a resampler's class is ever called.
    if not isinstance(cls, type) or not hasattr(cls, "fit_resample"):
        raise UsageError(f"{name} is not a resampler: expected a class with a fit_resample(X, y) method.")
    try:
        return cls(**settings)
    except TypeError as error:
        known = inspect.signature(cls).parameters
        hint = "".join(f" {suggest(key, known)}" for key in settings if key not in known)
        raise UsageError(f"The init_args of {name} do not fit: {error}.{hint}") from error


def _from_object(sampler: Any, name: str | None = None) -> list[Step]:
    if type(sampler).__module__ == "imblearn.pipeline":
        parts = [part for _, part in sampler.steps if part not in (None, "passthrough")]
        for part in parts:
            if not hasattr(part, "fit_resample"):
                raise UsageError(
                    f"The resampler pipeline holds {type(part).__name__}, which is not a resampler. Leave it out: "
                    "the rows must keep their columns, and they are scaled and encoded for you."
                )
        return parse(parts)
    if not hasattr(sampler, "fit_resample"):
        raise UsageError(f"A resampler is a name, or an object with a fit_resample(X, y) method. Found {sampler!r}.")
    if type(sampler).__module__.startswith(("imblearn.", "lightning_bsbs.")):
        name = name or " ".join(repr(sampler).split()).removesuffix("()")
        try:
            check_settings(sampler)
        except ValueError as error:
            raise UsageError(str(error)) from error
    return [Step(name or type(sampler).__name__, sampler)]


def _share(value: Any, what: str) -> float:
    with suppress(TypeError, ValueError):
        if 0 < float(value) <= 1:
            return float(value)
    raise UsageError(f"{what} must be a number above 0 and at most 1. Found {value!r}.")
