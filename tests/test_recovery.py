import ssl
import threading
import time
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import soxr
from fakes import ScriptedMicrophone, install_fake_portaudio, wait_until
from helpers import (
    RATE_HZ,
    compose_speech,
    extract_labels,
    generate_noise_floor,
    get_error_line,
    parse_json_lines,
    run_cli,
    start_cli,
    stop_process,
    wait_for_json_line,
)
from servers import AudioStreamServer, create_certificate, requires_openssl

import livecls
from livecls import clock
from livecls.audio.sources import reconnecting
from livecls.audio.sources.latency import LatencyLimiter
from livecls.audio.sources.reconnecting import ReconnectingSource
from livecls.detection.thresholds import Thresholds
from livecls.errors import DeviceError, SettingsError
from livecls.runtime.input_monitor import InputMonitor
from livecls.url_arguments import encode_url_credentials
from livecls.urls import get_redacted_url, redact_all_urls


def create_reconnecting_source(*sources):
    remaining = list(sources)

    def reopen_source():
        if isinstance(source := remaining.pop(0), Exception):
            raise source
        return source

    return ReconnectingSource(remaining.pop(0), reopen_source, "desk")


def test_reconnect_at_another_rate_preserves_timestamps(model, monkeypatch):
    monkeypatch.setattr(clock, "get_time_s", lambda: now_s)
    now_s, statuses = 0, []
    first_source = ScriptedMicrophone(generate_noise_floor(2), DeviceError("Unplugged."))
    second_source = ScriptedMicrophone()
    second_source.rate_hz = 48_000
    source = create_reconnecting_source(first_source, DeviceError(), second_source)
    with livecls.Listener(source, [model], Thresholds(), on_status=statuses.append) as listener:
        wait_until(lambda: statuses)
        assert (listener.status.state, listener.status.message) == ("disconnected", "Unplugged.")
        now_s = 101
        parts = generate_noise_floor(1), compose_speech("yes")
        second_source.put(*(soxr.resample(part, 1, 3) for part in parts), None)
        (event,) = listener
    assert event.label == "yes" and event.start_s == pytest.approx(104, abs=0.15)
    assert [status.state for status in statuses] == ["disconnected", "dropped", "listening"]
    wait_until(lambda: first_source.closed and second_source.closed)


def test_stalled_device_is_reopened(model, monkeypatch):
    monkeypatch.setattr(reconnecting, "_MAX_EMPTY_READS", 3)
    source = create_reconnecting_source(
        ScriptedMicrophone(generate_noise_floor(1)),
        ScriptedMicrophone(compose_speech("stop"), None),
    )
    with livecls.Listener(source, [model], Thresholds(), on_status=id) as listener:
        assert extract_labels(listener) == ["stop"]


def test_missing_microphone_is_retried_only_with_wait(model, monkeypatch):
    install_fake_portaudio(monkeypatch, "Webcam")
    with pytest.raises(DeviceError):
        livecls.listen(model, input="usb")
    with livecls.listen(model, input="usb", wait=True, on_status=id) as listener:
        wait_until(lambda: listener.status.state == "disconnected")
        install_fake_portaudio(monkeypatch, "Webcam", "USB Audio")
        microphone = ScriptedMicrophone(compose_speech("yes"), None)
        monkeypatch.setattr(
            "livecls.audio.sources.microphone_opener.MicrophoneSource", lambda *_, **__: microphone
        )
        assert extract_labels(listener) == ["yes"]


def test_system_suspend_is_a_gap_and_stale_samples_are_dropped():
    limiter, monitor = LatencyLimiter(RATE_HZ), InputMonitor(ScriptedMicrophone(), now_s=0)
    times_s = [*np.arange(10) * 0.04, *(3600 + np.arange(30) * 0.04)]
    blocks = [
        limiter.drop_stale_samples(generate_noise_floor(0.04), overrun_count=0, now_s=now_s)
        for now_s in times_s
    ]
    assert len(blocks[10].samples) == 0 and len(blocks[-1].samples) == 640
    total_s = sum(block.skipped_s + len(block.samples) / RATE_HZ for block in blocks)
    assert total_s == pytest.approx(times_s[-1], abs=0.1)
    (status,) = [status for block in blocks for status in monitor.check_block(block, now_s=0)]
    assert "60.0 min of audio while the computer slept" in status.message


@pytest.mark.parametrize("scheme", ["http", "rtsp"])
def test_stream_reconnects_without_exposing_credentials(scheme, tmp_path):
    server = AudioStreamServer(scheme)
    url = server.url.replace("//", "//me:hun/ter@2@") + "/pwd=secret?key=secret"
    error_line = get_error_line(run_cli("--input", url))
    assert "***@127.0.0.1" in error_line
    with start_cli("--input", url, "--wait", "--log", tmp_path / "a.db") as process:
        outputs = [wait_for_json_line(process, state="disconnected"), error_line]
        for word in "yes", "stop":
            with server:
                server.put(compose_speech(word, pause_s=2))
                assert wait_for_json_line(process, type="event")["label"] == word
            outputs.append(wait_for_json_line(process, state="disconnected"))
        outputs += [stop_process(process), (tmp_path / "a.db").read_bytes()]
    assert parse_json_lines(run_cli("history", tmp_path / "a.db", "--json", "--table", "events"))
    assert not any(secret in str(outputs) for secret in ("hun", "ter@", "secret"))


@pytest.mark.parametrize(
    ("url", "expected_encoded", "expected_redacted"),
    [
        ("RTSP://me:p@ss@cam:554/a", "rtsp://me:p%40ss@cam:554/a", "RTSP://***@cam:554/***"),
        ("http://me:a/b#c%40@cam", "http://me:a%2Fb%23c%40@cam", "http://***@cam"),
        ("http://cam/a?u=me@b.org&p=x", "http://cam/a?u=me@b.org&p=x", "http://cam/***"),
        ("http://cam:81/a?u=me@b.org", None, "***"),
        ("http://me:p@ss/word@cam", None, "***"),
    ],
)
def test_unencoded_passwords_are_encoded_and_redacted(url, expected_encoded, expected_redacted):
    assert get_redacted_url(url) == expected_redacted
    assert redact_all_urls(f"curl {url} -v") == f"curl {expected_redacted} -v"
    if expected_encoded:
        assert encode_url_credentials(url) == expected_encoded
    else:
        with pytest.raises(SettingsError, match="%40"):
            encode_url_credentials(url)


def test_outage_at_exit_is_logged_as_a_gap(tmp_path):
    with start_cli(
        "--input", AudioStreamServer().url, "--wait", "--log", tmp_path / "a.db"
    ) as process:
        wait_for_json_line(process, state="disconnected")
        time.sleep(1.2)
        stop_process(process)
    (gap,) = parse_json_lines(run_cli("history", tmp_path / "a.db", "--json"))
    assert "Connection refused" in gap["cause"]


def test_stalled_stream_times_out_and_is_reopened():
    with AudioStreamServer() as server, start_cli("--input", server.url) as process:
        server.put(generate_noise_floor(3))
        assert [wait_for_json_line(process)["state"] for _ in "ab"] == ["stalled", "disconnected"]
        server.put(None, compose_speech("yes", pause_s=2))
        assert wait_for_json_line(process, type="event")["label"] == "yes"


def test_http_file_is_processed_once(yes_stop_path):
    handler = partial(SimpleHTTPRequestHandler, directory=yes_stop_path.parent)
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        assert extract_labels(parse_json_lines(run_cli("--input", f"{url}/yes%20stop.wav"))) == [
            "yes",
            "stop",
        ]
        assert "404" in get_error_line(run_cli("--input", f"{url}/gone.wav"))
        server.shutdown()
    assert "only http" in get_error_line(run_cli("--input", "ftp://127.0.0.1/a.wav"))


@requires_openssl
def test_https_stream_requires_a_trusted_certificate(tmp_path, monkeypatch):
    tls_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls_context.load_cert_chain(*(certificate_paths := create_certificate(tmp_path)))
    with AudioStreamServer("https", tls_context) as server:
        assert "Cannot read" in get_error_line(run_cli("--input", server.url))
        assert not any(server.requests)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate_paths[0]))
        server.put(compose_speech("yes", pause_s=2))
        with start_cli("--input", server.url) as process:
            assert wait_for_json_line(process, type="event")["label"] == "yes"
