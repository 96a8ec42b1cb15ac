"""Capture of the speech that follows a keyword, up to the next pause."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

import numpy as np

from livecls.audio.samples import RATE_HZ, Resampler, Samples
from livecls.detection.energy import compute_hop_powers
from livecls.detection.events import Capture, Event
from livecls.labels import SILENCE
from livecls.runtime.recent_audio import RecentAudio
from livecls.runtime.results import Result

_ONSET_TIMEOUT_S, _PAUSE_S, _MAX_CAPTURE_S = 4.0, 1.0, 30.0
# A keyword's `end_s` is an estimate, so audio this soon after it may still be that keyword.
_KEYWORD_END_TOLERANCE_S = 0.25
_POST_ROLL_S = 0.3
_LEVEL_FRAME_S = 0.08
# Speech further below the keyword's peak is taken to come from another speaker or a television.
_MAX_ATTENUATION_DB = 15.0


@dataclass
class _OpenCapture:
    event: Event
    min_power: float
    scanned_s: float  # The end of the last hop examined. Resampling makes it lag the input.
    speech_end_s: float | None = None  # None until speech starts.


class SpeechCapturer:
    """Endpoints the speech after each event with one of `labels`, in a source at `rate_hz`.

    A hop is speech if the event's model does not call it background, and it is nearly as loud as
    the keyword. An event during a capture is part of it, unless no speech has started yet.
    """

    def __init__(self, labels: Collection[str], rate_hz: int) -> None:
        self._labels, self._rate_hz = labels, rate_hz
        self._audio = RecentAudio(rate_hz, _MAX_CAPTURE_S + _PAUSE_S)
        self._open_capture: _OpenCapture | None = None

    def process_block(
        self, samples: Samples, results: Sequence[Result], position_s: float, *, is_last: bool
    ) -> list[Capture]:
        """Return the captures that end in `samples`. A gap, or `is_last`, ends an open one."""
        has_gap = self._audio.has_gap_before(samples, position_s)
        captures = self._close_capture(self._audio.end_s) if has_gap else []
        self._audio.append_samples(samples, position_s)
        events = [e for result in results for e in result.events if e.label in self._labels]
        for event in sorted(events, key=lambda event: event.at_s):
            captures += self._scan_hops(results, event.at_s)
            if self._open_capture is None or self._open_capture.speech_end_s is None:
                peak_power = self._measure_peak_power(event.start_s, event.end_s)
                min_power = peak_power * 10 ** (-_MAX_ATTENUATION_DB / 10)
                self._open_capture = _OpenCapture(event, min_power, event.at_s)
        captures += self._scan_hops(results, position_s)
        return captures + self._close_capture(position_s) if is_last else captures

    def _scan_hops(self, results: Sequence[Result], until_s: float) -> list[Capture]:
        """Update the open capture with its new hops that end by `until_s`."""
        if (capture := self._open_capture) is None:
            return []
        event = capture.event
        predictions = (
            prediction
            for result in results
            if result.model == event.model
            for prediction in result.predictions
            if round(capture.scanned_s, 3) < round(prediction.at_s, 3) <= round(until_s, 3)
        )
        for prediction in predictions:
            capture.scanned_s = now_s = prediction.at_s
            if (
                now_s - _LEVEL_FRAME_S >= event.end_s + _KEYWORD_END_TOLERANCE_S
                and prediction.probabilities[prediction.labels.index(SILENCE)] < 0.5
                and self._measure_peak_power(now_s - _LEVEL_FRAME_S, now_s) > capture.min_power
            ):
                capture.speech_end_s = now_s
            speech_end_s = capture.speech_end_s
            deadline_s = speech_end_s + _PAUSE_S if speech_end_s else event.at_s + _ONSET_TIMEOUT_S
            if now_s >= min(deadline_s, event.end_s + _MAX_CAPTURE_S):
                return self._close_capture(now_s)
        return []

    def _measure_peak_power(self, start_s: float, end_s: float) -> float:
        audio = self._audio.get_samples(start_s, end_s)
        frame_samples = round(_LEVEL_FRAME_S * self._rate_hz)
        padded = np.pad(audio, (0, -len(audio) % frame_samples), "edge" if len(audio) else "empty")
        return float(compute_hop_powers(padded, frame_samples).max(initial=0))

    def _close_capture(self, at_s: float) -> list[Capture]:
        capture, self._open_capture = self._open_capture, None
        if capture is None or capture.speech_end_s is None:
            return []
        start_s, at_s = capture.event.end_s, round(at_s, 3)
        end_s = round(min(capture.speech_end_s + _POST_ROLL_S, at_s), 3)
        audio = self._audio.get_samples(start_s, end_s)
        resampled = Resampler(self._rate_hz, RATE_HZ)(audio, last=True)
        return [Capture(capture.event, resampled, start_s, end_s, at_s)]
