"""Exceptions for expected failures. Each message is one line with the cause and the fix."""

import errno
import sys

from livecls.urls import redact_credentials


class LiveclsError(Exception):
    """Root of every expected failure. Credentials in any URL in its message are redacted."""

    def __init__(self, message: str = "") -> None:
        super().__init__(redact_credentials(message))


class DeviceError(LiveclsError):
    """A microphone is missing, cannot be opened or has been disconnected."""

    def __init__(self, message: str = "", *, is_retryable: bool = True) -> None:
        super().__init__(message)
        self.is_retryable = is_retryable  # Whether a later attempt can succeed.


class NoMicrophoneError(DeviceError):
    """No input device exists. Each command appends its own alternative to the message."""


class SoundServerTimeoutError(DeviceError):
    """The sound server has not responded for `timeout_s` seconds."""

    def __init__(self, timeout_s: float) -> None:
        super().__init__(
            f"The sound server did not respond within {timeout_s:g} s. Check that it is running."
        )


class AudioError(LiveclsError):
    """A file, pipe, URL or array does not contain usable audio."""


class DamagedAudioError(AudioError):
    """Part of an input is missing or invalid. The rest has been decoded."""


class ModelError(LiveclsError):
    """A model is unknown or its file is unusable."""


class SettingsError(LiveclsError):
    """A setting, flag or recipe has an invalid key or value."""


class LabelError(SettingsError):
    """A setting refers to a `label` that no loaded model has."""

    def __init__(self, message: str = "", *, label: str = "") -> None:
        super().__init__(message)
        self.label = label


class LogError(LiveclsError):
    """An event log cannot be written or read."""


def is_closed_pipe(error: BaseException) -> bool:
    """Return whether `error` is a broken pipe, which Windows may report as EINVAL."""
    if sys.platform == "win32" and isinstance(error, OSError) and error.filename is None:
        return error.errno in (errno.EINVAL, errno.EPIPE)
    return isinstance(error, BrokenPipeError)
