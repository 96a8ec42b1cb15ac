"""Splits an exported step into the nodes that run at load time and those that run per hop."""

from collections.abc import Collection, Iterable

import onnx


def split_weight_graph(model: onnx.ModelProto, weight_names: Collection[str]) -> onnx.ModelProto:
    """Move the inputs in `weight_names`, and the nodes that need no other input, to a new model.

    The new model's outputs are the tensors that `model` still uses but no longer defines. They
    must be appended to `model` as initializers before it is loaded.
    """
    graph = model.graph
    weight_inputs = [tensor for tensor in graph.input if tensor.name in weight_names]
    step_inputs = [tensor for tensor in graph.input if tensor.name not in weight_names]
    dynamic_names = {tensor.name for tensor in step_inputs}
    weight_nodes, step_nodes = [], []
    for node in graph.node:  # The nodes are in topological order.
        if dynamic_names.isdisjoint(node.input):
            weight_nodes.append(node)
        else:
            step_nodes.append(node)
            dynamic_names.update(node.output)
    constant_names = [tensor.name for tensor in weight_inputs]
    constant_names += [name for node in weight_nodes for name in node.output]
    step_input_names = _collect_input_names(step_nodes)
    weight_outputs = [
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)
        for name in constant_names
        if name in step_input_names
    ]

    def build_graph(
        nodes: list[onnx.NodeProto],
        inputs: list[onnx.ValueInfoProto],
        outputs: list[onnx.ValueInfoProto],
    ) -> onnx.GraphProto:
        input_names = _collect_input_names(nodes)
        initializers = [tensor for tensor in graph.initializer if tensor.name in input_names]
        return onnx.helper.make_graph(nodes, graph.name, inputs, outputs, initializers)

    weight_graph = build_graph(weight_nodes, weight_inputs, weight_outputs)
    graph.CopyFrom(build_graph(step_nodes, step_inputs, list(graph.output)))
    return onnx.helper.make_model(
        weight_graph, ir_version=model.ir_version, opset_imports=model.opset_import
    )


def _collect_input_names(nodes: Iterable[onnx.NodeProto]) -> set[str]:
    return {name for node in nodes for name in node.input}
