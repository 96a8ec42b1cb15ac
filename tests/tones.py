"""Synthetic training data in which each class is a sine tone."""

import numpy as np
from helpers import RATE_HZ, write_audio_file

FREQUENCIES_HZ = {"low": 400, "high": 2500, "other": 1100}


def generate_tone(frequency_hz, duration_s=0.35):
    times_s = np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    return 0.2 * np.sin(2 * np.pi * frequency_hz * times_s) * np.hanning(len(times_s)) ** 0.3


def write_tone_dataset(directory, frequencies_hz, *, clips_per_label=8, duration_s=1.0, seed=0):
    """Write `directory`/LABEL/INDEX.wav, with each label's frequency varied by up to 5%."""
    rng = np.random.default_rng(seed)
    for label, frequency_hz in frequencies_hz.items():
        for index in range(clips_per_label):
            samples = generate_tone(frequency_hz * rng.uniform(0.95, 1.05), duration_s)
            write_audio_file(directory / label / f"{index}.wav", np.pad(samples, 800))
    return directory
