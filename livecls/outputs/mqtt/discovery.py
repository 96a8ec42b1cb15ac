"""Home Assistant MQTT discovery messages for the entities of one listener."""

import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any

from livecls.detection.events import EventKind
from livecls.detection.registry import get_event_kind
from livecls.model_format.card import Card, collect_event_labels

_DISCOVERY_PREFIX = "homeassistant"
BIRTH_MESSAGE = f"{_DISCOVERY_PREFIX}/status", b"online"
ACTIVE_STATUSES = ("listening", "muted")  # For any other status, `availability` is offline.


def create_node_id(device_name: str) -> str:
    """Sanitize `device_name` for topics and ids. A CRC suffix keeps modified names distinct."""
    sanitized_name = re.sub(r"[^A-Za-z0-9_-]+", "_", device_name).strip("_")[:60]
    return (
        sanitized_name
        if sanitized_name == device_name
        else f"{sanitized_name}_{zlib.crc32(device_name.encode(errors='replace')):08x}"
    )


def build_discovery_configs(
    device_name: str, base_topic: str, cards: Sequence[Card]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield (config topic, config) for each entity, with state topics under `base_topic`."""
    node_id = create_node_id(device_name)
    labels = collect_event_labels(cards)
    availability_config = {"availability_topic": f"{base_topic}/availability"}
    # The Input sensor must be able to show a fault, during which `availability` is offline. It is
    # unavailable only if the retained status is active and the last will has been published.
    fault_template = f"{{{{ 'offline' if value in {list(ACTIVE_STATUSES)} else 'online' }}}}"
    status_availability_config = {
        "availability_mode": "any",
        "availability": [
            {"topic": f"{base_topic}/availability"},
            {"topic": f"{base_topic}/status", "value_template": fault_template},
        ],
    }
    entities: dict[tuple[str, str], dict[str, Any]] = {
        ("event", "event"): {"name": "Heard", "event_types": labels, **availability_config},
        ("sensor", "level"): {
            "name": "Level",
            "unit_of_measurement": "dBFS",
            "state_class": "measurement",
            "value_template": "{{ value_json.mean_db }}",
            "json_attributes_topic": f"{base_topic}/level",
            **availability_config,
        },
        ("sensor", "status"): {
            "name": "Input",
            "entity_category": "diagnostic",
            **status_availability_config,
        },
    }
    if EventKind.STATE in map(get_event_kind, cards):
        entities["sensor", "scene"] = {"name": "Scene", **availability_config}
    device = {"identifiers": [f"livecls_{node_id}"], "name": device_name, "model": "livecls"}
    for (component, key), entity in entities.items():
        yield (
            f"{_DISCOVERY_PREFIX}/{component}/livecls_{node_id}/{key}/config",
            entity
            | {
                "state_topic": f"{base_topic}/{key}",
                "unique_id": f"livecls_{node_id}_{key}",
                "device": device,
            },
        )
