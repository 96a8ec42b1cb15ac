import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from livecls.detection import multi_label
from livecls.detection.keyword_rules import KeywordRulesDetector
from livecls.detection.keyword_verifier import VerifiedKeywordDetector
from livecls.detection.keywords import KeywordDetector, pool_probabilities
from livecls.detection.multi_label import HysteresisDetector
from livecls.detection.scenes import SceneDetector
from livecls.detection.sounds import SoundDetector
from livecls.model_format.card import Card
from livecls.model_format.detector_config import (
    VERIFIER_FEATURE_COUNT,
    KeywordDetectorConfig,
    KeywordRulesConfig,
    KeywordVerifierConfig,
    MultiLabelDetectorConfig,
    SceneDetectorConfig,
    SoundDetectorConfig,
)
from livecls.model_format.heads import PRIMARY_DETECTOR_TYPES

CARD = Card(
    name="test",
    architecture="vqccm",
    labels=["_silence_", "_unknown_", "go", "no"],
    rate_hz=16_000,
    hop_samples=1280,
    window_s=1,
    warm_up_s=0.32,
    thresholds=[0.6] * 9,
)
DEFAULT_CONFIGS = {
    KeywordDetector: KeywordDetectorConfig(),
    KeywordRulesDetector: KeywordRulesConfig(),
    VerifiedKeywordDetector: KeywordVerifierConfig(
        hidden_weights=((0,) * (VERIFIER_FEATURE_COUNT + 1),), output_weights=(0, 0)
    ),
    SoundDetector: SoundDetectorConfig(),
    HysteresisDetector: MultiLabelDetectorConfig(),
    SceneDetector: SceneDetectorConfig(),
}
# Each symbol is one hop's probabilities, in the order of `CARD.labels`.
PROBABILITIES_BY_SYMBOL = {
    ".": (1, 0, 0, 0),
    "u": (0, 1, 0, 0),
    "!": (0, 0.000001, 0.999999, 0),
    "G": (0, 0.02, 0.98, 0),
    "N": (0, 0.02, 0, 0.98),
    "g": (0, 0.3, 0.7, 0),
    "n": (0, 0.3, 0, 0.7),
    "~": (0, 0.6, 0.4, 0),
    "b": (0.3, 0, 0.7, 0),
    "m": (0.3, 0, 0, 0.7),
    "B": (0, 0, 0.9, 0.9),
    "x": (0, 0, 0.3, 0.7),
}


def get_constant_powers():
    return np.ones(45)


def create_detector(detector_class, thresholds, get_power_history, **config_changes):
    config = replace(DEFAULT_CONFIGS[detector_class], **config_changes)
    return detector_class(create_card(config), thresholds, get_power_history)


def create_card(config):
    is_multi_label = isinstance(config, MultiLabelDetectorConfig)
    activation = "sigmoid" if is_multi_label else "softmax"
    head = replace(CARD.primary_head, activation=activation, detector=config)
    (task,) = (task for task, types in PRIMARY_DETECTOR_TYPES.items() if type(config) in types)
    return replace(CARD, task=task, heads=[head])


def run_detector(detector, symbols):
    """Return the detected labels, separated by spaces. An offset is prefixed with a slash."""
    detections = [
        detection
        for symbol in symbols
        for detection in detector.step(PROBABILITIES_BY_SYMBOL[symbol])
    ] + list(detector.reset())
    return " ".join(
        "/" * (detection.end_ago_s is not None) + CARD.labels[detection.label_index]
        for detection in detections
    )


@pytest.mark.parametrize(
    "detector_class", [KeywordDetector, KeywordRulesDetector, VerifiedKeywordDetector]
)
@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ("....GGGGGGGGGGGG....", "go"),
        ("....G...G...", ""),
        ("....GG~~~~~GGG...", "go"),
        ("....GGNN....", "go"),
        ("....GGG..NNN..", "go no"),
        ("....GGG.....GGG", "go go"),
        ("GGG.....", ""),
    ],
)
def test_keyword_detector_emits_one_detection_per_utterance(detector_class, symbols, expected):
    detector = create_detector(detector_class, [math.inf, math.inf, 0.6, 0.6], get_constant_powers)
    assert run_detector(detector, symbols) == expected


@pytest.mark.parametrize(
    ("symbols", "go_threshold", "expected"),
    [
        pytest.param("....~~~uuuuNNN", 0.6, "go no", id="next keyword confirms"),
        pytest.param("....~~~uuuuNNN", math.inf, "no", id="filtered label"),
        pytest.param("....~~~uuuuGGG", 0.6, "go", id="same label"),
        pytest.param("....~~~" + "u" * 15 + "NNN", 0.6, "no", id="too late"),
    ],
)
def test_verified_keyword_confirms_its_predecessor(symbols, go_threshold, expected):
    thresholds = [math.inf, math.inf, go_threshold, 0.6]
    detector = create_detector(VerifiedKeywordDetector, thresholds, get_constant_powers)
    assert run_detector(detector, symbols) == expected


@pytest.mark.parametrize(
    ("symbols", "thresholds", "expected"),
    [
        pytest.param("u" * 40 + "gguuuuuuu", [0.6, 0.6], "go", id="context is ignored"),
        pytest.param("....GGG..NNN..", [0.6, math.inf], "go", id="filtered label"),
        pytest.param("...." + "x" * 20, [0.2, 0.2], "no", id="two labels give one event"),
    ],
)
def test_hysteresis_depends_only_on_keyword_probabilities(symbols, thresholds, expected):
    thresholds = [math.inf, math.inf, *thresholds]
    detector = create_detector(KeywordDetector, thresholds, get_constant_powers)
    assert run_detector(detector, symbols) == expected


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        pytest.param("....uuuGGuuuuuuuu", "go", id="high confidence is emitted immediately"),
        pytest.param("....uuuggg.....", "go", id="pause confirms low confidence"),
        pytest.param("....uuuggg" + "u" * 30, "", id="following speech rejects low confidence"),
        pytest.param("....uuuggguuuunnn", "go no", id="next keyword confirms low confidence"),
        pytest.param("....uuuggguuuummm...", "go", id="rejected keyword confirms its predecessor"),
        pytest.param("....uuummmuuuuGG", "no go", id="emitted keyword confirms its predecessor"),
        pytest.param("....uuubbb.....uGG", "go", id="same label does not confirm"),
        pytest.param("....uuunnGGGGGG...", "go", id="pending candidate changes label"),
        pytest.param("....uuubbb......", "", id="noise probability rejects candidate"),
        pytest.param("u" * 40 + "GGG......", "", id="speech penalty rejects candidate"),
        pytest.param(
            "u" * 40 + ".......uuuuGGG....", "go", id="pauses on both sides limit the penalty"
        ),
        pytest.param("u" * 40 + ".......uuuuGGGuuuuu", "", id="pause on one side is insufficient"),
        pytest.param("u" * 40 + "!!", "go", id="very high odds overcome the penalty"),
        pytest.param("u" * 40 + "." * 25 + "GG", "go", id="speech penalty decays"),
    ],
)
def test_keyword_rules_weigh_the_context(symbols, expected):
    detector = create_detector(
        KeywordRulesDetector, [math.inf, math.inf, 0.6, 0.6], get_constant_powers
    )
    assert run_detector(detector, symbols) == expected


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ("." * 5 + "G" * 99 + "." * 25, "go /go"),
        ("." * 5 + "GG" + "." * 25, ""),
        ("." * 5 + ("G" * 6 + "." * 12) * 3 + "." * 25, "go /go"),
        ("." * 5 + ("G" * 6 + "." * 25) * 2, "go /go go /go"),
        ("." * 5 + "G" * 6 + "N" * 30, "go no /go /no"),
        ("." * 5 + "G" * 60 + "n" * 10 + "G" * 9, "go /go"),
        ("." * 5 + "n" * 10, "no /no"),
        ("." * 5 + "G" * 60 + "." * 20 + "n" * 10, "go /go no /no"),
    ],
)
def test_sound_has_one_onset_and_one_offset(symbols, expected):
    assert (
        run_detector(
            create_detector(SoundDetector, [math.inf, math.inf, 0.6, 0.6], get_constant_powers),
            symbols,
        )
        == expected
    )


def test_filtered_keyword_does_not_count_as_speech():
    detector = create_detector(
        KeywordRulesDetector, [math.inf, math.inf, 0.6, math.inf], get_constant_powers
    )
    assert run_detector(detector, "....uuuggguuuunnn....") == "go"


@pytest.mark.parametrize(
    ("detector_class", "symbols", "expected"),
    [
        (KeywordRulesDetector, "u" * 40 + "GGG......", "go"),
        (SoundDetector, "G" * 60 + "n" * 9, "no"),
    ],
)
def test_odds_penalty_is_lifted_far_above_background_level(detector_class, symbols, expected):
    thresholds, near_field_powers = [math.inf, math.inf, 0.6, 0.6], np.repeat([1, 300], [38, 7])
    assert expected in run_detector(
        create_detector(detector_class, thresholds, lambda: near_field_powers), symbols
    )
    assert expected not in run_detector(
        create_detector(detector_class, thresholds, get_constant_powers), symbols
    )


@pytest.mark.parametrize(
    ("symbols", "no_label_threshold", "expected"),
    [
        ("G" * 200, 0.6, "go"),
        ("G" * 60 + "N" * 30 + "G" * 60, 0.6, "go"),
        ("G" * 60 + "N" * 60 + "G" * 60, 0.6, "go no go"),
        ("G" * 60 + "x" * 5000, 0.6, "go"),
        ("G" * 60 + "N" * 60 + "G" * 60, math.inf, "go /go go"),
    ],
)
def test_scene_detector_emits_on_scene_change(symbols, no_label_threshold, expected):
    assert (
        run_detector(
            create_detector(
                SceneDetector, [0.6, 0.6, 0.6, no_label_threshold], get_constant_powers
            ),
            symbols,
        )
        == expected
    )


@pytest.mark.parametrize("chunk_size", [1, 4, 99])
@pytest.mark.parametrize(
    ("symbols", "expected_label"),
    [
        ("ssuuuuuugguss", "go"),
        ("ssuuuuuugusss", "_unknown_"),
        ("ssuuusuuussss", "_silence_"),
    ],
)
def test_keyword_pooling_separates_keyword_speech_and_transient_noise(
    symbols, expected_label, chunk_size
):
    card = replace(CARD, labels=["_silence_", "_unknown_", "go"])
    rows = np.eye(3, dtype=np.float32)[["sug".index(symbol) for symbol in symbols]]
    pooled = pool_probabilities(
        (rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size)), card
    )
    assert card.labels[np.argmax(pooled)] == expected_label


@given(
    st.lists(
        st.tuples(st.sampled_from(list(PROBABILITIES_BY_SYMBOL)), st.integers(1, 70)), max_size=12
    )
)
@pytest.mark.parametrize("detector_class", DEFAULT_CONFIGS)
def test_min_hops_to_detection_is_lower_bound(detector_class, runs):
    detector, earliest_hop = (
        create_detector(detector_class, [math.inf, math.inf, 0.6, 0.6], get_constant_powers),
        0,
    )
    for hop_count, symbol in enumerate("".join(symbol * count for symbol, count in runs), start=1):
        assert not detector.step(PROBABILITIES_BY_SYMBOL[symbol]) or hop_count >= earliest_hop
        earliest_hop = max(earliest_hop, hop_count + detector.get_min_hops_to_detection())


@pytest.mark.parametrize(
    ("detector_class", "config_changes", "symbols", "default_output", "changed_output"),
    [
        (KeywordDetector, {"onset_hops": 3}, "....GG....", "go", ""),
        (KeywordRulesDetector, {"immediate_confidence": 0.6}, "....ggguuuuuuuuuuuuuuu", "", "go"),
        (KeywordRulesDetector, {"noise_weight": 0}, "....bbb......", "", "go"),
        (KeywordRulesDetector, {"refractory_period_s": 2}, "....GGG.....GGG...", "go go", "go"),
        (SoundDetector, {"max_odds_penalty": 1}, "G" * 60 + "n" * 9, "go /go", "go no /go /no"),
        (SoundDetector, {"onset_duration_s": 0.16}, "....GGG....", "", "go /go"),
        (HysteresisDetector, {"hangover_s": 0.2}, "GGGGGG....GGGGGG", "go /go", "go /go go /go"),
        (SceneDetector, {"onset_duration_s": 1}, "G" * 20, "", "go"),
        (SceneDetector, {"evidence_threshold": 1000}, "G" * 60 + "N" * 60, "go no", "go"),
    ],
)
def test_detector_uses_the_parameters_of_its_card(
    detector_class, config_changes, symbols, default_output, changed_output
):
    arguments = detector_class, [math.inf, math.inf, 0.6, 0.6], get_constant_powers
    assert run_detector(create_detector(*arguments), symbols) == default_output
    assert run_detector(create_detector(*arguments, **config_changes), symbols) == changed_output


@pytest.mark.parametrize(
    ("symbols", "expected"),
    [
        ("....BBBBB....", ""),
        ("....BBBBBB....", "go no /go /no"),
        ("G" * 60 + "B" * 9 + "N" * 30, "go no /go /no"),
        ("G" * 6 + "~" * 40 + "G" * 6, "go /go"),
        ("~" * 40, ""),
    ],
)
def test_multi_label_detector_treats_labels_independently(symbols, expected):
    thresholds = [math.inf, math.inf, 0.6, 0.6]
    detector = create_detector(HysteresisDetector, thresholds, get_constant_powers)
    assert run_detector(detector, symbols) == expected


@pytest.mark.parametrize("chunk_size", [1, 4, 99])
@pytest.mark.parametrize(
    ("symbols", "expected"),
    [("...BBBBBB...", [0, 0, 0.9, 0.9]), ("...B...", [0, 0, 0.15, 0.15]), ("...", [1, 0, 0, 0])],
)
def test_multi_label_pooling_keeps_sustained_labels(symbols, expected, chunk_size):
    rows = np.array([PROBABILITIES_BY_SYMBOL[symbol] for symbol in symbols], np.float32)
    chunks = np.split(rows, range(0, len(rows), chunk_size))
    pooled = multi_label.pool_probabilities(chunks, create_card(MultiLabelDetectorConfig()))
    assert pooled == pytest.approx(expected)
