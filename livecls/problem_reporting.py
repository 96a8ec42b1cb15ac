"""Reporting a persistent error once, and again when it is resolved."""

from collections.abc import Callable

type WarningHandler = Callable[[str], None]  # Must be thread-safe and non-blocking.


class FaultState:
    """Deduplicates the warnings of a persistent failure. True while a failure is active."""

    def __init__(self, warn: WarningHandler) -> None:
        self._warn, self._active_message = warn, ""

    def __bool__(self) -> bool:
        return bool(self._active_message)

    def report_failure(self, message: str) -> None:
        """Set the active failure. Emit `message` unless it equals the active message."""
        if message != self._active_message:
            self._warn(message)
        self._active_message = message

    def report_recovery(self, message: str = "") -> None:
        """Clear the active failure, if there is one, and emit `message` unless it is empty."""
        if self._active_message and message:
            self._warn(message)
        self._active_message = ""
