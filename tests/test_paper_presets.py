"""The `paper` presets match the published architectures."""

import librosa
import numpy as np
import pytest
import torch
from helpers import RATE_HZ, load_demo_audio
from torch.nn import functional

from livecls.datasets.corpus import Clip
from livecls.models.bcnn.bead import Bead
from livecls.models.bcnn.mel import LogMelSpectrogram
from livecls.models.layers import POWER_FLOOR
from livecls.models.registry import build_network
from livecls.models.vqccm.fast_convolution import is_cpu_batch
from livecls.models.vqccm.paper import ClipConv
from livecls.models.vqccm.quantizer import KMeansQuantizer
from livecls.training.job import apply_recipe_defaults
from livecls.training.optimizer import create_optimizer

KERNEL_SIZES = (100, 50, 12, 6, 3)


def build_paper_network(architecture, **options):
    torch.manual_seed(0)
    return build_network(architecture, "paper", 10, options).eval()


def count_parameters(architecture, **options):
    network = build_paper_network(architecture, **options)
    return sum(parameter.numel() for parameter in network.parameters())


def test_parameter_counts_match_paper():
    filter_counts = np.array([1, 32, 64, 128, 256]) * [32, 64, 128, 256, 10]
    assert count_parameters("coscov") == 2 * filter_counts.sum() == 91_200
    assert count_parameters("coscov", plain=True) == filter_counts @ KERNEL_SIZES == 408_192


def test_coscovnn_matches_reference_implementation():
    network = build_paper_network("coscov")
    clip = torch.from_numpy(load_demo_audio()[RATE_HZ : 2 * RATE_HZ])[None]
    features, pool_sizes = clip[:, None], (10, 8, 4, 4, 0)
    for conv, kernel_size, pool_size in zip(network.convs, KERNEL_SIZES, pool_sizes, strict=True):
        amplitude = conv.scale * conv.bank.amplitude[..., None]
        weight = amplitude * torch.cos(conv.bank.frequency[..., None] * torch.arange(kernel_size))
        padded = functional.pad(features, ((kernel_size - 1) // 2, kernel_size // 2))
        features = functional.conv1d(padded, weight)
        if pool_size:
            features = functional.max_pool1d(torch.tanh(features), pool_size)
    expected = features.mean(-1)
    torch.testing.assert_close(network.compute_clip_logits(clip), expected, atol=1e-4, rtol=1e-4)


def test_codebook_and_memory_options_set_sizes_and_zero_disables_them():
    assert build_paper_network("vqccm", codebook=512).quantiser.codebook.shape == (512, 1600)
    assert build_paper_network("vqccm", codebook=0).quantiser is None
    assert count_parameters("vqccm", memory=0, codebook=0) == 91_200
    network = build_paper_network("vqccm", memory=500, codebook=0)
    network.compute_clip_logits(torch.randn(1, RATE_HZ)).sum().backward()
    assert network.first_memory.shape == (500,)
    assert all(parameter.grad.any() for parameter in network.parameters())


def create_initialized_quantizer(codewords):
    quantizer = KMeansQuantizer(len(codewords), codeword_length=codewords.shape[1])
    quantizer.load_state_dict({"codebook": codewords, "started": torch.tensor(True)})
    return quantizer


def test_quantizer_matches_equation_7_and_commitment_term_of_equation_10():
    torch.manual_seed(0)
    codebook, features = torch.randn(8, 5), torch.randn(2, 16, 5, requires_grad=True)
    quantizer = create_initialized_quantizer(codebook)
    quantized = quantizer(features)
    torch.testing.assert_close(quantized, codebook[torch.cdist(features, codebook).argmin(-1)])
    squared_norms = (quantized - features).square().sum(-1)
    torch.testing.assert_close(quantizer.loss, 0.25 / 5 * squared_norms.mean())
    assert (torch.autograd.grad(quantized.sum(), features)[0] == 1).all()


def test_codebook_is_initialized_with_cluster_means():
    torch.manual_seed(0)
    clusters = torch.randn(2, 50, 3) + torch.tensor([-10.0, 10.0])[:, None, None]
    expected = clusters.mean(1, keepdim=True).expand_as(clusters)
    torch.testing.assert_close(KMeansQuantizer(2, codeword_length=3)(clusters), expected)


def test_codewords_follow_their_vectors_and_dead_codes_restart():
    torch.manual_seed(0)
    quantizer = create_initialized_quantizer(torch.tensor([[0.0], [100.0]]))
    vectors = torch.tensor([[1.0], [3.0]]).repeat(8, 1)
    for _ in range(20):
        quantizer(vectors)
    assert quantizer.codebook.flatten().tolist() == pytest.approx([2, 100], abs=0.01)
    for _ in range(200):
        quantizer(vectors)
    assert sorted(quantizer.codebook.flatten().tolist()) == pytest.approx([1, 3], abs=0.01)


def test_evaluation_does_not_change_the_codebook():
    quantizer = create_initialized_quantizer(torch.eye(3)).eval()
    quantizer(torch.rand(10, 3))
    assert torch.equal(quantizer.codebook, torch.eye(3))


def test_weights_without_cluster_sizes_load():
    weights = build_paper_network("vqccm").state_dict()
    del weights["quantiser.cluster_sizes"]
    network = build_network("vqccm", "paper", 10, {})
    network.load_state_dict(weights)
    assert torch.equal(network.quantiser.codebook, weights["quantiser.codebook"])


def test_only_the_memory_linear_layers_train_at_the_lower_rate():
    values = {"architecture": "vqccm", "preset": "paper", "task": "sounds"}
    recipe = apply_recipe_defaults(values, [Clip("a", np.zeros(RATE_HZ), 0, 0)], origin="test")
    network = build_paper_network("vqccm")
    actual = {
        parameter
        for group in create_optimizer(network, recipe.training).param_groups
        for parameter in group["params"]
        if group["lr"] == pytest.approx(0.001)
    }
    memory_layers = (*network.readers, *network.writers)
    assert actual == {tensor for layer in memory_layers for tensor in layer.linear.parameters()}


@pytest.mark.parametrize(("in_channels", "kernel_size"), [(1, 100), (4, 100), (8, 50), (8, 12)])
def test_large_batch_convolution_matches_per_clip_values_and_gradients(in_channels, kernel_size):
    torch.manual_seed(0)
    conv = ClipConv(in_channels, 6, kernel_size=kernel_size, plain=True)
    features = torch.randn(17, in_channels, 1, 1003, requires_grad=in_channels > 1)
    assert is_cpu_batch(features) and not is_cpu_batch(features[:1])
    inputs = [tensor for tensor in (conv.bank.weight, features) if tensor.requires_grad]
    outputs = conv(features, 4), torch.cat([conv(clip, 4) for clip in features.split(1)])
    output_gradient = torch.randn(outputs[0].shape)
    actual, expected = (
        (output, *torch.autograd.grad(output, inputs, output_gradient)) for output in outputs
    )
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("architecture", "window_s"), [("vqccm", 1), ("vqccm", 3), ("bcnn", 4)])
@torch.no_grad()
def test_streaming_logits_equal_clip_logits_of_last_window(architecture, window_s):
    network = build_paper_network(architecture, seconds=window_s)
    window_samples = window_s * network.rate_hz
    audio = torch.from_numpy(load_demo_audio()[: window_samples + 2 * network.hop_samples])
    expected = network.compute_clip_logits(audio[None, -window_samples:])
    torch.testing.assert_close(network(audio, {})[0][-1:], expected, atol=1e-4, rtol=1e-4)


def test_bead_matches_table_1():
    torch.manual_seed(0)
    bead = Bead("bead", 3, 8, bottleneck_channels=2, batch_norm=False)
    inputs = torch.randn(1, 3, 9, 7)

    def apply_conv(features, block, kernel_size):
        assert block.weight.shape[2:] == (kernel_size, kernel_size)
        return functional.conv2d(features, block.weight, block.bias, padding="same").relu()

    def apply_layer(one_based_index, features, kernel_size):
        layer = bead.layers[one_based_index - 1]
        if kernel_size == "max":
            pooled = functional.max_pool2d(features, 3, stride=1, padding=1)
            return apply_conv(pooled, layer.entry, 1)
        return apply_conv(apply_conv(features, layer.entry, 1), layer.wide, kernel_size)

    concat1 = torch.cat((apply_layer(1, inputs, 3), apply_layer(2, inputs, 5)), 1)
    concat2 = torch.cat((apply_layer(3, inputs, "max"), apply_layer(5, concat1, 3)), 1)
    expected = torch.cat((apply_layer(4, concat1, 5), apply_layer(6, concat2, "max")), 1)
    torch.testing.assert_close(bead(inputs, None), expected)


def test_bcnn_network_and_recipe_defaults_match_paper():
    network = build_paper_network("bcnn", seconds=4)
    assert network.rate_hz == 8000 and len(network.beads) == 4
    assert network.compute_spectrogram_image(torch.randn(2, 32_000)).shape == (2, 96, 96)
    assert not any(isinstance(module, torch.nn.BatchNorm2d) for module in network.modules())
    values = {"architecture": "bcnn", "preset": "paper", "task": "sounds"}
    recipe = apply_recipe_defaults(values, [Clip("a", np.zeros(4 * RATE_HZ), 0, 0)], origin="test")
    assert (recipe.training.optimiser, recipe.training.augment) == ("adadelta", False)
    assert recipe.network == {"seconds": 4}


@pytest.mark.parametrize("training", [False, True])
def test_log_mel_spectrogram_matches_librosa(training):
    audio = load_demo_audio()[: 3 * RATE_HZ]
    mel = LogMelSpectrogram(rate_hz=RATE_HZ, fft_size=320, band_count=32, min_hz=50)
    power = librosa.feature.melspectrogram(
        y=audio,
        sr=RATE_HZ,
        n_fft=320,
        hop_length=160,
        center=False,
        n_mels=32,
        fmin=50,
        htk=True,
        norm=None,
    )
    actual = mel.train(training)(torch.from_numpy(audio).unfold(0, 320, 160))
    np.testing.assert_allclose(actual, np.log1p(power.T / 160**2 / POWER_FLOOR), atol=0.02)
