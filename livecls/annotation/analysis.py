"""Running a `Session` on one recording, and converting its updates to messages."""

import hashlib
import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from queue import SimpleQueue

import msgspec

import livecls
from livecls.annotation import messages
from livecls.annotation.jobs import Job
from livecls.annotation.score_cache import (
    SEGMENT_S,
    CachingStepper,
    ScoreMismatchError,
    add_score_cache,
)
from livecls.audio.decode import Decoder
from livecls.audio.sources.file import FileSource
from livecls.detection.events import Event
from livecls.detection.tracker import EventTracker
from livecls.errors import DamagedAudioError, LiveclsError
from livecls.outputs.clips import ClipOutput, open_clip_directory
from livecls.outputs.dispatcher import OutputDispatcher
from livecls.outputs.level import LevelMeter
from livecls.outputs.protocols import Output, OutputContext, OutputRequest
from livecls.runtime.model import Model
from livecls.runtime.model_runner import ModelRunner
from livecls.runtime.results import Status
from livecls.runtime.session import Session, Update
from livecls.runtime.stream import StreamGroup

_LEVEL_INTERVAL_S = 60.0
MIN_GAP_S = 0.01


class Analyzer:
    """Analyzes recordings one at a time, with the thresholds and clip settings of `request`."""

    def __init__(
        self, models: Sequence[Model], auxiliary_models: Sequence[Model], request: OutputRequest
    ) -> None:
        self._models, self._auxiliary_models, self.request = models, auxiliary_models, request
        settings = request.settings
        self._clip_directory = open_clip_directory(settings) if settings.save_clips else None

    def compute_events_key(self) -> bytes:
        """Return a digest of everything besides the audio that determines the events."""
        request = self.request
        files = [model.file for model in (*self._models, *self._auxiliary_models)]
        inputs = (
            livecls.__version__,
            files,
            request.cards,
            request.thresholds,
            request.settings.channel,
        )
        return hashlib.sha256(msgspec.msgpack.encode(inputs, order="deterministic")).digest()

    def compute_clips_key(self) -> bytes | None:
        """Return a digest of the clip directory and the clip labels, or None without clips."""
        if not self._clip_directory:
            return None
        inputs = bytes(self._clip_directory.root), self.request.clip_labels
        return hashlib.sha256(msgspec.msgpack.encode(inputs)).digest()

    def run_job(self, job: Job) -> Generator[messages.Message, None, None]:
        """Yield the messages of `job`. An analysis ends with a `Completion` or a `Failure`."""
        if job.segment_range:
            with suppress(LiveclsError, ScoreMismatchError):  # The analysis handles both.
                yield from self._score_segments(job, job.segment_range)
            return
        cached_models = [
            add_score_cache(model, job.get_score_directory(index))
            for index, model in enumerate(self._models)
        ]
        try:
            try:
                yield from self._run_session(job, cached_models)
            except ScoreMismatchError:
                yield from self._run_session(job, self._models)
        except LiveclsError as error:
            yield messages.Failure(str(error))

    def _open_source(self, job: Job) -> FileSource:
        decoder = Decoder(job.path, channel=self.request.settings.channel)
        return FileSource(decoder, job.path.name, paced=False)

    def _score_segments(self, job: Job, segment_range: range) -> Iterator[messages.Progress]:
        """Run the stream without detectors, until the last of `segment_range` is stored."""
        steppers = [
            CachingStepper(model, job.get_score_directory(index), segment_range)
            for index, model in enumerate(self._models)
        ]
        runners = [
            ModelRunner(model.card, stepper, thresholds=None, top_k=1)
            for model, stepper in zip(self._models, steppers, strict=True)
        ]
        with closing(self._open_source(job)) as source:
            streams = StreamGroup(runners, EventTracker(), rate_hz=source.rate_hz)
            start_s, duration_s = segment_range.start * SEGMENT_S, source.duration_s or math.inf
            report_s = 0.0
            while any(stepper.segment_index < segment_range.stop for stepper in steppers):
                if (block := source.read()) is None:
                    return
                if block.skipped_s:
                    streams.skip(block.skipped_s)
                streams.feed(block.samples)
                if streams.position_s >= report_s:
                    report_s = streams.position_s + _LEVEL_INTERVAL_S
                    yield messages.Progress(start_s / duration_s, streams.position_s / duration_s)

    def _run_session(
        self, job: Job, models: Sequence[Model]
    ) -> Generator[messages.Message, None, None]:
        yield messages.Start()
        source = self._open_source(job)
        queue = SimpleQueue[messages.Message | None]()
        observer = _MessageObserver(source, queue.put)
        dispatcher = OutputDispatcher(self._open_clip_outputs(job, queue.put))
        session = Session(
            source,
            models,
            dispatcher.create_observer(source, observer),
            thresholds=self.request.thresholds,
            auxiliary_models=self._auxiliary_models,
        )
        session.start()
        try:
            yield from iter(queue.get, None)
        except BaseException:  # KeyboardInterrupt, or the consumer closed this generator.
            dispatcher.request_shutdown()
            dispatcher.release_backpressure()
            session.stop()
            with suppress(LiveclsError):  # The next run repeats this analysis and its clips.
                dispatcher.close()
            raise
        dispatcher.close()
        queue.put(None)
        yield from iter(queue.get, None)  # The clips that were saved after the last block.
        if observer.error and not isinstance(observer.error, DamagedAudioError):
            raise observer.error
        yield messages.Completion(session.position_s, source.rate_hz, str(observer.error or ""))

    def _open_clip_outputs(
        self, job: Job, send: Callable[[messages.Message], None]
    ) -> list[Output]:
        if not self._clip_directory:
            return []
        context = OutputContext(
            lambda message: send(messages.Notice(message)), False, [_ClipReporter(send)]
        )
        labels, only_labels = self.request.clip_labels, self.request.only_labels
        output = _RecordingClipOutput(
            self._clip_directory, context, labels=labels, only_labels=only_labels
        )
        output.start_time = job.start_time
        return [output]


def compute_event_time(start_time: datetime, at_s: float) -> datetime:
    """Return the time `at_s` seconds after the aware `start_time`, across any offset change."""
    return datetime.fromtimestamp(start_time.timestamp() + at_s, start_time.tzinfo)


class _RecordingClipOutput(ClipOutput):
    """Names clips by the recording's time, so that a repeated analysis reuses their files."""

    start_time: datetime

    def handle_update(self, update: Update) -> None:
        events = [
            replace(event, time=compute_event_time(self.start_time, event.at_s))
            for event in update.events
        ]
        super().handle_update(update._replace(events=events, captures=()))


class _ClipReporter(Output):
    def __init__(self, send: Callable[[messages.Message], None]) -> None:
        self._send = send

    def attach_clip(self, event: Event, clip_path: Path) -> None:
        self._send(messages.ClipRow(event.id, str(clip_path).encode(errors="replace").decode()))


class _MessageObserver:
    """A session observer that sends rows and progress, and None when the session ends."""

    def __init__(self, source: FileSource, send: Callable[[messages.Message | None], None]) -> None:
        self._send, self._rate_hz, self._meter = send, source.rate_hz, LevelMeter()
        self._duration_s, self._audio_end_s = source.duration_s or math.inf, 0.0
        self.error: Exception | None = None

    def on_update(self, update: Update) -> None:
        for event in (*update.events, *update.closed_events):
            times_s = event.start_s, max(event.start_s, event.end_s), event.at_s
            confidence = round(event.confidence, 4)
            self._send(messages.EventRow(event.id, event.model, event.label, confidence, *times_s))
        if not len(update.samples):
            return
        gap_s = update.position_s - len(update.samples) / self._rate_hz - self._audio_end_s
        if gap_s > MIN_GAP_S or self._meter.sample_count >= _LEVEL_INTERVAL_S * self._rate_hz:
            self._send_level()
            self._send(messages.Progress(0, self._audio_end_s / self._duration_s))
        self._meter.add_samples(update.samples)
        self._audio_end_s = update.position_s

    def on_status(self, status: Status) -> None: ...

    def on_end(self, error: Exception | None) -> None:
        self.error = error
        self._send_level()
        self._send(None)

    def _send_level(self) -> None:
        if length_s := self._meter.sample_count / self._rate_hz:
            start_s = round(self._audio_end_s - length_s, 3)
            self._send(messages.LevelRow(start_s, round(length_s, 3), *self._meter.pop_level()))
