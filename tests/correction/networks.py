"""Small ONNX networks and programs whose behaviour is known."""

import shlex
import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_network(path, nodes, constants=None, *, shape=("N", 1, "H", "W"), **save_options):
    """Save a graph from the input x to the output y."""
    graph = helper.make_graph(
        nodes,
        "network",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in (constants or {}).items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path, **save_options)
    return path


def save_convolution(path, kernel, *, shape=("N", 1, "H", "W"), **save_options):
    kernel = np.asarray(kernel, np.float32)
    node = helper.make_node("Conv", ["x", "w"], ["y"], pads=[length // 2 for length in kernel.shape] * 2)
    return save_network(path, [node], {"w": kernel[None, None]}, shape=shape, **save_options)


def save_addition(path, value):
    return save_network(path, [helper.make_node("Add", ["x", "b"], ["y"])], {"b": np.float32(value)})


def write_program(path, source):
    """Write a Python script, and return its --run command."""
    path.write_text(f"import sys\n{source}\n")
    return f"{shlex.join([sys.executable, str(path)])} {{input}} {{output}}"
