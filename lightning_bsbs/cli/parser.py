"""The parser of every command."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentParser

from lightning_bsbs.errors import UsageError, suggest
from lightning_bsbs.read.options import ROLES

COLUMN_LISTS = [f"--data.{name}" for name in ("drop", "categorical", "text", "slices", "carry", "entity")]
ONE_COLUMN = [f"--data.{name}" for name in ROLES]
_PACKAGE = Path(__file__).parents[1]
PRESETS = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"  # wheel, checkout


class Parser(ArgumentParser):
    """jsonargparse's parser, with the options that commands share, and with mistakes raised as `UsageError`."""

    def add_config(self) -> None:
        self.add_argument("-c", "--config", action="config", help="A YAML file of these options, or a preset's name.")

    def add_mix(self) -> None:
        text = "The share of the class of interest that you expect in use, or {label: share}."
        self.add_argument("--mix", type=float | dict[Any, float] | None, help=text)

    def add_aim(self) -> None:
        self.add_argument("--model.aim", type=str | None, help="Decide for another aim.")
        self.add_argument("--model.costs", type=list[list[float]] | dict[Any, Any] | None, help="Or for other costs.")

    def read(self, args: list[str]) -> Any:
        """Parse the arguments, with presets as configs, and with the repeats of an option that lists columns added up.

        Keeping only the last repeat would leave a column in, unnoticed.
        """
        args = [
            _preset(arg) if before in ("--config", "-c") else arg
            for before, arg in zip(["", *args], args, strict=False)
        ]
        for option in ONE_COLUMN:
            if len(names := dict.fromkeys(args[place] for place in _places(option, args))) > 1:
                raise UsageError(
                    f"{option} names one column, but was given {' and '.join(map(repr, names))}. Keep one."
                )
        for place in _places("--data.target", args):
            if args[place].startswith("[") and args[place].endswith("]"):
                args[place] = json.dumps(_listed("--data.target", args[place]))
        for option in COLUMN_LISTS:
            places = _places(option, args)
            if option == "--data.carry" and "true" in (args[place].lower() for place in places):
                args[places[-1]] = "true"
            elif len(places) > 1 or (places and args[places[0]].startswith("[")):
                args[places[-1]] = json.dumps([name for place in places for name in _listed(option, args[place])])
        return self.parse_args(args)

    def error(self, message: str, ex: Exception | None = None) -> Any:
        """Raise one message, in place of printing a screen of usage."""
        raise UsageError(message) from ex


def typed(args: Iterable[str], *options: str) -> list[str]:
    """The arguments that are one of the `options`, or lie below one, as `--model.net.side` lies below `model.net`."""
    return [arg for arg in args if any(f"{arg.rstrip('+')}.".startswith(f"--{option}.") for option in options)]


def _places(option: str, args: list[str]) -> list[int]:
    """Where the values of the option stand."""
    return [place + 1 for place, arg in enumerate(args[:-1]) if arg == option]


def _listed(option: str, value: str) -> list[str]:
    """The column names in an option's value, as typed: YAML would make a number of 2020, and a boolean of `no`."""
    try:
        return yaml.load(value, yaml.BaseLoader) if value.startswith("[") else [value]
    except yaml.YAMLError:
        raise UsageError(f"{option}: {value} is no list. Write it as '[a, b]', or repeat the option.") from None


def _preset(name: str) -> str:
    """The file that a `--config` means: itself, or the shipped preset of that name."""
    if Path(name).is_file() or name.lstrip().startswith("{") or name == "-":
        return name
    presets = {path.relative_to(PRESETS).with_suffix("").as_posix(): path for path in sorted(PRESETS.rglob("*.yaml"))}
    short = name.removeprefix("configs/").removesuffix(".yaml")
    if short not in presets:
        raise UsageError(f"--config {name} is neither a file nor a preset. {suggest(short, presets)}")
    return str(presets[short])
