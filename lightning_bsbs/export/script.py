"""`model.py`, which prepares an exported model's texts, images and history columns without this package."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Any

from lightning_bsbs.columns.base import Column
from lightning_bsbs.columns.exporting import IMAGE, Scripted
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.portable.text import BLANKS, NULLS
from lightning_bsbs.read.indicators import ANSWERS

HEAD = '"""Written by `bsbs export`. It runs the ONNX file beside it: see `predict`, near the end."""\n'
NEEDED = {
    "ngrams": ["portable/text", "portable/ngrams"],
    "tokens": ["portable/text", "portable/tokens"],
    "images": ["portable/images"],
}
"""The files that the script needs for each kind of preparation."""


def needs_script(fitted: FittedData) -> bool:
    return fitted.reads_history or any(isinstance(column, Scripted) for column in fitted.encoder.columns)


def script_beside(output: Path) -> Path:
    """The script's file beside an ONNX file. One that `bsbs export` did not write is refused, and so kept."""
    require(output.suffix == ".onnx", "--output", str(output), "a file that ends in .onnx, in lower case")
    script = output.with_suffix(".py")
    if script.exists() and not (script.is_file() and script.read_text("utf-8", "replace").startswith(HEAD)):
        raise UsageError(f"{script} is not from `bsbs export`, which would replace it. Name another --output.")
    return script


def script_for(columns: Sequence[Scripted], history: bool) -> str:
    """The very code with which training prepares these columns and any history, and then that which runs the file."""
    modules = [name for column in columns for name in NEEDED[column.preparation_class.__module__.rpartition(".")[2]]]
    modules += ["portable/served", *["history/windows", "history/serving"] * history, "export/serving"]
    codes = (files("lightning_bsbs").joinpath(f"{name}.py").read_text("utf-8") for name in dict.fromkeys(modules))
    lines = (line for code in codes for line in code.split('"""', 2)[2].splitlines(keepends=True))
    return HEAD + "".join(line for line in lines if not line.startswith("from lightning_bsbs"))


def prepared_facts(column: Scripted, fitted: FittedData) -> dict[str, Any]:
    """What the script reads from the ONNX file's metadata, to make this column's input."""
    from_folder = column.reads == "images" and "image" not in fitted.roles
    return {
        "columns": ["file", "image", "path"] if from_folder else [column_of(column, fitted)],
        "class": column.preparation_class.__name__,
        "settings": column.preparation_settings(),
    }


def column_of(column: Column, fitted: FittedData) -> str:
    """The name of a column in the user's rows."""
    return fitted.roles.get("image", IMAGE) if column.reads == "images" else column.name


def history_facts(fitted: FittedData) -> dict[str, Any]:
    """What the script reads from the ONNX file's metadata. So no name of the user's stands in its code."""
    plan = fitted.history
    assert plan is not None
    reader = plan.reader
    return {
        "time": reader.time,
        "target": fitted.roles.get("target", "y") if plan.reads_labels else None,
        "keys": dict.fromkeys(reader.entities, (reader.cased, reader.apart))
        | dict.fromkeys(reader.categories, (False, [])),
        "blanks": sorted(BLANKS | NULLS),
        "answers": ANSWERS,
        "steps": plan.steps,
        "delay": plan.delay,
        "statistics": plan.statistics,
    }
