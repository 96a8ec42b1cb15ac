"""Thresholds for each phrase, from its scores on the reference speech in the encoder's file."""

import math
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np

from livecls.arrays import Array
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ
from livecls.models.templates import DtwMatcher, Frames
from livecls.phrases.generator import STYLES, TemplateGenerator
from livecls.phrases.lexicon import Pronunciation

_FALSE_POSITIVES_PER_HOUR = 0.5
# The lower bound rejects near phrases, which speech seldom contains. Above the upper one, most
# utterances of the phrase itself would be missed.
MIN_THRESHOLD, MAX_THRESHOLD = 0.45, 0.72
_BLOCK_HOPS = 25  # Each block of the reference contributes its highest score.
_PHRASES_PER_MATCHER = 3  # With more, the matcher's state exceeds the CPU cache.
# The reference is too short to count so few events. A linear regression predicts the threshold from
# its highest peaks instead. It was fitted to 56 phrases, in 4.6 other hours of tune speech.
_TOP_PEAK_COUNT, _TOP_PEAK_WEIGHT, _INTERCEPT = 10, 0.58, 0.32
_DECAY_SCALE = 0.06  # The threshold increase that divides the rate by e.
_MIN_COUNTED_PEAKS = 3  # A common phrase has enough peaks above its threshold to count them.


class PhraseThresholds(NamedTuple):
    """A threshold for each style, and their estimated rate in continuous speech."""

    thresholds: tuple[float, float]
    false_positives_per_hour: float
    reference_margins: Array  # How far each block's peak is above its style's threshold.
    reference_hours: float


def compute_style_scores(
    generator: TemplateGenerator, phrases: Sequence[Sequence[Pronunciation]], frames: Frames
) -> Array:
    """Map `frames` (hops, ..., embedding_size) to scores (hops, ..., phrases, styles)."""
    scores = DtwMatcher(generator.create_bank(phrases), *frames.shape[1:-1])(frames)
    template_counts = np.repeat(list(map(len, phrases)), len(STYLES))
    maxima = np.maximum.reduceat(scores, template_counts.cumsum() - template_counts, axis=-1)
    return maxima.reshape(*maxima.shape[:-1], len(phrases), len(STYLES))


def estimate_thresholds(
    generator: TemplateGenerator, phrases: Sequence[Sequence[Pronunciation]]
) -> Iterator[PhraseThresholds]:
    """Yield each phrase's thresholds, which share `_FALSE_POSITIVES_PER_HOUR` equally."""
    for group in batched(phrases, _PHRASES_PER_MATCHER):
        scores = compute_style_scores(generator, group, generator.reference_speech)
        hours = len(scores) * scores.shape[1] * HOP_SAMPLES / RATE_HZ / 3600
        block_peaks = np.maximum.reduceat(scores, range(0, len(scores), _BLOCK_HOPS))
        for peaks in block_peaks.reshape(-1, len(group), len(STYLES)).swapaxes(0, 1):
            thresholds, rates = zip(*(_fit_threshold(row, hours) for row in peaks.T), strict=True)
            yield PhraseThresholds(thresholds, sum(rates), (peaks - thresholds).max(axis=1), hours)


def _fit_threshold(peaks: Array, hours: float) -> tuple[float, float]:
    """Return a threshold within the bounds, and its rate per hour."""
    estimate = _TOP_PEAK_WEIGHT * float(np.sort(peaks)[-_TOP_PEAK_COUNT:].mean()) + _INTERCEPT
    threshold = round(min(max(estimate, MIN_THRESHOLD), MAX_THRESHOLD), 4)
    rate = _FALSE_POSITIVES_PER_HOUR / len(STYLES) * math.exp((estimate - threshold) / _DECAY_SCALE)
    count = int((peaks > threshold).sum())
    return threshold, max(rate, count / hours if count >= _MIN_COUNTED_PEAKS else 0)
