import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from livecls.audio.buffers import RingBuffer
from livecls.audio.samples import SampleConverter, convert_to_samples
from livecls.audio.sources.latency import MAX_LAG_S, LatencyLimiter
from livecls.errors import AudioError


@given(st.integers(1, 20), st.lists(st.lists(st.integers(0, 45), max_size=4), max_size=12))
def test_ring_buffer_returns_newest_frames_and_overrun_count(capacity, bursts):
    ring_buffer, written_count = RingBuffer(capacity, 2), 0
    for sizes in bursts:
        for size in sizes:
            ring_buffer.write(
                np.arange(written_count, written_count + size, dtype="f")[:, None]
                * np.float32([1, -1])
            )
            written_count += size
        frames, overrun_count = ring_buffer.read(timeout_s=0)
        retained_count = min(capacity, sum(sizes))
        assert overrun_count == sum(sizes) - retained_count
        assert frames.tolist() == [
            [index, -index] for index in range(written_count - retained_count, written_count)
        ]


def test_ring_buffer_read_blocks_until_min_frames():
    ring_buffer, block = RingBuffer(100, 1), np.ones((10, 1), "f")
    ring_buffer.write(block)
    timers = [threading.Timer(delay_s, ring_buffer.write, [block]) for delay_s in (0.01, 0.05)]
    for timer in timers:
        timer.start()
    assert len(ring_buffer.read(timeout_s=30, min_frames=25)[0]) == 30


def simulate_arrivals(limiter, times_s, duration_s=0.04):
    samples = np.ones(round(duration_s * 1000), "f")
    return [limiter.drop_stale_samples(samples, overrun_count=0, now_s=now_s) for now_s in times_s]


def compute_total_duration_s(blocks):
    return sum(block.skipped_s + len(block.samples) / 1000 for block in blocks)


@pytest.mark.parametrize("clock_speed", [0.998, 1, 1.002])
def test_jitter_and_clock_drift_drop_nothing(clock_speed):
    jitter = np.random.default_rng(0).uniform(0, 0.3, 50_000)
    times_s = np.maximum.accumulate(np.arange(50_000) * 0.04 * clock_speed + jitter)
    assert not any(block.skipped_s for block in simulate_arrivals(LatencyLimiter(1000), times_s))


def test_a_late_burst_is_dropped_and_counted():
    times_s = [*np.arange(25) * 0.04, *[4.0] * 76, *(4.04 + np.arange(25) * 0.04)]
    blocks = simulate_arrivals(LatencyLimiter(1000), times_s)
    assert sum(block.skipped_s for block in blocks) == pytest.approx(2.85, abs=0.1)
    assert compute_total_duration_s(blocks) == pytest.approx(len(times_s) * 0.04)
    assert all(len(block.samples) == 40 for block in blocks[-25:])


def test_missing_audio_is_counted_as_a_gap():
    times_s = [*np.arange(25) * 0.04, *(6 + np.arange(50) * 0.04)]
    blocks = simulate_arrivals(LatencyLimiter(1000), times_s)
    assert compute_total_duration_s(blocks) == pytest.approx(8, abs=0.05)
    assert all(len(block.samples) == 40 and block.age_s < 0.05 for block in blocks[-30:])


@given(st.lists(st.floats(0.01, 5), min_size=1, max_size=30))
def test_lag_is_bounded_for_any_read_interval(read_intervals_s):
    limiter, now_s = LatencyLimiter(1000), 0.0
    simulate_arrivals(limiter, [now_s])
    for interval_s in read_intervals_s:
        now_s += round(interval_s, 3)
        (block,) = simulate_arrivals(limiter, [now_s], round(interval_s, 3))
        assert block.age_s + len(block.samples) / 1000 <= MAX_LAG_S + 1e-6


@pytest.mark.parametrize(
    "audio",
    [
        np.array([16384, -8192], np.int16),
        np.array([2**30, -(2**29)], np.int32),
        np.array([[32000, 768], [-8192, -8192]], np.int16),
        np.array([[0.5], [-0.25]]),
        [0.5, -0.25],
    ],
)
def test_supported_dtypes_convert_to_equal_samples(audio):
    samples = convert_to_samples(audio)
    assert (samples.dtype, samples.tolist()) == (np.float32, [0.5, -0.25])


@pytest.mark.parametrize(
    ("audio", "expected_message"),
    [
        (np.full(100, 9000.0), "32768"),
        (np.zeros((2, 16000)), "transpose"),
        (np.arange(-9000, 9000, 1, np.int32), "as int16"),
        (np.zeros(100, np.uint8), "no known scale"),
        (b"\x00\x01", "frombuffer"),
    ],
)
def test_ambiguous_scale_or_shape_is_rejected(audio, expected_message):
    with pytest.raises(AudioError, match=expected_message):
        convert_to_samples(audio)


def test_low_level_int32_audio_is_accepted():
    ramp, converter = np.arange(-9000, 9000, 1, np.int32), SampleConverter()
    assert converter(ramp // 256 * 256).any() and converter(ramp[:1280]).any()
    assert converter(ramp * 1000).any() and converter(ramp).any()
