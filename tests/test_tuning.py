"""Selection of thresholds, with a bundled keyword model."""

import numpy as np
import pytest
from helpers import compose_speech, convert_to_int16, generate_noise_floor, load_demo_phrase

from livecls.datasets.corpus import Clip, Corpus
from livecls.datasets.specification import DatasetConfig
from livecls.evaluation import tuning
from livecls.evaluation.conditions import TrialSegment
from livecls.evaluation.scoring import Trial
from livecls.model_format.detector_config import KeywordDetectorConfig


def create_tuner(model, negative_audio, monkeypatch, limit):
    monkeypatch.setattr(tuning, "_TARGET_NEGATIVE_DURATION_S", 1)
    words = [
        Clip(label, pcm := convert_to_int16(load_demo_phrase(label)), 0, len(pcm))
        for label in ("yes", "stop")
    ]
    speech = [Clip("speech", convert_to_int16(negative_audio), 0, 0)]
    corpus = Corpus([(DatasetConfig("w", "words"), words), (DatasetConfig("s", "speech"), speech)])
    return tuning.DetectorTuner(
        model, corpus, false_positive_cost=0, max_false_positives_per_hour=limit
    )


def test_threshold_is_the_lowest_that_meets_the_false_positive_limit(model, monkeypatch):
    negative_audio, detector = compose_speech("on", "off"), KeywordDetectorConfig(onset_hops=4)
    strict, lenient = (
        create_tuner(model, negative_audio, monkeypatch, limit).tune_threshold(detector)
        for limit in (1, 1e6)
    )
    assert strict.false_positives_per_hour == 0 < lenient.false_positives_per_hour
    assert strict.threshold > lenient.threshold == pytest.approx(0.75, abs=0.01)


def test_thresholds_fall_as_sensitivity_rises(model, monkeypatch):
    card = create_tuner(model, generate_noise_floor(5), monkeypatch, 1).tune_card()
    assert card.primary_head.detector == model.card.primary_head.detector
    assert (np.diff(card.primary_head.thresholds) < 0).all()


def test_click_far_above_full_scale_does_not_abort_a_trial(model):
    audio = compose_speech("yes", generate_noise_floor(2))
    audio[-100] = 1000
    assert [event.label for event in Trial(model, [TrialSegment(audio)]).get_events()] == ["yes"]
