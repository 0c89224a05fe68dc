"""Choosing the file's inputs, and checking it against our own predictions before it is written."""

import json
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import torch

from lightning_bsbs.columns.encoder import Encoder
from lightning_bsbs.columns.exporting import IMAGE, Exportable, Scripted, cannot_export
from lightning_bsbs.data.fitted import FittedData
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.export.graph import LEAST_RUNTIME, OUTPUTS, graph_of
from lightning_bsbs.export.script import (
    column_of,
    history_facts,
    needs_script,
    prepared_facts,
    script_beside,
    script_for,
)
from lightning_bsbs.export.serving import outputs_of
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.pretrained.backbone import in_float32
from lightning_bsbs.support.atomic import replacing

Cells = dict[str, Any]
CHECKED_ROWS, CHECKED_ITEMS = 500, 12
TOLERANCE = 2e-3
"""The most that a probability may differ. Tables agree to about 1e-6, but `predict` rounds an encoder's vectors."""


def export(predictor: Predictor, output: Path) -> str:
    """Write the file, and any script beside it. Returns what the user should know of them."""
    predictor = predictor.for_new_rows()
    fitted, calibrator = predictor.known_data, predictor.calibrator
    if calibrator.aim.counts_rows:
        raise UsageError(
            f"The aim {calibrator.aim} ranks a whole file, but an exported model decides each row alone. Name a "
            "share or another aim, as with --model.aim top:0.01."
        )
    columns = _exportable(fitted.encoder)
    scripted = [column for column in columns if isinstance(column, Scripted)]
    script = script_beside(output) if needs_script(fitted) else None
    with in_float32(), tempfile.TemporaryDirectory() as folder:
        cells, examples = _made_up(columns, fitted, CHECKED_ITEMS if scripted else CHECKED_ROWS, Path(folder))
        model = graph_of(predictor, columns, examples)
        ours = _our_own(predictor, cells)
    onnx.helper.set_model_props(model, {name: json.dumps(own) for name, own in _facts(predictor, scripted).items()})
    if model.ByteSize() >= 2**31:
        raise cannot_export("an encoder that is too large for one ONNX file, of 2 GB")
    apart = _check(content := model.SerializeToString(), examples, ours, predictor)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as draft:
        draft.write_bytes(content)
    if script:
        with replacing(script) as draft:
            draft.write_text(script_for(scripted, fitted.reads_history), "utf-8")
    rows, classes = len(ours), listed(predictor.target.names, 30)
    return "\n".join(
        [
            f"Wrote {output}. On {rows} made-up rows, its probabilities are within {apart:.0e} of those of `predict`.",
            *_inputs_described(examples, scripted, fitted, script),
            f"Outputs: prediction, for the aim {calibrator.aim}; and probabilities, of {classes}",
            f"It needs onnxruntime {LEAST_RUNTIME} or later.",
        ]
    )


def _made_up(columns: list[Exportable], fitted: FittedData, rows: int, folder: Path) -> tuple[Cells, Cells]:
    """Some rows, as the cells that `predict` takes and as the file's inputs. Images are written into the `folder`."""
    rng, order = np.random.default_rng(0), {name: place for place, name in enumerate(fitted.encoder.inputs)}
    taken = [*OUTPUTS, *(column.input_name for column in columns if isinstance(column, Scripted))]
    for name in order.keys() & taken:
        raise UsageError(f"The file needs the name {name!r} for itself. Rename that column, and fit again.")
    made_up = [(one, name, values) for one in columns for name, values in one.example_inputs(rng, rows).items()]
    cells: Cells = {}
    inputs: Cells = {}
    for column, name, values in sorted(made_up, key=lambda one: order.get(one[1], -1)):
        cells[name] = column.as_cells(values, folder)
        inputs |= (
            {column.input_name: column.preparation(cells[name])} if isinstance(column, Scripted) else {name: values}
        )
    return cells, inputs


def _facts(predictor: Predictor, scripted: list[Scripted]) -> dict[str, Any]:
    """The file's metadata."""
    fitted, calibrator = predictor.known_data, predictor.calibrator
    return {
        "classes": [str(name) for name in predictor.target.names],
        "aim": str(calibrator.aim),
        "threshold": calibrator.threshold,
        "onnxruntime": LEAST_RUNTIME,
        **predictor.target.facts,
        **({"history": history_facts(fitted)} if fitted.reads_history else {}),
        **({"prepared": {one.input_name: prepared_facts(one, fitted) for one in scripted}} if scripted else {}),
    }


def _inputs_described(examples: Cells, scripted: list[Scripted], fitted: FittedData, script: Path | None) -> list[str]:
    made = {one.name for one in fitted.history.statistics} if fitted.history else set()
    kinds = {name: _kind(own) for name, own in examples.items() if name not in made and not isinstance(own, list)}
    kinds |= {column_of(one, fitted): "a path" if one.reads == "images" else "a text" for one in scripted}
    lines = [
        f"Inputs, {kind}: {listed((name for name in kinds if kinds[name] == kind), 50)}"
        for kind in dict.fromkeys(kinds.values())
    ]
    if made and script:
        return [*lines, f"And {len(made)} history columns, which `predict(records, history)` in {script} computes."]
    return lines + [f"Give them to `predict(records)` in {script}, which prepares them."] * bool(script)


def _exportable(encoder: Encoder) -> list[Exportable]:
    """The encoder's columns that give features, if an ONNX file can read them all."""
    if encoder.with_items:
        raise cannot_export("five sets of adapters, from release 0.2.0. A new fit has one")
    used = [encoder.standalone] if encoder.standalone else [column for column, _ in encoder.placed]
    if refused := [column for column in used if not isinstance(column, Exportable)]:
        if encoder.standalone:
            raise cannot_export(f"{refused[0].note} as its input, whose steps are not known")
        raise UsageError(
            f"ONNX has no steps that read {listed(dict.fromkeys(repr(column.name) for column in refused))} as "
            f"{refused[0].kind}. Serve the model with `load`, or fit without such columns, with --data.drop."
        )
    return [column for column in used if isinstance(column, Exportable)]


def _our_own(predictor: Predictor, cells: dict[str, Any]) -> np.ndarray:
    """The probabilities that `predict` gives for these cells."""
    reads, image = predictor.known_data.encoder.reads, predictor.known_data.roles.get("image", IMAGE)
    data = cells["x"] if reads == "array" else pd.DataFrame(cells)
    options: dict[str, Any] = {"image": image} if reads == "images" else {}
    data = data.rename(columns={IMAGE: image}) if options else data
    options |= {"history": "none"} if predictor.known_data.history else {}  # the cells have the history columns
    with warnings.catch_warnings(action="ignore"):  # of the odd values
        return predictor.predict(data, **options).iloc[:, -len(predictor.target.names) :].to_numpy()


def _check(content: bytes, examples: Cells, ours: np.ndarray, predictor: Predictor) -> float:
    """Run the file on all the rows and on one alone. Returns the largest difference in a probability."""
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        predictions, theirs = outputs_of(session, examples)
        alone = outputs_of(session, {name: values[:1] for name, values in examples.items()})[1]
    except Exception as error:  # its errors share no class of their own
        raise UsageError(f"Nothing was written, since onnxruntime cannot run this network: {error}") from error
    calibrator = predictor.calibrator
    apart = float(np.abs(np.concatenate([theirs - ours, alone - ours[:1]])).max())
    chosen = calibrator.choose(torch.from_numpy(np.log(theirs.clip(1e-300))), predictor.target.positive).numpy()
    names = np.array(list(map(str, predictor.target.names)), object)
    agree = np.array_equal(predictions, names[chosen] if predictions.dtype == object else chosen)
    if not (apart <= TOLERANCE and agree):
        raise UsageError(
            f"Nothing was written: in onnxruntime, the {'probabilities' if agree else 'decisions'} differ from those "
            f"of `predict` (the probabilities by up to {apart:.1g}). `load` can serve the model."
        )
    return max(apart, 1e-15)


def _kind(values: np.ndarray) -> str:
    kind = {"O": "string", "f": "double"}[values.dtype.kind]
    return f"{kind} [{', '.join(map(str, ['rows', *values.shape[1:]]))}]"
