"""The buffer, model step and detector of one model on one input.

A step on several hops costs little more than on one. Hops are therefore deferred and batched until
the detector could produce an event, or until their probabilities are read.
"""

import threading

import numpy as np

from livecls.arrays import Probabilities
from livecls.audio.buffers import SampleBuffer
from livecls.audio.samples import NO_SAMPLES, Samples
from livecls.detection.localizer import (
    BufferedHistory,
    DetectionLocalizer,
    compute_history_samples,
)
from livecls.detection.thresholds import Thresholds
from livecls.inference.protocols import Stepper
from livecls.model_format.card import Card
from livecls.runtime.corrector import DetectionCorrector, ExampleFinder, compute_query_samples
from livecls.runtime.results import HopBatch, Result, StreamMetadata

# Large enough to amortize call overhead, and small enough to keep activations in the CPU cache.
_MAX_HOPS_PER_STEP = 64
_MAX_DEFERRAL_S = 0.5


class ModelRunner:
    """Steps a model on preprocessed mono audio at `card.rate_hz`.

    Each `position_s` is the input time at the end of the audio so far. If `thresholds` is None,
    no detector runs. With `find_example`, the user's corrections apply to the detections.
    """

    def __init__(
        self,
        card: Card,
        stepper: Stepper,
        *,
        thresholds: Thresholds | None,
        top_k: int,
        source_id: str | None = None,
        find_example: ExampleFinder | None = None,
    ) -> None:
        self.card, self._stepper, self._head_name = card, stepper, card.primary_head.name
        self._max_deferred_hops = max(1, int(_MAX_DEFERRAL_S / card.hop_s))
        history_samples = compute_history_samples(card) if thresholds else 0
        self._corrector = None
        if thresholds and find_example:
            history_samples = max(history_samples, compute_query_samples(card))
            self._corrector = DetectionCorrector(card, thresholds, find_example)
        self._buffer = SampleBuffer(
            hop_samples=card.hop_samples,
            history_samples=history_samples,
            max_pending_hops=_MAX_HOPS_PER_STEP + self._max_deferred_hops,
        )
        history = BufferedHistory(self._buffer, card.hop_samples)
        self._localizer = thresholds and DetectionLocalizer(
            card, history, thresholds, top_k=top_k, source_id=source_id, corrector=self._corrector
        )
        self._metadata = StreamMetadata(
            card.name, card.labels, card.hop_s, top_k, card.primary_head.is_multi_label, source_id
        )
        self._empty_probabilities = np.zeros((0, len(card.labels)), np.float32)
        self._deferred_batch = HopBatch(self._empty_probabilities)
        self._lock = threading.RLock()  # A result may be read on another thread.
        self._origin_s = self._position_s = 0.0
        self._deferred_hop_count, self._stepped_hop_count, self._next_step_hops = 0, 0, 1

    @property
    def next_step_s(self) -> float:
        """The input time at which the next model step is due."""
        return self._compute_hop_end_s(self._next_step_hops)

    def process_samples(self, samples: Samples, position_s: float) -> Result:
        """Buffer `samples`, and step the pending hops if they could produce a detection."""
        with self._lock:
            self._position_s = position_s
            start_index = hop_count = self._deferred_hop_count
            first_hop_end_s = self._compute_hop_end_s(start_index + 1)
            batch = self._deferred_batch
            if len(samples):
                hop_count = self._buffer.count_pending_hops(samples)
                if hop_count >= self._next_step_hops:
                    batch = self._step_batch(samples)
                else:
                    self._buffer.append_samples(samples)
                    if hop_count and not start_index:
                        batch = HopBatch(self._empty_probabilities, self._flush_hops)
                    self._deferred_batch, self._deferred_hop_count = batch, hop_count
            return self._create_result(batch, start_index, hop_count, first_hop_end_s)

    def finish(self, samples: Samples, position_s: float, *, padded: bool) -> Result:
        """Step the final `samples` and trailing silence, then restart. See `Stream.finish`."""
        with self._lock:
            self._position_s = position_s
            start_index = self._deferred_hop_count
            unpadded_hop_count = self._buffer.count_pending_hops(samples)
            first_hop_end_s = self._compute_hop_end_s(start_index + 1)
            padding_s = self.card.primary_head.detector.tail_padding_s
            padding = np.zeros(round(padding_s * self.card.rate_hz), np.float32)
            batch = self._step_batch(np.concatenate((samples, padding)))
            self.restart(position_s)
            end_index = len(batch.probabilities) if padded else unpadded_hop_count
            return self._create_result(batch, start_index, end_index, first_hop_end_s)

    def restart(self, origin_s: float) -> None:
        """Reset the state and start the next hop at `origin_s`. The next result has any offsets."""
        with self._lock:
            self._flush_hops()
            if self._localizer:
                self._localizer.restart(self._position_s, origin_s)
            self._stepper.reset()
            self._buffer.clear()
            self._origin_s = self._position_s = origin_s
            self._stepped_hop_count, self._next_step_hops = 0, 1

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Apply `thresholds` to later hops. Deferred hops are stepped with the previous values."""
        with self._lock:
            self._flush_hops()
            if self._localizer:
                self._localizer.set_thresholds(thresholds)
            if self._corrector:
                self._corrector.set_thresholds(thresholds)
            self._next_step_hops = 1

    def disable_batching(self) -> None:
        """Step any deferred hops, and from now on step each hop as soon as it is complete."""
        with self._lock:
            self._flush_hops()
            self._max_deferred_hops = self._next_step_hops = 1

    def _compute_hop_end_s(self, hop_count: int) -> float:
        """Return the input time `hop_count` hops after the end of the last stepped hop."""
        return self._origin_s + (self._stepped_hop_count + hop_count) * self._metadata.hop_s

    def _flush_hops(self) -> None:
        with self._lock:
            if self._deferred_hop_count:
                self._step_batch(NO_SAMPLES)

    def _step_batch(self, samples: Samples) -> HopBatch:
        """Run the model on the deferred hops and on the complete hops that `samples` adds."""
        max_chunk_samples = _MAX_HOPS_PER_STEP * self.card.hop_samples
        if len(samples) <= max_chunk_samples:
            probabilities = self._step_chunk(samples)
        else:
            starts = range(0, len(samples), max_chunk_samples)
            probabilities = np.concatenate(
                [self._step_chunk(samples[start : start + max_chunk_samples]) for start in starts]
            )
        if self._localizer:
            self._next_step_hops = min(
                self._localizer.detector.get_min_hops_to_detection(), self._max_deferred_hops
            )
        if not self._deferred_hop_count:
            return HopBatch(probabilities)
        batch, self._deferred_hop_count = self._deferred_batch, 0
        batch.probabilities, batch.run_deferred_step = probabilities, None
        return batch

    def _step_chunk(self, samples: Samples) -> Probabilities:
        if len(samples):
            self._buffer.append_samples(samples)
        if not len(audio := self._buffer.consume_hops()):
            return self._empty_probabilities
        probabilities = self._stepper(audio)[self._head_name]
        self._stepped_hop_count += len(probabilities)
        if self._localizer:
            self._localizer.process_hops(probabilities, self._position_s)
        return probabilities

    def _create_result(
        self, batch: HopBatch, start_index: int, end_index: int, first_hop_end_s: float
    ) -> Result:
        detections = self._localizer.pop_detections() if self._localizer else ()
        return Result(
            [], [], detections, batch, start_index, end_index, first_hop_end_s, self._metadata
        )
