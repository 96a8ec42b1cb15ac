"""The JSON Lines format. This module imports neither the runtime nor NumPy."""

import json
import os
import select
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from livecls.detection.events import Capture, End, Event, Prediction
    from livecls.runtime.results import Status


def serialize_event(event: "Event | End") -> dict[str, Any]:
    """Return the JSON record of type "event" or "end"."""
    confidence: float | None = getattr(event, "confidence", None)  # An `End` has none.
    return {
        **_serialize_header("end" if confidence is None else "event", event.source),
        "id": event.id,
        "model": event.model,
        "label": event.label,
        **({} if confidence is None else {"confidence": round(confidence, 4)}),
        "start_s": event.start_s,
        "end_s": event.end_s,
        "at_s": event.at_s,
        "time": event.time.isoformat(timespec="milliseconds"),
    }


def serialize_capture(capture: "Capture") -> dict[str, Any]:
    """Return the JSON record of type "capture", which has its event's id and no audio."""
    event = capture.event
    return {
        **_serialize_header("capture", event.source),
        "id": event.id,
        "model": event.model,
        "label": event.label,
        "start_s": capture.start_s,
        "end_s": capture.end_s,
        "at_s": capture.at_s,
    }


def serialize_prediction(prediction: "Prediction") -> dict[str, Any]:
    """Return the JSON record of type "prediction", for one hop."""
    return {
        **_serialize_header("prediction", prediction.source),
        "model": prediction.model,
        "at_s": round(prediction.at_s, 3),
        **_serialize_ranking(prediction),
    }


def serialize_clip_prediction(prediction: "Prediction", file: str) -> dict[str, Any]:
    """Return the JSON record of type "clip", for the whole audio `file`."""
    header = {"type": "clip", "model": prediction.model, "file": file}
    return header | _serialize_ranking(prediction)


def serialize_status(status: "Status") -> dict[str, Any]:
    """Return the JSON record of type "status"."""
    header = _serialize_header("status", status.source)
    return header | {"state": status.state, "message": status.message}


def encode_json_line(record: dict[str, Any]) -> str:
    """Return `record` as one line, ASCII-escaped so that file names suit any terminal encoding."""
    return json.dumps(record, separators=(",", ":")) + "\n"


def write_json_lines(*records: dict[str, Any]) -> None:
    """Write `records` to standard output, and flush it."""
    sys.stdout.write("".join(map(encode_json_line, records)))
    sys.stdout.flush()


def _serialize_header(line_type: str, source_id: str | None) -> dict[str, Any]:
    return {"type": line_type} if source_id is None else {"type": line_type, "source": source_id}


def _serialize_ranking(prediction: "Prediction") -> dict[str, Any]:
    return {
        "top": [{"label": label, "p": round(p, 4)} for label, p in prediction.top],
        "cmc": [round(p, 4) for p in prediction.cmc],
    }


def write_all(descriptor: int, content: bytes) -> None:
    """Write all of `content` to `descriptor`.

    This bypasses Python's file objects: a blocked write holds their lock, which would prevent the
    interpreter from exiting.
    """
    while content:
        try:
            content = content[os.write(descriptor, content) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
