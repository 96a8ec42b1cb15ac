"""Enumeration and selection of input devices through PortAudio."""

import json
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from livecls.audio.sources.com import initialize_com
from livecls.errors import DeviceError, NoMicrophoneError, SoundServerTimeoutError

_LOCK_TIMEOUT_S = 5.0
_MME_NAME_LENGTH = 31  # WAVEINCAPS.szPname holds 32 UTF-16 code units, including the terminator.
_portaudio_lock = threading.RLock()


@dataclass(frozen=True)
class Device:
    """An input device. `system` is its host API. The fields are `livecls devices --json` keys."""

    index: int
    name: str
    system: str
    channels: int
    rate_hz: int
    is_default: bool


def load_portaudio() -> Any:
    """Return the sounddevice module, which is slow to import and fails without its library.

    Every thread must call this before it uses PortAudio.
    """
    initialize_com()
    try:
        import sounddevice
    except OSError as error:
        raise DeviceError(
            "PortAudio is not installed, so no microphone can be opened. "
            "Run `sudo apt install libportaudio2` (elsewhere the package is portaudio).",
            is_retryable=False,
        ) from error
    except Exception as error:  # PortAudioError cannot be referenced until the import succeeds.
        raise DeviceError(
            f"PortAudio cannot start ({error}). Check that the sound server is running."
        ) from error
    return sounddevice


@contextmanager
def lock_portaudio() -> Iterator[Any]:
    """Yield the sounddevice module, which no other thread may restart during the block."""
    portaudio = load_portaudio()
    if not _portaudio_lock.acquire(timeout=_LOCK_TIMEOUT_S):
        raise SoundServerTimeoutError(_LOCK_TIMEOUT_S)
    try:
        yield portaudio
    finally:
        _portaudio_lock.release()


def list_microphones() -> list[Device]:
    """Return every input device, or raise NoMicrophoneError if there is none."""
    with lock_portaudio() as portaudio:
        try:
            host_apis, device_infos = portaudio.query_hostapis(), portaudio.query_devices()
            default_index = portaudio.default.device[0]
        except portaudio.PortAudioError:  # A rescan failed because the sound server is down.
            host_apis, device_infos, default_index = (), (), -1
    devices = [
        Device(
            index=info["index"],
            name=info["name"],
            system=host_apis[info["hostapi"]]["name"],
            channels=info["max_input_channels"],
            rate_hz=round(info["default_samplerate"]),
            is_default=info["index"] == default_index,
        )
        for info in device_infos
        if info["max_input_channels"] > 0
    ]
    if not devices:
        raise NoMicrophoneError("No microphone was found. Plug one in.")
    return devices


def print_microphones() -> None:
    """Print the result of `list_microphones` as one line of JSON, for the probe's subprocess."""
    try:
        print(json.dumps({"devices": [vars(device) for device in list_microphones()]}))
    except DeviceError as error:
        print(json.dumps({"error": str(error)}))


def find_microphone(selector: Device | str) -> Device:
    """Apply `select_microphone` to PortAudio's current device list."""
    return select_microphone(list_microphones(), selector)


def select_microphone(devices: list[Device], selector: Device | str) -> Device:
    """Return the one of `devices` (not empty) that matches `selector`, or raise DeviceError.

    A string is an index, a name or a substring of a name, and "" selects the default device. A
    `Device` is matched by host API and name, because indexes change.
    """
    devices = sorted(devices, key=lambda device: not device.is_default)
    if isinstance(selector, Device):
        candidates = [
            device
            for device in devices
            if device.system == selector.system and _is_same_name(device, selector.name)
        ]
        if not candidates:
            raise DeviceError(f"The microphone {selector.name!r} was disconnected. Reconnect it.")
        return min(
            candidates,
            key=lambda device: (device.name != selector.name, device.index != selector.index),
        )
    if not selector:
        return devices[0]
    name = selector.casefold()
    matches = [device for device in devices if name in (str(device.index), device.name.casefold())]
    if not matches and not selector.isdigit():
        matches = [device for device in devices if name in device.name.casefold()]
        matches = matches or [device for device in devices if _is_same_name(device, selector)]
    if not matches:
        raise DeviceError(
            f"No microphone matches {selector!r}. Run `livecls devices` to list them."
        )
    # Windows lists each microphone once per host API, so only matches within one API are ambiguous.
    same_api_matches = [device for device in matches if device.system == matches[0].system]
    if len(same_api_matches) > 1:
        listing = ", ".join(f"{device.index} ({device.name})" for device in same_api_matches)
        message = f"{selector!r} matches several microphones: {listing}. Give its index."
        raise DeviceError(message, is_retryable=False)
    return matches[0]


def _is_same_name(device: Device, name: str) -> bool:
    """Whether `name` is the name of `device`, possibly from before it was replugged.

    ALSA and Windows insert an instance number that depends on the order of plugging in. MME then
    truncates the name, so the number also changes how much of the rest remains.
    """
    shorter, longer = sorted((device.name, name), key=lambda text: len(_normalize_name(text)))
    code_unit_count = len(shorter.encode("utf-16-le", "replace")) // 2
    if device.system == "MME" and code_unit_count == _MME_NAME_LENGTH:
        return _normalize_name(longer).startswith(_normalize_name(shorter))
    return _normalize_name(longer) == _normalize_name(shorter)


def _normalize_name(name: str) -> str:
    """Remove the instance number, as in "(hw:1,0)" or "(2- USB Audio)", even if truncated."""
    return re.sub(r"\((hw:\d+|\d+- |\d+-?$)", "(", name).casefold()
