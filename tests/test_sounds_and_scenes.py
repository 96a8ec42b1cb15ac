import numpy as np
import pytest
from fakes import ScriptedMicrophone
from helpers import (
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
    load_demo_phrase,
    parse_json_lines,
    run_cli,
    write_audio_file,
)

import livecls
from livecls.audio.sources.protocols import Block
from livecls.detection.thresholds import Thresholds


def repeat_sentence(repeat_count):
    return np.tile(load_demo_phrase("he went on reading"), repeat_count)


@pytest.fixture(scope="module")
def sound_model():
    return livecls.load(task="sounds", compute="cpu")


def test_long_sound_produces_one_event_and_one_end(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech(repeat_sentence(6), pause_s=5))
    event, end = parse_json_lines(run_cli("--task", "sounds", "--input", path))
    assert (event["type"], event["model"], event["label"]) == ("event", "bcnn-sounds", "speech")
    assert (end["type"], end["id"], end["start_s"]) == ("end", event["id"], event["start_s"])
    assert event["at_s"] < 3 and event["start_s"] == pytest.approx(1, abs=0.6)
    assert end["end_s"] == pytest.approx(1 + len(repeat_sentence(6)) / RATE_HZ, abs=0.8)


def test_gap_and_end_of_input_each_end_active_sound(sound_model):
    items, microphone = (
        [],
        ScriptedMicrophone(repeat_sentence(3), Block(repeat_sentence(3), skipped_s=9), None),
    )
    callbacks = {"on_event": items.append, "on_end": items.append, "on_status": lambda _: None}
    livecls.Listener(microphone, [sound_model], Thresholds(), **callbacks).wait()
    types_and_ids = [(type(item).__name__, item.id) for item in items]
    assert types_and_ids == [("Event", 1), ("End", 1), ("Event", 2), ("End", 2)]
    assert items[1].end_s <= len(repeat_sentence(3)) / RATE_HZ < 9 < items[2].start_s


def test_models_for_different_tasks_share_one_source(tmp_path):
    path = write_audio_file(tmp_path / "a.wav", compose_speech(repeat_sentence(12), "stop"))
    lines = parse_json_lines(
        run_cli("--model", "vqccm", "--model", "vqccm-sounds", "--model", "asnet", "--input", path)
    )
    events = [line for line in lines if line["type"] == "event"]
    detected_pairs = {(line["model"], line["label"]) for line in events}
    assert detected_pairs == {
        ("vqccm-keywords", "stop"),
        ("vqccm-sounds", "speech"),
        ("asnet-scenes", "speech"),
    }
    assert [line["id"] for line in events] == list(range(1, len(events) + 1))


@pytest.mark.parametrize("name", ["vqccm-sounds", "asnet-sounds"])
def test_noise_floor_and_digital_silence_produce_no_sound_event(name):
    model = livecls.load(name, compute="cpu")
    noise_floor = generate_noise_floor(30)
    assert detect_events(model, noise_floor) == detect_events(model, 0 * noise_floor) == []
    assert model.classify(generate_noise_floor(5), rate_hz=RATE_HZ).top[0].label == "_silence_"


def test_scene_change_produces_event():
    audio = np.concatenate(
        (generate_noise_floor(20), repeat_sentence(20), generate_noise_floor(20))
    )
    events = detect_events(livecls.load(task="scenes"), audio)
    assert extract_labels(events) == ["quiet", "speech", "quiet"]
    assert events[1].start_s == pytest.approx(20, abs=3)
