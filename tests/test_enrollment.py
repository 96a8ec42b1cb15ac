import subprocess
import sys
import unicodedata
import zipfile

import numpy as np
import pytest
from enrollment_samples import (
    change_speed,
    create_confusable_phrase,
    create_speed_variants,
    generate_beeps,
    generate_knocks,
    generate_scene,
)
from helpers import (
    RATE_HZ,
    compose_speech,
    convert_to_int16,
    detect_events,
    extract_labels,
    generate_noise_floor,
    load_demo_audio,
    load_demo_phrase,
    write_audio_file,
)
from hypothesis import given
from hypothesis import strategies as st

import livecls
from livecls import paths
from livecls.enrollment.segmenter import UtteranceSegmenter
from livecls.errors import AudioError, ModelError, SettingsError

PHRASE = "he went on reading"


def enroll_model(examples=None, name="robot", **options):
    warnings = []
    model = livecls.teach(name, examples, on_warning=warnings.append, **options)
    return model, " ".join(warnings)


def detect_labels(model, *phrases):
    return extract_labels(
        detect_events(model, compose_speech(*map(change_speed, phrases), pause_s=2.5))
    )


@pytest.fixture(scope="module")
def keyword_model(tmp_path_factory):
    examples = {"window": create_speed_variants("window"), "read on": create_speed_variants(PHRASE)}
    return enroll_model(examples, out=tmp_path_factory.mktemp("models") / "robot.livecls")[0]


def test_enrolled_keywords_trigger_once_and_other_words_are_rejected(keyword_model):
    assert keyword_model.card.task == "keywords"
    assert detect_labels(keyword_model, "window", "stop", PHRASE, "yes", "window") == [
        "window",
        "read on",
        "window",
    ]
    assert keyword_model.classify(change_speed("window"), rate_hz=RATE_HZ).top[0].label == "window"
    assert (
        keyword_model.classify(load_demo_phrase("stop"), rate_hz=RATE_HZ).top[0].label
        == "_unknown_"
    )
    assert (
        keyword_model.classify(generate_noise_floor(1), rate_hz=RATE_HZ).top[0].label == "_silence_"
    )


def test_event_spans_the_phrase(keyword_model):
    (event,) = detect_events(keyword_model, compose_speech(PHRASE))
    assert (event.start_s, event.end_s) == pytest.approx((1, 2.1), abs=0.25)


@given(st.lists(st.integers(0, 40_000), max_size=6))
def test_chunk_size_does_not_change_probabilities(keyword_model, split_indices):
    audio, stream = compose_speech("window"), keyword_model.stream()
    chunk_probabilities = [
        stream.feed(chunk).probabilities for chunk in np.split(audio, sorted(split_indices))
    ]
    expected_probabilities = keyword_model.stream().feed(audio).probabilities
    np.testing.assert_allclose(
        np.concatenate(chunk_probabilities), expected_probabilities, atol=2e-3
    )
    np.testing.assert_allclose(expected_probabilities.sum(axis=1), 1, atol=1e-4)


def test_prefix_label_does_not_trigger_inside_a_longer_label():
    long_phrase = np.concatenate((load_demo_phrase("window"), load_demo_phrase("stop")))
    model, _ = enroll_model(
        {
            "window": create_speed_variants("window"),
            "window stop": create_speed_variants(long_phrase),
        }
    )
    assert detect_labels(model, long_phrase, "window") == ["window stop", "window"]


def test_enrollment_accepts_one_sample_or_multiple_samples_per_recording():
    assert detect_labels(
        enroll_model({"window": load_demo_phrase("window")})[0], "window", "stop"
    ) == ["window"]
    model, _ = enroll_model(
        {"window": compose_speech(*create_speed_variants("window"))}, "segmented"
    )
    assert model.card.taught["window"].takes == 5


def test_enrollment_is_independent_of_sample_rate_and_codec(tmp_path, keyword_model):
    file_formats = [
        ("a.mp3", {"codec": "libmp3lame", "rate_hz": 44_100}),
        ("b.flac", {"codec": "flac", "rate_hz": 48_000, "layout": "stereo"}),
        ("c.m4a", {"codec": "aac", "rate_hz": 22_050}),
    ]
    recordings = create_speed_variants("window")
    files = [
        write_audio_file(tmp_path / name, np.pad(audio, 40_000), **options)
        for (name, options), audio in zip(file_formats, recordings, strict=False)
    ]
    model, warnings = enroll_model({"window": [*files, *map(convert_to_int16, recordings[3:])]})
    assert (warnings, detect_labels(model, "window", "stop")) == ("", ["window"])
    assert model.card.taught["window"].length_s == pytest.approx(
        keyword_model.card.taught["window"].length_s, abs=0.1
    )


def test_incremental_enrollment_uses_the_stored_encoder(keyword_model, monkeypatch):
    enroll_model({"window": create_speed_variants("window"), "stop": create_speed_variants("stop")})
    monkeypatch.setattr(paths, "ENCODERS_DIRECTORY", paths.ENCODERS_DIRECTORY / "missing")
    enroll_model(
        {"read on": create_speed_variants(PHRASE), "WINDOW": create_speed_variants("window")}
    )
    enroll_model(remove=["Stop"])
    assert livecls.load("robot").file == keyword_model.file
    with pytest.raises(SettingsError, match="Did you mean 'window'"):
        enroll_model(remove=["windo"])
    with pytest.raises(SettingsError, match="no label left"):
        enroll_model(remove=["window", "read on"])
    with pytest.raises(SettingsError, match="has task 'keywords'"):
        enroll_model({"beep": generate_beeps()}, task="sounds")


def test_hard_negative_suppresses_the_false_positive():
    confusable_phrase = create_confusable_phrase()
    assert detect_labels(
        enroll_model({"read on": create_speed_variants(PHRASE)})[0], confusable_phrase
    ) == ["read on"]
    model, _ = enroll_model(wrong=compose_speech(confusable_phrase))
    assert model.card.taught["read on"].mistakes == 1
    assert (
        extract_labels(
            detect_events(
                model, compose_speech(generate_noise_floor(0.037), confusable_phrase, pause_s=2)
            )
        )
        == []
    )
    assert detect_labels(model, PHRASE) == ["read on"]


def test_hard_negative_never_suppresses_true_positives():
    _, warnings = enroll_model(
        {"window": create_speed_variants("window")}, wrong=create_speed_variants("window")[2:3]
    )
    assert "too similar to 'window'" in warnings and detect_labels(
        livecls.load("robot"), "window"
    ) == ["window"]


def test_low_level_background_speech_is_excluded_from_samples(keyword_model):
    background_speech = 0.03 * np.tile(load_demo_phrase(PHRASE), 3)
    model, _ = enroll_model(
        {
            "window": [
                np.concatenate((background_speech, load_demo_phrase("window"), background_speech))
            ]
        }
    )
    assert model.card.taught["window"].length_s < keyword_model.card.taught["window"].length_s + 0.4


def test_recording_belongs_to_exactly_one_label():
    with pytest.raises(AudioError, match="both 'a' and 'b'"):
        enroll_model({"a": load_demo_phrase("window"), "b": load_demo_phrase("window")})
    enroll_model({"a": [load_demo_phrase("window"), change_speed("window")]})
    assert "were 'a' are now 'b'" in enroll_model({"b": load_demo_phrase("window")})[1]
    assert "keeps 1 earlier" in enroll_model({"b": change_speed("window", 0.9)})[1]


def test_low_quality_samples_and_confusable_labels_produce_warnings():
    valid_recordings = create_speed_variants("window")
    recordings = [
        (valid_recordings[0] * 40).clip(-1, 1),
        valid_recordings[1] * 0.01,
        load_demo_phrase(PHRASE),
        generate_noise_floor(1),
        *valid_recordings[2:],
    ]
    _, warnings = enroll_model(
        {"window": recordings, "again": [change_speed("window", speed) for speed in (0.93, 1.07)]}
    )
    for position, expected_warning in enumerate(
        ("is clipped", "is too quiet", "is unlike", "has no speech"), 1
    ):
        assert f"Array {position} of 'window' {expected_warning}" in warnings
    assert "'window' and 'again' sound alike" in warnings


def test_sound_enrollment_and_hard_negatives():
    model, _ = enroll_model(
        {
            "alarm": create_speed_variants(generate_beeps()),
            "door": create_speed_variants(generate_knocks()),
        }
    )
    assert model.card.task == "sounds"
    assert detect_labels(
        model,
        generate_knocks(),
        generate_noise_floor(2),
        PHRASE,
        generate_noise_floor(2),
        generate_beeps(),
    ) == ["door", "alarm"]
    segmented_model, _ = enroll_model(
        {"door": compose_speech(*create_speed_variants(generate_knocks()))},
        "segmented",
        task="sounds",
    )
    assert segmented_model.card.taught["door"].takes == 5
    pitch_shifted_beeps = change_speed(generate_beeps(), 0.85)
    assert extract_labels(detect_events(model, compose_speech(pitch_shifted_beeps))) == ["alarm"]
    model, _ = enroll_model(wrong=[compose_speech(pitch_shifted_beeps)])
    assert extract_labels(
        detect_events(model, compose_speech(pitch_shifted_beeps))
    ) == [] and detect_labels(model, generate_beeps()) == ["alarm"]


def test_enrolled_scenes_are_recognized_and_others_are_rejected():
    model, _ = enroll_model({name: generate_scene(name, 30) for name in ("fan", "tap")})
    assert model.card.task == "scenes"
    scene_sequence = np.concatenate([generate_scene(name, 20, seed=1) for name in ("tap", "fan")])
    assert extract_labels(detect_events(model, scene_sequence)) == ["tap", "fan"]
    assert model.classify(load_demo_audio(), rate_hz=RATE_HZ).top[0].label == "_unknown_"


def test_unicode_labels_round_trip():
    label = "[/b] ouvre/開く, é"
    enroll_model({unicodedata.normalize("NFD", label): create_speed_variants("window")}, "Möbel")
    model = livecls.load(unicodedata.normalize("NFD", "möbel"))
    assert extract_labels(detect_events(model, compose_speech("window"), only=[label.upper()])) == [
        label
    ]


@pytest.mark.parametrize(
    ("name", "examples", "error_type", "expected_message"),
    [
        ("vqccm", {"a": "window"}, SettingsError, "bundled"),
        ("../up", {"a": "window"}, SettingsError, "Invalid model name"),
        ("robot", {"": "window"}, SettingsError, "cannot be a label"),
        ("robot", {"a\x1b": "window"}, SettingsError, "not plain text"),
        ("robot", {}, SettingsError, "Give it examples"),
        ("robot", {"a": []}, AudioError, "no usable recording"),
        ("robot", {"a": [np.zeros(9)]}, AudioError, "no speech"),
        ("robot", {"a": ["missing.wav"]}, AudioError, "does not exist"),
        ("robot", {"a": [0.1, 0.2]}, AudioError, "not audio"),
        ("robot", {str(index): "window" for index in range(101)}, SettingsError, "100 labels"),
    ],
)
def test_invalid_input_is_rejected_and_nothing_is_saved(
    name, examples, error_type, expected_message
):
    with pytest.raises(error_type, match=expected_message):
        enroll_model(
            {
                label: load_demo_phrase(value) if value == "window" else value
                for label, value in examples.items()
            },
            name,
        )
    assert not paths.get_user_models_directory().exists()


def test_non_model_file_is_not_overwritten(tmp_path):
    (output_path := tmp_path / "notes.livecls").write_text("not a model")
    with pytest.raises(ModelError, match="only a model file can be replaced"):
        enroll_model({"window": load_demo_phrase("window")}, out=output_path)
    assert output_path.read_text() == "not a model"


def test_truncated_arrays_are_rejected(keyword_model, tmp_path):
    with (
        zipfile.ZipFile(keyword_model.path) as source_archive,
        zipfile.ZipFile(tmp_path / "a.livecls", "w") as truncated_archive,
    ):
        for name in source_archive.namelist():
            truncated_archive.writestr(
                name, source_archive.read(name)[: 999 if name == "arrays.npz" else None]
            )
    with pytest.raises(ModelError, match="do not match its card"):
        livecls.load(tmp_path / "a.livecls")


def test_crash_during_save_preserves_the_previous_model(tmp_path):
    original_bytes = enroll_model({"window": create_speed_variants("window")})[0].path.read_bytes()
    crash_script = (
        "import os, sys, zipfile, livecls; zipfile.ZipFile.writestr = lambda *_: os._exit(9);"
        "livecls.teach('robot', {'stop': sys.argv[1]})"
    )
    result = subprocess.run(
        [
            sys.executable,
            "-c",
            crash_script,
            write_audio_file(tmp_path / "a.wav", load_demo_phrase("stop")),
        ]
    )
    assert result.returncode == 9 and livecls.load("robot").path.read_bytes() == original_bytes


@pytest.mark.parametrize("noise_gain", [0, 1, 10])
def test_segmenter_extracts_complete_utterances_and_ignores_noise(noise_gain):
    clips = [load_demo_phrase("stop"), load_demo_phrase(PHRASE), generate_knocks()]
    audio = np.concatenate([np.pad(clip, (3 * RATE_HZ, 9 * RATE_HZ)) for clip in clips])
    audio += noise_gain * generate_noise_floor(len(audio) / RATE_HZ)
    segmenter = UtteranceSegmenter()
    recordings = [
        utterance
        for block in np.array_split(audio, 500)
        if (utterance := segmenter.feed_audio(block)) is not None
    ]
    assert len(recordings) == len(clips)
    for utterance, clip in zip(recordings, clips, strict=True):
        assert (
            np.square(utterance).sum() > 0.95 * np.square(clip).sum()
            and len(utterance) < 3 * RATE_HZ
        )
