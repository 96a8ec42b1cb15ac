"""Serialization of a trained encoder as a template model that has no enrolled labels."""

from collections.abc import Mapping
from itertools import takewhile

import msgspec
import numpy as np
import onnx
from onnx import numpy_helper
from torch import nn

from livecls.arrays import Array, encode_npz
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.datasets.specification import DatasetConfig
from livecls.inference.template_engine import ENCODER_PREFIX
from livecls.labels import SILENCE, UNKNOWN
from livecls.model_format.architectures import TEMPLATE_ARCHITECTURE
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.models.network import WARM_UP_S
from livecls.training.packaging import MIN_FLOAT16_ELEMENT_COUNT, export_onnx_graph
from livecls.training.recipe import Recipe

# Indexed by sensitivity. Streaming detection needs higher thresholds than `classify`, whose input
# is known to contain a sound.
_THRESHOLDS_BY_TASK = {
    "keywords": [0.97, 0.94, 0.89, 0.81, 0.7, 0.57, 0.43, 0.3, 0.2],
    "sounds": [0.975, 0.96, 0.945, 0.92, 0.88, 0.83, 0.77, 0.69, 0.6],
    "scenes": [0.95, 0.91, 0.86, 0.79, 0.7, 0.6, 0.5, 0.4, 0.3],
}
# Quantizing in steps of 1/24 changes a cosine similarity by about 0.01, and halves the file size.
_QUANTIZATION_SCALE = 24


def package_encoder(
    recipe: Recipe,
    dataset_configs: list[DatasetConfig],
    arrays: Mapping[str, Array],
    *,
    step: nn.Module | None,
    window_s: float,
    warm_up_s: float = WARM_UP_S,
    hop_samples: int = HOP_SAMPLES,
) -> ModelFile:
    """Return the encoder file, with `step` exported as its ONNX graph unless it is None.

    `arrays` must contain unit-norm embeddings: `background` (..., features), which are negatives
    for calibration, and `common` (competitors, features), which compete with every label.
    """
    card = Card(
        name=recipe.name,
        description=recipe.description,
        architecture=TEMPLATE_ARCHITECTURE,
        task=recipe.task,
        labels=[SILENCE, UNKNOWN],
        rate_hz=RATE_HZ,
        hop_samples=hop_samples,
        window_s=window_s,
        warm_up_s=warm_up_s,
        thresholds=_THRESHOLDS_BY_TASK[recipe.task],
        licence=recipe.licence,
        credits=[config.credit for config in dataset_configs if config.credit],
        recipe=msgspec.to_builtins(recipe),
    )
    stored_arrays = {
        **arrays,
        "size": np.array(arrays["background"].shape[-1]),
        "background": quantize_embeddings(arrays["background"]),
        "common": arrays["common"].astype(np.float16),
    }
    prefixed_arrays = {f"{ENCODER_PREFIX}{name}": array for name, array in stored_arrays.items()}
    graph = b""
    if step:
        graph = _convert_weights_to_float16(export_onnx_graph(step, hop_samples, ["frames"]))
    return ModelFile(card, graph, arrays=encode_npz(prefixed_arrays))


def quantize_embeddings(embeddings: Array) -> Array:
    """Return unit vectors as int8. Normalizing restores them."""
    quantized: Array = np.round(embeddings * _QUANTIZATION_SCALE).astype(np.int8)
    return quantized


def _convert_weights_to_float16(graph: bytes) -> bytes:
    """Store large weights after the front end as float16. ONNX Runtime casts them once at load."""
    model = onnx.load_from_string(graph)
    frontend_nodes = takewhile(lambda node: node.op_type != "Log", model.graph.node)
    frontend_inputs = {name for node in frontend_nodes for name in node.input}
    for tensor in model.graph.initializer:
        values, name = numpy_helper.to_array(tensor), tensor.name
        is_large = values.size >= MIN_FLOAT16_ELEMENT_COUNT
        if values.dtype == np.float32 and is_large and name not in frontend_inputs:
            tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), f"{name}_half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            model.graph.node.insert(0, cast)
    return bytes(model.SerializeToString())
