"""Configs of format 1, which `bsbs fit` of 0.1.0 wrote into each run folder."""

from argparse import SUPPRESS

from jsonargparse import ArgumentParser, Namespace

UNSET = "unset"


def accept_format_1(parser: ArgumentParser) -> None:
    """Let the parser read the two options that only such configs have."""
    for option in ("--weights_only", "--verbose"):
        parser.add_argument(option, type=bool | str | None, default=UNSET, help=SUPPRESS)


def migrate_config(config: Namespace) -> bool:
    """Remove those options, and say whether it was of format 1. Such a config may hold options without an effect."""
    del config["verbose"]
    return config.pop("weights_only") != UNSET
