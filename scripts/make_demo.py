"""Synthesize assets/demo with a voice that is excluded from all training data.

python scripts/make_demo.py
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime
from scipy import signal
from transformers import pipeline
from voices import DEMO_VOICE, RATE_HZ, load_piper_voice, synthesize_with_piper, write_opus

import livecls
from livecls.audio.segmentation import find_spans
from livecls.augmentation.acoustics import compute_rms, convert_db_to_gain, generate_colored_noise

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "assets" / "demo"
PAUSE_S = 1.9
SPEECH_DB, ROOM_TONE_DB = -22, -62
CLEAR_COMMANDS = ("yes", "stop", "off", "right")

rng = np.random.default_rng(0)
onnxruntime.set_seed(0)
voice = load_piper_voice(DEMO_VOICE)
speech_recognizer = pipeline("automatic-speech-recognition", "openai/whisper-base")
models = [livecls.load(name, compute="cpu") for name in ("vqccm", "bcnn", "coscov")]


def is_unclear_command(text: str, samples: np.ndarray) -> bool:
    """Return whether `text` is in `CLEAR_COMMANDS`, and a bundled model is unsure of it."""
    audio = np.pad(samples, RATE_HZ)
    audio += convert_db_to_gain(ROOM_TONE_DB) * np.random.default_rng(0).standard_normal(len(audio))
    return text in CLEAR_COMMANDS and not all(
        any(event.label == text for event in model.stream(threshold=0.93).finish(audio).events)
        for model in models
    )


@cache
def synthesize_phrase(text: str) -> np.ndarray:
    """Retry until Whisper and the models recognize `text`: Piper often garbles isolated words."""
    for punctuation in ".!," * 60:
        length_scale = rng.uniform(0.95, 1.3)
        samples = synthesize_with_piper(voice, text + punctuation, length_scale=length_scale)
        spans = find_spans(samples, rate_hz=RATE_HZ)
        samples = samples[max(0, spans[0].start - 320) : spans[-1].end + 480]
        samples = samples * convert_db_to_gain(SPEECH_DB) / compute_rms(samples)
        if is_unclear_command(text.lower(), samples):
            continue
        options = {"language": "en", "max_new_tokens": 12}
        transcript = speech_recognizer(np.pad(samples, 4000), generate_kwargs=options)["text"]
        if transcript.lower().strip(" .,!") == text.lower():
            return samples
    raise SystemExit(f"No synthesis of {text!r} was transcribed correctly. Change the phrase.")


def mix_phrases(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Sum two phrases at -3 dB each, with their ends aligned."""
    length = max(len(first), len(second))
    return sum(np.pad(phrase, (length - len(phrase), 0)) for phrase in (first, second)) / 1.4


def simulate_far_field(samples: np.ndarray) -> np.ndarray:
    """Attenuate `samples`, and convolve them with a synthetic RIR whose RT60 is 0.5 s."""
    times_s = np.arange(RATE_HZ // 2) / RATE_HZ
    rir = 0.04 * rng.standard_normal(len(times_s)) * 1000 ** (-times_s / 0.5)
    rir[0] = 1
    return 0.2 * signal.fftconvolve(samples, rir)[: len(samples) + RATE_HZ // 5]


def main() -> None:
    gap = np.zeros(round(0.15 * RATE_HZ))
    # Each entry is (caption text, caption note, audio, SNR in dB or None for no added noise).
    utterances = [
        ("yes", "", synthesize_phrase("Yes"), None),
        ("stop", "", synthesize_phrase("Stop"), None),
        ("on", "", synthesize_phrase("On"), None),
        ("he went on reading", "", synthesize_phrase("He went on reading"), None),
        (
            "yes stop",
            "in a row",
            np.concatenate((synthesize_phrase("Yes"), gap, synthesize_phrase("Stop"))),
            None,
        ),
        ("off", "in noise", synthesize_phrase("Off"), 12),
        ("window", "is not known", synthesize_phrase("Window"), None),
        ("yes", "far away", simulate_far_field(synthesize_phrase("Yes")), None),
        ("no + go", "at once", mix_phrases(synthesize_phrase("No"), synthesize_phrase("Go")), None),
        ("right", "in loud noise", synthesize_phrase("Right"), 5),
        ("off", "", synthesize_phrase("Off"), None),
    ]
    pause_samples = round(PAUSE_S * RATE_HZ)
    speech_samples = sum(len(samples) for _, _, samples, _ in utterances)
    total_samples = speech_samples + (len(utterances) + 1) * pause_samples
    audio = convert_db_to_gain(ROOM_TONE_DB) * generate_colored_noise(total_samples, rng)
    captions, start = [], pause_samples // 2
    for text, note, samples, snr_db in utterances:
        end = start + len(samples)
        audio[start:end] += samples
        if snr_db is not None:
            region = audio[start - pause_samples // 2 : end + pause_samples // 2]
            noise = generate_colored_noise(len(region), rng)
            envelope = signal.windows.tukey(len(region), 0.3)
            region += convert_db_to_gain(SPEECH_DB - snr_db) * noise * envelope
        start_s, end_s = round(start / RATE_HZ, 2), round(end / RATE_HZ, 2)
        captions.append({"text": text, "note": note, "start_s": start_s, "end_s": end_s})
        start = end + pause_samples
    (OUTPUT_DIRECTORY / "captions.json").write_text(json.dumps(captions, indent=1) + "\n")
    write_opus(OUTPUT_DIRECTORY / "demo.opus", audio, bit_rate=32_000)


if __name__ == "__main__":
    main()
