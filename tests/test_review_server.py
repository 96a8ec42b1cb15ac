"""The review page's API, access control and storage of verdicts."""

import json
import sqlite3
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode, urlsplit

import pytest
from helpers import compose_speech, write_audio_file
from review_logs import START_TIME, add_event, serve_log

from livecls.cli.main import dispatch_command
from livecls.event_store.corrections import write_correction
from livecls.history.times import format_iso_time
from livecls.servers.review import server
from livecls.servers.review.log_view import PAGE_SIZE, EventFilter, LogView


@pytest.fixture
def log_path(tmp_path):
    return tmp_path / "home.db"


def send_request(url, path, method="GET", body=None, **headers):
    address = urlsplit(url).netloc
    if method != "GET":
        headers.setdefault("Origin", f"http://{address}")
    with closing(HTTPConnection(address)) as connection:
        connection.request(method, path, body and json.dumps(body), headers)
        response = connection.getresponse()
        return response.status, response.read(), response.headers


def list_labels(view, **filters):
    return [event["label"] for event in view.fetch_page(EventFilter(**filters))["events"]]


def test_filters_select_events(log_path):
    key = add_event(log_path, 1, "dog", source="yard")
    add_event(log_path, 2, "cat", source="yard 100%")
    add_event(log_path, 3, "cow")
    view = LogView(log_path)
    assert list_labels(view) == list_labels(view, verdict="unreviewed") == ["cow", "cat", "dog"]
    assert list_labels(view, label="cat") == list_labels(view, source="%") == ["cat"]
    assert list_labels(view, source="yard") == ["dog"]
    assert list_labels(view, source="YAR") == ["cat", "dog"]
    assert list_labels(view, label="' OR 1 --") == []
    since, until = (format_iso_time(START_TIME + offset_s) for offset_s in (90, 150))
    assert list_labels(view, since=since, until=until) == ["cat"]
    write_correction(log_path, key, "wrong")
    assert list_labels(view, verdict="wrong") == ["dog"]
    assert list_labels(view, verdict="unreviewed") == ["cow", "cat"]
    assert sum(view.fetch_page(EventFilter())["timeline"]["counts"]) == 3
    assert view.fetch_sources("100") == ["yard 100%"]


def test_pages_cover_simultaneous_events_once(log_path):
    keys = [str(add_event(log_path, index, "dog", at=START_TIME)) for index in range(PAGE_SIZE + 3)]
    first = (view := LogView(log_path)).fetch_page(EventFilter())
    last = first["events"][-1]
    second = view.fetch_page(EventFilter(before_at=last["at"], before_rowid=last["rowid"]))
    assert [event["key"] for event in first["events"] + second["events"]] == keys[::-1]
    assert (first["has_more"], second["has_more"]) == (True, False)


def test_view_follows_deletion_and_rotation_and_keeps_no_lock(log_path):
    add_event(log_path, 1, "dog")
    add_event(log_path, 2, "cat")
    view = LogView(log_path)
    with closing(sqlite3.connect(log_path, timeout=0)) as log, log:
        log.execute("DELETE FROM events WHERE label = 'dog'")
    assert view.fetch_page(EventFilter())["count"] == 1
    log_path.rename(log_path.with_suffix(".old"))
    add_event(log_path, 1, "cow")
    assert list_labels(view) == ["cow"]


def test_verdicts_are_validated_and_keep_the_log_format(log_path, capsys):
    path = f"/api/events/{add_event(log_path, 1, 'dog')}/verdict"
    with serve_log(log_path) as url:
        for body in ({"verdict": "maybe"}, {"verdict": "wrong", "true_label": "_x"}, [1]):
            assert send_request(url, path, "PUT", body)[0] == 400
        assert send_request(url, "/api/events/1_2_3/verdict", "PUT", {"verdict": None})[0] == 400
        assert b"Cannot parse" in send_request(url, "/api/events?" + urlencode({"since": "x"}))[1]
        assert send_request(url, path, "PUT", {"verdict": "wrong", "true_label": " cat"})[0] == 200
    with closing(sqlite3.connect(log_path)) as log:
        rows = log.execute("SELECT label, verdict, true_label FROM corrections").fetchall()
        assert rows == [("dog", "wrong", "cat")]
        assert log.execute("PRAGMA user_version").fetchone() == (1,)
    assert dispatch_command(["history", str(log_path), "--csv"]) == 0
    assert "dog" in capsys.readouterr().out


def test_only_the_logs_own_clips_are_served(log_path, tmp_path):
    audio = compose_speech()
    own_key = add_event(log_path, 1, "yes", samples=audio)
    other_key = add_event(log_path, 2, "no", clip=write_audio_file(tmp_path / "other.wav", audio))
    (clip_path,) = tmp_path.glob("clips/yes/*.wav")
    with serve_log(log_path) as url:
        assert send_request(url, f"/api/events/{own_key}/audio")[1] == clip_path.read_bytes()
        for path in (f"/api/events/{other_key}/audio", "/api/events/x/audio", "/../app.py"):
            assert send_request(url, path)[0] == 404


def test_other_hosts_and_origins_are_refused(log_path):
    add_event(log_path, 1, "dog")
    with serve_log(log_path) as url:
        assert send_request(url, "/api/events", Host="localhost:9000")[0] == 200
        assert send_request(url, "/api/events", Host="example.test")[0] == 403
        assert send_request(url, "/api/events", Origin="http://example.test")[0] == 403
        for origin in ("http://127.0.0.1:1", "null", ""):
            assert send_request(url, "/api/apply", "POST", Origin=origin)[0] == 403


def test_a_bind_that_is_not_loopback_requires_a_token(log_path, monkeypatch):
    add_event(log_path, 1, "dog")
    other_address = server.ip_address("192.0.2.1")  # The socket itself stays on loopback.
    monkeypatch.setattr(server, "ip_address", lambda _: other_address)
    with serve_log(log_path) as url:
        for path in ("/", "/api/events", "/api/events?token=%C3%A9"):
            assert send_request(url, path)[0] == 401
        status, _, headers = send_request(url, f"/?{urlsplit(url).query}")
        assert (status, headers["Location"]) == (303, "/")
        assert (
            send_request(url, "/api/events", Cookie=headers["Set-Cookie"].split(";")[0])[0] == 200
        )


@pytest.mark.parametrize(
    ("name", "flags", "expected"),
    [("missing.db", [], "does not exist"), ("home.db", ["--port", "70000"], "another --host")],
)
def test_bad_arguments_get_one_line(log_path, capsys, name, flags, expected):
    add_event(log_path, 1, "dog")
    assert dispatch_command(["review", str(log_path.with_name(name)), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert expected in line
