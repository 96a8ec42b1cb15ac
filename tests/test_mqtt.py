"""The MQTT output against a real broker: topics, reconnection, backpressure and TLS."""

import json
import math
import os
import signal
import subprocess

from enrollment_samples import generate_scene
from fakes import wait_until
from helpers import (
    compose_speech,
    generate_noise_floor,
    parse_json_lines,
    run_cli,
    start_cli,
    stop_process,
    wait_for_json_line,
    write_audio_file,
)
from servers import (
    AudioStreamServer,
    Mosquitto,
    create_certificate,
    find_free_port,
    requires_broker,
    requires_openssl,
)

import livecls
from livecls.outputs.mqtt import outbox
from livecls.outputs.mqtt.address import BrokerAddress
from livecls.outputs.mqtt.client import BrokerClient
from livecls.outputs.mqtt.discovery import create_node_id

pytestmark = requires_broker


def get_event_labels(broker, name):
    return [
        json.loads(payload)["event_type"]
        for payload in broker.get_payloads(f"livecls/{name}/event")
    ]


def test_each_listener_has_its_own_topics_and_discovery_configs(tmp_path, yes_stop_path):
    livecls.teach("house", {"tap #1/+": generate_scene("tap", 30)})
    scene_path = write_audio_file(tmp_path / "a.wav", generate_scene("tap", 10, 1))
    with Mosquitto(tmp_path) as broker:
        for name, flags in ("hall", [yes_stop_path]), ("Küche/+", [scene_path, "--model", "house"]):
            result = run_cli("--mqtt", broker.url, "--name", name, "--input", *flags)
            assert (result.returncode, result.stderr) == (0, b"")
        node_id = create_node_id("Küche/+")
        wait_until(lambda: "offline" in broker.get_payloads(f"livecls/{node_id}/availability"))
    assert node_id != create_node_id("Kúche/+") and node_id.isidentifier()
    assert (get_event_labels(broker, "hall"), get_event_labels(broker, node_id)) == (
        ["yes", "stop"],
        ["tap #1/+"],
    )
    assert broker.get_payloads(f"livecls/{node_id}/scene")[-1] == "tap #1/+"
    assert -60 < json.loads(broker.get_payloads(f"livecls/{node_id}/level")[-1])["mean_db"] < -20
    configs = {
        topic: json.loads(payload)
        for topic, payload in broker.messages
        if topic.endswith("/config")
    }
    assert len({entity["unique_id"] for entity in configs.values()}) == len(configs) == 7
    assert "yes" in configs["homeassistant/event/livecls_hall/event/config"]["event_types"]
    for entity in configs.values():
        assert broker.get_payloads(entity["state_topic"]) and entity["device"]["identifiers"]
        topic = entity.get("availability_topic") or entity["availability"][0]["topic"]
        assert broker.get_payloads(topic) == ["online", "offline"]


def test_listener_reconnects_to_broker_and_input_and_sets_a_last_will(tmp_path):
    def stream_until(condition):
        wait_until(lambda: stream_server.put(generate_noise_floor(0.05)) or condition())

    broker, stream_server = Mosquitto(tmp_path), AudioStreamServer()
    availability_topic = "livecls/hall/availability"
    config_topic = "homeassistant/event/livecls_hall/event/config"
    flags = "--mqtt", broker.url, "--name", "hall", "--input", stream_server.url, "--wait"
    with start_cli(*flags) as process:
        assert b"Cannot connect to the broker" in process.stderr.readline()
        with broker:
            wait_until(lambda: broker.get_payloads(availability_topic) == ["offline"])
            broker.client.publish("homeassistant/status", "online")
            wait_until(lambda: len(broker.get_payloads(config_topic)) == 2)
        with stream_server:
            stream_server.put(compose_speech("yes", pause_s=2))
            wait_for_json_line(process, type="event")
            process.send_signal(signal.SIGSTOP)  # Lets the recording client subscribe first.
            with broker:
                process.send_signal(signal.SIGCONT)
                stream_until(lambda: len(broker.get_payloads(config_topic)) == 3)
                broker.client.publish("homeassistant/status", "online")
                stream_until(lambda: get_event_labels(broker, "hall") == ["yes"])
                stream_until(lambda: broker.get_payloads(availability_topic)[-1] == "online")
                process.kill()
                wait_until(lambda: broker.get_payloads(availability_topic)[-1] == "offline")


def test_shutdown_does_not_wait_for_an_unreachable_broker():
    with (
        AudioStreamServer() as stream_server,
        start_cli(
            "--input", stream_server.url, "--mqtt", f"127.0.0.1:{find_free_port()}"
        ) as process,
    ):
        stream_server.put(compose_speech("yes", pause_s=2))
        wait_for_json_line(process, type="event")
        assert "1 messages were not delivered" in stop_process(process)


def test_file_input_waits_for_a_slow_broker(tmp_path, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_QUEUED_MESSAGES", 3)
    expected, warnings = [str(index) for index in range(100)], []
    with Mosquitto(tmp_path) as server:
        broker = BrokerClient(
            BrokerAddress.parse_url(server.url),
            warnings.append,
            last_will=("will", ""),
            tls_context=None,
        )
        broker.has_backpressure = True
        broker.start(lambda: None, ["unused"], lambda topic, payload: None)
        for payload in expected:
            broker.publish_event(outbox.Message("event", payload, math.inf, "late"), is_live=False)
        broker.close(lambda: math.inf)
        wait_until(lambda: expected[-1] in server.get_payloads("event"))
    assert (server.get_payloads("event"), warnings) == (expected, [])


def test_undelivered_events_of_a_file_give_exit_status_1(yes_stop_path):
    result = run_cli("--input", yes_stop_path, "--mqtt", f"127.0.0.1:{find_free_port()}")
    assert result.returncode == 1 and b"2 messages were not delivered" in result.stderr
    assert len(result.stdout.splitlines()) == 2


@requires_openssl
def test_tls_and_password_authentication_do_not_leak_the_password(tmp_path, yes_stop_path):
    (ca_path, key_path), port, password = create_certificate(tmp_path), find_free_port(), "s3c/r@t#"
    command = ["mosquitto_passwd", "-b", "-c", tmp_path / "users", "me", password]
    subprocess.run(command, check=True)
    config_lines = (
        f"certfile {ca_path}",
        f"keyfile {key_path}",
        f"password_file {tmp_path / 'users'}",
    )
    url, ca_flags = f"mqtts://me:{password}@localhost:{port}/home/sound", ("--mqtt-ca", ca_path)
    with Mosquitto(tmp_path, f"listener {port} 127.0.0.1", *config_lines) as broker:

        def get_stderr(url, *flags, **environment):
            flags = "--input", yes_stop_path, "--name", "hall", "--mqtt", url, *flags
            return run_cli(*flags, env=os.environ | environment).stderr.decode()

        assert get_stderr(url, *ca_flags) == ""
        passwordless_url, print_env_flags = url.replace(f":{password}", ""), ("--on", "yes=env")
        command_stderr = get_stderr(
            passwordless_url, *ca_flags, *print_env_flags, LIVECLS_MQTT_PASSWORD=password
        )
        assert "LIVECLS_LABEL=yes" in command_stderr and "livecls:" not in command_stderr
        wait_until(lambda: len(broker.get_payloads("home/sound/hall/event")) == 4)
        assert "--mqtt-ca" in (untrusted_stderr := get_stderr(url))
        assert "Check the user" in (refused_stderr := get_stderr(url.replace("#", "!"), *ca_flags))
    cli_outputs = (
        parse_json_lines(run_cli("config", "--mqtt", url, "--json")),
        run_cli("--mqt", url).stderr,
    )
    assert "s3c" not in str((command_stderr, untrusted_stderr, refused_stderr, cli_outputs))


@requires_openssl
def test_certificates_from_the_mosquitto_manual_are_verified_and_accepted(tmp_path, yes_stop_path):
    """The commands of mosquitto-tls(7) give no keyUsage and no subjectAltName."""
    for arguments in (
        "req -new -x509 -days 2 -extensions v3_ca -keyout ca.key -out ca.crt -nodes -subj /CN=ca",
        "genrsa -out server.key 2048",
        "req -out server.csr -key server.key -new -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        command = ["openssl", *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    port, (unrelated_ca_file, _) = find_free_port(), create_certificate(tmp_path)
    config_lines = f"certfile {tmp_path / 'server.crt'}", f"keyfile {tmp_path / 'server.key'}"

    def get_stderr(host, ca_file):
        flags = "--name", "hall", "--mqtt", f"mqtts://{host}:{port}", "--mqtt-ca", ca_file
        return run_cli("--input", yes_stop_path, "--only", "left", *flags).stderr.decode()

    with Mosquitto(
        tmp_path, f"listener {port} 127.0.0.1", "allow_anonymous true", *config_lines
    ) as broker:
        assert "host name on its certificate" in get_stderr("127.0.0.1", tmp_path / "ca.crt")
        assert "Check --mqtt-ca" in get_stderr("localhost", unrelated_ca_file)
        assert broker.messages == []
        assert get_stderr("localhost", tmp_path / "ca.crt") == ""
        wait_until(
            lambda: broker.get_payloads("livecls/hall/availability") == ["online", "offline"]
        )
