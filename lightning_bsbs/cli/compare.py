"""`bsbs compare`."""

import shlex
from inspect import signature
from pathlib import Path
from typing import Any

from jsonargparse import Namespace

from lightning_bsbs.cli.parser import Parser
from lightning_bsbs.compare import compare
from lightning_bsbs.training.datamodule import ImbalancedDataModule
from lightning_bsbs.training.module import ImbalancedClassifier


def main(args: list[str]) -> int:
    parser = Parser(prog="bsbs compare", description="Find out which remedy works on this data.")
    parser.add_config()
    parser.add_mix()
    parser.add_class_arguments(ImbalancedDataModule, "data", skip={"seed", "verbose", "test_size", "mix"})
    parser.add_class_arguments(ImbalancedClassifier, "model", skip={"optimizer", "lr_scheduler"})
    parser.add_function_arguments(compare, skip={"data", "model"})
    parser.add_argument("--seed_everything", type=int, help="The same as --seeds with one seed.")
    config = parser.read(args)
    options = {name: config[name] for name in signature(compare).parameters}
    options |= {"data": _given(config.data, ImbalancedDataModule), "model": _given(config.model, ImbalancedClassifier)}
    if config.seed_everything is not None:
        options["seeds"] = [config.seed_everything]
    if config.mix is not None:
        options["data"]["mix"] = config.mix
    ranking = compare(**options)
    folder = Path(config.output)
    advice = "To train the winner at full strength" if ranking.clear.any() else "Run plain `bsbs fit`, as this does"
    print(f"\nThe report is {folder / 'report.html'}. {advice}:")
    print(f"  bsbs fit --config {shlex.quote(str(folder / 'winner.yaml'))}")
    return 0


def _given(options: Namespace, kind: type) -> dict[str, Any]:
    """The options that are not at their default, as plain values."""
    defaults = signature(kind).parameters
    return {
        name: value for name, value in options.as_dict().items() if name in defaults and value != defaults[name].default
    }
