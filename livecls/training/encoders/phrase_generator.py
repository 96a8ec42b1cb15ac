"""Fitting of a word encoder's template generator, and calibration of typed phrases' confidence."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from itertools import batched

import numpy as np
import torch
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from torch import nn
from torch.nn import functional

from livecls.arrays import Array, Arrays, encode_npz
from livecls.audio.samples import HOP_SAMPLES, RATE_HZ, Samples
from livecls.augmentation.acoustics import compute_rms
from livecls.datasets.corpus import Clip, compute_total_duration_s
from livecls.enrollment.model_builder import ModelBuilder
from livecls.model_format.archive import ModelFile
from livecls.model_format.card import DEFAULT_SENSITIVITY, SENSITIVITIES
from livecls.models.templates import TEMPLATE_FRAMES_PER_HOP, Frames
from livecls.phrases.generator import (
    CONTEXT_SIZE,
    GENERATOR_PREFIX,
    LEFT_CONTEXT_SIZE,
    WILDCARD_INDEX,
    TemplateGenerator,
)
from livecls.phrases.lexicon import PHONEME_LABELS
from livecls.phrases.thresholds import compute_style_scores, estimate_thresholds
from livecls.training.encoders.alignments import ALIGNMENT_FRAME_SAMPLES, Phone
from livecls.training.encoders.packaging import quantize_embeddings
from livecls.training.synthesis.speech import compute_contexts

type _Encode = Callable[[Samples], Frames]

# The prior that confidence is calibrated for: how often a phrase is spoken in an hour of speech.
PHRASES_PER_HOUR = 30
_FRAME_SAMPLES = HOP_SAMPLES // TEMPLATE_FRAMES_PER_HOP
_HIDDEN_SIZE, _STEP_COUNT, _BATCH_SIZE, _LEARNING_RATE = 256, 4000, 512, 0.01
_CLIPS_PER_STREAM, _SPEECH_RMS, _NOISE_RMS = 50, 0.05, 2e-4
_REFERENCE_S, _REFERENCE_STREAM_HOPS = 3600, 100
_CALIBRATION_PHRASE_COUNT, _PHONEME_COUNT_RANGE = 300, (6, 13)
_MAX_MARGIN = 0.15  # Calibration uses the peaks within this distance of their threshold.
_SCORE_PER_SENSITIVITY_STEP = 0.025


def add_template_generator(
    encoder: ModelFile,
    phrase_clips: Sequence[Clip],
    alignments: Mapping[bytes, list[list[Phone]]],
    tune_speech: Sequence[Clip],
) -> ModelFile:
    """Return `encoder` with a generator, which is fitted to the aligned ones of `phrase_clips`.

    Part of `tune_speech` becomes the reference for thresholds. Transcribed clips in the rest
    calibrate confidence.
    """
    builder = ModelBuilder(encoder)

    def encode(audio: Samples) -> Frames:
        return builder.encode_audio(np.pad(audio, (0, -len(audio) % HOP_SAMPLES)))[:, :-1]

    aligned = [
        (clip, [phone for word in words for phone in word])
        for clip in phrase_clips
        if (words := alignments.get(clip.content_hash))
    ]
    stride = max(2, int(compute_total_duration_s(tune_speech) / _REFERENCE_S))
    arrays = _fit_network(*_collect_frames(aligned, encode)) | {
        "frame_counts": _compute_frame_counts([phones for _, phones in aligned]),
        "speech": _encode_reference(tune_speech[::stride], encode),
        "logit_slope": np.array(1.0),
        "thresholds": np.full(len(SENSITIVITIES), 0.5),
    }
    other_clips = [clip for index, clip in enumerate(tune_speech) if index % stride]
    generator = TemplateGenerator(_replace_arrays(encoder, arrays))
    return _replace_arrays(encoder, arrays | _fit_confidence(generator, other_clips, encode))


def _replace_arrays(encoder: ModelFile, generator_arrays: Arrays) -> ModelFile:
    prefixed = {GENERATOR_PREFIX + name: array for name, array in generator_arrays.items()}
    with encoder.open_arrays() as arrays:
        return dataclasses.replace(encoder, arrays=encode_npz({**arrays, **prefixed}))


def _collect_frames(
    aligned: Sequence[tuple[Clip, list[Phone]]], encode: _Encode
) -> tuple[Array, Frames]:
    """Return the contexts and embeddings of the clips' speech, at two frames per hop."""
    rng, all_contexts, all_embeddings = np.random.default_rng(0), [], []
    for group in batched(aligned, _CLIPS_PER_STREAM):
        blocks, rows, offset = [], [], 0
        for clip, phones in group:
            samples, pause = clip.get_samples(), int(rng.integers(RATE_HZ // 8, RATE_HZ // 3))
            blocks.append(np.pad(samples * _SPEECH_RMS / (compute_rms(samples) + 1e-6), (0, pause)))
            rows += [
                (
                    PHONEME_LABELS.index(phone.name),
                    offset + phone.start * ALIGNMENT_FRAME_SAMPLES,
                    offset + phone.end * ALIGNMENT_FRAME_SAMPLES,
                )
                for phone in phones
            ]
            offset += len(blocks[-1])
        audio = (np.concatenate(blocks) + rng.normal(0, _NOISE_RMS, offset)).astype(np.float32)
        for shift in (0, _FRAME_SAMPLES):
            embeddings = encode(audio[shift:])
            contexts = compute_contexts(
                (np.array(rows) - (0, shift, shift)).tolist(), len(embeddings)
            )
            is_speech = contexts[:, LEFT_CONTEXT_SIZE] > 0
            all_contexts.append(contexts[is_speech])
            all_embeddings.append(embeddings[is_speech])
    return np.concatenate(all_contexts), np.concatenate(all_embeddings)


def _fit_network(all_contexts: Array, embeddings: Frames) -> dict[str, Array]:
    """Maximize cosine similarity. Context is dropped at random, which trains the wildcard."""
    torch.manual_seed(0)
    table = nn.Parameter(0.2 * torch.randn(CONTEXT_SIZE, WILDCARD_INDEX + 1, _HIDDEN_SIZE))
    output = nn.Linear(_HIDDEN_SIZE, embeddings.shape[1])
    optimizer = torch.optim.AdamW([table, *output.parameters()], _LEARNING_RATE, weight_decay=0.05)
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, _STEP_COUNT)
    rng, columns = np.random.default_rng(0), np.arange(CONTEXT_SIZE)
    for _ in range(_STEP_COUNT):
        indices = rng.integers(len(embeddings), size=_BATCH_SIZE)
        contexts = all_contexts[indices]
        dropped_counts = rng.integers(-4, LEFT_CONTEXT_SIZE + 1, (_BATCH_SIZE, 1))
        contexts[columns < dropped_counts] = WILDCARD_INDEX
        contexts[rng.random(_BATCH_SIZE) < 0.2, LEFT_CONTEXT_SIZE + 1] = WILDCARD_INDEX
        rows = torch.from_numpy(contexts + columns * table.shape[1])
        hidden = functional.embedding_bag(rows, table.flatten(0, 1), mode="sum").relu()
        targets = torch.from_numpy(embeddings[indices])
        optimizer.zero_grad()
        functional.cosine_similarity(output(hidden), -targets).mean().backward()
        optimizer.step()
        scheduler.step()
    tensors = {"table": table, "weight": output.weight, "bias": output.bias}
    return {name: tensor.detach().half().numpy() for name, tensor in tensors.items()}


def _compute_frame_counts(phrases: Sequence[Sequence[Phone]]) -> Array:
    """Return each phoneme's mean duration in template frames, without lengthened final ones."""
    indices, durations = np.array(
        [(PHONEME_LABELS.index(p.name), p.end - p.start) for row in phrases for p in row[:-1]]
    ).T
    totals, counts = (np.bincount(indices, row, len(PHONEME_LABELS)) for row in (durations, None))
    frame_counts: Array = totals / counts.clip(1) * ALIGNMENT_FRAME_SAMPLES / _FRAME_SAMPLES
    return frame_counts


def _encode_reference(clips: Sequence[Clip], encode: _Encode) -> Array:
    frames = np.concatenate([encode(clip.get_samples()) for clip in clips])
    frames = frames[: len(frames) // _REFERENCE_STREAM_HOPS * _REFERENCE_STREAM_HOPS]
    streams = frames.reshape(-1, _REFERENCE_STREAM_HOPS, frames.shape[1])
    return quantize_embeddings(streams.swapaxes(0, 1).copy())


def _fit_confidence(
    generator: TemplateGenerator, clips: Sequence[Clip], encode: _Encode
) -> dict[str, Array]:
    """Platt scaling. A random run of each clip's phonemes is a phrase with one true peak."""
    rng, phrases = np.random.default_rng(0), []
    clips = [clip for clip in clips if len(clip.phonemes.split()) >= _PHONEME_COUNT_RANGE[1]]
    clips = clips[:: -(-len(clips) // _CALIBRATION_PHRASE_COUNT)]
    for clip in clips:
        phonemes, count = clip.phonemes.split(), rng.integers(*_PHONEME_COUNT_RANGE)
        start = rng.integers(len(phonemes) - count + 1)
        phrases.append([tuple(phonemes[start : start + count])])
    rows: list[tuple[float, bool, float]] = []  # The margin, whether it is true, and its rate.
    for clip, phrase, fit in zip(
        clips, phrases, estimate_thresholds(generator, phrases), strict=True
    ):
        scores = compute_style_scores(generator, [phrase], encode(clip.get_samples()))
        rows.append(((scores - fit.thresholds).max(), True, PHRASES_PER_HOUR))
        false_margins = fit.reference_margins[fit.reference_margins > -_MAX_MARGIN]
        rows += [(margin, False, 1 / fit.reference_hours) for margin in false_margins]
    margins, is_true, rates = np.array([row for row in rows if abs(row[0]) < _MAX_MARGIN]).T
    regression = LogisticRegression(alpha=1e-4).fit(margins[:, None], is_true, sample_weight=rates)
    slope, intercept = regression.coef_.item(), regression.intercept_.item()
    steps = (DEFAULT_SENSITIVITY - np.array(SENSITIVITIES)) * _SCORE_PER_SENSITIVITY_STEP
    return {"logit_slope": np.array(slope), "thresholds": expit(intercept + slope * steps).round(4)}
