"""The task-specific operations of enrollment: segmentation, alignment and scoring."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from livecls.audio.samples import Samples
from livecls.models.templates import Frames, ScoringConfig, normalize_vectors

# Encodes 16 kHz audio from the initial state. The result is (hops, embedding_size + 1): each row
# is a unit embedding followed by the probability that the hop is not silent.
type EncodeFunction = Callable[[Samples], Frames]


class EncodedSegment(NamedTuple):
    """The embeddings, (frames, embedding_size), of `audio[start:end]`."""

    frames: Frames
    start: int
    end: int


class ThresholdPolicy(NamedTuple):
    """Parameters that derive a label's threshold from its background and leave-one-out scores.

    Rates are false positives per hour, or per 100 unenrolled scenes for the scene task.
    """

    target_rate: float  # The false positive rate allowed for a model with one label.
    background_rate: float  # The rate when the threshold equals `background_score`.
    decay_scale: float  # The threshold increase that divides the rate by e.
    interpolation_fraction: float  # Moves the rate-based threshold toward `median_score`.
    max_margin: float  # The maximum distance of the threshold below `median_score`.
    min_margin: float  # The minimum distance below `median_score`. Overrides `target_rate`.


class EnrollmentTask:
    """Base class. By default, a template is one frame: the mean embedding of its samples.

    Templates and frames are (frames, embedding_size), and scores are cosine similarities.
    """

    display_noun: str
    negative_audio: str  # The audio that false positive rates refer to, for display.
    # Whether a label is a continuous ambience: its samples have a fixed duration and any level,
    # and its false positive rate is per 100 unenrolled scenes instead of per hour.
    is_ambient = False
    scoring_config: ScoringConfig
    threshold_policy: ThresholdPolicy
    outlier_margin: float  # An outlier scores more than this below its label's median.
    competitor_bias = 0.02  # Added to a competitor's score before it is compared with a label's.
    _SCORE_QUANTILE: float  # The quantile of the frame scores that is used as a sample's score.

    def extract_segments(self, audio: Samples, encode: EncodeFunction) -> list[EncodedSegment]:
        """Return one segment per enrollment sample in `audio`.

        Raises `AudioError` if there is none. The caller prefixes the recording's name to the
        message.
        """
        raise NotImplementedError

    def align_samples(self, samples: Sequence[Frames]) -> Frames:
        """Return (samples, frames, embedding_size), whose normalized sum is the template."""
        means = [frames.mean(axis=0, keepdims=True) for frames in samples]
        return normalize_vectors(np.array(means))

    def score_sample(self, template: Frames, frames: Frames) -> float:
        """Return the score of one sample's `frames` against `template`."""
        return float(np.quantile(frames @ template[0], self._SCORE_QUANTILE))

    def compute_peak_score(self, template: Frames, frames: Frames) -> float:
        """Return the maximum score of `template` anywhere in `frames`."""
        return float((frames @ template[0]).max())

    def compute_background_score(self, template: Frames, background: Frames) -> float:
        """Return an upper-tail score of `template` on the bundled `background` embeddings."""
        raise NotImplementedError

    def encode_recording(self, audio: Samples, encode: EncodeFunction) -> Frames:
        """Return the embeddings that a stream would score for the whole of `audio`."""
        raise NotImplementedError

    def find_hard_negatives(
        self, template: Frames, frames: Frames, min_score: float
    ) -> list[Frames]:
        """Return excerpts of `frames` that outscore `template` wherever it reaches `min_score`."""
        scores, hard_negatives = frames @ template[0], []
        while scores.max(initial=-1) >= min_score:
            peak_frame = frames[scores.argmax()]
            hard_negatives.append(peak_frame[None])
            is_suppressed = frames @ peak_frame >= np.minimum(scores + self.outlier_margin, 0.99)
            scores[is_suppressed] = -np.inf
        return hard_negatives

    def is_prefix(self, template: Frames, other_template: Frames, min_score: float) -> bool:
        """Whether `template` reaches `min_score` on `other_template` before the latter ends."""
        return False
