"""The GPU inference engine, which uses torch and keeps the streaming state on the device."""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from livecls.audio.samples import Samples
from livecls.errors import SettingsError
from livecls.inference.batched_stepper import BatchedStepper
from livecls.inference.protocols import HeadOutputs
from livecls.inference.step import CalibratedStep
from livecls.model_format.archive import ModelFile

_WARM_UP_STEPS = 3
_MAX_GRAPH_REPLAYS = 6  # The maximum number of hops that a live stream defers.
_GRAPH_CAPTURE_LOCK = threading.Lock()  # A process can capture only one CUDA graph at a time.
_BATCH_LOCK = threading.Lock()  # cuDNN flags are process-wide, and each step restores them.


def get_usable_device(name: str) -> torch.device:
    """Return the torch device `name`. Raise `SettingsError` if it cannot run a test operation."""
    device = torch.device(name)
    if not getattr(torch, device.type).is_available():
        raise SettingsError(
            f"torch {torch.__version__} finds no usable {name} device. "
            f"Install a build of torch with {device.type}, or use --compute cpu."
        )
    try:  # A listed GPU may be out of memory, in exclusive use or unsupported.
        torch.ones(2, device=device).sum().item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise SettingsError(f"Cannot use {name} ({cause}). Use --compute cpu.") from error
    return device


class TorchEngine:
    """Loads a network's weights onto the torch device named `device`."""

    def __init__(self, file: ModelFile, device: str) -> None:
        self.name, self._device = f"torch {device}", get_usable_device(device)
        self._step, self._hop_samples = CalibratedStep(file).to(self._device), file.card.hop_samples

    def create_stepper(self) -> "TorchStepper":
        return TorchStepper(self._step, self._hop_samples, self._device)

    def create_batched_stepper(self) -> BatchedStepper[Tensor]:
        """Return a stepper that keeps the state of many streams on the device."""
        return BatchedStepper(self._create_batch_state, self._compute_batch_step)

    def _create_batch_state(self, stream_count: int) -> dict[str, Tensor]:
        _, state = self._compute_batch_step(np.zeros((1, self._hop_samples), np.float32), {})
        return {
            name: tensor.new_zeros(stream_count, *tensor.shape[1:])
            for name, tensor in state.items()
        }

    def _compute_batch_step(
        self, audio: Samples, state: dict[str, Tensor]
    ) -> tuple[HeadOutputs, dict[str, Tensor]]:
        device_audio = torch.tensor(audio, device=self._device)
        with _BATCH_LOCK, _disable_tf32():
            outputs, next_state = self._step.compute_outputs(device_audio, state)
        arrays = (output.cpu().numpy() for output in outputs)
        return dict(zip(self._step.head_names, arrays, strict=True)), next_state


class TorchStepper:
    """Runs single-hop steps on preallocated buffers and, on CUDA, as a captured graph."""

    def __init__(self, step: CalibratedStep, hop_samples: int, device: torch.device) -> None:
        self._step, self._hop_samples, self._is_cuda = step, hop_samples, device.type == "cuda"
        self.audio = torch.zeros(hop_samples, device=device)
        self.outputs, next_state = self._compute_step(self.audio, {})
        self.state = {name: torch.zeros_like(tensor) for name, tensor in next_state.items()}
        self._host_input = torch.zeros(hop_samples, pin_memory=self._is_cuda)
        self._host_outputs = [
            torch.zeros(tensor.shape, pin_memory=self._is_cuda) for tensor in self.outputs
        ]

    def __call__(self, audio: Samples) -> HeadOutputs:
        if len(audio) == self._hop_samples:
            self._host_input.numpy()[:] = audio
            self.audio.copy_(self._host_input, non_blocking=self._is_cuda)
            self._run_one_hop()
            outputs = _copy_tensors(self.outputs, self._host_outputs)
        elif self._is_cuda and len(audio) <= _MAX_GRAPH_REPLAYS * self._hop_samples:
            steps = [self(hop) for hop in audio.reshape(-1, self._hop_samples)]
            return {name: np.concatenate([step[name] for step in steps]) for name in steps[0]}
        else:
            outputs = self._advance_state(torch.tensor(audio, device=self.audio.device))
        return {
            name: output.cpu().numpy().copy()
            for name, output in zip(self._step.head_names, outputs, strict=True)
        }

    def reset(self) -> None:
        for tensor in self.state.values():
            tensor.zero_()

    def _compute_step(
        self, audio: Tensor, state: dict[str, Tensor]
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        with _disable_tf32():
            return self._step.forward(audio, state)

    def _advance_state(self, audio: Tensor) -> list[Tensor]:
        outputs, next_state = self._compute_step(audio, self.state)
        for name, tensor in self.state.items():
            tensor.copy_(next_state[name])
        return outputs

    @cached_property
    def _run_one_hop(self) -> Callable[[], object]:
        def run_step() -> None:
            _copy_tensors(self._advance_state(self.audio), self.outputs)

        if not self._is_cuda:
            return run_step
        # CUDA libraries initialize on first use, which cannot be captured, so warm them up first.
        # Neither the warm-up nor the capture, which executes no kernel, modifies the state.
        with _GRAPH_CAPTURE_LOCK:
            capture_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
            capture_stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(capture_stream):
                for _ in range(_WARM_UP_STEPS):
                    self._compute_step(self.audio, self.state)
            torch.cuda.current_stream().wait_stream(capture_stream)
            with torch.cuda.graph(graph, stream=capture_stream, capture_error_mode="thread_local"):
                run_step()
        return graph.replay


def _disable_tf32() -> AbstractContextManager[object]:
    """TF32 has a 10-bit mantissa, which would make the results differ from the CPU's."""
    return torch.backends.cudnn.flags(enabled=True, allow_tf32=False)


def _copy_tensors(sources: list[Tensor], destinations: list[Tensor]) -> list[Tensor]:
    return [
        destination.copy_(source) for source, destination in zip(sources, destinations, strict=True)
    ]
