"""The ONNX file beside `model.py`, and the cells of the records that it is given."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

Records = list[dict[str, Any]]


def key_in(records: Records, column: Any) -> str | None:
    """The records' key for a column, in any letter case. None if they have none, or if there is none."""
    names = sorted(set().union(*records), key=lambda name: name != column) if column else []
    return next((name for name in names if str(name).casefold() == column.casefold()), None)


def spelled(cell: Any) -> str:
    """A cell as text with single spaces. A gap is empty, and 7.0 is 7."""
    if isinstance(cell, float):
        cell = None if np.isnan(cell) else int(cell) if cell.is_integer() else cell
    return "" if cell is None else " ".join(str(cell).split())


@cache
def onnx_model() -> tuple[Any, dict[str, Any]]:
    """The session of the ONNX file beside this one, and the facts in its metadata."""
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # which stalls on a busy machine
    session = onnxruntime.InferenceSession(str(Path(__file__).with_suffix(".onnx")), options)
    return session, {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
