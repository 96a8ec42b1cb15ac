"""Synthesize assets/negatives/speech.opus, which few-shot fine-tuning learns to ignore.

python scripts/make_negative_speech.py DATA    # Its text is from DATA's LibriSpeech transcripts.
"""

import random
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import soxr
from voices import (
    RATE_HZ,
    TRAINING_VOICES,
    load_piper_voice,
    synthesize_with_espeak,
    synthesize_with_piper,
    write_opus,
)

OUTPUT_PATH = Path(__file__).parents[1] / "assets" / "negatives" / "speech.opus"
SENTENCE_COUNT, MAX_WORD_COUNT = 120, 10
ESPEAK_VOICES = ("en-us", "en-gb+m3", "en-us+f3", "en-gb-scotland+f4")


def main(data_directory: Path) -> None:
    rng = random.Random(0)
    onnxruntime.set_seed(0)
    lines = (data_directory / "librispeech_train_clean_5" / "transcripts.txt").read_text("utf-8")
    voices, parts = list(map(load_piper_voice, TRAINING_VOICES)), []
    for line in rng.sample(lines.splitlines(), SENTENCE_COUNT):
        text = " ".join(line.lower().split()[1 : rng.randint(4, MAX_WORD_COUNT + 1)]) + "."
        if rng.random() < 0.15:
            audio = synthesize_with_espeak(
                rng.choice(ESPEAK_VOICES), text, words_per_minute=160, pitch=rng.randint(25, 70)
            )
        else:
            length_scale = rng.uniform(0.9, 1.3)
            audio = synthesize_with_piper(rng.choice(voices), text, length_scale=length_scale)
        # Resampling shifts pitch and formants, which simulates more speakers.
        parts += soxr.resample(audio, 1, rng.uniform(0.85, 1.15)), np.zeros(RATE_HZ // 5)
    write_opus(OUTPUT_PATH, np.concatenate(parts), bit_rate=18_000)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
