"""Generated templates, and the scorer and detector of typed phrases on ideal embeddings."""

import numpy as np
import pytest

import livecls
from livecls.detection.thresholds import Thresholds
from livecls.evaluation.replay import replay_outputs
from livecls.model_format.lookup import read_encoder_file
from livecls.models.templates import DtwMatcher, TemplateBank
from livecls.phrases.generator import KNEE_EXTRA_SLOPE, TemplateGenerator
from livecls.phrases.pronunciation import pronounce_text
from livecls.phrases.scorer import PhraseScorer

GENERATOR = TemplateGenerator(read_encoder_file("keywords"))
TYPICAL_SIMILARITY = 0.7


def generate_embeddings(text):
    """Return the deliberate template of each comma-separated utterance, with 0.8 s pauses."""
    pause = np.zeros((10, 64), np.float32)
    templates = [
        GENERATOR.generate_templates([pronounce_text(part)])[0] for part in text.split(",")
    ]
    return np.vstack(
        [
            pause,
            *(np.vstack((TYPICAL_SIMILARITY * frames[::2], pause)) for frames in templates),
            pause,
            pause,
        ]
    )


def detect_labels(keywords, text, **options):
    model, frames = livecls.load(keywords=keywords), generate_embeddings(text)
    silence = np.eye(2, dtype=np.float32)[[0] * len(frames)]
    scorer = PhraseScorer(**model.engine.scorer_arguments)
    probabilities = scorer(silence, DtwMatcher(model.engine.bank)(frames))
    events = replay_outputs(model.card, probabilities, np.zeros(len(frames)), Thresholds(**options))
    return [event.label for event in events]


def test_shared_prefixes_save_nodes_and_change_no_score():
    phrases = list(map(pronounce_text, ["lights on", "lights off", "lights", "next track"]))
    bank, frames = GENERATOR.create_bank(phrases), generate_embeddings("lights off, next train")
    assert len(bank.embeddings) < 0.8 * bank.lengths.sum()
    separate_banks = (TemplateBank([template], KNEE_EXTRA_SLOPE) for template in bank.templates)
    expected = np.hstack([DtwMatcher(separate_bank)(frames) for separate_bank in separate_banks])
    np.testing.assert_allclose(DtwMatcher(bank)(frames), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("keywords", "text", "expected"),
    [
        (["lights on", "lights off"], "lights on", ["lights on"]),
        (["lights on", "lights off"], "lights off", ["lights off"]),
        (["next track"], "next train", []),
        (["next track"], "next, track", []),
        (["next track"], "next track, next track", ["next track"] * 2),
        (["kitchen", "kitchen lights"], "kitchen lights", ["kitchen lights"]),
        (["lights on", "kitchen lights on"], "kitchen lights on", ["kitchen lights on"]),
        (["lights on", "kitchen lights on"], "lights on", ["lights on"]),
        (["kitchen", "kitchen lights"], "kitchen", ["kitchen"]),
        (["kitchen", "kitchen lights", "stop"], "kitchen, stop", ["kitchen", "stop"]),
    ],
)
def test_ideal_embeddings_give_exactly_the_spoken_phrases(keywords, text, expected):
    assert detect_labels(keywords, text) == expected


def test_a_filtered_phrase_does_not_trigger_its_neighbor():
    assert detect_labels(["lights on", "lights off"], "lights off", only=["lights on"]) == []
