"""Track planning and rendering, and the measurable result of each simulated effect."""

from itertools import pairwise

import numpy as np
import pytest
import torch
from helpers import RATE_HZ, TORCH_DEVICES, convert_to_int16
from hypothesis import given, strategies
from scipy import signal

from livecls.augmentation.rendering import TrackRenderer
from livecls.augmentation.simulator import AugmentationConfig, RecordingSimulator, mask_features
from livecls.augmentation.tracks import BLOCK_SAMPLES, Excerpt, Track
from livecls.datasets.corpus import Clip, ClipSampler

LEVEL_DB = -20
NO_EFFECTS = AugmentationConfig(
    **{name: 0 for name in AugmentationConfig._fields if not name.endswith("_db")},
    level_range_db=(LEVEL_DB, LEVEL_DB),
)._replace(filtering=1)
SINE = np.sin(2 * np.pi * 100 * np.arange(RATE_HZ) / RATE_HZ)
SINE_CLIP = Clip("sine", convert_to_int16(0.3 * SINE), 0, RATE_HZ)
WHITE_NOISE = torch.randn(16, 2 * RATE_HZ, generator=torch.Generator().manual_seed(0))
SILENCE = torch.zeros_like(WHITE_NOISE)
FLOAT64_DEVICES = [device for device in TORCH_DEVICES if device.values != ("mps",)]


@strategies.composite
def draw_excerpt(draw):
    start, end = sorted(draw(strategies.integers(0, RATE_HZ)) for _ in range(2))
    margins = [draw(strategies.integers(0, 5000)) for _ in range(2)]
    speed = draw(strategies.floats(0.6, 1.6)) * draw(strategies.sampled_from((1, -1)))
    return Excerpt(SINE_CLIP, start, end, *margins, speed)


def simulate(foreground, background=None, *, rirs=(), rms_db=None, **effects):
    """Return the output with only `effects` enabled, with the gain of `LEVEL_DB` removed."""
    simulator = RecordingSimulator(rirs, NO_EFFECTS._replace(**effects), torch.device("cpu"))
    background = torch.zeros_like(foreground) if background is None else background
    return simulator.simulate(foreground, background, 0, rms_db).numpy() / 10 ** (LEVEL_DB / 20)


def compute_level_db(audio):
    return 10 * np.log10(np.square(np.asarray(audio)).mean(-1) + 1e-20)


def compute_band_level_db(audio, min_hz, max_hz):
    frequencies_hz, power = signal.welch(np.asarray(audio), RATE_HZ, nperseg=1024)
    is_in_band = (frequencies_hz >= min_hz) & (frequencies_hz <= max_hz)
    return 10 * np.log10(power[:, is_in_band].mean(-1) * RATE_HZ / 2)


@given(
    strategies.lists(strategies.tuples(draw_excerpt(), strategies.floats(-4e3, 4e4)), max_size=8)
)
def test_segments_are_aligned_and_disjoint_for_any_onsets(requests):
    track = Track(2 * RATE_HZ)
    for excerpt, requested_onset in requests:
        previous_end = track.active_end
        onset = track.append(excerpt, requested_onset)
        assert 0 <= onset - max(requested_onset, previous_end) < BLOCK_SAMPLES
        assert track.active_end == onset + excerpt.output_samples
    assert all(item.start % BLOCK_SAMPLES == 0 and item.length >= 0 for item in track.segments)
    assert all(left.start + left.length <= right.start for left, right in pairwise(track.segments))
    audio = track.render()
    assert audio.shape == (2 * RATE_HZ,) and audio.dtype == np.float32 and np.isfinite(audio).all()


@given(strategies.floats(0.7, 1.4), strategies.integers(0, 4000), strategies.floats(-20, 6))
def test_active_region_has_the_requested_position_and_gain(speed, onset, gain_db):
    clip, track = Clip("", np.pad(SINE_CLIP.pcm[:8000], 4000), 0, 0), Track(RATE_HZ)
    onset = track.append(Excerpt(clip, 4000, 12_000, 2000, 2000, speed), onset, gain_db)
    audio = track.render()
    active_indices = np.flatnonzero(np.abs(audio) > 0.01 * np.abs(audio).max())
    assert active_indices[[0, -1]] == pytest.approx([onset, onset + 8000 / speed], abs=12)
    level_db = compute_level_db(audio[round(onset) : round(track.active_end)])
    assert level_db == pytest.approx(gain_db, abs=0.2)


@pytest.mark.parametrize("sample_count", [0, 1, 100, 5 * RATE_HZ])
def test_fill_terminates_on_silent_clips_of_any_length(sample_count):
    track, clip = Track(RATE_HZ), Clip("", np.zeros(sample_count, np.int16), 0, 0)
    track.fill(ClipSampler([(1, [clip])]), 0, np.random.default_rng(0))
    assert track.active_end >= RATE_HZ - BLOCK_SAMPLES and not track.render().any()


@pytest.mark.parametrize("device", FLOAT64_DEVICES)
def test_batched_renderer_matches_track_render(device):
    clips = [Clip("", np.roll(SINE_CLIP.pcm, shift), 0, 0) for shift in (0, 40, 80)]
    tracks = [Track(2 * RATE_HZ) for _ in range(4)]
    for track, clip, speed in zip(tracks, clips, (1, 0.8, -1.2), strict=False):
        for onset in 700, 9000, 26_000:
            track.append(Excerpt(clip, 4000, 11_000, 900, 1500, speed), onset, gain_db=-3)
    renderer = TrackRenderer(clips, torch.device(device), use_compile=False)
    actual = renderer.render(renderer.encode_tracks(tracks).to(device), 2 * RATE_HZ)
    # `Track.render` rounds a source position to a sample, which shifts this sine by up to 0.02.
    np.testing.assert_allclose(actual.cpu(), [track.render() for track in tracks], atol=0.04)


@pytest.mark.parametrize("device", FLOAT64_DEVICES)
def test_seed_determines_the_16_bit_output(device):
    simulator = RecordingSimulator([SINE_CLIP], AugmentationConfig(), torch.device(device))
    inputs = WHITE_NOISE.to(device), SILENCE.to(device)
    first, reseeded, repeated = (simulator.simulate(*inputs, seed).cpu() for seed in (1, 2, 1))
    torch.testing.assert_close(first, repeated, rtol=0, atol=0 if device == "cpu" else 1e-4)
    assert not torch.allclose(first, reseeded, atol=1e-3)
    assert first.abs().max() <= 1 and torch.equal(first * 32768, (first * 32768).round())


def test_no_effects_gives_the_sum_of_the_inputs():
    background = WHITE_NOISE.flip(0) / 4
    np.testing.assert_allclose(
        simulate(WHITE_NOISE, background), WHITE_NOISE + background, atol=1e-3
    )


@pytest.mark.parametrize("effect", ["reverberation", "background_reverberation"])
def test_reverberation_adds_a_tail_to_its_own_input_at_constant_energy(effect):
    burst = WHITE_NOISE * (torch.arange(2 * RATE_HZ) < 4000)
    inputs = (burst, SILENCE) if effect == "reverberation" else (SILENCE, burst)
    assert not simulate(*inputs, **{effect: 1})[:, 4001:].any()  # There is no RIR to apply.
    audio = simulate(*inputs, synthetic_rir=0.2, **{effect: 1})
    assert (compute_level_db(audio[:, 4000:4400]) > -20).all()
    np.testing.assert_allclose(compute_level_db(audio), compute_level_db(burst), atol=0.1)
    assert not simulate(*reversed(inputs), synthetic_rir=0.2, **{effect: 1})[:, 4001:].any()


def test_measured_rir_is_aligned_to_its_direct_path():
    rir = np.zeros(8000, np.int16)
    rir[[500, 2500]] = 20_000, 3000
    impulses = torch.zeros(16, RATE_HZ).index_fill(1, torch.tensor([0]), 1)
    audio = simulate(impulses, rirs=[Clip("", rir, 0, 0)], reverberation=1)
    assert all(np.flatnonzero(row).tolist() == [32, 2032] for row in audio)


def test_noise_floor_has_the_configured_level():
    audio = simulate(SILENCE, noise_floor=1, noise_floor_range_db=(-15, -15))
    np.testing.assert_allclose(compute_level_db(audio), -15, atol=1)


@pytest.mark.parametrize("effect", ["hum", "tone"])
def test_hum_and_tone_are_spectral_lines(effect):
    power = np.abs(np.fft.rfft(simulate(SILENCE, **{effect: 1}) * np.hanning(2 * RATE_HZ))) ** 2
    assert (np.sort(power)[:, -300:].sum(1) > 0.95 * power.sum(1)).all()
    peaks_hz = power.argmax(1) / 2
    is_harmonic = np.minimum((peaks_hz + 1) % 50, (peaks_hz + 1) % 60) <= 2
    assert is_harmonic.all() if effect == "hum" else peaks_hz.min() >= 299


@pytest.mark.parametrize(
    ("effect", "stop_band_hz", "max_level_db"),
    [
        ("high_pass", (10, 32), -9),
        ("low_pass", (7950, 8000), -25),
        ("narrowband", (4200, 8000), -85),
    ],
)
def test_filters_attenuate_only_their_stop_band(effect, stop_band_hz, max_level_db):
    audio = simulate(WHITE_NOISE, **{effect: 1})
    assert (compute_band_level_db(audio, *stop_band_hz) < max_level_db).all()
    np.testing.assert_allclose(compute_band_level_db(audio, 1000, 3000), 0, atol=0.5)


def test_equalization_varies_band_gains_independently():
    audio = simulate(WHITE_NOISE, equalization=1)
    tilts_db = compute_band_level_db(audio, 200, 600) - compute_band_level_db(audio, 4000, 6000)
    assert 1.5 < tilts_db.std() < 8


def test_gain_control_reduces_a_level_step():
    audio = simulate(
        WHITE_NOISE * torch.tensor([0.1, 1]).repeat_interleave(RATE_HZ), gain_control=1
    )
    steps_db = compute_level_db(audio[:, -3000:]) - compute_level_db(audio[:, 13_000:15_500])
    assert (np.abs(steps_db) < 16).all()


def test_packet_loss_zeroes_whole_packets():
    packets, dry = (x.reshape(-1, 320) for x in (simulate(WHITE_NOISE, packet_loss=1), WHITE_NOISE))
    is_received = packets.any(1)
    assert 0.85 < is_received.mean() < 0.98
    np.testing.assert_allclose(packets[is_received], dry.numpy()[is_received], atol=1e-3)


def test_clipping_reaches_full_scale():
    assert np.median((np.abs(simulate(WHITE_NOISE, clipping=1)) > 9.99).mean(1)) > 0.01


def test_levels_span_their_range_unless_rms_db_is_given():
    levels_db = compute_level_db(simulate(WHITE_NOISE, level_range_db=(-60, -20))) + LEVEL_DB
    assert -60.1 < levels_db.min() < -45 and -30 < levels_db.max() < -19.9
    rms_db = torch.linspace(-75, -20, len(WHITE_NOISE))
    audio = simulate(WHITE_NOISE / 1000, rms_db=rms_db, equalization=1, high_pass=1)
    np.testing.assert_allclose(compute_level_db(audio) + LEVEL_DB, rms_db, atol=0.1)
    assert not simulate(SILENCE, rms_db=rms_db, reverberation=1, synthetic_rir=1).any()


def test_spec_augment_masks_part_of_the_selected_examples():
    torch.manual_seed(0)
    frames = torch.randn(200, 80, 40)
    masked_fractions = (mask_features(frames, 0.5) != frames).float().mean((1, 2))
    assert 80 < masked_fractions.count_nonzero() < 120 and masked_fractions.max() < 0.5
