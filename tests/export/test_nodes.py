import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto, helper

from lightning_bsbs.export.nodes import SPACES, Nodes, spaced


@pytest.fixture(scope="module")
def session():
    nodes = Nodes()
    names = "cells", *nodes.evenly_spaced(["cells"])
    taken, given = (helper.make_tensor_value_info(name, TensorProto.STRING, ["rows"]) for name in names)
    graph = helper.make_graph(nodes.all, "spaces", [taken], [given])
    model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", 20)])
    return onnxruntime.InferenceSession(model.SerializeToString())


@given(st.lists(st.text(st.sampled_from("aö^ \t") | st.sampled_from(SPACES)), min_size=1, max_size=5))
def test_any_white_space_counts_as_it_does_in_python(session, cells):
    for cell, even in zip(cells, session.run(None, {"cells": np.array(cells, object)})[0], strict=True):
        assert even in spaced(cell)
