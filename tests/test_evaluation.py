"""The keyword suite's conditions, its metrics, and the rescoring of cached trials."""

import dataclasses
import runpy

import numpy as np
import pytest
from helpers import (
    RATE_HZ,
    REPOSITORY_ROOT,
    compose_speech,
    convert_to_int16,
    load_demo_phrase,
)
from msgspec.structs import replace

from livecls.augmentation.acoustics import compute_rms
from livecls.datasets.corpus import Clip, Corpus, compute_total_duration_s
from livecls.datasets.specification import DatasetConfig
from livecls.evaluation.channel_effects import apply_gain_control, drop_packets
from livecls.evaluation.conditions import TrialSegment, create_mixing_sampler
from livecls.evaluation.runner import evaluate_model
from livecls.evaluation.scoring import Trial
from livecls.evaluation.suites.keywords import create_suite
from livecls.evaluation.suites.registry import subsample_for_streaming
from livecls.labels import UNKNOWN
from livecls.model_format.card import ConfidenceBin
from livecls.reports.tables import compute_calibration_error, create_result_tables
from livecls.runtime.model import Model


def create_clip(label, samples):
    return Clip(label, convert_to_int16(samples), 0, len(samples))


def generate_sine(duration_s, level_db, frequency_hz=1000):
    phase = 2 * np.pi * frequency_hz * np.arange(round(duration_s * RATE_HZ)) / RATE_HZ
    return (np.sin(phase) * 2**0.5 * 10 ** (level_db / 20)).astype(np.float32)


def compute_level_db(samples):
    return 20 * np.log10(compute_rms(samples))


def test_packet_loss_zeroes_a_tenth_of_the_20_ms_packets():
    packets = drop_packets(np.ones(320 * 5000, np.float32), np.random.default_rng(0))
    packet_means = packets.reshape(-1, 320).mean(axis=1)
    assert set(packet_means) == {0, 1}
    assert packet_means.mean() == pytest.approx(0.9, abs=0.015)


@pytest.mark.parametrize("input_db, expected_db", [(-10, -20), (-40, -20), (-70, -40)])
def test_gain_control_reaches_its_target_level_or_its_maximum_gain(input_db, expected_db):
    audio = np.concatenate((generate_sine(1, -26), generate_sine(1, input_db)))
    output = apply_gain_control(audio, 10 ** (-26 / 20))
    assert (output.shape, output.dtype) == (audio.shape, np.float32)
    assert compute_level_db(output[-RATE_HZ // 4 :]) == pytest.approx(expected_db, abs=0.2)


@pytest.mark.parametrize(
    "condition, snr_db",
    [("over talk", 15), ("speech at 10 dB SNR", 10), ("music at 10 dB SNR", 10)],
)
def test_interference_is_mixed_at_its_snr(condition, snr_db):
    role = "music" if "music" in condition else "speech"
    corpus = Corpus(
        [
            (DatasetConfig("words", "words"), [create_clip("yes", generate_sine(0.5, -26))]),
            (DatasetConfig(role, role), [create_clip("all", generate_sine(5, -8, 300))]),
        ]
    )
    (segment,) = create_suite(corpus, ["yes"], np.random.default_rng(0)).positives[condition]
    assert compute_level_db(segment.audio[-RATE_HZ:]) == pytest.approx(-26 - snr_db, abs=0.2)


def test_negatives_only_dataset_is_streamed_entirely_and_never_mixed(model):
    hour = Clip("all", np.broadcast_to(np.int16(1), 3600 * RATE_HZ), 0, 0)
    negatives = DatasetConfig("long", "speech", negatives_only=True), [hour] * 20
    corpus = Corpus([(DatasetConfig("capped", "speech"), [hour] * 20), negatives])

    def list_streamed_hours(card):
        datasets = subsample_for_streaming(corpus, card).get_datasets("speech")
        return [compute_total_duration_s(clips) / 3600 for _, clips in datasets]

    assert list_streamed_hours(model.card) == [3, 20]
    assert list_streamed_hours(replace(model.card, preset="paper")) == [0.05, 0.05]
    assert not create_mixing_sampler(Corpus([negatives]), "speech")


def test_replace_card_matches_a_stream_with_that_card(model):
    segments = [TrialSegment(compose_speech("yes", "stop"))]
    trial = Trial(model, segments)
    detector = replace(model.card.primary_head.detector, refractory_period_s=10.0)
    primary_head = replace(model.card.primary_head, detector=detector)
    card = replace(model.card, heads=[primary_head, *model.card.heads[1:]])
    expected = Trial(Model(dataclasses.replace(model.file, card=card), compute="cpu"), segments)
    assert trial.replace_card(card).get_events() == expected.get_events()
    assert [event.label for event in expected.get_events()] == ["yes"]
    assert [event.label for event in trial.get_events()] == ["yes", "stop"]


def test_calibration_error_is_weighted_by_window_count():
    bins = [
        ConfidenceBin("clean", 1, 0, 0.7, 10, 0.5, 0.6),
        ConfidenceBin("clean", 1, 0.95, 1, 90, 0.99, 0.98),
    ]
    assert compute_calibration_error(bins) == pytest.approx(1.9)


def test_evaluation_fills_every_keyword_row_of_the_results_page(model):
    words = [create_clip(text, load_demo_phrase(text)) for text in ("yes", "stop", "window")]
    tones = [create_clip("tone", generate_sine(1, -20))]
    corpus = Corpus(
        [
            (DatasetConfig("words", "words"), words),
            (DatasetConfig("fsdd_digits", "other_words", split="report"), tones * 2),
            (DatasetConfig("common_voice_report", "speech", negatives_only=True), tones * 9),
            *((DatasetConfig(role, role), tones) for role in ("speech", "music", "sounds")),
        ]
    )
    results = evaluate_model(model, corpus)
    assert results.classes[UNKNOWN].total == 2
    assert results.standard_clips.classes[UNKNOWN].total == 1
    assert results.standard_clips.classes["yes"] == results.classes["yes"]
    assert results.alarms["speech: common_voice_report"].hours == 9 / 3600
    assert results.catches["over talk"].total == 2
    # Each of the three words, including the unknown one, has three calibration windows.
    bins = [row for row in results.calibration if (row.condition, row.rank) == ("over talk", 1)]
    assert sum(row.windows for row in bins) == 9
    titles = [table.title for table in create_result_tables(results, model.card.thresholds)]
    assert "Mean gap between stated and observed confidence" in titles
    script = runpy.run_path(REPOSITORY_ROOT / "scripts" / "write_results.py")
    for title, _, format_cell in script["KEYWORD_ROWS"] + script["CALIBRATION_ROWS"]:
        assert format_cell(results), title
