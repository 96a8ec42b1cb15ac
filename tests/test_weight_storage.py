"""A model file stores each weight matrix once, and the graph's initializers derive from it."""

import dataclasses
import subprocess
import sys

import numpy as np
import onnx
import pytest
import safetensors.numpy
import torch
from helpers import load_demo_audio
from msgspec.structs import replace

from livecls.errors import ModelError
from livecls.inference.onnx_engine import OnnxEngine, build_standalone_graph
from livecls.inference.torch_engine import TorchEngine
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import get_bundled_models
from livecls.models.registry import build_network
from livecls.training.packaging import package_network

OPTIONS = {
    "codebook": 0,
    "layers": [
        {"channels": 256, "kernel_size": 8, "stride": 8, "writes_memory": True},
        {"channels": 256, "kernel_size": 5, "dilation": 2, "reads_memory": True},
    ],
}


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    torch.manual_seed(0)
    card = replace(ModelFile.read(get_bundled_models()["vqccm-keywords"]).card, heads=[])
    network = build_network("vqccm", "live", len(card.labels), OPTIONS)
    path = tmp_path_factory.mktemp("weights") / "model.livecls"
    package_network(network, replace(card, network=OPTIONS)).write(path)
    return path


def compute_probabilities(engine):
    return engine.create_stepper()(load_demo_audio()[: 40 * 1280])["main"]


def test_stored_graphs_contain_no_layer_filters(model_path):
    file = ModelFile.read(model_path)
    assert file.card.network == OPTIONS

    def list_shapes(graph):
        return [tuple(tensor.dims) for tensor in onnx.load_from_string(graph).graph.initializer]

    filter_shapes = {(256, 8 * 40), (256, 5 * 256)}
    assert filter_shapes <= set(list_shapes(build_standalone_graph(file)))
    assert filter_shapes.isdisjoint(list_shapes(file.graph))
    assert len(file.weight_graph) < len(file.weights) / 20


def test_standalone_graph_is_valid_and_gives_identical_output(model_path):
    file = ModelFile.read(model_path)
    graph = build_standalone_graph(file)
    onnx.checker.check_model(graph, full_check=True)
    expected = compute_probabilities(OnnxEngine(file))
    actual = compute_probabilities(OnnxEngine(ModelFile(file.card, graph)))
    np.testing.assert_array_equal(actual, expected)


def test_both_engines_read_the_same_stored_weights(model_path):
    file = ModelFile.read(model_path)
    tensors = safetensors.numpy.load(file.weights)
    tensors["convs.1.amplitude"] = -tensors["convs.1.amplitude"]
    edited_file = dataclasses.replace(file, weights=safetensors.numpy.save(tensors))
    actual = compute_probabilities(OnnxEngine(edited_file))
    expected = compute_probabilities(TorchEngine(edited_file, "cpu"))
    np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert np.abs(actual - compute_probabilities(OnnxEngine(file))).max() > 1e-2


def test_damaged_members_raise_model_error(model_path):
    file = ModelFile.read(model_path)
    other_weights = ModelFile.read(get_bundled_models()["coscov-keywords"]).weights
    for changes, expected_message in (
        ({"weights": b"invalid"}, "weights of .* do not match"),
        ({"weights": file.weights[:-100_000]}, "weights of .* do not match"),
        ({"weights": other_weights}, "weights of .* do not match"),
        ({"weight_graph": b"invalid"}, "cannot load"),
        ({"weight_graph": b""}, "cannot load"),
    ):
        with pytest.raises(ModelError, match=expected_message):
            OnnxEngine(dataclasses.replace(file, **changes))


def test_inference_and_export_need_only_the_base_install(model_path, tmp_path):
    script = f"""
import runpy, sys
sys.modules.update(torch=None, safetensors=None, onnx=None)
sys.argv[1:] = ["export", "--model", {str(model_path)!r}, "--out", {str(tmp_path)!r}]
runpy.run_module("livecls", run_name="__main__")
"""
    subprocess.run([sys.executable, "-c", script], check=True)
    subprocess.run([sys.executable, tmp_path / "example.py"], check=True)
