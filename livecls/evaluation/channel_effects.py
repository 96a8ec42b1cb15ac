"""Degradations of a capture or network channel: packet loss and automatic gain control."""

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import RATE_HZ, Samples
from livecls.augmentation.acoustics import convert_db_to_gain, quantize_to_16_bits

_PACKET_SAMPLES, _PACKET_LOSS_PROBABILITY = RATE_HZ // 50, 0.1
_FRAME_SAMPLES = RATE_HZ // 100
_INPUT_LEVEL_DB, _TARGET_LEVEL_DB, _MAX_GAIN_DB = -26, -20, 30
_RELEASE_DB_PER_S = 200


def drop_packets(audio: Samples, rng: Generator) -> Samples:
    """Zero each 20 ms packet independently, with probability `_PACKET_LOSS_PROBABILITY`."""
    is_received = rng.random(len(audio) // _PACKET_SAMPLES + 1) >= _PACKET_LOSS_PROBABILITY
    received: Samples = audio * np.repeat(is_received, _PACKET_SAMPLES)[: len(audio)]
    return received


def apply_gain_control(audio: Samples, signal_rms: float) -> Samples:
    """Scale `signal_rms` to `_INPUT_LEVEL_DB`, then apply fast automatic gain control.

    The gain brings the envelope to `_TARGET_LEVEL_DB`, and is at most `_MAX_GAIN_DB`. The envelope
    rises to the level of each 10 ms frame at once, and decays at `_RELEASE_DB_PER_S`.
    """
    audio = audio * np.float32(convert_db_to_gain(_INPUT_LEVEL_DB) / signal_rms)
    frames = np.pad(audio, (0, -len(audio) % _FRAME_SAMPLES)).reshape(-1, _FRAME_SAMPLES)
    levels_db = 10 * np.log10(np.square(frames).mean(axis=1) + 1e-12)
    frame_ends = np.arange(1, len(frames) + 1) * _FRAME_SAMPLES
    decay_db = frame_ends * (_RELEASE_DB_PER_S / RATE_HZ)
    envelope_db = np.maximum.accumulate(levels_db + decay_db) - decay_db
    frame_gains = 10 ** (np.minimum(_TARGET_LEVEL_DB - envelope_db, _MAX_GAIN_DB) / 20)
    gains = np.interp(np.arange(len(audio)), frame_ends, frame_gains)
    return quantize_to_16_bits(audio * gains.astype(np.float32))
