"""Streaming behavior of the networks and their layers."""

import pytest
import torch
from helpers import load_demo_audio

from livecls.datasets.recipe_datasets import read_recipe
from livecls.models.layers import TrailingMean
from livecls.models.registry import build_network
from livecls.models.state import StreamingState
from livecls.models.vqccm.cosine import CosineConv
from livecls.models.vqccm.quantizer import PairQuantizer


@pytest.mark.parametrize("hops_per_chunk", [1, 3, 16])
@pytest.mark.parametrize("preset", ["live", "paper"])
@pytest.mark.parametrize("architecture", ["vqccm", "coscov", "bcnn"])
@torch.no_grad()
def test_logits_are_independent_of_chunk_size(architecture, preset, hops_per_chunk):
    torch.manual_seed(0)
    # In float32, rounding error can change a codeword and cause a discontinuous difference.
    dtype, hop_count = (torch.float64, 48) if preset == "live" else (torch.float32, 10)
    network = build_network(architecture, preset, 12, {}).eval().to(dtype)
    audio = torch.from_numpy(load_demo_audio()[-hop_count * network.hop_samples :]).to(dtype)
    state, chunk_logits = {}, []
    for chunk in audio.split(hops_per_chunk * network.hop_samples):
        logits, state = network(chunk, state)
        chunk_logits.append(logits)
    torch.testing.assert_close(torch.cat(chunk_logits), network(audio, {})[0], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("averaged_hops", [1, 10])
@pytest.mark.parametrize(
    ("architecture", "options"),
    [
        ("coscov", {}),
        ("coscov", {"layers": read_recipe("vqccm-keywords")[0]["network"]["layers"]}),
        ("bcnn", {}),
    ],
)
def test_window_s_equals_measured_receptive_field(architecture, options, averaged_hops):
    torch.manual_seed(0)
    options = options | {"averaged_hops": averaged_hops}
    network = build_network(architecture, "live", 12, options).eval()
    audio = torch.randn(50 * network.hop_samples, requires_grad=True)
    network(audio, {})[0][-1].sum().backward()
    receptive_field_s = (len(audio) - int(audio.grad.nonzero()[0])) / network.rate_hz
    assert receptive_field_s == pytest.approx(network.window_s, abs=1e-3)


@pytest.mark.parametrize("channels", [3, 200])
def test_trailing_mean_is_causal_moving_average(channels):
    frames = torch.randn(9, channels)
    means = TrailingMean("mean", channels, hops=4)(frames, StreamingState({}))
    torch.testing.assert_close(means[3:], frames.unfold(0, 4, 1).mean(-1))


def test_cosine_conv_is_causal_convolution_with_two_parameters_per_filter():
    layer = CosineConv("layer", 3, 4, kernel_size=5, dilation=2, batch_norm=False)
    frames = torch.randn(20, 3)
    padded, weight = torch.nn.functional.pad(frames.T, (8, 0)), layer.compute_filters()
    expected = torch.nn.functional.conv1d(padded, weight.transpose(1, 2), dilation=2)
    torch.testing.assert_close(layer(frames, StreamingState({})), expected.T)
    assert sum(parameter.numel() for parameter in layer.parameters()) == 2 * 3 * 4


def test_pair_quantizer_returns_nearest_codeword_within_grid_resolution():
    torch.manual_seed(0)
    quantizer, pairs = PairQuantizer(64, channels=2).eval(), torch.randn(500, 2).clamp(-4, 4)
    quantized, codebook = quantizer(pairs), quantizer.codebook.detach()
    assert (quantized[:, None] == codebook).all(-1).any(-1).all()
    excess_distance = (quantized - pairs).norm(dim=1) - torch.cdist(pairs, codebook).amin(1)
    assert excess_distance.max() < 0.09
