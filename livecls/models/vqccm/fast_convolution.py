"""Faster equivalents of the `paper` preset's long convolutions, for float32 batches on a CPU.

`padded` is (clips, in_channels, 1, time) and `weight` is (out_channels, in_channels, 1, taps).
"""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_MIN_BATCH_SIZE = 16  # Smaller batches do not amortize the FFT of the weights.
_CHUNK_SIZE = 2  # `conv2d` selects a slow kernel for a single clip.


def is_cpu_batch(features: Tensor) -> bool:
    """Return whether this module's functions are faster than `conv2d` for `features`."""
    if torch.compiler.is_compiling():  # Exported graphs keep `conv2d`.
        return False
    is_float32_cpu = features.is_cpu and not torch.is_autocast_enabled("cpu")
    return is_float32_cpu and len(features) >= _MIN_BATCH_SIZE


def convolve_by_fft(padded: Tensor, weight: Tensor) -> Tensor:
    """Return `conv2d(padded, weight)`, computed by the overlap-save method."""
    overlap = weight.shape[-1] - 1
    fft_size = 1 << (3 * overlap).bit_length()
    stride, output_length = fft_size - overlap, padded.shape[-1] - overlap
    signals = functional.pad(padded[:, :, 0], (0, -output_length % stride))
    blocks = signals.unfold(2, fft_size, stride)
    block_spectra = torch.fft.rfft(blocks).permute(3, 0, 2, 1)  # (bins, clips, blocks, in_channels)
    weight_spectra = torch.fft.rfft(weight[:, :, 0], fft_size).conj().permute(2, 1, 0)
    products = block_spectra.flatten(1, 2).contiguous() @ weight_spectra.contiguous()
    output: Tensor = torch.fft.irfft(products.permute(1, 2, 0), fft_size)[..., :stride]
    frames = output.transpose(1, 2).reshape(len(padded), 1, -1, len(weight))
    return frames[:, :, :output_length].permute(0, 3, 1, 2)


class _PooledWaveformConv(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, padded: Tensor, weight: Tensor, pool_size: int) -> Tensor:
        weight = weight.to(memory_format=torch.channels_last)
        # In chunks, so that the unpooled output stays in the CPU cache.
        results = [
            functional.max_pool2d_with_indices(functional.conv2d(chunk, weight), (1, pool_size))
            for chunk in padded.split(_CHUNK_SIZE)
        ]
        pooled, indices = map(torch.cat, zip(*results, strict=True))
        context.save_for_backward(padded, indices)
        context.kernel_size = weight.shape[-1]
        return pooled

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, Tensor, None]:
        padded, indices = context.saved_tensors
        clip_gradients = [
            functional.embedding_bag(
                clip_indices[:, 0],
                clip.flatten().unfold(0, context.kernel_size, 1),
                mode="sum",
                per_sample_weights=gradient[:, 0],
            )
            for clip, clip_indices, gradient in zip(padded, indices, gradients[0], strict=True)
        ]
        return None, torch.stack(clip_gradients).sum(0)[:, None, None], None


def convolve_and_pool_waveform(padded: Tensor, weight: Tensor, pool_size: int) -> Tensor:
    """Return the max-pooled `conv2d(padded, weight)`. `padded` has one channel and no gradient.

    The backward pass reads only the input windows that pooling selected.
    """
    pooled: Tensor = _PooledWaveformConv.apply(padded, weight, pool_size)
    return pooled
