"""One model step for several streams, with the streaming state indexed by stream."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, Self, runtime_checkable

from livecls.audio.samples import Samples
from livecls.inference.protocols import HeadOutputs


class StateArray(Protocol):
    """A torch tensor or NumPy array whose first axis is the stream index."""

    def __getitem__(self, index: Any, /) -> Self: ...

    def __setitem__(self, index: Any, value: Any, /) -> None: ...


class BatchedStepper[Array: StateArray]:
    """Holds the state of many streams where the engine computes. Use it from one thread at a time.

    `create_state(stream_count)` returns zeroed arrays of shape (stream_count, ...), by name.
    `compute_step(audio, state)` maps audio (streams, samples) and the state of those streams to
    probabilities (streams, frames, labels) by head name, and their next state.
    """

    def __init__(
        self,
        create_state: Callable[[int], dict[str, Array]],
        compute_step: Callable[
            [Samples, dict[str, Array]], tuple[HeadOutputs, Mapping[str, Array]]
        ],
    ) -> None:
        self._create_state, self._compute_step = create_state, compute_step
        self._capacity, self._state = 0, create_state(0)

    def reset_stream(self, stream_index: int) -> None:
        """Give `stream_index` the initial state. This must precede its first step."""
        if stream_index >= self._capacity:
            capacity = 2 * stream_index + 1
            state = self._create_state(capacity)
            for name, array in self._state.items():
                state[name][: self._capacity] = array
            self._capacity, self._state = capacity, state
        for array in self._state.values():
            array[stream_index] = 0

    def step_streams(self, stream_indices: Sequence[int], audio: Samples) -> list[HeadOutputs]:
        """Step distinct streams on `audio` (streams, hops * hop_samples). Others are unchanged."""
        indices = list(stream_indices)
        state = {name: array[indices] for name, array in self._state.items()}
        outputs, next_state = self._compute_step(audio, state)
        for name, array in self._state.items():
            array[indices] = next_state[name]
        return [
            {name: probabilities[row] for name, probabilities in outputs.items()}
            for row in range(len(indices))
        ]


@runtime_checkable
class BatchingEngine(Protocol):
    """An `Engine` that can step several streams as one batch."""

    def create_batched_stepper(self) -> BatchedStepper[Any]:
        """Return a stepper with no streams."""
