import hashlib

import numpy as np
import pytest
import soxr
from helpers import (
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
    run_cli,
)
from hypothesis import given
from hypothesis import strategies as st
from media import encode_wav

import livecls
from livecls.audio.dc_offset import remove_dc_offset, remove_dc_offset_blocks
from livecls.audio.decode import read_clip
from livecls.audio.samples import convert_to_pcm
from livecls.audio.wav import encode_pcm_wav
from livecls.datasets.cache import load_clips
from livecls.errors import AudioError, SettingsError
from livecls.outputs.level import LevelMeter


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_invalid_channel_does_not_silence_the_others(model, value):
    audio = compose_speech("yes")
    frames = np.column_stack((np.full_like(audio, value), audio))
    expected = model.stream().feed(audio).probabilities
    np.testing.assert_allclose(model.stream().feed(frames).probabilities, expected, atol=1e-5)


@pytest.mark.parametrize("rate_hz", [0, -1, float("nan"), "16000"])
def test_invalid_rate_is_rejected(model, rate_hz):
    with pytest.raises(AudioError, match="out of range"):
        model.stream(rate_hz=rate_hz)


@pytest.mark.parametrize("seconds", [-1, float("nan"), float("inf")])
def test_invalid_gap_duration_is_rejected(model, seconds):
    with pytest.raises(SettingsError, match="seconds"):
        model.stream().skip(seconds)


def test_channel_count_error_states_the_limit(model):
    with pytest.raises(AudioError, match=r"65 channels, and the maximum is 64\. Pass fewer"):
        model.stream().feed(np.zeros((16_000, 65)))


@pytest.mark.parametrize("rate_hz", [16_000, 48_000])
@pytest.mark.parametrize("offset", [0.003, -0.03])
def test_dc_offset_does_not_change_the_scene(offset, rate_hz):
    model, audio = (
        livecls.load(task="scenes"),
        soxr.resample(generate_noise_floor(10), RATE_HZ, rate_hz),
    )
    expected, actual = (
        detect_events(model, audio + added_offset, rate_hz=rate_hz) for added_offset in (0, offset)
    )
    assert extract_labels(actual) == extract_labels(expected) == ["quiet"]


@given(st.lists(st.integers(0, 40_000), max_size=8))
def test_dc_removal_is_independent_of_chunk_size(indexes):
    audio = compose_speech("yes", "stop")
    actual = np.concatenate([*remove_dc_offset_blocks(np.split(audio + 0.02, sorted(indexes)))])
    np.testing.assert_array_equal(actual, remove_dc_offset(audio + 0.02))
    np.testing.assert_allclose(actual, audio, atol=1e-4)


def test_dc_offset_is_the_running_median_of_the_hops_that_are_not_digital_silence():
    hops = np.random.default_rng(0).normal(0.02, 0.01, (60, 1280)).astype(np.float32)
    hops[10:20] = 0
    signal_indices, expected = np.flatnonzero(hops.any(axis=1)), hops.copy()
    for count, index in enumerate(signal_indices, start=1):
        expected[index] -= np.median(hops[signal_indices[:count][-25:]].mean(axis=1))
    np.testing.assert_allclose(remove_dc_offset(hops.ravel()), expected.ravel(), atol=1e-8)


def test_audio_without_an_offset_is_unchanged():
    np.testing.assert_array_equal(
        remove_dc_offset(compose_speech("yes", "stop")), compose_speech("yes", "stop")
    )


def test_level_excludes_the_dc_offset():
    meter, levels = LevelMeter(), []
    for offset in 0, 0.03:
        for chunk in np.array_split(generate_noise_floor(2) + offset, 7):
            meter.add_samples(chunk)
        levels.append(meter.pop_level())
    assert levels[1] == pytest.approx(levels[0], abs=0.1)
    assert levels[0].mean_db == pytest.approx(20 * np.log10(3e-4), abs=0.2)
    assert meter.pop_level() == (-120, -120)


@pytest.fixture
def overrange_wav(tmp_path):
    """A float WAV file of one word, whose peak is four times full scale."""
    audio = compose_speech("yes")
    (path := tmp_path / "yes.wav").write_bytes(
        encode_wav(4 * audio / abs(audio).max(), dtype="<f4")
    )
    return path


def test_training_cache_scales_overrange_audio_instead_of_clipping(overrange_wav, tmp_path):
    expected = read_clip(overrange_wav, rate_hz=RATE_HZ) / 4
    for clip in load_clips([overrange_wav] * 2, ["yes"] * 2, tmp_path / "cache", title="test"):
        np.testing.assert_allclose(clip.get_samples(), expected, atol=1e-3)


def test_saved_clip_scales_overrange_audio_instead_of_clipping(overrange_wav, tmp_path):
    assert run_cli("--input", overrange_wav, "--save-clips", tmp_path / "clips").returncode == 0
    (path,) = (tmp_path / "clips").glob("yes/*.wav")
    assert np.count_nonzero(abs(read_clip(path, rate_hz=RATE_HZ)) > 0.999) == 1


def test_content_hash_of_a_cached_clip_precedes_dc_removal(tmp_path):
    """Model files store this hash, and `eval` excludes the clips that match it."""
    pcm = convert_to_pcm(compose_speech("yes") + 0.02)
    (path := tmp_path / "offset.wav").write_bytes(encode_pcm_wav(pcm, RATE_HZ))
    for _ in ("cache miss", "cache hit"):
        (clip,) = load_clips([path], ["yes"], tmp_path / "cache", title="test")
        assert abs(clip.get_samples().mean()) < 1e-3
        assert clip.content_hash == hashlib.sha256(pcm.tobytes()).digest()[:8]
