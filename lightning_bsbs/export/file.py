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
from lightning_bsbs.columns.exporting import IMAGE, Exportable, cannot_export
from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.export.graph import LEAST_RUNTIME, OUTPUTS, graph_of
from lightning_bsbs.export.script import history_facts, history_script, script_beside
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.pretrained.backbone import in_float32
from lightning_bsbs.support.atomic import replacing

CHECKED_ROWS, CHECKED_IMAGES = 500, 8
TOLERANCE = 2e-3
"""The most that a probability may differ. Embeddings are cached in half precision; tables agree to about 1e-6."""
OTHER_SHAPES = (
    "That is the commonest shape in training. `predict` keeps each image's own, so an image that you resize from "
    "another shape gets other probabilities here. Score the file on held-out images."
)


def export(predictor: Predictor, output: Path) -> str:
    """Write the file, and return what the user should know of it."""
    encoder, calibrator, rng = predictor.known_data.encoder, predictor.calibrator, np.random.default_rng(0)
    if calibrator.aim.counts_rows:
        raise UsageError(
            f"The aim {calibrator.aim} ranks a whole file, but an exported model decides each row alone. Name a "
            "share or another aim, as with --model.aim top:0.01."
        )
    columns = _exportable(encoder)
    script = script_beside(output) if predictor.known_data.reads_history else None
    rows = CHECKED_IMAGES if encoder.reads == "images" else CHECKED_ROWS
    made_up = [(one, name, values) for one in columns for name, values in one.example_inputs(rng, rows).items()]
    order = {name: place for place, name in enumerate(encoder.inputs)}
    examples = {name: values for _, name, values in sorted(made_up, key=lambda one: order.get(one[1], -1))}
    taken = [*OUTPUTS, *[IMAGE] * (encoder.reads == "images")]
    for name in order.keys() & taken:
        raise UsageError(f"The file needs the name {name!r} for itself. Rename that column, and fit again.")

    with in_float32(), tempfile.TemporaryDirectory() as folder:
        model = graph_of(predictor, columns, examples)
        cells = {name: column.as_cells(values, Path(folder)) for column, name, values in made_up}
        ours = _our_own(predictor, cells)
    classes = [str(name) for name in predictor.target.names]
    facts: dict[str, Any] = {
        "classes": classes,
        "aim": str(calibrator.aim),
        "threshold": calibrator.threshold,
        "onnxruntime": LEAST_RUNTIME,
    } | predictor.target.facts
    if script:
        facts["history"] = history_facts(predictor.known_data)
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    apart = _check(content := model.SerializeToString(), examples, ours, predictor)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as draft:
        draft.write_bytes(content)
    if script:
        with replacing(script) as draft:
            draft.write_text(history_script(), "utf-8")
    made = {one.name for one in predictor.known_data.history.statistics} if predictor.known_data.history else set()
    kinds = {name: _kind(values) for name, values in examples.items() if name not in made}
    return "\n".join(
        [
            f"Wrote {output}. On {rows} made-up rows, its probabilities are within {apart:.0e} of those of `predict`.",
            *(
                f"Inputs, {kind}: {listed((k for k in kinds if kinds[k] == kind), 50)}"
                for kind in dict.fromkeys(kinds.values())
            ),
            *(
                [f"And {len(made)} history columns, which `predict(records, history)` in {script} computes."]
                if script
                else []
            ),
            *[OTHER_SHAPES] * bool(encoder.embeddings),
            f"Outputs: prediction, for the aim {calibrator.aim}; and probabilities, of {listed(classes, 30)}",
            f"It needs onnxruntime {LEAST_RUNTIME} or later.",
        ]
    )


def _exportable(encoder: Encoder) -> list[Exportable]:
    """The encoder's columns that give features, if an ONNX file can read them all."""
    if encoder.with_items:
        raise cannot_export("a fine-tuned encoder. Fit at --model.effort normal")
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


def _check(content: bytes, examples: dict[str, np.ndarray], ours: np.ndarray, predictor: Predictor) -> float:
    """Run the file on all the rows and on one alone. Returns the largest difference in a probability."""
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        predictions, theirs = session.run(None, examples)
        alone = session.run(None, {name: values[:1] for name, values in examples.items()})[1]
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
    kind = {"O": "string", "f": "double", "u": "uint8"}[values.dtype.kind]
    return f"{kind} [{', '.join(map(str, ['rows', *values.shape[1:]]))}]"
