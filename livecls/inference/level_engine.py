"""A level threshold for the `loud` event, exposed as a sound model with one event label."""

import numpy as np

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples
from livecls.errors import ModelError, SettingsError
from livecls.inference.protocols import HeadOutputs
from livecls.labels import LOUD, SILENCE
from livecls.model_format.architectures import LEVEL_ARCHITECTURE
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import SENSITIVITIES, Card
from livecls.model_format.heads import DEFAULT_HEAD_NAME

DEFAULT_LEVEL_DB = -20.0
# The sound detector needs about 0.5 s above its threshold, so an impulse is held for that long.
_HOLD_HOPS = 6


def create_level_model_file(level_db: float) -> ModelFile:
    """Return an in-memory model that outputs `loud` when a hop's RMS reaches `level_db` dBFS."""
    if not -90 <= level_db <= 0:
        raise SettingsError(
            f"loud_db is out of range: got {level_db:g}. Use -90 to 0 dB, where 0 is full scale."
        )
    card = Card(
        name=LEVEL_ARCHITECTURE,
        architecture=LEVEL_ARCHITECTURE,
        network={"level_db": level_db},
        task="sounds",
        labels=[SILENCE, LOUD],
        rate_hz=RATE_HZ,
        hop_samples=HOP_SAMPLES,
        window_s=0.9,
        warm_up_s=0,
        thresholds=[0.5] * len(SENSITIVITIES),
    )
    return ModelFile(card)


class LevelEngine:
    """Outputs one-hot probabilities (hops, 2) for `_silence_` and `loud`."""

    name = "numpy cpu"

    def __init__(self, file: ModelFile) -> None:
        level_db = file.card.network.get("level_db", DEFAULT_LEVEL_DB)
        if isinstance(level_db, list):
            raise ModelError(f"level_db of {file.card.name} must be a number. Get a fresh copy.")
        self._threshold_power = 10 ** (level_db / 10)

    def create_stepper(self) -> "_LevelStepper":
        return _LevelStepper(self._threshold_power)


class _LevelStepper:
    def __init__(self, threshold_power: float) -> None:
        self._threshold_power, self._remaining_hops = threshold_power, 0

    def __call__(self, audio: Samples) -> HeadOutputs:
        rows = []
        for power in audio.reshape(-1, HOP_SAMPLES).var(axis=1).tolist():
            is_loud = power >= self._threshold_power
            self._remaining_hops = _HOLD_HOPS if is_loud else max(0, self._remaining_hops - 1)
            rows.append((not self._remaining_hops, bool(self._remaining_hops)))
        return {DEFAULT_HEAD_NAME: np.array(rows, np.float32)}

    def reset(self) -> None:
        self._remaining_hops = 0
