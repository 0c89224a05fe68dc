"""From a predictor to an ONNX graph. Torch traces all of it but the lookups of strings, which have no tensors."""

import logging
import warnings
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from onnxscript import ir, opset20
from torch import Tensor, nn

from lightning_bsbs.columns.exporting import Exportable, Scripted
from lightning_bsbs.errors import UsageError
from lightning_bsbs.export.nodes import ML, OWN, Nodes
from lightning_bsbs.model.predictor import Predictor
from lightning_bsbs.nets.wrappers import Boosted

OPSET, ML_OPSET = 20, 4
LEAST_RUNTIME = "1.24"
"""The oldest onnxruntime on which the files were run, and the first that Python 3.14 has."""
TRACED_ROWS = 7
OUTPUTS = ("prediction", "probabilities")


class Flow(nn.Module):
    """The module that is traced: from numbers and category codes to each row's prediction and probabilities."""

    def __init__(self, predictor: Predictor, columns: list[Exportable], names: list[str]) -> None:
        super().__init__()
        self.net = deepcopy(predictor.net).eval()
        if isinstance(self.net, Boosted):
            self.net.done = self.net.count()
        self.predictor, self.encoder, self.names = replace(predictor, net=self.net), predictor.known_data.encoder, names
        self.alike: dict[Hashable, list[Exportable]] = {}
        for column in columns:
            self.alike.setdefault(column.trace_key, []).append(column)
        places = {id(column): own for column, own in self.encoder.placed}
        traced = [place for own in self.alike.values() for column in own for place in places.get(id(column), ())]
        self.order = np.argsort(traced).tolist()
        """Where each feature of a row is among those that the groups of `alike` columns give."""

    def forward(self, tensors: list[Tensor]) -> tuple[Tensor, Tensor]:
        inputs, predictor = dict(zip(self.names, tensors, strict=True)), self.predictor
        features = [own[0].trace(own, inputs) for own in self.alike.values()]
        x = torch.cat([own.to(getattr(torch, predictor.summary.dtype)) for own in features], 1)
        x = self.encoder.expand(x[:, self.order] if self.order else x)
        calibrator, logits = predictor.calibrator, predictor.logits(x.to(next(self.net.parameters())))
        log_probs = calibrator.log_probs(logits.double())
        return calibrator.choose(log_probs, predictor.target.positive), log_probs.exp()


def graph_of(predictor: Predictor, columns: list[Exportable], examples: dict[str, Any]) -> onnx.ModelProto:
    """The predictor as an ONNX model, whose inputs are named and typed as the `examples` are.

    Those of texts and images are lists, with an array for each row.
    """
    scripted = {one.input_name: one for one in columns if isinstance(one, Scripted)}
    varying = {name: [1 + axis for axis in one.varying] for name, one in scripted.items()}
    items = {name: one.item_to_trace(examples[name][0]) for name, one in scripted.items()}
    examples = examples | {name: np.stack([item] * TRACED_ROWS) for name, item in items.items()}
    lookups = {code: lookup for column in columns for code, lookup in column.lookups().items()}
    tensors = {name: torch.tensor(values[:TRACED_ROWS]) for name, values in examples.items() if values.dtype != object}
    tensors |= {
        code: torch.zeros(examples[one.source][:TRACED_ROWS].shape, dtype=torch.long) for code, one in lookups.items()
    }
    model = _traced(
        Flow(predictor, columns, list(tensors)), list(tensors.values()), [varying.get(name, []) for name in tensors]
    )
    graph, classes = onnx.compose.add_prefix_graph(model.graph, OWN, inplace=True), predictor.target.names

    before, after = Nodes(f"{OWN}before "), Nodes(f"{OWN}after ")
    rows = before.add("Shape", next(iter(examples)), end=1)
    given = {name: name for name in examples} if any(varying.values()) else before.never_empty(examples, rows)
    words = [lookup for lookup in lookups.values() if examples[lookup.source].dtype == object]
    for shape in dict.fromkeys(examples[one.source].shape[1:] for one in words):
        alike = [one for one in words if examples[one.source].shape[1:] == shape]
        cells = [before.reshaped(given[one.source], ()) if shape else given[one.source] for one in alike]
        cells = before.evenly_spaced(
            [before.lowered(own) if one.lowered else own for one, own in zip(alike, cells, strict=True)]
        )
        given |= {
            one.source: before.reshaped(own, shape) if shape else own for one, own in zip(alike, cells, strict=True)
        }
    for name, traced in zip(tensors, graph.input, strict=True):
        if name in lookups:
            before.coded(given[lookups[name].source], lookups[name].codes, traced.name)
        else:
            before.add("Identity", given[name], named=[traced.name])
    chosen, probabilities = (output.name for output in graph.output)
    if graph.output[0].type.tensor_type.elem_type == TensorProto.BOOL:  # a yes or a no for each label
        prediction = _slot(OUTPUTS[0], TensorProto.BOOL, len(classes))
    else:
        prediction = _slot(OUTPUTS[0], TensorProto.STRING)
        chosen = after.add("LabelEncoder", chosen, keys_int64s=range(len(classes)), values_strings=map(str, classes))
    for values, name in zip((chosen, probabilities), OUTPUTS, strict=True):
        after.add("Slice", values, np.array([0]), rows, named=[name])
    inputs = [_slot(name, helper.np_dtype_to_tensor_dtype(own.dtype), *own.shape[1:]) for name, own in examples.items()]
    for slot in inputs:
        for axis in varying.get(slot.name, ()):
            slot.type.tensor_type.shape.dim[axis].dim_param = f"axis {axis} of {slot.name}"
    outputs = [prediction, _slot(OUTPUTS[1], TensorProto.DOUBLE, len(classes))]
    for node in graph.node:
        node.ClearField("metadata_props")  # these quote source lines, with the paths of this machine
    for weights in graph.initializer:
        _halve(weights, before)
    nodes = [*before.all, *graph.node, *after.all]
    model.graph.CopyFrom(helper.make_graph(nodes, "bsbs", inputs, outputs, graph.initializer))
    model.opset_import.append(helper.make_opsetid(ML, ML_OPSET))
    return model


def _traced(flow: Flow, tensors: list[Tensor], varying: list[list[int]]) -> onnx.ModelProto:
    shapes = [[{0: torch.export.Dim.DYNAMIC} | dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in varying]]
    try:
        with _quietly(), torch.no_grad():
            flow(tensors)  # a pretrained encoder is built at its first use
            program = torch.export.export(flow.eval(), (tensors,), dynamic_shapes=shapes, strict=False)
            own: dict[Any, Any] = {torch.ops.aten.cos.default: _cos}
            converted = torch.onnx.export(program, opset_version=OPSET, custom_translation_table=own, verbose=False)
            return converted.model_proto  # type: ignore[union-attr]
    except (RuntimeError, ValueError, torch._dynamo.exc.TorchDynamoException) as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UsageError(f"torch cannot export this network to ONNX, for any number of rows: {cause}") from error


def _halve(weights: TensorProto, nodes: Nodes) -> None:
    """Store large weights in half precision where that loses nothing, as with a pretrained encoder's."""
    if weights.data_type == TensorProto.FLOAT and np.prod(weights.dims) > 10_000:
        values, name = numpy_helper.to_array(weights), weights.name
        with np.errstate(over="ignore"):
            half = values.astype(np.float16)
        if np.array_equal(half, values):
            weights.CopyFrom(numpy_helper.from_array(half, f"{name} in half precision"))
            nodes.add("Cast", weights.name, named=[name], to=TensorProto.FLOAT)


def _cos(x: Any) -> Any:
    """The cosine, computed as a sine, since onnxruntime has no cosine of doubles before 1.30."""
    quarter = opset20.Constant(value=ir.tensor(np.pi / 2, ir.DataType.DOUBLE))
    return opset20.Sin(opset20.Add(x, opset20.CastLike(quarter, x)))


def _slot(name: str, kind: int, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["rows", *shape])


@contextmanager
def _quietly() -> Iterator[None]:
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
