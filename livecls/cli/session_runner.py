"""Run a session with JSON output or the TUI, and manage its signals and standard streams."""

import os
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from livecls.audio.sources.factory import SourceOptions
from livecls.audio.sources.protocols import Source
from livecls.bounded_queue import BoundedQueue, QueueWorker
from livecls.cli.session_config import SessionConfig
from livecls.errors import DeviceError, SettingsError, is_closed_pipe
from livecls.outputs.dispatcher import OutputDispatcher
from livecls.outputs.json_lines import write_all
from livecls.outputs.stdout import JsonLinesOutput
from livecls.problem_reporting import FaultState
from livecls.progress import show_transient_progress
from livecls.runtime.results import Status
from livecls.runtime.session import Session, Update
from livecls.text import format_error_line

if TYPE_CHECKING:
    from livecls.enrollment.workflow import EnrollmentWorkflow

_WARNING_FLUSH_TIMEOUT_S = 0.1
_MAX_QUEUED_WARNINGS = 100
_PROGRESS_BAR_MIN_DURATION_S = 1800


class _CompletionObserver:
    """A session observer that reports progress and wakes the main thread when the session ends."""

    def __init__(self) -> None:
        self._has_ended = False
        self._wakeup_reader, self._wakeup_writer = socket.socketpair()
        self._wakeup_writer.setblocking(False)
        self.error: Exception | None = None
        self.show_progress: Callable[[float], None] = lambda _: None

    def on_update(self, update: Update) -> None:
        self.show_progress(update.position_s)

    def on_status(self, status: Status) -> None: ...

    def on_end(self, error: Exception | None) -> None:
        self.error = self.error or error
        self._has_ended = True
        with suppress(OSError):
            self._wakeup_writer.send(b".")

    def wait_for_end(self) -> None:
        """Block until `on_end` is called, without polling.

        Signals also write to the wakeup socket, because the OS may deliver them to any thread.
        """
        previous_fd = signal.set_wakeup_fd(self._wakeup_writer.fileno())
        while not self._has_ended:
            self._wakeup_reader.recv(1)
        signal.set_wakeup_fd(previous_fd)
        self._wakeup_reader.close()
        self._wakeup_writer.close()


def run_json_session(config: SessionConfig) -> None:
    """Write JSON lines to standard output until the input ends or a signal requests shutdown."""
    source, settings = config.open_source(paced=False), config.settings
    observer = _CompletionObserver()
    warnings = QueueWorker(_print_warnings, max_size=_MAX_QUEUED_WARNINGS)
    dispatcher = OutputDispatcher(config.output_plan.open_outputs(warnings.put, in_ui=False))
    stdout_fault = FaultState(warnings.put)

    def request_shutdown(error: OSError | None = None) -> None:
        dispatcher.request_shutdown()
        observer.on_end(error)

    def handle_write_error(error: OSError) -> None:
        if config.output_plan:
            stdout_fault.report_failure(
                f"Cannot print events ({error.strerror}). The other outputs continue."
            )
        else:
            request_shutdown(error)

    json_output = JsonLinesOutput(
        include_predictions=settings.predictions,
        before_write=dispatcher.flush,
        on_failure=handle_write_error,
    )
    dispatcher.outputs.append(json_output)
    session = Session(
        source,
        config.models,
        dispatcher.create_observer(source, observer),
        thresholds=config.thresholds,
        top_k=settings.top_k,
        auxiliary_models=config.auxiliary_models,
        step_every_hop=settings.predictions,
    )
    install_signal_handlers(request_shutdown)
    with ExitStack() as stack:
        duration_s = getattr(source, "duration_s", 0)
        # If stdout is a terminal, the JSON lines already indicate progress.
        if duration_s >= _PROGRESS_BAR_MIN_DURATION_S and not sys.stdout.isatty():
            observer.show_progress = stack.enter_context(
                show_transient_progress("Listening", duration_s)
            )
        session.start()
        observer.wait_for_end()
    try:
        if dispatcher.is_shutdown_requested:
            dispatcher.release_backpressure()
        session.stop()
        dispatcher.close()
    finally:
        deadline_s = time.monotonic() + _WARNING_FLUSH_TIMEOUT_S
        warnings.stop(lambda: deadline_s)
    if observer.error and not is_closed_pipe(observer.error):
        raise observer.error


def run_ui_session(config: SessionConfig, workflow: "EnrollmentWorkflow | None" = None) -> None:
    """Run the TUI until the user quits. With a `workflow`, it starts on the enrollment screen."""
    from livecls.tui.app import ListenApp
    from livecls.tui.controller import SessionContext

    settings = config.settings
    source: Source | DeviceError
    try:
        source = config.open_source(paced=True)
    except DeviceError as error:
        if settings.input != "" or workflow or config.output_plan:
            raise
        source = error
    _attach_stdin_to_terminal()
    warnings = BoundedQueue[str](_MAX_QUEUED_WARNINGS)
    dispatcher = OutputDispatcher(config.output_plan.open_outputs(warnings.put, in_ui=True))
    app = ListenApp(
        source,
        config.models,
        config.thresholds,
        top_k=settings.top_k,
        compute=settings.compute,
        workflow=workflow,
        theme=settings.theme,
        context=SessionContext(
            dispatcher, warnings, config.auxiliary_models, SourceOptions(channel=settings.channel)
        ),
    )
    install_signal_handlers(app.exit)  # A normal exit restores the terminal mode.
    try:
        app.run()
    finally:
        dispatcher.request_shutdown()
        dispatcher.release_backpressure()
        dispatcher.close()
        _print_warnings(warnings.pop_items())
    if app.workflow and app.workflow.stage == "review":
        app.workflow.save_label()  # Keep a fully recorded label if the user quits at review.
    if app.workflow and app.workflow.model:
        from livecls.cli.rendering import print_saved_model

        print_saved_model(app.workflow.model)
    elif workflow:
        print("Nothing was saved.")
    if app.return_code:
        raise SystemExit(app.return_code)


@contextmanager
def suppress_native_stderr() -> Iterator[None]:
    """Redirect file descriptor 2, to which PortAudio and ALSA log, to the null device.

    `sys.stderr`, which the TUI also uses, writes to a duplicate of the original descriptor.
    """
    original_streams = sys.stderr, sys.__stderr__
    with os.fdopen(os.dup(2), "w", 1, sys.stderr.encoding, "backslashreplace") as stderr_copy:
        sys.stderr = sys.__stderr__ = stderr_copy  # type: ignore[misc]
        os.dup2(null_fd := os.open(os.devnull, os.O_WRONLY), 2)
        os.close(null_fd)
        try:
            yield
        finally:
            os.dup2(stderr_copy.fileno(), 2)
            sys.stderr, sys.__stderr__ = original_streams  # type: ignore[misc]


def install_signal_handlers(handler: Callable[[], object]) -> None:
    """Install `handler` for each termination signal of this platform."""
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGBREAK"):
        signal_number = getattr(signal, name, None)
        # nohup sets SIGHUP to SIG_IGN. Keep that, so that the process outlives its terminal.
        if signal_number and (
            name != "SIGHUP" or signal.getsignal(signal_number) != signal.SIG_IGN
        ):
            signal.signal(signal_number, lambda *_: handler())


def _print_warnings(warnings: list[str]) -> None:
    text = "".join(f"{format_error_line(warning)}\n" for warning in warnings)
    with suppress(OSError, ValueError):
        stderr = sys.__stderr__ or sys.stderr  # A progress bar replaces sys.stderr with a proxy.
        write_all(stderr.fileno(), text.encode(stderr.encoding, "backslashreplace"))


def _attach_stdin_to_terminal() -> None:
    """Reopen descriptor 0 on the controlling terminal if it is redirected, for key input."""
    if os.isatty(0):
        return
    try:
        os.dup2(os.open("CONIN$" if sys.platform == "win32" else "/dev/tty", os.O_RDWR), 0)
    except OSError as error:
        raise SettingsError("The UI requires a terminal for keyboard input. Add --json.") from error
