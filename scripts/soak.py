"""Soak test: process days of audio unpaced, reporting memory, threads and open files. Linux only.

Three models and `loud` classify FILE, looped, from a loopback stream that disconnects repeatedly.
Every output is enabled, the broker restarts repeatedly, and stdout is unread for part of the run.
This requires mosquitto. With --microphone, the default microphone is closed and reopened instead.

    python scripts/soak.py FILE [--days 7] [--reconnects 1000]
    python scripts/soak.py --microphone [--reconnects 1000]
"""

import argparse
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import numpy as np

import livecls
from livecls.audio.decode import read_clip
from livecls.audio.samples import RATE_HZ, convert_to_pcm
from livecls.audio.sources.microphone import MicrophoneSource
from livecls.audio.wav import encode_pcm_wav
from livecls.errors import DeviceError

REPORT_COUNT = 10
MODELS = "vqccm-keywords", "vqccm-sounds", "asnet-scenes"
STALL_RANGE = 0.3, 0.5  # The fractions of the run between which stdout is not read.
BROKER_UPTIME_S = 1.5


def print_resource_usage(pid: int, progress: str) -> None:
    status = dict(
        line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines()
    )
    rss_mib, thread_count = int(status["VmRSS"].split()[0]) / 1024, int(status["Threads"])
    descriptor_count = len(list(Path(f"/proc/{pid}/fd").iterdir()))
    usage = f"{rss_mib:.1f} MiB, {thread_count} threads, {descriptor_count} open files"
    print(f"{progress}: {usage}", flush=True)


def restart_broker(port: int, stop_event: threading.Event, counts: Counter[str]) -> None:
    """Restart mosquitto until `stop_event`. With no config file it binds only to loopback."""
    command = [shutil.which("mosquitto") or "/usr/sbin/mosquitto", "-p", str(port)]
    while not stop_event.is_set():
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as broker:
            stop_event.wait(BROKER_UPTIME_S)
            broker.terminate()
            counts["connections to the broker"] += broker.stderr.read().count("New client")


def count_output_lines(
    process: subprocess.Popen, read_enabled: threading.Event, counts: Counter[str]
) -> None:
    for line in process.stdout:
        counts["events printed"] += line.startswith(b'{"type":"event"')
        counts["notices of dropped lines"] += b"Read standard output faster" in line
        read_enabled.wait()


def run_stream_soak(
    audio_path: Path, day_count: float, reconnect_count: int, directory: Path
) -> None:
    pcm, rng = convert_to_pcm(read_clip(audio_path, rate_hz=RATE_HZ)), np.random.default_rng(0)
    response_header = (
        b"HTTP/1.0 200 OK\r\n\r\n" + encode_pcm_wav(pcm[:0], RATE_HZ)[:40] + b"\xff" * 4
    )
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(60)
    command = [sys.executable, "-m", "livecls", "--config", os.devnull, "--compute", "cpu"]
    command += [f"--model={name}" for name in MODELS]
    command += [f"--input=http://127.0.0.1:{server.getsockname()[1]}", "--wait", "--predictions"]
    command += ["--loud", "--log=log.db", "--save-clips=clips", "--clips-mb=50", "--on=dog=true"]
    command += [f"--mqtt=mqtt://127.0.0.1:{port}"]
    stop_event, read_enabled, counts = threading.Event(), threading.Event(), Counter[str]()
    pipes = {"stdout": subprocess.PIPE, "stderr": (directory / "errors").open("w")}
    with server, subprocess.Popen(command, cwd=directory, **pipes) as process:
        threading.Thread(target=restart_broker, args=(port, stop_event, counts)).start()
        threading.Thread(
            target=count_output_lines, args=(process, read_enabled, counts), daemon=True
        ).start()
        samples_per_connection, start_s = (
            round(day_count * 86400 * RATE_HZ / reconnect_count),
            time.monotonic(),
        )
        try:
            for index in range(reconnect_count + 1):
                is_stalled = STALL_RANGE[0] <= index / reconnect_count < STALL_RANGE[1]
                read_enabled.clear() if is_stalled else read_enabled.set()
                with server.accept()[0] as connection:
                    connection.recv(65536)
                    audio = np.resize(np.roll(pcm, rng.integers(len(pcm))), samples_per_connection)
                    connection.sendall(response_header + audio.tobytes())
                    if index % max(1, reconnect_count // REPORT_COUNT) == 0:
                        day = index * day_count / reconnect_count
                        progress = f"day {day:.1f}, {index} reconnects"
                        print_resource_usage(
                            process.pid, progress + ", reader stalled" * is_stalled
                        )
        except OSError:
            sys.exit(f"livecls stopped listening:\n{(directory / 'errors').read_text()[-3000:]}")
        finally:
            stop_event.set()
            read_enabled.set()
            process.terminate()
        print(f"Exit status {process.wait()}, after {(time.monotonic() - start_s) / 60:.0f} min")
    with closing(sqlite3.connect(directory / "log.db")) as log:
        counts["events logged"] = log.execute("SELECT count(*) FROM events").fetchone()[0]
        processed_s = log.execute("SELECT total(length_s) FROM levels").fetchone()[0]
    counts["MB of clips"] = (
        sum(path.stat().st_size for path in directory.glob("clips/*/*")) // 10**6
    )
    print(
        f"{processed_s / 86400:.2f} days processed,",
        ", ".join(f"{count} {name}" for name, count in counts.items()),
    )


def run_microphone_soak(reconnect_count: int) -> None:
    original_read, reconnections = MicrophoneSource.read, threading.Semaphore(0)

    def read_one_block(microphone: MicrophoneSource, _idle_s: float) -> object:
        if getattr(microphone, "has_returned_audio", False):
            raise DeviceError("Simulated disconnection.")
        block = original_read(microphone)
        microphone.has_returned_audio = bool(len(block.samples))
        return block

    MicrophoneSource.read = read_one_block
    with livecls.listen(
        MODELS, on_status=lambda status: status.state == "dropped" and reconnections.release()
    ):
        for index in range(reconnect_count + 1):
            reconnections.acquire()
            if index % max(1, reconnect_count // REPORT_COUNT) == 0:
                print_resource_usage(os.getpid(), f"{index} reconnects")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    source_group = parser.add_mutually_exclusive_group(required=True)
    source_group.add_argument("file", nargs="?", type=Path)
    source_group.add_argument("--microphone", action="store_true")
    parser.add_argument("--days", type=float, default=7)
    parser.add_argument("--reconnects", type=int, default=1000)
    options = parser.parse_args()
    if options.microphone:
        run_microphone_soak(options.reconnects)
        return
    with tempfile.TemporaryDirectory() as directory:
        run_stream_soak(options.file, options.days, options.reconnects, Path(directory))


if __name__ == "__main__":
    main()
