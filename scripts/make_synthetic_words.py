"""Synthesize a large vocabulary into DATA/synthetic_words/WORD/, for the keyword recipes.

Speech Commands has few non-keywords, so a model trained on it alone gives false positives on
similar words. The commands are synthesized too, or the model would classify all TTS as unknown.

    python scripts/make_synthetic_words.py DATA
"""

import random
import sys
from collections import Counter
from pathlib import Path

import soundfile
from voices import (
    RATE_HZ,
    TRAINING_VOICES,
    load_piper_voice,
    synthesize_with_espeak,
    synthesize_with_piper,
)

COMMANDS = "yes no up down left right on off stop go".split()
CONFUSABLE_WORDS = """
    yet yeah guess less mess yell yours yesterday chess press now not nose note snow low so oh
    nope new nor known none cup app us but pup hop ab upper upon oops town gown done dawn doubt
    drown noun brown dow dome let lift laughed loft theft lent last leapt leaf light night white
    ride rice rate bright ripe rat wait an own in gone john arm honk odd and all cough of if soft
    awful golf often enough half top step shop stock start stuff spot drop stomp star goal goat
    ago grow though dough toe show hello okay good
""".split()
HOMOPHONES = {"know", "write", "rite", "wright", "noe", "goe", "awn"}
# Excluded from training, so that evaluation can measure the rejection of unseen words.
HELD_OUT_WORDS = set("two to too three four for fore six seven nine".split())
ESPEAK_ACCENTS = ("en-us", "en-gb", "en-gb-scotland", "en-gb-x-rp", "en-029", "en-us-nyc")
ESPEAK_VARIANTS = "m1 m2 m3 m4 m6 m7 f1 f2 f3 f4 f5 klatt klatt2".split()


def list_frequent_words(data_directory: Path, word_count: int) -> list[str]:
    """Return the most frequent LibriSpeech words of up to 8 letters that can be negatives."""
    transcript_paths = sorted(data_directory.glob("librispeech/*/*/*.trans.txt"))
    text = " ".join(path.read_text() for path in transcript_paths)
    counts = Counter(word for word in text.lower().split() if word.isalpha() and len(word) <= 8)
    excluded_words = HOMOPHONES | HELD_OUT_WORDS | set(COMMANDS)
    return [word for word, _ in counts.most_common() if word not in excluded_words][:word_count]


def main(data_directory: Path) -> None:
    rng = random.Random(0)
    words = COMMANDS * 20 + CONFUSABLE_WORDS * 3 + list_frequent_words(data_directory, 1200)
    for voice_name in (*TRAINING_VOICES, "espeak"):
        piper_voice = None if voice_name == "espeak" else load_piper_voice(voice_name)
        for index, word in enumerate(words):
            text = word + rng.choice("..!?")
            if piper_voice:
                length_scale = rng.uniform(0.95, 1.45)
                samples = synthesize_with_piper(piper_voice, text, length_scale=length_scale)
            else:
                samples = synthesize_with_espeak(
                    f"{rng.choice(ESPEAK_ACCENTS)}+{rng.choice(ESPEAK_VARIANTS)}",
                    text,
                    words_per_minute=rng.randint(110, 180),
                    pitch=rng.randint(25, 75),
                )
            path = data_directory / "synthetic_words" / word / f"{voice_name}_{index}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, samples, RATE_HZ)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
