"""Dynamic batching of the model steps of several sources.

Each source has its own thread, so a stalled source or a blocked observer delays no other. A thread
that finds its model idle steps every stream that is ready at that moment, its own included. Streams
that become ready during that step form the next batch, so a batch never waits to fill.
"""

import threading
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np

from livecls.audio.samples import Samples
from livecls.inference.batched_stepper import BatchedStepper, BatchingEngine
from livecls.inference.protocols import Engine, HeadOutputs, Stepper


class Scheduler:
    """Creates the steppers of several sources. It is thread-safe and has no thread of its own."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        # A batcher lives as long as one of its steppers.
        self._batchers = weakref.WeakValueDictionary[BatchingEngine, "_ModelBatcher"]()

    def create_stepper(self, engine: Engine) -> Stepper:
        """Return a stepper for one stream, batched with the others of `engine` if it can batch."""
        if not isinstance(engine, BatchingEngine):
            return engine.create_stepper()
        with self._lock:
            if (batcher := self._batchers.get(engine)) is None:
                batcher = self._batchers[engine] = _ModelBatcher(engine.create_batched_stepper())
            return _ScheduledStepper(batcher)


@dataclass(slots=True)
class _StepRequest:
    stream_index: int
    audio: Samples
    needs_reset: bool
    outcome: HeadOutputs | Exception | None = None


class _ModelBatcher:
    """Combines concurrent step requests for one model."""

    def __init__(self, stepper: BatchedStepper[Any]) -> None:
        self._stepper, self._condition = stepper, threading.Condition()
        self._ready_requests: list[_StepRequest] = []
        self._is_stepping = False
        self._unused_indices, self._released_indices = count(), deque[int]()

    def allocate_stream_index(self, owner: object) -> int:
        """Return an index that is reused after `owner` is garbage collected."""
        released_indices = self._released_indices
        index = released_indices.pop() if released_indices else next(self._unused_indices)
        weakref.finalize(owner, released_indices.append, index)
        return index

    def run_request(self, request: _StepRequest) -> HeadOutputs:
        """Block until this thread or another has stepped `request`, and return its outputs."""
        with self._condition:
            self._ready_requests.append(request)
        while (outcome := request.outcome) is None:
            with self._condition:
                self._condition.wait_for(
                    lambda: request.outcome is not None or not self._is_stepping
                )
                if request.outcome is not None:
                    continue
                requests, self._ready_requests, self._is_stepping = self._ready_requests, [], True
            try:
                self._step_requests(requests)
            finally:
                with self._condition:
                    self._is_stepping = False
                    self._condition.notify_all()
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _step_requests(self, requests: list[_StepRequest]) -> None:
        """Step one batch per audio length, because padding would corrupt the streaming state."""
        batches = defaultdict[int, list[_StepRequest]](list)
        for request in requests:
            batches[len(request.audio)].append(request)
        for batch in batches.values():
            try:
                for request in batch:
                    if request.needs_reset:
                        self._stepper.reset_stream(request.stream_index)
                outputs = self._stepper.step_streams(
                    [request.stream_index for request in batch],
                    np.stack([request.audio for request in batch]),
                )
            except Exception as error:  # Each requesting thread raises it.
                for request in batch:
                    request.outcome = error
            else:
                for request, stream_outputs in zip(batch, outputs, strict=True):
                    request.outcome = stream_outputs


class _ScheduledStepper:
    """A `Stepper` whose state is one index of a `BatchedStepper`."""

    def __init__(self, batcher: _ModelBatcher) -> None:
        self._batcher, self._stream_index = batcher, batcher.allocate_stream_index(self)
        self._needs_reset = True

    def __call__(self, audio: Samples) -> HeadOutputs:
        request = _StepRequest(self._stream_index, audio, self._needs_reset)
        self._needs_reset = False
        return self._batcher.run_request(request)

    def reset(self) -> None:
        self._needs_reset = True  # Only the stepping thread may modify the shared state.
