"""Encodes a reviewed event's clip as an example."""

import numpy as np

from livecls.audio.samples import Samples
from livecls.enrollment.tasks.keywords import KeywordEnrollment
from livecls.enrollment.tasks.sounds import SoundEnrollment
from livecls.runtime.example_matcher import AudioEncoder
from livecls.runtime.example_store import EncoderTask, Example, store_bundled_encoder

# For the bundled encoders: the lowest values that lose under 2% of true events in
# `scripts/measure_corrections.py --split tune`.
MIN_SIMILARITY = {"keywords": 0.9, "sounds": 0.75}
_MAX_SOUND_TEMPLATES = 32


class ExampleBuilder:
    """Builds examples with the bundled encoder for `task`, which it copies to the store."""

    def __init__(self, task: EncoderTask) -> None:
        self._task, self.encoder_id = task, store_bundled_encoder(task)
        self._encode = AudioEncoder(self.encoder_id)

    def build_example(
        self, event_key: str, label: str, true_label: str | None, clip: Samples
    ) -> Example:
        """Encode the 16 kHz `clip`. Raise AudioError if it has no word or sound."""
        if self._task == "keywords":
            enrollment = KeywordEnrollment()
            # A clip ends just after its event, and may start with an earlier word.
            segment = enrollment.extract_segments(clip, self._encode)[-1]
            templates = enrollment.align_samples([segment.frames])
        else:
            segments = SoundEnrollment().extract_segments(clip, self._encode)
            frames = np.concatenate([segment.frames for segment in segments])
            templates = frames[:: -(-len(frames) // _MAX_SOUND_TEMPLATES), None]
        template_count, frame_count, embedding_size = templates.shape
        return Example(
            event_key,
            label,
            true_label,
            self._task,
            self.encoder_id,
            MIN_SIMILARITY[self._task],
            (template_count, frame_count, embedding_size),
            templates.astype("<f2").tobytes(),
        )
