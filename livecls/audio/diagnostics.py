"""Translation of read and decode failures into one-line errors with the cause and the fix."""

import errno
import logging
from pathlib import Path

import av

from livecls.audio.file_search import is_audio_file
from livecls.errors import AudioError, DamagedAudioError
from livecls.text import escape_unprintable

_logger = logging.getLogger("livecls")


def log_warning(message: object) -> None:
    """Log `message` as one printable line on the `livecls` logger."""
    _logger.warning("%s", escape_unprintable(str(message)))


def translate_error(
    error: Exception, source: Path | int | str, name: str, *, has_frames: bool, is_live: bool
) -> AudioError:
    """Return the AudioError to raise for `error`, which occurred while decoding `source`.

    `name` is its display name. `has_frames` is whether any audio was decoded before `error`.
    """
    if isinstance(error, AudioError):
        return AudioError(f"Cannot decode {name}: {error}.")
    cause = getattr(error, "strerror", None) or str(error)
    if isinstance(error, av.ExitError):
        cause = "it timed out"
    if has_frames and not is_live:
        return DamagedAudioError(
            f"{name} is damaged or truncated ({cause}), so the result is partial. "
            "Get a complete copy."
        )
    if isinstance(source, str):
        fix = "Check the address and its server"
        if not has_frames and getattr(error, "errno", None) == errno.EIO:  # Any TLS failure.
            cause += "; over TLS, that usually means an untrusted certificate"
            fix = "Check the host name, or set SSL_CERT_FILE to the certificate of its CA"
        elif not has_frames and isinstance(error, av.InvalidDataError):
            fix = (
                "It is not audio, or it is a playlist whose segments are missing or have an "
                "untrusted certificate. Try: ffmpeg -i URL -f wav - | livecls --input -"
            )
        return AudioError(f"Cannot read {name} ({cause}). {fix}.")
    if isinstance(error, PermissionError):
        return AudioError(f"Cannot read {name} ({cause}). Check its permissions.")
    fix = "Give an audio file in a common format, or --rate HZ for raw 16-bit samples"
    if isinstance(source, Path) and source.is_file():
        if not source.stat().st_size:
            return AudioError(f"{name} is empty. Give an audio file.")
        if is_audio_file(source):
            fix = "It is truncated, damaged or not audio. Give an audio file in a common format"
    return AudioError(f"Cannot decode {name} ({cause}). {fix}.")
