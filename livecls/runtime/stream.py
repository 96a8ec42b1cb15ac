"""Streaming inference on one input, shared by files, live sources and evaluation."""

import math
from collections.abc import Sequence

from numpy.typing import ArrayLike

from livecls.audio.samples import NO_SAMPLES, SampleConverter, Samples, check_rate
from livecls.detection.thresholds import Thresholds
from livecls.detection.tracker import NO_CHANGES, EventChanges, EventTracker
from livecls.errors import SettingsError
from livecls.inference.protocols import Stepper
from livecls.model_format.card import Card
from livecls.runtime.model_runner import ModelRunner
from livecls.runtime.preprocessor import Preprocessor
from livecls.runtime.results import Result


class StreamGroup:
    """The `runners` of one input at `rate_hz`, with one clock, preprocessor and event `tracker`.

    Input time starts at `origin_s`. Results are in the order of `runners`.
    """

    def __init__(
        self,
        runners: Sequence[ModelRunner],
        tracker: EventTracker,
        *,
        rate_hz: int,
        origin_s: float = 0.0,
    ) -> None:
        check_rate(rate_hz)
        self.runners, self.cards = runners, [runner.card for runner in runners]
        self.rate_hz, self._tracker = rate_hz, tracker
        self._restart(origin_s)

    @property
    def position_s(self) -> float:
        """Duration of the input so far in seconds, including gaps."""
        return self._origin_s + self._input_sample_count / self.rate_hz

    @property
    def time_to_next_step_s(self) -> float:
        """Duration of input, in seconds, that is still needed for any model's next step."""
        return min([runner.next_step_s for runner in self.runners], default=0.0) - self.position_s

    def feed(self, samples: Samples) -> tuple[list[Result], EventChanges]:
        """Process mono float32 `samples` of shape (frames,)."""
        self._input_sample_count += len(samples)
        position_s, inputs = self.position_s, self._preprocessor.process_samples(samples)
        results, has_detections = [], False
        for runner, input_index in self._runner_inputs:
            results.append(result := runner.process_samples(inputs[input_index], position_s))
            if result.detections:
                has_detections = True
        return results, self._track_events(results) if has_detections else NO_CHANGES

    def finish(
        self, samples: Samples = NO_SAMPLES, *, padded: bool = False
    ) -> tuple[list[Result], EventChanges]:
        """Process the final `samples` and reset every model. See `Stream.finish`."""
        self._input_sample_count += len(samples)
        inputs = self._preprocessor.process_samples(samples, last=True)
        results = [
            runner.finish(inputs[input_index], self.position_s, padded=padded)
            for runner, input_index in self._runner_inputs
        ]
        self._reset_input(self.position_s)
        return results, self._track_events(results)

    def skip(self, seconds: float) -> None:
        """Reset every model and advance time by `seconds`. The next `feed` returns the ends."""
        if not 0 <= seconds < math.inf:
            raise SettingsError(f"seconds must be finite and non-negative, got {seconds}.")
        self._restart(self.position_s + seconds)

    def set_thresholds(self, thresholds: Thresholds) -> None:
        """Apply `thresholds` to later hops."""
        self._tracker.thresholds = thresholds
        for runner in self.runners:
            runner.set_thresholds(thresholds)

    def disable_batching(self) -> None:
        """From now on, step each hop as soon as it is complete."""
        for runner in self.runners:
            runner.disable_batching()

    def _restart(self, origin_s: float) -> None:
        for runner in self.runners:
            runner.restart(origin_s)
        self._reset_input(origin_s)

    def _reset_input(self, origin_s: float) -> None:
        self._preprocessor = Preprocessor(self.rate_hz, self.cards)
        self._runner_inputs = list(
            zip(self.runners, self._preprocessor.output_indices, strict=True)
        )
        self._origin_s, self._input_sample_count = origin_s, 0

    def _track_events(self, results: Sequence[Result]) -> EventChanges:
        changes = self._tracker.track_detections([result.detections for result in results])
        for result in results:
            result.events += (event for event in changes.events if event.model == result.model)
            result.ends += (end for end in changes.ends if end.model == result.model)
        return changes


class Stream:
    """The state of one model on one input at `rate_hz`. Use it from one thread at a time.

    Results are independent of chunk size. If `thresholds` is None, no events are produced.
    """

    def __init__(
        self,
        card: Card,
        stepper: Stepper,
        *,
        rate_hz: int,
        thresholds: Thresholds | None,
        top_k: int,
    ) -> None:
        self.card, self._converter = card, SampleConverter()
        runner = ModelRunner(card, stepper, thresholds=thresholds, top_k=top_k)
        self._group = StreamGroup([runner], EventTracker(), rate_hz=rate_hz)

    def __repr__(self) -> str:
        rate_hz = self._group.rate_hz
        return f"<Stream of {self.card.name} at {rate_hz} Hz, {self.position_s:.2f} s in>"

    @property
    def position_s(self) -> float:
        """Duration of the input so far in seconds, including gaps."""
        return self._group.position_s

    @property
    def time_to_next_step_s(self) -> float:
        """Duration of input, in seconds, that is still needed for the next model step."""
        return self._group.time_to_next_step_s

    def feed(self, samples: ArrayLike) -> Result:
        """Process integer or float audio of any length, shaped (frames,) or (frames, channels)."""
        (result,), _ = self._group.feed(self._converter(samples))
        return result

    def finish(self, samples: ArrayLike = NO_SAMPLES, *, padded: bool = False) -> Result:
        """Process the final `samples`, flush pending events and ends, and reset the stream.

        Silence is appended, so that an event at the end of the input is detected. If `padded` is
        set, the result includes the predictions for that padding.
        """
        (result,), _ = self._group.finish(self._converter(samples), padded=padded)
        return result

    def skip(self, seconds: float) -> None:
        """Register a gap in the input: reset the model state and advance time by `seconds`."""
        self._group.skip(seconds)

    def disable_batching(self) -> None:
        """Step any deferred hops, and from now on step each hop as soon as it is complete."""
        self._group.disable_batching()
