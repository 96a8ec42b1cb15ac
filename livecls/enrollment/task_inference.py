"""Inference of the task (keywords, sounds or scenes) from enrollment recordings."""

from collections import Counter
from collections.abc import Iterable

import numpy as np

from livecls.audio.samples import RATE_HZ, Samples
from livecls.detection.energy import compute_hop_powers
from livecls.labels import is_background
from livecls.runtime.model import Model, load

_MAX_ANALYZED_S = 30
_MIN_SCENE_S = 12
_MAX_SCENE_DYNAMIC_RANGE_DB = 20


def infer_task(recordings: Iterable[Samples]) -> str:
    """Return the majority task of the 16 kHz `recordings`, ignoring digital silence."""
    sound_model = load("vqccm-sounds", compute="cpu")
    votes = Counter(
        _infer_recording_task(audio[: _MAX_ANALYZED_S * RATE_HZ], sound_model)
        for audio in recordings
        if audio.any()
    )
    return max(("keywords", "sounds", "scenes"), key=votes.__getitem__)


def _infer_recording_task(audio: Samples, sound_model: Model) -> str:
    if len(audio) >= _MIN_SCENE_S * RATE_HZ:
        powers = compute_hop_powers(audio[: len(audio) // RATE_HZ * RATE_HZ], RATE_HZ // 2)
        low_power, high_power = np.quantile(powers, (0.15, 0.9))
        if high_power < low_power * 10 ** (_MAX_SCENE_DYNAMIC_RANGE_DB / 10):
            return "scenes"
    ranking = sound_model.classify(audio, rate_hz=RATE_HZ).top
    top_label = next(label for label, _ in ranking if not is_background(label))
    return "keywords" if top_label == "speech" else "sounds"
