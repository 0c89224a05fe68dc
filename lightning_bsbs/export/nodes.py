"""The steps around the network that torch cannot trace: those on strings, and those for an input without rows."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ML = "ai.onnx.ml"
OWN = "bsbs:"
"""The prefix of the names of the graph's inner values, which no column must have."""
SPACES = "".join(sign for sign in map(chr, range(sys.maxunicode)) if sign.isspace() and sign not in " \x1c\x1d\x1e\x1f")
"""Every white space character but the plain space."""
START = "^"
"""The word that leads each cell while its spaces are mended, since onnxruntime cannot join no words at all."""


class Nodes:
    """A growing list of ONNX nodes. Each method adds some, and returns the names of their results."""

    def __init__(self, prefix: str = f"{OWN}step ") -> None:
        self.prefix = prefix
        self.all: list[onnx.NodeProto] = []

    def add(self, kind: str, *inputs: str | np.ndarray, named: Sequence[str] = (), **attributes: Any) -> str:
        """One node, with constants for the arrays among its inputs. Returns the name of its first output."""
        sources = [own if isinstance(own, str) else self.constant(own) for own in inputs]
        outputs = named or self._names(2 if kind == "StringSplit" else 1)
        self.all.append(
            helper.make_node(kind, sources, outputs, domain=ML if kind == "LabelEncoder" else None, **attributes)
        )
        return outputs[0]

    def constant(self, values: np.ndarray) -> str:
        return self.add("Constant", value=numpy_helper.from_array(values))

    def never_empty(self, inputs: Mapping[str, np.ndarray], rows: str) -> dict[str, str]:
        """The inputs, with a blank row if they have no `rows`. Many of onnxruntime's operators need one."""
        lacking = self.add("Max", self.add("Sub", np.array([1]), rows), np.array([0]))
        shapes = {
            shape: self.add("Concat", lacking, np.array(shape), axis=0) if shape else lacking
            for shape in dict.fromkeys(example.shape[1:] for example in inputs.values())
        }
        blanks = {
            (dtype, shape): self.add("Expand", np.array("" if dtype.kind == "O" else 0, dtype), shapes[shape])
            for dtype, shape in dict.fromkeys((example.dtype, example.shape[1:]) for example in inputs.values())
        }
        return {
            name: self.add("Concat", name, blanks[own.dtype, own.shape[1:]], axis=0) for name, own in inputs.items()
        }

    def reshaped(self, cells: str, shape: tuple[int, ...]) -> str:
        """The cells as rows of this shape."""
        return self.add("Reshape", cells, np.array([-1, *shape]))

    def lowered(self, cells: str) -> str:
        """The cells with small letters for A to Z, in the one locale that every machine has."""
        return self.add("StringNormalizer", cells, case_change_action="LOWER", locale="C")

    def evenly_spaced(self, columns: Sequence[str]) -> list[str]:
        """The columns with each cell as `spaced` gives it. The slow steps run only if some cell needs them."""
        cells = self.add("Concat", *columns, axis=0)
        odd = self.add("RegexFullMatch", cells, pattern=f"(?s) .*|.* |.*(?:  |[{SPACES}]).*")
        slow, quick = self._inner("slow"), self._inner("quick")
        mended = slow.add("StringConcat", _text(f"{START} "), cells)
        for space in (*SPACES, ""):
            mended = slow._rejoined(mended, space)
        even = self.add(
            "If",
            self.add("ReduceMax", odd, keepdims=0),
            then_branch=slow._graph([], mended),
            else_branch=quick._graph([], quick.add("StringConcat", _text(f" {START} "), cells)),
        )
        self.add("Split", even, named=(parts := self._names(len(columns))), num_outputs=len(columns))
        return parts

    def coded(self, cells: str, codes: Mapping[Any, int], name: str) -> None:
        """Give the `name` to each cell's code, which is 0 for a cell that has none. Texts come `evenly_spaced`."""
        codes = {
            key: code for cell, code in codes.items() for key in (spaced(cell) if isinstance(cell, str) else [cell])
        }
        keys = list(codes)
        given: dict[str, Any] = (
            {"keys_strings": keys}
            if isinstance(keys[0], str)
            else {"keys_tensor": numpy_helper.from_array(np.array(keys))}
        )
        self.add("LabelEncoder", cells, named=[name], **given, values_int64s=list(codes.values()), default_int64=0)

    def _rejoined(self, cells: str, delimiter: str) -> str:
        """The pieces between delimiters that are not empty, each after one space. No delimiter means runs of spaces."""
        pieces = self.add("StringSplit", cells, delimiter=delimiter)
        body = self._inner("join")
        so_far, piece = inputs = [f"{body.prefix}so far", f"{body.prefix}piece"]
        longer = body.add("StringConcat", body.add("StringConcat", so_far, _text(" ")), piece)
        # StringConcat must not come last: it appends to its output, whose memory a Scan uses again.
        joining = body._graph(inputs, body.add("Where", body.add("Equal", piece, _text("")), so_far, longer))
        nothing = self.add("Expand", _text(""), self.add("Shape", cells))
        return self.add("Scan", nothing, pieces, body=joining, num_scan_inputs=1, scan_input_axes=[1])

    def _names(self, count: int) -> list[str]:
        return [f"{self.prefix}{len(self.all)}.{place}" for place in range(count)]

    def _inner(self, name: str) -> Nodes:
        return Nodes(f"{self.prefix}{len(self.all)} {name} ")

    def _graph(self, inputs: list[str], output: str) -> onnx.GraphProto:
        *taken, given = (helper.make_tensor_value_info(name, TensorProto.STRING, [None]) for name in (*inputs, output))
        return helper.make_graph(self.all, self.prefix, taken, [given])


def spaced(cell: str) -> list[str]:
    """What `Nodes.evenly_spaced` may make of a cell: its words after a leading one, with one space before each."""
    words = cell.split()
    return [" ".join(["", START, *words])] + [f" {START} "] * (not words)


def _text(text: str) -> np.ndarray:
    return np.array(text, object)
