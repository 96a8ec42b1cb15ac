"""Migration of version 1 cards, and validation of the heads in version 2 cards."""

import dataclasses
import json
import shutil
import zipfile

import msgspec
import numpy as np
import pytest
from enrollment_samples import write_enrollment_directories
from helpers import REPOSITORY_ROOT, get_error_line, parse_json_lines, run_cli
from msgspec.structs import replace

import livecls
from livecls.errors import ModelError
from livecls.model_format.archive import ModelFile, read_card
from livecls.model_format.lookup import get_bundled_models
from livecls.model_format.migration import decode_card, upgrade_card

FIXTURE_DIRECTORY = REPOSITORY_ROOT / "tests" / "fixtures"
VERSION_1_DETECTORS = {
    "keywords": {
        "kind": "keyword_rules",
        "tail_padding_s": 0.96,
        "refractory_period_s": 0.3,
        "release_fraction": 0.3,
        "speech_time_constant_s": 1.5,
        "speech_activity_floor": 0.45,
        "max_speech_odds_penalty": 10_000,
        "min_pause_s": 0.48,
        "isolated_odds_penalty": 4,
        "noise_weight": 20,
        "immediate_confidence": 0.9,
        "confirmation_s": 0.4,
        "speech_threshold": 0.5,
        "max_keyword_interval_s": 1,
        "min_word_response_s": 0.48,
    },
    "sounds": {
        "tail_padding_s": 0.64,
        "onset_duration_s": 0.48,
        "release_fraction": 0.3,
        "hangover_s": 1.5,
        "onset_lag_fraction": 0.2,
        "offset_lag_fraction": 0.45,
        "activity_time_constant_s": 3,
        "max_odds_penalty": 1e5,
        "silence_decay_gain": 10,
        "sustained_activity": 0.55,
        "foreground_window_s": 1.5,
    },
    "scenes": {
        "tail_padding_s": 0,
        "onset_duration_s": 4,
        "evidence_threshold": 15,
        "reference_odds": 6,
        "max_odds": 200,
        "filtered_threshold": 0.5,
    },
}


def read_stored_card(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("card.json"))


def decode_values(values):
    return decode_card(json.dumps(values).encode(), origin="test.livecls")


def create_version_2_values():
    card = upgrade_card(read_card(FIXTURE_DIRECTORY / "trained.livecls"))
    return json.loads(msgspec.json.encode(card))


@pytest.mark.parametrize("task", VERSION_1_DETECTORS)
def test_version_1_card_gets_one_softmax_head_with_the_original_detector_parameters(task):
    values = read_stored_card(FIXTURE_DIRECTORY / "trained.livecls") | {"task": task}
    assert values["format_version"] == 1 and "heads" not in values
    assert msgspec.to_builtins(decode_values(values).heads) == [
        {
            "name": "main",
            "activation": "softmax",
            "frames_per_hop": 1,
            "detector": {"kind": task} | VERSION_1_DETECTORS[task],
            **{key: values[key] for key in ("labels", "calibration", "thresholds")},
        }
    ]


def test_version_1_file_is_written_as_version_2_with_every_original_key(tmp_path):
    original_path, path = FIXTURE_DIRECTORY / "trained.livecls", tmp_path / "model.livecls"
    (file := ModelFile.read(original_path)).write(path)
    values = read_stored_card(path)
    assert values.pop("heads") == msgspec.to_builtins(file.card.heads)
    assert values["results"].pop("standard_clips") is None
    assert values == read_stored_card(original_path) | {"format_version": 2, "typed": {}}
    assert read_card(path) == replace(file.card, format_version=2)


def test_enrolling_into_a_version_1_model_writes_version_2(tmp_path):
    path = shutil.copy(FIXTURE_DIRECTORY / "taught.livecls", tmp_path)
    sample_directory = write_enrollment_directories(tmp_path / "samples", {"halt": "stop"})
    (printed,) = parse_json_lines(run_cli("teach", path, "--from", sample_directory, "--json"))
    for values in (printed, read_stored_card(path)):
        assert values["format_version"] == 2
        assert {"fetch", "halt"} < set(values["heads"][0]["labels"])


@pytest.mark.parametrize(
    ("head_changes", "message"),
    [
        ({"detector": {"kind": "keywords", "release_fraction": 2}}, "<= 1.0.*release_fraction"),
        ({"detector": {"kind": "keywords", "speech_time_constant_s": 0}}, "speech_time_constant_s"),
        ({"detector": {"kind": "keywords", "hangover_s": 1}}, "unknown field `hangover_s`"),
        ({"detector": {"kind": "other"}}, "Invalid value 'other'"),
        ({"detector": {"kind": "sounds"}}, "task 'keywords' cannot have detector kind 'sounds'"),
        ({"detector": {"kind": "scenes", "max_odds": 2}}, "max_odds must exceed"),
        ({"activation": "sigmoid"}, "requires activation 'softmax', got 'sigmoid'"),
        ({"activation": "ctc", "detector": {"kind": "ctc"}}, "cannot have detector kind 'ctc'"),
        ({"frames_per_hop": 2}, "frames_per_hop of the first head must be 1"),
        ({"calibration": {"temperature": 0}}, "> 0.0.*temperature"),
        ({"name": "Main head"}, "regex"),
        ({"labels": ["a", "b"]}, "has the card's labels"),
    ],
)
def test_invalid_head_is_rejected(head_changes, message):
    values = create_version_2_values()
    values["heads"][0] |= head_changes
    with pytest.raises(ModelError, match=rf"card in test\.livecls is invalid .*{message}"):
        decode_values(values)


def test_invalid_head_list_is_rejected():
    values = create_version_2_values()
    (head,) = values.pop("heads")
    for changes, message in (
        ({}, "missing required field `heads`"),
        ({"heads": []}, "`heads` must start with"),
        ({"heads": [head, head]}, "must be unique"),
        ({"heads": [head, head | {"name": "b"}], "architecture": "asnet"}, "only one softmax head"),
    ):
        with pytest.raises(ModelError, match=message):
            decode_values(values | changes)


def test_stored_detector_config_is_applied_and_validated_on_load(tmp_path):
    file, path = ModelFile.read(get_bundled_models()["bcnn-sounds"]), tmp_path / "model.livecls"

    def write_model(**config_changes):
        head = file.card.primary_head
        head = replace(head, detector=replace(head.detector, **config_changes))
        dataclasses.replace(file, card=replace(file.card, heads=[head])).write(path)

    write_model(tail_padding_s=2.0)
    stream = livecls.load(path, compute="cpu").stream()
    assert len(stream.finish(np.zeros(0), padded=True).probabilities) == 25
    write_model(hangover_s=-1.0)
    assert "hangover_s" in get_error_line(run_cli("--model", path, "--demo"))
