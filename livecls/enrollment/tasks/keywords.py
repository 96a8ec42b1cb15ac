"""Keyword enrollment: a sample is the voiced frames of a phrase, at two frames per hop."""

from collections.abc import Iterator, Sequence
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples
from livecls.enrollment.tasks.base import (
    EncodedSegment,
    EncodeFunction,
    EnrollmentTask,
    ThresholdPolicy,
)
from livecls.errors import AudioError
from livecls.models.templates import (
    TEMPLATE_FRAMES_PER_HOP,
    DtwMatcher,
    Frames,
    ScoringConfig,
    TemplateBank,
    find_best_path,
    normalize_vectors,
)

MAX_PHRASE_S = 4.0
_FRAME_SAMPLES = HOP_SAMPLES // TEMPLATE_FRAMES_PER_HOP
_PADDING_FRAMES = 14  # Silence added to each side of a recording.
_ENCODER_DELAY_FRAMES = 0.5  # The delay of an embedding relative to the audio it describes.
_MAX_GAP_FRAMES = 20
_MIN_VOICED_FRAMES = 3
# Voiced frames more than `_FOREGROUND_RANGE_DB` below the peak are treated as background speech,
# unless they are within `_BOUNDARY_FRAMES` of the phrase's start or end.
_FOREGROUND_RANGE_DB = 20
_BOUNDARY_FRAMES = 4
# A template includes `_LEADING_FRAMES` and `_TRAILING_FRAMES` of silence. A sample has
# `_ALIGNMENT_MARGIN_FRAMES` more on each side, so that DTW can shift the template.
_LEADING_FRAMES, _TRAILING_FRAMES, _ALIGNMENT_MARGIN_FRAMES = 1, 2, 4
_SEGMENT_ENERGY_RANGE_DB = 13.0
# An outlier with a lower similarity to the other samples would degrade the mean template.
_MIN_SAMPLE_SIMILARITY = 0.45
_MAX_TEMPLATE_CANDIDATES = 5
_BACKGROUND_PEAK_COUNT = 8


class KeywordEnrollment(EnrollmentTask):
    """Multi-frame templates, averaged and matched by dynamic time warping (DTW)."""

    display_noun = "word"
    negative_audio = "speech"
    scoring_config = ScoringConfig(threshold_temperature=0.03, label_temperature=0.025, hold_hops=3)
    threshold_policy = ThresholdPolicy(
        target_rate=0.25,
        background_rate=0.55,
        decay_scale=0.06,
        interpolation_fraction=0.08,
        max_margin=0.29,
        min_margin=0.1,
    )
    outlier_margin = 0.2

    def extract_segments(self, audio: Samples, encode: EncodeFunction) -> list[EncodedSegment]:
        outputs = _encode_half_hops(audio, encode)
        segments = [
            _create_segment(outputs, start_frame, end_frame, len(audio))
            for start_frame, end_frame in _find_phrases(audio, outputs[:, -1] > 0.5)
        ]
        if not segments:
            raise AudioError("has no speech in it. Teach other sounds with --task sounds.")
        energies = np.array(
            [np.square(np.diff(audio[start:end])).sum() for _, start, end in segments]
        )
        is_foreground = energies >= energies.max() * 10 ** (-_SEGMENT_ENERGY_RANGE_DB / 10)
        segments = list(compress(segments, is_foreground))
        max_duration_s = max(end - start for _, start, end in segments) / RATE_HZ
        if max_duration_s > MAX_PHRASE_S:
            raise AudioError(
                f"has {max_duration_s:.1f} s of continuous speech. Keep a phrase under "
                f"{MAX_PHRASE_S:g} s, and pause for 1 s between repetitions."
            )
        return segments

    def align_samples(self, samples: Sequence[Frames]) -> Frames:
        """Warp `samples` onto a medoid that is refined by averaging. Outliers are set to zero."""
        median_length = np.median([len(frames) for frames in samples])
        candidates = sorted(samples, key=lambda frames: abs(len(frames) - median_length))
        candidates = candidates[:_MAX_TEMPLATE_CANDIDATES]
        template = max(
            (frames[_ALIGNMENT_MARGIN_FRAMES:-_ALIGNMENT_MARGIN_FRAMES] for frames in candidates),
            key=lambda candidate: sum(
                self.score_sample(candidate, frames) for frames in candidates
            ),
        )
        for _ in range(2):
            aligned_samples = np.array([_warp_to_template(frames, template) for frames in samples])
            frame_sums = aligned_samples.sum(axis=0)
            template = normalize_vectors(frame_sums)
        similarities = np.array(
            [
                (frames * normalize_vectors(frame_sums - frames)).sum() / len(frames)
                for frames in aligned_samples
            ]
        )
        min_similarity = min(_MIN_SAMPLE_SIMILARITY, np.median(similarities) - self.outlier_margin)
        aligned_samples[similarities < min_similarity] = 0
        return aligned_samples

    def score_sample(self, template: Frames, frames: Frames) -> float:
        return self.compute_peak_score(template, frames)

    def compute_peak_score(self, template: Frames, frames: Frames) -> float:
        return float(_compute_dtw_scores(template, frames[::TEMPLATE_FRAMES_PER_HOP]).max())

    def compute_background_score(self, template: Frames, background: Frames) -> float:
        """Average the top per-segment peaks. `background` is (hops, segments, embedding_size)."""
        peak_scores = _compute_dtw_scores(template, background).max(axis=0)
        return float(np.sort(peak_scores)[-_BACKGROUND_PEAK_COUNT:].mean())

    def encode_recording(self, audio: Samples, encode: EncodeFunction) -> Frames:
        return _encode_half_hops(audio, encode)[:, :-1]

    def find_hard_negatives(
        self, template: Frames, frames: Frames, min_score: float
    ) -> list[Frames]:
        hop_frames, max_match_hops = frames[::TEMPLATE_FRAMES_PER_HOP], len(template) + 1
        scores, hard_negatives = _compute_dtw_scores(template, hop_frames), []
        while scores.max() >= min_score:
            last_hop = int(scores.argmax())
            search_start = max(0, last_hop - max_match_hops)
            path = find_best_path(template, hop_frames[search_start : last_hop + 1])
            first_hop = search_start + path[0][0]
            hard_negatives.append(
                frames[first_hop * TEMPLATE_FRAMES_PER_HOP : last_hop * TEMPLATE_FRAMES_PER_HOP + 1]
            )
            # Scores stay high in the silence after a match, so mask until they drop below
            # `min_score`.
            low_offsets = np.flatnonzero(scores[last_hop:] < min_score)
            scores[first_hop : last_hop + low_offsets[0] if len(low_offsets) else None] = -np.inf
        return hard_negatives

    def is_prefix(self, template: Frames, other_template: Frames, min_score: float) -> bool:
        hold_frames = TEMPLATE_FRAMES_PER_HOP * self.scoring_config.hold_hops
        prefix_frames = other_template[:-hold_frames:TEMPLATE_FRAMES_PER_HOP]
        return bool(_compute_dtw_scores(template, prefix_frames).max(initial=-1) >= min_score)


def _encode_half_hops(audio: Samples, encode: EncodeFunction) -> Frames:
    """Interleave two encoder passes, offset by half a hop, to double the frame rate."""
    padding = _PADDING_FRAMES * _FRAME_SAMPLES
    padded_audio = np.pad(audio, (padding, padding + -len(audio) % (2 * _FRAME_SAMPLES)))
    even_outputs = encode(padded_audio[: -2 * _FRAME_SAMPLES])
    odd_outputs = encode(padded_audio[_FRAME_SAMPLES:-_FRAME_SAMPLES])
    outputs: Frames = np.stack((even_outputs, odd_outputs), axis=1)
    return outputs.reshape(-1, even_outputs.shape[1])


def _find_phrases(audio: Samples, is_voiced: NDArray[np.bool_]) -> Iterator[tuple[int, int]]:
    """Yield the half-open frame range of each foreground phrase. `is_voiced` is (frames,)."""
    sample_count = len(is_voiced) * _FRAME_SAMPLES
    aligned_audio = np.pad(audio, ((_PADDING_FRAMES + 1) * _FRAME_SAMPLES, sample_count))
    powers = aligned_audio[:sample_count].reshape(-1, _FRAME_SAMPLES).var(axis=1) * is_voiced
    margin = _ALIGNMENT_MARGIN_FRAMES + _BOUNDARY_FRAMES
    valid_indices = np.arange(_LEADING_FRAMES + margin, len(is_voiced) - _TRAILING_FRAMES - margin)
    min_power = powers.max() * 10 ** (-_FOREGROUND_RANGE_DB / 10)
    foreground_indices = valid_indices[powers[valid_indices] > min_power]
    split_indices = np.flatnonzero(np.diff(foreground_indices) > _MAX_GAP_FRAMES) + 1
    for run in filter(len, np.split(foreground_indices, split_indices)):
        phrase_indices = np.arange(run[0] - _BOUNDARY_FRAMES, run[-1] + _BOUNDARY_FRAMES + 1)
        if len(voiced_indices := phrase_indices[is_voiced[phrase_indices]]) >= _MIN_VOICED_FRAMES:
            yield voiced_indices[0], voiced_indices[-1] + 1


def _create_segment(
    outputs: Frames, start_frame: int, end_frame: int, sample_count: int
) -> EncodedSegment:
    frame_bounds = np.array((start_frame, end_frame)) - _PADDING_FRAMES - _ENCODER_DELAY_FRAMES
    start, end = np.clip((frame_bounds - 0.5) * _FRAME_SAMPLES, 0, sample_count)
    padded_start = start_frame - _LEADING_FRAMES - _ALIGNMENT_MARGIN_FRAMES
    padded_end = end_frame + _TRAILING_FRAMES + _ALIGNMENT_MARGIN_FRAMES
    return EncodedSegment(outputs[padded_start:padded_end, :-1], int(start), int(end))


def _compute_dtw_scores(template: Frames, frames: Frames) -> Frames:
    return DtwMatcher(TemplateBank([template]), *frames.shape[1:-1])(frames)[..., 0]


def _warp_to_template(frames: Frames, template: Frames) -> Frames:
    """Resample `frames` along the best DTW path, to one frame per frame of `template`."""
    path = find_best_path(template, frames[::TEMPLATE_FRAMES_PER_HOP])
    hop_indices, template_indices = zip(*path, strict=True)
    frame_positions = np.interp(
        np.arange(len(template)), template_indices, np.array(hop_indices) * TEMPLATE_FRAMES_PER_HOP
    )
    warped_frames: Frames = frames[frame_positions.round().astype(int)]
    return warped_frames
