"""The files of an export: the ONNX graph, its card and decoders, a test vector and an example."""

from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from livecls import paths
from livecls.arrays import Array, encode_npz
from livecls.audio.decode import read_clip
from livecls.audio.samples import convert_to_samples
from livecls.audio.wav import encode_pcm_wav
from livecls.errors import ModelError
from livecls.inference.onnx_engine import OnnxEngine, build_standalone_graph
from livecls.inference.phrase_engine import PhraseEngine
from livecls.inference.protocols import Engine
from livecls.inference.template_engine import TemplateEngine
from livecls.model_format.architectures import get_architecture_format
from livecls.model_format.card import DEFAULT_SENSITIVITY, Card
from livecls.models import templates
from livecls.phrases import scorer
from livecls.runtime.model import Model

_TEST_HOP_COUNT = 48
# Rounding error at a codeword boundary can change the code, and with it the next second of output.
_TOLERANCE, _CODEBOOK_TOLERANCE = 1e-3, 0.05


def build_export_files(model: Model) -> dict[str, bytes]:
    """Return the content of each exported file, keyed by file name."""
    file, card = model.file, model.card
    if not file.graph:
        raise ModelError(
            f"{card.name} cannot be exported, since ASNet and taught scenes run in NumPy. "
            "Export a network, such as vqccm, or taught keywords or sounds."
        )
    engine = TemplateEngine(file).encoder if card.is_enrolled else OnnxEngine(file)
    assert isinstance(engine, OnnxEngine)
    graph_description = _describe_graph(engine)
    decoding_description, decoding_files = _export_decoders(model)
    stored_fields = {name: getattr(card, name) for name in Card.__struct_fields__}
    exported_card = stored_fields | graph_description | decoding_description
    demo_audio = read_clip(paths.DEMO_DIRECTORY / "demo.opus", rate_hz=card.rate_hz)
    pcm = (demo_audio[: _TEST_HOP_COUNT * card.hop_samples] * 32767).astype("<i2")
    # An encoder's recipe has its architecture.
    architecture = card.recipe.get("architecture", card.architecture)
    network_options = card.recipe.get("network", card.network)
    has_default_codebook = get_architecture_format(architecture).has_default_codebook
    has_codebook = network_options.get("codebook", has_default_codebook)
    graph_outputs = _compute_test_outputs(engine, pcm)
    test_vector = {
        "audio": "test.wav",
        "tolerance": _CODEBOOK_TOLERANCE if has_codebook else _TOLERANCE,
        **{spec["name"]: graph_outputs[spec["head"]] for spec in graph_description["outputs"]},
    }
    if decoding_files:
        test_vector["decoded"] = _compute_test_outputs(model.engine, pcm)[card.primary_head.name]
    return {
        "model.onnx": build_standalone_graph(file),
        "card.json": _encode_json(exported_card),
        "test.wav": encode_pcm_wav(pcm, card.rate_hz),
        "test.json": _encode_json(test_vector),
        "example.py": Path(__file__).with_name("example.py").read_bytes(),
        **decoding_files,
    }


def _describe_graph(engine: OnnxEngine) -> dict[str, Any]:
    audio, *state_inputs = engine.dynamic_session.get_inputs()
    head_outputs, state_outputs = engine.split_outputs(engine.dynamic_session.get_outputs())
    output_specs = [
        {"name": tensor.name, "type": "float32", "shape": tensor.shape, "head": head_name}
        for tensor, head_name in zip(head_outputs, engine.output_shapes, strict=True)
    ]
    return {
        "input": {"name": audio.name, "type": "float32", "shape": audio.shape},
        "output": output_specs[0],
        "outputs": output_specs,
        "state": [
            {
                "input": state_input.name,
                "output": state_output.name,
                "type": "float32",
                "shape": state_input.shape,
                "initial": 0,
            }
            for state_input, state_output in zip(state_inputs, state_outputs, strict=True)
        ],
    }


def _export_decoders(model: Model) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return the card entries and the files that turn the graph's outputs into detections."""
    card, index = model.card, DEFAULT_SENSITIVITY - 1
    description: dict[str, Any] = {
        "default_threshold": card.thresholds[index],
        "label_thresholds": [card.get_thresholds(label)[index] for label in card.labels],
    }
    files: dict[str, bytes] = {}
    if card.is_enrolled:
        with model.file.open_arrays() as arrays:
            rules = {name: arrays[name] for name in arrays if name.startswith("rules.")}
        files |= {"templates.py": Path(templates.__file__).read_bytes()}
        files |= {"templates.npz": encode_npz(rules)}
    if isinstance(engine := model.engine, PhraseEngine):
        frames = np.concatenate(engine.bank.templates)
        files["phrases.npz"] = encode_npz(
            {"frames": frames, "lengths": engine.bank.lengths.astype(int)}
        )
        files["scorer.py"] = Path(scorer.__file__).read_bytes()
        description["phrase_scorer"] = engine.scorer_arguments
        description["phrase_bank"] = {
            "knee_extra_slope": engine.bank.knee_extra_slope,
            "min_pair_similarity": engine.bank.min_pair_similarity,
        }
    return description, files


def _compute_test_outputs(engine: Engine, pcm: Array) -> dict[str, list[list[float]]]:
    steps = list(map(engine.create_stepper(), np.split(convert_to_samples(pcm), _TEST_HOP_COUNT)))
    return {
        name: np.concatenate([step[name] for step in steps]).astype(float).round(6).tolist()
        for name in steps[0]
    }


def _encode_json(values: dict[str, Any]) -> bytes:
    return msgspec.json.format(msgspec.json.encode(values))
