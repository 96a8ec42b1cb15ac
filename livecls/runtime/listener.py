"""`livecls.listen`: events from an audio source, through an iterator or a callback."""

import atexit
import inspect
import logging
import os
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from typing import Self

from livecls.audio.sources.factory import SourceOptions, open_input
from livecls.audio.sources.protocols import Source
from livecls.detection.events import Capture, End, Event
from livecls.detection.thresholds import DEFAULT_WAKE_TIMEOUT_S, PerLabelValue, Thresholds
from livecls.errors import SettingsError
from livecls.labels import convert_to_list
from livecls.model_format.card import DEFAULT_SENSITIVITY
from livecls.runtime.event_queue import POLL_INTERVAL_S, EventQueue
from livecls.runtime.model import Model, ModelChoice, create_level_models, load_models
from livecls.runtime.results import Status
from livecls.runtime.session import Session
from livecls.workers import WorkerGroup

_logger = logging.getLogger("livecls")


def listen(
    model: ModelChoice | Sequence[ModelChoice] | None = None,
    *,
    input: str | int | os.PathLike[str] | None = None,
    task: str | None = None,
    keywords: Collection[str] | None = None,
    compute: str = "auto",
    rate_hz: int | None = None,
    channel: int = 0,
    wait: bool = False,
    sensitivity: int = DEFAULT_SENSITIVITY,
    threshold: PerLabelValue = None,
    only: Collection[str] | None = None,
    cooldown_s: PerLabelValue = None,
    min_duration_s: PerLabelValue = None,
    wake: Collection[str] | None = None,
    wake_timeout_s: float = DEFAULT_WAKE_TIMEOUT_S,
    capture_after: Collection[str] | None = None,
    loud_db: float | None = None,
    max_age_s: float | None = None,
    on_event: Callable[[Event], object] | None = None,
    on_end: Callable[[End], object] | None = None,
    on_capture: Callable[[Capture], object] | None = None,
    on_status: Callable[[Status], object] | None = None,
) -> "Listener":
    """Start listening to the default microphone, or to `input`: a device, file, URL or "-".

    `rate_hz` declares the input to be raw 16-bit samples. Live events that are queued for longer
    than `max_age_s` seconds are discarded. `on_event` runs on a dedicated thread and may block.
    `on_end` receives each sound's `End`, in order with the events and on the consumer's thread.
    `on_capture` likewise receives the speech that follows a keyword in `capture_after`.
    `on_status` runs on the inference thread, and should return quickly.
    """
    if not isinstance(input, str | int | os.PathLike | None):
        raise SettingsError(
            f"input must be a device, path or URL, got {type(input).__name__}. "
            "Pass arrays to model.stream().feed()."
        )
    if bool(capture_after) != (on_capture is not None):
        raise SettingsError("capture_after and on_capture require each other. Pass both.")
    callbacks = {
        "on_event": on_event,
        "on_end": on_end,
        "on_capture": on_capture,
        "on_status": on_status,
    }
    for name, callback in callbacks.items():
        if inspect.iscoroutinefunction(callback):
            raise SettingsError(f"{name} cannot be async. Use `async for` over the listener.")
    choices = [model] if isinstance(model, str | os.PathLike | Model) else model or []
    models = load_models(
        choices,
        task=task,
        compute=compute,
        keywords=convert_to_list(keywords),
        required_keywords=convert_to_list(wake) + convert_to_list(capture_after),
    ) + create_level_models(loud_db)
    thresholds = Thresholds.from_options(
        [loaded_model.card for loaded_model in models],
        sensitivity,
        threshold,
        only,
        cooldown_s=cooldown_s,
        min_duration_s=min_duration_s,
        wake=wake,
        wake_timeout_s=wake_timeout_s,
        capture_after=capture_after,
    )
    source = open_input("" if input is None else input, SourceOptions(rate_hz, channel, wait))
    return Listener(
        source,
        models,
        thresholds,
        max_age_s=max_age_s,
        on_event=on_event,
        on_end=on_end,
        on_capture=on_capture,
        on_status=on_status,
    )


class Listener:
    """A sync or async iterator over the events of a running session. See `listen`.

    A live source that fails is reopened. Any other source's error is raised to the consumer.
    """

    def __init__(
        self,
        source: Source,
        models: Sequence[Model],
        thresholds: Thresholds,
        *,
        max_age_s: float | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_end: Callable[[End], object] | None = None,
        on_capture: Callable[[Capture], object] | None = None,
        on_status: Callable[[Status], object] | None = None,
    ) -> None:
        self._max_age_s, self._on_end, self._on_status = max_age_s, on_end, on_status
        self._on_capture = on_capture
        self._event_queue = EventQueue(
            is_live=source.live, include_ends=on_end is not None, on_status=self._handle_status
        )
        self._session = Session(source, models, self._event_queue, thresholds=thresholds)
        self._has_callback = on_event is not None
        self._workers = WorkerGroup("callback", on_cancel=self._event_queue.close)
        self._session.start()
        atexit.register(self.close)  # Exiting during a model step would abort the process.
        if on_event is not None:
            self._workers.start(self._run_callback_loop, on_event)

    @property
    def status(self) -> Status:
        """The current status of the input."""
        return self._session.status

    def __iter__(self) -> Iterator[Event]:
        self._check_no_callback()
        yield from self._iterate_events()
        self._event_queue.raise_error()

    async def __aiter__(self) -> AsyncIterator[Event]:
        import asyncio

        self._check_no_callback()
        # The worker thread waits but does not dequeue, so canceling the task loses no event.
        while await asyncio.to_thread(self._event_queue.wait_for_event):
            if event := self._pop_event():
                yield event
        self._event_queue.raise_error()

    def __next__(self) -> Event:
        return next(iter(self))

    def __repr__(self) -> str:
        names = ", ".join(model.name for model in self._session.models)
        return f"<Listener with {names} on {self._session.source.name!r}>"

    def wait(self) -> None:
        """Block until the input ends or the listener is closed. Requires `on_event`."""
        if not self._has_callback:
            raise SettingsError("wait() requires on_event. Without it, iterate over the listener.")
        while self._workers.is_running:
            self._workers.join(POLL_INTERVAL_S)
        self._event_queue.raise_error()

    def close(self) -> None:
        """Stop listening and release the input. Queued events are discarded."""
        atexit.unregister(self.close)
        self._workers.cancel()  # It is not joined, because `on_event` may block indefinitely.
        self._session.stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, exception_type: type[BaseException] | None, *_exception_info: object
    ) -> None:
        self.close()
        if exception_type is None:
            self._event_queue.raise_error()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, exception_type: type[BaseException] | None, *_exception_info: object
    ) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__, exception_type)

    def _iterate_events(self) -> Iterator[Event]:
        while self._event_queue.wait_for_event():
            if event := self._pop_event():
                yield event

    def _pop_event(self) -> Event | None:
        """Dequeue one item, and return it if it is an `Event`. Others go to their callbacks."""
        item = self._event_queue.pop_event(self._max_age_s)
        if isinstance(item, End) and self._on_end is not None:
            self._on_end(item)
        elif isinstance(item, Capture) and self._on_capture is not None:
            self._on_capture(item)
        return item if isinstance(item, Event) else None

    def _run_callback_loop(self, on_event: Callable[[Event], object]) -> None:
        try:
            for event in self._iterate_events():
                on_event(event)
        except (Exception, SystemExit) as error:
            self._event_queue.on_end(error)
            self.close()
        if isinstance(self._event_queue.error, Exception):
            _logger.error("livecls has stopped listening: %s", self._event_queue.error)

    def _handle_status(self, status: Status) -> None:
        if self._on_status is None:
            _logger.warning("%s", status.message)
        else:
            self._on_status(status)

    def _check_no_callback(self) -> None:
        if self._has_callback:
            raise SettingsError("Cannot iterate when on_event is set. Call wait() instead.")
