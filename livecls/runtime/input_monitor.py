"""Fault detection for a live source, so that a failed or muted input is not taken for silence."""

from livecls.audio.sources.protocols import Block, Source
from livecls.runtime.results import InputState, Status
from livecls.text import format_duration

_STALL_TIMEOUT_S = 2.3
# A longer read means that this process was suspended, not that the source stalled.
_MAX_READ_DURATION_S = 1.0
# Noise gates output zeros between words, so the timeout is longer after the first nonzero sample.
_INITIAL_MUTE_TIMEOUT_S, _MUTE_TIMEOUT_S = 2.0, 10.0
_MIN_SUSPEND_GAP_S = 30.0


class InputMonitor:
    """Derives the `InputState` of `source` from its blocks. `now_s` is a monotonic clock time.

    `status` is the current status, which any thread may read. A gap ("dropped") is transient, so
    it never becomes the current status.
    """

    def __init__(self, source: Source, *, now_s: float, source_id: str | None = None) -> None:
        self._source, self._source_id = source, source_id
        self.status = Status("listening", f"Listening to {source.name}.", source_id)
        self._last_check_s, self._stall_duration_s = now_s, 0.0
        self._digital_silence_s, self._mute_timeout_s = 0.0, _INITIAL_MUTE_TIMEOUT_S
        self._gap_s, self._error_message = 0.0, ""

    def check_block(self, block: Block, *, now_s: float) -> list[Status]:
        """Return a status for each gap, state change or new error that `block` reveals."""
        statuses = []
        self._gap_s += block.skipped_s
        self._stall_duration_s += min(now_s - self._last_check_s, _MAX_READ_DURATION_S)
        self._last_check_s = now_s
        if len(block.samples):
            self._stall_duration_s = min(block.age_s, _MAX_READ_DURATION_S)
            if self._gap_s:
                statuses.append(Status("dropped", self._format_gap_message(), self._source_id))
                self._gap_s = 0.0
        elif block.skipped_s:
            self._stall_duration_s = 0.0
            return []
        if len(block.samples) and (block.samples[0] or block.samples.any()):
            self._digital_silence_s, self._mute_timeout_s = 0.0, _MUTE_TIMEOUT_S
        else:
            self._digital_silence_s += len(block.samples) / self._source.rate_hz
        state = self._compute_state(block)
        if state != self.status.state or block.error_message not in ("", self._error_message):
            self._error_message = block.error_message
            message = block.error_message or self._format_state_message(state)
            self.status = Status(state, message, self._source_id)
            statuses.append(self.status)
        return statuses

    def _compute_state(self, block: Block) -> InputState:
        if block.error_message or (self.status.state == "disconnected" and not len(block.samples)):
            return "disconnected"
        if self._stall_duration_s > _STALL_TIMEOUT_S:
            return "stalled"
        return "muted" if self._digital_silence_s > self._mute_timeout_s else "listening"

    def _format_state_message(self, state: InputState) -> str:
        name = repr(self._source.name)
        if state == "stalled":
            return f"The input {name} has stopped sending audio. Check that it is connected."
        if state == "muted":
            return (
                f"The input {name} sends only digital silence. "
                "Unmute it, or allow this terminal to use it in the system's privacy settings."
            )
        return f"The input {name} works again."

    def _format_gap_message(self) -> str:
        if self.status.state in ("stalled", "disconnected"):
            return f"Missed {format_duration(self._gap_s)} of audio while the input was away."
        if self._gap_s > _MIN_SUSPEND_GAP_S:
            return f"Missed {format_duration(self._gap_s)} of audio while the computer slept."
        return f"Dropped {format_duration(self._gap_s)} of audio to stay live. Close busy programs."
