"""VQCCM's `live` preset: a causal form of the paper's cosine layers, codebook and memory."""

import torch
from torch import Tensor, nn

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.model_format.network_options import LayerTable
from livecls.models.layers import FRAME_SAMPLES, TrailingMean, normalize_log_power
from livecls.models.network import BackboneNetwork
from livecls.models.state import StreamingState
from livecls.models.vqccm.cosine import CosineConv
from livecls.models.vqccm.filterbank import CosineFilterbank
from livecls.models.vqccm.layer_table import DEFAULT_LAYERS, parse_layer_table
from livecls.models.vqccm.memory import MemoryReader, MemoryWriter
from livecls.models.vqccm.quantizer import PairQuantizer

FIRST_LAYER_NUMBER = 2  # In layer names. Layer 1 is the filterbank.


class LiveVqccm(BackboneNetwork):
    """Streaming VQCCM over `bands` learned filters.

    `codebook` and `memory` are sizes; with both 0 this is CosCovNN. `layers` has one row per
    convolution, and `width` multiplies their channel counts. Embeddings are averaged over
    `pooled_hops` hops, and logits over `averaged_hops`. `linear_head` replaces the cosine head.
    """

    rate_hz, hop_samples = RATE_HZ, HOP_SAMPLES

    def __init__(
        self,
        class_count: int,
        *,
        bands: int = 40,
        codebook: int = 64,
        memory: int = 32,
        dropout: float = 0.05,
        width: float = 1.0,
        averaged_hops: int = 1,
        layers: LayerTable = DEFAULT_LAYERS,
        pooled_hops: int = 1,
        linear_head: bool = False,
    ) -> None:
        super().__init__()
        layer_configs = parse_layer_table(layers, bands=bands, width=width, memory=memory)
        self.dropout = dropout
        self.filterbank = CosineFilterbank(bands)
        self.quantiser = PairQuantizer(codebook, channels=bands) if codebook else None
        self.first_memory = nn.Parameter(torch.zeros(memory))
        self.convs = nn.ModuleList()
        self.readers, self.writers = nn.ModuleDict(), nn.ModuleDict()
        channels = bands
        for index, layer in enumerate(layer_configs, start=FIRST_LAYER_NUMBER):
            name = f"layer{index}"
            self.convs.append(
                CosineConv(
                    name,
                    channels,
                    layer.channels,
                    kernel_size=layer.kernel_size,
                    stride=layer.stride,
                    dilation=layer.dilation,
                )
            )
            channels = layer.channels
            if memory and layer.reads_memory:
                self.readers[name] = MemoryReader(channels, memory)
            if memory and layer.writes_memory:
                self.writers[name] = MemoryWriter(
                    f"memory{index}", channels, memory, frames_per_hop=layer.frames_per_hop
                )
        self.embedding_size = channels
        self.pool = TrailingMean("pool", channels, hops=pooled_hops)
        self.head = (
            nn.Linear(channels, class_count)
            if linear_head
            else CosineConv("head", channels, class_count, kernel_size=2, batch_norm=False)
        )
        self.average = TrailingMean("average", class_count, hops=averaged_hops)
        # The receptive field of the filterbank, the head and the moving averages.
        context_hops = (0 if linear_head else 1) + (pooled_hops - 1) + (averaged_hops - 1)
        receptive_samples = 2 * FRAME_SAMPLES + context_hops * self.hop_samples
        stride_samples = FRAME_SAMPLES
        for layer in layer_configs:
            receptive_samples += (layer.kernel_size - 1) * layer.dilation * stride_samples
            stride_samples *= layer.stride
        self.window_s = receptive_samples / RATE_HZ

    def extract_features(self, audio: Tensor, state: StreamingState) -> Tensor:
        return normalize_log_power(self.filterbank(audio, state), self.quantiser)

    def compute_embeddings(self, frames: Tensor, state: StreamingState) -> Tensor:
        embeddings: Tensor = self.pool(self.compute_layer_outputs(frames, state)[-1], state)
        return embeddings

    def apply_primary_head(self, embeddings: Tensor, state: StreamingState) -> Tensor:
        head = self.head
        hop_logits = head(embeddings) if isinstance(head, nn.Linear) else head(embeddings, state)
        logits: Tensor = self.average(hop_logits, state)
        return logits

    def compute_layer_outputs(self, frames: Tensor, state: StreamingState) -> list[Tensor]:
        """Return each backbone layer's output (..., time, channels), at that layer's frame rate."""
        memory: Tensor = self.first_memory
        outputs = []
        for conv in self.convs:
            assert isinstance(conv, CosineConv)
            filtered = self._drop_channels(torch.relu(conv(frames, state)))
            frames = frames + filtered if conv.preserves_shape else filtered
            if conv.name in self.readers:
                frames = self.readers[conv.name](frames, memory)
            if conv.name in self.writers:
                memory = memory + self.writers[conv.name](frames, state)
            outputs.append(frames)
        return outputs

    def _drop_channels(self, frames: Tensor) -> Tensor:
        if not self.training or not self.dropout:
            return frames
        return frames * nn.functional.dropout(torch.ones_like(frames[..., :1, :]), self.dropout)
