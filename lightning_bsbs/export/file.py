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

from lightning_bsbs.errors import UsageError, listed
from lightning_bsbs.export import ports
from lightning_bsbs.export.graph import LEAST_RUNTIME, OUTPUTS, graph_of
from lightning_bsbs.inputs.arrays import ArrayEncoder
from lightning_bsbs.inputs.encoder import Encoder
from lightning_bsbs.inputs.images import ImageEncoder
from lightning_bsbs.inputs.photos import Photos
from lightning_bsbs.inputs.rows import OneHot
from lightning_bsbs.inputs.table import TableEncoder
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.pretrained.backbone import in_float32
from lightning_bsbs.support.atomic import replacing
from lightning_bsbs.tables.kinds import Category, Quantity

CHECKED_ROWS, CHECKED_IMAGES = 500, 8
TOLERANCE = 2e-3
"""On a probability. An encoder's vectors are rounded to half precision on our side; tables agree to about 1e-6."""
OTHER_SHAPES = (
    "That is the commonest shape in training. `predict` keeps each image's own, so an image that you resize from "
    "another shape gets other probabilities here. Score the file on held-out images."
)
REFUSED = {
    "raw": "a fine-tuned encoder. Fit at --model.effort normal",
    "sparse": "a sparse matrix as its input",
    "dataset": "a dataset of your own as its input, whose steps are not known",
}


def export(predictor: Predictor, output: Path) -> str:
    """Write the file, and return what the user should know of it."""
    encoder, verdict, rng = predictor.known_schema.encoder, predictor.verdict, np.random.default_rng(0)
    if verdict.aim.counts_rows:
        raise UsageError(
            f"The aim {verdict.aim} ranks a whole file, but an exported model decides each row alone. Name a share or "
            "another aim, as with --model.aim top:0.01."
        )
    own = _ports(encoder)
    rows = CHECKED_IMAGES if encoder.reads == "images" else CHECKED_ROWS
    made_up = [(port, name, values) for port in own for name, values in port.examples(rng, rows).items()]
    order = {name: place for place, name in enumerate(encoder.columns[0])}
    examples = {name: values for _, name, values in sorted(made_up, key=lambda one: order.get(one[1], -1))}
    taken = [*OUTPUTS, *[ports.IMAGE] * (encoder.reads == "images")]
    for name in order.keys() & taken:
        raise UsageError(f"The file needs the name {name!r} for itself. Rename that column, and fit again.")

    with in_float32(), tempfile.TemporaryDirectory() as folder:
        one_hot = OneHot(encoder.levels if isinstance(encoder, TableEncoder) and not encoder.codes else ())
        model = graph_of(predictor, own, one_hot, examples)
        cells = {name: port.cells(values, Path(folder)) for port, name, values in made_up}
        ours = _our_own(predictor, cells)
    classes = [str(name) for name in predictor.labels.names]
    facts = {"classes": classes, "aim": str(verdict.aim), "threshold": verdict.threshold, "onnxruntime": LEAST_RUNTIME}
    onnx.helper.set_model_props(model, {name: json.dumps(value) for name, value in facts.items()})
    apart = _check(content := model.SerializeToString(), examples, ours, predictor)
    output.parent.mkdir(parents=True, exist_ok=True)
    with replacing(output) as draft:
        draft.write_bytes(content)
    kinds = {name: _kind(values) for name, values in examples.items()}
    return "\n".join(
        [
            f"Wrote {output}. On {rows} made-up rows, its probabilities are within {apart:.0e} of those of `predict`.",
            *(
                f"Inputs, {kind}: {listed((k for k in kinds if kinds[k] == kind), 50)}"
                for kind in dict.fromkeys(kinds.values())
            ),
            *[OTHER_SHAPES] * any(isinstance(port, ports.Encoded) for port in own),
            f"Outputs: prediction, for the aim {verdict.aim}; and probabilities, of {listed(classes, 30)}",
            f"It needs onnxruntime {LEAST_RUNTIME} or later.",
        ]
    )


def _ports(encoder: Encoder) -> list[ports.Port]:
    if encoder.kind in REFUSED:
        raise UsageError(f"The model cannot be exported, since it has {REFUSED[encoder.kind]}. `load` can serve it.")
    if isinstance(encoder, ArrayEncoder):
        return [ports.Matrix(encoder)]
    if isinstance(encoder, ImageEncoder):
        _refuse_transforms(encoder.transform)
        return [ports.Pixels(encoder)]
    assert isinstance(encoder, TableEncoder)
    found: list[ports.Port] = []
    if texts := [feature.name for feature in encoder.table.features if feature.kind == "text"]:
        raise UsageError(
            f"The model reads the free text of {listed(map(repr, texts))}, and ONNX has no step that cuts text into "
            "our n-grams or an encoder's tokens. Serve it with `load`, or fit without such columns, with --data.drop."
        )
    for photos in encoder.vectors:
        assert isinstance(photos, Photos)
        _refuse_transforms(photos.transform)
        found.append(ports.Encoded(photos, encoder.sources[photos.name]))
    alike: dict[Any, list[Quantity]] = {}
    for feature in encoder.table.features:
        if isinstance(feature, Quantity):
            alike.setdefault(
                (feature.kind, getattr(feature, "trend", None), *getattr(feature, "cycles", ())), []
            ).append(feature)
    found += [ports.Quantities(own, [encoder.sources[one.name] for one in own]) for own in alike.values()]
    if categories := [feature for feature in encoder.table.features if isinstance(feature, Category)]:
        found.append(ports.Categories(categories, [encoder.sources[one.name][0] for one in categories]))
    return found


def _refuse_transforms(transform: list[Any] | None) -> None:
    if transform != []:
        raise UsageError("The model cannot be exported, since it has a --data.transform. `load` can serve it.")


def _our_own(predictor: Predictor, cells: dict[str, Any]) -> np.ndarray:
    """The probabilities that `predict` gives, from the form that users give it."""
    reads, image = predictor.known_schema.encoder.reads, predictor.known_schema.roles.get("image", ports.IMAGE)
    data = cells["x"] if reads == "array" else pd.DataFrame(cells)
    options: dict[str, Any] = {"image": image} if reads == "images" else {}
    data = data.rename(columns={ports.IMAGE: image}) if options else data
    with warnings.catch_warnings(action="ignore"):  # of the odd values
        return predictor.predict(data, **options).iloc[:, -len(predictor.labels.names) :].to_numpy()


def _check(content: bytes, examples: dict[str, np.ndarray], ours: np.ndarray, predictor: Predictor) -> float:
    """Run the file on all the rows and on one alone. Returns the largest difference in a probability."""
    try:
        session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
        predictions, theirs = session.run(None, examples)
        alone = session.run(None, {name: values[:1] for name, values in examples.items()})[1]
    except Exception as error:  # its errors share no class of their own
        raise UsageError(f"Nothing was written, since onnxruntime cannot run this network: {error}") from error
    verdict = predictor.verdict
    apart = float(np.abs(np.concatenate([theirs - ours, alone - ours[:1]])).max())
    chosen = verdict.aim.decide(np.log(theirs.clip(1e-300)), verdict.rule, predictor.labels.positive, verdict.costs)
    agree = predictions.tolist() == [str(predictor.labels.names[label]) for label in chosen]
    if not (apart <= TOLERANCE and agree):
        raise UsageError(
            f"Nothing was written: in onnxruntime, the {'probabilities' if agree else 'decisions'} differ from those "
            f"of `predict` (the probabilities by up to {apart:.1g}). `load` can serve the model."
        )
    return max(apart, 1e-15)


def _kind(values: np.ndarray) -> str:
    kind = {"O": "string", "f": "double", "u": "uint8"}[values.dtype.kind]
    return f"{kind} [{', '.join(map(str, ['rows', *values.shape[1:]]))}]"
