"""What Home Assistant receives across restarts, input faults and broker outages."""

import json
import math
import signal
import time
from contextlib import contextmanager
from datetime import datetime
from types import SimpleNamespace

import pytest
from fakes import wait_until
from helpers import hush
from jinja2 import Template
from servers import Mosquitto, needs_broker

from livecls import clock
from livecls.outputs.mqtt import Mqtt
from livecls.outputs.outbox import MAX_QUEUED_MESSAGES, Message, Outbox
from livecls.outputs.output import Surroundings
from livecls.runtime.results import Event, Status
from livecls.runtime.session import Update
from livecls.settings import read_settings

pytestmark = needs_broker

KEYWORDS = SimpleNamespace(name="words", task="keywords", event_labels=["go", "stop"])
SOUNDS = SimpleNamespace(name="sounds", task="sounds", event_labels=["dog"])
SCENES = SimpleNamespace(name="scenes", task="scenes", event_labels=["traffic"])
CARDS = [KEYWORDS, SOUNDS, SCENES]
TOPIC = "livecls/hall"


@contextmanager
def open_output(broker, cards=CARDS):
    settings, _ = read_settings(None, {"mqtt": broker.url, "name": "hall"})
    output = Mqtt(settings, cards, Surroundings(lambda _: None, False, []))
    try:
        yield output
    finally:
        output.close(lambda: math.inf)


def emit_event(output, label):
    card = next(card for card in CARDS if label in card.event_labels)
    event = Event(1, card.name, label, 0.9, 0, 1, 1, datetime.now().astimezone(), None)
    output.hear(Update(hush(0), [], [event], [], 1, CARDS))


def get_labels(broker, key):
    return [json.loads(payload)["label"] for payload in broker.on(f"{TOPIC}/{key}")]


def get_state(broker, key):
    return next(reversed(broker.on(f"{TOPIC}/{key}")), None)


def list_sensor_states(broker, key):
    """Replay the messages through Home Assistant's availability rules, and list each change."""
    config = json.loads(broker.on(f"homeassistant/sensor/livecls_hall/{key}/config")[-1])
    sources = config.get("availability") or [{"topic": config["availability_topic"]}]
    combine = any if config.get("availability_mode") == "any" else all
    payloads, states = {}, ["unavailable"]
    for topic, payload in list(broker.messages):
        payloads[topic] = payload
        is_available = combine(
            source["topic"] in payloads
            and Template(source.get("value_template", "{{ value }}")).render(
                value=payloads[source["topic"]]
            )
            == "online"
            for source in sources
        )
        state = payloads.get(config["state_topic"]) if is_available else "unavailable"
        if state != states[-1]:
            states.append(state)
    return states[1:]


@pytest.fixture
def advance_clock(monkeypatch):
    def set_offset(offset_s):
        monkeypatch.setattr(clock, "now_s", lambda: time.monotonic() + offset_s)

    set_offset(0)
    return set_offset


@pytest.mark.parametrize("cards", [CARDS, [KEYWORDS]], ids=["same task", "another task"])
def test_a_restart_never_shows_the_previous_runs_scene(tmp_path, cards):
    with Mosquitto(tmp_path) as broker:
        with open_output(broker) as output:
            wait_until(lambda: get_state(broker, "availability") == "online")
            emit_event(output, "traffic")
        with open_output(broker, cards):
            wait_until(lambda: len(broker.on(f"{TOPIC}/availability")) == 3)
            assert list_sensor_states(broker, "scene") == ["None", "traffic", "unavailable", "None"]


@pytest.mark.parametrize(
    "interrupt",
    [
        lambda output: output.begin(SimpleNamespace(live=True)),
        lambda output: output.tell(Status("stalled", "")),
        lambda output: output.tell(Status("dropped", "")),
        lambda output: output.hear(Update(hush(0), [], [], [], 2, [KEYWORDS])),
        lambda output: output.hear(Update(hush(0), [], [], [], 2, CARDS, paused=True)),
    ],
    ids=["new input", "stall", "gap", "new model", "pause"],
)
def test_the_scene_is_cleared_when_its_detector_is_reset(tmp_path, interrupt):
    with Mosquitto(tmp_path) as broker, open_output(broker) as output:
        emit_event(output, "traffic")
        wait_until(lambda: get_state(broker, "scene") == "traffic")
        interrupt(output)
        wait_until(lambda: get_state(broker, "scene") == "None")


def test_the_input_sensor_shows_faults_while_the_others_are_unavailable(tmp_path):
    states = ["stalled", "disconnected", "listening", "muted"]
    with Mosquitto(tmp_path) as broker:
        with open_output(broker) as output:
            wait_until(lambda: get_state(broker, "availability") == "online")
            for state in states:
                output.tell(Status(state, ""))
        wait_until(lambda: len(broker.on(f"{TOPIC}/availability")) == 4)
    assert list_sensor_states(broker, "status") == ["listening", *states, "stopped"]
    assert list_sensor_states(broker, "scene") == ["None", "unavailable"] * 2
    # After a crash, the will follows an active status.
    broker.messages += [(f"{TOPIC}/status", "listening"), (f"{TOPIC}/availability", "offline")]
    assert list_sensor_states(broker, "status")[-1] == "unavailable"


@pytest.mark.parametrize(
    ("outage_s", "expected_late"), [(0, []), (60, ["go"]), (7200, ["go", "dog"])]
)
def test_queued_events_wait_for_the_birth_message_and_old_ones_trigger_nothing(
    tmp_path, advance_clock, monkeypatch, outage_s, expected_late
):
    monkeypatch.setattr("livecls.outputs.broker.RESUBSCRIBE_TIMEOUT_S", 600)
    broker = Mosquitto(tmp_path)
    with open_output(broker) as output:
        wait_until(lambda: output.trouble)
        emit_event(output, "go")
        emit_event(output, "dog")
        advance_clock(outage_s)
        with broker:
            wait_until(lambda: get_state(broker, "availability") == "online")
            emit_event(output, "stop")
            output.tell(Status("muted", ""))
            wait_until(lambda: get_state(broker, "status") == "muted")
            assert get_labels(broker, "event") == get_labels(broker, "late") == []
            broker.client.publish("homeassistant/status", "online")
            wait_until(lambda: "stop" in get_labels(broker, "event"))
    assert get_labels(broker, "late") == expected_late
    assert expected_late + get_labels(broker, "event") == ["go", "dog", "stop"]


def test_an_unacknowledged_event_also_expires_and_no_birth_message_is_required(
    tmp_path, advance_clock, monkeypatch
):
    monkeypatch.setattr("livecls.outputs.broker.RESUBSCRIBE_TIMEOUT_S", 1)
    broker = Mosquitto(tmp_path)
    with open_output(broker) as output:
        with broker:
            wait_until(lambda: get_state(broker, "availability") == "online")
            broker._process.send_signal(signal.SIGSTOP)  # The connection stays open.
            emit_event(output, "go")
            wait_until(lambda: output._broker._outbox._in_flight)
        wait_until(lambda: output.trouble)
        advance_clock(7200)
        with broker:
            wait_until(lambda: get_labels(broker, "late") == ["go"])
            emit_event(output, "stop")
            wait_until(lambda: get_labels(broker, "event") == ["stop"])


def test_a_full_outbox_drops_its_oldest_messages():
    outbox = Outbox()
    for index in range(MAX_QUEUED_MESSAGES + 2):
        outbox.put(Message("event", str(index), 0, "late"))
    assert (len(outbox), outbox.dropped_count) == (MAX_QUEUED_MESSAGES, 2)
    assert next(outbox.take_messages(1)).payload == "2"
