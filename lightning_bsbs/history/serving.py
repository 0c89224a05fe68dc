"""Predictions of an exported model with a history. `bsbs export` copies this after `windows.py` into `model.py`."""

import json
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from lightning_bsbs.history.windows import Events, Statistic, history_columns, in_order, merged

Records = list[dict[str, Any]]


def predict(records: Records, history: Records) -> Records:
    """For each record its `prediction`, and `p_<label>` for each class.

    Values are given as the ONNX file takes them, with dates in Unix seconds and None for a gap.

    Args:
        history: The earlier rows, with the target's column where the label is known.
    """
    session, facts = _model()
    inputs = history_inputs(records, history)
    for port in session.get_inputs():
        if port.name not in inputs:
            texts = port.type == "tensor(string)"
            cells = [_text(record[port.name]) if texts else record[port.name] for record in records]
            inputs[port.name] = np.array(cells, object if texts else float)
    predictions, probabilities = session.run(None, inputs)
    names = [f"p_{name}" for name in facts["classes"]]
    answers = zip(predictions, probabilities.tolist(), strict=True)
    return [{"prediction": chosen, **dict(zip(names, own, strict=True))} for chosen, own in answers]


def history_inputs(records: Records, history: Records) -> dict[str, np.ndarray]:
    """The ONNX file's inputs that are history columns."""
    plan, codes = _model()[1]["history"], {"": 0}
    statistics = [Statistic(*one) for one in plan["statistics"]]
    if not records:
        return {one.name: np.zeros(0) for one in statistics}
    rows, earlier = _events(records, codes), _events(history, codes)
    columns = history_columns(statistics, plan["steps"], plan["delay"], in_order(merged(earlier, rows)), rows)
    return {one.name: column.astype(float) for one, column in zip(statistics, columns, strict=True)}


def _events(records: Records, codes: dict[str, int]) -> Events:
    """The records' events. `codes` numbers the entities and categories that have been met so far."""
    facts = _model()[1]
    plan, classes = facts["history"], {name.casefold(): place for place, name in enumerate(facts["classes"])} | {"": -1}
    times = np.array([record[plan["time"]] for record in records], float)
    if np.isnan(times).any():
        raise ValueError(f"A row has no {plan['time']!r}, so its history is unknown.")
    keys = {}
    for name, cased in plan["keys"].items():
        texts = (_text(record[name]) for record in records)
        spelled = ("" if text.lower() in plan["blanks"] else text if cased else text.lower() for text in texts)
        keys[name] = np.array([codes.setdefault(text, len(codes)) for text in spelled], np.int64)
    numbers = {name: np.array([record[name] for record in records], np.float32) for name in plan["steps"]}
    labels = [classes[_text(record.get(plan["target"])).casefold()] for record in records]
    return Events(times, keys, numbers, np.array(labels, np.int16))


def _text(cell: Any) -> str:
    """A cell as text with single spaces. A gap is empty, and 7.0 is 7."""
    if isinstance(cell, float):
        cell = None if np.isnan(cell) else int(cell) if cell.is_integer() else cell
    return "" if cell is None else " ".join(str(cell).split())


@cache
def _model() -> tuple[Any, dict[str, Any]]:
    """The session of the ONNX file beside this one, and the facts in its metadata."""
    session = onnxruntime.InferenceSession(str(Path(__file__).with_suffix(".onnx")))
    return session, {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
