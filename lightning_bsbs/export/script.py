"""`model.py`, which computes an exported model's history columns without this package."""

from importlib.resources import files
from pathlib import Path
from typing import Any

from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.errors import UsageError, require
from lightning_bsbs.read.indicators import ANSWERS
from lightning_bsbs.read.values import BLANKS, NULLS

HEAD = '"""Written by `bsbs export`. It needs NumPy, onnxruntime and the ONNX file beside it."""\n'


def script_beside(output: Path) -> Path:
    """The script's file beside an ONNX file. One that `bsbs export` did not write is refused, and so kept."""
    require(output.suffix == ".onnx", "--output", str(output), "a file that ends in .onnx, in lower case")
    script = output.with_suffix(".py")
    if script.exists() and not (script.is_file() and script.read_text("utf-8", "replace").startswith(HEAD)):
        raise UsageError(f"{script} is not from `bsbs export`, which would replace it. Name another --output.")
    return script


def history_script() -> str:
    """The very code with which training makes the columns, and then that which feeds them to the ONNX file."""
    folder = files("lightning_bsbs.history")
    codes = (folder.joinpath(name).read_text("utf-8").split('"""', 2)[2] for name in ("windows.py", "serving.py"))
    lines = (line for code in codes for line in code.splitlines(keepends=True))
    return HEAD + "".join(line for line in lines if not line.startswith("from lightning_bsbs"))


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
