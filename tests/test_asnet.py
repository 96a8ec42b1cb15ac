"""ASNet's features, reservoirs, kernel CCA and heads, checked against reference implementations."""

import dataclasses
import sys
import tracemalloc

import librosa
import numpy as np
import pytest
from helpers import RATE_HZ, get_error_line, load_demo_audio, run_cli
from hypothesis import given
from hypothesis import strategies as st
from scipy import linalg
from sklearn.ensemble import RandomForestClassifier

import livecls
from livecls.errors import ModelError
from livecls.model_format.archive import ModelFile
from livecls.model_format.lookup import get_bundled_models
from livecls.models.asnet import classifier
from livecls.models.asnet.extractor import FeatureExtractor
from livecls.models.asnet.features import (
    FRAME_SAMPLES,
    FRAMES_PER_HOP,
    HOP_SAMPLES,
    MFCC_COUNT,
    STRIDE_SAMPLES,
    compute_frame_features,
)
from livecls.models.asnet.reservoir import Reservoir
from livecls.models.asnet.sliding_sum import SlidingSum
from livecls.training.asnet.frontend import MEL_BAND_COUNT, create_frontend_arrays
from livecls.training.asnet.fusion import KernelConfig, fit_fusion
from livecls.training.asnet.heads import fit_head


@pytest.fixture(scope="module")
def frontend_arrays():
    return create_frontend_arrays([load_demo_audio()], np.random.default_rng(0))


@pytest.fixture(scope="module")
def scene_model():
    return livecls.load("asnet")


def generate_views(row_count, *, seed):
    """Return views of one latent variable, and that variable. RMS and ZCR are uncorrelated."""
    rng = np.random.default_rng(seed)
    latent = rng.uniform(-1, 1, (row_count, 1))
    means = {"rms": latent, "zcr": latent**2, "mfcc": np.cos(3 * latent), "static": 0 * latent}
    views = {name: mean + rng.normal(0, 0.03, (row_count, 3)) for name, mean in means.items()}
    return views, latent[:, 0]


def test_frame_features_match_librosa(frontend_arrays):
    audio = np.concatenate((np.zeros(2000), load_demo_audio()[: 3 * RATE_HZ]))
    framing = {"hop_length": STRIDE_SAMPLES, "center": False}
    mel = librosa.feature.melspectrogram(
        y=audio, sr=RATE_HZ, n_fft=FRAME_SAMPLES, n_mels=MEL_BAND_COUNT, **framing
    )
    rms = librosa.feature.rms(y=audio, frame_length=FRAME_SAMPLES, **framing)
    expected = np.vstack(
        (
            librosa.feature.mfcc(S=librosa.power_to_db(mel, top_db=None), n_mfcc=MFCC_COUNT),
            librosa.amplitude_to_db(rms, top_db=None),
            librosa.feature.zero_crossing_rate(audio, frame_length=FRAME_SAMPLES, **framing),
        )
    )
    actual = compute_frame_features(audio, frontend_arrays)[:, : MFCC_COUNT + 2]
    np.testing.assert_allclose(actual, expected.T, atol=1e-3)


def test_texture_features_separate_noise_tones_and_clicks(frontend_arrays):
    noise = np.random.default_rng(0).normal(0, 0.01, HOP_SAMPLES)
    tone = noise + 0.1 * np.sin(np.arange(HOP_SAMPLES) * 2 * np.pi * 1500 / RATE_HZ)
    clicks = noise + 0.5 * (np.arange(HOP_SAMPLES) % 400 == 0)
    noise_texture, tone_texture, click_texture = (
        compute_frame_features(audio, frontend_arrays).mean(axis=0)[-12:]
        for audio in (noise, tone, clicks)
    )
    expected = [np.euler_gamma] * 5 + [0] * 5 + [np.log(3)] * 2
    np.testing.assert_allclose(noise_texture, expected, atol=0.3)
    tone_difference = tone_texture - noise_texture
    assert tone_difference[:5].argmax() == tone_difference[5:10].argmax() == 2
    assert click_texture[-1] > noise_texture[-1] + 2


@given(st.integers(1, 30), st.integers(1, 8))
def test_incremental_readout_matches_batch_solution(frontend_arrays, hop_count, window_hops):
    input_weights = frontend_arrays["mfcc.inward"]
    recurrent_weights = frontend_arrays["mfcc.recurrent"]
    frames = np.random.default_rng(hop_count).normal(size=(hop_count * FRAMES_PER_HOP, MFCC_COUNT))
    reservoir = Reservoir(input_weights, recurrent_weights, window_hops=window_hops)
    for hop in np.split(frames, hop_count):
        reservoir.process_frames(hop)
    states = [np.zeros(len(recurrent_weights))]
    for frame in frames[:-1]:
        states.append(np.tanh(states[-1] @ recurrent_weights + frame @ input_weights))
    window_frames = window_hops * FRAMES_PER_HOP
    rows = np.column_stack((states, np.ones(len(states))))[-window_frames:]
    gram = rows.T @ rows + 0.01 * len(rows) * np.eye(51)
    expected = np.linalg.solve(gram, rows.T @ frames[-window_frames:])
    np.testing.assert_allclose(reservoir.solve_readout(0.01), expected, atol=1e-9)


def test_cost_per_hop_is_independent_of_window_length(frontend_arrays):
    """Cost is trace events and peak allocated bytes, which do not depend on the machine."""

    def measure_hop_cost(window_hops):
        extractor, trace_events = FeatureExtractor(frontend_arrays, window_hops=window_hops), []
        extractor.process_audio(np.resize(load_demo_audio(), (window_hops + 1) * HOP_SAMPLES))

        def record_trace_event(*_):
            trace_events.append(None)
            return record_trace_event

        tracemalloc.start()
        sys.settrace(record_trace_event)
        extractor.process_audio(load_demo_audio()[:HOP_SAMPLES])
        extractor.compute_descriptor(0.1)
        sys.settrace(None)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return len(trace_events), peak_bytes

    measure_hop_cost(4)  # The first sys.settrace call allocates instrumentation per code object.
    assert measure_hop_cost(240) == pytest.approx(measure_hop_cost(4), rel=0.1)


def test_sliding_sum_does_not_accumulate_rounding_error():
    sliding_sum = SlidingSum(4, 1)
    for value in (1e20, 3e19, *[1.0] * 9):
        sliding_sum.push(np.array([value]))
    assert sliding_sum.total.tolist() == [4]


def test_gaussian_kernel_on_descriptors_equals_reservoir_kernel(frontend_arrays):
    readouts, descriptors = [], []
    for audio in load_demo_audio()[: 16 * HOP_SAMPLES].reshape(2, -1):
        extractor = FeatureExtractor(frontend_arrays, window_hops=8)
        extractor.process_audio(audio)
        readouts.append(extractor._reservoirs["mfcc"].solve_readout(0.1))
        descriptors.append(extractor.compute_descriptor(0.1)["mfcc"][None])
    squared_difference = np.square(np.subtract(*readouts))
    expected = np.exp(-0.2 * (squared_difference[:-1].sum() / 3 + squared_difference[-1].sum()))
    assert classifier.compute_kernel(*descriptors, 0.2).item() == pytest.approx(expected)


def test_rkcca_finds_nonlinear_correlation_in_held_out_data_unlike_linear_cca():
    (train_views, _), (test_views, _) = generate_views(200, seed=0), generate_views(200, seed=1)

    def compute_correlation(config):
        arrays = fit_fusion(train_views, config)
        first_variates = [
            classifier.compute_variates(view, test_views[view], arrays)[:, 0]
            for view in ("rms", "zcr")
        ]
        return np.corrcoef(first_variates)[0, 1]

    assert compute_correlation(KernelConfig()) > 0.95
    assert abs(compute_correlation(KernelConfig(degree=1))) < 0.3


def test_rkcca_matches_generalized_eigenproblem_solution():
    row_count = 60
    views, _ = generate_views(row_count, seed=0)
    arrays = fit_fusion(views, KernelConfig(regularization=0.03))
    centering = np.eye(row_count) - 1 / row_count
    rms_kernel, zcr_kernel = (
        centering
        @ classifier.compute_kernel(views[view], views[view], arrays[f"{view}.kernel"][0])
        @ centering
        for view in ("rms", "zcr")
    )
    zeros = np.zeros((row_count, row_count))
    cross_covariance = np.block(
        [[zeros, rms_kernel @ zcr_kernel], [zcr_kernel @ rms_kernel, zeros]]
    )
    covariances = [
        kernel @ kernel + 0.03 * np.trace(kernel) * kernel + 1e-9 * np.eye(row_count)
        for kernel in (rms_kernel, zcr_kernel)
    ]
    _, eigenvectors = linalg.eigh(cross_covariance, linalg.block_diag(*covariances))
    actual = classifier.compute_variates("rms", views["rms"], arrays)[:, 0]
    assert abs(np.corrcoef(actual, rms_kernel @ eigenvectors[:row_count, -1])[0, 1]) > 0.999


@pytest.mark.parametrize("forest", [False, True])
def test_head_classifies_fused_variates(forest):
    train_views, train_latent = generate_views(200, seed=0)
    test_views, test_latent = generate_views(200, seed=1)
    targets, arrays = (abs(train_latent) > 0.5) * 1, fit_fusion(train_views, KernelConfig())
    arrays |= fit_head(train_views, targets, arrays, forest=forest, dynamic_fraction=0.8)
    scores = classifier.compute_scores(test_views, arrays)
    assert np.mean(scores.argmax(1) == (abs(test_latent) > 0.5)) > 0.9
    if forest:
        mean, scale = arrays["joined.mean"], arrays["joined.scale"]
        train_features, test_features = (
            (classifier.concatenate_features(views, arrays) - mean) * scale
            for views in (train_views, test_views)
        )
        reference = RandomForestClassifier(300, class_weight="balanced", random_state=0)
        expected = reference.fit(train_features, targets).predict_proba(test_features)
        np.testing.assert_allclose(np.exp(scores) - 1e-3, expected, atol=2e-3)


@pytest.mark.parametrize("forest", [False, True])
def test_class_without_examples_is_never_predicted(forest):
    views, latent = generate_views(40, seed=0)
    descriptors, targets = {"static": views["rms"]}, (latent > 0) * 2
    arrays = fit_head(descriptors, targets, {}, forest=forest, dynamic_fraction=0)
    predictions = classifier.compute_scores(descriptors, arrays).argmax(1)
    assert set(predictions) == {0, 2} and np.mean(predictions == targets) > 0.9


@given(st.integers(500, 30_000))
def test_probabilities_are_independent_of_chunk_size(scene_model, chunk_size):
    audio, stream = load_demo_audio()[: 7 * RATE_HZ], scene_model.stream()
    chunks = np.split(audio, range(chunk_size, len(audio), chunk_size))
    actual = np.concatenate([stream.feed(chunk).probabilities for chunk in chunks])
    np.testing.assert_allclose(actual, scene_model.stream().feed(audio).probabilities, atol=1e-3)


@pytest.mark.parametrize("sample_count", [0, 100, HOP_SAMPLES, 20 * RATE_HZ])
def test_classify_accepts_any_length_and_digital_silence(scene_model, sample_count):
    for audio in (load_demo_audio()[:sample_count], np.zeros(sample_count)):
        assert sum(scene_model.classify(audio, rate_hz=RATE_HZ).probabilities) == pytest.approx(1)


def test_gpu_compute_is_rejected():
    result = run_cli("--model", "asnet", "--compute", "cuda", "--demo")
    assert "only on the CPU" in get_error_line(result)


def test_export_is_rejected(tmp_path):
    result = run_cli("export", "--model", "asnet", cwd=tmp_path)
    assert "cannot be exported" in get_error_line(result)


def test_truncated_arrays_are_rejected(tmp_path):
    file, path = ModelFile.read(get_bundled_models()["asnet-scenes"]), tmp_path / "invalid.livecls"
    dataclasses.replace(file, arrays=file.arrays[:999]).write(path)
    with pytest.raises(ModelError, match="fresh copy"):
        livecls.load(path)
