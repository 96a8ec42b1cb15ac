"""Acoustic test conditions, and the annotated segments that make up evaluation streams."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from livecls.audio.samples import Samples
from livecls.augmentation import acoustics
from livecls.augmentation.acoustics import compute_rms, convert_db_to_gain
from livecls.datasets.corpus import Clip, ClipSampler, Corpus, seconds_to_samples
from livecls.datasets.specification import Role

MAIN_CONDITIONS = ("clean", "noisy")
_NOISE_FLOOR_DB, _NOISE_TABLE_SAMPLES = -75, 2**21
_NOISE_SNR_DB, _SPEECH_SNR_DB = 10, 15
_LEAD_IN_S = 0.3

# Maps (audio, RMS of the target word or sound) to degraded audio of the same length.
type Condition = Callable[[Samples, float], Samples]


class Annotation(NamedTuple):
    """A ground-truth event, with times relative to the start of its segment.

    Windows that end within `calibration_span_s` contain the complete word or sound.
    """

    label: str
    start_s: float
    end_s: float
    calibration_span_s: tuple[float, float] = (0, 0)


class TrialSegment(NamedTuple):
    """A stream segment. It is a true positive if exactly the annotated labels are detected."""

    audio: Samples
    annotations: Sequence[Annotation] = ()


class NegativeSet(NamedTuple):
    """Recordings in which every event is a false positive unless it has `allowed_label`."""

    recordings: Iterable[Samples]
    allowed_label: str | None = None


class Suite(NamedTuple):
    """The evaluation inputs of one split. Audio is generated lazily and can be consumed once."""

    clips: Iterable[tuple[str, Samples]]  # (label, audio) pairs for clip classification.
    positives: dict[str, Iterable[TrialSegment]]  # Keyed by condition name.
    negatives: dict[str, NegativeSet]
    distractors: dict[str, Iterable[TrialSegment]]  # Out-of-vocabulary words or sounds.
    # Keyed by scene label. Each recording is ten minutes without a scene change.
    scene_recordings: Mapping[str, Iterable[Samples]] = {}
    # Keyed by a condition whose `positives` have no out-of-vocabulary words. Calibration is
    # measured on both together.
    calibration_distractors: Mapping[str, Iterable[TrialSegment]] = {}
    # The out-of-vocabulary words of the keywords' own datasets, if `clips` has others instead.
    standard_unknown_clips: Sequence[Clip] = ()


def create_mixing_sampler(corpus: Corpus, role: Role) -> ClipSampler:
    """Create a sampler over the datasets of `role` that are not `negatives_only`."""
    datasets = corpus.get_datasets(role)
    return ClipSampler(
        [(config.weight, clips) for config, clips in datasets if not config.negatives_only]
    )


def create_additive_condition(sampler: ClipSampler, snr_db: float, rng: Generator) -> Condition:
    """Return a condition that adds an excerpt from `sampler`, `snr_db` below the target's RMS."""
    gain = convert_db_to_gain(-snr_db)
    return lambda audio, signal_rms: acoustics.add_noise(audio, sampler, signal_rms * gain, rng)


def create_conditions(corpus: Corpus, rng: Generator) -> dict[str, Condition]:
    """Return the test conditions by name, using the RIRs, noise and speech of `corpus`.

    The names are stored in model cards. "over talk" is omitted if `corpus` has no speech.
    """
    rir_sampler, noise_sampler, speech_sampler = (
        create_mixing_sampler(corpus, role) for role in ("rooms", "noise", "speech")
    )

    def add_reverberation(audio: Samples, _: float) -> Samples:
        if not rir_sampler:
            return audio
        return acoustics.add_reverberation(audio, rir_sampler.sample_clip(rng))

    add_noise = create_additive_condition(noise_sampler, _NOISE_SNR_DB, rng)
    add_speech = create_additive_condition(speech_sampler, _SPEECH_SNR_DB, rng)
    return {
        "clean": lambda audio, _: audio,
        "noisy": lambda audio, rms: add_noise(add_reverberation(audio, rms), rms),
        "noise alone": add_noise,
        "echo alone": add_reverberation,
        **({"over talk": add_speech} if speech_sampler else {}),
        "quiet": lambda audio, _: acoustics.quantize_to_16_bits(
            audio * np.float32(convert_db_to_gain(-30))
        ),
        "clipped": lambda audio, _: acoustics.digitize_at_peak(audio, peak_db=12),
        "headset": lambda audio, _: acoustics.apply_narrowband_filter(audio),
    }


def generate_isolated_segments(
    clips: Sequence[Clip],
    annotate_clip: Callable[[Clip], Annotation],
    condition: Condition,
    rng: Generator,
    *,
    pause_s: float,
) -> Iterator[TrialSegment]:
    """Yield one segment per clip, in random order, with `condition` applied.

    Each clip is preceded by `_LEAD_IN_S` of noise floor and followed by at least `pause_s`.
    """
    offset = seconds_to_samples(_LEAD_IN_S)
    for clip in shuffle_clips(clips, rng):
        pause_samples = seconds_to_samples(pause_s + 0.3 * rng.random())
        audio = generate_noise_floor(offset + len(clip.pcm) + pause_samples, rng)
        audio[offset : offset + len(clip.pcm)] += clip.get_samples()
        label, start_s, end_s, (span_start_s, span_end_s) = annotate_clip(clip)
        span_s = _LEAD_IN_S + span_start_s, _LEAD_IN_S + span_end_s
        annotation = Annotation(label, _LEAD_IN_S + start_s, _LEAD_IN_S + end_s, span_s)
        signal = clip.get_samples(seconds_to_samples(start_s), seconds_to_samples(end_s))
        yield TrialSegment(condition(audio, compute_rms(signal)), [annotation])


def iterate_samples(clips: Sequence[Clip]) -> Iterator[Samples]:
    """Yield the float32 samples of each clip, converting one clip at a time."""
    return (clip.get_samples() for clip in clips)


def shuffle_clips(clips: Sequence[Clip], rng: Generator) -> list[Clip]:
    """Return a shuffled copy of `clips`."""
    return [clips[index] for index in rng.permutation(len(clips))]


def generate_noise_floor(sample_count: int, rng: Generator) -> Samples:
    """Return white Gaussian noise at `_NOISE_FLOOR_DB` dBFS, shape (sample_count,)."""
    start = int(rng.integers(max(1, _NOISE_TABLE_SAMPLES - sample_count)))
    return np.resize(_get_noise_table()[start : start + sample_count], sample_count)


@cache
def _get_noise_table() -> Samples:
    """Return noise to copy excerpts from, which is much faster than generating each excerpt."""
    gain = np.float32(convert_db_to_gain(_NOISE_FLOOR_DB))
    return np.random.default_rng(0).standard_normal(_NOISE_TABLE_SAMPLES, np.float32) * gain
