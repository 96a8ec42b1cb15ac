"""The state of a streaming network: the left context of each causal layer."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional


class StreamingState:
    """Reads `previous_state` during one step and collects `next_state`, both keyed by layer name.

    A missing entry is treated as zeros. Tensors are (..., time, channels): with channels last,
    a convolution is a single matrix product.
    """

    def __init__(self, previous_state: Mapping[str, Tensor]) -> None:
        self._previous_state = previous_state
        self.next_state: dict[str, Tensor] = {}

    def prepend_context(self, name: str, frames: Tensor, *, context_length: int) -> Tensor:
        """Return (..., context_length + time, channels), and save the context for the next step."""
        if not context_length:
            return frames
        context = self._previous_state.get(name)
        if context is None:
            padded = functional.pad(frames, (0, 0, context_length, 0))
        else:
            padded = torch.cat((context, frames), dim=-2)
        # Gather is faster than Slice in ONNX Runtime.
        context_indices = torch.arange(context_length, device=frames.device) + frames.shape[-2]
        self.next_state[name] = padded.detach().index_select(frames.dim() - 2, context_indices)
        return padded

    def extract_windows(
        self, name: str, frames: Tensor, *, kernel_size: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        """Unfold `frames` into causal windows: (..., time / stride, kernel_size * channels)."""
        receptive_field = (kernel_size - 1) * dilation + 1
        if kernel_size == receptive_field == stride:  # Non-overlapping windows need no context.
            return frames.reshape(*frames.shape[:-2], -1, kernel_size * int(frames.shape[-1]))
        start_indices = torch.arange(0, frames.shape[-2], stride, device=frames.device)
        tap_offsets = torch.arange(0, receptive_field, dilation, device=frames.device)
        tap_indices = start_indices[:, None] + tap_offsets
        padded = self.prepend_context(name, frames, context_length=receptive_field - stride)
        windows = padded.index_select(frames.dim() - 2, tap_indices.reshape(-1))
        return windows.reshape(*frames.shape[:-2], -1, kernel_size * int(frames.shape[-1]))


class InitialState(StreamingState):
    """The state at the start of a stream, for training. It collects no next state.

    It slices where `StreamingState` gathers, since the gradient of a gather is a slow scatter.
    """

    def __init__(self) -> None:
        super().__init__({})

    def prepend_context(self, name: str, frames: Tensor, *, context_length: int) -> Tensor:
        return functional.pad(frames, (0, 0, context_length, 0)) if context_length else frames

    def extract_windows(
        self, name: str, frames: Tensor, *, kernel_size: int, stride: int = 1, dilation: int = 1
    ) -> Tensor:
        context_length = (kernel_size - 1) * dilation + 1 - stride
        padded = self.prepend_context(name, frames, context_length=context_length)
        span = frames.shape[-2] - stride + 1
        starts = range(0, kernel_size * dilation, dilation)
        return torch.cat([padded[..., start : start + span : stride, :] for start in starts], -1)
