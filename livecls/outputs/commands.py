"""The output that runs a shell command for each matching event.

The event is passed through environment variables and standard input. It is never interpolated into
the command's text.
"""

import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from livecls.audio.samples import RATE_HZ, convert_to_pcm
from livecls.audio.sources.protocols import Source
from livecls.audio.wav import encode_pcm_wav
from livecls.bounded_queue import QueueWorker
from livecls.detection.events import Capture, Event
from livecls.errors import SettingsError
from livecls.labels import WILDCARD_LABEL, casefold_label, resolve_labels
from livecls.outputs.json_lines import encode_json_line, serialize_event
from livecls.outputs.protocols import Output, OutputFactory, OutputRequest
from livecls.problem_reporting import FaultState, WarningHandler
from livecls.runtime.session import Update
from livecls.settings import PASSWORD_VARIABLE

MAX_QUEUED_EVENTS = 1000
_MAX_EVENT_AGE_S = 300
_COMMAND_NOT_FOUND_STATUS = 127


class CommandRule(NamedTuple):
    """One --on argument: the shell `command` and the `labels` that trigger it."""

    labels: Sequence[str]
    command: str

    @classmethod
    def parse_rule(cls, text: str, known_labels: Collection[str]) -> "CommandRule":
        """Parse LABELS=COMMAND.

        Both sides may contain '=', so `text` is split at the first '=' that follows one of
        `known_labels`, or else at the first '='.
        """
        splits = [
            (text[:index], text[index + 1 :]) for index, char in enumerate(text) if char == "="
        ]
        casefolded_labels = set(map(casefold_label, known_labels))
        known_label_splits = (
            split for split in splits if casefold_label(split[0].strip()) in casefolded_labels
        )
        labels, command = next(known_label_splits, splits[0] if splits else ("", ""))
        if not labels.strip(" ,") or not command.strip() or "\0" in command:
            raise SettingsError(
                "--on must have the form LABEL=COMMAND, such as --on 'dog=echo woof'."
            )
        return cls(resolve_labels([labels], known_labels), command)


def prepare_outputs(request: OutputRequest) -> OutputFactory:
    """Validate the --on rules, and return a factory that creates one output per rule."""
    rules = [CommandRule.parse_rule(text, request.labels) for text in request.settings.on]
    request.check_labels_enabled(label for rule in rules for label in rule.labels)
    timeout_s, capture_labels = request.settings.on_timeout, request.thresholds.capture_after
    return lambda context: [
        CommandOutput(
            rule,
            context.warn,
            timeout_s=timeout_s,
            quiet=context.in_ui,
            capture_labels=capture_labels,
        )
        for rule in rules
    ]


class CommandOutput(Output):
    """Runs the command of one rule for each matching event, sequentially within each source."""

    fault: FaultState

    def __init__(
        self,
        rule: CommandRule,
        warn: WarningHandler,
        *,
        timeout_s: float,
        quiet: bool,
        capture_labels: Collection[str] = (),
    ) -> None:
        """The command's stdout and stderr go to standard error, or are discarded if `quiet`.

        For a label in both `rule.labels` and `capture_labels`, it runs on captures, not events.
        """
        self._capture_labels = set(capture_labels).intersection(rule.labels)
        self._labels, self.fault = rule.labels, FaultState(warn)
        self._create_runner = partial(
            _CommandRunner, rule, warn, self.fault, timeout_s=timeout_s, quiet=quiet
        )
        self._runners: dict[str | None, _CommandRunner] = {}  # By source id.

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        if source_id not in self._runners:
            self._runners[source_id] = self._create_runner()
        runner = self._runners[source_id]
        runner.is_live = source.live
        runner.worker.set_blocking(not source.live)

    def handle_update(self, update: Update) -> None:
        for event in update.events:
            is_selected = event.label in self._labels or WILDCARD_LABEL in self._labels
            if is_selected and event.label not in self._capture_labels:
                self._runners[event.source].worker.put(event)
        for capture in update.captures:
            if capture.event.label in self._capture_labels:
                self._runners[update.source].worker.put(capture)

    def release_backpressure(self) -> None:
        for runner in self._runners.values():
            runner.worker.set_blocking(False)

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        for runner in self._runners.values():
            runner.close(get_deadline_s)


class _CommandRunner:
    """The event queue and the running process of one rule and one source."""

    def __init__(
        self,
        rule: CommandRule,
        warn: WarningHandler,
        fault: FaultState,
        *,
        timeout_s: float,
        quiet: bool,
    ) -> None:
        self._rule, self._warn, self._fault = rule, warn, fault
        self._timeout_s = timeout_s
        self._output_stream = subprocess.DEVNULL if quiet else sys.stderr
        # Warnings omit the command's text, which may contain a secret.
        self._description = f"The command for {', '.join(rule.labels)}"
        self._capture_path: Path | None = None
        self._process: subprocess.Popen[bytes] | None = None
        self.worker = QueueWorker(self._handle_item, max_size=MAX_QUEUED_EVENTS, batch_size=1)
        self._is_closed, self.is_live, self._backlog_fault = False, False, FaultState(warn)

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        if unfinished_count := self.worker.stop(get_deadline_s):
            self._is_closed = True
            self._kill_process_tree()
            if self._capture_path:  # The process may exit before the worker deletes it.
                shutil.rmtree(self._capture_path.parent, ignore_errors=True)
            self._warn(
                f"{self._description} was killed at exit with {unfinished_count} events pending."
            )

    def _handle_item(self, items: list[Event | Capture]) -> None:
        (item,) = items
        event = item.event if isinstance(item, Capture) else item
        age_s = time.time() - event.time.timestamp()
        is_stale = self.is_live and age_s > _MAX_EVENT_AGE_S + self._timeout_s
        if self.worker.pop_dropped_count() or is_stale:
            self._backlog_fault.report_failure(
                f"{self._description} is too slow, so events were dropped. "
                "Speed it up, or set --cooldown."
            )
        elif self.worker.unfinished_count == 1:
            self._backlog_fault.report_recovery()
        if is_stale:
            return
        if isinstance(item, Event):
            self._run_command(serialize_event(event))
            return
        try:
            with TemporaryDirectory(prefix="livecls-", ignore_cleanup_errors=True) as directory:
                self._capture_path = path = Path(directory) / "capture.wav"
                path.write_bytes(encode_pcm_wav(convert_to_pcm(item.audio), RATE_HZ))
                self._run_command(serialize_event(event) | {"audio": str(path)})
        except OSError as error:
            self._fault.report_failure(
                f"Cannot write the captured speech ({error.strerror}). Set TMPDIR to another disk."
            )

    def _run_command(self, record: dict[str, Any]) -> None:
        event_environment = {
            f"LIVECLS_{name.upper()}": str(record[name]) for name in record if name != "type"
        }
        inherited_environment = {
            name: value for name, value in os.environ.items() if name != PASSWORD_VARIABLE
        }
        try:
            self._process = process = subprocess.Popen(
                self._rule.command,
                shell=True,
                stdin=subprocess.PIPE,
                stdout=self._output_stream,
                stderr=self._output_stream,
                env=inherited_environment | event_environment,
                start_new_session=True,  # A timeout kills the whole process group.
            )
            process.communicate(encode_json_line(record).encode(), self._timeout_s)
        except subprocess.TimeoutExpired:
            self._kill_process_tree()
            process.communicate()
            self._fault.report_failure(
                f"{self._description} timed out after {self._timeout_s:g} s. Increase --on-timeout."
            )
        except (OSError, ValueError) as error:
            self._fault.report_failure(f"{self._description} cannot start ({error}).")
        else:
            if not process.returncode:
                self._fault.report_recovery()
            elif not self._is_closed:
                cause = " (command not found)" * (process.returncode == _COMMAND_NOT_FOUND_STATUS)
                self._fault.report_failure(
                    f"{self._description} failed with status {process.returncode}{cause}."
                )

    def _kill_process_tree(self) -> None:
        if (process := self._process) and process.returncode is None:
            with suppress(OSError):
                if sys.platform == "win32":
                    kill_command = ["taskkill", "/T", "/F", "/PID", str(process.pid)]
                    subprocess.run(kill_command, capture_output=True)
                else:
                    os.killpg(process.pid, signal.SIGKILL)
