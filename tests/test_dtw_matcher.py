"""Streaming dynamic time warping against enrolled templates."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livecls.models.templates import DtwMatcher, TemplateBank, find_best_path, normalize_vectors


def generate_frames(frame_count, *, seed):
    return normalize_vectors(np.random.default_rng(seed).normal(size=(frame_count, 16)))


def compute_template_scores(template, frames):
    return DtwMatcher(TemplateBank([template]))(frames)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4), st.lists(st.integers(0, 40)))
def test_scores_are_independent_of_chunking_and_other_templates(lengths, split_indices):
    templates = [generate_frames(length, seed=length) for length in lengths]
    frames, matcher = generate_frames(40, seed=0), DtwMatcher(TemplateBank(templates))
    actual = np.concatenate([matcher(chunk) for chunk in np.split(frames, sorted(split_indices))])
    expected = np.hstack([compute_template_scores(template, frames) for template in templates])
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_batched_streams_match_individual_streams():
    templates = TemplateBank([generate_frames(9, seed=1), generate_frames(1, seed=2)])
    frames = generate_frames(60, seed=0).reshape(20, 3, 16)
    scores = DtwMatcher(templates, 3)(frames)
    for stream_index in range(3):
        expected = DtwMatcher(templates)(frames[:, stream_index])
        np.testing.assert_allclose(scores[:, stream_index], expected, atol=1e-5)


@pytest.mark.parametrize(("stride", "min_score"), [(2, 0.999), (1, 0.85), (3, 0.89), (4, 0.69)])
def test_score_peaks_at_template_end_for_each_stride(stride, min_score):
    template = generate_frames(24, seed=1)
    utterance = template[stride - 1 :: stride]
    frames = np.vstack((generate_frames(7, seed=2), utterance, generate_frames(5, seed=3)))
    scores = compute_template_scores(template, frames)[:, 0]
    assert scores.argmax() == 6 + len(utterance) and scores.max() >= min_score
    expected_path = list(enumerate(range(stride - 1, 24, stride), start=7))
    # The path may begin in either half of the first hop.
    assert find_best_path(template, frames) in (expected_path, expected_path[1:])
    assert compute_template_scores(template, frames[::-1]).max() < 0.5


def test_single_frame_template_scores_cosine_similarity():
    template, frames = generate_frames(1, seed=1), generate_frames(10, seed=2)
    scores = compute_template_scores(template, frames)
    np.testing.assert_allclose(scores, frames @ template.T, atol=1e-6)


def test_one_mismatched_phoneme_rejects_a_long_phrase():
    template = np.eye(21, dtype=np.float32)[:20].repeat(2, axis=0)
    exact, near = template[::2], template[::2].copy()
    near[10:12] = np.eye(21)[20]
    scores = [
        DtwMatcher(TemplateBank([template], 2, floor))(frames).max()
        for floor in (None, 0.47)
        for frames in (exact, near)
    ]
    assert scores[0] == scores[2] > scores[1] > 0.5 and scores[3] == -1
