"""The output that publishes events, scene, level, status and availability over MQTT."""

import json
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from livecls import clock
from livecls.audio.sources.protocols import Source
from livecls.detection.events import End, Event, EventKind
from livecls.model_format.card import Card
from livecls.outputs.json_lines import serialize_event
from livecls.outputs.level import LevelMeter
from livecls.outputs.mqtt.address import BrokerAddress, create_tls_context
from livecls.outputs.mqtt.client import BrokerClient
from livecls.outputs.mqtt.discovery import (
    ACTIVE_STATUSES,
    BIRTH_MESSAGE,
    build_discovery_configs,
    create_node_id,
)
from livecls.outputs.mqtt.outbox import Message
from livecls.outputs.protocols import Output, OutputContext, OutputFactory, OutputRequest
from livecls.runtime.session import Update
from livecls.settings import Settings

_LEVEL_INTERVAL_S = 5.0
_STATUS_PRIORITY = (*ACTIVE_STATUSES, "paused", "stalled", "disconnected", "stopped")
_NO_SCENE = "None"  # Home Assistant shows this as unknown.
# Home Assistant timestamps an event on arrival, so older events are published to `late` instead.
_MAX_UTTERANCE_AGE_S, _MAX_EVENT_AGE_S = 30.0, 300.0


def prepare_outputs(request: OutputRequest) -> OutputFactory:
    """Validate --mqtt and --mqtt-ca, and return the factory of the output."""
    create_tls_context(BrokerAddress.parse_url(request.settings.mqtt), request.settings.mqtt_ca)
    return lambda context: [MqttOutput(request.settings, request.cards, context)]


def get_base_topic(settings: Settings) -> str:
    """Return PREFIX/NODE_ID, the parent of this listener's event and state topics."""
    prefix = BrokerAddress.parse_url(settings.mqtt).prefix
    return f"{prefix}/{create_node_id(_get_device_name(settings))}"


def _get_device_name(settings: Settings) -> str:
    return settings.name or socket.gethostname()


def _get_scene(update: Update) -> str:
    """Return the current scene. The end of the input leaves the last one in the retained topic."""
    events = update.closed_events if update.is_final else update.open_events
    for event in reversed(events):
        if event.kind is EventKind.STATE:
            return _NO_SCENE if any(end.id == event.id for end in update.ends) else event.label
    return _NO_SCENE


@dataclass
class _SourceState:
    is_live: bool
    key_prefix: str  # Between the base topic and "status", "scene" or "level".
    meter: LevelMeter = field(default_factory=LevelMeter)
    level_due_s: float = 0.0
    published: tuple[str, str] = "", ""  # The last (status, scene).


class MqttOutput(Output):
    """Publishes events with QoS 1, and states and discovery configs as retained messages.

    Several sources share the event topics, and have their states under BASE/source/NODE_ID/. The
    listener is available while any source is active.
    """

    def __init__(self, settings: Settings, cards: Sequence[Card], context: OutputContext) -> None:
        self._outlives_source = context.in_ui  # The UI keeps running after its source ends.
        self._device_name, self._base_topic = _get_device_name(settings), get_base_topic(settings)
        self._cards = list(cards)
        # Published in this order, so a previous run's retained scene is replaced while the
        # entity is still unavailable. That run may have had another task.
        self._states = {"scene": _NO_SCENE, "status": "listening", "availability": "online"}
        self._states_lock = threading.RLock()  # The network thread republishes them.
        self._sources: dict[str | None, _SourceState] = {}  # By source id.
        last_will = f"{self._base_topic}/availability", "offline"
        address = BrokerAddress.parse_url(settings.mqtt)
        tls_context = create_tls_context(address, settings.mqtt_ca)
        self._broker = BrokerClient(
            address, context.warn, last_will=last_will, tls_context=tls_context
        )
        self.fault = self._broker.fault
        self._broker.start(
            self._publish_retained_messages, (BIRTH_MESSAGE[0], last_will[0]), self._handle_message
        )

    def handle_source_start(self, source: Source, source_id: str | None) -> None:
        key_prefix = "" if source_id is None else f"source/{create_node_id(source_id)}/"
        with self._states_lock:
            self._sources[source_id] = state = _SourceState(source.live, key_prefix)
            self._broker.has_backpressure = not all(
                other.is_live for other in self._sources.values()
            )
            self._publish_input_state(state, "listening")

    def handle_update(self, update: Update) -> None:
        state = self._sources[update.source]
        if update.cards and update.cards != self._cards:
            self._cards = list(update.cards)
            self._publish_retained_messages()
        for event in update.sort_events_and_ends():
            self._publish_event(event, is_live=state.is_live)
        status = "paused" if update.paused or not update.cards else update.status.state
        scene = _get_scene(update)
        if (status, scene) != state.published:
            self._publish_input_state(state, status, scene)
        state.meter.add_samples(update.samples)
        if state.meter.sample_count and time.monotonic() >= state.level_due_s:
            state.level_due_s = time.monotonic() + _LEVEL_INTERVAL_S
            self._set_state(
                f"{state.key_prefix}level", json.dumps(state.meter.pop_level()._asdict())
            )

    def handle_source_end(self, source_id: str | None) -> None:
        if self._outlives_source or source_id is not None:
            self._publish_input_state(self._sources[source_id], "stopped")

    def release_backpressure(self) -> None:
        self._broker.has_backpressure = False

    def close(self, get_deadline_s: Callable[[], float]) -> None:
        for state in self._sources.values():
            self._set_state(f"{state.key_prefix}status", "stopped")
        self._set_state("status", "stopped")
        self._broker.close(get_deadline_s)

    def _publish_event(self, event: Event | End, *, is_live: bool) -> None:
        record = serialize_event(event)
        payload = json.dumps({"event_type": event.label, **record})
        is_utterance = isinstance(event, Event) and event.kind is EventKind.UTTERANCE
        max_age_s = _MAX_UTTERANCE_AGE_S if is_utterance else _MAX_EVENT_AGE_S
        topic, late_topic = f"{self._base_topic}/{record['type']}", f"{self._base_topic}/late"
        self._broker.publish_event(
            Message(topic, payload, clock.get_time_s() + max_age_s, late_topic), is_live=is_live
        )

    def _publish_input_state(
        self, state: _SourceState, status: str, scene: str = _NO_SCENE
    ) -> None:
        with self._states_lock:
            state.published = status, scene
            if state.key_prefix:
                self._set_state(f"{state.key_prefix}status", status)
                status = self._combine_statuses()
            # Publish in an order that keeps the Input sensor available: see `discovery`.
            if status in ACTIVE_STATUSES:
                self._set_state("availability", "online")
                self._set_state("status", status)
            elif status != "stopped" or self._outlives_source:
                # Otherwise `close` publishes these, after the queued events.
                self._set_state("status", status)
                self._set_state("availability", "offline")
            self._set_state(f"{state.key_prefix}scene", scene)

    def _combine_statuses(self) -> str:
        """Return the first status in `_STATUS_PRIORITY` that any source has."""
        statuses = {state.published[0] for state in self._sources.values()}
        return next(status for status in _STATUS_PRIORITY if status in statuses)

    def _set_state(self, key: str, payload: str) -> None:
        with self._states_lock:
            if self._states.get(key) != payload:
                self._states[key] = payload
                self._broker.publish_state(f"{self._base_topic}/{key}", payload)

    def _handle_message(self, topic: str, payload: bytes) -> None:
        is_online = self._states["availability"] == "online"
        if (topic, payload) == BIRTH_MESSAGE:  # Home Assistant sends this after it has subscribed.
            self._publish_retained_messages()
            self._broker.release_events()
        elif topic != BIRTH_MESSAGE[0] and payload == b"offline" and is_online:
            # Overwrite the last will of an earlier connection, or of a listener with this name.
            self._publish_retained_messages()

    def _publish_retained_messages(self) -> None:
        with self._states_lock:
            for topic, config in build_discovery_configs(
                self._device_name, self._base_topic, self._cards
            ):
                self._broker.publish_state(topic, json.dumps(config))
            for key, payload in self._states.items():
                self._broker.publish_state(f"{self._base_topic}/{key}", payload)
