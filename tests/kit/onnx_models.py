"""Small ONNX files whose actions can be worked out by hand."""

import numpy as np

SCORES = np.array([[0, 0], [0, 0], [-1, 1], [0, 0]], np.float32)


def linear_model(path, weights, rows):
    from onnx import TensorProto, helper, numpy_helper, save

    inputs, outputs = weights.shape
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["observation", "weights"], ["action"])],
        "linear",
        [helper.make_tensor_value_info("observation", TensorProto.FLOAT, [rows, inputs])],
        [helper.make_tensor_value_info("action", TensorProto.FLOAT, [rows, outputs])],
        [numpy_helper.from_array(weights, "weights")],
    )
    save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
    return path


def in_two_files(path):
    """Save a model that adds a bias, with each tensor in a file of its own."""
    import onnx

    model = onnx.load(linear_model(path, SCORES, "free"))
    model.graph.node[0].output[0] = "product"
    model.graph.node.append(onnx.helper.make_node("Add", ["product", "bias"], ["action"]))
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.zeros(2, np.float32), "bias"))
    apart = {"all_tensors_to_one_file": False, "size_threshold": 0}
    onnx.save(model, path, save_as_external_data=True, **apart)
    return path
