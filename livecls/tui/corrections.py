"""Correction of an enrolled model's false positives, from the audio of recent events."""

from collections import deque
from collections.abc import Sequence

from livecls.audio.samples import RATE_HZ, Resampler
from livecls.errors import ModelError
from livecls.runtime.clip_extractor import ClipExtractor, EventClip
from livecls.runtime.model import Model
from livecls.runtime.session import Update

_MAX_CLIPS = 20


class CorrectionBuffer:
    """Keeps the audio of the last `_MAX_CLIPS` events in memory. It is never written to disk."""

    def __init__(self, rate_hz: int, models: Sequence[Model]) -> None:
        self._models = {
            model.name: model for model in models if model.card.is_enrolled and model.path
        }
        self._clip_extractor = ClipExtractor(rate_hz)
        self._clips = deque[EventClip](maxlen=_MAX_CLIPS)

    def handle_update(self, update: Update) -> None:
        """Buffer a clip for each event in `update` that comes from an enrolled model."""
        if self._models:
            events = [event for event in update.events if event.model in self._models]
            self._clips.extend(self._clip_extractor.process_update(update, events))

    def get_recent_clips(self) -> list[EventClip]:
        """Return the buffered clips, newest first. Raises `ModelError` if there are none."""
        if not self._models:
            raise ModelError("Only a taught model can be corrected. Press t to teach one.")
        self._clips.extend(self._clip_extractor.flush())
        if not self._clips:
            raise ModelError("There is no event to mark as wrong yet.")
        return sorted(self._clips, key=lambda clip: -clip.event.id)

    def mark_false_positive(self, clip: EventClip) -> tuple[Model, Model]:
        """Save `clip` as a hard negative for its event's label. Return (old model, new model)."""
        from livecls.enrollment.storage import ModelStore

        event = clip.event
        old_model = self._models[event.model]
        store = ModelStore(old_model.name, old_model.path)
        builder = store.create_builder(old_model.card.task)
        audio = Resampler(clip.rate_hz, RATE_HZ)(clip.samples, last=True)
        if not all(builder.add_hard_negatives(audio, only_label=event.label).values()):
            raise ModelError(f"That event is too similar to {event.label!r} to be suppressed.")
        self._models[event.model] = new_model = store.save_model(builder)
        self._clips = deque((other for other in self._clips if other is not clip), _MAX_CLIPS)
        return old_model, new_model
