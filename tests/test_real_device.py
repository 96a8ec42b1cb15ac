"""End-to-end tests on a real PortAudio stream, from a private PulseAudio server."""

import fcntl
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import termios
from contextlib import contextmanager

import pytest
from enrollment_samples import change_speed, create_speed_variants
from fakes import wait_until
from helpers import (
    REPOSITORY_ROOT,
    compose_speech,
    extract_labels,
    generate_noise_floor,
    parse_json_lines,
    run_cli,
    start_cli,
    stop_process,
    wait_for_json_line,
    write_audio_file,
)

import livecls

pytestmark = pytest.mark.skipif(not shutil.which("pulseaudio"), reason="no pulseaudio")
VIRTUAL_MICROPHONE = REPOSITORY_ROOT / "tests" / "virtual-microphone"
EXPECTED_LABELS = ["yes", "stop", "on", "off"]


@pytest.fixture(scope="module")
def recording_path(tmp_path_factory):
    audio = compose_speech(*EXPECTED_LABELS, pause_s=0.5)
    return write_audio_file(tmp_path_factory.mktemp("audio") / "keywords.wav", audio)


def start_with_microphone(audio_path, *arguments, **popen_options):
    """Start the CLI on a 48 kHz stereo virtual microphone that plays `audio_path`.

    The first line of output is the PID and address of the sound server.
    """
    print_server_command = [
        "sh",
        "-c",
        'echo "$VIRTUAL_MICROPHONE_PID $PULSE_SERVER"; exec "$@"',
        "sh",
    ]
    return start_cli(
        *arguments,
        wrapper_command=[VIRTUAL_MICROPHONE, audio_path, *print_server_command],
        **popen_options,
    )


@contextmanager
def start_in_terminal(audio_path, *arguments):
    """Run the CLI in a pseudoterminal, and yield `send_keys(keys, pattern, match_count)`.

    That function writes `keys`, reads until `pattern` has `match_count` distinct matches, and
    returns them.
    """
    master_fd, slave_fd = os.openpty()
    fcntl.ioctl(slave_fd, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    options = {"env": os.environ | {"TERM": "xterm-256color"}}
    options |= dict.fromkeys(("stdin", "stdout", "stderr"), slave_fd)

    def send_keys(keys, pattern, match_count=1):
        os.write(master_fd, keys.encode())
        output, matches = b"", []
        while len(matches) < match_count:
            output += os.read(master_fd, 65536)
            text = re.sub(r"\x1b\[[0-9;]*m", "", output.decode(errors="ignore"))
            matches = list(dict.fromkeys(re.findall(pattern, text)))
        return matches

    with start_with_microphone(audio_path, *arguments, **options) as process:
        os.close(slave_fd)
        yield send_keys
        with pytest.raises(OSError):
            send_keys("q", "never drawn")
        assert process.wait() == 0
    os.close(master_fd)


EVENT_PATTERN = r"\d\d:\d\d:\d\d  (\w+) +\d+%"


def test_device_events_are_printed_as_json(recording_path):
    with start_with_microphone(recording_path, "--model", "vqccm", "--json") as process:
        process.stdout.readline()
        assert (
            extract_labels([wait_for_json_line(process, type="event") for _ in EXPECTED_LABELS])
            == EXPECTED_LABELS
        )
        assert stop_process(process, signal.SIGINT) == ""


def test_device_events_are_displayed_in_the_ui_and_logged(recording_path, tmp_path):
    with start_in_terminal(
        recording_path, "--model", "vqccm", "--log", tmp_path / "a.db"
    ) as send_keys:
        assert send_keys("", EVENT_PATTERN, len(EXPECTED_LABELS)) == EXPECTED_LABELS
    assert (
        extract_labels(parse_json_lines(run_cli("history", tmp_path / "a.db", "--json"), "event"))
        == EXPECTED_LABELS
    )


def test_keyword_enrolled_in_the_ui_is_detected(tmp_path):
    parts = (
        generate_noise_floor(2),
        *create_speed_variants("window"),
        generate_noise_floor(7),
        "stop",
        change_speed("window"),
        change_speed("window"),
    )
    audio_path = write_audio_file(tmp_path / "a.wav", compose_speech(*parts, pause_s=0.5))
    with start_in_terminal(audio_path, "teach", "robot", "--task", "keywords") as send_keys:
        send_keys("", "Name the first word")
        send_keys("fenêtre\r", "Press enter to keep")
        send_keys("\r", "Name another word")
        send_keys("\r", "Stay quiet")
        assert send_keys("", EVENT_PATTERN) == ["fenêtre"]
    assert livecls.load("robot").card.taught["fenêtre"].takes == 5


def test_mute_stall_disconnect_and_reconnect_are_reported(tmp_path, recording_path):
    log_path = tmp_path / "a.db"
    with start_with_microphone(
        write_audio_file(tmp_path / "a.wav", 0 * generate_noise_floor(1)),
        "--predictions",
        "--log",
        log_path,
    ) as process:
        server_pid, address = process.stdout.readline().decode().split()
        assert "Unmute" in wait_for_json_line(process, state="muted")["message"]
        before_stall_s = wait_for_json_line(process, type="prediction")["at_s"]
        os.kill(int(server_pid), signal.SIGSTOP)
        wait_for_json_line(process, state="stalled")
        os.kill(int(server_pid), signal.SIGCONT)
        wait_for_json_line(process, state="dropped")
        assert wait_for_json_line(process, type="prediction")["at_s"] > before_stall_s + 2
        os.kill(int(server_pid), signal.SIGKILL)
        assert "was disconnected" in wait_for_json_line(process, state="disconnected")["message"]
        with start_sound_server(address, tmp_path):
            assert (
                "while the input was away"
                in wait_for_json_line(process, state="dropped")["message"]
            )
            play_command = ["paplay", "--server", address, "--latency-msec=500", recording_path]
            subprocess.run(play_command, check=True)
            assert (
                extract_labels([wait_for_json_line(process, type="event") for _ in EXPECTED_LABELS])
                == EXPECTED_LABELS
            )
            assert stop_process(process) == ""
    assert parse_json_lines(run_cli("history", log_path, "--json"), "gap")


TWO_MICROPHONES_PROGRAM = """
import os, queue, livecls, sounddevice
from livecls.audio.sources import microphone_opener

def wait_for_status(statuses, text):
    while text not in statuses.get(timeout=45).message:
        pass

def record_rescan(rescan_devices=microphone_opener.rescan_devices):
    rescans.put(is_restarted := rescan_devices())
    return is_restarted

first, second, rescans = queue.Queue(), queue.Queue(), queue.Queue()
microphone_opener.rescan_devices = record_rescan
with sounddevice.InputStream() as own_stream:
    livecls.listen("vqccm", compute="cpu", on_status=first.put)
    livecls.listen("vqccm", compute="cpu", input="usb", wait=True, on_status=second.put)
    wait_for_status(second, "No microphone matches")
    with open(os.environ["ALSA_CONFIG_PATH"], "a") as config:
        config.write("pcm.usb { type pulse }")
    print(rescans.get(timeout=45), own_stream.active, len(own_stream.read(480)[0]))
wait_for_status(first, "device rescan")
for statuses in first, second:
    wait_for_status(statuses, "while the input was away")
print(list(rescans.queue).count(True))
"""


def test_new_device_opens_beside_another_once_the_programs_own_stream_closes(recording_path):
    command = [VIRTUAL_MICROPHONE, recording_path, sys.executable, "-c", TWO_MICROPHONES_PROGRAM]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr  # Neither listener was closed.
    assert result.stdout.splitlines() == ["False True 480", "1"]


def test_process_exits_while_the_device_is_stalled(recording_path):
    with start_with_microphone(recording_path, "--predictions") as process:
        server_pid = int(process.stdout.readline().split()[0])
        wait_for_json_line(process, type="prediction")
        os.kill(server_pid, signal.SIGSTOP)
        wait_for_json_line(process, state="disconnected")
        assert stop_process(process) == ""


def test_process_exits_when_the_sound_server_is_stalled_at_startup(recording_path):
    stop_server_command = ["sh", "-c", 'kill -STOP "$VIRTUAL_MICROPHONE_PID"; exec "$@"', "sh"]
    with start_cli(
        "--wait", wrapper_command=[VIRTUAL_MICROPHONE, recording_path, *stop_server_command]
    ) as process:
        assert "did not respond" in wait_for_json_line(process, state="disconnected")["message"]
        assert stop_process(process, signal.SIGINT) == ""


@contextmanager
def start_sound_server(address, home_directory):
    socket_path = address.removeprefix("unix:")
    os.unlink(socket_path)  # noqa: PTH108
    command = "pulseaudio -n --daemonize=no --exit-idle-time=-1 --use-pid-file=no --disable-shm"
    modules = (
        "module-null-sink sink_name=mic rate=44100 channels=1 norewinds=1",
        f"module-native-protocol-unix socket={socket_path} auth-anonymous=1",
    )
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(home_directory),
        "XDG_RUNTIME_DIR": str(home_directory),
    }
    module_arguments = [part for module in modules for part in ("-L", module)]
    with subprocess.Popen(
        [*command.split(), *module_arguments], env=env, stderr=subprocess.DEVNULL
    ) as server:
        try:
            wait_until(lambda: os.path.exists(socket_path))  # noqa: PTH110
            yield
        finally:
            server.kill()
