"""Serialization of a trained network as safetensors weights and ONNX graphs."""

import logging
import tempfile
import warnings
from collections.abc import Mapping
from pathlib import Path

import onnx
import onnxscript.optimizer
import safetensors.torch
import torch
from torch import Tensor, nn

from livecls.inference.onnx_engine import HOPS_AXIS, fold_constants
from livecls.inference.step import CalibratedStep
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.models.vqccm.quantizer import PairQuantizer
from livecls.training.weight_graph import split_weight_graph

_OPSET_VERSION = 18
MIN_FLOAT16_ELEMENT_COUNT = 4096  # Smaller tensors are stored as float32.
_MIN_INPUT_ELEMENT_COUNT = 1024  # Smaller tensors are constant-folded into the graph.


class _FlatStateStep(nn.Module):
    """Passes the state of `step` as a list ordered by `state_names`, since ONNX has no dicts."""

    def __init__(self, step: nn.Module, state_names: list[str]) -> None:
        super().__init__()
        self.step, self.state_names = step, state_names

    def forward(self, audio: Tensor, state: list[Tensor]) -> tuple[Tensor, ...]:
        outputs, next_state = self.step(audio, dict(zip(self.state_names, state, strict=True)))
        first_output, *other_outputs = [outputs] if isinstance(outputs, Tensor) else outputs
        return first_output, *(next_state[name] for name in self.state_names), *other_outputs


def package_network(network: nn.Module, card: Card) -> ModelFile:
    """Return a model file with `card`, the weights of `network` and the ONNX graphs that use them.

    The step is exported after rounding the weights to float16, so that all engines agree.
    """
    tensors = {name: _reduce_precision(tensor) for name, tensor in network.state_dict().items()}
    return package_weights(safetensors.torch.save(tensors), card)


def package_weights(weights: bytes, card: Card) -> ModelFile:
    """Like `package_network`, for `weights` in safetensors format, which are stored unchanged."""
    tensors = safetensors.torch.load(weights)
    step = CalibratedStep(ModelFile(card, weights=weights))
    output_names = ["probabilities", *(f"probabilities_{head.name}" for head in card.heads[1:])]
    model = _export_step(step, card.hop_samples, output_names, _select_weight_inputs(step, tensors))
    weight_graph = split_weight_graph(model, tensors.keys())
    graph = _name_time_axes(model).SerializeToString()
    if not weight_graph.graph.output:
        return ModelFile(card, graph, weights)
    return ModelFile(card, graph, weights, weight_graph=weight_graph.SerializeToString())


def export_onnx_graph(step: nn.Module, hop_samples: int, output_names: list[str]) -> bytes:
    """Serialize `step(audio, state) -> (outputs, next_state)` as a constant-folded ONNX model.

    `audio` has shape (hops, hop_samples), with a dynamic first axis. Each state tensor NAME
    becomes the input `state_NAME` and the output `next_NAME`. `outputs` is one tensor or a list.
    The first output precedes the next state, and the others follow it.
    """
    model = _export_step(step, hop_samples, output_names, {})
    return bytes(_name_time_axes(model).SerializeToString())


def _select_weight_inputs(step: CalibratedStep, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Return the stored tensors that are read at load time instead of being constant-folded."""
    # Computing a pair quantizer's lookup table takes far more memory than the table itself.
    codebook_names = {
        f"{name}.codebook"
        for name, module in step.network.named_modules()
        if isinstance(module, PairQuantizer)
    }
    return {
        name: tensor
        for name, tensor in tensors.items()
        if tensor.dim() > 1
        and tensor.numel() >= _MIN_INPUT_ELEMENT_COUNT
        and name not in codebook_names
    }


def _export_step(
    step: nn.Module, hop_samples: int, output_names: list[str], weights: Mapping[str, Tensor]
) -> onnx.ModelProto:
    """Export `step`, with `weights` of `step.network` as further inputs, and fold the rest."""
    audio = torch.zeros(3, hop_samples)
    state = {name: torch.zeros(tensor.shape) for name, tensor in step(audio, {})[1].items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), tempfile.TemporaryDirectory() as directory:
        program = torch.onnx.export(
            _FlatStateStep(step, list(state)).eval(),
            (audio, list(state.values())),
            input_names=["audio", *(f"state_{name}" for name in state)],
            output_names=[output_names[0], *(f"next_{name}" for name in state), *output_names[1:]],
            dynamic_shapes=({0: torch.export.Dim.DYNAMIC}, [None] * len(state)),
            opset_version=_OPSET_VERSION,
            optimize=False,
            verbose=False,
        )
        assert program is not None
        model = program.model_proto
        _convert_initializers_to_inputs(model.graph, weights)
        folded_path = Path(directory) / "folded.onnx"
        fold_constants(onnxscript.optimizer.optimize(model).SerializeToString(), folded_path)
        return _remove_exporter_metadata(onnx.load(folded_path))


def _convert_initializers_to_inputs(graph: onnx.GraphProto, weights: Mapping[str, Tensor]) -> None:
    """Replace the initializer of each of `weights` with an input of its stored name and type."""
    for initializer in list(graph.initializer):
        name = initializer.name.removeprefix("step.network.")
        if name in weights:
            data_type = onnx.helper.np_dtype_to_tensor_dtype(weights[name].numpy().dtype)
            graph.input.append(
                onnx.helper.make_tensor_value_info(name, data_type, list(initializer.dims))
            )
            cast = onnx.helper.make_node(
                "Cast", [name], [initializer.name], to=initializer.data_type
            )
            graph.node.insert(0, cast)
            graph.initializer.remove(initializer)


def _reduce_precision(tensor: Tensor) -> Tensor:
    """Convert large matrices to float16. Filter frequencies and norm statistics need float32."""
    is_large_matrix = tensor.dim() > 1 and tensor.numel() >= MIN_FLOAT16_ELEMENT_COUNT
    return tensor.half() if is_large_matrix else tensor


def _name_time_axes(model: onnx.ModelProto) -> onnx.ModelProto:
    """Name the dynamic axes of the audio input and of each head's output, in place."""
    graph = model.graph
    for tensor in (graph.input[0], graph.output[0]):
        tensor.type.tensor_type.shape.dim[0].dim_param = HOPS_AXIS
    for tensor in graph.output[len(graph.input) :]:  # The heads after the primary one.
        tensor.type.tensor_type.shape.dim[0].dim_param = f"{tensor.name}_frames"
    return model


def _remove_exporter_metadata(model: onnx.ModelProto) -> onnx.ModelProto:
    """Remove exporter metadata and unused opsets, in place."""
    graph = model.graph
    # The exporter stores stack traces, which contain file paths of the training machine.
    for proto in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        proto.ClearField("metadata_props")
    graph.ClearField("value_info")
    default_opsets = [opset for opset in model.opset_import if opset.domain == ""]
    model.ClearField("opset_import")
    model.opset_import.extend(default_opsets)
    return model
