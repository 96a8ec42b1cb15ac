"""Fitting of the keyword verifier, and its agreement with the streaming detector."""

import copy

import msgspec
import numpy as np
import pytest
import torch
from helpers import convert_to_int16, generate_noise_floor, load_demo_phrase

from livecls.datasets.corpus import Clip, Corpus, Splits
from livecls.datasets.specification import DatasetConfig
from livecls.detection.thresholds import Thresholds
from livecls.evaluation import tuning
from livecls.evaluation.conditions import Annotation, TrialSegment
from livecls.evaluation.scoring import Trial
from livecls.model_format.detector_config import DetectorConfig, KeywordDetectorConfig
from livecls.training import verifier
from livecls.training.synthesis.scenarios import generate_scenarios

SEGMENT_HOPS, PEAK_HOP, SEGMENT_COUNT = 60, 50, 40


def create_trial(model, word_gain_db, seed):
    """Return outputs in which "yes" peaks at 0.8 in each segment, during uninterrupted speech."""
    rng, trial = np.random.default_rng(seed), copy.copy(Trial(model, [TrialSegment(np.zeros(1))]))
    probabilities = np.zeros((SEGMENT_COUNT, SEGMENT_HOPS, len(model.labels)), np.float32)
    probabilities[:, PEAK_HOP : PEAK_HOP + 3, model.labels.index("yes")] = 0.8
    probabilities[..., model.labels.index("_unknown_")] = 1 - probabilities.sum(axis=-1)
    levels_db = rng.normal(-40, 2, (SEGMENT_COUNT, SEGMENT_HOPS))
    levels_db[:, PEAK_HOP - 7 : PEAK_HOP - 2] += word_gain_db
    trial.probabilities = probabilities.reshape(-1, len(model.labels))
    trial.powers = (10 ** (levels_db / 10)).astype(np.float32).ravel()
    word = [Annotation("yes", 3.4, 3.85)] if word_gain_db else []
    trial.segments = [(index * SEGMENT_HOPS * 0.08, word) for index in range(SEGMENT_COUNT)]
    trial.duration_hours = 0.5
    return trial


@pytest.fixture(scope="module")
def fitted_card(model):
    commands, sentences = create_trial(model, 10, 0), create_trial(model, 0, 1)
    return model.card.replace_detector(verifier.fit_to_trials(model.card, commands, [sentences]))


def test_verifier_learns_context_that_a_threshold_cannot_use(model, fitted_card):
    thresholds = Thresholds(confidence_overrides={"*": 0.7})
    event_counts = [
        len(create_trial(model, gain_db, 2).replace_card(card).get_events(thresholds))
        for card in (model.card.replace_detector(KeywordDetectorConfig()), fitted_card)
        for gain_db in (10, 0)
    ]
    assert event_counts == [SEGMENT_COUNT, SEGMENT_COUNT, SEGMENT_COUNT, 0]


def test_event_confidence_is_the_fitted_probability_at_its_hop(model, fitted_card):
    trial, config = create_trial(model, 5, 3), fitted_card.primary_head.detector
    events = trial.replace_card(fitted_card).get_events(Thresholds(9, {"*": 1e-6}))
    features = verifier.collect_bags(model.card, trial)[0].features[::2]
    hidden_weights, output_weights = map(
        torch.tensor, (config.hidden_weights, config.output_weights)
    )
    hidden = (features[:, 1:] @ hidden_weights[:, :-1].T + hidden_weights[:, -1]).relu()
    expected = (features[:, 0] + hidden @ output_weights[:-1] + output_weights[-1]).sigmoid()
    assert [event.confidence for event in events] == pytest.approx(expected.tolist(), abs=1e-3)


def test_weights_of_the_wrong_size_are_rejected(fitted_card):
    values = msgspec.to_builtins(fitted_card.primary_head.detector)
    assert msgspec.convert(values, DetectorConfig) == fitted_card.primary_head.detector
    with pytest.raises(msgspec.ValidationError, match="sizes"):
        msgspec.convert(values | {"output_weights": [0, 0]}, DetectorConfig)


@pytest.fixture(scope="module")
def corpus():
    words = [
        Clip(label, pcm := convert_to_int16(load_demo_phrase(label)), 0, len(pcm))
        for label in ("yes", "stop", "window")
    ]
    speech = [Clip("speech", pcm := convert_to_int16(generate_noise_floor(5) * 10), 0, len(pcm))]
    return Corpus([(DatasetConfig("w", "words"), words), (DatasetConfig("s", "speech"), speech)])


def test_scenarios_annotate_each_word_within_their_audio(corpus):
    segments = list(generate_scenarios(corpus, ["yes", "stop"], 30, np.random.default_rng(0)))
    labels = [row.label for segment in segments for row in segment.annotations]
    assert len(labels) >= 30 and set(labels) == {"yes", "stop", "_unknown_"}
    for audio, annotations in segments:
        times_s = [time_s for row in annotations for time_s in (row.start_s, row.end_s)]
        assert (np.diff([0, *times_s, len(audio) / 16_000]) > 0).all()


def test_verifier_is_fitted_only_with_enough_speech(model, corpus, monkeypatch):
    splits = Splits(corpus, corpus, corpus, [])
    assert not verifier.can_fit_verifier(model.card, splits)
    monkeypatch.setattr(verifier, "_MIN_SPEECH_DURATION_S", 1)
    monkeypatch.setattr(verifier, "_WORD_COUNT", 20)
    monkeypatch.setattr(tuning, "_TARGET_NEGATIVE_DURATION_S", 1)
    assert verifier.can_fit_verifier(model.card, splits)
    card = model.card.replace_detector(verifier.fit_verifier(model, splits))
    audio = np.pad(load_demo_phrase("stop"), 16_000)
    events = Trial(model, [TrialSegment(audio)]).replace_card(card).get_events()
    assert [event.label for event in events] == ["stop"]
