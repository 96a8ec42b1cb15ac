"""Enrollment test audio: speed-perturbed demo phrases, and synthetic sounds and scenes."""

import numpy as np
import soxr
from helpers import RATE_HZ, generate_noise_floor, load_demo_phrase, write_audio_file
from scipy import signal
from tones import generate_tone

SPEED_FACTORS = (0.9, 0.95, 1.0, 1.05, 1.1)


def change_speed(phrase, speed=1.02):
    return soxr.resample(load_demo_phrase(phrase) if isinstance(phrase, str) else phrase, speed, 1)


def create_speed_variants(phrase):
    return [
        np.concatenate(
            (generate_noise_floor(0.4), change_speed(phrase, speed), generate_noise_floor(0.4))
        )
        for speed in SPEED_FACTORS
    ]


def create_confusable_phrase():
    """Return "he went on reading" with its ending replaced by the end of "window"."""
    return np.concatenate(
        (load_demo_phrase("he went on reading")[:-5600], load_demo_phrase("window")[-4800:])
    )


def generate_beeps():
    return np.tile(np.pad(generate_tone(3100, 0.2), (0, 1600)), 5).astype("f")


def generate_knocks():
    damped_sine = np.exp(-np.arange(3200) / 250) * np.sin(np.arange(3200) * 0.09)
    return (0.5 * np.tile(damped_sine, 6)).astype("f")


def generate_scene(name, duration_s, seed=0):
    noise = np.random.default_rng(seed).normal(0, 0.05, duration_s * RATE_HZ)
    passband_hz = {"fan": (60, 500), "tap": (2000, 6000)}[name]
    noise = signal.sosfilt(
        signal.butter(2, passband_hz, "bandpass", fs=RATE_HZ, output="sos"), noise
    )
    return noise.astype("f")


def write_enrollment_directories(root, phrases_by_directory):
    for directory_name, phrase in phrases_by_directory.items():
        for index, audio in enumerate(create_speed_variants(phrase)):
            write_audio_file(root / directory_name / f"{index}.wav", audio)
    return root
