"""Opening one microphone again after it returns, with as few PortAudio restarts as possible."""

from contextlib import suppress

from livecls.audio.sources.devices import (
    Device,
    find_microphone,
    list_microphones,
    lock_portaudio,
    select_microphone,
)
from livecls.audio.sources.microphone import MicrophoneSource
from livecls.audio.sources.probe import probe_microphones
from livecls.audio.sources.streams import is_capturing, rescan_devices
from livecls.errors import DeviceError

# A connected device that does not open causes a restart on attempts 1, 8, 64 and so on.
_RESCAN_BACKOFF_FACTOR = 8


class MicrophoneOpener:
    """Opens the device that matches `selector`. `channel` is 1-based, and 0 downmixes.

    It is reopened by name, because indexes change. "" always opens the current default device.
    """

    def __init__(self, selector: Device | str, *, channel: int) -> None:
        self._selector, self._channel = selector, channel
        self._source: MicrophoneSource | None = None
        self._reset_backoff()

    def open_source(self) -> MicrophoneSource:
        """Open the device from PortAudio's current list, or raise DeviceError."""
        with lock_portaudio():  # A restart would invalidate the device's index.
            device = find_microphone(self._selector)
            self._selector = device if self._selector else ""
            self._source = source = MicrophoneSource(device, channel=self._channel)
        self._reset_backoff()
        return source

    def reopen_source(self) -> MicrophoneSource:
        """Open the device after a failure. PortAudio is restarted only once a probe lists it."""
        failed_source, self._source = self._source, None
        if failed_source and failed_source.is_interrupted:  # The list has just been refreshed.
            return self.open_source()
        try:
            devices = probe_microphones()
            device = select_microphone(devices, self._selector) if devices else None
        except DeviceError:
            self._reset_backoff()
            raise
        if device is None:  # Without a probe, only a restart can find the device.
            if not is_capturing():
                rescan_devices()
            return self.open_source()
        with suppress(DeviceError):
            # If its entry is still valid, the other microphones need not be interrupted.
            if is_capturing() and device in list_microphones():
                return self.open_source()
        self._attempt_count += 1
        if self._attempt_count >= self._next_rescan_attempt and rescan_devices():
            self._next_rescan_attempt *= _RESCAN_BACKOFF_FACTOR
        return self.open_source()

    def _reset_backoff(self) -> None:
        self._attempt_count, self._next_rescan_attempt = 0, 1
