"""Distillation of the word encoder, and the fitting of its template generator."""

import numpy as np
import pytest
import torch
from helpers import compose_speech, load_demo_phrase

from livecls import paths
from livecls.audio.samples import HOP_SAMPLES, convert_to_pcm
from livecls.datasets.corpus import Clip
from livecls.enrollment.model_builder import ModelBuilder
from livecls.enrollment.storage import load_encoder_file
from livecls.errors import SettingsError
from livecls.phrases.generator import TemplateGenerator
from livecls.phrases.pronunciation import pronounce_text
from livecls.phrases.thresholds import compute_style_scores
from livecls.training.embedding_loss import create_embedding_loss
from livecls.training.encoders import phrase_generator
from livecls.training.encoders.alignments import Phone

PHRASE = "he went on reading"


def test_embedding_loss_ignores_only_long_pauses_with_background_voices():
    audio = compose_speech(PHRASE, pause_s=3)[: 60 * HOP_SAMPLES]
    targets = torch.from_numpy(ModelBuilder(load_encoder_file("keywords", "a")).encode_audio(audio))
    targets[:, -1] = targets[:, -1].logit(1e-4)
    compute_loss = create_embedding_loss(str(paths.ENCODERS_DIRECTORY / "keywords.livecls")).compute

    def measure_loss(inverted_hops, has_background_voices):
        outputs = targets.clone()
        outputs[inverted_hops] *= -1
        batch = {
            "foreground_audio": torch.from_numpy(audio)[None],
            "has_background_voices": torch.tensor([has_background_voices]),
        }
        return compute_loss([outputs[None]], batch).item()

    nothing, speech, pause = slice(0), slice(15, 24), slice(45, 60)
    assert measure_loss(speech, True) > measure_loss(nothing, True) + 1
    assert measure_loss(pause, False) > measure_loss(nothing, False) + 1
    assert measure_loss(pause, True) == measure_loss(nothing, True)


def test_a_trained_model_is_rejected_as_an_embedding_teacher(model):
    with pytest.raises(SettingsError, match="must be a word encoder"):
        create_embedding_loss(str(model.path))


def test_a_fitted_generator_reproduces_the_embeddings_of_its_phones(monkeypatch):
    monkeypatch.setattr(phrase_generator, "_STEP_COUNT", 60)
    monkeypatch.setattr(phrase_generator, "_MAX_MARGIN", 2)
    speech, (phonemes, *_) = load_demo_phrase(PHRASE), pronounce_text(PHRASE)
    bounds = np.linspace(0, len(speech) // 160, len(phonemes) + 1).astype(int).tolist()
    words = [list(map(Phone, phonemes, bounds, bounds[1:]))]
    clip = Clip("", convert_to_pcm(speech), 0, 0, b"hash", " ".join(phonemes * 2))
    other_clip = Clip("", convert_to_pcm(compose_speech("window", "yes", "stop", "off")), 0, 0)
    encoder = load_encoder_file("keywords", "a")
    file = phrase_generator.add_template_generator(
        encoder, [clip] * 8, {b"hash": words}, [other_clip, clip] * 4
    )
    generator = TemplateGenerator(file)
    frames = ModelBuilder(file).encode_audio(compose_speech(PHRASE)[: 36 * HOP_SAMPLES])[:, :-1]
    scores = compute_style_scores(generator, [[phonemes], [phonemes[::-1]]], frames)
    own_score, reversed_score = scores.max(axis=(0, 2))
    assert own_score > 0.7 > reversed_score
    assert generator.confidence_thresholds == sorted(generator.confidence_thresholds, reverse=True)
