"""Several sources in one process: independent sessions, and outputs with state per source."""

import json
import os
import sqlite3
import threading
from contextlib import closing, contextmanager

import numpy as np
import pytest
import soxr
from fakes import RecordingObserver, ScriptedMicrophone, wait_until
from helpers import (
    RATE_HZ,
    compose_speech,
    detect_events,
    extract_labels,
    generate_noise_floor,
    load_demo_phrase,
    write_audio_file,
)
from servers import Mosquitto, requires_broker

import livecls
from livecls.audio.decode import read_clip
from livecls.audio.sources.factory import SourceOptions, open_input
from livecls.audio.sources.protocols import Block
from livecls.detection.thresholds import Thresholds
from livecls.errors import DeviceError
from livecls.inference.torch_engine import TorchEngine
from livecls.outputs import stdout
from livecls.outputs.dispatcher import OutputDispatcher
from livecls.outputs.protocols import OutputRequest
from livecls.outputs.registry import OutputPlan
from livecls.runtime import preprocessor
from livecls.runtime.session_group import SessionGroup
from livecls.settings import read_settings

requires_shell = pytest.mark.skipif(os.name == "nt", reason="needs a POSIX shell")
DISCONNECTED_BLOCK = Block(np.zeros(0, np.float32), error_message="Unplugged.")


class StalledSource(ScriptedMicrophone):
    """A source whose `read` blocks until `can_read` is set."""

    name = "stalled"

    def __init__(self):
        super().__init__()
        self.can_read = threading.Event()

    def read(self, idle_s=0.0):
        assert self.can_read.wait(60)


def create_source(name, *items, live=True, rate_hz=RATE_HZ):
    source = ScriptedMicrophone(*items)
    source.name, source.live, source.rate_hz = name, live, rate_hz
    return source


def open_outputs(model, **flags):
    request = OutputRequest(read_settings(None, flags)[0], [model.card], Thresholds(), ())
    return OutputPlan(request).open_outputs(print, in_ui=False)


def create_stdout_output(before_write=lambda: None, *, include_predictions=True):
    return stdout.JsonLinesOutput(
        include_predictions=include_predictions, before_write=before_write, on_failure=pytest.fail
    )


@contextmanager
def run_sources(sources, models, outputs=()):
    """Yield the observers by source id. On exit, stop the sessions and close the outputs."""
    dispatcher, observers = OutputDispatcher(outputs), {}

    def create_observer(source, source_id):
        observers[source_id] = RecordingObserver()
        return dispatcher.create_observer(source, observers[source_id], source_id)

    group = SessionGroup(sources, models, create_observer, thresholds=Thresholds())
    group.start()
    try:
        yield observers
    finally:
        group.stop()
        dispatcher.close()


def wait_for_sessions(observers, *source_ids):
    wait_until(lambda: all(observers[source_id].has_ended for source_id in source_ids or observers))


def extract_timings(events):
    return [(event.id, event.label, event.start_s, event.end_s, event.at_s) for event in events]


@pytest.mark.parametrize("engine", ["onnx", "torch"])
def test_sources_equal_separate_streams_despite_a_stalled_and_a_failed_source(engine, tmp_path):
    model = livecls.load("coscov", compute="cpu")
    if engine == "torch":
        model.engine = TorchEngine(model.file, "cpu")
    path = write_audio_file(tmp_path / "a.wav", compose_speech("stop", "yes"))
    inputs = [
        (read_clip(path, rate_hz=RATE_HZ), RATE_HZ),
        (compose_speech("yes", "yes", "stop"), RATE_HZ),
        (soxr.resample(compose_speech("stop"), RATE_HZ, 48_000), 48_000),
    ]
    sources = [
        open_input(path, SourceOptions()),
        *(
            create_source("mic", *np.array_split(audio, 70), None, rate_hz=rate_hz)
            for audio, rate_hz in inputs[1:]
        ),
        create_source("failed", DeviceError("Unplugged.")),
        stalled_source := StalledSource(),
    ]
    source_ids = [sources[0].name, "mic", "mic #2"]
    with run_sources(sources, [model]) as observers:
        wait_for_sessions(observers, *source_ids, "failed")
        assert not observers["stalled"].has_ended
        stalled_source.can_read.set()
    assert isinstance(observers["failed"].error, DeviceError)
    for source_id, (audio, rate_hz) in zip(source_ids, inputs, strict=True):
        events, expected = observers[source_id].events, detect_events(model, audio, rate_hz=rate_hz)
        assert expected and extract_timings(events) == extract_timings(expected)
        assert {event.source for event in events} == {source_id}


def test_models_share_one_resampler_per_rate(monkeypatch):
    conversions = []

    class RecordingResampler(preprocessor.Resampler):
        def __call__(self, samples, *, last=False):
            resampled = super().__call__(samples, last=last)
            conversions.append(len(samples))
            return resampled

    models = [livecls.load(name, compute="cpu") for name in ("vqccm", "coscov", "bcnn", "asnet")]
    audio = soxr.resample(compose_speech("yes") + 0.1, RATE_HZ, 48_000)
    expected = [model.stream(48_000).feed(audio).probabilities for model in models]
    monkeypatch.setattr(preprocessor, "Resampler", RecordingResampler)
    with run_sources([create_source("mic", audio, None, rate_hz=48_000)], models) as observers:
        wait_for_sessions(observers)
    assert conversions.count(len(audio)) == len({model.card.rate_hz for model in models}) < 4
    for result, probabilities in zip(observers[None].updates[0].results, expected, strict=True):
        np.testing.assert_array_equal(result.probabilities, probabilities)


@pytest.mark.parametrize(("names", "expected"), [("a", {None}), ("ab", {"a", "b"})])
def test_json_lines_have_a_source_only_with_several_sources(names, expected, capfd):
    speech = np.tile(load_demo_phrase("he went on reading"), 3)
    sources = [create_source(name, speech, DISCONNECTED_BLOCK, None) for name in names]
    models = [livecls.load(task="sounds", compute="cpu")]
    with run_sources(sources, models, [create_stdout_output()]) as observers:
        wait_for_sessions(observers)
    lines = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    assert all(("source" in line) == (len(names) > 1) for line in lines)
    for line_type in ("event", "end", "prediction", "status"):
        assert {line.get("source") for line in lines if line["type"] == line_type} == expected


def test_blocked_file_neither_delays_a_live_source_nor_loses_lines(model, monkeypatch, capfd):
    monkeypatch.setattr(stdout, "MAX_QUEUED_LINES", 8)
    is_writing, can_write = threading.Event(), threading.Event()
    output = create_stdout_output(
        lambda: (is_writing.set(), can_write.wait(30)), include_predictions=False
    )
    file_source = create_source("file", compose_speech(*["off", "stop"] * 6), None, live=False)
    with run_sources([file_source, mic := create_source("mic")], [model], [output]) as observers:
        assert is_writing.wait(30)
        mic.put(compose_speech("yes", "stop"), None)
        wait_for_sessions(observers, "mic")
        assert not observers["file"].events
        can_write.set()
        wait_for_sessions(observers)
    lines = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
    for source_id, event_count in ("file", 12), ("mic", 2):
        event_ids = [line["id"] for line in lines if line["source"] == source_id]
        assert event_ids == [*range(1, event_count + 1)]


def test_log_runs_and_clips_belong_to_their_source(model, tmp_path):
    words = {"hall": "yes", "kitchen": "stop"}
    sources = [
        create_source(name, *np.array_split(compose_speech(word), 30), None)
        for name, word in words.items()
    ]
    sources.append(create_source("garage", DISCONNECTED_BLOCK, None))
    outputs = open_outputs(model, log=str(tmp_path / "a.db"), save_clips=str(tmp_path / "clips"))
    with run_sources(sources, [model], outputs) as observers:
        wait_for_sessions(observers)
    with closing(sqlite3.connect(tmp_path / "a.db")) as database:

        def query_rows(columns, table):
            query = f"SELECT {columns} FROM {table} JOIN runs ON run = runs.id ORDER BY source"
            return database.execute(query).fetchall()

        assert query_rows("source, label", "events") == list(words.items())
        assert query_rows("source, state", "statuses") == [("garage", "disconnected")]
        assert query_rows("DISTINCT source", "listening") == [("hall",), ("kitchen",)]
        for label, clip_path in query_rows("label, clip", "events"):
            assert model.classify(clip_path).top[0].label == label


@requires_shell
def test_slow_command_delays_only_its_own_source(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "until test -e $LIVECLS_SOURCE; do sleep 0.02; done; echo $LIVECLS_SOURCE >>done"
    sources = [create_source("slow", compose_speech("yes"), None), create_source("fast")]
    (tmp_path / "fast").touch()
    with run_sources(sources, [model], open_outputs(model, on=[f"yes={command}"])) as observers:
        wait_for_sessions(observers, "slow")
        sources[1].put(compose_speech("yes"), None)
        wait_until((tmp_path / "done").exists)
        (tmp_path / "slow").touch()
    assert (tmp_path / "done").read_text().split() == ["fast", "slow"]


@requires_broker
def test_mqtt_listener_is_available_while_any_source_is_active(tmp_path):
    model = livecls.load("asnet")
    hall, garage = create_source("hall"), create_source("garage")
    with Mosquitto(tmp_path) as broker:

        def get_states(key):
            return broker.get_payloads(f"livecls/home/{key}")

        outputs = open_outputs(model, mqtt=broker.url, name="home")
        with run_sources([hall, garage], [model], outputs) as observers:
            wait_until(lambda: get_states("availability"))
            garage.put(DISCONNECTED_BLOCK)
            wait_until(lambda: "disconnected" in get_states("source/garage/status"))
            hall.put(generate_noise_floor(12))
            wait_until(lambda: observers["hall"].events and get_states("event"))
            (label,) = extract_labels(observers["hall"].events)
            wait_until(lambda: label in get_states("source/hall/scene"))
            assert json.loads(get_states("event")[0])["source"] == "hall"
            assert set(get_states("source/garage/scene")) == {"None"}
            assert set(get_states("availability")) == {"online"}
            hall.put(DISCONNECTED_BLOCK)
            wait_until(lambda: "offline" in get_states("availability"))
            assert get_states("status")[-1] == "disconnected"
            assert get_states("source/hall/scene")[-1] == "None"
