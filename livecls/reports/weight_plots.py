"""Plots of learned parameters: cosine filters, codebook usage and BCNN bead weights."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from livecls.audio.samples import RATE_HZ, Resampler
from livecls.datasets.corpus import Clip
from livecls.inference.step import load_network
from livecls.model_format.archive import ModelFile
from livecls.models.bcnn.bead import Bead, ConvBlock
from livecls.models.network import Network, WindowedNetwork
from livecls.models.vqccm.cosine import CosineFilters
from livecls.models.vqccm.filterbank import CosineFilterbank
from livecls.models.vqccm.quantizer import Quantizer
from livecls.reports.plots import Plot, create_figure

_FILTERS_PER_LAYER, _MAX_PLOTTED_LAYERS = 8, 5
_CODEBOOK_CLIP_COUNT, _CODEBOOK_CLIP_DURATION_S = 100, 2


@torch.no_grad()
def create_weight_plots(model_file: ModelFile, clips: Sequence[Clip]) -> Iterator[Plot]:
    """Yield the plots that apply to the architecture. Codebook usage is measured on `clips`."""
    if not model_file.weights:
        return
    network = load_network(model_file)
    modules = list(network.modules())
    if any(isinstance(module, CosineFilters) for module in modules):
        yield _plot_cosine_filters(network)
    for module in modules:
        if isinstance(module, Quantizer) and clips:
            yield _plot_codebook_usage(network, module, clips)
    if beads := [module for module in modules if isinstance(module, Bead)]:
        yield _plot_feature_reuse(beads)


def _plot_cosine_filters(network: Network) -> Plot:
    layers = []
    for name, module in network.named_modules():
        if isinstance(module, CosineFilterbank):
            kernels = module.compute_filters()[:, : len(module.band)].T
            layers.append((kernels, module.frequency[module.band]))
        elif isinstance(module, CosineFilters) and name.startswith("convs"):
            layers.append((module.compute_filters()[:, :, 0], module.frequency[:, 0]))
    layers = layers[:_MAX_PLOTTED_LAYERS]
    figure = Figure((10.6, 0.9 * len(layers) + 0.3), layout="constrained")
    grid = figure.subplots(len(layers), _FILTERS_PER_LAYER)
    # A `paper` network first pools its window down to the sample count of one second.
    rate_hz = network.rate_hz / (network.window_s if isinstance(network, WindowedNetwork) else 1)
    for layer_index, (row, (kernels, frequencies)) in enumerate(zip(grid, layers, strict=True)):
        ranks = torch.linspace(0, len(kernels) - 1, _FILTERS_PER_LAYER).long()
        style = ".-" if kernels.shape[1] < 20 else "-"
        for axes, filter_index in zip(row, frequencies.abs().argsort()[ranks], strict=True):
            axes.plot(kernels[filter_index].numpy(), style, linewidth=0.8)
            y_limit = 1.2 * float(kernels[filter_index].abs().max()) + 1e-9
            axes.set(xticks=[], yticks=[], ylim=(-y_limit, y_limit), frame_on=False)
            angular_frequency = float(frequencies[filter_index].abs())
            frequency_hz = angular_frequency * rate_hz / (2 * math.pi)
            title = f"θ2 = {angular_frequency:.2f}" if layer_index else f"{frequency_hz:.0f} Hz"
            axes.set_title(title, size=8)
        row[0].set_ylabel(f"layer {layer_index + 1}", size=8)
    caption = "Some filters of the first layers, from the lowest frequency to the highest."
    return Plot("Learned cosine filters", caption, figure)


def _plot_codebook_usage(network: Network, quantizer: Quantizer, clips: Sequence[Clip]) -> Plot:
    counts = torch.zeros(len(quantizer.codebook))

    def count_codes(_: object, inputs: tuple[Tensor]) -> None:
        counts.add_(quantizer.assign_codes(inputs[0]).flatten().bincount(minlength=len(counts)))

    with quantizer.register_forward_pre_hook(count_codes):
        for clip in clips[:: max(1, len(clips) // _CODEBOOK_CLIP_COUNT)]:
            samples = clip.get_samples(0, _CODEBOOK_CLIP_DURATION_S * RATE_HZ)
            audio = Resampler(RATE_HZ, network.rate_hz)(samples, last=True)
            network(torch.from_numpy(np.pad(audio, (0, -len(audio) % network.hop_samples))), {})
    fractions = (counts / counts.sum()).sort(descending=True).values
    figure, axes = create_figure(xlabel="codewords, most used first", ylabel="usage, %")
    axes.stairs(100 * fractions.numpy(), fill=True)
    perplexity = float(torch.special.entr(fractions).sum().exp())
    caption = (
        f"{int(counts.count_nonzero())} of {len(counts)} codewords are used on held-out clips, "
        f"with a perplexity of {perplexity:.0f}."
    )
    return Plot("Codebook use", caption, figure)


def _plot_feature_reuse(beads: Sequence[Bead]) -> Plot:
    magnitudes = np.array(
        [[_compute_weight_magnitude(layer) for layer in bead.layers] for bead in beads]
    )
    figure, axes = create_figure(xlabel="layer", ylabel="bead")
    row_count, column_count = magnitudes.shape
    extent = 0.5, column_count + 0.5, row_count + 0.5, 0.5
    image = axes.imshow(magnitudes, extent=extent, aspect="auto")
    axes.set_yticks(range(1, row_count + 1))
    figure.colorbar(image, label="mean |weight| × √inputs")
    return Plot("Feature reuse", "How strongly each layer weights earlier feature maps.", figure)


def _compute_weight_magnitude(layer: torch.nn.Module) -> float:
    """Return mean |weight| × √fan-in, which cancels the 1/√fan-in initialization scale."""
    weights = [module.weight for module in layer.modules() if isinstance(module, ConvBlock)]
    magnitudes = [float(weight.abs().mean()) * weight[0].numel() ** 0.5 for weight in weights]
    return float(np.mean(magnitudes))
