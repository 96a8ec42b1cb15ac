"""English pronunciations of single words: CMUdict, and a learned model for the other words."""

import gzip
from bisect import bisect_left
from functools import cache

import numpy as np

from livecls import paths
from livecls.arrays import Arrays

type Pronunciation = tuple[str, ...]

# The CTC blank, then ARPAbet without stress marks.
PHONEME_LABELS = """
    <blank> AA AE AH AO AW AY B CH D DH EH ER EY F G HH IH IY JH
    K L M N NG OW OY P R S SH T TH UH UW V W Y Z ZH
""".split()
LETTERS = "'abcdefghijklmnopqrstuvwxyz"
# Sorted lines of tab-separated fields: a word, then each of its pronunciations.
LEXICON_PATH = paths.PRONUNCIATION_DIRECTORY / "lexicon.tsv.gz"
LETTER_TO_SOUND_PATH = paths.PRONUNCIATION_DIRECTORY / "letter_to_sound.npz"


def look_up_word(word: str) -> list[Pronunciation]:
    """Return every CMUdict pronunciation of the lowercase `word`, or [] if it has none."""
    lines, prefix = _read_lexicon_lines(), f"{word}\t"
    line = lines[min(bisect_left(lines, prefix), len(lines) - 1)]
    fields = line.split("\t")[1:] if line.startswith(prefix) else []
    return [tuple(field.split()) for field in fields]


def predict_pronunciation(word: str) -> Pronunciation:
    """Return the greedy CTC decoding of a residual network over `word`, which has `LETTERS`."""
    weights = _read_letter_to_sound_weights()
    features = weights["embedding"][[LETTERS.index(letter) for letter in word]]
    for kernel, bias in zip(weights["kernels"], weights["biases"], strict=True):
        padded = np.pad(features, ((1, 1), (0, 0)))
        windows = np.hstack((padded[:-2], padded[1:-1], padded[2:]))
        features = features + np.maximum(windows @ kernel + bias, 0)
    indices = (features @ weights["output"]).reshape(-1, len(PHONEME_LABELS)).argmax(1)
    is_onset = np.diff(indices, prepend=0) != 0
    return tuple(PHONEME_LABELS[index] for index in indices[is_onset] if index)


@cache
def _read_lexicon_lines() -> list[str]:
    return gzip.decompress(LEXICON_PATH.read_bytes()).decode().splitlines()


@cache
def _read_letter_to_sound_weights() -> Arrays:
    with np.load(LETTER_TO_SOUND_PATH) as archive:
        return {name: array.astype(np.float32) for name, array in archive.items()}
