"""Configs of format 1, which `bsbs fit` of 0.1.0 wrote into each run folder."""

from argparse import SUPPRESS

from jsonargparse import ArgumentParser, Namespace

UNSET = "unset"


def accept_format_1(parser: ArgumentParser) -> None:
    """Let the parser read --weights_only and --verbose, which only configs of format 1 have."""
    for option in ("--weights_only", "--verbose"):
        parser.add_argument(option, type=bool | str | None, default=UNSET, help=SUPPRESS)


def migrate_config(config: Namespace) -> bool:
    """Remove the options of format 1, and return whether the config was of that format."""
    del config["verbose"]
    return config.pop("weights_only") != UNSET
