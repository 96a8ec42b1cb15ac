"""One label's template and detection threshold."""

import math
from collections.abc import Sequence

import numpy as np

from livecls.enrollment.samples import EnrollmentSample, round_to_storage_precision
from livecls.enrollment.tasks.base import EnrollmentTask
from livecls.models.templates import Frames, normalize_vectors

_MAX_COMPARED_SAMPLES = 9
_DEFAULT_EXPECTED_SCORE = 0.9


class LabelTemplate:
    """The mean of a label's aligned samples, with its score statistics. Scores are cosines.

    Attributes:
        template: Unit vectors, (frames, embedding_size).
        background_score: An upper-tail score of `template` on the bundled background audio.
        leave_one_out_scores: Each sample's score against the mean of the other samples, which
            estimates the score of unseen audio. Empty if there is only one sample.
        median_score: The median of `leave_one_out_scores`, or None if that is empty.
    """

    def __init__(
        self, samples: Sequence[EnrollmentSample], task: EnrollmentTask, background: Frames
    ) -> None:
        self.samples, self._task = samples, task
        aligned_samples = task.align_samples([sample.frames for sample in samples])
        frame_sums = aligned_samples.sum(axis=0)
        self.template = round_to_storage_precision(normalize_vectors(frame_sums))
        self.background_score = task.compute_background_score(self.template, background)
        self.leave_one_out_scores = [
            task.score_sample(normalize_vectors(frame_sums - aligned_frames), sample.frames)
            for sample, aligned_frames in zip(samples, aligned_samples, strict=True)
            if len(samples) > 1
        ]
        self.median_score = (
            float(np.median(self.leave_one_out_scores)) if self.leave_one_out_scores else None
        )

    @property
    def expected_score(self) -> float:
        """The expected score of a true positive: `median_score`, or a default for one sample."""
        return self.median_score or _DEFAULT_EXPECTED_SCORE

    def is_separable_from(self, competitor: Frames, *, margin: float) -> bool:
        """Whether the template's median lead over `competitor` on its samples exceeds `margin`."""
        score_sample = self._task.score_sample
        score_differences = [
            score_sample(self.template, sample.frames) - score_sample(competitor, sample.frames)
            for sample in self.samples[:_MAX_COMPARED_SAMPLES]
        ]
        return bool(np.median(score_differences) > margin)

    def compute_threshold(self, label_count: int) -> float:
        """Return the detection threshold for a model with `label_count` labels.

        The model's total false positive rate may grow with sqrt(`label_count`). A fixed total
        would reduce each label's recall too much.
        """
        policy, median_score = self._task.threshold_policy, self.median_score
        target_rate = policy.target_rate / math.sqrt(label_count)
        base_threshold = self.background_score + policy.decay_scale * math.log(
            policy.background_rate / target_rate
        )
        if median_score is None:
            return base_threshold
        threshold = max(
            base_threshold + policy.interpolation_fraction * max(0, median_score - base_threshold),
            median_score - policy.max_margin,
        )
        # Inconsistent samples have a low `median_score`. Limit how far that lowers the threshold,
        # or the label would match any audio.
        upper_bound = max(median_score - policy.min_margin, base_threshold - policy.decay_scale)
        return min(threshold, upper_bound)

    def estimate_false_positive_rate(self, threshold: float) -> float:
        """Return the expected false positive rate at `threshold`, in `ThresholdPolicy`'s unit."""
        policy = self._task.threshold_policy
        return policy.background_rate * math.exp(
            (self.background_score - threshold) / policy.decay_scale
        )
