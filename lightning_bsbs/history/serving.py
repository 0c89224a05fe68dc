"""The history columns of an exported model. `bsbs export` copies this after `windows.py` into `model.py`."""

from typing import Any

import numpy as np

from lightning_bsbs.history.windows import Events, Statistic, history_columns, in_order, merged
from lightning_bsbs.portable.served import Records, key_in, onnx_model, spelled


def history_inputs(records: Records, history: Records) -> dict[str, np.ndarray]:
    """The ONNX file's inputs that are history columns."""
    plan, codes = onnx_model()[1]["history"], {"": 0}
    statistics = [Statistic(*one) for one in plan["statistics"]]
    if not records:
        return {one.name: np.zeros(0) for one in statistics}
    if plan["target"] and history and not all(key_in(history, name) for name in np.atleast_1d(plan["target"])):
        raise ValueError(f"The history lacks {plan['target']!r}. Give it, with None for a label that is not known yet.")
    rows, earlier = _events(records, codes), _events(history, codes)
    columns = history_columns(statistics, plan["steps"], plan["delay"], in_order(merged(earlier, rows)), rows)
    return {one.name: column.astype(float) for one, column in zip(statistics, columns, strict=True)}


def _events(records: Records, codes: dict[str, int]) -> Events:
    """The records' events. `codes` numbers the entities and categories that have been met so far."""
    plan = onnx_model()[1]["history"]
    times = np.array([record[plan["time"]] for record in records], float)
    if np.isnan(times).any():
        raise ValueError(f"A row has no {plan['time']!r}, so its history is unknown.")
    keys = {}
    for name, (cased, apart) in plan["keys"].items():
        texts, apart = (spelled(record[name]) for record in records), set(apart)
        texts = ("" if text.lower() in plan["blanks"] else text if cased else text.lower() for text in texts)
        texts = (str(int(text)) if text.isdecimal() and text not in apart else text for text in texts)
        keys[name] = np.array([codes.setdefault(text, len(codes)) for text in texts], np.int64)
    numbers = {name: np.array([record[name] for record in records], np.float32) for name in plan["steps"]}
    return Events(times, keys, numbers, _labels(records))


def _labels(records: Records) -> np.ndarray:
    """Each record's class, or -1 where it is not known or not needed."""
    facts = onnx_model()[1]
    if "label_separator" in facts:
        return _indicators(records, facts)
    column = key_in(records, facts["history"]["target"])
    classes = dict.fromkeys(facts["history"]["blanks"], -1)
    classes |= {spelled(name).casefold(): place for place, name in enumerate(facts["classes"])}
    texts = [spelled(record.get(column) if column else None).casefold() for record in records]
    if unknown := set(texts) - classes.keys():
        raise ValueError(f"{min(unknown)!r} in {column!r} is none of the classes {facts['classes']}, nor None.")
    return np.array([classes[text] for text in texts], np.int16)


def _indicators(records: Records, facts: dict[str, Any]) -> np.ndarray:
    """For several labels, whether each record has each, or -1 where that is not known or not needed."""
    plan, names = facts["history"], [spelled(name).casefold() for name in facts["classes"]]
    found = np.full((len(records), len(names)), -1, np.int8)
    if isinstance(plan["target"], list):
        for own, column in zip(found.T, (key_in(records, name) for name in plan["target"]), strict=True):
            own[:] = [plan["answers"][spelled(record.get(column) if column else None).casefold()] for record in records]
    elif column := key_in(records, plan["target"]):
        for own, cell in zip(found, (record.get(column) for record in records), strict=True):
            labels: Any = cell
            if not isinstance(cell, list | tuple | set | np.ndarray):
                labels = spelled(cell).split(facts["label_separator"])
            own[:] = np.isin(names, [spelled(label).casefold() for label in labels])
    return found
