"""An exported model's predictions. `bsbs export` copies this to the end of `model.py`."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from itertools import compress
from typing import Any

import numpy as np

from lightning_bsbs.history.serving import history_inputs
from lightning_bsbs.portable.served import Records, key_in, onnx_model, spelled

RECORDS_AT_ONCE, NUMBERS_AT_ONCE = 256, 2**13
"""The most records that are prepared at once, and the most numbers of one text or image input in a batch of them."""


def predict(records: Records, history: Records | None = None) -> Records:
    """For each record its `prediction`, and `p_<label>` for each class.

    A text is given as it is, an image as its path, a date in Unix seconds, and a gap as None.

    Args:
        history: For a model with a history, the earlier rows, with the target's column where the label is known.
    """
    session, facts = onnx_model()
    if isinstance(records, dict):
        raise TypeError("`predict` takes a list of dicts. Put a single record into a list.")
    if "history" in facts and history is None:
        raise ValueError("This model needs the earlier rows too: predict(records, history).")
    past = history_inputs(records, history or []) if "history" in facts else {}
    names, found = [f"p_{name}" for name in facts["classes"]], []
    for low in range(0, len(records), RECORDS_AT_ONCE):
        some = slice(low, low + RECORDS_AT_ONCE)
        inputs = {
            port.name: past[port.name][some] if port.name in past else _input(port, records[some])
            for port in session.get_inputs()
        }
        for chosen, probabilities in zip(*outputs_of(session, inputs), strict=True):
            if "label_separator" in facts:
                chosen = facts["label_separator"].join(compress(facts["classes"], chosen))
            found.append({"prediction": chosen, **dict(zip(names, probabilities.tolist(), strict=True))})
    return found


def outputs_of(session: Any, inputs: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """The predictions and probabilities. An input may be a list of arrays: rows of like shapes then go together."""
    alike, ragged = defaultdict(list), [own for own in inputs.values() if isinstance(own, list)]
    for row in range(len(next(iter(inputs.values())))):
        alike[tuple(own[row].shape for own in ragged)].append(row)
    batches = []
    for rows in alike.values():
        most = max(1, NUMBERS_AT_ONCE // max((own[rows[0]].size for own in ragged), default=1))
        batches += [rows[low : low + most] for low in range(0, len(rows), most)]
    outputs = [session.run(None, {name: _rows(own, rows) for name, own in inputs.items()}) for rows in batches]
    predictions, probabilities = (
        np.concatenate(own)[np.argsort(np.concatenate(batches))] for own in zip(*outputs, strict=True)
    )
    return predictions, probabilities


def _rows(values: Any, rows: list[int]) -> np.ndarray:
    return np.stack([values[row] for row in rows]) if isinstance(values, list) else values[rows]


def _input(port: Any, records: Records) -> Any:
    """One of the file's inputs, from the records."""
    if prepared := onnx_model()[1].get("prepared", {}).get(port.name):
        return _preparation(port.name)(_cells(records, *prepared["columns"]))
    cells, texts = np.fromiter(_cells(records, port.name), object), port.type == "tensor(string)"
    if len(port.shape) > 1:  # lists are cut, or filled up with gaps
        lists = (own if isinstance(own, list | tuple | np.ndarray) else [own] for own in cells)
        cells = np.array([[*own, *[None] * port.shape[1]][: port.shape[1]] for own in lists], object)
    try:
        return np.frompyfunc(spelled, 1, 1)(cells) if texts else np.array(cells.tolist(), float)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{port.name!r} takes numbers, dates as Unix seconds, and None for a gap: {error}") from None


def _cells(records: Records, *names: str) -> list[Any]:
    """The records' cells of a column that goes by any of these names."""
    key = next(filter(None, (key_in(records, name) for name in names)), None)
    if key is None or not all(key in record for record in records):
        raise ValueError(f"A record lacks {' or '.join(map(repr, names))}.")
    return [record[key] for record in records]


@cache
def _preparation(name: str) -> Callable[[list[Any]], list[np.ndarray]]:
    """What makes this input from texts or paths. Its class stands earlier in `model.py`."""
    prepared = onnx_model()[1]["prepared"][name]
    return globals()[prepared["class"]](**prepared["settings"])
