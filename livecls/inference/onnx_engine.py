"""The CPU inference engine, which uses ONNX Runtime.

The graph's inputs are `audio` (hops, hop_samples) and the state tensors. Its outputs are
the primary head's `probabilities` (hops, labels), the next state in the order of the inputs, and
then the other heads in the card's order. An encoder's graph outputs embeddings instead.

A network's graph omits its large initializers, which the weight graph computes from the weights.
"""

import os
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from livecls.arrays import Probabilities
from livecls.audio.samples import Samples
from livecls.errors import ModelError
from livecls.inference.protocols import EMBEDDINGS_OUTPUT, HeadOutputs
from livecls.model_format.archive import ModelFile
from livecls.model_format.initializers import append_initializers
from livecls.model_format.tensors import Tensors, decode_tensors

# Official builds send telemetry over the network unless this is set before the first import.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime

HOPS_AXIS = "hops"
_LOG_SEVERITY_FATAL = 4
# Live keyword steps have at most this many hops, and run in sessions with static shapes.
_MAX_STATIC_HOPS = 2


class OnnxEngine:
    """The sessions for one graph. `embedding_size` is given only for an encoder's graph."""

    name = "onnx cpu"

    def __init__(self, file: ModelFile, *, embedding_size: int | None = None) -> None:
        self._file, self.card = file, file.card
        # The shape of each output for one hop, keyed by head name.
        self.output_shapes = (
            {head.name: (head.frames_per_hop, len(head.labels)) for head in file.card.heads}
            if embedding_size is None
            else {EMBEDDINGS_OUTPUT: (1, embedding_size + 1)}
        )
        self.one_hop_session = self._create_session(hop_count=1)
        inputs, outputs = self.one_hop_session.get_inputs(), self.one_hop_session.get_outputs()
        self.input_names = [tensor.name for tensor in inputs]
        self.state_shapes = [tensor.shape for tensor in inputs[1:]]
        head_outputs, _ = self.split_outputs(outputs)
        actual_shapes = [(1, tensor.shape[-1]) for tensor in head_outputs]
        if len(head_outputs) > 1:  # The graph does not declare the other heads' frame counts.
            zeros = {tensor.name: np.zeros(tensor.shape, np.float32) for tensor in inputs}
            head_outputs, _ = self.split_outputs(self.one_hop_session.run(None, zeros))
            actual_shapes = [array.shape for array in head_outputs]
        actual_sizes = inputs[0].shape[-1], actual_shapes
        expected_sizes = self.card.hop_samples, list(self.output_shapes.values())
        if actual_sizes != expected_sizes:
            raise ModelError(
                f"The card of {self.card.name} does not match its graph: expected (hop_samples, "
                f"output shapes) = {expected_sizes}, got {actual_sizes}. Get a fresh copy."
            )

    @cached_property
    def dynamic_session(self) -> onnxruntime.InferenceSession:
        """The session that accepts any number of hops."""
        return self._create_session(hop_count=None)

    @cached_property
    def two_hop_session(self) -> onnxruntime.InferenceSession:
        return self._create_session(hop_count=_MAX_STATIC_HOPS)

    def create_stepper(self) -> "OnnxStepper":
        return OnnxStepper(self)

    def split_outputs[T](self, outputs: list[T]) -> tuple[list[T], list[T]]:
        """Split the graph's `outputs` into those of the heads and those of the next state."""
        state_end = 1 + len(self.state_shapes)
        return [outputs[0], *outputs[state_end:]], outputs[1:state_end]

    def _create_session(self, *, hop_count: int | None) -> onnxruntime.InferenceSession:
        options = _create_session_options()
        if hop_count:
            # With static shapes, the nodes that compute shapes are constant-folded.
            options.add_free_dimension_override_by_name(HOPS_AXIS, hop_count)
        else:
            options.enable_mem_pattern = False  # It would cache an allocation plan per length.
        # The session copies the initializers, so recomputing them for each one saves a copy.
        initializers = _compute_initializers(self._file)
        options.add_external_initializers_from_files_in_memory(
            list(initializers),
            [tensor.reshape(-1).view(np.uint8) for tensor in initializers.values()],
            [tensor.nbytes for tensor in initializers.values()],
        )
        graph = append_initializers(self._file.graph, initializers, external=True)
        return _load_session(graph, options, model_name=self.card.name)


class _BoundSession(NamedTuple):
    session: onnxruntime.InferenceSession
    input_buffer: Samples
    output_buffers: HeadOutputs
    bindings: list[onnxruntime.IOBinding]  # Binding i reads state i and writes state 1 - i.


class OnnxStepper:
    """Runs steps of one or two hops through I/O bindings, with double-buffered state."""

    def __init__(self, engine: OnnxEngine) -> None:
        self._engine, self._hop_samples = engine, engine.card.hop_samples
        self._states = [[np.zeros(shape, np.float32) for shape in engine.state_shapes]]
        self._state_index = 0
        self._bound_sessions: dict[int, _BoundSession] = {}  # Keyed by sample count.

    def __call__(self, audio: Samples) -> HeadOutputs:
        if (sample_count := len(audio)) <= _MAX_STATIC_HOPS * self._hop_samples:
            session, input_buffer, output_buffers, bindings = self._bound_sessions.get(
                sample_count
            ) or self._bind_buffers(sample_count)
            input_buffer[:] = audio
            session.run_with_iobinding(bindings[self._state_index])
            self._state_index = 1 - self._state_index
            return {name: buffer.copy() for name, buffer in output_buffers.items()}
        hops, state = audio.reshape(-1, self._hop_samples), self._states[self._state_index]
        inputs = dict(zip(self._engine.input_names, [hops, *state], strict=True))
        outputs: list[Probabilities] = self._engine.dynamic_session.run(None, inputs)
        head_outputs, next_state = self._engine.split_outputs(outputs)
        for array, next_array in zip(state, next_state, strict=True):
            array[:] = next_array
        return dict(zip(self._engine.output_shapes, head_outputs, strict=True))

    def reset(self) -> None:
        for array in self._states[self._state_index]:
            array.fill(0)

    def _bind_buffers(self, sample_count: int) -> _BoundSession:
        """Called on first use, because binding takes longer than classifying a short clip."""
        engine, wrap_array = self._engine, onnxruntime.OrtValue.ortvalue_from_numpy
        audio = np.zeros((sample_count // self._hop_samples, self._hop_samples), np.float32)
        output_buffers = {
            name: np.zeros((len(audio) * frames_per_hop, size), np.float32)
            for name, (frames_per_hop, size) in engine.output_shapes.items()
        }
        primary_buffer, *other_buffers = output_buffers.values()
        session = engine.one_hop_session if len(audio) == 1 else engine.two_hop_session
        if not self._bound_sessions:
            self._states.append([np.zeros_like(array) for array in self._states[0]])
        bindings = []
        for state, next_state in zip(self._states, self._states[::-1], strict=True):
            bindings.append(binding := session.io_binding())
            for name, array in zip(engine.input_names, [audio, *state], strict=True):
                binding.bind_ortvalue_input(name, wrap_array(array))
            outputs = [primary_buffer, *next_state, *other_buffers]
            for tensor, array in zip(session.get_outputs(), outputs, strict=True):
                binding.bind_ortvalue_output(tensor.name, wrap_array(array))
        bound_session = _BoundSession(session, audio.reshape(-1), output_buffers, bindings)
        self._bound_sessions[sample_count] = bound_session
        return bound_session


def build_standalone_graph(file: ModelFile) -> bytes:
    """Return the graph of `file` as an ONNX model that contains all of its initializers."""
    return append_initializers(file.graph, _compute_initializers(file), external=False)


def fold_constants(graph: bytes, output_path: Path) -> None:
    """Write `graph` with its constant subgraphs precomputed, so that it loads faster."""
    options = _create_session_options()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(output_path)
    onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])


def _compute_initializers(file: ModelFile) -> Tensors:
    """Run the weight graph of `file`, if it has one, and return its outputs by name."""
    if not file.weight_graph:
        return {}
    options = _create_session_options()
    # The graph runs once, and constant folding would keep every intermediate tensor in memory.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_mem_pattern = False
    session = _load_session(file.weight_graph, options, model_name=file.card.name)
    try:
        weights = decode_tensors(file.weights, [tensor.name for tensor in session.get_inputs()])
        outputs = session.run(None, weights)
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise ModelError(
            f"The weights of {file.card.name} do not match its graph. Get a fresh copy."
        ) from error
    return dict(zip((tensor.name for tensor in session.get_outputs()), outputs, strict=True))


def _create_session_options() -> onnxruntime.SessionOptions:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Extra threads would busy-wait between hops.
    options.log_severity_level = _LOG_SEVERITY_FATAL
    return options


def _load_session(
    graph: bytes, options: onnxruntime.SessionOptions, *, model_name: str
) -> onnxruntime.InferenceSession:
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
        raise ModelError(
            f"ONNX Runtime cannot load {model_name}. Upgrade onnxruntime, "
            "or get a fresh copy of the model."
        ) from error
