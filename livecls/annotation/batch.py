"""Annotating a list of recordings: reusing stored results, analyzing the rest, and publishing."""

import hashlib
import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from livecls.annotation.analysis import Analyzer
from livecls.annotation.formats import LabelFormat, RecordingProperties
from livecls.annotation.jobs import Job, plan_jobs
from livecls.annotation.label_files import LabelFileWriter
from livecls.annotation.log_export import LogExporter
from livecls.annotation.messages import (
    ClipRow,
    Completion,
    EventRow,
    Failure,
    LevelRow,
    Message,
    Notice,
    Progress,
    Start,
)
from livecls.annotation.pool import AnalyzerFactory, analyze_in_process, analyze_in_workers
from livecls.annotation.progress import ProgressTracker
from livecls.annotation.recordings import Recording
from livecls.annotation.result_store import AnalysisKeys, Entry, ResultStore
from livecls.annotation.start_times import TimeOptions, find_start_time
from livecls.errors import LiveclsError
from livecls.progress import show_timed_progress, track_progress
from livecls.text import format_duration, print_error

CACHE_DIRECTORY_NAME = ".livecls-scores"
_MAX_TIME_MESSAGES = 5  # Per kind. The files of one recorder usually share one cause.


@dataclass(frozen=True)
class BatchOptions:
    """The options that do not affect the events."""

    output_directory: Path
    label_format: LabelFormat
    overwrite: bool
    worker_count: int
    log_path: Path | None
    time_options: TimeOptions
    has_new_clip_directory: bool  # If set, the clips of every stored result are missing.


class Batch:
    """One run of the command. `on_error` receives each failure that affects one recording."""

    def __init__(
        self,
        store: ResultStore,
        analyzer: Analyzer,
        options: BatchOptions,
        on_error: Callable[[object], None],
    ) -> None:
        self._store, self._analyzer, self._options = store, analyzer, options
        self._on_error = on_error
        self._keys = AnalysisKeys(analyzer.compute_events_key(), analyzer.compute_clips_key())
        self._label_writer = LabelFileWriter(
            store, options.output_directory, options.label_format, overwrite=options.overwrite
        )
        self._cache_root = options.output_directory / CACHE_DIRECTORY_NAME
        log_path = options.log_path
        self._log = LogExporter(store, log_path, analyzer.request.labels) if log_path else None
        self._start_times: dict[Path, datetime] = {}
        self._published_entries: list[Entry] = []
        self._reused_count, self._duration_s = 0, 0.0

    def annotate_recordings(
        self, recordings: Sequence[Recording], create_analyzer: AnalyzerFactory
    ) -> None:
        """Bring every output up to date. `create_analyzer` runs in each worker process."""
        entries, pending_entries = self._store.register_recordings(recordings), []
        if self._options.has_new_clip_directory:
            self._store.invalidate_clips(self._keys.clips)
        if self._log or self._keys.clips:
            self._find_start_times(recordings)
        for entry in track_progress(entries, "Checking results"):
            if completion := self._store.get_completion(entry, self._keys):
                self._reused_count += self._publish_result(entry, completion)
            else:
                pending_entries.append(entry)
        if pending_entries:
            self._analyze_entries(pending_entries, create_analyzer)
        if self._log:
            self._log.flush()
        self._delete_scores(entries)  # A scoring job may have written after its analysis ended.
        with suppress(OSError):
            self._cache_root.rmdir()

    def format_summary(self) -> list[str]:
        """Return the lines that describe the published results."""
        event_count = missing_clip_count = 0
        for entry in self._published_entries:
            for _, clip_path in self._store.iterate_events(entry):
                event_count += 1
                if self._keys.clips and clip_path and not os.path.lexists(clip_path):
                    missing_clip_count += 1
        lines = [
            f"{_format_count(event_count, 'event')} in "
            f"{_format_count(len(self._published_entries), 'recording')} "
            f"({format_duration(self._duration_s)}). "
            f"The labels are in {self._options.output_directory}"
        ]
        if self._reused_count:
            lines.append(
                f"Reused the analysis of {_format_count(self._reused_count, 'recording')}."
            )
        if edited_count := self._label_writer.edited_count:
            lines.append(f"Kept {_format_count(edited_count, 'edited label file')}.")
        if missing_clip_count:
            lines.append(
                f"{_format_count(missing_clip_count, 'clip')} exceeded --clips-mb or went missing. "
                "To save all, raise it and give a new --save-clips directory."
            )
        return lines

    def _find_start_times(self, recordings: Sequence[Recording]) -> None:
        """Report each missing time before the analysis starts. Only the log requires a time."""
        errors: list[str] = []
        warnings: list[str] = []
        for path in (recording.path for recording in track_progress(recordings, "Reading times")):
            try:
                time_options = self._options.time_options
                self._start_times[path] = find_start_time(path, time_options, warnings.append)
            except (LiveclsError, OSError) as error:
                errors.append(f"Not logged: {error}")
        for messages, report in ((warnings, print_error), (errors, self._on_error)):
            for message in messages[:_MAX_TIME_MESSAGES] if self._log else ():
                report(message)
            if self._log and (omitted_count := len(messages[_MAX_TIME_MESSAGES:])):
                report(f"The same applies to {_format_count(omitted_count, 'other recording')}.")

    def _analyze_entries(self, entries: Sequence[Entry], create_analyzer: AnalyzerFactory) -> None:
        unfinished_entries = {entry.recording.path: entry for entry in entries}
        analyses = list(map(self._create_analysis, entries))
        jobs = plan_jobs(analyses, self._options.worker_count)
        worker_count = min(self._options.worker_count, len(jobs))
        results = (
            analyze_in_workers(jobs, create_analyzer, worker_count)
            if worker_count > 1
            else analyze_in_process(jobs, self._analyzer)
        )
        with closing(results), show_timed_progress("Annotating") as show_progress:
            progress = ProgressTracker(analyses, show_progress)
            for job, message in results:
                if self._log:
                    self._log.flush_if_due()
                if not (entry := unfinished_entries.get(job.path)):
                    continue  # A scoring job has outlived its analysis.
                if isinstance(message, Progress):
                    progress.update_job(job, message)
                elif not job.segment_range:
                    self._handle_message(entry, message)
                    if isinstance(message, Completion | Failure):
                        progress.finish_analysis(job)
                        del unfinished_entries[job.path]
                if not unfinished_entries:
                    break

    def _handle_message(self, entry: Entry, message: Message) -> None:
        match message:
            case Start():
                self._store.delete_result(entry)
            case Notice(text):
                print_error(text)
            case Failure(text):
                self._on_error(text)
            case Completion():
                self._store.complete_result(entry, self._keys, message)
                self._publish_result(entry, message)
                self._delete_scores([entry])
            case EventRow() | ClipRow() | LevelRow():
                self._store.add_row(entry, message)

    def _create_analysis(self, entry: Entry) -> Job:
        path, _, size, mtime_ns, fingerprint = entry.recording
        start_time = self._start_times.get(path, datetime.fromtimestamp(mtime_ns // 10**9, UTC))
        version = hashlib.sha256(b"%b%b%d" % (fingerprint, self._keys.events, mtime_ns))
        cache_directory = self._cache_root / str(entry.id) / version.hexdigest()[:16]
        return Job(path, size, start_time, cache_directory)

    def _delete_scores(self, entries: Sequence[Entry]) -> None:
        """Delete the checkpoints of each of `entries` that has a complete result."""
        for entry in entries if self._cache_root.exists() else ():
            if self._store.get_completion(entry, self._keys):
                shutil.rmtree(self._cache_root / str(entry.id), ignore_errors=True)

    def _publish_result(self, entry: Entry, completion: Completion) -> bool:
        """Write the log rows and the label file. Return whether the label file is up to date."""
        path, request = entry.recording.path, self._analyzer.request
        if completion.damage:
            self._on_error(completion.damage)
        if self._log and (start_time := self._start_times.get(path)):
            self._log.add_recording(entry, start_time, completion.duration_s)
        rate_hz = min(completion.rate_hz, max(card.rate_hz for card in request.cards))
        properties = RecordingProperties(path.name, request.settings.channel or 1, rate_hz / 2)
        try:
            self._label_writer.write_labels(entry, properties)
        except LiveclsError as error:
            self._on_error(error)
        except OSError as error:
            self._on_error(f"Cannot write {error.filename} ({error.strerror}). Fix that and retry.")
        else:
            self._published_entries.append(entry)
            self._duration_s += completion.duration_s
            return True
        return False


def _format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
