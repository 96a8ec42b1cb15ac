"""Parity of the ONNX and torch engines, and compute device selection."""

import numpy as np
import pytest
import torch
from helpers import TORCH_DEVICES, generate_noise_floor, load_demo_audio

from livecls.errors import SettingsError
from livecls.inference.factory import open_engine
from livecls.inference.onnx_engine import OnnxEngine
from livecls.inference.torch_engine import TorchEngine
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import Card
from livecls.model_format.lookup import get_bundled_models
from livecls.models.registry import build_network
from livecls.training.packaging import package_network

NETWORK_MODEL_NAMES = [name for name in get_bundled_models() if "asnet" not in name]


@pytest.fixture
def keyword_model_file():
    return ModelFile.read(get_bundled_models()["vqccm-keywords"])


def compute_engine_differences(file, device, *, hop_count):
    """Return the maximum absolute difference between ONNX and torch probabilities at each hop."""
    hop_samples = file.card.hop_samples
    silence = np.zeros_like(generate_noise_floor(0.8))
    audio = np.concatenate((silence, load_demo_audio()))[: hop_count * hop_samples]
    chunks = np.split(audio, hop_samples * np.cumsum([1, 1, 1, 7] * (hop_count // 10))[:-1])
    engines = OnnxEngine(file), TorchEngine(file, device)
    onnx_output, torch_output = (
        np.concatenate([outputs["main"] for outputs in map(engine.create_stepper(), chunks)])
        for engine in engines
    )
    return np.abs(onnx_output - torch_output).max(axis=1)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("name", NETWORK_MODEL_NAMES)
def test_onnx_matches_torch_for_bundled_models(name, device):
    file = ModelFile.read(get_bundled_models()[name])
    differences = compute_engine_differences(file, device, hop_count=300)
    # Rounding error at a codeword boundary can change the code, and the next second of output.
    assert np.quantile(differences, 0.8) < 1e-5
    assert differences.max() < (0.02 if file.card.architecture == "vqccm" else 1e-3)


@pytest.mark.parametrize("device", TORCH_DEVICES)
@pytest.mark.parametrize("architecture", ["vqccm", "bcnn"])
def test_onnx_matches_torch_for_paper_presets(architecture, device):
    torch.manual_seed(0)
    network = build_network(architecture, "paper", 3, {"seconds": 2})
    card = Card(
        name="untrained",
        architecture=architecture,
        preset="paper",
        network={"seconds": 2},
        labels=["a", "b", "c"],
        rate_hz=network.rate_hz,
        hop_samples=network.hop_samples,
        window_s=2,
        warm_up_s=0,
        thresholds=[0.5] * 9,
    )
    file = package_network(network, card)
    assert compute_engine_differences(file, device, hop_count=20).max() < 1e-4


@pytest.mark.parametrize("device", TORCH_DEVICES)
def test_torch_stepper_reuses_buffers_and_reset_clears_state(keyword_model_file, device):
    stepper = TorchEngine(keyword_model_file, device).create_stepper()
    hops = np.split(load_demo_audio()[: 30 * keyword_model_file.card.hop_samples], 30)

    def get_memory_snapshot():
        tensors = stepper.audio, *stepper.outputs, *stepper.state.values()
        assert {tensor.device.type for tensor in tensors} == {device}
        allocation_count = torch.cuda.memory_stats().get("allocation.all.allocated")
        return [tensor.data_ptr() for tensor in tensors], allocation_count

    expected, initial_snapshot = list(map(stepper, hops)), get_memory_snapshot()
    stepper.reset()
    np.testing.assert_equal(list(map(stepper, hops)), expected)
    assert get_memory_snapshot() == initial_snapshot
    assert not np.array_equal(expected[0]["main"], expected[-1]["main"])


def test_gpu_runtime_error_becomes_one_line_settings_error(keyword_model_file, monkeypatch):
    def raise_out_of_memory(*_, **__):
        raise RuntimeError("out of memory\nfurther diagnostics")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch, "ones", raise_out_of_memory)
    with pytest.raises(SettingsError, match=r"\(out of memory\). Use --compute cpu"):
        open_engine(keyword_model_file, "cuda")


def test_without_gpu_cuda_raises_and_auto_selects_cpu(keyword_model_file, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)  # On a machine with one too.
    with pytest.raises(SettingsError, match="--compute cpu"):
        open_engine(keyword_model_file, "cuda")
    assert open_engine(keyword_model_file, "auto").name == "onnx cpu"
