"""Rules, losses, networks and ensembles as configs name them, and back again as plain values."""

from collections.abc import Iterator
from dataclasses import MISSING, asdict, fields, is_dataclass
from inspect import isabstract
from pkgutil import resolve_name
from typing import Any

import numpy as np

from lightning_bsbs.errors import UsageError, suggest


def build(base: Any, spec: Any, option: str) -> Any:
    """The instance of `base` that `spec` is, or names: by class name, class path or `{class_path, init_args}`."""
    if isinstance(spec, base):
        return spec
    if isinstance(spec, str):
        spec = {"class_path": spec}
    if not isinstance(spec, dict) or "class_path" not in spec or set(spec) - {"class_path", "init_args"}:
        raise UsageError(f"{option} takes a {base.__name__}, its name, or class_path and init_args; got {spec!r}.")
    kind = _find(base, spec["class_path"], option)
    try:
        return kind(**spec.get("init_args", {}))
    except TypeError as error:
        raise UsageError(f"{option}: {error}.") from error


def plain(instance: Any) -> dict[str, Any] | None:
    """What `build` needs to make one of our own dataclasses again, or None for anyone else's object."""
    if not _is_ours(type(instance)):
        return None
    return {"class_path": type(instance).__name__, "init_args": asdict(instance)}


def changed(instance: Any) -> dict[str, Any]:
    """An object's settings that are not at their default."""
    if not is_dataclass(instance):
        return vars(instance)
    defaults = {
        one.name: one.default if one.default_factory is MISSING else one.default_factory() for one in fields(instance)
    }
    return {name: getattr(instance, name) for name, default in defaults.items() if getattr(instance, name) != default}


def builtin(value: Any) -> Any:
    """The value with Python's numbers in place of NumPy's, with which a checkpoint would not load."""
    if isinstance(value, dict):
        return {key: builtin(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [builtin(item) for item in value]
    return value.tolist() if isinstance(value, np.generic | np.ndarray) else value


def as_list(option: Any) -> list[Any]:
    """The values of an option that takes nothing, one thing or several, as a list."""
    return list(option) if isinstance(option, list | tuple) else [] if option is None else [option]


def names(base: Any) -> dict[str, type]:
    """Our own subclasses of `base`, by name."""
    return {kind.__name__: kind for kind in _family(base) if _is_ours(kind) and not isabstract(kind)}


def _find(base: Any, name: str, option: str) -> type:
    if "." in name:
        try:
            kind = resolve_name(name)
        except (ImportError, AttributeError, ValueError) as error:
            raise UsageError(f"{option}: cannot import {name!r} ({error}).") from error
        if not (isinstance(kind, type) and issubclass(kind, base)):
            raise UsageError(f"{option}: {name!r} is not a subclass of {base.__name__}.")
        return kind
    known = names(base)
    for spelling, kind in known.items():
        if spelling.casefold() == name.casefold().replace("_", "").replace("-", ""):
            return kind
    raise UsageError(f"{option}: {name!r} is unknown. {suggest(name, known)}")


def _family(base: Any) -> Iterator[type]:
    yield base
    for child in base.__subclasses__():
        yield from _family(child)


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith(f"{__package__}.")
