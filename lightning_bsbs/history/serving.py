"""Predictions of an exported model with a history. `bsbs export` copies this after `windows.py` into `model.py`."""

import json
from functools import cache
from itertools import compress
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
    if "label_separator" in facts:
        predictions = [facts["label_separator"].join(compress(facts["classes"], own)) for own in predictions]
    answers = zip(predictions, probabilities.tolist(), strict=True)
    return [{"prediction": chosen, **dict(zip(names, own, strict=True))} for chosen, own in answers]


def history_inputs(records: Records, history: Records) -> dict[str, np.ndarray]:
    """The ONNX file's inputs that are history columns."""
    plan, codes = _model()[1]["history"], {"": 0}
    statistics = [Statistic(*one) for one in plan["statistics"]]
    if not records:
        return {one.name: np.zeros(0) for one in statistics}
    if plan["target"] and history and not all(_key_in(history, name) for name in np.atleast_1d(plan["target"])):
        raise ValueError(f"The history lacks {plan['target']!r}. Give it, with None for a label that is not known yet.")
    rows, earlier = _events(records, codes), _events(history, codes)
    columns = history_columns(statistics, plan["steps"], plan["delay"], in_order(merged(earlier, rows)), rows)
    return {one.name: column.astype(float) for one, column in zip(statistics, columns, strict=True)}


def _events(records: Records, codes: dict[str, int]) -> Events:
    """The records' events. `codes` numbers the entities and categories that have been met so far."""
    plan = _model()[1]["history"]
    times = np.array([record[plan["time"]] for record in records], float)
    if np.isnan(times).any():
        raise ValueError(f"A row has no {plan['time']!r}, so its history is unknown.")
    keys = {}
    for name, (cased, apart) in plan["keys"].items():
        texts, apart = (_text(record[name]) for record in records), set(apart)
        spelled = ("" if text.lower() in plan["blanks"] else text if cased else text.lower() for text in texts)
        spelled = (str(int(text)) if text.isdecimal() and text not in apart else text for text in spelled)
        keys[name] = np.array([codes.setdefault(text, len(codes)) for text in spelled], np.int64)
    numbers = {name: np.array([record[name] for record in records], np.float32) for name in plan["steps"]}
    return Events(times, keys, numbers, _labels(records))


def _labels(records: Records) -> np.ndarray:
    """Each record's class, or -1 where it is not known or not needed."""
    facts = _model()[1]
    if "label_separator" in facts:
        return _indicators(records, facts)
    column = _key_in(records, facts["history"]["target"])
    classes = dict.fromkeys(facts["history"]["blanks"], -1)
    classes |= {_text(name).casefold(): place for place, name in enumerate(facts["classes"])}
    texts = [_text(record.get(column) if column else None).casefold() for record in records]
    if unknown := set(texts) - classes.keys():
        raise ValueError(f"{min(unknown)!r} in {column!r} is none of the classes {facts['classes']}, nor None.")
    return np.array([classes[text] for text in texts], np.int16)


def _indicators(records: Records, facts: dict[str, Any]) -> np.ndarray:
    """For several labels, whether each record has each, or -1 where that is not known or not needed."""
    plan, names = facts["history"], [_text(name).casefold() for name in facts["classes"]]
    found = np.full((len(records), len(names)), -1, np.int8)
    if isinstance(plan["target"], list):
        for own, column in zip(found.T, (_key_in(records, name) for name in plan["target"]), strict=True):
            own[:] = [plan["answers"][_text(record.get(column) if column else None).casefold()] for record in records]
    elif column := _key_in(records, plan["target"]):
        for own, cell in zip(found, (record.get(column) for record in records), strict=True):
            labels: Any = cell
            if not isinstance(cell, list | tuple | set | np.ndarray):
                labels = _text(cell).split(facts["label_separator"])
            own[:] = np.isin(names, [_text(label).casefold() for label in labels])
    return found


def _key_in(records: Records, target: Any) -> str | None:
    """The records' key for a column of the target, in any letter case. None if they have none, or if there is none."""
    names = sorted(set().union(*records), key=lambda name: name != target) if target else []
    return next((name for name in names if str(name).casefold() == target.casefold()), None)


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
