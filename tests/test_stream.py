import copy
from functools import cache, partial

import numpy as np
import pytest
import soxr
from helpers import (
    RATE_HZ,
    compose_speech,
    convert_to_int16,
    detect_events,
    extract_labels,
    generate_noise_floor,
    load_demo_audio,
    load_demo_phrase,
)
from hypothesis import given
from hypothesis import strategies as st

import livecls
from livecls.detection.thresholds import Thresholds
from livecls.errors import SettingsError
from livecls.runtime.stream import Stream

load_cached_model = cache(partial(livecls.load, compute="cpu"))


def extract_timings(events):
    return [(event.label, event.start_s, event.end_s, event.at_s) for event in events]


@given(st.lists(st.integers(0, 30_000), min_size=1, max_size=6), st.sampled_from([16_000, 44_100]))
def test_chunked_equals_whole(model, chunk_sizes, rate_hz):
    audio = soxr.resample(compose_speech("yes", "yes stop", "stop"), RATE_HZ, rate_hz)
    split_indices = np.cumsum(np.resize([*chunk_sizes, 1280], 400))
    chunked, whole = model.stream(rate_hz), model.stream(rate_hz).feed(audio)
    results = [
        chunked.feed(chunk) for chunk in np.split(audio, split_indices[split_indices < len(audio)])
    ]
    probabilities = np.concatenate([result.probabilities for result in results])
    np.testing.assert_allclose(probabilities, whole.probabilities, atol=1e-4)
    times_s = [prediction.at_s for result in results for prediction in result.predictions]
    assert times_s == pytest.approx(0.08 * np.arange(1, len(probabilities) + 1))
    assert extract_timings(
        event for result in results for event in result.events
    ) == extract_timings(whole.events)
    assert len(whole.events) >= 2


@given(st.lists(st.sampled_from([320, 1280, 1280, 3000]), min_size=1, max_size=4))
@pytest.mark.parametrize("name", ["vqccm", "vqccm-sounds"])
def test_batching_delays_no_event_and_loses_no_prediction(name, chunk_sizes):
    model, audio = (
        load_cached_model(name),
        compose_speech("yes", "he went on reading", "stop", pause_s=2.5),
    )
    split_indices = np.cumsum(np.resize(chunk_sizes, 999))
    batched, unbatched = model.stream(), model.stream()
    unbatched.disable_batching()
    chunks = np.split(audio, split_indices[split_indices < len(audio)])
    pairs = [(batched.feed(chunk), unbatched.feed(chunk)) for chunk in chunks]
    pairs.append((batched.finish(), unbatched.finish()))
    assert any(result.events for result, _ in pairs)
    for actual, expected in pairs:
        assert extract_timings(actual.events + actual.ends) == extract_timings(
            expected.events + expected.ends
        )
        np.testing.assert_allclose(actual.probabilities, expected.probabilities, atol=0.05)
        expected_times_s = [prediction.at_s for prediction in expected.predictions]
        assert [prediction.at_s for prediction in actual.predictions] == expected_times_s


def test_deferred_hop_is_stepped_on_read_copy_or_gap(model):
    first, second = np.split(load_demo_phrase("yes")[:2560], 2)
    expected = model.stream().feed(load_demo_phrase("yes")).probabilities[1:2]
    for trigger_step in (
        lambda _, result: result,
        lambda _, result: copy.deepcopy(result),
        insert_gap,
    ):
        stream = model.stream()
        stream.feed(first)
        result = stream.feed(second)
        assert stream.time_to_next_step_s == pytest.approx(0.08)
        np.testing.assert_allclose(trigger_step(stream, result).probabilities, expected, atol=1e-4)


def test_reading_a_prediction_does_not_disable_batching(model):
    stepper, step_hop_counts = model.engine.create_stepper(), []

    def record_step(audio):
        step_hop_counts.append(len(audio) // 1280)
        return stepper(audio)

    record_step.reset = stepper.reset
    stream = Stream(model.card, record_step, rate_hz=RATE_HZ, thresholds=Thresholds(), top_k=5)
    hops = generate_noise_floor(0.8).reshape(10, 1280)
    stream.feed(hops[0])
    deferred_result = stream.feed(hops[1])
    assert stream.feed(hops[2][:0]).predictions == [] and step_hop_counts == [1]
    assert len(deferred_result.predictions) == len(deferred_result.probabilities) == 1
    for hop in hops[2:]:
        stream.feed(hop)
    assert step_hop_counts == [1, 1, 2, 2, 2, 2]


def insert_gap(stream, result):
    stream.skip(1)
    stream.feed(generate_noise_floor(1))
    return result


@given(st.integers(1, 40), st.integers(0, 2**16))
def test_output_is_causal(model, hop_count, seed):
    audio = load_demo_audio()[: 48 * 1280]
    changed = audio.copy()
    changed[hop_count * 1280 :] = np.random.default_rng(seed).uniform(
        -1, 1, (48 - hop_count) * 1280
    )
    first, second = (model.stream().feed(samples).probabilities for samples in (audio, changed))
    np.testing.assert_array_equal(first[:hop_count], second[:hop_count])
    assert not np.array_equal(first[hop_count], second[hop_count])


def test_event_timestamps_match_keyword_boundaries(model):
    (event,) = detect_events(model, compose_speech("yes"))
    end_s = 1 + len(load_demo_phrase("yes")) / RATE_HZ
    assert (event.label, event.model, event.id) == ("yes", "vqccm-keywords", 1)
    assert (event.start_s, event.end_s) == pytest.approx((1, end_s), abs=0.12)
    assert event.end_s <= event.at_s < end_s + 0.5
    assert event.confidence == event.prediction.top[0].p


def test_each_utterance_produces_one_event(model):
    events = detect_events(model, compose_speech("stop", "stop", "off"))
    assert extract_labels(events) == ["stop", "stop", "off"]


def test_keyword_sequence_is_detected_and_keyword_in_sentence_is_rejected(model):
    events = detect_events(model, compose_speech("yes stop", "he went on reading"))
    assert extract_labels(events) == ["yes", "stop"]


def test_keyword_spanning_entire_input_is_detected(model):
    (event,) = detect_events(model, load_demo_phrase("yes"))
    assert event.label == "yes"
    assert event.at_s == pytest.approx(len(load_demo_phrase("yes")) / RATE_HZ, abs=1e-3)


@pytest.mark.parametrize("level", [0, 1e-4, 1e-2, 0.5])
def test_silence_noise_hum_and_dc_produce_no_event_from_cold_start(model, level):
    rng, times_s = np.random.default_rng(0), np.arange(3 * RATE_HZ) / RATE_HZ
    for hum_hz in (50, 60, 100, 120):
        white_noise = rng.uniform(-1, 1, len(times_s))
        for noise in (white_noise, np.sin(2 * np.pi * hum_hz * times_s), np.ones(len(times_s))):
            assert detect_events(model, level * noise) == []


def test_stream_recovers_from_non_finite_samples(model):
    audio = np.concatenate(
        (generate_noise_floor(1), np.full(4000, np.nan), np.full(10, np.inf), compose_speech("yes"))
    )
    result = model.stream().feed(audio)
    assert np.isfinite(result.probabilities).all()
    assert extract_labels(result.events) == ["yes"]


def test_int16_stereo_at_48_khz_produces_same_events(model):
    audio = compose_speech("yes", "stop")
    stereo = np.tile(convert_to_int16(soxr.resample(audio, RATE_HZ, 48_000))[:, None], 2)
    assert extract_labels(detect_events(model, stereo, rate_hz=48_000)) == ["yes", "stop"]


def test_gap_resets_state_and_advances_timestamps(model):
    stream = model.stream()
    stream.feed(np.concatenate((generate_noise_floor(1), load_demo_phrase("stop")[:4000])))
    stream.skip(10)
    after_gap, reference = (
        stream.feed(compose_speech("yes")),
        model.stream().feed(compose_speech("yes")),
    )
    np.testing.assert_array_equal(after_gap.probabilities, reference.probabilities)
    assert after_gap.events[0].start_s == pytest.approx(reference.events[0].start_s + 11.25)


def test_streams_of_one_model_share_no_state(model):
    streams, events_by_stream = [model.stream(), model.stream()], [[], []]
    inputs = [np.resize(compose_speech(word), (30, 1280)) for word in ("yes", "stop")]
    for chunks in zip(*inputs, strict=True):
        for stream, chunk, events in zip(streams, chunks, events_by_stream, strict=True):
            events += stream.feed(chunk).events
    assert [extract_labels(events) for events in events_by_stream] == [["yes"], ["stop"]]


def test_cmc_sums_the_ranked_probabilities(model):
    for prediction in model.stream(top_k=99).feed(compose_speech("no + go")).predictions:
        ranked = [entry.p for entry in prediction.top]
        assert ranked == sorted(prediction.probabilities, reverse=True)
        assert prediction.cmc == pytest.approx(np.cumsum(ranked), abs=1e-5)
        assert prediction.cmc[-1] == pytest.approx(1, abs=1e-5)


def test_only_and_threshold_filter_events(model):
    audio = compose_speech("yes", "stop")
    assert extract_labels(detect_events(model, audio, only=["STOP"])) == ["stop"]
    assert extract_labels(detect_events(model, audio, threshold={"stop": 1.0})) == ["yes"]
    assert detect_events(model, audio, threshold=1.0) == []


def test_higher_sensitivity_produces_more_events(model):
    noisy = load_demo_audio() + np.random.default_rng(0).normal(0, 0.05, len(load_demo_audio()))
    counts = [
        len(detect_events(model, noisy, sensitivity=sensitivity)) for sensitivity in (1, 5, 9)
    ]
    assert counts[0] <= counts[1] <= counts[2] and counts[0] < counts[2]


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"only": ["stpo"]}, "Did you mean 'stop'"),
        ({"only": ["_silence_"]}, "has no label"),
        ({"threshold": 80}, r"threshold must be in \(0, 1\], got 80"),
        ({"sensitivity": 0.5}, "1 to 9"),
        ({"top_k": 0}, "top_k must be at least 1, got 0"),
    ],
)
def test_invalid_stream_option_raises_settings_error(model, options, expected_message):
    with pytest.raises(SettingsError, match=expected_message):
        model.stream(**options)


def test_classification_ignores_surrounding_silence(model):
    def classify_top_label(audio):
        return model.classify(audio, rate_hz=RATE_HZ).top[0].label

    keyword, padding = load_demo_phrase("stop"), generate_noise_floor(20)
    assert (
        classify_top_label(keyword)
        == classify_top_label(np.concatenate((padding, keyword, padding)))
        == "stop"
    )
    assert classify_top_label(compose_speech("he went on reading", pause_s=20)) == "_unknown_"
    assert (
        classify_top_label(generate_noise_floor(2))
        == classify_top_label(generate_noise_floor(0))
        == "_silence_"
    )
