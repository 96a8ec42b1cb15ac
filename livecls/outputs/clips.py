"""The output that saves each event's audio as a WAV file, in one directory per label."""

import heapq
import math
import os
import time
from collections import deque
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from livecls.audio.samples import RATE_HZ, Resampler, convert_to_pcm, get_pcm_divisor
from livecls.audio.sources.protocols import Source
from livecls.audio.wav import encode_pcm_wav
from livecls.detection.events import Event
from livecls.errors import LiveclsError, SettingsError
from livecls.files import create_private_directory, lock_path, open_atomic_writer
from livecls.labels import LOUD, WILDCARD_LABEL, casefold_label, encode_label_directory
from livecls.output_file import is_same_file
from livecls.outputs.clip_index import ClipIndex, mark_verified
from livecls.outputs.clip_names import build_clip_path, is_unmodified_clip
from livecls.outputs.protocols import Output, OutputContext, OutputFactory, OutputRequest
from livecls.problem_reporting import FaultState
from livecls.runtime.clip_extractor import ClipExtractor, EventClip
from livecls.runtime.results import Status
from livecls.runtime.session import Update
from livecls.runtime.source_queue import SourceQueueWorker
from livecls.settings import Settings

# Clips of these labels often contain private speech, so they are saved only if listed explicitly.
OPT_IN_LABELS = frozenset({"speech", "music", "crowd", LOUD})
_CAPTURE_DIRECTORY_LABEL = "_captures_"
_MAX_QUEUED_CLIPS = 16
MAX_UNSAVED_CLIPS = 100
_RETRY_INTERVAL_S, _RETRY_TIMEOUT_S = 5.0, 30.0
_LOCK_NAME = ".clips"  # No label's directory starts with a dot.
_LOCK_TIMEOUT_S = 5.0


class ClipDirectory:
    """Stores clips in `root`/LABEL, evicting the oldest to stay within `max_bytes`.

    Only unmodified clips that livecls wrote are counted and deleted.
    """

    def __init__(self, root: Path, *, max_bytes: int, input_path: Path | None = None) -> None:
        """`input_path` is never deleted, even if it is a clip."""
        self.root, self._max_bytes, self._input_path = root.absolute(), max_bytes, input_path
        try:
            create_private_directory(root)
        except OSError as error:
            raise SettingsError(
                f"Cannot create the --save-clips directory {root} ({error.strerror}). "
                "Specify another."
            ) from error
        if not os.access(root, os.W_OK):
            raise SettingsError(
                f"The --save-clips directory {root} is not writable. Specify another."
            )
        self._index = ClipIndex(self.root)

    def add_clip(self, label: str, event_time: datetime, event_id: int, content: bytes) -> Path:
        """Write the WAV bytes `content` and return the path, even if it alone exceeds the limit."""
        create_private_directory(directory := self.root / encode_label_directory(label))
        path = build_clip_path(directory, event_time, event_id, content)
        with lock_path(self.root / _LOCK_NAME, timeout_s=_LOCK_TIMEOUT_S):
            if not path.exists():  # Otherwise another listener has saved the same audio.
                self._evict_clips(self._max_bytes - len(content))
                with open_atomic_writer(path, directory / ".clip.partial", private=True) as file:
                    file.write(content)
                mark_verified(path)
        return path

    def _evict_clips(self, max_bytes: int) -> None:
        clips = self._index.list_clips()
        if (excess_bytes := sum(clip.size for clip in clips) - max_bytes) <= 0:
            return
        heapq.heapify(clips)
        while clips and excess_bytes > 0:
            clip = heapq.heappop(clips)
            if not is_unmodified_clip(path := Path(clip.path)):
                self._index.disown_clip(path)
                excess_bytes -= clip.size
            elif not (self._input_path and is_same_file(path, self._input_path)):
                with suppress(PermissionError):  # On Windows, while a player has it open.
                    path.unlink(missing_ok=True)
                    excess_bytes -= clip.size


def open_clip_directory(settings: Settings) -> ClipDirectory:
    """Create or open `settings.save_clips`, with the quota `settings.clips_mb`."""
    return ClipDirectory(
        Path(settings.save_clips),
        max_bytes=round(settings.clips_mb * 1e6),
        input_path=Path(str(settings.input)),
    )


def prepare_outputs(request: OutputRequest) -> OutputFactory:
    """Return the factory of the output for --save-clips."""

    def create_outputs(context: OutputContext) -> list[Output]:
        directory = open_clip_directory(request.settings)
        return [
            ClipOutput(
                directory, context, labels=request.clip_labels, only_labels=request.only_labels
            )
        ]

    return create_outputs


class ClipOutput(Output):
    """Extracts event clips and writes them on a worker thread, as 16-bit mono at `RATE_HZ`."""

    fault: FaultState

    def __init__(
        self,
        directory: ClipDirectory,
        context: OutputContext,
        *,
        labels: Collection[str],
        only_labels: Collection[str],
    ) -> None:
        """Save the clips of `labels`, or of every label if it is empty.

        A label in `OPT_IN_LABELS` must also be listed explicitly in `labels` or `only_labels`.
        """
        self._directory, self._outputs = directory, context.outputs
        self.fault = FaultState(context.warn)
        self._selects_all, self._labels = not labels or WILDCARD_LABEL in labels, labels
        self._explicit_labels = {*labels, *only_labels}
        self._unsaved_clips = deque[tuple[Event, bytes]]()
        self._dropped_count, self._retry_time_s = 0, 0.0
        self._extractors: dict[str | None, ClipExtractor] = {}  # By source id.
        self._worker = SourceQueueWorker(self._save_clips, max_size=_MAX_QUEUED_CLIPS, batch_size=1)

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        self._extractors[source_id] = ClipExtractor(source.rate_hz)
        self._worker.register_source(source_id, is_live=source.live)

    def handle_update(self, update: Update) -> None:
        selected_events = [event for event in update.events if self._is_label_selected(event.label)]
        for clip in self._extractors[update.source].process_update(update, selected_events):
            self._worker.put_from_source(update.source, clip)
        for capture in update.captures:
            if self._is_label_selected(capture.event.label):
                event = replace(capture.event, label=_CAPTURE_DIRECTORY_LABEL)
                clip = EventClip(event, capture.audio, RATE_HZ)
                self._worker.put_from_source(update.source, clip)

    def handle_status(self, status: Status) -> None:
        if status.state in ("stalled", "disconnected"):
            self.handle_source_end(status.source)

    def handle_source_end(self, source_id: str | None) -> None:
        for clip in self._extractors[source_id].flush():
            self._worker.put_from_source(source_id, clip)

    def release_backpressure(self) -> None:
        self._worker.release_backpressure()

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        if unfinished_count := self._worker.stop(get_deadline_s):
            self.fault.report_failure(
                f"{unfinished_count} clips were not saved before shutdown. Use a faster disk."
            )
        else:
            self._retry_unsaved_clips(get_deadline_s)
        if lost_count := self._dropped_count + len(self._unsaved_clips):
            raise LiveclsError(
                f"{lost_count} clips could not be saved in {self._directory.root}. "
                "Check its free space and permissions."
            )

    def _is_label_selected(self, label: str) -> bool:
        if casefold_label(label) in OPT_IN_LABELS and label not in self._explicit_labels:
            return False
        return self._selects_all or label in self._labels

    def _save_clips(self, clips: list[EventClip]) -> float | None:
        """Encode and write `clips`. Return the retry delay in seconds if any clip is unsaved."""
        if self._unsaved_clips and time.monotonic() >= self._retry_time_s:
            self._retry_unsaved_clips(lambda: math.inf)
        for event, samples, rate_hz in clips:
            resampled = Resampler(rate_hz, RATE_HZ)(samples, last=True)
            pcm = convert_to_pcm(resampled / get_pcm_divisor(resampled))
            self._write_clip(event, encode_pcm_wav(pcm, RATE_HZ))
        if self._worker.pop_dropped_count():
            self.fault.report_failure(
                f"Dropped clips: writes to {self._directory.root} are too slow. Use a faster disk."
            )
        elif not self._unsaved_clips:
            self.fault.report_recovery(f"Clips are being saved in {self._directory.root} again.")
        return _RETRY_INTERVAL_S if self._unsaved_clips else None

    def _retry_unsaved_clips(self, get_deadline_s: Callable[[], float]) -> None:
        retry_deadline_s = time.monotonic() + _RETRY_TIMEOUT_S
        for _ in range(len(self._unsaved_clips)):
            if time.monotonic() < min(retry_deadline_s, get_deadline_s()):
                self._write_clip(*self._unsaved_clips.popleft())
        self._retry_time_s = time.monotonic() + _RETRY_INTERVAL_S

    def _write_clip(self, event: Event, content: bytes) -> None:
        try:
            path = self._directory.add_clip(event.label, event.time, event.id, content)
        except OSError as error:
            self.fault.report_failure(
                f"Cannot save clips in {self._directory.root} ({error.strerror}). "
                "Check its free space and permissions; "
                f"up to {MAX_UNSAVED_CLIPS} clips are buffered in memory."
            )
            if len(self._unsaved_clips) == MAX_UNSAVED_CLIPS:
                self._unsaved_clips.popleft()
                self._dropped_count += 1
            self._unsaved_clips.append((event, content))
        else:
            for output in self._outputs if event.label != _CAPTURE_DIRECTORY_LABEL else ():
                output.attach_clip(event, path)
