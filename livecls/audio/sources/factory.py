"""Creation of a source from the value of `--input`."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from livecls import paths
from livecls.audio.file_search import is_audio_file
from livecls.audio.sources.devices import Device, find_microphone
from livecls.audio.sources.microphone_opener import MicrophoneOpener
from livecls.audio.sources.protocols import Source
from livecls.audio.sources.reconnecting import ReconnectingSource
from livecls.errors import AudioError, DeviceError, SettingsError
from livecls.urls import get_redacted_url, is_url
from livecls.workers import call_with_timeout

STANDARD_INPUT = "-"
_OPEN_TIMEOUT_S, _OPEN_TIMEOUT_WITH_RETRY_S = 15.0, 2.5
_PATH_PATTERN = re.compile(r"[/\\]|\.[A-Za-z]\w{1,4}$")

type InputSpec = str | int | os.PathLike[str]


class SourceOptions(NamedTuple):
    """Options for opening a source. `raw_rate_hz` marks the input as raw 16-bit PCM."""

    raw_rate_hz: int | None = None
    channel: int = 0  # 1-based. 0 downmixes all channels.
    wait: bool = False  # Retry a microphone or URL that is unavailable at startup.
    paced: bool = False  # Throttle a file to real time.


def open_input(input_spec: InputSpec, options: SourceOptions) -> Source:
    """Open a microphone ("" for the default), a file, a URL, or "-" for standard input."""
    return next(filter(None, (opener(input_spec, options) for opener in _SOURCE_OPENERS)))


def _open_standard_input(input_spec: InputSpec, options: SourceOptions) -> Source | None:
    if str(input_spec) != STANDARD_INPUT:
        return None
    if os.isatty(0):
        raise AudioError("Standard input is a terminal. Pipe audio in, or pass a file path.")
    # Duplicate descriptor 0, because the UI reopens it on the terminal. A pipe is not paced: its
    # writer sets the rate.
    return _open_with_decoder(os.dup(0), options._replace(paced=False))


def _open_device(input_spec: InputSpec, options: SourceOptions) -> Source | None:
    text, path = str(input_spec), paths.expand_user(str(input_spec))
    is_device_name = isinstance(input_spec, str) and (
        text.isdigit() or not path.exists() or path.is_dir()
    )
    if isinstance(input_spec, int) or is_device_name:
        if not text or not (_PATH_PATTERN.search(text) or path.is_dir()):
            return open_microphone(text, options)
        with suppress(DeviceError):  # A device's name may look like a path.
            return open_microphone(
                call_with_timeout(_OPEN_TIMEOUT_S, lambda: find_microphone(text)), options
            )
    return None


def _open_file(input_spec: InputSpec, options: SourceOptions) -> Source:
    if options.raw_rate_hz is not None and is_audio_file(path := Path(str(input_spec))):
        raise SettingsError(
            f"A {path.suffix} file declares its own rate. Omit the rate {options.raw_rate_hz}, or "
            "rename the file to .raw if it contains raw samples."
        )
    return _open_with_decoder(paths.expand_user(str(input_spec)), options)


def open_microphone(input_spec: Device | str, options: SourceOptions) -> Source:
    """Open the device that matches `input_spec`, with automatic reconnection."""
    if options.raw_rate_hz is not None:
        raise SettingsError("--rate applies only to raw samples. Omit it for a microphone.")
    opener = MicrophoneOpener(input_spec, channel=options.channel)
    name = (input_spec.name if isinstance(input_spec, Device) else input_spec) or "default"
    timeout_s = _OPEN_TIMEOUT_WITH_RETRY_S if options.wait else _OPEN_TIMEOUT_S
    try:
        source = call_with_timeout(timeout_s, opener.open_source)
    except DeviceError as error:
        if not (options.wait and error.is_retryable):
            raise
        return ReconnectingSource(error, opener.reopen_source, name)
    return ReconnectingSource(source, opener.reopen_source, name)


def _open_url(input_spec: InputSpec, options: SourceOptions) -> Source | None:
    if not is_url(url := str(input_spec)):
        return None
    from livecls.audio.remote import EXIT_TIMEOUT_S, SCHEMES

    if url.partition(":")[0].lower() not in SCHEMES:
        raise AudioError(
            f"livecls opens only {', '.join(SCHEMES)} URLs. Pipe others in: "
            "ffmpeg -i URL -f wav - | livecls --input -"
        )

    def reopen_source() -> Source:
        return _open_with_decoder(url, options)

    create_source = partial(ReconnectingSource, exit_timeout_s=EXIT_TIMEOUT_S)
    try:
        source = reopen_source()
    except AudioError as error:
        if not options.wait:
            raise
        return create_source(error, reopen_source, get_redacted_url(url))
    return create_source(source, reopen_source, source.name) if source.live else source


def _open_with_decoder(source: Path | int | str, options: SourceOptions) -> Source:
    # Imported lazily, so that microphone input does not load FFmpeg into memory.
    from livecls.audio.decode import Decoder
    from livecls.audio.sources.file import FileSource

    decoder = Decoder(source, raw_rate_hz=options.raw_rate_hz, channel=options.channel)
    if decoder.is_live:
        from livecls.audio.sources.url import UrlSource

        return UrlSource(decoder)
    name = source.name if isinstance(source, Path) else decoder.name
    return FileSource(decoder, name, paced=options.paced)


# Tried in order. Each returns None for an input type that it does not handle. Register new input
# types here.
_SOURCE_OPENERS = (
    _open_url,
    _open_standard_input,
    _open_device,
    _open_file,
)
